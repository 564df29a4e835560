"""Many fits over one X in lockstep, so that a pass for all of them is two matrix products."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import AnyArray
from logreg_jax.rows import Rows
from logreg_jax.runtime.compiling import compiled
from logreg_jax.solvers import drivers
from logreg_jax.solvers.metrics import Matrix
from logreg_jax.solvers.minimise import NEWTON
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import rests_on_firm_rows
from logreg_jax.solvers.quasi_newton import QuasiNewton
from logreg_jax.solvers.state import State, initial_state
from logreg_jax.status import Outcome

# A fit that takes longer is unusual, and is better examined alone.
MOST_STEPS = 10


def _each(function: Any, objective: Objective, ridges: AnyArray, *batched: Any) -> Any:
    return jax.vmap(lambda ridge, *own: function(replace(objective, ridge=ridge), *own))(
        ridges, *batched
    )


def _metric(objective: Objective, theta: AnyArray, hessian: AnyArray) -> Matrix:
    return Matrix.build(objective, theta, hessian, jnp.finfo(theta.dtype).eps)


def _where(condition: AnyArray, new: State, old: State) -> State:
    return jax.tree.map(partial(jnp.where, condition), new, old)


@compiled
def _start(
    solver: Any,
    objective: Objective,
    ridges: AnyArray,
    thetas: AnyArray,
    hessians: AnyArray,
    tol: AnyArray,
) -> State:
    def start(objective: Objective, theta: AnyArray, hessian: AnyArray) -> State:
        metric = _metric(objective, theta, hessian)
        return initial_state(solver, objective, theta, metric, tol, MOST_STEPS, inherited=True)

    return _each(start, objective, ridges, thetas, hessians)


@compiled
def _tell(solver: Any, objective: Objective, ridges: AnyArray, states: State, totals: Any) -> State:
    def tell(objective: Objective, state: Any, total: Any) -> State:
        told: Any = drivers.tell(solver, Problem(None, objective), state, *total)
        # The metric is left out of the choice, which would otherwise copy it at every step.
        return _where(
            state.status == Outcome.RUNNING, told._replace(metric=None), state._replace(metric=None)
        )

    return _each(tell, objective, ridges, states, totals)


@compiled
def _recurve(
    solver: Any, objective: Objective, ridges: AnyArray, states: State, hessians: AnyArray
) -> State:
    def recurve(objective: Objective, state: State, hessian: AnyArray) -> State:
        new = drivers.recurve(solver, objective, state, _metric(objective, state.point, hessian))
        return _where(state.wants_curvature, new, state)

    return _each(recurve, objective, ridges, states, hessians)


def solve_together(
    rows: Rows,
    objective: Objective,
    ridges: np.ndarray,
    thetas: np.ndarray,
    hessians: np.ndarray,
    tol: float,
    exact: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each fit has its column of `rows.data.copies`, a ridge (fits, P), a start near its optimum,
    and a loss Hessian from near there. Returns the θs, and which of them have converged.

    With `exact`, each fit takes Newton steps on its own Hessian and must prove its optimum unique
    and finite. Otherwise the given Hessians serve throughout.
    """
    leaves = 0.02 if rows.n * len(thetas) > 1e6 else 1.0  # where passes are cheap, take one more
    solver = NEWTON if exact else QuasiNewton(memory=4, refresh_cost=100.0, last_step_leaves=leaves)
    family = objective.family
    states = _start(solver, objective, ridges, thetas, hessians, np.asarray(tol, rows.dtype))
    for _ in range(MOST_STEPS + 2):
        # Once only a few are left, solving them alone is cheaper than a pass for all.
        if np.mean(np.asarray(states.status) == Outcome.RUNNING) <= 0.01:
            break
        totals = rows.sum(sums.for_each_fit(sums.loss_and_gradient), family, states.trial)
        states = _tell(solver, objective, ridges, states, totals)._replace(metric=states.metric)
        if exact:
            curvature = rows.sum(sums.for_each_fit(sums.hessian), family, states.point)
            states = _recurve(solver, objective, ridges, states, curvature)
    done = np.asarray(states.status) == Outcome.CONVERGED
    if not exact:
        each, limit = replace(objective, ridge=ridges), np.full(len(thetas), tol**2)
        used = np.asarray(states.metric.diagonal)
        done &= rests_on_firm_rows(rows, each, np.asarray(states.trial), used, limit)
    else:
        moves = rows.sum(sums.for_each_fit(sums.large_moves), family, states.inner.direction)
        done &= (moves == 0) & np.asarray(states.metric.resolved)
    return np.array(states.trial, float), done
