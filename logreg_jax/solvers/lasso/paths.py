"""Lasso fits along falling penalties, each starting from the two before."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Family
from logreg_jax.rows import Rows, with_columns
from logreg_jax.runtime.machine import power_of_two_below
from logreg_jax.solvers.lasso.proximal import LassoSolver
from logreg_jax.solvers.minimise import Minimum, Settings
from logreg_jax.solvers.objective import Objective

FITS_PER_SCREEN = 20
STRIDE = 1.6  # between the penalties on the way to a single fit


class Stage(NamedTuple):
    strength: float
    objective: Objective


class Trail(NamedTuple):
    """The last two fits."""

    theta: np.ndarray
    strength: float = np.nan
    older_theta: np.ndarray | None = None
    older_strength: float = np.nan

    def then(self, theta: np.ndarray, strength: float) -> "Trail":
        return Trail(theta.astype(float), strength, self.theta, self.strength)

    def only(self, entries: np.ndarray) -> "Trail":
        older = None if self.older_theta is None else self.older_theta[entries]
        return self._replace(theta=self.theta[entries], older_theta=older)

    def extrapolated(self, strength: float) -> np.ndarray | None:
        """Continued in a straight line, with no coefficient crossing zero."""
        if not self.strength < self.older_strength:
            return None
        reach = min((strength - self.strength) / (self.strength - self.older_strength), 2)
        guess = self.theta + (self.theta - self.older_theta) * reach
        return np.where(guess * self.theta > 0, guess, 0)


def lasso_path(
    rows: Rows, stages: Iterator[Stage], theta: np.ndarray, settings: Settings
) -> Iterator[Minimum]:
    trail, pending = Trail(theta), list(islice(stages, FITS_PER_SCREEN))
    # A lasso keeps at most about one column for each row.
    width = 2 * min(max(2 * power_of_two_below(rows.n - 1), 256), 1024)
    if (
        not (rows.is_sparse or rows.machine.accelerated)
        and rows.d >= 4 * width
        and rows.n * width <= 1 << 24
    ):
        trail, pending = yield from _screened(rows, width, pending, stages, trail, settings)
    yield from _in_turn(rows, chain(pending, stages), trail, settings)


def lasso_fit(
    rows: Rows, objective: Objective, theta: np.ndarray, settings: Settings, warm: bool
) -> Minimum:
    """A cold start on wide data lets in far more columns than can stay, so it goes by a path."""
    if not warm and rows.n_total < rows.d and settings.max_steps is None:
        slope = rows.sum(sums.loss_and_gradient, objective.family, theta)[1]
        penalised = objective.penalty.lasso > 0
        excess = np.nan_to_num(
            (abs(slope[penalised]) / objective.penalty.lasso[penalised]).max(initial=1)
        )
        factors = STRIDE ** np.arange(int(min(np.log(excess) / np.log(STRIDE), 60)) - 1, 0, -1.0)
        stages = (
            Stage(f, objective.with_penalty(lasso=f * objective.penalty.lasso)) for f in factors
        )
        for found in (
            lasso_path(rows, stages, theta, Settings(tol=0.03)) if len(factors) > 3 else ()
        ):
            theta = found.theta
    return LassoSolver(rows, objective, theta).solve(objective, settings)


def _in_turn(
    rows: Rows, stages: Iterable[Stage], trail: Trail, settings: Settings
) -> Iterator[Minimum]:
    solver = None
    for strength, objective in stages:
        solver = solver or LassoSolver(rows, objective, trail.theta)
        found = solver.solve(objective, settings, trail.extrapolated(strength))
        trail = trail.then(found.theta, strength)
        yield found


def _screened(
    rows: Rows,
    width: int,
    pending: list[Stage],
    later: Iterator[Stage],
    trail: Trail,
    settings: Settings,
) -> Generator[Minimum, None, tuple[Trail, list[Stage]]]:
    """Fit several stages on the `width` likeliest columns, then check them all against the other
    columns in one pass. Returns what is left once a screen gains nothing."""
    settings = replace(settings, tol=settings.tolerance(rows))
    family = pending[0].objective.family
    slope = rows.sum(sums.loss_and_gradient, family, trail.theta)[1]
    while pending and np.isfinite(slope).all():
        first = pending[0].objective
        if (columns := _likeliest(first, trail.theta, slope, width)) is None:
            break
        entries, narrow = first.layout.entries(columns), with_columns(rows, columns)
        stages = [Stage(strength, objective.only(columns)) for strength, objective in pending]
        found = list(_in_turn(narrow, stages, trail.only(entries), settings))
        thetas = np.zeros((len(found), len(slope)))
        thetas[:, entries] = [minimum.theta for minimum in found]
        slopes, accepted = _gradients(rows, narrow, family, thetas[:, entries]), 0
        for (strength, objective), minimum, theta in zip(pending, found, thetas, strict=True):
            slope = slopes[accepted]
            if np.delete(objective.free & (abs(slope) > objective.penalty.lasso), entries).any():
                break
            yield Minimum(theta, minimum.value, minimum.status, minimum.steps)
            trail, accepted = trail.then(theta, strength), accepted + 1
        if not accepted:
            break
        pending = [*pending[accepted:], *islice(later, accepted)]
    return trail, pending


def _likeliest(
    objective: Objective, theta: np.ndarray, slope: np.ndarray, width: int
) -> np.ndarray | None:
    """The columns in use and those nearest to entering; None if the former leave little room."""
    idle = (theta == 0) & (objective.penalty.lasso > 0)
    urgency = np.divide(
        abs(slope), objective.penalty.lasso, out=np.full(len(theta), np.inf), where=idle
    )
    by_column = urgency.reshape(-1, objective.family.outputs)[1:].max(axis=1)
    crowded = np.isinf(by_column).sum() > 0.6 * width
    return None if crowded else np.sort(np.argpartition(-by_column, width)[:width])


def _gradients(rows: Rows, narrow: Rows, family: Family, thetas: np.ndarray) -> np.ndarray:
    """The loss's gradient in every column (m, P), at θs of the `narrow` rows."""
    stack = np.resize(thetas, (FITS_PER_SCREEN, thetas.shape[1]))  # one shape, for JAX
    each = narrow.replace(copies=np.ones((rows.n, len(stack)), np.uint8))
    residuals = each.map(sums.slopes, family, stack).reshape(rows.n, -1)
    table = rows.replace(weights=None, offset=residuals).sum(sums.cross_products)
    return table.reshape(rows.d + 1, len(stack), -1).swapaxes(0, 1).reshape(len(stack), -1)
