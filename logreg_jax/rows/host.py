"""A large NumPy array or memmap on JAX, cut into pieces that run on threads."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np

from logreg_jax.core.blocks import Statistic
from logreg_jax.rows.base import Rows
from logreg_jax.rows.device import describe
from logreg_jax.rows.piece import (
    Piece,
    map_on_thread,
    padded_rows,
    padded_vectors,
    remaining_centre,
    sum_on_thread,
)
from logreg_jax.rows.windows import Windows
from logreg_jax.runtime.machine import default_devices, power_of_two_below
from logreg_jax.runtime.threads import WORKERS

SHARED_PIECE_ELEMENTS = 1 << 26
COPIED_PIECE_ELEMENTS = 1 << 18


class HostRows(Rows):
    """Reads X in place where it can. Otherwise each pass copies a piece at a time: to a buffer
    for an awkward layout, or to the accelerators in turn for data larger than their memory. Each
    core has at most two pieces under way."""

    def _open(self) -> None:
        X, width = self._X, max(self.d, 1)
        self._targets = default_devices()[: None if self.machine.accelerated else 1]
        self._tiling = self.machine.tiling(max(self.n // 8, 1), self.d)
        run = self._tiling.run
        self.device, self.runs = describe(self._targets), max(self.n // run, 1)
        # Powers of four: a row count seldom crosses one, so it seldom compiles anew.
        most = min(self.n - 2 * run, SHARED_PIECE_ELEMENTS / width)
        self._length = max(4 ** ((power_of_two_below(most).bit_length() - 1) // 2), 2 * run)
        readable = X.dtype.itemsize <= self.dtype.itemsize and X.dtype.isnative and self.d
        in_place = readable and self.n > 4 * run and not self.machine.accelerated
        self._windows = []
        if in_place and (windows := Windows(X, self._length, run)).usable:
            inner_runs = self.n // run - 2
            pieces = -(-inner_runs // (self._length // run * WORKERS)) * WORKERS
            cuts = np.unique(run * (1 + np.arange(pieces + 1) * inner_runs // pieces))
            self._ranges = first, *inner, last = list(pairwise([0, *cuts.tolist(), self.n]))
            shared = (windows.shared(start) for start, _ in inner)
            self._windows = [windows.copied(*first), *shared, windows.copied(*last)]
        else:
            runs = 1 if self.machine.accelerated else COPIED_PIECE_ELEMENTS / width / run
            self._length = run * power_of_two_below(runs)
            self._ranges = list(pairwise([*range(0, max(self.n, 1), self._length), self.n]))

    def _take_vectors(self) -> None:
        self._shared = [self._made(index, X) for index, X in enumerate(self._windows)]

    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any:
        def terms(lane: Iterator[int]) -> Iterator[Any]:
            pieces = (self._piece(sampled[turn], turn) for turn in lane)
            started = (sum_on_thread(piece, statistic, args, every) for piece in pieces)
            # Each piece is queued before the last is awaited, so that the core never idles.
            return (part for part, _ in pairwise(chain(started, [None])))

        run, every = self._tiling.run, np.int32(stride)
        sampled = [
            index
            for index, (start, stop) in enumerate(self._ranges)
            if start + (stride // 2 - start // run) % stride * run < stop
        ] or [0]
        return self._sum_in_lanes(terms, len(sampled))

    def _local_map(self, statistic: Statistic, args: tuple[Any, ...]) -> np.ndarray:
        def values(index: int) -> np.ndarray:
            start, stop = self._ranges[index]
            piece = self._piece(index, index)
            return np.asarray(map_on_thread(piece, statistic, args))[: stop - start]

        return np.concatenate(list(self.in_parallel(values, range(len(self._ranges)))))

    def _piece(self, index: int, turn: int) -> Piece:
        if self._shared:
            return self._shared[index]
        X, sizes = self._X[slice(*self._ranges[index])], (self._length, self._tiling.run)
        return self._made(index, padded_rows(X, self.centre, self.dtype, *sizes), turn)

    def _made(self, index: int, X: Any, turn: int = 0) -> Piece:
        (start, stop), run = self._ranges[index], self._tiling.run
        vectors = padded_vectors(self.vectors, slice(start, stop), self.dtype, self._length, run)
        centre = remaining_centre(self._X, self.centre, self.dtype)
        # A piece that is one run is in a sample or out of it, so it is summed whole.
        loops = self._tiling, (1,) if self.machine.accelerated else ()
        piece = Piece(X, vectors, centre, np.int32(stop - start), np.int32(start // run), *loops)
        return jax.device_put(piece, self._targets[turn % len(self._targets)])
