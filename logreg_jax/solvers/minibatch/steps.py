"""The compiled run of an optimiser over a stack of batches."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block
from logreg_jax.rows.shuffling import Batches
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.solvers.first_order import Iterate, Optax
from logreg_jax.solvers.objective import Objective


@compiled
def train_on(
    solver: Optax,
    objective: Objective,
    iterate: Iterate,
    batches: Batches,
    centre: AnyArray,
    count: AnyArray,
    rows_per_weight: AnyArray,
) -> Iterate:
    """One step for each batch that has any of the first `count` rows."""
    size = batches.y.shape[1]
    statistic: Any = sums.loss_and_gradient
    if getattr(batches.X, "dtype", None) == jnp.float32:  # a batch's noise dwarfs this rounding
        statistic = sums.in_float32(statistic)

    def step(index: AnyArray, iterate: Iterate) -> Iterate:
        batch = jax.tree.map(lambda stack: stack[index], batches)
        present = jnp.arange(size) < count - index * size
        # Scaled by the row count and not by the batch's own weight, which would bias the gradient.
        weights = present * rows_per_weight * objective.total_weight / present.sum()
        weights *= 1 if batch.weights is None else batch.weights
        X = batch.operator(centre)
        block = Block(X, batch.y, weights.astype(centre.dtype), batch.offset)

        def cost(params: Any) -> AnyArray:
            theta = objective.theta(params)
            total = sums.loss(block, objective.family, theta) + objective.penalty.value(theta)
            return total / objective.total_weight

        theta = objective.theta(iterate.params)
        value, gradient = objective.complete(theta, *statistic(block, objective.family, theta))
        gradient = objective.cost_gradient(gradient)
        new = solver.update(iterate, gradient, value / objective.total_weight, cost)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), new, iterate)

    return lax.fori_loop(0, -(-count // size), step, iterate)
