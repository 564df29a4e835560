"""No driver says "converged" without proof, and no digits are lost on the way to the errors."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

import logreg_jax as lr
from logreg_jax.resampling.bootstrapping import draw_counts
from tests.support import close, simulate, simulate_classes


def newton(X, y, l2=0.0, weights=1.0):
    """Plain Newton for far more steps than one huge cell can hold it up: θ, and its errors."""
    A, theta = np.c_[np.ones(len(X)), X], np.zeros(X.shape[1] + 1)
    ridge = np.r_[0, np.full(X.shape[1], l2)]
    for _ in range(150):
        p, q = expit(A @ theta), expit(-A @ theta)
        hessian = A.T * (weights * p * q) @ A + np.diag(ridge)
        scale = np.outer(*[hessian.diagonal() ** -0.5] * 2)
        inverse = np.linalg.inv(hessian * scale) * scale
        theta -= inverse @ (A.T @ (weights * np.where(y, -q, p)) + ridge * theta)
    return theta[1:], np.sqrt(inverse.diagonal())[1:]


def with_sentinel(value, agrees, n=300):
    """One huge cell, in a row whose label goes with its column's effect or against it."""
    X, y = simulate(n, 3)
    X[0, 2] = value * np.sign(newton(X[1:], y[1:])[0][2]) * (2 * y[0] - 1) * (2 * agrees - 1)
    return X, y


SENTINELS = pytest.mark.parametrize("value", [1e5, 1e8, 1e12])
SIDES = pytest.mark.parametrize("agrees", [True, False])


@SENTINELS
@SIDES
def test_errors_come_from_the_optimum_itself(value, agrees):
    X, y = with_sentinel(value, agrees)
    model, (coef, se) = lr.fit(X, y), newton(X, y)
    assert model.status == "converged"
    close((model.coef - coef) / se + 1, np.ones(3), 1e-5)
    close(model.se / se, np.ones(3), 1e-3)


@SENTINELS
@SIDES
def test_folds_and_replicates_that_lack_the_sentinel_reach_their_own_optimum(value, agrees):
    X, y = with_sentinel(value, agrees)
    folds = np.arange(300) % 3
    result = lr.cross_validate(X, y, l2=[9, 0.3], folds=folds)
    assert set(result.status.flat) == {"converged"}
    for fold, (at, l2) in [(fold, grid) for fold in range(3) for grid in enumerate([6, 0.2])]:
        expected = newton(X, y, l2, folds != fold)[0]
        close(result.fold_coef[fold, at], expected, 1e-4, absolute=1e-5)
    replicates = lr.bootstrap(X, y, l2=1, replicates=6)
    for at, coef in enumerate(replicates.coef):
        close(coef, newton(X, y, 1, draw_counts(0, at, 300))[0], 1e-4, absolute=1e-5)


@SENTINELS
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_warm_start_along_a_path_is_not_taken_for_the_optimum(value, penalty):
    X, y = with_sentinel(value, agrees=True)
    grid = np.geomspace(300, 0.1, 15)
    fits, rest = lr.path(X, y, **{penalty: grid}), lr.path(X[1:], y[1:], **{penalty: grid})
    assert set(fits.status) == {"converged"}
    close(fits.coef[-8:], rest.coef[-8:], 1e-4, absolute=1e-5)


def test_a_first_order_solver_that_a_sentinel_stops_has_not_converged():
    X, y = with_sentinel(1e9, agrees=True)
    start = np.r_[newton(X[:, :2], y)[0], 25 * (2 * y[0] - 1) / X[0, 2]]
    bare = lr.fit(X[1:, :2], y[1:], tol=1e-9)
    start[:2] = bare.coef
    for l2 in (0, 1e-9):
        model = lr.fit(X, y, l2=l2, solver=lr.GradientDescent(), init=(start, bare.intercept))
        assert model.status in ("stalled", "max_steps")


def cubic(years):
    rng = np.random.default_rng(years)
    u = rng.integers(years, size=1500) - years // 2
    return u * 1.0, u**3 / years**2 - u / 6 + rng.logistic(size=1500) > 0


@pytest.mark.parametrize("years", [6, 12, 30])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"covariance": "HC3"}, {"firth": True}], ids=str)
def test_a_cubic_in_raw_years_is_the_cubic_in_centred_ones(years, kind, options):
    u, y = cubic(years)
    raw = lr.fit(kind(np.vander(u + 2020, 4)[:, 2::-1]), y, **options)
    centred = lr.fit(np.vander(u, 4)[:, 2::-1], y, **options)
    assert (raw.status, raw.aliased) == ("converged", [])
    close(
        [raw.coef[2], raw.se[2], raw.loglik], [centred.coef[2], centred.se[2], centred.loglik], 1e-5
    )


def test_a_multinomial_cubic_beside_a_true_alias():
    u, (_, y) = cubic(8)[0], simulate_classes(1500, 1, 3)
    t = u + 2020
    raw = lr.fit(np.c_[t, t**2, t**3, t**3 - 5 * t], y, multinomial=True)
    centred = lr.fit(np.c_[u, u**2, u**3], y, multinomial=True)
    assert raw.aliased == ["x3"]
    close([raw.coef[2], raw.se[2]], [centred.coef[2], centred.se[2]], 1e-5)


@pytest.mark.parametrize("offset", [0, 10, 1e3, 1e5])
@pytest.mark.parametrize("as_table", [False, True])
def test_aliases_are_judged_by_the_precision_of_the_data(offset, as_table):
    X, y = simulate(400, 3)
    a, b = X[:, :2].T + offset

    def aliased(third, dtype):
        X = np.c_[a, b, third].astype(dtype)
        return lr.fit(dict(zip(["x0", "x1", "x2"], X.T, strict=True)) if as_table else X, y).aliased

    assert aliased(a + b, "float32") == aliased(a + b, "float64") == ["x2"]
    assert aliased(a + b + 1e-7 * X[:, 2], "float64") == []
    assert aliased(a + b + X[:, 2], "float32") == []


def test_a_cold_lasso_on_wide_data_meets_its_conditions_at_a_tiny_penalty():
    X, y = simulate(100, 600)
    X += X[:, :1]
    model = lr.fit(X, y, l1=1e-5)
    slopes = X.T @ (y - model.predict_proba(X)) / 1e-5
    assert model.status == "converged"
    assert abs(slopes).max() < 1.001
    close(slopes[model.coef != 0], np.sign(model.coef[model.coef != 0]), 1e-3)


def test_repeated_sparse_entries_add_up():
    X, y = simulate(200, 3)
    X = np.rint(abs(X)).astype(int)
    columns = np.concatenate([np.repeat(range(3), row) for row in X])
    repeated = scipy.sparse.csr_array((np.ones(X.sum()), columns, np.r_[0, X.sum(axis=1).cumsum()]))
    close(
        lr.fit(repeated, y, l2=30, standardize=True).coef,
        lr.fit(X, y, l2=30, standardize=True).coef,
    )
    assert repeated.nnz == X.sum()
