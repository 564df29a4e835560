"""Probabilities and their slopes, averaged over groups of rows, with gradients in θ.

Shapes use g groups, k logits and as many probabilities, p = d + 1 and P = p·k.
"""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.core.families import Binary
from logreg_jax.core.terms import Logistic, Softmax
from logreg_jax.data.files.frames import as_cells
from logreg_jax.data.files.reading import parse
from logreg_jax.data.files.sources import is_table
from logreg_jax.data.formula.dates import read_dates
from logreg_jax.data.formula.expressions import as_numbers
from logreg_jax.data.levels import find_levels, in_order
from logreg_jax.data.spec import Vector
from logreg_jax.data.table import Column, Factor, Label, ReadOptions, Table, as_factor
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.covariance import scores_by_group
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.matrices import dense_rows, is_sparse
from logreg_jax.stats.answers import UNDETERMINED
from logreg_jax.stats.revisiting import Revisit, Revisiting, revisit

MOST_SETTINGS = 10_000

At: TypeAlias = Mapping[str, Label | Sequence[Label] | np.ndarray]


class Mean(NamedTuple):
    value: np.ndarray  # (g, k)
    gradient: np.ndarray  # (g, k, P)
    reason: np.ndarray  # (g,): why there is no number, or ""

    def less(self, other: "Mean") -> "Mean":
        difference = Mean(self.value - other.value, self.gradient - other.gradient, self.reason)
        return difference.unless(other.reason != "", other.reason)

    def per(self, other: "Mean") -> "Mean":
        ratio = self.value / other.value
        gradient = (self.gradient - ratio[..., None] * other.gradient) / other.value[..., None]
        return Mean(ratio, gradient, self.reason)

    def log(self) -> "Mean":
        return Mean(np.log(self.value), self.gradient / self.value[..., None], self.reason)

    def unless(self, groups: ArrayLike, reason: np.ndarray | str) -> "Mean":
        return self._replace(reason=np.where(groups, reason, self.reason))

    def with_errors(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        """The values and their delta-method standard errors: NaN where there is a reason."""
        value = np.where(self.reason[:, None] == "", self.value, np.nan)
        if model.covariance_root is None:
            return value, np.full_like(value, np.nan)
        se = np.linalg.norm(self.gradient @ model.covariance_root.T, axis=-1)
        return value, np.where(np.isnan(value) | (se == 0), np.nan, se)


class _Sigmoid:
    """Probabilities (n, k), and the derivatives (n, k) of one of them with respect to logits."""

    def __init__(self, z: np.ndarray) -> None:
        self._terms = Logistic(z, None)

    @property
    def probability(self) -> np.ndarray:
        return Binary().probabilities(self._terms.z)

    def slope_of(self, c: int) -> np.ndarray:
        return self._terms.variance

    def bend(self, c: int, change: np.ndarray) -> np.ndarray:
        """How the slope moves with a `change` of the logits."""
        return self._terms.variance * self._terms.variance_rate * change


class _Softmax(Softmax):
    def slope_of(self, c: int) -> np.ndarray:
        return self.times(np.eye(self.z.shape[1])[c])

    def bend(self, c: int, change: np.ndarray) -> np.ndarray:
        p = self.probability
        own = change[..., [c]] - (p * change).sum(axis=1, keepdims=True)
        return self.slope_of(c) * own - p[:, [c]] * self.times(change)


class Groups:
    """The rows' groups, and each row's share of its group's weight."""

    def __init__(self, fit: Revisit, over: Vector | None) -> None:
        dataset, self._rows = fit.task.dataset, fit.task.rows
        weights = np.ones(dataset.n) if dataset.weights is None else dataset.weights
        self.names, self._codes = [""], np.zeros(dataset.n, np.int32)
        if over is not None:
            factor, name = _grouping(fit, over), over if isinstance(over, str) else "group"
            totals = np.bincount(factor.codes + 1, weights, len(factor.levels) + 1)[1:]
            factor = factor.without((totals == 0).tolist())
            if not 0 < len(factor.levels) <= MOST_SETTINGS:
                raise InputError(
                    f"over gives {len(factor.levels):,} groups, but must give 1 to "
                    f"{MOST_SETTINGS:,}. Name a column of categories."
                )
            levels = factor.levels if factor.declared else in_order(factor.levels)
            self.names = [f"{name}={level}" for level in levels]
            self._codes = factor.lookup(find_levels(factor, levels), 0)
            weights = weights * (factor.codes >= 0)
        self._shares = weights / np.bincount(self._codes, weights)[self._codes]

    def mean(self, values: AnyArray, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """(g, m), of values (n, m) times a `factor` for each row."""
        shares = self._shares * factor
        if len(self.names) == 1:
            return (values.T @ shares)[None]
        from scipy.sparse import csc_array

        means = csc_array((shares, self._codes, np.arange(len(shares) + 1))) @ values
        return dense_rows(means, slice(None))

    def mean_rows(self, factors: np.ndarray) -> np.ndarray:
        """(g, p, k), of the centred rows times each of their `factors` (n, k)."""
        if len(self.names) == 1:
            rows = self._rows.replace(weights=self._shares, offset=factors)
            return rows.sum(sums.cross_products).astype(float)[None]
        scores, count = factors * self._shares[:, None], len(self.names)
        parts = scores_by_group(self._rows, scores, self._codes, count)
        return np.concatenate(list(parts))[:count].reshape(count, -1, factors.shape[1])


def _grouping(fit: Revisit, over: Vector) -> Factor:
    if isinstance(over, str) and fit.task.dataset.table is None:
        return as_factor(fit.column(_position(fit.model, over)))
    ids = fit.task.dataset.given["ids"]
    return as_factor(
        ids if isinstance(ids, Factor) else parse(as_cells(ids), ReadOptions(), False, True)
    )


def _position(model: Model, name: str) -> int:
    if name not in model.names:
        raise unknown("variable", name, model.names)
    return model.names.index(name)


class Change(NamedTuple):
    """What is added to some columns of X."""

    columns: list[int]
    values: AnyArray  # (n, len(columns))

    def plus(self, other: "Change") -> "Change":
        """A column may then be listed twice."""
        if not (self.columns and other.columns):
            return self if self.columns else other
        parts, columns = [self.values, other.values], self.columns + other.columns
        if not any(map(is_sparse, parts)):
            return Change(columns, np.hstack(parts))
        from scipy.sparse import csr_array, hstack

        return Change(columns, hstack([csr_array(part) for part in parts], "csr"))


class Average:
    """Averages over the rows, with some variables set to the same value in all of them."""

    def __init__(self, fit: Revisit, groups: Groups, setting: dict[str, Label]) -> None:
        self.fit, self.model, self._groups = fit, fit.model, groups
        self.table, self._set = fit.task.dataset.table, Change([], np.zeros((fit.task.rows.n, 0)))
        self._classes = range(self.model.family.outputs)
        for name, value in setting.items():
            self._set = self._set.plus(self._setting(name, value))
        own = [f"{name}={value}" for name, value in setting.items()]
        #: What each group's results are called.
        self.names = [", ".join(filter(None, [*own, group])) for group in groups.names]

    def _setting(self, name: str, value: Label) -> Change:
        design, same = self.model.recipe.design, Factor(np.zeros(1, np.int32), (value,))
        column: Column = same
        if design is not None and name not in design.variables:
            raise unknown("variable", name, design.variables)
        if name in (orders := self.model.recipe.dates):
            read_dates(
                dated := Table({name: same}, 1, range(1)), {name: orders[name]}, pooled=False
            )
            column = dated.columns[name]
        elif design is None or name not in design.text_columns:
            column = as_numbers(same, name).astype(float)
            if not np.isfinite(column).all():
                raise InputError(f"at sets {name} to {value!r}, which is not a finite number.")
        elif (levels := design.variables[name]) and find_levels(same, levels) == [-1]:
            raise unknown(f"level of {name}", value, map(str, levels))
        if design is None or self.table is None:
            j = _position(self.model, name)
            return Change([j], (as_numbers(column, name) - self.fit.column(j))[:, None])
        (terms, columns), before = design.using(name), self.table
        self.table = with_column(before, name, column[np.zeros(before.n, int)])
        return Change(columns, terms.matrix(self.table) - terms.matrix(before))

    def column(self, j: int) -> np.ndarray:
        """A column of X, as it has been set."""
        return self.fit.column(j) + self._set.values @ (np.array(self._set.columns) == j)

    def _added(self, change: Change, parameters: np.ndarray) -> np.ndarray:
        return change.values @ self.model.family.layout.grid(parameters)[1:][change.columns]

    def _response(self, change: Change) -> _Sigmoid | _Softmax:
        z, lean = self.fit.logits
        z = z + self._added(change, self.model.theta) if change.columns else z
        if (direction := self.model.direction) is not None:
            z = self.model.family.limit(z, lean + self._added(change, direction))
        return _Softmax(z) if self.model.family.layout.shape else _Sigmoid(z)

    @cached_property
    def _here(self) -> _Sigmoid | _Softmax:
        return self._response(self._set)

    def _pulled(self, per_logit: np.ndarray, change: Change, whole: bool = True) -> np.ndarray:
        """The mean gradient (g, p, k) in θ, from each row's in its logits: through the `change`,
        and if `whole`, through X too."""
        shape = len(self.names), len(self.model.names) + 1, len(self._classes)
        gradient = self._groups.mean_rows(per_logit) if whole else np.zeros(shape)
        for c in self._classes if change.columns else ():
            means = self._groups.mean(change.values, per_logit[:, c])
            np.add.at(gradient[:, 1:, c].T, change.columns, means.T)
        return gradient

    def _mean(self, value: np.ndarray, gradients: list[np.ndarray], moved: Change | None) -> Mean:
        """With no number where some row, once `moved`, is of a kind that training never showed."""
        gradient = np.stack(gradients, axis=1).reshape(*value.shape, -1)
        mean = Mean(value, gradient, np.full(len(value), ""))
        if (dependences := self.model.dependences) is None or moved is None:
            return mean
        unseen = self.fit.undetermined
        if moved.columns:
            unseen = unseen | dependences.broken_by_adding(moved.values, moved.columns)
        return mean.unless(self.sizes(unseen[:, None])[:, 0] > 0, UNDETERMINED)

    def sizes(self, values: AnyArray) -> np.ndarray:
        """Each group's mean absolute values."""
        return self._groups.mean(abs(values))

    def probability(self, change: Change | None = None) -> Mean:
        change = self._set if change is None else self._set.plus(change)
        response = self._response(change)
        gradients = [self._pulled(response.slope_of(c), change) for c in self._classes]
        return self._mean(self._groups.mean(response.probability), gradients, change)

    def derivative(self, rates: Change, step: float) -> Mean:
        """As the columns change at these `rates`. A typical `step` must stay among known rows."""
        change, values, gradients = self._added(rates, self.model.theta), [], []
        for c in self._classes:
            slope = self._here.slope_of(c)
            values.append(self._groups.mean(slope * change).sum(axis=1))
            gradient = self._pulled(self._here.bend(c, change), self._set)
            gradients.append(gradient + self._pulled(slope, rates, whole=False))
        moved = self._set.plus(Change(rates.columns, rates.values * step))
        return self._mean(np.stack(values, axis=1), gradients, moved)

    def column_derivative(self, j: int) -> Mean:
        """The same for one column, from sums that serve them all."""
        (slopes, bends), moved = self._shared, None
        coef = self.model.family.layout.grid(self.model.theta)[j + 1]
        gradients = bends @ coef
        gradients[:, :, j + 1] += slopes
        if self.model.dependences is not None:
            values = self.fit.column(j)[:, None]
            moved = self._set.plus(Change([j], np.full_like(values, typical_step(values))))
        return self._mean((slopes @ coef).T, list(gradients), moved)

    @cached_property
    def _shared(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean slopes (k, g, k), and their gradients (k, g, p, k, k)."""
        here, units = self._here, np.eye(len(self._classes))
        bends = [[self._pulled(here.bend(c, u), self._set) for u in units] for c in self._classes]
        slopes = [self._groups.mean(here.slope_of(c)) for c in self._classes]
        return np.array(slopes), np.moveaxis(np.array(bends), 1, -1)


def averages(
    model: Model, data: Any, y: Any, at: At | None, over: Vector | None, keywords: Revisiting
) -> Generator[Average, None, None]:
    """One for each combination of the values in `at`."""
    if not isinstance(at := at or {}, Mapping):
        raise InputError("at takes variables and their values, such as {'age': [30, 40]}.")
    values = [dict.fromkeys(np.array(each, object).ravel().tolist()) for each in at.values()]
    if not 0 < (count := math.prod(map(len, values))) <= MOST_SETTINGS:
        raise InputError(f"at gives {count:,} settings, but must give 1 to {MOST_SETTINGS:,}.")
    if isinstance(over, list | tuple) and len(over) < 5 and {*map(type, over)} == {str}:
        raise InputError("over takes one column's name, or a label for each row. Combine columns.")
    of_array = isinstance(over, str) and over in model.names and not is_table(data)
    if over is not None and not of_array:
        keywords = keywords | {"ids": over}  # ids are read beside the rows, and drop none
    with revisit(model, data, y, keywords, training=False) as fit:
        processes.require_alone("Averages over the rows")
        groups = Groups(fit, over)
        for setting in product(*values):
            yield Average(fit, groups, dict(zip(at, setting, strict=True)))


def with_column(table: Table, name: str, column: Column) -> Table:
    return replace(table, columns=table.columns | {name: column})


def typical_step(values: np.ndarray) -> float:
    return float(np.ptp(values) or abs(values).max() or 1)
