"""Newton's method with no matrix, for a ridge fit of fewer rows than columns.

A product with the Hessian then costs next to nothing beside factorising it. The steps are not
damped and nothing is diagnosed: whatever this cannot prove is left to the full search.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.solvers.metrics import Diagonal, Metric
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import survives
from logreg_jax.solvers.state import tolerated_decrement
from logreg_jax.solvers.traced.implicit import (
    as_one_block,
    conjugate_gradients,
    curvature_at,
    rough_inverse,
)

MOST_STEPS = 30
FORCING = 0.1  # the share of the gradient that a step may leave
MOST_STIFFNESS = 1e4  # the Hessian's trace over the ridge, which bounds its condition number


class Attempt(NamedTuple):
    theta: Array
    step: Array  # that led to theta; all below was measured before it
    value: Array
    metric: Metric
    steps: Array
    near: Array
    hopeful: Array


def attempt(
    problem: Problem, start: Array, tol: Array, max_steps: Array, valid: Array
) -> tuple[Attempt, Array]:
    """Where the steps led, and whether that is proved to be the optimum."""
    problem, objective = replace(problem, form=Diagonal), problem.objective
    ridge, family = objective.penalty.ridge, objective.family
    weakest = ridge[family.outputs :].min()

    def advance(last: Attempt) -> Attempt:
        theta, small = last.theta, as_one_block(problem)
        value, gradient = objective.complete(theta, *small.loss_and_gradient(theta))
        metric = small.metric(theta, 0)
        product = curvature_at(small, theta)
        inverse = partial(rough_inverse, objective, metric)
        step = conjugate_gradients(product, inverse, -gradient, FORCING)
        # No direction is flatter than the ridge, which bounds what the rough step has missed.
        missed = ((gradient + product(step)) ** 2).sum() / weakest
        near = missed - (gradient * step).sum() <= tolerated_decrement(tol, value, value)
        falling = value <= last.value * (1 + jnp.finfo(value.dtype).eps ** 0.6)
        hopeful = falling & (last.steps < jnp.minimum(max_steps, MOST_STEPS))
        return Attempt(theta + step, step, value, metric, last.steps + 1, near, hopeful)

    shapes = jax.eval_shape(problem.metric, start, 0)
    blank = jax.tree.map(jnp.zeros_like, shapes)
    worst, hopeful = jnp.asarray(jnp.inf, start.dtype), valid & (weakest > 0) & (tol > 0)
    first = Attempt(start, 0 * start, worst, blank, jnp.int32(-1), jnp.asarray(False), hopeful)
    last = jax.lax.while_loop(lambda state: state.hopeful & ~state.near, advance, first)
    supple = (last.metric.diagonal - ridge).sum() <= MOST_STIFFNESS * weakest
    firm = survives(problem.rows, objective, last.theta - last.step, last.step)
    return last, last.near & supple & firm & jnp.isfinite(last.theta).all()
