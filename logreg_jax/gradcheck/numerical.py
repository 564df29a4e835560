"""The independent side of the check: a NumPy cost, and finite differences with error bounds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from logreg_jax.runtime.engines import AnyArray, pytree, static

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
    def total(self) -> AnyArray:
        """m: the number of rows, or the sum of their weights."""
        return len(self.X) if self.weights is None else self.weights.sum()

    @property
    def ridge(self) -> np.ndarray:
        """The penalty's curvature in each parameter: (P,)."""
        return np.repeat(np.r_[0, np.full(self.X.shape[1], self.l2 / self.total)], self.outputs)

    @property
    def sizes(self) -> np.ndarray:
        """How far each parameter moves each row's logit: (n, P)."""
        return np.repeat(abs(self.with_ones), self.outputs, axis=1)

    @property
    def units(self) -> np.ndarray:
        """The step in each parameter that moves no logit by more than one."""
        largest = self.sizes.max(axis=0)
        return 1 / np.where(largest > 0, largest, 1)

    @property
    def indicators(self) -> np.ndarray:
        """The labels as (outputs, n)."""
        if self.outputs == 1:
            return self.y[None]
        return (self.y == np.arange(self.outputs)[:, None]).astype(float)

    def random_point(self, rng: np.random.Generator, largest_logit: float) -> np.ndarray:
        units = self.units
        point = rng.choice([-1, 1], len(units)) * rng.uniform(0.3, 1, len(units)) * units
        return point * largest_logit / abs(self.with_ones @ point.reshape(-1, self.outputs)).max()

    def logits(self, points: np.ndarray) -> np.ndarray:
        """(M, outputs, n)."""
        z = np.tensordot(points.reshape(len(points), -1, self.outputs), self.with_ones, (1, 1))
        return z if self.offset is None else z + self.offset.T

    def probabilities(self, z: np.ndarray) -> np.ndarray:
        return expit(z) if self.outputs == 1 else softmax(z, axis=1)

    def pulled_back(self, residuals: np.ndarray) -> np.ndarray:
        """The mean of residual times row: (M, outputs, n) to (M, P)."""
        return (
            ((residuals * self.shares) @ self.with_ones).swapaxes(1, 2).reshape(len(residuals), -1)
        )

    def logistic_gradients(self, points: np.ndarray) -> np.ndarray:
        residuals = self.probabilities(self.logits(points)) - self.indicators
        return self.pulled_back(residuals) + self.ridge * points

    def logistic_costs(self, points: np.ndarray) -> np.ndarray:
        """The cost, written from its definition with nothing shared with the library's."""
        z = self.logits(points)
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
