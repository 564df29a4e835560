"""Arrow's cells as numbers or a factor, without two imports that outlast a small fit.

`pyarrow.array` imports pandas. `pyarrow.compute`, which methods such as `cast` import, first writes
a Python wrapper for each of its hundreds of functions, so they are called here by name.
"""

import string
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import _compute

from logreg_jax.data.files.cells import (
    ALWAYS_MISSING,
    DOUBTFUL,
    ZERO_PADDED,
    grouped_number,
    number_or_none,
    too_long_for_floats,
)
from logreg_jax.data.table import Column, Factor, Label, ReadOptions, as_factor
from logreg_jax.errors import InputError

Cells: TypeAlias = pa.Array | pa.ChunkedArray

SAMPLE = 64  # cells that are tried first, since Arrow words an error for each one that fails


def call(function: str, *arguments: Cells, options: object = None) -> Cells:
    return _compute.call_function(function, list(arguments), options)


def cast(cells: Cells, kind: pa.DataType) -> Cells:
    return call("cast", cells, options=_compute.CastOptions.safe(kind))


def matches(text: Cells, pattern: str) -> Cells:
    return call("match_substring_regex", text, options=_compute.MatchSubstringOptions(pattern))


def _replaced(text: Cells, old: str, new: str, function: str = "replace_substring") -> Cells:
    return call(function, text, options=_compute.ReplaceSubstringOptions(old, new))


def _joined(cells: Cells) -> pa.Array:
    if isinstance(cells, pa.Array):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def to_numpy(cells: Cells) -> np.ndarray:
    """Numbers, with NaN for null."""
    cells = _joined(cells)
    return cells.to_numpy(zero_copy_only=False) if cells.null_count else np.from_dlpack(cells)


def from_numpy(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def from_python(values: Sequence) -> Cells:
    if isinstance(values, Cells):
        return values
    if "pandas" not in sys.modules and all(isinstance(value, str) for value in values):
        return text_array(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # such as numbers beside text
        return pa.array([None if _is_null(value) else str(value) for value in values])


def _is_null(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def repeated(value: str | float | None, rows: int) -> Cells:
    if value is None:
        return pa.nulls(rows, pa.float64())
    one = text_array([value]) if isinstance(value, str) else from_numpy(np.array([value]))
    return call("take", one, from_numpy(np.zeros(rows, int)))


def as_declared(cells: Cells) -> Cells:
    """Marked as categories. Parquet keeps only a dictionary of text."""
    if not pa.types.is_dictionary(cells.type):
        return call("dictionary_encode", cells)
    cells = _joined(cells)
    return pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary, ordered=True)


def is_plain(kind: pa.DataType) -> bool:
    """Whether Arrow can write this type as text."""
    opaque = isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind)
    return not (opaque or pa.types.is_nested(kind))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def as_column(
    cells: Cells, options: ReadOptions, untyped: bool, as_text: bool, as_numbers: bool
) -> Column:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        if kind.ordered or (_is_number(kind.value_type) and not as_numbers):
            return _factor(cells, untyped)
        cells, kind = cast(cells, kind.value_type), kind.value_type
    if not is_plain(kind) or pa.types.is_duration(kind):
        raise InputError(f"A column of type {kind} cannot be used. Turn it into numbers or text.")
    ids_with_gaps = as_text and pa.types.is_integer(kind) and cells.null_count
    if ids_with_gaps and too_long_for_floats(to_numpy(cells.drop_null())):
        return _factor(cells, untyped)
    if _is_number(kind):
        return to_numpy(cells)
    may_be_ids = as_text and pa.types.is_decimal(kind) and kind.scale == 0
    if pa.types.is_null(kind) or (pa.types.is_decimal(kind) and not may_be_ids):
        return to_numpy(cast(cells, pa.float64()))
    text = cells if kind in (pa.string(), pa.large_string()) else cast(cells, pa.large_string())
    if pa.types.is_timestamp(kind):  # the same text whatever the unit, and as pandas writes it
        text = _replaced(text, r"( 00:00:00)?(\.0+)?$", "", "replace_substring_regex")
    numbers = _numbers(text, options) if (untyped or as_numbers) and not as_text else None
    # Cells that are all such as "None" may yet prove to be a level, in a later batch.
    if numbers is None or (np.isnan(numbers[:1]).any() and np.isnan(numbers).all()):
        return _factor(text, untyped)
    return numbers


def _floats(text: Cells) -> np.ndarray | None:
    try:
        cast(text[:SAMPLE], pa.float64())
        return to_numpy(cast(text, pa.float64()))
    except pa.ArrowInvalid:
        return None


def _numbers(text: Cells, options: ReadOptions) -> np.ndarray | None:
    """Each step mends more, and is taken only if the last was not enough."""
    decimal, markers = options.decimal or ".", DOUBTFUL | set(map(str.lower, options.missing))
    usual = decimal == "." and not options.thousands
    if usual and (numbers := _floats(text)) is not None:
        return numbers
    sample = {(cell or "").strip().lower() for cell in text[:SAMPLE].to_pylist()} - markers
    if any(cell[0].isalpha() and number_or_none(cell) is None for cell in sample):
        return None
    text = call("utf8_trim_whitespace", text)
    among_markers = _compute.SetLookupOptions(text_array(list(markers)))
    missing = call("is_in", call("utf8_lower", text), options=among_markers)
    text = call("if_else", missing, text_array(["nan"])[0], text)
    if usual and (numbers := _floats(text)) is not None:
        return numbers
    if thousands := options.thousands or _certain_thousands(text, decimal):
        options = replace(options, thousands=thousands)
        grouped = matches(text, grouped_number(options))
        text = call("if_else", grouped, _replaced(text, thousands, ""), text)
    if options.decimal not in (None, "."):
        text = _replaced(_replaced(text, ".", "?"), options.decimal, ".")
    return _floats(_replaced(text, "−", "-"))


def _certain_thousands(text: Cells, decimal: str) -> str | None:
    """The mark, if a cell can be read in no other way, as 65,332.79 and 1,234,567 can."""
    marks = ",.'’ \xa0\u202f".replace(decimal, "")
    point = "[.]" if decimal == "," else ","
    certain = rf"^[-+−]?[1-9]\d{{0,2}}(([{marks}]\d{{2,3}})+[{decimal}]\d+|({point}\d{{3}}){{2,}})$"
    examples = call("filter", text, matches(text, certain))
    return examples[0].as_py().lstrip("-+−" + string.digits)[0] if len(examples) else None


def zero_padded(text: Cells) -> list[str]:
    """The different cells such as 00501."""
    if _is_number(text.type):  # a partition's value
        return []
    zeros = call("starts_with", text, options=_compute.MatchSubstringOptions("0"))
    return list(filter(ZERO_PADDED.match, call("unique", call("filter", text, zeros)).to_pylist()))


def _factor(cells: Cells, untyped: bool) -> Factor:
    encoded = _joined(call("dictionary_encode", cells))
    values = encoded.dictionary
    if _is_number(values.type):
        numbers = as_factor(to_numpy(values))
        spellings = [numbers.levels[code] if code >= 0 else None for code in numbers.codes]
    else:
        spellings = [_text(value, untyped) for value in values.to_pylist()]
    levels: dict[Label, int] = {}
    codes = [-1 if s is None else levels.setdefault(s, len(levels)) for s in spellings]
    indices = cast(encoded.indices, pa.int32())
    rows = to_numpy(call("coalesce", indices, from_numpy(np.array([-1], np.int32))[0]))
    if len(levels) < len(codes):
        rows = np.array([*codes, -1], np.int32).take(rows)
    return Factor(rows, tuple(levels), encoded.type.ordered)


def _text(value: object, untyped: bool) -> str | None:
    text = unicodedata.normalize("NFC", str(value)).strip()
    return None if value is None or (untyped and text.lower() in ALWAYS_MISSING) else text
