"""A fitted model: an immutable value that holds no rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from logreg_jax.core.families import log_probabilities, probabilities
from logreg_jax.core.layout import History
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.labels import class_index
from logreg_jax.data.new_rows import NewRows, new_rows, over_rows, reject_infinite
from logreg_jax.data.table import Label
from logreg_jax.errors import InputError, listing
from logreg_jax.model.coefficients import INTERCEPT, Coefficients, quantile, uncentre, wald
from logreg_jax.model.dependences import Dependences
from logreg_jax.model.records import Measures, Method
from logreg_jax.runtime.output import PathArgument

if TYPE_CHECKING:
    from logreg_jax.runtime.display import Summary

# A separating direction raises each separated training row by at least 1; less than this is
# rounding.
ON_THE_BOUNDARY = 1e-5


class Interval(NamedTuple):
    """Per row: the probability and the log-odds, each with a standard error and interval."""

    probability: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray
    log_odds: np.ndarray
    log_odds_se: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The result of `fit`. Shapes use d columns, k classes and P = d + 1, or (d + 1)·k, parameters.

    The prediction methods take an array (n, d) or a table with the fitted columns, and these
    keywords: `offset`; `unseen` ("error", "empty" or "reference"), for new levels and other rows
    that the training data cannot determine; and `options`, a `ReadOptions`.
    An incomplete row gives NaN, or None from `predict`.
    """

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
    measures: Measures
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

    def __repr__(self) -> str:
        return f"<Model of {len(self.names)} columns, classes {self.classes}: {self.status}>"

    def __getattr__(self, name: str) -> Any:
        """`loglik`, `aic`, `n_used` and the other measures are attributes of the model too."""
        if name in Measures.__dataclass_fields__:
            return getattr(self.measures, name)
        raise AttributeError(f"'Model' object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *Measures.__dataclass_fields__]

    @property
    def multinomial(self) -> bool:
        return len(self.theta) > len(self.names) + 1

    @property
    def formula(self) -> str | None:
        """The formula's text; None for a model of arrays."""
        design, response = self.recipe.design, self.recipe.response
        if self.recipe.formula is not None or design is None:
            return self.recipe.formula
        terms = [*design.spans] if self.method.intercept else ["0", *design.spans]
        return f"{'y' if response is None else response.text} ~ {' + '.join(terms) or 1}"

    @property
    def positive(self) -> Label | None:
        """The event whose probability is modelled; None for a multinomial."""
        return None if self.multinomial else self.classes[1]

    @property
    def coef(self) -> np.ndarray:
        """(d,) or (d, k). NaN where aliased or undetermined, ±inf where separated."""
        return self._estimates[1:].copy()

    @property
    def intercept(self) -> Any:
        """A float, or (k,)."""
        return self._estimates[0].copy() if self.multinomial else float(self._estimates[0])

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
        rows = self.is_aliased.reshape(len(self.names) + 1, -1).max(axis=1)
        return [name for name, out in zip((INTERCEPT, *self.names), rows, strict=True) if out]

    @property
    def infinite(self) -> dict[str, Any]:
        """Each coefficient with no finite estimate: "+inf", "-inf" or "undetermined"."""
        return self.to_dict()["infinite"]

    @cached_property
    def _estimates(self) -> np.ndarray:
        finite = np.where(self.is_aliased, np.nan, uncentre(self.theta, self.centre))
        return self.as_table(np.where(self.limits == 0, finite, self.limits))

    @cached_property
    def _errors(self) -> np.ndarray:
        if self.covariance_root is None:
            return np.full(self._estimates.shape, np.nan)
        errors = self.as_table(
            np.linalg.norm(uncentre(self.covariance_root.T, self.centre), axis=1)
        )
        return np.where(np.isfinite(self._estimates) & (errors > 0), errors, np.nan)

    def as_table(self, parameters: np.ndarray) -> np.ndarray:
        """A vector (P,) as (d + 1,), or as (d + 1, k)."""
        return parameters.reshape(len(self.names) + 1, -1) if self.multinomial else parameters

    def coefficients(self, level: float = 0.95) -> Coefficients:
        """Estimates, standard errors, z, p, Wald intervals and odds ratios, as arrays."""
        kept = slice(not self.method.intercept, None)
        names = (INTERCEPT, *self.names)[kept]
        return wald(
            names,
            self._estimates[kept].copy(),
            self._errors[kept].copy(),
            level,
            self.measures.df_tests,
        )

    def summary(self, level: float = 0.95) -> "Summary":
        """The coefficient table and the facts of the fit, for a terminal or a notebook."""
        from logreg_jax.model.summary import summarise

        return summarise(self, level)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The results by name, ready for strict JSON."""
        from logreg_jax.model.summary import as_dict

        return as_dict(self, level)

    def save(self, path: PathArgument) -> None:
        """Write the model as JSON, atomically. `load` reads it."""
        from logreg_jax.model.storage import save

        save(self, path)

    def with_threshold(self, threshold: float) -> "Model":
        """A copy whose `predict` uses this threshold."""
        return replace(self, threshold=float(threshold))

    def log_odds(self, data: Any, **keywords: Any) -> np.ndarray:
        """The logits: (n,), or (n, k)."""
        return self._each_batch(self.logits_of, data, keywords)

    def predict_proba(self, data: Any, **keywords: Any) -> np.ndarray:
        """The event's probability (n,), or each class's (n, k)."""
        return probabilities(self.log_odds(data, **keywords))

    def predict_log_proba(
        self, data: Any, label: Label | None = None, **keywords: Any
    ) -> np.ndarray:
        """The log of `predict_proba`, accurate in the tails; with `label`, of that class (n,)."""
        logs = log_probabilities(self.log_odds(data, **keywords))
        if label is None and self.multinomial:
            return logs
        return logs[:, -1 if label is None else class_index(self.classes, label, "label")]

    def predict(self, data: Any, threshold: float | None = None, **keywords: Any) -> np.ndarray:
        """Labels (n,): the event from the threshold up, or the likeliest of several classes."""
        choices = self.choose(self.predict_proba(data, **keywords), threshold)
        mixed = len({isinstance(label, str) for label in self.classes}) > 1
        if mixed or choices.min(initial=0) < 0:
            return np.array([*self.classes, None], object)[choices]
        return np.array(self.classes)[choices]

    def predict_interval(self, data: Any, level: float = 0.95, **keywords: Any) -> Interval:
        """Probabilities (n,) with delta-method errors, and Wald intervals on the log-odds scale."""
        table = self._each_batch(
            lambda rows: np.column_stack(self.interval_of(rows, level)),
            data,
            keywords,
            len(Interval._fields),
        )
        return Interval(*table.T)

    def choose(self, probability: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Positions in `classes` for some probabilities; −1 for NaN."""
        if self.multinomial:
            if threshold is not None:
                raise InputError(
                    "A multinomial model predicts its likeliest class, with no threshold."
                )
            return np.where(np.isnan(probability[:, 0]), -1, probability.argmax(axis=1))
        cut = self.threshold if threshold is None else self.with_threshold(threshold).threshold
        return np.where(np.isnan(probability), -1, probability >= cut)

    def logits_of(self, rows: NewRows) -> np.ndarray:
        z = self._linear(rows.X, self.theta)
        if np.isfinite(self.theta).all():
            reject_infinite(rows.X, z)
        if rows.offset is not None:
            if rows.offset.shape != z.shape:
                raise InputError(f"offset has shape {rows.offset.shape}, but the logits {z.shape}.")
            z += rows.offset
        if self.dependences is not None and rows.unseen != "reference":
            undetermined = self.dependences.broken_by(rows.X, self.centre)
            if rows.unseen == "error" and undetermined.any():
                at = int(undetermined.argmax())
                raise self.undetermined(at if rows.numbers is None else rows.numbers[at])
            z[undetermined] = np.nan
        if self.direction is None:
            return z
        lean = self._linear(rows.X, self.direction)
        lean = lean - lean.max(axis=1, keepdims=True) if self.multinomial else lean
        return np.where((abs(lean) > ON_THE_BOUNDARY) & ~np.isnan(z), np.copysign(np.inf, lean), z)

    def interval_of(self, rows: NewRows, level: float) -> Interval:
        root = self.covariance_root
        if root is None or self.multinomial:
            reason = self.method.no_errors_because or "It is multinomial."
            raise InputError(f"This model gives no intervals. {reason}")

        def error(X: Any) -> np.ndarray:
            return np.linalg.norm(X @ root.T[1:] + root.T[0], axis=1)

        z, se = self.logits_of(rows), over_rows(rows.X, self.centre, error)
        se[~np.isfinite(z)] = np.nan
        p, margin = probabilities(z), quantile(level, self.measures.df_tests) * se
        return Interval(
            p,
            p * probabilities(-z) * se,
            probabilities(z - margin),
            probabilities(z + margin),
            z,
            se,
        )

    def undetermined(self, row: int) -> InputError:
        return InputError(
            f"The training data cannot determine the prediction for row {row}. In training, "
            f"{listing(self.aliased)} never varied, or only with other columns, and this row is "
            "unlike that. Refit without such terms or with l2; or predict with unseen (--unseen) "
            "as 'empty', or as 'reference' to take their coefficients as zero."
        )

    def _linear(self, X: Any, parameters: np.ndarray) -> np.ndarray:
        table = self.as_table(parameters)
        return over_rows(X, self.centre, lambda rows: rows @ table[1:] + table[0])

    def _each_batch(
        self,
        function: Callable[[NewRows], np.ndarray],
        data: Any,
        keywords: dict[str, Any],
        width: int = 0,
    ) -> np.ndarray:
        parts = [
            rows.spread(function(rows))
            for rows in new_rows(self.recipe, self.names, data, **keywords)
        ]
        shape = (width,) if width else self.as_table(self.theta).shape[1:]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((0, *shape)), *parts])
