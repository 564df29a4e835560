import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import logreg_jax as lr
from logreg_jax.fitting import together
from tests.support import close, logreg


def problem(n=400, d=8, targets=5, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) @ random.normal(size=(d, d)) / 2
    z = X @ (random.normal(size=(d, targets)) * np.linspace(0, 0.6, targets)) - 0.5
    return X, (z > random.logistic(size=z.shape)).astype(float)


def peer(X, y, l2, **more):
    return LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-12).fit(X, y, **more)


@pytest.fixture
def never_alone(monkeypatch):
    monkeypatch.setattr(together, "estimate", None)


@pytest.mark.parametrize("form", ["dense", "sparse", "accelerator"])
def test_each_target_gets_the_peers_ridge_fit(form, never_alone, monkeypatch):
    X, Y = problem()
    Y[::3, 1] = np.nan
    if form == "accelerator":
        monkeypatch.setenv("LOGREG_MACHINE", form)
    many = lr.fit_many(sparse.csr_array(X) if form == "sparse" else X, Y, l2=2.0)
    assert list(many.status) == ["converged"] * 5
    assert (many[1].n_used, many[1].n_dropped, many.se) == (266, 134, None)
    for j, y in enumerate(Y.T):
        expected = peer(X[y == y], y[y == y], 2.0)
        assert np.allclose(many.coef[j], expected.coef_[0], atol=2e-5)
        assert np.allclose(many.predict_proba(X)[:, j], expected.predict_proba(X)[:, 1], atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_each_target_equals_its_own_fit_in_any_units(seed):
    X, Y = problem(300, 3, 4, seed)
    random = np.random.default_rng(seed)
    X = X * 10.0 ** random.integers(-6, 7, 3) + [0, 0, 1e4 * (seed % 2)]
    X[:, 1] = random.random(300) < 0.1
    X[0, 0] *= 1e6 if seed % 4 == 0 else 1
    Y[:, 0], Y[random.random(300) < 0.3, 2] = random.random(300), np.nan
    options = {"l2": [0.0, 1.0, 1e-3][seed % 3], "covariance": "auto", "intercept": seed != 4}
    options |= {"standardize": seed > 7, "class_weight": "balanced" if seed == 5 else None}
    weights = random.integers(1, 4, 300) if seed > 5 else None
    many = lr.fit_many(X, Y, weights=weights, **options)
    for model, y in zip(many, Y.T, strict=True):
        kept = y == y
        own = None if weights is None else weights[kept]
        alone = lr.fit(X[kept], y[kept], weights=own, **options)
        assert model.status == alone.status
        close([model.cost, model.null_deviance], [alone.cost, alone.null_deviance], 1e-8)
        assert np.allclose(model.predict_proba(X), alone.predict_proba(X), atol=2e-5)
        if alone.se is not None:
            close(model.se, alone.se, 1e-5)


def test_unpenalised_errors_come_from_the_shared_passes(never_alone):
    X, Y = problem()
    many = lr.fit_many(X, Y, covariance="auto")
    close(many.se, [lr.fit(X, y).se for y in Y.T], 1e-6)
    assert lr.fit_many(X, Y).se is None


@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_odd_targets_leave_the_others_untouched(l2, tmp_path):
    X, Y = problem()
    odd = np.c_[Y, X[:, 0] > 0, np.zeros(400), np.ones(400)]
    many = lr.fit_many(X, odd, l2=l2)
    assert list(many.status[5:]) == ["converged" if l2 else "separated", "one_class", "one_class"]
    assert np.allclose(many.coef[:5], lr.fit_many(X, Y, l2=l2).coef, atol=1e-7)
    assert (many.predict_proba(X)[:, 6:] == [0, 1]).all()
    assert list(many.intercept[6:]) == [-np.inf, np.inf]
    many.save(tmp_path / "set.json")
    loaded = lr.load(tmp_path / "set.json")
    assert (loaded.predict_proba(X) == many.predict_proba(X)).all()
    assert loaded.to_dict() == many.to_dict()
    assert "one_class" in repr(loaded)
    assert "certainty" in loaded[6].summary()


def test_each_target_gets_its_own_best_penalty():
    (X, Y), grid = problem(240), [1.0, 300.0, 0.01, 20.0]
    many = lr.fit_many(X[:120], Y[:120], l2=grid, validation=(X[120:], Y[120:]))

    def loss(train, test, j, l2):
        return log_loss(Y[test, j], peer(X[train], Y[train, j], l2).predict_proba(X[test]))

    losses = [[loss(slice(120), slice(120, None), j, l2) for l2 in grid] for j in range(5)]
    close(many.scores, losses, 1e-4)
    assert list(many.l2) == [grid[at] for at in np.argmin(losses, axis=1)]
    assert len(set(many.l2)) > 1
    many, splits = lr.fit_many(X, Y, l2=grid, folds=KFold(3)), list(KFold(3).split(X))
    losses = [[[loss(*s, j, l2 * 2 / 3) for s in splits] for l2 in grid] for j in range(5)]
    close(many.scores, np.mean(losses, axis=2), 1e-4)
    assert np.allclose(many[4].coef, peer(X, Y[:, 4], many.l2[4]).coef_[0], atol=1e-4)


def test_a_fold_that_lacks_a_class_does_not_stop_the_search():
    X, Y = problem(60)
    Y[:, 0], Y[:, 1] = np.arange(60) == 7, 0
    many = lr.fit_many(X, Y, l2=[0.0, 1.0, 10.0], folds=3)
    assert list(many.status[:2]) == ["converged", "one_class"]
    assert (many.l2 > 0).all()


@pytest.fixture
def frame():
    X, Y = problem(200, 3, 3)
    frame = pd.DataFrame({"x": X[:, 0], "g": np.where(X[:, 1] > 0, "u", "v"), "a": Y[:, 0]})
    frame["b b"] = pd.Series(np.where(Y[:, 2], "yes", "no")).mask(np.arange(200) % 7 == 0)
    frame.loc[3, "x"] = np.nan
    return frame


def test_tables_in_every_form(frame):
    expected = [lr.fit(frame, f"`{name}` ~ x + g") for name in ("a", "b b")]
    for data, Y in [
        (frame, "a + `b b` ~ x + g"),
        (frame, ["a", "b b"]),
        (frame[["x", "g"]], frame[["a", "b b"]]),
    ]:
        many = lr.fit_many(data, Y, covariance="auto")
        assert many.targets == ("a", "b b")
        assert (many["b b"].positive, many["b b"].n_used) == ("yes", expected[1].n_used)
        close(many.se, [model.se for model in expected], 1e-6)
        close(many["b b"].aic, expected[1].aic, 1e-9)
        assert np.isnan(many.predict_proba(frame)[3]).all()


def test_the_command_fits_and_predicts_several_outcomes(frame, tmp_path):
    data, out = tmp_path / "d.csv", tmp_path / "set.json"
    frame.to_csv(data, index=False)
    flags = "--l2", "0.1,50", "--validation", data, "--out", out, "--json"
    found = json.loads(logreg("fit", data, "a + `b b` ~ .", *flags).stdout)
    assert list(found) == ["a", "b b"]
    assert list(lr.load(out).l2) == [0.1, 0.1]
    lines = logreg("predict", out, data).stdout.splitlines()
    assert lines[0] == "probability_a,probability_b b"
    close(np.array(lines[1].split(","), float), lr.load(out).predict_proba(frame)[0], 1e-12)
    assert "holds 2 models" in logreg("evaluate", out, data).stderr
    assert "--firth is for" in logreg("fit", data, "a + `b b` ~ x", "--firth").stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Y": np.zeros(400)}, "rows, targets"),
        ({"Y": np.zeros((399, 2))}, "lengths differ"),
        ({"Y": np.full((400, 1), np.nan)}, "'y0' has no labels"),
        ({"Y": np.arange(400)[:, None] % 3}, "target 'y0'.*3 classes"),
        ({"l2": [1, 2]}, "validation and folds"),
        ({"l1": 1.0}, "does not take 'l1'"),
        ({"validation": (np.zeros((4, 7)), np.zeros((4, 5)))}, "validation data has"),
        ({"data": np.full((400, 2), np.nan)}, "(?i)nan"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(lr.InputError, match=message):
        lr.fit_many(**dict(zip(["data", "Y"], problem(), strict=True)) | change)
