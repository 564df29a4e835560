"""Find the columns that are linear combinations of earlier ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core.factors import inverse_factor


class Rank(NamedTuple):
    independent: np.ndarray  # (P,) of bool
    null_space: np.ndarray  # (P, aliased): one dependence for each column left out


def rounding_level(dtype: np.dtype) -> float:
    """The eigenvalue of a unit-diagonal Gram matrix that cannot be told from zero."""
    return float(np.finfo(dtype).eps) * (100 if dtype == np.float64 else 10)


def inverse_root(matrix: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, float]:
    """R (P, P) with RᵀR = matrix⁻¹ on the free entries, and how far from singular the matrix is:
    a lower bound on its least eigenvalue at unit diagonal, or zero."""
    root = np.zeros(matrix.shape)
    block: Any = (slice(None),) * 2 if free.all() else np.ix_(free, free)
    if not free.any():
        return root, 1.0
    part = matrix[block]
    try:
        inverse = inverse_factor(part)
    except np.linalg.LinAlgError:
        return root, 0.0
    inflation = float(np.sum((inverse * np.sqrt(part.diagonal())) ** 2))
    if not inflation < np.inf:
        return root, 0.0
    root[block] = inverse
    return root, 1 / inflation


def remainders(
    gram: np.ndarray, free: np.ndarray, keep: Callable[[int, np.ndarray, float, float], bool]
) -> None:
    """Regress each free column on the earlier ones that were kept.

    `keep` is given its position, the combination of columns (P,) that is its remainder, that
    remainder's sum of squares, and the size of the terms in that sum, with which rounding grows.
    """
    size, kept = len(gram), 0
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    unit = gram / scale / scale[:, None]
    # Row i combines the columns kept so far into the i-th of an orthonormal set.
    basis = np.zeros((size, size))
    for j in np.flatnonzero(free):
        earlier = basis[:kept, :j]
        overlap = earlier @ unit[j, :j]
        residual = np.zeros(size)
        residual[:j], residual[j] = -overlap @ earlier, 1
        left, square = unit[j, j] - overlap @ overlap, gram[j, j]
        if keep(int(j), residual * scale[j] / scale, left * square, residual @ residual * square):
            basis[kept], kept = residual / np.sqrt(left), kept + 1


def rank(gram: np.ndarray, free: np.ndarray, dtype: np.dtype) -> Rank:
    """The free columns that the Gram matrix alone can tell from the earlier ones."""
    level, independent, dependences = rounding_level(dtype), free.copy(), []

    def keep(j: int, combination: np.ndarray, left: float, size: float) -> bool:
        independent[j] = left > level * size
        if not independent[j]:
            terms = abs(combination) * np.sqrt(gram.diagonal())
            dependences.append(np.where(terms < level**0.5 * terms.max(), 0, combination))
        return bool(independent[j])

    if inverse_root(gram, free)[1] <= level:
        remainders(gram, free, keep)
    return Rank(independent, np.array(dependences).reshape(-1, len(gram)).T)
