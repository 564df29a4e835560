"""One row of the results table for each trial."""

from typing import Any

import numpy as np

from logreg_jax.data.new_rows import NewRows
from logreg_jax.experiment.config import ModelConfig
from logreg_jax.experiment.trials import Trial
from logreg_jax.stats.metrics import Curve, Outcomes, log_loss


def logits(trial: Trial) -> np.ndarray:
    dataset = trial.sample.dataset
    if trial.findings:
        return trial.findings.model.logits_of(NewRows(dataset.X, dataset.offset))
    offset = 0 if dataset.offset is None else dataset.offset
    return dataset.X @ trial.coef + trial.intercept + offset


def result_row(trial: Trial) -> dict[str, Any]:
    sample, config, dataset = trial.sample, trial.point.config.model, trial.sample.dataset
    row = {**trial.point.changes, "status": trial.status, "steps": trial.steps}
    with np.errstate(all="ignore"):  # a diverged trial is a result too
        row["cost"] = trial.cost
        if (target := trial.point.config.measure.target_cost) is not None and trial.history:
            reached = trial.recorded_steps[trial.history.cost <= target]
            lasting = len(reached) and trial.status != "diverged"  # such a run passed it by luck
            row["steps_to_target"] = int(reached[0]) if lasting else None
        if trial.angles is not None:
            row["margin_angle"] = float(trial.angles[-1])
        z = logits(trial)
        for name, chosen in {"train": ~sample.held_out, "validation": sample.held_out}.items():
            if chosen.any():
                outcomes = z[chosen], dataset.y[chosen], sample.weights[chosen]
                scores = _scores(Outcomes.of(dataset.family, *outcomes), config)
                row |= {f"{name}_{score}": value for score, value in scores.items()}
        if sample.true_coef is not None and not dataset.multinomial:
            row["coef_error"] = float(np.linalg.norm(trial.coef - sample.true_coef))
    return row | trial.named(trial.intercept, trial.coef)


def _scores(rows: Outcomes, config: ModelConfig) -> dict[str, float]:
    """Only the logistic loss gives probabilities, so only it has a log loss."""
    if rows.z.ndim == 2:
        return {"loss": log_loss(rows), "accuracy": rows.mean(rows.z.argmax(axis=1) == rows.y)}
    if config.loss == "logistic":
        scores, predicted = {"loss": log_loss(rows)}, rows.probabilities >= config.threshold
    else:
        scores, predicted = {}, rows.z >= (config.threshold if config.loss == "squared" else 0)
    return scores | {
        "accuracy": rows.mean(predicted == rows.y),
        "auc": Curve.of(rows.z, rows.y == 1, rows.weights).roc_auc,
    }
