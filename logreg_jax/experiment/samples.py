"""An experiment's rows: read or simulated, and split."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from logreg_jax.core.families import probabilities
from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.formula.design import Design
from logreg_jax.data.spec import DataSpec
from logreg_jax.data.table import folded
from logreg_jax.errors import InputError
from logreg_jax.experiment.config import DataConfig, Simulation, SplitConfig
from logreg_jax.runtime import processes
from logreg_jax.runtime.spool import allocate

ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Sample:
    data: Any  # with `y` and `keywords`, the arguments of `fit`
    y: Any
    keywords: dict[str, Any]
    dataset: Dataset
    held_out: np.ndarray
    true_coef: np.ndarray | None

    @property
    def weights(self) -> np.ndarray:
        return np.ones(self.dataset.n) if self.dataset.weights is None else self.dataset.weights

    def weighted_for(self, chosen: np.ndarray) -> dict[str, Any]:
        """The keywords under which only the `chosen` rows count."""
        if chosen.all():
            return self.keywords
        dataset = self.dataset
        weights = chosen * dataset.given.get("weights", 1.0)
        if dataset.complete is not None:  # `fit` will drop the incomplete rows again
            spread = np.zeros(len(dataset.complete))
            spread[dataset.complete], weights = weights, spread
        return self.keywords | {"weights": weights}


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
        y[start : start + len(part)] = rng.random(len(part)) < probabilities(
            part @ coef + plan.intercept
        )
    return X, y, coef


def make_sample(
    config: DataConfig, split: SplitConfig, multinomial: bool, folder: Path, process: int
) -> Sample:
    data: Any
    y: Any
    if config.simulation is None:
        data = str(folder / str(config.file).replace("{process}", str(process)))
        y = config.formula
        coef = None
    else:
        data, y, coef = simulate(config.simulation, process)
        data = (
            data
            if config.simulation.names is None
            else dict(zip(config.simulation.names, data.T, strict=True))
        )
    roles = {
        name: getattr(config, name)
        for name in ("weights", "offset", "trials", "cluster")
        if getattr(config, name)
    }
    spec = DataSpec(
        **roles,
        options=config.options,
        positive=config.positive,
        multinomial=multinomial,
        weight_type=config.weight_type,
    )
    with processes.together():
        dataset = read_dataset(data, y, spec)
    design = dataset.recipe.design
    if split.validation and design is not None and any(part.constants for part in design.parts):
        raise InputError(
            "center() and scale() would learn from the validation rows. Use standardize instead."
        )
    if config.weights and design is not None and dataset.recipe.response is not None:
        y = _without_column(y, dataset.recipe.response.text, config.weights, design)
    keywords = roles | {"options": config.options}
    return Sample(data, y, keywords, dataset, _held_out(dataset.y, split), coef)


def _without_column(formula: str, outcome: str, name: str, design: Design) -> str:
    """A split passes its weights as an array, so "all other columns" must be told of theirs."""
    if folded(name) in map(folded, design.variables):
        return formula
    return f"{formula if '~' in formula else f'`{outcome}` ~ .'} - `{name}`"


def _held_out(y: np.ndarray, split: SplitConfig) -> np.ndarray:
    """Evenly from the rows in order of outcome, so that each class gives its share."""
    held_out = np.zeros(len(y), bool)
    if split.validation:
        order = np.random.default_rng(split.seed).permutation(len(y))
        taken = np.diff((np.arange(len(y) + 1) * split.validation).astype(int)) > 0
        held_out[order[np.argsort(y[order], kind="stable")]] = taken
    return held_out
