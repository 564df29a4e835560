"""The program that `solve` compiles."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import Partial

from logreg_jax.core.blocks import PerRow
from logreg_jax.core.cost import is_label, normalised
from logreg_jax.core.families import Family
from logreg_jax.core.layout import History, Params
from logreg_jax.core.losses import as_float
from logreg_jax.core.penalties import Penalty
from logreg_jax.rows.strips import Strips
from logreg_jax.runtime.compiling import compiled
from logreg_jax.solvers.first_order import FirstOrder
from logreg_jax.solvers.metrics import Diagonal, Matrix, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import NEWTON, PLAIN_LBFGS, QuasiNewton
from logreg_jax.solvers.state import initial_state, outcome
from logreg_jax.solvers.traced.diagnosis import run_to_verdict
from logreg_jax.solvers.traced.implicit import (
    Deferred,
    unless,
    with_implicit_derivatives,
    without_closure,
)
from logreg_jax.solvers.traced.loop import empty_history
from logreg_jax.solvers.traced.shortcut import attempt
from logreg_jax.solvers.traced.unrolled import take_steps
from logreg_jax.status import Outcome

MOST_FOR_MATRIX = 1000


class Found(NamedTuple):
    params: Params
    code: Array  # of an `Outcome`
    steps: Array
    history: History | None


class Arrays(NamedTuple):
    X: Array
    y: Array
    weights: Array
    offset: Array | None
    l2: Array


class Plan(NamedTuple):
    family: Family
    regularizer: Callable[[Params], Array] | None
    solver_name: str
    intercept: bool
    history_length: int
    fixed_steps: int | None  # set if the result is so many steps, rather than an optimum
    fused: bool

    @property
    def is_likelihood(self) -> bool:
        return self.family.own is None


def _pose(plan: Plan, arrays: Arrays, centre: Array) -> Problem:
    X, y, weights, offset, l2 = arrays
    k, d = plan.family.outputs, X.shape[1]
    ridge = jnp.repeat(jnp.concatenate([jnp.zeros(1, l2.dtype), jnp.broadcast_to(l2, d)]), k)
    index = jnp.arange(len(ridge))
    free = (index >= k) | plan.intercept
    if k > 1 and plan.fixed_steps is None:
        # The first class is the reference wherever no penalty places the classes.
        free &= (index % k > 0) | (ridge > 0) | ((index >= k) & (plan.regularizer is not None))
    regularizer = plan.regularizer and Partial(plan.regularizer)
    objective = Objective(plan.family, centre, weights.sum(), free, Penalty(ridge), regularizer)
    rows = Strips(X, PerRow(normalised(y), weights, offset), centre, plan.fused)
    return Problem(rows, objective, Matrix if len(ridge) <= MOST_FOR_MATRIX else Diagonal)


def _solve(plan: Plan, *inputs: Any) -> Found:
    """Under a mesh with explicit axes, leave the sharding to the compiler; every device gets the
    whole answer."""
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(inputs)]
    explicit = [mesh for mesh in (jax.sharding.get_abstract_mesh(), *meshes) if mesh.explicit_axes]
    if not explicit:
        return _in_one_dtype(plan, *inputs)
    return jax.sharding.auto_axes(
        lambda *inputs: _in_one_dtype(plan, *inputs),
        axes=explicit[0].explicit_axes,
        out_sharding=NamedSharding(explicit[0], PartitionSpec()),
    )(*inputs)


solve_compiled = compiled(_solve, static=0)


def _in_one_dtype(
    plan: Plan, arrays: Arrays, solver: Any, init: Params | None, tol: Any, max_steps: Any
) -> Found:
    X, dtype = arrays.X, jax.eval_shape(as_float, arrays.X).dtype
    if arrays.weights is None:
        arrays = arrays._replace(weights=jnp.ones(len(X)))
    arrays, init = jax.tree.map(lambda array: jnp.asarray(array, dtype), (arrays, init))
    arrays = arrays._replace(X=X)  # which is widened a strip at a time
    if plan.fixed_steps is None:
        return _optimum(plan, arrays, solver, init, tol, max_steps)
    return _after_steps(plan, arrays, solver, init, plan.fixed_steps)


def _after_steps(
    plan: Plan, arrays: Arrays, solver: FirstOrder, init: Params | None, count: int
) -> Found:
    problem = _pose(plan, arrays, jnp.zeros(arrays.X.shape[1], arrays.y.dtype))
    zero = problem.objective.params(jnp.zeros_like(problem.objective.penalty.ridge))
    start = zero if init is None else jax.tree.map(jnp.add, zero, init)
    params, code, steps, history = take_steps(_choose(plan, problem, solver), problem, start, count)
    code = jnp.where(_is_valid(plan, arrays), code, jnp.int32(Outcome.INVALID_INPUT))
    valid = code != Outcome.INVALID_INPUT
    params = jax.tree.map(lambda part: part * jnp.where(valid, 1, jnp.nan), params)
    return Found(params, code, steps * valid, history if plan.history_length else None)


def _optimum(
    plan: Plan, arrays: Arrays, solver: Any, init: Params | None, tol: Any, max_steps: Any
) -> Found:
    X, weights = jax.lax.stop_gradient((arrays.X, arrays.weights))
    # XLA would take minutes to fold the running sum of many constant weights.
    running = jnp.cumsum(jax.lax.optimization_barrier(weights))
    # The median of a few rows that count: it ignores outliers, and zeroes a constant column.
    spread = jnp.searchsorted(running, (jnp.arange(15) + 0.5) / 15 * running[-1])
    few = X[spread].astype(weights.dtype)
    lower_half = (few[None] < few[:, None]).sum(axis=1) <= 7  # XLA's sort is far slower
    centre = jnp.where(lower_half, few, -jnp.inf).max(axis=0) * plan.intercept
    problem = _pose(plan, arrays, centre)
    # The search is not differentiated. Closures in the loss are frozen along with the arrays.
    search, inputs = without_closure(
        lambda: _search(plan, arrays, centre, solver, init, tol, max_steps)
    )
    theta, metric, code, steps, history = search(*jax.lax.stop_gradient(inputs))
    theta = with_implicit_derivatives(problem, theta, metric, code == Outcome.CONVERGED, inputs)
    params = problem.objective.params(theta)
    if plan.family.outputs > 1:
        symmetric = (arrays.l2 > 0).any() | (plan.regularizer is not None)
        params = params._replace(intercept=params.intercept - symmetric * params.intercept.mean())
    return Found(params, code, steps, history)


def _search(
    plan: Plan,
    arrays: Arrays,
    centre: Array,
    solver: Any,
    init: Params | None,
    tol: Any,
    max_steps: Any,
) -> tuple[Array, Metric | Deferred, Array, Array, History | None]:
    problem = _pose(plan, arrays, centre)
    objective, size = problem.objective, len(problem.objective.penalty.ridge)
    solver = _choose(plan, problem, solver)
    theta = jnp.zeros(size, centre.dtype)
    if init is not None:
        init = init._replace(intercept=init.intercept * plan.intercept)
        theta = objective.gauged(objective.theta(init))
    tol, max_steps, valid = jnp.asarray(tol), jnp.asarray(max_steps), _is_valid(plan, arrays)

    def in_full() -> tuple[Array, Metric, Array, Array, History | None]:
        state = initial_state(solver, problem, theta, tol, max_steps)
        state = state._replace(status=outcome((~valid, Outcome.INVALID_INPUT)))
        history = (
            empty_history(objective, state, plan.history_length) if plan.history_length else None
        )
        state, history = run_to_verdict(solver, problem, state, history, plan.is_likelihood)
        answer = jnp.where(state.status == Outcome.INVALID_INPUT, jnp.nan, state.trial)
        return answer, state.metric, state.status, jnp.maximum(state.steps, 0), history

    if not _has_shortcut(plan, problem):
        return in_full()
    last, proved = attempt(problem, theta, tol.astype(theta.dtype), max_steps, valid)
    quick = last.theta, jnp.int32(Outcome.CONVERGED), last.steps
    answer, code, steps = unless(proved, quick, lambda: itemgetter(0, 2, 3)(in_full()))
    return answer, Deferred(last.metric, proved, problem, answer), code, steps, None


def _has_shortcut(plan: Plan, problem: Problem) -> bool:
    n, d = problem.rows.X.shape
    plain = plan.is_likelihood and plan.regularizer is None and not plan.history_length
    return plain and plan.solver_name == "auto" and problem.form is Matrix and n < d


def _choose(plan: Plan, problem: Problem, given: Any) -> Any:
    if isinstance(given, FirstOrder):
        return given.ready_for(problem)
    if plan.solver_name == "lbfgs":
        return PLAIN_LBFGS
    return (
        NEWTON if problem.form is Matrix and plan.family.smooth else QuasiNewton(refresh_cost=1e9)
    )


def _is_valid(plan: Plan, arrays: Arrays) -> Array:
    valid = jnp.array([jnp.isfinite(array).all() for array in jax.tree.leaves(arrays)]).all()
    valid &= (arrays.weights >= 0).all() & (arrays.weights.sum() > 0) & (arrays.l2 >= 0).all()
    if plan.is_likelihood or not plan.family.smooth:
        valid &= (is_label(arrays.y, plan.family.outputs) | (arrays.weights == 0)).all()
    return valid
