"""One step of any solver, and the loop in Python that runs it on the host."""

from collections.abc import Callable

import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.runtime.engines import AnyArray, cond
from logreg_jax.runtime.progress import Observer
from logreg_jax.solvers.metrics import Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.state import Solver, State
from logreg_jax.status import Outcome


def tell(
    solver: Solver, problem: Problem, state: State, loss: AnyArray, gradient: AnyArray
) -> State:
    return solver.tell(problem, state, *problem.objective.complete(state.trial, loss, gradient))


def recurve(solver: Solver, objective: Objective, state: State, metric: Metric) -> State:
    fresh = state._replace(
        metric=metric,
        wants_curvature=state.wants_curvature & False,
        age=0 * state.age,
        refreshes=state.refreshes + 1,
    )
    return solver.recurve(objective, fresh)


def refreshed(solver: Solver, problem: Problem, state: State, known: Metric | None = None) -> State:
    """With curvature at its point, if the solver wants it."""

    def renewed() -> State:
        metric = known or problem.metric(state.point, state.refreshes)
        return recurve(solver, problem.objective, state, metric)

    return cond(state.wants_curvature, renewed, lambda: state)


def evaluated(solver: Solver, problem: Problem, state: State) -> State:
    """After one pass over the rows."""
    if not solver.is_newton:
        return tell(solver, problem, state, *problem.loss_and_gradient(state.trial))
    loss, gradient, metric = problem.second_order(state.trial)
    return refreshed(solver, problem, tell(solver, problem, state, loss, gradient), metric)


def step(solver: Solver, problem: Problem, state: State) -> State:
    return refreshed(solver, problem, evaluated(solver, problem, state))


def run(
    solver: Solver,
    problem: Problem,
    state: State,
    record: list[History] | None,
    observe: Observer,
    step: Callable[[Solver, Problem, State], State] = step,
) -> State:
    """Run to the end. Each step is appended to `record`."""
    objective, listens = problem.objective, is_heard(problem, observe)
    while int(state.status) == Outcome.RUNNING:
        before, state = int(state.steps), step(solver, problem, state)
        if (listens or record is not None) and int(state.steps) > before:
            entry = objective.snapshot(*map(np.asarray, state[:3]))
            if record is not None:
                record.append(entry)
            if listens and observe.stops_at(int(state.steps), entry.cost, entry.gradient_norm):
                return stopped(state)
        observe(int(state.steps), float(state.value) / objective.total_weight)
    return state


def is_heard(problem: Problem, observe: Observer) -> bool:
    """Steps on a sample only look for a start."""
    return observe.listens and problem.stride == 1


def stopped(state: State) -> State:
    """At its last accepted point. A failure keeps its own name."""
    if not np.isfinite(state.value):
        return state
    return state._replace(status=np.int32(Outcome.STOPPED), trial=state.point)
