"""The model's assumptions, each with a figure and a plain sentence."""

import re
from dataclasses import dataclass
from keyword import iskeyword
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from scipy.special import chdtrc

from logreg_jax.core.families import Binary
from logreg_jax.data.dataset import class_totals
from logreg_jax.data.files.sources import Source, is_table
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import listing
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.runtime.display import Results, Shown, Summary, frame_of_rows, strict
from logreg_jax.stats import predictors
from logreg_jax.stats.predictors import Bend, Confounding, Inflation
from logreg_jax.stats.revisiting import Revisit, Revisiting, revisit

if TYPE_CHECKING:
    from pandas import DataFrame

HIGH_VIF = 5.0
FEW_EVENTS_PER_PARAMETER = 10.0
SERIAL_Z = 3.29  # one false alarm in a thousand
LINEARITY_LEVEL = DISPERSION_LEVEL = 0.01
ID_NAME = re.compile(r"(?i:(.*[ _.])?id)|.*[a-z]I[dD]")


class Check(NamedTuple):
    ok: bool | None  # None if it could not be checked
    figure: float
    sentence: str


@dataclass(frozen=True, repr=False)
class Assumptions(Shown):
    """Each check by name, and the tables behind three of them."""

    checks: dict[str, Check]
    vif: Results[Inflation]
    linearity: Results[Bend]
    confounding: Results[Confounding]
    note: str | None = None

    @property
    def ok(self) -> bool:
        return all(check.ok is not False for check in self.checks.values())

    @property
    def tables(self) -> list[Results[Any]]:
        return [table for table in (self.vif, self.linearity, self.confounding) if table]

    def summary(self) -> Summary:
        marks = {True: "ok", False: "warning", None: "not checked"}
        lines = [
            f"{name.replace('_', ' ').capitalize()} [{marks[c.ok]}]: {c.sentence}"
            for name, c in self.checks.items()
        ]
        return Summary(["Assumptions", *filter(None, [self.note])], [""], [], lines)

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *map(repr, self.tables)])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(table._repr_html_() for table in self.tables)

    def to_dict(self) -> dict[str, Any]:
        checks = {name: check._asdict() for name, check in self.checks.items()}
        tables = {name: vars(self)[name].to_dict() for name in ("vif", "linearity", "confounding")}
        return strict({"checks": checks, **tables})

    def to_frame(self) -> "DataFrame":
        return frame_of_rows(self.checks)


def check_assumptions(
    model: Model, data: Any, y: Any = None, **keywords: Unpack[Revisiting]
) -> Assumptions:
    """Check independence, collinearity, linearity, sample size and confounding, given the rows.

    `ids` (n,), or a column's name, says whose row each is. By default it is a column named like
    `id` or `patient_id`. A penalised model is checked without its penalty.
    """
    if (ids := keywords.get("ids")) is None:
        ids = id_column(model, data, keywords.get("options"))
    with revisit(model, data, y, keywords | {"ids": ids}) as fit:
        processes.require_alone("The check of assumptions")
        binary = isinstance(model.family, Binary)
        only_binary = _unchecked("It is checked for binary models.")
        vif = predictors.inflation(fit)
        bends = predictors.linearity(fit) if binary else {}
        effects = predictors.confounding(fit) if binary else {}
        checks = {
            "independence": _independence(fit, ids if isinstance(ids, str) else "id"),
            "multicollinearity": _collinearity(vif, model.aliased),
            "linearity": _linearity(bends, model.recipe) if binary else only_binary,
            "sample_size": _sample_size(fit),
            "confounding": _confounding(effects) if binary else only_binary,
        }
    return Assumptions(
        checks,
        Results("Variance inflation", vif),
        Results("Linearity: score tests for a spline", bends),
        Results("Each effect alone, and adjusted for the other terms", effects),
        "These describe the model without its penalty." if model.method.penalised else None,
    )


def id_column(model: Model, data: Any, options: ReadOptions | None) -> str | None:
    """A table's column that is named like an id, unless the model already allows for clusters."""
    design = model.recipe.design
    if design is None or not is_table(data) or "cluster" in model.recipe.roles:
        return None
    unused = (name for name in Source(data, options).header.names if name not in design.variables)
    return next(filter(ID_NAME.fullmatch, unused), None)


def _unchecked(why: str) -> Check:
    return Check(None, np.nan, why)


def _independence(fit: Revisit, id_name: str) -> Check:
    dataset = fit.task.dataset
    if (fit.model.method.covariance or "").startswith("cluster"):
        clusters = dataset.groups("cluster")
        count = np.nan if clusters is None else len(np.unique(clusters))
        sentence = "The standard errors already allow for dependence within clusters."
        return Check(True, count, sentence)
    if (ids := dataset.groups("ids")) is not None:
        sizes = np.bincount(ids[ids >= 0])
        if repeated := int(sizes[sizes > 1].sum()):
            facts = f"{repeated:,} rows share their {id_name} with another row"
            harm = "the standard errors are probably too small"
            remedy = f"Use cluster-robust errors: --cluster {id_name}."
            return Check(False, repeated, f"{facts}, so {harm}. {remedy}")
    spread, serial = _overdispersion(fit.model), _serial_correlation(fit)
    return serial if spread is None or (spread.ok and serial.ok is False) else spread


def _overdispersion(model: Model) -> Check | None:
    """Pearson's test, for rows of several trials."""
    dispersion, df = model.dispersion, model.df_residual
    if dispersion is None or df is None:
        return None
    p = float(chdtrc(df, dispersion * df))
    facts = f"The counts have a dispersion of {dispersion:.2f} (p = {p:.2g})"
    if p >= DISPERSION_LEVEL:
        return Check(True, dispersion, f"{facts}, which independent trials explain.")
    if model.method.covariance not in (None, "model"):
        return Check(True, dispersion, f"{facts}, which the sandwich errors allow for.")
    cause = "a row's trials are not independent, or a term is missing"
    harm = f"The standard errors are about {dispersion**0.5:.1f} times too small"
    return Check(False, dispersion, f"{facts}, so {cause}. {harm}: use the covariance HC3.")


def _serial_correlation(fit: Revisit) -> Check:
    dataset = fit.task.dataset
    in_order = np.count_nonzero(np.diff(dataset.y, axis=0)) <= 1
    counts = dataset.repeats is not None and dataset.repeats.max() > 1
    if in_order or counts or fit.model.family.layout.shape:
        why = "are sorted by the outcome" if in_order else "are counts, or have several classes"
        sentence = f"No repeated ids were seen. The rows {why}, so their order says nothing."
        return _unchecked(sentence)
    residuals, variances = (part.astype(float) for part in fit.derivatives)
    if dataset.y.dtype.kind == "f" and dataset.trials is None:  # shares have no known variance
        variances = residuals**2
    elif not dataset.counted and dataset.weights is not None:
        trials = 1 if dataset.trials is None else np.maximum(dataset.trials, 1)
        variances *= dataset.weights / trials
    spread = float(variances[1:] @ variances[:-1]) ** 0.5
    products = float(residuals[1:] @ residuals[:-1])
    if spread == 0:
        return _unchecked("The rows are predicted perfectly, so there are no residuals to compare.")
    correlation = products / float(residuals @ residuals)
    facts = f"The residuals of neighbouring rows have a correlation of {correlation:.3f}"
    if abs(products) < SERIAL_Z * spread or abs(correlation) < SERIAL_Z / len(residuals) ** 0.5:
        return Check(True, correlation, f"{facts}, which chance explains.")
    remedy = "If rows come in groups or runs, use cluster-robust errors (--cluster)."
    return Check(False, correlation, f"{facts}. {remedy}")


def _collinearity(vif: dict[str, Inflation], aliased: list[str]) -> Check:
    scaled = {name: entry.gvif_adjusted**2 for name, entry in vif.items()}
    if aliased:
        return Check(False, np.inf, f"{listing(aliased)} only repeat what earlier columns say.")
    if not scaled:
        return _unchecked("There are no finite effects to compare.")
    worst = max(scaled, key=scaled.__getitem__)
    facts = f"The largest variance inflation is {scaled[worst]:.2f}, for {worst}"
    if high := [name for name, value in scaled.items() if value >= HIGH_VIF]:
        harm = f"The effects of {listing(high)} are hard to tell from the others'."
        return Check(False, scaled[worst], f"{facts}. {harm}")
    return Check(True, scaled[worst], f"{facts}, which is under {HIGH_VIF:g}.")


def _linearity(bends: dict[str, Bend], recipe: Recipe) -> Check:
    if not bends:
        return _unchecked("No numeric predictor can be tested.")
    adjusted = {name: min(bend.p * len(bends), 1.0) for name, bend in bends.items()}  # Bonferroni
    least = min(adjusted.values())
    if bent := [name for name, p in adjusted.items() if p < LINEARITY_LEVEL]:
        facts = f"The log-odds bend with {listing(bent)} (adjusted p = {least:.2g})"
        terms = " + ".join(_mending_term(name, recipe) for name in bent[:5])
        return Check(False, least, f"{facts}. In a formula, try {terms} instead.")
    facts = "No numeric predictor shows a bend that the model misses"
    return Check(True, least, f"{facts} (least adjusted p = {least:.2g}).")


def _mending_term(name: str, recipe: Recipe) -> str:
    """A spline with as many knots as the test's, or with more than the variable already has."""
    parts = recipe.design.parts if recipe.design else []
    df = 2 + max((part.filled for part in parts if name in part.expression.columns), default=1)
    written = name if name.isidentifier() and not iskeyword(name) else f"`{name}`"
    return f"ns(days({written}), {df})" if name in recipe.dates else f"ns({written}, {df})"


def _sample_size(fit: Revisit) -> Check:
    dataset = fit.task.dataset
    totals = dataset.class_totals / (np.array(dataset.class_weight) if dataset.class_weight else 1)
    if dataset.weight_type == "sampling":
        seen = dataset.repeats if dataset.trials is None else dataset.trials
        totals = class_totals(dataset.y, seen, len(totals))
    estimated = fit.model.family.layout.grid(fit.objective.free & ~fit.estimate.aliased)
    count = max(int(estimated[1:].any(axis=1).sum()), 1)
    figure = float(totals.min() / count)
    facts = f"The rarest class has {totals.min():,.0f} rows for {count} coefficients"
    facts += f": {figure:.1f} events per parameter"
    if figure >= FEW_EVENTS_PER_PARAMETER:
        return Check(True, figure, f"{facts}.")
    harm = f"Under {FEW_EVENTS_PER_PARAMETER:g}, effects are overstated"
    return Check(False, figure, f"{facts}. {harm}: use fewer terms, --firth or a penalty.")


def _confounding(effects: dict[str, Confounding]) -> Check:
    if not effects:
        return _unchecked("No term has one finite effect to compare.")
    reversals = [
        f"{name} is {entry.alone:+.4g} alone but {entry.adjusted:+.4g} adjusted: the sign "
        f"reverses, mostly because of {entry.because_of}."
        for name, entry in effects.items()
        if entry.reversed and entry.clear
    ]
    sentence = " ".join(reversals) or "No clear effect changes sign on adjustment."
    return Check(not reversals, len(reversals), sentence)
