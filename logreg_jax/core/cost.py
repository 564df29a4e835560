"""The likelihood and the regularised cost.

Shapes: X is (n, d), one row (d,), or rows under any leading axes (..., d); y and weights have those
axes, and sums run over all of them. A binary model has coef (d,), a scalar intercept and y from 0
to 1. A multinomial one has coef (d, k), intercept (k,) and y in 0..k−1, or probabilities (..., k).
Any other label is an error, or gives NaN under a trace, unless its row has weight zero.
"""

import math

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
    """intercept + X·coef + offset: (...), or (..., k)."""
    if jnp.shape(X)[-1:] != jnp.shape(params.coef)[:1] or jnp.ndim(params.coef) > 2:
        raise InputError(
            f"X has shape {jnp.shape(X)} and coef {jnp.shape(params.coef)}, but they must be "
            "(..., d), and (d,) or (d, k). For a batch of parameters, use jax.vmap."
        )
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
    z, labels, w = _as_rows(params, X, y, weights, offset)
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
    return total / (
        math.prod(jnp.shape(X)[:-1]) if weights is None else jnp.sum(jnp.asarray(weights))
    )


def closed_form_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Params:
    """(Σ wᵢ (σ(zᵢ) − yᵢ) xᵢ + l2·coef) / m, shaped like `params`. Equals `jax.grad(cost)`."""
    (z, labels, w), coef = _as_rows(params, X, y, weights, offset), as_float(params.coef)
    if z.ndim == 1:
        residual = w * ((1 - labels) * sigmoid(z) - labels * sigmoid(-z))
    elif labels.ndim == 2:
        residual = w[:, None] * (jax.nn.softmax(z) - labels)
    else:
        own = jax.nn.one_hot(labels.astype(int), z.shape[1], dtype=z.dtype)
        rivals = jax.nn.softmax(z) * (1 - own)
        residual = w[:, None] * (rivals - own * rivals.sum(axis=1, keepdims=True))
    slope = matmul(as_float(X).reshape(len(z), len(coef)).T, residual) + _per_coef(l2, coef) * coef
    return Params(slope / w.sum(), residual.sum(axis=0) / w.sum())


def sample(key: Array, params: Params, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
    """A label for each row, drawn from the model: Bernoulli 0 or 1, or a class index."""
    z = logits(params, X, offset)
    if jnp.ndim(params.coef) == 2:
        return jax.random.categorical(key, z)
    return jax.random.bernoulli(key, sigmoid(z)).astype(jnp.int32)


def _as_rows(
    params: Params, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, offset: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """The logits, labels and weights, checked, with all leading axes as one."""
    z, axes, outputs = logits(params, X, offset), jnp.shape(X)[:-1], jnp.shape(params.coef)[1:]
    # A column vector would broadcast to (n, n) and give a wrong number without an error.
    if z.shape != axes + outputs:
        raise InputError(
            f"The offset gives logits of shape {z.shape}; X calls for {axes + outputs}."
        )
    for name, values, allowed in ("y", y, (axes, z.shape)), ("weights", weights, (axes,)):
        if values is not None and jnp.shape(values) not in allowed:
            raise InputError(f"{name} has shape {jnp.shape(values)}; X calls for {axes}.")
    n, k = math.prod(axes), math.prod(outputs)
    labels = jnp.asarray(y).astype(z.dtype).reshape(n, *jnp.shape(y)[len(axes) :])
    w = jnp.ones(n, z.dtype) if weights is None else jnp.asarray(weights).astype(z.dtype).ravel()
    if _is_readable(y) and _is_readable(weights):
        _require_labels(np.asarray(y).reshape(labels.shape), weights, k)
    else:
        w *= jnp.where(is_label(labels, k) | (w == 0), 1, jnp.nan)
    return z.reshape(n, *outputs), normalised(labels), w


def _require_labels(y: np.ndarray, weights: ArrayLike | None, outputs: int) -> None:
    wrong = ~is_label(y, outputs) & (weights is None or np.asarray(weights).ravel() != 0)
    if wrong.any():
        wanted = "between 0 and 1" if outputs == 1 else f"a class from 0 to {outputs - 1}"
        raise InputError(
            f"y has {y[wrong][0]} in row {wrong.argmax()}, but must be "
            f"{wanted if y.ndim == 1 else 'probabilities that sum to 1'}. "
            "Recode the labels, or use fit, which takes any."
        )


def normalised(y: Array) -> Array:
    """Rows of class probabilities, without the rounding in their sums. Labels stay as they are."""
    if y.ndim == 1:
        return y
    total = y.sum(axis=1, keepdims=True)
    return y / jnp.where(total > 0, total, 1)


def _is_readable(values: ArrayLike | None) -> bool:
    if isinstance(values, jax.core.Tracer):
        return False
    return not isinstance(values, Array) or values.is_fully_addressable


def is_label(y: AnyArray, outputs: int) -> AnyArray:
    """Per row: whether a model with so many logits to a row can take `y`, (n,) or (n, k)."""
    if y.ndim == 2:  # the allowance is for probabilities that were bfloat16
        return (y >= 0).all(axis=1) & (abs(y.sum(axis=1) - 1) < 0.01)
    if outputs == 1:
        return (y >= 0) & (y <= 1)
    return (y >= 0) & (y < outputs) & (y % 1 == 0)


def _per_coef(strength: ArrayLike, coef: Array) -> Array:
    values = jnp.asarray(strength, coef.dtype)
    return values[:, None] if 0 < values.ndim < coef.ndim else values
