"""A table with lines above and below, for a terminal or a notebook. Users' text stays text."""

import csv
import html
import io
import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from logreg_jax.errors import printable

Row = TypeVar("Row")

FORMULA = re.compile(r"[\t\r]|\s*[-=+@]")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True, repr=False)
class Summary:
    """Lines, a table and more lines. It prints as text, and shows as HTML in a notebook."""

    heading: list[str]
    columns: list[str]
    rows: list[list[str]]
    footing: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        cells = [[printable(cell) for cell in row] for row in [self.columns, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        ]
        above, below = (
            [textwrap.fill(printable(line), 96, break_on_hyphens=False) for line in lines]
            for lines in (self.heading, self.footing)
        )
        parts = above, table if self.rows else [], below
        return "\n\n".join("\n".join(part) for part in parts if part)

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def html_table(self) -> str:
        head = f"<thead><tr>{_tagged('th', self.columns)}</tr></thead>"
        rows = (f"<tr>{_tagged('th', row[:1])}{_tagged('td', row[1:])}</tr>" for row in self.rows)
        return f"<table>{head}<tbody>{''.join(rows)}</tbody></table>" if self.rows else ""

    def _repr_html_(self) -> str:
        return _tagged("p", self.heading) + self.html_table() + _tagged("p", self.footing)


def _tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)


class Shown:
    """A result that prints as its `summary()`."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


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
