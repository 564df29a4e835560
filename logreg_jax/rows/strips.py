"""Rows that are traced values, as `solve` has them. Their devices are the caller's business."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from logreg_jax.core.blocks import Block, PerRow, Statistic, demands
from logreg_jax.rows.dense import Dense
from logreg_jax.runtime.engines import AnyArray, pytree, static, tree_map

MOST_ENTRIES = 1 << 26  # in any array that a statistic makes of a strip
USUAL_DEVICES = 8


@pytree
@dataclass(frozen=True)
class Strips:
    """Large data is summed a strip at a time. A strip is every so-manyth row: unlike a run of rows,
    it has a share on each device that X is split over, and so moves nothing between them."""

    X: AnyArray  # in any dtype
    vectors: PerRow
    centre: AnyArray
    fused: bool = static(default=False)  # as in `Dense`

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        return self.reduce(jnp.add, statistic, *args)

    def reduce(self, combine: Any, statistic: Statistic, *args: Any) -> Any:
        """`statistic` of each strip, combined by a function that leaves a result with 0 alone."""
        (n, d), arrays = self.X.shape, (self.X, self.vectors)
        tall, width = demands(statistic, args, d)
        fused = self.fused and not tall
        count = _strip_count(n, width if fused else max(width, d))

        def of(arrays: Any) -> Any:
            X = Dense(arrays[0].astype(self.centre.dtype) - self.centre[None], fused=fused)
            return statistic(Block.of(X, arrays[1]), *args)

        if count == 1:
            return of(arrays)
        even = n // count * count
        folded = tree_map(lambda array: array[:even].reshape(-1, count, *array.shape[1:]), arrays)

        @jax.checkpoint  # or a derivative would keep every strip
        def term(index: AnyArray) -> Any:
            return of(tree_map(lambda a: lax.dynamic_index_in_dim(a, index, 1, False), folded))

        if even < n:
            rest = of(tree_map(lambda array: array[even:], arrays))
        else:
            rest = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, 0))
        return lax.fori_loop(0, count, lambda i, total: jax.tree.map(combine, total, term(i)), rest)


def _strip_count(n: int, width: int) -> int:
    """If it can be, one that leaves no rows over on any device."""
    least = -(-n * width // MOST_ENTRIES)
    if least <= 1:
        return 1
    return min(n, min(range(least, 2 * least), key=lambda k: n % (k * USUAL_DEVICES) > 0))
