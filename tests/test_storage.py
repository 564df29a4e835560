import contextlib
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import logreg_jax as lr
from tests.support import ROOT, T_X, T_Y, close, simulate_classes

VERSION_1 = ROOT / "tests" / "fixtures" / "model_v1.json"
ROW = {"balance": [1500.0], "income_k": [40.0], "student": ["Yes"]}


def test_a_version_1_file_opens():
    model = lr.load(VERSION_1)
    assert (model.positive, model.threshold, model.n_used) == ("Yes", 0.2, 10_000)
    # From table 4.3 of An Introduction to Statistical Learning, with more digits.
    close(
        model.predict_proba(ROW), [expit(-10.869 + 0.0057365 * 1500 + 0.003033 * 40 - 0.6468)], 1e-4
    )


def test_a_version_1_file_keeps_its_own_conventions():
    model = lr.load(VERSION_1.with_name("aliased_v1.json"))
    assert model.formula == "y ~ x + twice"
    close(model.log_odds({"x": [1], "twice": [7]}), [-3.0451759 + 0.6767058], 1e-6)
    close(model.se[0], 0.3979048 / 10, 1e-6)
    rows = {"x": T_X[:, 0], "twice": 2 * T_X[:, 0], "y": T_Y, "w": np.full(10, 100)}
    close(100 * lr.influence(model, rows).leverage.sum(), 2)  # the weights are still copies


def test_a_version_1_multinomial_predicts_as_its_release_did():
    model = lr.load(VERSION_1.with_name("multinomial_v1.json"))
    assert (model.family.name, model.coef.shape) == ("multinomial", (3, 4))
    then = [0.005816767947566724, 0.9020084361451602, 0.0820735696947241, 0.010101226212548917]
    np.testing.assert_allclose(model.predict_proba([[0.5, -1, 2]]), [then], rtol=1e-14)


def test_the_file_names_the_family(tmp_path):
    path = tmp_path / "model.json"
    lr.fit(T_X, T_Y, multinomial=True).save(path)
    assert lr.load(path).predict_proba(T_X).shape == (10, 2)
    text = path.read_text()
    for other, message in [("binary", "theta is not"), ("probit", "family is unknown")]:
        path.write_text(text.replace('"family": "multinomial"', f'"family": "{other}"'))
        with pytest.raises(lr.InputError, match=message):
            lr.load(path)


def test_a_loaded_model_predicts_bit_for_bit(default, tmp_path):
    X, y = simulate_classes(200, 3, 3)
    separated = default.assign(
        flag=(default.default == "Yes") & (default.balance > 2000), twice=2 * default.income
    )
    fits = [
        (
            default,
            lr.fit(
                default,
                "default ~ scale(balance) * student + log(income)",
                offset="income_k",
                history=True,
            ),
        ),
        (separated, lr.fit(separated, "default ~ flag + income + twice").with_threshold(0.3)),
        (X, lr.fit(X, y, multinomial=True, l1=1)),
    ]
    for data, model in fits:
        model.save(tmp_path / "model.json")
        assert (tmp_path / "model.json").stat().st_size < 5000  # no rows
        for copy in (lr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(copy.log_odds(data), model.log_odds(data))
            assert json.dumps(copy.to_dict(), allow_nan=False) == json.dumps(model.to_dict())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:300], "not JSON"),
        (lambda text: '{"a": 1}', "not a logreg_jax model"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "newer"),
        (lambda text: text.replace('"theta": [', '"theta": [1, '), "damaged"),
        (lambda text: text.replace("scale(balance)", "exec('1')"), "Unknown formula function"),
    ],
)
def test_a_bad_file_gets_a_clear_error(damage, message, tmp_path):
    (tmp_path / "model.json").write_text(damage(VERSION_1.read_text()))
    with pytest.raises(lr.InputError, match=message):
        lr.load(tmp_path / "model.json")


@settings(max_examples=600)
@given(data=st.data())
def test_any_changed_value_loads_or_gets_a_clear_error(data, tmp_path):
    document = node = json.loads(VERSION_1.read_text())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    node[key] = data.draw(
        st.sampled_from([None, True, -1, 10**400, 0.5, float("nan"), "", "x", [], [[]], {}])
    )
    (tmp_path / "model.json").write_text(json.dumps(document))
    with contextlib.suppress(lr.InputError):
        model = lr.load(tmp_path / "model.json")
        assert "Status" in model.summary()
        assert len(model.predict(ROW)) == 1


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, model = tmp_path / "model.json", lr.load(VERSION_1)
    path.write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
