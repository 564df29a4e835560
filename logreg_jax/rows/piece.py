"""Dense rows on one device, and the compiled loop over their blocks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from logreg_jax.core.blocks import Block, PerRow, Statistic, demands
from logreg_jax.rows.dense import Dense
from logreg_jax.runtime.compiling import ONE_THREAD, WIDE_VECTORS, compiled
from logreg_jax.runtime.engines import AnyArray, pytree, static, tree_map
from logreg_jax.runtime.machine import Tiling, power_of_two_below


@pytree
@dataclass(frozen=True)
class Piece:
    """`count` rows at the top of arrays that may be longer, so that one shape serves many sizes."""

    X: Any  # an array (rows, d), or a window onto host memory with a `read` method
    vectors: PerRow
    centre: AnyArray
    count: AnyArray
    # Which run of all the data this piece starts with; it keeps a sample evenly spread.
    first_run: AnyArray
    tiling: Tiling = static()
    # Every stride that it will be asked for, if the length of each loop must be known when it is
    # compiled. Otherwise a GPU reports to the host after each block.
    strides: tuple[int, ...] = static(default=())

    @property
    def length(self) -> int:
        return len(self.vectors.y)

    def sampled_by(self, *strides: int) -> "Piece":
        return replace(self, strides=tuple(sorted({*map(int, strides)}))) if self.strides else self

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        if not self.strides or isinstance(stride, int):
            return self._sum(statistic, args, stride)
        loops = [partial(self._sum, statistic, args, known) for known in self.strides]
        return lax.switch(jnp.argmax(stride == np.array(self.strides)), loops)

    def _sum(self, statistic: Statistic, args: tuple[Any, ...], stride: AnyArray) -> Any:
        size, run = self._block_rows(statistic, args), self.tiling.run
        skipped = (stride // 2 - self.first_run) % stride
        if self.strides:
            if stride == 1:
                run = size
            elif run % size:
                size = run
            runs = -(-self.length // (run * stride))
        else:
            runs = (-(-self.count // run) - skipped + stride - 1) // stride
        per_run = run // size

        # Traced once, for both the shape of the sum and the body of the loop.
        @jax.jit
        def term(index: AnyArray) -> Any:
            start = (skipped + index // per_run * stride) * run + index % per_run * size
            return statistic(self._block(start, size), *args)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, runs))
        blocks = runs * per_run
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
        blocks = -(-(length if self.strides else self.count) // size)
        return lax.fori_loop(0 * blocks, blocks, fill, results)

    def _block_rows(self, statistic: Statistic, args: tuple[Any, ...]) -> int:
        tall, width = demands(statistic, args, self.tiling.columns)
        most = power_of_two_below(self.tiling.entries / width)
        if self.strides and not tall and most > self.tiling.run:  # few blocks, none of them padding
            return -(-self.length // -(-self.length // most))
        return min(self.tiling.run if tall else self.tiling.block, most)

    def _block(self, start: AnyArray, size: int) -> Block:
        """A block that would overrun moves back, and the rows it repeats get weight zero."""
        dtype, first = self.centre.dtype, jnp.minimum(start, self.length - size)
        vectors = tree_map(lambda array: lax.dynamic_slice_in_dim(array, first, size), self.vectors)
        index = first + jnp.arange(size, dtype=first.dtype)
        present = ((index >= start) & (index < self.count)).astype(dtype)
        if isinstance(self.X, jax.Array):
            values = lax.dynamic_slice_in_dim(self.X, first, size)
            X = Dense(values.astype(dtype) - self.centre[None], fused=bool(self.strides))
        else:
            X = self.X.read(first, size, self.centre)
        weights = present if vectors.weights is None else present * vectors.weights
        return Block.of(X, vectors._replace(weights=weights))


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


def _padded(array: np.ndarray, length: int, run: int, dtype: Any) -> np.ndarray:
    """`array` at the top of `length` rows, followed by zeros as far as a loop may read: `run`."""
    result = aligned_empty((length, *array.shape[1:]), dtype)
    result[: len(array)] = array
    result[len(array) : len(array) + run] = 0
    return result


def vector_dtype(array: np.ndarray, working: np.dtype) -> np.dtype:
    """Labels and counts stay narrow; every other per-row vector takes the working dtype."""
    return array.dtype if array.dtype.kind == "u" and array.itemsize <= 2 else working


def padded_vectors(vectors: PerRow, rows: slice, dtype: np.dtype, length: int, run: int) -> PerRow:
    return tree_map(lambda v: _padded(v[rows], length, run, vector_dtype(v, dtype)), vectors)


def padded_rows(X: np.ndarray, centre: np.ndarray, dtype: np.dtype, length: int, run: int) -> Any:
    """A copy of some host rows. If it narrows them, it centres them first, or a timestamp would
    lose all its variation."""
    if X.dtype.itemsize <= dtype.itemsize:
        return _padded(X, length, run, X.dtype.newbyteorder("="))
    return _padded(X - centre, length, run, dtype)


def remaining_centre(X: AnyArray, centre: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """What is left for each block to subtract."""
    return (centre * (X.dtype.itemsize <= dtype.itemsize)).astype(dtype)
