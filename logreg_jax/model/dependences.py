"""Linear relations that hold in every training row. Nothing is known of rows that break one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core.blocks import Block, compute_bound, entries_of
from logreg_jax.model.passes import over_rows
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.matrices import centred, row_slices

# A new row may have passed through float32, or through text with seven digits.
ROUNDING = 1e-6


class Dependences(NamedTuple):
    null_space: np.ndarray  # (d + 1, r): [1, x − centre]·null_space is zero in training
    slack: np.ndarray  # (r,): how far from zero it may be, judging by the training rows

    @classmethod
    def learn(
        cls, null_space: np.ndarray, X: Any, rows: Rows, weights: np.ndarray | None
    ) -> "Dependences":
        """`null_space` is (P, r): a multinomial's holds each relation once for each class."""
        table = null_space.reshape(rows.d + 1, -1, null_space.shape[1])
        relations = table[:, -1] - table[:, 0] if table.shape[1] > 1 else table[:, 0]
        relations = relations[:, relations.any(axis=0)].astype(float)
        counted = np.ones((rows.n, 1), bool) if weights is None else weights[:, None] > 0
        slack = np.zeros(relations.shape[1])
        if rows.on_device:  # a few relations at a time, since each takes a number for every row
            for some in (slice(first, first + 8) for first in range(0, len(slack), 8)):
                needed = rows.map(_slack_needed, relations[:, some])
                slack[some] = needed.max(axis=0, initial=0, where=counted)
        else:
            for part in row_slices(X, _run_entries(relations)):
                needed = _slack_needed(Block.plain(centred(X[part], rows.centre)), relations)
                slack = np.maximum(slack, needed.max(axis=0, initial=0, where=counted[part]))
        return cls(relations, np.max(processes.gather(slack.tolist()), axis=0))

    def broken_by(self, X: Any, centre: np.ndarray) -> np.ndarray:
        """Which rows break a relation: (n,)."""
        allowed = self.slack + ROUNDING * abs(centre) @ abs(self.null_space[1:])
        entries = _run_entries(self.null_space)
        return over_rows(X, centre, _breaks, self.null_space, allowed, entries=entries)

    def broken_by_adding(self, change: Any, columns: Sequence[int]) -> np.ndarray:
        """Which rows break a relation once `change` (n, len(columns)) is added to them: (n,)."""
        relations = np.vstack([np.zeros_like(self.slack), self.null_space[1:][list(columns)]])
        return Dependences(relations, self.slack).broken_by(change, np.zeros(len(columns)))


def _run_entries(relations: np.ndarray) -> int:
    return (1 << 20) // max(relations.shape[1], 8)


def _drift(block: Block, relations: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Each relation's distance from zero (n, r), and what rounding its terms could explain."""
    size = abs(entries_of(block.X)) @ abs(relations[1:]) + abs(relations[0])
    return abs(block.X.dot(relations)), ROUNDING * size


@compute_bound
def _slack_needed(block: Block, relations: AnyArray) -> AnyArray:
    drift, rounding = _drift(block, relations)
    return 4 * drift + rounding


@compute_bound
def _breaks(block: Block, relations: AnyArray, allowed: AnyArray) -> AnyArray:
    drift, rounding = _drift(block, relations)
    return (drift > allowed[None] + rounding).any(axis=1)
