"""Newton's method, L-BFGS, and the default between them: L-BFGS preconditioned by a Hessian that
is measured again only when that is cheaper than the steps it would save."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logreg_jax.runtime.engines import AnyArray, cond, dot, matmul, namespace, pytree, static
from logreg_jax.solvers.metrics import Matrix
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.state import State, advanced, is_blind, is_optimal, outcome, threshold
from logreg_jax.status import Outcome

MOST_REJECTIONS = 50


class Search(NamedTuple):
    direction: AnyArray
    length: AnyArray
    rejections: AnyArray
    moves: AnyArray  # (memory, P), newest first
    gradient_changes: AnyArray


@pytree
@dataclass(frozen=True)
class QuasiNewton:
    """With no memory this is damped Newton, which takes the curvature at every step."""

    memory: int = static(default=10)
    # Plain L-BFGS scales by the diagonal alone, and uses the rest of a metric only to stop.
    preconditioned: bool = static(default=True)
    refresh_cost: AnyArray = 0.0  # in gradients
    # The least share of the distance that the free last step is assumed to leave.
    last_step_leaves: AnyArray = 1.0
    # Above this at the start, inherited curvature is not believed.
    plausible_decrement: AnyArray = np.inf

    @property
    def is_newton(self) -> bool:
        return self.memory == 0

    def init(self, objective: Objective, theta: AnyArray) -> Search:
        *fits, size = theta.shape
        pairs = np.zeros((*fits, self.memory, size), theta.dtype)
        still = np.zeros(theta.shape, theta.dtype)
        return Search(still, np.ones(fits, theta.dtype), np.zeros(fits, np.int32), pairs, pairs)

    def tell(self, problem: Problem, state: State, value: AnyArray, gradient: AnyArray) -> State:
        xp, objective, move = namespace(value), problem.objective, state.trial - state.point
        slope = dot(_steepest(objective, state), move)
        sufficient = value <= state.value + 1e-4 * slope
        # Near the optimum, values differ by rounding alone and the slope must decide
        # (the approximate Wolfe condition of Hager and Zhang).
        level = value <= state.value + float(np.finfo(value.dtype).eps) ** 0.6 * abs(state.value)
        flattened = dot(gradient - state.gradient, move) <= -1.8 * slope
        finite = xp.isfinite(value) & xp.isfinite(gradient).all(axis=-1)
        return cond(
            finite & (sufficient | (level & flattened)),
            lambda: self._accept(objective, state, value, gradient),
            lambda: self._shrink(objective, state, value, slope),
        )

    def recurve(self, objective: Objective, state: State) -> State:
        if self.memory and self._relies_on_matrix(state):  # which holds all that pairs could teach
            state = state._replace(inner=state.inner._replace(moves=0 * state.inner.moves))
        return self._conclude(objective, self._aim(objective, state), doubt=1.0)

    def _relies_on_matrix(self, state: State) -> bool:
        return self.preconditioned and isinstance(state.metric, Matrix)

    def _accept(
        self, objective: Objective, old: State, value: AnyArray, gradient: AnyArray
    ) -> State:
        xp, state = namespace(value), advanced(old, value, gradient)
        if self.is_newton:
            return state._replace(wants_curvature=xp.ones_like(old.wants_curvature))
        search = old.inner._replace(
            moves=_push(old.inner.moves, old.trial - old.point),
            gradient_changes=_push(old.inner.gradient_changes, gradient - old.gradient),
        )
        state = self._aim(objective, state._replace(inner=search))
        rate = xp.sqrt(state.decrement / old.decrement)
        doubt: AnyArray
        if self._relies_on_matrix(state):
            # At this rate, would the remaining steps cost more than fresh curvature?
            remaining = xp.log(threshold(state) / state.decrement) / 2 / xp.log(rate)
            slow = (rate >= 0.8) | (remaining > self.refresh_cost + 3)
            stale = slow & (state.age >= self.refresh_cost / 6)
            refresh = xp.where(state.steps > 0, stale, state.decrement > self.plausible_decrement)
            refresh |= is_blind(state, gradient)
            left = xp.minimum(xp.maximum(1.5 * rate, self.last_step_leaves), 1)
            doubt = xp.where(
                rate < 1, (xp.where(state.steps > 1, left, 1) / (1 - rate)) ** 2, np.inf
            )
        else:
            refresh, doubt = state.age > xp.maximum(2, state.steps * 3 // 4), 1.0
        if not self.preconditioned:  # confirm with fresh curvature
            refresh |= is_optimal(objective, state, gradient, 1.0)
            doubt = np.inf
        state = self._conclude(objective, state, xp.where(state.age < 0, np.inf, doubt))
        unfinished = state.status == Outcome.RUNNING
        return state._replace(wants_curvature=(refresh | (state.age < 0)) & unfinished)

    def _shrink(
        self, objective: Objective, state: State, value: AnyArray, slope: AnyArray
    ) -> State:
        """Back off to the minimum of a parabola, and distrust curvature that is cheap to renew."""
        xp, rejections = namespace(value), state.inner.rejections + 1
        factor = xp.clip(xp.nan_to_num(slope / (2 * (slope + state.value - value))), 0.1, 0.5)
        search = state.inner._replace(length=state.inner.length * factor, rejections=rejections)
        status = outcome(
            (state.steps < 0, Outcome.INVALID_INPUT),
            (rejections > MOST_REJECTIONS, Outcome.STALLED),
        )
        running = status == Outcome.RUNNING
        trial = xp.where(running[..., None], _along(objective, state, search), state.point)
        refresh = running & (state.age > 0) & (rejections > self.refresh_cost / 8)
        return state._replace(trial=trial, status=status, wants_curvature=refresh, inner=search)

    def _aim(self, objective: Objective, state: State) -> State:
        """Choose the direction from `point`, and measure how far the optimum is."""
        xp, gradient, metric = namespace(state.value), _steepest(objective, state), state.metric
        movable, (moves, changes) = objective.free, state.inner[-2:]
        if not objective.penalty.is_smooth:
            movable = movable & (
                (state.point != 0) | (gradient != 0) | (objective.penalty.lasso == 0)
            )
            moves, changes = moves * movable[None], changes * movable[None]

        def newton(vector: AnyArray) -> AnyArray:
            if isinstance(metric, Matrix):
                return metric.solve(vector)
            # The other forms would mistake a shift of all classes for an ordinary direction.
            return objective.gauged(metric.solve(objective.gauged(vector, True))) * movable

        def scaled(vector: AnyArray) -> AnyArray:
            return vector * xp.where(movable & (metric.diagonal > 0), 1 / metric.diagonal, 0)

        step = newton(gradient)
        decrement = dot(gradient, step)
        if self.memory:
            step = _secant_step(gradient, moves, changes, newton if self.preconditioned else scaled)
            decrement = xp.maximum(decrement, dot(gradient, step))
        # The loss cannot fall by more than its value, however flat a saturated start looks.
        length = xp.minimum(1, 4 * (abs(state.value) + 1) / decrement)
        search = Search(-step, length, 0 * state.inner.rejections, *state.inner[-2:])
        trial = _along(objective, state, search)
        return state._replace(decrement=decrement, trial=trial, inner=search)

    def _conclude(self, objective: Objective, state: State, doubt: AnyArray) -> State:
        """A converged fit also takes its last, tiny step, which needs no evaluation."""
        xp = namespace(state.value)
        status = outcome(
            (is_optimal(objective, state, _steepest(objective, state), doubt), Outcome.CONVERGED),
            (xp.isnan(state.decrement) & (state.age == 0), Outcome.STALLED),
            ((state.steps >= state.max_steps) & (state.age >= 0), Outcome.MAX_STEPS),
        )
        moves_on = (status <= Outcome.CONVERGED)[..., None]
        return state._replace(status=status, trial=xp.where(moves_on, state.trial, state.point))


def _push(stack: AnyArray, newest: AnyArray) -> AnyArray:
    return namespace(newest).concatenate([newest[..., None, :], stack[..., :-1, :]], axis=-2)


def _secant_step(
    gradient: AnyArray, moves: AnyArray, changes: AnyArray, solve: Callable[[AnyArray], AnyArray]
) -> AnyArray:
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel (1994). Empty pairs drop out."""

    def times(matrix: AnyArray, vector: AnyArray) -> AnyArray:
        return matmul(matrix, vector[..., None])[..., 0]

    xp, memory, products = namespace(gradient), moves.shape[-2], matmul(moves, changes.mT)
    curvatures, newest = products.diagonal(0, -2, -1), changes[..., 0, :]
    rho = xp.where(curvatures > float(np.finfo(gradient.dtype).tiny) ** 0.5, 1 / curvatures, 0)
    # The inverse of a unit triangle I − N is (I + N)(I + N²)(I + N⁴)…, which needs no solver.
    power = -rho[..., None] * products * np.tri(memory, k=-1, dtype=bool)
    inverse = rho[..., None] * np.eye(memory, dtype=bool)
    for _ in range((memory - 1).bit_length()):
        inverse, power = inverse + matmul(power, inverse), matmul(power, power)
    alphas = times(inverse, times(moves, gradient))
    scale = xp.where(rho[..., 0] > 0, curvatures[..., 0] / dot(newest, solve(newest)), 1)
    step = scale[..., None] * solve(gradient - times(changes.mT, alphas))
    return step + times(moves.mT, times(inverse.mT, curvatures * alphas - times(changes, step)))


def _steepest(objective: Objective, state: State) -> AnyArray:
    return objective.penalty.subgradient(state.point, state.gradient)


def _along(objective: Objective, state: State, search: Search) -> AnyArray:
    trial = state.point + search.length[..., None] * search.direction
    return objective.penalty.projection(trial, state.point, state.gradient)


NEWTON = QuasiNewton(memory=0)
PLAIN_LBFGS = QuasiNewton(preconditioned=False, refresh_cost=100.0)
