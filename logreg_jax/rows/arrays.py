"""Dense rows on NumPy: a centred copy if they are few, and otherwise read in place."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logreg_jax.core.blocks import Block, Operator, PerRow, Statistic, Whole, demands, is_quadratic
from logreg_jax.rows.base import Rows, add_up
from logreg_jax.runtime.engines import lazy, tree_map
from logreg_jax.runtime.threads import WORKERS

Span = tuple[int, int]  # of rows

MOST_COPIED_ENTRIES = 1 << 21
# With fewer entries than this in a pass, waking a thread costs more than it saves.
FEWEST_FOR_THREADS = 1 << 20
# A centre within this many spreads of zero can be taken off after a product, losing few digits.
HARMLESS_SPREADS = 100
# glibc hands freed memory back at once until it has seen a large block freed. Each pass would then
# fault its temporaries in afresh, which takes four times as long as computing them.
np.empty(24 << 20, np.uint8)


def _whole(X: np.ndarray, centre: np.ndarray, dtype: Any, order: Any) -> Whole:
    """Centred before it is rounded, or a timestamp would lose all its variation."""
    A = np.empty((len(X), X.shape[1] + 1), dtype, order)
    exact = np.float32 if X.dtype == dtype == np.float32 else np.float64
    A[:, 0] = 1
    np.subtract(X, centre.astype(exact), out=A[:, 1:], casting="unsafe")
    return Whole(A)


class InPlace:
    """An `Operator` over the user's own array. Only what needs a centred copy makes one."""

    def __init__(self, X: np.ndarray, centre: np.ndarray, dtype: np.dtype, direct: bool) -> None:
        self._X, self._centre, self._dtype, self._direct = X, centre, dtype, direct
        self._order = "F" if abs(X.strides[0]) < abs(X.strides[1]) else "C"

    @lazy
    def _copy(self) -> Whole:
        return _whole(self._X, self._centre, self._dtype, self._order)

    def dot(self, theta: np.ndarray) -> np.ndarray:
        if not self._direct:
            return self._copy.dot(theta)
        z = (theta[1:].T @ self._X.T).T
        z += theta[0] - self._centre @ theta[1:]
        return z

    def transpose_dot(self, r: np.ndarray) -> np.ndarray:
        if not self._direct:
            return self._copy.transpose_dot(r)
        total = r.sum(axis=0)
        return np.concatenate(
            [total[None], (r.T @ self._X).T - np.multiply.outer(self._centre, total)]
        )

    def gram(self, h: np.ndarray) -> np.ndarray:
        return self._copy.gram(h)

    def cross(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return self._copy.cross(u, v)

    def squared(self) -> Whole:
        return self._copy.squared()

    def rounded(self) -> Whole:
        return _whole(self._X, self._centre, np.float32, self._order)


class ArrayRows(Rows):
    def _open(self) -> None:
        self._tiling = self.machine.tiling(1 << 30, self.d)
        self._operators: dict[Span, Operator] = {}
        self.runs = max(self.n // 128, 1)
        self._copied = self.n * self.d <= MOST_COPIED_ENTRIES
        if not self._copied:
            spread = np.ptp(self._X[:: -(-self.n // 31)].astype(float), axis=0)
            harmless = (abs(self.centre) <= HARMLESS_SPREADS * spread).all()
            self._direct = (
                harmless and self._X.dtype == self.dtype and self._X.itemsize in self._X.strides
            )

    def _take_vectors(self) -> None:
        self._blocks: dict[Span, Block] = {}
        self._ones = np.ones(min(self.n, self._tiling.run), self.dtype)

    def _operator(self, start: int, stop: int) -> Operator:
        if not self._copied:
            return InPlace(self._X[start:stop], self.centre, self.dtype, self._direct)
        if (start, stop) not in self._operators:
            # Rows this short do not fill a vector register, so their columns are made contiguous.
            order = "F" if self.d <= 32 or self._X.flags.f_contiguous else "C"
            self._operators[start, stop] = _whole(
                self._X[start:stop], self.centre, self.dtype, order
            )
        return self._operators[start, stop]

    def _block(self, span: Span) -> Block:
        if span in self._blocks:
            return self._blocks[span]
        y, weights, offset, copies = tree_map(lambda vector: vector[slice(*span)], self.vectors)
        weights = self._ones[: len(y)] if weights is None else weights
        reals = tree_map(lambda v: v.astype(self.dtype, copy=False), PerRow(y, weights, offset))
        block = Block.of(self._operator(*span), reals._replace(copies=copies))
        if self._copied and copies is None:
            self._blocks[span] = block
        return block

    def _spans(self, statistic: Statistic, args: Any, stride: int) -> tuple[list[Span], bool]:
        """Equal blocks of the sampled runs, and whether they are worth threads."""
        tall, width = demands(statistic, args, self.d)
        rows = self._tiling.run if tall else self._tiling.block
        if stride > 1:  # from many places, since rows are often sorted
            rows = min(self._tiling.run, max(self.n // stride // 32, 1024))
        rows = min(rows, max(self._tiling.entries // self._made_of_row(statistic, width), 1))
        work = self.n * (self.entries_per_row + 16 * (1 if is_quadratic(statistic) else width))
        threaded = work * (2 if tall else 1) > FEWEST_FOR_THREADS * stride
        share = stride * (WORKERS if threaded else 1)
        count = max(-(-self.n // (rows * share)), 1) * share
        chosen = range(stride // 2, count, stride)
        return [(i * self.n // count, (i + 1) * self.n // count) for i in chosen], threaded

    def _made_of_row(self, statistic: Statistic, width: int) -> int:
        return width

    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any:
        spans, threaded = self._spans(statistic, args, stride)
        if len(spans) == 1:
            return statistic(self._block(spans[0]), *args)

        def terms(lane: Iterator[int]) -> Iterator[Any]:
            return (statistic(self._block(spans[index]), *args) for index in lane)

        return (
            self._sum_in_lanes(terms, len(spans))
            if threaded
            else add_up(terms(iter(range(len(spans)))))
        )

    def _local_map(self, statistic: Statistic, args: tuple[Any, ...]) -> np.ndarray:
        spans, threaded = self._spans(statistic, args, 1)
        each: Any = self.in_parallel if threaded else map
        return np.concatenate(list(each(lambda span: statistic(self._block(span), *args), spans)))
