"""Curves by step and across the grid: the mean over seeds, in a band from least to greatest."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from logreg_jax.experiment.config import label_of
from logreg_jax.experiment.seeds import Band, Row, over_seeds, repeats, without_seeds
from logreg_jax.experiment.trials import Trial
from logreg_jax.report.canvas import GREY, label, legend, new_axes, prepared

BATCH_SIZE = "solver.batch_size"


def wide_axes() -> Axes:
    return new_axes(7, 4.5)


def by_step(trials: list[Trial], optima: list[float] | None) -> Iterator[tuple[str, Axes]]:
    gaps, norms, costs = {}, {}, {}
    for index, trial in enumerate(trials):
        if (history := trial.history) and np.isfinite(history.cost).any():
            norms[index] = np.clip(history.gradient_norm, 1e-17, 1e17)
            if optima:  # no gap can be told below the cost's rounding
                rounding = np.finfo(history.cost.dtype).eps * optima[index]
                gaps[index] = np.clip(history.cost - optima[index], rounding, 1e16)
            if trial.angles is not None:
                costs[index] = np.clip(history.cost, 1e-300, 1e16)
    if norms:
        measure = "cost above the optimum" if gaps else "norm of the cost's gradient"
        yield "convergence", legend(_along(trials, gaps or norms, "Convergence", measure))
    if costs:
        ax = _along(trials, costs, "Loss on separable rows", "cost")
        steps, cost = np.asarray(ax.lines[0].get_xydata())[-1]
        ax.plot(
            [steps / 100, steps], [200 * cost, 2 * cost], "--", color=GREY, label="slope of 1/t"
        )
        yield "loss", legend(ax)
        angles = {i: trial.angles for i, trial in enumerate(trials) if trial.angles is not None}
        ax = _along(trials, angles, "Angle to the maximum margin", "degrees")
        ax.set(yscale="linear", ylim=(0, None))
        yield "margin", legend(ax)


def _along(trials: list[Trial], series: dict[int, np.ndarray], title: str, measure: str) -> Axes:
    """`series` has the values along a trial's history, by index. One that has ended stays put."""
    ax, drawn = prepared(wide_axes(), title, "step", measure), list(series)
    for group in repeats(trials[index].point.changes for index in drawn):
        runs = [(trials[drawn[i]].recorded_steps, series[drawn[i]]) for i in group]
        steps = np.unique(np.concatenate([run[0] for run in runs]))
        name = label_of(without_seeds(trials[drawn[group[0]]].point.changes))
        band = Band.of([np.interp(steps, *run) for run in runs])
        _draw(ax, steps, band, ".-" if len(steps) < 60 else "-", name)
    ax.set(yscale="log", xscale="symlog" if ax.dataLim.xmax > 200 else "linear", xlim=(0, None))
    return ax


def by_setting(trials: list[Trial], results: list[Row]) -> Iterator[tuple[str, Axes]]:
    varied, table = list(without_seeds(trials[0].point.changes)), over_seeds(results)
    numeric = [key for key in varied if all(type(row.get(key)) in (int, float) for row in table)]
    if len(varied) == len(numeric) == 1 and all("train_loss" in row for row in table):
        ax = prepared(wide_axes(), "Loss across the grid", varied[0], "log loss")
        for part in ("train", "validation"):
            _across(ax, table, varied[0], f"{part}_loss", part)
        yield "sweep", legend(ax)
    reached = [row for row in table if "steps_to_target" in row and row["steps_to_target"].mean > 0]
    if numeric and reached:
        yield (
            "steps_to_target",
            _fewest_steps(reached, BATCH_SIZE if BATCH_SIZE in numeric else numeric[0]),
        )


def _fewest_steps(table: list[Row], key: str) -> Axes:
    slowest_first = sorted(table, key=lambda row: -row["steps_to_target"].mean)
    best = {row[key]: row for row in slowest_first}
    ax = prepared(wide_axes(), "Steps to the target cost", key, "steps")
    _across(ax, list(best.values()), key, "steps_to_target", "at the best of the other settings")
    ax.set_yscale("log")
    if key == BATCH_SIZE:
        sizes = np.array(sorted(best))
        halving = best[sizes[0]]["steps_to_target"].mean * sizes[0] / sizes
        ax.plot(sizes, halving, "--", color=GREY, label="perfect scaling")
    return legend(ax)


def _across(ax: Axes, table: list[Row], key: str, measure: str, name: str) -> None:
    if rows := sorted((row for row in table if measure in row), key=lambda row: row[key]):
        values = [row[key] for row in rows]
        _draw(ax, values, Band(*np.transpose([row[measure] for row in rows])), "o-", name)
        ax.set_xscale("log" if 0 < 20 * values[0] < values[-1] else "linear")


def _draw(ax: Axes, x: Sequence[float] | np.ndarray, band: Band, style: str, name: str) -> None:
    (line,) = ax.plot(x, band.mean, style, label=label(name))
    if (band.min < band.max).any():
        ax.fill_between(x, band.min, band.max, color=line.get_color(), alpha=0.2, linewidth=0)
