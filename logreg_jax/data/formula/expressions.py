"""The arithmetic allowed inside a formula. It is interpreted here, and never given to `eval`."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from logreg_jax.data.files.cells import DOUBTFUL, number_or_none
from logreg_jax.data.formula import dates
from logreg_jax.data.formula.bases import Basis
from logreg_jax.data.formula.categories import Reference
from logreg_jax.data.formula.syntax import (
    COMPARISONS,
    ELEMENTWISE,
    LOGIC,
    OPERATORS,
    Node,
    parse,
    walk,
)
from logreg_jax.data.levels import Spelling, level_counts, merge_spellings, note_doubtful, spelling
from logreg_jax.data.table import Column, Factor, Table, as_factor, folded, spaced
from logreg_jax.errors import InputError, unknown
from logreg_jax.runtime import processes


@dataclass(frozen=True)
class Expression:
    """A column's name, or if `computed`, arithmetic on columns."""

    text: str
    computed: bool = False
    # False in version 1 files, whose models ignore all letter case and widen float32 to compare it.
    exact: bool = field(default=False, compare=False)

    @cached_property
    def tree(self) -> Node:
        return parse(self.text) if self.computed else ("column", self.text)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(node[1] for node in walk(self.tree) if node[0] == "column"))

    @cached_property
    def text_columns(self) -> list[str]:
        """Those to be read as they are written, even if they look like numbers."""
        wrapped = [node[1] for node in walk(self.tree) if node[0] in ("C", *dates.FUNCTIONS)]
        for node in walk(self.tree):
            if node[0] in COMPARISONS and any(side[0] == "text" for side in node[1:]):
                wrapped += node[1:]
        return [node[1] for node in wrapped if node[0] == "column"]

    @property
    def words(self) -> list[str]:
        """The text that columns are compared with."""
        return [node[1] for node in walk(self.tree) if node[0] == "text"]

    @property
    def basis(self) -> Basis | None:
        """The spline or polynomial that gives it several columns."""
        return self.tree[-1] if isinstance(self.tree[-1], Basis) else None

    @property
    def reference(self) -> Reference | None:
        return self.tree[-1] if isinstance(self.tree[-1], Reference) else None

    @property
    def is_curved(self) -> bool:
        """Whether it takes a power, or a function such as the logarithm."""
        curves = {ast.Pow, *ELEMENTWISE} - {"I"}
        return self.basis is not None or any(node[0] in curves for node in walk(self.tree))

    @property
    def standardises(self) -> bool:
        return any(node[0] in ("center", "scale") for node in walk(self.tree))

    @property
    def constants(self) -> int:
        """How many numbers it learns from the training rows, such as means and knots."""
        knots = self.basis.constants if self.basis else 0
        return knots + sum({"center": 1, "scale": 2}.get(node[0], 0) for node in walk(self.tree))

    def spelling(self, node: Node) -> Spelling:
        """How the text in `node` is matched."""
        if not self.exact:
            return folded
        return spaced if node[0] == "C" else spelling

    def evaluate(self, table: Table, learned: list[float], learn: bool = False) -> Column:
        """The value in each row. With `learn`, the constants are appended to `learned`."""
        if not self.computed:
            return table.columns[self.text]
        with np.errstate(all="ignore"):  # the design names the row of any result that is not finite
            evaluation = _Evaluation(self, table, learned, learn)
            return evaluation.expanded(self.basis) if self.basis else evaluation.column(self.tree)


def date_orders(expressions: Iterable[Expression], known: Mapping[str, str]) -> dict[str, str]:
    """The columns of dates, each with "dmy" or "mdy" if that is stated or `known`."""
    orders: dict[str, str] = {}
    for node in (node for each in expressions if each.computed for node in walk(each.tree)):
        if node[0] in dates.FUNCTIONS:
            name = node[1][1]
            orders[name] = orders.get(name) or node[2] or known.get(name, "")
    return orders


@dataclass
class _Evaluation:
    expression: Expression
    table: Table
    learned: list[float]
    learn: bool
    used: int = 0

    def of(self, node: Node) -> Any:
        kind, first = node[:2]
        if kind == "column":
            return self.table.columns[first]
        if kind == "number":
            return np.float64(first)
        if kind == "C":
            value = self.column(first)
            return as_factor(value if isinstance(value, Factor) else value.real)
        if kind in dates.FUNCTIONS:
            return dates.date_part(kind, self.numbers(first))
        if kind == "cut":
            x = np.broadcast_to(self.numbers(first).real, self.table.n)
            return node[2].factor(x.astype(self._precision(node)), self.expression.text, self.table)
        if kind in COMPARISONS and node[2][0] == "text":
            return COMPARISONS[kind](self._matches(first, node[2][1]), True) * 1.0
        operands = [self.numbers(operand) for operand in node[1:]]
        if kind in COMPARISONS:
            precision = self._precision(node)
            return COMPARISONS[kind](*(side.real.astype(precision) for side in operands)) * 1.0
        if kind in LOGIC:
            return LOGIC[kind](np.broadcast_arrays(*(side.real for side in operands)), axis=0) * 1.0
        if kind in ("center", "scale"):
            return self._standardised(np.broadcast_to(operands[0], self.table.n), kind == "scale")
        return (OPERATORS.get(kind) or ELEMENTWISE[kind])(*operands)

    def expanded(self, basis: Basis) -> np.ndarray:
        """(n, width), or no rows while learning, which needs none."""
        x = np.broadcast_to(self.numbers(self.expression.tree[1]), self.table.n)
        if self.learn:
            self.learned += basis.learn(x, self.expression.text, self.table.notes)
            return np.empty((0, basis.width))
        return basis.columns(x, self.learned[self.used :])

    def column(self, node: Node) -> Column:
        value = self.of(node)
        return value if isinstance(value, Factor) else np.broadcast_to(value, self.table.n)

    def numbers(self, node: Node) -> Any:
        value = as_numbers(self.of(node), str(walk(node)[-1][1]))
        return value.astype(np.promote_types(value.dtype, np.float64), copy=False)

    def _matches(self, node: Node, word: str) -> np.ndarray:
        factor, spell = self.of(("C", node)), self.expression.spelling(node)
        equal = factor.lookup([spell(level) == spell(word) for level in factor.levels], False)
        if self.learn:
            counts, name = level_counts(factor), str(walk(node)[-1][1])
            matched = Counter({v: n for v, n in counts.items() if spell(v) == spell(word)})
            if not matched:
                raise unknown("level", word, map(str, counts))
            merge_spellings(matched, name, self.table.notes)
            if folded(word) not in DOUBTFUL:
                note_doubtful(counts, name, self.table.notes)
        return equal

    def _precision(self, node: Node) -> np.dtype:
        """That of the columns, as in NumPy: a float32's 0.1 is not above 0.1."""
        columns = [self.table.columns[n[1]] for n in walk(node) if n[0] == "column"]
        kinds = [c.dtype for c in columns if not isinstance(c, Factor) and c.dtype.kind == "f"]
        return np.result_type(*kinds) if 0 < len(kinds) == len(columns) else np.dtype(float)

    def _standardised(self, x: np.ndarray, scaled: bool) -> np.ndarray:
        if self.learn:
            n = processes.total(len(x))
            mean = processes.total(x.sum()) / n
            deviation = np.sqrt(processes.total(((x - mean) ** 2).sum()) / max(n - 1, 1))
            self.learned += [float(mean), float(deviation) or 1.0][: 1 + scaled]
        mean, *deviation = self.learned[self.used : self.used + 1 + scaled]
        self.used += 1 + scaled
        return (x - mean) / (deviation[0] if scaled else 1)


def as_numbers(column: Column, name: str) -> np.ndarray:
    """A factor will do if its levels are numbers or truth values, or label numbers."""
    if not isinstance(column, Factor):
        return column
    if column.values:
        return column.lookup(column.values, np.nan)
    words = {"true": 1.0, "false": 0.0} | dict.fromkeys(DOUBTFUL, np.nan)
    values = [words.get(str(level).lower(), number_or_none(level)) for level in column.levels]
    if None in values:
        word = column.levels[values.index(None)]
        raise InputError(f"Column {name!r} must hold numbers here, but it has the text {word!r}.")
    return column.lookup(values, np.nan)
