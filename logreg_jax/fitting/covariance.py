"""Sandwich and Laplace covariances, in centred coordinates."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Family
from logreg_jax.fitting.aliasing import inverse_root, rounding_level
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.rows import Rows
from logreg_jax.rows.groups import sums_by_group
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import is_sparse
from logreg_jax.solvers.objective import Objective

KINDS = ("auto", "model", "HC0", "HC1", "HC2", "HC3", "CR0", "laplace")


def laplace_root(result: Estimate, objective: Objective) -> np.ndarray | None:
    """R with RᵀR = (Hessian + ridge)⁻¹, but for a shift of all classes; None if it is singular."""
    rows, layout, ridge = result.rows, objective.layout, objective.penalty.ridge
    hessian = rows.sum(sums.hessian, objective.family, result.theta).astype(float) + np.diag(ridge)
    if layout.shape:  # only the ridge resists that shift, and so weakly that rounding could hide it
        stiffness = layout.table(hessian.diagonal() * (ridge > 0)).min(axis=1)
        hessian += np.kron(np.diag(stiffness), np.ones(2 * layout.shape) / layout.outputs)
    root, clearance = inverse_root(hessian, result.free)
    return root if clearance > 10 * rounding_level(rows.dtype) else None


def leverage(
    rows: Rows, family: Family, theta: np.ndarray, root: np.ndarray, repeats: np.ndarray | None
) -> np.ndarray:
    """The hat value of one copy of each row of a binary fit: (n,)."""
    variances = rows.map(sums.squared_norms, root.T)
    hat = variances * rows.map(sums.curvatures, family, theta)
    return hat if repeats is None else hat / np.maximum(repeats, 1)


def sandwich(
    rows: Rows,
    family: Family,
    theta: np.ndarray,
    root: np.ndarray,
    kind: str,
    repeats: np.ndarray | None,
    cluster: np.ndarray | None,
) -> np.ndarray:
    """H⁻¹·(Σ score·scoreᵀ)·H⁻¹ over independent rows or clusters: (P, P)."""
    n = processes.total(rows.n if repeats is None else repeats.sum())
    spare = n - np.count_nonzero(root.diagonal())
    if cluster is not None:
        scores = rows.map(sums.slopes, family, theta).astype(np.float64)
        count = max(processes.gather(int(cluster.max(initial=0)))) + 1
        parts = scores_by_group(rows, scores.reshape(rows.n, -1), cluster, count)
        counted = np.bincount(cluster, rows.vectors.weights, count)
        groups = np.count_nonzero(processes.total(counted))
        factor = 1 if kind == "CR0" else groups / (groups - 1)
        meat = sum(totals.T @ totals for totals in parts)
        meat *= factor * ((n - 1) / max(spare, 1) if kind == "HC1" else 1)
    else:
        # A row repeated r times has r scores, each 1/r of its total.
        share = np.ones(rows.n) if repeats is None else 1 / np.maximum(repeats, 1)
        if kind in ("HC2", "HC3"):
            left = np.maximum(1 - leverage(rows, family, theta, root, repeats), 1e-12)
            share /= left if kind == "HC2" else left**2
        share *= 1 if rows.vectors.weights is None else rows.vectors.weights**2
        meat = rows.replace(weights=share).sum(sums.score_products, family, theta).astype(float)
        meat *= n / max(spare, 1) if kind == "HC1" else 1
    bread = root.T @ root
    return bread @ meat @ bread


def scores_by_group(
    rows: Rows, scores: np.ndarray, cluster: np.ndarray, count: int
) -> Iterator[np.ndarray]:
    """Each cluster's summed score, for some clusters at a time: (clusters, P)."""
    return (_scores_on_device if rows.on_device else _scores_on_host)(rows, scores, cluster, count)


def _scores_on_device(
    rows: Rows, scores: np.ndarray, cluster: np.ndarray, count: int
) -> Iterator[np.ndarray]:
    each = (rows.replace(weights=score, offset=None) for score in scores.T)
    by_output = (sums_by_group(own, cluster, count, rows.d + 1, sums.whole_rows) for own in each)
    for totals in zip(*by_output, strict=True):
        yield np.stack(totals, axis=-1).reshape(len(totals[0]), -1)


def _scores_on_host(
    rows: Rows, scores: np.ndarray, cluster: np.ndarray, count: int
) -> Iterator[np.ndarray]:
    import scipy.sparse

    totals = np.zeros((count, rows.d + 1, scores.shape[1]))
    for part, X in rows.over_chunks(lambda *chunk: chunk):
        present, member = np.unique(cluster[part], return_inverse=True)
        for output, score in enumerate(scores[part].T):
            summing: Any = scipy.sparse.csc_array((score, member, np.arange(len(score) + 1)))
            product = summing @ X
            totals[present, 0, output] += np.bincount(member, score)
            totals[present, 1:, output] += product.toarray() if is_sparse(product) else product
    yield processes.total(totals.reshape(count, -1))
