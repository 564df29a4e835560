"""Diagnostics of the predictors: collinearity, linearity and confounding."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from logreg_jax.core import sums
from logreg_jax.data.table import Factor
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.rows import with_columns
from logreg_jax.runtime.display import number, p_value
from logreg_jax.runtime.matrices import dense_rows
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
        return [
            number(self.alone),
            number(self.adjusted),
            reversal,
            "yes" * self.clear,
            self.because_of or "",
        ]


def inflation(fit: Revisit) -> dict[str, Inflation]:
    """Fox and Monette's GVIF, from the estimates' covariance, or a multinomial's columns'."""
    estimate, k = fit.estimate, fit.task.family.outputs
    free = estimate.free.reshape(-1, k).max(axis=1)
    information = fit.hessian if k == 1 else fit.task.rows.sum(sums.gram)
    root = estimate.root
    if k > 1 or root is None:
        root = inverse_root(information.astype(float), free)[0]
    covariance = root.T @ root
    if free[0]:  # what the columns tell once the intercept is accounted for
        information = information - np.outer(information[0], information[0]) / information[0, 0]
    found = {}
    for name, span in fit.terms.items():
        if own := [j + 1 for j in span if free[j + 1]]:
            block = np.ix_(own, own)
            log_gvif = np.linalg.slogdet(covariance[block] @ information[block])[1]
            found[name] = Inflation(
                float(np.exp(log_gvif)), len(own), float(np.exp(log_gvif / (2 * len(own))))
            )
    return found


def numeric_predictors(fit: Revisit) -> Any:
    design, table = fit.model.recipe.design, fit.task.dataset.table
    if design is None or table is None:
        X = fit.task.dataset.X
        return (
            (name, dense_rows(X, (slice(None), [j]))[:, 0])
            for j, name in enumerate(fit.model.names)
        )
    columns = (
        (name, table.columns[name]) for name, levels in design.variables.items() if levels is None
    )
    return ((name, column) for name, column in columns if not isinstance(column, Factor))


def linearity(fit: Revisit) -> dict[str, Bend]:
    """For each numeric predictor, the score test for adding a restricted cubic spline of it."""
    estimate, family = fit.estimate, fit.task.family
    rows, root = estimate.rows, estimate.root
    theta = estimate.theta.astype(rows.dtype)
    slopes = rows.map(sums.slopes, family, theta)
    curvatures = rows.map(sums.curvatures, family, theta)
    found = {}
    for name, values in numeric_predictors(fit):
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
    simple = dict.fromkeys(fit.terms, True)
    if design is not None:  # a variable in several terms has no one effect to compare
        uses = [name for part in design.parts for name in part.expression.columns]
        lone = [
            len(t) == 1 and all(uses.count(n) == 1 for n in t[0].expression.columns)
            for t in design.terms
        ]
        simple = dict(zip(fit.terms, lone, strict=True))
    found = {}
    for name, span in fit.terms.items():
        own = [j + 1 for j in span]
        if (
            not simple[name]
            or not estimate.free[own].all()
            or fit.model.limits[own].any()
            or estimate.root is None
        ):
            continue
        alone = _alone(fit.task, list(span))
        if alone is None:
            continue
        kept = [0] * fit.task.intercept + own
        bias = np.linalg.solve(hessian[np.ix_(kept, kept)], hessian[kept] * estimate.theta)[
            -len(own) :
        ]
        for j, effect, se, shifts in zip(own, *alone, bias, strict=True):
            adjusted = float(estimate.theta[j])
            clear = (
                min(abs(effect) / se, abs(adjusted) / np.linalg.norm(estimate.root[:, j])) > CLEAR_Z
            )
            pulls = {
                other: np.sign(effect) * shifts[1:][columns].sum()
                for other, columns in fit.terms.items()
                if other != name
            }
            flipped = bool(effect * adjusted < 0 and pulls)
            reason = max(pulls, key=pulls.__getitem__) if flipped else None
            found[fit.model.names[j - 1]] = Confounding(
                float(effect), adjusted, flipped, bool(clear), reason
            )
    return found


def _alone(task: Task, columns: list[int]) -> tuple[np.ndarray, np.ndarray] | None:
    narrow = replace(task, rows=with_columns(task.rows, np.array(columns)))
    result = maximum_likelihood(narrow.rows, narrow.objective(), narrow.null_start(), Settings())
    if result.status != Outcome.CONVERGED or result.root is None or result.aliased.any():
        return None
    return result.theta[1:], np.linalg.norm(result.root, axis=0)[1:]
