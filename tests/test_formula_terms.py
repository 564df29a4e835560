import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logreg_jax as lr
from tests.support import close, invoke


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    x, t, n = rng.normal(size=400), rng.uniform(1, 3, 400), rng.integers(1, 9, 400)
    s = rng.binomial(n, expit(x))
    d = pd.Timestamp("1968-01-01") + pd.to_timedelta(rng.integers(0, 2000, 400), "D")
    g, y = rng.choice(["u", "v", "w"], 400), (rng.random(400) < expit(x)).astype(int)
    return pd.DataFrame({"x": x, "t": t, "n": n, "s": s, "f": n - s, "d": d, "g": g, "y": y})


def saved(model, folder):
    model.save(folder / "model.json")
    return lr.load(folder / "model.json")


@pytest.mark.parametrize("right", [True, False])
def test_cut_is_pandas_cut(rows, tmp_path, right):
    model = saved(lr.fit(rows, f"y ~ cut(n, [-inf, 2, 5, 10], right={right})"), tmp_path)
    binned = rows.assign(b=pd.cut(rows.n, [-np.inf, 2, 5, 10], right=right))
    close(model.coef, lr.fit(binned, "y ~ b").coef)
    assert model.names[0].endswith("[T.(2,5]]" if right else "[T.[2,5)]")
    assert len(lr.marginal_effects(model, rows)) == 2


@pytest.mark.parametrize("way", ["reference='v'", "Treatment('v')", "Treatment(reference='v')"])
def test_a_reference_level_on_either_side(rows, tmp_path, way):
    declared = rows.assign(g=pd.Categorical(rows.g, ["v", "u", "w"]))
    close(lr.fit(rows, f"y ~ C(g, {way}) * x").coef, lr.fit(declared, "y ~ g * x").coef)
    model = saved(lr.fit(rows, f"C(g, {way}) ~ x", multinomial=True), tmp_path)
    assert model.classes == ("v", "u", "w")
    close(model.coef, lr.fit(declared, "g ~ x", multinomial=True).coef)
    assert lr.evaluate(model, rows[rows.g != "v"]).log_loss > 0
    close(lr.fit(rows, "C(y, reference=1) ~ x").coef, -lr.fit(rows, "y ~ x").coef)


@pytest.mark.parametrize(
    "right", ["x + offset(log(t))", "offset(log(t)) + .", "offset(log(2*t)) + x + offset(-log(2))"]
)
def test_an_offset_in_the_formula_is_the_option(rows, tmp_path, right):
    rows = rows[["y", "x", "t"]].assign(t=rows.t.where(rows.index > 0))
    logged = rows.assign(o=np.log(rows.t))
    model, expected = (
        saved(lr.fit(rows, f"y ~ {right}"), tmp_path),
        lr.fit(logged, "y ~ x", offset="o"),
    )
    close(model.predict_proba(rows), expected.predict_proba(logged))
    close(lr.term_tests(model, rows)["x"].p, lr.term_tests(expected, logged)["x"].p)
    assert lr.compare(model, lr.fit(rows, "y ~ x + log(t)")).df == 1


@pytest.mark.parametrize("left", ["cbind(s, f)", "cbind(s, n - s)", "cbind(n - f, f)"])
def test_cbind_counts_successes_and_failures(rows, tmp_path, left):
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    invoke("fit", file, f"{left} ~ x + offset(t)", "--out", tmp_path / "model.json")
    model, expected = (
        lr.load(tmp_path / "model.json"),
        lr.fit(rows, "s ~ x", trials="n", offset="t"),
    )
    close([*model.coef, model.aic], [*expected.coef, expected.aic])
    close(lr.evaluate(model, file).log_loss, lr.evaluate(expected, rows).log_loss)
    assert lr.fit(rows[["s", "f", "x"]], "cbind(s, f) ~ .").names == ("x",)


def test_and_binds_before_or_and_after_comparisons(rows):
    model = lr.fit(rows, 'y ~ I(x > 0 & g == "u" | (t < 2) & (n > 4))')
    expected = (rows.x > 0) & (rows.g == "u") | (rows.t < 2) & (rows.n > 4)
    close(model.design_matrix(rows)[:, 0], expected)


@pytest.mark.parametrize(
    "style",
    [None, "%Y-%m-%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%d%b%Y", "%B %d, %Y", "%FT%TZ"],
)
def test_dates_in_the_usual_spellings(rows, tmp_path, style):
    written = rows.assign(d=rows.d.dt.strftime(style)) if style else rows
    written.to_csv(file := tmp_path / "rows.csv", index=False)
    days = (rows.d - pd.Timestamp("1970-01-01")).dt.days
    expected = np.c_[days, rows.d.dt.year, rows.d.dt.month, rows.d.dt.day_of_week + 1]
    doubtful = rows.d.dt.day <= 12
    for data in (written, file):
        model = saved(lr.fit(data, "y ~ days(d) + year(d) + month(d) + weekday(d)"), tmp_path)
        close(model.design_matrix(written[doubtful]), expected[doubtful])


def test_day_and_month_are_never_guessed(rows):
    early = rows[rows.d.dt.day <= 12]
    written = early.assign(d=early.d.dt.strftime("%d/%m/%Y"))
    with pytest.raises(lr.InputError, match="its day or its month first"):
        lr.fit(written, "y ~ days(d)")
    model = lr.fit(written, "y ~ days(d, 'dmy')")
    close(model.coef, lr.fit(early, "y ~ days(d)").coef)
    with pytest.raises(lr.InputError, match="order, dmy"):
        model.predict_proba({"d": ["01/31/1970"]})
    assert np.isnan(model.predict_proba({"d": ["NA", "1970-01-31", None]})).tolist() == [1, 0, 1]


def test_the_effect_of_a_date_is_per_day(rows):
    dated = lr.fit(rows, "y ~ ns(days(d), 3) + C(weekday(d))")
    numbered = rows.assign(d=(rows.d - rows.d.min()).dt.days, w=rows.d.dt.day_of_week)
    expected = lr.marginal_effects(lr.fit(numbered, "y ~ ns(d, 3) + C(w)"), numbered)
    close(lr.marginal_effects(dated, rows)["d"][:2], expected["d"][:2], 1e-6)
    [at] = lr.margins(dated, rows, at={"d": ["1 May 1970"]}).values()
    close(at.probability, dated.predict_proba(rows.assign(d="1970-05-01")).mean())


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ factor(g)", "C(g)"),
        ("y ~ relevel(g, ref='v')", "C(g, reference="),
        ("y ~ s(x)", "ns(x, 4)"),
        ("y ~ splines::ns(x, 3)", "write ns(x, 3)"),
        ("y ~ np.power(x, 2)", "I(x**2)"),
        ("y ~ x + (1 | g)", "cluster"),
        ("n > 3 ~ x", "I(n > 3)"),
        ("y ~ I(!(n > 3))", "negation"),
        ("y ~ d", "days(d)"),
        ("y ~ days(t)", "is not a date"),
        ("y ~ ns(x)", "df or knots"),
        ("y ~ bs(x, 2)", "from 3 to 100"),
        ("y ~ ns(x, knots=[99])", "must lie between"),
        ("y ~ poly(n, 9)", "more than 9 different values"),
        ("y ~ log(ns(x, 3))", "several columns"),
        ("ns(x, 3) ~ t", "several columns"),
        ("y ~ cut(x, [0, 1, 2])", "no interval for"),
        ("y ~ C(g, reference='z')", "not among the levels"),
        ("y ~ x * offset(t)", "a term of its own"),
        ("y ~ x + offset(scale(t))", "cannot use center"),
        ("cbind(s, f, n) ~ x", "two counts"),
    ],
)
def test_a_refusal_says_what_to_write(rows, formula, advice):
    with pytest.raises(lr.InputError, match=re.escape(advice)):
        lr.fit(rows, formula)


def test_the_data_comes_first(rows):
    with pytest.raises(lr.InputError, match=re.escape("fit(data, 'y ~ x')")):
        lr.fit("y ~ x", rows)
    with pytest.raises(lr.InputError, match=re.escape("fit(data, 'y ~ x')")):
        lr.fit("y ~ x", data=rows)
    with pytest.raises(lr.InputError, match="follows the data"):
        lr.fit(formula="y ~ x", data=rows)
