"""Results as text, HTML and frames, and models side by side."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import logreg_jax as lr
from tests.support import close

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=300), "status": RNG.normal(size=300)})
DATA["y"] = (RNG.logistic(size=300) < DATA.x).astype(int)
DATA["kind"] = RNG.choice(["u", "v", "w"], 300)
FORMULA = "y ~ x + status"


@pytest.fixture(scope="module")
def model():
    return lr.fit(DATA, FORMULA)


def test_a_model_prints_its_summary_and_its_frame_matches_statsmodels(model):
    assert repr(model) == repr(model.summary())
    ours, theirs = model.to_frame(level=0.9), smf.logit(FORMULA, DATA).fit(disp=0)
    assert list(ours.index) == list(theirs.params.index)
    close(ours[["estimate", "se"]].to_numpy(), np.c_[theirs.params, theirs.bse], 1e-5)
    close(ours.odds_ratio_high.to_numpy(), np.exp(theirs.conf_int(0.1)[1].to_numpy()), 1e-5)


def test_every_result_prints_and_has_a_frame_of_numbers(model):
    X = DATA[["x", "status"]].to_numpy()
    test = lr.compare(lr.fit(DATA, "y ~ x"), model)
    influence, scores = lr.influence(model, DATA), lr.evaluate(model, DATA)
    path = lr.path(DATA, FORMULA, l1=[5, 1])
    folds = lr.cross_validate(DATA, FORMULA, l2=[5, 1])
    replicates = lr.bootstrap(DATA, FORMULA, replicates=20)
    many = lr.fit_many(X, np.c_[DATA.y, 1 - DATA.y])
    checks, terms = lr.check_assumptions(model, DATA), lr.term_tests(model, DATA)
    for result, row, column, expected in [
        (model, "x", "estimate", model.coef[0]),
        (model.coefficients(), "status", "se", model.se[1]),
        (model.predict_interval(DATA), 299, "probability", model.predict_proba(DATA)[299]),
        (test, 0, "p", test.p),
        (terms, "status", "p", test.p),
        (influence, 7, "leverage", influence.leverage[7]),
        (scores, "roc_auc", "value", scores.roc_auc),
        (path, 1, "status (coefficient)", path.coef[1, 1]),
        (folds, 1, "mean", folds.mean[1]),
        (replicates, "x", "high", replicates.intervals()[1, 1]),
        (many, many.targets[1], "x0", -model.coef[0]),
        (checks, "sample_size", "figure", checks.checks["sample_size"].figure),
    ]:
        assert result.to_frame()[column].dtype == float
        close(result.to_frame().loc[row, column], expected, 1e-4)
        assert "<table>" in result._repr_html_() and "array(" not in repr(result)


def test_a_multinomial_frame_names_each_class():
    model = lr.fit(DATA, "kind ~ x", multinomial=True)
    table = pickle.loads(pickle.dumps(model.coefficients())).to_frame()
    assert list(table.index) == ["v: Intercept", "v: x", "w: Intercept", "w: x"]
    assert table.estimate["w: x"] == model.coef[0, 2]


def test_influence_is_indexed_by_the_row_in_the_data():
    gaps = DATA.assign(x=DATA.x.mask(DATA.index == 1))
    assert list(lr.influence(lr.fit(gaps, FORMULA), gaps).to_frame().index[:3]) == [0, 2, 3]


def test_hundreds_of_rows_are_cut_short(model):
    summary = lr.Summary([], ["", "n"], [[f"row{i}", "1"] for i in range(300)], ["The end."])
    for result in summary, lr.influence(model, DATA):
        for text in repr(result), result._repr_html_():
            assert "260 more rows. to_frame()" in text and "row299" not in text
    assert repr(summary).endswith("The end.") and "row299" in repr(summary.whole())
