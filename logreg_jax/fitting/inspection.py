"""The last look at an unpenalised fit: its exact Newton step, and the proof that it is finite.

If the Newton step changes no margin by 1 or more, the residuals less that step's effect keep their
signs and are orthogonal to X, so no direction separates the rows. The test uses ½. Rows that
the step does move are set aside if they hold no curvature: the others then pin the optimum down.
"""

from typing import NamedTuple

import numpy as np

from logreg_jax.core import sums
from logreg_jax.fitting.aliasing import inverse_root, rounding_level
from logreg_jax.fitting.conditioning import roundings
from logreg_jax.rows import Rows
from logreg_jax.solvers.metrics import Diagonal, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import drift


class Inspection(NamedTuple):
    value: float
    step: np.ndarray
    decrement: float
    root: np.ndarray | None  # rootᵀ·root is the inverse Hessian
    # The step is only trusted while the Hessian is well clear of singular.
    regular: bool
    finite: bool
    # Whether the Hessian has the digits for standard errors, and no column is lost in rounding.
    precise: bool = True
    # Whether the step leaves the Hessian as it is, so that `root` also holds at its end.
    steady: bool = True


def inspect(rows: Rows, objective: Objective, theta: np.ndarray) -> Inspection:
    value, gradient, hessian, sizes = rows.sum(sums.second_order_and_sizes, objective.family, theta)
    root, clearance = inverse_root(hessian.astype(np.float64, copy=False), objective.free)
    step = -(root @ gradient) @ root
    regular = clearance > 10 * rounding_level(rows.dtype)
    variances, k = (root**2).sum(axis=0), objective.family.outputs
    finite = steady = regular
    # At a regular optimum the step is so short that a crude bound spares a pass over the rows.
    short = (sizes**0.25 @ abs(objective.family.layout.table(step))).max() < 1e-3
    if regular and not short:
        whole, moved, changed = rows.sum(drift, objective.family, theta, step)
        finite = np.sqrt(moved * variances).sum() < 0.01  # bounds the moved rows' leverage
        steady = (changed <= max(1e-4, 1e4 * np.finfo(rows.dtype).eps) * whole).all()
    edge, squares = hessian[::k, ::k][0], hessian.diagonal()[::k]
    blur = roundings(rows, edge, squares) ** 2 @ variances.reshape(-1, k).max(axis=1)
    precise = clearance > float(np.finfo(rows.dtype).eps) ** 0.55 and blur < 0.01
    found = float(value), step, float(-gradient @ step), root if clearance else None
    return Inspection(*found, regular, bool(finite), bool(precise), bool(steady))


def inspect_without_matrix(
    rows: Rows, objective: Objective, theta: np.ndarray, metric: Metric | None
) -> Inspection:
    """The same by conjugate gradients, preconditioned by the solver's last `metric`."""
    from scipy.sparse.linalg import LinearOperator, cg

    family, free, shape = objective.family, objective.free, (len(theta), len(theta))
    metric = metric or Problem(rows, objective, Diagonal).metric(theta, 0)

    def times_hessian(vector: np.ndarray) -> np.ndarray:
        return free * rows.sum(sums.hessian_product, family, theta, free * vector)

    def solve(target: np.ndarray) -> tuple[np.ndarray, bool]:
        # In units of each parameter's own curvature, so that the residual weighs them alike.
        hessian = LinearOperator(shape, lambda v: times_hessian(v / scale) / scale, dtype=float)
        inverse = LinearOperator(
            shape,
            lambda v: free * scale * metric.solve(v * scale),
            dtype=float,
        )
        accuracy = max(1e-7, 100 * float(np.finfo(rows.dtype).eps))
        solution, failed = cg(hessian, target / scale, rtol=accuracy, maxiter=500, M=inverse)
        return solution / scale, not failed

    value, gradient = rows.sum(sums.loss_and_gradient, family, theta)
    diagonal = rows.sum(sums.hessian_border, family, theta)[1].ravel()
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    step, solved = solve(-gradient * free)
    # A singular Hessian loses part of a random vector, and cannot give it back.
    probe = free * np.random.default_rng(0).choice([-1.0, 1.0], len(theta)) / scale
    regular = solved and abs((solve(times_hessian(probe))[0] - probe) * scale).max() < 0.01
    moved = rows.sum(drift, family, theta, step)[1]
    finite = regular and bool((moved <= 1e-12 * diagonal).all())
    return Inspection(float(value), step, float(-gradient @ step), None, regular, finite)
