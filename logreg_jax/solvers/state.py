"""The state that every solver carries, and the one rule for stopping."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np

from logreg_jax.core.blocks import AnyArray
from logreg_jax.solvers.metrics import Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome

DEFAULT_TOL = 1e-4


class State(NamedTuple):
    """`point` is the latest accepted θ, with its `value` and `gradient`.

    The solver asks for the objective at `trial`, and first for curvature at `point` if it
    `wants_curvature`. Once it has stopped, `trial` is its answer.
    """

    point: AnyArray
    value: AnyArray
    gradient: AnyArray
    trial: AnyArray
    decrement: AnyArray  # gᵀH⁻¹g: the squared length of the Newton step, in standard errors
    metric: Metric
    wants_curvature: AnyArray
    age: AnyArray  # steps since `metric` was taken; −1 if there is none yet
    refreshes: AnyArray
    steps: AnyArray  # −1 before the start has been evaluated
    status: AnyArray
    start_value: AnyArray
    tol: AnyArray
    max_steps: AnyArray
    inner: Any  # the solver's own


class Solver(Protocol):
    def init(self, objective: Objective, theta: AnyArray, metric: Metric) -> Any:
        """The `inner` state."""

    def tell(self, problem: Any, state: State, value: AnyArray, gradient: AnyArray) -> State:
        """Take in the objective at `state.trial`."""

    def recurve(self, objective: Objective, state: State) -> State:
        """Take in a `state.metric` that was just measured at `state.point`."""


def initial_state(
    solver: Solver,
    objective: Objective,
    theta: AnyArray,
    metric: Metric,
    tol: AnyArray,
    max_steps: AnyArray,
    inherited: bool = False,
) -> State:
    """`metric` only gives the shapes, unless it is `inherited` from a similar problem."""
    real = theta.dtype.type

    def scalar(value: AnyArray, dtype: Any) -> AnyArray:
        return value.astype(dtype) if hasattr(value, "astype") else dtype(value)

    return State(
        point=theta,
        value=real(np.inf),
        gradient=np.zeros(theta.shape, real),
        trial=theta,
        decrement=real(np.inf),
        metric=metric,
        wants_curvature=np.False_,
        age=np.int32(0 if inherited else -1),
        refreshes=np.int32(0),
        steps=np.int32(-1),
        status=np.int32(Outcome.RUNNING),
        start_value=real(np.inf),
        tol=scalar(tol, real),
        max_steps=scalar(max_steps, np.int32),
        inner=solver.init(objective, theta, metric),
    )


def advanced(state: State, value: AnyArray, gradient: AnyArray) -> State:
    """`state` moved to its trial point."""
    return state._replace(
        point=state.trial,
        value=value,
        gradient=gradient,
        age=jnp.where(state.age < 0, -1, state.age + 1),
        steps=state.steps + 1,
        start_value=jnp.where(state.steps < 0, value, state.start_value),
    )


def tolerated_decrement(tol: AnyArray, value: AnyArray, start_value: AnyArray) -> AnyArray:
    """tol², made relative where the objective is below one: tiny weights, or a near-perfect fit."""
    xp = np if isinstance(value, float) else jnp
    return tol**2 * xp.minimum(xp.maximum(abs(value), 1e-10 * xp.minimum(abs(start_value), 1)), 1)


def threshold(state: State) -> AnyArray:
    """The decrement under which the optimum counts as reached: `tol`, or what rounding allows."""
    eps = jnp.finfo(state.point.dtype).eps
    of_parameters = jnp.sum(state.point**2 * state.metric.diagonal)
    of_gradient = jnp.abs(state.value) * state.metric.inflation
    floor = jnp.where(state.tol > 0, 4 * eps**2 * (of_parameters + of_gradient), 0)
    return jnp.maximum(tolerated_decrement(state.tol, state.value, state.start_value), floor)


def is_optimal(objective: Objective, state: State, gradient: AnyArray, doubt: AnyArray) -> AnyArray:
    """The stopping rule. `doubt` is how many times too small a stale decrement may be."""
    if not objective.family.smooth:
        return jnp.asarray(False)
    limit = threshold(state)
    # float32 cannot resolve the directions that `hidden` guards, so it does not wait for them.
    hidden = state.metric.hidden(objective, gradient) if state.point.dtype == jnp.float64 else 0
    return (
        (state.decrement * doubt <= limit)
        & (hidden <= limit)
        & (state.tol > 0)
        & ~is_blind(state, gradient)
    )


def is_blind(state: State, gradient: AnyArray) -> AnyArray:
    """Whether a parameter has a slope but no curvature, which then says nothing of its distance."""
    return ((state.metric.diagonal == 0) & (gradient != 0)).any()


def outcome(*cases: tuple[AnyArray, Outcome]) -> AnyArray:
    """The first outcome whose condition holds, or RUNNING."""
    status = jnp.int32(Outcome.RUNNING)
    for condition, result in reversed(cases):
        status = jnp.where(condition, jnp.int32(result), status)
    return status
