"""What the report says of a model."""

import base64
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import logreg_jax as lr
from logreg_jax.report.steps import odds_ratios_over_steps
from logreg_jax.stats.revisiting import dataset_for
from tests.support import close, simulate, simulate_classes

X, Y = simulate(401, 3)
TABLE = pd.DataFrame(
    {"pay": 5e4 + 9e3 * X[:, 0], "age": X[:, 1], "g": np.where(X[:, 2] > 0.5, "v", "u"), "y": Y}
)


def ratios(model, data, y=None):
    found = odds_ratios_over_steps(model, dataset_for(model, data, y, {}))
    return {name: logs for name, *logs in found.logs}


def page_of(model, data, folder):
    lr.write_report(model, data, out=folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def test_a_step_is_a_change_of_units():
    found = ratios(lr.fit(TABLE, "y ~ pay + g"), TABLE)
    table = lr.fit(TABLE, "y ~ I(pay / 10000) + g").coefficients()
    close(
        [found["pay, per 10,000"], found["g[T.v]"]],
        np.c_[table.estimate, table.low, table.high][1:],
    )


@pytest.mark.parametrize("bend", ["ns(age, 3)", "age + I(age**2)"])
def test_a_bend_goes_from_quartile_to_quartile(bend):
    model, quartiles = lr.fit(TABLE, f"y ~ {bend}"), TABLE.age.quantile([0.25, 0.75]).to_numpy()
    ((estimate, _, high),) = ratios(model, TABLE).values()
    change = np.r_[0, np.diff(model.design_matrix({"age": quartiles}), axis=0)[0]]
    close(estimate, np.diff(model.log_odds({"age": quartiles}))[0])
    close(high - estimate, 1.959964 * (change @ model.covariance @ change) ** 0.5, 1e-6)


@pytest.mark.parametrize("l2", [0, 5])
def test_classes_are_set_against_the_first(l2):
    x, y = simulate_classes(300, 1, 3)
    model = lr.fit(x, y, multinomial=True, l2=l2)
    logs = np.log(model.predict_proba([[0.0], [1.0]]))
    close(ratios(model, x, y)["2: x0, per 1"][0], np.diff(logs[:, 2] - logs[:, 0])[0])


def test_the_page_names_an_outlier_and_what_is_held(tmp_path):
    table = TABLE.copy()
    table.loc[77, "age"], table.loc[77, "y"] = 30, int(lr.fit(TABLE, "y ~ age").coef[0] < 0)
    table.loc[3, "age"] = np.nan
    page = page_of(lr.fit(table, "y ~ age + g"), table, tmp_path)
    assert re.search(r"Influential rows.*?<tbody><tr><th>(\d+)", page, re.S)[1] == "77"
    for text in ("Formula: y ~ age + g", "Held fixed: g = u", "Likelihood-ratio", "training rows"):
        assert text in page


@pytest.mark.parametrize("options", [{"l1": 1e6}, {"l1": 3}, {"firth": True}])
def test_labels_of_any_script_reach_the_plots(options, tmp_path):
    table = TABLE.rename(columns={"age": "年齢", "pay": "आय"})
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        page = page_of(lr.fit(table, "y", **options), table, tmp_path)
    plots = "".join(base64.b64decode(svg).decode() for svg in re.findall(r'base64,([^"]+)', page))
    assert "年齢" in plots
    assert "आय" in plots
