"""The probability as one variable changes, with the others held at typical values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from logreg_jax.core.families import probabilities
from logreg_jax.data.dataset import Dataset
from logreg_jax.data.new_rows import NewRows
from logreg_jax.data.table import Column, Factor, Table
from logreg_jax.errors import unknown
from logreg_jax.model.fitted import Model
from logreg_jax.report.canvas import label, legend, prepared
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.stats.rereading import reread

MOST_ROWS, MOST_LEVELS, GRID = 20_000, 15, 120


def effect_curve(
    model: Model, variable: str, data: Any, y: Any = None, ax: Axes | None = None, **keywords: Any
) -> Axes:
    """Other variables are at their medians or commonest levels. Ticks mark the outcomes."""
    return EffectCurves(model, reread(model, data, y, keywords, as_fitted=False)).draw(variable, ax)


class EffectCurves:
    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._model, self._design, table = model, model.recipe.design, dataset.table
        size = min(MOST_ROWS, max(100, (1 << 24) // (1 + len(model.names) * (table is None))))
        some = np.sort(np.random.default_rng(0).permutation(dataset.n)[:size])
        self._y = dataset.y[some]
        self._offset = None if dataset.offset is None else np.median(dataset.offset[some], axis=0)
        self.columns: dict[str, Column]
        if self._design is None or table is None:
            self.columns = dict(
                zip(model.names, dense_rows(dataset.X, some).astype(float).T, strict=True)
            )
        else:
            self.columns = {name: table.columns[name][some] for name in self._design.variables}
        self._typical = {name: _typical(column) for name, column in self.columns.items()}

    def _rows(self, variable: str, values: Column) -> NewRows:
        same = np.zeros(len(values), int)
        columns = {name: column[same] for name, column in self._typical.items()} | {
            variable: values
        }
        if self._design is None:
            X = np.column_stack(list(columns.values()))  # type: ignore[arg-type]
        else:
            X = self._design.matrix(Table(columns, len(same), range(len(same))))
        return NewRows(
            X,
            None if self._offset is None else np.repeat([self._offset], len(same), axis=0),
            unseen="empty",
        )

    def strongest(self, count: int) -> list[str]:
        """The variables that move the probability most, in the model's order."""
        if len(self.columns) <= count:
            return list(self.columns)

        def swing(name: str) -> float:
            p = probabilities(
                self._model.logits_of(self._rows(name, _grid(self.columns[name], 5, 0.05)))
            )
            return (
                float((np.fmax.reduce(p) - np.fmin.reduce(p)).max())
                if np.isfinite(p).any()
                else 0.0
            )

        chosen = sorted(list(self.columns)[:500], key=swing, reverse=True)[:count]
        return [name for name in self.columns if name in chosen]

    def draw(self, variable: str, ax: Axes | None) -> Axes:
        if variable not in self.columns:
            raise unknown("variable", variable, self.columns)
        model, column = self._model, self.columns[variable]
        ax = prepared(
            ax, "", variable, "probability" + f" of {model.positive}" * (model.positive is not None)
        )
        grid = _grid(column, GRID, 0.0)
        rows, discrete = self._rows(variable, grid), isinstance(grid, Factor) or len(grid) <= 2
        x = np.arange(len(grid)) if isinstance(grid, Factor) else grid
        lines = ax.plot(x, probabilities(model.logits_of(rows)), "o" if discrete else "-")
        if discrete:
            names = (
                grid.lookup(grid.levels, "")
                if isinstance(grid, Factor)
                else [f"{value:g}" for value in grid]
            )
            ax.set_xticks(x, [label(name) for name in names], rotation=45 * (len(x) > 4))
            ax.margins(x=0.2)
        if model.positive is None:
            for line, name in zip(lines, model.classes, strict=True):
                line.set_label(label(name))
        elif model.covariance_root is not None:
            band = model.interval_of(rows, 0.95)
            if discrete:
                ax.vlines(x, band.low, band.high)
            else:
                ax.fill_between(x, band.low, band.high, alpha=0.25, linewidth=0)
        if not (discrete or model.positive is None or isinstance(column, Factor)):
            every = slice(None, None, max(len(self._y) // 800, 1))
            ax.plot(column[every], self._y[every], "|", color="#333333", alpha=0.25)
        return legend(ax)


def _typical(column: Column) -> Column:
    """One row with the median, or with the commonest level."""
    if isinstance(column, Factor):
        return Factor(np.array([column.counts().argmax()]), column.levels)
    return np.array([np.quantile(column, 0.5, method="lower")])


def _grid(column: Column, count: int, trimmed: float) -> Column:
    """Values that occur in the data, so that every term is defined at each."""
    if isinstance(column, Factor):
        counts = column.counts()
        common = [code for code in np.argsort(-counts)[:MOST_LEVELS] if counts[code]]
        return Factor(
            np.array(sorted(common, key=lambda code: str(column.levels[code]))), column.levels
        )
    values = np.unique(column)
    low, high = np.quantile(column, [trimmed, 1 - trimmed])
    return np.unique(
        values[np.searchsorted(values, np.linspace(low, high, count)).clip(max=len(values) - 1)]
    )
