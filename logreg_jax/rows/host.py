"""A large NumPy array or memmap, cut into pieces that run on threads."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np

from logreg_jax.core.blocks import Statistic
from logreg_jax.rows.base import Data, Rows, add_up
from logreg_jax.rows.compiled import copy_piece, vectors_between
from logreg_jax.rows.device import default_device, describe
from logreg_jax.rows.piece import Piece, Tiling, map_on_thread, power_of_two_below, sum_on_thread
from logreg_jax.rows.windows import Windows
from logreg_jax.runtime.machine import machine_of
from logreg_jax.runtime.threads import WORKERS, in_lanes

SHARED_PIECE_ELEMENTS = 1 << 26
COPIED_PIECE_ELEMENTS = 1 << 18


class HostRows(Rows):
    """Reads X in place where it can. Otherwise each pass copies a piece at a time: to a buffer
    for an awkward layout, or to the accelerator for data larger than its memory."""

    def __init__(self, data: Data, centre: np.ndarray, dtype: np.dtype) -> None:
        super().__init__(data, centre, dtype)
        self._device, self._shared_pieces = default_device(), list[Piece]()
        if machine_of(self._device).accelerated:
            self._tiling = Tiling.for_accelerator(self.n, self.d)
            self._windows, self._length = None, self._tiling.run
            return
        self._tiling = Tiling.for_cpu(max(self.n // 8, 1), self.d)
        run = self._tiling.run
        # Powers of four: a row count seldom crosses one, so it seldom compiles anew.
        most = min(self.n - 2 * run, SHARED_PIECE_ELEMENTS / max(self.d, 1))
        self._length = max(4 ** ((power_of_two_below(most).bit_length() - 1) // 2), 2 * run)
        windows = Windows(data.X, self._length, run) if self.d and self.n > 4 * run else None
        narrow_enough = data.X.dtype.itemsize <= dtype.itemsize and data.X.dtype.isnative
        self._windows = windows if windows and windows.usable and narrow_enough else None
        if self._windows is None:
            self._length = max(power_of_two_below(COPIED_PIECE_ELEMENTS / max(self.d, 1)), run)
        else:
            self._shared_pieces = self._share(self._windows)

    @property
    def runs(self) -> int:
        return max(self.n // self._tiling.run, 1)

    @property
    def device(self) -> str:
        return describe([self._device])

    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any:
        def lane_sum(lane: Iterator[int]) -> Any:
            with jax.enable_x64(self.dtype == np.float64):  # the setting is per thread
                started = (sum_on_thread(self._piece(i), statistic, args, every) for i in lane)
                # Each piece is queued before the last is awaited, so that the core never idles.
                return add_up(part for part, _ in pairwise(chain(started, [None])))

        every = np.int32(stride)
        return add_up(iter(in_lanes(lane_sum, len(self._ranges))))

    def map(self, statistic: Statistic, *args: Any) -> np.ndarray:
        parts = self._on_threads(
            lambda index: map_on_thread(self._piece(index), statistic, args),
            range(len(self._ranges)),
        )
        counts = (stop - start for start, stop in self._ranges)
        return np.concatenate([part[:count] for part, count in zip(parts, counts, strict=True)])

    def _piece(self, index: int) -> Piece:
        if self._shared_pieces:
            return self._shared_pieces[index]
        rows = slice(*self._ranges[index])
        piece = copy_piece(self.data, rows, self.centre, self.dtype, self._length, self._tiling)
        return jax.device_put(piece, self._device)

    @cached_property
    def _ranges(self) -> list[tuple[int, int]]:
        if self._windows is None:
            return list(pairwise([*range(0, max(self.n, 1), self._length), self.n]))
        run = self._tiling.run
        inner_runs = self.n // run - 2
        pieces = -(-inner_runs // (self._length // run * WORKERS)) * WORKERS
        cuts = np.unique(run * (1 + np.arange(pieces + 1) * inner_runs // pieces))
        return list(pairwise([0, *cuts.tolist(), self.n]))

    def _share(self, windows: Windows) -> list[Piece]:
        pieces, run = [], self._tiling.run
        centre = jax.device_put(self.centre.astype(self.dtype))
        for start, stop in self._ranges:
            at_edge = start == 0 or stop == self.n
            X = windows.copied(start, stop) if at_edge else windows.shared(start)
            vectors = vectors_between(self.data, slice(start, stop), self.dtype, self._length, run)
            place = np.int32(stop - start), np.int32(start // run)
            pieces.append(Piece(X, vectors, centre, *place, tiling=self._tiling))
        return jax.device_put(pieces)
