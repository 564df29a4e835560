"""A fixed number of first-order steps, which JAX differentiates as it would a loop of one's own."""

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.core import sums
from logreg_jax.core.layout import History, Params
from logreg_jax.solvers.first_order import FirstOrder, Iterate
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.state import outcome
from logreg_jax.status import Outcome


def take_steps(
    solver: FirstOrder, problem: Problem, start: Params, count: int
) -> tuple[Params, Array, Array, History]:
    """The last parameters, the outcome, the steps taken while the cost was finite, the history."""
    objective = problem.objective

    def masked(params: Params) -> Array:
        return jnp.where(objective.free, objective.theta(params), 0)

    def cost(params: Params) -> Array:
        theta = masked(params)
        total = problem.rows.sum(sums.loss, objective.family, theta)
        total += objective.penalty.value(theta) + objective.regularised(theta)
        return total / objective.total_weight

    def evaluate(params: Params) -> tuple[Params, History]:
        value, gradient = jax.value_and_grad(cost)(params)
        square = sum(jnp.sum(part**2) for part in gradient)
        # A root has no derivative at zero, and would spoil all the others there.
        norm = jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
        return gradient, History(value, norm, *objective.params(masked(params)))

    @jax.checkpoint  # so that reverse mode keeps parameters for each step, not rows
    def step(iterate: Iterate, _: None) -> tuple[Iterate, History]:
        gradient, entry = evaluate(iterate.params)
        new = solver.update(iterate, gradient, entry.cost, cost)
        return jax.tree.map(lambda a, old: jnp.asarray(a, old.dtype), new, iterate), entry

    first = Iterate(start, solver.init_optimizer(start))
    iterate, entries = jax.lax.scan(step, first, length=count)
    last = evaluate(iterate.params)[1]
    history = jax.tree.map(lambda stack, one: jnp.concatenate([stack, one[None]]), entries, last)
    before, finite = history.cost[0], jnp.isfinite(history.cost)
    rounding = 16 * jnp.finfo(before.dtype).eps * jnp.abs(before)
    status = outcome(
        (~finite[0], Outcome.INVALID_INPUT),
        (finite.all() & (last.cost <= before + rounding), Outcome.MAX_STEPS),
        (True, Outcome.DIVERGED),
    )
    return Params(last.coef, last.intercept), status, finite[:-1].sum(dtype=jnp.int32), history
