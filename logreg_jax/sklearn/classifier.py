"""`LogisticRegression`, and what it shares with the cross-validated class."""

import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.data.labels import label_factor
from logreg_jax.errors import InputError
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.sklearn.sample import Sample
from logreg_jax.solvers.state import DEFAULT_TOL
from logreg_jax.status import EXPLANATIONS

PENALTIES = ("l1", "l2", "elasticnet", None, "deprecated")
# These are used without a copy. Any other, such as bfloat16, becomes the first.
DTYPES = [np.float64, np.float32, np.float16, bool, *map(np.dtype, np.typecodes["AllInteger"])]
# Where scikit-learn's defaults differ between its versions, the installed ones apply.
DEFAULTS = linear_model.LogisticRegression().get_params()


def reciprocal(C: Any) -> Any:
    if not np.all(np.asarray(C) > 0):
        raise InputError(f"C must be positive, not {C!r}.")
    return 1 / np.asarray(C, float)


def strength(alpha: Any) -> Any:
    if not np.all((np.asarray(alpha) >= 0) & np.isfinite(alpha)):
        raise InputError(f"alpha must be finite, and zero or more, not {alpha!r}.")
    return np.asarray(alpha, float)


def warn_unless_converged(statuses: Iterable[str], prefix: str = "") -> None:
    for status in sorted(set(statuses) - {"converged"}):
        warnings.warn(prefix + EXPLANATIONS[status], ConvergenceWarning, stacklevel=3)


def _are_plain(X: Any, y: Any) -> bool:
    """Whether scikit-learn's checks, which take as long as a small fit, would change nothing."""
    matrix = X.format == "csr" if issparse(X) else type(X) is np.ndarray
    numbers = matrix and X.ndim == 2 and all(X.shape) and X.dtype in DTYPES
    return numbers and type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind in "biu"


class Classifier(ClassifierMixin, BaseEstimator):
    penalty: Any
    fit_intercept: bool
    class_weight: Any
    tol: float
    max_iter: int

    @classmethod
    @cache  # every clone asks twice, and reading the signature is slow
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Sample:
        """X is not checked for finiteness here, because a fit's first pass does that."""
        if self.penalty not in PENALTIES:
            raise InputError(f"penalty must be one of {PENALTIES}, not {self.penalty!r}.")
        checks = {"accept_sparse": "csr", "dtype": DTYPES, "ensure_all_finite": False}
        X, y = validate_data(self, X, y, skip_check_array=_are_plain(X, y), **checks)
        indices, weights = self._learn_classes(y), None
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        if self.class_weight is not None:
            factors = self._class_factors(indices, weights)[indices]
            weights = factors if weights is None else weights * factors
        options = {
            "intercept": self.fit_intercept,
            "weight_type": "sampling",  # only standard errors depend on it, so it is not guessed
            # A looser tol or the default max_iter would only buy a wrong answer.
            "tol": None if self.tol >= DEFAULT_TOL else self.tol or DEFAULT_TOL**3,
            "max_steps": self.max_iter if self.max_iter < 100 else max(self.max_iter, 2000),
            "progress": False,
        }
        return Sample(X, indices, weights, len(self.classes_), options)

    def _learn_classes(self, y: np.ndarray) -> np.ndarray:
        factor = label_factor(y, "y")
        levels = np.array(factor.levels, y.dtype)
        if y.dtype.kind not in "biu" or 2 * len(levels) > len(y):  # a few integers are classes
            # Two labels can stand for all the rows, which spares scikit-learn's sort of them.
            check_classification_targets(y if len(levels) > 2 else np.tile(levels, 2))
        self.classes_, ranks = np.unique(levels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_[0]!r}. A fit needs at least 2 classes."
            )
        return ranks.astype(np.min_scalar_type(len(ranks)))[factor.codes]

    def _class_factors(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        given, classes, totals = self.class_weight, self.classes_, np.bincount(y, weights)
        with np.errstate(all="ignore"):  # a class of no weight cannot be balanced
            factors = compute_class_weight(given, classes=classes, y=classes, sample_weight=totals)
        factors[totals == 0] = 0
        if not np.all((factors >= 0) & np.isfinite(factors)):
            raise InputError(f"Class weights must be finite, and zero or more, not {given!r}.")
        return factors

    def _ratio(self, l1_ratio: Any) -> Any:
        if self.penalty == "elasticnet" and l1_ratio is None:
            raise InputError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, 0.0 if l1_ratio is None else l1_ratio)
        if not np.all((np.asarray(ratio) >= 0) & (np.asarray(ratio) <= 1)):
            raise InputError(f"l1_ratio must lie between 0 and 1, not {l1_ratio!r}.")
        return ratio

    def _adopt(self, table: np.ndarray) -> None:
        """Take the attributes from an intercept-first table (d + 1, outputs)."""
        self.coef_, self.intercept_ = np.ascontiguousarray(table[1:].T), table[0].copy()

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits: (n,) for two classes, and otherwise (n, k)."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=DTYPES, reset=False)
        z = X @ dense_rows(self.coef_, slice(None)).T + self.intercept_
        return z[:, 0] if z.shape[1] == 1 else z

    def predict(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, k), in the order of `classes_`."""
        z = self.decision_function(X)
        if z.ndim == 1:
            return Binary().probabilities(np.column_stack([-z, z]))
        return Multinomial(z.shape[1]).probabilities(z)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return (Binary() if z.ndim == 1 else Multinomial(z.shape[1])).log_probabilities(z)

    densify = linear_model.LogisticRegression.densify
    sparsify = linear_model.LogisticRegression.sparsify

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False)
class LogisticRegression(Classifier):
    """A drop-in for scikit-learn's class of this name, with its parameters and attributes."""

    penalty: str | None = "deprecated"
    _: KW_ONLY
    alpha: float = 1.0
    C: float | str = DEFAULTS["C"]
    l1_ratio: float | None = 0.0
    dual: bool | str = DEFAULTS["dual"]
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float | str = DEFAULTS["intercept_scaling"]
    class_weight: Any = None
    random_state: Any = None
    solver: str = DEFAULTS["solver"]
    max_iter: int = 100
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogisticRegression":
        sample, init = self._prepare(X, y, sample_weight), None
        if self.warm_start and hasattr(self, "coef_"):
            init = dense_rows(self.coef_, slice(None)).T, self.intercept_.squeeze()
        alpha, ratio = self._alpha(), self._ratio(self.l1_ratio)
        fitted = sample.fit(alpha * ratio, alpha * (1 - ratio), init)
        warn_unless_converged([fitted.status])
        self._adopt(fitted.table)
        self.n_iter_ = np.array([fitted.steps], np.int32)
        return self

    def _alpha(self) -> float:
        if self.penalty is None:
            return 0.0
        if self.C in ("deprecated", DEFAULTS["C"]):
            return float(strength(self.alpha))
        if self.alpha != 1:
            raise InputError("Set either alpha or C, not both: alpha is 1/C.")
        return float(reciprocal(self.C))
