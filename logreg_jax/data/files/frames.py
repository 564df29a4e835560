"""Tables whose columns have types: data frames and Parquet files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from logreg_jax.data.table import Factor, Header
from logreg_jax.errors import InputError
from logreg_jax.runtime.matrices import is_masked, is_sparse

# The types of pandas, polars and Arrow whose cells can be lists.
LIST_TYPE = re.compile(r"object|List|Array|(large_|fixed_size_)?list")


def _has(data: object, name: str) -> bool:
    """Asked of the class, which a pandas column or row of that name cannot fool."""
    return hasattr(type(data), name)


def is_frame(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if is_sparse(data):  # a DOK matrix is a mapping
        return False
    return isinstance(data, Mapping) or _has(data, "collect") or _has(data, "columns")


def _restored(header: Header, name: str, cells: Any) -> Any:
    if name not in header.categorical:
        return cells
    from logreg_jax.data.files.arrow import as_declared

    return as_declared(cells)


class ParquetFile:
    def __init__(self, path: str) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        from logreg_jax.data.files.embeddings import is_embedding, width_of

        try:
            self._file = pyarrow.parquet.ParquetFile(
                path, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
            )
            schema = self._file.schema_arrow
            pandas = schema.pandas_metadata
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"{path} is not a Parquet file, or is damaged: {error}") from error
        self.label, self._stored = path, schema.names
        names = ["" if name.startswith("__index_level_") else name.strip() for name in self._stored]
        self.header = Header(names, pandas)
        lists = [at for at, kind in enumerate(schema.types) if is_embedding(kind)]
        widths = {at: width_of(self._column(at, 256)) for at in lists}
        self.header = self.header.with_entries(widths)

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Any], int]]:
        from logreg_jax.data.files.embeddings import ENTRIES_AT_ONCE, unpack

        n, rows = self._file.metadata.num_rows, max(1024, (1 << 21) // max(len(positions), 8))
        if not (embeddings := self.header.embeddings_among(positions)):
            yield from self._read(positions, rows)
            return
        # As one batch, an embedding's entries lie in one block, which a fit uses where it is.
        cells: dict[int, Any] = {}
        for at, span in embeddings.items():
            lists = self._column(at, ENTRIES_AT_ONCE // len(span) + 1)
            block = unpack(lists, self.header.names[at], len(span), range(1, n + 1))
            cells.update(zip(span, block, strict=True))
        others = [at for at in positions if at not in cells]
        cells.update((at, self._whole_column(at)) for at in others)
        yield [cells[at] for at in positions], n

    def _whole_column(self, position: int) -> Any:
        import pyarrow as pa

        return pa.chunked_array(list(self._column(position, 1 << 18)))

    def _column(self, position: int, rows: int) -> Iterator[Any]:
        return (cells[0] for cells, _ in self._read([position], rows))

    def _read(self, positions: list[int], rows: int) -> Iterator[tuple[list[Any], int]]:
        import pyarrow as pa

        wanted = [self._stored[position] for position in positions]
        try:
            for batch in self._file.iter_batches(rows, columns=list(dict.fromkeys(wanted))):
                batch.validate(full=True)
                yield [_restored(self.header, n, batch.column(n)) for n in wanted], batch.num_rows
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.label} is damaged. Write it again. ({error})") from error


class Frame:
    """pandas, polars, Arrow, a structured array, or a mapping from names to columns."""

    label = None

    def __init__(self, frame: Any) -> None:
        self._frame = frame = frame.collect() if _has(frame, "collect") else frame
        is_arrow = _has(frame, "column_names") and _has(frame, "schema")
        pandas = frame.schema.pandas_metadata if is_arrow else None
        if isinstance(frame, np.ndarray):
            self._keys = list(frame.dtype.names or ())
        elif isinstance(frame, Mapping):
            self._keys = list(frame)
        else:
            self._keys = list(frame.column_names if _has(frame, "column_names") else frame.columns)
        self.header = Header([str(key).strip() for key in self._keys], pandas)
        self.header = self.header.with_entries(self._widths(is_arrow))

    def _widths(self, is_arrow: bool) -> dict[int, int]:
        """The length of the first cell, in each column where that is a list of numbers."""
        if not (is_arrow or _has(self._frame, "dtypes")):
            return {}
        kinds = self._frame.schema.types if is_arrow else self._frame.dtypes
        may_be_lists = {kind: bool(LIST_TYPE.match(str(kind))) for kind in set(kinds)}
        widths = {}
        for at, kind in enumerate(kinds):
            if may_be_lists[kind]:
                cells = (c.as_py() if is_arrow else c for c in self._frame[self._keys[at]])
                first = np.asarray(next((c for c in cells if not _is_blank(c)), None), object)
                if first.ndim == 1 and all(isinstance(v, Real | None) for v in first):
                    widths[at] = len(first)
        return widths

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Any], int]]:
        entries: dict[int, np.ndarray] = {}
        for at, span in self.header.embeddings_among(positions).items():
            from logreg_jax.data.files.embeddings import unpack

            lists = as_cells(self._frame[self._keys[at]])
            block = unpack([lists], self.header.names[at], len(span), range(len(lists)))
            entries.update(zip(span, block, strict=True))
        wanted = positions or [0]
        keys = [self.header.names[at] for at in wanted]
        cells = [entries[at] if at in entries else self._cells(self._keys[at]) for at in wanted]
        for key, column in zip(keys, cells, strict=True):
            if len(column) != len(cells[0]):
                raise InputError(
                    f"Column {key!r} has {len(column)} rows, but {keys[0]!r} has {len(cells[0])}."
                )
        yield cells[: len(positions)], len(cells[0])

    def _cells(self, key: Any) -> Any:
        return as_cells(_restored(self.header, key, self._frame[key]))


def _is_blank(cell: object) -> bool:
    return cell is None or isinstance(cell, float)


def as_cells(column: Any) -> Any:
    """One column of a frame. Numbers that are already in NumPy's hands are not copied."""
    if isinstance(column, str | bytes) or not isinstance(column, Iterable):
        column = [column]
    if isinstance(column, list) and all(type(v) in (int, float) and abs(v) < 2**53 for v in column):
        return np.array(column)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub" and not is_masked(column):
        values = np.asarray(column)
        if values.ndim != 1:
            raise InputError(f"A column must be one-dimensional, not of shape {values.shape}.")
        return Factor(values.astype(np.int32), ("false", "true")) if dtype.kind == "b" else values
    if getattr(dtype, "kind", "") == "c":
        raise InputError("A column holds complex numbers.")
    kind = type(dtype).__name__
    if kind == "CategoricalDtype":
        categorical = getattr(column, "array", column)
        levels = [
            v if isinstance(v, str | bool | int | float) else str(v)
            for v in categorical.categories.tolist()
        ]
        return Factor(np.array(categorical.codes, np.int32), tuple(levels), declared=True)
    if kind == "SparseDtype":
        return as_cells(np.asarray(column))
    import pyarrow as pa

    from logreg_jax.data.files.arrow import from_python

    if kind in ("Int128", "UInt128"):  # polars has these, but Arrow does not
        return pa.array(column.to_list(), pa.decimal256(39))
    if kind in ("IntervalDtype", "PeriodDtype"):
        return from_python(list(column))
    return column.to_arrow() if _has(column, "to_arrow") else from_python(column)
