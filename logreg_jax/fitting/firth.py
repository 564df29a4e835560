"""Firth's bias-reduced fit: maximise loglik + ½·log det(XᵀWX), which is finite on any data."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, compute_bound
from logreg_jax.core.families import Binary
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.conditioning import on_sound_columns
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.inspection import inspect
from logreg_jax.rows import Rows
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.solvers.minimise import Minimum, Settings, minimise, solve_problem
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import QuasiNewton
from logreg_jax.status import Outcome


@compute_bound
def _log_det_gradient(block: Block, theta: AnyArray, root: AnyArray) -> AnyArray:
    """∂ log det H = Σ (xᵢᵀH⁻¹xᵢ)·∂(wᵢ·curvatureᵢ)."""
    terms, variances = sums.terms_at(block, Binary(), theta), sums.squared_norms(block, root.T)
    return block.X.transpose_dot(terms.variance * terms.variance_rate * variances * block.weights)


@dataclass(frozen=True)
class FirthProblem(Problem):
    """The likelihood's Hessian preconditions the solver; L-BFGS learns the penalty's."""

    identified: Any = None  # the determinant is over these, even while a profile holds one

    def loss_and_gradient(self, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
        loss, gradient, hessian = self.rows.sum(sums.second_order, Binary(), theta)
        root, clearance = inverse_root(hessian.astype(np.float64), self.identified)
        if clearance == 0:
            return theta.dtype.type(np.inf), gradient
        slope = self.rows.sum(_log_det_gradient, theta, root)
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
    return on_sound_columns(rows, objective, start, partial(_climb, settings=settings))


def _climb(rows: Rows, objective: Objective, start: np.ndarray, settings: Settings) -> Estimate:
    # The objective is not convex: a row of high leverage makes a second mode. So it is climbed from
    # near the likelihood's maximum, and unless rows abound, from `start` too.
    rough = minimise(rows, objective, start, Settings(tol=0.003, max_steps=40))
    starts = (
        [rough.theta]
        if rough.steps < 8 and rows.n_total > 500 * len(start)
        else [start, rough.theta]
    )
    found = [minimise_firth(rows, objective, theta, settings, objective.free) for theta in starts]
    best = min(found, key=lambda minimum: (minimum.status, round(minimum.value, 6)))
    best = next((minimum for minimum in found if minimum.status == Outcome.STOPPED), best)
    look = inspect(rows, objective, best.theta)
    return replace(Estimate.of(rows, objective, best), loss=look.value, root=look.root)
