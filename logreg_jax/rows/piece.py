"""Dense rows on one device, and the compiled loop over their blocks."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from logreg_jax.core.blocks import AnyArray, Block, Dense, Statistic, entries_per_row, static
from logreg_jax.runtime.compiling import ONE_THREAD, WIDE_VECTORS, compiled
from logreg_jax.runtime.machine import ACCELERATOR, CPU


def power_of_two_below(number: float) -> int:
    return 1 << max(int(number), 1).bit_length() - 1


class Tiling(NamedTuple):
    """Rows per block for a pass bound by memory, and per run: the unit of products and samples."""

    block: int
    run: int
    columns: int
    entries: int = CPU.block_entries

    @classmethod
    def for_cpu(cls, n: int, d: int) -> "Tiling":
        # A block of about 256 KB is still in the cache when its second product reads it.
        block = min(max(power_of_two_below(40_000 / max(d, 1)), 16), 1024)
        run = min(max(block, 256 if d <= 4096 else 32), power_of_two_below(n))
        return cls(min(block, run), run, d)

    @classmethod
    def for_accelerator(cls, n: int, d: int) -> "Tiling":
        # Large enough to hide the kernel launches, small enough to widen one at a time.
        rows = power_of_two_below(min(n, ACCELERATOR.block_entries / max(d, 1), 1 << 18))
        return cls(rows, rows, d, ACCELERATOR.block_entries)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Piece:
    """`count` rows at the top of arrays that may be longer, so that one shape serves many sizes."""

    X: Any  # an array (rows, d), or a window onto host memory with a `read` method
    # Labels, weights, offset and copies; all but the first may be None.
    vectors: tuple[AnyArray, ...]
    centre: AnyArray
    count: AnyArray
    # Which run of all the data this piece starts with; it keeps a sample evenly spread.
    first_run: AnyArray
    tiling: Tiling = static()

    @property
    def length(self) -> int:
        return len(self.vectors[0])

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        size, run = self._block_rows(statistic, args), self.tiling.run
        skipped = (stride // 2 - self.first_run) % stride
        runs = (-(-self.count // run) - skipped + stride - 1) // stride
        per_run = run // size

        # Traced once, for both the shape of the sum and the body of the loop.
        @jax.jit
        def term(index: AnyArray) -> Any:
            start = (skipped + index // per_run * stride) * run + index % per_run * size
            return statistic(self._block(start, size), *args)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, runs))
        blocks = (runs * per_run).astype(runs.dtype)
        if self.centre.dtype == jnp.float64:
            return lax.fori_loop(
                0 * blocks, blocks, lambda i, total: jax.tree.map(jnp.add, total, term(i)), zeros
            )
        return lax.fori_loop(
            0 * blocks, blocks, lambda i, carry: _kahan_add(carry, term(i)), (zeros, zeros)
        )[0]

    def map(self, statistic: Statistic, *args: Any) -> AnyArray:
        """Per-row results for the arrays' whole length; those past `count` mean nothing."""
        size, length = self._block_rows(statistic, args), self.length
        one = jax.eval_shape(lambda: statistic(self._block(0, size), *args))

        def fill(index: AnyArray, results: AnyArray) -> AnyArray:
            start = jnp.minimum(index * size, length - size)
            values = statistic(self._block(start, size), *args)
            return lax.dynamic_update_slice_in_dim(results, values, start, axis=0)

        results = jnp.zeros((length, *one.shape[1:]), one.dtype)
        return lax.fori_loop(0 * self.count, -(-self.count // size), fill, results)

    def _block_rows(self, statistic: Statistic, args: Any) -> int:
        rows = self.tiling.run if hasattr(statistic, "compute_bound") else self.tiling.block
        width = entries_per_row(statistic, args, self.tiling.columns)
        return min(rows, power_of_two_below(self.tiling.entries / width))

    def _block(self, start: AnyArray, size: int) -> Block:
        """A block that would overrun moves back, and the rows it repeats get weight zero."""
        dtype, first = self.centre.dtype, jnp.minimum(start, self.length - size)
        y, weights, offset, copies = jax.tree.map(
            lambda array: lax.dynamic_slice_in_dim(array, first, size),
            self.vectors,
        )
        index = first + jnp.arange(size, dtype=first.dtype)
        present = ((index >= start) & (index < self.count)).astype(dtype)
        if hasattr(self.X, "read"):
            X = self.X.read(first, size, self.centre)
        else:
            X = Dense(
                lax.dynamic_slice_in_dim(self.X, first, size).astype(dtype) - self.centre[None]
            )
        return Block(X, y, present if weights is None else present * weights, offset, copies)


def _kahan_add(carry: tuple[Any, Any], term: Any) -> tuple[Any, Any]:
    """Compensated addition: a float32 sum stays accurate over any number of blocks."""
    total, lost = carry
    corrected = jax.tree.map(jnp.subtract, term, lost)
    new = jax.tree.map(jnp.add, total, corrected)
    return new, jax.tree.map(lambda new, old, added: (new - old) - added, new, total, corrected)


def _sum(source: Any, statistic: Statistic, args: Any, stride: AnyArray) -> Any:
    return source.sum(statistic, *args, stride=stride)


def _map(source: Any, statistic: Statistic, args: Any) -> AnyArray:
    return source.map(statistic, *args)


sum_compiled, map_compiled = (compiled(f, WIDE_VECTORS, 1, kept=256) for f in (_sum, _map))
sum_on_thread, map_on_thread = (compiled(f, ONE_THREAD, 1, kept=256) for f in (_sum, _map))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Memory that JAX shares instead of copying. Pages that are never written cost nothing."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def padded(array: np.ndarray, length: int, run: int, dtype: Any) -> np.ndarray:
    """`array` at the top of `length` rows, followed by zeros to the end of its last run."""
    result = aligned_empty((length, *array.shape[1:]), dtype)
    result[: len(array)] = array
    result[len(array) : len(array) + run] = 0
    return result


def vector_dtype(array: np.ndarray, working: np.dtype) -> np.dtype:
    """Labels and counts stay narrow; every other per-row vector takes the working dtype."""
    return array.dtype if array.dtype.kind == "u" and array.itemsize <= 2 else working
