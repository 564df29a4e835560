"""The link and the per-row losses as JAX functions, whose derivatives are the rules of `terms`.

Autodiff of their values would meet the kink of |z| at zero, where every fit starts.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from logreg_jax.core.terms import Logistic, Softmax
from logreg_jax.runtime.compiling import compiled

RowLoss = Callable[[Array, Array], Array]
Pair = tuple[Array, Array]
Terms = TypeVar("Terms", Logistic, Softmax)


def as_float(values: ArrayLike) -> Array:
    """`values` as a JAX array of at least float32 precision."""
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(jnp.result_type(array, float), jnp.float32))


def sigmoid(z: ArrayLike) -> Array:
    """The probability 1 / (1 + e⁻ᶻ) of log-odds `z`, elementwise."""
    return _slope(as_float(z), jnp.zeros_like(as_float(z)))


def odds(probability: ArrayLike) -> Array:
    """p / (1 − p), elementwise."""
    p = as_float(probability)
    return p / (1 - p)


def log_odds(probability: ArrayLike) -> Array:
    """log(p / (1 − p)), elementwise: the inverse of `sigmoid`."""
    p = as_float(probability)
    return jnp.log(p) - jnp.log1p(-p)


def logistic_loss(z: ArrayLike, y: ArrayLike) -> Array:
    """−y log σ(z) − (1 − y) log σ(−z), elementwise, for y between 0 and 1."""
    return _loss(*jnp.broadcast_arrays(logits := as_float(z), jnp.asarray(y, logits.dtype)))


_loss = jax.custom_jvp(lambda z, y: Logistic(z, y).loss)
_slope = jax.custom_jvp(lambda z, y: Logistic(z, y).slope)
_variance = jax.custom_jvp(lambda z: Logistic(z, None).variance)
_loss.defjvps(lambda dz, _, z, y: _slope(z, y) * dz, lambda dy, _, z, y: -z * dy)
_slope.defjvps(lambda dz, _, z, y: _variance(z) * dz, lambda dy, _, z, y: -dy)
_variance.defjvps(lambda dz, variance, z: variance * Logistic(z, None).variance_rate * dz)


@jax.custom_jvp
def softmax_loss(z: Array, y: Array) -> Array:
    """−log softmax(z)[y] for logits (n, k), and class indices (n,) or probabilities (n, k)."""
    return Softmax(z, y).loss


@softmax_loss.defjvp
def _softmax_loss_jvp(primals: Pair, tangents: Pair) -> Pair:
    terms, (dz, dy) = Softmax(*primals), tangents
    change = terms.slope * dz
    if terms.y.ndim == terms.z.ndim:
        change -= jax.nn.log_softmax(terms.z) * dy
    return softmax_loss(*primals), change.sum(axis=-1)


def squared_loss(z: Array, y: Array) -> Array:
    """(z − y)² / 2, elementwise: linear regression."""
    return (z - y) ** 2 / 2


def hinge_loss(z: Array, y: Array) -> Array:
    """max(0, 1 − (2y − 1) z), elementwise, for y of 0 or 1: a linear SVM."""
    return jnp.maximum(0, 1 - (2 * y - 1) * z)


def differentiated(terms: Terms, own: RowLoss | None = None) -> Terms:
    """`terms` with the slopes that `jax.grad` gives: of the family's loss, or the user's."""
    row_loss = own or (logistic_loss if isinstance(terms, Logistic) else softmax_loss)
    loss, slope = _value_and_slope(row_loss, terms.z, terms.y)
    vars(terms).update(loss=loss, slope=slope)
    if own is hinge_loss:
        vars(terms).update(curvature=jnp.full_like(slope, 0.25))
    elif own is not None:  # kept from going negative, so that steps lead downhill
        slopes = jax.grad(lambda z: own(z, terms.y).sum())
        second = jax.jvp(slopes, (terms.z,), (jnp.ones_like(slope),))[1]
        least = float(jnp.finfo(slope.dtype).tiny) ** 0.5 * abs(slope)
        vars(terms).update(curvature=jnp.maximum(second, least))
    return terms


@partial(compiled, static=0)
def _value_and_slope(row_loss: RowLoss, z: Array, y: Array) -> Pair:
    def total(z: Array) -> Pair:
        return (losses := row_loss(z, y)).sum(), losses

    return jax.grad(total, has_aux=True)(z)[::-1]
