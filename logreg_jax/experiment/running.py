"""Run a config, and write its folder."""

import json
import platform
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from logreg_jax import __version__
from logreg_jax.errors import InputError
from logreg_jax.experiment.config import read_points
from logreg_jax.experiment.figures import figures
from logreg_jax.experiment.samples import make_samples
from logreg_jax.experiment.scoring import result_row
from logreg_jax.experiment.seeds import flattened, over_seeds
from logreg_jax.experiment.trials import Trial, least_costs, run_trials
from logreg_jax.report.canvas import save
from logreg_jax.runtime import processes
from logreg_jax.runtime.display import csv_text, strict
from logreg_jax.runtime.output import PathArgument, draft_of


def run_experiment(
    config: PathArgument, out: PathArgument, process_id: int | None = None
) -> list[dict[str, Any]]:
    """Run every point of a TOML config, write the folder `out`, and return the results table.

    The folder appears whole or not at all, and one that has anything in it is never touched.
    With `[distributed]`, start this once in each process with its `process_id`; process 0 writes.
    """
    out, points = Path(out).absolute(), read_points(config)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists. Name a new folder.")
    if (cluster := points[0].config.distributed) is not None:
        processes.start(cluster.coordinator, cluster.processes, process_id)
    trials = run_trials(points, make_samples(points, Path(config).parent, process_id or 0))
    results = [{"point": index, **result_row(trial)} for index, trial in enumerate(trials)]
    optima = least_costs(trials)  # fits, so every process takes part
    if not process_id:
        with draft_of(out) as partial:
            partial.mkdir(parents=True)
            shutil.copyfile(config, partial / "config.toml")
            _write(partial, trials, results)
            for name, ax in figures(trials, results, optima):
                save(ax, partial / f"{name}.png")
            partial.rename(out)  # fails if the folder has filled meanwhile
    return results


def _table(rows: list[dict[str, Any]]) -> str:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return csv_text([keys, *(map(row.get, keys) for row in rows)])


def _write(folder: Path, trials: list[Trial], results: list[dict[str, Any]]) -> None:
    def write(name: str, content: object) -> None:
        (folder / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(strict(content), indent=1) + "\n"
        (folder / name).write_text(text, encoding="utf-8")

    versions = {"logreg_jax": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("jax", "jaxlib", "optax", "numpy", "scipy")}
    write("environment.json", versions | {"devices": [d.device_kind for d in jax.devices()]})
    write("resolved_config.json", [asdict(trial.point.config) for trial in trials])
    write("results.csv", _table(results))
    if len(means := over_seeds(results)) < len(results):
        write("means.csv", _table([flattened(row) for row in means]))
    for index, trial in enumerate(trials):
        if history := trial.history:
            columns = {"step": trial.recorded_steps, "cost": history.cost}
            columns["gradient_norm"] = history.gradient_norm
            if trial.angles is not None:
                columns["margin_angle"] = trial.angles
            columns |= trial.named(history.intercept, history.coef)
            steps = zip(*columns.values(), strict=True)
            write(f"histories/{index}.csv", csv_text([columns, *steps]))
        if trial.findings:
            write(f"summaries/{index}.txt", f"{trial.findings}\n")
            write(f"summaries/{index}.json", trial.findings.to_dict())
