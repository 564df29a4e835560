"""Small inputs that other tools get wrong. The values are R 4.2.2's, or closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import logreg_jax as lr
from logreg_jax.fitting import separation
from tests.support import FORMULA, T_WEIGHTS, T_X, T_Y, close, simulate, simulate_classes

QUASI_X, QUASI_Y = np.repeat([0.0, 1.0], [200, 5]), np.repeat([1, 0, 1], [24, 176, 5])
# R takes its errors from the step before its last, and they are quoted to seven decimals.
SEVEN_DIGITS = 4e-7


def test_t():
    model = lr.fit(T_X, T_Y)
    close(
        [model.intercept, *model.coef, model.intercept_se, *model.se, model.loglik],
        [-3.0451759, 0.6767058, 1.9823003, 0.3979048, -4.3351114],
        SEVEN_DIGITS,
    )
    close(model.predict_log_proba([[100]], label=0), [-64.6254], 1e-6)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1.7e9)])
def test_units_and_offsets(scale, shift, precision, tmp_path):
    X, tolerance = T_X * scale + shift, SEVEN_DIGITS if precision == "auto" else 1e-4
    lr.fit(X, T_Y, precision=precision).save(tmp_path / "model.json")
    model = lr.load(tmp_path / "model.json")
    close([model.coef[0] * scale, model.se[0] * scale], [0.6767058, 0.3979048], tolerance)
    close(model.predict_interval(X), lr.fit(T_X, T_Y).predict_interval(T_X), tolerance)


def test_rare_events_as_weighted_rows():
    model = lr.fit([0, 0, 1, 1], [1, 0, 1, 0], weights=[10, 1e6, 30, 1e6])
    close([model.intercept, *model.coef], [-11.5129255, np.log(3)])


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs"])
@pytest.mark.parametrize("start", [5.0, 60.0])
def test_a_far_start(solver, start):
    model = lr.fit(
        np.zeros((15, 0)), np.arange(15) < 10, init=lr.Params(np.zeros(0), start), solver=solver
    )
    assert model.status == "converged"
    close(model.intercept, np.log(2))


def test_float32_data_gets_the_float64_fit_of_its_values(default):
    X = default[["balance", "income"]].to_numpy(np.float32)
    close(
        lr.fit(X, default.default).coef * 1e5,
        lr.fit(X.astype(float), default.default).coef * 1e5,
        1e-10,
    )


@pytest.mark.parametrize("labels", [(False, True), ("No", "Yes"), (1, 2), (-1, 1), (0.0, 1.0)])
def test_any_two_labels(labels):
    model = lr.fit(T_X, np.array(labels)[T_Y])
    close(model.coef, [0.6767058])
    assert model.positive == labels[1] == model.predict([[9]])[0]
    assert f"= {model.positive}" in str(model.summary()).splitlines()[0]
    close(lr.fit(T_X, np.array(labels)[T_Y], positive=labels[0]).coef, [-0.6767058])


def test_a_penalised_fit_has_no_p_values():
    model = lr.fit(T_X, T_Y, l2=1)
    close([model.intercept, *model.coef], [-2.66674, 0.59261], 1e-5)
    assert model.se is model.to_dict()["p"] is model.aic is None
    assert "l2=1" in model.summary()


@pytest.mark.parametrize("extra", [2 * T_X, T_X * 0 + 3.3, T_X * 0, T_X / 3 + 1e6])
def test_the_later_column_is_aliased(extra):
    model = lr.fit(np.c_[T_X, extra], T_Y)
    assert (model.status, model.aliased) == ("converged", ["x1"])
    close([model.coef, model.se], [[0.6767058, np.nan], [0.3979048, np.nan]], SEVEN_DIGITS)


def test_a_dummy_trap_with_a_rare_level():
    rng = np.random.default_rng(0)
    level = np.r_[rng.integers(9, size=50_000), [9] * 4]
    model = lr.fit(np.eye(10)[level], np.arange(len(level)) % 2)
    assert (model.status, model.aliased) == ("converged", ["x9"])


def test_more_columns_than_rows():
    X, y = simulate(8, 20)
    model = lr.fit(X, y)
    assert (model.status, model.separation) == ("separated", "complete")
    assert model.aliased == [f"x{j}" for j in range(7, 20)]
    close(model.predict_proba(X), y)


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs"])
def test_quasi_separation(solver):
    model = lr.fit(QUASI_X, QUASI_Y, solver=solver)
    assert (model.status, model.infinite, model.n_separated_rows) == (
        "separated",
        {"x0": "+inf"},
        5,
    )
    close([model.intercept, model.intercept_se], [-1.9924302, (1 / 24 + 1 / 176) ** 0.5])
    close(model.predict_proba([0, 1]), [0.12, 1])
    assert "firth" in model.summary()


def test_firth():
    model = lr.fit(QUASI_X, QUASI_Y, firth=True)
    close([model.intercept, *model.coef], [-1.9746478, 4.3725430])


def test_an_unpenalised_column_can_still_separate():
    X = np.c_[QUASI_X, np.arange(205) % 7]
    model = lr.fit(X, QUASI_Y, l2=1, penalty_factor=[0, 1])
    assert model.infinite == {"x0": "+inf"}
    close(model.coef[1], lr.fit(X[:200, 1], QUASI_Y[:200], l2=1).coef[0])


def signs_by_linear_program(X, y):
    A = np.c_[np.ones(len(X)), X] * (2 * y - 1)[:, None]

    def can_move(direction):
        return linprog(-direction, A_ub=-A, b_ub=np.zeros(len(A)), bounds=(-1, 1)).fun < -1e-7

    words = {(True, False): "+inf", (False, True): "-inf", (True, True): "undetermined"}
    moves = [(can_move(e), can_move(-e)) for e in np.eye(A.shape[1])]
    return {
        name: words[move]
        for name, move in zip(["Intercept", "x0", "x1", "x2"], moves, strict=True)
        if any(move)
    }


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_separation_agrees_with_a_linear_program(precision):
    separated = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.integers(-1, 3, (rng.integers(8, 25), 3)) * 1.0
        y = (X @ rng.integers(-2, 3, 3) + rng.logistic(size=len(X)) * rng.choice([0.01, 1]) > 0) * 1
        if 0 < y.sum() < len(y) and np.linalg.matrix_rank(X - X[0]) == 3:
            model, expected = lr.fit(X, y, precision=precision), signs_by_linear_program(X, y)
            assert (model.status, model.infinite) == (
                "separated" if expected else "converged",
                expected,
            ), seed
            separated += bool(expected)
    assert 30 < separated < 130


def test_a_separating_dummy_in_large_data():
    X, y = simulate(80_000, 20)
    X[:, 7] = (np.arange(len(y)) % 97 == 0) & (y == 0)
    model, rest = lr.fit(X, y), X[:, 7] == 0
    assert model.infinite == {"x7": "-inf"}
    limit = lr.fit(X[rest], y[rest])
    close(np.delete([model.coef, model.se], 7, 1), np.delete([limit.coef, limit.se], 7, 1))


def test_multinomial_separation():
    X, y = simulate_classes(300, 2, 3)
    X[:, 1] = (np.arange(300) % 5 == 0) & (y != 2)
    model = lr.fit(X, y, multinomial=True)
    assert (model.status, model.infinite) == ("separated", {"2": {"x1": "-inf"}})
    assert (model.predict_proba(X)[X[:, 1] == 1, 2] == 0).all()


def test_frequency_and_class_weights():
    model = lr.fit(T_X, T_Y, weights=T_WEIGHTS)
    close(
        [model.intercept, *model.coef, model.intercept_se, *model.se],
        [-5.8286682, 1.0023881, 3.1547667, 0.5284726],
    )
    balanced = lr.fit(T_X, T_Y, weights=T_WEIGHTS, class_weight="balanced")
    close([balanced.intercept, *balanced.coef], [-5.1949247, 0.9862865])
    assert (balanced.method.covariance, balanced.aic) == ("HC0", None)


def test_tiny_weights_do_not_stop_the_solver_early():
    close(lr.fit(T_X, T_Y, weights=np.full(10, 1e-12)).coef, [0.6767058])


def test_robust_errors():
    errors = [lr.fit(T_X, T_Y, covariance=f"HC{kind}").se[0] for kind in range(4)]
    close(errors, [0.2777130, 0.3104925, 0.3125172, 0.3517052], SEVEN_DIGITS)


def test_an_incomplete_row_leaves_every_array():
    table, ids = {"x": np.insert(T_X, 3, np.nan), "y": np.insert(T_Y, 3, 1)}, np.arange(10) // 2
    model = lr.fit(table, "y ~ x", weights=np.insert(T_WEIGHTS, 3, 9), cluster=np.insert(ids, 3, 0))
    assert (model.n_used, model.n_dropped) == (10, 1)
    assert "1 incomplete dropped" in model.summary()
    close(model.se, lr.fit(T_X, T_Y, weights=T_WEIGHTS, cluster=ids).se, 1e-12)


def test_prediction_keeps_rows_and_refuses_new_levels(default):
    model, rows = lr.fit(default, FORMULA), default.head(6).copy()
    complete = model.predict_proba(rows)
    rows.loc[2, "balance"] = np.nan
    close(model.predict_proba(rows), np.where(np.arange(6) == 2, np.nan, complete), 1e-15)
    assert list(model.predict(rows)) == ["No", "No", None, "No", "No", "No"]
    with pytest.raises(ValueError, match=r"'student' has the level 'z'"):
        model.predict(rows.assign(student="z"))
    assert np.isnan(model.predict_proba(rows.assign(student="z"), unseen="empty")).all()
    close(
        model.predict_proba(rows.assign(student="z"), unseen="reference"),
        model.predict_proba(rows.assign(student="No")),
    )


@given(
    st.integers(0, 10**6),
    st.integers(-8, 8),
    st.floats(-1e6, 1e6),
    st.sampled_from(["model", "HC1", "HC3"]),
)
def test_invariances(seed, exponent, shift, covariance):
    (X, y), rng = simulate(80, 3, seed), np.random.default_rng(seed)
    weights = rng.integers(4, size=80)
    weighted = lr.fit(X, y, weights=weights, covariance=covariance)
    rows = rng.permutation(np.repeat(np.arange(80), weights))
    scale = np.array([10.0**exponent, 1, 1])
    repeated = lr.fit((X[rows] + [0, shift, 0]) * scale, y[rows], covariance=covariance)
    close([repeated.coef * scale, repeated.se * scale], [weighted.coef, weighted.se], 1e-6)
    close(
        [repeated.loglik, repeated.bic, repeated.null_deviance],
        [weighted.loglik, weighted.bic, weighted.null_deviance],
    )


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.where(T_X == 4, np.nan, T_X), T_Y, {}, "NaN at row 4, column 0"),
        (np.where(T_X == 4, np.inf, T_X), T_Y, {"l1": 1}, "inf at row 4, column 0"),
        (np.where(T_X == 4, np.nan, T_X), T_Y, {"firth": True}, "NaN at row 4"),
        (T_X * 1e200, T_Y, {}, "rescale"),
        (T_X, T_Y[:9], {}, "10 rows, but y has 9"),
        (T_X[:0], T_Y[:0], {}, "no rows"),
        (T_X, T_Y * 0 + 1, {}, "only one class, 1"),
        (T_X, np.arange(10) % 3, {}, "more than two: 0, 1, 2"),
        (T_X, np.where(T_X[:, 0] == 2, np.nan, T_Y), {}, "row 2"),
        (T_X, pd.array([*T_Y[:9], None], "boolean"), {}, "row 9"),
        (T_X, T_Y, {"weights": T_WEIGHTS - 1}, "negative value -1.0 in row 3"),
        (T_X, T_Y, {"weights": T_Y}, "only one class"),
        (T_X, T_Y * 3, {"trials": T_Y + 1}, "Row 3 has 3 successes in 2 trials"),
        (T_X, T_Y, {"l2": -1}, "l2 must"),
        (T_X, T_Y, {"positive": "yes"}, "classes are 0, 1"),
        (T_X, T_Y, {"solver": "newtn"}, "Did you mean 'newton'"),
        (T_X, T_Y, {"solver": "gd", "l1": 1}, "l1 needs the default solver"),
        ([["a"]] * 10, T_Y, {}, "pass a table"),
    ],
)
def test_bad_input_names_its_cause(X, y, options, message):
    with pytest.raises(lr.InputError, match=message):
        lr.fit(X, y, **options)


@pytest.mark.parametrize("options", [{}, {"l2": 1}, {"l1": 1}, {"l2": 1, "multinomial": True}])
@pytest.mark.parametrize("n", [300, 150_000])
def test_one_huge_value_does_not_hide_the_optimum(n, options):
    X, y = simulate(n, 3)
    rest = lr.fit(X[1:], y[1:], **options)
    X[0, 0] = 1e12 * np.sign(rest.coef[0].flat[-1]) * (2 * y[0] - 1)
    model = lr.fit(X, y, **options)
    assert model.status == "converged"
    close(model.coef, rest.coef, 1e-4)


def test_firth_passes_over_the_mode_that_an_outlier_makes():
    X, y = simulate(300, 3)
    rest = lr.fit(X[1:], y[1:], firth=True)
    X[0, 2] = 999 * np.sign(rest.coef[2]) * (2 * y[0] - 1)
    close(lr.fit(X, y, firth=True).coef, rest.coef, 1e-5)


def test_separation_in_wildly_different_units():
    X = np.array([[0, 1, 2], [1, 0, 1], [2, 2, 0], [1, 1, 1], [0, 0, 0], [2, 0, 2], [1, 2, 2.0]])
    y = np.array([0, 1, 1, 0, 0, 1, 0])
    assert lr.fit(X * [1e8, 1e-8, 1], y).infinite == signs_by_linear_program(X, y)


def test_one_huge_cell_in_large_data_needs_no_linear_program(monkeypatch):
    monkeypatch.delattr(separation, "_largest_separable_set")
    X, y = simulate(60_000, 3)
    clean = lr.fit(X, y)
    outlier = np.where(np.arange(3) == 0, 1e12 * np.sign(clean.coef), 0)
    model = lr.fit(np.vstack([X, outlier]), np.r_[y, 1])
    assert model.status == "converged"
    close([model.coef, model.se], [clean.coef, clean.se], 1e-5)


def test_a_level_that_starts_beyond_all_curvature_is_fetched_back():
    X, y = simulate(400, 2)
    X[:, 1] = np.arange(400) < 20
    model = lr.fit(X, y, init=([0, -2000], 0), max_steps=500)
    assert model.status == "converged"
    close(model.coef, lr.fit(X, y).coef)
