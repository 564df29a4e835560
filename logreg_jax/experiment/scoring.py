"""One row of the results table for each trial."""

from typing import Any

import numpy as np

from logreg_jax.core.families import probabilities
from logreg_jax.data.new_rows import NewRows
from logreg_jax.experiment.trials import Trial
from logreg_jax.model.coefficients import INTERCEPT
from logreg_jax.stats.metrics import Curve, Outcomes, log_loss

MOST_COEFFICIENT_COLUMNS = 30


def logits(trial: Trial) -> np.ndarray:
    dataset = trial.sample.dataset
    if trial.model is not None:
        return trial.model.logits_of(NewRows(dataset.X, dataset.offset))
    return (
        dataset.X @ trial.coef + trial.intercept + (0 if dataset.offset is None else dataset.offset)
    )


def result_row(trial: Trial) -> dict[str, Any]:
    sample, config, dataset = trial.sample, trial.point.config.model, trial.sample.dataset
    row = {**trial.point.changes, "status": trial.status, "steps": trial.steps}
    with np.errstate(all="ignore"):  # a diverged trial is a result too
        row["cost"] = trial.cost
        z = logits(trial)
        for name, chosen in {"train": ~sample.held_out, "validation": sample.held_out}.items():
            if chosen.any():
                rows = Outcomes.of(
                    dataset.family, z[chosen], dataset.y[chosen], sample.weights[chosen]
                )
                row |= {
                    f"{name}_{score}": value
                    for score, value in _scores(rows, config.loss, config.threshold).items()
                }
        if sample.true_coef is not None and not dataset.multinomial:
            row["coef_error"] = float(np.linalg.norm(trial.coef - sample.true_coef))
    if not dataset.multinomial and len(dataset.names) <= MOST_COEFFICIENT_COLUMNS:
        names, values = (INTERCEPT, *dataset.names), [float(trial.intercept), *trial.coef.tolist()]
        row |= {f"coef.{name}": value for name, value in zip(names, values, strict=True)}
    return row


def _scores(rows: Outcomes, loss: str, threshold: float) -> dict[str, float]:
    """Only the logistic loss gives probabilities, so only it has a log loss."""
    if rows.z.ndim == 2:
        return {"loss": log_loss(rows), "accuracy": rows.mean(rows.z.argmax(axis=1) == rows.y)}
    predicted = {
        "logistic": probabilities(rows.z) >= threshold,
        "squared": rows.z >= threshold,
        "hinge": rows.z >= 0,
    }[loss]
    scores = {"loss": log_loss(rows)} if loss == "logistic" else {}
    return scores | {
        "accuracy": rows.mean(predicted == rows.y),
        "auc": Curve.of(rows.z, rows.y == 1, rows.weights).roc_auc,
    }
