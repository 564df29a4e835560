"""The drivers that JAX compiles: the whole loop, or a first-order solver's single steps."""

import time
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from logreg_jax.core.layout import History
from logreg_jax.runtime.compiling import QUICKLY, WIDE_VECTORS, compiled
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.progress import Observer
from logreg_jax.solvers import drivers
from logreg_jax.solvers.first_order import FirstOrder
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.state import Solver, State
from logreg_jax.status import Outcome

SEGMENT_SECONDS = 0.2
Carry = tuple[State, Any, AnyArray]


def empty_history(objective: Objective, state: State, length: int) -> History:
    shapes = jax.eval_shape(Objective.snapshot, objective, *state[:3])
    return jax.tree.map(lambda one: jnp.full((length, *one.shape), jnp.nan, one.dtype), shapes)


def loop(
    solver: Solver, problem: Problem, state: State, history: History | None, budget: AnyArray
) -> tuple[State, History | None]:
    """At most `budget` evaluations. `history` is a ring, indexed by step."""

    def step(carry: Carry) -> Carry:
        state, history, left = drivers.evaluated(solver, problem, carry[0]), *carry[1:]
        if history is not None:
            entry, slot = problem.objective.snapshot(*state[:3]), state.steps % len(history.cost)
            history = jax.tree.map(lambda ring, one: ring.at[slot].set(one), history, entry)
        return state, history, left - 1

    def unfinished(carry: Carry) -> AnyArray:
        return (carry[0].status == Outcome.RUNNING) & (carry[2] > 0)

    def advance(carry: Carry) -> Carry:
        # Steps get a loop of their own because `vmap` runs both sides of a `cond`, which would
        # take a Hessian at every step.
        carry = lax.while_loop(lambda c: unfinished(c) & ~c[0].wants_curvature, step, carry)
        return drivers.refreshed(solver, problem, carry[0]), *carry[1:]

    body = step if solver.is_newton else advance
    return lax.while_loop(unfinished, body, (state, history, budget))[:2]


loop_compiled = compiled(loop, WIDE_VECTORS)
_tell, _recurve = compiled(drivers.tell, QUICKLY), compiled(drivers.recurve, QUICKLY)


def run_in_segments(
    solver: Solver, problem: Problem, state: State, record: list[History] | None, observe: Observer
) -> State:
    """Compiled stretches, short enough for progress and Ctrl-C."""
    budget = int(np.clip(4e10 / (problem.rows.n * len(state.point) + 1), 4, 64))
    rows = problem.rows.compiled.sampled_by(problem.stride, problem.curvature_stride)
    # On a CPU, the fallbacks from float32 take longer to compile than it saves.
    rough = problem.rough_curvature and problem.rows.machine.accelerated
    problem = replace(problem, rows=rows, rough_curvature=rough)
    listens = drivers.is_heard(problem, observe)
    kept = listens or record is not None
    longest = 256 if kept else 1 << 20
    ring = empty_history(problem.objective, state, longest + 1) if kept else None
    while int(state.status) == Outcome.RUNNING:
        started, earlier = time.perf_counter(), state
        state, ring = loop_compiled(solver, problem, state, ring, np.int32(budget))
        steps, entries = jax.device_get((state.steps, ring))
        for step in range(int(earlier.steps) + 1, steps + 1) if kept else ():
            entry = jax.tree.map(itemgetter(step % (longest + 1)), entries)
            if record is not None:
                record.append(entry)
            if listens and observe.stops_at(step, entry.cost, entry.gradient_norm):
                # The segment ran on, so it is taken again. No evaluation makes more than one step.
                while earlier.status == Outcome.RUNNING and (short := step - int(earlier.steps)):
                    earlier = loop_compiled(solver, problem, earlier, ring, np.int32(short))[0]
                return drivers.stopped(earlier._replace(metric=jax.device_get(earlier.metric)))
        observe(int(steps), float(state.value) / problem.objective.total_weight)
        fast = time.perf_counter() - started < SEGMENT_SECONDS
        budget = min(2 * budget, longest) if fast else max(budget // 2, 1)
    return state._replace(metric=jax.device_get(state.metric))


def run_first_order(
    solver: FirstOrder,
    problem: Problem,
    state: State,
    record: list[History] | None,
    observe: Observer,
) -> State:
    """Over rows that cannot be traced."""
    step = partial(_first_order_step, eager=solver.searches_lines(state.inner))
    return drivers.run(solver, problem, state, record, observe, step)


def _first_order_step(solver: Solver, problem: Problem, state: State, eager: bool) -> State:
    sums = problem.loss_and_gradient(np.asarray(state.trial))
    if eager:  # its line search calls back into the rows
        with jax.disable_jit():
            state = drivers.tell(solver, problem, *jax.device_put((state, *sums)))
    else:
        state = _tell(solver, replace(problem, rows=None), state, *sums)
    if not state.wants_curvature:
        return state
    metric = problem.metric(np.asarray(state.point), int(state.refreshes))
    return _recurve(solver, problem.objective, state, metric)
