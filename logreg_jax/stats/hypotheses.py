"""Wald tests and contrasts: questions that a model answers without its rows."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from logreg_jax.data.new_rows import new_rows
from logreg_jax.errors import InputError, unknown
from logreg_jax.model.dependences import ROUNDING
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Results, number, p_value
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.stats.answers import INFINITE, UNDETERMINED, Answers, four_digits

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SINGULAR = "too few independent rows or clusters inform it"


class Wald(NamedTuple):
    statistic: float  # χ²
    df: int
    p: float
    reason: str | None = None  # why there is no number

    def cells(self) -> list[str]:
        return [number(self.statistic), str(self.df), p_value(self.p), self.reason or ""]


class WaldTest(Answers[Wald]):
    """One joint test."""

    statistic: float
    df: int
    p: float
    reason: str | None


class Difference(NamedTuple):
    estimate: float
    se: float
    z: float
    p: float
    low: float
    high: float
    odds_ratio: float
    odds_ratio_low: float
    odds_ratio_high: float
    reason: str | None

    def cells(self) -> list[str]:
        test = [number(self.z, 2), p_value(self.p)]
        return [*four_digits(*self[:2]), *test, *four_digits(*self[4:9]), self.reason or ""]


class Contrast(Answers[Difference]):
    """A difference of log-odds. A multinomial's are arrays: each later class against the first."""

    estimate: float | np.ndarray
    se: float | np.ndarray
    z: float | np.ndarray
    p: float | np.ndarray
    low: float | np.ndarray
    high: float | np.ndarray
    odds_ratio: float | np.ndarray
    odds_ratio_low: float | np.ndarray
    odds_ratio_high: float | np.ndarray
    reason: str | np.ndarray | None


def contrast(model: Model, row_a: Any, row_b: Any, *, level: float = 0.95) -> Contrast:
    """The log-odds of one row less those of another, each given as for `predict`."""
    (a, offset_a), (b, offset_b) = _one_row(model, row_a), _one_row(model, row_b)
    weights = np.kron(np.r_[0, a - b], classes := _against_first(model))
    estimate = weights @ model.theta + classes @ (offset_a - offset_b)
    reasons = np.where(weights[:, model.limits != 0].any(axis=1), INFINITE, "")
    if model.dependences and model.dependences.broken_by_adding((a - b)[None], range(len(a)))[0]:
        reasons[:] = UNDETERMINED
    estimate[reasons != ""] = np.nan
    se = np.full_like(estimate, np.nan)
    if model.covariance_root is not None:
        se = np.where(reasons == "", np.linalg.norm(weights @ model.covariance_root.T, axis=1), se)
    table = np.transpose(model.inferred((), estimate, se, level)[1:]).tolist()
    names = [f"{c}: a - b" for c in model.classes[1:]] if model.positive is None else ["a - b"]
    rows = {
        name: Difference._make([*numbers, reason or None])
        for name, numbers, reason in zip(names, table, reasons.tolist(), strict=True)
    }
    return Contrast("Contrast of log-odds", rows, (-1,) if model.positive is None else ())


def _one_row(model: Model, row: Any) -> tuple[np.ndarray, np.ndarray]:
    """Its columns and its offsets. Offsets that were an array are taken as equal."""
    offset = 0.0 if model.recipe.roles.get("offset", "") is None else None
    found = list(new_rows(model.recipe, model.names, row, offset))
    if [rows.X.shape[0] for rows in found] == [1]:
        x = dense_rows(found[0].X, slice(None))[0].astype(float)
        if np.isfinite(x).all():
            shift = 0.0 if found[0].offset is None else found[0].offset[0]
            return x, shift + np.zeros(model.family.outputs)
    raise InputError("Each side of a contrast must be one row, with a value for every variable.")


def _against_first(model: Model) -> np.ndarray:
    """The combinations of a row's logits that are log-odds."""
    each = np.eye(model.family.outputs)
    return each[1:] - each[0] if model.positive is None else each


def wald_test(model: Model, hypothesis: str | Sequence[str]) -> WaldTest:
    """The joint test, with the fit's own errors, that a term is zero, that an equation of
    coefficients such as "a = 2 * b" holds, or of a list of these.

    A variable that is not itself a term stands for all the terms that it enters. With clusters, p
    refers `statistic / df` to the F distribution.
    """
    texts = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError("Name a term to test, or write an equation such as 'a = b'.")
    _root(model)
    named = {text: _columns_named(model, text.strip()) for text in texts}
    zeros = _all_zero(model, sorted({j for columns in named.values() for j in columns}))
    stated = [_equations(model, text) for text, columns in named.items() if not columns]
    restrictions = np.vstack([zeros, *stated])
    test = _tested(model, _independent(restrictions) if stated else zeros)
    if not all(_is_determined(model, row[:-1]) for rows in stated for row in rows):
        test = Wald(np.nan, test.df, np.nan, UNDETERMINED)
    return WaldTest(f"Wald test, with {_errors(model)}", {", ".join(texts): test})


def wald_term_tests(model: Model, containing: dict[str, tuple[str, ...]]) -> Results[Wald]:
    """Type II tests: what each term adds to the statistic of the terms `containing` it."""
    _root(model)
    tests, spans = {}, model.terms
    for name, others in containing.items():
        columns = [j for other in others for j in spans[other]]
        test = _tested(model, _all_zero(model, [*columns, *spans[name]]))
        if (rest := _tested(model, _all_zero(model, columns))).df:
            statistic, df = max(test.statistic - rest.statistic, 0.0), test.df - rest.df
            test = _wald(model, statistic, df, test.reason)
        tests[name] = test
    return Results(f"Wald tests of each term, with {_errors(model)}", tests)


def _root(model: Model) -> np.ndarray:
    if model.covariance_root is None:
        raise InputError(f"Wald tests need standard errors. {model.method.no_errors_because or ''}")
    if model.method.penalised:
        raise InputError("A penalised fit has no tests. Refit without the penalty.")
    return model.covariance_root


def _errors(model: Model) -> str:
    clusters = f" over {model.n_clusters:,} clusters" if model.n_clusters else ""
    return f"{model.method.covariance} errors{clusters}"


def _columns_named(model: Model, name: str) -> list[int]:
    if name in model.terms:
        return list(model.terms[name])
    design = model.recipe.design
    return design.using(name)[1] if design else []


# Restrictions are rows (P + 1) of weights on the coefficients, and then the value of that sum.


def _all_zero(model: Model, columns: list[int]) -> np.ndarray:
    """That some columns have no effect, so far as the data can tell them from the others."""
    layout, rows = model.family.layout, np.array(columns, int) + 1
    aliased = layout.grid(model.is_aliased).any(axis=1)
    kept = rows[~aliased[rows]]
    weights = (kept[:, None] == np.arange(len(aliased))).astype(float)
    if model.dependences is not None and len(kept):
        relations, slack = model.dependences
        binding = ~relations[rows[aliased[rows]]].any(axis=0) & (slack > 0)
        se = layout.grid(np.linalg.norm(_root(model), axis=0)).max(axis=1)[kept]
        weights /= np.where(se > 0, se, 1)[:, None]
        axes, sizes, _ = np.linalg.svd(weights @ relations[:, binding] / slack[binding])
        if tied := np.count_nonzero(sizes > 1):
            weights = axes[:, tied:].T @ weights
    return np.pad(np.kron(weights, _against_first(model)), ((0, 0), (0, 1)))


def _equations(model: Model, text: str) -> np.ndarray:
    """A multinomial's coefficient is "class: name". A bare name is that of every class in turn."""
    places: dict[str, list[int]] = {}
    for label, name, place in model.listed():
        place += 0 if model.method.intercept else model.family.outputs
        places[label] = [place]
        if label != name:
            places.setdefault(name, []).append(place)
    names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    summand = re.compile(
        rf"\s*([-+]?)\s*(?:(?:({NUMBER})\s*\*\s*)?`?({names})`?|({NUMBER}))\s*(?=[-+=]|$)"
    )
    shape = len(_against_first(model)), len(model.theta) + 1
    sides, at = [np.zeros(shape)], 0
    while found := summand.match(text, at):
        sign, factor, name, constant = found.groups()
        if name is None:
            sides[-1][:, -1] -= float(sign + constant)
        else:
            sides[-1][range(shape[0]), places[name]] += float(sign + (factor or "1"))
        if (at := found.end()) == len(text):
            return np.diff(sides, axis=0).reshape(-1, shape[1]) if len(sides) > 1 else sides[0]
        if text[at] == "=":
            sides.append(np.zeros(shape))
            at += 2 if text.startswith("==", at) else 1
    known = dict.fromkeys([*model.terms, *places])
    error = unknown("term or coefficient", text[at:].split("=")[0].strip(" +-"), known)
    raise InputError(f"{error} Equations look like 'a = b' or '2 * a - b = 1'.")


def _independent(restrictions: np.ndarray) -> np.ndarray:
    """Without those that follow from others."""
    from scipy.linalg import qr

    if not np.isfinite(restrictions).all() or not restrictions[:, :-1].any():
        raise InputError("The hypothesis must restrict some coefficient, with finite numbers.")
    sizes = abs(restrictions[:, :-1]).max(axis=1, keepdims=True)
    rows = restrictions / np.where(sizes > 0, sizes, 1)
    order = qr(rows[:, :-1].T, mode="r", pivoting=True)[-1]
    kept = rows[order[: np.linalg.matrix_rank(rows[:, :-1])]]
    implied = np.linalg.lstsq(kept[:, :-1].T, rows[:, :-1].T)[0].T @ kept[:, -1]
    if abs(implied - rows[:, -1]).max() > 1e-9 * abs(rows[:, -1]).max():
        raise InputError("The restrictions contradict each other.")
    return kept


def _centred(model: Model, weights: np.ndarray) -> np.ndarray:
    """Weights (..., P) on the coefficients, as weights on θ."""
    grid = model.family.layout.grid(weights)
    return (grid - grid[..., :1, :] * np.r_[0, model.centre][:, None]).reshape(weights.shape)


def _is_determined(model: Model, weights: np.ndarray) -> bool:
    if model.dependences is None or not weights.any():
        return True
    relations, slack = model.dependences
    grid = model.family.layout.grid(weights := _centred(model, weights)).T
    se = np.linalg.norm(_root(model) @ weights)  # gives the weights the size of a row of X
    return bool((abs(grid @ relations) <= se * slack + ROUNDING * abs(grid) @ abs(relations)).all())


def _tested(model: Model, restrictions: np.ndarray) -> Wald:
    weights, df = restrictions[:, :-1], len(restrictions)
    if not df or weights[:, model.limits != 0].any():
        return _wald(model, np.nan, df, INFINITE)
    weights = _centred(model, weights)
    spread = _root(model) @ weights.T
    if not (se := np.linalg.norm(spread, axis=0)).all():
        return _wald(model, np.nan, df, UNDETERMINED)
    _, sizes, axes = np.linalg.svd(spread / se, full_matrices=False)
    # A sandwich's root comes from its square, and so has half the digits.
    least = 1e-14 if model.method.covariance == "model" else 1e-7
    if df > (model.df_tests or df) or sizes[-1] < least:
        return _wald(model, np.nan, df, SINGULAR)
    z = axes @ ((weights @ model.theta - restrictions[:, -1]) / se) / sizes
    return _wald(model, float(z @ z), df, None)


def _wald(model: Model, statistic: float, df: int, reason: str | None) -> Wald:
    if reason or not df:
        return Wald(np.nan, df, np.nan, reason if df else UNDETERMINED)
    if model.df_tests is None:
        return Wald(statistic, df, float(chdtrc(df, statistic)))
    return Wald(statistic, df, float(fdtrc(df, model.df_tests, statistic / df)))
