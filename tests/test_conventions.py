"""How outcomes and weights are understood, and what is left without a number."""

import json
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, softmax

import logreg_jax as lr
from tests.support import REFERENCE, T_X, T_Y, close, invoke, simulate, simulate_classes

needs_reference = pytest.mark.skipif(REFERENCE is None, reason="LOGREG_REFERENCE is not set")


def glm(y, X, covariance="nonrobust", **keywords):
    family = sm.families.Binomial()
    return sm.GLM(y, sm.add_constant(X), family, **keywords).fit(tol=1e-13, cov_type=covariance)


def test_the_last_declared_class_is_the_event():
    order = ["well", "ill"]
    words = [order[event] for event in T_Y]
    series = pd.Series(pd.Categorical(words, ["unused", *order]))
    arrow = pa.DictionaryArray.from_arrays(T_Y, order, ordered=True)
    models = [
        lr.fit(T_X, y)
        for y in (series, series.array, pl.Series(words, dtype=pl.Enum(order)), arrow)
    ]
    frame = pd.DataFrame({"x": T_X[:, 0], "y": series})
    for model in [*models, lr.fit(frame, "y ~ x"), lr.fit(frame[["x"]], series)]:
        assert model.classes == ("well", "ill")
        close(model.coef, [0.6767058], 1e-6)
    assert lr.fit(T_X, series, positive="well").positive == "well"
    with pytest.raises(lr.InputError, match="missing value in row 2"):
        lr.fit(T_X, series.mask(series.index == 2))


def test_the_first_declared_class_is_the_base():
    X, y = simulate_classes(200, 3, 3)
    model = lr.fit(X, pd.Categorical.from_codes(y, ["z", "a", "m"]), multinomial=True)
    assert model.classes == ("z", "a", "m")
    close(model.coef[:, 1:], sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).params[1:], 1e-6)


def test_an_outcome_compared_with_a_code_keeps_its_letter_case():
    genotypes = np.where(T_Y, "aa", ["AA", "Aa"] * 5)
    close(lr.fit({"x": T_X[:, 0], "g": genotypes}, 'I(g == "aa") ~ x').coef, [0.6767058], 1e-6)


def test_proportions_of_whole_groups_are_counts():
    sizes = np.arange(40, 50)
    successes = np.array([3, 9, 7, 15, 22, 20, 31, 30, 41, 1])
    table = {"x": T_X[:, 0], "p": successes / sizes, "size": sizes}
    oracle = glm(np.c_[successes, sizes - successes], T_X)
    for formula, role in [("p ~ x", "weights"), ("I(p * size) ~ x", "trials")]:
        model = lr.fit(table, formula, **{role: "size"})
        close(model.coefficients().se, oracle.bse, 1e-6)
        close([model.aic, model.deviance], [oracle.aic, oracle.deviance])
        close(model.dispersion, oracle.pearson_chi2 / oracle.df_resid)
        close(lr.term_tests(model, table)["x"].lr, oracle.null_deviance - oracle.deviance)
    assert lr.fit(table, "p ~ x", weights="size", weight_type="sampling").method.covariance == "HC0"


def test_other_proportions_get_sandwich_errors_unless_one_is_named():
    shares = np.where(T_Y, 0.8, 0.3)
    model, oracle = lr.fit(T_X, shares), glm(shares, T_X, "HC0")
    close(model.coefficients()[1:3], [oracle.params, oracle.bse], 1e-6)
    close([model.deviance, model.null_deviance], [oracle.deviance, oracle.null_deviance])
    close(lr.evaluate(model, T_X, shares).log_loss, -model.loglik / 10)
    assert model.aic is None
    assert lr.check_assumptions(model, T_X, shares).checks["independence"].ok
    named = lr.fit(T_X, shares, positive=0.8)
    close(named.coef, [0.6767058], 1e-6)
    assert lr.evaluate(named, T_X, shares).confusion.sum(axis=1).tolist() == [5, 5]


def test_a_multinomial_takes_class_probabilities():
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(60, 3)), np.c_[np.zeros(3), rng.normal(size=(3, 2))]
    exact = softmax(X @ truth, axis=1)
    soft = lr.fit(X, exact, multinomial=True)
    close(soft.coef, truth, 1e-6)
    close(lr.evaluate(soft, X, exact).log_loss, stats.entropy(exact, axis=1).mean())
    assert soft.method.covariance == "HC0"
    counts = rng.multinomial(7, exact)
    rows, labels = np.divmod(np.repeat(np.arange(180), counts.ravel()), 3)
    oracle = sm.MNLogit(labels, sm.add_constant(X[rows])).fit(disp=0)
    grouped = lr.fit(X, counts / 7, weights=np.full(60, 7), multinomial=True)
    for model in (grouped, lr.fit(X[rows], np.eye(3)[labels], multinomial=True)):
        close([model.coef[:, 1:], model.se[:, 1:]], [oracle.params[1:], oracle.bse[1:]], 1e-6)
    with pytest.raises(lr.InputError, match="sums to 7"):
        lr.fit(X, counts, multinomial=True)
    with pytest.raises(lr.InputError, match="Only a multinomial"):
        lr.fit(X, exact)


def test_the_kind_of_weights_is_judged_declared_and_remembered():
    weights = 100 * np.array([3, 8, 5, 2, 9, 4, 7, 6, 3, 5])
    survey = lr.fit(T_X, T_Y, weights=weights)
    close(survey.coefficients().se, glm(T_Y, T_X, "HC0", var_weights=weights / 7).bse, 1e-6)
    assert "sampling weights" in survey.summary()
    copies = lr.fit(T_X, T_Y, weights=weights, weight_type="frequency")
    close(copies.coefficients().se, glm(T_Y, T_X, freq_weights=weights).bse, 1e-6)
    whole, one = (lr.influence(m, T_X, T_Y, weights=weights).leverage for m in (survey, copies))
    close(whole, one * weights)
    assert lr.fit(T_X, T_Y, weights=weights // 200).method.weight_type == "frequency"
    with pytest.raises(lr.InputError, match="must be whole"):
        lr.fit(T_X, T_Y, weights=weights / 7, weight_type="frequency")
    with pytest.raises(lr.InputError, match="Did you mean 'sampling'"):
        lr.fit(T_X, T_Y, weights=weights, weight_type="sample")


def test_a_table_of_counts_is_known_by_its_shape_or_its_heading(tmp_path):
    table = pd.DataFrame(product(range(3), "ab", [0, 1]), columns=["x", "left_out", "y"])
    table["w"] = table["Freq"] = np.arange(12) * 11
    ragged = table.drop([0, 4, 8])
    fits = [(table, "w"), (ragged, "Freq"), (ragged, "w")]
    kinds = [lr.fit(rows, "y ~ x", weights=name).method.weight_type for rows, name in fits]
    assert kinds == ["frequency", "frequency", "sampling"]
    ragged.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--weights", "w", "--weight-type", "frequency"]
    assert "weights are frequencies" in invoke("fit", tmp_path / "t.csv", "y ~ x", *flags)


@needs_reference
def test_a_surveys_weights_give_the_errors_of_r():
    case = json.loads((REFERENCE / "analyses.json").read_text())["sampling_weights"]
    found = lr.fit(REFERENCE / case["file"], case["formula"], weights=case["weights"]).to_dict()
    for key in ("coef", "se"):
        close([found[key][name] for name in case[key]], list(case[key].values()), 1e-6)


@pytest.mark.parametrize("order", ["pqr", "rpq"])
def test_an_empty_cell_has_no_prediction_or_effect(order, tmp_path):
    rates = {"pu": 0.2, "pv": 0.5, "qu": 0.4, "qv": 0.9, "ru": 0.3}
    rows = [(*cell, i < 10 * rate) for cell, rate in rates.items() for i in range(10)]
    table = pd.DataFrame(rows, columns=["g", "h", "y"]).astype({"g": pd.CategoricalDtype([*order])})
    lr.fit(table, "y ~ g * h").save(tmp_path / "model.json")
    model, grid = lr.load(tmp_path / "model.json"), {"g": [*"ppqqrr"], "h": [*"uvuvuv"]}
    close(model.predict_proba(grid, unseen="empty"), [*rates.values(), np.nan], 1e-6)
    assert np.isfinite(model.predict_proba(grid, unseen="reference")).all()
    for refused in (model.predict, lambda rows: lr.evaluate(model, rows | {"y": [True] * 6})):
        with pytest.raises(lr.InputError, match="cannot determine the prediction for row 5"):
            refused(grid)
    effects = lr.marginal_effects(model, table)
    if order == "pqr":
        close(effects.pop("g[T.q]").effect, 0.6 * 0.2 + 0.4 * 0.4, 1e-6)
    assert all(np.isnan(row[:6]).all() and "cannot" in row.reason for row in effects.values())


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_keep_a_dependence_are_predicted_in_any_units(seed):
    rng = np.random.default_rng(seed)
    x, y = simulate(200, 1, seed)
    units, shift = 10.0 ** rng.integers(-8, 9, 3), rng.choice([0, 1000])

    def columns(x, broken=(0, 0, 0)):
        return (np.c_[x, x / 3, 0 * x + 0.1] + shift + broken) * units

    model, new = lr.fit(columns(x), y), np.array([[0], [0.7], [-3], [x.mean()]])
    assert model.aliased == ["x1", "x2"]
    expected = lr.fit(x, y).log_odds(new)
    close(model.log_odds(columns(new)), expected, 1e-6)
    assert np.isfinite(model.log_odds(columns(new).astype(np.float32))).all()
    assert np.isfinite(model.log_odds(columns(new * 1e6))).all()
    for broken in 0.05 * np.eye(3):
        assert np.isnan(model.log_odds(columns(new, broken), unseen="empty")).all()
    assert all(row.reason for row in lr.marginal_effects(model, columns(x), y).values())


def test_a_multinomial_leaves_out_rows_that_break_a_dependence():
    X, y = simulate_classes(200, 3, 3)
    X[:, 2] = X[:, 0] - X[:, 1]
    p = lr.fit(X, y, multinomial=True).predict_proba([[2, 1, 1], [2, 1, 0]], unseen="empty")
    assert np.isnan(p).tolist() == [[False] * 3, [True] * 3]


def test_clustered_tests_use_students_t():
    X, y = simulate(240, 3)
    ids = np.arange(240) % 8
    model = lr.fit(X, y, cluster=ids, covariance="HC1")
    oracle = sm.Logit(y, sm.add_constant(X)).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": ids}, use_t=True
    )
    table = model.coefficients()
    close(table.p, 2 * stats.t.sf(abs(oracle.tvalues), 7), 1e-6)
    close(table.odds_ratio_high, np.exp(oracle.params + stats.t.ppf(0.975, 7) * oracle.bse), 1e-6)
    band, effect = model.predict_interval(X[:2]), lr.marginal_effects(model, X, y)["x0"]
    close(band.low, expit(band.log_odds - stats.t.ppf(0.975, 7) * band.log_odds_se))
    close(effect.p, 2 * stats.t.sf(abs(effect.z), 7))
    assert "8 clusters" in model.summary()
    few = lr.fit(X, y, cluster=ids, weights=ids < 4)
    assert np.isnan(few.coefficients().p).all()
    assert "at least 5 clusters, not 4" in few.method.no_errors_because


@pytest.mark.parametrize(("prefix", "used"), [("", 40), ("site", 60)])
def test_na_is_a_missing_cluster_among_numbers_only(prefix, used, tmp_path):
    X, y = simulate(60, 1)
    ids = [f"{prefix}{i // 6}" if i % 3 else "NA" for i in range(60)]
    pd.DataFrame({"x": X[:, 0], "y": y, "g": ids}).to_csv(tmp_path / "t.csv", index=False)
    assert lr.fit(tmp_path / "t.csv", "y ~ x", cluster="g").n_used == used


def test_costs_allow_for_class_weights():
    x, y = np.repeat([0, 1], 100), np.repeat([1, 0, 1, 0], [10, 90, 30, 70])
    for class_weight in (None, "balanced"):
        result = lr.evaluate(lr.fit(x, y, class_weight=class_weight), x, y, costs=(1, 5))
        assert result.cost == 70 + 5 * 10  # of the rates 0.1 and 0.3, only one is above 1/6
        assert "Cost                   120" in result.summary()


def test_steps_and_indicators_get_contrasts():
    X, y = simulate(300, 3)
    table = pd.DataFrame(
        {"a": X[:, 0], "b": 1 * (X[:, 1] > 0), "c": np.maximum(X[:, 2], 0), "y": y}
    )
    oracle = sm.Logit(y, np.c_[np.ones(300), table.a < 0.5, table.b, table.c**0.5]).fit(disp=0)
    expected = oracle.get_margeff(dummy=True)
    for step, name in [("I(a < 0.5)", "I(a < 0.5)"), ("C(a < 0.5)", "C(a < 0.5)[T.1]")]:
        effects = lr.marginal_effects(lr.fit(table, f"y ~ {step} + b + sqrt(c)"), table)
        found = [effects[name][:2], effects["b"][:2]]
        close(found, np.c_[expected.margeff, expected.margeff_se][:2], 1e-6)
        assert [row.kind for row in effects.values()] == ["contrast", "contrast", "derivative"]
        assert np.isnan(effects["c"].effect) and "slope is infinite" in effects["c"].reason


def test_overdispersion_fails_the_check_of_independence():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=50), np.full(50, 30)
    for spread, ok in [(0, True), (1, False)]:
        y = rng.binomial(trials, expit(x + spread * rng.normal(size=50)))
        model = lr.fit(x, y, trials=trials)
        check = lr.check_assumptions(model, x, y, trials=trials).checks["independence"]
        assert check.ok is ok
        assert f"Dispersion {check.figure:.2f}" in model.summary()


def test_likelihood_inference_refuses_robust_errors():
    with pytest.raises(lr.InputError, match="would ignore the HC3"):
        lr.profile_intervals(lr.fit(T_X, T_Y, covariance="HC3"), T_X, T_Y)


def test_scoring_needs_no_column_of_folds():
    table = {"x": T_X[:, 0], "y": T_Y}
    model = lr.cross_validate(table | {"fold": [0, 1] * 5}, "y ~ x", l2=[1, 9], folds="fold").model
    assert lr.evaluate(model, table).n_used == 10


def test_the_summary_states_the_model_and_odds_ratios_with_their_interval(default):
    model = lr.fit(default, "default ~ balance + income + student")
    text = str(model.summary())
    assert "Formula: default ~ balance + income + student" in text
    assert "Reference levels: student = No." in text
    rows = {row[0]: row[1:] for row in model.summary().rows}
    assert rows["balance"][:2] == ["0.00574", "0.000232"]
    assert rows["student[T.Yes]"][-3:] == ["0.5237", "0.3296", "0.8322"]
    assert lr.fit(default[["default", "balance"]], "default").formula == "default ~ balance"


def test_only_a_binary_fit_is_advised_to_use_firth():
    assert "firth" in lr.fit(T_X, T_X[:, 0] > 4).summary()
    model = lr.fit(T_X, T_X[:, 0] // 4, multinomial=True)
    assert model.status == "separated" and "firth" not in model.summary()


def test_a_run_that_finishes_its_epochs_succeeds(tmp_path):
    pd.DataFrame({"x": T_X[:, 0], "y": T_Y}).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--solver", "sgd", "--step-size", 0.01, "--batch-size", 5, "--epochs", 2]
    assert "max_steps" in invoke("fit", tmp_path / "t.csv", "y ~ x", *flags)
