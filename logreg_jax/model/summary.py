"""A model's results: as a dict, and as a table with its facts."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from logreg_jax.data.table import Label
from logreg_jax.errors import listing
from logreg_jax.model.coefficients import limit_name
from logreg_jax.model.records import Record
from logreg_jax.runtime.display import Summary, number, p_value, significant, strict
from logreg_jax.status import EXPLANATIONS

COVARIANCES = {
    "cluster": "cluster-robust",
    "cluster HC1": "cluster-robust, HC1",
    "cluster CR0": "cluster-robust, unadjusted",
}
WEIGHTS = {
    "frequency": "frequencies, so each counts copies of its row",
    "sampling": "sampling weights, so each row is one observation",
}


def explanation(model: Record) -> str:
    """The status in words, with the remedies that this kind of model has."""
    if model.status == "separated" and model.family.name == "binary":
        return f"{EXPLANATIONS[model.status]} Firth's fit, firth=True (--firth), is finite too."
    return EXPLANATIONS[model.status]


def _reference(model: Record) -> Label | None:
    """The class that the others' coefficients are measured against, if they have several."""
    return model.classes[0] if 0 not in model.equations.values() else None


def as_dict(model: Record, level: float) -> dict[str, Any]:
    table = model.coefficients(level)

    def named(values: np.ndarray) -> object:
        if None in model.equations:
            return dict(zip(table.names, values, strict=True))
        columns = model.equations.items()
        return {label: dict(zip(table.names, values[:, c], strict=True)) for label, c in columns}

    kind = "laplace" if model.method.covariance == "laplace" else "wald"
    inference = {
        "se": table.se,
        "z": table.z,
        "p": table.p,
        f"ci{100 * level:g}_{kind}": np.stack([table.low, table.high], axis=-1),
        "odds_ratio_low": table.odds_ratio_low,
        "odds_ratio_high": table.odds_ratio_high,
    }
    has_errors = model.covariance_root is not None
    absent = ("z", "p") if kind == "laplace" else ()
    return strict(
        {
            "status": model.status,
            "message": explanation(model),
            "formula": model.formula,
            "positive": model.positive,
            "classes": model.classes,
            "reference": _reference(model),
            "coef": named(table.estimate),
            **{
                key: named(values) if has_errors and key not in absent else None
                for key, values in inference.items()
            },
            "odds_ratio": named(table.odds_ratio),
            "aliased": model.aliased,
            "infinite": model.infinite,
            "separated": model.status == "separated",
            **model.measures(),
            "threshold": None if model.positive is None else model.threshold,
            "method": asdict(model.method),
            "notes": model.notes,
        }
    )


def summarise(model: Record, level: float) -> Summary:
    table, tail = model.coefficients(level), 50 * (1 - level)
    columns = {
        "estimate": (table.estimate, significant),
        "std. error": (table.se, significant),
        "z" if model.df_tests is None else "t": (table.z, lambda z: number(z, 2)),
        "p": (table.p, p_value),
        "odds ratio": (table.odds_ratio, significant),
        f"OR {tail:g}%": (table.odds_ratio_low, significant),
        f"OR {100 - tail:g}%": (table.odds_ratio_high, significant),
    }
    if model.covariance_root is None:
        columns = {title: columns[title] for title in ("estimate", "odds ratio")}
    elif model.method.covariance == "laplace":
        titles = {"std. error": "posterior sd"}
        columns = {titles.get(old, old): v for old, v in columns.items() if old not in ("z", "p")}
    aliased, rows = set(model.aliased), []
    for label, name, at in model.listed():
        cells = [written(values.flat[at]) for values, written in columns.values()]
        if not np.isfinite(estimate := table.estimate.flat[at]) and model.status != "diverged":
            cells = [""] * len(columns)
            cells[0] = "aliased" if name in aliased else limit_name(estimate)
        rows.append([label, *cells])
    heading = [_title(model), _counts(model)]
    if model.formula is not None:
        heading.insert(1, f"Formula: {textwrap.shorten(model.formula, 270, placeholder=' ...')}")
    return Summary(heading, ["", *columns], rows, list(_facts(model)))


def _title(model: Record) -> str:
    response = "y" if model.recipe.response is None else model.recipe.response.text
    if model.positive is None:
        against = "" if _reference(model) is None else f", each against {_reference(model)}"
        kind = model.family.name.capitalize()
        return f"{kind} logistic regression of {response}: {len(model.classes)} classes{against}"
    if model.method.proportions:
        return f"Logistic regression of the proportion {response}"
    if "trials" in model.recipe.roles:
        return f"Logistic regression of the successes in {response}, out of their trials"
    other, event = model.classes
    return f"Logistic regression of the event {response} = {event} (against {other})"


def _counts(model: Record) -> str:
    parts = [f"{model.n_used:,} rows used"]
    if model.n_dropped:
        parts.append(f"{model.n_dropped:,} incomplete dropped")
    if model.n_obs != model.n_used:
        parts.append(f"total weight {model.n_obs:,.10g}")
    if model.n_events is not None:
        parts.append(f"{model.n_events:,.10g} events")
    if model.n_clusters is not None:
        parts.append(f"{model.n_clusters:,} clusters")
    return ", ".join(parts)


def _conventions(model: Record) -> Iterator[str]:
    """How the columns were read."""
    design, kind = model.recipe.design, model.method.weight_type
    references = {
        f"{part.expression.text} = {part.levels[0]}": None
        for part in (design.parts if design else [])
        if part.levels and part.has_reference
    }
    if references:
        text = textwrap.shorten(", ".join(references), 450, placeholder=" ...")
        yield f"Reference levels: {text}."
    if kind is not None:
        yield f"The weights are {WEIGHTS[kind]} (see weight_type, --weight-type)."


def _errors(model: Record) -> Iterator[str]:
    kind = model.method.covariance
    if kind is None:
        yield f"No standard errors. {model.method.no_errors_because}"
    elif kind == "laplace":
        yield (
            "Errors and credible intervals: Laplace approximation, with the ridge as a normal "
            "prior. There are no p-values."
        )
    elif kind != "model":
        yield f"Standard errors: {COVARIANCES.get(kind, f'sandwich, {kind}')}."
    if kind is not None and model.df_tests is not None:
        yield f"Tests and intervals use t with {model.df_tests:,} degrees of freedom."
    if model.dispersion is not None:
        yield f"Dispersion {model.dispersion:.2f}; independent trials would give about 1."


def _facts(model: Record) -> Iterator[str]:
    method = model.method
    figures = {
        "Log-likelihood": model.loglik,
        "deviance": model.deviance,
        "null deviance": model.null_deviance,
        "AIC": model.aic,
        "BIC": model.bic,
    }
    yield ", ".join(f"{name} {number(v, 2)}" for name, v in figures.items() if v is not None)
    yield f"McFadden's R² {number(model.mcfadden_r2)}"
    yield from _conventions(model)
    if method.l1 or method.l2:
        units = "standardised" if method.standardize else "unscaled"
        yield f"Penalty: l2={method.l2:g}, l1={method.l1:g}, on {units} columns."
    if method.firth:
        yield "The estimates are Firth's bias-reduced ones."
    yield from _errors(model)
    if model.aliased:
        names = listing(model.aliased, 20)
        yield f"Aliased, as constant or a combination of earlier columns, and left out: {names}."
        if method.precision == "float32":
            yield "float32 tells columns apart to three digits; float64 may keep these."
    yield from model.notes
    how = f"solver {method.solver}, engine {method.engine}, {method.device}, {method.precision}"
    yield f"Status: {model.status} after {method.steps} steps ({how})."
    if model.status == "separated":
        yield f"The separation is {model.separation}, in {model.n_separated_rows:,} rows."
    if model.status != "converged":
        yield explanation(model)
