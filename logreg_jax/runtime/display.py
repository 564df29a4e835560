"""A table with lines above and below, for a terminal or a notebook. Users' text stays text."""

import csv
import html
import io
import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from logreg_jax.errors import printable

if TYPE_CHECKING:
    from pandas import DataFrame

Row = TypeVar("Row")

MOST_ROWS, ROWS_WHEN_CUT = 200, 40

FORMULA = re.compile(r"[\t\r]|\s*[-=+@]")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True, repr=False)
class Summary:
    """Lines, a table and more lines. It prints as text, and shows as HTML in a notebook."""

    heading: list[str]
    columns: list[str]
    rows: list[list[str]]
    footing: list[str] = field(default_factory=list)
    most_rows: int | None = MOST_ROWS  # a longer table is cut short

    def whole(self) -> "Summary":
        """The same, never cut short."""
        return replace(self, most_rows=None)

    def _shown(self) -> "Summary":
        if self.most_rows is None or len(self.rows) <= self.most_rows:
            return self
        footing = [_cut_short(len(self.rows)), *self.footing]
        return replace(self, rows=self.rows[:ROWS_WHEN_CUT], footing=footing)

    def __repr__(self) -> str:
        shown = self._shown()
        cells = [[printable(cell) for cell in row] for row in [self.columns, *shown.rows]]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        ]
        above, below = (
            [textwrap.fill(printable(line), 96, break_on_hyphens=False) for line in lines]
            for lines in (self.heading, shown.footing)
        )
        parts = above, table if self.rows else [], below
        return "\n\n".join("\n".join(part) for part in parts if part)

    def __contains__(self, text: str) -> bool:
        return text in repr(self.whole())

    def html_table(self) -> str:
        head = f"<thead><tr>{_tagged('th', self.columns)}</tr></thead>"
        rows = (f"<tr>{_tagged('th', row[:1])}{_tagged('td', row[1:])}</tr>" for row in self.rows)
        return f"<table>{head}<tbody>{''.join(rows)}</tbody></table>" if self.rows else ""

    def _repr_html_(self) -> str:
        shown = self._shown()
        return _tagged("p", shown.heading) + shown.html_table() + _tagged("p", shown.footing)


def _cut_short(rows: int) -> str:
    return f"And {rows - ROWS_WHEN_CUT:,} more rows. to_frame(), to_dict() and --json give all."


def _tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)


def frame(columns: Mapping[str, Any], index: Iterable[object] | None = None) -> "DataFrame":
    import pandas

    return pandas.DataFrame(columns, index=index)


def frame_of_rows(rows: Mapping[str, Any]) -> "DataFrame":
    """From named tuples, each under its name."""
    fields = next((row._fields for row in rows.values()), ())
    return frame({key: [getattr(row, key) for row in rows.values()] for key in fields}, list(rows))


class Shown:
    """A result that prints as its `summary()`."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_frame(self) -> "DataFrame":
        """The result's numbers as a pandas frame, indexed by name."""
        values = {}
        for name, value in self.to_dict().items():
            if name.endswith("_interval"):
                values[f"{name}_low"], values[f"{name}_high"] = value or (None, None)
            elif value is None or type(value) in (int, float):
                values[name] = value
        return frame({"value": np.array([*values.values()], float)}, list(values))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Fields(Shown):
    """For a named tuple of numbers, or of arrays with an entry for each row of a table."""

    def _table(self) -> tuple[Any, dict[str, np.ndarray]]:
        """The rows' names, and the columns. An array (n, k) makes k columns."""
        columns = {}
        for name, values in self._arrays().items():
            if values.ndim == 1:
                columns[name] = values
            else:
                columns |= {f"{name}[{c}]": column for c, column in enumerate(values.T)}
        return columns.pop("row", range(len(values))), columns

    def _arrays(self) -> dict[str, np.ndarray]:
        fields: Any = self
        return {name: np.atleast_1d(values) for name, values in fields._asdict().items()}

    def summary(self) -> Summary:
        names, columns = self._table()
        cut = len(names) > MOST_ROWS  # here, so that a million rows are never spelled out
        rows = [
            [str(name), *(_cell(title, values[i]) for title, values in columns.items())]
            for i, name in enumerate(names[:ROWS_WHEN_CUT] if cut else names)
        ]
        return Summary([], ["", *columns], rows, [_cut_short(len(names))] if cut else [])

    def to_dict(self) -> dict[str, Any]:
        fields: Any = self
        return strict(fields._asdict())

    def to_frame(self) -> "DataFrame":
        names, columns = self._table()
        return frame(columns, names)


def _cell(title: str, value: object) -> str:
    if isinstance(value, float | np.floating):
        return p_value(float(value)) if title == "p" else significant(float(value))
    return "" if value is None else str(value)


def number(value: float | None, decimals: int = 4) -> str:
    """Fixed decimals, or an exponent where they would hide the value."""
    if value is None or math.isnan(value):
        return ""
    readable = value == 0 or (1e-4 if decimals >= 4 else 0) <= abs(value) < 1e9
    return f"{value:.{decimals}f}" if readable else f"{value:.2e}"


def significant(value: float) -> str:
    """Four decimals, or as many more as show three significant digits."""
    if value == 0 or not 1e-4 <= abs(value) < 1e6:
        return f"{value:.2e}" if math.isfinite(value) and value else number(value)
    return number(value, max(4, 2 - math.floor(math.log10(abs(value)))))


def p_value(p: float) -> str:
    if p == 0:
        return "<1e-300"
    return f"{p:.1e}" if p < 1e-3 else number(p)


class Results(Shown, dict[str, Row]):
    """A dict of named tuples that prints as a table."""

    def __init__(self, title: str, rows: dict[str, Row]) -> None:
        super().__init__(rows)
        self.title = title

    def summary(self) -> Summary:
        rows: dict[str, Any] = self
        columns = next((row._fields for row in rows.values()), ())
        cells = [[name, *row.cells()] for name, row in rows.items()]
        return Summary([self.title], ["", *columns], cells)

    def to_dict(self) -> dict[str, Any]:
        rows: dict[str, Any] = self
        return strict({name: row._asdict() for name, row in rows.items()})

    def to_frame(self) -> "DataFrame":
        return frame_of_rows(self)


def strict(value: object) -> Any:
    """`value` as strict JSON can hold it: NaN and infinity become None."""
    if isinstance(value, np.ndarray | np.generic):
        return strict(value.tolist())
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def inert(cell: object) -> object:
    """A cell that no spreadsheet runs: text that starts like a formula gets an apostrophe."""
    risky = isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return buffer.getvalue()
