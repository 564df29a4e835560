"""Turn one batch of one column's cells into numbers or a factor."""

import re
import string
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.data.table import Column, Factor, Label, ReadOptions, as_factor
from logreg_jax.errors import InputError

SPREADSHEET_ERRORS = {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
ALWAYS_MISSING = {"", "nan", "null", "n/a", "<na>", "\\n", "nat", "?", ".", *SPREADSHEET_ERRORS}
STATA_MISSING = {f".{letter}" for letter in string.ascii_lowercase}
NEWER_ERRORS = {"#spill!", "#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!"}
# Missing among numbers; but among words each may be a real level, such as North America.
DOUBTFUL = frozenset(
    {"na", "none", "-", "--", "–", "—", "n.a.", "missing"}
    | ALWAYS_MISSING  # which holds only in files of text: a frame marks its own missing cells
    | STATA_MISSING
    | NEWER_ERRORS
)
ZERO_PADDED = re.compile(r"^0\d+$")


def parse(
    cells: Any, options: ReadOptions, untyped: bool, as_text: bool, as_numbers: bool = False
) -> Column:
    """`untyped` text is read as numbers if all of it can be, unless it is wanted `as_text`."""
    if isinstance(cells, np.ndarray | Factor):
        column = cells
    else:
        column = _from_arrow(cells, options, untyped, as_text, as_numbers)
    if as_text and not isinstance(column, Factor) and _too_long_for_floats(column):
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


def _too_long_for_floats(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind in "iu" and np.abs(numbers).max(initial=0) > 2**53


def _from_arrow(
    cells: Any, options: ReadOptions, untyped: bool, as_text: bool, as_numbers: bool
) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = cells.type
    if pa.types.is_dictionary(kind):
        if kind.ordered or (_is_number(kind.value_type) and not as_numbers):
            return _factor(cells, untyped)
        cells, kind = cells.cast(kind.value_type), kind.value_type
    if not is_plain(kind) or pa.types.is_duration(kind):
        raise InputError(f"A column of type {kind} cannot be used. Turn it into numbers or text.")
    ids_with_gaps = as_text and pa.types.is_integer(kind) and cells.null_count
    if ids_with_gaps and _too_long_for_floats(to_numpy(cells.drop_null())):
        return _factor(cells, untyped)
    if _is_number(kind):
        return to_numpy(cells)
    may_be_ids = as_text and pa.types.is_decimal(kind) and kind.scale == 0
    if pa.types.is_null(kind) or (pa.types.is_decimal(kind) and not may_be_ids):
        return to_numpy(cells.cast(pa.float64()))
    text = cells if kind in (pa.string(), pa.large_string()) else cells.cast(pa.large_string())
    if pa.types.is_timestamp(kind):  # the same text whatever the unit, and as pandas writes it
        text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    numbers = _numbers(text, options) if (untyped or as_numbers) and not as_text else None
    # Cells that are all such as "None" may yet prove to be a level, in a later batch.
    if numbers is None or (np.isnan(numbers[:1]).any() and np.isnan(numbers).all()):
        return _factor(text, untyped)
    return numbers


def _is_number(kind: Any) -> bool:
    import pyarrow as pa

    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def is_plain(kind: Any) -> bool:
    """Whether Arrow can write this type as text."""
    import pyarrow as pa

    opaque = isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind)
    return not (opaque or pa.types.is_nested(kind))


def grouped_number(options: ReadOptions) -> str:
    """A pattern for numbers whose thousands are separated, in threes or the Indian way."""
    mark, decimal = (f"[{character}]" for character in (options.thousands, options.decimal or "."))
    return rf"^[-+−]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}({decimal}\d*)?$"


def to_numpy(cells: Any) -> np.ndarray:
    """Numbers from Arrow, with NaN for null. Like `from_numpy`, it avoids pandas."""
    if hasattr(cells, "combine_chunks"):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells.to_numpy(zero_copy_only=False) if cells.null_count else np.from_dlpack(cells)


def reads_as_number(text: str, options: ReadOptions) -> bool:
    if options.thousands and re.match(grouped_number(options), text):
        return True
    decimal = options.decimal or "."
    return (decimal == "." or "." not in text) and number_or_none(
        text.replace(decimal, ".")
    ) is not None


def _numbers(text: Any, options: ReadOptions) -> np.ndarray | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    if options.decimal in (None, ".") and not options.thousands:
        try:
            return to_numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    text = pc.utf8_trim_whitespace(text)
    markers = [*DOUBTFUL, *(marker.lower() for marker in options.missing)]
    text = pc.if_else(
        pc.is_in(pc.utf8_lower(text), text_array(markers)), text_array(["nan"])[0], text
    )
    if not options.thousands:
        options = replace(options, thousands=_certain_thousands(text, options.decimal or "."))
    if options.thousands:
        grouped = pc.match_substring_regex(text, grouped_number(options))
        text = pc.if_else(grouped, pc.replace_substring(text, options.thousands, ""), text)
    if options.decimal not in (None, "."):
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), options.decimal, ".")
    try:
        return to_numpy(pc.replace_substring(text, "−", "-").cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _certain_thousands(text: Any, decimal: str) -> str | None:
    """The mark, if a cell can be read in no other way, as 65,332.79 and 1,234,567 can."""
    import pyarrow.compute as pc

    marks = ",.'’ \xa0\u202f".replace(decimal, "")
    point = "[.]" if decimal == "," else ","
    certain = rf"^[-+−]?[1-9]\d{{0,2}}(([{marks}]\d{{2,3}})+[{decimal}]\d+|({point}\d{{3}}){{2,}})$"
    examples = text.filter(pc.match_substring_regex(text, certain))
    return examples[0].as_py().lstrip("-+−" + string.digits)[0] if len(examples) else None


def zero_padded(text: Any) -> list[str]:
    """The different cells such as 00501."""
    import pyarrow.compute as pc

    if _is_number(text.type):  # a partition's value
        return []
    suspects = pc.unique(text.filter(pc.starts_with(text, "0")))
    return suspects.filter(pc.match_substring_regex(suspects, ZERO_PADDED.pattern)).to_pylist()


def _factor(cells: Any, untyped: bool) -> Factor:
    import pyarrow as pa

    encoded = cells.dictionary_encode()
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    values = encoded.dictionary
    if _is_number(values.type):
        numbers = as_factor(to_numpy(values))
        spellings = [numbers.levels[code] if code >= 0 else None for code in numbers.codes]
    else:
        spellings = [_text(value, untyped) for value in values.to_pylist()]
    levels: dict[Label, int] = {}
    codes = [-1 if s is None else levels.setdefault(s, len(levels)) for s in spellings]
    indices = encoded.indices.cast("int32")
    indices = to_numpy(indices.fill_null(-1) if indices.null_count else indices)
    return Factor(np.array([*codes, -1], np.int32)[indices], tuple(levels), encoded.type.ordered)


def _text(value: object, untyped: bool) -> str | None:
    text = unicodedata.normalize("NFC", str(value)).strip()
    return None if value is None or (untyped and text.lower() in ALWAYS_MISSING) else text


def number_or_none(level: object) -> float | None:
    try:
        return None if isinstance(level, str) and "_" in level else float(level)  # type: ignore[arg-type]
    except ValueError:
        return None


def from_numpy(values: np.ndarray) -> Any:
    """`pyarrow.array` imports pandas if it can, which takes longer than most commands."""
    import pyarrow as pa

    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def text_array(texts: list[str]) -> Any:
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )
