"""A seed picks the data, its source and an estimator, whose every fit becomes a claim."""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse

import logreg_jax as lr
from benchmarks.stress.oracle import Claim, judge
from benchmarks.stress.problems import KINDS, make_problem
from logreg_jax import sklearn as drop_in
from logreg_jax.resampling.bootstrapping import draw_counts
from logreg_jax.status import EXPLANATIONS

MATRICES = ("array", "memmap", "jax", "sparse")
SOURCES = (*MATRICES, "table", "csv", "parquet", "batches")
# Each new shape compiles, so there are few. The largest reach the plans for large data.
WIDTHS = (1, 3, 8)
ROWS = {30: 0.25, 200: 0.45, 2000: 0.25, 20_000: 0.04, 150_000: 0.01}
STRENGTHS = (1e-8, 1e-3, 1.0, 30.0)


@dataclass(frozen=True)
class Case:
    seed: int
    estimator: str
    kind: str = "plain"
    source: str = "array"
    n: int = 200
    d: int = 3
    classes: int = 2

    @classmethod
    def of(cls, seed):
        rng = np.random.default_rng(seed)
        estimator = str(rng.choice(list(ESTIMATORS)))
        sources = {"solve": ("array", "jax")} | dict.fromkeys(
            ["class", "class-cv", "many"], MATRICES
        )
        source = str(rng.choice(sources.get(estimator, SOURCES)))
        n, d = int(rng.choice(list(ROWS), p=list(ROWS.values()))), int(rng.choice(WIDTHS))
        binary = estimator in ("firth", "many")
        classes = 3 if rng.random() < 0.25 and not binary and n <= 20_000 else 2
        return cls(seed, estimator, KINDS[seed % len(KINDS)], source, n, d, classes)

    def __str__(self):
        shape = f"{self.n}×{self.d}, {self.classes} classes"
        return f"seed {self.seed}: {self.estimator}, {self.kind}, {self.source}, {shape}"

    def claims(self):
        """X, y, and what the library says of them."""
        with tempfile.TemporaryDirectory() as folder:
            run = Run(self, Path(folder))
            return run.X, run.y, list(ESTIMATORS[self.estimator](run))

    def verdicts(self):
        X, y, claims = self.claims()
        return [judge(X, y, claim) for claim in claims]


class Run:
    def __init__(self, case, folder):
        self.case, self.rng = case, np.random.default_rng([case.seed, 1])
        self.X, y, self.given = make_problem(case.kind, case.n, case.d, case.seed)
        self.y, self.weights = y.astype(int), np.ones(case.n) if self.given is None else self.given
        if case.classes == 3:
            spare = np.setdiff1d(np.flatnonzero(self.weights), self._one_of_each_class())
            self.y[self.rng.choice(spare, len(spare) // 4, replace=False)] = 2
        self.data, self.outcome, self.keywords = self._source(folder)

    def _one_of_each_class(self):
        counted = np.flatnonzero(self.weights)
        return counted[np.unique(self.y[counted], return_index=True)[1]]

    def _source(self, folder):
        source, X = self.case.source, self.X
        vectors = {"y": self.y} if self.given is None else {"y": self.y, "w": self.given}
        if source == "batches":
            parts = (np.array_split(part, 3) for part in (X, *vectors.values()))
            return list(zip(*parts, strict=True)), None, {}
        if source in MATRICES:
            return self._matrix(folder), self.y, {"weights": self.given}
        columns = {f"x{j}": column.astype(float) for j, column in enumerate(X.T)}
        data = table = pa.table(columns | vectors)
        if source != "table":
            data = folder / f"rows.{source}"
            (pyarrow.csv.write_csv if source == "csv" else pyarrow.parquet.write_table)(table, data)
        return data, "y ~ .", {"weights": None if self.given is None else "w"}

    def _matrix(self, folder):
        if self.case.source == "memmap":
            np.save(folder / "X.npy", self.X)
            return np.load(folder / "X.npy", mmap_mode="r")
        if self.case.source == "jax":
            with jax.enable_x64(True):
                return jax.numpy.asarray(self.X)
        return scipy.sparse.csr_array(self.X) if self.case.source == "sparse" else self.X

    def call(self, function, **options):
        multinomial = self.case.classes > 2
        return function(
            self.data, self.outcome, multinomial=multinomial, **self.keywords, **options
        )

    def penalty(self, *kinds):
        """l1 and l2 for one of these kinds."""
        ridge, lasso = self.rng.choice(STRENGTHS), self.rng.choice(STRENGTHS[1:])
        choices = {"none": (0, 0), "ridge": (0, ridge), "lasso": (lasso, 0), "net": (lasso, ridge)}
        return dict(zip(("l1", "l2"), map(float, choices[self.rng.choice(kinds)]), strict=True))

    def folds(self):
        folds = self.rng.permutation(self.case.n) % 3
        folds[self._one_of_each_class()] = -1
        return folds


def _table(intercept, coef):
    return np.concatenate([np.asarray(intercept)[None], coef])


def _fit(run, penalty, firth=False):
    model = run.call(lr.fit, firth=firth, covariance="model" if firth else "auto", **penalty)
    sandwich = not firth and bool((run.weights % 1).any())
    table, se = model.coefficients()[1:3]
    se = None if any(penalty.values()) else se
    yield Claim(table, model.status, run.weights, **penalty, firth=firth, se=se, sandwich=sandwich)


def _path(run):
    fits = run.call(lr.path, l1_ratio=run.rng.choice([1, 1, 0.5, 0]), count=8, standardize=False)
    for i, status in enumerate(fits.status):
        table = _table(fits.intercept[i], fits.coef[i])
        yield Claim(table, status, run.weights, fits.l1[i], fits.l2[i])


def _folds(run):
    folds, grid = run.folds(), [30, 1, run.rng.choice([1e-3, 0])]
    result = run.call(lr.cross_validate, folds=folds, **{run.rng.choice(["l1", "l2", "l2"]): grid})
    for k, i in np.ndindex(result.status.shape):
        weights = run.weights * (folds != k)
        share = weights.sum() / run.weights.sum()
        table = _table(result.fold_intercept[k, i], result.fold_coef[k, i])
        yield Claim(table, result.status[k, i], weights, result.l1[i] * share, result.l2[i] * share)


def _bootstrap(run):
    penalty, n = run.penalty("none", "none", "ridge", "lasso"), run.case.n
    cluster = None if run.given is None else np.arange(n)  # so that rows are drawn, not counts
    result = run.call(lr.bootstrap, replicates=6, seed=run.case.seed, cluster=cluster, **penalty)
    for i, status in enumerate(result.status):
        weights = run.weights * draw_counts(run.case.seed, i, n)
        yield Claim(_table(result.intercept[i], result.coef[i]), status, weights, **penalty)


def _many(run):
    """The same labels thrice, each with others missing."""
    penalty, folds = run.penalty("none", "ridge", "ridge"), run.folds()
    Y = np.where(folds[:, None] == np.arange(3), np.nan, run.y[:, None])
    many = lr.fit_many(run.data, Y, l2=penalty["l2"], weights=run.given, covariance="auto")
    for k, model in enumerate(many):
        table, se = model.coefficients()[1:3]
        errors = {"se": None if penalty["l2"] else se, "sandwich": bool((run.weights % 1).any())}
        yield Claim(table, model.status, run.weights * (folds != k), **penalty, **errors)


def _solve(run):
    l2, classes = run.penalty("none", "ridge")["l2"], 3 if run.case.classes == 3 else None
    with jax.enable_x64(True):
        X = run.data.astype(float)  # solve would work in float32 if X came in it
        found = lr.solve(X, run.y, weights=run.weights, l2=l2, classes=classes)
    table = _table(found.params.intercept, np.asarray(found.params.coef))
    yield Claim(table, str(found.status), run.weights, l2=l2)


def _fit_class(run, model):
    """The status that the class's warnings give."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(run.data, run.y, sample_weight=run.given)
    said = " ".join(str(warning.message) for warning in caught)
    return next((status for status, text in EXPLANATIONS.items() if text in said), "converged")


def _class(run):
    penalty = run.penalty("ridge", "ridge", "lasso", "net")
    alpha = sum(penalty.values())
    model = drop_in.LogisticRegression(alpha=alpha, l1_ratio=penalty["l1"] / alpha)
    status = _fit_class(run, model)
    yield Claim(_table(model.intercept_, model.coef_.T), status, run.weights, **penalty)


def _class_cv(run):
    folds, ratio, alphas = run.folds(), run.rng.choice([0, 0, 1]), [30, 1, 1e-3]
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    model = drop_in.LogisticRegressionCV(
        alphas=alphas, l1_ratios=[ratio], cv=splits, use_legacy_attributes=False
    )
    status = _fit_class(run, model)
    for k, i in np.ndindex(3, 3):
        table = np.roll(model.coefs_paths_[k, 0, i].T, 1, axis=0)
        weights = run.weights * (folds != k)
        yield Claim(table, status, weights, alphas[i] * ratio, alphas[i] * (1 - ratio))


ESTIMATORS = {
    "unpenalised": lambda run: _fit(run, {}),
    "ridge": lambda run: _fit(run, run.penalty("ridge")),
    "lasso": lambda run: _fit(run, run.penalty("lasso", "net")),
    "firth": lambda run: _fit(run, {}, firth=True),
    "path": _path,
    "folds": _folds,
    "bootstrap": _bootstrap,
    "many": _many,
    "solve": _solve,
    "class": _class,
    "class-cv": _class_cv,
}
