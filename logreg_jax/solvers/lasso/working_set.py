"""The coefficients that a lasso step may move, and the Hessian of the loss on those."""

from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Family
from logreg_jax.rows import Rows
from logreg_jax.rows.base import add_up
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import is_sparse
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
        family, (y, weights, offset, _) = self._family, self._rows.vectors
        outputs = family.outputs
        position, label = np.divmod(index, outputs)
        by_class = theta[index, None] * (label[:, None] == np.arange(outputs))

        def derivatives(part: slice, values: Any) -> tuple[np.ndarray, np.ndarray]:
            A, w = _with_ones(values, position == 0), 1 if weights is None else weights[part, None]
            z = (A @ by_class).reshape(-1, *family.layout.shape)
            terms: Any = family.terms(z if offset is None else z + offset[part], y[part])
            own, shared = family.curvature_parts(terms)
            by_entry = label if outputs > 1 else [0]
            hessian = _gram(A, np.sqrt(w * own)[:, by_entry], dtype)
            if shared is not None:
                hessian *= label == label[:, None]
                hessian -= _gram(A, (np.sqrt(w) * shared)[:, label], dtype)
            slopes = w * terms.slope.reshape(-1, outputs)
            return (A.T @ slopes)[np.arange(len(index)), label], hessian

        local = add_up(self._rows.over_chunks(derivatives, np.maximum(position - 1, 0)))
        return list(map(processes.total, local))


def _with_ones(values: Any, intercepts: np.ndarray) -> Any:
    """Intercepts come first in the index, and stand in `values` as copies of column 0."""
    count = int(intercepts.sum())
    if not is_sparse(values):
        values[:, :count] = 1
        return values
    import scipy.sparse

    return scipy.sparse.hstack([np.ones((values.shape[0], count)), values[:, count:]], format="csr")


def _gram(A: Any, factors: np.ndarray, dtype: Any) -> np.ndarray:
    scaled = A.multiply(factors).tocsr() if is_sparse(A) else np.multiply(A, factors, dtype=dtype)
    product = scaled.T @ scaled
    return product.toarray() if is_sparse(product) else product
