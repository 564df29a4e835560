"""Cleaned columns: numbers with NaN for missing, or factors."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from logreg_jax.errors import InputError, unknown

Label: TypeAlias = str | bool | int | float
Labels: TypeAlias = tuple[Label, ...]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table, where the file alone cannot say."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    skip_footer: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # further spellings of a missing value

    def __post_init__(self) -> None:
        lone = isinstance(self.missing, str | int | float)
        markers = [self.missing] if lone else self.missing or ()
        object.__setattr__(self, "missing", tuple(map(str, markers)))
        if min(self.skip_rows or 0, self.skip_footer or 0) < 0:
            raise InputError("skip_rows and skip_footer cannot be negative.")
        if self.decimal is None and self.thousands == ".":
            object.__setattr__(self, "decimal", ",")
        if self.decimal is not None and self.decimal == self.thousands:
            raise InputError("The decimal mark and the separator of thousands must differ.")


@dataclass(frozen=True)
class Factor:
    codes: np.ndarray  # positions in `levels`, or −1 for missing
    levels: tuple[Label, ...]
    declared: bool = False  # the user set these categories and their order
    values: tuple[Label, ...] = ()  # the number behind each level, where levels are value labels

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Factor":
        return Factor(self.codes[rows], self.levels, self.declared, self.values)

    def lookup(self, per_level: Any, missing: Any) -> np.ndarray:
        """One value for each row, from one for each level."""
        return np.array([*per_level, missing]).take(self.codes)

    def without(self, gone: list[bool]) -> "Factor":
        """With the marked levels turned into missing values."""
        if not any(gone):
            return self
        kept = ~np.array(gone, bool)
        codes = self.lookup(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)
        levels, values = (tuple(compress(each, kept)) for each in (self.levels, self.values))
        return Factor(codes, levels, self.declared, values)

    def counts(self) -> np.ndarray:
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=len(self.levels) + 1)[1:]


Column: TypeAlias = np.ndarray | Factor


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    n: int
    # What messages call each row: counted from 1 in a file, and from 0 in a data frame.
    row_numbers: range | np.ndarray
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, rows: slice | np.ndarray) -> "Table":
        """The rows in a slice, or at some positions."""
        numbers: Any = self.row_numbers
        if isinstance(numbers, range) and not isinstance(rows, slice):
            numbers = numbers.start + rows
        else:
            numbers = numbers[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(columns, len(numbers), numbers, self.notes)

    def complete(self) -> np.ndarray:
        """Which rows have no missing value: (n,)."""
        complete = np.ones(self.n, bool)
        for column in self.columns.values():
            complete &= ~is_missing(column)
        return complete


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def plain_number(value: float) -> int | float:
    """A whole number as an int, so that the label 1 is not shown as 1.0."""
    return int(value) if float(value).is_integer() else float(value)


def as_factor(column: Column) -> Factor:
    if isinstance(column, Factor):
        return column
    values, codes = np.unique(column, return_inverse=True)
    values = values[~np.isnan(values)]
    if values.dtype in (np.float16, np.float32):  # 0.1, not 0.10000000149011612
        values = np.where(values == np.rint(values), values, values.astype(str).astype(float))
    levels = tuple(map(plain_number, values.tolist()))
    return Factor(np.where(codes < len(levels), codes, -1).astype(np.int32), levels)


def spaced(name: object) -> str:
    """A name or label without regard to spacing or how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split())


def folded(name: object) -> str:
    """Without regard to letter case either."""
    return spaced(name).casefold()


class Header:
    """Finds columns by name: exactly if possible, or else in another letter case."""

    def __init__(
        self,
        names: Sequence[str],
        pandas: dict | None = None,
        hint: str = "",
        embeddings: Mapping[int, range] | None = None,
    ) -> None:
        """`pandas` is what a frame wrote into an Arrow schema, so that it reads as it did."""
        self.names, self._pandas = names, pandas
        # For the position of each column of lists, the positions of its entries.
        self.embeddings = embeddings or {}
        stored = pandas or {}
        # These label the rows, so they are used only when named.
        self.index = {name for name in stored.get("index_columns", ()) if isinstance(name, str)}
        self.categorical = {
            column.get("field_name")
            for column in stored.get("columns", ())
            if column.get("pandas_type") == "categorical"
        }
        self._hint = hint  # where else an unknown column may be
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._exact.setdefault(name, []).append(position)
            self._folded.setdefault(folded(name), []).append(position)

    def with_columns(self, names: Collection[str]) -> "Header":
        """Those that it lacks come last."""
        new = [name for name in names if name not in self]
        if not new:
            return self
        return Header([*self.names, *new], self._pandas, self._hint, self.embeddings)

    def with_entries(self, widths: Mapping[int, int]) -> "Header":
        """With the columns `e[0]`, `e[1]`, ... for the embedding at each of these positions."""
        names, embeddings = list(self.names), {}
        for position, width in widths.items():
            if width:
                embeddings[position] = range(len(names), len(names) + width)
                names += [f"{names[position]}[{j}]" for j in range(width)]
        return Header(names, self._pandas, self._hint, embeddings) if embeddings else self

    def entries(self, name: str) -> list[str]:
        """The columns that a name stands for: itself, unless it is an embedding."""
        span = self.embeddings.get(self.position(name))
        return [name] if span is None else [self.names[at] for at in span]

    def embeddings_among(self, positions: list[int]) -> dict[int, range]:
        """Those whose entries are wanted. A model that wants only some has another width."""
        wanted, used = set(positions), {}
        for position, span in self.embeddings.items():
            if count := len(wanted.intersection(span)):
                used[position] = span
                if count < len(span):
                    raise self._other_width(position, str(count))
        return used

    def _other_width(self, position: int, expected: str) -> InputError:
        return InputError(
            f"Column {self.names[position]!r} has {len(self.embeddings[position])} numbers in each "
            f"row, but the model needs {expected}. An embedding is used whole."
        )

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._folded

    def position(self, name: str) -> int:
        found = self._exact.get(name) or self._folded.get(folded(name))
        if not found:
            for position in self.embeddings:
                if name.startswith(f"{self.names[position]}["):
                    raise self._other_width(position, "more")
            raise InputError(f"{unknown('column', name, filter(None, self.names))}{self._hint}")
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {name!r}. Rename all but one.")
        return found[0]
