import _thread
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import logreg_jax as lr
from benchmarks.stress import KINDS, make_problem
from tests.support import T_X, T_Y, close, remaining_step, simulate, simulate_classes


@pytest.mark.parametrize("n", [200, 140_000], ids=["compiled", "threads"])
def test_gradient_descent_is_the_numpy_loop_step_for_step(n):
    X, y = simulate(n, 3)
    X += [5, 0, -2]
    model = lr.fit(X, y, l2=3, solver=lr.GradientDescent(0.1), max_steps=25, history=True)
    coef, intercept = np.zeros(3), 0.0
    for step in range(26):
        close([*model.history.coef[step], model.history.intercept[step]], [*coef, intercept], 1e-12)
        z = X @ coef + intercept
        gradient = np.r_[X.T @ (expit(z) - y) + 3 * coef, (expit(z) - y).sum()] / n
        close(
            model.history.cost[step],
            np.mean(np.logaddexp(0, z) - y * z) + 1.5 * coef @ coef / n,
            1e-12,
        )
        close(model.history.gradient_norm[step], np.linalg.norm(gradient), 1e-12)
        coef, intercept = coef - 0.1 * gradient[:3], intercept - 0.1 * gradient[3]
    assert (model.status, len(model.history.cost), model.se) == ("max_steps", 26, None)
    close(model.coef, model.history.coef[-1], 1e-15)


def test_the_automatic_step_never_raises_the_cost():
    model = lr.fit(T_X * 100 + 50, T_Y, solver=lr.GradientDescent(), max_steps=700, history=True)
    assert len(model.history.cost) == 701
    assert (np.diff(model.history.cost) < 0).all()


def test_too_large_a_step_diverges_with_a_remedy():
    model = lr.fit(T_X, T_Y, solver=lr.GradientDescent(1e3), max_steps=50)
    assert model.status == "diverged"
    assert "Lower the step size" in model.summary()


SOLVERS = {
    "newton": "newton",
    "lbfgs": "lbfgs",
    "gd": lr.GradientDescent(),
    "adam": optax.adam(optax.exponential_decay(0.1, 200, 0.5)),
    "optax.lbfgs": optax.lbfgs(),
}


@pytest.mark.parametrize("n", [200, 140_000], ids=["compiled", "threads"])
@pytest.mark.parametrize("name", SOLVERS)
def test_every_solver_reaches_the_optimum(name, n):
    X, y = simulate(n, 3)
    model = lr.fit(X, y, solver=SOLVERS[name], history=True)
    assert model.status == "converged"
    assert remaining_step(model, X, y) < 1.01e-4
    assert len(model.history.cost) == model.method.steps + 1
    close(model.se, lr.fit(X, y).se, 1e-4)


def test_slow_progress_is_not_convergence():
    assert lr.fit(T_X * 1e-9, T_Y, solver="gd", max_steps=300).status == "max_steps"


@pytest.mark.parametrize("n", [300, 70_000])
@pytest.mark.parametrize("kind", KINDS)
def test_converged_means_the_optimum(kind, n):
    for seed in range(4 if n < 1000 else 1):
        X, y, weights = make_problem(kind, n, 8, seed)
        for l2 in (1e-6, 1.0):
            model = lr.fit(X, y, weights=weights, l2=l2)
            assert model.status == "converged"
            assert remaining_step(model, X, y, l2, 1.0 if weights is None else weights) < 1e-3


def test_many_columns_need_no_matrix():
    X, y = simulate(150, 4500)
    X = (X + X[:, :1]) * np.geomspace(0.1, 10, 4500) + 3
    model = lr.fit(X, y, l2=2)
    residuals = model.predict_proba(X) - y
    assert model.status == "converged"
    close(X.T @ residuals, -2 * model.coef, 1e-3, absolute=1e-4)
    assert lr.fit(X, y).status == "possibly_separated"


def test_the_matrix_free_check_passes_regular_data_and_hands_on_the_rest():
    X, y = simulate(3000, 260)
    model = lr.fit(X, y, covariance=None)
    assert (model.status, model.se) == ("converged", None)
    assert remaining_step(model, X, y) < 1e-4
    X[:, 9] = X[:, 1] - X[:, 2]
    assert lr.fit(X, y, covariance=None).aliased == ["x9"]


@pytest.mark.parametrize(("d", "k", "sparse"), [(3, 3, False), (40, 12, False), (400, 12, True)])
def test_penalised_multinomial_equals_scikit_learn(d, k, sparse):
    X, y = simulate_classes(1500, d, k)
    X = scipy.sparse.csr_array(X * (X > 1.5)) if sparse else X + 2
    model = lr.fit(X, y, l2=2, multinomial=True)
    oracle = LogisticRegression(C=0.5, tol=1e-11, solver="newton-cg").fit(X, y)
    assert model.status == "converged"
    close(model.coef, oracle.coef_.T, 1e-4, absolute=1e-5)
    close(model.intercept, oracle.intercept_, 1e-4, absolute=1e-5)


@pytest.mark.parametrize(
    ("n", "d", "k", "l1", "l2"),
    [
        (300, 8, 2, 8, 0),
        (60, 600, 2, 1, 0),
        (300, 8, 3, 5, 1),
        (200, 150, 3, 3, 0),
        (2500, 2500, 2, 0.2, 1),
    ],
)
def test_lasso_meets_its_optimality_conditions(n, d, k, l1, l2):
    X, y = simulate_classes(n, d, k)
    X[:, 1] = X[:, 0]
    model = lr.fit(X, y, l1=l1, l2=l2, multinomial=k > 2)
    z = X @ model.coef + model.intercept
    residuals = softmax(z, axis=1) - np.eye(k)[y] if k > 2 else expit(z) - y
    gradient, zero = X.T @ residuals + l2 * model.coef, model.coef == 0
    assert model.status == "converged"
    assert 0 < zero.sum() < zero.size
    assert abs(gradient[zero]).max() <= l1 + 1e-3
    close(gradient[~zero], -l1 * np.sign(model.coef[~zero]), 1e-3)


def test_standardize_and_penalty_factors_are_rescalings():
    X, y = simulate(200, 3)
    X *= [1, 10, 100]
    scale, factors = X.std(axis=0), np.array([1, 4, 0.25])
    close(
        lr.fit(X, y, l1=3, l2=5, standardize=True).coef * scale,
        lr.fit(X / scale, y, l1=3, l2=5).coef,
        1e-5,
    )
    close(
        lr.fit(X, y, l2=5, penalty_factor=factors).coef * factors**0.5,
        lr.fit(X / factors**0.5, y, l2=5).coef,
    )


def test_new_numbers_and_similar_sizes_compile_nothing():
    X, y = simulate(120_000, 8)
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compilations.append(name) if "backend_compile" in name else None
    )
    for layout in (np.ascontiguousarray, np.asfortranarray):
        for first, second in [(1000, 1020), (100_000, 105_003)]:
            lr.fit(layout(X[:first]), y[:first], l2=1, engine="jax")
            seen = len(compilations)
            lr.fit(layout(X[:second]), y[:second], l2=7.5, tol=1e-6, max_steps=77, engine="jax")
            assert len(compilations) == seen
    lr.fit(X[:99, :7], y[:99], l2=1, engine="jax")
    assert len(compilations) > seen


def test_fits_from_several_threads_leave_jax_as_it_was():
    problems = [simulate(n, 3, seed) for seed, n in enumerate([200, 40_000] * 3)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda problem: lr.fit(*problem).coef, problems))
    np.testing.assert_array_equal(together, [lr.fit(*problem).coef for problem in problems])
    assert not jax.config.jax_enable_x64


def test_ctrl_c_stops_a_compiled_loop_and_progress_shows(capsys):
    lr.fit(T_X, T_Y, solver=lr.GradientDescent(1e-9), max_steps=1)
    stopped = threading.Event()

    def keep_pressing():  # Python drops an interrupt that lands in a collector's callback
        while not stopped.wait(1.5):
            _thread.interrupt_main()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    threading.Thread(target=keep_pressing).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            lr.fit(T_X, T_Y, solver=lr.GradientDescent(1e-9), max_steps=10**7, progress=True)
    finally:
        stopped.set()
        signal.signal(signal.SIGINT, previous)
    assert "Fitting" in capsys.readouterr().err
