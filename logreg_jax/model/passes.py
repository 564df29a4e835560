"""One pass over new rows, where they lie. NumPy rows never start JAX, so that one row costs
microseconds and a saved model can be served without it."""

from typing import Any

import numpy as np

from logreg_jax.core.blocks import Block, PerRow, Statistic, entries_of
from logreg_jax.errors import InputError
from logreg_jax.rows import opened
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.machine import is_on_device
from logreg_jax.runtime.matrices import (
    centred,
    dense_rows,
    first_entry,
    is_jax,
    is_sparse,
    row_slices,
)
from logreg_jax.runtime.threads import in_parallel, serial_blas


def over_rows(
    X: Any, centre: np.ndarray, statistic: Statistic, *args: np.ndarray, entries: int | None = None
) -> np.ndarray:
    """The per-row `statistic` of the centred rows. On the host it takes runs of so many `entries`,
    by default cache-sized, on all cores."""
    if is_jax(X):
        if X.size and is_on_device(X):
            with opened(X, PerRow(np.zeros(len(X), np.uint8)), centre) as rows:
                results = rows.map(statistic, *args)
            return results.astype(bool if results.dtype == bool else float)
        X = np.asarray(X)

    def run(slices: list[slice]) -> np.ndarray:
        blocks = (Block.plain(centred(X if whole else X[rows], centre)) for rows in slices)
        with np.errstate(invalid="ignore"):  # infinite cells are named by the caller
            return np.concatenate([statistic(block, *args) for block in blocks])

    slices = row_slices(X, entries or (1 << 22 if is_sparse(X) else 1 << 16))
    whole = len(slices) == 1
    if len(slices) <= 32:
        return run(slices)
    shares = [slices[i : i + 16] for i in range(0, len(slices), 16)]
    with serial_blas:
        return np.concatenate(list(in_parallel(run, shares)))


def reject_infinite(X: Any, scores: np.ndarray) -> None:
    """NaN marks an incomplete row, but infinity is a fault in the data."""
    if np.isfinite(scores).all():
        return
    if is_jax(X):
        suspects = np.flatnonzero(over_rows(X, np.zeros(X.shape[1]), _has_infinity))[:1]
        values = dense_rows(X, suspects)
    else:
        suspects = np.flatnonzero(~np.isfinite(scores.reshape(len(scores), -1)[:, 0]))
        values = X[suspects]
    if found := first_entry(values, np.isinf):
        raise InputError(f"X has an infinite value at row {suspects[found[0]]}, column {found[1]}.")


def _has_infinity(block: Block) -> AnyArray:
    return (abs(entries_of(block.X)) == np.inf).any(axis=1)
