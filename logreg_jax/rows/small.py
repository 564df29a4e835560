"""Small data on the CPU: copied once, for a solve in one compiled loop."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

from logreg_jax.core.blocks import AnyArray, Dense
from logreg_jax.rows.base import Data
from logreg_jax.rows.compiled import CompiledRows, copy_piece, vectors_between
from logreg_jax.rows.piece import Piece, Tiling, aligned_empty, power_of_two_below

TINY_ROWS = 512
# Rows this short do not fill a vector register, so their columns are made contiguous.
MOST_FOR_COLUMNS = 24


def small_capacity(d: int) -> int:
    """Up to this many rows, one compiled loop beats threads driven from Python."""
    return power_of_two_below(min((1 << 21) / max(d, 1), 1 << 17))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CentredColumns:
    values: AnyArray  # (d, rows)

    def read(self, first: AnyArray, rows: int, centre: AnyArray) -> Dense:
        return Dense(lax.dynamic_slice_in_dim(self.values, first, rows, axis=1), by_column=True)


class SmallRows(CompiledRows):
    """The arrays have one of two lengths for each width, so a new row count rarely compiles."""

    def __init__(self, data: Data, centre: np.ndarray, dtype: np.dtype) -> None:
        super().__init__(data, centre, dtype)
        tiny, capacity = self.n <= TINY_ROWS, small_capacity(self.d)
        self._length = min(capacity, TINY_ROWS) if tiny else capacity
        narrow = self.d <= MOST_FOR_COLUMNS
        run = min(128 if tiny else 2048 if narrow else 256, self._length)
        self._tiling = Tiling(run, run, self.d) if narrow else Tiling.for_cpu(run, self.d)
        with np.errstate(all="ignore"):  # cells that are not finite are named later
            if narrow:
                self._adopt(self._by_column(data, run))
            else:
                self._adopt(
                    copy_piece(data, slice(None), centre, dtype, self._length, self._tiling)
                )

    def _by_column(self, data: Data, run: int) -> Piece:
        values = aligned_empty((self.d, self._length), self.dtype)
        np.subtract(data.X.T, self.centre[:, None], out=values[:, : self.n], casting="unsafe")
        values[:, self.n : self.n + run] = 0
        place = np.zeros(0, self.dtype), np.int32(self.n), np.int32(0)
        return Piece(CentredColumns(values), self._vectors(data), *place, self._tiling)

    def _vectors(self, data: Data) -> tuple[Any, Any, Any, Any]:
        return vectors_between(data, slice(None), self.dtype, self._length, self._tiling.run)
