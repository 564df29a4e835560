"""The independent side of the check: a NumPy cost, and finite differences with error bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from logreg_jax.runtime.engines import pytree, static

EPS = np.finfo(np.float64).eps
# Many points (M, P) to their costs (M,).
Costs = Callable[[np.ndarray], np.ndarray]


@pytree
@dataclass(frozen=True)
class Sample:
    """The rows and the penalty that a cost is checked on."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    l2: float
    outputs: int = static()

    @property
    def with_ones(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.X)), self.X])

    @property
    def shares(self) -> np.ndarray:
        weights = np.ones(len(self.X)) if self.weights is None else self.weights
        return weights / weights.sum()

    @property
    def ridge(self) -> np.ndarray:
        """The penalty's curvature in each parameter: (P,)."""
        total = len(self.X) if self.weights is None else self.weights.sum()
        return np.repeat(np.r_[0, np.full(self.X.shape[1], self.l2 / total)], self.outputs)

    def logistic_costs(self, points: np.ndarray) -> np.ndarray:
        """The cost, written from its definition with nothing shared with the library's."""
        tables = points.reshape(len(points), -1, self.outputs)
        z = np.tensordot(tables, self.with_ones, (1, 1))  # (M, outputs, n)
        z += 0 if self.offset is None else self.offset.T
        if self.outputs == 1:
            losses = np.logaddexp(0, z[:, 0]) - self.y * z[:, 0]
        else:
            losses = logsumexp(z, axis=1) - z[:, self.y.astype(int), np.arange(len(self.y))]
        return losses @ self.shares + points**2 @ self.ridge / 2


def _stencils(step: float) -> tuple[np.ndarray, np.ndarray]:
    """Offsets, and a fourth-order first derivative's weights at this step and at twice it."""
    weights = np.array([[0, 1, -8, 8, -1, 0], [0.5, -4, 0, 0, 4, -0.5]]) / (12 * step)
    return step * np.array([-4, -2, -1, 1, 2, 4]), weights


def _in_batches(costs: Costs, points: np.ndarray) -> np.ndarray:
    flat = points.reshape(-1, points.shape[-1])
    values = [costs(flat[i : i + 144]) for i in range(0, len(flat), 144)]
    return np.concatenate(values).reshape(points.shape[:-1])


def slopes(
    costs: Costs, point: np.ndarray, directions: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The derivative along each direction (D, P), and a bound on its error.

    A unit step along a direction should move no logit by more than one. `size` bounds the terms
    that the cost sums, and so its rounding.
    """
    step = 2e-3
    offsets, weights = _stencils(step)
    values = _in_batches(costs, point + offsets[:, None, None] * directions)
    fine, coarse = weights @ values
    return fine, 2 * abs(fine - coarse) + 8 * EPS * (size + abs(values).max()) / step


def bends(
    costs: Costs, point: np.ndarray, directions: np.ndarray, across: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The second derivative along each direction and `across` (P,), and a bound on its error."""
    step = 1e-2
    offsets, weights = _stencils(step)
    moves = offsets[:, None, None, None] * across + offsets[:, None, None] * directions
    values = _in_batches(costs, point + moves)
    fine, coarse = np.einsum("sa,sb,abd->sd", weights, weights, values)
    return fine, 2 * abs(fine - coarse) + 16 * EPS * (size + abs(values).max()) / step**2
