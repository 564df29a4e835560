"""What the first lines of delimited text show: its separator, header and number format."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from logreg_jax.data.files.cells import number_or_none


@contextmanager
def reader(lines: Iterable[str], delimiter: str) -> Iterator[Any]:
    """Python's reader, without its limit of 128 KB on a cell."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield csv.reader(lines, delimiter=delimiter)
    finally:
        csv.field_size_limit(limit)


def split_records(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it ends."""
    with reader(lines, delimiter) as rows:
        return [(rows.line_num, row) for row in rows if "".join(row).strip()]


def usual_width(records: list[tuple[int, list[str]]]) -> int:
    return Counter(len(cells) for _, cells in records).most_common(1)[0][0]


def find_delimiter(lines: list[str], decimal: str | None) -> str:
    """The one that splits the most lines into the same number of fields."""

    def consistency(delimiter: str) -> tuple[int, int]:
        widths = Counter(
            len(cells) for _, cells in split_records(lines, delimiter) if len(cells) > 1
        )
        return max(
            ((count, width) for width, count in widths.items() if 2 * count > widths.total()),
            default=(0, 0),
        )

    lone_numbers = sum(bool(re.fullmatch(r"[-+]?\d+(,\d+)?\s*", line)) for line in lines)
    if decimal == "," and 2 * lone_numbers >= len(lines):  # one column
        return ";"
    best = max(",;\t|", key=consistency)
    splits_most = 2 * consistency(best)[0] > len(split_records(lines, best)) or len(lines) < 12
    return best if splits_most else ","


def header_position(records: list[tuple[int, list[str]]], width: int) -> int:
    """Past any title: rows that name far fewer columns than the fullest rows fill."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
    for position, (_, cells) in enumerate(records):
        unnamed_index = len(cells) == width and filled[position] == width - 1 and not cells[0]
        if 2 * filled[position] > max(filled) or unnamed_index:
            named = any(number_or_none(cell) is None for cell in cells if cell.strip())
            return position if named else 0
    return 0


def header_height(records: list[tuple[int, list[str]]]) -> int:
    """How many of these rows describe the columns. Qualtrics adds its questions and their ids."""
    ids = (at for at, (_, cells) in enumerate(records[:3]) if cells[0].startswith('{"ImportId":'))
    return next(ids, 0) + 1


def has_european_numbers(cells: list[str]) -> bool:
    """Such as 65.332,79, and none such as 1.5."""
    return any(re.fullmatch(r"[-+]?\d{1,3}(\.\d{3})+,\d+", c) for c in cells) and all(
        re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", c)
        for c in cells
        if re.fullmatch(r"[-+]?\d*\.\d+", c)
    )


def has_decimal_commas(cells: list[str]) -> bool:
    """Only where certain: 1,234 alone could as well be a thousand and more."""
    certain = re.compile(
        r"[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}|\d{1,3}(['’\s]\d{3})+),\d+)([eE][-+]?\d+)?"
    )
    return any(map(certain.fullmatch, cells)) and not any(
        re.fullmatch(r"[-+]?\d*\.\d+", c) for c in cells
    )


def dotted_thousands(cells: list[str]) -> str | None:
    """An example, if there are many numbers with a dot and every one could be in thousands."""
    dotted = [cell for cell in cells if re.fullmatch(r"[-+]?\d*\.\d+", cell)]
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell) for cell in dotted)
    return dotted[0] if grouped and len(dotted) >= 20 else None
