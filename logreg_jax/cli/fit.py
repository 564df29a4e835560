"""`logreg fit`."""

import os
from typing import Any

from logreg_jax.cli import fit_options as flags
from logreg_jax.cli.parsing import take
from logreg_jax.cli.shared import READING, note, protect, rereadable, show
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import InputError
from logreg_jax.experiment.jobs import Job
from logreg_jax.runtime import processes
from logreg_jax.runtime.display import Shown
from logreg_jax.solvers.choice import by_name, minibatch_by_name
from logreg_jax.status import ANSWERED, EXPLANATIONS

ARGUMENTS = flags.ARGUMENTS
NOT_CONVERGED = 3
# Below this, a history costs nothing noticeable, and it gives the report its convergence plot.
SMALL_FILE_BYTES = 20 << 20


def run(
    data: str,
    formula: str,
    out: str | None = None,
    plot: str | None = None,
    json: bool = False,
    **given: Any,
) -> int:
    protect([data, formula, given.get("validation")], out, plot, given.get("checkpoint"))
    _refuse_bad_pairings(given, out, plot)
    cluster, batched = take(given, flags.CLUSTER), "batch_size" in given
    settings, process_id = _settings(given), cluster.get("process_id")
    if cluster:
        processes.start(cluster.get("coordinator", ""), cluster.get("processes"), process_id)
        data = data.replace("{process}", str(process_id))
    with rereadable(data) as file:
        if out and not cluster and settings["solver"] == "auto" and _is_small(file):
            settings["history"] = True
        job = Job.of(settings)
        with processes.together():
            rows = read_dataset(file, formula, job.spec)
        if job.task == "path":
            _draw(job.task, fits := job.path(rows), plot)
            show(fits, json)
            return 0 if set(fits.status) <= set(ANSWERED) else NOT_CONVERGED
        findings = job.run(rows, file, formula)
    model = findings.model
    if job.task == "cv":
        _draw(job.task, findings.extras["cv"], plot)
    if not process_id:
        if out and model.status != "diverged":
            model.save(out)
        show(findings, json)
    trained = batched and model.status == "max_steps" and model.method.steps != job.spec.max_steps
    if model.status in ANSWERED or trained:
        return 0
    note(f"logreg: the fit ended as {model.status!r}. {EXPLANATIONS[model.status]}")
    return NOT_CONVERGED


def _refuse_bad_pairings(given: dict[str, Any], out: str | None, plot: str | None) -> None:
    listed = any(len(given.get(name, ())) > 1 for name in ("l1", "l2"))
    one_model = {"cv", "bootstrap", *(flag.keyword for flag in flags.INFERENCE)}
    if (plot or listed) and not given.keys() & {"path", "cv"}:
        raise InputError("--plot and lists of penalties need --path or --cv.")
    if "path" in given and (out or given.keys() & one_model):
        raise InputError("--path gives many fits and no one model. Use --cv to choose one.")
    if given.keys() & {"groups", "scoring", "choose"} and "cv" not in given:
        raise InputError("--groups, --scoring and --choose need --cv.")
    if "cv" in given and "bootstrap" in given:
        raise InputError("Choose the penalty with --cv first, then give it to --bootstrap's run.")
    for flag in flags.MINI_BATCHES:
        if flag.keyword in given and "batch_size" not in given:
            raise InputError(f"{flag.names[0]} is for mini-batches, so it needs --batch-size.")


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """The flags as `Job.of` takes them."""
    penalties, batches = take(given, flags.PENALTIES), take(given, flags.MINI_BATCHES)
    settings = given | {"options": ReadOptions(**take(given, READING))}
    solver = given.get("solver", "auto"), given.get("step_size")
    seed = given.get("seed", 0)
    settings["solver"] = (
        minibatch_by_name(*solver, seed=seed, **batches) if batches else by_name(*solver)
    )
    if "path" in given or "cv" in given:
        settings |= {"task": "cv" if "cv" in given else "path", "grid": penalties}
    else:
        settings |= {name: values[0] for name, values in penalties.items()}
    if "cv" in given:
        settings["folds"] = int(given["cv"]) if given["cv"].isdecimal() else given["cv"]
    if "bootstrap" in given:
        settings |= {"task": "bootstrap", "replicates": given["bootstrap"]}
    for name in given.keys() & {"class_weight", "penalty_factor"}:
        settings[name] = _assignments(name, given[name])
    return settings


def _assignments(name: str, texts: list[str]) -> dict[str, float] | str:
    if (name, texts) == ("class_weight", ["balanced"]):
        return "balanced"
    try:
        return {text.rpartition("=")[0]: float(text.rpartition("=")[2]) for text in texts}
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} takes NAME=NUMBER, not {texts!r}.") from None


def _is_small(file: str) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) < SMALL_FILE_BYTES


def _draw(task: str, search: Shown, file: str | None) -> None:
    if file:
        from logreg_jax.report import canvas, plots

        draw: Any = plots.path if task == "path" else plots.cross_validation
        canvas.save(draw(search, canvas.new_axes(7, 4.5)), file)
