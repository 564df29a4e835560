"""Compare every method with finite differences, in one dtype."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import jax
import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.fitting.fit import fit
from logreg_jax.gradcheck import mistakes, numerical, subject
from logreg_jax.gradcheck.numerical import Costs, Sample
from logreg_jax.gradcheck.result import YOUR_COST, YOUR_GRADIENT, Comparison, Taylor
from logreg_jax.gradcheck.subject import Subject
from logreg_jax.gradcheck.written import Written
from logreg_jax.model.coefficients import uncentre

MOST_DIRECTIONS = 100
SATURATED = 10  # a logit past which log(1 − σ(z)) has lost too many digits to be differenced
# By quantity and method, along each direction: the value, the expected one and the tolerance.
Figures = dict[tuple[str, str], np.ndarray]


class Suspects(NamedTuple):
    """What is checked."""

    traced: Subject | None
    gradient: Written | None
    numpy_cost: Written | None


class Checker:
    def __init__(
        self,
        suspects: Suspects,
        logistic: bool | None,
        summed: bool,
        sample: Sample,
        names: list[str],
        dtype: str,
        rng: np.random.Generator,
    ) -> None:
        self._traced, self._gradient, self._numpy_cost = suspects
        self._names, self._dtype, self._summed = names, dtype, summed
        self._rows = subject.cast(sample, dtype)
        # The finite differences get the same rounded values, in float64.
        self._sample = sample = subject.cast(self._rows, "float64")
        self._scale = float(sample.total) if summed else 1.0
        self._sizes, self._units = sample.sizes, sample.units
        # Every coordinate is in one of a few directions, with a share that no other cancels.
        groups = rng.permutation(len(names)) % MOST_DIRECTIONS
        members = groups == np.unique(groups)[:, None]
        self._directions = members * sample.random_point(rng, 1.0)
        self._directions /= (abs(self._directions) / self._units).sum(axis=1, keepdims=True)
        self._across = self._rounded(sample.random_point(rng, 1.0))
        points = {
            "zero": np.zeros(len(names)),
            "random point 1": sample.random_point(rng, 2.0),
            "random point 2": sample.random_point(rng, 6.0),
            "the optimum": _optimum(sample, len(names)),
            "the tails (|z| to 50)": sample.random_point(rng, 50.0),
            "the far tails (|z| to 800)": sample.random_point(rng, 800.0),
        }
        self._points = {name: self._rounded(point) for name, point in points.items()}
        self._probes = self._rounded(np.array([sample.random_point(rng, z) for z in range(1, 7)]))
        self.tails = {
            name for name, at in points.items() if abs(sample.logits(at[None])).max() > SATURATED
        }
        _, loss, regularizer, _ = self._traced or Subject(None, None, None)
        if logistic is None and regularizer is None and loss is not None:
            near = self._points["random point 1"][None]
            logistic = np.allclose(self._own_costs(near), sample.logistic_costs(near), rtol=1e-5)
        self.held_to_logistic = regularizer is None and (logistic is None or logistic)
        self._costs: Costs = sample.logistic_costs if self.held_to_logistic else self._own_costs
        self.skips_tails = self._numpy_cost is not None and not self.held_to_logistic
        self.overflowed: list[str] = []

    def _rounded(self, point: np.ndarray) -> np.ndarray:
        return point.astype(self._dtype).astype(float)

    def _own_costs(self, points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
            if self._numpy_cost is not None:
                return np.array([self._numpy_cost.at(point, self._sample) for point in points])
            return np.asarray(subject.values(self._traced, points, self._sample))

    def _methods(self, point: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
        """By method: the gradient, and the Hessian times a vector if the method gives one."""
        at, across = point.astype(self._dtype), self._across.astype(self._dtype)
        found: dict[str, tuple[np.ndarray, ...]] = {}
        with jax.enable_x64(self._dtype == "float64"), jax.default_matmul_precision("highest"):
            if self._gradient is not None:
                found[YOUR_GRADIENT] = (self._gradient.at(at, self._rows),)
            if self._traced is not None:
                found |= jax.device_get(subject.derivatives(self._traced, at, across, self._rows))
        return found

    def comparisons(self) -> Iterator[Comparison]:
        for where, point in self._points.items():
            if self.skips_tails and where in self.tails:
                continue
            directions = self._directions
            try:
                figures = self._figures(point, directions)
            except OverflowError:  # as from math.exp, which gives no wrong number
                self.overflowed.append(where)
                continue
            if len(directions) < len(point):  # the worst directions are taken apart
                worst = [_excess(found).argmax() for found in figures.values()]
                chosen = np.flatnonzero(directions[worst].any(axis=0))
                directions = (np.arange(len(point)) == chosen[:, None]) * self._units
                figures = self._figures(point, directions)
            for (quantity, method), found in figures.items():
                j = _excess(found).argmax()
                at = np.flatnonzero(directions[j])[0]
                value, expected, bound = (found[:, j] * self._scale / directions[j, at]).tolist()
                name = self._names[at]
                yield Comparison(
                    quantity, method, self._dtype, where, name, value, expected, abs(bound)
                )

    def _figures(self, point: np.ndarray, directions: np.ndarray) -> Figures:
        sample, sizes, methods = self._sample, self._sizes, self._methods(point)
        # A residual is at most 1, and the rounding of its logit grows with the logit's terms.
        offset = 0 if sample.offset is None else abs(sample.offset).reshape(len(sizes), -1).max(1)
        reach = sample.shares * (1 + sizes @ abs(point) + offset)
        terms = (
            reach @ sizes + sample.ridge * abs(point),
            (reach * (sizes @ abs(self._across))) @ sizes + sample.ridge * abs(self._across),
        )
        references = [numerical.slopes(self._costs, point, directions, reach.sum())]
        if self._traced is not None:
            references += [
                numerical.bends(self._costs, point, directions, self._across, reach.sum())
            ]

        def against(order: int, values: np.ndarray, single: bool) -> np.ndarray:
            expected, doubt = references[order]
            eps = np.finfo("float32" if single else self._dtype).eps * (8 + len(sizes) ** 0.5)
            rounding = eps * (abs(directions) @ terms[order] + abs(expected))
            return np.array([values, expected, doubt + rounding])

        figures = {}
        with np.errstate(all="ignore"):  # the function under test may give inf or NaN
            for method, results in methods.items():
                for order, result in enumerate(results):
                    # Masked first, so that a NaN stays in its own direction.
                    values = (np.where(directions != 0, result, 0) * directions).sum(axis=1)
                    single = result.dtype == np.float32 or self.skips_tails
                    figures[("gradient", "Hessian")[order], method] = against(order, values, single)
            if self._numpy_cost is not None and self.held_to_logistic:
                # The cost's own rounding is unknown, and differencing magnifies it.
                values = numerical.slopes(self._own_costs, point, directions, reach.sum())[0]
                figures["gradient", YOUR_COST] = against(0, values, single=True)
        return figures

    def mistake(self, failures: list[Comparison]) -> str:
        """What is wrong with the one quantity and method that the failures share."""
        if found := mistakes.by_place(failures, self.tails):
            return found
        quantity, method = failures[0][:2]
        if quantity == "Hessian":
            return "Its gradient is right, but not the derivative of that gradient."
        probes, directions = self._probes, self._directions
        figures = np.stack([self._figures(at, directions)[quantity, method] for at in probes], 1)
        values, expected, tolerance = figures
        if self.held_to_logistic and (
            found := mistakes.by_terms(
                self._sample, self._summed, probes, directions, values, tolerance
            )
        ):
            return found
        is_off = (_excess(figures) > 1).any(axis=0)
        wrong = [self._names[j] for j in np.flatnonzero(directions[is_off].any(axis=0))]
        if len(directions) < len(self._names) and is_off.sum() == 1:
            wrong = list(dict.fromkeys(failure.coordinate for failure in failures))
        errors = abs(values - expected).max(axis=0) / abs(expected).max(axis=0).clip(1e-300)
        return mistakes.by_coordinate(wrong, len(self._names), errors[is_off].max(initial=0))

    def taylor(self) -> Taylor:
        point, steps = self._points["random point 1"], np.geomspace(1, 1e-6, 13)
        if methods := self._methods(point):
            slope = methods.get(YOUR_GRADIENT, methods.get("reverse mode", ()))[0] @ self._across
        else:
            slope = numerical.slopes(self._own_costs, point, self._across[None], 1.0)[0][0]
        values = self._costs(point + np.r_[0, steps][:, None] * self._across)
        change = values[1:] - values[0]
        return Taylor(steps, self._scale * abs(change), self._scale * abs(change - steps * slope))


def _excess(figures: np.ndarray) -> np.ndarray:
    values, expected, tolerance = figures
    with np.errstate(all="ignore"):
        return np.nan_to_num(abs(values - expected) / tolerance, nan=np.inf)


def _optimum(sample: Sample, size: int) -> np.ndarray:
    X, y, weights, offset, l2, outputs = vars(sample).values()
    with suppress(InputError):  # the sampled rows lack a class
        model = fit(
            X, y, weights=weights, offset=offset, l2=l2, multinomial=outputs > 1, covariance=None
        )
        if len(model.theta) == size:
            return uncentre(model.theta, model.centre)
    return np.zeros(size)
