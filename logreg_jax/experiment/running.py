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
from logreg_jax.experiment.config import Point, read_points
from logreg_jax.experiment.figures import figures
from logreg_jax.experiment.samples import Sample, make_sample
from logreg_jax.experiment.scoring import MOST_COEFFICIENT_COLUMNS, result_row
from logreg_jax.experiment.trials import Trial, least_cost, run_trials
from logreg_jax.model.coefficients import INTERCEPT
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
    samples: dict[Any, Sample] = {}
    keys = [
        (point.config.data, point.config.split, point.config.model.multinomial) for point in points
    ]
    for key in dict.fromkeys(keys):
        samples[key] = make_sample(*key, Path(config).parent, process_id or 0)
    trials = run_trials(points, [samples[key] for key in keys])
    results = [{"point": index, **result_row(trial)} for index, trial in enumerate(trials)]
    optimum = least_cost(trials)  # a fit, so every process takes part
    if not process_id:
        with draft_of(out) as partial:
            partial.mkdir(parents=True)
            shutil.copyfile(config, partial / "config.toml")
            _write(partial, points, trials, results)
            for name, ax in figures(trials, results, optimum):
                save(ax, partial / f"{name}.png")
            partial.rename(out)  # fails if the folder has filled meanwhile
    return results


def _write(
    folder: Path, points: list[Point], trials: list[Trial], results: list[dict[str, Any]]
) -> None:
    def write(name: str, content: Any) -> None:
        (folder / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(strict(content), indent=1) + "\n"
        (folder / name).write_text(text, encoding="utf-8")

    versions = {name: version(name) for name in ("jax", "jaxlib", "optax", "numpy", "scipy")}
    devices = [device.device_kind for device in jax.devices()]
    write("resolved_config.json", [asdict(point.config) for point in points])
    write(
        "environment.json",
        {
            "logreg_jax": __version__,
            "python": platform.python_version(),
            **versions,
            "devices": devices,
        },
    )
    columns = list(dict.fromkeys(key for row in results for key in row))
    write(
        "results.csv", csv_text([columns, *([row.get(key) for key in columns] for row in results)])
    )
    for index, trial in enumerate(trials):
        if trial.history is not None:
            write(f"histories/{index}.csv", _history_text(trial))
        if trial.model is not None:
            write(
                f"summaries/{index}.txt",
                "\n\n".join(map(repr, [trial.model.summary(), *trial.extras.values()])) + "\n",
            )
            write(
                f"summaries/{index}.json",
                trial.model.to_dict()
                | {name: extra.to_dict() for name, extra in trial.extras.items()},
            )


def _history_text(trial: Trial) -> str:
    history, dataset = trial.history, trial.sample.dataset
    assert history is not None
    columns = {
        "step": trial.recorded_steps,
        "cost": history.cost,
        "gradient_norm": history.gradient_norm,
    }
    if not dataset.multinomial and len(dataset.names) <= MOST_COEFFICIENT_COLUMNS:
        names, values = (INTERCEPT, *dataset.names), (history.intercept, *history.coef.T)
        columns |= {f"coef.{name}": column for name, column in zip(names, values, strict=True)}
    return csv_text([list(columns), *zip(*columns.values(), strict=True)])
