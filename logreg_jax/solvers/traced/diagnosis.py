"""The status of a traced fit: whether its answer is an optimum, unique and finite."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, compute_bound
from logreg_jax.core.families import Binary, Family
from logreg_jax.core.layout import History
from logreg_jax.core.losses import squared_loss
from logreg_jax.runtime.engines import matmul
from logreg_jax.solvers.metrics import Matrix, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import MOST_TIGHTENINGS, TIGHTENING, drift, survives
from logreg_jax.solvers.state import Solver, State, outcome
from logreg_jax.solvers.traced.implicit import movable_part, newton_step
from logreg_jax.solvers.traced.loop import loop
from logreg_jax.status import Outcome

Carry = tuple[State, History | None, Array]


def run_to_verdict(
    solver: Solver, problem: Problem, state: State, history: History | None, is_likelihood: bool
) -> tuple[State, History | None]:
    """Run the solver, and again with a tighter tolerance while its answer is in doubt."""

    def attempt(carry: Carry) -> Carry:
        state, history, tightenings = carry
        state, history = loop(solver, problem, state, history, np.iinfo(np.int32).max)
        status = _verdict(problem, state, is_likelihood)
        again = (status == Outcome.POSSIBLY_SEPARATED) & (state.status == Outcome.CONVERGED)
        status = jnp.where(again & (tightenings < MOST_TIGHTENINGS), Outcome.RUNNING.value, status)
        return state._replace(status=status, tol=state.tol * TIGHTENING), history, tightenings + 1

    return jax.lax.while_loop(
        lambda carry: carry[0].status == Outcome.RUNNING, attempt, (state, history, jnp.int32(0))
    )[:2]


def _verdict(problem: Problem, state: State, is_likelihood: bool) -> Array:
    objective, status = problem.objective, state.status
    if not objective.family.smooth:  # its line search ends at a kink, which proves nothing
        return jnp.where(status == Outcome.STALLED, Outcome.MAX_STEPS.value, status)
    # A solver takes a matrix afresh before it stops, but may stop by an old diagonal.
    fresh = state.metric if problem.form is Matrix else problem.metric(state.point, 0)
    step = -fresh.solve(state.gradient)
    proved = jnp.asarray(True)  # of the squared loss, whose curvature is the same everywhere
    if objective.family != Binary(squared_loss):
        proved = survives(problem.rows, objective, state.point, step)
    fault = outcome()
    if objective.regularizer is None:
        fault = _diagnose(problem, state.trial, state.trial - state.point, is_likelihood)
    converged = status == Outcome.CONVERGED
    verdict = outcome(
        (converged & ~proved, Outcome.POSSIBLY_SEPARATED),
        (converged & _is_lost_in_rounding(objective, state.metric), Outcome.STALLED),
    )
    status = jnp.where(verdict == Outcome.RUNNING, status, verdict)
    settled = converged | (state.status == Outcome.STALLED)
    return jnp.where(settled & (fault != Outcome.RUNNING), fault, status)


def _is_lost_in_rounding(objective: Objective, metric: Metric) -> Array:
    """Whether a penalty is all that holds some direction, and is too weak for the dtype."""
    if not isinstance(metric, Matrix) or objective.regularizer is not None:
        return jnp.asarray(False)
    root = jax.vmap(lambda row: movable_part(objective, row))(metric.root)
    rounding = jnp.finfo(root.dtype).eps * (4 + len(root) ** 0.5)
    return matmul(root**2, metric.diagonal).max() * rounding > 0.2


def _is_regular(metric: Metric, free: Array) -> Array:
    return metric.resolved if isinstance(metric, Matrix) else (~free | (metric.diagonal > 0)).all()


@compute_bound
def _log_sizes(block: Block) -> tuple[Array, Array]:
    """For each column: the sum of the logarithms of its nonzero entries, and their number."""
    sizes = abs(block.X.values)  # type: ignore[attr-defined]
    present = (sizes > 0) & (block.weights[:, None] > 0)
    return jnp.log(jnp.where(present, sizes, 1)).sum(axis=0), present.sum(axis=0)


@compute_bound
def _extremes(block: Block, family: Family, usual: Array, direction: Array) -> Array:
    """The largest margin; and the largest gain and loss, each against its row's own size. Beside
    one huge value, all other margins would look like 0."""
    margins = sums.margins(block, family, direction).reshape(len(block.y), -1)
    margins = jnp.where(block.weights[:, None] > 0, margins, 0)
    sizes = abs(block.X.values) / usual[None]  # type: ignore[attr-defined]
    relative = margins / sizes.max(axis=1, initial=1, keepdims=True)
    mixed = block.y > 0 if block.y.ndim == 2 else (block.y != jnp.round(block.y))[:, None]
    losses = jnp.where(mixed, abs(relative), -relative)
    return jnp.array([margins.max(), relative.max(), losses.max()])


def _diagnose(problem: Problem, theta: Array, last_step: Array, is_likelihood: bool) -> Array:
    """Whether the unpenalised parameters have a unique finite optimum; RUNNING if they do."""
    rows, family = problem.rows, problem.objective.family
    bare = problem.objective.free & (problem.objective.penalty.ridge == 0)
    problem = replace(problem, objective=replace(problem.objective, free=bare))
    without_offset = replace(rows, vectors=rows.vectors._replace(offset=None))
    plain = replace(problem, rows=without_offset).metric(0 * theta, 0)
    aliased = ~_is_regular(plain, bare)
    if not is_likelihood:
        return outcome((aliased, Outcome.ALIASED))
    metric = problem.metric(theta, 0)
    step = newton_step(problem, theta, metric)
    # Newton's step may move only rows so far out in the tail that they hold no curvature.
    whole, moved, _ = rows.sum(drift, family, theta, step)
    steady = ((moved <= 1e-20 * whole) | ~bare).all() & jnp.isfinite(step).all()
    finite = steady & (_is_regular(metric, bare) | aliased)

    logs, present = rows.sum(_log_sizes)
    usual = jnp.exp(logs / jnp.maximum(present, 1))

    def separates(direction: Array) -> Array:
        margin, gain, loss = rows.reduce(jnp.maximum, _extremes, family, usual, direction)
        return (margin >= 0.5) & (loss <= jnp.finfo(theta.dtype).eps ** 0.4 * gain)

    return outcome(
        (
            ~finite & (separates(step) | separates(last_step * bare) | separates(theta * bare)),
            Outcome.SEPARATED,
        ),
        (~finite, Outcome.POSSIBLY_SEPARATED),
        (aliased, Outcome.ALIASED),
    )
