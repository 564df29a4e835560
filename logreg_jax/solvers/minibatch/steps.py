"""The compiled run of an optimiser over a stack of batches."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block
from logreg_jax.core.layout import Params
from logreg_jax.rows.batches import Batches
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.solvers.first_order import Iterate, Optax
from logreg_jax.solvers.objective import Objective


@compiled
def train_on(
    solver: Optax, objective: Objective, iterate: Iterate, batches: Batches, steps: AnyArray
) -> tuple[Iterate, AnyArray]:
    """A step for each of the first `steps` batches, and each batch's cost and gradient norm.

    The other batches are masked: a GPU would ask the host about a traced bound or a branch.
    """
    untraced = solver if solver.step_size is None else replace(solver, step_size=1.0)
    per_example = wants_each_row(untraced, len(objective.centre), objective.layout.shape)
    statistic: Any = sums.loss_and_gradient
    if batches.in_float32:  # a batch's noise dwarfs this rounding
        statistic = sums.in_float32(statistic)

    def step(iterate: Iterate, index: AnyArray) -> tuple[Iterate, AnyArray]:
        block = batches.block(index)

        def cost(params: Params) -> AnyArray:
            theta = objective.theta(params)
            total = sums.loss(block, objective.family, theta) + objective.penalty.value(theta)
            return total / objective.total_weight

        theta = objective.theta(iterate.params)
        value, slope = objective.complete(theta, *statistic(block, objective.family, theta))
        entry = objective.snapshot(theta, value, slope)
        gradient = objective.cost_gradient(slope)
        if per_example:
            gradient = _by_row(objective, theta, block, batches.present[index], batches.size)
        new = solver.update(iterate, gradient, entry.cost, cost)

        def kept(new: AnyArray, old: AnyArray) -> AnyArray:
            return jnp.where(index < steps, jnp.asarray(new, old.dtype), old)

        return jax.tree.map(kept, new, iterate), jnp.stack([entry.cost, entry.gradient_norm])

    return lax.scan(step, iterate, jnp.arange(len(batches.present)))


def _by_row(
    objective: Objective, theta: AnyArray, block: Block, present: AnyArray, size: int
) -> Params:
    """A gradient for each of the `size` rows that are present, whose mean is the batch's."""
    slopes = size * sums.slopes(block, objective.family, theta).reshape(len(present), 1, -1)
    rows = jnp.pad(block.X.values, ((0, 0), (1, 0)), constant_values=1)  # type: ignore[attr-defined]
    each = (rows[:, :, None] * slopes).reshape(len(present), -1)
    if len(present) > size:
        each = each[jnp.flatnonzero(present, size=size)]
    return jax.vmap(lambda one: objective.cost_gradient(objective.complete(theta, 0, one)[1]))(each)


@lru_cache(32)
def wants_each_row(solver: Optax, columns: int, logits: tuple[int, ...]) -> bool:
    """Whether the optimiser makes one update of a gradient for each row, as DP-SGD does."""

    def updated() -> Params:
        params = Params(jnp.zeros((columns, *logits)), jnp.zeros(logits))
        iterate = Iterate(params, solver.init_optimizer(params))
        each = jax.tree.map(lambda part: jnp.stack([part, part]), params)
        return solver.update(iterate, each, jnp.zeros(()), lambda p: p.coef.sum()).params

    try:
        return jax.eval_shape(updated).intercept.shape == logits
    except (AssertionError, IndexError, TypeError, ValueError):  # the extra axis does not suit it
        return False
