"""The bootstrap, over rows or clusters."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from logreg_jax.core import sums
from logreg_jax.data.dataset import class_totals
from logreg_jax.errors import InputError
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.covariance import leverage
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.fit import model_of
from logreg_jax.fitting.spec import BootstrapKeywords, whole_number
from logreg_jax.fitting.task import Task
from logreg_jax.model.coefficients import quantile
from logreg_jax.model.fitted import Model
from logreg_jax.resampling import many
from logreg_jax.resampling.many import Fit, Group
from logreg_jax.runtime.display import Shown, Summary, frame, number, strict
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import ANSWERED

if TYPE_CHECKING:
    from pandas import DataFrame

# A direction that rests on s units is lost from a replicate with chance e⁻ˢ, and one of those units
# then has leverage 1/s or more. Below this leverage, that is too rare to check each replicate for.
SAFE_LEVERAGE = 1 / 25


@dataclass(frozen=True, repr=False)
class Bootstrap(Shown):
    """`coef` is (replicates, d[, k]), `intercept` (replicates[, k]) and `status` (replicates,).

    A separated replicate has ±inf, and a column that one lacks has NaN.
    """

    model: Model  # fitted to all the rows
    coef: np.ndarray
    intercept: np.ndarray
    status: np.ndarray

    @property
    def _usable(self) -> np.ndarray:
        table = np.concatenate([self.intercept[:, None], self.coef], axis=1)
        usable = np.isin(self.status, (*ANSWERED, "aliased"))
        return table[usable, int(not self.model.method.intercept) :]

    def intervals(self, level: float = 0.95) -> np.ndarray:
        """Percentile intervals (2, p), the intercept first. Infinite replicates are extremes."""
        quantile(level)
        # Order statistics, because interpolating next to an infinite replicate gives NaN.
        ordered = np.sort(np.insert(self._usable, 0, np.nan, axis=0), axis=0)  # so never empty
        count = (~np.isnan(ordered)).sum(axis=0)
        outside = np.floor((1 - level) / 2 * np.maximum(count - 1, 0) + 0.5).astype(int)
        return np.take_along_axis(ordered, np.stack([outside, count - 1 - outside]), axis=0)

    @property
    def se(self) -> np.ndarray:
        """The standard deviation (p,) of the finite replicates, the intercept first."""
        return np.ma.masked_invalid(self._usable).std(axis=0, ddof=1).filled(np.nan)

    def _rows(self, level: float) -> dict[str, tuple[float, ...]]:
        table, classes = self.model.coefficients(), self.model.classes
        names = table.names
        if self.model.family.layout.shape:
            names = tuple(f"{label}: {name}" for name in names for label in classes)
        columns = (part.ravel() for part in (table.estimate, self.se, *self.intervals(level)))
        return dict(zip(names, zip(*columns, strict=True), strict=True))

    def summary(self, level: float = 0.95) -> Summary:
        statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(self.status).items())
        rows = [[name, *map(number, values)] for name, values in self._rows(level).items()]
        heading = f"Bootstrap with {level:.0%} percentile intervals: {statuses}"
        return Summary([heading], ["", "estimate", "std. error", "low", "high"], rows)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        rows = self._rows(level).items()
        se = {name: values[1] for name, values in rows}
        intervals = {name: values[2:] for name, values in rows}
        return strict({"status": Counter(self.status), "se": se, "intervals": intervals})

    def to_frame(self, level: float = 0.95) -> "DataFrame":
        rows = self._rows(level)
        columns = zip(("estimate", "se", "low", "high"), np.array([*rows.values()]).T, strict=True)
        return frame(dict(columns), list(rows))


def draw_counts(
    seed: int, replicate: int, units: int, repeats: np.ndarray | None = None
) -> np.ndarray:
    """How often each unit is drawn. It depends only on the seed and the replicate's number."""
    rng = np.random.default_rng([seed, replicate])
    if repeats is None:
        return np.bincount(rng.integers(units, size=units), minlength=units)
    return rng.multinomial(int(repeats.sum()), repeats / repeats.sum())


def bootstrap(
    data: Any,
    y: Any = None,
    *,
    replicates: int = 1000,
    seed: int = 0,
    **keywords: Unpack[BootstrapKeywords],
) -> Bootstrap:
    """Refit to rows drawn with replacement, or to whole clusters. Other keywords are `fit`'s.

    Frequency weights are resampled as the rows that they stand for. Class weights and the scales of
    `standardize` stay those of the full data.
    """
    replicates, seed = whole_number("replicates", replicates, 1), whole_number("seed", seed, 0)
    spec = many.resampling_spec(keywords, BootstrapKeywords)
    with Task.open(data, y, spec, fits=replicates + 1) as task:
        if replicates * task.size > 1 << 28:
            raise InputError(
                f"{replicates:,} replicates of {task.size:,} coefficients would not fit in memory."
            )
        full = optimum(task)
        model = model_of(task, *full)
        return Bootstrap(model, *many.stacked(task, Replicates(task, *full, seed).fit(replicates)))


class Replicates:
    def __init__(self, task: Task, objective: Objective, full: Estimate, seed: int) -> None:
        self._task, self._objective, self._full, self._seed = task, objective, full, seed
        dataset, cluster = task.dataset, task.dataset.groups("cluster")
        # Each row's unit, which is what is drawn.
        self._units = slice(None) if cluster is None else cluster
        self._count = dataset.n if cluster is None else int(cluster.max()) + 1
        self._repeats = dataset.repeats if cluster is None else None
        self.originals = 1.0 if self._repeats is None else np.maximum(self._repeats, 1)
        # Of one copy of each row.
        self._weights = None if dataset.weights is None else dataset.weights / self.originals
        self._regular = many.is_regular(full)

    def copies(self, replicate: int) -> np.ndarray:
        return draw_counts(self._seed, replicate, self._count, self._repeats)[self._units]

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        return values * (1.0 if self._weights is None else self._weights)

    def fit(self, count: int) -> list[Fit]:
        task, objective, theta = self._task, self._objective, self._full.theta
        if not (self._regular and many.can_group(task) and objective.penalty.is_smooth):
            return [self._alone(replicate) for replicate in range(count)]
        hessian = task.rows.sum(sums.hessian, task.family, theta)
        counter = np.min_scalar_type(255 if self._repeats is None else int(self._repeats.sum()))

        def together(replicates: np.ndarray) -> Group:
            copies = np.array([self.copies(r).astype(counter) for r in replicates])
            rows = task.rows.replace(weights=self._weights, copies=copies.T)
            starts = np.tile(theta.astype(rows.dtype), (len(replicates), 1))
            return Group(rows, objective, starts, hessian)

        return many.fit_in_groups(task, objective, count, together, self._alone, self._is_fragile())

    def _is_fragile(self) -> bool:
        """Whether a replicate might lose a column's support or a whole class."""
        task, dataset, root = self._task, self._task.dataset, self._full.root
        y, units = dataset.y, np.arange(self._count)[self._units]
        for label in range(len(dataset.classes)):
            holding = y[:, label] > 0 if y.ndim == 2 else abs(y - float(label)) < 1
            if np.count_nonzero(np.bincount(units, self._weighted(holding))) * SAFE_LEVERAGE < 1:
                return True
        if root is None:  # a penalty keeps every replicate's optimum unique
            return False
        if task.family.layout.shape:  # leverage is that of one logit
            return True
        # Leverage in the plain least-squares sense as well: a saturated row can be a column's
        # only support.
        gram_root = inverse_root(task.rows.sum(sums.gram).astype(float), self._objective.free)[0]
        plain = self._weighted(task.rows.map(sums.squared_norms, gram_root.T))
        hat = leverage(task.rows, task.family, self._full.theta, root, self._repeats)
        return bool(np.bincount(units, np.maximum(hat, plain)).max() > SAFE_LEVERAGE)

    def _alone(self, replicate: int) -> Fit:
        task, weights = self._task, self._weighted(self.copies(replicate))
        if not class_totals(task.dataset.y, weights, len(task.dataset.classes)).all():
            return Fit(np.full(task.size, np.nan), np.full(task.size, np.nan), "invalid_input")
        start = self._full.theta if self._regular else None
        fit, result = many.fit_alone(task.weighted(weights), self._objective, start)
        lost_a_column = fit.status == "converged" and (result.aliased & ~self._full.aliased).any()
        return fit._replace(status="aliased") if lost_a_column else fit
