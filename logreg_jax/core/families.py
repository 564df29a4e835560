"""What differs between models with one logit per row and models with one per class.

Parameters travel as one flat vector `theta`. Reshaped, row 0 is the intercept and row j + 1 the
coefficient of column j; a multinomial model has one column per class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core.blocks import AnyArray, Operator
from logreg_jax.core.losses import hinge_loss, logistic_loss, softmax_loss
from logreg_jax.runtime.compiling import compiled

# An offset that makes a probability exactly 0 or 1, and keeps every product finite.
SATURATED = 1e30


@jax.tree_util.register_static
@dataclass(frozen=True)
class Binary:
    """One logit per row, under the logistic loss or any other elementwise one."""

    row_loss: Callable[[AnyArray, AnyArray], AnyArray] = logistic_loss
    outputs = 1

    @property
    def smooth(self) -> bool:
        return self.row_loss is not hinge_loss

    @property
    def max_curvature(self) -> AnyArray:
        """No row's second derivative is larger. A user's loss is probed for it."""
        if self.row_loss in (logistic_loss, hinge_loss):
            return 0.25
        z = jnp.tile(jnp.linspace(-8, 8, 129), 2)
        return self.curvatures(z, jnp.repeat(jnp.arange(2), 129)).max()

    def table(self, theta: AnyArray) -> AnyArray:
        return theta

    def losses(self, z: AnyArray, y: AnyArray) -> AnyArray:
        return self.row_loss(z, y.astype(z.dtype))

    def curvatures(self, z: AnyArray, y: AnyArray) -> AnyArray:
        """Each row's second derivative, kept from going negative so that steps lead downhill."""
        if not self.smooth:
            return jnp.full_like(z, self.max_curvature)
        slopes = jax.grad(lambda z: self.losses(z, y).sum())
        first, second = jax.jvp(slopes, (z,), (jnp.ones_like(z),))
        # Far on the wrong side it underflows, and a solver would never fetch that row back.
        return jnp.maximum(second, float(jnp.finfo(z.dtype).tiny) ** 0.5 * abs(first))

    def hessian_terms(self, z: AnyArray, y: AnyArray) -> AnyArray:
        return self.curvatures(z, y)

    def hessian(self, X: Operator, terms: AnyArray, weights: AnyArray) -> AnyArray:
        return X.gram(terms * weights)

    def margins(self, z: AnyArray, y: AnyArray) -> AnyArray:
        """How far each row's logit leans towards its own label."""
        return (2 * (y > 0.5).astype(z.dtype) - 1) * z

    def separable(self, y: np.ndarray) -> np.ndarray:
        """Which margins can grow for ever with gain: not those of rows with both outcomes."""
        return (y == 0) | (y == 1)

    def saturating_offset(self, separated: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.margins(SATURATED * separated, y)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Multinomial:
    """One logit per row and class, under the softmax loss. Methods mirror those of `Binary`.

    Labels are class indices (n,), or rows of class probabilities (n, k).
    """

    outputs: int
    smooth = True
    max_curvature = 0.5

    def table(self, theta: AnyArray) -> AnyArray:
        return theta.reshape(-1, self.outputs)

    def losses(self, z: AnyArray, y: AnyArray) -> AnyArray:
        if y.ndim == 2:
            return -(y * jax.nn.log_softmax(z)).sum(axis=1)
        return softmax_loss(z, y.astype(jnp.int32))

    def curvatures(self, z: AnyArray, y: AnyArray) -> AnyArray:
        p = jax.nn.softmax(z)
        # The likeliest class's complement is summed from the others, which keeps its tail.
        likeliest = self._own(z)
        return p * jnp.where(likeliest, (p * ~likeliest).sum(axis=1, keepdims=True), 1 - p)

    def hessian_terms(self, z: AnyArray, y: AnyArray) -> AnyArray:
        return jax.nn.softmax(z)

    def hessian(self, X: Operator, terms: AnyArray, weights: AnyArray) -> AnyArray:
        # diag(p) − ppᵀ is a sum over pairs of classes, and so needs no 1 − p.
        products = X.cross(weighted(terms[:, :-1], weights), terms[:, 1:])
        return _from_pairs(products)

    def margins(self, z: AnyArray, y: AnyArray) -> AnyArray:
        return (z * self._own(y)).sum(axis=1, keepdims=True) - z

    def separable(self, y: np.ndarray) -> np.ndarray:
        return ~self._own(y) if y.ndim == 1 else y == 0

    def saturating_offset(self, separated: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -SATURATED * separated

    def _own(self, y: AnyArray) -> AnyArray:
        return self.labels(y)[:, None] == np.arange(self.outputs)[None, :]

    def labels(self, y: AnyArray) -> AnyArray:
        """Each row's class, or its likeliest."""
        return y if y.ndim == 1 else y.argmax(axis=1)


@compiled
def _from_pairs(products: AnyArray) -> AnyArray:
    """The Hessian, from the products of every class but the last with every one but the first."""
    pairs = jnp.pad(products, ((0, 0), (0, 1), (0, 0), (1, 0)))
    p, k = pairs.shape[:2]
    first, second = np.arange(k)[None, :, None, None], np.arange(k)[None, None, None, :]
    pairs = jnp.where(first < second, pairs, 0)
    pairs += pairs.transpose(2, 3, 0, 1)
    return jnp.where(first == second, pairs.sum(axis=3, keepdims=True), -pairs).reshape(p * k, -1)


Family: TypeAlias = Binary | Multinomial


def weighted(values: AnyArray, weights: AnyArray) -> AnyArray:
    """Per-row values (n,) or (n, m), each multiplied by its row's weight."""
    return values * (weights if values.ndim == 1 else weights[:, None])
