"""The side of the check that is under test: a JAX cost and its derivatives, by each method."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core import cost as core
from logreg_jax.core.layout import Params
from logreg_jax.errors import InputError
from logreg_jax.gradcheck.numerical import Sample
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray, matmul

# The names by which a function may ask for each argument that the check can vary.
SPELLINGS = {
    "l2": ("l2", "lam", "lambda_", "lmbda", "reg", "ridge"),
    "weights": ("weights", "weight", "sample_weight", "sample_weights", "w"),
    "offset": ("offset", "offsets"),
}


def as_params(point: AnyArray, outputs: int) -> Params:
    table = point if outputs == 1 else point.reshape(-1, outputs)
    return Params(table[1:], table[0])


def as_point(params: Any, xp: Any = jnp) -> AnyArray:
    coef, intercept = params
    return xp.concatenate([xp.ravel(xp.asarray(intercept)), xp.ravel(xp.asarray(coef))])


def call(function: Callable[..., Any], params: Params, rows: tuple[Any, ...]) -> Any:
    """Call with (params, X, y), and those of l2, weights and offset that the function takes."""
    X, y, weights, offset, l2 = rows
    given = {"l2": l2, "weights": weights, "offset": offset}
    return function(params, X, y, **{name: given[role] for name, role in roles(function).items()})


def _further_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that (params, X, y) do not fill."""
    parameters = inspect.signature(function).parameters.values()
    return [p for i, p in enumerate(parameters) if i >= 3 or p.kind > p.VAR_POSITIONAL]


def roles(function: Callable[..., Any]) -> dict[str, str]:
    """By the function's own name for it: which of l2, weights and offset a parameter is."""
    parameters = _further_parameters(function)
    names, takes_any = (
        {p.name for p in parameters},
        any(p.kind is p.VAR_KEYWORD for p in parameters),
    )
    found = {}
    for role, spellings in SPELLINGS.items():
        if name := next(filter(names.__contains__, spellings), role if takes_any else None):
            found[name] = role
    return found


def left_at_default(function: Callable[..., Any]) -> list[str]:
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
    outputs: int
    cost: Callable[..., Any] | None
    loss: Callable[..., Any] | None
    regularizer: Callable[..., Any] | None
    forward: bool = True  # whether it can be differentiated in forward mode

    @property
    def is_built_in(self) -> bool:
        return not (self.cost or self.loss or self.regularizer)

    def value(self, point: AnyArray, rows: tuple[Any, ...]) -> AnyArray:
        params, (X, y, weights, offset, l2) = as_params(point, self.outputs), rows
        w = jnp.ones(len(X), X.dtype) if weights is None else weights
        if self.loss is None:
            value = call(self.cost or core.cost, params, rows)
        else:
            total = matmul(self.loss(core.logits(params, X, offset), y), w)
            value = (total + l2 / 2 * jnp.sum(params.coef**2)) / w.sum()
        return value if self.regularizer is None else value + self.regularizer(params) / w.sum()


def rows_in(sample: tuple[Any, ...], dtype: Any) -> tuple[Any, ...]:
    return jax.tree.map(lambda array: np.asarray(array, dtype), tuple(sample[:5]))


@partial(compiled, static=0)
def values(subject: Subject, points: AnyArray, rows: tuple[Any, ...]) -> AnyArray:
    return jax.vmap(subject.value, (0, None))(points, rows)


def has_forward_mode(subject: Subject, sample: Sample) -> bool:
    """A `custom_vjp` has none. JAX may say so only when it lowers the function."""
    rows = rows_in(sample, np.float32)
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
    subject: Subject, point: AnyArray, across: AnyArray, rows: tuple[Any, ...]
) -> dict[str, Any]:
    """By method: the gradient (P,), and the Hessian times `across`."""
    value = partial(subject.value, rows=rows)
    reverse, pull_back = jax.vjp(jax.grad(value), point)
    found = {"reverse mode": (reverse, pull_back(across)[0])}
    if subject.forward:
        found["forward mode"] = jax.jvp(jax.jacfwd(value), (point,), (across,))
    if subject.is_built_in:
        params = as_params(point, subject.outputs)
        gradient = as_point(call(core.closed_form_gradient, params, rows))
        found["closed form"] = (
            gradient,
            _closed_form_product(params, as_params(across, subject.outputs), rows),
        )
    return found


def _closed_form_product(params: Params, across: Params, rows: tuple[Any, ...]) -> AnyArray:
    """(Σ wᵢ pᵢ(1 − pᵢ) xᵢxᵢᵀ + l2·I)·v / m, or its softmax counterpart."""
    X, _, weights, offset, l2 = rows
    w = jnp.ones(len(X), X.dtype) if weights is None else weights
    z, dz = core.logits(params, X, offset), core.logits(across, X)
    if z.ndim == 1:
        change = w * jax.nn.sigmoid(z) * jax.nn.sigmoid(-z) * dz
    else:
        p = jax.nn.softmax(z)
        change = w[:, None] * p * (dz - (p * dz).sum(axis=1, keepdims=True))
    return as_point((matmul(X.T, change) + l2 * across.coef, change.sum(axis=0))) / w.sum()


def hand_written(
    gradient: Callable[..., Any], point: np.ndarray, outputs: int, rows: tuple[Any, ...]
) -> np.ndarray:
    with np.errstate(all="ignore"):  # the tails overflow a plain exp, which may well be harmless
        result = call(gradient, as_params(point, outputs), rows)
    flat = as_point(result, np) if isinstance(result, tuple) and len(result) == 2 else None
    if flat is None or flat.shape != point.shape:
        raise InputError(
            "gradient must return Params(coef, intercept), shaped like the params it is given."
        )
    return flat
