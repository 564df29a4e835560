import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import chi2
from sklearn import metrics

import logreg_jax as lr
from tests.support import DEFAULT_CSV, FORMULA, T_X, T_Y, close, simulate, simulate_classes


def test_the_islr_table(default):
    model = lr.fit(default, FORMULA)
    assert np.round([model.intercept, *model.coef], 4).tolist() == [
        -10.8690,
        0.0057,
        0.0030,
        -0.6468,
    ]
    oracle = sm.Logit.from_formula(
        "I(1 * (default == 'Yes')) ~ balance + income_k + student", default
    ).fit(disp=0)
    table = model.coefficients()
    close(table.se, oracle.bse[list(table.names)])
    close(np.log(table.p), np.log(oracle.pvalues[list(table.names)]), 1e-6)
    close([model.aic, model.bic, model.mcfadden_r2], [oracle.aic, oracle.bic, oracle.prsquared])


def test_trials_and_offsets_equal_statsmodels():
    rng = np.random.default_rng(0)
    X, trials, offset = rng.normal(size=(80, 2)), rng.integers(1, 9, 80), rng.normal(size=80)
    y = rng.binomial(trials, expit(X[:, 0] + offset))
    roles = {"trials": trials, "offset": offset}
    model = lr.fit(X, y, **roles)
    oracle = sm.GLM(
        np.c_[y, trials - y], sm.add_constant(X), sm.families.Binomial(), offset=offset
    ).fit(tol=1e-13)
    close(
        [model.loglik, model.deviance, model.null_deviance, model.aic],
        [oracle.llf, oracle.deviance, oracle.null_deviance, oracle.aic],
    )
    found, theirs = lr.influence(model, X, y, **roles), oracle.get_influence()
    close(
        [found.leverage, found.cooks_distance], [theirs.hat_matrix_diag, theirs.cooks_distance[0]]
    )
    close(
        [found.pearson_residual, found.deviance_residual],
        [oracle.resid_pearson, oracle.resid_deviance],
    )
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)


def test_multinomial_errors_equal_statsmodels():
    X, y = simulate_classes(400, 2, 3)
    for kind, theirs in [("model", "nonrobust"), ("HC0", "HC0")]:
        table = lr.fit(X, y, multinomial=True, covariance=kind).coefficients()
        oracle = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, cov_type=theirs)
        close([table.estimate[:, 1:], table.se[:, 1:]], [oracle.params, oracle.bse])


@pytest.mark.parametrize("n", [60, 40_000])
def test_profile_bounds_solve_the_likelihood_ratio_equation(n):
    X, y = simulate(n, 2)
    model, A = lr.fit(X + 3, y), sm.add_constant(X + 3)
    for j, bounds in enumerate(lr.profile_intervals(model, X + 3, y, level=0.9).values()):
        for bound in bounds:
            held = sm.GLM(
                y, np.delete(A, j, 1), sm.families.Binomial(), offset=bound * A[:, j]
            ).fit(tol=1e-13)
            close(2 * (model.loglik - held.llf), chi2.ppf(0.9, 1), 1e-5)


def test_an_infinite_coefficient_has_a_finite_profile_bound():
    x, y = np.repeat([0.0, 1.0], [200, 5]), np.repeat([1, 0, 1], [24, 176, 5])
    model = lr.fit(x, y)
    low, high = lr.profile_intervals(model, x, y)["x0"]
    held = sm.GLM(y, np.ones(205), sm.families.Binomial(), offset=low * x).fit()
    close([2 * (model.loglik - held.llf), high], [chi2.ppf(0.95, 1), np.inf], 1e-5)


def test_terms_within_an_interaction_get_type_ii_tests(default):
    def fit(terms):
        return lr.fit(default, f"default ~ {terms}")

    tests = lr.term_tests(fit("balance * student"), default)
    close(tests["balance:student"], lr.compare(fit("balance + student"), fit("balance * student")))
    close(tests["student"], lr.compare(fit("balance"), fit("balance + student")))
    with pytest.raises(ValueError, match="not nested"):
        lr.compare(fit("income"), fit("balance + student"))
    with pytest.raises(ValueError, match="rows that the model was fitted to"):
        lr.term_tests(fit("balance"), default[1:])


@pytest.mark.parametrize("options", [{}, {"covariance": "HC0"}, {"firth": True}], ids=str)
def test_inference_on_a_raw_cubic_equals_that_on_a_centred_one(options):
    rng = np.random.default_rng(0)
    since = rng.integers(-3, 5, 400)
    y = rng.random(400) < expit(0.3 * since - 0.03 * since**3)

    def results(t):
        table = {"t": t, "y": y}
        model = lr.fit(table, "y ~ t + I(t**2) + I(t**3)", **options)
        found = [model.se[2], *model.predict_interval({"t": t[:5]}).se]
        found += [*lr.marginal_effects(model, table)["t"][:2], *lr.influence(model, table)[1][:5]]
        if not options:
            found += [lr.term_tests(model, table)["I(t**3)"].lr]
            found += lr.profile_intervals(model, table, names=["I(t**3)"])["I(t**3)"]
        return found

    close(results(since + 2020), results(since), 1e-4)


def test_x_and_its_square_are_one_effect():
    table = {"x": T_X[:, 0], "y": [0, 0, 1, 0, 1, 1, 0, 1, 1, 0]}
    effects = lr.marginal_effects(lr.fit(table, "y ~ x + I(x**2)"), table)
    assert list(effects) == ["x"]
    close(effects["x"].effect, 0.0156167, absolute=5e-8)


def test_effects_through_a_formula_match_differences_of_predictions(default):
    model = lr.fit(default, "default ~ log1p(balance) * student")
    effects = lr.marginal_effects(model, default)

    def mean(**changes):
        return model.predict_proba(default.assign(**changes)).mean()

    close(
        effects["balance"].effect * 1e4,
        (mean(balance=default.balance + 1e-3) - mean(balance=default.balance - 1e-3)) / 2e-7,
        1e-6,
    )
    close(effects["student[T.Yes]"].effect, mean(student="Yes") - mean(student="No"))


def test_the_default_data_shows_confounding_and_nothing_else(default):
    found = lr.check_assumptions(lr.fit(default, FORMULA), default)
    student = found.confounding["student[T.Yes]"]
    assert (
        round(student.alone, 4),
        round(student.adjusted, 4),
        student.reversed,
        student.because_of,
    ) == (0.4049, -0.6468, True, "balance")
    assert [name for name, check in found.checks.items() if not check.ok] == ["confounding"]


def test_each_broken_assumption_is_flagged():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000))

    def failing(z, formula="y ~ a + b", rows=2000, **columns):
        table = pd.DataFrame({"a": a, "b": b, "y": rng.random(2000) < expit(z)} | columns)[:rows]
        checks = lr.check_assumptions(lr.fit(table, formula), table).checks
        return [name for name, check in checks.items() if check.ok is False]

    assert failing(a) == []
    assert failing(a + b**2 - 1) == ["linearity"]
    assert failing(a + b**2 - 1, "y ~ a + b + I(b**2)") == []
    assert failing(a, b=a + noise / 5) == ["multicollinearity"]
    assert failing(a, rows=30) == ["sample_size"]
    assert failing(a + np.repeat(noise[:100], 20)) == ["independence"]
    assert failing(a, patient_id=np.arange(2000) % 500) == ["independence"]


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_equal_scikit_learn_with_ties(weighted):
    X, y = simulate(500, 2)
    X, weights = X.round(), np.random.default_rng(0).integers(4, size=500) / 3 if weighted else None
    model = lr.fit(X, y)
    result = lr.evaluate(model, X, y, weights=weights)
    p = model.predict_proba(X)
    options = {"sample_weight": weights}
    scores = {
        "log_loss": metrics.log_loss,
        "brier": metrics.brier_score_loss,
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    decisions = {
        "confusion": metrics.confusion_matrix,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "f1": metrics.f1_score,
    }
    for name, oracle in (scores | decisions).items():
        close(getattr(result, name), oracle(y, p if name in scores else p >= 0.5, **options), 1e-12)
    close(result.specificity, metrics.recall_score(y, p >= 0.5, pos_label=0, **options))
    close(
        lr.evaluate(model, X, y, weights=weights, threshold="f1").f1,
        max(metrics.f1_score(y, p >= cut, **options) for cut in set(p)),
    )
    youden = lr.evaluate(model, X, y, weights=weights, threshold="youden")
    (fpr, tpr, _) = metrics.roc_curve(y, p, **options)
    close(youden.recall + youden.specificity - 1, max(tpr - fpr))
    assert lr.evaluate(model, X, y, costs=(1, 4)).threshold == 0.2


def test_multinomial_metrics_equal_scikit_learn():
    X, y = simulate_classes(400, 2, 3)
    model = lr.fit(X, y, multinomial=True)
    result, p = lr.evaluate(model, X, y), model.predict_proba(X)
    close([result.log_loss, result.brier], [metrics.log_loss(y, p), metrics.brier_score_loss(y, p)])
    close(
        [result.roc_auc, result.f1],
        [
            metrics.roc_auc_score(y, p, multi_class="ovr"),
            metrics.f1_score(y, p.argmax(1), average="macro"),
        ],
    )


def test_likelihood_inference_refuses_other_rows_clusters_and_unnested_models():
    X, y = simulate(300, 3)
    with pytest.raises(lr.InputError, match="differ in number, values"):
        lr.profile_intervals(lr.fit(X, y), 2 * X, y)
    ids = np.arange(300) // 3
    with pytest.raises(lr.InputError, match="independent"):
        lr.profile_intervals(lr.fit(X, y, cluster=ids), X, y, cluster=ids)
    table = dict(zip("abcy", [*X.T, y], strict=True))
    larger = lr.fit(table, "y ~ a + b")
    for smaller in (lr.fit(table, "y ~ a", offset="c"), lr.fit(table, "y ~ I(a**3)")):
        with pytest.raises(lr.InputError, match="only the smaller"):
            lr.compare(smaller, larger)
    assert lr.compare(lr.fit(table, "y ~ scale(a)", offset="b"), larger).df == 1


def test_what_follows_a_small_fit_starts_neither_jax_nor_the_slow_parts_of_scipy(tmp_path):
    script = f"""
import sys
import logreg_jax as lr
data = {str(DEFAULT_CSV)!r}
model = lr.fit(data, "default ~ balance + student")
assert "engine numpy" in model.summary()
for follow in (lr.term_tests, lr.profile_intervals, lr.marginal_effects, lr.influence):
    follow(model, data)
lr.write_report(model, data, out={str(tmp_path / "report.html")!r})
print(*{{"jax", "scipy.stats", "scipy.optimize"}} & sys.modules.keys())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == ""


def test_both_engines_draw_the_same_inferences():
    model = lr.fit(T_X, T_Y)
    for follow in (lr.term_tests, lr.profile_intervals, lr.marginal_effects):
        on_numpy, on_jax = (follow(model, T_X, T_Y, engine=e)["x0"] for e in ("numpy", "jax"))
        close(on_jax[:4], on_numpy[:4], 1e-6)
    with pytest.raises(lr.InputError, match="Unknown engine"):
        lr.evaluate(model, T_X, T_Y, engine="torch")


@pytest.mark.parametrize("multinomial", [False, True])
def test_a_certain_prediction_has_no_loss_or_an_infinite_one(multinomial):
    x, y = [-2.0, -1.0, 1.0, 2.0], [0, 0, 1, 1]
    model = lr.fit(x, y, multinomial=multinomial)
    assert lr.evaluate(model, x, y).log_loss == 0
    assert lr.evaluate(model, x, [0, 0, 1, 0]).log_loss == np.inf
