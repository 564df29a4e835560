"""A model's logits for labelled rows, and how those rows were sampled."""

from dataclasses import dataclass

import numpy as np

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.new_rows import NewRows
from logreg_jax.errors import InputError
from logreg_jax.fitting.assembly import trial_terms
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.matrices import reject_non_finite
from logreg_jax.stats.metrics import Outcomes, log_loss


@dataclass(frozen=True)
class Scored:
    rows: Outcomes
    counted: bool  # each unit of weight is an independent observation
    units: np.ndarray | None  # otherwise, which rows were sampled together, if any were
    df: int | None  # of Student's t, for clusters
    training: bool  # the model was fitted to these rows

    @classmethod
    def of(cls, model: Model, dataset: Dataset) -> "Scored":
        family, y, weights = model.family, dataset.y, dataset.weights
        rows = Outcomes.of(family, _logits(model, dataset), y, weights)
        if len(rows.y) == 0:
            raise InputError("No rows have a positive weight.")
        units = dataset.groups("cluster")
        frequencies = model.method.weight_type == "frequency" and not (rows.weights % 1).any()
        counted = units is None and (dataset.counted or frequencies)
        df = None if units is None else int(units.max())
        if units is None and not counted and y.dtype.kind == "f":
            units = np.arange(dataset.n)
        if units is not None:  # split and dropped just as the logits were
            units = Outcomes.of(family, units, y, weights).z
        return cls(rows, counted, units, df, _are_training_rows(model, dataset, rows))

    def count(self, among: np.ndarray) -> float:
        """The independent observations among some rows."""
        if self.counted:
            return float(self.rows.weights @ among)
        present = among if self.units is None else np.bincount(self.units, among)
        return float(np.count_nonzero(present))

    def standard_error(self, influence: np.ndarray) -> float:
        """Of a statistic that a unit of each row's weight moves by `influence`."""
        moves = self.rows.weights * influence
        if self.counted:
            return float(np.sqrt(moves @ influence))
        totals = moves if self.units is None else np.bincount(self.units, moves)
        return float(np.linalg.norm(totals))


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


def _are_training_rows(model: Model, dataset: Dataset, rows: Outcomes) -> bool:
    """A model keeps no rows, but others would not give its totals and its likelihood."""
    if dataset.n != model.n_used:
        return False
    totals = dataset.class_totals
    if (factors := model.method.class_weight) is not None:
        rows, totals = (
            rows._replace(weights=rows.weights * np.take(factors, rows.y)),
            totals * factors,
        )
    if not np.allclose([totals.sum(), totals[1]], [model.n_obs, model.n_events or totals[1]], 1e-8):
        return False
    loss = trial_terms(dataset)[0] - model.loglik
    return bool(np.isclose(log_loss(rows) * totals.sum(), loss, 1e-5, 1e-4))
