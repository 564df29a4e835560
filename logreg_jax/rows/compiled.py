"""Row sources that are one traceable value, and the copying of host rows into pieces."""

import copy
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from logreg_jax.core.blocks import Statistic
from logreg_jax.rows.base import Data, Rows
from logreg_jax.rows.piece import (
    Piece,
    Tiling,
    aligned_empty,
    map_compiled,
    padded,
    sum_compiled,
    vector_dtype,
)
from logreg_jax.runtime import processes


class CompiledRows(Rows):
    @abstractmethod
    def _vectors(self, data: Data) -> tuple[Any, Any, Any, Any]:
        """The labels, weights, offset and copies, laid out as the piece holds them."""

    @property
    def runs(self) -> int:
        return max(self.n // self._piece.tiling.run, 1)

    def _traceable(self, piece: Piece) -> Any:
        return piece

    def _adopt(self, piece: Piece) -> None:
        self._piece, self._source = piece, self._traceable(piece)
        self.compiled = self._source if processes.count() == 1 else None

    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any:
        return sum_compiled(self._source, statistic, args, np.int32(stride))

    def map(self, statistic: Statistic, *args: Any) -> np.ndarray:
        return np.asarray(map_compiled(self._source, statistic, args))[: self.n]

    def replace(self, **vectors: Any) -> Self:
        other = copy.copy(self)
        other.data = self.data._replace(**vectors)
        other._adopt(replace(self._piece, vectors=self._vectors(other.data)))
        return other


def vectors_between(data: Data, rows: slice, dtype: np.dtype, length: int, run: int) -> Any:
    """Some rows' labels, weights, offset and copies, padded to `length`."""
    return tuple(
        None if array is None else padded(array[rows], length, run, vector_dtype(array, dtype))
        for array in data[1:]
    )


def copy_piece(
    data: Data, rows: slice, centre: np.ndarray, dtype: np.dtype, length: int, tiling: Tiling
) -> Piece:
    """Some rows of a host array as a piece of `length` rows."""
    X = data.X[rows]
    if X.dtype.itemsize > dtype.itemsize:
        # Centred before it is rounded, or a timestamp would lose all its variation.
        values = aligned_empty((length, X.shape[1]), dtype)
        np.subtract(X, centre, out=values[: len(X)], casting="unsafe")
        values[len(X) : len(X) + tiling.run], centre = 0, np.zeros_like(centre)
    else:
        values = padded(X, length, tiling.run, X.dtype.newbyteorder("="))
    vectors = vectors_between(data, rows, dtype, length, tiling.run)
    place = np.int32(len(X)), np.int32((rows.start or 0) // tiling.run)
    return Piece(values, vectors, centre.astype(dtype), *place, tiling=tiling)
