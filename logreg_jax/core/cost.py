"""The likelihood and the regularised cost.

Shapes: X is (n, d); y, weights and offset are (n,). A binary model has coef (d,), a scalar
intercept and y between 0 and 1. A multinomial one has coef (d, k), intercept (k,) and y in 0..k−1.
Any other label is an error, or gives NaN under a trace, unless its row has weight zero.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from logreg_jax.core.layout import Params
from logreg_jax.core.losses import as_float, logistic_loss, sigmoid, softmax_loss
from logreg_jax.errors import InputError
from logreg_jax.runtime.engines import AnyArray, matmul


def logits(params: Params, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
    """intercept + X·coef + offset: (n,), or (n, k)."""
    z = matmul(as_float(X), as_float(params.coef))
    z = z + jnp.broadcast_to(params.intercept, z.shape)
    return z if offset is None else z + jnp.asarray(offset)


def log_likelihood(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """Σ wᵢ log P(yᵢ | xᵢ), a scalar, for X (n, d) and y, weights and offset (n,)."""
    z = logits(params, X, offset)
    labels, w = _labels_and_weights(y, weights, z)
    losses = logistic_loss(z, labels) if z.ndim == 1 else softmax_loss(z, labels)
    return -jnp.sum(losses * w)


def loss(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """−log-likelihood / m, a scalar, where m is the sum of the weights."""
    return cost(params, X, y, weights=weights, offset=offset)


def cost(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """loss + (l2 / 2m) Σ coef² + (l1 / m) Σ |coef|. Each penalty is a scalar or (d,)."""
    coef = as_float(params.coef)
    # sign(0) = 0 gives the subgradient that treats both directions alike.
    penalty = _per_coef(l2, coef) * coef**2 / 2 + _per_coef(l1, coef) * coef * jnp.sign(coef)
    total = penalty.sum() - log_likelihood(params, X, y, weights, offset)
    return total / (jnp.shape(X)[0] if weights is None else jnp.sum(jnp.asarray(weights)))


def closed_form_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Params:
    """(Σ wᵢ (σ(zᵢ) − yᵢ) xᵢ + l2·coef) / m, shaped like `params`. Equals `jax.grad(cost)`."""
    z, coef = logits(params, X, offset), as_float(params.coef)
    labels, w = _labels_and_weights(y, weights, z)
    if z.ndim == 1:
        residual = w * ((1 - labels) * sigmoid(z) - labels * sigmoid(-z))
    else:
        own = jax.nn.one_hot(labels.astype(int), z.shape[1], dtype=z.dtype)
        rivals = jax.nn.softmax(z) * (1 - own)
        residual = w[:, None] * (rivals - own * rivals.sum(axis=1, keepdims=True))
    slope = matmul(as_float(X).T, residual) + _per_coef(l2, coef) * coef
    return Params(slope / w.sum(), residual.sum(axis=0) / w.sum())


def sample(key: Array, params: Params, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
    """Labels (n,) drawn from the model: Bernoulli 0 or 1, or a class index."""
    z = logits(params, X, offset)
    if z.ndim == 2:
        return jax.random.categorical(key, z)
    return jax.random.bernoulli(key, sigmoid(z)).astype(jnp.int32)


def _per_row(name: str, values: ArrayLike, z: Array) -> Array:
    # A column vector would broadcast to (n, n) and give a wrong number without an error.
    if jnp.shape(values) != z.shape[:1]:
        raise InputError(f"{name} has shape {jnp.shape(values)}; X calls for {z.shape[:1]}.")
    return jnp.asarray(values).astype(z.dtype)


def _labels_and_weights(y: ArrayLike, weights: ArrayLike | None, z: Array) -> tuple[Array, Array]:
    labels = _per_row("y", y, z)
    w = jnp.ones(len(z), z.dtype) if weights is None else _per_row("weights", weights, z)
    outputs = 1 if z.ndim == 1 else z.shape[1]
    if _is_readable(y) and _is_readable(weights):
        given = np.asarray(y)
        wrong = ~is_label(given, outputs) & (weights is None or np.asarray(weights) != 0)
        if wrong.any():
            wanted = "between 0 and 1" if outputs == 1 else f"a class from 0 to {outputs - 1}"
            raise InputError(
                f"y has {given[wrong][0]} in row {wrong.argmax()}, but must be {wanted}. "
                "Recode the labels, or use fit, which takes any."
            )
        return labels, w
    return labels, w * jnp.where(is_label(labels, outputs) | (w == 0), 1, jnp.nan)


def _is_readable(values: ArrayLike | None) -> bool:
    if isinstance(values, jax.core.Tracer):
        return False
    return not isinstance(values, Array) or values.is_fully_addressable


def is_label(y: AnyArray, outputs: int) -> AnyArray:
    """Elementwise: whether a model with so many logits to a row can take `y`."""
    if outputs == 1:
        return (y >= 0) & (y <= 1)
    return (y >= 0) & (y < outputs) & (y % 1 == 0)


def _per_coef(strength: ArrayLike, coef: Array) -> Array:
    values = jnp.asarray(strength, coef.dtype)
    return values[:, None] if 0 < values.ndim < coef.ndim else values
