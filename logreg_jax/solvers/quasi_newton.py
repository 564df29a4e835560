"""Newton's method, L-BFGS, and the default between them: L-BFGS preconditioned by a Hessian that
is measured again only when that is cheaper than the steps it would save."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from logreg_jax.core.blocks import AnyArray, matmul, static
from logreg_jax.solvers.metrics import Matrix, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.state import State, advanced, is_blind, is_optimal, outcome, threshold
from logreg_jax.status import Outcome

MOST_REJECTIONS = 50


class Search(NamedTuple):
    direction: AnyArray
    length: AnyArray
    rejections: AnyArray
    moves: AnyArray  # (memory, P), newest first
    gradient_changes: AnyArray


@jax.tree_util.register_dataclass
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

    def init(self, objective: Objective, theta: AnyArray, metric: Metric) -> Search:
        pairs = np.zeros((self.memory, len(theta)), theta.dtype)
        return Search(
            np.zeros(len(theta), theta.dtype), theta.dtype.type(1), np.int32(0), pairs, pairs
        )

    def tell(self, problem: Any, state: State, value: AnyArray, gradient: AnyArray) -> State:
        objective, move = problem.objective, state.trial - state.point
        slope = matmul(_steepest(objective, state.point, state.gradient), move)
        sufficient = value <= state.value + 1e-4 * slope
        # Near the optimum, values differ by rounding alone and the slope must decide
        # (the approximate Wolfe condition of Hager and Zhang).
        level = value <= state.value + jnp.finfo(value.dtype).eps ** 0.6 * jnp.abs(state.value)
        flattened = matmul(gradient - state.gradient, move) <= -1.8 * slope
        finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        return lax.cond(
            finite & (sufficient | (level & flattened)),
            lambda: self._accept(objective, state, value, gradient),
            lambda: self._shrink(objective, state, value, slope),
        )

    def recurve(self, objective: Objective, state: State) -> State:
        if self._relies_on_matrix(state):  # which already holds all that the pairs could teach
            forgotten = jnp.zeros_like(state.inner.moves)
            state = state._replace(inner=state.inner._replace(moves=forgotten))
        return self._conclude(objective, self._aim(objective, state), doubt=1.0)

    def _relies_on_matrix(self, state: State) -> bool:
        return self.preconditioned and isinstance(state.metric, Matrix)

    def _accept(
        self, objective: Objective, old: State, value: AnyArray, gradient: AnyArray
    ) -> State:
        state = advanced(old, value, gradient)
        if self.memory == 0:
            return state._replace(wants_curvature=jnp.asarray(True))
        search = old.inner._replace(
            moves=_push(old.inner.moves, old.trial - old.point),
            gradient_changes=_push(old.inner.gradient_changes, gradient - old.gradient),
        )
        state = self._aim(objective, state._replace(inner=search))
        rate = jnp.sqrt(state.decrement / old.decrement)
        doubt: AnyArray
        if self._relies_on_matrix(state):
            # At this rate, would the remaining steps cost more than fresh curvature?
            remaining = jnp.log(threshold(state) / state.decrement) / 2 / jnp.log(rate)
            slow = (rate >= 0.8) | (remaining > self.refresh_cost + 3)
            stale = slow & (state.age >= self.refresh_cost / 6)
            refresh = jnp.where(state.steps > 0, stale, state.decrement > self.plausible_decrement)
            refresh |= is_blind(state, gradient)
            left = jnp.where(state.steps > 1, jnp.clip(1.5 * rate, self.last_step_leaves, 1), 1)
            doubt = jnp.where(rate < 1, (left / (1 - rate)) ** 2, jnp.inf)
        else:
            refresh, doubt = state.age > jnp.maximum(2, state.steps * 3 // 4), 1.0
        if not self.preconditioned:  # confirm with fresh curvature
            refresh |= is_optimal(objective, state, gradient, 1.0)
            doubt = jnp.inf
        refresh |= state.age < 0
        state = self._conclude(objective, state, jnp.where(state.age < 0, jnp.inf, doubt))
        unfinished = state.status == Outcome.RUNNING
        return state._replace(wants_curvature=refresh & unfinished)

    def _shrink(
        self, objective: Objective, state: State, value: AnyArray, slope: AnyArray
    ) -> State:
        """Back off to the minimum of a parabola, and distrust curvature that is cheap to renew."""
        factor = jnp.clip(jnp.nan_to_num(slope / (2 * (slope + state.value - value))), 0.1, 0.5)
        rejections = state.inner.rejections + 1
        search = state.inner._replace(length=state.inner.length * factor, rejections=rejections)
        status = outcome(
            (state.steps < 0, Outcome.INVALID_INPUT),
            (rejections > MOST_REJECTIONS, Outcome.STALLED),
        )
        running = status == Outcome.RUNNING
        trial = jnp.where(running, _along(objective, state, search), state.point)
        refresh = running & (state.age > 0) & (rejections > self.refresh_cost / 8)
        return state._replace(trial=trial, status=status, wants_curvature=refresh, inner=search)

    def _aim(self, objective: Objective, state: State) -> State:
        """Choose the direction from `point`, and measure how far the optimum is."""
        gradient = _steepest(objective, state.point, state.gradient)
        movable = objective.free
        if objective.lasso is not None:
            movable &= (state.point != 0) | (gradient != 0) | (objective.lasso == 0)

        def newton(vectors: AnyArray) -> AnyArray:
            vectors *= movable[None]
            if isinstance(state.metric, Matrix):
                return state.metric.solve(vectors) * movable[None]
            # The other forms would mistake a shift of all classes for an ordinary direction.
            gauge = jax.vmap(objective.gauged)
            (balanced,) = jax.vjp(gauge, vectors)[1](vectors)
            return gauge(state.metric.solve(balanced)) * movable[None]

        def scaled(vectors: AnyArray) -> AnyArray:
            diagonal = state.metric.diagonal
            return vectors * jnp.where(movable & (diagonal > 0), 1 / diagonal, 0)[None]

        step = newton(gradient[None])[0]
        decrement = matmul(gradient, step)
        if self.memory:
            pairs = state.inner.moves * movable[None], state.inner.gradient_changes * movable[None]
            step = _two_loop(gradient, *pairs, newton if self.preconditioned else scaled)
            decrement = jnp.maximum(decrement, matmul(gradient, step))
        # The loss cannot fall by more than its value, however flat a saturated start looks.
        length = jnp.minimum(1, 4 * (jnp.abs(state.value) + 1) / decrement)
        search = state.inner._replace(direction=-step, length=length, rejections=jnp.int32(0))
        return state._replace(
            decrement=decrement, trial=_along(objective, state, search), inner=search
        )

    def _conclude(self, objective: Objective, state: State, doubt: AnyArray) -> State:
        """A converged fit also takes its last, tiny step, which needs no evaluation."""
        gradient = _steepest(objective, state.point, state.gradient)
        status = outcome(
            (is_optimal(objective, state, gradient, doubt), Outcome.CONVERGED),
            (jnp.isnan(state.decrement) & (state.age == 0), Outcome.STALLED),
            ((state.steps >= state.max_steps) & (state.age >= 0), Outcome.MAX_STEPS),
        )
        moves_on = status <= Outcome.CONVERGED
        return state._replace(status=status, trial=jnp.where(moves_on, state.trial, state.point))


def _push(stack: AnyArray, newest: AnyArray) -> AnyArray:
    return jnp.concatenate([newest[None], stack[:-1]])


def _two_loop(gradient: AnyArray, moves: AnyArray, changes: AnyArray, solve: Any) -> AnyArray:
    """The L-BFGS recursion (Nocedal and Wright, algorithm 7.4). Empty pairs drop out."""
    curvatures = (moves * changes).sum(axis=1)
    usable = curvatures > jnp.finfo(gradient.dtype).eps * jnp.abs(moves * changes).sum(axis=1)
    rho = jnp.where(usable, 1 / curvatures, 0)

    def peel(q: AnyArray, pair: Any) -> tuple[AnyArray, AnyArray]:
        move, change, rho = pair
        alpha = rho * matmul(move, q)
        return q - alpha * change, alpha

    def restore(r: AnyArray, pair: Any) -> tuple[AnyArray, None]:
        move, change, rho, alpha = pair
        return r + (alpha - rho * matmul(change, r)) * move, None

    q, alphas = lax.scan(peel, gradient, (moves, changes, rho))
    r, probe = solve(jnp.stack([q, changes[0]]))
    scale = jnp.where(usable[0], curvatures[0] / matmul(changes[0], probe), 1)
    return lax.scan(restore, scale * r, (moves, changes, rho, alphas), reverse=True)[0]


def _steepest(objective: Objective, theta: AnyArray, gradient: AnyArray) -> AnyArray:
    """The gradient; under a lasso, the subgradient of least length (as in OWL-QN)."""
    if objective.lasso is None:
        return gradient
    lasso = objective.lasso * objective.free
    at_zero = gradient - jnp.clip(gradient, -lasso, lasso)
    return jnp.where(theta == 0, at_zero, gradient + lasso * jnp.sign(theta))


def _along(objective: Objective, state: State, search: Search) -> AnyArray:
    """The point on the search line. Under a lasso, a coefficient stops at zero."""
    trial = state.point + search.length * search.direction
    if objective.lasso is None:
        return trial
    downhill = -_steepest(objective, state.point, state.gradient)
    side = jnp.where(state.point == 0, downhill, state.point)
    return jnp.where((objective.lasso > 0) & (trial * side <= 0), 0, trial)
