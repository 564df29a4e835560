"""Work after the solve gives NumPy's answers on a device, and leaves X there."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import logreg_jax as lr
from logreg_jax.core import sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.fitting.conditioning import examine
from logreg_jax.fitting.covariance import sandwich
from logreg_jax.rows import opened, with_columns
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.solvers.lasso import working_set

N = 1000
rng = np.random.default_rng(0)
X = (rng.normal(size=(N, 3)) + np.array([0, 50, 0])).astype(np.float32)
y = (X[:, 0] + rng.logistic(size=N) > 0).astype(np.uint8)
three = (y + (rng.random(N) < 0.4)).astype(np.uint8)
weights = rng.uniform(0.5, 2, N) * (rng.random(N) > 0.1)
FAMILIES = [(Binary(), y), (Multinomial(3), three)]


def placed(values):
    mesh = Mesh(np.array(jax.devices()), ("rows",))
    return jax.device_put(values, NamedSharding(mesh, PartitionSpec("rows")))


@pytest.fixture(autouse=True)
def x_stays_on_the_device(monkeypatch):
    monkeypatch.setenv("LOGREG_MACHINE", "accelerator")
    kind, take = type(placed(X)), jax.numpy.take

    def guarded(name):
        original = getattr(kind, name)

        def method(array, *args, **keywords):
            columns = name == "__getitem__" and type(args[0]) is tuple and args[0][0] == slice(None)
            assert columns or (array.shape, array.dtype) != (X.shape, X.dtype), f"{name} of X"
            return original(array, *args, **keywords)

        return method

    def few(array, index, **keywords):
        assert len(index) <= 32
        assert len(array.devices()) == 1
        return take(array, index, **keywords)

    for name in ("__getitem__", "__array__"):
        monkeypatch.setattr(kind, name, guarded(name))
    monkeypatch.setattr(jax.numpy, "take", few)


@pytest.mark.parametrize("labels", [y, three], ids=["binary", "multinomial"])
def test_predictions_and_scores(labels):
    model = lr.fit(X, labels, multinomial=labels is three, engine="numpy")
    assert_allclose(model.predict_proba(placed(X)), model.predict_proba(X), rtol=1e-12)
    assert_array_equal(model.predict(placed(X)), model.predict(X))
    ours, theirs = (lr.evaluate(model, data, labels).log_loss for data in (placed(X), X))
    assert_allclose(ours, theirs, rtol=1e-12)


def test_intervals_and_faults_in_new_rows():
    model, new = lr.fit(X, y, engine="numpy"), X.copy()
    new[::7, 1] = np.nan
    assert_allclose(model.predict_interval(placed(new)), model.predict_interval(new), rtol=1e-11)
    new[901, 2] = -np.inf
    with pytest.raises(lr.InputError, match="row 901, column 2"):
        model.log_odds(placed(new))


@pytest.mark.filterwarnings("ignore")
def test_aliased_and_separated_models():
    aliased, new = X.copy(), X.copy()
    aliased[:, 2], new[::2, 2] = 2 * X[:, 0], 2 * X[::2, 0]
    model, theirs = lr.fit(placed(aliased), y), lr.fit(aliased, y, engine="numpy")
    assert_allclose(model.dependences.slack, theirs.dependences.slack, rtol=1e-6)
    z = model.log_odds(placed(new), unseen="empty")
    assert_array_equal(np.isnan(z), np.arange(N) % 2 == 1)
    assert_allclose(z, theirs.log_odds(new, unseen="empty"), atol=1e-6)
    separated = lr.fit(X, X[:, 0] > 0, engine="numpy")
    assert_array_equal(separated.predict_proba(placed(X)), X[:, 0] > 0)


@pytest.mark.parametrize(("family", "labels"), FAMILIES)
def test_cluster_scores_and_the_working_set(family, labels):
    index = np.delete(np.arange(4 * family.outputs), -2)
    theta, cluster = np.zeros(4 * family.outputs), np.arange(N) * 7 % 300
    theta[index] = np.linspace(-0.5, 0.5, len(index))
    answers = []
    for data, engine in ((X, "numpy"), (placed(X), "auto")):
        with opened(data, PerRow(labels, weights), engine=engine) as rows:
            rows.machine = replace(rows.machine, block_entries=512)  # three passes over clusters
            meat = sandwich(rows, family, theta, np.eye(len(theta)), "CR0", None, cluster)
            hessian = working_set.WorkingHessian(rows, family)
            answers.append([meat, *hessian._subset(index, theta, np.float64)])
    for theirs, ours in zip(*answers, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


def test_a_column_that_nearly_repeats_another():
    close = np.column_stack([X[:, :2], X[:, 0] + np.float32(1e-5) * X[:, 2]])
    found = []
    for data, engine in ((close, "numpy"), (placed(close), "auto")):
        with opened(data, PerRow(y, weights), engine=engine) as rows:
            found.append(examine(rows, np.ones(4, bool)))
    assert found[1].replaced.tolist() == found[0].replaced.tolist() == [False, False, False, True]
    assert_allclose(found[1].basis, found[0].basis, atol=1e-10)


def test_cross_validated_lasso(monkeypatch):
    monkeypatch.setattr(working_set, "MOST_FOR_WHOLE_HESSIAN", 0)
    keywords = {"l1": [200.0, 30.0, 1.0], "folds": 3, "weights": weights}
    theirs = lr.cross_validate(X, y, engine="numpy", **keywords)
    ours = lr.cross_validate(placed(X), y, **keywords)
    assert_allclose(ours.scores, theirs.scores, rtol=1e-5)


def test_a_few_rows_or_columns():
    index = np.array([999, 0, 500, 0, 251])
    assert_array_equal(dense_rows(placed(X), index), X[index])
    assert_array_equal(dense_rows(placed(X), slice(240, 260)), X[240:260])
    with opened(placed(X), PerRow(y), np.zeros(3)) as rows:
        narrow = with_columns(rows, np.array([2]))
        assert narrow._X.addressable_shards[0].data.shape == (N // jax.device_count(), 1)
        assert_allclose(narrow.sum(sums.column_sums), [N, X[:, 2].sum(dtype=float)])


@pytest.mark.skipif("JAX_NUM_CPU_DEVICES" in os.environ, reason="this run has its devices")
def test_on_four_devices():
    chosen = "not multinomial and not family1 and not aliased"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen]
    settings = {**os.environ, "JAX_NUM_CPU_DEVICES": "4"}
    run = subprocess.run([*command, Path(__file__)], env=settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
