"""Each plot draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from logreg_jax.core.layout import History
from logreg_jax.errors import InputError
from logreg_jax.model.fitted import Model
from logreg_jax.report.canvas import GREY, MOST_IN_LEGEND, label, legend, prepared
from logreg_jax.report.effect_curves import effect_curve
from logreg_jax.report.steps import MOST_ODDS_RATIOS
from logreg_jax.stats.evaluation import Evaluation

if TYPE_CHECKING:
    from logreg_jax.resampling.paths import Path
    from logreg_jax.resampling.validation import CrossValidation

__all__ = [
    "calibration", "convergence", "cross_validation", "effect_curve", "odds_ratios", "path",
    "precision_recall", "roc", "taylor", "threshold_trade_off",
]  # fmt: skip

MOST_POINTS = 1000


def _odds_ratio_rows(model: Model) -> list[tuple[str, float, float, float]]:
    """Name, estimate and interval of each coefficient; of very many, the clearest."""
    table = model.coefficients()
    intercepts = model.family.outputs if model.method.intercept else 0
    entries = [(text, at) for text, _, at in model.listed() if at >= intercepts]
    clarity = np.nan_to_num(abs(np.where(np.isnan(table.z), table.estimate, table.z))).ravel()
    kept = sorted(np.argsort([-clarity[at] for _, at in entries])[:MOST_ODDS_RATIOS])
    logs = np.stack([table.estimate, table.low, table.high]).reshape(3, -1)
    return [(entries[i][0], *logs[:, entries[i][1]]) for i in kept]


def odds_ratios(model: Model, ax: Axes | None = None) -> Axes:
    """Odds ratios with their 95% intervals. An arrow at the edge marks an infinite one."""
    return forest(_odds_ratio_rows(model), "odds ratio per unit", ax)


def forest(rows: list[tuple[str, float, float, float]], unit: str, ax: Axes | None) -> Axes:
    """Each row is a name, and the logarithms of a ratio and of its limits."""
    ax = prepared(ax, "Odds ratios", unit, "", 1.2 + 0.22 * len(rows))
    ax.axvline(1, color=GREY, linewidth=0.8)
    for position, (_, *logs) in enumerate(rows):
        if np.isfinite(logs[0]):
            estimate, low, high = np.exp(np.clip(logs, -40, 40))
            ax.plot([low, high], [position] * 2, color="C0")
            ax.plot(estimate, position, "o", color="C0", markersize=4)
        elif np.isinf(logs[0]):
            edge, marker = (0.98, ">") if logs[0] > 0 else (0.02, "<")
            ax.plot(edge, position, marker, color="C3", transform=ax.get_yaxis_transform())
    ax.set(xscale="log", ylim=(max(len(rows), 1) - 0.4, -0.6))
    plain, (left, right) = FuncFormatter(lambda value, _: f"{value:g}"), ax.get_xlim()
    ax.xaxis.set_major_formatter(plain)
    ax.xaxis.set_minor_formatter(plain if right < 8 * left else NullFormatter())
    if 8 * left <= right < 300 * left:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.set_yticks(range(len(rows)), [label(row[0]) for row in rows], fontsize="small")
    return ax


def _thinned(*columns: np.ndarray) -> list[np.ndarray]:
    kept = np.unique(np.linspace(0, len(columns[0]) - 1, MOST_POINTS).astype(int))
    return [column[kept] for column in columns]


def roc(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    ax = prepared(ax, "ROC curve", "false positive rate", "recall")
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    for name, curve in evaluation.curves.items():
        points = _thinned(np.r_[0, curve.false_positive_rate], np.r_[0, curve.recall])
        ax.plot(*points, label=f"{label(name)}: AUC {curve.roc_auc:.3f}")
    return legend(ax)


def precision_recall(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    ax = prepared(ax, "Precision and recall", "recall", "precision")
    for name, curve in evaluation.curves.items():
        points = _thinned(np.r_[0, curve.recall], np.r_[curve.precision[0], curve.precision])
        ax.step(*points, label=f"{label(name)}: average {curve.average_precision:.3f}")
    ax.set_ylim(0, 1.03)
    return legend(ax)


def calibration(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    ax = prepared(ax, "Calibration", "mean predicted probability", "observed rate")
    for name, bins in evaluation.calibration.items():
        (points,) = ax.plot(bins.predicted, bins.observed, "o", markersize=4, label=label(name))
        if len(evaluation.curves) > MOST_IN_LEGEND:
            points.set_linestyle("-")
        elif (band := evaluation.calibration_bands.get(name)) is not None:
            color = points.get_color()
            ax.plot(band.predicted, band.observed, color=color, linewidth=1)
            ax.fill_between(band.predicted, band.low, band.high, color=color, alpha=0.2, lw=0)
    ax.axline((0, 0), slope=1, linestyle=":", color=GREY)
    return legend(ax)


def threshold_trade_off(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    if evaluation.threshold is None:
        raise InputError("A multinomial model has no threshold.")
    ax, (curve,) = prepared(ax, "Choice of threshold", "threshold", ""), evaluation.curves.values()
    rates = {
        "precision": curve.precision,
        "recall": curve.recall,
        "specificity": 1 - curve.false_positive_rate,
        "F1": curve.f1,
    }
    cuts = np.linspace(0, curve.thresholds[0], 400)
    reached = np.searchsorted(-curve.thresholds, -cuts, side="right") - 1
    for name, values in rates.items():
        ax.plot(cuts, values[reached], label=name)
    ax.axvline(evaluation.threshold, linestyle=":", color=GREY)
    return legend(ax)


def convergence(
    histories: History | Mapping[str, History],
    ax: Axes | None = None,
    *,
    optimum: float | None = None,
    steps: Mapping[str, np.ndarray] | None = None,
    unit: str = "step",
) -> Axes:
    """For one history, its gradient norm. For several by name, each cost, or its gap to `optimum`.

    A mini-batch history has an entry for each epoch: say so in `unit`, or give by name the `steps`
    at which the entries were made.
    """
    if isinstance(histories, History):
        ax = prepared(ax, "Convergence", unit, "norm of the cost's gradient")
        ax.semilogy(np.maximum(histories.gradient_norm, 1e-17), _line(histories))
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        return ax
    ax = prepared(ax, "Convergence", unit, "cost" if optimum is None else "cost above the optimum")
    for name, history in histories.items():
        cost = np.asarray(history.cost)
        if optimum is not None:  # no gap can be told below the cost's rounding
            cost = np.maximum(cost - optimum, np.finfo(cost.dtype).eps * optimum)
        taken = np.arange(len(cost)) if steps is None else steps[name]
        ax.plot(taken, np.minimum(cost, 1e16), _line(history), label=label(name))
    ax.set(yscale="log", xscale="symlog" if ax.dataLim.xmax > 200 else "linear", xlim=(0, None))
    return legend(ax)


def _line(history: History) -> str:
    return ".-" if len(history.cost) < 60 else "-"


def _strength(
    fits: "Path | CrossValidation", ax: Axes | None, title: str, y: str
) -> tuple[Axes, np.ndarray]:
    name = "l1" if np.ptp(fits.l1) else "l2"
    ax, strength = prepared(ax, title, name, y), getattr(fits, name)
    ax.set_xscale("log" if strength.all() else "symlog")
    return ax, strength


def path(fits: "Path", ax: Axes | None = None) -> Axes:
    ax, strength = _strength(fits, ax, "Regularisation path", "coefficient")
    order = np.argsort(strength)
    coef = fits.coef.reshape(len(order), len(fits.names), -1)[order]
    for rank, j in enumerate(np.argsort(-np.nan_to_num(abs(coef)).max(axis=(0, 2)))[:200]):
        color, layer, name = (f"C{rank}", 3, fits.names[j]) if rank < 8 else ("#cccccc", 2, "")
        lines = ax.plot(strength[order], coef[:, j], color=color, linewidth=1, zorder=layer)
        lines[0].set_label(label(name))
    return legend(ax)


def cross_validation(result: "CrossValidation", ax: Axes | None = None) -> Axes:
    ax, strength = _strength(result, ax, "Cross-validation", result.scoring)
    ax.errorbar(strength, result.mean, result.se, fmt="o", markersize=3, ecolor="#bbbbbb")
    ax.axvline(strength[result.best], color="C1", label="best")
    ax.axvline(strength[result.one_se], color="C1", linestyle=":", label="one standard error")
    return legend(ax)


def taylor(remainders: tuple[np.ndarray, np.ndarray, np.ndarray], ax: Axes | None = None) -> Axes:
    ax = prepared(ax, "Taylor remainders", "step h", "absolute error")
    steps, change, remainder = remainders
    ax.loglog(steps, np.maximum(change, 1e-18), "o-", label="without the gradient")
    ax.loglog(steps, np.maximum(remainder, 1e-18), "o-", label="with the gradient")
    ideal = max(remainder[0], 1e-18) * steps**2
    ax.loglog(steps, ideal, ":", color=GREY, label="h², if it is right")
    return legend(ax)
