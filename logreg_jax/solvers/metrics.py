"""Curvature in the three forms that a solver can afford, each able to apply its inverse.

Every form is unchanged by a column's units, which is what makes the stopping rule free of them.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from logreg_jax.core import sums
from logreg_jax.core.blocks import AnyArray, matmul
from logreg_jax.solvers.objective import Objective

MOST_FOR_ELIMINATION = 320


def _positive(diagonal: AnyArray) -> AnyArray:
    """A parameter with no curvature has no gradient either, so any scale will do."""
    return jnp.where(diagonal > 0, diagonal, 1)


def _inverse_root(matrix: AnyArray, free: AnyArray, eps: AnyArray) -> tuple[AnyArray, AnyArray]:
    """R with RᵀR ≈ matrix⁻¹ on the free entries, and the damping that its factorisation took."""
    free = free & (jnp.diag(matrix) != 0)
    scale = _positive(jnp.diag(matrix)) ** -0.5
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    unit = jnp.where(free[:, None] & free[None], matrix * scale[:, None] * scale[None], identity)

    least = jnp.asarray(eps * (4 + len(matrix) ** 0.5), matrix.dtype)
    factorise = _by_elimination if len(matrix) <= MOST_FOR_ELIMINATION else _by_cholesky
    root, damping = factorise(unit, identity, least)
    return root * (scale * free)[None], damping


def _by_elimination(
    unit: AnyArray, identity: AnyArray, damping: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Reduce [A | I] to [Lᵀ | L⁻¹]. LAPACK would leave threads spinning through the next pass."""
    size = len(unit)
    panel = min(size, 16)
    padded = -(-size // panel) * panel

    def reduce_panel(number: AnyArray, table: AnyArray) -> AnyArray:
        first = number * panel

        def eliminate(j: AnyArray, rows: AnyArray) -> AnyArray:
            row = lax.dynamic_index_in_dim(rows, j, keepdims=False)
            own = lax.dynamic_slice_in_dim(row, first, panel)
            pivot = jnp.maximum(jnp.abs(lax.dynamic_index_in_dim(own, j, keepdims=False)), damping)
            index = jnp.arange(panel)[:, None]
            below = rows - (index > j) * own[:, None] * row[None] / pivot
            return jnp.where(index == j, row[None] * pivot**-0.5, below)

        rows = lax.fori_loop(0, panel, eliminate, lax.dynamic_slice_in_dim(table, first, panel))
        if panel == padded:
            return rows
        later = rows[:, :padded] * (jnp.arange(padded) >= first + panel)[None]
        return lax.dynamic_update_slice_in_dim(table - matmul(later.T, rows), rows, first, axis=0)

    ones = jnp.eye(padded, dtype=unit.dtype)
    table = jnp.hstack([ones.at[:size, :size].set(unit + damping * identity), ones])
    table = lax.fori_loop(0, padded // panel, reduce_panel, table)
    return table[:size, padded : padded + size], damping


@jax.custom_batching.sequential_vmap  # two batched LAPACK calls at once can deadlock jaxlib
def _by_cholesky(unit: AnyArray, identity: AnyArray, least: AnyArray) -> tuple[AnyArray, AnyArray]:
    def attempt(last: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        damping = 32 * last[1]
        return lax.linalg.cholesky(unit + damping * identity, symmetrize_input=False), damping

    factor, damping = lax.while_loop(
        lambda last: jnp.isnan(last[0][-1, -1]) & (last[1] < 1e6),
        attempt,
        (jnp.full_like(unit, jnp.nan), least / 32),
    )
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True), damping


def _about_means(means: AnyArray, solve: Any, vectors: AnyArray) -> AnyArray:
    """Apply `solve` to each vector in coordinates where the intercepts are apart from the rest."""

    def one(vector: AnyArray) -> AnyArray:
        table = vector.reshape(means.shape)
        step = solve(table - means * table[:1])
        return step.at[0].add(-(means * step).sum(axis=0)).ravel()

    return jnp.stack([one(vector) for vector in vectors])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Matrix:
    """The whole Hessian."""

    root: AnyArray  # rootᵀ·root is its inverse
    diagonal: AnyArray
    # Σ Hⱼⱼ·(H⁻¹)ⱼⱼ: how much collinearity magnifies rounding.
    inflation: AnyArray
    # Whether every direction's curvature is well above the rounding of the sums.
    resolved: AnyArray

    statistic = staticmethod(sums.hessian)

    @classmethod
    def build(cls, objective: Objective, theta: AnyArray, total: Any, eps: AnyArray) -> "Matrix":
        if objective.regularizer is None:
            hessian = total + jnp.diag(objective.ridge)
        else:
            hessian = total + jax.hessian(objective.penalty)(theta)
        root, damping = _inverse_root(hessian, objective.free, eps)
        diagonal = jnp.diag(hessian)
        inflation = (root**2).sum(axis=0) * diagonal
        blind = (objective.free & (diagonal == 0)).any()
        return cls(root, diagonal, inflation.sum(), (inflation.max() * damping < 0.1) & ~blind)

    @classmethod
    def empty(cls, size: int, outputs: int, dtype: Any) -> "Matrix":
        return cls(np.zeros((size, size), dtype), np.zeros(size, dtype), dtype.type(0), np.False_)

    def solve(self, vectors: AnyArray) -> AnyArray:
        """H⁻¹ applied to each row of `vectors` (m, P)."""
        return matmul(matmul(vectors, self.root.T), self.root)

    def hidden(self, objective: Objective, gradient: AnyArray) -> AnyArray:
        """The squared decrement that this form may have missed."""
        return 0.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Diagonal:
    """The Hessian's diagonal, taken about the columns' means so that offsets do not matter."""

    means: AnyArray  # (p, k), zero in the intercept's row
    centred: AnyArray  # (p, k), infinite where a parameter is held
    diagonal: AnyArray

    statistic = staticmethod(sums.hessian_border)

    @classmethod
    def build(cls, objective: Objective, theta: AnyArray, total: Any, eps: AnyArray) -> "Diagonal":
        edge, squares, ridge, free = (
            part.reshape(-1, objective.family.outputs)
            for part in (*total, objective.ridge, objective.free)
        )
        if objective.lasso is None and objective.regularizer is None:
            free = jnp.broadcast_to(free.any(axis=1, keepdims=True), free.shape)  # see `gauged`
        means = jnp.where(free & free[:1], edge / _positive(edge[:1]), 0).at[0].set(0)
        centred = jnp.maximum(squares - means * edge, 16 * eps * squares) + ridge
        return cls(means, jnp.where(free, _positive(centred), jnp.inf), (squares + ridge).ravel())

    @classmethod
    def empty(cls, size: int, outputs: int, dtype: Any) -> "Diagonal":
        table = np.ones((size // outputs, outputs), dtype)
        return cls(table, table, table.ravel())

    @property
    def inflation(self) -> int:
        return len(self.diagonal)

    def solve(self, vectors: AnyArray) -> AnyArray:
        return _about_means(self.means, lambda table: table / self.centred, vectors)

    def hidden(self, objective: Objective, gradient: AnyArray) -> AnyArray:
        # Collinear columns hide flat directions from a diagonal. A ridge bounds how flat they
        # can be: this holds the true decrement within 100 tolerances. With none, allow for 1e-6.
        table = gradient.reshape(self.means.shape)
        slopes = (table - self.means * table[:1])[1:]
        ridge = objective.ridge.reshape(self.means.shape)
        return jnp.sum(slopes**2 / (1e4 * ridge + 1e-6 * self.centred)[1:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kronecker:
    """A multinomial Hessian as (curvature of the columns) ⊗ (covariance of the classes) + ridge,
    with the columns taken about each class's own mean."""

    means: AnyArray  # (p, k)
    columns: AnyArray  # (p, p) and (k, k): bases in which it is diagonal
    classes: AnyArray
    spectrum: AnyArray  # (p, k)
    diagonal: AnyArray

    statistic = staticmethod(sums.hessian_factors)

    @classmethod
    def build(cls, objective: Objective, theta: AnyArray, total: Any, eps: AnyArray) -> "Kronecker":
        gram, edge, covariance = total
        k, free = len(covariance), objective.family.table(objective.free).any(axis=1)
        ridge = objective.family.table(objective.ridge)[:, 0]
        covariance = covariance / jnp.trace(covariance)
        diagonal = jnp.outer(jnp.diag(gram), jnp.diag(covariance)) + ridge[:, None]
        means = edge / _positive(edge[:1]) * free[0]
        within = (gram - matmul(means, edge.T)).at[0, 0].set(gram[0, 0])
        within += jnp.diag(jnp.diag(gram)) * 16 * eps
        # Moving all classes together changes nothing: give that direction an ordinary curvature.
        shares, classes = jnp.linalg.eigh(covariance + 1 / k**2)
        root, _ = _inverse_root(within / k + jnp.diag(ridge), free, eps)
        # In this basis within/k + ridge is the identity, so one rotation diagonalises both.
        stiffness, rotation = jnp.linalg.eigh(matmul(root * ridge[None], root.T))
        stiffness = jnp.clip(stiffness, 0, 1)[:, None]
        spectrum = (1 - stiffness) * k * jnp.maximum(shares, eps)[None] + stiffness
        means = (means * free[:, None]).at[0].set(0)
        return cls(means, matmul(root.T, rotation), classes, spectrum, diagonal.ravel())

    @classmethod
    def empty(cls, size: int, outputs: int, dtype: Any) -> "Kronecker":
        p = size // outputs
        shapes = (p, outputs), (p, p), (outputs, outputs), (p, outputs), size
        return cls(*(np.ones(shape, dtype) for shape in shapes))

    @property
    def inflation(self) -> AnyArray:
        return jnp.sum(self.diagonal * jnp.repeat((self.columns**2).sum(axis=1), len(self.classes)))

    def solve(self, vectors: AnyArray) -> AnyArray:
        def solve_centred(table: AnyArray) -> AnyArray:
            rotated = matmul(matmul(self.columns.T, table), self.classes) / self.spectrum
            return matmul(self.columns, matmul(rotated, self.classes.T))

        return _about_means(self.means, solve_centred, vectors)

    def hidden(self, objective: Objective, gradient: AnyArray) -> AnyArray:
        return 0.0


Metric: TypeAlias = Matrix | Diagonal | Kronecker
