"""The two loops that run any solver: one compiled, one in Python."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from logreg_jax.core.blocks import AnyArray
from logreg_jax.model.records import History
from logreg_jax.runtime.compiling import QUICKLY, UNOPTIMISED, WIDE_VECTORS, compiled
from logreg_jax.solvers.first_order import Optax
from logreg_jax.solvers.metrics import Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import QuasiNewton
from logreg_jax.solvers.state import Solver, State
from logreg_jax.status import Outcome

SEGMENT_SECONDS = 0.2

# Called with the steps taken so far and the cost.
Observer = Callable[[int, float], None]


@compiled
def snapshot(objective: Objective, theta: AnyArray, value: AnyArray, gradient: AnyArray) -> History:
    norm = jnp.sqrt(sum(jnp.sum(part**2) for part in objective.cost_gradient(gradient)))
    return History(value / objective.total_weight, norm, *objective.params(theta))


def _snapshot(objective: Objective, state: State) -> History:
    return snapshot(objective, state.point, state.value, state.gradient)


def tell(
    solver: Solver, problem: Problem, state: State, loss: AnyArray, gradient: AnyArray
) -> State:
    return solver.tell(problem, state, *problem.objective.complete(state.trial, loss, gradient))


def recurve(solver: Solver, objective: Objective, state: State, metric: Metric) -> State:
    fresh = state._replace(
        metric=metric,
        wants_curvature=jnp.asarray(False),
        age=jnp.int32(0),
        refreshes=state.refreshes + 1,
    )
    return solver.recurve(objective, fresh)


def empty_history(objective: Objective, state: State, length: int) -> History:
    shapes = jax.eval_shape(_snapshot, objective, state)
    return jax.tree.map(lambda one: jnp.full((length, *one.shape), jnp.nan, one.dtype), shapes)


def loop(
    solver: Solver, problem: Problem, state: State, history: History | None, budget: AnyArray
) -> tuple[State, History | None]:
    """At most `budget` evaluations. `history` is a ring, indexed by step."""

    is_newton = isinstance(solver, QuasiNewton) and solver.memory == 0

    def refreshed(state: State, metric: Callable[[], Metric]) -> State:
        return lax.cond(
            state.wants_curvature,
            lambda: recurve(solver, problem.objective, state, metric()),
            lambda: state,
        )

    def step(carry: tuple[State, Any, AnyArray]) -> tuple[State, Any, AnyArray]:
        state, history, left = carry
        if is_newton:
            loss, gradient, metric = problem.second_order(state.trial)
            state = refreshed(tell(solver, problem, state, loss, gradient), lambda: metric)
        else:
            state = tell(solver, problem, state, *problem.loss_and_gradient(state.trial))
        if history is not None:
            entry, slot = _snapshot(problem.objective, state), state.steps % len(history.cost)
            history = jax.tree.map(lambda ring, one: ring.at[slot].set(one), history, entry)
        return state, history, left - 1

    def unfinished(carry: tuple[State, Any, AnyArray]) -> AnyArray:
        return (carry[0].status == Outcome.RUNNING) & (carry[2] > 0)

    def advance(carry: tuple[State, Any, AnyArray]) -> tuple[State, Any, AnyArray]:
        # Steps get a loop of their own because `vmap` runs both sides of a `cond`, which would
        # take a Hessian at every step.
        state, history, left = lax.while_loop(
            lambda c: unfinished(c) & ~c[0].wants_curvature, step, carry
        )
        return refreshed(state, lambda: problem.metric(state.point, state.refreshes)), history, left

    return lax.while_loop(unfinished, step if is_newton else advance, (state, history, budget))[:2]


loop_compiled = compiled(loop, WIDE_VECTORS)
_SHORT_STEPS, _LONG_STEPS = (
    [compiled(f, o) for f in (tell, recurve)] for o in (UNOPTIMISED, QUICKLY)
)


def run(
    solver: Solver, problem: Problem, state: State, record: list[History] | None, observe: Observer
) -> State:
    """Run to the end, with the driver that suits the rows. Each step is appended to `record`."""
    traceable = type(problem) is Problem and problem.rows.compiled is not None
    return (_in_segments if traceable else _in_python)(solver, problem, state, record, observe)


def _in_segments(
    solver: Solver, problem: Problem, state: State, record: list[History] | None, observe: Observer
) -> State:
    """Compiled stretches, short enough for progress and Ctrl-C."""
    budget = int(np.clip(4e10 / (problem.rows.n * len(state.point) + 1), 4, 64))
    problem = replace(problem, rows=problem.rows.compiled, rough_curvature=False)
    longest = 1 << 20 if record is None else 256
    ring = None if record is None else empty_history(problem.objective, state, longest + 1)
    while int(state.status) == Outcome.RUNNING:
        started, before = time.perf_counter(), int(state.steps)
        state, ring = loop_compiled(solver, problem, state, ring, np.int32(budget))
        steps = int(state.steps)
        if record is not None:
            entries = jax.device_get(ring)
            slots = np.arange(before + 1, steps + 1) % (longest + 1)
            record.extend(History(*(part[slot] for part in entries)) for slot in slots)
        observe(steps, float(state.value) / problem.objective.total_weight)
        fast = time.perf_counter() - started < SEGMENT_SECONDS
        budget = min(2 * budget, longest) if fast else max(budget // 2, 1)
    return state


def _in_python(
    solver: Solver, problem: Problem, state: State, record: list[History] | None, observe: Observer
) -> State:
    objective, bare = problem.objective, Problem(None, problem.objective)
    short = len(state.point) <= 256 and problem.rows.device == "cpu"
    tell_compiled, recurve_compiled = _SHORT_STEPS if short else _LONG_STEPS
    eager = isinstance(solver, Optax) and solver.searches_lines(state.inner)
    while int(state.status) == Outcome.RUNNING:
        before, sums = int(state.steps), problem.loss_and_gradient(np.asarray(state.trial))
        if eager:  # its line search calls back into rows that cannot be traced
            with jax.disable_jit():
                state = tell(solver, problem, state, *sums)
        else:
            state = tell_compiled(solver, bare, state, *sums)
        if state.wants_curvature:
            metric = problem.metric(np.asarray(state.point), int(state.refreshes))
            state = recurve_compiled(solver, objective, state, metric)
        if record is not None and int(state.steps) > before:
            record.append(jax.device_get(_snapshot(objective, state)))
        observe(int(state.steps), float(state.value) / objective.total_weight)
    return state
