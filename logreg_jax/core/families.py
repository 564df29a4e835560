"""The kinds of model: all that differs between one logit for each row and one for each class.

Logits are (n, *layout.shape), or (n, fits, *layout.shape) in a batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from logreg_jax.core.blocks import Operator, weighted
from logreg_jax.core.layout import Layout
from logreg_jax.core.terms import Logistic, Softmax
from logreg_jax.runtime.engines import AnyArray, namespace, pytree, static

# An offset that makes a probability exactly 0 or 1, and keeps every product finite.
SATURATED = 1e30
# A separating direction raises each separated training row by at least 1; less is rounding.
ON_THE_BOUNDARY = 1e-5


@pytree
@dataclass(frozen=True)
class Binary:
    """One logit per row, under the logistic loss or a JAX function of the user's `own`."""

    own: Callable[[AnyArray, AnyArray], AnyArray] | None = static(default=None)
    smooth: bool = static(default=True)
    name, layout, outputs = "binary", Layout(()), 1
    event = 1  # the class that a threshold decides on
    scored = range(1, 2)  # the classes that `probabilities` gives

    @property
    def max_curvature(self) -> AnyArray:
        """No row's second derivative is larger. A user's loss is probed for it."""
        if self.own is None:
            return 0.25
        import jax.numpy as jnp

        z = jnp.tile(jnp.linspace(-8, 8, 129), 2)
        return self.terms(z, jnp.repeat(jnp.arange(2), 129)).curvature.max()

    def terms(self, z: AnyArray, y: AnyArray) -> Logistic:
        terms = Logistic(z, y.astype(z.dtype, copy=False))
        if terms.xp is np:
            return terms
        from logreg_jax.core.losses import differentiated

        return differentiated(terms, self.own)

    def hessian(self, X: Operator, terms: Logistic, weights: AnyArray) -> AnyArray:
        return X.gram((terms.curvature * weights).T)

    def curvature_parts(self, terms: Logistic) -> tuple[AnyArray, AnyArray]:
        """d and u, each (n, outputs) or None, such that a row's curvature is diag(d) − uuᵀ."""
        return terms.curvature[:, None], None

    def probabilities(self, z: np.ndarray) -> np.ndarray:
        """Of the event."""
        with np.errstate(over="ignore"):  # 1 / inf is the right zero
            return 1 / (1 + np.exp(-z))

    def log_probabilities(self, z: np.ndarray) -> np.ndarray:
        """Of each class: (n, 2)."""
        with np.errstate(invalid="ignore"):  # incomplete rows
            return -np.logaddexp(0, np.column_stack([z, -z]))

    def choose(self, probability: np.ndarray, threshold: float) -> np.ndarray:
        """Each row's predicted class; −1 for NaN."""
        return np.where(np.isnan(probability), -1, probability >= threshold)

    def limit(self, z: np.ndarray, lean: np.ndarray) -> np.ndarray:
        """z + ∞·lean, where `lean` is what a separating direction adds to the logits."""
        return np.where((abs(lean) > ON_THE_BOUNDARY) & ~np.isnan(z), np.copysign(np.inf, lean), z)

    def null_logits(self, totals: np.ndarray) -> np.ndarray:
        """The intercepts that give each class its share of `totals`."""
        return np.diff(np.log(totals))

    def margins(self, z: AnyArray, y: AnyArray) -> AnyArray:
        """How far each row's logit leans towards its own label."""
        return (2 * (y > 0.5).astype(z.dtype) - 1) * z

    def separable(self, y: np.ndarray) -> np.ndarray:
        """Which margins can grow for ever with gain: not those of rows with both outcomes."""
        return (y == 0) | (y == 1)

    def saturating_offset(self, separated: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.margins(SATURATED * separated, y)


@pytree
@dataclass(frozen=True)
class Multinomial:
    """One logit per row and class, under the softmax loss. Methods mirror those of `Binary`."""

    outputs: int = static()
    name, own, smooth, max_curvature, event = "multinomial", None, True, 0.5, None

    @property
    def scored(self) -> range:
        return range(self.outputs)

    @property
    def layout(self) -> Layout:
        return Layout((self.outputs,))

    def terms(self, z: AnyArray, y: AnyArray) -> Softmax:
        terms = Softmax(z, y.astype(z.dtype if y.ndim == z.ndim else np.int32, copy=False))
        if terms.xp is np:
            return terms
        from logreg_jax.core.losses import differentiated

        return differentiated(terms)

    def hessian(self, X: Operator, terms: Softmax, weights: AnyArray) -> AnyArray:
        """diag(p) − ppᵀ is a sum over pairs of classes, and so needs no 1 − p."""
        p, k = terms.probability, self.outputs
        pairs = X.cross(weighted(p[..., :-1], weights).swapaxes(0, -2), p[..., 1:].swapaxes(0, -2))
        xp, (*fits, width, _, _, _) = namespace(pairs), pairs.shape
        first, second = np.indices((1,) * len(fits) + (1, k, 1, k), sparse=True)[-3::2]
        pairs = xp.pad(pairs, [(0, 0)] * len(fits) + [(0, 0), (0, 1), (0, 0), (1, 0)])
        pairs = xp.where(first < second, pairs, 0)
        pairs = pairs + pairs.swapaxes(-1, -3)
        whole = xp.where(first == second, pairs.sum(axis=-1, keepdims=True), -pairs)
        return whole.reshape(*fits, width * k, -1)

    def curvature_parts(self, terms: Softmax) -> tuple[AnyArray, AnyArray]:
        return terms.probability, terms.probability

    def probabilities(self, z: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(z))

    def log_probabilities(self, z: np.ndarray) -> np.ndarray:
        """Saved models promise the bits of this order of sums, which `Softmax` need not keep."""
        with np.errstate(invalid="ignore"):  # incomplete rows
            shifted = z - z.max(axis=1, keepdims=True)
            rivals = np.exp(shifted)
            rivals[np.arange(len(z)), shifted.argmax(axis=1)] = 0
            return shifted - np.log1p(rivals.sum(axis=1, keepdims=True))

    def choose(self, probability: np.ndarray, threshold: float) -> np.ndarray:
        return np.where(np.isnan(probability[:, 0]), -1, probability.argmax(axis=1))

    def limit(self, z: np.ndarray, lean: np.ndarray) -> np.ndarray:
        return Binary().limit(z, lean - lean.max(axis=1, keepdims=True))

    def null_logits(self, totals: np.ndarray) -> np.ndarray:
        return np.log(totals) - np.log(totals[0])

    def margins(self, z: AnyArray, y: AnyArray) -> AnyArray:
        """Against each class. A row of probabilities stands by its likeliest."""
        return (z * self._own(y, z.ndim)).sum(axis=-1, keepdims=True) - z

    def separable(self, y: np.ndarray) -> np.ndarray:
        return ~self._own(y, 2) if y.ndim == 1 else y == 0

    def saturating_offset(self, separated: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -SATURATED * separated

    def _own(self, y: AnyArray, ndim: int) -> AnyArray:
        labels = y.argmax(axis=-1) if y.ndim == ndim else y
        return labels[..., None] == np.arange(self.outputs).reshape(*[1] * labels.ndim, -1)


Family: TypeAlias = Binary | Multinomial


def families(classes: int) -> dict[str, Family]:
    """By name, those that can model so many classes."""
    every: list[Family] = [Binary(), Multinomial(classes)]
    return {family.name: family for family in every if classes == 2 or family.event is None}
