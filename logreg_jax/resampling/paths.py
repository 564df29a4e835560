"""Fits along a grid of penalties, each starting from those before."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core import sums
from logreg_jax.errors import InputError
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.task import non_negative, whole_number
from logreg_jax.resampling.study import Fit, Study, open_study
from logreg_jax.rows import Rows
from logreg_jax.runtime.display import Shown, Summary, strict
from logreg_jax.solvers.lasso.paths import Stage, lasso_path
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.proof import minimise_ridge
from logreg_jax.status import Outcome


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
        heading = (
            f"Regularisation path, on {'standardised' if self.standardize else 'unscaled'} columns"
        )
        return Summary([heading], ["", "l1", "l2", "non-zero", "status"], rows)

    def to_dict(self) -> dict[str, Any]:
        return strict(vars(self))


def path(
    data: Any,
    y: Any = None,
    *,
    l1: Any = None,
    l2: Any = None,
    l1_ratio: float = 1.0,
    count: int = 100,
    standardize: bool | None = None,
    **keywords: Any,
) -> Path:
    """Fit a grid of penalties: `l1` and `l2` are each a list or one value. See `fit` for the rest.

    With neither, `count` penalties fall geometrically from the one that zeroes every coefficient,
    with `l1_ratio` of each going to l1 and the rest to l2. Such a grid standardises a table's
    columns unless `standardize` is False.
    """
    automatic = l1 is None and l2 is None
    with open_study(data, y, {}, automatic, standardize=standardize, **keywords) as study:
        grid = make_grid(study, l1, l2, l1_ratio, count)
        fits = trace(study, study.task.rows, grid, study.scales, study.settings)
        return Path(study.task.dataset.names, *grid, *study.split(fits), study.standardize)


def make_grid(study: Study, l1: Any, l2: Any, l1_ratio: float, count: int) -> Grid:
    if l1 is None and l2 is None:
        if non_negative("l1_ratio", l1_ratio) > 1:
            raise InputError(f"l1_ratio must lie between 0 and 1, not {l1_ratio!r}.")
        # As in glmnet: a ridge never zeroes anything, and wide data cannot take weak penalties.
        strongest = _zeroing_l1(study) / max(l1_ratio, 1e-3)
        span = 1e-2 if study.task.rows.n < study.task.rows.d else 1e-4
        total = strongest * np.geomspace(
            1, span * (1e-3 if l1_ratio == 0 else 1), whole_number("count", count, 1)
        )
        return Grid(total * l1_ratio, total * (1 - l1_ratio))
    lists = [
        [non_negative(name, v) for v in np.ravel(0 if values is None else values)]
        for name, values in (("l1", l1), ("l2", l2))
    ]
    if 0 in map(len, lists) or len({len(values) for values in lists} - {1}) > 1:
        raise InputError("l1 and l2 must each be one value, or lists of the same length.")
    return Grid(*map(np.array, np.broadcast_arrays(*lists)))


def _zeroing_l1(study: Study) -> float:
    task, objective = study.task, study.objective(0.0, 1.0)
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
    return (
        float((abs(gradient[penalised]) / np.asarray(objective.penalty.lasso)[penalised]).max())
        * (1 + 1e-9)
        or 1.0
    )


def trace(study: Study, rows: Rows, grid: Grid, scales: Any, settings: Settings) -> list[Fit]:
    """The fits on `rows`, in the grid's order."""
    fits: dict[int, Fit] = {}
    theta, order = study.task.null_start(), grid.strongest_first()
    lassos: Iterator[Minimum] | None = None
    # Unpenalised columns may be aliased or separate the rows. The first fit shows whether they do.
    regular = bool(study.factors.all())

    def stage(index: int) -> Stage:
        return Stage(grid.l1[index], study.objective(grid.l2[index], grid.l1[index], scales))

    for position, index in enumerate(order):
        l1, objective = stage(index)
        if not (regular and (l1 or grid.l2[index])):
            result = estimate(rows, objective, study.task.null_start(), settings)
            fits[index], theta = study.described(rows, objective, result), result.theta
            regular = result.status == Outcome.CONVERGED and not result.aliased.any()
            continue
        if l1:
            rest = (stage(later) for later in order[position:] if grid.l1[later])
            lassos = lassos or lasso_path(rows, rest, theta, settings)
            found = next(lassos)
        else:
            found = minimise_ridge(rows, objective, theta * objective.free, settings, bool(fits))
        if found.status == Outcome.INVALID_INPUT:
            study.task.reject_non_finite()
        theta = found.theta.astype(float)
        fits[index] = study.converged(theta, objective, found.status.label)
    return [fits[index] for index in range(len(fits))]
