"""`solve`: a fit that is a JAX function, for use under `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import Partial

from logreg_jax.core.blocks import PerRow
from logreg_jax.core.cost import is_label
from logreg_jax.core.families import Binary, Family, Multinomial
from logreg_jax.core.layout import History, Params
from logreg_jax.core.losses import as_float, hinge_loss, logistic_loss, squared_loss
from logreg_jax.core.penalties import Penalty
from logreg_jax.errors import InputError, unknown
from logreg_jax.rows.strips import Strips
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.machine import default_devices, machine_of
from logreg_jax.runtime.matrices import as_matrix, is_jax, is_sparse
from logreg_jax.solvers.choice import resolve
from logreg_jax.solvers.first_order import FirstOrder
from logreg_jax.solvers.metrics import Diagonal, Matrix, Metric
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import NEWTON, PLAIN_LBFGS, QuasiNewton
from logreg_jax.solvers.state import DEFAULT_TOL, initial_state, outcome
from logreg_jax.solvers.traced.diagnosis import run_to_verdict
from logreg_jax.solvers.traced.implicit import (
    with_implicit_derivatives,
    without_closure,
)
from logreg_jax.solvers.traced.loop import empty_history
from logreg_jax.solvers.traced.unrolled import take_steps
from logreg_jax.status import EXPLANATIONS, Outcome

LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "logistic": logistic_loss,
    "squared": squared_loss,
    "hinge": hinge_loss,
}
MOST_FOR_MATRIX = 1000


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Status:
    """How one fit or a batch ended. Comparing it with a string gives an array of booleans."""

    code: AnyArray

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Status):
            return self.code == other.code
        if other not in EXPLANATIONS:
            raise unknown("status", other, EXPLANATIONS)
        return self.code == int(Outcome[str(other).upper()])

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __getitem__(self, index: Any) -> "Status":
        return Status(self.code[index])

    def __len__(self) -> int:
        return len(self.code)

    def __iter__(self) -> Any:
        return map(Status, self.code)

    def __repr__(self) -> str:
        if isinstance(self.code, jax.core.Tracer):
            return f"Status({self.code})"
        return str(np.array([outcome.label for outcome in Outcome])[np.asarray(self.code)])


class Solution(NamedTuple):
    """What `solve` found, and how it ended."""

    params: Params
    status: Status
    steps: Array
    history: History | None = None  # padded with NaN after the last step


def solve(
    X: Any,
    y: Any,
    *,
    l2: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    loss: str | Callable[[Array, Array], Array] = "logistic",
    regularizer: Callable[[Params], Array] | None = None,
    solver: Any = "auto",
    init: Params | None = None,
    tol: Any = DEFAULT_TOL,
    max_steps: int | None = None,
    intercept: bool = True,
    classes: int | None = None,
    history: bool = False,
) -> Solution:
    """Minimise the cost for X (n, d) and y (n,), in their dtype. Bad values give a status.

    `l2` is a scalar or (d,). `loss` is "logistic", "squared", "hinge", or an elementwise function
    of (logits, y). `regularizer` maps `Params` to a smooth scalar, which is added to the summed
    loss. With `classes`, y holds class indices and the model is multinomial.

    The parameters have derivatives with respect to X, y, l2, weights, offset and whatever `loss`
    and `regularizer` close over. They come from the implicit function theorem, so they cost one
    linear solve and are NaN unless the status is "converged".

    A first-order solver with `tol=0` just takes `max_steps` steps, and the derivatives are those of
    the steps: also with respect to `init`, the step size and whatever the optimiser closes over.
    """
    settings = Settings(resolve(solver), max_steps=max_steps)
    if isinstance(settings.solver, MiniBatch):
        raise InputError("Mini-batches run in fit, not in solve.")
    if isinstance(loss, str) and loss not in LOSSES:
        raise unknown("loss", loss, LOSSES)
    X, y, weights, offset, l2 = _matrix(X), *map(_numbers, (y, weights, offset, l2))
    init = None if init is None else Params(*map(_numbers, init))
    _check_shapes(X, classes, y=y, weights=weights, offset=offset, l2=l2, init=init)
    row_loss = LOSSES[loss] if isinstance(loss, str) else loss
    own = None if row_loss is logistic_loss else row_loss
    family = Binary(own, smooth=own is not hinge_loss) if classes is None else Multinomial(classes)
    steps = settings.step_limit if family.smooth or max_steps is not None else 500
    name = settings.solver if isinstance(settings.solver, str) else ""
    traced = any(isinstance(value, jax.core.Tracer) for value in (tol, steps))
    fixed_steps = int(steps) if not name and not traced and tol == 0 else None
    length = steps + 1 if history else 0
    fused = machine_of(default_devices()[0]).accelerated
    plan = _Plan(family, regularizer, name, intercept, length, fixed_steps, fused)
    arrays = _Arrays(X, y, weights, offset, l2)
    return _solve_compiled(plan, arrays, None if name else settings.solver, init, tol, steps)


def _matrix(X: Any) -> AnyArray:
    if is_sparse(X):
        raise InputError("solve takes dense rows. Use fit for sparse ones.")
    if not isinstance(X, list | tuple) and jnp.result_type(float) != np.float64:
        X = X if is_jax(X) else as_matrix(X).reshape(np.shape(X))
        large = isinstance(X, np.ndarray) and X.dtype.kind in "iu" and abs(X).max(initial=0) > 2**24
        if X.dtype == np.float64 or large:
            raise InputError(
                f"X is {X.dtype}, which JAX would round to float32. Enable float64 with "
                "jax.config.update('jax_enable_x64', True), cast X yourself, or use fit."
            )
    return _numbers(X)


def _numbers(value: Any) -> AnyArray:
    """An array, made without JAX if possible: each of its operations compiles for each shape."""
    if value is None or is_jax(value):
        return value
    if any(map(is_jax, jax.tree.leaves(value))):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
        return array if array.dtype.kind in "fV" else array.astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"X, y, weights, offset, l2 and init must be numbers: {error}") from error


def _check_shapes(X: Array, classes: int | None, **given: Any) -> None:
    if X.ndim != 2 or len(X) == 0:
        raise InputError(f"X must have rows and columns, but its shape is {X.shape}.")
    (n, d), outputs = X.shape, (classes,) if classes else ()
    allowed = {
        "y": [(n,)],
        "weights": [(n,)],
        "offset": [(n, *outputs)],
        "l2": [(), (d,)],
        "init": [(d, *outputs)],
    }
    for name, value in given.items():
        shape = np.shape(value.coef if name == "init" and value is not None else value)
        if value is not None and shape not in allowed[name]:
            raise InputError(f"{name} has shape {shape}, but X calls for {allowed[name][-1]}.")


class _Arrays(NamedTuple):
    X: Array
    y: Array
    weights: Array
    offset: Array | None
    l2: Array


class _Plan(NamedTuple):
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


def _pose(plan: _Plan, arrays: _Arrays, centre: Array) -> Problem:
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
    rows = Strips(X, PerRow(y, weights, offset), centre, plan.fused)
    return Problem(rows, objective, Matrix if len(ridge) <= MOST_FOR_MATRIX else Diagonal)


def _solve(plan: _Plan, *inputs: Any) -> Solution:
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


_solve_compiled = compiled(_solve, static=0)


def _in_one_dtype(
    plan: _Plan, arrays: _Arrays, solver: Any, init: Params | None, tol: Any, max_steps: Any
) -> Solution:
    X, dtype = arrays.X, jax.eval_shape(as_float, arrays.X).dtype
    if arrays.weights is None:
        arrays = arrays._replace(weights=jnp.ones(len(X)))
    arrays, init = jax.tree.map(lambda array: jnp.asarray(array, dtype), (arrays, init))
    arrays = arrays._replace(X=X)  # which is widened a strip at a time
    if plan.fixed_steps is None:
        return _optimum(plan, arrays, solver, init, tol, max_steps)
    return _after_steps(plan, arrays, solver, init, plan.fixed_steps)


def _after_steps(
    plan: _Plan, arrays: _Arrays, solver: FirstOrder, init: Params | None, count: int
) -> Solution:
    problem = _pose(plan, arrays, jnp.zeros(arrays.X.shape[1], arrays.y.dtype))
    zero = problem.objective.params(jnp.zeros_like(problem.objective.penalty.ridge))
    start = zero if init is None else jax.tree.map(jnp.add, zero, init)
    params, code, steps, history = take_steps(_choose(plan, problem, solver), problem, start, count)
    code = jnp.where(_is_valid(plan, arrays), code, jnp.int32(Outcome.INVALID_INPUT))
    valid = code != Outcome.INVALID_INPUT
    params = jax.tree.map(lambda part: part * jnp.where(valid, 1, jnp.nan), params)
    return Solution(params, Status(code), steps * valid, history if plan.history_length else None)


def _optimum(
    plan: _Plan, arrays: _Arrays, solver: Any, init: Params | None, tol: Any, max_steps: Any
) -> Solution:
    X, weights = jax.lax.stop_gradient((arrays.X, arrays.weights))
    # XLA would take minutes to fold the running sum of many constant weights.
    running = jnp.cumsum(jax.lax.optimization_barrier(weights))
    # The median of a few rows that count: it ignores outliers, and zeroes a constant column.
    spread = jnp.searchsorted(running, (jnp.arange(15) + 0.5) / 15 * running[-1])
    centre = jnp.sort(X[spread], axis=0)[7].astype(weights.dtype) * plan.intercept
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
    return Solution(params, Status(code), steps, history)


def _search(
    plan: _Plan,
    arrays: _Arrays,
    centre: Array,
    solver: Any,
    init: Params | None,
    tol: Any,
    max_steps: Any,
) -> tuple[Array, Metric, Array, Array, History | None]:
    problem = _pose(plan, arrays, centre)
    objective, size = problem.objective, len(problem.objective.penalty.ridge)
    solver = _choose(plan, problem, solver)
    theta = jnp.zeros(size, centre.dtype)
    if init is not None:
        init = init._replace(intercept=init.intercept * plan.intercept)
        theta = objective.gauged(objective.theta(init))
    state = initial_state(solver, problem, theta, jnp.asarray(tol), jnp.asarray(max_steps))
    valid = _is_valid(plan, arrays)
    state = state._replace(status=outcome((~valid, Outcome.INVALID_INPUT)))
    history = empty_history(objective, state, plan.history_length) if plan.history_length else None
    state, history = run_to_verdict(solver, problem, state, history, plan.is_likelihood)
    theta = jnp.where(state.status == Outcome.INVALID_INPUT, jnp.nan, state.trial)
    return theta, state.metric, state.status, jnp.maximum(state.steps, 0), history


def _choose(plan: _Plan, problem: Problem, given: Any) -> Any:
    if isinstance(given, FirstOrder):
        return given.ready_for(problem)
    if plan.solver_name == "lbfgs":
        return PLAIN_LBFGS
    return (
        NEWTON if problem.form is Matrix and plan.family.smooth else QuasiNewton(refresh_cost=1e9)
    )


def _is_valid(plan: _Plan, arrays: _Arrays) -> Array:
    valid = jnp.array([jnp.isfinite(array).all() for array in jax.tree.leaves(arrays)]).all()
    valid &= (arrays.weights >= 0).all() & (arrays.weights.sum() > 0) & (arrays.l2 >= 0).all()
    if plan.is_likelihood or not plan.family.smooth:
        valid &= (is_label(arrays.y, plan.family.outputs) | (arrays.weights == 0)).all()
    return valid
