"""Average marginal effects on the probability, with delta-method standard errors."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Binary
from logreg_jax.core.terms import Logistic
from logreg_jax.data.formula.design import Design, Part
from logreg_jax.data.formula.expressions import Expression, as_numbers
from logreg_jax.data.table import Column, Factor, Label, Table
from logreg_jax.errors import unknown
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.runtime.display import Results, number, p_value
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.stats.revisiting import Revisit, Revisiting, require_binary, revisit

COMPLEX_STEP = 1e-30
UNDETERMINED = "the data cannot determine it"
INFINITE = "its coefficient is not finite"


class Effect(NamedTuple):
    """A mean change in probability, with its Wald test and interval."""

    effect: float
    se: float
    z: float
    p: float
    low: float
    high: float
    kind: str  # "derivative" or "contrast"
    reason: str | None  # why there is no number

    def cells(self) -> list[str]:
        effect, se, _, _, low, high = (f"{value:#.4g}".replace("nan", "") for value in self[:6])
        z, p = number(self.z, 2), p_value(self.p)
        return [effect, se, z, p, low, high, self.kind, self.reason or ""]


class _Mean(NamedTuple):
    """An average over the rows, with its gradient with respect to θ."""

    value: float
    gradient: np.ndarray
    kind: str
    reason: str | None

    def less(self, other: "_Mean") -> "_Mean":
        reason = self.reason or other.reason
        return _Mean(self.value - other.value, self.gradient - other.gradient, self.kind, reason)


def marginal_effects(
    model: Model,
    data: Any,
    y: Any = None,
    *,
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
    """
    family = require_binary(model, "Marginal effects")
    if by not in ("variable", "column"):
        raise unknown("value of by", by, ("variable", "column"))
    discrete = by == "variable" if discrete is None else discrete
    with revisit(model, data, y, keywords, training=False) as fit:
        processes.require_alone("Marginal effects")
        average, design, table = _Average(fit, family), model.recipe.design, fit.task.dataset.table
        if by == "column" or design is None or table is None or design.is_plain:
            found = {name: average.of_column(j, discrete) for j, name in enumerate(model.names)}
        else:
            each = (average.of_variable(design, table, name, discrete) for name in design.variables)
            found = {name: mean for means in each for name, mean in means.items()}
    effects = {name: _inferred(model, mean, level) for name, mean in found.items()}
    laplace = ", with Laplace intervals" if model.method.covariance == "laplace" else ""
    return Results(f"Average marginal effects{laplace}", effects)


def _inferred(model: Model, mean: _Mean, level: float) -> Effect:
    value, se = np.nan if mean.reason else mean.value, np.nan
    if model.covariance_root is not None and not mean.reason:
        se = float(np.linalg.norm(model.covariance_root @ mean.gradient))
    table = model.inferred((), np.array([value]), np.array([se]), level)
    return Effect._make([*np.concatenate(table[1:7]).tolist(), mean.kind, mean.reason])


class _Average:
    def __init__(self, fit: Revisit, family: Binary) -> None:
        model, dataset, rows = fit.model, fit.task.dataset, fit.task.rows
        self._fit, self._model, self._family, self._rows = fit, model, family, rows
        weights = np.ones(rows.n) if dataset.weights is None else dataset.weights
        self._shares = weights / weights.sum()
        self._z = rows.map(sums.logits, family, model.theta)
        if not np.isfinite(self._z).all():
            fit.task.reject_non_finite()
        if model.direction is not None:
            self._lean = rows.replace(offset=None).map(sums.logits, family, model.direction)
        if model.dependences is not None:
            self._unseen = model.dependences.broken_by(dataset.X, model.centre)
        terms = self._terms([], np.zeros((rows.n, 0)))
        self._slope = self._shares * terms.variance
        self._bend = self._slope * terms.variance_rate

    def _terms(self, columns: list[int], change: AnyArray) -> Logistic:
        z = self._z + change @ self._model.theta[1:][columns]
        if (direction := self._model.direction) is not None:
            z = self._family.limit(z, self._lean + change @ direction[1:][columns])
        return self._family.terms(z, self._fit.task.dataset.y)

    def _column_sums(self, per_row: np.ndarray) -> np.ndarray:
        return self._rows.replace(weights=per_row).sum(sums.column_sums).astype(float)

    @cached_property
    def _bend_sums(self) -> np.ndarray:
        return self._column_sums(self._bend)

    def _doubt(self, columns: list[int], change: AnyArray) -> str | None:
        """Whether some row, once changed, is of a kind that training never showed."""
        if (dependences := self._model.dependences) is None:
            return None
        unseen = self._unseen | dependences.broken_by_adding(change, columns)
        return UNDETERMINED if self._shares[unseen].any() else None

    def of_column(self, j: int, discrete: bool) -> _Mean:
        model, reason = self._model, None
        if discrete or model.dependences is not None:
            values = self._fit.column(j)[:, None]
            if discrete and _is_indicator(values):
                return self._at([j], 1 - values).less(self._at([j], -values))
            reason = self._doubt([j], np.full_like(values, _typical_change(values)))
        if not np.isfinite(model.coef[j]):
            reason = UNDETERMINED if model.is_aliased[j + 1] else INFINITE
        coef = model.theta[j + 1]
        gradient = coef * self._bend_sums
        gradient[j + 1] += self._slope.sum()
        return _Mean(coef * self._slope.sum(), gradient, "derivative", reason)

    def _at(self, columns: list[int], change: AnyArray) -> _Mean:
        """The mean probability once `change` is added to some columns."""
        terms = self._terms(columns, change)
        gradient = self._column_sums(slope := self._shares * terms.variance)
        gradient[1:][columns] += change.T @ slope
        mean = float(self._shares @ self._family.probabilities(terms.z))
        return _Mean(mean, gradient, "contrast", self._doubt(columns, change))

    def of_variable(
        self, design: Design, table: Table, name: str, discrete: bool
    ) -> dict[str, _Mean]:
        spans = zip(design.terms, design.spans.values(), strict=True)
        using = [(t, span) for t, span in spans if any(name in p.expression.columns for p in t)]
        terms, columns = Design(tuple(t for t, _ in using)), [j for _, span in using for j in span]
        if terms.is_plain:
            return {name: self.of_column(columns[0], discrete)}
        column, levels = table.columns[name], design.variables[name]
        if levels is None and isinstance(column, Factor) and name in design.text_columns:
            levels = tuple(sorted(column.levels, key=str))
        if levels is not None:
            return self._contrasts(terms, columns, table, name, levels)
        column = as_numbers(column, name) if isinstance(column, Factor) else column
        if discrete and _is_indicator(column):
            return self._contrasts(terms, columns, table, name, None)
        table = _with(table, name, column)
        steps = {part.expression: part for part in terms.parts if _is_step(part, table, name)}
        found = {}
        if any(name in p.expression.columns and p.expression not in steps for p in terms.parts):
            found[name] = self._derivative(terms, columns, table, name, column)
        for part in steps.values():
            text = part.expression.text
            stepped = _with(table, text, part.column(table))
            found |= self._contrasts(_as_column(terms, part), columns, stepped, text, part.levels)
        return found

    def _contrasts(
        self,
        terms: Design,
        columns: list[int],
        table: Table,
        name: str,
        levels: tuple[Label, ...] | None,
    ) -> dict[str, _Mean]:
        """Of each level against the first, or with no levels, of 1 against 0."""
        same, observed = np.zeros(table.n, np.int32), terms.matrix(table)
        settings = [Factor(same, (v,)) for v in levels] if levels else [same + 0.0, same + 1.0]
        first, *others = (
            self._at(columns, terms.matrix(_with(table, name, value)) - observed)
            for value in settings
        )
        names = [f"{name}[T.{level}]" for level in levels[1:]] if levels else [name]
        return {own: mean.less(first) for own, mean in zip(names, others, strict=True)}

    def _derivative(
        self, terms: Design, columns: list[int], table: Table, name: str, values: np.ndarray
    ) -> _Mean:
        rates, finer = (
            terms.matrix(_with(table, name, values + step * 1j)).imag / step
            for step in (COMPLEX_STEP, COMPLEX_STEP**3)
        )
        change = rates @ self._model.theta[1:][columns]
        gradient = self._column_sums(self._bend * change)
        gradient[1:][columns] += rates.T @ self._slope
        sizes = abs(rates).T @ self._shares
        reason = self._doubt(columns, rates * _typical_change(values))
        if self._model.limits[1:][columns][sizes > 0].any():
            reason = INFINITE
        if (abs(finer).T @ self._shares > 2 * sizes).any():  # as sqrt(x) at 0
            reason = "the slope is infinite in some rows"
        return _Mean(float(self._slope @ change), gradient, "derivative", reason)


def _with(table: Table, name: str, column: Column) -> Table:
    return replace(table, columns=table.columns | {name: column})


def _is_indicator(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _typical_change(values: np.ndarray) -> float:
    return float(np.ptp(values) or abs(values).max() or 1)


def _is_step(part: Part, table: Table, name: str) -> bool:
    """Whether a part sorts a numeric variable into groups, and so has no slope in it."""
    if name not in part.expression.columns:
        return False
    nudged = _with(table, name, np.asarray(table.columns[name]) + COMPLEX_STEP * 1j)
    return part.levels is not None or _is_indicator(part.column(nudged))


def _as_column(terms: Design, step: Part) -> Design:
    """The terms, reading one computed part from the column that its text names."""

    def stored(part: Part) -> Part:
        if part.expression != step.expression:
            return part
        return replace(part, expression=Expression(part.expression.text), constants=())

    return Design(tuple(tuple(map(stored, term)) for term in terms.terms))
