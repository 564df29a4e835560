"""Rows in a seeded random order, as stacks of mini-batches that all have one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.rows.base import Rows
from logreg_jax.rows.piece import Dense, aligned_empty, remaining_centre, vector_dtype
from logreg_jax.runtime.engines import AnyArray, static
from logreg_jax.runtime.matrices import centred, is_jax, is_sparse
from logreg_jax.runtime.threads import in_parallel

STACK_ENTRIES = 1 << 21


class Entries(NamedTuple):
    """The stored values of sparse rows, padded with zeros."""

    values: AnyArray
    rows: AnyArray
    columns: AnyArray


class Batches(NamedTuple):
    """Every array has a leading axis of batches. Weights and offset may be None."""

    X: AnyArray | Entries
    y: AnyArray
    weights: AnyArray
    offset: AnyArray

    def operator(self, centre: AnyArray) -> Any:
        """Of a single batch. `centre` is what remains to be subtracted from dense rows."""
        if isinstance(self.X, Entries):
            return _SparseBatch(self.X, len(self.y), len(centre))
        return Dense(self.X.astype(centre.dtype) - centre[None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SparseBatch:
    """The two products of an `Operator`, in a form that can be traced."""

    entries: Entries
    count: int = static()
    width: int = static()

    def dot(self, theta: AnyArray) -> AnyArray:
        values, rows, columns = self.entries
        sums = jax.ops.segment_sum((values * theta[1:][columns].T).T, rows, self.count)
        return sums + theta[0]

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        theta = jnp.zeros((self.width + 1, *r.shape[1:]), r.dtype)
        return jax.linear_transpose(self.dot, theta)(r)[0]


class Shuffler:
    """Deals the rows numbered `chosen` into batches of `size`, or all rows if it is None."""

    def __init__(self, rows: Rows, size: int, chosen: np.ndarray | None) -> None:
        X = rows._X
        self._rows, self._chosen = rows, chosen
        self.n = rows.n if chosen is None else len(chosen)
        self.size = size = min(size, self.n)
        self.per_epoch = -(-self.n // size)
        # The most values that a batch can hold.
        self._room = (
            int(np.sort(np.diff(X.indptr))[-size:].sum()) if is_sparse(X) else size * rows.d
        )
        self.per_stack = min(max(STACK_ENTRIES // (self._room + size), 1), self.per_epoch)
        # Centred before it is rounded, or a timestamp would lose all its variation.
        self._narrows = X.dtype.itemsize > rows.dtype.itemsize
        self.remaining_centre = remaining_centre(X, rows.centre, rows.dtype)

    def stacks(self, seed: list[int], skip: int) -> Iterator[tuple[Batches, int]]:
        """Each stack after the first `skip`, and how many of its rows count."""
        rows, length = self._rows, self.per_stack * self.size
        order = np.random.default_rng(seed).permutation(self.n)
        order = order if self._chosen is None else self._chosen[order]

        def gather(start: int) -> tuple[Batches, int]:
            dealt = order[start : start + length]
            # The last stack is filled up from the start, so that no batch holds a row twice.
            index = np.r_[dealt, order[: length - len(dealt)]].reshape(-1, self.size)
            vectors = jax.tree.map(
                lambda v: v[index].astype(vector_dtype(v, rows.dtype)), rows.vectors[:3]
            )
            return Batches(self._values(index), *vectors), len(dealt)

        # Random rows are slow to fetch, so on the host all cores fetch ahead.
        fetch = map if is_jax(rows._X) else in_parallel
        return fetch(gather, range(skip * length, self.n, length))

    def _values(self, index: np.ndarray) -> AnyArray | Entries:
        X, centre, dtype = self._rows._X, self._rows.centre, self._rows.dtype
        if is_sparse(X):
            room = self._room + self.size * int(np.count_nonzero(centre))
            return _entries(centred(X[index.ravel()], centre), self.size, room, dtype)
        if self._narrows:
            with jax.enable_x64(True):
                return (X[index] - centre[None, None]).astype(dtype)
        if is_jax(X) or not X.flags.c_contiguous:
            return X[index]
        return X.take(index, 0, aligned_empty((*index.shape, X.shape[1]), X.dtype), mode="clip")


def _entries(taken: Any, size: int, room: int, dtype: np.dtype) -> Entries:
    count, batches = taken.shape[0], taken.shape[0] // size
    batch, row = np.divmod(np.repeat(np.arange(count), np.diff(taken.indptr)), size)
    place = batch, np.arange(taken.nnz) - taken.indptr[batch * size]
    entries = Entries(*(np.zeros((batches, room), kind) for kind in (dtype, np.int32, np.int32)))
    entries.values[place], entries.rows[place] = taken.data, row
    entries.columns[place] = taken.indices
    return entries
