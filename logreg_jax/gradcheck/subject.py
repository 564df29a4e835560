"""The side of the check that is under test: a JAX cost and its derivatives, by each method."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core import cost as core
from logreg_jax.gradcheck.numerical import Sample
from logreg_jax.gradcheck.written import Function, Written, as_params, as_point
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray, matmul


def cast(rows: Sample, dtype: str) -> Sample:
    return jax.tree.map(lambda array: np.asarray(array, dtype), rows)


def _call(function: Function, point: AnyArray, rows: Sample) -> AnyArray:
    params = as_params(point, rows.outputs)
    return function(params, rows.X, rows.y, l2=rows.l2, weights=rows.weights, offset=rows.offset)


class Subject(NamedTuple):
    cost: Written | None
    loss: Function | None
    regularizer: Function | None
    forward: bool = True  # whether it can be differentiated in forward mode

    @property
    def is_built_in(self) -> bool:
        return not (self.cost or self.loss or self.regularizer)

    def value(self, point: AnyArray, rows: Sample) -> AnyArray:
        params, w = as_params(point, rows.outputs), _weights(rows)
        if self.cost is not None:
            value = self.cost(point, rows, jnp)
        elif self.loss is None:
            value = _call(core.cost, point, rows)
        else:
            total = matmul(self.loss(core.logits(params, rows.X, rows.offset), rows.y), w)
            value = (total + rows.l2 / 2 * jnp.sum(params.coef**2)) / w.sum()
        return value if self.regularizer is None else value + self.regularizer(params) / w.sum()


def _weights(rows: Sample) -> AnyArray:
    return jnp.ones(len(rows.X), rows.X.dtype) if rows.weights is None else rows.weights


@partial(compiled, static=0)
def values(subject: Subject, points: AnyArray, rows: Sample) -> AnyArray:
    return jax.vmap(subject.value, (0, None))(points, rows)


def is_traceable(cost: Written, sample: Sample) -> bool:
    """A NumPy cost is not. It has run on arrays, so whatever it raises here is about tracers."""
    try:
        with jax.enable_x64(True):
            jax.eval_shape(partial(cost, xp=jnp), sample.units, sample)
    except Exception:
        return False
    return True


def has_forward_mode(subject: Subject, sample: Sample) -> bool:
    """A `custom_vjp` has none. JAX may say so only when it lowers the function."""
    rows = cast(sample, "float32")
    point = np.zeros((sample.X.shape[1] + 1) * sample.outputs, np.float32)
    try:
        jax.jit(lambda at: jax.jvp(partial(subject.value, rows=rows), (at,), (at,))).lower(point)
    except TypeError as error:
        if "custom_vjp" not in str(error):
            raise
        return False
    return True


@partial(compiled, static=0)
def derivatives(
    subject: Subject, point: AnyArray, across: AnyArray, rows: Sample
) -> dict[str, tuple[AnyArray, ...]]:
    """By method: the gradient (P,), and the Hessian times `across`."""
    value = partial(subject.value, rows=rows)
    reverse, pull_back = jax.vjp(jax.grad(value), point)
    found = {"reverse mode": (reverse, pull_back(across)[0])}
    if subject.forward:
        found["forward mode"] = jax.jvp(jax.jacfwd(value), (point,), (across,))
    if subject.is_built_in:
        gradient = as_point(_call(core.closed_form_gradient, point, rows))
        found["closed form"] = gradient, _closed_form_product(point, across, rows)
    return found


def _closed_form_product(point: AnyArray, across: AnyArray, rows: Sample) -> AnyArray:
    """(Σ wᵢ pᵢ(1 − pᵢ) xᵢxᵢᵀ + l2·I)·v / m, or its softmax counterpart."""
    X, w, v = rows.X, _weights(rows), as_params(across, rows.outputs)
    z, dz = core.logits(as_params(point, rows.outputs), X, rows.offset), core.logits(v, X)
    if z.ndim == 1:
        change = w * jax.nn.sigmoid(z) * jax.nn.sigmoid(-z) * dz
    else:
        p = jax.nn.softmax(z)
        change = w[:, None] * p * (dz - (p * dz).sum(axis=1, keepdims=True))
    return as_point((matmul(X.T, change) + rows.l2 * v.coef, change.sum(axis=0))) / w.sum()
