"""Sums for each group of rows, taken on the device."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from logreg_jax.core.blocks import Block, Statistic, compute_bound, weighted
from logreg_jax.rows.base import Rows
from logreg_jax.runtime.engines import AnyArray, namespace
from logreg_jax.runtime.machine import power_of_two_below


def sums_by_group(
    rows: Rows, group: np.ndarray, count: int, width: int, statistic: Statistic, *args: Any
) -> Iterator[np.ndarray]:
    """The weighted sums of a per-row `statistic` (n, width), for groups 0 to `count` − 1. Each pass
    yields as many groups as fit in a block. The statistic sees no labels."""
    size = power_of_two_below(min(2 * count - 1, rows.machine.block_entries / width))
    for first in range(0, count, size):
        slot = np.where((first <= group) & (group < first + size), group - first, size)
        totals = rows.replace(y=slot).sum(_into_slots(statistic, size), *args)
        yield totals[: count - first].astype(float)


@cache
def _into_slots(statistic: Statistic, size: int) -> Statistic:
    @compute_bound
    def by_group(block: Block, *args: Any) -> AnyArray:
        values = weighted(statistic(block, *args), block.weights)
        zeros = namespace(values).zeros((size, values.shape[1]), values.dtype)
        return zeros.at[block.y.astype(np.int32)].add(values, mode="drop")

    return by_group
