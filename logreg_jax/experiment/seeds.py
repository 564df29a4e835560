"""Points that differ only in their seeds are repeats of one setting."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

Row = dict[str, Any]


class Band(NamedTuple):
    """A measure over seeds. A seed that lacks it leaves NaN, so failures never flatter a mean."""

    mean: Any
    sd: Any
    min: Any
    max: Any

    @classmethod
    def of(cls, repeats: Sequence[np.ndarray | float | None]) -> "Band":
        values = np.array(repeats, float)
        with np.errstate(all="ignore"):  # a diverged trial is a result too
            mean = values.mean(0)
            sd = np.sqrt(((values - mean) ** 2).sum(0) / (len(values) - 1))
        return cls(mean, sd, values.min(0), values.max(0))


def without_seeds(changes: Mapping[str, Any]) -> Row:
    return {key: value for key, value in changes.items() if not key.endswith(".seed")}


def repeats(changes: Iterable[Mapping[str, Any]]) -> list[list[int]]:
    """The points of each setting, by index."""
    groups: dict[str, list[int]] = {}
    for index, some in enumerate(changes):
        groups.setdefault(repr(sorted(without_seeds(some).items())), []).append(index)
    return list(groups.values())


def over_seeds(results: Sequence[Row]) -> list[Row]:
    """The results table with a row for each setting, and a `Band` for each measure."""
    changes = [{key: row[key] for key in takewhile("status".__ne__, row)} for row in results]
    changes = [{key: some[key] for key in some if key != "point"} for some in changes]
    table = []
    for group in repeats(changes):
        rows, given = [results[index] for index in group], {"point", "status", *changes[group[0]]}
        counts = Counter(row["status"] for row in rows)
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        status = tally if len(counts) > 1 else rows[0]["status"]
        measures = [key for key in rows[0] if key not in given]
        bands = {key: Band.of([row.get(key) for row in rows]) for key in measures}
        table.append(
            without_seeds(changes[group[0]]) | {"seeds": len(rows), "status": status} | bands
        )
    return table


def flattened(row: Row) -> Row:
    """With a column for each part of each `Band`."""
    flat: Row = {}
    for key, value in row.items():
        if isinstance(value, Band):
            flat |= {f"{key}.{part}": float(number) for part, number in value._asdict().items()}
        else:
            flat[key] = value
    return flat
