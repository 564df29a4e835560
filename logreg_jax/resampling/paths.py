"""Fits along a grid of penalties, each starting from those before."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.errors import InputError
from logreg_jax.fitting.spec import Keywords, non_negative, whole_number
from logreg_jax.fitting.task import Task
from logreg_jax.resampling.many import Fit, fit_alone, is_regular, resampling_spec, stacked
from logreg_jax.runtime.display import Shown, Summary, strict
from logreg_jax.solvers.lasso.paths import Stage, lasso_path
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.proof import minimise_ridge


class Grid(NamedTuple):
    l1: np.ndarray
    l2: np.ndarray

    def strongest_first(self) -> np.ndarray:
        return np.lexsort((-self.l2, -self.l1))


@dataclass(frozen=True, repr=False)
class Path(Shown):
    """In the grid's order: `coef` (fits, d), and `intercept`, `status`, `l1`, `l2` (fits,)."""

    names: tuple[str, ...]
    l1: np.ndarray
    l2: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    status: np.ndarray
    standardize: bool  # whether the penalties saw each column at unit variance

    @property
    def nonzero(self) -> np.ndarray:
        return np.count_nonzero(self.coef.reshape(len(self.coef), -1), axis=1)

    def summary(self) -> Summary:
        entries = enumerate(zip(self.l1, self.l2, self.nonzero, self.status, strict=True))
        rows = [
            [str(i), f"{l1:.6g}", f"{l2:.6g}", str(count), str(status)]
            for i, (l1, l2, count, status) in entries
        ]
        scaling = "standardised" if self.standardize else "unscaled"
        heading = f"Regularisation path, on {scaling} columns"
        return Summary([heading], ["", "l1", "l2", "non-zero", "status"], rows)

    def to_dict(self) -> dict[str, Any]:
        return strict(vars(self))


def path(
    data: Any,
    y: Any = None,
    *,
    l1: ArrayLike | None = None,
    l2: ArrayLike | None = None,
    l1_ratio: float = 1.0,
    count: int = 100,
    standardize: bool | None = None,
    **keywords: Unpack[Keywords],
) -> Path:
    """Fit a grid of penalties: `l1` and `l2` are each a list or one value. See `fit` for the rest.

    With neither, `count` penalties fall geometrically from the one that zeroes every coefficient,
    with `l1_ratio` of each going to l1 and the rest to l2. Such a grid standardises a table's
    columns unless `standardize` is False.
    """
    given = given_grid(l1, l2)
    fits = whole_number("count", count, 1) if given is None else len(given.l1)
    with Task.open(data, y, resampling_spec(keywords, Keywords), fits=fits) as opened:
        task = standardised(opened, standardize, given)
        grid = given or automatic_grid(task, l1_ratio, count)
        found = stacked(task, trace(task, grid))
        return Path(task.dataset.names, *grid, *found, task.spec.standardize)


def standardised(task: Task, wanted: bool | None, given: Grid | None) -> Task:
    if wanted is None:  # a table's columns share no unit, and an array's often do
        wanted = given is None and task.dataset.table is not None
    return task.asking(standardize=wanted)


def automatic_grid(task: Task, l1_ratio: float, count: int) -> Grid:
    if non_negative("l1_ratio", l1_ratio) > 1:
        raise InputError(f"l1_ratio must lie between 0 and 1, not {l1_ratio!r}.")
    # As in glmnet: a ridge never zeroes anything, and wide data cannot take weak penalties.
    strongest = _zeroing_l1(task) / max(l1_ratio, 1e-3)
    span = 1e-2 if task.rows.n < task.rows.d else 1e-4
    total = strongest * np.geomspace(1, span * (1e-3 if l1_ratio == 0 else 1), count)
    return Grid(total * l1_ratio, total * (1 - l1_ratio))


def given_grid(l1: ArrayLike | None, l2: ArrayLike | None) -> Grid | None:
    if l1 is None and l2 is None:
        return None
    lists = [
        [non_negative(name, v) for v in np.ravel(0 if values is None else values)]
        for name, values in (("l1", l1), ("l2", l2))
    ]
    if 0 in map(len, lists) or len({len(values) for values in lists} - {1}) > 1:
        raise InputError("l1 and l2 must each be one value, or lists of the same length.")
    return Grid(*map(np.array, np.broadcast_arrays(*lists)))


def _zeroing_l1(task: Task) -> float:
    objective = task.objective(l1=1.0)
    penalised = objective.penalty.entries
    if not penalised.any():
        raise InputError("No column is penalised, so there is no path.")
    bare = replace(objective.with_penalty(lasso=None), free=objective.free & ~penalised)
    theta = task.null_start().astype(task.rows.dtype)
    if bare.free[task.family.outputs :].any() or task.dataset.offset is not None:
        theta = minimise(task.rows, bare, theta, Settings(tol=1e-7)).theta
    gradient = task.rows.sum(sums.loss_and_gradient, task.family, theta)[1]
    if not np.isfinite(gradient).all():
        task.reject_non_finite()
    zeroing = abs(gradient[penalised]) / objective.penalty.lasso[penalised]
    return float(zeroing.max()) * (1 + 1e-9) or 1.0


def trace(task: Task, grid: Grid) -> list[Fit]:
    """The fits, in the grid's order."""
    fits: dict[int, Fit] = {}
    rows, settings = task.rows, task.settings
    theta, order = task.null_start(), grid.strongest_first()
    lassos: Iterator[Minimum] | None = None
    # Unpenalised columns may be aliased or separate the rows. The first fit shows whether they do.
    regular = bool(task.factors.all())

    def stage(index: int) -> Stage:
        return Stage(grid.l1[index], task.objective(grid.l2[index], grid.l1[index]))

    for position, index in enumerate(order):
        l1, objective = stage(index)
        if not (regular and (l1 or grid.l2[index])):
            fits[index], result = fit_alone(task, objective)
            theta, regular = result.theta, is_regular(result)
            continue
        if l1:
            rest = (stage(later) for later in order[position:] if grid.l1[later])
            lassos = lassos or lasso_path(rows, rest, theta, settings)
            found = next(lassos)
        else:
            found = minimise_ridge(rows, objective, theta * objective.free, settings, bool(fits))
        theta = found.theta.astype(float)
        fits[index] = Fit.at(task, objective, theta, found.status)
    return [fits[index] for index in range(len(fits))]
