"""Whether predicted probabilities can be taken at their word."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logreg_jax.core.families import Binary
from logreg_jax.fitting.fit import fit
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.stats.metrics import Outcomes, defined_mean
from logreg_jax.stats.scored import Scored

GROUPS = 10


class Recalibration(NamedTuple):
    """With a 95% interval, unless it is an average over classes."""

    estimate: float
    low: float = np.nan
    high: float = np.nan


class Band(NamedTuple):
    """A smooth curve of the observed rate, with 95% pointwise limits."""

    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray


class FitTest(NamedTuple):
    statistic: float
    df: int
    p: float


def recalibration(scored: Scored, degree: int) -> Recalibration:
    """Of degree 1, the outcome's slope on the logit. Of 0, the intercept with that slope at 1."""
    found = []
    for model, _ in _refits(scored, degree):
        if model is not None:
            table = model.coefficients()
            found.append([float(v[degree]) for v in (table.estimate, table.low, table.high)])
    if len(found) == len(scored.rows.family.scored) == 1:
        return Recalibration(*found[0])
    return Recalibration(defined_mean([estimate for estimate, *_ in found]))


def bands(scored: Scored) -> Iterator[Band | None]:
    """For each scored class, a quadratic in the logit, as in Nattino's calibration belt."""
    for model, z in _refits(scored, 2):
        if model is None or model.status != "converged" or model.covariance_root is None:
            yield None
            continue
        grid = np.linspace(np.quantile(z, 0.005), np.quantile(z, 0.995), 100)
        curve = model.predict_interval(np.c_[grid, grid**2], unseen="empty")
        yield Band(Binary().probabilities(grid), curve.probability, curve.low, curve.high)


def _refits(scored: Scored, degree: int) -> Iterator[tuple[Model | None, np.ndarray]]:
    """Each scored class, fitted to the powers of its finite logits."""
    rows = scored.rows
    for c, z in zip(rows.family.scored, _against_the_rest(rows), strict=True):
        finite, y = np.isfinite(z), rows.y == c
        certain_and_wrong = ((z > 0) != y)[~finite].any()
        z, y, weights = z[finite], y[finite], rows.weights[finite]
        if certain_and_wrong or y.all() or not y.any():
            yield None, z
            continue
        with processes.alone():
            model = fit(
                np.vander(z, degree + 1, increasing=True)[:, 1:],
                y,
                offset=None if degree else z,
                weights=None if (weights == 1).all() else weights,
                weight_type=None if (weights == 1).all() else "sampling",
                covariance="model" if scored.counted else "auto",
                cluster=None if scored.units is None else scored.units[finite],
                engine="numpy",
                progress=False,
            )
        yield model if model.status in ("converged", "separated") else None, z


def _against_the_rest(rows: Outcomes) -> np.ndarray:
    if rows.z.ndim == 1:
        return rows.z[None]
    logs = rows.family.log_probabilities(rows.z).T
    with np.errstate(divide="ignore"):
        return logs - np.log(-np.expm1(logs))


def hosmer_lemeshow(scored: Scored) -> FitTest | None:
    """Over deciles of risk; for several classes, as Fagerland, Hosmer and Bofin (2008) extend it.

    Dependent rows have no such test, nor have predictions with too few distinct values.
    """
    from scipy.special import chdtrc

    if scored.units is not None:
        return None
    rows, weights = scored.rows, scored.rows.weights
    p = np.exp(rows.family.log_probabilities(rows.z))
    k, rank = p.shape[1], np.unique(p[:, 1:].sum(axis=1), return_inverse=True)[1]
    tied = np.bincount(rank, weights if scored.counted else weights / weights.mean())
    # The groups that cutting at R's default quantiles gives.
    decile = np.ceil(GROUPS * (tied.cumsum() - tied) / max(tied.sum() - 1, 1) - 1e-9) - 1
    group = np.unique(decile.clip(0, GROUPS - 1), return_inverse=True)[1][rank]
    groups = int(group.max()) + 1
    df = (groups - 2 * scored.training) * (k - 1)
    if df < 1:
        return None
    observed = np.bincount(group * k + rows.y, weights, groups * k).reshape(groups, k)
    expected = np.column_stack([np.bincount(group, weights * column) for column in p.T])
    with np.errstate(all="ignore"):  # a class that is predicted never to occur
        misfit = np.where(observed == expected, 0, (observed - expected) ** 2 / expected).sum(1)
    if not scored.counted:  # sampling weights widen each group's variance by this design effect
        totals = observed.sum(axis=0)
        typical = np.bincount(rows.y, weights**2, k) / np.where(totals > 0, totals, 1)
        typical[totals == 0] = rows.mean(weights)
        misfit /= (1 - expected / expected.sum(axis=1, keepdims=True)) @ typical / (k - 1)
    return FitTest(float(misfit.sum()), df, float(chdtrc(df, misfit.sum())))
