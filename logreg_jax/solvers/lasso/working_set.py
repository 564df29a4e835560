"""The coefficients that a lasso step may move, and the Hessian of the loss on those."""

from functools import cache
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import Block, PerRow, Statistic, quadratic
from logreg_jax.core.families import Family
from logreg_jax.rows import Rows
from logreg_jax.rows.base import add_up
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import AnyArray, matmul, namespace, tree_map
from logreg_jax.runtime.matrices import in_few_sizes, is_jax, is_sparse
from logreg_jax.solvers.lasso.quadratic import Quadratic
from logreg_jax.solvers.objective import Objective

# Up to this many parameters, one Hessian of them all serves every working set.
MOST_FOR_WHOLE_HESSIAN = 400
# Past this many non-zeros, factorising costs more than the extra steps of orthant-wise L-BFGS.
LARGEST_WORKING_SET = 1500


def working_set(
    objective: Objective, theta: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The non-zeros and the zeros that most want to move; and whether those are all that do."""
    lasso = objective.penalty.lasso
    active = (theta != 0) | (objective.free & (lasso == 0))
    violators = np.flatnonzero(~active & (abs(gradient) > lasso))
    room = max(min(int(active.sum()), LARGEST_WORKING_SET - int(active.sum())), 64)
    worst = violators[np.argsort(-abs(gradient[violators]) / lasso[violators])[:room]]
    active[worst] = True
    return np.flatnonzero(active), len(violators) <= room


class WorkingHessian:
    def __init__(self, rows: Rows, family: Family) -> None:
        self._rows, self._family = rows, family
        self.is_whole = (rows.d + 1) * family.outputs <= MOST_FOR_WHOLE_HESSIAN
        self.index, self.matrix = np.zeros(0, int), np.zeros((0, 0))
        # The last subproblem and its objective. It holds a factorisation of `matrix`.
        self._posed: tuple[Objective, Quadratic] | None = None

    def covers(self, wanted: np.ndarray) -> bool:
        return bool(np.isin(wanted, self.index, kind="table").all())

    def measure(self, index: np.ndarray, theta: np.ndarray) -> None:
        """Take the Hessian at `theta` on at least `index`, which includes all its non-zeros."""
        if self.is_whole:
            self._hold(np.arange(len(theta)), self._whole(theta))
        else:
            self._hold(index, self._subset(index, theta, np.float64)[1])

    def refine(self, objective: Objective, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """`theta` after one step on `index`, reading no other column. The Hessian is taken in
        float32, and kept only if that resolves it."""
        gradient = objective.penalty.ridge * theta
        with np.errstate(all="ignore"):
            slope, matrix = self._subset(index, theta, np.float32)
            gradient[index] += slope
            self._hold(index, matrix)
            target = self.step(objective, theta, gradient)[0]
        resolved = self._posed is not None and self._posed[1].clearance > 1e-4
        if not (resolved and matrix.diagonal().min() > 1e-25):
            self._hold(index[:0], matrix[:0, :0])
        return target

    def step(
        self, objective: Objective, theta: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Where the proximal Newton step from `theta` ends, and its decrement."""
        index, target = self.index, theta.copy()
        if self._posed is None or self._posed[0] is not objective:
            terms = *objective.penalty.only(index), objective.free[index]
            self._posed = objective, Quadratic(self.matrix, *terms)
        target[index], decrement = self._posed[1].minimise(theta[index], gradient[index])
        return target, decrement

    def learn(self, move: np.ndarray, gradient_change: np.ndarray) -> None:
        """A BFGS update, which keeps the matrix useful as the parameters drift."""
        s, y = move[self.index], gradient_change[self.index]
        predicted = self.matrix @ s
        inside = np.count_nonzero(s) == np.count_nonzero(move)
        if inside and 0.2 * (s @ predicted) < s @ y < 5 * (s @ predicted):
            pair = np.stack([y, predicted])
            self._hold(self.index, self.matrix + (pair.T / [s @ y, -(s @ predicted)]) @ pair)

    def _hold(self, index: np.ndarray, matrix: np.ndarray) -> None:
        self.index, self.matrix, self._posed = index, matrix, None

    def _whole(self, theta: np.ndarray) -> np.ndarray:
        rows, theta = self._rows, theta.astype(self._rows.dtype)
        if rows.n_total > 100 * len(theta) and rows.compiled is None:
            rough = np.array(rows.sum(sums.in_float32(sums.hessian), self._family, theta), float)
            scale = np.sqrt(rough.diagonal())
            usable = np.isfinite(scale).all() and scale.all()
            if usable and np.linalg.eigvalsh(rough / scale / scale[:, None])[0] > 1e-4:
                return rough
        return np.array(rows.sum(sums.hessian, self._family, theta), float)

    def _subset(self, index: np.ndarray, theta: np.ndarray, dtype: Any) -> list[np.ndarray]:
        """The gradient and Hessian on `index`, with the Hessian's products in `dtype`."""
        rows, family, (y, weights, offset, _) = self._rows, self._family, self._rows.vectors
        position, label = np.divmod(index.astype(np.int32), np.int32(family.outputs))
        if rows.on_device:
            padded = (in_few_sizes(each, 128) for each in (position, label, theta[index]))
            statistic, size = _gathering(min(np.dtype(dtype), rows.dtype)), len(index)
            slope, hessian = rows.sum(statistic, family, *padded)
            return [slope[:size].astype(float), hessian[:size, :size].astype(float)]

        def of_chunk(part: slice, values: Any) -> tuple[np.ndarray, np.ndarray]:
            A, vectors = _with_ones(values, position == 0), (y, weights, offset)
            own = PerRow(*tree_map(lambda vector: vector[part], vectors))
            return _derivatives(A, own, family, label, theta[index], dtype)

        local = add_up(rows.over_chunks(of_chunk, np.maximum(position - 1, 0)))
        return list(map(processes.total, local))


@cache
def _gathering(dtype: np.dtype) -> Statistic:
    @quadratic
    def on_working_set(
        block: Block, family: Family, position: AnyArray, label: AnyArray, theta: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        A, vectors = sums.whole_rows(block)[:, position], PerRow(*block[1:])
        slope, hessian = _derivatives(A, vectors, family, label, theta, dtype)
        return slope, hessian.astype(theta.dtype)

    return on_working_set


def _derivatives(
    A: Any, vectors: PerRow, family: Family, label: AnyArray, theta: AnyArray, dtype: Any
) -> tuple[AnyArray, AnyArray]:
    """In the parameters `theta`, each of which has a column of A and a class `label`."""
    (y, weights, offset, _), outputs, xp = vectors, family.outputs, namespace(theta)
    w = 1 if weights is None else weights[:, None]
    by_class = theta[:, None] * (label[:, None] == np.arange(outputs)[None])
    z = _times(A, by_class).reshape(-1, *family.layout.shape)
    terms: Any = family.terms(z if offset is None else z + offset, y)
    own, shared = family.curvature_parts(terms)
    roots = xp.sqrt(w * own)
    hessian = _gram(A, roots[:, label] if outputs > 1 else roots, dtype)
    if shared is not None:
        hessian *= label[None] == label[:, None]
        hessian -= _gram(A, (xp.sqrt(w) * shared)[:, label], dtype)
    slopes = w * terms.slope.reshape(-1, outputs)
    return _times(A.T, slopes)[np.arange(len(label)), label], hessian


def _times(A: Any, other: AnyArray) -> AnyArray:
    return A @ other if is_sparse(A) else matmul(A, other)


def _with_ones(values: Any, intercepts: np.ndarray) -> Any:
    """Intercepts come first in the index, and stand in `values` as copies of column 0."""
    count = int(intercepts.sum())
    if not is_sparse(values):
        values[:, :count] = 1
        return values
    import scipy.sparse

    return scipy.sparse.hstack([np.ones((values.shape[0], count)), values[:, count:]], format="csr")


def _gram(A: Any, factors: AnyArray, dtype: Any) -> AnyArray:
    if is_sparse(A):
        scaled = A.multiply(factors).tocsr()
        return (scaled.T @ scaled).toarray()
    scaled = (
        A.astype(dtype) * factors.astype(dtype)
        if is_jax(A)
        else np.multiply(A, factors, dtype=dtype)
    )
    return matmul(scaled.T, scaled)
