"""The plots that an experiment's results call for."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from logreg_jax.core.families import Binary
from logreg_jax.experiment import curves
from logreg_jax.experiment.trials import Trial
from logreg_jax.report import plots
from logreg_jax.report.canvas import GREY, label, legend, prepared

MOST_ROWS = 2000


def figures(
    trials: list[Trial], results: list[dict[str, Any]], optima: list[float] | None
) -> Iterator[tuple[str, Axes]]:
    """Each plot with its file's name. `optima` are the trials' least costs, if they race."""
    yield from curves.by_step(trials, optima)
    yield from curves.by_setting(trials, results)
    for index, trial in enumerate(trials):
        for name, draw in {"path": plots.path, "cv": plots.cross_validation}.items():
            if trial.findings and name in trial.findings.extras:
                yield f"{name}-{index}", draw(trial.findings.extras[name], curves.wide_axes())  # type: ignore[operator]
    dataset = trials[0].sample.dataset
    if len(dataset.names) == 1 and not dataset.multinomial and dataset.offset is None:
        yield from _one_predictor(trials)


def _one_predictor(trials: list[Trial]) -> Iterator[tuple[str, Axes]]:
    rows = trials[0].point.config.data, trials[0].point.config.split
    alike = [t for t in trials if (t.point.config.data, t.point.config.split) == rows]
    if alike := [t for t in alike if t.coef.shape == (1,) and np.isfinite(t.coef + t.intercept)]:
        yield "fitted_curve", _fitted_curves(alike)
        model = alike[0].point.config.model
        descents = [t for t in alike if t.history and t.point.config.model == model]
        if descents and model.loss == "logistic":
            yield "descent_path", _descent_paths(descents)


def _some_rows(trial: Trial) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sample = trial.sample
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(~sample.held_out))[:MOST_ROWS]
    return sample.dataset.X[chosen, 0], sample.dataset.y[chosen], sample.weights[chosen]


def _fitted_curves(trials: list[Trial]) -> Axes:
    (x, y, _), threshold = _some_rows(trials[0]), trials[0].point.config.model.threshold
    (name,) = trials[0].sample.dataset.names
    ax = prepared(curves.wide_axes(), "Fitted curve", name, "probability of the event")
    ax.plot(x, y, "|", color="#333333", alpha=0.3)
    grid = np.linspace(x.min(), x.max(), 200)
    for trial in trials:
        z, loss = trial.intercept + trial.coef[0] * grid, trial.point.config.model.loss
        curve = {"logistic": Binary().probabilities(z), "squared": z, "hinge": z >= 0}[loss]
        (line,) = ax.plot(grid, curve, label=label(trial.point.label))
        for crossing in grid[1:][np.diff(curve >= threshold)]:
            ax.axvline(crossing, color=line.get_color(), linestyle=":")
    ax.axhline(threshold, color=GREY, linestyle=":", label=f"threshold {threshold:g}")
    return legend(ax)


def _descent_paths(trials: list[Trial]) -> Axes:
    ax = prepared(curves.wide_axes(), "Descent over the loss surface", "intercept", "coefficient")
    for trial in trials:
        assert trial.history is not None
        steps = trial.history.intercept, trial.history.coef[:, 0]
        ax.plot(*steps, ".-", markersize=3, label=label(trial.point.label))
    ax.margins(0.25)
    intercepts, slopes = np.linspace(*ax.get_xlim(), 50), np.linspace(*ax.get_ylim(), 50)
    x, y, weights = _some_rows(trials[0])
    z = intercepts[:, None] + slopes[:, None, None] * x
    surface = np.average(Binary().terms(z, y.astype(float)).loss, -1, weights)
    levels = np.unique(np.quantile(surface, np.linspace(0.05, 1, 14) ** 2))
    contours = ax.contour(intercepts, slopes, surface, levels, colors=GREY, linewidths=0.6)
    ax.clabel(contours, fontsize=7)
    return legend(ax)
