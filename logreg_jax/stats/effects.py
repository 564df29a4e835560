"""Average predictions and marginal effects, with delta-method standard errors."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from logreg_jax.core.families import Binary
from logreg_jax.data.formula.design import Design, Part
from logreg_jax.data.formula.expressions import Expression, as_numbers
from logreg_jax.data.spec import Vector
from logreg_jax.data.table import Factor, Label, Table
from logreg_jax.errors import unknown
from logreg_jax.model.coefficients import quantile
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Results, number, p_value
from logreg_jax.stats.answers import INFINITE, UNDETERMINED, Answers, four_digits
from logreg_jax.stats.averages import (
    At,
    Average,
    Change,
    Mean,
    averages,
    typical_step,
    with_column,
)
from logreg_jax.stats.revisiting import Revisiting, is_indicator

COMPLEX_STEP = 1e-30
SCALES = {
    "difference": "Average marginal effects",
    "ratio": "Ratios of average probabilities (se is that of the logarithm)",
}

Found = Iterator[tuple[str, Mean, str]]  # each effect's name, size and kind


class Effect(NamedTuple):
    """A difference or ratio of mean probabilities, with its Wald test and interval."""

    effect: float
    se: float  # for a ratio, of its logarithm
    z: float
    p: float
    low: float
    high: float
    kind: str  # "derivative" or "contrast"
    reason: str | None  # why there is no number

    def cells(self) -> list[str]:
        effect, se, _, _, low, high = four_digits(*self[:6])
        z, p = number(self.z, 2), p_value(self.p)
        return [effect, se, z, p, low, high, self.kind, self.reason or ""]


class Margin(NamedTuple):
    probability: float
    se: float
    low: float
    high: float
    reason: str | None

    def cells(self) -> list[str]:
        return [*four_digits(*self[:4]), self.reason or ""]


class Margins(Answers[Margin]):
    """Mean probabilities by name, and as arrays: (settings,), or (settings, classes)."""

    probability: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray
    reason: np.ndarray


def margins(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    at: At | None = None,
    over: Vector | None = None,
    level: float = 0.95,
    **keywords: Unpack[Revisiting],
) -> Margins:
    """The mean predicted probability of the rows, with an interval made on the log-odds scale.

    `at` sets variables in every row, to each combination of the values given. `over`, a column or
    a vector, averages within each of its groups.
    """
    reach, rows = quantile(level, model.df_tests), {}
    with closing(averages(model, data, y, at, over, keywords)) as each:
        for average in each:
            p, se = (mean := average.probability()).with_errors(model)
            with np.errstate(all="ignore"):  # a separated fit's zeros and ones
                z, margin = np.log(p) - np.log1p(-p), reach * se / (p * (1 - p))
            table = [p, se, *map(Binary().probabilities, (z - margin, z + margin))]
            for name, numbers, reason in _listed(model, average.names, table, mean):
                rows[name] = Margin._make([*numbers, reason])
    shape = (-1, *model.family.layout.shape)
    return Margins(_titled("Average predicted probabilities", model), rows, shape)


def marginal_effects(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    at: At | None = None,
    over: Vector | None = None,
    scale: str = "difference",
    by: str = "variable",
    discrete: bool | None = None,
    level: float = 0.95,
    **keywords: Unpack[Revisiting],
) -> Results[Effect]:
    """The mean change in probability over the rows, per unit of each variable, by name.

    A variable acts through all its terms, so x with x² is one effect, and a factor gives each level
    against its first. A step such as I(x > 3) gives its own contrast. `by="column"` treats each
    column of the design as a variable of its own. `discrete` takes a variable of zeros and ones
    from 0 to 1, in place of its derivative; by default it does unless `by="column"`.
    `scale="ratio"` gives risk ratios. `at` and `over` are those of `margins`.
    """
    if by not in ("variable", "column"):
        raise unknown("value of by", by, ("variable", "column"))
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    discrete, ratio = by == "variable" if discrete is None else discrete, scale == "ratio"
    rows = {}
    with closing(averages(model, data, y, at, over, keywords)) as each:
        for average in each:
            for variable, mean, kind in _Effects(average, discrete, ratio).all(by):
                wald = model.inferred((), *mean.with_errors(model), level)
                effect, low, high = wald[7:] if ratio else (wald.estimate, wald.low, wald.high)
                table = [effect, wald.se, wald.z, wald.p, low, high]
                names = [f"{variable} | {own}" if own else variable for own in average.names]
                for name, numbers, reason in _listed(model, names, table, mean):
                    rows[name] = Effect._make([*numbers, kind, reason])
    return Results(_titled(SCALES[scale], model), rows)


def _titled(title: str, model: Model) -> str:
    return f"{title}, with Laplace intervals" if model.method.covariance == "laplace" else title


def _listed(
    model: Model, names: list[str], table: list[np.ndarray], mean: Mean
) -> Iterator[tuple[str, list[float], str | None]]:
    """A row for each group and class."""
    prefixes = [f"{label}: " for label in model.classes] if model.positive is None else [""]
    for name, group, reason in zip(names, np.stack(table, -1), mean.reason.tolist(), strict=True):
        for prefix, numbers in zip(prefixes, group.tolist(), strict=True):
            yield prefix + (name or "all rows"), numbers, reason or None


class _Effects:
    """Differences of mean probabilities, or with `ratio`, of their logarithms."""

    def __init__(self, average: Average, discrete: bool, ratio: bool) -> None:
        self._average, self._model, self._discrete = average, average.model, discrete
        self._base = average.probability() if ratio else None

    def all(self, by: str) -> Found:
        design, table = self._model.recipe.design, self._average.table
        if by == "column" or design is None or table is None or design.is_plain:
            for j in range(len(self._model.names)):
                yield self._of_column(j)
        else:
            for name in design.variables:
                yield from self._of_variable(design, table, name)

    def _slope(self, mean: Mean) -> Mean:
        with np.errstate(all="ignore"):
            return mean if self._base is None else _finite(mean.per(self._base))

    def _contrast(self, mean: Mean, first: Mean) -> Mean:
        with np.errstate(all="ignore"):
            return mean.less(first) if self._base is None else _finite(mean.log().less(first.log()))

    def _of_column(self, j: int) -> tuple[str, Mean, str]:
        model, average, name = self._model, self._average, self._model.names[j]
        if self._discrete and average.fit.is_indicator(j):
            values = average.column(j)[:, None]
            one, zero = (average.probability(Change([j], to - values)) for to in (1, 0))
            return name, self._contrast(one, zero), "contrast"
        mean = self._slope(average.column_derivative(j))
        reason = UNDETERMINED if name in model.aliased else INFINITE
        return name, mean.unless(not np.isfinite(model.coef[j]).all(), reason), "derivative"

    def _of_variable(self, design: Design, table: Table, name: str) -> Found:
        terms, columns = design.using(name)
        if terms.is_plain:
            yield self._of_column(columns[0])
            return
        observed = self._average.fit.task.dataset.table or table
        column, levels = observed.columns[name], design.variables[name]
        if levels is None and isinstance(column, Factor) and name in design.text_columns:
            levels = tuple(sorted(column.levels, key=str))
        if levels is not None or (self._discrete and is_indicator(as_numbers(column, name))):
            yield from self._contrasts(terms, columns, table, name, levels)
            return
        observed, table = (
            with_column(t, name, as_numbers(t.columns[name], name)) for t in (observed, table)
        )
        steps = {part.expression: part for part in terms.parts if _is_step(part, observed, name)}
        if any(name in p.expression.columns and p.expression not in steps for p in terms.parts):
            step = typical_step(as_numbers(column, name))
            yield name, self._derivative(terms, columns, table, name, step), "derivative"
        for part in steps.values():
            text = part.expression.text
            stepped = with_column(table, text, part.column(table))
            yield from self._contrasts(_as_column(terms, part), columns, stepped, text, part.levels)

    def _contrasts(
        self,
        terms: Design,
        columns: list[int],
        table: Table,
        name: str,
        levels: tuple[Label, ...] | None,
    ) -> Found:
        """Of each level against the first, or with no levels, of 1 against 0."""
        same, observed = np.zeros(table.n, np.int32), terms.matrix(table)
        settings = [Factor(same, (v,)) for v in levels] if levels else [same + 0.0, same + 1.0]
        changes = (terms.matrix(with_column(table, name, value)) - observed for value in settings)
        first, *others = (self._average.probability(Change(columns, each)) for each in changes)
        names = [f"{name}[T.{level}]" for level in levels[1:]] if levels else [name]
        for own, mean in zip(names, others, strict=True):
            yield own, self._contrast(mean, first), "contrast"

    def _derivative(
        self, terms: Design, columns: list[int], table: Table, name: str, step: float
    ) -> Mean:
        average, values = self._average, np.asarray(table.columns[name])
        rates, finer = (
            terms.matrix(with_column(table, name, values + nudge * 1j)).imag / nudge
            for nudge in (COMPLEX_STEP, COMPLEX_STEP**3)
        )
        mean = self._slope(average.derivative(Change(columns, rates), step))
        infinite = self._model.family.layout.grid(self._model.limits)[1:][columns].any(axis=1)
        sizes = average.sizes(rates)
        steep = (average.sizes(finer) > 2 * sizes).any(axis=1)  # as sqrt(x) at 0
        mean = mean.unless(sizes[:, infinite].any(axis=1), INFINITE)
        return mean.unless(steep, "the slope is infinite in some rows")


def _finite(mean: Mean) -> Mean:
    return mean.unless(~np.isfinite(mean.value).all(axis=1), "a mean probability is zero")


def _is_step(part: Part, table: Table, name: str) -> bool:
    """Whether a part sorts a numeric variable into groups, and so has no slope in it."""
    if name not in part.expression.columns:
        return False
    nudged = with_column(table, name, np.asarray(table.columns[name]) + COMPLEX_STEP * 1j)
    return part.levels is not None or is_indicator(part.column(nudged))


def _as_column(terms: Design, step: Part) -> Design:
    """The terms, reading one computed part from the column that its text names."""

    def stored(part: Part) -> Part:
        if part.expression != step.expression:
            return part
        return replace(part, expression=Expression(part.expression.text), constants=())

    return Design(tuple(tuple(map(stored, term)) for term in terms.terms))
