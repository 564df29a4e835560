"""An experiment's rows: read or simulated, and split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from logreg_jax.core.families import Binary
from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.errors import InputError
from logreg_jax.experiment.config import Point, Simulation, SplitConfig
from logreg_jax.runtime import processes
from logreg_jax.runtime.spool import allocate

ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Sample:
    data: Any  # with `y`, what the dataset was read from
    y: Any
    dataset: Dataset
    held_out: np.ndarray
    true_coef: np.ndarray | None

    @property
    def weights(self) -> np.ndarray:
        return np.ones(self.dataset.n) if self.dataset.weights is None else self.dataset.weights

    def only(self, chosen: np.ndarray) -> Dataset:
        """Rows to open with `read_dataset`, in which the others have a weight of zero."""
        rows = self.dataset
        if chosen.all():
            return rows
        weights = chosen * (rows.numbers("weights") if "weights" in rows.given else 1.0)
        return replace(rows, given=rows.given | {"weights": weights})


def simulate(plan: Simulation, process: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and the true coefficients. Processes share the coefficients, and draw their own rows."""
    d = plan.width
    drawn = np.random.default_rng(plan.seed).standard_normal(d) / (plan.sd * d**0.5)
    coef = drawn if plan.coef is None else np.array(plan.coef)
    rng = np.random.default_rng([plan.seed, 1, process])
    X, y = allocate((plan.rows, d), plan.dtype), np.empty(plan.rows, np.uint8)
    for start in range(0, plan.rows, ROWS_AT_ONCE):
        part = X[start : start + ROWS_AT_ONCE]
        rng.standard_normal(dtype=part.dtype, out=part)
        part *= plan.sd * (1 - plan.correlation) ** 0.5
        part += plan.mean + plan.sd * plan.correlation**0.5 * rng.standard_normal((len(part), 1))
        chances = Binary().probabilities(part @ coef + plan.intercept)
        if plan.margin is not None:
            chances = chances > 0.5
            part += np.outer(2 * chances - 1, plan.margin * coef / np.linalg.norm(coef))
        y[start : start + len(part)] = rng.random(len(part)) < chances
    return X, y, coef


def make_samples(points: list[Point], folder: Path, process: int) -> list[Sample]:
    """One for each point. Points that read and split their rows alike share theirs."""
    samples: dict[object, Sample] = {}
    for point in points:
        if (key := _reading(point)) not in samples:
            samples[key] = _sample(point, folder, process)
    return [samples[_reading(point)] for point in points]


def _reading(point: Point) -> object:
    config, spec = point.config, point.job.spec
    return config.data, config.split, spec.multinomial, spec.intercept, spec.folds, spec.groups


def _sample(point: Point, folder: Path, process: int) -> Sample:
    source, split = point.config.data, point.config.split
    data: Any
    y: Any
    if source.simulation is None:
        data, y, coef = _located(str(source.file), folder, process), source.formula, None
        if y and y.endswith(".npy"):
            y = _located(y, folder, process)
    else:
        data, y, coef = simulate(source.simulation, process)
        if source.simulation.names:
            data = dict(zip(source.simulation.names, data.T, strict=True))
    with processes.together():  # class weights shape a fit, but not its scores
        dataset = read_dataset(data, y, replace(point.job.spec, class_weight=None))
    if split.validation and dataset.design and dataset.design.standardises:
        raise InputError(
            "center() and scale() would learn from the validation rows. Use standardize instead."
        )
    return Sample(data, y, dataset, _held_out(dataset.y, split), coef)


def _located(file: str, folder: Path, process: int) -> str:
    return str(folder / file.replace("{process}", str(process)))


def _held_out(y: np.ndarray, split: SplitConfig) -> np.ndarray:
    """Evenly from the rows in order of outcome, so that each class gives its share."""
    held_out = np.zeros(len(y), bool)
    if split.validation:
        order = np.random.default_rng(split.seed).permutation(len(y))
        taken = np.diff((np.arange(len(y) + 1) * split.validation).astype(int)) > 0
        held_out[order[np.argsort(y[order], kind="stable")]] = taken
    return held_out
