"""Odds ratios over steps that mean something: not "1.0000 per dollar"."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.table import Factor
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Summary, p_value, significant
from logreg_jax.runtime.matrices import dense_rows

MOST_ODDS_RATIOS = 80


class Step(NamedTuple):
    name: str
    columns: list[int]
    change: np.ndarray  # in those columns


class Ratios(NamedTuple):
    table: Summary
    logs: list[tuple[str, float, float, float]]  # name, estimate and interval


def odds_ratios_over_steps(model: Model, dataset: Dataset) -> Ratios:
    """A multinomial's are of each class against the first."""
    d, k = len(model.names), model.family.outputs
    some = np.random.default_rng(0).permutation(dataset.n)[: max(100, (1 << 22) // max(d, k))]
    X, coef = dense_rows(dataset.X, some := np.sort(some)).astype(float), model.coef.reshape(d, k)
    if k > 1:  # a reference class has no estimates of its own
        with np.errstate(invalid="ignore"):
            coef = coef - coef[:, :1] if 0 in model.equations.values() else coef
    steps = [step for step in _steps(model, dataset, some, X) if coef[step.columns].any()]
    pairs = [(step, c) for step in steps for c in range(k > 1, k)]
    with np.errstate(invalid="ignore"):
        estimate = np.array([step.change @ coef[step.columns, c] for step, c in pairs])
    kept = np.sort(np.argsort(-np.nan_to_num(abs(estimate)))[:MOST_ODDS_RATIOS])
    notes = (
        [f"These are the {len(kept)} largest of {len(pairs):,}."] if len(kept) < len(pairs) else []
    )
    pairs, estimate = [pairs[i] for i in kept], estimate[kept]
    names = tuple(f"{model.classes[c]}: {step.name}" if c else step.name for step, c in pairs)
    se = np.array([_error(model, *pair) for pair in pairs])
    found = model.inferred(names, estimate, np.where(np.isfinite(estimate), se, np.nan), 0.95)
    columns = {"odds ratio": map(significant, found.odds_ratio)}
    if model.covariance_root is not None:
        columns["2.5%"] = map(significant, found.odds_ratio_low)
        columns["97.5%"] = map(significant, found.odds_ratio_high)
        columns["p"] = map(p_value, found.p)
    if k > 1:
        notes.append(f"Each is of a class against {model.classes[0]}.")
    if zeros := int((~coef.any(axis=1)).sum()):
        notes.append(f"Columns with a coefficient of zero are left out: {zeros:,} of {d:,}.")
    if model.recipe.design and any(len(term) > 1 for term in model.recipe.design.terms):
        notes.append(
            "For a variable in an interaction, the ratio holds where its partners are zero or at "
            "their reference levels. The interaction's own row is a ratio of odds ratios."
        )
    rows = [list(row) for row in zip(names, *columns.values(), strict=True)]
    logs = list(zip(names, estimate, found.low, found.high, strict=True))
    return Ratios(Summary([], ["", *columns], rows, notes), logs)


def _error(model: Model, step: Step, c: int) -> float:
    if (root := model.covariance_root) is None:
        return np.nan
    own = root.reshape(len(root), -1, model.family.outputs)[:, np.add(step.columns, 1)]
    return float(np.linalg.norm((own[..., c] - own[..., 0] if c else own[..., 0]) @ step.change))


def _steps(model: Model, dataset: Dataset, some: np.ndarray, X: np.ndarray) -> Iterator[Step]:
    """A variable that bends goes from its lower quartile to its upper, and other columns go up by
    a power of ten near their spread."""
    design, table = model.recipe.design, dataset.table
    own: dict[str, list[int]] = {}  # the columns that are numeric functions of one variable
    bases: set[int] = set()  # a spline's columns mean nothing one by one
    for span, term in zip(design.spans.values(), design.terms, strict=True) if design else ():
        variables = {name for part in term for name in part.expression.columns}
        if len(variables) == 1 and all(part.levels is None for part in term):
            own.setdefault(variables.pop(), []).extend(span)
        if any(part.expression.basis for part in term):
            bases.update(span)
    bends = {}
    for name, columns in own.items():
        if table is None or isinstance(values := table.columns[name][some], Factor):
            continue
        if len(columns) > 1 or columns[0] in bases:
            order = np.argsort(values)
            low, high = order[[len(order) // 4, 3 * len(order) // 4]]
            if values[low] == values[high]:
                low, high = order[[0, -1]]
            title = f"{name}, from {values[low]:,.6g} to {values[high]:,.6g}"
            bends[columns[0]] = Step(title, columns, X[high, columns] - X[low, columns])
            bases.update(columns)
    spread = X.std(axis=0)
    sizes = 10 ** np.floor(np.log10(np.where(spread > 0, 2 * spread, 1)))
    sizes = np.where((X.round() == X).all(axis=0), np.maximum(sizes, 1), sizes)
    indicator = ((X == 0) | (X == 1)).all(axis=0)
    for j, name in enumerate(model.names):
        if j in bends:
            yield bends[j]
        elif j not in bases:
            title = name if indicator[j] else f"{name}, per {sizes[j]:,.10g}"
            yield Step(title, [j], sizes[j : j + 1])
