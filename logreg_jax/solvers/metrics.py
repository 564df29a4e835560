"""Curvature in the three forms that a solver can afford, each able to apply its inverse.

Every form is unchanged by a column's units, which is what makes the stopping rule free of them.
Each has the Hessian's `diagonal`; its `inflation`, Σ Hⱼⱼ·(H⁻¹)ⱼⱼ, which is how much collinearity
magnifies rounding; and whether it has `resolved` every direction above the rounding of the sums.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.factors import damped_inverse_factor
from logreg_jax.runtime.engines import AnyArray, dot, matmul, namespace, start_jax
from logreg_jax.solvers.objective import Objective


def _positive(diagonal: AnyArray) -> AnyArray:
    """A parameter with no curvature has no gradient either, so any scale will do."""
    return namespace(diagonal).where(diagonal > 0, diagonal, 1)


def inverse_root(
    matrix: AnyArray, ridge: AnyArray, free: AnyArray, eps: AnyArray
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """R with RᵀR ≈ (matrix + ridge)⁻¹ on the free entries; that diagonal; the damping it took."""
    xp, size = namespace(matrix), matrix.shape[-1]
    diagonal = matrix.diagonal(0, -2, -1) + ridge
    scale = xp.where(free & (diagonal != 0), _positive(diagonal) ** -0.5, 0)
    unit = xp.where(xp.eye(size, dtype=bool), 1, matrix * scale[..., None] * scale[..., None, :])
    root, damping = damped_inverse_factor(unit, xp.asarray(eps * (4 + size**0.5), matrix.dtype))
    return root * scale[..., None, :], diagonal, damping


def about_means(
    means: AnyArray, solve: Callable[[AnyArray], AnyArray], vector: AnyArray
) -> AnyArray:
    """Apply `solve` in coordinates where the intercepts are apart from the rest."""
    table = vector.reshape(means.shape)
    step = solve(table - means * table[..., :1, :])
    intercepts = step[..., :1, :] - (means * step).sum(axis=-2, keepdims=True)
    return namespace(step).concatenate([intercepts, step[..., 1:, :]], -2).reshape(vector.shape)


class Matrix(NamedTuple):
    """The whole Hessian."""

    root: AnyArray  # rootᵀ·root is its inverse
    diagonal: AnyArray
    inflation: AnyArray
    resolved: AnyArray

    @classmethod
    def build(cls, objective: Objective, theta: AnyArray, total: Any, eps: AnyArray) -> "Matrix":
        if objective.regularizer is not None:
            total = total + start_jax().hessian(objective.regularised)(theta)
        root, diagonal, damping = inverse_root(total, objective.penalty.ridge, objective.free, eps)
        inflation = (root**2).sum(axis=-2) * diagonal
        blind = (objective.free & (diagonal == 0)).any(axis=-1)
        resolved = (inflation.max(axis=-1) * damping < 0.1) & ~blind
        return cls(root, diagonal, inflation.sum(axis=-1), resolved)

    @classmethod
    def empty(cls, size: int, outputs: int, dtype: np.dtype) -> "Matrix":
        return cls(np.zeros((size, size), dtype), np.zeros(size, dtype), dtype.type(0), np.False_)

    def solve(self, vector: AnyArray) -> AnyArray:
        return matmul(self.root.mT, matmul(self.root, vector[..., None]))[..., 0]

    def hidden(self, objective: Objective, gradient: AnyArray) -> AnyArray:
        """The squared decrement that this form may have missed."""
        return 0.0


class Diagonal(NamedTuple):
    """The Hessian's diagonal, taken about the columns' means so that offsets do not matter."""

    means: AnyArray  # (p, k), zero in the intercept's row
    reciprocal: AnyArray  # (p, k): of that diagonal, and zero where a parameter is held
    cautious: AnyArray  # (p, k): the same for the flattest direction that could be hidden
    diagonal: AnyArray
    inflation: AnyArray
    resolved: AnyArray = np.True_

    @classmethod
    def build(cls, objective: Objective, theta: AnyArray, total: Any, eps: AnyArray) -> "Diagonal":
        xp, parts = namespace(total[0]), (*total, objective.penalty.ridge, objective.free)
        edge, squares, ridge, free = map(objective.layout.grid, parts)
        if objective.is_gauged:
            free = free.any(axis=-1, keepdims=True)
        slopes = np.arange(edge.shape[-2])[:, None] > 0
        means = xp.where(free & free[:1] & slopes, edge / _positive(edge[..., :1, :]), 0)
        centred = _positive(xp.maximum(squares - means * edge, 16 * eps * squares) + ridge)
        # Collinear columns hide flat directions from a diagonal. A ridge bounds how flat they
        # can be: this holds the true decrement within 100 tolerances. With none, allow for 1e-6.
        cautious = (free & slopes) / (1e4 * ridge + 1e-6 * centred)
        diagonal = total[1] + objective.penalty.ridge
        return cls(means, free / centred, cautious, diagonal, np.float32(diagonal.shape[-1]))

    @classmethod
    def empty(cls, size: int, outputs: int, dtype: np.dtype) -> "Diagonal":
        table = np.ones((size // outputs, outputs), dtype)
        return cls(table, table, table, table.ravel(), np.float32(0))

    def solve(self, vector: AnyArray) -> AnyArray:
        return about_means(self.means, lambda table: table * self.reciprocal, vector)

    def hidden(self, objective: Objective, gradient: AnyArray) -> AnyArray:
        table = gradient.reshape(self.means.shape)
        return ((table - self.means * table[..., :1, :]) ** 2 * self.cautious).sum(axis=(-2, -1))


class Kronecker(NamedTuple):
    """A multinomial Hessian as (curvature of the columns) ⊗ (covariance of the classes) + ridge,
    with the columns taken about each class's own mean."""

    means: AnyArray  # (p, k)
    columns: AnyArray  # (p, p) and (k, k): bases in which it is diagonal
    classes: AnyArray
    spectrum: AnyArray  # (p, k)
    diagonal: AnyArray
    inflation: AnyArray
    resolved: AnyArray = np.True_

    @classmethod
    def build(cls, objective: Objective, theta: AnyArray, total: Any, eps: AnyArray) -> "Kronecker":
        gram, edge, covariance = total
        xp, k, slopes = namespace(gram), len(covariance), np.arange(len(gram)) > 0
        free = objective.layout.table(objective.free).any(axis=1)
        ridge = objective.layout.table(objective.penalty.ridge)[:, 0]
        covariance = covariance / xp.trace(covariance)
        diagonal = xp.outer(xp.diag(gram), xp.diag(covariance)) + ridge[:, None]
        means = edge / _positive(edge[:1]) * free[0]
        within = gram - matmul(means, edge.T) * (slopes[:, None] | slopes[None])
        floor = xp.diag(gram) * 16 * eps / k
        # Moving all classes together changes nothing: give that direction an ordinary curvature.
        shares, classes = xp.linalg.eigh(covariance + 1 / k**2)
        root = inverse_root(within / k, ridge + floor, free, eps)[0]
        # In this basis within/k + ridge is the identity, so one rotation diagonalises both.
        stiffness, rotation = xp.linalg.eigh(xp.nan_to_num(matmul(root * ridge[None], root.T)))
        stiffness = xp.clip(stiffness, 0, 1)[:, None]
        spectrum = (1 - stiffness) * k * xp.maximum(shares, eps)[None] + stiffness
        columns = matmul(root.T, rotation)
        inflation = dot(diagonal.sum(axis=1), (columns**2).sum(axis=1))
        means = means * (free & slopes)[:, None]
        return cls(means, columns, classes, spectrum, diagonal.ravel(), inflation)

    @classmethod
    def empty(cls, size: int, outputs: int, dtype: np.dtype) -> "Kronecker":
        p = size // outputs
        shapes = (p, outputs), (p, p), (outputs, outputs), (p, outputs), size, ()
        return cls(*(np.ones(shape, dtype) for shape in shapes))

    def solve(self, vector: AnyArray) -> AnyArray:
        def solve_centred(table: AnyArray) -> AnyArray:
            rotated = matmul(matmul(self.columns.T, table), self.classes) / self.spectrum
            return matmul(self.columns, matmul(rotated, self.classes.T))

        return about_means(self.means, solve_centred, vector)

    def hidden(self, objective: Objective, gradient: AnyArray) -> AnyArray:
        return 0.0


Metric: TypeAlias = Matrix | Diagonal | Kronecker
# What each form is built from.
STATISTICS = {Matrix: sums.hessian, Diagonal: sums.hessian_border, Kronecker: sums.hessian_factors}
