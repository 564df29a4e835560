"""Rows in a seeded random order, as stacks of mini-batches that all have one shape."""

import mmap
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from logreg_jax.core.blocks import PerRow
from logreg_jax.rows.base import Rows
from logreg_jax.rows.batches import Batches, Entries
from logreg_jax.rows.device import DeviceRows, Sharded
from logreg_jax.rows.orders import FEWEST_FOR_RUNS, Order, apportion
from logreg_jax.rows.piece import Piece, aligned_empty, remaining_centre, vector_dtype
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.matrices import centred, is_jax, is_sparse
from logreg_jax.runtime.threads import in_parallel, read_ahead

STACK_ENTRIES = 1 << 21
STREAMED_STACK_ENTRIES = 1 << 26  # on their way to an accelerator
RESIDENT_STACK_BATCHES = 256


class Shuffler:
    """Deals the rows numbered `chosen` into batches of `size`, or all rows if it is None.

    Each holder of rows, a process or a device, shuffles its own and gives its share of each batch.
    `as_given` deals as checkpoints of format 1 expect. `per_example` is for optimisers that count
    a batch's rows: they get a full shuffle, and a short last batch in a stack of its own.
    """

    def __init__(
        self, rows: Rows, size: int, chosen: np.ndarray | None, as_given: bool, per_example: bool
    ) -> None:
        X, self._rows, self._pooled = rows._X, rows, processes.count() > 1
        self._piece: Piece | None = None  # the rows on their devices, if batches are taken there
        self._mesh: Mesh | None = None
        self._held = [np.arange(rows.n) if chosen is None else chosen]
        self._whole = chosen is None
        stays = (rows.machine.accelerated or is_jax(X)) and not (as_given or self._pooled)
        if stays and isinstance(rows, DeviceRows):
            # A little host data is dealt from the host, so a seed means the same on any machine.
            split = isinstance(rows._source, Sharded) and not is_jax(X)
            if not split or X.size >= FEWEST_FOR_RUNS:
                self._stay_on(rows._source)
        self._counts = [n for some in processes.gather([*map(len, self._held)]) for n in some]
        self._first_holder = jax.process_index() if self._pooled else 0
        self.n = sum(self._counts)
        self.size = size = min(int(size), self.n)
        self.per_epoch = -(-self.n // size)
        dealt = np.minimum(np.arange(self.per_epoch + 1) * size, self.n)
        self._cuts = apportion(dealt, self._counts)
        self._width = width = int(np.diff(self._cuts).max())
        self._room = max(processes.gather(_most_values(X, width, len(self._held[0]))))
        self._order = Order()
        if not (as_given or is_sparse(X)):
            short_runs = Order() if per_example else Order.in_memory(self.n * rows.d, width)
            self._order = (Order.on_disk(X) if self._piece is None else None) or short_runs
        self._per_stack, self._per_example = self._batches_in_stack(as_given), per_example
        last = self.per_epoch - (per_example and self.n % size > 0)
        #: The number of each stack's first batch, and then the number of batches.
        self.firsts = sorted({*range(0, last, self._per_stack), last, self.per_epoch})
        #: What a resumed run must share for its batches to be the same.
        self.identity = [self._per_stack, *self._counts, *np.ravel(processes.gather(self._order))]
        # Centred before it is rounded, or a timestamp would lose all its variation. Processes must
        # agree on one dtype.
        self._centres = self._pooled or X.dtype.itemsize > rows.dtype.itemsize

    def _stay_on(self, source: Any) -> None:
        self._piece = source
        if isinstance(source, Sharded):
            self._piece, self._mesh = source.piece, source.mesh
            length = source.piece.length // source.mesh.size
            edges = np.searchsorted(self._held[0], length * np.arange(1, source.mesh.size))
            self._held = [part % length for part in np.split(self._held[0], edges)]

    def _batches_in_stack(self, as_given: bool) -> int:
        if self._piece is not None:  # evenly, since a masked batch costs as much as any
            return -(-self.per_epoch // -(-self.per_epoch // RESIDENT_STACK_BATCHES))
        streamed = any(processes.gather(self._rows.machine.accelerated)) and not as_given
        entries = STREAMED_STACK_ENTRIES if streamed else STACK_ENTRIES
        return min(max(entries // (self._room + self._width), 1), self.per_epoch)

    def stacks(self, seed: list[int], skip: int) -> Iterator[Batches]:
        """Each stack after the first `skip`."""
        orders = []
        for holder, held in enumerate(self._held, self._first_holder):
            order = self._order.draw(len(held), [*seed, holder] if holder else seed)
            order = order if self._whole else held[order]
            orders.append(order if len(order) else np.zeros(1, int))  # something to pad with
        spans: Iterator[tuple[int, int]] = pairwise(self.firsts[skip:])
        if self._order.buffered:
            spans = self._paged_in(orders[0], spans)

        def stack(span: tuple[int, int]) -> Batches:
            return self._stack(orders, *span)

        if self._piece is not None or is_jax(self._rows._X):
            stacks: Iterator[Batches] = map(stack, spans)
        elif self._rows.machine.accelerated:  # these stacks are too large for many to wait
            stacks = read_ahead(map(stack, spans))
        else:  # random rows are slow to fetch, so all cores fetch ahead
            stacks = in_parallel(stack, spans)
        return map(_joined, stacks) if self._pooled else stacks

    def _paged_in(
        self, order: np.ndarray, spans: Iterator[tuple[int, int]]
    ) -> Iterator[tuple[int, int]]:
        """The `spans`, each once its buffer has been read through into the page cache."""
        X, cuts, read = self._rows._X, self._cuts[self._first_holder], 0
        length, step = self._order.run * self._order.strata, max(mmap.PAGESIZE // X[0].nbytes, 1)
        for first, stop in spans:
            for start in range(max(read, cuts[first] // length * length), cuts[stop], length):
                read = start + length
                X[np.sort(order[start:read])[::step], :: max(mmap.PAGESIZE // X.itemsize, 1)]
            yield first, stop

    def _stack(self, orders: list[np.ndarray], first: int, stop: int) -> Batches:
        rows, size, width, length = self._rows, self.size, self._width, self._per_stack
        if self._per_example and stop * size > self.n:
            size, width, length = self.n - first * size, int(np.diff(self._cuts)[:, -1].max()), 1
        cuts = self._cuts[:, np.minimum(first + np.arange(length + 1), stop)]
        scale = (self.n / np.maximum(np.diff(cuts).sum(axis=0), 1)).astype(rows.dtype)
        own, places = cuts[self._first_holder :][: len(orders)], np.arange(width)
        present = np.hstack([places < np.diff(cut)[:, None] for cut in own])
        pairs = zip(orders, own, strict=True)
        index = np.hstack(
            [order.take(cut[:-1, None] + places, mode="wrap") for order, cut in pairs]
        )
        if (piece := self._piece) is not None:
            index = index.astype(np.int32)
            if self._mesh is not None:
                split = PartitionSpec(None, *self._mesh.axis_names)
                index, present = jax.device_put((index, present), NamedSharding(self._mesh, split))
            return Batches(
                piece.X, piece.vectors, index, present, piece.centre, scale, size, self._mesh
            )
        vectors = jax.tree.map(
            lambda v: v[index].astype(vector_dtype(v, rows.dtype)), PerRow(*rows.vectors[:3])
        )
        centre = remaining_centre(rows._X, rows.centre, rows.dtype) * (not self._centres)
        return Batches(self._values(index), vectors, None, present, centre, scale, size)

    def _values(self, index: np.ndarray) -> AnyArray | Entries:
        X, centre, dtype = self._rows._X, self._rows.centre, self._rows.dtype
        if is_sparse(X):
            width = index.shape[1]
            room = self._room + width * int(np.count_nonzero(centre))
            entries = _entries(centred(X[index.ravel()], centre), width, room, dtype)
            return entries._replace(rows=entries.rows + self._first_holder * width)
        if self._centres:
            with jax.enable_x64(True):
                return (X[index] - centre[None, None]).astype(dtype)
        if is_jax(X) or not X.flags.c_contiguous:
            return X[index]
        return X.take(index, 0, aligned_empty((*index.shape, X.shape[1]), X.dtype), mode="clip")


def _most_values(X: AnyArray, rows: int, chosen: int) -> int:
    """That so many rows can hold. If there are too few `chosen` to go round, they repeat."""
    if not is_sparse(X):
        return rows * X.shape[1]
    return int(np.sort(np.diff(X.indptr))[-rows:].sum()) * -(-rows // max(chosen, 1))


def _joined(own: Batches) -> Batches:
    """Every process's share of each batch, side by side on one device of each. The compiled steps
    then add their gradients up with no word from the host."""
    devices = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    split = NamedSharding(Mesh(np.array(devices), ("processes",)), PartitionSpec(None, "processes"))
    y, weights = own.vectors[:2]
    # One process alone may have proportions, or weights.
    reals = own.scale.dtype
    vectors = own.vectors._replace(
        y=y.astype(reals) if "f" in processes.gather(y.dtype.kind) else y,
        weights=np.ones(own.present.shape, reals) if weights is None else weights.astype(reals),
    )
    local = jax.device_get((own.X, vectors, own.present))
    X, vectors, present = jax.make_array_from_process_local_data(split, local)
    return replace(own, X=X, vectors=vectors, present=present)


def _entries(taken: Any, size: int, room: int, dtype: np.dtype) -> Entries:
    count, batches = taken.shape[0], taken.shape[0] // size
    batch, row = np.divmod(np.repeat(np.arange(count), np.diff(taken.indptr)), size)
    place = batch, np.arange(taken.nnz) - taken.indptr[batch * size]
    entries = Entries(*(np.zeros((batches, room), kind) for kind in (dtype, np.int32, np.int32)))
    entries.values[place], entries.rows[place] = taken.data, row
    entries.columns[place] = taken.indices
    return entries
