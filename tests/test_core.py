import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit, log_softmax, logit

import logreg_jax as lr
from tests.support import close, simulate, simulate_classes


@pytest.mark.parametrize(("dtype", "far", "rtol"), [("float32", 80, 2e-6), ("float64", 700, 1e-14)])
def test_values_and_derivatives_hold_at_zero_and_in_the_tails(dtype, far, rtol):
    z = np.array([-far, -40, -17, -1, -1e-9, 0, 0.5, 17, 40, far], dtype)
    p, q = expit(z.astype(float)), expit(-z.astype(float))
    slope, bend = jax.grad(lr.logistic_loss), jax.grad(jax.grad(lr.logistic_loss))
    with jax.enable_x64(dtype == "float64"), jax.numpy_rank_promotion("raise"):
        for y, value, first in [
            (1, -log_expit(z.astype(float)), -q),
            (0, -log_expit(-z.astype(float)), p),
        ]:
            labels = np.full_like(z, y)
            assert lr.logistic_loss(z, labels).dtype == dtype
            np.testing.assert_allclose(lr.logistic_loss(z, labels), value, rtol)
            np.testing.assert_allclose(jax.vmap(slope)(z, labels), first, rtol)
            np.testing.assert_allclose(jax.vmap(bend)(z, labels), p * q, rtol)
        np.testing.assert_allclose(lr.sigmoid(z), p, rtol)
        np.testing.assert_allclose(jax.vmap(jax.grad(lr.sigmoid))(z), p * q, rtol)


def test_odds(x64):
    p = np.array([1e-300, 0.2, 0.5, 1 - 1e-12])
    close(lr.log_odds(p), logit(p), 1e-12)
    close(lr.odds(0.8), 4)


class TestGradient(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_equals_the_closed_form(self):
        X, y = simulate(50, 3)
        coefs, weights = np.random.default_rng(1).normal(size=(4, 3)), np.arange(50) % 4
        for l2, w in [(0.0, None), (2.0, weights)]:

            def gradient(coef, l2=l2, w=w):
                return jax.grad(lr.cost)(lr.Params(coef, 0.3), X, y, l2=l2, weights=w)

            with jax.enable_x64(True):
                found = self.variant(jax.vmap(gradient))(coefs)
            w = np.ones(50) if w is None else w
            residuals = w * (expit(coefs @ X.T + 0.3) - y)
            close(found.coef, (residuals @ X + l2 * coefs) / w.sum(), 1e-13)
            close(found.intercept, residuals.sum(axis=1) / w.sum(), 1e-13)


@given(
    st.sampled_from([(1, 1), (7, 3), (3, 7)]),
    st.integers(-6, 3),
    st.integers(0, 999),
    st.sampled_from([(), (3,)]),
)
def test_closed_form_equals_autodiff(shape, exponent, seed, classes):
    rng, (n, d) = np.random.default_rng(seed), shape
    X, y = rng.normal(size=shape) * 10.0**exponent, rng.integers(classes or (2,), size=n)
    params = lr.Params(rng.normal(size=(d, *classes)), rng.normal(size=classes))
    options = {
        "l2": rng.random(),
        "weights": rng.random(n) + 0.1,
        "offset": rng.normal(size=(n, *classes)),
    }
    with jax.enable_x64(True):
        chex.assert_trees_all_close(
            jax.grad(lr.cost)(params, X, y, **options),
            lr.closed_form_gradient(params, X, y, **options),
            rtol=1e-9,
            atol=1e-12,
        )


def test_cost_follows_its_definition(x64):
    X, y = simulate(30, 2)
    params, w = lr.Params(np.array([0.5, -2.0]), 7.0), np.arange(30.0)
    z = X @ params.coef + 7
    loglik = w @ log_expit(np.where(y, z, -z))
    close(lr.log_likelihood(params, X, y, weights=w), loglik)
    close(lr.loss(params, X, y, weights=w), -loglik / w.sum())
    close(
        lr.cost(params, X, y, l2=3.0, l1=2.0, weights=w), (-loglik + 1.5 * 4.25 + 2 * 2.5) / w.sum()
    )


def test_softmax_likelihood(x64):
    X, y = simulate_classes(30, 2, 4)
    coef = np.random.default_rng(0).normal(size=(2, 4)) * 100
    expected = log_softmax(X @ coef, axis=1)[np.arange(30), y].sum()
    close(lr.log_likelihood(lr.Params(coef, np.zeros(4)), X, y), expected, 1e-12)


def test_sampling_follows_the_model():
    draws = lr.sample(jax.random.key(0), lr.Params(jnp.ones(1), -2.0), jnp.ones((40_000, 1)))
    assert abs(draws.mean() - expit(-1)) < 0.01


def test_a_column_of_labels_does_not_broadcast():
    with pytest.raises(ValueError, match="shape"):
        lr.loss(lr.Params(jnp.ones(1), 0.0), jnp.ones((4, 1)), jnp.ones((4, 1)))


@pytest.mark.parametrize("function", [lr.loss, lr.cost, lr.log_likelihood, lr.closed_form_gradient])
@pytest.mark.parametrize(("classes", "bad"), [((), -1), ((), np.nan), ((3,), 3), ((3,), 0.5)])
def test_a_label_that_the_model_lacks_gives_no_number(function, classes, bad):
    params, X = lr.Params(np.ones((1, *classes)), np.zeros(classes)), np.ones((3, 1))
    y = np.array([1, bad, 0])
    for labels in (y, jnp.asarray(y)):
        with pytest.raises(lr.InputError, match="in row 1"):
            function(params, X, labels)
    assert np.isnan(jax.tree.leaves(jax.jit(function)(params, X, y))[0]).all()


def test_padding_of_weight_zero_may_have_any_label():
    params, X, y = lr.Params(np.ones(1), 0.0), np.ones((3, 1)), np.array([1, -1, 1])
    for loss in (lr.loss, jax.jit(lr.loss)):
        close(loss(params, X, y, np.array([1, 0, 1])), -log_expit(1), 1e-6)
