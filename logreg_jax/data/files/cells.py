"""Turn one batch of one column's cells into numbers or a factor."""

import re
import string

import numpy as np

from logreg_jax.data.table import ReadOptions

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


def too_long_for_floats(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind in "iu" and np.abs(numbers).max(initial=0) > 2**53


def grouped_number(options: ReadOptions) -> str:
    """A pattern for numbers whose thousands are separated, in threes or the Indian way."""
    mark, decimal = (f"[{character}]" for character in (options.thousands, options.decimal or "."))
    return rf"^[-+−]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}({decimal}\d*)?$"


def reads_as_number(text: str, options: ReadOptions) -> bool:
    if options.thousands and re.match(grouped_number(options), text):
        return True
    decimal = options.decimal or "."
    number = number_or_none(text.replace(decimal, "."))
    return number is not None and (decimal == "." or "." not in text)


def number_or_none(level: object) -> float | None:
    try:
        return None if isinstance(level, str) and "_" in level else float(level)  # type: ignore[arg-type]
    except ValueError:
        return None
