import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from jax.numpy import bfloat16
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from logreg_jax import sklearn as ours
from tests.support import close, python, simulate, simulate_classes

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
TIGHT = {"tol": 1e-10, "max_iter": 10_000}


def both(name, **options):
    return getattr(ours, name)(**options), getattr(linear_model, name)(**options, **TIGHT)


@parametrize_with_checks([ours.LogisticRegression(), ours.LogisticRegressionCV(Cs=2, cv=3)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_parameters_and_defaults_are_scikit_learns(name):
    mine, theirs = (
        inspect.signature(getattr(module, name)).parameters for module in (ours, linear_model)
    )
    assert {key: mine[key].default for key in theirs} == {k: p.default for k, p in theirs.items()}
    assert mine.keys() - theirs.keys() <= {"alpha", "alphas", "penalty", "n_jobs"}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"C": 0.1, "l1_ratio": 0.5, "solver": "saga"},
        {"class_weight": "balanced", "fit_intercept": False},
    ],
)
def test_attributes_equal_scikit_learns(classes, options):
    X, y = simulate_classes(200, 3, classes)
    y, weights = np.array(["c", "a", "b"])[y], np.arange(200) % 3
    mine = ours.LogisticRegression(**options).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(**options, tol=1e-10, max_iter=10_000).fit(
        X, y, weights
    )
    for attribute in ("coef_", "intercept_"):
        assert getattr(mine, attribute).shape == getattr(theirs, attribute).shape
        close(getattr(mine, attribute), getattr(theirs, attribute), 1e-5)
    close(mine.predict_log_proba(X), theirs.predict_log_proba(X), 1e-5)
    assert (mine.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_legacy_attributes": False, "refit": False},
        {"use_legacy_attributes": True},
        {"l1_ratios": [0, 0.5], "solver": "saga"},
        {"class_weight": "balanced", "cv": KFold(3)},
    ],
)
def test_cv_attributes_equal_scikit_learns(classes, options):
    X, y = simulate_classes(200, 3, classes)
    shared = {"Cs": [0.05, 0.3, 3], "cv": 3, "scoring": "neg_log_loss"}
    options = shared | options
    mine = ours.LogisticRegressionCV(**options).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(**options, tol=1e-10, max_iter=10_000).fit(X, y)
    assert mine.n_iter_.shape == theirs.n_iter_.shape
    for attribute in ("coef_", "C_", "scores_", "coefs_paths_"):
        a, b = (
            np.array(list(v.values()) if isinstance(v, dict) else v)
            for v in (getattr(mine, attribute), getattr(theirs, attribute))
        )
        assert a.shape == b.shape
        close(a, b, 1e-4, absolute=1e-6)


def test_pipelines_searches_workers_and_pickles():
    X, y = simulate(200, 3)
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler(), module.LogisticRegression(tol=1e-8)),
            {"logisticregression__C": [0.01, 1]},
            n_jobs=2,
        ).fit(X, y)
        for module in (ours, linear_model)
    ]
    close(
        pickle.loads(pickle.dumps(searches[0])).predict_proba(X), searches[1].predict_proba(X), 1e-6
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("train", [np.arange(200) < 150, np.r_[:150, :40]], ids=["mask", "repeats"])
def test_custom_splits_mean_what_they_do_in_scikit_learn(train):
    X, y = simulate(200, 3)
    options = {"Cs": [0.1, 10], "scoring": "neg_log_loss", "cv": [(train, np.arange(150, 200))]}
    mine = ours.LogisticRegressionCV(**options, use_legacy_attributes=False).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(**options, use_legacy_attributes=False, tol=1e-10)
    close(mine.scores_, theirs.fit(X, y).scores_, 1e-5)


def test_alpha_is_the_reciprocal_of_C():
    X, y = simulate(200, 3)
    theirs = linear_model.LogisticRegression(C=0.05, **TIGHT).fit(X, y)
    close(ours.LogisticRegression(alpha=20).fit(X, y).coef_, theirs.coef_, 1e-5)
    options = {"cv": 3, "scoring": "neg_log_loss", "use_legacy_attributes": False}
    mine = ours.LogisticRegressionCV(alphas=[20, 2, 0], **options).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(Cs=[0.05, 0.5, np.inf], **options, **TIGHT).fit(X, y)
    close(mine.scores_, theirs.scores_, 1e-5)
    close([mine.alpha_, mine.C_], [1 / theirs.C_, theirs.C_])
    for torn in (ours.LogisticRegression(alpha=2, C=2), ours.LogisticRegressionCV(alphas=2, Cs=2)):
        with pytest.raises(ValueError, match="not both"):
            torn.fit(X, y)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_may_have_no_weight(classes, intercept, layout):
    X, y = simulate_classes(200, 3, classes)
    mine, theirs = both("LogisticRegression", fit_intercept=intercept)
    expected = theirs.fit(X, y, 1.0 * (y > 0)).predict_proba(X)
    for weights, class_weight in ((1.0 * (y > 0), None), (None, {0: 0})):
        mine.set_params(class_weight=class_weight).fit(layout(X), y, weights)
        close(mine.predict_proba(X), expected, 1e-5, absolute=1e-10)


@pytest.mark.filterwarnings("ignore:F-score is ill-defined")
@pytest.mark.parametrize("scoring", ["neg_brier_score", "f1_macro"])
def test_a_fold_may_lack_a_class(scoring):
    X, y = simulate_classes(200, 3, 3)
    y[60:] %= 2
    options = {"Cs": [0.1, 3], "cv": KFold(3), "use_legacy_attributes": False}
    mine, theirs = (m.fit(X, y) for m in both("LogisticRegressionCV", scoring=scoring, **options))
    close(mine.scores_, theirs.scores_, 1e-5)
    close(mine.coef_, theirs.coef_, 1e-5)


def test_bfloat16_fits_as_its_values_do():
    X, y = simulate(200, 3)
    X = X.astype(bfloat16)
    mine, theirs = both("LogisticRegression")
    wide = X.astype(float)
    close(mine.fit(X, y).predict_proba(X), theirs.fit(wide, y).predict_proba(wide), 1e-5)


def test_groups_are_routed_to_the_splitter():
    X, y = simulate(200, 3)
    groups = {"groups": np.arange(200) // 10}
    models = both("LogisticRegressionCV", Cs=3, cv=GroupKFold(3), scoring="neg_log_loss")
    with config_context(enable_metadata_routing=True):
        mine, theirs = (cross_validate(m, X, y, cv=GroupKFold(2), params=groups) for m in models)
    close(mine["test_score"], theirs["test_score"], 1e-5)
    assert models[0].fit(X, y, **groups).n_iter_.size == 9  # and with routing off


@pytest.mark.parametrize("wanted", [True, False])
def test_a_scorer_gets_weights_only_if_it_asks(wanted):
    (X, y), weights = simulate(200, 3), 1.0 + np.arange(200) % 4
    with config_context(enable_metadata_routing=True):
        scoring = get_scorer("neg_log_loss").set_score_request(sample_weight=wanted)
        models = both("LogisticRegressionCV", Cs=2, scoring=scoring, use_legacy_attributes=False)
        mine, theirs = (model.fit(X, y, sample_weight=weights) for model in models)
    close(mine.scores_, theirs.scores_, 1e-5)


def test_folds_that_stop_short_or_separate_warn():
    X, y = simulate(200, 3)
    with pytest.warns(ConvergenceWarning, match="some folds: The solver stopped"):
        ours.LogisticRegressionCV(Cs=[1], l1_ratios=[1], max_iter=0, refit=False).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="some folds: Some rows are predicted perfectly"):
        model = ours.LogisticRegressionCV(alphas=[0], refit=False).fit(X, X[:, 0] > 0)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, X[:, 0] > 0) > 0.95


def test_a_small_fit_loads_neither_jax_nor_the_summary():
    script = """
import sys
from sklearn.datasets import load_iris
from logreg_jax.sklearn import LogisticRegression
LogisticRegression().fit(*load_iris(return_X_y=True))
print({"jax", "logreg_jax.model.summary"} & sys.modules.keys())
"""
    assert python(script, LOGREG_MACHINE="").strip() == "set()"
