"""Wald tests, contrasts, margins and effects, against R, statsmodels and plain differences."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import logreg_jax as lr
from logreg_jax.report import canvas, plots
from tests.support import REFERENCE, close, invoke, simulate, simulate_classes

FORMULA = "y ~ a * g + b"


@pytest.fixture(scope="module")
def table():
    (X, y), rng = simulate(400, 3), np.random.default_rng(1)
    columns = {"a": X[:, 0], "b": X[:, 1] + 5, "y": y, "g": rng.choice([*"pqr"], 400)}
    columns |= {"k": simulate_classes(400, 3, 3)[1], "site": rng.choice(["n", "s"], 400)}
    return pd.DataFrame(columns | {"w": rng.integers(1, 4, 400), "id": np.arange(400) // 10})


def delta(model, function):
    """A function of the model, and its standard errors by central differences."""
    moved = (
        [replace(model, theta=model.theta + s * r) for s in (1e-4, -1e-4)]
        for r in model.covariance_root
    )
    slopes = [(function(up) - function(down)) / 2e-4 for up, down in moved]
    return function(model), np.linalg.norm(slopes, axis=0)


@pytest.mark.skipif(REFERENCE is None, reason="LOGREG_REFERENCE is not set")
@pytest.mark.parametrize("saved", [False, True])
def test_birth_weights_agree_with_r(saved, tmp_path):
    case = json.loads((REFERENCE / "analyses.json").read_text())["after_the_fit"]
    (data,) = REFERENCE.rglob(case["file"])
    for covariance, name in [("HC0", "wald_race_hc0"), ("model", "wald_race")]:
        model = lr.fit(data, case["formula"], covariance=covariance)
        if saved:
            model.save(tmp_path / "model.json")
            model = lr.load(tmp_path / "model.json")
        test = lr.wald_test(model, "race")
        close([test.statistic, test.df], [*case[name].values()], 1e-6)
    pair, means = case["contrast"], case["margins"]
    found = lr.contrast(model, pair["a"], pair["b"])
    close([found.estimate, found.se], [pair["estimate"], pair["se"]], 1e-6)
    found = lr.margins(model, data, at=means["at"])
    close([found.probability, found.se], [means["probability"], means["se"]], 1e-6)
    for scale, se in [("difference", "difference_se"), ("ratio", "log_ratio_se")]:
        close(
            lr.marginal_effects(model, data, scale=scale)["smoke"][:2],
            [means[scale], means[se]],
            1e-6,
        )


def test_clustered_restrictions_agree_with_statsmodels(table):
    model = lr.fit(table, FORMULA, cluster="id", covariance="HC1")
    oracle = smf.logit(FORMULA, table).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": table.id}
    )
    for ours, theirs in [
        ("g", "g[T.q] = 0, g[T.r] = 0"),
        ("2 * a - b = 0.5", "2 * a - b = 0.5"),
        ("Intercept + 5 * b", "Intercept + 5 * b = 0"),
        (["a = b = 0", "a", "a:g[T.q] == -1e-1"], "a = 0, b = 0, a:g[T.q] = -0.1"),
    ]:
        test, expected = lr.wald_test(model, ours), oracle.wald_test(theirs, scalar=True)
        close([test.statistic, test.df], [expected.statistic, expected.df_denom], 1e-6)
        close(test.p, stats.f.sf(test.statistic / test.df, test.df, 39))
    tests = lr.term_tests(model, table)
    close(tests["b"].p, model.coefficients().p[model.names.index("b") + 1])
    both, wider = lr.wald_test(model, ["g", "a:g"]), lr.wald_test(model, "a:g")
    close(tests["g"][:2], [both.statistic - wider.statistic, 2])


def test_what_the_data_cannot_determine_has_a_reason(table):
    table = table[(table.g != "r") | (table.site != "s")].assign(c=lambda t: 1e8 * t.a)
    model = lr.fit(table, "y ~ g * site + a + c + b", covariance="HC0")
    tests, ratios = lr.term_tests(model, table), lr.term_tests(lr.fit(table, model.formula), table)
    assert [row.df for row in tests.values()] == [row.df for row in ratios.values()]
    assert all("cannot" in lr.wald_test(model, text).reason for text in ("a", "c", "a = b"))
    close(lr.wald_test(model, "b = 0").statistic, tests["b"].statistic)
    assert lr.wald_test(model, "a + 1e8 * c = 0").reason is None
    row = {"g": "r", "site": "n", "a": 0, "c": 0, "b": 5}
    assert "cannot" in lr.contrast(model, row, row | {"site": "s"}).reason
    assert np.isnan(lr.margins(model, table, at={"site": "s"}, over="g").se).tolist() == [0, 0, 1]
    effects = lr.marginal_effects(model, table, at={"site": "s"})
    assert effects["g[T.r] | site=s"].reason and not effects["g[T.q] | site=s"].reason
    separated = lr.fit(table.assign(y=table.y * (table.g != "r")), "y ~ g + b")
    assert "finite" in lr.wald_test(separated, "g").reason
    assert "finite" in lr.contrast(separated, row, row | {"g": "p"}).reason
    assert "zero" in lr.marginal_effects(separated, table, scale="ratio")["g[T.r]"].reason
    few = lr.fit(table.assign(id=table.id % 5), FORMULA, cluster="id")
    assert "too few" in lr.wald_test(few, ["a", "b", "g", "a:g"]).reason


@pytest.mark.parametrize("outcome", ["y", "k"])
@pytest.mark.parametrize(
    "terms", ["a * g + b + I(a**2)", "ns(a, 3) * g + poly(b, 2)", "bs(a, 4) + g + b"]
)
def test_averages_are_those_of_predictions(table, outcome, terms):
    model = lr.fit(
        table, f"{outcome} ~ {terms}", weights="w", cluster="id", multinomial=outcome == "k"
    )
    south, asked = table[table.site == "s"], {"at": {"b": [4, 6], "a": 1}, "over": "site"}

    def mean(model, **values):
        rows = south.assign(**{"b": 6, "a": 1} | values)
        return np.average(model.predict_proba(rows), axis=0, weights=south.w)

    found = lr.margins(model, table, **asked)
    close([found.probability[3], found.se[3]], delta(model, mean), 1e-6)
    for scale, link in [("difference", lambda p: p), ("ratio", np.log)]:
        effects = lr.marginal_effects(model, table, scale=scale, **asked)
        for name, up, down, step in [
            ("a", {"a": 1.0001}, {"a": 0.9999}, 2e-4),
            ("b", {"b": 6.0001}, {"b": 5.9999}, 2e-4),
            ("g[T.r]", {"g": "r"}, {"g": "p"}, 1),
        ]:
            row = effects[f"{'2: ' if outcome == 'k' else ''}{name} | b=6, a=1, site=s"]

            def change(model, link=link, up=up, down=down, step=step):
                return np.ravel(link(mean(model, **up)) - link(mean(model, **down)))[-1] / step

            close([link(row.effect), row.se], delta(model, change), 1e-5)


@pytest.mark.parametrize("engine", ["numpy", "jax"])
def test_a_multinomial_agrees_with_statsmodels(engine):
    X, y = simulate_classes(400, 3, 3)
    model = lr.fit(X, y, multinomial=True)
    oracle = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    effects, expected = lr.marginal_effects(model, X, y, engine=engine), oracle.get_margeff()
    found = np.reshape([row[:2] for row in effects.values()], (3, 3, 2))
    close(found, np.stack([expected.margeff, expected.margeff_se], axis=-1), 1e-6)
    band = model.predict_interval(X[:5])
    close([band.probability, band.se], delta(model, lambda m: m.predict_proba(X[:5])), 1e-6)
    pair = lr.contrast(model, [1, 0, 0], [0, 0, 0])
    close([pair.estimate, pair.se], [oracle.params[1], oracle.bse[1]], 1e-6)
    close(lr.wald_test(model, "2: x1").statistic, oracle.tvalues[2, 1] ** 2, 1e-6)
    close(lr.wald_test(model, "x1 = 0").statistic, lr.wald_test(model, "x1").statistic)
    means = lr.margins(model, X, y, at={"x0": 1}, over=X[:, 1] > 0, engine=engine)
    close(
        means.probability[1], model.predict_proba(np.c_[0 * y + 1, X[:, 1:]])[X[:, 1] > 0].mean(0)
    )


def test_the_command_asks_a_saved_model(table, tmp_path):
    data, saved = tmp_path / "rows.csv", tmp_path / "model.json"
    table.to_csv(data, index=False)
    (model := lr.fit(data, "k ~ a * g", multinomial=True)).save(saved)
    for words, expected in [
        (["--test", "g"], lr.wald_test(model, "g")),
        (
            ["--contrast", "g=q,p", "--at", "a=1"],
            lr.contrast(model, {"g": "q", "a": 1}, {"g": "p", "a": 1}),
        ),
        ([data, "--margins", "--at", "a=0,1"], lr.margins(model, data, at={"a": [0, 1]})),
        ([data, "--effects", "--over", "g"], lr.marginal_effects(model, data, over="g")),
    ]:
        assert invoke("ask", saved, *words) == f"{expected}\n"
        assert json.loads(invoke("ask", saved, *words, "--json")).keys() == expected.keys()
    header, first, *_ = invoke("predict", saved, data, "--interval").splitlines()
    cell = dict(zip(header.split(","), first.split(","), strict=True))["high_1"]
    close(float(cell), model.predict_interval(data).high[0, 1])


def test_a_spline_is_one_term_and_a_cut_gives_contrasts(table):
    model = lr.fit(table, "y ~ ns(a, 3) + cut(b, [0, 4.5, 5.5, 10])", covariance="HC0")
    assert [row.df for row in lr.term_tests(model, table).values()] == [3, 2]
    inner = np.linalg.solve(model.covariance[1:4, 1:4], model.coef[:3])
    close(lr.wald_test(model, "a").statistic, model.coef[:3] @ inner)
    means = lr.margins(model, table, at={"b": [4, 5, 6]})
    effects = lr.marginal_effects(model, table).to_frame()
    close(effects.effect[1:], means.probability[1:] - means.probability[0])
    close(means.to_frame().se, means.se)


@pytest.mark.parametrize("outcome", ["y", "k"])
def test_effect_curves_by_group_are_predictions(table, outcome):
    model = lr.fit(table, f"{outcome} ~ a * g", multinomial=outcome == "k")
    ax = plots.effect_curve(model, "a", table, ax=canvas.new_axes(), over="g")
    *_, last = curves = [line for line in ax.lines if "g=" in line.get_label()]
    assert len(curves) == len(ax.collections) == 3 * model.family.outputs
    expected = model.predict_proba(pd.DataFrame({"a": last.get_xdata(), "g": "r"}))
    close(last.get_ydata(), np.atleast_2d(expected.T)[-1])
    ax = plots.effect_curve(model, "g", table, ax=canvas.new_axes(), over="a")
    assert len(ax.lines) == 3 * model.family.outputs


def test_a_date_can_be_set(table):
    table = table.assign(day=np.datetime64("2020-01-01") + np.arange(400).astype("m8[D]"))
    model = lr.fit(table, "y ~ days(day) + a")
    found = lr.margins(model, table, at={"day": "2020-06-30"})
    close(found.probability[0], model.predict_proba(table.assign(day="2020-06-30")).mean())


def test_bad_questions_are_refused(table):
    model = lr.fit(table, FORMULA)
    for message, question in {
        "Unknown term or coefficient 'bb'": lambda: lr.wald_test(model, "a = bb"),
        "contradict": lambda: lr.wald_test(model, ["a = 1", "a = 2"]),
        "must restrict": lambda: lr.wald_test(model, "a = a"),
        "need standard errors": lambda: lr.wald_test(lr.fit(table, FORMULA, l2=1), "a"),
        "one row": lambda: lr.contrast(model, table, table),
        "Unknown variable": lambda: lr.margins(model, table, at={"z": 1}),
        "Unknown level of g": lambda: lr.margins(model, table, at={"g": "z"}),
        "must hold numbers": lambda: lr.margins(model, table, at={"a": "z"}),
        "Unknown column": lambda: lr.margins(model, table, over="z"),
    }.items():
        with pytest.raises(lr.InputError, match=message):
            question()
