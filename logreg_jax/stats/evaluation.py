"""How well a model predicts labelled rows, and where to put its threshold."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.new_rows import NewRows
from logreg_jax.data.table import Label
from logreg_jax.errors import InputError, unknown
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Shown, Summary, number, strict
from logreg_jax.runtime.matrices import reject_non_finite
from logreg_jax.stats.metrics import Calibration, Curve, Outcomes, brier_score, log_loss, ratio
from logreg_jax.stats.revisiting import Revisiting, dataset_for

TUNINGS = ("f1", "youden")
SCORES = {
    "log_loss": "Log loss",
    "brier": "Brier score",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "calibration_error": "Calibration error",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}


@dataclass(frozen=True, repr=False)
class Evaluation(Shown):
    """For a multinomial, per-class scores are of each class against the rest, averaged equally."""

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
    cost: float | None = None  # of all the errors, if their costs were given

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name != "curves"}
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
        scores = [
            f"{title:<18}{number(getattr(self, name)) or 'undefined'}"
            for name, title in SCORES.items()
        ]
        if self.cost is not None:
            scores.append(f"{'Cost':<18}{self.cost:,.10g}")
        columns = [f"predicted {label}" for label in self.classes]
        return Summary([heading], ["", *columns], rows, scores)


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
    rows = Outcomes.of(model.family, _logits(model, dataset), dataset.y, dataset.weights)
    if len(rows.y) == 0:
        raise InputError("No rows have a positive weight.")
    p, scored, k = rows.probabilities, list(model.family.scored), len(model.classes)
    curves = {
        model.classes[c]: Curve.of(own, rows.y == c, rows.weights)
        for c, own in zip(scored, np.atleast_2d(p.T), strict=True)
    }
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
        log_loss=log_loss(rows),
        brier=brier_score(rows),
        roc_auc=_mean([curve.roc_auc for curve in curves.values()]),
        average_precision=_mean([curve.average_precision for curve in curves.values()]),
        calibration_error=_mean([bins.error for bins in calibration.values()]),
        accuracy=float(hits.sum() / confusion.sum()),
        precision=_mean(ratio(hits, predicted)[scored]),
        recall=_mean(ratio(hits, actual)[scored]),
        specificity=_mean(ratio(others - predicted + hits, others)[scored]),
        f1=_mean(ratio(2 * hits, actual + predicted)[scored]),
        confusion=confusion,
        curves=curves,
        calibration=calibration,
        cost=None if costs is None else float(confusion[[0, 1], [1, 0]] @ costs),
    )


def _logits(model: Model, dataset: Dataset) -> np.ndarray:
    z = model.logits_of(NewRows(dataset.X, dataset.offset))
    if np.isnan(z).any():
        reject_non_finite(dataset.X, model.names)
    if model.dependences is not None:
        undetermined = model.dependences.broken_by(dataset.X, model.centre)
        if dataset.weights is not None:
            undetermined &= dataset.weights > 0
        if undetermined.any():
            raise model.undetermined(dataset.row_number(undetermined.argmax()))
    return z


def _mean(values: list[float] | np.ndarray) -> float:
    """Of the classes for which a score is defined."""
    defined = np.asarray(values)[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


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
