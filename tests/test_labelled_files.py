"""Stata, SPSS and SAS files give the fit of the data that was written to them."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf

import logreg_jax as lr
from tests.support import close, invoke, python

RNG = np.random.default_rng(0)
CODES = pd.DataFrame(
    {
        "Y": RNG.integers(0, 2, 200),
        "RACE": RNG.integers(1, 4, 200),
        "AGE": RNG.integers(80, 91, 200),
        "TOWN": RNG.choice(["Ayr", "Bath", ""], 200, p=[0.45, 0.45, 0.1]),
    }
)
LABELS = {
    "Y": {0: "well", 1: "ill"},
    "RACE": {1: "white", 2: "black", 3: "other", 4: "unused"},
    "AGE": {90: "90 or over"},
}


def expected(formula, data=CODES):
    return smf.logit(formula, data).fit(disp=0)


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    path = str(tmp_path / f"survey.{request.param}")
    getattr(pyreadstat, f"write_{request.param}")(CODES, path, variable_value_labels=LABELS)
    return path


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "dta"), ("SAV", "sav"), ("por", "por"), ("xpt", "xport")]
)
def test_numbers_and_text_are_read_and_blank_text_is_missing(suffix, writer, tmp_path):
    getattr(pyreadstat, f"write_{writer}")(CODES, path := str(tmp_path / f"survey.{suffix}"))
    theirs = expected("Y ~ TOWN + AGE", CODES[CODES.TOWN != ""])
    close(lr.fit(path, "Y ~ TOWN + AGE").coef, theirs.params.to_numpy()[1:], 1e-5)


def test_labels_name_the_levels_in_the_order_of_their_codes(labelled):
    model, theirs = lr.fit(labelled, "Y ~ RACE + AGE"), expected("Y ~ C(RACE) + AGE")
    assert (model.positive, model.names) == ("ill", ("RACE[T.black]", "RACE[T.other]", "AGE"))
    close(model.predict_proba(labelled), theirs.predict(), 1e-5)
    close(lr.evaluate(model, labelled).log_loss, -theirs.llf / 200, 1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("Y ~ I(RACE)", "Y ~ RACE"),
        ("Y ~ I(RACE == 2)", "Y ~ I(RACE == 2)"),
        ("Y ~ I(RACE == 'black')", "Y ~ I(RACE == 2)"),
        ("I(Y == 1) ~ AGE", "Y ~ AGE"),
        ("Y ~ C(AGE)", "Y ~ C(AGE)"),
    ],
)
def test_a_formula_can_use_codes_or_labels(labelled, ours, theirs):
    close(lr.fit(labelled, ours).predict_proba(labelled), expected(theirs).predict(), 1e-5)


@pytest.mark.parametrize("formula", ["Y ~ RACE", "Y ~ C(RACE)"])
def test_a_model_of_bare_codes_scores_a_labelled_file(labelled, formula):
    scores = lr.evaluate(lr.fit(CODES, formula), labelled)
    close(scores.log_loss, -expected(formula).llf / 200, 1e-6)


def test_missing_codes_are_missing(tmp_path, labelled):
    spss, stata = str(tmp_path / "a.sav"), str(tmp_path / "a.dta")
    pyreadstat.write_sav(CODES, spss, variable_value_labels=LABELS, missing_ranges={"RACE": [3]})
    tagged = CODES.assign(RACE=["a" if code == 3 else code for code in CODES.RACE])
    labels = {"RACE": {1: "white", 2: "black", "a": "refused"}}
    pyreadstat.write_dta(
        tagged, stata, variable_value_labels=labels, missing_user_values={"RACE": ["a"]}
    )
    theirs = expected("Y ~ RACE", CODES[CODES.RACE != 3])
    for path, missing in (spss, ()), (stata, ()), (labelled, "3"), (labelled, "other"):
        model = lr.fit(path, "Y ~ RACE", options=lr.ReadOptions(missing=missing))
        assert (model.names, model.n_used) == (("RACE[T.black]",), theirs.nobs)
        close(model.coef, [theirs.params.RACE], 1e-5)


def test_the_command_copies_labels_and_needs_no_pandas(labelled, tmp_path):
    fit = ["fit", labelled, "Y ~ RACE + TOWN", "--out", saved := str(tmp_path / "model.json")]
    python(
        f"import sys; from logreg_jax.cli import dispatch; assert dispatch({fit!r}) == 0\n"
        "assert 'pandas' not in sys.modules"
    )
    lines = invoke("predict", saved, labelled, "--keep", "RACE").splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == list(CODES.RACE.map(LABELS["RACE"]))


def test_a_damaged_file_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    (path := tmp_path / "a.sas7bdat").write_text("y,x\n1,2\n")
    with pytest.raises(lr.InputError, match=r"Cannot read .*a\.sas7bdat"):
        lr.fit(path, "y ~ x")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lr.InputError, match=r"\[readstat\]"):
        lr.fit(path, "y ~ x")


def test_a_sas_catalogue_beside_the_data_gives_the_labels(tmp_path, monkeypatch):
    """No library writes either kind of file, so a transport file and a dict stand in for them."""
    pyreadstat.write_xport(CODES, path := str(tmp_path / "survey.sas7bdat"))
    (tmp_path / "formats.sas7bcat").touch()

    def read_data(*arguments, **keywords):
        columns, meta = pyreadstat.read_xport(*arguments, **keywords)
        meta.variable_to_label = {"RACE": "RACEF"}
        return columns, meta

    catalogue = SimpleNamespace(value_labels={"RACEF": LABELS["RACE"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", read_data)
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path, output_format: ({}, catalogue))
    assert lr.fit(path, "Y ~ RACE").names == ("RACE[T.black]", "RACE[T.other]")


def test_several_files_keep_the_codes_and_their_order(tmp_path):
    for name, outcome in ("cases", 1), ("controls", 0):
        rows = CODES[CODES.Y.eq(outcome)]
        pyreadstat.write_dta(rows, str(tmp_path / f"{name}.dta"), variable_value_labels=LABELS)
    model = lr.fit(tmp_path, "Y ~ I(RACE)")
    assert model.positive == "ill"
    close(model.coef, [expected("Y ~ RACE").params.RACE], 1e-5)
