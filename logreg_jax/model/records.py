"""What a model keeps of its fit, and the coefficients that follow from it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from logreg_jax.core.families import Family
from logreg_jax.core.layout import History, Params
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.table import Label
from logreg_jax.errors import InputError
from logreg_jax.model.coefficients import INTERCEPT, Coefficients, limit_name, uncentre, wald
from logreg_jax.model.dependences import Dependences


@dataclass(frozen=True)
class Method:
    intercept: bool
    l2: float
    l1: float
    standardize: bool
    firth: bool
    class_weight: tuple[float, ...] | None
    covariance: str | None  # the kind of standard errors
    no_errors_because: str | None
    solver: str
    steps: int
    device: str
    precision: str
    engine: str = "jax"
    weight_type: str | None = None  # "frequency" or "sampling"
    proportions: bool = False  # the outcome was shares, not labels or successes
    own_objective: bool = False  # `solve` minimised something else, or stopped short

    @property
    def penalised(self) -> bool:
        return bool(self.l1 or self.l2 or self.own_objective)


@dataclass(frozen=True, eq=False, kw_only=True)
class Measures:
    """None marks a measure that does not apply to the fit."""

    n_used: int
    n_dropped: int
    n_obs: float  # the sum of weights or trials
    n_events: float | None
    separation: str  # "none", "quasi-complete" or "complete"
    n_separated_rows: int
    n_parameters: int
    cost: float
    loglik: float
    penalized_loglik: float | None
    deviance: float
    null_deviance: float
    mcfadden_r2: float
    df_residual: float | None
    aic: float | None
    bic: float | None
    n_clusters: int | None = None
    dispersion: float | None = None  # of rows with several trials: Pearson's χ² / df_residual

    @property
    def df_tests(self) -> int | None:
        """The degrees of freedom of clustered tests and intervals, which use Student's t."""
        return None if self.n_clusters is None else self.n_clusters - 1

    def measures(self) -> dict[str, float | str | None]:
        """`loglik`, `aic`, `n_used` and the other measures of the fit, by name."""
        return {field.name: getattr(self, field.name) for field in fields(Measures)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record(Measures):
    """The part of a `Model` that is summarised and saved."""

    family: Family
    names: tuple[str, ...]
    classes: tuple[Label, ...]  # of two, the event is the last
    status: str
    # The parameters are kept about the columns' centre. In raw units, a timestamp column would
    # make the variance of a prediction negative by cancellation.
    centre: np.ndarray
    theta: np.ndarray  # (P,): finite even if the fit is separated
    # (P, P): rootᵀ·root is the covariance of theta. That product loses the digits of a raw cubic.
    covariance_root: np.ndarray | None
    is_aliased: np.ndarray
    limits: np.ndarray  # (P,): ±inf or NaN where there is no finite estimate, and otherwise 0
    direction: np.ndarray | None  # (P,): a separated fit is theta + ∞·direction
    recipe: Recipe
    method: Method
    notes: tuple[str, ...] = ()
    threshold: float = 0.5
    history: History | None = None
    dependences: Dependences | None = None  # among the columns, if some are aliased

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"The threshold must lie between 0 and 1, not {self.threshold!r}.")
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @property
    def formula(self) -> str | None:
        """The formula's text; None for a model of arrays."""
        design, response = self.recipe.design, self.recipe.response
        if self.recipe.formula is not None or design is None:
            return self.recipe.formula
        terms = [*design.spans] if self.method.intercept else ["0", *design.spans]
        return f"{'y' if response is None else response.text} ~ {' + '.join(terms) or 1}"

    @property
    def terms(self) -> dict[str, range]:
        """Each term's name and its columns."""
        if self.recipe.design is not None:
            return self.recipe.design.spans
        return {name: range(j, j + 1) for j, name in enumerate(self.names)}

    @property
    def positive(self) -> Label | None:
        """The event whose probability is modelled; None for a multinomial."""
        return None if self.family.event is None else self.classes[self.family.event]

    @property
    def equations(self) -> dict[Label | None, int]:
        """Which column of coefficients each class has. An unpenalised fit's first class has none,
        as it is the reference, and a model of one logit has its only column under None."""
        if not self.family.layout.shape:
            return {None: 0}
        return {label: c for c, label in enumerate(self.classes) if c or self.method.penalised}

    @property
    def coef(self) -> np.ndarray:
        """(d,) or (d, k). NaN where aliased or undetermined, ±inf where separated."""
        return self._estimates[1:].copy()

    @property
    def intercept(self) -> Any:
        """A float, or (k,)."""
        return self._estimates[0].copy() if self.family.layout.shape else float(self._estimates[0])

    @property
    def params(self) -> Params:
        """For the pure functions. An aliased column's coefficient is zero."""
        if self.direction is not None:
            raise InputError(
                "This fit is separated, so no finite params give its predictions. Refit with l2 "
                "or firth, or read the limits in coef."
            )
        params = self.family.layout.params(self.theta, self.centre)
        return Params(params.coef.copy(), params.intercept)

    @property
    def se(self) -> np.ndarray | None:
        """The standard errors of `coef`, or None if the fit has none."""
        return None if self.covariance_root is None else self._errors[1:].copy()

    @property
    def intercept_se(self) -> Any:
        return None if self.covariance_root is None else self._errors[0].copy()

    @property
    def covariance(self) -> np.ndarray | None:
        """(P, P) in the user's units, the intercept first; NaN where no estimate is finite."""
        if self.covariance_root is None:
            return None
        root = uncentre(self.covariance_root.T, self.centre)
        known = np.isfinite(self._errors).ravel()
        return np.where(known & known[:, None], root @ root.T, np.nan)

    @property
    def aliased(self) -> list[str]:
        """The columns left out as combinations of earlier ones."""
        rows = self.family.layout.grid(self.is_aliased).max(axis=1)
        return [name for name, out in zip((INTERCEPT, *self.names), rows, strict=True) if out]

    @property
    def infinite(self) -> dict[str, Any]:
        """Each coefficient with no finite estimate: "+inf", "-inf" or "undetermined"."""
        grid, names = self.family.layout.grid(self.limits), (INTERCEPT, *self.names)
        found = {
            label: {names[j]: limit_name(grid[j, c]) for j in np.flatnonzero(grid[:, c])}
            for label, c in self.equations.items()
        }
        return found.get(None, {str(label): some for label, some in found.items() if some})

    @cached_property
    def _estimates(self) -> np.ndarray:
        finite = np.where(self.is_aliased, np.nan, uncentre(self.theta, self.centre))
        return self.family.layout.table(np.where(self.limits == 0, finite, self.limits))

    @cached_property
    def _errors(self) -> np.ndarray:
        if self.covariance_root is None:
            return np.full(self._estimates.shape, np.nan)
        errors = np.linalg.norm(uncentre(self.covariance_root.T, self.centre), axis=1)
        errors = self.family.layout.table(errors)
        return np.where(np.isfinite(self._estimates) & (errors > 0), errors, np.nan)

    def coefficients(self, level: float = 0.95) -> Coefficients:
        """Estimates, standard errors, z, p, Wald intervals and odds ratios, as arrays."""
        kept = slice(not self.method.intercept, None)
        estimate, se = self._estimates[kept].copy(), self._errors[kept].copy()
        table = self.inferred((INTERCEPT, *self.names)[kept], estimate, se, level)
        if self.family.layout.shape:
            table.places = {label: at for label, _, at in self.listed()}
        return table

    def inferred(
        self, names: tuple[str, ...], estimate: np.ndarray, se: np.ndarray, level: float
    ) -> Coefficients:
        """Intervals and tests as this fit's errors allow: a posterior's spread tests nothing."""
        table = wald(names, estimate, se, level, self.df_tests)
        if self.method.covariance == "laplace":
            return table._replace(z=np.full_like(se, np.nan), p=np.full_like(se, np.nan))
        return table

    def listed(self) -> list[tuple[str, str, int]]:
        """Each coefficient to show: its label, its column, and its flat place in `coefficients`."""
        names = (INTERCEPT, *self.names)[not self.method.intercept :]
        return [
            (name if label is None else f"{label}: {name}", name, j * self.family.outputs + c)
            for label, c in self.equations.items()
            for j, name in enumerate(names)
        ]
