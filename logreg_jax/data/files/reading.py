"""Read a source's columns, with each column's kind and levels consistent across batches."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.data.files.cells import (
    DOUBTFUL,
    NEWER_ERRORS,
    STATA_MISSING,
    number_or_none,
    reads_as_number,
    too_long_for_floats,
)
from logreg_jax.data.files.labelled import Labelled
from logreg_jax.data.files.sources import Batch, Source
from logreg_jax.data.table import Column, Factor, Label, ReadOptions, Table, as_factor, is_missing
from logreg_jax.errors import InputError, listing
from logreg_jax.runtime.spool import MEMORY_BYTES, Spool
from logreg_jax.runtime.threads import in_parallel, read_ahead

FORMATTED_NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?[-+]?\d+([.,'’ \xa0\u202f]\d+)*( ?[%$€£])?[-)]?")
DATE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- .]+[^\W\d]{3,9}[- .,]+\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d{1,2}, \d{4})([ T].*)?"
)


def parse(
    cells: Any, options: ReadOptions, untyped: bool, as_text: bool, as_numbers: bool = False
) -> Column:
    """`untyped` text is read as numbers if all of it can be, unless it is wanted `as_text`."""
    if isinstance(cells, np.ndarray | Factor):
        column = cells
    elif isinstance(cells, Labelled):
        column = cells.column(as_text, as_numbers)
    else:
        from logreg_jax.data.files.arrow import as_column

        column = as_column(cells, options, untyped, as_text, as_numbers)
    if as_text and not isinstance(column, Factor) and too_long_for_floats(column):
        column = as_factor(column)
    codes = [code for code in map(number_or_none, options.missing) if code is not None]
    if isinstance(column, Factor) and options.missing:
        markers = {marker.lower() for marker in options.missing}
        gone = [str(v).lower() in markers or number_or_none(v) in codes for v in column.levels]
        return column.without(gone)
    if codes and not isinstance(column, Factor):  # by value, so that -999 matches -999.0
        with np.errstate(over="ignore"):
            rounded = np.array(codes, column.dtype if column.dtype.kind == "f" else float)
        return np.where(np.isin(column, rounded), np.nan, column)
    return column


def tables(
    source: Source,
    names: list[str],
    as_text: Collection[str],
    as_numbers: Collection[str],
    extra: tuple[str, ...] = (),
) -> Iterator[tuple[Table, Batch]]:
    """A table for each batch, beside its raw cells, which end with those of the `extra` columns."""

    def parsed(batch: Batch) -> tuple[Batch, list[Column]]:
        untyped = batch.lines is not None
        return batch, [
            parse(cells, batch.options, untyped, name in as_text, name in as_numbers)
            for name, cells in zip(names, batch.cells, strict=False)
        ]

    batches = source.batches([*names, *extra])
    start = int(source.is_file)
    for batch, columns in (
        in_parallel(parsed, read_ahead(batches)) if source.is_file else map(parsed, batches)
    ):
        numbers = range(start, start + batch.rows)
        for name, column in zip(names, columns, strict=True):
            if isinstance(column, Factor) and name not in as_text:
                _reject_stray_cells(name, column, batch, numbers, name in as_numbers)
        yield Table(dict(zip(names, columns, strict=True)), batch.rows, numbers), batch
        start += batch.rows


def read(
    source: Source, names: list[str], as_text: Collection[str], as_numbers: Collection[str]
) -> Table:
    """All the rows. Columns too large for memory are kept in temporary files."""
    growing = [_Growing(MEMORY_BYTES // max(len(names), 1)) for _ in names]
    padded: dict[str, set[str]] = {n: set() for n in names if n not in as_numbers}
    n, untyped = 0, False
    for table, batch in tables(source, names, as_text, as_numbers):
        n, untyped = n + table.n, batch.lines is not None
        for name, whole, cells in zip(names, growing, batch.cells, strict=True):
            column = table.columns[name]
            if not isinstance(column, Factor):
                if whole.has_text:
                    column = as_factor(parse(cells, batch.options, untyped, as_text=True))
                elif source.reuses_buffers:
                    column = column.copy()
                elif untyped and name in padded and _are_whole(column):
                    from logreg_jax.data.files.arrow import zero_padded

                    padded[name].update(zero_padded(cells))
            elif whole.has_numbers and column.levels and name in as_text:
                whole.become_text()
            elif whole.has_numbers and column.levels:
                _reject_stray_cells(name, column, batch, table.row_numbers, numeric=True)
            whole.append(column)
    if not growing or growing[0].last is None:
        raise InputError("The data has no rows.")
    # Numbers are joined side by side, where a plain formula can use them without another copy.
    joined_as = [whole.close() for whole in growing]
    kinds = Counter(joined_as)
    blocks = {kind: iter(np.empty((count, n), kind)) for kind, count in kinds.items() if kind}
    columns = {}
    for name, whole, kind in zip(names, growing, joined_as, strict=True):
        column = whole.finish(next(blocks[kind]) if kind else None)
        if isinstance(column, Factor):
            column = _without_markers(column, name, source) if untyped else column
        elif padded.get(name) and _are_whole(column):
            column = _as_codes(column, padded[name])
        columns[name] = column
    return Table(columns, n, range(int(source.is_file), n + source.is_file), source.notes)


def _are_whole(numbers: np.ndarray) -> bool:
    return not any((np.floor(some) < some).any() for some in (numbers[:64], numbers))


def _as_codes(numbers: np.ndarray, padded: set[str]) -> Factor:
    """Leading zeros mark a code, such as a postal one, and not an amount."""
    factor, written = as_factor(numbers), {float(text): text for text in sorted(padded)}
    return Factor(factor.codes, tuple(written.get(float(v), str(v)) for v in factor.levels))


def _without_markers(column: Factor, name: str, source: Source) -> Factor:
    """Stata's .a to .z and errors such as #SPILL! are declared missing, which a model remembers."""
    texts = [str(level) for level in column.levels]
    words = [text for text in texts if text not in STATA_MISSING]
    is_stata = words and not any(word.startswith(".") for word in words)  # not .c beside .cpp
    found = [t for t in texts if t.lower() in NEWER_ERRORS or (is_stata and t in STATA_MISSING)]
    if not found:
        return column
    source.notes.append(f"{name}: {listing(found)} was taken as missing.")
    source.options = replace(source.options, missing=(*source.options.missing, *found))
    return column.without([text in found for text in texts])


class _Growing:
    """One column, batch by batch. A lone batch is kept as it is, without a copy.

    Until a number or a real word shows its kind, it is kept as text.
    """

    def __init__(self, memory_bytes: int) -> None:
        self._spool = Spool(memory_bytes)
        self.last: Column | None = None  # stored only when another follows
        self.has_numbers = self.has_text = self._declared = False
        self._levels: dict[Label, int] = {}
        self._values: dict[Label, Label] = {}  # behind value labels

    def append(self, column: Column) -> None:
        if self.last is None:
            self._declared = isinstance(column, Factor) and column.declared
        else:
            self._store(self.last)
        self.last = column
        if self.has_numbers or self.has_text:
            return
        if isinstance(column, Factor):
            self.has_text = any(str(level).lower() not in DOUBTFUL for level in column.levels)
        elif not is_missing(column).all():
            self.has_numbers = True
            if self._spool.rows:
                self._store(np.full(len(self._spool.finish()), np.nan, _float_type(column)))

    def become_text(self) -> None:
        self.has_numbers, self.has_text = False, True
        if self._spool.rows:
            self._store(self._spool.finish())

    def _store(self, column: Column) -> None:
        if not self.has_numbers:
            factor = as_factor(column)
            self._values.update(zip(factor.levels, factor.values, strict=False))
            codes = [self._levels.setdefault(level, len(self._levels)) for level in factor.levels]
            self._spool.append(factor.lookup(codes, -1).astype(np.int32))
        elif isinstance(column, Factor):
            numbers = column.lookup(map(number_or_none, column.levels), None)
            self._spool.append(numbers.astype(self._spool.dtype))
        else:
            self._spool.append(column.astype(_float_type(column), copy=False))

    def close(self) -> str | None:
        """Returns the dtype, if `finish` has batches of numbers to join in memory."""
        if not self._spool.rows or self.last is None:
            return None
        self._store(self.last)
        self.last = None
        return self._spool.dtype.name if self.has_numbers and self._spool.in_memory else None

    def finish(self, out: np.ndarray | None) -> Column:
        if self.last is not None:
            return self.last
        values = self._spool.finish(out)
        if self.has_numbers:
            return values
        factor = Factor(values, tuple(self._levels), self._declared)
        return _by_value(factor, self._values) if len(self._values) == len(self._levels) else factor


def _by_value(factor: Factor, values: dict[Label, Label]) -> Factor:
    """Value labels from several files, in the order of their codes and not of the files."""
    levels = tuple(sorted(factor.levels, key=values.__getitem__))
    positions = {level: at for at, level in enumerate(levels)}
    codes = factor.lookup(map(positions.get, factor.levels), -1).astype(np.int32)
    return Factor(codes, levels, factor.declared, tuple(values[level] for level in levels))


def _float_type(numbers: np.ndarray) -> np.dtype:
    """Floats keep their width, which says how far their digits can be trusted."""
    return numbers.dtype if numbers.dtype.kind == "f" else np.dtype(np.float64)


def _reject_stray_cells(
    name: str, column: Factor, batch: Batch, numbers: range | np.ndarray, numeric: bool
) -> None:
    """Text in a column of numbers must not quietly turn it into a factor."""
    if column.declared and not numeric:
        return
    texts = [str(level) for level in column.levels]
    known = np.array([text.lower() not in DOUBTFUL for text in texts], bool)
    counts = column.counts() * known

    def mostly(pattern: re.Pattern[str], also: np.ndarray | bool = False) -> np.ndarray | None:
        matches = np.array([bool(pattern.fullmatch(text)) for text in texts], bool) | also
        return matches if 2 * counts[matches].sum() >= max(counts.sum(), 1) else None

    plain = np.array([reads_as_number(text, batch.options) for text in texts], bool)
    measured = plain.sum() > max(len(texts) * 0.75, 7)  # as beside a commoner "<5"
    if (dates := mostly(DATE)) is not None:
        culprits, problem = dates, f"is a date. Write days({name}), or year, month or weekday"
    elif (formatted := mostly(FORMATTED_NUMBER, plain)) is not None or numeric or measured:
        truths = np.array([text.lower() in ("true", "false") for text in texts], bool)
        culprits = known & ~plain & ~(truths & numeric)
        if formatted is not None and (culprits & ~formatted).any():
            culprits &= ~formatted
        problem = (
            "is not a number, in a column of numbers. Mend it, declare it with --missing, or give "
            "the number format with --decimal and --thousands"
        )
    else:
        return
    rows = np.flatnonzero(column.lookup(culprits, False))
    if len(rows):
        row = int(rows[0])
        place = f"{batch.file}, " if batch.file else ""
        line = "" if batch.lines is None else f" (line {batch.line_in_file(batch.lines[row])})"
        raise InputError(
            f"{place}column {name!r}, row {numbers[row]}{line}: {texts[column.codes[row]]!r} "
            f"{problem}. A formula can take it as categories, with C({name})."
        )
