"""A scipy.sparse matrix. SciPy does the products, which it does faster than XLA on a CPU."""

import copy
from typing import Any

import numpy as np
import scipy.sparse

from logreg_jax.core.blocks import Statistic, is_quadratic
from logreg_jax.rows.arrays import ArrayRows
from logreg_jax.runtime.engines import AnyArray, lazy, start_jax
from logreg_jax.runtime.machine import Tiling
from logreg_jax.runtime.matrices import centred

# Long, since each one's gradient is a dense vector.
RUN_ROWS = 1 << 17


class Sparse:
    """An `Operator` over a CSR matrix that is already centred. Its logits go to the engine `xp`."""

    def __init__(self, values: Any, xp: Any) -> None:
        self._values, self._xp = values, xp

    @lazy
    def _transposed(self) -> Any:
        return self._values.T

    @lazy
    def _columns(self) -> Any:
        return self._transposed.tocsr()

    def dot(self, theta: np.ndarray) -> AnyArray:
        return self._xp.asarray(self._values @ theta[1:] + theta[0], theta.dtype)

    def transpose_dot(self, r: AnyArray) -> np.ndarray:
        r = np.asarray(r, np.float64)
        return np.concatenate([r.sum(axis=0)[None], self._transposed @ r])

    def gram(self, h: AnyArray) -> np.ndarray:
        h, edge = np.asarray(h, np.float64), self.transpose_dot(h)
        scaled = _with_data(self._columns, self._columns.data * h[self._columns.indices])
        return np.block([[edge[None, :]], [edge[1:, None], (scaled @ self._values).toarray()]])

    def cross(self, u: AnyArray, v: AnyArray) -> np.ndarray:
        (n, m), p = u.shape, self._values.shape[1] + 1
        A = scipy.sparse.hstack([np.ones((n, 1)), self._values], format="csr")
        rows = np.repeat(np.arange(n), np.diff(A.indptr))
        places = (A.indices[:, None] * m + np.arange(m)).ravel(), A.indptr * m
        values = ((A.data[:, None] * np.asarray(side)[rows]).ravel() for side in (u, v))
        left, right = (scipy.sparse.csr_array((own, *places), (n, p * m)) for own in values)
        return (left.T @ right).toarray().reshape(p, m, p, m)

    def squared(self) -> "Sparse":
        return Sparse(_with_data(self._values, np.square(self._values.data)), self._xp)

    def rounded(self) -> "Sparse":
        return self


def _with_data(matrix: Any, data: np.ndarray) -> Any:
    other = copy.copy(matrix)
    other.data = data
    return other


class SparseRows(ArrayRows):
    """Only columns that are mostly non-zero have a centre, which at most doubles the values."""

    def _open(self) -> None:
        self._tiling = Tiling(RUN_ROWS, RUN_ROWS, self.d, self.machine.block_entries)
        self._operators, self._copied, self._centred = {}, True, centred(self._X, self.centre)

    def _made_of_row(self, statistic: Statistic, width: int) -> int:
        stored = (self.entries_per_row + 1) / (self.d + 1)
        return int(width * stored) + 1 if is_quadratic(statistic) else width

    def _operator(self, start: int, stop: int) -> Any:
        if (start, stop) not in self._operators:
            X, matrix = self._centred, scipy.sparse.csr_array((stop - start, self.d))
            stored = slice(X.indptr[start], X.indptr[stop])
            # Assigned, because the constructor copies a view that is under half of its base.
            matrix.data = X.data[stored].astype(np.float64, copy=False)
            matrix.indices = X.indices[stored]
            matrix.indptr = X.indptr[start : stop + 1] - X.indptr[start]
            xp = np if self.machine.engine == "numpy" else start_jax().numpy
            self._operators[start, stop] = Sparse(matrix, xp)
        return self._operators[start, stop]
