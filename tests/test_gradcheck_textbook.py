"""Gradients as people write them: the right ones pass, and each planted mistake is named."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import logreg_jax as lr
from tests.support import invoke, simulate


def slopes(theta):
    return np.r_[0, theta[1:]].astype(theta.dtype)


def textbook(theta, X, y):
    return X.T @ (1 / (1 + np.exp(-X @ theta)) - y)


def mean(theta, X, y):
    return textbook(theta, X, y) / len(y)


def stable_cost(theta, X, y):
    return np.sum(np.logaddexp(0, X @ theta) - y * (X @ theta))


def plain_cost(theta, X, y):
    h = expit(X @ theta)
    return -np.sum(y * np.log(h) + (1 - y) * np.log(1 - h))


def jax_cost(theta, X, y, alpha):
    z = X @ theta
    return jnp.sum(jnp.logaddexp(0, z) - y * z) + alpha / 2 * jnp.sum(theta.at[0].set(0) ** 2)


def signed(w, X, y):
    return -X.T @ (y / (1 + np.exp(y * (X @ w))))


def columns(theta, X, y, lambda_):
    grad = X.T @ (expit(X @ theta) - y)
    grad[1:, 0] += lambda_ * theta[1:, 0]
    return grad


def overwriting(theta, X, y, lam=0):
    grad = textbook(theta, X, y)
    theta[0] = 0
    return grad + lam * theta


def looped(theta, X, y):
    errors = [1 / (1 + math.exp(-theta @ x)) - label for x, label in zip(X, y, strict=True)]
    return [sum(e * x[j] for e, x in zip(errors, X, strict=True)) for j in range(len(theta))]


def both(theta, X, y):
    return stable_cost(theta, X, y), textbook(theta, X, y)


RIGHT = {
    "textbook": {"gradient": textbook},
    "a stable cost": {"gradient": textbook, "cost": stable_cost},
    "a plain cost": {"gradient": textbook, "cost": plain_cost},
    "its own cost": {"gradient": textbook, "cost": plain_cost, "logistic": False},
    "a cost alone": {"cost": stable_cost},
    "columns": {"gradient": columns},
    "a row": {"gradient": lambda theta, X, y: (expit(X @ theta.T) - y).T @ X},
    "overwriting": {"gradient": overwriting},
    "loops": {"gradient": looped},
    "cost and gradient": {"gradient": both, "cost": both},
    "signed labels": {"gradient": signed},
    "X first": {"gradient": lambda X, y, w: textbook(w, X, y)},
    "float32": {"gradient": lambda *args: textbook(*(a.astype("float32") for a in args))},
    "weights": {"gradient": lambda t, X, y, w: X.T @ (w * (expit(X @ t) - y))},
    "jax": {"gradient": jax.jit(jax.grad(jax_cost)), "cost": jax_cost},
    "mean": {"gradient": mean, "reduction": "mean"},
    "ridge mean": {
        "gradient": lambda t, X, y, lam, m: (textbook(t, X, y) + lam * slopes(t)) / m,
        "reduction": "mean",
    },
    "softmax, one-hot": {
        "gradient": lambda W, X, Y: X.T @ (softmax(X @ W, axis=1) - Y),
        "cost": lambda W, X, Y: np.sum(logsumexp(X @ W, axis=1)) - np.sum(Y * (X @ W)),
        "multinomial": True,
    },
    "softmax, a class to a row": {
        "gradient": lambda W, X, y: (softmax(X @ W.T, axis=1) - np.eye(3)[y]).T @ X,
        "multinomial": True,
    },
    "softmax, unrolled": {
        "gradient": lambda t, X, y, k: X.T @ (softmax(X @ t.reshape(-1, k), 1) - np.eye(k)[y]),
        "multinomial": True,
    },
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_gradients_pass(name):
    for seed in range(3):
        options = {"flat": True, "reduction": "sum", "seed": seed} | RIGHT[name]
        lr.check_gradient(**options).assert_passed()


def with_residual(residual):
    return lambda t, X, y: X.T @ residual(X @ t, y) / len(y)


def with_penalty(penalty):
    return lambda t, X, y, lam: (textbook(t, X, y) + lam * penalty(t, len(y))) / len(y)


WRONG = {
    "sign is flipped": lambda t, X, y: -mean(t, X, y),
    "ascent form": lambda t, X, y, lam: (X.T @ (y - expit(X @ t)) - lam * slopes(t)) / len(y),
    "m = 200 times too large": textbook,
    "divides by m twice": lambda t, X, y: mean(t, X, y) / len(y),
    "m − 1": lambda t, X, y: textbook(t, X, y) / (len(y) - 1),
    "2 times too small": lambda t, X, y: mean(t, X, y) / 2,
    "off by l2·b/m": with_penalty(lambda t, m: t),
    "penalty is doubled": with_penalty(lambda t, m: 2 * slopes(t)),
    "penalty is halved": with_penalty(lambda t, m: slopes(t) / 2),
    "penalty is missing": with_penalty(lambda t, m: 0),
    "penalty has the wrong sign": with_penalty(lambda t, m: -slopes(t)),
    "penalty is not divided by m": with_penalty(lambda t, m: m * slopes(t)),
    "lasso": with_penalty(lambda t, m: np.sign(slopes(t))),
    "pass l2=3 ": lambda t, X, y: mean(t, X, y) + 3 * slopes(t) / len(y),
    "overflows in the tails": with_residual(lambda z, y: np.exp(z) / (1 + np.exp(z)) - y),
    "clipped": with_residual(lambda z, y: expit(z).clip(1e-3, 1 - 1e-3) - y),
    "sigmoid is missing": with_residual(lambda z, y: z - y),
    "σ(−z)": with_residual(lambda z, y: 1 / (1 + np.exp(z)) - y),
    "squared error": with_residual(lambda z, y: (expit(z) - y) * expit(z) * expit(-z)),
    "predicted classes": with_residual(lambda z, y: (z > 0) - y),
    "labels are swapped": with_residual(lambda z, y: expit(z) - 1 + y),
    "intercept's gradient is missing": lambda t, X, y: slopes(mean(t, X, y)),
    "leave out the intercept": lambda t, X, y: mean(slopes(t), X, y),
    "leaves out the last row": lambda t, X, y: textbook(t, X[:-1], y[:-1]) / len(y),
    "ignores the weights": lambda t, X, y, weights: mean(t, X, y),
    "ignores the offset": lambda t, X, y, offset: mean(t, X, y),
    "sum of the weights": lambda t, X, y, w: X.T @ (w * (expit(X @ t) - y)) / len(y),
    "intercept last": lambda t, X, y: np.roll(mean(t, X, y), -1),
    "only for 'x2'": lambda t, X, y: mean(t, X, y) * [1, 1, 1, 1.01, 1, 1],
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("words", WRONG)
def test_each_mistake_is_named_and_no_other(words, dtype):
    result = lr.check_gradient(gradient=WRONG[words], flat=True, dtypes=dtype)
    assert not result
    (mistake,) = result.mistakes
    named = {other for other in WRONG if other in mistake}
    ascent = {"sign is flipped", "ascent form"}
    assert named == (ascent if words in ascent else {words}), mistake
    assert repr(result).splitlines()[1].startswith("Your gradient is wrong.")


@pytest.mark.parametrize("width", [1, 150])
def test_two_mistakes_at_once_on_given_rows(width):
    result = lr.check_gradient(
        *simulate(40, width),
        gradient=lambda t, X, y, lam: mean(t, X, y) + lam * t / len(y),
        flat=True,
        reduction="sum",
    )
    assert 'reduction="mean"' in result.mistakes[0]
    assert "penalises the intercept" in result.mistakes[0]


def test_a_softmax_over_the_wrong_axis_is_named():
    result = lr.check_gradient(
        gradient=lambda W, X, Y: X.T @ (softmax(X @ W, axis=0) - Y) / len(X),
        flat=True,
        multinomial=True,
    )
    assert "over rows" in result.mistakes[0]


def test_a_numpy_cost_is_judged_apart_from_its_gradient():
    options = {"flat": True, "reduction": "sum"}
    result = lr.check_gradient(gradient=textbook, cost=lambda *a: -stable_cost(*a), **options)
    assert result.mistakes[0].startswith("Your cost is wrong. The sign is flipped")
    assert (result.mistakes[1:], result.notes) == (("Your gradient itself passed.",), ())
    assert "overflows" in lr.check_gradient(cost=plain_cost, **options).mistakes[0]
    assert "overflows" in lr.check_gradient(gradient=textbook, cost=plain_cost, **options).notes[0]
    assert not lr.check_gradient(gradient=mean, cost=plain_cost, logistic=False, **options)


def test_signed_labels_are_right_only_for_signed_data():
    X, y = simulate(40, 3)
    options = {"gradient": signed, "flat": True, "reduction": "sum"}
    assert lr.check_gradient(X, 2 * y - 1, **options)
    result = lr.check_gradient(X, y, **options)
    assert not result
    assert "labels of −1 and 1" in result.notes[0]


@pytest.mark.parametrize(
    "gradient",
    [lambda t: t, lambda X, y, w, b: w, lambda t, X, y: t[1:], lambda t, X, y: None, np.ones(3)],
)
def test_a_wrong_signature_gets_the_right_one(gradient):
    with pytest.raises(lr.InputError, match=r"gradient\(theta, X, y\), where X has a leading"):
        lr.check_gradient(gradient=gradient, flat=True)


def test_a_flat_gradient_is_pointed_to_its_option():
    with pytest.raises(lr.InputError, match="pass flat=True"):
        lr.check_gradient(gradient=textbook)


def test_the_command_takes_the_same_options():
    command = "gradcheck", "--flat", "--gradient", f"{__file__}:textbook"
    assert "passed" in invoke(*command, "--reduction", "sum", "--cost", f"{__file__}:stable_cost")
    assert "times too large" in invoke(*command, code=1)
