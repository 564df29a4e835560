"""The one check of an optimum, for every driver.

A solver stops when gᵀH⁻¹g is small, which proves nothing if H is far too large. That happens when
H was taken on other rows, or rests on a row with a huge value that lies far out in the tail, whose
curvature the next step would wipe out. So H must be backed by firm rows: those that no step within
the tolerance can move, or that a step by fresh curvature is seen not to move.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, weighted
from logreg_jax.core.families import Family
from logreg_jax.rows import Rows
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.state import tolerated_decrement
from logreg_jax.status import Outcome

TIGHTENING, MOST_TIGHTENINGS = 1e-3, 5
# How many times too large curvature may be, as that of a sample or of an earlier step often is.
SLACK = 16


def firm_curvature(block: Block, family: Family, theta: AnyArray, limit: AnyArray) -> AnyArray:
    """The Hessian's diagonal (P,) over the rows that a decrement of `limit` moves by under 0.1."""
    h = sums.curvatures(block, family, theta)
    return sums.pull(block.X.squared(), family, h * (h > 100 * limit))


def drift(block: Block, family: Family, theta: AnyArray, step: AnyArray) -> tuple[AnyArray, ...]:
    """The Hessian's diagonal (P,); the part of it in rows that `step` moves by ½ or more; and about
    how much of it `step` changes."""
    h, squares = sums.curvatures(block, family, theta), block.X.squared()
    moves = abs(sums.margins(block, family, step))
    parts = h, h * (moves >= 0.5), h * moves.clip(max=1)
    return tuple(sums.pull(squares, family, part) for part in parts)


def large_moves(block: Block, family: Family, steps: AnyArray) -> AnyArray:
    """For each fit of a batch: how many margins of rows that count its step moves by ½ or more."""
    moved = weighted(abs(sums.margins(block, family, steps)) >= 0.5, block.weights > 0)
    return moved.reshape(*block.weights.shape, -1).sum(axis=(0, 2)).astype(steps.dtype)


def is_backed(objective: Objective, used: np.ndarray, firm: np.ndarray) -> np.ndarray:
    """Whether the diagonal that a solver `used`, (P,) or (fits, P), is neither empty nor inflated.
    It is NaN where none was needed."""
    firm = firm + objective.penalty.ridge
    honest = (used <= SLACK * firm) & ((used > 0) | (firm == 0))
    return (honest | ~objective.free | np.isnan(used)).all(axis=-1)


def rests_on_firm_rows(
    rows: Rows, objective: Objective, theta: np.ndarray, used: np.ndarray, limit: float
) -> np.ndarray:
    """The quick test, for one θ or a batch. A thin sample of the rows nearly always settles it."""
    for stride in dict.fromkeys([min(rows.longest_stride, 16), 1]):
        firm = stride * rows.sum(
            firm_curvature, objective.family, theta, np.float64(limit), stride=stride
        )
        if (backed := is_backed(objective, used, firm)).all():
            break
    return backed


def survives(rows: Any, objective: Objective, theta: AnyArray, fresh_step: AnyArray) -> AnyArray:
    """The thorough test, which can be traced: the curvature at `theta` outlasts its own step."""
    whole, moved, _ = rows.sum(drift, objective.family, theta, 2 * fresh_step)
    return ((moved <= (whole + objective.penalty.ridge) / 2) | ~objective.free).all()


def prove(
    rows: Rows,
    objective: Objective,
    settings: Settings,
    solve: Callable[[Settings, Minimum | None], Minimum],
) -> Minimum:
    """`solve`, and go on until its answer is proved. Given its last answer, `solve` must start from
    there with fresh curvature."""
    found, tol = solve(settings, None), settings.tolerance(rows)
    if found.status != Outcome.CONVERGED:
        return found
    limit = tolerated_decrement(tol, found.value, found.value)
    if rests_on_firm_rows(rows, objective, found.theta, found.curvature, limit):
        return found
    for _ in range(2 * MOST_TIGHTENINGS):
        further = solve(replace(settings.within(np.inf, found.steps), tol=tol), found)
        found = further.after(found)
        if found.status != Outcome.CONVERGED:
            return found
        if further.steps == 0:
            start, step = found.theta - found.last_step, found.last_step
            if survives(rows, objective, start, step):
                return found
            tol *= TIGHTENING
    return found._replace(status=Outcome.STALLED)


def minimise_ridge(
    rows: Rows, objective: Objective, start: np.ndarray, settings: Settings, warm: bool = False
) -> Minimum:
    def solve(settings: Settings, last: Minimum | None) -> Minimum:
        if last is None:
            return minimise(rows, objective, start, settings, warm=warm)
        return minimise(rows, objective, last.theta, replace(settings, exact=True), warm=True)

    return prove(rows, objective, settings, solve)
