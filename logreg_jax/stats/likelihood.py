"""Inference from the likelihood itself: profile intervals and likelihood-ratio tests."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy.special import chdtrc

from logreg_jax.data.formula.parsing import role_expression
from logreg_jax.data.inputs import Recipe
from logreg_jax.errors import InputError, listing, unknown
from logreg_jax.fitting.firth import minimise_firth
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.model.coefficients import INTERCEPT, quantile, uncentre
from logreg_jax.model.fitted import Model
from logreg_jax.rows import Rows, uncentred
from logreg_jax.runtime.display import Fields, Results, number, p_value
from logreg_jax.solvers.minimise import Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.stats.hypotheses import Wald, wald_term_tests
from logreg_jax.stats.revisiting import (
    Revisit,
    Revisiting,
    require_binary,
    require_likelihood,
    revisit,
    trusts_likelihood,
)
from logreg_jax.status import Outcome


class _RatioTest(NamedTuple):
    df: int
    deviance: float  # of the smaller model
    lr: float
    p: float

    def cells(self) -> list[str]:
        return [str(self.df), number(self.deviance, 2), number(self.lr), p_value(self.p)]


class RatioTest(Fields, _RatioTest):
    """A likelihood-ratio test: `lr` is twice the gain in log-likelihood."""


class Bounds(NamedTuple):
    """The ends of a confidence interval."""

    low: float
    high: float

    def cells(self) -> list[str]:
        return [number(self.low), number(self.high)]


def _ratio_test(df: int, deviance: float, statistic: float) -> RatioTest:
    statistic = max(statistic, 0.0)
    return RatioTest(df, deviance, statistic, float(chdtrc(df, statistic)) if df else np.nan)


def compare(smaller: Model, larger: Model) -> RatioTest:
    """The likelihood-ratio test of two nested models that were fitted to the same rows."""
    smaller, larger = sorted([smaller, larger], key=lambda model: model.n_parameters)
    for model in (smaller, larger):
        require_likelihood(model, "Likelihood-ratio tests")
        if model.method.firth:
            raise InputError("Firth fits have different penalties. Use term_tests on the larger.")
    rows = [(m.n_used, m.n_obs, m.n_events, m.classes) for m in (smaller, larger)]
    if rows[0] != rows[1]:
        raise InputError(
            f"The models were fitted to different rows or outcomes ({smaller.n_used:,} and "
            f"{larger.n_used:,} rows). Drop the rows that are incomplete for either one first."
        )
    if extra := _only_in(smaller.recipe, larger.recipe):
        raise InputError(f"The models are not nested: only the smaller has {listing(extra)}.")
    df, statistic = larger.n_parameters - smaller.n_parameters, 2 * (larger.loglik - smaller.loglik)
    if df == 0 or statistic < -1e-6:
        raise InputError(
            "The models are not nested: the larger must have more parameters and fit no worse."
        )
    return _ratio_test(df, smaller.deviance, statistic)


def _only_in(smaller: Recipe, larger: Recipe) -> list[str]:
    """What the formulas alone show that the larger model cannot express."""
    if smaller.design is None or larger.design is None:
        return []
    extra = [name for name in smaller.design.variables if name not in larger.design.variables]
    offsets = [recipe.roles.get("offset") for recipe in (smaller, larger)]
    columns = {name for text in offsets if text for name in role_expression(text).columns}
    if offsets[0] != offsets[1] and not columns <= larger.design.variables.keys():
        extra.append("its offset" if offsets[0] else "no offset")
    if larger.design.is_plain:
        terms = zip(smaller.design.spans, smaller.design.terms, strict=True)
        extra += [name for name, term in terms if len(term) > 1 or term[0].expression.is_curved]
    return extra


def term_tests(
    model: Model, data: Any, y: Any = None, **keywords: Unpack[Revisiting]
) -> Results[RatioTest] | Results[Wald]:
    """A likelihood-ratio test for each term, by name, given the training rows again.

    A term within an interaction is tested with that interaction left out of both models (type II).
    A fit with robust or clustered errors gets Wald tests, for which the rows are not read.
    """
    design, spans = model.recipe.design, model.terms
    members: dict[str, set[object]] = {name: {name} for name in spans}
    for name, term in zip(spans, design.terms if design else (), strict=False):
        members[name] = {part.expression for part in term}
    wider = [name for name, own in members.items() if len(own) > 1]
    within = {name: tuple(w for w in wider if own < members[w]) for name, own in members.items()}
    if model.covariance_root is not None and not trusts_likelihood(model):
        return wald_term_tests(model, within)
    require_likelihood(model, "Likelihood-ratio tests")
    with revisit(model, data, y, keywords) as fit:
        without = cache(lambda names: _without(fit, [j for name in names for j in spans[name]]))
        tests = {}
        for name, containing in within.items():
            (full, size), (reduced, smaller) = without(containing), without((*containing, name))
            deviance = model.deviance + 2 * (reduced - without(())[0])
            tests[name] = _ratio_test(size - smaller, deviance, 2 * (reduced - full))
    return Results("Likelihood-ratio tests of each term", tests)


def _without(fit: Revisit, columns: list[int]) -> tuple[float, int]:
    """The least objective with some columns left out, and its number of parameters."""
    estimate, held = fit.estimate, np.zeros(fit.task.size, bool)
    fit.model.family.layout.table(held)[1:][columns] = True
    plain = not (estimate.aliased.any() or estimate.separation or estimate.conditioned)
    if plain or fit.model.method.firth:
        objective, start = fit.holding(held, estimate.free), estimate.theta * ~held
        if estimate.root is not None and (moved := held & estimate.free).any():
            across = estimate.root.T @ estimate.root[:, moved]  # where the others go in response
            shift = across @ np.linalg.solve(across[moved], estimate.theta[moved])
            start = ~held * (estimate.theta - shift)
        return _refit(fit, estimate.rows, objective, start, fit.hessian), int(objective.free.sum())
    objective = fit.holding(held, fit.objective.free)
    result = maximum_likelihood(fit.task.rows, objective, fit.task.null_start(), Settings())
    return result.loss, int((objective.free & ~result.aliased).sum())


def _refit(
    fit: Revisit, rows: Rows, objective: Objective, start: np.ndarray, hessian: np.ndarray | None
) -> float:
    if fit.model.method.firth:
        found = minimise_firth(rows, objective, start, Settings(), fit.estimate.free)
        status, value = found.status, found.value
    elif fit.estimate.conditioned:
        result = maximum_likelihood(rows, objective, start, Settings(), warm=True)
        status, value = result.status, result.loss
    else:
        problem = Problem(rows, objective)
        metric = None if hessian is None else problem.built(start.astype(rows.dtype), hessian)
        found = minimise(rows, objective, start, Settings(), warm=True, metric=metric)
        status, value = found.status, found.value
    if status != Outcome.CONVERGED:
        raise InputError(
            f"A constrained refit ended as {status.label!r}. If columns nearly repeat each other, "
            "as the powers of a year do, centre them first."
        )
    return value


def profile_intervals(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    level: float = 0.95,
    names: Iterable[str] | None = None,
    **keywords: Unpack[Revisiting],
) -> Results[Bounds]:
    """Profile-likelihood intervals by coefficient name, given the training rows again.

    An infinite coefficient gets one finite bound. A Firth fit profiles its penalised likelihood.
    """
    require_likelihood(model, "Profile intervals")
    require_binary(model, "Profile intervals")
    positions = {
        name: j for j, name in enumerate((INTERCEPT, *model.names)) if j or model.method.intercept
    }
    wanted, allowed = list(positions if names is None else names), quantile(level)
    for name in set(wanted) - positions.keys():
        raise unknown("coefficient", name, positions)
    with revisit(model, data, y, keywords) as fit:
        least = _without(fit, [])[0]
        intervals = {name: _bounds(fit, positions[name], least, allowed) for name in wanted}
    return Results(f"{level:.0%} profile-likelihood intervals", intervals)


def _bounds(fit: Revisit, j: int, least: float, allowed: float) -> Bounds:
    model, estimate, limit = fit.model, fit.estimate, fit.model.limits[j]
    if model.is_aliased[j] or estimate.root is None:
        return Bounds(np.nan, np.nan)
    if np.isnan(limit):
        return Bounds(-np.inf, np.inf)
    task, rows, theta, root = fit.task, estimate.rows, estimate.theta, estimate.root
    hessian: np.ndarray | None = fit.hessian
    if j == 0:  # the user's intercept is a coordinate only without centring
        task = replace(task, rows=uncentred(task.rows))
        rows, hessian = task.rows.replace(offset=rows.vectors.offset), None
        theta, root = uncentre(theta, model.centre), uncentre(root.T, model.centre).T
    held = np.arange(len(theta)) == j
    objective = replace(task.objective(), free=~model.is_aliased & ~held & fit.objective.free)

    def beyond(value: float) -> float:
        """The standard errors' worth of likelihood that a value gives up, less those allowed."""
        return (2 * max(value - least, 0)) ** 0.5 - allowed

    if np.isinf(limit):
        spread = 1.0 if j == 0 else task.deviations(task.rows)[j - 1]

        def excess(at: float) -> float:
            start = np.where(held, at * np.sign(limit) / spread, task.null_start())
            return beyond(maximum_likelihood(task.rows, objective, start, Settings()).loss)

        side = 1 if excess(0.0) > 0 else -1  # the likelihood only rises towards the limit
        bound = side * _crossing(lambda t: -side * excess(side * t), 1.0) * np.sign(limit) / spread
        return Bounds(*sorted([float(bound), float(limit)]))
    objective = replace(objective, free=estimate.free & ~held)
    along = root.T @ root[:, j] / np.linalg.norm(root[:, j])  # a move of one standard error

    def end(side: int) -> float:
        def excess(errors: float) -> float:
            start = theta + side * errors * along
            return beyond(_refit(fit, rows, objective, start, hessian) if errors else least)

        return float(theta[j] + side * along[j] * _crossing(excess, allowed))

    return Bounds(end(-1), end(1))


def _crossing(function: Callable[[float], float], guess: float) -> float:
    """Where a rising function that is negative at zero reaches zero."""
    a, at_a, b, at_b = 0.0, function(0.0), guess, function(guess)
    while at_b < 0:
        if b > 2.0**39 * guess:
            return np.inf
        a, at_a, b = b, at_b, b * (1.1 if a == 0 else 2)
        at_b = function(b)
    # Regula falsi with the Pegasus rule. SciPy's root finders are slow to import.
    while abs(at_b) > 1e-8 and abs(b - a) > 1e-7:
        at_new = function(new := b - at_b * (b - a) / (at_b - at_a))
        a, at_a = (b, at_b) if at_new * at_b < 0 else (a, at_a * at_b / (at_b + at_new))
        b, at_b = new, at_new
    return b
