import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import logreg_jax as lr
from tests.support import REFERENCE, close, invoke

CURVES = ["ns(x, 3)", "bs(x, 5)", "poly(x, 3)", "bs(x, knots=c(4, 6), degree=1)"]


@pytest.fixture
def bent():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 10, 600), rng.choice(["u", "v", "w"], 600)
    return pd.DataFrame({"x": x, "g": g, "y": rng.random(600) < expit(1 - (x - 5) ** 2 / 8)})


@pytest.mark.skipif(REFERENCE is None, reason="LOGREG_REFERENCE is not set")
@pytest.mark.parametrize("name", ["natural_spline", "b_spline", "polynomial"])
def test_curves_are_rs_inside_and_outside_the_data(name, tmp_path):
    case = json.loads((REFERENCE / "analyses.json").read_text())[name]
    data, saved = next(REFERENCE.rglob(case["file"])), tmp_path / "model.json"
    invoke("fit", data, case["formula"], "--out", saved)
    for model in (lr.fit(data, case["formula"]), lr.load(saved)):
        close(model.deviance, case["deviance"])
        assert len(model.theta) == case["n_parameters"]
        close(logit(model.predict_proba(case["rows"])), case["log_odds"], 1e-4)
        A = np.c_[np.ones(4), model.design_matrix(case["rows"]) - model.centre]
        close(np.linalg.norm(A @ model.covariance_root.T, axis=1), case["log_odds_se"], 1e-4)


@pytest.mark.parametrize("curve", CURVES)
def test_the_effect_of_a_curve_is_its_mean_slope(bent, curve):
    model = lr.fit(bent, f"y ~ {curve} * g")
    wider = bent.assign(x=1.2 * bent.x - 1)
    up, down = (model.predict_proba(wider.assign(x=wider.x + h)) for h in (1e-6, -1e-6))
    close(lr.marginal_effects(model, wider)["x"].effect, (up - down).mean() / 2e-6, 1e-5)


def test_a_spline_is_one_term_everywhere(bent, tmp_path):
    formula = "y ~ ns(x, 4) + g"
    model = lr.fit(bent, formula)
    assert lr.term_tests(model, bent)["ns(x, 4)"].df == 4
    checked = lr.check_assumptions(model, bent)
    assert checked.checks["linearity"].ok and checked.vif["ns(x, 4)"].df == 4
    assert "ns(x, 4)[4]" in str(lr.bootstrap(bent, formula, replicates=20))
    assert "ns(x, 4)[4]" in lr.cross_validate(bent, formula, l2=[0.1, 1.0]).model.names


def test_orthogonal_polynomials_span_the_powers(bent):
    powers = lr.fit(bent, "y ~ x + I(x^2) + I(x^3)")
    close(lr.fit(bent, "y ~ poly(x, 3, raw=TRUE)").coef, powers.coef, 1e-6)
    shifted = lr.fit(bent.assign(x=bent.x + 1e6), "y ~ poly(x, 3)")
    close(shifted.deviance, powers.deviance)


def test_knots_count_incomplete_rows_as_r_does(bent):
    model = lr.fit(bent.assign(g=bent.g.where(bent.x < 8)), "y ~ ns(x, 2) + g")
    close(model.recipe.design.parts[0].constants, bent.x.quantile([0, 0.5, 1]))


def test_tied_quantiles_still_give_a_full_spline(bent):
    model = lr.fit(bent.assign(x=(bent.x - 7).clip(0)), "y ~ ns(x, 3)")
    assert not model.aliased and any("quantiles tie" in note for note in model.notes)


def test_a_spline_for_each_of_many_groups_is_sparse(bent):
    many = pd.concat([bent.assign(g=f"group{j}") for j in range(20)])
    each, one = lr.fit(many, "y ~ 0 + g + g:ns(x, 2)"), lr.fit(bent, "y ~ ns(x, 2)")
    close(each.predict_proba(many[:600]), one.predict_proba(bent), 1e-4)


def test_the_linearity_check_names_a_term_that_mends_the_bend(bent):
    bent = bent.rename(columns={"x": "dose mg"})
    check = lr.check_assumptions(lr.fit(bent, "y ~ `dose mg`"), bent).checks["linearity"]
    term = check.sentence.split("try ")[1].removesuffix(" instead.")
    assert lr.check_assumptions(lr.fit(bent, f"y ~ {term}"), bent).checks["linearity"].ok
