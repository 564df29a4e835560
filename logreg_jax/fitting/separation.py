"""Prove separation: find directions along which no margin shrinks and some grow for ever.

A margin is a row's logit for its own label less that for a rival, so a binary row has one and a
multinomial row one per other class. The search is confined to the suspect margins, and to the
directions that leave all others unchanged, which keeps the linear programs small.
"""

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Family
from logreg_jax.fitting.aliasing import rank, rounding_level
from logreg_jax.fitting.estimates import Separation
from logreg_jax.model.coefficients import uncentre
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes

MOST_CONSTRAINT_ENTRIES = 200_000_000
MOST_PROGRAM_ENTRIES = 5_000_000


class TooLarge(Exception):
    """The linear program would take too long."""


def saturate(rows: Rows, family: Family, margins: np.ndarray) -> Rows:
    """The rows with the chosen margins at infinity, where they add nothing to any sum."""
    push = family.saturating_offset(margins, rows.vectors.y)
    offset = rows.vectors.offset
    return rows.replace(offset=push if offset is None else np.where(margins, push, offset))


def candidates(rows: Rows, family: Family) -> np.ndarray:
    """The margins that separation could send to infinity."""
    possible, weights = family.separable(rows.vectors.y), rows.vectors.weights
    return possible if weights is None else (possible.T & (weights > 0)).T


def gram_without(rows: Rows, family: Family, margins: np.ndarray) -> np.ndarray:
    """A Gram matrix of all other margins: the Hessian at zero, where none is negligible."""
    weights = rows.vectors.weights
    plain = rows.replace(offset=None, weights=None if weights is None else (weights > 0) * 1.0)
    zero = np.zeros((rows.d + 1) * family.outputs)
    return saturate(plain, family, margins).sum(sums.hessian, family, zero).astype(np.float64)


def find(
    rows: Rows,
    family: Family,
    free: np.ndarray,
    suspects: np.ndarray,
    hints: list[np.ndarray],
    hurried: bool,
) -> Separation | None:
    """The largest set of suspects that a direction separates while the other margins stand still.

    `hints` are directions to try before a linear program, which must be small if `hurried`.
    """
    if not processes.total(suspects.sum()):
        return None
    kept, basis = rank(gram_without(rows, family, suspects), free, rows.dtype)
    if basis.shape[1] == 0:
        return None
    constraints, lengths, basis = _constraints(rows, family, suspects, basis)
    pivots = free & ~kept  # each basis vector is alone in one of these
    for hint in hints:
        point = hint[pivots] / basis[pivots].diagonal()
        grows = constraints @ point > 1e-6 * np.linalg.norm(point)
        if grows[lengths > 0].all():
            break
    else:
        most = MOST_PROGRAM_ENTRIES // 50 if hurried else MOST_PROGRAM_ENTRIES
        grows, point = _largest_separable_set(constraints, most)
    if not grows.any():
        return None
    separated = np.zeros_like(suspects)
    separated[suspects] = processes.local_part(grows, int(suspects.sum()))
    return Separation(separated, basis @ point / (constraints @ point * lengths)[grows].min())


def infinite_signs(rows: Rows, family: Family, found: Separation) -> np.ndarray:
    """For each coefficient in the user's units: 0 if it has a finite limit, ±inf, or NaN if
    separating directions of both signs exist."""
    constraints, _, basis = _constraints(rows, family, found.separated, found.unbounded)
    effects, sizes = uncentre(basis, rows.centre), uncentre(abs(basis), -abs(rows.centre))
    effects[abs(effects) <= rounding_level(rows.dtype) ** 0.5 / 10 * sizes] = 0
    units = np.where(basis.any(axis=1), abs(basis).max(axis=1), 1)
    inside = np.linalg.lstsq(basis / units[:, None], found.direction / units)[0]
    signs, binding = np.zeros(len(basis)), np.argsort(constraints @ inside)[: 4 * len(inside)]
    leaning = np.where(effects @ inside < 0, -1.0, 1.0)
    targets = (
        leaning[:, None] * effects / np.maximum(np.linalg.norm(effects, axis=1), 1e-300)[:, None]
    )
    for j in np.flatnonzero(effects.any(axis=1)):
        if signs[j] == 0:
            against, binding = _counter_example(constraints, targets[j], binding)
            signs[j] = leaning[j] * np.inf
            if against is not None:  # which often goes against many other coefficients too
                signs[(targets @ against < -1e-6) | (np.arange(len(signs)) == j)] = np.nan
    return signs


def _constraints(
    rows: Rows, family: Family, margins: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How each chosen margin moves along each basis direction, in rows of unit length; those rows'
    lengths before; and the basis, rescaled to balance the columns."""
    if processes.total(margins.sum()) * basis.shape[1] > MOST_CONSTRAINT_ENTRIES:
        raise TooLarge
    index, *rival = np.nonzero(margins)
    tables, parts = basis.reshape(rows.d + 1, family.outputs, -1), [np.zeros((0, basis.shape[1]))]
    step = max(1, (1 << 21) // (rows.d + basis.shape[1] * family.outputs))
    for part in (slice(start, start + step) for start in range(0, len(index), step)):
        X, y = rows.take(index[part]), rows.vectors.y[index[part]]
        moves = tables[0] + np.tensordot(X, tables[1:], 1)
        sizes = (abs(tables[0]) + np.tensordot(abs(X), abs(tables[1:]), 1)).max(axis=1)
        logits = moves.swapaxes(1, 2).reshape(len(y), -1, *family.layout.shape)
        moves = family.margins(logits, y[:, None])
        moves = moves[np.arange(len(y)), :, rival[0][part]] if rival else moves
        parts.append(moves * (abs(moves) > rounding_level(rows.dtype) ** 0.5 * sizes))
    constraints = processes.concatenate(np.concatenate(parts))
    scale = np.linalg.norm(constraints, axis=0) / max(len(constraints), 1) ** 0.5
    scale[scale == 0] = 1
    constraints /= scale
    lengths = np.linalg.norm(constraints, axis=1)
    constraints /= np.where(lengths > 0, lengths, 1)[:, None]
    return constraints, lengths, basis / scale


def _largest_separable_set(constraints: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Maximise Σt subject to 0 ≤ t ≤ 1 and A·u ≥ t. Every margin that can grow gets t = 1."""
    import scipy.sparse
    from scipy.optimize import linprog

    _, first, inverse = np.unique(
        constraints.round(12), axis=0, return_index=True, return_inverse=True
    )
    distinct = scipy.sparse.csr_array(constraints[first])
    count, size = distinct.shape
    if distinct.nnz > most:
        raise TooLarge
    result = linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        A_ub=scipy.sparse.hstack([-distinct, scipy.sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
        options={"time_limit": 60},
    )
    if not result.success:
        raise TooLarge
    return (result.x[size:] > 0.5)[inverse], result.x[:size]


def _counter_example(
    constraints: np.ndarray, target: np.ndarray, binding: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """A unit u with A·u ≥ 0 and target·u < 0. By Farkas's lemma there is none if `target` is a
    non-negative mix of A's rows. Rows join the `binding` ones when a candidate violates them."""
    from scipy.optimize import nnls

    while True:
        mix, distance = nnls(constraints[binding].T, target, maxiter=100 * len(binding))
        if distance < 1e-7:
            return None, binding
        candidate = (mix @ constraints[binding] - target) / distance
        slack = constraints @ candidate
        violated = np.setdiff1d(np.flatnonzero(slack < -1e-8), binding)
        if len(violated) == 0:
            return candidate, binding
        binding = np.r_[binding, violated[np.argsort(slack[violated])[: 2 * len(target)]]]
