"""The order in which an epoch takes the rows, and who gives how many to each batch."""

from typing import NamedTuple

import numpy as np

from logreg_jax.runtime.engines import AnyArray

# Fewer entries than this come from the cache in any order.
FEWEST_FOR_RUNS = 1 << 24
RUNS_IN_BATCH, LONGEST_RUN = 64, 16
RUNS_IN_BUFFER, BUFFER_BYTES = 256, 256 << 20


class Order(NamedTuple):
    """Runs of neighbouring rows, dealt into groups. A group has one run from each of `strata`
    equal stretches of the rows, so it is a fair sample even if they are sorted."""

    run: int = 1
    strata: int = 1
    buffered: bool = False  # a group is read from disk, and then its rows are shuffled

    @classmethod
    def in_memory(cls, entries: int, batch: int) -> "Order":
        run = min(batch // RUNS_IN_BATCH, LONGEST_RUN)
        return cls(run, batch // run) if run > 1 and entries >= FEWEST_FOR_RUNS else cls()

    @classmethod
    def on_disk(cls, X: AnyArray) -> "Order | None":
        """If X is a mapped file that is larger than the buffer."""
        owner = X
        while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
            owner = owner.base
        if not isinstance(owner, np.memmap) or X.nbytes <= BUFFER_BYTES:
            return None
        return cls(max(BUFFER_BYTES // RUNS_IN_BUFFER // X[0].nbytes, 1), RUNS_IN_BUFFER, True)

    def draw(self, n: int, seed: list[int]) -> np.ndarray:
        """A permutation of `range(n)`."""
        rng = np.random.default_rng(seed)
        if self.strata == 1 or n == 0:
            return rng.permutation(n)
        groups = -(-n // (self.run * self.strata))
        runs = rng.permuted(np.arange(self.strata * groups).reshape(self.strata, groups), axis=1)
        # The cuts between runs move, so that no rows stay together from epoch to epoch.
        starts = rng.permutation(runs).T * self.run - rng.integers(self.run)
        rows = (starts[..., None] + np.arange(self.run)).reshape(groups, -1)
        rows[rows < 0] += rows.size
        rows = rng.permuted(rows, axis=1, out=rows) if self.buffered else rows
        return rows[rows < n]


def apportion(dealt: np.ndarray, counts: list[int]) -> np.ndarray:
    """(holders, len(dealt)): how many of the first so many rows `dealt` each holder gives, in
    proportion to the `counts` that they hold."""
    shares = []
    for holder, count in enumerate(counts):
        rest = max(sum(counts[holder:]), 1)
        shares.append((dealt * count + rest // 2) // rest)
        dealt = dealt - shares[-1]
    return np.array(shares)
