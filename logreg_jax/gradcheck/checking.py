"""`check_gradient`: choose the rows, work out how to call each function, and report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import DTypeLike

from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.spec import DataSpec, Vector
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.spec import non_negative, whole_number
from logreg_jax.gradcheck import subject, written
from logreg_jax.gradcheck.comparing import Checker, Suspects
from logreg_jax.gradcheck.numerical import Sample
from logreg_jax.gradcheck.result import YOUR_COST, YOUR_GRADIENT, Comparison, GradientCheck
from logreg_jax.gradcheck.subject import Subject
from logreg_jax.gradcheck.written import Function, Written
from logreg_jax.model.coefficients import INTERCEPT
from logreg_jax.runtime.machine import default_devices
from logreg_jax.runtime.matrices import dense_rows, reject_non_finite

MOST_ROWS, MOST_PARAMETERS = 1000, 5000
DTYPES = ("float64", "float32")
REDUCTIONS = ("mean", "sum")


def check_gradient(
    data: Any = None,
    y: Any = None,
    *,
    gradient: Function | None = None,
    cost: Function | None = None,
    loss: Function | None = None,
    regularizer: Function | None = None,
    flat: bool = False,
    reduction: Literal["mean", "sum"] = "mean",
    logistic: bool | None = None,
    l2: float | None = None,
    weights: Vector | None = None,
    offset: Vector | None = None,
    positive: Label | None = None,
    options: ReadOptions | None = None,
    multinomial: bool = False,
    dtypes: Sequence[DTypeLike] | None = None,
    seed: int = 0,
) -> GradientCheck:
    """Compare derivatives of the cost with float64 finite differences, on the present device.

    The points are zero, two random ones, the logistic optimum and two in the saturated tails.

    Args:
        data, y: As for `fit`. By default rows are generated.
        gradient: Your `(params, X, y) -> Params`, in NumPy or JAX. It gets `l2`, `weights` and
            `offset` too if it has those parameters, with made-up values unless you give some.
            Its other parameters keep their defaults, and the result lists them as `untested`.
        cost: Your version of the whole cost, in NumPy or JAX, called like `gradient`.
        loss: Your elementwise JAX loss of `(logits, y)`.
        regularizer: Your JAX function of `Params`, as for `solve`.
        flat: Call `gradient` and `cost` with `(theta, X, y)`, where X has a leading column of ones.
        reduction: With "sum" the cost is Σ loss + (l2 / 2) Σ coef². With "mean" it is that over m.
        logistic: Whether your function is meant to be the logistic cost, and so is held to it.
            Otherwise it is held to its own values. By default a `cost` is; a `loss` is if the two
            agree near zero.
    """
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    dtypes = dtypes or DTYPES[default_devices()[0].platform not in ("cpu", "gpu") :]
    kinds = [_dtype_name(dtype) for dtype in ([dtypes] if isinstance(dtypes, str) else dtypes)]
    if cost and loss:
        raise InputError("Pass cost or loss, not both.")
    if reduction not in REDUCTIONS:
        raise unknown("reduction", reduction, REDUCTIONS)
    generated, summed = data is None, reduction == "sum"
    data, y = _generate(rng, multinomial) if generated else (data, y)
    spec = DataSpec(
        weights=weights, offset=offset, positive=positive, options=options, multinomial=multinomial
    )
    dataset = read_dataset(data, y, spec)
    names = _coordinates(dataset)
    sample = _sample(dataset, non_negative("l2", l2 or 0), rng)
    supplied = {kind: f for kind, f in [("gradient", gradient), ("cost", cost)] if f is not None}
    functions = [f for f in supplied.values() if callable(f)]
    untested = [name for f in functions for name in written.left_at_default(f)]
    if functions or generated:
        given = {"l2": l2, "weights": weights, "offset": offset}
        for role, value in _made_up(sample, rng).items():
            if given[role] is None and all(role in written.roles(f).values() for f in functions):
                sample = replace(sample, **{role: value})
    for name, role in (pair for f in functions for pair in written.roles(f).items()):
        if not np.any(getattr(sample, role)):
            untested.append(name)
    probes = np.array([sample.random_point(rng, z) for z in (1, 2, 4)])
    yours = {
        kind: written.understand(kind, function, flat, summed, replace(sample, l2=0.0), probes)
        for kind, function in supplied.items()
    }
    labels = None if generated else dataset.classes
    notes = list(_conventions(yours, labels))
    suspects = _suspects(yours, loss, regularizer, logistic, sample)
    if suspects.traced and not suspects.traced.forward:
        untested.append("forward mode, which a custom_vjp lacks")
    if not (cost or loss):
        logistic = None
    checkers = {}
    for kind in sorted(kinds, reverse=True):
        checkers[kind] = Checker(suspects, logistic, summed, sample, names, kind, rng)
        if gradient and logistic is not False:  # a NumPy cost always runs in float64: once will do
            suspects = suspects._replace(numpy_cost=None)
    first = checkers[max(kinds)]
    if first.skips_tails:
        untested.append("the tails, where a NumPy cost may not bear differencing")
    comparisons = [found for checker in checkers.values() for found in checker.comparisons()]
    notes += [f"A caution: your gradient raises OverflowError in {at}." for at in first.overflowed]
    # Beside a gradient, a NumPy cost is only a witness: no derivative comes from its tails.
    failures = [c for c in comparisons if c.method == YOUR_COST and c.excess > 1]
    if gradient and failures and all(c.point in first.tails for c in failures):
        notes.append(f"A caution on your cost: {first.mistake(failures)}")
        comparisons = [c for c in comparisons if c not in failures]
    scope = (
        f"{len(sample.X):,} of {dataset.n:,} rows and all {len(names):,} coordinates on "
        f"{default_devices()[0].device_kind}, against finite differences of "
        f"{f'the logistic cost, as a {reduction}' if first.held_to_logistic else 'your function'}"
    )
    checked = [*yours, *(k for k, f in [("loss", loss), ("regularizer", regularizer)] if f)]
    return GradientCheck(
        comparisons,
        first.taylor(),
        scope,
        tuple(dict.fromkeys(untested)),
        f"your {' and '.join(checked)}" if checked else "the library's cost",
        tuple(_mistakes(comparisons, checkers, checked)),
        tuple(notes),
    )


def _conventions(yours: dict[str, Written], labels: Sequence[Label] | None) -> Iterator[str]:
    """Notes on the labels. A function for −1 and 1 gets the user's own 0 and 1 all the same."""
    for kind, function in yours.items():
        if function.form.labels != "signed":
            continue
        if labels is not None and set(labels) == {0, 1}:
            yours[kind] = replace(function, form=function.form._replace(labels="plain"))
            yield f"Your {kind} is written for labels of −1 and 1, but the data has 0 and 1."
        else:
            yield f"Your {kind} was given labels of −1 and 1. It would be wrong for 0 and 1."


def _suspects(
    yours: dict[str, Written],
    loss: Function | None,
    regularizer: Function | None,
    logistic: bool | None,
    sample: Sample,
) -> Suspects:
    gradient, cost = yours.get("gradient"), yours.get("cost")
    if cost and not subject.is_traceable(cost, sample):
        if regularizer:
            raise InputError("A regularizer needs a JAX cost. Add it to your NumPy cost instead.")
        if logistic is False and not gradient:
            raise InputError("JAX cannot differentiate a NumPy cost: pass its gradient too.")
        return Suspects(None, gradient, cost)
    traced = Subject(cost, loss, regularizer)
    if traced.is_built_in:
        return Suspects(None if gradient else traced, gradient, None)
    return Suspects(
        traced._replace(forward=subject.has_forward_mode(traced, sample)), gradient, None
    )


def _mistakes(
    comparisons: list[Comparison], checkers: dict[str, Checker], checked: list[str]
) -> Iterator[str]:
    """A verdict on the gradient, and one on the cost or loss, each from its finest failure."""
    failures = sorted((c for c in comparisons if c.excess > 1), key=lambda c: c.dtype, reverse=True)
    other = next((f"Your {kind}" for kind in checked if kind != "gradient"), "The library's cost")
    faults = []
    for name, by_hand in ("Your gradient", True), (other, False):
        if found := [c for c in failures if (c.method == YOUR_GRADIENT) == by_hand]:
            lead = min(found, key=lambda c: c.quantity != "gradient")
            alike = [c for c in found if c[:3] == lead[:3]]
            faults.append(f"{name} is wrong. {checkers[lead.dtype].mistake(alike)}")
    yield from faults
    if len(faults) == 2 and checkers[failures[0].dtype].held_to_logistic:
        yield "If you mean another cost, logistic=False holds your gradient to that one."
    elif faults and "gradient" in checked and all(c.method != YOUR_GRADIENT for c in failures):
        yield "Your gradient itself passed."


def _dtype_name(dtype: DTypeLike) -> str:
    if (name := getattr(dtype, "__name__", str(dtype))) not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    return name


def _generate(rng: np.random.Generator, multinomial: bool) -> tuple[np.ndarray, np.ndarray]:
    n, d, k = 200, 5, 3 if multinomial else 2
    X = (rng.standard_normal((n, d)) + rng.uniform(-1, 1, d)) * np.geomspace(0.3, 3, d)
    y = (X @ rng.standard_normal((d, k)) / 5 + rng.gumbel(size=(n, k))).argmax(axis=1)
    y[:k] = range(k)
    return X, y


def _made_up(sample: Sample, rng: np.random.Generator) -> dict[str, Any]:
    """A mistake in the penalty, the weights or the offset shows only if there is one."""
    n, k = len(sample.X), sample.outputs
    # A quarter of the rows keep a logit of exactly zero at the origin, where losses hide a kink.
    offset = (rng.normal(0, 0.3, (k, n) if k > 1 else n) * (np.arange(n) % 4 > 0)).T
    return {"l2": 2.0, "weights": rng.uniform(0.2, 3, n), "offset": offset}


def _coordinates(dataset: Dataset) -> list[str]:
    names = [INTERCEPT, *dataset.names]
    if dataset.multinomial:
        names = [f"{label}: {name}" for name in names for label in dataset.classes]
    if len(names) > MOST_PARAMETERS:
        raise InputError(
            f"A gradient check takes at most {MOST_PARAMETERS:,} parameters, not {len(names):,}."
        )
    return names


def _sample(dataset: Dataset, l2: float, rng: np.random.Generator) -> Sample:
    counted = np.arange(dataset.n) if dataset.weights is None else np.flatnonzero(dataset.weights)
    chosen = np.sort(rng.permutation(counted)[:MOST_ROWS])
    X = dense_rows(dataset.X, chosen).astype(float)
    if not np.isfinite(X).all():
        reject_non_finite(dataset.X, dataset.names)
    y, weights, offset = jax.tree.map(lambda v: v[chosen].astype(float), dataset.vectors[:3])
    return Sample(X, y, weights, offset, l2, len(dataset.classes) if dataset.multinomial else 1)
