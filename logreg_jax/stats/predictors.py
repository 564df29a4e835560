"""Diagnostics of the predictors: collinearity, linearity and confounding."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from logreg_jax.core import sums
from logreg_jax.data.formula.design import Design
from logreg_jax.data.table import Factor
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.rows import with_columns
from logreg_jax.runtime.display import number, p_value
from logreg_jax.solvers.minimise import Settings
from logreg_jax.stats.revisiting import Revisit
from logreg_jax.status import Outcome

KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)  # Harrell's, for four knots
CLEAR_Z = 2.0


class Inflation(NamedTuple):
    gvif: float  # the VIF, for a term of one column
    df: int
    gvif_adjusted: float  # GVIF^(1/2df), comparable across terms

    def cells(self) -> list[str]:
        return [number(self.gvif, 2), str(self.df), number(self.gvif_adjusted, 2)]


class Bend(NamedTuple):
    statistic: float
    df: int
    p: float

    def cells(self) -> list[str]:
        return [number(self.statistic, 2), str(self.df), p_value(self.p)]


class Confounding(NamedTuple):
    alone: float
    adjusted: float
    reversed: bool
    clear: bool  # both effects are at least two standard errors from zero
    because_of: str | None  # the term that accounts for most of a reversal

    def cells(self) -> list[str]:
        reversal = ("yes" if self.clear else "within noise") if self.reversed else ""
        clear, reason = "yes" if self.clear else "", self.because_of or ""
        return [number(self.alone), number(self.adjusted), reversal, clear, reason]


def inflation(fit: Revisit) -> dict[str, Inflation]:
    """Fox and Monette's GVIF, from the estimates' covariance, or a multinomial's columns'."""
    layout = fit.model.family.layout
    free, root = layout.grid(fit.estimate.free).max(axis=1), fit.estimate.root
    information = fit.task.rows.sum(sums.gram) if layout.shape else fit.hessian
    if layout.shape or root is None:
        root = inverse_root(information.astype(float), free)[0]
    covariance = root.T @ root
    if free[0]:  # what the columns tell once the intercept is accounted for
        information = information - np.outer(information[0], information[0]) / information[0, 0]
    found = {}
    for name, span in fit.terms.items():
        if own := [j + 1 for j in span if free[j + 1]]:
            block = np.ix_(own, own)
            log_gvif = np.linalg.slogdet(covariance[block] @ information[block])[1]
            gvif, adjusted = np.exp([log_gvif, log_gvif / (2 * len(own))]).tolist()
            found[name] = Inflation(gvif, len(own), adjusted)
    return found


def _numeric_predictors(fit: Revisit) -> Iterator[tuple[str, np.ndarray]]:
    design, table = fit.model.recipe.design, fit.task.dataset.table
    if design is None or table is None:
        yield from ((name, fit.column(j)) for j, name in enumerate(fit.model.names))
        return
    for name, levels in design.variables.items():
        if levels is None and not isinstance(column := table.columns[name], Factor):
            yield name, column


def linearity(fit: Revisit) -> dict[str, Bend]:
    """For each numeric predictor, the score test for adding a restricted cubic spline of it."""
    rows, root, (slopes, curvatures) = fit.estimate.rows, fit.estimate.root, fit.derivatives
    found = {}
    for name, values in _numeric_predictors(fit):
        basis = _spline_bends(values.astype(float), rows.vectors.weights)
        if basis is None or root is None:
            continue
        whitened = root @ rows.replace(weights=curvatures, offset=basis.T).sum(sums.cross_products)
        own = (basis * curvatures) @ basis.T
        variances, axes = np.linalg.eigh(own - whitened.T @ whitened)
        new = variances > 1e3 * np.finfo(rows.dtype).eps * own.trace()  # not already in the model
        if new.any():
            statistic = float(((basis @ slopes @ axes)[new] ** 2 / variances[new]).sum())
            found[name] = Bend(statistic, int(new.sum()), float(chdtrc(new.sum(), statistic)))
    return found


def _spline_bends(x: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """The non-linear basis functions (2, n), or None for fewer than three distinct values."""
    every = slice(None, None, max(len(x) // 20_000, 1))
    shares = None if weights is None or not weights[every].any() else weights[every]
    knots = np.unique(np.quantile(x[every], KNOT_QUANTILES, method="inverted_cdf", weights=shares))
    if len(knots) < 3:
        knots = np.unique(np.quantile(np.unique(x[every]), KNOT_QUANTILES, method="inverted_cdf"))
    if len(knots) < 3:
        return None
    t = (knots - knots[0]) / np.ptp(knots)
    past = np.maximum((x - knots[0]) / np.ptp(knots) - t[:, None], 0)
    cubes = past * past * past
    mix = np.c_[np.eye(len(t) - 2), -(1 - t[:-2]) / (1 - t[-2]), (t[-2] - t[:-2]) / (1 - t[-2])]
    return (mix @ cubes)[[0, -1]]


def confounding(fit: Revisit) -> dict[str, Confounding]:
    """Each main effect fitted alone, beside its coefficient in the model.

    The reason for a reversal comes from the omitted-variable formula: leaving out column k adds
    βₖ times its regression on the column that stays.
    """
    estimate, design, hessian = fit.estimate, fit.model.recipe.design, fit.hessian.astype(float)
    found, root, terms = {}, estimate.root, fit.terms
    for name in _main_effects(design) if design else terms:
        own = [j + 1 for j in terms[name]]
        if root is None or not estimate.free[own].all() or fit.model.limits[own].any():
            continue
        if (alone := _alone(fit.task, terms[name])) is None:
            continue
        kept = [0, *own] if fit.model.method.intercept else own
        bias = np.linalg.solve(hessian[np.ix_(kept, kept)], hessian[kept] * estimate.theta)
        for j, effect, se, shifts in zip(own, *alone, bias[-len(own) :], strict=True):
            adjusted = float(estimate.theta[j])
            clear = min(abs(effect) / se, abs(adjusted) / np.linalg.norm(root[:, j])) > CLEAR_Z
            others = [other for other in terms if other != name] if effect * adjusted < 0 else []
            pulls = {other: np.sign(effect) * shifts[1:][terms[other]].sum() for other in others}
            reason = max(pulls, key=pulls.__getitem__, default=None)
            entry = Confounding(float(effect), adjusted, reason is not None, bool(clear), reason)
            found[fit.model.names[j - 1]] = entry
    return found


def _main_effects(design: Design) -> Iterator[str]:
    """A variable in several terms has no one effect to compare."""
    uses = [name for part in design.parts for name in part.expression.columns]
    for name, term in zip(design.spans, design.terms, strict=True):
        if len(term) == 1 and all(uses.count(used) == 1 for used in term[0].expression.columns):
            yield name


def _alone(task: Task, columns: range) -> tuple[np.ndarray, np.ndarray] | None:
    narrow = replace(task, rows=with_columns(task.rows, np.array(columns)))
    result = maximum_likelihood(narrow.rows, narrow.objective(), narrow.null_start(), Settings())
    if result.status != Outcome.CONVERGED or result.root is None or result.aliased.any():
        return None
    return result.theta[1:], np.linalg.norm(result.root, axis=0)[1:]
