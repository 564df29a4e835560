"""Fits of different labels on one X. Their Hessians are all much like the Gram matrix of X, so one
factorisation serves them all, and a step for all is two matrix products."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, Statistic
from logreg_jax.core.families import Family
from logreg_jax.rows import Rows
from logreg_jax.runtime.engines import AnyArray, select, tree_map
from logreg_jax.solvers import drivers
from logreg_jax.solvers.metrics import Diagonal, about_means, inverse_root
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import rests_on_firm_rows
from logreg_jax.solvers.quasi_newton import QuasiNewton
from logreg_jax.solvers.state import initial_state, threshold
from logreg_jax.status import Outcome

SOLVER = QuasiNewton(refresh_cost=30.0)
# Past this many, a fit is better off alone, where it takes its own Hessian.
MOST_STEPS = 100


class Shape(NamedTuple):
    """The Gram matrix and the ridge, in a basis in which both are diagonal."""

    basis: np.ndarray  # (p, p)
    stiffness: np.ndarray  # (p,): the ridge's diagonal there; the Gram matrix has the rest of 1
    units: np.ndarray  # (p,): that ridge
    squares: np.ndarray  # (p,): the Gram matrix's own diagonal

    @classmethod
    def of(cls, rows: Rows, unit: Objective, fits: int) -> "Shape | None":
        """For ridges that are about multiples of `unit`'s. None if it would not pay."""
        dear = rows.d > MOST_MATRIX_PARAMETERS or rows.d**2 > max(40 * rows.n * fits, 1 << 18)
        if rows.is_sparse or dear:
            return None
        gram, eps = rows.sum(sums.gram).astype(float), float(np.finfo(rows.dtype).eps)
        if not np.isfinite(gram).all():
            return None
        squares, ridge = gram.diagonal().copy(), unit.penalty.ridge.astype(float)
        if unit.free[0]:
            gram -= np.outer(gram[0], gram[0]) / gram[0, 0]
            gram[0, 0] = squares[0]
        root = inverse_root(gram, ridge + 16 * eps * squares, unit.free, eps)[0]
        stiffness, rotation = np.linalg.eigh(root * ridge @ root.T)
        return cls(root.T @ rotation, stiffness.clip(0, 1), ridge, squares)

    def scaled(self, objective: Objective, edge: np.ndarray) -> "Scaled":
        """For fits whose Hessians have these intercept rows (fits, p)."""
        ridge, mean = objective.penalty.ridge, edge[:, :1] / self.squares[0]
        strength = ridge.sum(axis=1, keepdims=True) / max(self.units.sum(), 1e-300)
        firm = strength * self.stiffness
        spectrum = mean * np.maximum(1 - self.stiffness, 1e-14) + firm
        means = edge / edge[:, :1] * objective.free[0]
        means[:, 0] = 0
        # As in `Diagonal`: a fit may be far flatter than this in some direction, but for its ridge.
        cautious = (ridge.any(axis=1, keepdims=True) <= (firm > 1e-14)) / (
            1e4 * firm + 1e-6 * spectrum
        )
        parts = means[..., None], self.basis, 1 / spectrum, cautious, mean * self.squares + ridge
        return Scaled._make([*(p.astype(edge.dtype, copy=False) for p in parts), edge.shape[1]])


class Scaled(NamedTuple):
    """Each fit's Hessian as a multiple of the Gram matrix, about the fit's own means, + ridge."""

    means: np.ndarray  # (fits, p, 1)
    basis: np.ndarray
    reciprocal: np.ndarray  # (fits, p)
    cautious: np.ndarray
    diagonal: np.ndarray
    inflation: int

    def solve(self, vector: np.ndarray) -> np.ndarray:
        def solve_centred(table: np.ndarray) -> np.ndarray:
            return (table[..., 0] @ self.basis * self.reciprocal @ self.basis.T)[..., None]

        return about_means(self.means, solve_centred, vector)

    def hidden(self, objective: Objective, gradient: np.ndarray) -> np.ndarray:
        centred = gradient - self.means[..., 0] * gradient[:, :1]
        return ((centred @ self.basis) ** 2 * self.cautious).sum(axis=1)


def intercept_rows(block: Block, family: Family, thetas: AnyArray) -> AnyArray:
    return sums.pull(block.X, family, sums.curvatures(block, family, thetas))


@dataclass(frozen=True)
class _Some:
    """Rows that are summed only for some fits of a batch, and give zeros for the others."""

    rows: Rows
    chosen: np.ndarray

    @classmethod
    def of(cls, rows: Rows, chosen: np.ndarray) -> "_Some":
        y, _, _, copies = rows.vectors
        # Each fit's labels stay together in memory, as its logits are.
        own = y[..., 0].T[chosen].T[..., None], copies.T[chosen].T
        return cls(rows.replace(y=own[0], copies=own[1]), chosen)

    def sum(self, statistic: Statistic, family: Family, thetas: np.ndarray, stride: int = 1) -> Any:
        def spread(part: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(thetas), *part.shape[1:]), part.dtype)
            whole[self.chosen] = part
            return whole

        return tree_map(spread, self.rows.sum(statistic, family, thetas[self.chosen]))


def solve_alike(
    rows: Rows, objective: Objective, thetas: np.ndarray, shape: Shape | None, tol: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each fit has its labels and copies in `rows.vectors`, its row of the ridge, and a start.
    Returns their θs, values and steps, and which have converged."""
    problem = Problem(_Some(rows, np.ones(len(thetas), bool)), objective, Diagonal)

    def measured(points: np.ndarray) -> Any:
        if shape is None:
            return problem.metric(points, 0)
        return shape.scaled(objective, problem.rows.sum(intercept_rows, objective.family, points))

    state = initial_state(SOLVER, problem, thetas, tol, MOST_STEPS, measured(thetas))
    while (running := state.status == Outcome.RUNNING).any():
        # On JAX each number of fits is compiled, so there the batch shrinks only once.
        share = running.sum() / problem.rows.chosen.sum()
        if share <= (0.85 if rows.machine.engine == "numpy" else 0.125 * problem.rows.chosen.all()):
            problem = replace(problem, rows=_Some.of(rows, running))
        state = select(running, drivers.evaluated(SOLVER, problem, state), state)
        running = state.status == Outcome.RUNNING
        if state.wants_curvature[running].sum() > running.sum() / 4:
            fresh = drivers.recurve(SOLVER, objective, state, measured(state.point))
            state = select(running, fresh, state)
    done = state.status == Outcome.CONVERGED
    used = np.where(done[:, None], state.metric.diagonal, np.nan)
    done &= rests_on_firm_rows(
        rows, objective, state.trial, used, threshold(state)[done].max(initial=0)
    )
    return state.trial, state.value - state.decrement / 2, state.steps, done
