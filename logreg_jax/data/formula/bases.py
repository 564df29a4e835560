"""Splines and polynomials: one variable as several columns, the same as R's."""

from dataclasses import dataclass

import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.runtime import processes

MOST_COLUMNS, HIGHEST_DEGREE = 100, 25


@dataclass(frozen=True)
class Spline:
    """`bs` continues its end pieces past the data. The natural `ns` goes on in a straight line."""

    natural: bool
    width: int
    degree: int
    knots: tuple[float, ...] | None  # the inner ones; by default, quantiles

    @property
    def constants(self) -> int:
        """The knots, with the two at the ends of the data."""
        return self.width - (1 if self.natural else self.degree) + 2

    def learn(self, x: np.ndarray, name: str, notes: list[str]) -> list[float]:
        x, shares = _pooled(x, self.width, name), np.linspace(0, 1, self.constants)
        knots = np.quantile(x, shares) if self.knots is None else np.r_[x[0], self.knots, x[-1]]
        repeats = np.unique(knots, return_counts=True)[1]
        inside = knots[0] < knots[1] and knots[-2] < knots[-1]
        if not inside or repeats.max() > self.degree:
            if self.knots is not None:
                raise InputError(f"The knots of {name} must lie between {x[0]:g} and {x[-1]:g}.")
            notes.append(f"{name}: its quantiles tie, so the knots are those of distinct values.")
            knots = np.quantile(np.unique(x), shares)
        return knots.tolist()

    def columns(self, x: np.ndarray, knots: list[float]) -> np.ndarray:
        """(n, width). A complex x carries its slope, which marginal effects read."""
        from scipy.interpolate import BSpline

        padded = np.pad(knots, self.degree, "edge")
        weights = np.eye(len(padded) - self.degree - 1)[:, 1:]  # the first is the intercept's
        if self.natural:
            bends = BSpline(padded, weights, self.degree)([knots[0], knots[-1]], nu=2)
            weights = weights @ np.linalg.qr(bends.T, "complete")[0][:, 2:]
        spline = BSpline(padded, weights, self.degree)
        at = np.clip(x.real, knots[0], knots[-1]) if self.natural else x.real
        values, beyond = spline(at), x - at
        return values + beyond[:, None] * spline(at, nu=1) if beyond.any() else values


@dataclass(frozen=True)
class Polynomial:
    """Orthonormal over the training rows, by the three-term recurrence; or if `raw`, powers."""

    width: int
    raw: bool

    @property
    def constants(self) -> int:
        return 0 if self.raw else 1 + 2 * self.width

    def learn(self, x: np.ndarray, name: str, notes: list[str]) -> list[float]:
        x = _pooled(x, self.width, name)
        constants = [len(x) ** 0.5]
        before, last = np.zeros(len(x)), np.full(len(x), 1 / constants[0])
        for _ in range(self.width):
            centre = float(x @ last**2)
            following = (x - centre) * last - constants[-1] * before
            constants += [centre, float(np.linalg.norm(following))]
            before, last = last, following / constants[-1]
        return constants[: self.constants]

    def columns(self, x: np.ndarray, constants: list[float]) -> np.ndarray:
        if self.raw:
            return np.vander(x, self.width + 1, increasing=True)[:, 1:]
        norms, centres = constants[::2], constants[1::2]
        found = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
        for j, centre in enumerate(centres):
            found.append(((x - centre) * found[-1] - norms[j] * found[-2]) / norms[j + 1])
        return np.array(found[2:]).T


Basis = Spline | Polynomial


def natural_spline(df: int | None = None, knots: list[float] | None = None) -> Spline:
    return _spline(True, df, knots, 3)


def b_spline(df: int | None = None, knots: list[float] | None = None, degree: int = 3) -> Spline:
    return _spline(False, df, knots, _whole("degree", degree, 1, HIGHEST_DEGREE))


def polynomial(degree: int, raw: bool = False) -> Polynomial:
    return Polynomial(_whole("degree", degree, 1, HIGHEST_DEGREE), bool(raw))


def _spline(natural: bool, df: int | None, knots: list[float] | None, degree: int) -> Spline:
    if (df is None) == (knots is None):
        raise ValueError("give either df or knots")
    least = 1 if natural else degree
    inner = None if knots is None else tuple(np.unique(np.array(knots, float)).tolist())
    width = _whole("df", df if inner is None else least + len(inner), least, MOST_COLUMNS)
    return Spline(natural, width, degree, inner)


def _whole(name: str, value: object, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return value


def _pooled(x: np.ndarray, width: int, name: str) -> np.ndarray:
    """Every process's finite values, in order."""
    x = np.sort(processes.concatenate(x[np.isfinite(x)]))
    if (distinct := np.count_nonzero(np.diff(x)) + 1) <= width:
        raise InputError(
            f"{name} needs more than {width} different values, but there are {distinct}. "
            "Ask for fewer columns, or use C()."
        )
    return x
