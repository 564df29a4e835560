"""Firth's bias-reduced fit: maximise loglik + ½·log det(XᵀWX), which is finite on any data."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import AnyArray, Block, compute_bound
from logreg_jax.core.families import Binary
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.inspection import inspect
from logreg_jax.fitting.unpenalised import Estimate, on_sound_columns
from logreg_jax.rows import Rows
from logreg_jax.runtime.compiling import compiled
from logreg_jax.solvers.minimise import Minimum, Settings, minimise, solve_problem
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import QuasiNewton


@compiled
def _log_det_slopes(z: AnyArray, y: AnyArray, variances: AnyArray) -> AnyArray:
    return jax.grad(lambda z: (Binary().curvatures(z, y) * variances).sum())(z)


@compute_bound
def _log_det_gradient(block: Block, theta: AnyArray, root: AnyArray) -> AnyArray:
    """∂ log det H = Σ (xᵢᵀH⁻¹xᵢ)·∂(wᵢ·curvatureᵢ)."""
    variances = sums.squared_norms(block, root.T) * block.weights
    z = sums.logits(block, Binary(), theta)
    return block.X.transpose_dot(_log_det_slopes(z, block.y, variances))


@dataclass(frozen=True)
class FirthProblem(Problem):
    """The likelihood's Hessian preconditions the solver; L-BFGS learns the penalty's."""

    identified: Any = None  # the determinant is over these, even while a profile holds one

    def loss_and_gradient(self, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
        loss, gradient, hessian = self.rows.sum(sums.second_order, Binary(), theta)
        root, clearance = inverse_root(hessian.astype(np.float64), self.identified)
        if clearance == 0:
            return theta.dtype.type(np.inf), gradient
        slope = self.rows.sum(_log_det_gradient, theta, root.astype(theta.dtype))
        half_log_det = -np.log(root.diagonal()[self.identified]).sum()
        return theta.dtype.type(loss - half_log_det), gradient - slope / 2


def minimise_firth(
    rows: Rows, objective: Objective, start: np.ndarray, settings: Settings, identified: np.ndarray
) -> Minimum:
    # It converges only linearly, so the free last step gains little: ask for more instead.
    settings = replace(settings, tol=settings.tolerance(rows) * 1e-3)
    problem = FirthProblem(rows, objective, identified=identified)
    return solve_problem(
        QuasiNewton(refresh_cost=12.0), problem, start.astype(rows.dtype), settings
    )


def firth(rows: Rows, objective: Objective, start: np.ndarray, settings: Settings) -> Estimate:
    return on_sound_columns(rows, objective, start, settings, _climb)


def _climb(rows: Rows, objective: Objective, start: np.ndarray, settings: Settings) -> Estimate:
    free, aliased = objective.free, np.zeros(len(start), bool)
    # The objective is not convex: a row of high leverage makes a second mode. So it is climbed from
    # near the likelihood's maximum, and unless rows abound, from `start` too.
    rough = minimise(rows, objective, start, Settings(tol=0.003, max_steps=40))
    starts = (
        [rough.theta]
        if rough.steps < 8 and rows.n_total > 500 * len(start)
        else [start, rough.theta]
    )
    runs = [replace(settings, history=None if settings.history is None else []) for _ in starts]
    found = [minimise_firth(rows, objective, *run, free) for run in zip(starts, runs, strict=True)]
    best = min(range(len(runs)), key=lambda i: (found[i].status, round(found[i].value, 6)))
    minimum = found[best]
    if settings.history is not None:
        settings.history.extend(runs[best].history or [])
    look = inspect(rows, objective, minimum.theta)
    theta = minimum.theta.astype(np.float64)
    return Estimate(
        theta, look.value, minimum.status, minimum.steps, rows, free, aliased, look.root
    )
