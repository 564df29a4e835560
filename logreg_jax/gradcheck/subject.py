"""The side of the check that is under test: a JAX cost and its derivatives, by each method."""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core import cost as core
from logreg_jax.core.layout import Params
from logreg_jax.errors import InputError
from logreg_jax.gradcheck.numerical import Sample
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray, matmul

Function = Callable[..., AnyArray]
# The names by which a function may ask for each argument that the check can vary.
SPELLINGS = {
    "l2": ("l2", "lam", "lambda_", "lmbda", "reg", "ridge"),
    "weights": ("weights", "weight", "sample_weight", "sample_weights", "w"),
    "offset": ("offset", "offsets"),
}


def as_params(point: AnyArray, outputs: int) -> Params:
    table = point if outputs == 1 else point.reshape(-1, outputs)
    return Params(table[1:], table[0])


def as_point(params: tuple[AnyArray, AnyArray], xp: ModuleType = jnp) -> AnyArray:
    coef, intercept = params
    return xp.concatenate([xp.ravel(xp.asarray(intercept)), xp.ravel(xp.asarray(coef))])


def cast(rows: Sample, dtype: str) -> Sample:
    return jax.tree.map(lambda array: np.asarray(array, dtype), rows)


def call(function: Function, point: AnyArray, rows: Sample) -> AnyArray:
    """Call with (params, X, y), and those of l2, weights and offset that the function takes."""
    keywords = {name: getattr(rows, role) for name, role in roles(function).items()}
    return function(as_params(point, rows.outputs), rows.X, rows.y, **keywords)


def _further_parameters(function: Function) -> list[inspect.Parameter]:
    """Those that (params, X, y) do not fill."""
    parameters = inspect.signature(function).parameters.values()
    return [p for i, p in enumerate(parameters) if i >= 3 or p.kind > p.VAR_POSITIONAL]


def roles(function: Function) -> dict[str, str]:
    """By the function's own name for it: which of l2, weights and offset a parameter is."""
    parameters = _further_parameters(function)
    names = {p.name for p in parameters}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    found = {}
    for role, spellings in SPELLINGS.items():
        if name := next(filter(names.__contains__, spellings), role if takes_any else None):
            found[name] = role
    return found


def left_at_default(function: Function) -> list[str]:
    """The parameters whose meaning the check does not know."""
    left, known = [], roles(function)
    for p in _further_parameters(function):
        if p.name in known or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            continue
        if p.default is p.empty:
            raise InputError(
                f"The check has no value for your function's argument {p.name!r}. Name it l2, "
                "weights or offset if it is one of those, or else give it a default."
            )
        left.append(p.name)
    return left


class Subject(NamedTuple):
    cost: Function | None
    loss: Function | None
    regularizer: Function | None
    forward: bool = True  # whether it can be differentiated in forward mode

    @property
    def is_built_in(self) -> bool:
        return not (self.cost or self.loss or self.regularizer)

    def value(self, point: AnyArray, rows: Sample) -> AnyArray:
        params, w = as_params(point, rows.outputs), _weights(rows)
        if self.loss is None:
            value = call(self.cost or core.cost, point, rows)
        else:
            total = matmul(self.loss(core.logits(params, rows.X, rows.offset), rows.y), w)
            value = (total + rows.l2 / 2 * jnp.sum(params.coef**2)) / w.sum()
        return value if self.regularizer is None else value + self.regularizer(params) / w.sum()


def _weights(rows: Sample) -> AnyArray:
    return jnp.ones(len(rows.X), rows.X.dtype) if rows.weights is None else rows.weights


@partial(compiled, static=0)
def values(subject: Subject, points: AnyArray, rows: Sample) -> AnyArray:
    return jax.vmap(subject.value, (0, None))(points, rows)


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
        gradient = as_point(call(core.closed_form_gradient, point, rows))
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


def hand_written(gradient: Function, point: np.ndarray, rows: Sample) -> np.ndarray:
    with np.errstate(all="ignore"):  # the tails overflow a plain exp, which may well be harmless
        result = call(gradient, point, rows)
    flat = as_point(result, np) if isinstance(result, tuple) and len(result) == 2 else None
    if flat is None or flat.shape != point.shape:
        raise InputError(
            "gradient must return Params(coef, intercept), shaped like the params it is given."
        )
    return flat
