"""A user's gradient or cost: how it wants to be called, and what it returns."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core.layout import Params
from logreg_jax.errors import InputError
from logreg_jax.gradcheck.numerical import Sample
from logreg_jax.runtime.engines import AnyArray

Function = Callable[..., AnyArray]
# The names by which a function may ask for each attribute of the sample.
SPELLINGS = {
    "l2": "l2 lam lambda_ _lambda Lambda lmbda lambd lamb lamda lmbd lmb λ reg ridge reg_lambda "
    "lambda_reg l2_reg reg_strength reg_param weight_decay penalty alpha",
    "weights": "weights weight sample_weight sample_weights w",
    "offset": "offset offsets",
    "total": "m n_samples",
    "outputs": "k K n_classes num_classes",
}
ROWS = ("x", "xs", "xb", "x_train", "features", "inputs")
LABELS = ("y", "ys", "y_train", "y_true", "t", "labels", "target", "targets")


def as_params(point: AnyArray, outputs: int) -> Params:
    table = point if outputs == 1 else point.reshape(-1, outputs)
    return Params(table[1:], table[0])


def as_point(params: tuple[AnyArray, AnyArray], xp: ModuleType = jnp) -> AnyArray:
    coef, intercept = params
    return xp.concatenate([xp.ravel(xp.asarray(intercept)), xp.ravel(xp.asarray(coef))])


def _parameters(function: Function) -> tuple[list[str], list[inspect.Parameter]]:
    """The names of those that θ, X and y fill, and the others."""
    every = list(inspect.signature(function).parameters.values())
    first = [p.name.lower() for p in every[:3] if p.kind < p.VAR_POSITIONAL]
    return first, every[len(first) :]


def roles(function: Function) -> dict[str, str]:
    """By the function's own name for it: which attribute of the sample a parameter is."""
    further = _parameters(function)[1]
    names = {p.name for p in further}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in further)
    found = {}
    for role, spellings in SPELLINGS.items():
        unnamed = role if takes_any and role in ("l2", "weights", "offset") else None
        if name := next(filter(names.__contains__, spellings.split()), unnamed):
            found[name] = role
    return found


def left_at_default(function: Function) -> list[str]:
    """The parameters whose meaning the check does not know."""
    known = roles(function)
    further = _parameters(function)[1]
    return [p.name for p in further if p.name not in known and p.default is not p.empty]


class Form(NamedTuple):
    """One way to lay out the arguments."""

    theta: tuple[int, ...] | None  # its shape, or None for `Params`
    by_class: bool  # θ holds one class after another
    column: bool  # y, the weights and the offset are (n, 1)
    labels: str  # "plain", "signed" or "one-hot"
    xp: ModuleType


def _forms(flat: bool, k: int) -> Iterator[Form]:
    """The plainest first."""
    shapes: list[tuple[tuple[int, ...] | None, bool]] = [(None, False)]
    if flat and k == 1:
        shapes = [((-1,), False), ((-1, 1), False), ((1, -1), False)]
    elif flat:
        shapes = [((-1,), False), ((-1,), True), ((-1, k), False), ((k, -1), True)]
    codings = "plain", "signed" if k == 1 else "one-hot"
    for xp, labels, (shape, by_class) in product((np, jnp), codings, shapes):
        for column in (False, True) if flat and k == 1 else (False,):
            yield Form(shape, by_class, column, labels, xp)


@dataclass(frozen=True)
class Written:
    """It is called at the check's own kind of point, and answers on the scale of the mean."""

    kind: str  # "gradient" or "cost"
    function: Function
    form: Form
    summed: bool

    def __call__(self, point: AnyArray, rows: Sample, xp: ModuleType) -> AnyArray:
        result = self._call(point, rows, xp)
        value = self._cost(result, xp) if self.kind == "cost" else self._slope(result, point, rows)
        return value / xp.asarray(rows.total, value.dtype) if self.summed else value

    def at(self, point: np.ndarray, rows: Sample) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):  # the tails overflow a plain exp, often harmlessly
                return np.asarray(self(point, rows, self.form.xp))
        except (ArithmeticError, ValueError) as error:
            # Where NumPy's exp and log give inf or NaN, those of `math` raise.
            if self.kind == "cost" and (
                isinstance(error, ArithmeticError) or "domain" in str(error)
            ):
                return np.array(np.nan)
            raise

    def _call(self, point: AnyArray, rows: Sample, xp: ModuleType) -> AnyArray:
        """With copies, as a function may well write `theta[0] = 0`."""
        form, k, point = self.form, rows.outputs, xp.array(point)

        def argument(value: AnyArray) -> AnyArray:
            if np.ndim(value) == 0:
                return value
            return xp.array(value[:, None] if form.column else value)

        if form.theta is None:
            theta, X = as_params(point, k), xp.array(rows.X)
        else:
            theta = (point.reshape(-1, k).T if form.by_class else point).reshape(form.theta)
            X = xp.concatenate([xp.ones_like(rows.X, shape=(len(rows.X), 1)), rows.X], axis=1)
        y = rows.y if k == 1 else rows.y.astype(int)
        if form.labels != "plain":
            y = 2 * y - 1 if k == 1 else xp.eye(k, dtype=X.dtype)[y]
        # Names such as (X, y, theta) give the order.
        names = _parameters(self.function)[0]
        order = [1 if name in ROWS else 2 if name in LABELS else 0 for name in names]
        given = theta, X, argument(y)
        first = [given[i] for i in order] if sorted(order) == [0, 1, 2] else given
        further = {name: getattr(rows, role) for name, role in roles(self.function).items()}
        return self.function(*first, **{name: argument(value) for name, value in further.items()})

    def _cost(self, result: AnyArray, xp: ModuleType) -> AnyArray:
        if isinstance(result, tuple):  # with its gradient
            result = min(result, key=lambda part: sum(map(np.size, jax.tree.leaves(part))))
        if result is None or np.size(result) != 1:
            raise InputError(f"it returned {_described(result)}, not one number")
        return xp.asarray(result).reshape(()) * 1.0

    def _slope(self, result: AnyArray, point: np.ndarray, rows: Sample) -> np.ndarray:
        parts = result if isinstance(result, tuple | list) else ()  # perhaps with its cost
        for part in (*parts, result):
            if self.form.theta is None:
                if not (isinstance(part, tuple) and len(part) == 2):
                    continue
                part = as_point(part, np)
            if sum(map(np.size, jax.tree.leaves(part))) == point.size:
                slope = np.asarray(part).ravel() * 1.0
                return slope.reshape(rows.outputs, -1).T.ravel() if self.form.by_class else slope
        raise InputError(f"it returned {_described(result)} for {point.size} parameters")


def _described(result: AnyArray) -> str:
    if isinstance(result, np.ndarray | np.generic | jax.Array):
        return f"shape {result.shape}"
    return "None" if result is None else f"a {type(result).__name__}"


def understand(
    kind: str, function: Function, flat: bool, summed: bool, rows: Sample, points: np.ndarray
) -> Written:
    """The form in which the function is nearest a multiple of the logistic one.

    The penalty is left out, so that a mistake in it or in the scale cannot hide the form.
    """
    if not callable(function):
        raise InputError(f"{kind} must be a function. {_signature(kind, flat)}")
    reference = rows.logistic_costs if kind == "cost" else rows.logistic_gradients
    expected, misfits, errors = reference(points).ravel(), dict[Written, float](), []
    for form in _forms(flat, rows.outputs):
        if form.xp is jnp and any(ran.form.xp is np for ran in misfits):
            break
        written = Written(kind, function, form, summed)
        try:
            with jax.enable_x64(True):
                found = np.ravel([written.at(point, rows) for point in points]).astype(float)
        except Exception as error:
            errors.append(error)
            continue
        with np.errstate(all="ignore"):
            multiple = found @ expected / (expected @ expected) * expected
            misfit = np.linalg.norm(found - multiple) / np.linalg.norm(found)
        if misfit < 1e-3:
            return written
        misfits[written] = float(misfit) if misfit < 1 else 1.0
    if misfits:
        plainest, nearest = next(iter(misfits)), min(misfits, key=misfits.__getitem__)
        return nearest if misfits[nearest] < misfits[plainest] / 3 else plainest
    cause = errors[0] if isinstance(errors[0], InputError) else f"it raised {errors[0]!r}"
    raise InputError(
        f"Your {kind}{inspect.signature(function)} cannot be checked: {cause}. "
        + _signature(kind, flat)
    ) from errors[0]


def _signature(kind: str, flat: bool) -> str:
    if flat:
        call = "(theta, X, y), where X has a leading column of ones and theta[0] is the intercept"
        slope, other = "an array like theta", "Without flat=True it is (params, X, y)."
    else:
        call = "(params, X, y), where params has .coef and .intercept"
        slope, other = "Params(coef, intercept)", f"For {kind}(theta, X, y), pass flat=True."
    return (
        f"Write it as {kind}{call}, returning {'a number' if kind == 'cost' else slope}. "
        f"Name any further argument l2, weights or offset, or give it a default. {other}"
    )
