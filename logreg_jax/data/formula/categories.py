"""What `cut` and `C` do to a column's categories."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from logreg_jax.data.levels import find_levels, in_order, level_counts
from logreg_jax.data.table import Factor, Label, Labels, Table, spaced
from logreg_jax.errors import InputError, listing


@dataclass(frozen=True)
class Bins:
    edges: tuple[float, ...]
    right: bool  # an interval holds its upper edge, as in R and pandas

    def factor(self, x: np.ndarray, name: str, table: Table) -> Factor:
        """A value in no interval is refused, since R's way of dropping its row is easily missed."""
        edges = np.array(self.edges, x.dtype)  # a float32's 0.1 is not above 0.1
        codes = np.searchsorted(edges, x, "left" if self.right else "right") - 1
        if (outside := (codes < 0) | (codes >= len(edges) - 1)).any():
            row = outside.argmax()
            raise InputError(
                f"{name} has no interval for {x[row]:g} in row {table.row_numbers[row]}. "
                "Widen the outer edges, which may be -inf and inf."
            )
        shape = "({:.15g},{:.15g}]" if self.right else "[{:.15g},{:.15g})"
        levels = tuple(shape.format(*pair) for pair in pairwise(self.edges))
        return Factor(codes.astype(np.int32), levels, declared=True)


@dataclass(frozen=True)
class Reference:
    level: Label

    def first(self, levels: Labels, name: str) -> Labels:
        """The levels, with this one moved to the front."""
        [at] = find_levels(Factor(np.zeros(0, int), (self.level,)), levels, spaced)
        if at < 0:
            raise InputError(f"{name}: {self.level!r} is not among the levels, {listing(levels)}.")
        return levels[at], *levels[:at], *levels[at + 1 :]

    def declared(self, outcome: Factor, name: str) -> Factor:
        """An outcome with this as its first class: the base, or the one that is not the event."""
        present = tuple(level_counts(outcome))
        levels = self.first(present if outcome.declared else in_order(present), name)
        codes = outcome.lookup(find_levels(outcome, levels, spaced), -1)
        return Factor(codes.astype(np.int32), levels, declared=True)


def bins(breaks: list[float], right: bool = True) -> Bins:
    edges = np.array(breaks, float)
    if edges.ndim != 1 or len(edges) < 3 or not (edges[:-1] < edges[1:]).all():
        raise ValueError("the edges must be a rising list of three or more numbers")
    return Bins(tuple(edges.tolist()), bool(right))


def reference(reference: Label | None = None) -> Reference | None:
    if isinstance(reference, list):
        raise ValueError("the reference is one level")
    return None if reference is None else Reference(reference)
