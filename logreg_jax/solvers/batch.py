"""Many fits over one X in lockstep, so that a pass for all of them is two matrix products."""

import numpy as np

from logreg_jax.rows import Rows
from logreg_jax.runtime.engines import select
from logreg_jax.solvers import drivers
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import large_moves, rests_on_firm_rows
from logreg_jax.solvers.quasi_newton import NEWTON, QuasiNewton
from logreg_jax.solvers.state import initial_state, threshold
from logreg_jax.status import Outcome

# A fit that takes longer is unusual, and is better examined alone.
MOST_STEPS = 10


def solve_together(
    rows: Rows,
    objective: Objective,
    thetas: np.ndarray,
    hessians: np.ndarray,
    tol: float,
    exact: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each fit has its column of `rows.vectors.copies`, its row of the ridge, a start near its
    optimum, and a loss Hessian from near there. Returns the θs, and which of them have converged.

    With `exact`, each fit takes Newton steps on its own Hessian and must prove its optimum unique
    and finite. Otherwise the given Hessians, (P, P) or one for each fit, serve throughout.
    """
    leaves = 0.02 if rows.n * len(thetas) > 1e6 else 1.0  # where passes are cheap, take one more
    solver = NEWTON if exact else QuasiNewton(memory=4, refresh_cost=100.0, last_step_leaves=leaves)
    problem = Problem(rows, objective)
    state = initial_state(solver, problem, thetas, tol, MOST_STEPS, problem.built(thetas, hessians))
    for _ in range(MOST_STEPS + 2):
        # Once only a few are left, solving them alone is cheaper than a pass for all.
        if (running := state.status == Outcome.RUNNING).mean() <= 0.01:
            break
        state = select(running, drivers.evaluated(solver, problem, state), state)
    done = state.status == Outcome.CONVERGED
    if exact:
        moves = rows.sum(large_moves, objective.family, state.inner.direction)
        done &= (moves == 0) & state.metric.resolved
    else:
        used, limit = state.metric.diagonal, threshold(state)[done].max(initial=0)
        done &= rests_on_firm_rows(rows, objective, state.trial, used, limit)
    return state.trial.astype(float), done
