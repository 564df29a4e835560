import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import logreg_jax as lr
from tests.support import FORMULA, invoke, simulate


def hand_written(bug=None):
    def gradient(params, X, y, l2, weights, offset):
        w = np.ones(len(y)) if bug == "ignored weights" else weights
        residuals, m = w * (expit(X @ params.coef + params.intercept + offset) - y), w.sum()
        coef, intercept = (X.T @ residuals + l2 * params.coef) / m, residuals.sum() / m
        return {
            "flipped sign": (-coef, -intercept),
            "missing 1/m": (coef * m, intercept * m),
            "penalised intercept": (coef, intercept + l2 * params.intercept / m),
            "missing intercept": (coef, 0 * intercept),
            "0.1% off": (coef * [1, 1, 1.001, 1, 1], intercept),
        }.get(bug, (coef, intercept))

    return gradient


def kinked(z, y):
    return jnp.maximum(z, 0) - y * z + jnp.log1p(jnp.exp(-jnp.abs(z)))


def clipped(z, y):
    p = jnp.clip(jax.nn.sigmoid(z), 1e-7, 1 - 1e-7)
    return -y * jnp.log(p) - (1 - y) * jnp.log(1 - p)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "bug",
    [
        "flipped sign",
        "missing 1/m",
        "penalised intercept",
        "missing intercept",
        "ignored weights",
        "0.1% off",
    ],
)
def test_planted_bugs_are_caught(bug, dtype):
    result = lr.check_gradient(gradient=hand_written(bug), dtypes=[dtype])
    assert (result.passed, result.worst.method) == (False, "your gradient")
    culprit = {
        "penalised intercept": "Intercept",
        "missing intercept": "Intercept",
        "0.1% off": "x2",
    }
    assert result.worst.coordinate == culprit.get(bug, result.worst.coordinate)
    with pytest.raises(AssertionError, match=result.worst.coordinate):
        result.assert_passed()


@pytest.mark.parametrize(("loss", "where"), [(kinked, "zero"), (clipped, "tails")])
def test_faults_at_zero_and_in_the_tails_are_caught(loss, where):
    result = lr.check_gradient(loss=loss)
    assert not result.passed
    assert where in result.worst.point


@pytest.mark.parametrize(
    "options",
    [
        {"gradient": hand_written()},
        {"multinomial": True},
        {"loss": lr.squared_loss, "regularizer": lambda params: jnp.sqrt(params.coef**2 + 1).sum()},
        {
            "cost": lambda params, X, y: jnp.mean(
                jnp.logaddexp(0, (1 - 2 * y) * (X @ params.coef + params.intercept))
            )
        },
    ],
    ids=["gradient", "multinomial", "loss", "cost"],
)
def test_right_code_passes(options):
    lr.check_gradient(**options).assert_passed()


def plain_gradient(params, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    residuals = weights * (expit(X @ params.coef + params.intercept) - y) / weights.sum()
    return X.T @ residuals, residuals.sum()


@pytest.mark.parametrize("data", [(), simulate(200, 5)], ids=["generated", "given"])
@pytest.mark.parametrize("wrong", [False, True])
def test_a_penalty_and_weights_are_exercised_under_their_usual_names(wrong, data):
    def with_lam(params, X, y, lam=0.0):
        coef, intercept = plain_gradient(params, X, y)
        return coef + lam * params.coef / len(y), intercept + wrong * lam * params.intercept / len(
            y
        )

    def with_sample_weight(params, X, y, sample_weight=None):
        return plain_gradient(params, X, y, None if wrong else sample_weight)

    for gradient in (with_lam, with_sample_weight):
        result = lr.check_gradient(*data, gradient=gradient, dtypes="float64")
        assert (result.passed, result.untested) == (not wrong, ())


def test_an_argument_that_is_not_exercised_is_named():
    def gradient(params, X, y, l2=0.0, smoothing=0.0):
        return plain_gradient(params, X, y)

    result = lr.check_gradient(gradient=gradient, l2=0, dtypes="float64")
    assert "passed; untested: smoothing, l2" in repr(result)
    with pytest.raises(lr.InputError, match="'smoothing'"):
        lr.check_gradient(gradient=lambda params, X, y, smoothing: params)


@pytest.mark.parametrize("wrong", [None, 0, 137, 399])
def test_one_wrong_coordinate_in_hundreds_is_found(wrong):
    def gradient(params, X, y):
        coef, intercept = plain_gradient(params, X, y)
        return np.where(np.arange(400) == wrong, 1.01 * coef, coef), intercept

    result = lr.check_gradient(*simulate(30, 400), gradient=gradient, dtypes="float64")
    assert result.passed if wrong is None else not result and result.worst.coordinate == f"x{wrong}"


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_a_custom_vjp_is_checked_without_forward_mode(factor):
    @jax.custom_vjp
    def loss(z, y):
        return jnp.logaddexp(0, z) - y * z

    loss.defvjp(
        lambda z, y: (loss(z, y), (z, y)),
        lambda saved, g: (factor * g * (jax.nn.sigmoid(saved[0]) - saved[1]), None),
    )
    result = lr.check_gradient(loss=loss, dtypes="float64")
    assert result.passed == (factor == 1)
    assert "forward mode" in result.untested[0]


def test_no_false_alarm_in_a_thousand_problems():
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        X, y = simulate(*[(12, 1), (40, 3)][seed % 2], seed)
        X, y[:2] = (X**3 if seed % 5 == 0 else X) + rng.choice([0, 0, 100], X.shape[1]), (0, 1)
        X *= 10.0 ** rng.integers(-4, 5, X.shape[1])
        weights = rng.exponential(size=len(y)) * 10.0 ** rng.integers(-3, 4)
        lr.check_gradient(
            X, y, l2=rng.choice([0, 1e-3, 1, 1e3]), weights=weights, seed=seed
        ).assert_passed()


def test_the_taylor_remainder_is_second_order_only_for_a_right_gradient():
    for bug, order in [(None, 2), ("missing intercept", 1)]:
        steps, _, remainder = lr.check_gradient(gradient=hand_written(bug)).taylor
        assert np.polyfit(np.log(steps[5:9]), np.log(remainder[5:9]), 1)[0] == pytest.approx(
            order, abs=0.1
        )


def test_the_command(tmp_path):
    assert "passed" in invoke(
        "gradcheck", "examples/default.csv", FORMULA, "--plot", tmp_path / "taylor.png"
    )
    assert (tmp_path / "taylor.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "mine.py").write_text("def gradient(params, X, y):\n    return params\n")
    assert "FAILED" in invoke("gradcheck", "--gradient", f"{tmp_path}/mine.py:gradient", code=1)
