"""Fits along a grid of penalties, each starting from those before."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.data.new_rows import NewRows, new_rows
from logreg_jax.errors import InputError
from logreg_jax.fitting.assembly import assemble
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.fit import null_loss
from logreg_jax.fitting.spec import Keywords, non_negative, whole_number
from logreg_jax.fitting.task import Task
from logreg_jax.model.fitted import Model, Prediction
from logreg_jax.model.passes import over_rows
from logreg_jax.model.sets import with_estimates
from logreg_jax.resampling.many import Fit, fit_alone, is_regular, resampling_spec
from logreg_jax.runtime.display import Shown, Summary, frame, strict
from logreg_jax.solvers.lasso.paths import Stage, lasso_path
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.proof import minimise_ridge

if TYPE_CHECKING:
    from pandas import DataFrame


class Grid(NamedTuple):
    l1: np.ndarray
    l2: np.ndarray

    def strongest_first(self) -> np.ndarray:
        return np.lexsort((-self.l2, -self.l1))


@dataclass(frozen=True, repr=False)
class Path(Shown):
    """In the grid's order: `coef` (fits, d), and `intercept`, `status`, `l1`, `l2` (fits,).

    `path[j]` is a `Model`.
    """

    names: tuple[str, ...]
    l1: np.ndarray
    l2: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    status: np.ndarray
    standardize: bool  # whether the penalties saw each column at unit variance
    models: tuple[Model, ...]

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, position: int) -> Model:
        return self.models[position]

    def __iter__(self) -> Iterator[Model]:
        return iter(self.models)

    def predict_proba(self, data: Any, **keywords: Unpack[Prediction]) -> np.ndarray:
        """Every model's probabilities, from one reading of the rows: (n, fits[, k])."""
        first = self.models[0]
        batches = new_rows(first.recipe, first.names, data, **keywords)
        parts = [rows.spread(self._probabilities(rows)) for rows in batches]
        return np.concatenate([np.zeros((0, len(self), *first.family.layout.shape)), *parts])

    def _probabilities(self, rows: NewRows) -> np.ndarray:
        family, centre = self.models[0].family, self.models[0].centre
        tables = np.stack([family.layout.table(model.theta) for model in self.models], axis=1)
        z = over_rows(rows.X, centre, sums.combinations, tables.reshape(len(tables), -1))
        z = z.reshape(len(z), *tables.shape[1:])
        first = self.models[0].logits_of(rows)  # which also checks the rows and their offset
        if rows.offset is not None:
            z += rows.offset[:, None]
        for j, model in enumerate(self.models):
            if model.direction is not None or model.dependences is not None:
                z[:, j] = model.logits_of(rows) if j else first
        return family.probabilities(z.reshape(-1, *family.layout.shape)).reshape(z.shape)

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
        return strict({name: value for name, value in vars(self).items() if name != "models"})

    def to_frame(self) -> "DataFrame":
        """A row for each fit: its penalties and status, and then its coefficients."""
        table = frame({key: getattr(self, key) for key in ("l1", "l2", "nonzero", "status")})
        return with_estimates(table, self.models)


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
        models = _models(task, grid)
    coef, intercept = np.array([m.coef for m in models]), np.array([m.intercept for m in models])
    found = coef, intercept, np.array([model.status for model in models])
    return Path(task.dataset.names, *grid, *found, task.spec.standardize, models)


def _models(task: Task, grid: Grid) -> tuple[Model, ...]:
    models, null = {}, null_loss(task)
    for index, _, objective, result in _follow(task, grid):
        asked = task.asking(l1=grid.l1[index], l2=grid.l2[index])
        if not objective.penalty.entries.any():  # this one has standard errors
            objective, result = optimum(asked)
        models[index] = assemble(asked, objective, result, null, hopeless=False)
    return tuple(models[index] for index in range(len(models)))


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
    fits = {index: fit for index, fit, *_ in _follow(task, grid)}
    return [fits[index] for index in range(len(fits))]


def _follow(task: Task, grid: Grid) -> Iterator[tuple[int, Fit, Objective, Estimate]]:
    """Each fit with its position in the grid, from the strongest penalty down."""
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
            fit, result = fit_alone(task, objective)
            yield index, fit, objective, result
            theta, regular = result.theta, is_regular(result)
            continue
        if l1:
            rest = (stage(later) for later in order[position:] if grid.l1[later])
            lassos = lassos or lasso_path(rows, rest, theta, settings)
            found = next(lassos)
        else:
            found = minimise_ridge(rows, objective, theta * objective.free, settings, position > 0)
        theta = found.theta.astype(float)
        fit = Fit.at(task, objective, theta, found.status)
        yield index, fit, objective, Estimate.of(rows, objective, found)
