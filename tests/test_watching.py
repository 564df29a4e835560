"""The progress callback, and the history of mini-batches."""

import numpy as np
import optax
import pytest

import logreg_jax as lr
from logreg_jax.rows import shuffling
from tests.support import close, simulate

X, Y = simulate(1000, 3)
SGD = optax.sgd(0.3)
FULL_BATCH = [{}, {"l2": 1}, {"l1": 1}, {"solver": "lbfgs"}, {"solver": lr.GradientDescent(1.0)}]


@pytest.mark.parametrize("options", FULL_BATCH)
def test_the_callback_gets_the_history_and_can_stop_at_any_step(options):
    seen = []
    history = lr.fit(X, Y, history=True, progress=seen.append, **options).history
    pairs = enumerate(zip(history.cost, history.gradient_norm, strict=True))
    assert seen == [lr.Step(step, None, *pair, None) for step, pair in pairs]
    model = lr.fit(X, Y, progress=lambda record: record.step == 1, **options)
    assert (model.status, model.method.steps) == ("stopped", 1)
    close([*model.coef, model.cost], [*history.coef[1], history.cost[1]], 1e-12)


def test_firths_second_start_does_not_replace_a_stopped_one():
    model = lr.fit(X, Y, firth=True, progress=lambda record: record.step == 1)
    assert (model.status, model.method.steps) == ("stopped", 1)


def test_mini_batches_report_each_step_and_validate_each_epoch():
    seen, plan = [], lr.MiniBatch(SGD, 250, 2, validation=(X[:100], Y[:100]))
    history = lr.fit(X, Y, solver=plan, history=True, progress=seen.append).history
    steps, epochs, costs, norms, losses = map(list, zip(*seen, strict=True))
    assert (steps, epochs) == ([*range(1, 9)], [1] * 4 + [2] * 4)
    first = np.random.default_rng([0, 0]).permutation(1000)[:250]
    slope = np.c_[np.ones(250), X[first]].T @ (0.5 - Y[first]) / 250
    close([costs[0], norms[0]], [np.log(2), np.linalg.norm(slope)], 1e-12)
    z = X[:100] @ history.coef[1] + history.intercept[1]
    assert losses[:3] == [None] * 3
    close(losses[3], np.mean(np.logaddexp(0, z) - Y[:100] * z), 1e-12)
    np.testing.assert_equal(
        history[4:], ([0, 4, 8], [0, 1, 2], [np.nan, *losses[3::4]], costs, norms)
    )


@pytest.mark.parametrize("step", [3, 16, 20, 22])
def test_a_stopped_run_is_that_step_and_resumes_with_its_history(step, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "STACK_ENTRIES", 1024)
    plain, saved = (lr.MiniBatch(SGD, 64, 3, checkpoint=p) for p in (None, tmp_path / "run.npz"))
    model = lr.fit(X, Y, solver=saved, history=True, progress=lambda record: record.step == step)
    assert (model.status, model.method.steps) == ("stopped", step)
    np.testing.assert_array_equal(model.coef, lr.fit(X, Y, solver=plain, max_steps=step).coef)
    np.testing.assert_equal(*(lr.fit(X, Y, solver=s, history=True).history for s in (saved, plain)))


def test_a_missing_value_is_named_after_mini_batches_too():
    with pytest.raises(lr.InputError, match="NaN"):
        lr.fit(np.r_[X[1:], [[0, np.nan, 0]]], Y, solver=lr.MiniBatch(SGD, 64, 3))


def test_resampling_refuses_a_callback():
    with pytest.raises(lr.InputError, match="follows one fit"):
        lr.bootstrap(X, Y, progress=print)
