"""R's answers on real data, read from the folder that LOGREG_REFERENCE names."""

import os

import numpy as np
import pandas as pd
import pytest

import logreg_jax as lr
from logreg_jax.rows import opening
from tests.support import REFERENCE, close, reference_cases

DESCRIPTIVE = {
    "name",
    "kind",
    "file",
    "target",
    "features",
    "formula",
    "note",
    "weights",
    "trials",
    "offset",
}
ENGINES = ["jax"] if os.environ.get("LOGREG_MACHINE") == "accelerator" else ["numpy", "jax"]
PROSE = {"objective", "higher_mode"}  # remarks within the Firth record
NOT_OURS = {"crosscheck", "ci95_profile_confint"}


@pytest.fixture(autouse=True, params=ENGINES)
def engine(request, monkeypatch):
    """Every fit runs on it, those behind a test or an effect too."""
    choose = opening.choose_machine
    monkeypatch.setattr(opening, "choose_machine", lambda _, *job: choose(request.param, *job))
    return request.param


def arguments(case):
    formula = case.get("formula") or f"{case['target']} ~ {' + '.join(case['features'])}"
    return REFERENCE / case["file"], formula


def fit(case, **options):
    roles = {
        key: case[key]
        for key in ("weights", "trials", "offset", "positive")
        if case.get(key) is not None
    }
    return lr.fit(*arguments(case), **roles, **options)


def same(actual, expected, tolerance=1e-6):
    """Everything that `expected` records."""
    if isinstance(expected, dict):
        assert expected or not actual
        for key, value in expected.items():
            if key not in PROSE:
                same(actual[key], value, tolerance)
    elif isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            same(ours, theirs, tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(
            expected,
            rel=tolerance,
            abs=0 if abs(expected) < 1e-12 < 1e300 * abs(expected) else 1e-9,
        )
    else:
        assert actual == expected


def firth_record(case):
    model, table = fit(case, firth=True), pd.read_csv(REFERENCE / case["file"])
    found, p = model.to_dict(), model.predict_proba(table)
    X = table.assign(Intercept=1)[list(found["coef"])].to_numpy()
    half_log_det = np.linalg.slogdet(X.T * (p * (1 - p)) @ X).logabsdet / 2
    return found | {"penalized_loglik": model.loglik + half_log_det}


def computed(field, case, model):
    path, _ = arguments(case)
    match field:
        case "n_rows":
            return model.n_used + model.n_dropped
        case "fitted_first5":
            return model.predict_proba(path)[:5]
        case "ci95_profile":
            return lr.profile_intervals(model, path)
        case "se_hc0" | "se_hc1" | "se_hc2" | "se_hc3":
            return fit(case, covariance=field[3:].upper()).to_dict()["se"]
        case "loglik_bernoulli":
            table, p = pd.read_csv(path), model.predict_proba(path)
            successes = table[case["target"]]
            return (
                successes * np.log(p) + (table[case["trials"]] - successes) * np.log1p(-p)
            ).sum()
        case "predictions":
            at = [entry["at"] for entry in case[field]]
            rows = zip(at, *model.predict_interval(pd.DataFrame(at)), strict=True)
            return [
                {
                    "at": at,
                    "prob": p,
                    "prob_se": se,
                    "prob_ci95": [low, high],
                    "link": z,
                    "link_se": z_se,
                }
                for at, p, se, low, high, z, z_se in rows
            ]
        case "drop1":
            return lr.term_tests(model, path).to_dict()
        case "vif":
            return lr.check_assumptions(model, path).vif.to_dict()
        case "cluster":
            column = case[field]["column"]
            kinds = {"se": "auto", "se_hc1": "HC1", "se_unadjusted": "CR0"}
            errors = {
                key: fit(case, cluster=column, covariance=kind).to_dict()["se"]
                for key, kind in kinds.items()
            }
            return errors | {"column": column, "n_clusters": pd.read_csv(path)[column].nunique()}
        case "influence_first5":
            return {
                name: values[:5] for name, values in lr.influence(model, path)._asdict().items()
            }
        case "ame_factor_levels":
            return lr.marginal_effects(model, path).to_dict()
        case "ame":
            derivative = lr.marginal_effects(model, path, by="column").to_dict()
            return {
                "derivative": derivative,
                "discrete": lr.marginal_effects(model, path, by="column", discrete=True).to_dict(),
            }
        case "firth":
            return firth_record(case)
    return model.to_dict()[field]


@pytest.mark.parametrize("case", reference_cases("binary"))
def test_binary_in_every_recorded_field(case):
    model, expected = fit(case), case | case.get("expanded", {})
    for field in expected.keys() - DESCRIPTIVE - NOT_OURS - {"expanded"}:
        if expected[field] is not None:
            same(computed(field, case, model), expected[field], 1e-4 if field == "p" else 2e-6)
    for name, se in case["se"].items():
        assert se is None or abs(model.to_dict()["coef"][name] - case["coef"][name]) < 1e-6 * se


@pytest.mark.parametrize("case", reference_cases("binary", "multinomial"))
def test_float32_lands_within_a_hundredth_of_a_standard_error(case):
    model = fit(case, precision="float32", multinomial=case["kind"] == "multinomial")
    assert model.status == ("separated" if case.get("separated") else "converged")
    ours, theirs, errors = (
        pd.json_normalize(part).astype(float)
        for part in (model.to_dict()["coef"], case["coef"], case["se"])
    )
    assert ours.isna().eq(theirs.isna()).all(axis=None)
    assert (abs(ours - theirs) / errors).max(axis=None) < 0.01


@pytest.mark.parametrize("case", reference_cases("multinomial"))
def test_multinomial(case, engine):
    model = fit(case, multinomial=True)
    found = model.to_dict()
    assert model.method.engine == engine
    same(found, {key: case[key] for key in ("coef", "se", "loglik", "classes", "reference")}, 1e-5)


@pytest.mark.parametrize("case", reference_cases("penalized"))
def test_penalised(case):
    penalty = case["penalty"]
    total = penalty["lambda"] * case["n_used"]
    model = fit(
        case,
        l1=total * penalty["alpha"],
        l2=total * (1 - penalty["alpha"]),
        standardize=penalty["standardize"],
    )
    coef = model.to_dict()["coef"]
    close([coef[name] for name in case["coef"]], list(case["coef"].values()), 1e-4)
    assert [coef[name] == 0 for name in case["coef"]] == [
        value == 0 for value in case["coef"].values()
    ]
    close(model.cost, case["objective_value"], 1e-9)


@pytest.mark.parametrize("case", reference_cases("cv"))
def test_cross_validation(case):
    l1 = np.array(case["lambdas"]) * case["n_used"]
    result = lr.cross_validate(
        *arguments(case), l1=l1, folds=case["foldid"], standardize=True, positive=case["positive"]
    )
    close(result.mean, case["cv_deviance_unclipped"], 1e-5)
    assert result.best == np.argmin(case["cv_deviance_unclipped"])
    close(result.se[:2], case["cv_deviance_se"][:2], 1e-5)  # where R's clipping does not bite
