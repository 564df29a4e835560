"""A model's results: as a dict, and as a table with its facts."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from logreg_jax.errors import listing
from logreg_jax.model.fitted import Model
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


def explanation(model: Model) -> str:
    """The status in words, with the remedies that this kind of model has."""
    if model.status == "separated" and not model.multinomial:
        return f"{EXPLANATIONS[model.status]} Firth's fit, firth=True (--firth), is finite too."
    return EXPLANATIONS[model.status]


def modelled_classes(model: Model) -> range:
    """The classes with coefficients of their own: an unpenalised fit's first is the reference."""
    return range(not model.method.penalised, len(model.classes))


def _limit_name(limit: float) -> str:
    return "undetermined" if np.isnan(limit) else f"{limit:+}"


def as_dict(model: Model, level: float) -> dict[str, Any]:
    table = model.coefficients(level)

    def named(values: np.ndarray) -> dict[Any, Any]:
        if not model.multinomial:
            return dict(zip(table.names, values, strict=True))
        return {
            model.classes[c]: dict(zip(table.names, values[:, c], strict=True))
            for c in modelled_classes(model)
        }

    def unbounded(limits: dict[str, float]) -> dict[str, str]:
        return {name: _limit_name(limit) for name, limit in limits.items() if limit != 0}

    limits = named(model.as_table(model.limits)[not model.method.intercept :])
    if model.multinomial:
        infinite: dict[Any, Any] = {
            c: found for c, some in limits.items() if (found := unbounded(some))
        }
    else:
        infinite = unbounded(limits)
    inference = {
        "se": table.se,
        "z": table.z,
        "p": table.p,
        f"ci{100 * level:g}_wald": np.stack([table.low, table.high], axis=-1),
        "odds_ratio_low": table.odds_ratio_low,
        "odds_ratio_high": table.odds_ratio_high,
    }
    has_errors = model.covariance_root is not None
    return strict(
        {
            "status": model.status,
            "message": explanation(model),
            "formula": model.formula,
            "positive": model.positive,
            "classes": model.classes,
            "reference": model.classes[0]
            if model.multinomial and not model.method.penalised
            else None,
            "coef": named(table.estimate),
            **{key: named(values) if has_errors else None for key, values in inference.items()},
            "odds_ratio": named(table.odds_ratio),
            "aliased": model.aliased,
            "infinite": infinite,
            "separated": model.status == "separated",
            "separation": model.measures.separation,
            **asdict(model.measures),
            "threshold": None if model.multinomial else model.threshold,
            "method": asdict(model.method),
            "notes": model.notes,
        }
    )


def summarise(model: Model, level: float) -> Summary:
    table, has_errors = model.coefficients(level), model.covariance_root is not None
    headings = {"estimate": "estimate", "odds_ratio": "odds ratio"}
    if has_errors:
        tail = 50 * (1 - level)
        headings = {
            "estimate": "estimate",
            "se": "std. error",
            "z": "z" if model.measures.df_tests is None else "t",
            "p": "p",
            "odds_ratio": "odds ratio",
            "odds_ratio_low": f"OR {tail:g}%",
            "odds_ratio_high": f"OR {100 - tail:g}%",
        }
    formats = {"z": lambda z: number(z, 2), "p": p_value}
    aliased, rows = set(model.aliased), []
    for c in modelled_classes(model) if model.multinomial else [None]:
        for j, name in enumerate(table.names):
            at = j if c is None else (j, c)
            cells = [formats.get(key, significant)(getattr(table, key)[at]) for key in headings]
            if not np.isfinite(table.estimate[at]) and model.status != "diverged":
                cells = [""] * len(headings)
                cells[0] = "aliased" if name in aliased else _limit_name(table.estimate[at])
            rows.append([name if c is None else f"{model.classes[c]}: {name}", *cells])
    heading = [_title(model), _counts(model)]
    if model.formula is not None:
        heading.insert(1, f"Formula: {textwrap.shorten(model.formula, 270, placeholder=' ...')}")
    return Summary(heading, ["", *headings.values()], rows, _facts(model))


def _title(model: Model) -> str:
    response = "y" if model.recipe.response is None else model.recipe.response.text
    if model.multinomial:
        against = "" if model.method.penalised else f", each against {model.classes[0]}"
        return (
            f"Multinomial logistic regression of {response}: {len(model.classes)} classes{against}"
        )
    if model.method.proportions:
        return f"Logistic regression of the proportion {response}"
    if "trials" in model.recipe.roles:
        return f"Logistic regression of the successes in {response}, out of their trials"
    return (
        f"Logistic regression of the event {response} = {model.classes[1]} (against "
        f"{model.classes[0]})"
    )


def _counts(model: Model) -> str:
    measures = model.measures
    parts = [f"{measures.n_used:,} rows used"]
    if measures.n_dropped:
        parts.append(f"{measures.n_dropped:,} incomplete dropped")
    if measures.n_obs != measures.n_used:
        parts.append(f"total weight {measures.n_obs:,.10g}")
    if measures.n_events is not None:
        parts.append(f"{measures.n_events:,.10g} events")
    if measures.n_clusters is not None:
        parts.append(f"{measures.n_clusters:,} clusters")
    return ", ".join(parts)


def _conventions(model: Model) -> Iterator[str]:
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


def _errors(model: Model) -> Iterator[str]:
    kind, measures = model.method.covariance, model.measures
    if kind is None:
        yield f"No standard errors. {model.method.no_errors_because}"
    elif kind != "model":
        yield f"Standard errors: {COVARIANCES.get(kind, f'sandwich, {kind}')}."
    if kind is not None and measures.df_tests is not None:
        yield f"Tests and intervals use t with {measures.df_tests:,} degrees of freedom."
    if measures.dispersion is not None:
        yield f"Dispersion {measures.dispersion:.2f}; independent trials would give about 1."


def _facts(model: Model) -> list[str]:
    method, measures = model.method, model.measures
    figures = {
        "Log-likelihood": measures.loglik,
        "deviance": measures.deviance,
        "null deviance": measures.null_deviance,
        "AIC": measures.aic,
        "BIC": measures.bic,
    }
    facts = [
        ", ".join(
            f"{name} {number(value, 2)}" for name, value in figures.items() if value is not None
        ),
        f"McFadden's R² {number(measures.mcfadden_r2)}",
        *_conventions(model),
    ]
    if method.penalised:
        units = "standardised" if method.standardize else "unscaled"
        facts.append(f"Penalty: l2={method.l2:g}, l1={method.l1:g}, on {units} columns.")
    if method.firth:
        facts.append("The estimates are Firth's bias-reduced ones.")
    facts += _errors(model)
    if model.aliased:
        facts.append(
            "Aliased, as constant or a combination of earlier columns, and left out: "
            f"{listing(model.aliased, 20)}."
        )
    if model.aliased and method.precision == "float32":
        facts.append("float32 tells columns apart to three digits; float64 may keep these.")
    facts += model.notes
    facts.append(
        f"Status: {model.status} after {method.steps} steps (solver {method.solver}, "
        f"{method.device}, {method.precision})."
    )
    if model.status == "separated":
        facts.append(
            f"The separation is {measures.separation}, in {measures.n_separated_rows:,} rows."
        )
    if model.status != "converged":
        facts.append(explanation(model))
    return facts
