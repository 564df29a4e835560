"""A fitted model: an immutable value that holds no rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.core.families import Binary
from logreg_jax.data.labels import class_index
from logreg_jax.data.new_rows import NewRows, new_rows
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, listing
from logreg_jax.model import storage
from logreg_jax.model.coefficients import quantile
from logreg_jax.model.passes import over_rows, reject_infinite
from logreg_jax.model.records import Record
from logreg_jax.model.summary import as_dict, summarise
from logreg_jax.runtime.display import Fields, Shown, Summary
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.runtime.output import PathArgument

if TYPE_CHECKING:
    from pandas import DataFrame

Unseen = Literal["error", "empty", "reference"]


class Prediction(TypedDict, total=False):
    """The keywords of the prediction methods."""

    offset: ArrayLike | str | None
    # For new levels, and other rows that the training data cannot determine.
    unseen: Unseen
    options: ReadOptions | None


class _Interval(NamedTuple):
    probability: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray
    log_odds: np.ndarray
    log_odds_se: np.ndarray


class Interval(Fields, _Interval):
    """Per row: the probability and the log-odds, each with a standard error and interval.

    A multinomial's are (n, k), and its log-odds are those of each class against all the others.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Model(Shown, Record):
    """The result of `fit`. Shapes use d columns, k classes and P = d + 1, or (d + 1)·k, parameters.

    The prediction methods take an array (n, d) or a table with the fitted columns, and the
    keywords of `Prediction`. An incomplete row gives NaN, or None from `predict`.
    """

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficient table and the facts of the fit, for a terminal or a notebook."""
        return summarise(self, level)

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """The results by name, ready for strict JSON."""
        return as_dict(self, level)

    def to_frame(self, level: float = 0.95) -> "DataFrame":
        """The coefficients, with their errors, tests, intervals and odds ratios."""
        return self.coefficients(level).to_frame()

    def save(self, path: PathArgument) -> None:
        """Write the model as JSON, atomically. `load` reads it."""
        storage.write(storage.document_of(self), path)

    def with_threshold(self, threshold: float) -> "Model":
        """A copy whose `predict` uses this threshold."""
        return replace(self, threshold=float(threshold))

    def design_matrix(
        self, data: Any, unseen: Unseen = "error", options: ReadOptions | None = None
    ) -> np.ndarray:
        """The dense X (n, d) that goes with `params`. A row with no prediction is NaN."""

        def columns(rows: NewRows) -> np.ndarray:
            z = self.logits_of(rows._replace(offset=None))
            unknown = np.isnan(z.reshape(len(z), self.family.outputs)[:, :1])
            return np.where(unknown, np.nan, dense_rows(rows.X, slice(None)))

        keywords = Prediction(offset=0.0, unseen=unseen, options=options)
        return self._each_batch(columns, data, keywords, (len(self.names),))

    def log_odds(self, data: Any, **keywords: Unpack[Prediction]) -> np.ndarray:
        """The logits: (n,), or (n, k)."""
        return self._each_batch(self.logits_of, data, keywords, self.family.layout.shape)

    def predict_proba(self, data: Any, **keywords: Unpack[Prediction]) -> np.ndarray:
        """The event's probability (n,), or each class's (n, k)."""
        return self.family.probabilities(self.log_odds(data, **keywords))

    def predict_log_proba(
        self, data: Any, label: Label | None = None, **keywords: Unpack[Prediction]
    ) -> np.ndarray:
        """The log of `predict_proba`, accurate in the tails; with `label`, of that class (n,)."""
        logs = self.family.log_probabilities(self.log_odds(data, **keywords))
        if label is not None:
            return logs[:, class_index(self.classes, label, "label")]
        return logs if self.family.event is None else logs[:, self.family.event]

    def predict(
        self, data: Any, threshold: float | None = None, **keywords: Unpack[Prediction]
    ) -> np.ndarray:
        """Labels (n,): the event from the threshold up, or the likeliest of several classes."""
        choices = self.choose(self.predict_proba(data, **keywords), threshold)
        mixed = len({isinstance(label, str) for label in self.classes}) > 1
        if mixed or choices.min(initial=0) < 0:
            return np.array([*self.classes, None], object)[choices]
        return np.array(self.classes)[choices]

    def predict_interval(
        self, data: Any, level: float = 0.95, **keywords: Unpack[Prediction]
    ) -> Interval:
        """Probabilities with delta-method errors, and Wald intervals on the log-odds scale.

        With `covariance="laplace"` they are the Laplace approximation's credible intervals.
        """

        def columns(rows: NewRows) -> np.ndarray:
            return np.stack(self.interval_of(rows, level), axis=1)

        shape = (len(Interval._fields), *self.family.layout.shape)
        return Interval(*self._each_batch(columns, data, keywords, shape).swapaxes(0, 1))

    def choose(self, probability: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Positions in `classes` for some probabilities; −1 for NaN."""
        if threshold is None:
            return self.family.choose(probability, self.threshold)
        self.require_threshold()
        return self.with_threshold(threshold).choose(probability)

    def require_threshold(self) -> None:
        if self.family.event is None:
            name = self.family.name
            raise InputError(f"A {name} model predicts its likeliest class, with no threshold.")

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
        return self.family.limit(z, self._linear(rows.X, self.direction))

    def interval_of(self, rows: NewRows, level: float) -> Interval:
        root = self.covariance_root
        if root is None:
            raise InputError(f"This model gives no intervals. {self.method.no_errors_because}")
        z = self.logits_of(rows)
        if self.family.layout.shape:
            by_class = root.T.reshape(-1, self.family.outputs, len(root))
            covariances = over_rows(rows.X, self.centre, sums.logit_covariances, by_class)
            z, se = _against_the_rest(z, covariances.reshape(*z.shape, z.shape[1]))
        else:
            se = np.sqrt(over_rows(rows.X, self.centre, sums.squared_norms, root.T))
        se[~np.isfinite(z)] = np.nan
        margin = quantile(level, self.df_tests) * se
        p, q, low, high = map(Binary().probabilities, (z, -z, z - margin, z + margin))
        return Interval(p, p * q * se, low, high, z, se)

    def undetermined(self, row: int) -> InputError:
        return InputError(
            f"The training data cannot determine the prediction for row {row}. In training, "
            f"{listing(self.aliased)} never varied, or only with other columns, and this row is "
            "unlike that. Refit without such terms or with l2; or predict with unseen (--unseen) "
            "as 'empty', or as 'reference' to take their coefficients as zero."
        )

    def _linear(self, X: Any, parameters: np.ndarray) -> np.ndarray:
        return over_rows(X, self.centre, sums.combinations, self.family.layout.table(parameters))

    def _each_batch(
        self,
        function: Callable[[NewRows], np.ndarray],
        data: Any,
        keywords: Prediction,
        shape: tuple[int, ...],
    ) -> np.ndarray:
        batches = new_rows(self.recipe, self.names, data, **keywords)
        parts = [rows.spread(function(rows)) for rows in batches]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((0, *shape)), *parts])


def _against_the_rest(z: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's log-odds and their errors (n, k), from logits with covariances (n, k, k)."""
    log_odds, variances = np.empty_like(z), np.empty_like(z)
    with np.errstate(invalid="ignore"):  # incomplete and separated rows
        for c, own in enumerate(np.eye(z.shape[1], dtype=bool)):
            rivals = np.where(own, -np.inf, z)
            rest = np.logaddexp.reduce(rivals, axis=1, keepdims=True)
            gradient = own - np.exp(rivals - rest)
            log_odds[:, c] = z[:, c] - rest[:, 0]
            variances[:, c] = np.einsum("ni,nij,nj->n", gradient, covariances, gradient)
        return log_odds, np.sqrt(np.maximum(variances, 0))
