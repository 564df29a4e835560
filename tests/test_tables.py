"""Results as text, HTML and frames, and models side by side."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import logreg_jax as lr
from tests.support import close, invoke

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


def test_models_stand_side_by_side(model):
    table = lr.table([lr.fit(DATA, "y ~ x"), model])
    theirs = smf.logit(FORMULA, DATA).fit(disp=0)
    ratio, low, high = np.exp([theirs.params.x, *theirs.conf_int().loc["x"]])
    for text in repr(table), table.to_markdown(), table.to_latex(), table.to_html():
        assert f"{ratio:.2f} ({low:.2f}, {high:.2f})" in text and f"{theirs.aic:.2f}" in text
    close(table.to_frame()["(2)", "se"].to_numpy(), theirs.bse.to_numpy(), 1e-5)
    assert np.isnan(table.to_frame().loc["status", ("(1)", "estimate")])
    plain = lr.table({"Adjusted": model}, odds_ratios=False, digits=3)
    assert f"{theirs.params.x:.3f} ({theirs.bse.x:.3f})" in plain.to_markdown()


def test_a_table_hides_no_small_effect_or_missing_estimate():
    data = DATA.assign(cents=DATA.x * 1e4, copy=DATA.x)
    rows = {row[0]: row[1] for row in lr.table(lr.fit(data, "y ~ cents + copy")).summary().rows}
    assert re.match(r"1\.0000?[1-9]", rows["cents"]) and rows["copy"] == "aliased"
    assert "separated" in repr(lr.table(lr.fit(DATA.x, DATA.x > 0)))


def test_names_stay_text_in_every_format():
    name = "[a]|<b>_5% & $\\x\x1b"
    table = lr.table({"<i>": lr.fit({name: DATA.x, "y": DATA.y}, "y ~ .")})
    assert not re.search("<b>|<i>|\x1b", table.to_html() + table._repr_html_())
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in table.to_markdown().splitlines()} == {3}
    assert r"\<b\>\_5%" in table.to_markdown()
    assert r"\_5\% \& \$\textbackslash{}x" in table.to_latex()
    assert not re.search(r"(?m)^ *\[|\|", table.to_latex())


@pytest.mark.parametrize("models", [[], ["model.json"], 3])
def test_a_table_needs_models(models):
    with pytest.raises(lr.InputError, match="fitted models"):
        lr.table(models)


def test_the_command_tabulates_saved_models(model, tmp_path):
    paths = [str(tmp_path / name) for name in ("crude.json", "full.json")]
    crude = lr.fit(DATA, "y ~ x")
    crude.save(paths[0]), model.save(paths[1])
    expected = lr.table({"crude": crude, "full": model}, odds_ratios=False).to_latex()
    assert invoke("table", *paths, "--format", "latex", "--no-odds-ratios").strip() == expected
    with pytest.raises(lr.InputError, match="--name"):
        invoke("table", *paths, "--name", "one")
