"""How well a model predicts labelled rows, and where to put its threshold."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from logreg_jax.data.table import Label
from logreg_jax.errors import InputError, unknown
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Shown, Summary, number, p_value, strict
from logreg_jax.stats import metrics
from logreg_jax.stats.calibration import (
    Band,
    FitTest,
    Recalibration,
    bands,
    hosmer_lemeshow,
    recalibration,
)
from logreg_jax.stats.discrimination import auc_interval
from logreg_jax.stats.metrics import Calibration, Curve, defined_mean, ratio
from logreg_jax.stats.revisiting import Revisiting, dataset_for
from logreg_jax.stats.scored import Scored

TUNINGS = ("f1", "youden")
SCORES = {
    "log_loss": "Log loss",
    "brier": "Brier score",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "nagelkerke_r2": "Nagelkerke's R²",
    "tjur_r2": "Tjur's R²",
    "calibration_error": "Calibration error",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}
WITH_INTERVALS = ("roc_auc", "calibration_slope", "calibration_intercept")


@dataclass(frozen=True, repr=False)
class Evaluation(Shown):
    """For a multinomial, per-class scores are of each class against the rest, averaged equally.

    Intervals are of 95%. Whatever needs another sort or a fit is computed when it is first read.
    """

    classes: tuple[Label, ...]
    n_used: int
    n_dropped: int
    weighted: bool
    threshold: float | None
    log_loss: float
    brier: float
    roc_auc: float
    average_precision: float
    calibration_error: float
    accuracy: float
    precision: float
    recall: float
    specificity: float
    f1: float
    confusion: np.ndarray  # (k, k) weights: actual class by predicted class
    curves: dict[Label, Curve]  # for the event, or for every class
    calibration: dict[Label, Calibration]
    nagelkerke_r2: float
    tjur_r2: float
    on_training_rows: bool
    _sample: Scored
    cost: float | None = None  # of all the errors, if their costs were given

    @cached_property
    def roc_auc_interval(self) -> tuple[float, float]:
        """DeLong's."""
        return auc_interval(self._sample)

    @cached_property
    def _slope(self) -> Recalibration:
        return recalibration(self._sample, 1)

    @cached_property
    def _intercept(self) -> Recalibration:
        return recalibration(self._sample, 0)

    @property
    def calibration_slope(self) -> float:
        """Of the outcome on the predicted log-odds. Under 1, the predictions are too extreme."""
        return self._slope.estimate

    @property
    def calibration_slope_interval(self) -> tuple[float, float]:
        return self._slope[1:]

    @property
    def calibration_intercept(self) -> float:
        """With the slope held at 1. Under 0, the predictions are too high."""
        return self._intercept.estimate

    @property
    def calibration_intercept_interval(self) -> tuple[float, float]:
        return self._intercept[1:]

    @cached_property
    def calibration_bands(self) -> dict[Label, Band]:
        found = zip(self.curves, bands(self._sample), strict=True)
        return {label: band for label, band in found if band is not None}

    @cached_property
    def hosmer_lemeshow(self) -> FitTest | None:
        return hosmer_lemeshow(self._sample)

    def to_dict(self) -> dict[str, Any]:
        names = [field.name for field in fields(self) if field.name not in ("curves", "_sample")]
        names += [*SCORES, *(f"{name}_interval" for name in WITH_INTERVALS)]
        values = {name: getattr(self, name) for name in names}
        values["hosmer_lemeshow"] = self.hosmer_lemeshow and self.hosmer_lemeshow._asdict()
        values["calibration"] = {label: bins._asdict() for label, bins in self.calibration.items()}
        return strict(values)

    def summary(self) -> Summary:
        heading = f"{self.n_used:,} {'weighted rows' if self.weighted else 'rows'}"
        if self.n_dropped:
            heading += f", {self.n_dropped:,} incomplete dropped"
        if self.threshold is not None:
            event, cut = self.classes[1], self.threshold
            heading += f"; the event is {event}, predicted from a probability of {cut:.4g}"
        rows = [
            [f"actual {label}", *(f"{weight:,.10g}" for weight in row)]
            for label, row in zip(self.classes, self.confusion, strict=True)
        ]
        scores = [f"{title:<23}{self._shown(name)}" for name, title in SCORES.items()]
        if (test := self.hosmer_lemeshow) is not None:
            verdict = f"{number(test.statistic, 2)} on {test.df} df, p {p_value(test.p)}"
            scores.append(f"{'Hosmer-Lemeshow':<23}{verdict}")
        if self.cost is not None:
            scores.append(f"{'Cost':<23}{self.cost:,.10g}")
        columns = [f"predicted {label}" for label in self.classes]
        headings = [heading]
        if self.on_training_rows:
            headings.append("These are the training rows, so expect worse scores on new ones.")
        return Summary(headings, ["", *columns], rows, scores)

    def _shown(self, name: str) -> str:
        value = getattr(self, name)
        low, high = getattr(self, f"{name}_interval") if name in WITH_INTERVALS else (np.nan,) * 2
        text = number(round(value, 6) + 0.0) or "undefined"  # a zero is not shown as -1e-17
        return text if np.isnan(low) else f"{text}  (95%: {number(low)} to {number(high)})"


def evaluate(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    threshold: float | str | None = None,
    costs: tuple[float, float] | None = None,
    **keywords: Unpack[Revisiting],
) -> Evaluation:
    """Score a model on labelled rows: X (n, d) and y (n,), or a table with the outcome.

    The threshold is the model's own, a number, "f1" or "youden" to tune it on these rows, or the
    Bayes threshold for `costs` = (of a false positive, of a false negative). Keep it with
    `model.with_threshold(result.threshold)`.
    """
    if threshold is not None or costs is not None:
        model.require_threshold()
    dataset = dataset_for(model, data, y, keywords)
    sample = Scored.of(model, dataset)
    rows, scored, k = sample.rows, list(model.family.scored), len(model.classes)
    p, loss = rows.probabilities, metrics.log_loss(rows)
    curves = {model.classes[c]: curve for c, curve in metrics.curves_of(rows).items()}
    event = model.positive
    cut = None if event is None else _threshold(model, curves[event], threshold, costs)
    cell = rows.y.astype(int) * k + model.choose(p, cut)
    confusion = np.bincount(cell, rows.weights, k * k).reshape(k, k)
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    others = confusion.sum() - actual
    calibration = {label: Calibration.of(curve) for label, curve in curves.items()}
    return Evaluation(
        classes=model.classes,
        n_used=dataset.n,
        n_dropped=dataset.n_dropped,
        weighted=dataset.weights is not None,
        threshold=cut,
        log_loss=loss,
        brier=metrics.brier_score(rows),
        nagelkerke_r2=metrics.nagelkerke_r2(rows, loss),
        tjur_r2=defined_mean([curve.tjur_r2 for curve in curves.values()]),
        on_training_rows=sample.training,
        _sample=sample,
        roc_auc=defined_mean([curve.roc_auc for curve in curves.values()]),
        average_precision=defined_mean([curve.average_precision for curve in curves.values()]),
        calibration_error=defined_mean([bins.error for bins in calibration.values()]),
        accuracy=float(hits.sum() / confusion.sum()),
        precision=defined_mean(ratio(hits, predicted)[scored]),
        recall=defined_mean(ratio(hits, actual)[scored]),
        specificity=defined_mean(ratio(others - predicted + hits, others)[scored]),
        f1=defined_mean(ratio(2 * hits, actual + predicted)[scored]),
        confusion=confusion,
        curves=curves,
        calibration=calibration,
        cost=None if costs is None else float(confusion[[0, 1], [1, 0]] @ costs),
    )


def _threshold(
    model: Model, curve: Curve, wanted: float | str | None, costs: tuple[float, float] | None
) -> float:
    if costs is not None:
        if wanted is not None or len(costs) != 2 or not all(0 < cost < np.inf for cost in costs):
            raise InputError(
                "Give either a threshold or two positive costs: of a false positive and a "
                "false negative."
            )
        # Class weights multiplied the model's odds by their ratio.
        non_event, event = model.method.class_weight or (1.0, 1.0)
        return costs[0] * event / (costs[0] * event + costs[1] * non_event)
    if not isinstance(wanted, str):
        return model.threshold if wanted is None else model.with_threshold(wanted).threshold
    if wanted not in TUNINGS:
        raise unknown("threshold", wanted, TUNINGS)
    if np.isnan(curve.roc_auc):
        raise InputError("Tuning a threshold needs rows of both classes.")
    merit = curve.f1 if wanted == "f1" else curve.recall - curve.false_positive_rate
    return float(curve.thresholds[merit.argmax()])
