"""Delimited text as people save it: read in batches, with its slips named."""

import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyarrow.csv import InvalidRow

from logreg_jax.data.files import first_lines as layout
from logreg_jax.data.files.arrow import Cells, call, from_numpy, matches, to_numpy
from logreg_jax.data.files.cells import number_or_none
from logreg_jax.data.table import Header, ReadOptions
from logreg_jax.errors import InputError

Numbered: TypeAlias = tuple[pa.Table, np.ndarray]  # rows, and the line of each

BLOCK_BYTES = 2 << 20
LONGEST_ROW = 256 << 20
TOTAL = re.compile(r"((grand|sub) ?)?(totals?|all|sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)


class CsvFile:
    def __init__(self, path: str, label: str, options: ReadOptions) -> None:
        self._path, self.label = path, label
        lines = self._head(options.encoding, options.skip_rows or 0)
        delimiter = options.delimiter or layout.find_delimiter(lines, options.decimal)
        delimiter = delimiter.replace("\\t", "\t")
        if len(delimiter) != 1 or not delimiter.isascii():
            raise InputError(f"The delimiter must be one ASCII character, not {delimiter!r}.")
        records = layout.split_records(lines, delimiter)
        if not records:
            raise InputError(f"{label} is empty.")
        self._width = layout.usual_width(records[1:] or records)
        at = 0 if options.skip_rows is not None else layout.header_position(records, self._width)
        self._header_line = records[at][0] + (options.skip_rows or 0)
        height = layout.header_height(records[at:])
        rows = [cells for _, cells in records[at + height :]]
        self.header = Header(self._names(records[at][1], rows))
        self.notes = [f"{label}: the header was taken from line {self._header_line}."] if at else []
        if height > 1:
            self.notes.append(f"{label}: Qualtrics' rows of questions and ids were left out.")
        self._before_rows = records[at + height - 1][0] + (options.skip_rows or 0)
        self.options = layout.with_number_format(replace(options, delimiter=delimiter), rows, label)
        self._has_rows = bool(rows)
        usual_line = sorted(map(len, lines))[len(lines) // 2]
        self._block_bytes = min(max(BLOCK_BYTES, 256 * usual_line), LONGEST_ROW)

    def line_in_file(self, line: int) -> int:
        """Where a row starts. Arrow's count misses line breaks in cells, so this reads again."""
        with io.TextIOWrapper(self._open(), self.options.encoding, "replace", newline="") as text:
            below = islice(text, self._before_rows, None)
            with layout.reader(below, self.options.delimiter or ",") as rows:
                deque(islice(rows, line - self._before_rows - 1), 0)
                return self._before_rows + rows.line_num + 1

    def _place(self, line: int) -> str:
        return f"{self.label}, line {self.line_in_file(line)}"

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self._path, "gzip" if self._path[-3:].lower() == ".gz" else "detect")

    def _head(self, encoding: str, skipped: int) -> list[str]:
        try:
            with io.TextIOWrapper(self._open(), encoding, newline="") as text:
                lines = list(islice(text, skipped, skipped + 200))
        except (UnicodeError, LookupError) as error:
            raise self._unreadable(error) from error
        if any("\0" in line for line in lines):
            raise self._unreadable("it has NUL bytes")
        return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []

    def _unreadable(self, cause: object) -> InputError:
        return InputError(
            f"{self.label} is not text in the expected encoding ({cause}). Name its encoding with "
            "--encoding, such as cp1252 or utf-16, or save it as UTF-8."
        )

    def _names(self, header: list[str], rows: list[list[str]]) -> list[str]:
        names = [name.strip() for name in header]
        if any(names[self._width :]) or any(any(row[len(names) : self._width]) for row in rows):
            raise InputError(
                f"{self.label}: the header on line {self._header_line} has {len(names)} fields, "
                f"but the rows have {self._width}. Check --delimiter, --skip-rows and --decimal."
            )
        return (names + [""] * self._width)[: self._width]

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Cells], np.ndarray]]:
        """The chosen columns as text, with each row's line number. Blank rows are left out."""
        ragged: list[InvalidRow] = []
        held: Numbered | None = None  # the last rows, which may prove to be a footer
        footer = self.options.skip_footer or 0
        for batch, lines in self._parsed(ragged):
            if held is not None and len(lines) <= footer + 1:
                batch, lines = pa.concat_tables([held[0], batch]), np.r_[held[1], lines]
            elif held is not None:
                yield [held[0].column(position) for position in positions], held[1]
            held = batch, lines
        if held is not None:
            held = _without_blank_rows(*held, is_last=True)
            kept = max(len(held[1]) - footer + len(ragged), 0)
            batch, lines = held[0].slice(0, kept), held[1][:kept]
            if ragged and kept and ragged[0].number <= lines[-1]:
                raise self._ragged(ragged[0])
            if self.options.skip_footer is None:
                self._reject_totals(batch, lines)
            yield [batch.column(position) for position in positions], lines

    def _parsed(self, ragged: list[InvalidRow]) -> Iterator[Numbered]:
        """A row must fit in one of Arrow's blocks, so a longer one means starting again."""
        block_bytes, done = self._block_bytes, self._before_rows
        while self._has_rows:
            try:
                for batch, lines in self._blocks(block_bytes, ragged):
                    seen = int(np.searchsorted(lines, done, "right"))
                    batch, lines = batch.slice(seen), lines[seen:]
                    if len(lines):
                        self._reject_open_quotes(batch, lines)
                        done = lines[-1]
                        yield _without_blank_rows(pa.Table.from_batches([batch]), lines)
                return
            except (pa.ArrowInvalid, UnicodeError) as error:
                is_long = "straddl" in str(error) or "Empty CSV file or block" in str(error)
                if not is_long or block_bytes >= LONGEST_ROW:
                    raise self._failure(error, ragged, done + 1 if is_long else None) from error
                block_bytes = min(8 * block_bytes, LONGEST_ROW)
                ragged.clear()

    def _failure(
        self, error: Exception, ragged: list[InvalidRow], long_line: int | None
    ) -> InputError:
        if ragged:
            return self._ragged(ragged[0])
        if long_line is not None:
            return InputError(
                f"{self._place(long_line)}: a row from here on is longer "
                f"than {LONGEST_ROW >> 20} MB. Close its quotation mark, or shorten it."
            )
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            return self._unreadable(error)
        return InputError(f"{self.label} cannot be read as CSV: {error}")

    def _blocks(self, block_bytes: int, ragged: list[InvalidRow]) -> Iterator[Numbered]:
        skipped: deque[int] = deque()

        def on_ragged(row: InvalidRow) -> str:
            skipped.append(row.number)
            if row.text.strip(f" \t{self.options.delimiter}"):
                ragged.append(row)
            return "error" if len(ragged) > (self.options.skip_footer or 0) else "skip"

        names, line = [str(position) for position in range(self._width)], self._before_rows + 1
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=block_bytes,
            skip_rows=self._before_rows,
            column_names=names,
            encoding=self.options.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.options.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        with self._open() as stream:
            for batch in pyarrow.csv.open_csv(stream, reading, parsing, as_text):
                end, gaps = line + len(batch), []
                while skipped and skipped[0] < end:
                    gaps.append(skipped.popleft() - line)
                    end += 1
                yield batch, np.delete(np.arange(line, end), gaps)
                line = end

    def _reject_open_quotes(self, batch: pa.Table, lines: np.ndarray) -> None:
        """A cell may span lines, but not lines that read as rows: a stray quote swallowed those."""

        def numeric(cells: list[str]) -> list[bool]:
            return [number_or_none(cell) is not None for cell in cells]

        for column in batch.columns:
            if b"\n" not in (text := bytes(column.buffers()[2] or b"")) and b"\r" not in text:
                continue
            for row in call("indices_nonzero", matches(column, "[\r\n].")).to_pylist():
                own = numeric([cells[row].as_py() for cells in batch.columns])
                inner = column[row].as_py().splitlines()[1:4]
                swallowed = [numeric(line.split(self.options.delimiter)) for line in inner]
                if own in swallowed and (any(own) or swallowed == [own] * 3):
                    raise InputError(
                        f"{self._place(lines[row])}: a quotation mark is not closed, so the row "
                        f"{inner[swallowed.index(own)][:60]!r} is inside that cell. Mend it."
                    )

    def _ragged(self, row: InvalidRow) -> InputError:
        return InputError(
            f"{self._place(row.number)}: {row.actual_columns} fields instead of "
            f"{row.expected_columns} in {row.text[:80]!r}. Mend the line, or leave out lines at "
            "the end with --skip-footer."
        )

    def _reject_totals(self, batch: pa.Table, lines: np.ndarray) -> None:
        """A row near the end with a label such as "Total", or a last row that sums its columns."""
        if len(lines) < 4:
            return
        for back, column in product((1, 2, 3), batch.columns):
            label = column[-back].as_py()
            if TOTAL.fullmatch(label.strip()) and column.to_pylist().count(label) == 1:
                raise self._totals(lines[-back], f"the row with {label!r}", back)
        last = [column[-1].as_py().strip() for column in batch.columns]
        if "" in last and len(lines) > 5:
            for column, total in zip(batch.columns, map(number_or_none, last), strict=True):
                if not total:
                    continue
                terms = [number_or_none(cell) or 0.0 for cell in column.to_pylist()[:-1]]
                if np.count_nonzero(terms) > 3 and abs(sum(terms) / total - 1) < 1e-9:
                    raise self._totals(lines[-1], "the last row sums the others, so it", 1)

    def _totals(self, line: int, row: str, count: int) -> InputError:
        return InputError(
            f"{self._place(line)}: {row} looks like a totals row. Leave it out with "
            f"--skip-footer {count}, or keep it with --skip-footer 0."
        )


def _without_blank_rows(table: pa.Table, lines: np.ndarray, is_last: bool = False) -> Numbered:
    if table.num_columns == 1:  # here a blank line is how a missing value is written
        cells = table.column(0)
        end = next((i for i in range(len(lines), 0, -1) if cells[i - 1].as_py().strip()), 0)
        return (table.slice(0, end), lines[:end]) if is_last else (table, lines)
    filled = np.zeros(len(lines), bool)
    for column in table.columns:
        filled |= to_numpy(call("binary_length", call("utf8_trim_whitespace", column))) > 0
        if filled.all():
            return table, lines
    return call("take", table, from_numpy(np.flatnonzero(filled))), lines[filled]
