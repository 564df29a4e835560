"""Mini-batch training with optax: the description, and the compiled run over a stack of batches."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from logreg_jax.core import sums
from logreg_jax.core.blocks import AnyArray, Block
from logreg_jax.errors import InputError
from logreg_jax.rows.shuffling import Batches
from logreg_jax.runtime.compiling import compiled
from logreg_jax.solvers.first_order import Iterate, Optax
from logreg_jax.solvers.objective import Objective


@dataclass(frozen=True)
class MiniBatch:
    """Train with an optax `optimizer` on batches of rows, reshuffled from `seed` each epoch.

    Rows of weight zero are in no batch. `max_steps` of `fit` ends the run before its `epochs` do.
    `optimizer` may also be a function from the total number of steps to an optimiser.
    `validation` is `(X, y[, weights])` or a table: training stops after `patience` epochs without
    a lower loss on it, and returns the best epoch. `checkpoint` is a file that is replaced
    atomically as training goes; the same call resumes from it and ends as an unbroken run would.
    """

    optimizer: Any
    batch_size: int = 1024
    epochs: int = 10
    seed: int = 0
    validation: Any = None
    patience: int = 3
    checkpoint: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "epochs": 1, "patience": 1, "seed": 0}.items():
            value = getattr(self, name)
            if not hasattr(value, "__index__") or value < least:
                raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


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
            total = sums.loss(block, objective.family, theta) + objective.penalty(theta)
            return total / objective.total_weight

        theta = objective.theta(iterate.params)
        value, gradient = objective.complete(theta, *statistic(block, objective.family, theta))
        gradient = objective.cost_gradient(gradient)
        new = solver.update(iterate, gradient, value / objective.total_weight, cost)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), new, iterate)

    return lax.fori_loop(0, -(-count // size), step, iterate)
