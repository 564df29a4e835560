"""Columns that nearly repeat earlier ones: aliased, or else put in a basis that loses no digits.

A Gram matrix squares the condition number. So each doubtful column is replaced by what the earlier
ones leave of it, and that remainder is measured again on the rows, as in CholeskyQR2.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, compute_bound, weighted
from logreg_jax.core.layout import History
from logreg_jax.fitting.aliasing import inverse_root, remainders, rounding_level
from logreg_jax.fitting.estimates import Estimate, Separation
from logreg_jax.rows import Rows, rebased
from logreg_jax.rows.base import add_up
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import AnyArray, matmul
from logreg_jax.solvers.objective import Objective

MOST_ROUNDS = 4


class Columns(NamedTuple):
    """Of the p columns, the intercept's first."""

    independent: np.ndarray  # (p,) of bool
    # (p, p), unit upper triangular: each column less its regression on earlier ones, if doubtful.
    basis: np.ndarray
    replaced: np.ndarray  # (p,) of bool: independent, but usable only as that remainder


def roundings(rows: Rows, edge: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each column's norm of rounding errors (p,), from its centred sum and sum of squares."""
    centre = np.r_[0, rows.centre]
    raw = np.sqrt(np.maximum(squares + 2 * centre * edge + centre**2 * edge[0], 0))
    stored = np.r_[0, np.maximum(2 * rows.rounding, 64 * np.finfo(float).eps)] * raw
    # Text holds fewer digits than a float. R's glm also draws the line at eleven.
    return np.hypot(stored, (1e-11 if rows.dtype == np.float64 else 5e-4) * np.sqrt(squares))


def examine(rows: Rows, free: np.ndarray) -> Columns:
    """Take the `free` columns (p,) in order, as R does, and leave out each that adds nothing."""
    weights = rows.vectors.weights
    counted = None if weights is None else (weights > 0) * 1.0
    gram = rows.replace(weights=counted).sum(sums.gram).astype(np.float64)
    if not np.isfinite(gram).all():
        rows.reject_non_finite()
    noise, level = roundings(rows, gram[0], gram.diagonal()), rounding_level(rows.dtype)
    basis, independent, replaced = np.eye(len(gram)), free.copy(), np.zeros(len(gram), bool)
    if inverse_root(gram, free)[1] > max(
        level**0.45, np.sum(noise**2 / np.maximum(gram.diagonal(), 1e-300))
    ):
        return Columns(independent, basis, replaced)
    doubtful = np.zeros(len(gram), bool)

    def is_clear(j: int, combination: np.ndarray, left: float, size: float) -> bool:
        remainder = basis @ combination
        independent[j] = left + level * size > np.sum((noise * remainder) ** 2)
        doubtful[j] = independent[j] and left < level**0.45 * size
        if doubtful[j] or not independent[j]:
            renewed[:, j] = remainder
        return bool(independent[j] and not doubtful[j])

    renewed = basis.copy()
    for _ in range(MOST_ROUNDS):
        remainders(gram, independent.copy(), is_clear)
        basis[:], replaced = renewed, replaced | doubtful
        if not doubtful.any():
            break
        products = _products(rows, basis, replaced, counted)
        gram[:, replaced], gram[replaced] = products, products.T
    return Columns(independent & ~doubtful, basis, replaced & independent & ~doubtful)


def _products(rows: Rows, basis: np.ndarray, chosen: np.ndarray, counted: Any) -> np.ndarray:
    """The Gram matrix's `chosen` columns in the new basis, where only those have changed."""
    combinations = basis[:, chosen]

    def of_chunk(part: slice, X: Any) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones(X.shape[0]) if counted is None else counted[part]
        return _with_remainders(Block.plain(X, weights), combinations)

    if rows.on_device:
        both = rows.replace(weights=counted).sum(_with_remainders, combinations)
    else:  # in float64, and centred before any product
        both = map(processes.total, add_up(rows.over_chunks(of_chunk)))
    across, own = map(np.array, both)
    across[chosen] = own
    return across


@compute_bound
def _with_remainders(block: Block, combinations: AnyArray) -> tuple[AnyArray, AnyArray]:
    Z = weighted(block.X.dot(combinations), block.weights)
    return block.X.transpose_dot(Z), matmul(Z.T, Z)


def on_sound_columns(
    rows: Rows,
    objective: Objective,
    start: np.ndarray,
    fit: Callable[[Rows, Objective, np.ndarray], Estimate],
) -> Estimate:
    """`fit` without the aliased columns, in a basis that keeps the others apart."""
    layout, each_class = objective.layout, np.eye(objective.family.outputs)
    columns = examine(rows, layout.grid(objective.free).any(axis=1))
    aliased = objective.free & ~layout.repeat(columns.independent)
    objective = replace(objective, free=objective.free & ~aliased)
    # A replaced column's own start may lie far out in the new basis.
    start = np.where(aliased | layout.repeat(columns.replaced), 0, start)
    if columns.replaced.any():
        basis = np.where(columns.replaced, columns.basis, np.eye(rows.d + 1))
        inner = fit(rebased(rows, basis), replace(objective, centre=0 * objective.centre), start)
        result = _in_own_basis(inner, np.kron(basis, each_class), rows, objective)
    else:
        result = fit(rows, objective, start)
    if not aliased.any():
        return result
    return replace(
        result, aliased=aliased, null_space=np.kron(columns.basis, each_class)[:, aliased]
    )


def _in_own_basis(inner: Estimate, basis: np.ndarray, rows: Rows, objective: Objective) -> Estimate:
    def moved(entry: History) -> History:
        theta = basis @ np.r_[np.ravel(entry.intercept), entry.coef.ravel()]
        return History(entry.cost, entry.gradient_norm, *objective.params(theta))

    found = inner.separation
    return replace(
        inner,
        theta=basis @ inner.theta,
        rows=rows.replace(offset=inner.rows.vectors.offset),
        root=None if inner.root is None else inner.root @ basis.T,
        history=tuple(map(moved, inner.history)),
        separation=found
        and Separation(found.separated, basis @ found.direction, basis @ found.unbounded),
        conditioned=(inner, basis),
    )
