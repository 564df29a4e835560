"""The probability as one variable changes, with the others held at typical values."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.new_rows import NewRows
from logreg_jax.data.table import Column, Factor, Table
from logreg_jax.errors import unknown
from logreg_jax.model.fitted import Model
from logreg_jax.report.canvas import label, legend, prepared
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.stats.revisiting import Revisiting, dataset_for

MOST_ROWS, MOST_LEVELS, GRID = 20_000, 15, 120


def effect_curve(
    model: Model,
    variable: str,
    data: Any,
    y: Any = None,
    ax: Axes | None = None,
    **keywords: Unpack[Revisiting],
) -> Axes:
    """Other variables are at their medians or commonest levels. Ticks mark the outcomes."""
    return EffectCurves(model, dataset_for(model, data, y, keywords)).draw(variable, ax)


class EffectCurves:
    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._model, self._design, table = model, model.recipe.design, dataset.table
        size = min(MOST_ROWS, max(100, (1 << 24) // (1 + len(model.names) if table is None else 1)))
        some = np.sort(np.random.default_rng(0).permutation(dataset.n)[:size])
        self._y = dataset.y[some]
        self._offset = None if dataset.offset is None else np.median(dataset.offset[some], axis=0)
        self.columns: dict[str, Column]
        if self._design is None or table is None:
            values = dense_rows(dataset.X, some).astype(float)
            self.columns = dict(zip(model.names, values.T, strict=True))
        else:
            self.columns = {name: table.columns[name][some] for name in self._design.variables}
        self._typical = {name: _typical(column) for name, column in self.columns.items()}

    @property
    def held(self) -> dict[str, str]:
        """The value at which each variable stays in the curves of the others."""
        held = {
            name: str(one.levels[one.codes[0]]) if isinstance(one, Factor) else f"{one[0]:,.6g}"
            for name, one in self._typical.items()
        }
        if self._offset is not None:
            held["the offset"] = ", ".join(f"{value:,.6g}" for value in np.ravel(self._offset))
        return held

    def _rows(self, variable: str, values: Column) -> NewRows:
        same = np.zeros(len(values), int)
        columns = {name: column[same] for name, column in self._typical.items()}
        columns[variable] = values
        if self._design is None:
            X = np.column_stack(list(columns.values()))  # type: ignore[arg-type]
        else:
            X = self._design.matrix(Table(columns, len(same), range(len(same))))
        offset = None if self._offset is None else np.array([self._offset])[same]
        return NewRows(X, offset, unseen="empty")

    def _probabilities(self, rows: NewRows) -> np.ndarray:
        return self._model.family.probabilities(self._model.logits_of(rows))

    def strongest(self, count: int) -> list[str]:
        """The variables that move the probability most, in the model's order."""
        if len(self.columns) <= count:
            return list(self.columns)

        def swing(name: str) -> float:
            p = self._probabilities(self._rows(name, _grid(self.columns[name], 5, 0.05)))
            return float(np.nan_to_num(np.fmax.reduce(p) - np.fmin.reduce(p)).max())

        chosen = sorted(list(self.columns)[:500], key=swing, reverse=True)[:count]
        return [name for name in self.columns if name in chosen]

    def draw(self, variable: str, ax: Axes | None) -> Axes:
        if variable not in self.columns:
            raise unknown("variable", variable, self.columns)
        model, column, event = self._model, self.columns[variable], self._model.positive
        ax = prepared(ax, "", variable, "probability" + ("" if event is None else f" of {event}"))
        grid = _grid(column, GRID, 0.0)
        rows, discrete = self._rows(variable, grid), isinstance(grid, Factor) or len(grid) <= 2
        x = np.arange(len(grid)) if isinstance(grid, Factor) else grid
        lines = ax.plot(x, self._probabilities(rows), "o" if discrete else "-")
        if discrete:
            names = [f"{value:g}" for value in x]
            if isinstance(grid, Factor):
                names = [str(grid.levels[code]) for code in grid.codes]
            ax.set_xticks(x, [label(name) for name in names], rotation=45 if len(x) > 4 else 0)
            ax.margins(x=0.2)
        if event is None:
            for line, name in zip(lines, model.classes, strict=True):
                line.set_label(label(name))
        elif model.covariance_root is not None:
            band = model.interval_of(rows, 0.95)
            if discrete:
                ax.vlines(x, band.low, band.high)
            else:
                ax.fill_between(x, band.low, band.high, alpha=0.25, linewidth=0)
        if not (discrete or event is None or isinstance(column, Factor)):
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
        common.sort(key=lambda code: str(column.levels[code]))
        return Factor(np.array(common), column.levels)
    values = np.unique(column)
    wanted = np.linspace(np.quantile(column, trimmed), np.quantile(column, 1 - trimmed), count)
    return np.unique(values.take(np.searchsorted(values, wanted), mode="clip"))
