"""`logreg fit`."""

import os
from argparse import ArgumentTypeError
from typing import Any

from logreg_jax.cli.parsing import Argument, on_or_off, repeatable, switch, take
from logreg_jax.cli.shared import DATA, JSON, READING, WEIGHTS, note, protect, rereadable, show
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.formula.parsing import Several
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import InputError
from logreg_jax.experiment.jobs import Job
from logreg_jax.runtime import processes
from logreg_jax.runtime.display import Shown
from logreg_jax.solvers.choice import by_name, minibatch_by_name
from logreg_jax.status import ANSWERED, EXPLANATIONS

NOT_CONVERGED = 3
# Below this, a history costs nothing noticeable, and it gives the report its convergence plot.
SMALL_FILE_BYTES = 20 << 20


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, or several with commas") from None


def _covariance(text: str) -> str | None:
    if text.lower() == "none":
        return None
    return text.upper() if text[-1:].isdigit() else text


FITTING = [
    DATA,
    Argument(
        "formula",
        "Such as 'y ~ a + b' or 'y + z ~ a'; just the outcome, for all other columns; or a .npy.",
        nargs="?",
    ),
    Argument("--out", "Save the model to this JSON file."),
    JSON,
    Argument("--threshold", "The probability from which to predict the event.", type=float),
    switch("--history", "Keep each step's cost in the saved model."),
    on_or_off("--progress", "Force the progress bar on or off."),
]
MODEL = [
    Argument("--positive", "The event; by default the last declared or sorted label."),
    WEIGHTS,
    Argument("--weight-type", "frequency or sampling; by default judged from the weights."),
    repeatable("--class-weight", "'balanced', or CLASS=WEIGHT."),
    Argument("--offset", "A column added to the log-odds."),
    Argument("--trials", "A column of trials; the outcome counts successes."),
    on_or_off("--intercept", "Fit an intercept; on by default."),
    switch("--multinomial", "Model more than two classes."),
    switch("--firth", "Firth's bias-reduced fit, finite under separation."),
    Argument(
        "--covariance",
        "auto (default), model, HC0 to HC3, CR0, laplace (for --l2) or none.",
        type=_covariance,
    ),
    Argument("--cluster", "A column of ids, for cluster-robust errors."),
]
PENALTIES = [
    Argument("--l2", "The ridge penalty, 1/C. A list with commas for a grid.", type=_numbers),
    Argument("--l1", "The lasso penalty. A list with commas for a grid.", type=_numbers),
]
SCALING = [
    repeatable("--penalty-factor", "TERM=FACTOR scales one penalty."),
    on_or_off("--standardize", "Penalise columns at unit variance. On for an automatic grid."),
]
INFERENCE = [
    switch("--check", "Check the model's assumptions."),
    switch("--profile", "Add profile-likelihood intervals."),
    switch("--tests", "Add a likelihood-ratio test of each term."),
    switch("--effects", "Add average marginal effects."),
]
RESAMPLING = [
    switch("--path", "Fit a grid of penalties, given or automatic."),
    Argument("--cv --folds", "Choose the penalty by so many folds, or a column of them."),
    Argument("--groups", "A column whose groups stay whole in --cv."),
    Argument("--scoring", "deviance (default), log_loss, brier, error or 1-auc."),
    Argument("--choose", "best (default) or one_se."),
    Argument("--l1-ratio", "The lasso's share in an automatic grid; 1 by default.", type=float),
    Argument("--count", "The length of an automatic grid; 50 by default.", type=int),
    Argument("--plot", "Draw the path or CV curve to this .png, .svg or .pdf."),
    Argument("--bootstrap --replicates", "So many bootstrap replicates.", type=int),
    Argument("--seed", "For folds, replicates and shuffling; 0 by default.", type=int),
]
SOLVING = [
    Argument("--solver", "auto, newton, lbfgs, gd, optax_lbfgs, or an optax name such as adam."),
    Argument("--step-size --learning-rate", "For gd and optax solvers.", type=float),
    Argument("--tol", "The remaining step at which to stop, in standard errors.", type=float),
    Argument("--max-steps", "The most steps to take.", type=int),
    Argument("--precision", "auto (default), float64 or float32."),
    Argument("--engine", "jax, numpy, or auto (default) for NumPy where JAX would be slower."),
]
MINI_BATCHES = [
    Argument("--batch-size", "Train on mini-batches of this many rows.", type=int),
    Argument("--epochs", "Passes over the rows; 10 by default.", type=int),
    Argument("--schedule", "constant (default), cosine or linear."),
    Argument("--validation", "A file of held-out rows, to stop early."),
    Argument("--patience", "Epochs without gain before stopping; 3 by default.", type=int),
    Argument("--checkpoint", "A file from which training resumes."),
]
CLUSTER = [
    Argument("--coordinator", "HOST:PORT of process 0."),
    Argument("--processes --num-processes", "How many processes take part.", type=int),
    Argument("--process-id", "This process's number, from 0.", type=int),
]
ARGUMENTS = {
    "fitting": FITTING,
    "the model": MODEL,
    "penalties": PENALTIES + SCALING,
    "inference": INFERENCE,
    "resampling": RESAMPLING,
    "solving": SOLVING,
    "mini-batches": MINI_BATCHES,
    "reading": READING,
    "several processes": CLUSTER,
}


def run(
    data: str,
    formula: str | None = None,
    out: str | None = None,
    plot: str | None = None,
    json: bool = False,
    **given: Any,
) -> int:
    protect([data, formula, given.get("validation")], out, plot, given.get("checkpoint"))
    if formula and Several.is_meant(formula):
        return _fit_several(data, formula, out, json, given | ({"plot": plot} if plot else {}))
    _refuse_bad_pairings(given, out, plot)
    cluster, batched = take(given, CLUSTER), "batch_size" in given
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


def _fit_several(
    data: str, formula: str, out: str | None, json: bool, given: dict[str, Any]
) -> int:
    from logreg_jax.resampling.targets import ManyKeywords, fit_many

    options = ReadOptions(**take(given, READING))
    settings: dict[str, Any] = {**given, "options": options}
    own = {"l2", "cv", "validation", "groups", "seed", *ManyKeywords.__annotations__}
    for name in sorted(settings.keys() - own):
        raise InputError(f"--{name.replace('_', '-')} is for a fit of one outcome.")
    if (folds := settings.pop("cv", None)) is not None:
        settings["folds"] = int(folds) if folds.isdecimal() else folds
    if "class_weight" in settings:
        settings["class_weight"] = _assignments("class_weight", settings["class_weight"])
    with rereadable(data) as file:
        models = fit_many(file, formula, **settings)
    if out:
        models.save(out)
    show(models, json)
    return 0 if set(models.status) <= set(ANSWERED) else NOT_CONVERGED


def _refuse_bad_pairings(given: dict[str, Any], out: str | None, plot: str | None) -> None:
    listed = any(len(given.get(name, ())) > 1 for name in ("l1", "l2"))
    one_model = {"cv", "bootstrap", *(flag.keyword for flag in INFERENCE)}
    if (plot or listed) and not given.keys() & {"path", "cv"}:
        raise InputError("--plot and lists of penalties need --path or --cv.")
    if "path" in given and (out or given.keys() & one_model):
        raise InputError("--path gives many fits and no one model. Use --cv to choose one.")
    if given.keys() & {"groups", "scoring", "choose"} and "cv" not in given:
        raise InputError("--groups, --scoring and --choose need --cv.")
    if "cv" in given and "bootstrap" in given:
        raise InputError("Choose the penalty with --cv first, then give it to --bootstrap's run.")
    for flag in MINI_BATCHES:
        if flag.keyword in given and "batch_size" not in given:
            raise InputError(f"{flag.names[0]} is for mini-batches, so it needs --batch-size.")


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """The flags as `Job.of` takes them."""
    penalties, batches = take(given, PENALTIES), take(given, MINI_BATCHES)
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
