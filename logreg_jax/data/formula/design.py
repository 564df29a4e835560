"""A fitted formula: plain data that turns a table into the same columns every time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise, product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from logreg_jax.data.files.cells import ALWAYS_MISSING
from logreg_jax.data.formula.expressions import Expression, as_numbers
from logreg_jax.data.formula.parsing import Term
from logreg_jax.data.levels import Spelling, find_levels, learn_levels, unseen_as_missing
from logreg_jax.data.table import Factor, Label, Table, as_factor
from logreg_jax.errors import InputError, listing
from logreg_jax.runtime import processes
from logreg_jax.runtime.spool import allocate

MOST_COLUMNS = 1_000_000
ROWS_AT_ONCE = 1 << 18

Filled = tuple[int | np.ndarray, bool | np.ndarray]  # for each row, which column and with what


@dataclass(frozen=True)
class Part:
    """One factor of a term: numbers, or with `levels`, indicators."""

    expression: Expression
    constants: tuple[float, ...] = ()  # such as means and knots
    levels: tuple[Label, ...] | None = None
    has_reference: bool = False  # the first level gets no column

    @property
    def width(self) -> int:
        return self.filled if self.levels is None else len(self.levels) - self.has_reference

    @property
    def filled(self) -> int:
        """How many of its columns one row can fill."""
        return basis.width if (basis := self.expression.basis) else 1

    @property
    def names(self) -> list[str]:
        text, prefix = self.expression.text, "T." if self.has_reference else ""
        if self.expression.basis:
            return [f"{text}[{j + 1}]" for j in range(self.width)]
        if self.levels is None:
            return [text]
        return [f"{text}[{prefix}{level}]" for level in self.levels[self.has_reference :]]

    @property
    def spelling(self) -> Spelling:
        return self.expression.spelling(self.expression.tree)

    def column(self, table: Table) -> Any:
        """The part's numbers, or its factor with the table's own levels."""
        value = self.expression.evaluate(table, list(self.constants))
        return as_numbers(value, self.expression.text) if self.levels is None else as_factor(value)

    def cells(self, table: Table, unseen_as_reference: bool) -> list[Filled]:
        value, text = self.column(table), self.expression.text
        if self.levels is None:
            value = value.reshape(table.n, self.width)
            if not np.isfinite(value).all():
                row, j = np.argwhere(~np.isfinite(value))[0]
                raise InputError(f"{text} is {value[row, j].real} in row {table.row_numbers[row]}.")
            return list(enumerate(value.T))
        codes = value.lookup(find_levels(value, self.levels, self.spelling), -1)
        if not unseen_as_reference and codes.min(initial=0) < 0:
            row = int(np.argmin(codes))
            level = value.levels[value.codes[row]] if value.codes[row] >= 0 else np.nan
            raise InputError(
                f"Column {text!r} has the level {level!r} in row {table.row_numbers[row]}, which "
                f"the model was not trained on. It knows {listing(self.levels)}. "
                "Declare it with --missing. predict also takes --unseen empty or reference."
            )
        if not self.has_reference:
            return [(np.maximum(codes, 0, out=codes), True)]
        codes -= 1
        filled = codes >= 0
        return [(np.maximum(codes, 0, out=codes), filled)]


@dataclass(frozen=True)
class Design:
    terms: tuple[tuple[Part, ...], ...]

    @classmethod
    def learn(cls, terms: list[Term], intercept: bool, table: Table, whole: Table) -> "Design":
        """A factor loses its first level where the term without it is already in the model.

        `whole` also has the incomplete rows, which R counts when it places knots.
        """
        expressions = dict.fromkeys(chain.from_iterable(terms))
        learned = {e: _learn_part(e, _known(e, whole) if e.basis else table) for e in expressions}
        spanned: set[frozenset[Expression]] = {frozenset()} if intercept else set()
        fitted = []
        for term in terms:
            parts = []
            for expression in term:
                part, rest = learned[expression], frozenset(term) - {expression}
                reduced = rest in spanned and len(part.levels or ()) > 1
                parts.append(Part(expression, part.constants, part.levels, reduced))
            spanned.add(frozenset(term))
            spanned.add(frozenset(p.expression for p in parts if p.levels is None))
            fitted.append(tuple(parts))
        design = cls(tuple(fitted))
        if design.width > MOST_COLUMNS:
            widest = max(design.spans, key=lambda name: len(design.spans[name]))
            raise InputError(
                f"The formula gives {design.width:,} columns, over the limit of {MOST_COLUMNS:,}. "
                f"The widest term is {widest}."
            )
        return design

    @cached_property
    def _widths(self) -> list[int]:
        return [math.prod(part.width for part in term) for term in self.terms]

    @cached_property
    def spans(self) -> dict[str, range]:
        """Each term's name and its columns."""
        names = (":".join(part.expression.text for part in term) for term in self.terms)
        edges = pairwise(accumulate(self._widths, initial=0))
        return {name: range(*span) for name, span in zip(names, edges, strict=True)}

    @property
    def width(self) -> int:
        return sum(self._widths)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Within a term the first factor varies fastest, as in R."""
        combinations = (product(*(part.names for part in term[::-1])) for term in self.terms)
        return tuple(":".join(names[::-1]) for term in combinations for names in term)

    @cached_property
    def parts(self) -> list[Part]:
        return [part for term in self.terms for part in term]

    @cached_property
    def variables(self) -> dict[str, tuple[Label, ...] | None]:
        """The table's columns that are used, with the levels of those that are factors."""
        variables: dict[str, tuple[Label, ...] | None] = {}
        for part in self.parts:
            tree = part.expression.tree
            direct = tree[0] == "column" or (tree[0] == "C" and tree[1][0] == "column")
            for name in part.expression.columns:
                variables[name] = variables.get(name) or (part.levels if direct else None)
        return variables

    @cached_property
    def text_columns(self) -> set[str]:
        compared = {name for part in self.parts for name in part.expression.text_columns}
        return compared | {name for name, levels in self.variables.items() if levels}

    @cached_property
    def is_plain(self) -> bool:
        """Whether the terms are just columns of numbers."""
        return all(
            len(t) == 1 and not t[0].levels and not t[0].expression.computed for t in self.terms
        )

    @property
    def standardises(self) -> bool:
        return any(part.expression.standardises for part in self.parts)

    def roundings(self, table: Table) -> np.ndarray:
        """Each column's relative rounding, that of the narrowest floats that enter it: (width,)."""
        of_column = {
            name: float(np.finfo(column.dtype).eps)
            for name, column in table.columns.items()
            if not isinstance(column, Factor) and column.dtype.kind == "f"
        }

        def rounding(term: tuple[Part, ...]) -> float:
            names = [n for part in term if part.levels is None for n in part.expression.columns]
            return max([np.finfo(float).eps, *(of_column.get(name, 0.0) for name in names)])

        return np.repeat([rounding(term) for term in self.terms], np.array(self._widths, int))

    def blank_unknown(self, table: Table, only_doubtful: bool) -> Table:
        """In new rows "NA" is missing unless it was a level, as any unseen level may be."""
        for name, levels in self.variables.items():
            column, part = table.columns[name], self._part_of[name]
            if not (part.expression.exact or isinstance(column, Factor)) and column.itemsize < 8:
                column = column.astype(float)
            if levels is not None:
                column = unseen_as_missing(as_factor(column), levels, only_doubtful, part.spelling)
            elif isinstance(column, Factor) and name not in self.text_columns:
                column = as_numbers(column, name)
            elif isinstance(column, Factor) and not (part.expression.exact or column.declared):
                column = column.without([str(v).lower() in ALWAYS_MISSING for v in column.levels])
            table.columns[name] = column
        return table

    @cached_property
    def _part_of(self) -> dict[str, Part]:
        """A part that uses each variable: one with levels, if there is any."""
        parts = sorted(self.parts, key=lambda part: part.levels is not None)
        return {name: part for part in parts for name in part.expression.columns}

    def using(self, name: str) -> tuple["Design", list[int]]:
        """The terms that a variable enters, and their columns."""
        spans = zip(self.terms, self.spans.values(), strict=True)
        using = [(t, span) for t, span in spans if any(name in p.expression.columns for p in t)]
        return Design(tuple(t for t, _ in using)), [j for _, span in using for j in span]

    def require_plain(self) -> None:
        if not self.is_plain:
            raise InputError(
                "The model has factors or computed terms, so it needs a table, not an array."
            )

    def matrix(self, table: Table, unseen_as_reference: bool = False) -> Any:
        """(n, width) for complete rows. Sparse where it is large and mostly zeros."""
        n, count = table.n, sum(math.prod(part.filled for part in term) for term in self.terms)
        mostly_zeros = self.width > max(32, 4 * count)
        sparse = mostly_zeros and processes.total(table.n) * self.width > 1 << 19
        if not sparse and (view := self._view(table)) is not None:
            return view
        numbers = [column for column in table.columns.values() if not isinstance(column, Factor)]
        kind = np.complex128 if any(map(np.iscomplexobj, numbers)) else np.float64
        flat = allocate((n * (count if sparse else self.width),), kind)
        values = flat.reshape(n, count) if sparse else flat.reshape(self.width, n).T
        index_type = np.int32 if n * count < 2**31 else np.int64
        positions = allocate((n, count if sparse else 0), index_type)
        for start in range(0, n, ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            some = table[rows]
            for slot, (position, value) in enumerate(self._cells(some, unseen_as_reference)):
                if sparse:
                    positions[rows, slot], values[rows, slot] = position, value
                elif isinstance(position, int):
                    values[rows, position] = value
                else:
                    flat[position * n + np.arange(start, start + some.n)] = value
        if not sparse:
            return values
        from scipy.sparse import csr_array

        starts = np.arange(n + 1, dtype=index_type) * count
        return csr_array((values.ravel(), positions.ravel(), starts), shape=(n, self.width))

    def _cells(self, table: Table, unseen_as_reference: bool) -> Iterator[Filled]:
        first = 0
        for term, width in zip(self.terms, self._widths, strict=True):
            for position, value in _term_cells(term, table, unseen_as_reference):
                yield first if width == 1 else first + position, value
            first += width

    def _view(self, table: Table) -> np.ndarray | None:
        """A data frame's own block of numbers, if the design is just its columns in order."""
        if not self.is_plain or len(self.terms) < 2 or table.n < 10_000:
            return None
        columns: list[Any] = [table.columns[part.expression.text] for part in self.parts]
        if any(isinstance(column, Factor) for column in columns):
            return None
        owners = {(id(_owner(column)), column.dtype, column.strides) for column in columns}
        gaps = set(np.diff([column.ctypes.data for column in columns]).tolist())
        if len(owners) > 1 or len(gaps) > 1:
            return None
        strides = (*columns[0].strides, gaps.pop())
        return as_strided(columns[0], (table.n, self.width), strides, writeable=False)


def _owner(array: np.ndarray) -> np.ndarray:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


def _known(expression: Expression, table: Table) -> Table:
    """The rows that have all of an expression's columns."""
    own = replace(table, columns={name: table.columns[name] for name in expression.columns})
    return own if (complete := own.complete()).all() else own[np.flatnonzero(complete)]


def _learn_part(expression: Expression, table: Table) -> Part:
    constants: list[float] = []
    value = expression.evaluate(table, constants, learn=True)
    if any(processes.gather(isinstance(value, Factor))):
        levels = learn_levels(as_factor(value), expression.text, expression.computed, table.notes)
        if expression.reference:
            levels = expression.reference.first(levels, expression.text)
        return Part(expression, tuple(constants), levels)
    return Part(expression, tuple(constants))


def _term_cells(term: tuple[Part, ...], table: Table, unseen_as_reference: bool) -> list[Filled]:
    """A factor fills at most one of its columns in each row, and a spline all of them."""
    cells, width = term[0].cells(table, unseen_as_reference), term[0].width
    for part in term[1:]:
        cells = [
            (position + width * at, np.asarray(value, np.result_type(value, float)) * factor)
            for at, factor in part.cells(table, unseen_as_reference)
            for position, value in cells
        ]
        width *= part.width
    return cells
