"""Proximal Newton for the lasso and the elastic net, on a working set of coefficients."""

from typing import NamedTuple

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.layout import History
from logreg_jax.rows import Rows
from logreg_jax.runtime.threads import serial_blas
from logreg_jax.solvers.lasso.working_set import LARGEST_WORKING_SET, WorkingHessian, working_set
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import plan_for
from logreg_jax.solvers.proof import prove
from logreg_jax.solvers.state import tolerated_decrement
from logreg_jax.status import Outcome

# Along a path, a zero this close to its penalty is expected to move.
NEARLY_VIOLATING = 0.97


class Point(NamedTuple):
    theta: np.ndarray
    loss: float
    slope: np.ndarray

    def value(self, objective: Objective) -> float:
        return self.loss + float(objective.penalty.value(self.theta))

    def gradient(self, objective: Objective) -> np.ndarray:
        """Of the smooth part."""
        return objective.complete(self.theta, self.loss, self.slope)[1]


class LassoSolver:
    """Keeps its curvature and its last evaluation, so that each fit along a path starts warm."""

    def __init__(self, rows: Rows, objective: Objective, theta: np.ndarray) -> None:
        self._rows, self._family = rows, objective.family
        self._here = self._evaluate(theta.astype(np.float64))
        self._start_loss, self._eps = self._here.loss, float(np.finfo(rows.dtype).eps)
        self._curvature = WorkingHessian(rows, self._family)
        self._refresh_cost = plan_for(rows, self._family.outputs).refresh_cost

    def solve(
        self, objective: Objective, settings: Settings, guess: np.ndarray | None = None
    ) -> Minimum:
        """`guess` is tried as the first step."""
        if not np.isfinite(self._here.loss + self._here.slope.sum()):
            return Minimum(self._here.theta, np.nan, Outcome.INVALID_INPUT, 0)
        with serial_blas:
            if guess is not None:
                self._try(objective, guess)
            return prove(
                self._rows,
                objective,
                settings,
                lambda limits, last: self._iterate(objective, limits, refresh=last is not None),
            )

    def _evaluate(self, theta: np.ndarray) -> Point:
        loss, slope = self._rows.sum(sums.loss_and_gradient, self._family, theta)
        return Point(theta, float(loss), slope.astype(np.float64))

    def _try(self, objective: Objective, guess: np.ndarray) -> None:
        """A guess that needs a new Hessian also takes a step by it, which saves a pass."""
        here = self._here
        likely = working_set(objective, here.theta, here.gradient(objective) / NEARLY_VIOLATING)[0]
        measured = self._curvature.is_whole or self._curvature.covers(likely)
        refined = not measured and len(likely) <= LARGEST_WORKING_SET
        if refined:
            guess = self._curvature.refine(objective, likely, guess)
        there = self._evaluate(guess)
        if there.value(objective) < here.value(objective):
            self._move_to(there, learn=not refined)

    def _iterate(self, objective: Objective, settings: Settings, refresh: bool) -> Minimum:
        last, history = np.inf, tuple[History, ...]()
        for steps in range(settings.step_limit + 1):
            theta = self._here.theta
            value, gradient = self._here.value(objective), self._here.gradient(objective)
            settings.observe(steps, value / objective.total_weight)
            if settings.history:
                history += (objective.snapshot(theta, value, gradient),)
            so_far = Minimum(theta, value, Outcome.MAX_STEPS, steps, history)
            if settings.observe.listens and np.isfinite(value):
                entry = objective.snapshot(theta, value, gradient)
                if settings.observe.stops_at(steps, entry.cost, entry.gradient_norm):
                    return so_far._replace(status=Outcome.STOPPED)
            wanted, complete = working_set(objective, theta, gradient)
            if len(wanted) > LARGEST_WORKING_SET:
                found = minimise(self._rows, objective, theta, settings, warm=True)
                self._here = self._evaluate(found.theta.astype(np.float64))
                return found.after(so_far)
            if fresh := refresh or not self._curvature.covers(wanted):
                self._curvature.measure(wanted, theta)
            target, decrement = self._curvature.step(objective, theta, gradient)
            limit = self._threshold(settings, value)
            rate = 0.0 if fresh else np.sqrt(decrement / last)
            if complete and rate < 1 and decrement <= limit * (1 - rate) ** 2:
                value -= decrement / 2
                used, index = objective.penalty.ridge.astype(float), self._curvature.index
                used[index] += self._curvature.matrix.diagonal()
                # A zero that its penalty holds in place needs no curvature.
                used[~np.isin(np.arange(len(used)), wanted, kind="table")] = np.nan
                return Minimum(
                    target, value, Outcome.CONVERGED, steps, history, None, target - theta, used
                )
            if steps == settings.step_limit:
                break
            length = self._search(objective, target)
            if length == 0:
                return so_far._replace(status=Outcome.STALLED)
            refresh = length < 1 or self._is_slow(rate, decrement / limit)
            last = max(decrement, 1e-300)
        return so_far

    def _threshold(self, settings: Settings, value: float) -> float:
        """The decrement that counts as converged: `tol`, or what rounding allows."""
        index, diagonal = self._curvature.index, self._curvature.matrix.diagonal()
        floor = 16 * self._eps**2 * (self._here.theta[index] ** 2 @ diagonal + value * len(index))
        wanted = tolerated_decrement(settings.tolerance(self._rows), value, self._start_loss)
        return float(max(wanted, floor))

    def _search(self, objective: Objective, target: np.ndarray) -> float:
        """Move towards `target`, halving until the objective falls. Returns the share moved."""
        here = self._here
        theta, value = here.theta, here.value(objective)
        descent = here.gradient(objective) @ (target - theta)
        descent += objective.penalty.lasso @ (abs(target) - abs(theta))
        for length in 0.5 ** np.arange(60):
            trial = self._evaluate(target if length == 1 else theta + length * (target - theta))
            if trial.value(objective) <= value * (1 + self._eps**0.75) + 1e-4 * length * descent:
                self._move_to(trial, learn=True)
                return length
        return 0

    def _is_slow(self, rate: float, excess: float) -> bool:
        """At this rate, would the remaining steps cost more than fresh curvature?"""
        cost = self._refresh_cost * (len(self._curvature.index) / len(self._here.theta)) ** 2
        remaining = -np.log(excess) / 2 / np.log(rate) if 0 < rate < 1 < excess else 0
        return rate > 0.5 or remaining > cost + 2

    def _move_to(self, there: Point, learn: bool) -> None:
        if learn:
            self._curvature.learn(there.theta - self._here.theta, there.slope - self._here.slope)
        self._here = there
