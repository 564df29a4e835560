"""Coefficients in the user's units, with their Wald inference."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.runtime.display import Fields

INTERCEPT = "Intercept"


class _Coefficients(NamedTuple):
    names: tuple[str, ...]
    estimate: np.ndarray
    se: np.ndarray
    z: np.ndarray
    p: np.ndarray
    low: np.ndarray
    high: np.ndarray
    odds_ratio: np.ndarray
    odds_ratio_low: np.ndarray
    odds_ratio_high: np.ndarray


class Coefficients(Fields, _Coefficients):
    """One entry per coefficient, the intercept first: (p,), or (p, k) for a multinomial.

    An aliased or undetermined coefficient is NaN, an infinite one ±inf, and whatever cannot be
    estimated for it is NaN.
    """

    places: dict[str, int] | None = None  # a multinomial's "class: name", and its flat position

    def _table(self) -> tuple[list[str], dict[str, np.ndarray]]:
        at = list(self.places.values()) if self.places else slice(None)
        columns = {name: getattr(self, name).ravel()[at] for name in self._fields[1:]}
        return list(self.places or self.names), columns


def wald(
    names: tuple[str, ...], estimate: np.ndarray, se: np.ndarray, level: float, df: int | None
) -> Coefficients:
    """Tests and intervals from Student's t with `df`, or else from the normal distribution."""
    margin = quantile(level, df) * se
    with np.errstate(all="ignore"):
        z, low, high = estimate / se, estimate - margin, estimate + margin
        odds_ratios = np.exp([estimate, low, high])
    return Coefficients(names, estimate, se, z, two_sided_p(z, df), low, high, *odds_ratios)


def two_sided_p(z: np.ndarray, df: int | None) -> np.ndarray:
    """From the tail itself, so that 1e-191 does not round to zero."""
    if df is not None:
        from scipy.special import stdtr

        return 2 * stdtr(df, -abs(z))
    return np.array([math.erfc(abs(value) / math.sqrt(2)) for value in z.flat]).reshape(z.shape)


def quantile(level: float, df: int | None = None) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if df is None:
        return -NormalDist().inv_cdf((1 - level) / 2)
    from scipy.special import stdtrit

    return -float(stdtrit(df, (1 - level) / 2))


def limit_name(limit: float) -> str:
    return "undetermined" if np.isnan(limit) else f"{limit:+}"


def square_root(covariance: np.ndarray) -> np.ndarray:
    """R with RᵀR = covariance, which may be singular, and in any units."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    scale = np.where(errors > 0, errors, 1)
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    return np.sqrt(np.maximum(variances, 0))[:, None] * axes.T * errors


def uncentre(values: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Move the intercept from the columns' centre to zero, along the first axis (P, ...)."""
    table = values.reshape(len(centre) + 1, -1).copy()
    with np.errstate(all="ignore"):  # a diverged fit
        table[0] -= centre @ table[1:]
    return table.reshape(values.shape)
