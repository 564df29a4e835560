"""An xlsx sheet as CSV, so that titles, totals and stray cells are treated as in a text file."""

import csv
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import iterparse
from zipfile import BadZipFile

import numpy as np
import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHEET_MAIN_NS

from logreg_jax.data.files import first_lines as layout
from logreg_jax.data.files.csv_file import CsvFile
from logreg_jax.data.table import Header, ReadOptions
from logreg_jax.errors import InputError, listing, unknown

# The XML parsers' errors are kinds of SyntaxError.
_DAMAGE = (BadZipFile, KeyError, SyntaxError, TypeError, ValueError, zlib.error)
ROW, FORMULA, VALUE, MERGE = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "f", "v", "mergeCell"))
UNCALCULATED = "holds a formula with no stored value. Open the file in a spreadsheet and save it"
MERGED = "is merged with the cell to its left. Give each column its own cell"


class Sheet(CsvFile):
    def __init__(self, path: str, label: str, options: ReadOptions, folder: str) -> None:
        saved = os.path.join(folder, "sheet.csv")
        # By column and row, why a cell only seems empty. It matters only if the cell is used.
        self._faults: dict[int, dict[int, str]] = defaultdict(dict)
        try:
            with (
                closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
                open(saved, "w", newline="", encoding="utf-8") as file,
            ):
                sheet, others = _choose(book, label, options.sheet)
                csv.writer(file).writerows(self._rows(sheet, options.decimal or "."))
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{label} is not an xlsx workbook, or is damaged: {error}") from error
        hint = f" The sheet {sheet.title!r} was read; --sheet picks another: {listing(others, 12)}."
        hint = hint if others else ""
        try:
            super().__init__(saved, label, replace(options, encoding="utf-8"))
        except InputError as error:
            raise InputError(f"{error}{hint}") from error
        self.header = Header(self.header.names, hint=hint)
        if hint:
            self.notes.append(f"{label}:{hint}")
        with (
            open(saved, newline="", encoding="utf-8") as file,
            layout.reader(islice(file, self._before_rows), ",") as rows,
        ):
            self._header_row = sum(1 for _ in rows)

    def line_in_file(self, line: int) -> int:
        """The sheet's own number for the row."""
        return line - self._before_rows + self._header_row

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Any], np.ndarray]]:
        last = self._header_row
        for cells, lines in super().batches(positions):
            last = self.line_in_file(lines[-1]) if len(lines) else last
            yield cells, lines
        for column in (position + 1 for position in positions):
            for row, fault in self._faults[column].items():
                if row > self._header_row and (row <= last or not self.options.skip_footer):
                    place = f"{get_column_letter(column)}{row}"
                    raise InputError(f"{self.label}: the cell {place} {fault}.")

    def _rows(self, sheet: Any, mark: str) -> Iterator[list[Any]]:
        """Rows of one width. The decimal `mark` is given for text, so numbers must follow it."""
        merges = self._scan(sheet)
        declared = sheet.max_column or 0
        sheet.reset_dimensions()  # some writers declare fewer cells than they store
        rows = sheet.iter_rows(values_only=True)
        head = list(islice(rows, 200))
        width = max([declared, *map(len, head)])
        spanning: list[CellRange] = []
        above: list[Any] = []
        for number, row in enumerate(chain(head, rows), 1):
            cells = [str(v).replace(".", mark) if isinstance(v, float) else v for v in row]
            cells += [None] * (width - len(cells))
            spanning = [m for m in (*spanning, *merges.get(number, ())) if m.max_row >= number]
            if spanning and any(cell is not None for cell in cells):
                self._unmerge(spanning, number, cells, above)
                above = cells
            yield cells

    def _unmerge(
        self, merges: list[CellRange], row: int, cells: list[Any], above: list[Any]
    ) -> None:
        """A cell that spans rows holds for each. Across columns, it is for titles and footnotes."""
        is_data = sum(cell is not None for cell in cells) > 1
        for merge in merges:
            first = merge.min_col - 1
            if merge.min_row < row and first < min(len(cells), len(above)):
                cells[first] = above[first]
            if is_data:
                for column in range(merge.min_col + 1, min(merge.max_col, len(cells)) + 1):
                    self._faults[column][row] = MERGED

    def _scan(self, sheet: Any) -> dict[int, list[CellRange]]:
        """Notes the formulas with no value, and returns the merged ranges by their first row.

        openpyxl shows neither unless it holds the whole workbook in memory.
        """
        merges = defaultdict(list)
        with sheet._get_source() as source:
            for _, element in iterparse(source):
                if element.tag == MERGE:
                    merge = CellRange(element.get("ref"))
                    merges[merge.min_row].append(merge)
                elif element.tag == ROW:
                    for cell in element.iterfind(f"*[{FORMULA}][@r]"):
                        value = cell.findtext(VALUE)
                        if value is None or (value == "" and cell.get("t") != "str"):
                            row, column = coordinate_to_tuple(cell.get("r"))
                            self._faults[column][row] = UNCALCULATED
                    element.clear()
        return merges


def _choose(book: Any, label: str, wanted: str | None) -> tuple[Any, list[str]]:
    """The wanted sheet; or else the first that is not hidden, with the names of the others."""
    names = [sheet.title for sheet in book.worksheets]
    if not names:
        raise InputError(f"{label} has no sheet of cells.")
    if wanted is not None:
        if wanted not in names:
            raise unknown("sheet", wanted, names)
        return book[wanted], []
    first = min(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
    return first, [name for name in names if name != first.title]
