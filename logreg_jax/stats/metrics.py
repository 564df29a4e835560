"""Measures of predicted probabilities, with weights and ties."""

from typing import NamedTuple

import numpy as np

from logreg_jax.core.families import SATURATED, Family


class Outcomes(NamedTuple):
    """Rows as logits (n,) or (n, k), class indices and weights."""

    family: Family
    z: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, family: Family, z: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> "Outcomes":
        """Rows of shares are split by class, and rows of no weight are left out."""
        if y.dtype.kind == "f":
            shares = y.T if y.ndim == 2 else np.array([1 - y, y])
            z, y = np.concatenate([z] * len(shares)), np.repeat(np.arange(len(shares)), len(y))
            weights = (shares if weights is None else shares * weights).ravel()
        if weights is None:
            return cls(family, z, y, np.ones(len(y)))
        return cls(family, z[weights > 0], y[weights > 0], weights[weights > 0])

    @property
    def probabilities(self) -> np.ndarray:
        return self.family.probabilities(self.z)

    def mean(self, values: np.ndarray) -> float:
        return float((self.weights * values).sum() / self.weights.sum())


def log_loss(rows: Outcomes) -> float:
    """A separated fit has infinite logits, whose loss is zero or infinite."""
    loss = rows.family.terms(rows.z.clip(-SATURATED, SATURATED), rows.y).loss
    return rows.mean(np.where(loss >= SATURATED / 2, np.inf, loss))


def brier_score(rows: Outcomes) -> float:
    errors = np.exp(rows.family.log_probabilities(rows.z))
    errors[np.arange(len(errors)), rows.y] -= 1
    return rows.mean((errors**2).sum(axis=1)) / (2 if errors.shape[1] == 2 else 1)


def nagelkerke_r2(rows: Outcomes, loss: float) -> float:
    """From the log `loss`, against predicting these rows' own shares of the classes."""
    shares = np.bincount(rows.y, rows.weights) / rows.weights.sum()
    shares = shares[shares > 0]
    null = -shares @ np.log(shares)
    with np.errstate(over="ignore"):
        return (
            float(np.expm1(2 * (loss - null)) / np.expm1(-2 * null)) if shares[1:].size else np.nan
        )


def error_rate(rows: Outcomes) -> float:
    return rows.mean(rows.family.choose(rows.probabilities, 0.5) != rows.y)


class Curve(NamedTuple):
    """The weight of events and non-events at or above each threshold, from the highest."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of(cls, score: np.ndarray, is_event: np.ndarray, weights: np.ndarray) -> "Curve":
        order = np.argsort(-score)
        score, events, weights = score[order], (weights * is_event)[order], weights[order]
        last = np.r_[score[1:] != score[:-1], True]
        return cls(score[last], events.cumsum()[last], (weights - events).cumsum()[last])

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.true_positives, self.true_positives[-1])

    @property
    def false_positive_rate(self) -> np.ndarray:
        return ratio(self.false_positives, self.false_positives[-1])

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def f1(self) -> np.ndarray:
        predicted = self.true_positives + self.false_positives
        return ratio(2 * self.true_positives, predicted + self.true_positives[-1])

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, self.false_positive_rate]))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def tjur_r2(self) -> float:
        """The events' mean probability less the non-events'."""
        return float(np.diff(self.recall - self.false_positive_rate, prepend=0) @ self.thresholds)


def curves_of(rows: Outcomes) -> dict[int, Curve]:
    """Each scored class against the rest."""
    scores = zip(rows.family.scored, np.atleast_2d(rows.probabilities.T), strict=True)
    return {c: Curve.of(score, rows.y == c, rows.weights) for c, score in scores}


class Calibration(NamedTuple):
    """For each bin of about equal weight: the mean prediction, the observed rate and the weight."""

    predicted: np.ndarray
    observed: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, curve: Curve, bins: int = 10) -> "Calibration":
        """Tied predictions share a bin."""
        above = curve.true_positives + curve.false_positives
        weight, events = np.diff(above, prepend=0), np.diff(curve.true_positives, prepend=0)
        which = np.minimum((bins * (1 - (above - weight / 2) / above[-1])).astype(int), bins - 1)
        parts = weight * curve.thresholds, events, weight
        totals = np.array([np.bincount(which, part) for part in parts])
        predicted, observed, weight = totals[:, totals[2] > 0]
        return cls(predicted / weight, observed / weight, weight)

    @property
    def error(self) -> float:
        return float(self.weight @ abs(self.predicted - self.observed) / self.weight.sum())


def defined_mean(values: list[float] | np.ndarray) -> float:
    """Of the classes for which a score is defined."""
    defined = np.asarray(values)[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    with np.errstate(invalid="ignore"):
        return part / whole
