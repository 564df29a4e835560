"""What the first lines of delimited text show: its separator, header and number format."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from logreg_jax.data.files.cells import number_or_none
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import InputError

DOTTED = re.compile(r"[-+]?\d*\.\d+")
DOT_MAY_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
EUROPEAN = re.compile(r"[-+]?\d{1,3}(\.\d{3})+,\d+")  # such as 65.332,79
# Only where certain: 1,234 alone could as well be a thousand and more.
DECIMAL_COMMA = re.compile(
    r"[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}|\d{1,3}(['’\s]\d{3})+),\d+)([eE][-+]?\d+)?"
)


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
        sizes = (len(cells) for _, cells in split_records(lines, delimiter))
        widths = Counter(size for size in sizes if size > 1)
        usual = ((count, width) for width, count in widths.items() if 2 * count > widths.total())
        return max(usual, default=(0, 0))

    lone_numbers = (bool(re.fullmatch(r"[-+]?\d+(,\d+)?\s*", line)) for line in lines)
    if decimal == "," and 2 * sum(lone_numbers) >= len(lines):  # one column
        return ";"
    text = "".join(lines)
    best = max([mark for mark in ",;\t|" if mark in text], default=",", key=consistency)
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


def with_number_format(options: ReadOptions, rows: list[list[str]], label: str) -> ReadOptions:
    """The marks for decimals and thousands, where they were not given."""
    cells = [cell.strip() for row in rows for cell in row]
    dotted = list(filter(DOTTED.fullmatch, cells))
    dots_may_group = all(map(DOT_MAY_GROUP.fullmatch, dotted))
    undeclared = options.decimal != "." and not options.thousands
    if undeclared and dots_may_group and any(map(EUROPEAN.fullmatch, cells)):
        options = replace(options, thousands=".")
    if options.decimal:
        return options
    if options.delimiter == ";" and dots_may_group and len(dotted) >= 20:
        raise InputError(
            f"{label}: the dot in numbers such as {dotted[0]} may mark decimals or thousands. "
            "Settle it with --decimal . or with --thousands ."
        )
    commas = options.delimiter != "," and not dotted and any(map(DECIMAL_COMMA.fullmatch, cells))
    return replace(options, decimal="," if commas else ".")
