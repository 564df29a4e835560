"""Dates as days since 1970. Which number is the day and which the month is never guessed."""

import re
from collections.abc import Mapping
from datetime import date

import numpy as np

from logreg_jax.data.files.cells import DOUBTFUL
from logreg_jax.data.table import Table, as_factor
from logreg_jax.errors import InputError
from logreg_jax.runtime import processes

ORDERS = ("dmy", "mdy")
MONTHS = "january february march april may june july august september october november december"
MONTH_OF = {name[:n]: j for j, name in enumerate(MONTHS.split(), 1) for n in range(3, 10)}
CLOCK = re.compile(r"[ t]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|[-+][\d:]+)?$")
EPOCH = date(1970, 1, 1)
# Each part of a date from whole days, and its mean length in days.
PARTS = {
    "year": (lambda day: day.astype("M8[D]").astype("M8[Y]").astype(int) + 1970, 365.2425),
    "month": (lambda day: day.astype("M8[D]").astype("M8[M]").astype(int) % 12 + 1, 30.436875),
    "weekday": (lambda day: (day + 3) % 7 + 1, 1.0),  # Monday is 1
}
FUNCTIONS = ("days", *PARTS)


def date_order(order: str = "") -> str:
    if order not in ("", *ORDERS):
        raise ValueError('the order is "dmy" or "mdy"')
    return order


def date_part(function: str, days: np.ndarray) -> np.ndarray:
    """For marginal effects, a complex number of days carries the part's mean slope."""
    if function == "days":
        return days
    part, length = PARTS[function]
    return part(np.floor(days.real).astype(int)) + (days - days.real) / length


def read_dates(table: Table, orders: Mapping[str, str], pooled: bool) -> dict[str, str]:
    """Turn these columns into days. Returns their orders, with those that the dates settled.

    If `pooled`, every process calls this once, and the dates of all of them count.
    """
    return {name: _read_column(table, name, order, pooled) for name, order in orders.items()}


def _read_column(table: Table, name: str, order: str, pooled: bool) -> str:
    factor = as_factor(table.columns[name])
    known = [str(level).strip().lower() not in DOUBTFUL for level in factor.levels]
    factor = factor.without((~np.array(known, bool) | (factor.counts() == 0)).tolist())
    split = [_without_clock(str(level).strip().lower()) for level in factor.levels]
    readings = {text: [_day(text, way) for way in ORDERS] for text in {text for text, _ in split}}
    days = np.array([readings[text] for text, _ in split]).reshape(-1, 2)

    def refuse(levels: np.ndarray, problem: str) -> None:
        if levels.any():
            row = factor.lookup(levels, False).argmax()
            cell = factor.levels[factor.codes[row]]
            raise InputError(f"Column {name!r}, row {table.row_numbers[row]}: {cell!r} {problem}.")

    impossible = np.isnan(days)
    refuse(impossible.all(axis=1), "is not a date with a four-digit year, such as 2024-01-31")
    against = processes.total(impossible.sum(axis=0)) if pooled else impossible.sum(axis=0)
    if not order and against.any():
        order = ORDERS[np.argmin(against)]
    if order:
        refuse(impossible[:, ORDERS.index(order)], f"does not have the column's order, {order}")
    else:
        say = f'Write it as 2024-01-31, or fit with days({name}, "dmy") or days({name}, "mdy")'
        refuse(days[:, 0] != days[:, 1], f"may have its day or its month first. {say}")
    times = days[:, int(order == "mdy")] + [fraction for _, fraction in split]
    table.columns[name] = factor.lookup(times, np.nan)
    return order


def _without_clock(text: str) -> tuple[str, float]:
    """The date, and the fraction of a day that the clock shows, whatever its zone."""
    if not (clock := CLOCK.search(text)):
        return text, 0.0
    hours = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
    return text[: clock.start()], (hours * 3600 + int(clock[2]) * 60 + float(clock[3] or 0)) / 86400


def _day(text: str, order: str) -> float:
    """NaN if it is no date in this order. A month's name, or a year in front, needs no order."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    match re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)):
        case [year, month, day] if len(year) == 4 and year.isdecimal():
            pass
        case [day, month, year] if len(year) == 4:
            if month not in MONTH_OF and (day in MONTH_OF or order == "mdy"):
                day, month = month, day
        case _:
            return np.nan
    try:
        return (date(int(year), MONTH_OF.get(month) or int(month), int(day)) - EPOCH).days
    except (ValueError, OverflowError):
        return np.nan
