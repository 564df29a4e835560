"""Name the mistake in a wrong gradient, when the numbers show it.

The gradient is regressed on the terms of the right one, and on those of well-known wrong ones. If
the fit is exact, its coefficients say which term is missing, flipped or scaled.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import isclose, log

import numpy as np
from scipy.special import softmax

from logreg_jax.errors import listing
from logreg_jax.gradcheck.numerical import Sample
from logreg_jax.gradcheck.result import Comparison


def by_place(failures: list[Comparison], tails: set[str]) -> str | None:
    """For a function that is right at ordinary points."""
    places = {failure.point for failure in failures}
    if places <= tails and all(np.isfinite(failure.value) for failure in failures):
        return (
            "It is right for moderate logits but not in the tails, as when a probability is "
            "clipped or rounds to 0 or 1. Work from the logits, with logaddexp and expit."
        )
    if places <= tails:
        return (
            "It overflows in the tails, as exp(z) / (1 + exp(z)) and log(1 − σ(z)) do. "
            "Use expit and logaddexp, or subtract the largest logit in a softmax."
        )
    if places == {"zero"}:
        return "It is wrong only where a logit is zero: abs, maximum or where has a kink there."
    return None


def by_coordinate(wrong: list[str], count: int, relative_error: float) -> str:
    if not np.isfinite(relative_error):
        return "It is NaN or infinite at ordinary points."
    if 0 < len(wrong) < count:
        return f"It is off only for {listing(wrong)}, by up to {100 * relative_error:.2g}%."
    if relative_error < 1e-3:
        return f"It is off by only {relative_error:.0e} of its size, as from an added epsilon."
    return "It matches no well-known mistake."


def by_terms(
    sample: Sample,
    summed: bool,
    points: np.ndarray,
    directions: np.ndarray,
    values: np.ndarray,
    tolerance: np.ndarray,
) -> str | None:
    """`values` and `tolerance` are (points, directions), on the scale of the mean."""
    is_coef = np.arange(points.shape[1]) >= sample.outputs
    unit = (sample.l2 or 1) / sample.total
    penalties = unit * points * is_coef, unit * points * ~is_coef, unit * np.sign(points) * is_coef
    target = (values / tolerance).ravel()
    if not np.isfinite(target).all():
        return None
    accounts = []
    for mistake, data in _data_terms(sample, points):
        terms = np.array([data * is_coef, data * ~is_coef, *penalties]) @ directions.T / tolerance
        design = terms.reshape(len(terms), -1).T
        factors = np.linalg.lstsq(design, target, rcond=None)[0]
        if abs(design @ factors - target).max() <= 2 * max(1, abs(factors[0])):
            accounts.append([*mistake, *_scales(sample, summed, *factors)])
    # The shortest, as swapped labels are also σ(−z) with the sign flipped.
    return " ".join(accounts[np.argmin([len(a) for a in accounts])]) if accounts else None


def _data_terms(sample: Sample, points: np.ndarray) -> Iterator[tuple[list[str], np.ndarray]]:
    """The unpenalised gradient, right and then wrong in each way."""
    z, y = sample.logits(points), sample.indicators
    p = sample.probabilities(z)
    yield [], sample.pulled_back(p - y)
    no_intercept = points * (np.arange(points.shape[1]) >= sample.outputs)
    unshifted = replace(sample, offset=None)
    residuals = {
        "The sigmoid is missing: it uses z − y for σ(z) − y.": z - y,
        "The sigmoid has the wrong sign inside: it is σ(−z).": sample.probabilities(-z) - y,
        "The sigmoid is applied twice.": sample.probabilities(p) - y,
        "It has an extra factor σ(1 − σ), as for squared error.": (p - y) * p * (1 - p),
        "It uses predicted classes in place of probabilities.": (p > 0.5) - y,
        "The labels are swapped: it uses 1 − y for y.": p - (1 - y),
        "The labels are added: it uses σ(z) + y for σ(z) − y.": p + y,
        "The labels are left out.": p,
        "The term for y = 0 is missing, as in the formula for labels of −1 and 1.": y * (p - 1),
        "It recodes the labels to −1 and 1, but σ(z) − y needs 0 and 1.": p - (2 * y - 1),
        "The logits leave out the intercept.": sample.probabilities(sample.logits(no_intercept))
        - y,
        "It ignores the offset.": sample.probabilities(unshifted.logits(points)) - y,
        "It leaves out the first row.": (p - y) * (np.arange(len(sample.X)) > 0),
        "It leaves out the last row.": (p - y) * (np.arange(len(sample.X))[::-1] > 0),
        "Only the last row counts, as with = for +=.": (p - y)
        * (np.arange(len(sample.X))[::-1] == 0),
    }
    for mistake, residual in residuals.items():
        yield [mistake], sample.pulled_back(residual)
    yield ["The softmax runs over rows, not classes."], sample.pulled_back(softmax(z, axis=2) - y)
    last = np.roll(sample.pulled_back(p - y), -sample.outputs, axis=1)
    yield ["It puts the intercept last, where it belongs first."], last
    yield ["It ignores the weights."], replace(sample, weights=None).pulled_back(p - y)


def _near(value: float, target: float, tolerance: float = 1e-3) -> bool:
    return isclose(value, target, rel_tol=tolerance, abs_tol=0 if target else tolerance)


def _scales(
    sample: Sample,
    summed: bool,
    data: float,
    intercept: float,
    ridge: float,
    on_intercept: float,
    lasso: float,
) -> Iterator[str]:
    """Each number multiplies a term. A right gradient has 1, 1, 1 (0 with no l2), 0 and 0."""
    m = float(sample.total)
    if abs(data) < 1e-9:
        yield "The coefficients' gradient is missing its data term."
        return
    if data < 0:
        yield (
            "The sign is flipped: this is the ascent form, with y − σ(z), which climbs the "
            "log-likelihood. The gradient of the cost has σ(z) − y."
        )
    if not _near(abs(data), 1, 1e-4):
        yield _size(abs(data), m, len(sample.X), summed)
    if _near(intercept / data, 0):
        yield "The intercept's gradient is missing: it is zero."
    elif not _near(intercept, data):
        yield f"The intercept's gradient is {intercept / data:.4g} times too large for the rest."
    if not _near(lasso / data, 0, 0.02):
        yield "The penalty has sign(coef), the lasso's slope, where ridge has coef."
    elif not sample.l2:
        if not _near(ridge / data, 0, 0.02):
            yield f"It has a ridge penalty of its own: pass l2={ridge / data:.3g} if that is meant."
    elif _near(ridge, 1, 0.02):
        if not _near(data, 1, 0.02):
            yield "The penalty is right as it is."
    elif not _near(ridge, data, 0.02):
        yield _penalty(ridge / data, m, float(sample.l2), summed)
    if not _near(on_intercept / data, 0, 0.02):
        yield (
            "It penalises the intercept, which is off by "
            f"{'l2·b' if summed else 'l2·b/m'}: leave the intercept b out of the penalty."
        )


def _size(factor: float, m: float, n: int, summed: bool) -> str:
    if _near(factor, m):
        remedy = "" if summed else ' Divide by m, or pass reduction="sum".'
        return f"It is m = {m:.6g} times too large: a sum where the mean is expected.{remedy}"
    if _near(factor, 1 / m):
        cause = 'it is a mean, so pass reduction="mean"' if summed else "it divides by m twice"
        return f"It is m = {m:.6g} times too small: {cause}."
    if _near(factor, m / n):
        return "It divides by the number of rows, not by the sum of the weights."
    if _near(factor, m / max(m - 1, 1), 1e-5):
        return "It divides by m − 1, not by m."
    if _near(factor, 1 / log(2)):
        return "It is 1.443 times too large: the logarithm is in base 2."
    if factor < 1:
        return f"It is {1 / factor:.5g} times too small."
    return f"It is {factor:.5g} times too large."


def _penalty(factor: float, m: float, l2: float, summed: bool) -> str:
    known = [
        (2, "is doubled"),
        (0.5, "is halved"),
        (-1, "has the wrong sign"),
        (m, "is not divided by m"),
        (2 * m, "is doubled and not divided by m"),
        (1 / m, "is divided by m once too often"),
        (1 / l2, "is not multiplied by l2"),
        (0, "is missing"),
    ]
    found = (words for value, words in known if _near(factor, value, 0.02))
    fault = next(found, f"is {factor:.4g} times what it should be")
    return f"The penalty {fault}: its gradient should be l2·coef{'' if summed else '/m'}."
