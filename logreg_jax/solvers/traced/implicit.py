"""Derivatives of an optimum, by the implicit function theorem: dθ = −H⁻¹·∂(gradient)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.tree_util import Partial

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, Whole
from logreg_jax.runtime.engines import AnyArray, matmul
from logreg_jax.solvers.metrics import Matrix, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem

VectorMap = Callable[[AnyArray], AnyArray]
T = TypeVar("T")


class Deferred(NamedTuple):
    """A diagonal that serves as the metric if it is `enough`; or else how to measure a matrix."""

    diagonal: Metric
    enough: AnyArray
    problem: Problem
    theta: AnyArray


@jax.custom_batching.custom_vmap
def _throughout_batch(flag: AnyArray) -> AnyArray:
    return flag


_throughout_batch.def_vmap(lambda size, batched, flags: (_throughout_batch(flags.all()), False))


def unless(settled: AnyArray, answer: T, otherwise: Callable[[], T]) -> T:
    """A `cond` that stays lazy under `vmap`, for as long as the whole batch is `settled`."""
    return jax.lax.cond(
        _throughout_batch(settled),
        lambda: answer,
        lambda: jax.tree.map(partial(jnp.where, settled), answer, otherwise()),
    )


def gradient_at(problem: Problem, theta: AnyArray) -> AnyArray:
    return problem.objective.complete(theta, *problem.loss_and_gradient(theta))[1]


def movable_part(objective: Objective, vector: AnyArray) -> AnyArray:
    """The part of `vector` along which the optimum can move. That leaves out a shift of all
    classes together, which only a ridge resists, and so weakly that rounding could swamp it."""
    balanced = jnp.where(objective.penalty.ridge > 0, objective.gauged(vector), vector)
    return jnp.where(objective.free, balanced, 0)


def as_one_block(problem: Problem) -> Problem:
    """Its rows are few, and XLA multiplies them fastest with the classes leading."""
    rows = problem.rows
    A = jnp.pad(
        rows.X.astype(rows.centre.dtype) - rows.centre[None], ((0, 0), (1, 0)), constant_values=1
    )
    return replace(problem, rows=Block.of(Whole(A), rows.vectors))


def curvature_at(problem: Problem, theta: AnyArray) -> VectorMap:
    """The product with the Hessian, for a problem with no regulariser."""
    objective = problem.objective

    def product(vector: AnyArray) -> AnyArray:
        curved = problem.rows.sum(sums.hessian_product, objective.family, theta, vector)
        return (curved + objective.penalty.slope(vector)) * objective.free

    return product


def rough_inverse(objective: Objective, metric: Metric, vector: AnyArray) -> AnyArray:
    return objective.gauged(metric.solve(objective.gauged(vector, True))) * objective.free


def conjugate_gradients(
    product: VectorMap, inverse: VectorMap, target: AnyArray, accuracy: float = 0.0
) -> AnyArray:
    """The residual is measured by the rough `inverse`, so that no column's units matter."""

    def step(carry: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        solution, residual, direction, size, left = carry
        image = product(direction)
        length = size / matmul(direction, image)
        residual -= length * image
        descent = inverse(residual)
        new_size = matmul(residual, descent)
        turned = descent + new_size / size * direction
        return solution + length * direction, residual, turned, new_size, left - 1

    scale = jnp.maximum(abs(target).max(), jnp.finfo(target.dtype).tiny)
    residual = target / scale
    descent = inverse(residual)
    size = matmul(residual, descent)
    goal = max(accuracy, 100 * float(jnp.finfo(target.dtype).eps)) ** 2 * size
    solution, _, _, reached, _ = jax.lax.while_loop(
        lambda carry: (carry[3] > goal) & (carry[4] > 0),
        step,
        (0 * target, residual, descent, size, 20 * len(target)),
    )
    return jnp.where(reached <= jnp.maximum(goal, 1e-6 * size), scale * solution, jnp.nan)


def _solve_hessian(
    gradient: VectorMap,
    theta: AnyArray,
    objective: Objective,
    metric: Metric | Deferred,
    target: AnyArray,
) -> AnyArray:
    """H⁻¹·target, differentiable in everything. `metric` only shortens the iteration, which calls
    no LAPACK routine: two batches of those at once can deadlock jaxlib's threads."""
    movable, times_hessian = partial(movable_part, objective), jax.linearize(gradient, theta)[1]

    def by(metric: Metric, product: VectorMap, target: AnyArray) -> AnyArray:
        return conjugate_gradients(product, lambda v: movable(metric.solve(movable(v))), target)

    def solve(product: VectorMap, target: AnyArray) -> AnyArray:
        if not isinstance(metric, Deferred):
            return by(metric, product, movable(target))
        diagonal, enough, problem, optimum = metric
        inverse = partial(rough_inverse, objective, diagonal)
        quick = conjugate_gradients(
            curvature_at(as_one_block(problem), optimum), inverse, movable(target) * enough
        )
        return unless(
            enough, quick, lambda: by(problem.metric(optimum, 0), product, movable(target))
        )

    return jax.lax.custom_linear_solve(
        lambda vector: movable(times_hessian(movable(vector))),
        movable(target),
        solve,
        symmetric=True,
    )


def newton_step(problem: Problem, theta: AnyArray, metric: Metric) -> AnyArray:
    gradient = partial(gradient_at, problem)
    if isinstance(metric, Matrix):
        return -metric.solve(gradient(theta))
    return -_solve_hessian(gradient, theta, problem.objective, metric, gradient(theta))


def without_closure(
    function: Callable[..., Any], *args: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """`function` with the arrays that it closes over as further arguments, and those arrays.

    `jax.closure_convert` leaves out the ones that cannot be differentiated, which then leak.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    program, structure = traced.jaxpr, jax.tree.structure(shapes)

    def converted(*given: Any) -> Any:
        run = jaxpr_as_fun(ClosedJaxpr(program, list(given[len(args) :])))
        return jax.tree.unflatten(structure, run(*jax.tree.leaves(given[: len(args)])))

    return converted, list(traced.consts)


def with_implicit_derivatives(
    problem: Problem,
    theta: AnyArray,
    metric: Metric | Deferred,
    converged: AnyArray,
    route: list[AnyArray],
) -> AnyArray:
    """`theta`, as a function of everything that the problem's gradient depends on.

    An optimum does not depend on the `route` to it, such as the start and the step size. Any other
    point does, so its derivatives with respect to those are NaN as well.
    """
    objective = problem.objective
    theta = objective.gauged(theta)
    gradient, inputs = without_closure(partial(gradient_at, problem), theta)
    # A regulariser is known to the gradient, and here only says that classes may shift together.
    objective = replace(objective, regularizer=objective.regularizer and Partial(jnp.sum))
    fixed = jax.lax.stop_gradient((objective, metric, converged))
    route = [part for part in route if jnp.issubdtype(part.dtype, jnp.floating)]
    return _optimum(gradient, theta, fixed, inputs, route)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(
    gradient: Callable[..., AnyArray],
    theta: AnyArray,
    fixed: tuple[Objective, Metric | Deferred, AnyArray],
    inputs: list[AnyArray],
    route: list[AnyArray],
) -> AnyArray:
    return theta


@_optimum.defjvp
def _optimum_jvp(
    gradient: Callable[..., AnyArray], primals: Any, tangents: Any
) -> tuple[AnyArray, AnyArray]:
    _, (objective, metric, converged), inputs, _ = primals
    theta = _optimum(gradient, *primals)  # so that higher derivatives see θ move too
    push = jax.jvp(lambda inputs: gradient(theta, *inputs), (inputs,), (tangents[2],))[1]
    change = -_solve_hessian(lambda theta: gradient(theta, *inputs), theta, objective, metric, push)
    change += sum(0 * tangent.sum().astype(theta.dtype) for tangent in tangents[3])
    return theta, change * jnp.where(converged, 1, jnp.nan).astype(theta.dtype)
