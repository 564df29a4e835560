"""Scores on the training rows, less what fitting to those rows added to them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.errors import InputError
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.spec import BootstrapKeywords, whole_number
from logreg_jax.fitting.task import Task
from logreg_jax.model.fitted import Model
from logreg_jax.resampling import many
from logreg_jax.resampling.bootstrapping import Replicates
from logreg_jax.resampling.validation import predicted_logits
from logreg_jax.runtime.display import Results, number
from logreg_jax.stats import metrics
from logreg_jax.stats.calibration import recalibration
from logreg_jax.stats.metrics import Outcomes, defined_mean
from logreg_jax.stats.revisiting import Revisiting, dataset_for
from logreg_jax.stats.scored import Scored
from logreg_jax.status import ANSWERED


class Corrected(NamedTuple):
    apparent: float  # on the training rows
    optimism: float
    corrected: float  # what to expect on new rows
    replicates: int  # those in which the score was finite

    def cells(self) -> list[str]:
        return [*map(number, self[:3]), f"{self.replicates:,}"]


def optimism(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    replicates: int = 200,
    seed: int = 0,
    penalty_factor: ArrayLike | Mapping[str, float] | None = None,
    **keywords: Unpack[Revisiting],
) -> Results[Corrected]:
    """Efron's bootstrap correction of each score, by name, given the training rows again.

    Each replicate is scored on its own rows and on all, and the mean gap is the optimism. A model
    does not keep its `penalty_factor`, so pass that again.
    """
    replicates, seed = whole_number("replicates", replicates, 1), whole_number("seed", seed, 0)
    method = model.method
    if method.firth or method.own_objective:
        raise InputError("The bootstrap refits plain, ridge and lasso models, and this is none.")
    dataset = dataset_for(model, data, y, keywords, training=True)
    # Class weights shape each fit, but not its scores.
    plain = dataset_for(model, dataset, None, keywords) if method.class_weight else dataset
    scored = Scored.of(model, plain)
    if not scored.training:
        raise InputError(f"This needs the {model.n_used:,} rows that the model was fitted to.")
    settings = {name: vars(method)[name] for name in ("intercept", "l1", "l2", "standardize")}
    settings |= {"penalty_factor": penalty_factor, "engine": keywords.get("engine", "auto")}
    spec = many.resampling_spec(settings, BootstrapKeywords)
    apparent, gaps, everyone = _scores(scored.rows), [], np.arange(dataset.n)
    with Task.open(dataset, None, spec, fits=replicates + 1) as task:
        objective, full = optimum(task)
        drawn = Replicates(task, objective, full, seed)
        if model.status == "converged" and method.penalised:
            refit = many.Fit.at(task, objective, full.theta, full.status)
            z = predicted_logits(task, everyone, [refit])[0]
            again = Outcomes.of(model.family, z, plain.y, plain.weights)
            if not np.isclose(metrics.log_loss(again), apparent["log_loss"], 1e-4):
                raise InputError("A refit gives another model. Pass the fit's penalty_factor.")
        one_copy = 1.0 if plain.weights is None else plain.weights / drawn.originals
        for replicate, fit in enumerate(drawn.fit(replicates)):
            if fit.status in (*ANSWERED, "aliased"):
                z = predicted_logits(task, everyone, [fit])[0]
                own, whole = (
                    _scores(Outcomes.of(model.family, z, plain.y, weights))
                    for weights in (one_copy * drawn.copies(replicate), plain.weights)
                )
                gaps.append([own[name] - whole[name] for name in apparent])
    found = {}
    for name, gap in zip(apparent, np.reshape(gaps, (-1, len(apparent))).T, strict=True):
        bias = defined_mean(finite := gap[np.isfinite(gap)])
        found[name] = Corrected(apparent[name], bias, apparent[name] - bias, len(finite))
    return Results(f"Scores corrected for optimism by {replicates:,} bootstrap fits", found)


def _scores(rows: Outcomes) -> dict[str, float]:
    curves, loss = metrics.curves_of(rows).values(), metrics.log_loss(rows)
    return {
        "roc_auc": defined_mean([curve.roc_auc for curve in curves]),
        "brier": metrics.brier_score(rows),
        "log_loss": loss,
        "nagelkerke_r2": metrics.nagelkerke_r2(rows, loss),
        "tjur_r2": defined_mean([curve.tjur_r2 for curve in curves]),
        "calibration_slope": recalibration(Scored(rows, True, None, None, False), 1).estimate,
    }
