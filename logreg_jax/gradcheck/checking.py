"""`check_gradient`: choose the rows and points, and compare every method at each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.spec import DataSpec, Vector
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.fit import fit
from logreg_jax.fitting.spec import non_negative, whole_number
from logreg_jax.gradcheck import numerical, subject
from logreg_jax.gradcheck.numerical import Costs, Sample
from logreg_jax.gradcheck.result import Comparison, GradientCheck, Taylor
from logreg_jax.gradcheck.subject import Function, Subject
from logreg_jax.model.coefficients import INTERCEPT, uncentre
from logreg_jax.runtime.machine import default_devices
from logreg_jax.runtime.matrices import dense_rows, reject_non_finite

MOST_ROWS, MOST_DIRECTIONS, MOST_PARAMETERS = 1000, 100, 5000
DTYPES = ("float64", "float32")
# By method: the gradient, and the Hessian times a vector if the method gives one.
Methods = dict[str, tuple[np.ndarray, ...]]


def check_gradient(
    data: Any = None,
    y: Any = None,
    *,
    gradient: Function | None = None,
    cost: Function | None = None,
    loss: Function | None = None,
    regularizer: Function | None = None,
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
        cost: Your JAX version of the whole cost, called like `gradient`.
        loss: Your elementwise JAX loss of `(logits, y)`.
        regularizer: Your JAX function of `Params`, as for `solve`.
        logistic: Whether your function is meant to be the logistic cost, and so is held to it.
            Otherwise it is held to its own values. By default a `cost` is; a `loss` is if the two
            agree near zero.
    """
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    dtypes = dtypes or DTYPES[default_devices()[0].platform not in ("cpu", "gpu") :]
    kinds = [_dtype_name(dtype) for dtype in ([dtypes] if isinstance(dtypes, str) else dtypes)]
    if cost and loss:
        raise InputError("Pass cost or loss, not both.")
    functions, generated = [f for f in (gradient, cost) if f], data is None
    untested = [name for f in functions for name in subject.left_at_default(f)]
    data, y = _generate(rng, multinomial) if generated else (data, y)
    spec = DataSpec(
        weights=weights, offset=offset, positive=positive, options=options, multinomial=multinomial
    )
    dataset = read_dataset(data, y, spec)
    names = _coordinates(dataset)
    sample = _sample(dataset, non_negative("l2", l2 or 0), rng)
    if functions or generated:
        given = {"l2": l2, "weights": weights, "offset": offset}
        for role, value in _made_up(sample, rng).items():
            if given[role] is None and all(role in subject.roles(f).values() for f in functions):
                sample = replace(sample, **{role: value})
    for name, role in (pair for f in functions for pair in subject.roles(f).items()):
        if not np.any(getattr(sample, role)):
            untested.append(name)
    tested = Subject(cost, loss, regularizer)
    if not tested.is_built_in and not subject.has_forward_mode(tested, sample):
        tested = tested._replace(forward=False)
        untested.append("forward mode, which a custom_vjp lacks")
    checkers = [_Checker(tested, gradient, logistic, sample, names, kind, rng) for kind in kinds]
    comparisons = [found for checker in checkers for found in checker.comparisons()]
    scope = (
        f"{len(sample.X):,} of {dataset.n:,} rows and all {len(names):,} coordinates on "
        f"{default_devices()[0].device_kind}, against finite differences "
        f"of {'the logistic cost' if checkers[0].held_to_logistic else 'the given function'}"
    )
    return GradientCheck(comparisons, checkers[0].taylor(), scope, tuple(dict.fromkeys(untested)))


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


class _Checker:
    """The comparisons in one dtype."""

    def __init__(
        self,
        tested: Subject,
        gradient: Function | None,
        logistic: bool | None,
        sample: Sample,
        names: list[str],
        dtype: str,
        rng: np.random.Generator,
    ) -> None:
        self._tested, self._gradient, self._names, self._dtype = tested, gradient, names, dtype
        self._rows = subject.cast(sample, dtype)
        # The finite differences get the same rounded values, in float64.
        self._sample = sample = subject.cast(self._rows, "float64")
        # A step of one unit in a coordinate moves no logit by more than one.
        self._sizes = np.repeat(abs(sample.with_ones), sample.outputs, axis=1)
        self._units = 1 / np.where(self._sizes.any(axis=0), self._sizes.max(axis=0), 1)
        # Every coordinate is in one of a few directions, with a share that no other cancels.
        groups = rng.permutation(len(names)) % MOST_DIRECTIONS
        members = groups == np.unique(groups)[:, None]
        self._directions = members * self._random(rng, 1.0)
        self._directions /= (abs(self._directions) / self._units).sum(axis=1, keepdims=True)
        self._across = self._rounded(self._random(rng, 1.0))
        points = {
            "zero": np.zeros(len(names)),
            "random point 1": self._random(rng, 2.0),
            "random point 2": self._random(rng, 6.0),
            "the optimum": _optimum(sample, len(names)),
            "the tails (|z| to 50)": self._random(rng, 50.0),
            "the far tails (|z| to 500)": self._random(rng, 500.0),
        }
        self._points = {name: self._rounded(point) for name, point in points.items()}
        if logistic is None and tested.regularizer is None and tested.loss is not None:
            near = self._points["random point 1"][None]
            logistic = np.allclose(self._own_costs(near), sample.logistic_costs(near), rtol=1e-5)
        self.held_to_logistic = tested.regularizer is None and (logistic is None or logistic)
        self._costs: Costs = sample.logistic_costs if self.held_to_logistic else self._own_costs

    def _rounded(self, point: np.ndarray) -> np.ndarray:
        return point.astype(self._dtype).astype(float)

    def _random(self, rng: np.random.Generator, largest_logit: float) -> np.ndarray:
        size = len(self._units)
        point = rng.choice([-1, 1], size) * rng.uniform(0.3, 1, size) * self._units
        logits = self._sample.with_ones @ point.reshape(-1, self._sample.outputs)
        return point * largest_logit / abs(logits).max()

    def _own_costs(self, points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
            return np.asarray(subject.values(self._tested, points, self._sample))

    def _methods(self, point: np.ndarray) -> Methods:
        at, across = point.astype(self._dtype), self._across.astype(self._dtype)
        with jax.enable_x64(self._dtype == "float64"), jax.default_matmul_precision("highest"):
            found = jax.device_get(subject.derivatives(self._tested, at, across, self._rows))
            if self._gradient is not None:
                found["your gradient"] = (subject.hand_written(self._gradient, at, self._rows),)
        return found

    def comparisons(self) -> Iterator[Comparison]:
        for where, point in self._points.items():
            methods, directions = self._methods(point), self._directions
            if len(directions) < len(point):  # the worst directions are taken apart
                worst = [j for _, _, j, _ in self._worst(methods, point, directions)]
                chosen = np.flatnonzero(directions[worst].any(axis=0))
                directions = (np.arange(len(point)) == chosen[:, None]) * self._units
            for quantity, method, j, figures in self._worst(methods, point, directions):
                at = np.flatnonzero(directions[j])[0]
                value, expected, tolerance = (figures / directions[j, at]).tolist()
                name = self._names[at]
                yield Comparison(
                    quantity, method, self._dtype, where, name, value, expected, abs(tolerance)
                )

    def _worst(
        self, methods: Methods, point: np.ndarray, directions: np.ndarray
    ) -> Iterator[tuple[str, str, int, np.ndarray]]:
        """For each quantity and method: the worst direction, with its value, the expected one and
        the tolerance."""
        sample, sizes = self._sample, self._sizes
        rounding = np.finfo(self._dtype).eps * (8 + len(sizes) ** 0.5)
        # A residual is at most 1, and the rounding of its logit grows with the logit's terms.
        offset = 0 if sample.offset is None else abs(sample.offset).reshape(len(sizes), -1).max(1)
        reach = sample.shares * (1 + sizes @ abs(point) + offset)
        terms = (
            reach @ sizes + sample.ridge * abs(point),
            (reach * (sizes @ abs(self._across))) @ sizes + sample.ridge * abs(self._across),
        )
        references = (
            numerical.slopes(self._costs, point, directions, reach.sum()),
            numerical.bends(self._costs, point, directions, self._across, reach.sum()),
        )
        for method, results in methods.items():
            for quantity, result, (expected, doubt), size in zip(
                ("gradient", "Hessian"), results, references, terms, strict=False
            ):
                # Masked first, so that a NaN stays in its own direction.
                values = (np.where(directions != 0, result, 0) * directions).sum(axis=1)
                tolerance = doubt + rounding * (abs(directions) @ size + abs(expected))
                j = int(np.nan_to_num(abs(values - expected) / tolerance, nan=np.inf).argmax())
                yield quantity, method, j, np.array([values[j], expected[j], tolerance[j]])

    def taylor(self) -> Taylor:
        point, steps = self._points["random point 1"], np.geomspace(1, 1e-6, 13)
        methods = self._methods(point)
        slope = methods.get("your gradient", methods["reverse mode"])[0] @ self._across
        values = self._costs(point + np.r_[0, steps][:, None] * self._across)
        change = values[1:] - values[0]
        return Taylor(steps, abs(change), abs(change - steps * slope))


def _optimum(sample: Sample, size: int) -> np.ndarray:
    X, y, weights, offset, l2, outputs = vars(sample).values()
    with suppress(InputError):  # the sampled rows lack a class
        model = fit(
            X, y, weights=weights, offset=offset, l2=l2, multinomial=outputs > 1, covariance=None
        )
        if len(model.theta) == size:
            return uncentre(model.theta, model.centre)
    return np.zeros(size)
