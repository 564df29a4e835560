"""The bootstrap, over rows or clusters."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.data.dataset import class_totals
from logreg_jax.errors import InputError
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.covariance import leverage
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.task import non_negative, whole_number
from logreg_jax.model.coefficients import normal_quantile
from logreg_jax.model.fitted import Model
from logreg_jax.resampling.study import Fit, Study, open_study
from logreg_jax.runtime.display import Shown, Summary, number, strict
from logreg_jax.solvers.batch import solve_together
from logreg_jax.status import ANSWERED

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
        return table[
            np.isin(self.status, (*ANSWERED, "aliased")), int(not self.model.method.intercept) :
        ]

    def intervals(self, level: float = 0.95) -> np.ndarray:
        """Percentile intervals (2, p), the intercept first. Infinite replicates are extremes."""
        normal_quantile(level)
        # Order statistics, because interpolating next to an infinite replicate gives NaN.
        ordered = np.sort(
            np.concatenate([self._usable, np.full((1, *self._usable.shape[1:]), np.nan)]), axis=0
        )
        count = (~np.isnan(ordered)).sum(axis=0)
        outside = np.floor((1 - level) / 2 * np.maximum(count - 1, 0) + 0.5).astype(int)
        return np.take_along_axis(ordered, np.stack([outside, count - 1 - outside]), axis=0)

    @property
    def se(self) -> np.ndarray:
        """The standard deviation (p,) of the finite replicates, the intercept first."""
        return np.ma.masked_invalid(self._usable).std(axis=0, ddof=1).filled(np.nan)

    def _rows(self, level: float) -> dict[str, tuple[float, ...]]:
        table, classes = self.model.coefficients(), self.model.classes
        names = (
            [f"{c}: {name}" for name in table.names for c in classes]
            if self.model.positive is None
            else table.names
        )
        columns = (part.ravel() for part in (table.estimate, self.se, *self.intervals(level)))
        return dict(zip(names, zip(*columns, strict=True), strict=True))

    def summary(self, level: float = 0.95) -> Summary:
        statuses = ", ".join(
            f"{count:,} {status}" for status, count in Counter(self.status).items()
        )
        rows = [[name, *map(number, values)] for name, values in self._rows(level).items()]
        heading = f"Bootstrap with {level:.0%} percentile intervals: {statuses}"
        return Summary([heading], ["", "estimate", "std. error", "low", "high"], rows)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        rows = self._rows(level).items()
        return strict(
            {
                "status": dict(Counter(self.status)),
                "se": {name: values[1] for name, values in rows},
                "intervals": {name: values[2:] for name, values in rows},
            }
        )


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
    cluster: Any = None,
    l2: float = 0.0,
    l1: float = 0.0,
    **keywords: Any,
) -> Bootstrap:
    """Refit to rows drawn with replacement, or to whole clusters. Other keywords are `fit`'s.

    Frequency weights are resampled as the rows that they stand for. Class weights and the scales of
    `standardize` stay those of the full data.
    """
    replicates, seed = whole_number("replicates", replicates, 1), whole_number("seed", seed, 0)
    l2, l1 = non_negative("l2", l2), non_negative("l1", l1)
    with open_study(data, y, {"cluster": cluster}, fits=replicates, **keywords) as study:
        if replicates * study.task.size > 1 << 28:
            raise InputError(
                f"{replicates:,} replicates of {study.task.size:,} coefficients would not "
                "fit in memory."
            )
        model, full = study.model(l2, l1)
        fits = _Replicates(study, full, l2, l1, seed).fit(replicates)
        return Bootstrap(model, *study.split(fits))


class _Replicates:
    def __init__(self, study: Study, full: Estimate, l2: float, l1: float, seed: int) -> None:
        dataset = study.task.dataset
        self._study, self._full, self._seed = study, full, seed
        self._objective, self._cluster = study.objective(l2, l1), dataset.groups("cluster")
        self._repeats = dataset.repeats if self._cluster is None else None
        self._unit_weights = dataset.weights
        if self._repeats is not None and dataset.weights is not None:
            self._unit_weights = dataset.weights / np.maximum(self._repeats, 1)
        self._units = dataset.n if self._cluster is None else int(self._cluster.max()) + 1
        self._regular = full.status.label == "converged" and not full.aliased.any()

    def _copies(self, replicate: int) -> np.ndarray:
        counts = draw_counts(self._seed, replicate, self._units, self._repeats)
        return counts if self._cluster is None else counts[self._cluster]

    def fit(self, count: int) -> list[Fit]:
        study, objective = self._study, self._objective
        if not (self._regular and study.can_batch and objective.penalty.is_smooth):
            return [self._alone(replicate) for replicate in range(count)]
        rows, size = study.task.rows, study.group_size(count)
        theta = self._full.theta.astype(rows.dtype)
        hessian = rows.sum(sums.hessian, objective.family, theta)
        exact = self._is_fragile(theta)
        most = 255 if self._repeats is None else self._repeats.sum()
        starts = np.repeat(theta[None], size, axis=0)

        def solve(first: int) -> tuple[np.ndarray, np.ndarray]:
            copies = np.empty((size, rows.n), np.min_scalar_type(int(most)))
            for position in range(size):
                copies[position] = self._copies(first + position)
            batch = rows.replace(weights=self._unit_weights, copies=copies.T)
            return solve_together(batch, objective, starts, hessian, study.tolerance, exact)

        fits: list[Fit] = []
        for thetas, done in study.each_group(solve, list(range(0, count, size))):
            for theta, converged in list(zip(thetas, done, strict=True))[: count - len(fits)]:
                fits.append(
                    study.converged(theta, objective) if converged else self._alone(len(fits))
                )
            study.settings.observe(len(fits), np.nan)
        return fits

    def _is_fragile(self, theta: np.ndarray) -> bool:
        """Whether a replicate might lose a column's support or a whole class."""
        task, root = self._study.task, self._full.root
        dataset = task.dataset
        units = np.arange(dataset.n) if self._cluster is None else self._cluster
        for label in range(len(dataset.classes)):
            holding = abs(dataset.y.astype(float) - label) < 1
            if (
                np.count_nonzero(
                    np.bincount(
                        units, holding * (1 if dataset.weights is None else dataset.weights)
                    )
                )
                * SAFE_LEVERAGE
                < 1
            ):
                return True
        if root is None:  # a penalty keeps every replicate's optimum unique
            return False
        if dataset.multinomial:
            return True
        # Leverage in the plain least-squares sense as well: a saturated row can be a column's
        # only support.
        gram_root = inverse_root(task.rows.sum(sums.gram).astype(float), self._objective.free)[0]
        plain = task.rows.map(sums.squared_norms, gram_root.T.astype(theta.dtype))
        hat = leverage(task.rows, task.family, theta, root, self._repeats)
        hat = np.maximum(hat, plain * (1 if self._unit_weights is None else self._unit_weights))
        return bool(np.bincount(units, hat).max() > SAFE_LEVERAGE)

    def _alone(self, replicate: int) -> Fit:
        study, task = self._study, self._study.task
        weights = self._copies(replicate) * (
            1.0 if self._unit_weights is None else self._unit_weights
        )
        if not class_totals(task.dataset.y, weights, len(task.dataset.classes)).all():
            return Fit(np.full(task.size, np.nan), np.full(task.size, np.nan), "invalid_input")
        rows = task.rows.replace(weights=weights)
        start = self._full.theta if self._regular else task.null_start()
        result = estimate(rows, self._objective, start, study.settings, warm=self._regular)
        fit = study.described(rows, self._objective, result)
        return (
            fit._replace(status="aliased")
            if fit.status == "converged" and (result.aliased & ~self._full.aliased).any()
            else fit
        )
