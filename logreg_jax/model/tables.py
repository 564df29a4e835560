"""Models side by side, for a paper."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from logreg_jax.errors import InputError, printable
from logreg_jax.model.coefficients import limit_name, quantile
from logreg_jax.model.fitted import Model
from logreg_jax.model.sets import Models
from logreg_jax.model.summary import COVARIANCES
from logreg_jax.runtime.display import Shown, Summary, number

if TYPE_CHECKING:
    from pandas import DataFrame

MARKDOWN = re.compile(r"[\\|*_\[\]<>`&$~]")


@dataclass(frozen=True, repr=False)
class ModelTable(Shown):
    """The result of `table`: a column for each model, and a row for each coefficient."""

    models: dict[str, Model]
    odds_ratios: bool
    level: float
    digits: int

    def summary(self) -> Summary:
        columns = [self._cells(model) for model in self.models.values()]
        names = dict.fromkeys(name for column in columns for name in column)
        rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
        known = [_facts(model) for model in self.models.values()]
        facts = ([title, *(own[title] for own in known)] for title in known[0])
        interval = f"Odds ratio ({100 * self.level:g}% interval)"
        corner = interval if self.odds_ratios else "Estimate (std. error)"
        return Summary([], [corner, *self.models], [*rows, *(f for f in facts if any(f[1:]))])

    def _cells(self, model: Model) -> dict[str, str]:
        table, cells, aliased = model.coefficients(self.level), {}, set(model.aliased)
        ratios = table.odds_ratio, table.odds_ratio_low, table.odds_ratio_high
        shown = ratios if self.odds_ratios else (table.estimate, table.se)
        for label, name, at in model.listed():
            value, *spread = (self._rounded(values.flat[at]) for values in shown)
            if np.isfinite(estimate := table.estimate.flat[at]):
                cells[label] = f"{value} ({', '.join(spread)})" if all(spread) else value
            else:
                cells[label] = "aliased" if name in aliased else value or limit_name(estimate)
        return cells

    def _rounded(self, value: float) -> str:
        """With more digits where rounding would hide the effect, as for an odds ratio of 1.0004."""
        effect = min(abs(value), abs(value - 1)) if self.odds_ratios else abs(value)
        if 0 < abs(value) < 1e-4:
            return f"{value:.1e}"
        needed = int(np.ceil(-np.log10(effect))) if 0 < effect < 1 else 0
        return number(value, max(self.digits, min(needed, 8)))

    def to_dict(self) -> dict[str, Any]:
        return {name: model.to_dict(self.level) for name, model in self.models.items()}

    def to_frame(self) -> "DataFrame":
        """Unrounded, with each model's `to_frame()` under its name: `frame["(1)", "se"]`."""
        import pandas

        frames = {name: model.to_frame(self.level) for name, model in self.models.items()}
        return pandas.concat(frames, axis=1, sort=False)

    def to_markdown(self) -> str:
        return self._written("pipe", lambda cell: MARKDOWN.sub(r"\\\g<0>", cell))

    def to_html(self) -> str:
        return self._written("html")

    def to_latex(self) -> str:
        """A `tabular`, which needs the booktabs package."""
        text = self._written("latex_booktabs").replace("|", r"\textbar{}")
        # The end of the row above would take a leading [ or * for its own argument.
        return re.sub(r"(?m)^ *(?=[\[*])", " {}", text)

    def _written(self, style: str, escaped: Callable[[str], str] = str) -> str:
        from tabulate import tabulate

        table = self.summary()
        head, *rows = ([escaped(printable(c)) for c in row] for row in [table.columns, *table.rows])
        sides = ["left", *["right"] * len(self.models)]
        return str(tabulate(rows, head, style, colalign=sides, disable_numparse=True))


def _facts(model: Model) -> dict[str, str]:
    """The rows below the coefficients. One that is blank for every model is left out."""
    method, recipe = model.method, model.recipe
    outcome = "y" if recipe.response is None else recipe.response.text
    if not (model.positive is None or method.proportions or "trials" in recipe.roles):
        outcome += f" = {model.positive}"
    errors, strengths = method.covariance or "none", {"l1": method.l1, "l2": method.l2}
    penalty = ", ".join(f"{name}={value:g}" for name, value in strengths.items() if value)
    return {
        "Outcome": outcome,
        "Rows": f"{model.n_used:,}",
        "Events": "" if model.n_events is None else f"{model.n_events:,.10g}",
        "Log-likelihood": number(model.loglik, 2),
        "AIC": number(model.aic, 2),
        "Errors": "" if errors == "model" else COVARIANCES.get(errors, errors),
        "Penalty": "Firth" if method.firth else penalty,
        "Status": "" if model.status == "converged" else model.status,
    }


def table(
    models: Model | Iterable[Model] | Mapping[str, Model],
    *,
    odds_ratios: bool = True,
    level: float = 0.95,
    digits: int = 2,
) -> ModelTable:
    """Set models side by side: a list, or a dict whose keys head the columns.

    A cell holds an odds ratio and its Wald interval, or without `odds_ratios` an estimate and its
    standard error, to at least `digits` decimals.
    """
    quantile(level)
    if not isinstance(digits, int) or not 0 <= digits <= 15:
        raise InputError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    if isinstance(models, Models):
        named = dict(zip(models.targets, models, strict=True))
    elif isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        listed = models if isinstance(models, Iterable) else [models]
        named = {f"({j})": model for j, model in enumerate(listed, 1)}
    if not named or not all(isinstance(model, Model) for model in named.values()):
        raise InputError("table takes a list or dict of fitted models, as in table([m1, m2]).")
    return ModelTable(named, odds_ratios, level, digits)
