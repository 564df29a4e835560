"""A column whose cells are lists of numbers, as one column for each entry."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from logreg_jax.data.files.arrow import Cells, call, to_numpy
from logreg_jax.errors import InputError
from logreg_jax.runtime.spool import allocate

LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
ENTRIES_AT_ONCE = 1 << 18


def is_embedding(kind: pa.DataType) -> bool:
    if not isinstance(kind, LISTS):
        return False
    return pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)


def width_of(batches: Iterable[Cells]) -> int:
    """The length of the first list that has any entries."""
    lengths = (len(cell) for cells in batches for cell in cells if cell.is_valid)
    return next(filter(None, lengths), 0)


def unpack(batches: Iterable[Cells], name: str, width: int, rows: range) -> np.ndarray:
    """(width, n) in the cells' own precision, on disk if large. `rows` are the rows' numbers."""
    block, done, step = np.zeros((width, 0)), 0, max(ENTRIES_AT_ONCE // width, 1)
    for cells in (whole[i : i + step] for whole in batches for i in range(0, len(whole), step)):
        entries = _entries(cells, name, width, rows[done:])
        if not done:
            block = allocate((width, len(rows)), entries.dtype)
        block[:, done : done + len(cells)] = entries.reshape(-1, width).T
        done += len(cells)
    return block


def _entries(cells: Cells, name: str, width: int, rows: range) -> np.ndarray:
    if not is_embedding(cells.type):
        raise InputError(f"Column {name!r} must hold a list of numbers in every row.")
    lengths, entries = to_numpy(call("list_value_length", cells)), call("list_flatten", cells)
    if (wrong := lengths != width).any():
        at = int(wrong.argmax())
        found = "is null" if np.isnan(lengths[at]) else f"has {lengths[at]:.0f} numbers"
        raise InputError(
            f"Column {name!r} {found} in row {rows[at]}, but an embedding needs the same {width} "
            "numbers in every row. Mend or drop that row."
        )
    values = to_numpy(entries)
    if entries.null_count:
        row = rows[int(np.isnan(values).argmax()) // width]
        raise InputError(f"Column {name!r} has a null entry in row {row}. Mend or drop that row.")
    return values
