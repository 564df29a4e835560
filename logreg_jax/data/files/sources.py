"""Everything that can be a table, as named columns that arrive in batches."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.data.files.folders import files_of, partitioned
from logreg_jax.data.files.frames import Frame, ParquetFile, is_frame
from logreg_jax.data.files.labelled import READERS, LabelledFile
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import InputError

SIGNATURES = {b"\x1f\x8b": ".gz", b"PAR1": ".parquet", b"PK\x03\x04": ".xlsx"}


class Batch(NamedTuple):
    cells: list[Any]  # for each wanted column: NumPy numbers, a Factor, Labelled or Arrow data
    rows: int
    options: ReadOptions
    file: str | None = None
    lines: np.ndarray | None = None  # given for delimited text, whose cells have no types
    line_in_file: Callable[[int], int] = int  # for one of `lines`, which count a cell as one line


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_table(data: object) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return is_path(first) or is_frame(first)


class Source:
    """One or many files or frames. Columns are matched by name in each."""

    def __init__(self, data: Any, options: ReadOptions | None = None) -> None:
        self.options, self._cleanup = options or ReadOptions(), ExitStack()
        self._given = self.options  # reading adds to `options` what it finds out
        self.notes: list[str] = []
        parts = ((self._open(part), partition) for part, partition in _parts(data))
        if (first := next(parts, None)) is None:
            raise InputError("The data has no rows.")
        self._parts, self.header = chain([first], parts), first[0].header.with_columns(first[1])
        self.is_file = not isinstance(first[0], Frame)
        self.reuses_buffers = not (self.is_file or is_frame(data))  # as a producer of frames may

    def __del__(self) -> None:
        self._cleanup.close()

    def batches(self, names: list[str]) -> Iterator[Batch]:
        for part, partition in self._parts:
            header, stored = part.header.with_columns(partition), len(part.header.names)
            try:
                positions = [header.position(name) for name in names]
            except InputError as error:
                raise InputError(f"{part.label}: {error}" if part.label else str(error)) from None
            for batch in self._batches_of(part, [at for at in positions if at < stored]):
                for slot, at in enumerate(positions):
                    if at >= stored:
                        from logreg_jax.data.files.arrow import as_declared, repeated

                        cells = repeated(partition[header.names[at]], batch.rows)
                        if header.names[at] in header.categorical:
                            cells = as_declared(cells)
                        batch.cells.insert(slot, cells)
                yield batch

    def _batches_of(self, part: Any, positions: list[int]) -> Iterator[Batch]:
        if isinstance(part, Frame | ParquetFile | LabelledFile):
            for cells, rows in part.batches(positions):
                yield Batch(cells, rows, self.options, part.label)
            return
        self.notes += part.notes
        if part.options.thousands == ".":  # a model must remember it, or take 6.000 for six
            self.options = replace(self.options, thousands=".")
        for cells, lines in part.batches(positions):
            yield Batch(cells, len(lines), part.options, part.label, lines, part.line_in_file)

    def _open(self, part: Any) -> Any:
        if is_frame(part):
            return Frame(part)
        if not is_path(part):
            raise InputError(
                "A formula needs a table: a file, a data frame or batches of them, not "
                f"{type(part).__name__}."
            )
        from logreg_jax.data.files.csv_file import CsvFile

        path = label = os.fspath(part)
        try:
            if is_stream(path):
                label = "stdin" if path == "-" else path
                path = save_stream(path, self._temporary_folder())
            if stat.S_ISDIR(os.stat(path).st_mode):
                raise InputError(f"The folder {path} has no files.")
            if path.lower().endswith((".xls", ".ods", ".zip")):
                raise InputError(f"{path} is not a supported kind of file. Save it as CSV or xlsx.")
            if path.lower().endswith((".parquet", ".pq")):
                if self._given.skip_rows or self._given.skip_footer:
                    raise InputError("--skip-rows and --skip-footer do not apply to Parquet files.")
                return ParquetFile(path)
            if path.lower().endswith(tuple(READERS)):
                return LabelledFile(path, self._given)
            if path.lower().endswith((".xlsx", ".xlsm")):
                from logreg_jax.data.files.workbook import Sheet

                return Sheet(path, label, self._given, self._temporary_folder())
            return CsvFile(path, label, self._given)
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


def _parts(data: Any) -> Iterator[tuple[Any, dict[str, str | float | None]]]:
    """Each file or frame, with the columns that its folders' names give it."""
    data = data() if callable(data) and not is_frame(data) else data
    many = isinstance(data, Iterable) and not is_path(data) and not is_frame(data)
    for part in data if many and not hasattr(data, "shape") else [data]:
        files = files_of(part) if is_path(part) else []
        yield from partitioned(files, part) if files else [(part, {})]
