"""`LogisticRegressionCV`."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context, get_config, linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import _check_method_params

from logreg_jax.errors import InputError, listing
from logreg_jax.sklearn.classifier import (
    Classifier,
    LogisticRegression,
    reciprocal,
    strength,
    warn_unless_converged,
)
from logreg_jax.sklearn.sample import Sample

DEFAULTS = linear_model.LogisticRegressionCV().get_params()


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegressionCV(Classifier):
    """A drop-in for scikit-learn's class of this name. As there, C is the same in each fold."""

    # With metadata routing, the splitter and the scorer decide whether they take these.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    alphas: Any = 10
    Cs: Any = DEFAULTS["Cs"]
    l1_ratios: Any = DEFAULTS["l1_ratios"]
    fit_intercept: bool = True
    cv: Any = None
    dual: bool | str = DEFAULTS["dual"]
    penalty: str = "deprecated"
    scoring: Any = DEFAULTS["scoring"]
    solver: str = DEFAULTS["solver"]
    tol: float = 1e-4
    max_iter: int = 100
    class_weight: Any = None
    n_jobs: int | None = None
    verbose: int = 0
    refit: bool = True
    intercept_scaling: float | str = DEFAULTS["intercept_scaling"]
    random_state: Any = None
    use_legacy_attributes: bool | str = DEFAULTS["use_legacy_attributes"]

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **metadata: Any
    ) -> "LogisticRegressionCV":
        sample = self._prepare(X, y, sample_weight)
        if "alphas" in DEFAULTS:  # from 1.10, class weights reach the scorer too
            sample_weight = sample.weights
        to_splitter, to_scorer = self._route(
            "fit", sample_weight=sample_weight, groups=groups, **metadata
        )
        by_alpha = self._make_grid()
        given = None if isinstance(self.l1_ratios, str) else self.l1_ratios
        self.l1_ratios_ = ratios = np.atleast_1d(np.asarray(self._ratio(given), float))
        splitter, n = check_cv(self.cv, sample.y, classifier=True), len(sample.y)
        splits = list(splitter.split(sample.X, sample.y, **to_splitter))
        training = [np.bincount(np.arange(n)[train], minlength=n) for train, _ in splits]
        fits = [
            sample.fit_folds(r * self.alphas_, (1 - r) * self.alphas_, training) for r in ratios
        ]
        statuses = (one.status for folds in fits for fold in folds for one in fold)
        warn_unless_converged(statuses, "In some folds: ")
        # (folds, ratios, alphas, d + 1, outputs)
        tables = np.stack([[[one.table for one in fold] for fold in folds] for folds in fits], 1)
        scores = np.array(
            [
                self._scores(own, sample, np.arange(n)[test], to_scorer)
                for own, (_, test) in zip(tables, splits, strict=True)
            ]
        )
        by_fold = scores.swapaxes(1, 2).reshape(len(splits), -1)  # ties go to the first alpha
        best = by_fold.sum(axis=0).argmax() if self.refit else by_fold.argmax(axis=1)
        position, ratio = np.divmod(best, len(ratios))
        with np.errstate(divide="ignore"):
            alpha, C = self.alphas_[position].mean(), self.Cs_[position].mean()
            alpha, C = (alpha, 1 / alpha) if by_alpha else (1 / C, C)
        self.alpha_: Any = float(alpha)
        self.C_: Any = float(C)
        self.l1_ratio_: Any = float(ratios[ratio].mean())
        if self.refit:
            fitted = sample.fit(alpha * self.l1_ratio_, alpha * (1 - self.l1_ratio_))
            warn_unless_converged([fitted.status])
            self._adopt(fitted.table)
        else:
            self._adopt(tables[np.arange(len(splits)), ratio, position].mean(axis=0))
        intercept_last = np.roll(tables, -1, axis=3).swapaxes(3, 4)
        self.coefs_paths_: Any = intercept_last[..., : sample.X.shape[1] + self.fit_intercept]
        self.scores_: Any = scores
        self.n_iter_ = np.ones(scores.shape, np.int32)
        if self.use_legacy_attributes in (True, "warn"):
            self._to_legacy_attributes(has_ratios=given is not None)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> float:
        """By the `scoring` that chose C."""
        to_scorer = self._route("score", sample_weight=sample_weight, **metadata)[1]
        return float(self._scorer()(self, X, y, **to_scorer))

    def get_metadata_routing(self) -> MetadataRouter:
        splitting = MethodMapping().add(caller="fit", callee="split")
        scoring = MethodMapping().add(caller="fit", callee="score")
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=splitting)
            .add(scorer=self._scorer(), method_mapping=scoring.add(caller="score", callee="score"))
        )

    def _route(self, method: str, **metadata: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords for the splitter, and those for the scorer."""
        given = {name: value for name, value in metadata.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **given)
            return routed.splitter.get("split", {}), routed.scorer.score
        if others := given.keys() - {"groups", "sample_weight"}:
            raise InputError(
                f"Passing {listing(others)} needs sklearn.set_config(enable_metadata_routing=True)."
            )
        groups = given.pop("groups", None)
        return {"groups": groups}, given

    def _make_grid(self) -> bool:
        """Set `alphas_` and `Cs_`. Returns whether the grid was given as alphas."""
        has_alphas = not np.array_equal(self.alphas, 10)
        has_Cs = not (isinstance(self.Cs, str) or np.array_equal(self.Cs, DEFAULTS["Cs"]))
        if has_alphas and has_Cs:
            raise InputError("Set either alphas or Cs, not both: alpha is 1/C.")
        by_alpha = has_alphas or isinstance(self.Cs, str)
        grid = self.alphas if by_alpha else self.Cs
        if isinstance(grid, Integral):
            grid = np.logspace(4, -4, int(grid)) if by_alpha else np.logspace(-4, 4, int(grid))
        self.alphas_ = strength(grid) if by_alpha else reciprocal(grid)
        with np.errstate(divide="ignore"):
            self.Cs_ = 1 / self.alphas_ if by_alpha else np.array(grid, float)
        return by_alpha

    def _scorer(self) -> Callable[..., float]:
        return get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring)

    def _fold_scorer(self) -> Callable[..., float]:
        """The scorer, told of every class if it can be, since a held-out fold may lack some."""
        scorer: Any = copy.copy(self._scorer())
        metric = getattr(scorer, "_score_func", scorer)
        if metric is not scorer and "labels" in (takes := inspect.signature(metric).parameters):
            told = {"labels": self.classes_}
            if len(self.classes_) == 2 and "pos_label" in takes:
                told["pos_label"] = self.classes_[1]
            scorer._kwargs = told | scorer._kwargs
        return scorer

    def _scores(
        self, tables: np.ndarray, sample: Sample, test: np.ndarray, metadata: dict[str, Any]
    ) -> np.ndarray:
        candidate, scorer = LogisticRegression(), self._fold_scorer()
        candidate.classes_ = self.classes_
        X, labels = sample.X[test], self.classes_[sample.y[test]]
        metadata = _check_method_params(sample.X, metadata, test)
        scores = np.empty(tables.shape[:2])
        for position in np.ndindex(scores.shape):
            candidate._adopt(tables[position])
            with config_context(assume_finite=True, skip_parameter_validation=True):
                scores[position] = scorer(candidate, X, labels, **metadata)
        return scores

    def _to_legacy_attributes(self, has_ratios: bool) -> None:
        """The default layout before 1.10: dicts by class, with ratios last and only if given."""

        def arranged(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(1, 2) if has_ratios else array[:, 0]

        labels = self.classes_[-len(self.coef_) :]
        self.coefs_paths_ = {
            label: arranged(self.coefs_paths_[:, :, :, c]) for c, label in enumerate(labels)
        }
        self.scores_ = dict.fromkeys(labels, arranged(self.scores_))
        self.n_iter_ = arranged(self.n_iter_)[None]
        self.alpha_ = np.full(len(labels), self.alpha_)
        self.C_ = np.full(len(labels), self.C_)
        self.l1_ratio_ = np.full(len(labels), self.l1_ratio_)
        self.l1_ratios_ = self.l1_ratios_ if has_ratios else np.array([None])
