"""The uncertainty of the ROC AUC, by DeLong's method, from one sort (Sun and Xu, 2014)."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.model.coefficients import quantile, wald
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Results, number, p_value
from logreg_jax.stats.revisiting import Revisiting, dataset_for
from logreg_jax.stats.scored import Scored


class AucDifference(NamedTuple):
    """Two models' AUCs, and the first less the second."""

    first: float
    second: float
    difference: float
    se: float
    low: float
    high: float
    z: float
    p: float

    def cells(self) -> list[str]:
        return [*map(number, self[:6]), number(self.z, 2), p_value(self.p)]


def auc_interval(scored: Scored) -> tuple[float, float]:
    auc, influence = _auc_and_influence(scored)
    margin = quantile(0.95, scored.df) * scored.standard_error(influence)
    low, high = np.clip([auc - margin, auc + margin], 0, 1).tolist()
    return low, high


def compare_auc(
    first: Model,
    second: Model,
    data: Any,
    y: Any = None,
    *,
    level: float = 0.95,
    **keywords: Unpack[Revisiting],
) -> Results[AucDifference]:
    """DeLong's paired test of two models on the same rows, under the key "roc_auc".

    The rows are weighted and clustered as for the first model.
    """
    if first.classes != second.classes:
        raise InputError(f"The models' classes differ: {first.classes} and {second.classes}.")
    datasets = [dataset_for(model, data, y, keywords) for model in (first, second)]
    one, other = map(Scored.of, (first, second), datasets)
    used = [np.arange(d.n) if d.complete is None else np.flatnonzero(d.complete) for d in datasets]
    pairs = used, (one.rows.y, other.rows.y), (one.rows.weights, other.rows.weights)
    if not all(np.array_equal(*pair) for pair in pairs):
        raise InputError(
            "The models would be scored on different rows, outcomes or weights. Drop the rows "
            "that are incomplete for either one, and give both the same weights."
        )
    (a, on_a), (b, on_b) = _auc_and_influence(one), _auc_and_influence(other, one)
    if np.isnan(a):
        raise InputError("Comparing AUCs needs rows of both classes.")
    se = one.standard_error(on_a - on_b)
    test = wald(("roc_auc",), np.array([a - b]), np.array([se]), level, one.df)
    p = 1.0 if a == b and se == 0 else test.p.item()
    row = AucDifference(a, b, a - b, se, test.low.item(), test.high.item(), test.z.item(), p)
    title = f"DeLong's paired test, with a {level:.0%} interval"
    if one.training or other.training:
        title += ". These are training rows, on which it is not valid: use new rows."
    return Results(title, {"roc_auc": row})


def _auc_and_influence(scored: Scored, sampled: Scored | None = None) -> tuple[float, np.ndarray]:
    """Averaged over the classes that have an AUC."""
    rows, aucs, influence = scored.rows, [], np.zeros(len(scored.rows.y))
    for c, score in zip(rows.family.scored, np.atleast_2d(rows.probabilities.T), strict=True):
        is_event = rows.y == c
        if is_event.all() or not is_event.any():
            continue
        rank = np.unique(score, return_inverse=True)[1]
        events, others = (np.bincount(rank, rows.weights * side) for side in (is_event, ~is_event))
        # The share of the other class that each score is ranked rightly against; ties count half.
        beaten = (others.cumsum() - others / 2) / others.sum()
        beating = 1 - (events.cumsum() - events / 2) / events.sum()
        aucs.append(auc := events @ beaten / events.sum())
        for side, placement, weight in ((is_event, beaten, events), (~is_event, beating, others)):
            count = (sampled or scored).count(side)
            unbiased = np.sqrt(count / (count - 1)) if count > 1 else np.nan
            influence[side] += (placement[rank[side]] - auc) * (unbiased / weight.sum())
    return (float(np.mean(aucs)), influence / len(aucs)) if aucs else (np.nan, influence)
