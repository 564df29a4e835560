"""Linear relations that hold in every training row. Nothing is known of rows that break one."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import centred, row_slices

# A new row may have passed through float32, or through text with seven digits.
ROUNDING = 1e-6


class Dependences(NamedTuple):
    null_space: np.ndarray  # (d + 1, r): [1, x − centre]·null_space is zero in training
    slack: np.ndarray  # (r,): how far from zero it may be, judging by the training rows

    @classmethod
    def learn(
        cls, null_space: np.ndarray, X: Any, centre: np.ndarray, weights: np.ndarray | None
    ) -> "Dependences":
        """`null_space` is (P, r): a multinomial's holds each relation once for each class."""
        table = null_space.reshape(len(centre) + 1, -1, null_space.shape[1])
        relations = table[:, -1] - table[:, 0] if table.shape[1] > 1 else table[:, 0]
        relations = relations[:, relations.any(axis=0)].astype(float)
        slack = np.zeros(relations.shape[1])
        for rows, drift, size in _drifts(relations, X, centre):
            seen = slice(None) if weights is None else weights[rows] > 0
            slack = np.maximum(slack, (4 * drift + ROUNDING * size)[seen].max(axis=0, initial=0))
        return cls(relations, np.max(processes.gather(slack.tolist()), axis=0))

    def broken_by(self, X: Any, centre: np.ndarray) -> np.ndarray:
        """Which rows break a relation: (n,)."""
        allowed = self.slack + ROUNDING * abs(centre) @ abs(self.null_space[1:])
        parts = _drifts(self.null_space, X, centre)
        return np.concatenate(
            [(drift > allowed + ROUNDING * size).any(axis=1) for _, drift, size in parts]
        )

    def broken_by_adding(self, change: Any, columns: Sequence[int]) -> np.ndarray:
        """Which rows break a relation once `change` (n, len(columns)) is added to them: (n,)."""
        relations = np.vstack([np.zeros_like(self.slack), self.null_space[1:][list(columns)]])
        return Dependences(relations, self.slack).broken_by(change, np.zeros(len(columns)))


def _drifts(
    relations: np.ndarray, X: Any, centre: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """For runs of rows: each relation's distance from zero, and the size of the terms in it."""
    for rows in row_slices(X, (1 << 20) // max(relations.shape[1], 8)):
        part = centred(X[rows], centre)
        with np.errstate(invalid="ignore"):  # infinite cells are named by the caller
            drift = abs(part @ relations[1:] + relations[0])
            size = abs(part) @ abs(relations[1:]) + abs(relations[0])
        yield rows, drift, size
