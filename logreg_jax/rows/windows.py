"""Views that let JAX read a large NumPy array in place.

JAX shares host memory only at 64-byte alignment, which NumPy does not give. So a window is a flat,
aligned view of fixed length that covers the wanted rows, plus their position in it as a traced
number. Fixed lengths mean one compilation for a wide range of row counts.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from logreg_jax.rows.dense import Dense
from logreg_jax.rows.piece import aligned_empty
from logreg_jax.runtime.engines import AnyArray, static
from logreg_jax.runtime.machine import power_of_two_below

ALIGNMENT = 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowWindow:
    """Rows that lie `pitch` elements apart, with their columns `step` apart."""

    flat: AnyArray
    start: AnyArray
    pitch: int = static()
    step: int = static()

    def read(self, first: AnyArray, rows: int, centre: AnyArray) -> Dense:
        run = lax.dynamic_slice_in_dim(
            self.flat, self.start + first * self.pitch, rows * self.pitch
        )
        values = run.reshape(rows, self.pitch)[:, : len(centre) * self.step : self.step]
        return Dense(values.astype(centre.dtype) - centre[None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnWindow:
    """Contiguous columns, in a few groups: each has a flat view and its columns' positions."""

    flats: tuple[AnyArray, ...]
    starts: tuple[AnyArray, ...]

    def read(self, first: AnyArray, rows: int, centre: AnyArray) -> Dense:
        cut = jax.vmap(lambda flat, start: lax.dynamic_slice_in_dim(flat, start, rows), (None, 0))
        groups = [cut(flat, at + first) for flat, at in zip(self.flats, self.starts, strict=True)]
        return Dense(jnp.concatenate(groups).astype(centre.dtype) - centre[:, None], by_column=True)


class Windows:
    """Cuts windows of up to `rows` rows from X. Its first and last run must be copied instead."""

    def __init__(self, X: np.ndarray, rows: int, run: int) -> None:
        self.X, self.rows, self.run = X, rows, run
        n, d = X.shape
        self.row_step, self.column_step = (stride // X.itemsize for stride in X.strides)
        self.span = (n - 1) * self.row_step + (d - 1) * self.column_step + 1
        self.by_column = d > 1 and self.row_step == 1
        slack = ALIGNMENT // X.itemsize
        if self.by_column:
            # One view of rounded length cannot reach every column, but each of four reaches a
            # quarter.
            self.groups = np.array_split(np.arange(d), min(d, 4))
            self.length = power_of_two_below(self.span - 2 * slack)
            fits = (len(self.groups[0]) - 1) * self.column_step + n + slack <= self.length
        else:
            self.length = rows * self.row_step + slack
            fits = self.length + slack <= self.span and (d - 1) * self.column_step < self.row_step
        self.usable = bool(
            fits and X.flags.aligned and min(X.strides) > 0 and run * self.row_step >= 2 * slack
        )
        self._views: dict[int, AnyArray] = {}

    def shared(self, start: int) -> RowWindow | ColumnWindow:
        if not self.by_column:
            flat, at = self._view(start * self.row_step)
            return RowWindow(
                flat, np.int64(start * self.row_step - at), self.row_step, self.column_step
            )
        positions = [group * self.column_step for group in self.groups]
        views = [self._view(int(position[0])) for position in positions]
        starts = [position + start - at for position, (_, at) in zip(positions, views, strict=True)]
        return ColumnWindow(tuple(flat for flat, _ in views), tuple(starts))

    def copied(self, start: int, stop: int) -> RowWindow | ColumnWindow:
        """A few rows, in a window of the same shape as the shared ones."""
        flat = aligned_empty((self.length,), self.X.dtype)
        count, d = stop - start, self.X.shape[1]
        height = -(-count // self.run) * self.run
        steps = (1, height) if self.by_column else (self.row_step, self.column_step)
        target = as_strided(flat, (height, d), [step * flat.itemsize for step in steps])
        target[:count], target[count:] = self.X[start:stop], 0
        on_device, like = jax.device_put(flat), self.shared(self.run)
        if isinstance(like, RowWindow):
            return replace(like, flat=on_device, start=np.int64(0))
        return ColumnWindow((on_device,) * len(self.groups), tuple(g * height for g in self.groups))

    def _view(self, position: int) -> tuple[Any, int]:
        """The aligned view inside X that starts nearest before `position`, and its start."""
        size, address = self.X.itemsize, self.X.ctypes.data
        at = min(position, self.span - self.length)
        at -= (address + at * size) % ALIGNMENT // size
        at += ALIGNMENT // size if at < 0 else 0
        if at not in self._views:
            flat = as_strided(self.X, (self.span,), (size,), writeable=False)
            self._views[at] = jax.device_put(flat[at : at + self.length], may_alias=True)
        return self._views[at], at
