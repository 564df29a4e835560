"""A scipy.sparse matrix. SciPy does the products, which it does faster than XLA on a CPU."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from logreg_jax.core.blocks import AnyArray, Block, Statistic, entries_per_row
from logreg_jax.rows.base import Data, Rows, add_up
from logreg_jax.rows.piece import padded, power_of_two_below, vector_dtype
from logreg_jax.runtime import processes
from logreg_jax.runtime.machine import CPU
from logreg_jax.runtime.matrices import centred
from logreg_jax.runtime.threads import WORKERS, in_parallel


@dataclass(frozen=True)
class Sparse:
    """An `Operator` over a CSR matrix that is already centred."""

    values: Any
    _cache: dict[str, Any] = field(default_factory=dict)

    def dot(self, theta: AnyArray) -> np.ndarray:
        theta = np.asarray(theta)
        return (self.values @ theta[1:] + theta[0]).astype(theta.dtype, copy=False)

    def transpose_dot(self, r: AnyArray) -> np.ndarray:
        r = np.asarray(r, np.float64)
        return np.concatenate([r.sum(axis=0)[None], self.values.T @ r])

    def gram(self, h: AnyArray) -> np.ndarray:
        h = np.asarray(h, np.float64)
        if "transposed" not in self._cache:
            self._cache["transposed"] = self.values.T.tocsr()
        columns, edge = self._cache["transposed"], self.transpose_dot(h)
        inner = _with_data(columns, columns.data * h[columns.indices]) @ self.values
        return np.block([[edge[None, :]], [edge[1:, None], inner.toarray()]])

    def cross(self, u: AnyArray, v: AnyArray) -> np.ndarray:
        (n, m), p = u.shape, self.values.shape[1] + 1
        A = scipy.sparse.hstack([np.ones((n, 1)), self.values], format="csr")
        rows, columns = np.repeat(np.arange(n), np.diff(A.indptr)), A.indices[:, None] * m
        left, right = (
            scipy.sparse.csr_array(
                (
                    (A.data[:, None] * np.asarray(side)[rows]).ravel(),
                    (columns + range(m)).ravel(),
                    A.indptr * m,
                ),
                (n, p * m),
            )
            for side in (u, v)
        )
        return (left.T @ right).toarray().reshape(p, m, p, m).astype(u.dtype)

    def squared(self) -> "Sparse":
        return Sparse(_with_data(self.values, np.square(self.values.data)))

    def rounded(self) -> "Sparse":
        return self


def _with_data(matrix: Any, data: np.ndarray) -> Any:
    other = copy.copy(matrix)
    other.data = data
    return other


class SparseRows(Rows):
    """Runs of rows on threads. Only columns that are mostly non-zero have a non-zero centre, so
    centring at most doubles the stored values."""

    def __init__(self, data: Data, centre: np.ndarray, dtype: np.dtype) -> None:
        super().__init__(data, centre, dtype)
        count = -(-self.n // ((1 << 17) * WORKERS)) * WORKERS if data.X.nnz > 100_000 else 1
        self._ranges = list(pairwise(np.arange(count + 1) * self.n // count))
        # Empty rows pad each run to a round length, so that few shapes are compiled.
        longest = -(-self.n // count)
        grain = max(power_of_two_below(longest) // 4, 256)
        self._length = max(-(-longest // grain), 1) * grain
        self._operators = [self._operator(start, stop) for start, stop in self._ranges]
        self._entries = processes.total(data.X.nnz) / max(self.n_total, 1)
        self._blocks = self._make_blocks()

    @property
    def runs(self) -> int:
        return 1

    @property
    def entries_per_row(self) -> float:
        return self._entries

    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any:
        return add_up(self._each_block(statistic, args))

    def map(self, statistic: Statistic, *args: Any) -> np.ndarray:
        values = np.concatenate(list(self._each_block(statistic, args)))
        runs = np.split(values, len(self._ranges))
        return np.concatenate([p[: b - a] for p, (a, b) in zip(runs, self._ranges, strict=True)])

    def _each_block(self, statistic: Statistic, args: tuple[Any, ...]) -> Iterator[Any]:
        """The runs are cut shorter where the statistic makes many entries of each row."""
        width = entries_per_row(statistic, args, self.d)
        if hasattr(statistic, "quadratic"):
            width = int(width * (self._entries + 1) / (self.d + 1)) + 1
        size = power_of_two_below(CPU.block_entries / width)

        def cut(block: Block, rows: slice) -> Block:
            X, *vectors = block
            return Block(Sparse(X.values[rows]), *jax.tree.map(lambda v: v[rows], vectors))  # type: ignore[attr-defined]

        starts = range(0, self._length, size)
        shorter = (cut(b, slice(at, at + size)) for b in self._blocks for at in starts)
        blocks = self._blocks if len(starts) == 1 else shorter
        return self._on_threads(lambda block: statistic(block, *args), blocks)

    def replace(self, **vectors: Any) -> Self:
        other = copy.copy(self)
        other.data = self.data._replace(**vectors)
        other._blocks = other._make_blocks()
        return other

    def over_chunks(self, function: Any, columns: Any = slice(None)) -> Any:
        def run(index: int) -> Any:
            (start, stop), matrix = self._ranges[index], self._operators[index].values
            return function(slice(start, stop), matrix[: stop - start, columns])

        return in_parallel(run, range(len(self._ranges)))

    def _operator(self, start: int, stop: int) -> Sparse:
        X, rows = self.data.X, stop - start
        stored = slice(X.indptr[start], X.indptr[stop])
        matrix = scipy.sparse.csr_array((rows, self.d))
        # Assigned, because the constructor copies a view that is under half of its base.
        matrix.data = X.data[stored].astype(np.float64, copy=False)
        matrix.indices = X.indices[stored]
        matrix.indptr = X.indptr[start : stop + 1] - X.indptr[start]
        matrix = centred(matrix, self.centre)
        matrix.resize((self._length, self.d))
        return Sparse(matrix)

    def _make_blocks(self) -> list[Block]:
        def cut(array: Any, rows: slice) -> Any:
            if array is None:
                return None
            return padded(array[rows], self._length, self._length, vector_dtype(array, self.dtype))

        _, y, weights, offset, _ = self.data
        weights = np.ones(self.n) if weights is None else weights.astype(self.dtype, copy=False)
        return [
            Block(operator, *(cut(array, slice(*bounds)) for array in (y, weights, offset)))
            for operator, bounds in zip(self._operators, self._ranges, strict=True)
        ]
