"""The probability as one variable changes, with the others held at typical values."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.new_rows import NewRows
from logreg_jax.data.table import Column, Factor, Table
from logreg_jax.errors import InputError, unknown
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
    *,
    over: str | None = None,
    **keywords: Unpack[Revisiting],
) -> Axes:
    """Other variables are at their medians or commonest levels. Ticks mark the outcomes.

    `over` draws a curve for each level of a second variable, or for each of its quartiles.
    """
    return EffectCurves(model, dataset_for(model, data, y, keywords)).draw(variable, ax, over)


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

    def _rows(self, variable: str, values: Column, held: dict[str, Column]) -> NewRows:
        same = np.zeros(len(values), int)
        columns = {name: column[same] for name, column in (self._typical | held).items()}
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
            p = self._probabilities(self._rows(name, _grid(self.columns[name], 5, 0.05), {}))
            return float(np.nan_to_num(np.fmax.reduce(p) - np.fmin.reduce(p)).max())

        chosen = sorted(list(self.columns)[:500], key=swing, reverse=True)[:count]
        return [name for name in self.columns if name in chosen]

    def draw(self, variable: str, ax: Axes | None, over: str | None = None) -> Axes:
        for name in {variable, over or variable} - self.columns.keys():
            raise unknown("variable", name, self.columns)
        if over == variable:
            raise InputError(f"over must be another variable than {variable!r}.")
        column, event = self.columns[variable], self._model.positive
        ax = prepared(ax, "", variable, "probability" + ("" if event is None else f" of {event}"))
        grid = _grid(column, GRID, 0.0)
        discrete = isinstance(grid, Factor) or len(grid) <= 2
        x = np.arange(len(grid)) if isinstance(grid, Factor) else grid
        groups = {"": {}} if over is None else _groups(over, self.columns[over])
        for place, (group, held) in enumerate(groups.items()):
            aside = discrete * (np.ptp(x) / len(x)) * 0.4 * ((place + 0.5) / len(groups) - 0.5)
            self._curves(ax, x + aside, self._rows(variable, grid, held), group, discrete)
        if discrete:
            names = [f"{value:g}" for value in x]
            if isinstance(grid, Factor):
                names = [str(grid.levels[code]) for code in grid.codes]
            ax.set_xticks(x, [label(name) for name in names], rotation=45 if len(x) > 4 else 0)
            ax.margins(x=0.2)
        if not (discrete or event is None or isinstance(column, Factor)):
            every = slice(None, None, max(len(self._y) // 800, 1))
            ax.plot(column[every], self._y[every], "|", color="#333333", alpha=0.25)
        if variable in self._model.recipe.dates and not discrete:  # Matplotlib counts from 1970 too
            ax.xaxis_date()
            ax.tick_params(axis="x", rotation=45)
        return legend(ax)

    def _curves(self, ax: Axes, x: np.ndarray, rows: NewRows, group: str, discrete: bool) -> None:
        """One for each class that is modelled, with its 95% band."""
        model = self._model
        lines = ax.plot(x, self._probabilities(rows), "o" if discrete else "-")
        for line, name in zip(lines, model.classes if len(lines) > 1 else [""], strict=True):
            line.set_label(label(", ".join(filter(None, [str(name), group]))))
        if model.covariance_root is None:
            return
        band = model.interval_of(rows, 0.95)
        for line, low, high in zip(lines, *np.atleast_2d(band.low.T, band.high.T), strict=True):
            if discrete:
                ax.vlines(x, low, high, color=line.get_color())
            else:
                ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)


def _groups(name: str, column: Column) -> dict[str, dict[str, Column]]:
    """By its label, one row for each level, for each of a few values, or for each quartile."""
    if isinstance(values := _grid(column, GRID, 0.0), Factor):
        return {
            f"{name}={values.levels[c]}": {name: values[[i]]} for i, c in enumerate(values.codes)
        }
    if len(values) > 5:
        values = np.quantile(np.asarray(column), [0.25, 0.5, 0.75], method="lower")
    return {f"{name}={value:g}": {name: np.array([value])} for value in values}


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
