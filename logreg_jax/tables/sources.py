"""Everything that can be a table, as named columns that arrive in batches."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.matrices import is_sparse
from logreg_jax.tables.table import Factor, Header, ReadOptions
from logreg_jax.tables.workbook import sheet_as_csv

SIGNATURES = {b"\x1f\x8b": ".gz", b"PAR1": ".parquet", b"PK\x03\x04": ".xlsx"}


class Batch(NamedTuple):
    cells: list[Any]  # for each wanted column: a NumPy array of numbers, a Factor or Arrow data
    rows: int
    options: ReadOptions
    file: str | None = None
    lines: np.ndarray | None = None  # given for delimited text, whose cells have no types


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_frame(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if is_sparse(data):  # a DOK matrix is a mapping
        return False
    return isinstance(data, Mapping) or hasattr(data, "collect") or hasattr(data, "columns")


def is_table(data: object) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return is_path(first) or is_frame(first)


class Source:
    """One or many files or frames. Columns are matched by name in each."""

    def __init__(self, data: Any, options: ReadOptions | None = None) -> None:
        self.options, self._cleanup = options or ReadOptions(), ExitStack()
        self.notes: list[str] = []
        parts = (self._open(part) for part in _parts(data))
        self._first: Any = next(parts, None)
        if self._first is None:
            raise InputError("The data has no rows.")
        self._rest, self.header = parts, Header(self._first.names)
        self.is_file = not isinstance(self._first, _Frame)
        self.reuses_buffers = not (self.is_file or is_frame(data))  # as a producer of frames may

    def __del__(self) -> None:
        self._cleanup.close()

    def batches(self, names: list[str]) -> Iterator[Batch]:
        for part in chain([self._first], self._rest):
            header = Header(part.names)
            try:
                positions = [header.position(name) for name in names]
            except InputError as error:
                raise InputError(f"{part.label}: {error}" if part.label else str(error)) from None
            self.notes += getattr(part, "notes", [])
            options = getattr(part, "options", self.options)
            for cells, rows in part.batches(positions):
                lines = None if isinstance(rows, int) else rows
                yield Batch(
                    cells, rows if lines is None else len(lines), options, part.label, lines
                )

    def _open(self, part: Any) -> Any:
        if is_frame(part):
            return _Frame(part)
        if not is_path(part):
            raise InputError(
                "A formula needs a table: a file, a data frame or batches of them, not "
                f"{type(part).__name__}."
            )
        from logreg_jax.tables.csv_file import CsvFile

        path = label = os.fspath(part)
        try:
            if is_stream(path):
                path, label = (
                    save_stream(path, self._temporary_folder()),
                    "stdin" if path == "-" else path,
                )
            os.stat(path)
            if path.lower().endswith((".xls", ".ods", ".zip")):
                raise InputError(f"{path} is not a supported kind of file. Save it as CSV or xlsx.")
            if path.lower().endswith((".parquet", ".pq")):
                if self.options.skip_rows or self.options.skip_footer:
                    raise InputError("--skip-rows and --skip-footer do not apply to Parquet files.")
                return _Parquet(path)
            if path.lower().endswith((".xlsx", ".xlsm")):
                sheet = sheet_as_csv(path, self.options, self._temporary_folder(), self.notes)
                return CsvFile(sheet, label, replace(self.options, encoding="utf-8"))
            return CsvFile(path, label, self.options)
        except OSError as error:
            raise InputError(f"Cannot read {label}: {error.strerror or error}.") from error

    def _temporary_folder(self) -> str:
        return self._cleanup.enter_context(tempfile.TemporaryDirectory())


def is_stream(path: str) -> bool:
    return path == "-" or (
        os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    )


def save_stream(path: str, folder: str) -> str:
    """A pipe can be read only once, and its header must be seen before its rows."""
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        start = stream.read(4)
        saved = os.path.join(folder, "stdin" + SIGNATURES.get(start, SIGNATURES.get(start[:2], "")))
        with open(saved, "wb") as file:
            file.write(start)
            shutil.copyfileobj(stream, file)
    return saved


def _parts(data: Any) -> Iterator[Any]:
    """Folders and patterns stand for their files, in name order."""
    data = data() if callable(data) and not is_frame(data) else data
    many = isinstance(data, Iterable) and not is_path(data) and not is_frame(data)
    for part in data if many and not hasattr(data, "shape") else [data]:
        if not is_path(part) or (os.path.exists(part) and not os.path.isdir(part)):
            yield part
        else:
            yield from files_of(part) or [part]


def files_of(path: Any) -> list[str]:
    if os.path.isdir(path):
        found = Path(path).iterdir()
        return sorted(str(file) for file in found if file.is_file() and file.name[0] not in "._")
    return [os.fspath(path)] if os.path.exists(path) else sorted(glob.glob(os.fspath(path)))


class _Parquet:
    def __init__(self, path: str) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        try:
            self._file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False)
        except pa.ArrowInvalid as error:
            raise InputError(f"{path} is not a Parquet file: {error}") from error
        schema = self._file.schema_arrow
        self.label, self._stored = path, schema.names
        self._from_pandas = b"pandas" in (schema.metadata or {})
        self.names = [
            "" if name.startswith("__index_level_") else name.strip() for name in self._stored
        ]

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Any], int]]:
        wanted = [self._stored[position] for position in positions]
        rows = max(1024, (1 << 21) // max(len(wanted), 8))
        for batch in self._file.iter_batches(rows, columns=list(dict.fromkeys(wanted))):
            yield [self._with_order(batch.column(name)) for name in wanted], batch.num_rows

    def _with_order(self, cells: Any) -> Any:
        """A category that pandas stored keeps its order, as it does in the frame."""
        if not (self._from_pandas and hasattr(cells, "dictionary")):
            return cells
        return type(cells).from_arrays(cells.indices, cells.dictionary, ordered=True)


class _Frame:
    """pandas, polars, Arrow, a structured array, or a mapping from names to columns."""

    label = None

    def __init__(self, frame: Any) -> None:
        self._frame = frame = frame.collect() if hasattr(frame, "collect") else frame
        if isinstance(frame, np.ndarray):
            self._keys = list(frame.dtype.names or ())
        else:
            self._keys = list(
                frame
                if isinstance(frame, Mapping)
                else getattr(frame, "column_names", frame.columns)
            )
        self.names = [str(key).strip() for key in self._keys]

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Any], int]]:
        cells = [as_cells(self._frame[self._keys[position]]) for position in positions or [0]]
        for position, column in zip(positions, cells, strict=False):
            if len(column) != len(cells[0]):
                raise InputError(
                    f"Column {self.names[position]!r} has {len(column)} rows, but "
                    f"{self.names[positions[0]]!r} has {len(cells[0])}."
                )
        yield cells[: len(positions)], len(cells[0])


def as_cells(column: Any) -> Any:
    """One column of a frame. Numbers that are already in NumPy's hands are not copied."""
    if (hasattr(column, "cat") and hasattr(column.cat, "codes")) or hasattr(column, "categories"):
        categories = getattr(column, "cat", column)
        levels = [
            v if isinstance(v, str | bool | int | float) else str(v)
            for v in categories.categories.tolist()
        ]
        return Factor(np.asarray(categories.codes, np.int32), tuple(levels), declared=True)
    column = [column] if np.isscalar(column) or column is None else column
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    dtype = getattr(column, "dtype", None)
    if getattr(dtype, "kind", "") == "c":
        raise InputError("A column holds complex numbers.")
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu" and not np.ma.isMaskedArray(column):
        if column.ndim != 1:
            raise InputError(f"A column must be one-dimensional, not of shape {column.shape}.")
        return np.asarray(column)
    import pyarrow as pa

    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # numbers and text in one column
        return pa.array([None if value is None else str(value) for value in column])
