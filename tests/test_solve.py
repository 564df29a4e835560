import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.test_util import check_grads
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

import logreg_jax as lr
from logreg_jax.fitting import solve as solving
from logreg_jax.runtime.compiling import compiled
from logreg_jax.solvers.traced import program
from tests.support import T_X, T_Y, close, python, simulate, simulate_classes

X, Y = simulate(60, 2)


def test_derivatives_of_the_first_two_orders_match_finite_differences(x64):
    @jax.jit
    def fitted(X, y, l2, weights, offset):
        return lr.solve(X, y, l2=l2, weights=weights, offset=offset, tol=1e-8).params

    rng = np.random.default_rng(0)
    arguments = X, 0.2 + 0.6 * Y, np.array([1.0, 2.0]), 1 + rng.random(60), rng.normal(size=60)
    check_grads(fitted, arguments, order=1, eps=1e-5, rtol=1e-6, atol=1e-6)
    check_grads(
        lambda l2: lr.solve(X, Y, l2=l2, tol=1e-8).params.coef, (2.0,), order=2, modes=["rev"]
    )


def test_transformations_nest_in_any_order(x64):
    def size(l2):
        return (lr.solve(X, Y, l2=l2).params.coef ** 2).sum()

    l2 = jnp.array([0.5, 4.0])
    expected = [(size(value + 1e-4) - size(value - 1e-4)) / 2e-4 for value in l2]
    close(jax.jit(jax.vmap(jax.grad(size)))(l2), expected, 1e-5)
    close(jax.grad(lambda l2: jax.vmap(jax.jit(size))(l2).sum())(l2), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_fit_of_a_batch_has_its_own_status(dtype):
    quasi = np.c_[X[:, 0], (np.arange(60) % 4 == 0) & (Y == 1)]
    batch = np.array([X, np.c_[X[:, 0], Y + X[:, 1] / 100], quasi, X * [1, 0], X * np.nan], dtype)
    with jax.enable_x64(dtype == "float64"):
        found = jax.vmap(lambda X: lr.solve(X, Y))(batch)
        slopes = jax.vmap(jax.grad(lambda X: lr.solve(X, Y).params.coef[0]))(batch)
    assert [str(status) for status in found.status] == [
        "converged",
        "separated",
        "separated",
        "aliased",
        "invalid_input",
    ]
    assert (found.status == "converged").tolist() == [True, False, False, False, False]
    assert found.params.coef.dtype == dtype
    close(found.params.coef[0], lr.fit(X, Y).coef, 1e-5)
    assert np.isfinite(slopes[0]).all()
    assert np.isnan(slopes[1:]).all()


def test_float64_is_not_rounded_in_silence():
    with pytest.raises(ValueError, match="float64"):
        lr.solve(X, Y)


@pytest.mark.parametrize(
    "solver",
    ["auto", "lbfgs", lr.GradientDescent(), optax.lbfgs()],
    ids=["auto", "lbfgs", "gd", "optax"],
)
def test_own_loss_and_regulariser(solver, x64):
    def objective(theta):
        z = theta[0] + X @ theta[1:]
        return np.log(np.cosh(z - Y)).sum() / 4 + 3 * np.sqrt(theta[1:] ** 2 + 1).sum()

    found = lr.solve(
        X,
        Y,
        loss=lambda z, y: jnp.log(jnp.cosh(z - y)) / 4,
        regularizer=lambda p: 3 * jnp.sqrt(p.coef**2 + 1).sum(),
        solver=solver,
    )
    assert found.status == "converged"
    close(
        [found.params.intercept, *found.params.coef],
        minimize(objective, np.zeros(3), tol=1e-10).x,
        absolute=5e-5,  # 1e-4 standard errors
    )


def test_derivatives_reach_into_closures(x64):
    def by_closure(strength):
        return lr.solve(
            X, Y, regularizer=lambda params: strength / 2 * (params.coef**2).sum()
        ).params.coef[0]

    close(jax.grad(by_closure)(2.0), jax.grad(lambda l2: lr.solve(X, Y, l2=l2).params.coef[0])(2.0))


def test_baselines_are_linear_regression_and_an_svm(x64):
    close(lr.solve(X, Y, loss="squared", l2=2.0).params.coef, Ridge(2.0).fit(X, Y).coef_)
    y = (X.sum(axis=1) + Y > 0.5).astype(int)  # on Y itself the best SVM is all zeros
    hinge = lr.solve(X, y, loss="hinge", l2=2.0)
    assert hinge.status == "max_steps"
    close(hinge.params.coef, SVC(C=0.5, kernel="linear", tol=1e-8).fit(X, y).coef_[0], 0.02)


def test_multinomial_and_wide_problems(x64):
    X, y = simulate_classes(100, 2, 3)
    close(
        lr.solve(X, y, classes=3, l2=1.0).params.intercept,
        lr.fit(X, y, multinomial=True, l2=1).intercept,
        1e-6,
    )
    X, y = simulate(40, 1100)
    check_grads(
        lambda l2: lr.solve(X, y, l2=l2, tol=1e-9).params.coef[0],
        (20.0,),
        order=1,
        modes=["rev"],
        eps=1e-2,
    )


def test_a_start_does_not_bring_an_intercept(x64):
    found = lr.solve(X, Y, intercept=False, init=lr.Params(np.zeros(2), 2.0))
    close([found.params.intercept, *found.params.coef], [0, *lr.fit(X, Y, intercept=False).coef])


@pytest.mark.parametrize(("size", "l2"), [(1e5, 0.0), (1e9, 1.0)])
def test_an_outlier_neither_separates_nor_stops_the_solver(size, l2):
    rest, rows = lr.fit(X[1:], Y[1:], l2=l2), X.astype("float32")
    rows[0, 0] = size * np.sign(rest.coef[0]) * (2 * Y[0] - 1)
    found = lr.solve(rows, Y, l2=l2)
    assert found.status == "converged"
    close(found.params.coef, rest.coef, 1e-3)


def test_an_objective_with_no_minimum_does_not_converge(x64):
    quasi = np.c_[X[:, 0], (np.arange(60) % 4 == 0) & (Y == 1)]
    assert lr.solve(quasi, Y, regularizer=lambda p: p.coef[0] ** 2).status == "possibly_separated"


def test_a_weak_multinomial_ridge_in_float32_stays_symmetric_with_true_derivatives():
    X, y = simulate_classes(400, 4, 3)

    def exact(l2):
        return lr.fit(X, y, multinomial=True, l2=l2, tol=1e-8).coef

    def coef(l2):
        return lr.solve(X.astype("float32"), y, classes=3, l2=l2).params.coef

    value, slope = jax.jvp(coef, (1e-5,), (1.0,))
    close(value, exact(1e-5), 1e-4)
    close(slope, (exact(1e-3) - exact(1e-5)) / (1e-3 - 1e-5), 1e-4)


@pytest.mark.parametrize("X", [1_700_000_000_000 + np.arange(10)[:, None], pd.DataFrame(T_X)])
def test_data_that_float32_would_round_is_refused(X):
    with pytest.raises(lr.InputError, match="would round"):
        lr.solve(X, T_Y)


@pytest.mark.parametrize(("classes", "adam"), [((), False), ((3,), False), ((), True)])
def test_a_fixed_number_of_steps_has_the_derivatives_of_a_loop(classes, adam, x64):
    X, y = simulate_classes(60, 2, 3 if classes else 2)

    def by_solve(rate, init, l2, X):
        solver = optax.adam(rate) if adam else lr.GradientDescent(rate)
        options = {"max_steps": 5, "tol": 0, "classes": 3 if classes else None}
        return lr.solve(X, y, l2=l2, solver=solver, init=init, **options).params

    def by_loop(rate, params, l2, X):
        optimizer = (optax.adam if adam else optax.sgd)(rate)
        state = optimizer.init(params)
        for _ in range(5):
            change, state = optimizer.update(lr.closed_form_gradient(params, X, y, l2), state)
            params = optax.apply_updates(params, change)
        return params

    def score_and_slopes(train):
        rng = np.random.default_rng(0)
        init = lr.Params(rng.normal(size=(2, *classes)), rng.normal(size=classes))
        score = jax.value_and_grad(lambda given: lr.loss(train(*given), X, y))
        return jax.tree.leaves(jax.jit(score)((0.3, init, 2.0, X)))

    for found, expected in zip(score_and_slopes(by_solve), score_and_slopes(by_loop), strict=True):
        close(found, expected, 1e-8)


def test_a_fixed_number_of_steps_has_a_status_and_a_history(x64):
    def descend(rate, l2):
        solver = lr.GradientDescent(rate)
        return lr.solve(X, Y, l2=l2, solver=solver, max_steps=5, tol=0, history=True)

    found = jax.vmap(descend)(np.array([0.3, 1e3, 0.3]), np.array([1.0, 1.0, -1.0]))
    assert list(map(str, found.status)) == ["max_steps", "diverged", "invalid_input"]
    single = lr.fit(X, Y, l2=1, solver=lr.GradientDescent(0.3), max_steps=5, history=True)
    for part, expected in zip(found.history[:4], single.history[:4], strict=True):
        close(part[0], expected)


def test_only_an_optimum_is_free_of_its_step_size(x64):
    def first(rate, steps):
        return lr.solve(X, Y, solver=lr.GradientDescent(rate), max_steps=steps).params.coef[0]

    slope = jax.jit(jax.grad(first))
    assert np.isnan(slope(1.0, 3))
    assert slope(1.0, 5000) == 0


def test_the_safe_step_suits_the_squared_loss(x64):
    found = lr.solve(X, Y, loss="squared", solver=lr.GradientDescent())
    assert found.status == "converged"
    close(found.params.coef, np.linalg.lstsq(np.c_[X, np.ones(60)], Y)[0][:2], absolute=2e-5)


def few_shot_score(X, l2):
    y = np.arange(25) % 5
    found = lr.solve(X[:25], y, classes=5, l2=l2)
    return lr.loss(found.params, X[25:], y), found.status


def test_few_shot_gradients_hold_in_float32_under_a_tiny_penalty():
    tasks = np.random.default_rng(0).normal(size=(4, 50, 64)).astype("float32")
    tasks[3, 1] = tasks[3, 0]  # two labels for one row: too stiff beside that penalty for float32
    slopes = jax.jit(jax.vmap(jax.grad(few_shot_score, has_aux=True), (0, None)))
    with jax.enable_x64(True):
        exact = np.asarray(slopes(tasks.astype(float), 1e-6)[0])
    found, status = slopes(tasks, 1e-6)
    assert (status == "converged").tolist() == [True, True, True, False]
    for rough, right in zip(found[:3], exact[:3], strict=True):
        assert np.linalg.norm(rough - right) < 1e-3 * np.linalg.norm(right)
    assert np.isnan(found[3, :25]).all()


def test_a_batch_of_fits_makes_no_batched_lapack_call():
    """Two of those at once can deadlock."""
    slopes = jax.vmap(jax.grad(few_shot_score, has_aux=True), (0, None))
    text = jax.jit(slopes).lower(np.ones((8, 50, 64), "float32"), 1.0).as_text()
    assert [line for line in text.splitlines() if "lapack" in line and "<8x" in line] == []


@pytest.mark.parametrize("size", [1e8, -1e8, -1e12])
def test_one_huge_cell_does_not_separate_overlapping_classes(size, x64):
    rows = X.copy()
    rows[0, 0] = size
    found = lr.solve(rows, Y)
    assert found.status == "converged"

    # The cell lets its coefficient have one sign only; under the other, the best is zero.
    rest = lr.fit(X[1:], Y[1:]).coef
    allowed = rest[0] * size * (2 * Y[0] - 1) > 0
    expected = rest if allowed else [0, *lr.fit(X[1:, 1:], Y[1:]).coef]
    close(found.params.coef, expected, 1e-4, absolute=1e-6)


def test_explicit_meshes_give_the_unsharded_answer():
    python(
        """
import jax, logreg_jax as lr
from tests.support import close, simulate
X, y = simulate(60, 2)
X, mesh = X.astype("f4"), jax.make_mesh((4,), ("d",))
def first(l2, X, y):
    return lr.solve(X, y, regularizer=lambda p: l2 * (p.coef**2).sum()).params.coef[0]
expected = jax.value_and_grad(first)(1.0, X, y)
sharded = jax.device_put((X, y), jax.NamedSharding(mesh, jax.P("d")))
close(lr.solve(*sharded, l2=2.0).params.coef[0], expected[0], 1e-4)
with jax.set_mesh(mesh):
    close(jax.jit(jax.value_and_grad(first))(1.0, *sharded), expected, 1e-4)
""",
        JAX_NUM_CPU_DEVICES="4",
    )


def test_a_new_row_count_compiles_once_and_is_released(monkeypatch):
    monkeypatch.setattr(solving, "solve_compiled", compiled(program._solve, static=0, kept=2))
    backend, counts = jax.devices()[0].client, []
    for n in range(11, 16):
        lr.solve(X[:n].astype("float32"), Y[:n], solver="gd", tol=0, max_steps=2)
        gc.collect()
        counts.append(len(backend.live_executables()))
    assert counts[-1] <= counts[1]


def test_few_rows_skip_the_matrix_only_where_that_is_proved(x64):
    X, y = simulate_classes(6, 8, 3)[0], np.arange(6) % 3

    def fitted(l2, y, solver):
        found = lr.solve(X, y, classes=3, l2=l2, solver=solver)
        return found.params.coef[0, 1] + found.params.intercept[2], found.status.code

    def batch(solver):
        each = jax.value_and_grad(lambda *given: fitted(*given, solver), has_aux=True)
        return jax.vmap(each)(np.array([1, 1e-7, 0, 1, -1]), np.array([y, y, y, y % 2, y]))

    ((value, code), slope), ((exact, verdict), exact_slope) = batch("auto"), batch("newton")
    assert code.tolist() == verdict.tolist()
    close(value[:2], exact[:2], 1e-5)
    close(slope, exact_slope, 1e-5)


def test_few_binary_rows_with_weights_and_offsets(x64):
    X, y = simulate(6, 8)[0] + 5, np.arange(6) % 2
    given = {"weights": np.arange(6.0), "offset": np.linspace(-1, 1, 6)}
    coef, slope = jax.jvp(lambda l2: lr.solve(X, y, l2=l2, **given).params.coef, (1.0,), (1.0,))
    low, high = (lr.fit(X, y, l2=1 + h, tol=1e-9, **given).coef for h in (-1e-4, 1e-4))
    close(coef, (low + high) / 2, absolute=1e-5)
    close(slope, (high - low) / 2e-4, absolute=1e-5)
