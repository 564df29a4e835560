"""From `fit` to the pure functions, from `solve` to a `Model`, and a ridge's Laplace covariance."""

import json
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import logreg_jax as lr
from tests.support import DEFAULT_CSV, FORMULA, close, invoke, simulate, simulate_classes

X, Y = simulate(60, 3)
CLASSES = simulate_classes(60, 3, 3)[1]
SHARES = np.random.default_rng(0).dirichlet(np.ones(3), 60)


def test_params_and_a_design_matrix_predict_as_the_model_does(default, x64):
    table = default[:2000].assign(twice=lambda rows: 2 * rows.balance, band=np.arange(2000) % 3)
    for model in (
        lr.fit(table, "default ~ balance * student + twice"),
        lr.fit(table, "band ~ balance + student", multinomial=True, l2=1),
    ):
        new = table[:5].assign(balance=lambda rows: rows.balance.where(rows.index != 2))
        close(jax.jit(lr.logits)(model.params, model.design_matrix(new)), model.log_odds(new))


def test_what_the_data_cannot_determine_gives_no_params_or_row():
    with pytest.raises(lr.InputError, match="separated"):
        _ = lr.fit(X, X[:, 0] > 0).params
    aliased = lr.fit(X[:, [0, 1, 1]], Y)
    assert np.isnan(aliased.design_matrix(X, unseen="empty")).all()


@pytest.mark.parametrize("y", [Y, CLASSES, SHARES], ids=["binary", "classes", "shares"])
def test_any_leading_axes_are_rows(y, x64):
    params = lr.fit(X, y, multinomial=y is not Y, l2=1).params
    z = X @ params.coef + params.intercept
    logs = log_softmax(np.c_[0 * z, z] if y is Y else z, axis=1)
    each = -(logs * (y if y is SHARES else np.eye(logs.shape[1])[y])).sum(axis=1)
    folded = X.reshape(20, 3, 3), y.reshape(20, 3, *y.shape[1:])
    close(jax.jit(lr.loss)(params, *folded), each.mean())
    close(jax.jit(jax.vmap(lr.loss, (None, 0, 0)))(params, X, y), each)
    for rows in (folded, (X[0], y[0])):
        by_hand = jax.jit(lr.closed_form_gradient)(params, *rows)
        jax.tree.map(
            partial(close, absolute=1e-14), by_hand, jax.jit(jax.grad(lr.cost))(params, *rows)
        )
    assert jax.eval_shape(lr.sample, jax.random.key(0), params, folded[0]).shape == (20, 3)


def test_solve_takes_class_probabilities(x64):
    found = lr.solve(X, SHARES)
    assert found.status == "converged"
    residual = softmax(X @ found.params.coef + found.params.intercept, axis=1) - SHARES
    assert abs(X.T @ residual).max() < 1e-6
    close(found.to_model(X, SHARES).se, lr.fit(X, SHARES, multinomial=True).se, 1e-4)
    assert lr.solve(X, np.eye(3)[X.argmax(axis=1)]).status == "separated"
    assert lr.solve(X, 2 * SHARES).status == "invalid_input"
    with pytest.raises(lr.InputError, match="sum to 1"):
        lr.loss(found.params, X, 2 * SHARES)


def test_a_solution_becomes_a_model_with_inference_only_at_its_optimum(tmp_path):
    rows = X.astype("float32")
    close(lr.solve(rows, Y, l2=0.0).to_model(rows, Y).se, lr.fit(rows, Y).se, 1e-4)
    ridge = lr.solve(rows, Y, l2=5.0)
    assert ridge.to_model(rows, Y, l2=5.0, covariance="laplace").se is not None
    ridge.to_model(rows, Y).save(tmp_path / "model.json")
    model = lr.load(tmp_path / "model.json")
    close(model.coef, ridge.params.coef)
    assert (model.se, model.aic) == (None, None)
    assert "not the optimum" in " ".join(str(model.summary()).split())
    close(lr.evaluate(model, rows, Y).log_loss, lr.loss(ridge.params, rows, Y), 1e-5)
    with pytest.raises(lr.InputError, match="shape"):
        ridge.to_model(rows[:, :1], Y)


def test_laplace_errors_intervals_and_leverage(tmp_path):
    lr.fit(X + 3, Y, l2=2, covariance="laplace").save(tmp_path / "model.json")
    model, A = lr.load(tmp_path / "model.json"), np.c_[np.ones(60), X + 3]
    p = expit(A @ np.r_[model.intercept, model.coef])
    covariance = np.linalg.inv(A.T * p * (1 - p) @ A + np.diag([0, 2, 2, 2]))
    variances = (A @ covariance * A).sum(axis=1)
    close(model.covariance, covariance)
    close(model.predict_interval(X + 3).log_odds_se, variances**0.5)
    close(lr.influence(model, X + 3, Y).leverage, variances * p * (1 - p))
    assert np.isnan([*model.coefficients().p, lr.marginal_effects(model, X + 3, Y)["x0"].p]).all()
    assert "Laplace" in str(model.summary())


@pytest.mark.parametrize("l2", [2, 1e-5])
def test_a_multinomial_laplace_covariance_is_that_of_centred_classes(l2):
    model = lr.fit(X, CLASSES, multinomial=True, l2=l2, covariance="laplace")
    pairs = zip(np.c_[np.ones(60), X], model.predict_proba(X), strict=True)
    hessian = sum(np.kron(np.outer(a, a), np.diag(p) - np.outer(p, p)) for a, p in pairs)
    centring = np.kron(np.eye(4), np.eye(3) - 1 / 3)
    hessian = centring @ (hessian + np.diag(np.repeat([0, l2, l2, l2], 3))) @ centring
    close(model.covariance, np.linalg.pinv(hessian, 1e-12), 1e-6)


@pytest.mark.parametrize("penalty", [["--l2", 1], ["--cv", 3, "--l2", "1,10"]])
def test_laplace_from_the_command(penalty, tmp_path):
    options = *penalty, "--covariance", "laplace", "--json", "--out", tmp_path / "model.json"
    result = json.loads(invoke("fit", DEFAULT_CSV, FORMULA, *options))
    assert result["p"] is None
    assert result["ci95_laplace"]["balance"][0] > 0
    assert "low" in invoke("predict", tmp_path / "model.json", DEFAULT_CSV, "--interval")[:200]
