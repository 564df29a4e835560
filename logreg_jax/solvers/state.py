"""The state that every solver carries, and the one rule for stopping."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from logreg_jax.runtime.engines import AnyArray, dot, namespace
from logreg_jax.solvers.metrics import Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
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
    @property
    def is_newton(self) -> bool:
        """Whether it wants the Hessian with every gradient."""

    def init(self, objective: Objective, theta: AnyArray) -> Any:
        """The `inner` state."""

    def tell(self, problem: Problem, state: State, value: AnyArray, gradient: AnyArray) -> State:
        """Take in the objective at `state.trial`."""

    def recurve(self, objective: Objective, state: State) -> State:
        """Take in a `state.metric` that was just measured at `state.point`."""


def initial_state(
    solver: Solver,
    problem: Problem,
    theta: AnyArray,
    tol: AnyArray,
    max_steps: AnyArray,
    metric: Metric | None = None,
) -> State:
    """`metric` may be inherited from a similar problem."""
    fits, real, objective = theta.shape[:-1], theta.dtype, problem.objective

    def each(value: AnyArray, dtype: Any = np.int32) -> AnyArray:
        return namespace(value).full(fits, value, dtype)[()]

    return State(
        point=theta,
        value=each(np.inf, real),
        gradient=np.zeros(theta.shape, real),
        trial=theta,
        decrement=each(np.inf, real),
        metric=metric or problem.form.empty(len(theta), objective.family.outputs, real),
        wants_curvature=each(False, bool),
        age=each(0 if metric else -1),
        refreshes=each(0),
        steps=each(-1),
        status=each(Outcome.RUNNING),
        start_value=each(np.inf, real),
        tol=each(tol, real),
        max_steps=each(max_steps),
        inner=solver.init(objective, theta),
    )


def advanced(state: State, value: AnyArray, gradient: AnyArray) -> State:
    """`state` moved to its trial point."""
    return state._replace(
        point=state.trial,
        value=value,
        gradient=gradient,
        age=state.age + (state.age >= 0),
        steps=state.steps + 1,
        start_value=namespace(state.steps).where(state.steps < 0, value, state.start_value),
    )


def tolerated_decrement(tol: AnyArray, value: AnyArray, start_value: AnyArray) -> AnyArray:
    """tol², made relative where the objective is below one: tiny weights, or a near-perfect fit."""
    xp = namespace(value)
    return tol**2 * xp.minimum(xp.maximum(abs(value), 1e-10 * xp.minimum(abs(start_value), 1)), 1)


def threshold(state: State) -> AnyArray:
    """The decrement under which the optimum counts as reached: `tol`, or what rounding allows."""
    of_parameters = dot(state.point**2, state.metric.diagonal)
    of_gradient = abs(state.value) * state.metric.inflation
    floor = 4 * float(np.finfo(state.point.dtype).eps) ** 2 * (of_parameters + of_gradient)
    wanted = tolerated_decrement(state.tol, state.value, state.start_value)
    return namespace(wanted).maximum(wanted, floor * (state.tol > 0))


def is_optimal(objective: Objective, state: State, gradient: AnyArray, doubt: AnyArray) -> AnyArray:
    """The stopping rule. `doubt` is how many times too small a stale decrement may be."""
    limit = threshold(state)
    # float32 cannot resolve the directions that `hidden` guards, so it does not wait for them.
    hidden = state.metric.hidden(objective, gradient) if state.point.dtype == np.float64 else 0
    near = (state.decrement * doubt <= limit) & (hidden <= limit) & (state.tol > 0)
    return near & ~is_blind(state, gradient) & objective.family.smooth


def is_blind(state: State, gradient: AnyArray) -> AnyArray:
    """Whether a parameter has a slope but no curvature, which then says nothing of its distance."""
    return ((state.metric.diagonal == 0) & (gradient != 0)).any(axis=-1)


def outcome(*cases: tuple[AnyArray, Outcome]) -> AnyArray:
    """The first outcome whose condition holds, or RUNNING."""
    status = np.int32(Outcome.RUNNING)
    for condition, result in reversed(cases):
        status = status + (np.int32(result) - status) * condition
    return status
