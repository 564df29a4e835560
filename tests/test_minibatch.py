import shutil

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.special import expit

import logreg_jax as lr
from logreg_jax.rows import shuffling
from logreg_jax.solvers.minibatch import checkpoint
from tests.support import ROOT, close, python, simulate, simulate_classes

X, Y = simulate(1000, 3)
ADAM = optax.adam(optax.cosine_decay_schedule(0.05, 200))


def train(**options):
    return lr.fit(
        X, Y, l2=2, solver=lr.MiniBatch(ADAM, **{"batch_size": 64, "epochs": 4} | options)
    )


def test_sgd_is_the_numpy_loop_with_the_penalty_of_the_whole_data():
    model = lr.fit(
        X, Y, l2=50, solver=lr.MiniBatch(optax.sgd(0.3), batch_size=300, epochs=2, seed=5)
    )
    A, theta = np.c_[np.ones(1000), X], np.zeros(4)
    for epoch in range(2):
        for batch in np.split(np.random.default_rng([5, epoch]).permutation(1000), [300, 600, 900]):
            theta -= 0.3 * (
                A[batch].T @ (expit(A[batch] @ theta) - Y[batch]) / len(batch)
                + np.r_[0, theta[1:]] * 50 / 1000
            )
    close([model.intercept, *model.coef], theta, 1e-12)
    assert (model.status, model.method.steps) == ("max_steps", 8)


@pytest.mark.parametrize("classes", [2, 3])
def test_sparse_rows_train_as_dense_ones(classes):
    X, y = simulate_classes(500, 3, classes)
    X = X * (abs(X) > 1) + [0, 0, 1000]  # the last column gets a centre
    options = {"l2": 1, "multinomial": classes > 2, "solver": lr.MiniBatch(optax.sgd(1e-6), 64, 2)}
    sparse, dense = (lr.fit(rows, y, **options) for rows in (scipy.sparse.csr_array(X), X))
    np.testing.assert_allclose(sparse.coef, dense.coef, rtol=1e-8)


def test_runs_follow_their_seed():
    np.testing.assert_array_equal(train(seed=1).coef, train(seed=1).coef)
    assert (train(seed=1).coef != train(seed=2).coef).all()


def test_weights_and_classes_approach_the_exact_fit():
    X, y = simulate_classes(1000, 3, 3)
    options = {"weights": np.arange(1000) % 5, "multinomial": True, "l2": 1}
    plan = lr.MiniBatch(
        lambda steps: optax.adam(optax.cosine_decay_schedule(0.05, steps)),
        batch_size=100,
        epochs=40,
    )
    close(
        lr.fit(X, y, solver=plan, **options).predict_proba(X),
        lr.fit(X, y, **options).predict_proba(X),
        0.02,
    )


def test_early_stopping_returns_the_best_epoch():
    model = train(epochs=50, validation=(X, 1 - Y), patience=2)
    assert (model.status, model.method.steps) == ("early_stopped", 3 * 16)
    np.testing.assert_array_equal(model.coef, train(epochs=1).coef)


@pytest.mark.parametrize("saves_before_the_kill", [0, 3, 9, 10])
def test_a_killed_run_resumes_to_the_same_parameters(saves_before_the_kill, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "STACK_ENTRIES", 1024)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    saves, savez, path = iter(range(saves_before_the_kill)), np.savez, tmp_path / "run.npz"

    def dies_in_mid_write(file, *arrays, **named):
        if next(saves, None) is None:
            file.write(b"half")
            raise KeyboardInterrupt
        savez(file, *arrays, **named)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "savez", dies_in_mid_write)
        train(checkpoint=path)
    np.testing.assert_array_equal(train(checkpoint=path).coef, train().coef)
    assert list(tmp_path.iterdir()) == [path]


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.npz"
    train(checkpoint=path)
    content = path.read_bytes()
    for y, optimizer, seed in [(Y, ADAM, 1), (1 - Y, ADAM, 0), (Y, optax.adam(0.3), 0)]:
        with pytest.raises(ValueError, match="not a checkpoint of this run"):
            lr.fit(X, y, l2=2, solver=lr.MiniBatch(optimizer, 64, 4, seed, checkpoint=path))
    assert path.read_bytes() == content


def test_rows_of_weight_zero_are_in_no_batch():
    kept, plan = np.arange(1000) % 2 == 0, lr.MiniBatch(optax.sgd(0.3), 100, 1)
    weighted, dropped = (
        lr.fit(X, Y, weights=kept, solver=plan),
        lr.fit(X[kept], Y[kept], solver=plan),
    )
    assert weighted.method.steps == 5
    close(weighted.coef, dropped.coef, 1e-12)


@pytest.mark.parametrize("limit", [0, 5, 16, 22])
def test_max_steps_ends_a_run_that_can_then_go_on(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "STACK_ENTRIES", 1024)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    plan = lr.MiniBatch(optax.sgd(0.3), 64, 4, checkpoint=tmp_path / "run.npz")
    model = lr.fit(X, Y, solver=plan, max_steps=limit)
    assert (model.status, model.method.steps) == ("max_steps", limit)
    orders = [np.random.default_rng([0, epoch]).permutation(1000) for epoch in range(4)]
    batches = [batch for order in orders for batch in np.split(order, range(64, 1000, 64))]
    A, thetas = np.c_[np.ones(1000), X], [np.zeros(4)]
    for batch in batches:
        residuals = expit(A[batch] @ thetas[-1]) - Y[batch]
        thetas.append(thetas[-1] - 0.3 * A[batch].T @ residuals / len(batch))
    close(model.coef, thetas[limit][1:], 1e-11)
    close(lr.fit(X, Y, solver=plan).coef, thetas[-1][1:], 1e-11)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, jnp.asarray])
def test_a_timestamp_trains_like_any_column(container, precision, x64):
    plan = lr.MiniBatch(ADAM, 64, 12)
    model = lr.fit(container(X + np.r_[0, 1.7e9, 0]), Y, solver=plan, precision=precision)
    assert model.status == "max_steps"
    close(model.coef, lr.fit(X, Y).coef, 0, absolute=0.02)


@pytest.mark.parametrize(
    "optimizer",
    [optax.noisy_sgd(0.1, key=3), optax.adam(0.05, mu_dtype=jnp.bfloat16)],
    ids=["random key", "bfloat16"],
)
def test_any_optimiser_state_resumes_exactly(optimizer, tmp_path):
    def coef(epochs, path=None):
        return lr.fit(X, Y, solver=lr.MiniBatch(optimizer, 64, epochs, checkpoint=path)).coef

    coef(2, tmp_path / "run.npz")
    np.testing.assert_array_equal(coef(4, tmp_path / "run.npz"), coef(4))


def test_a_checkpoint_of_format_1_ends_as_its_release_would_have(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/checkpoint_v1.npz", tmp_path)
    for epochs in (3, 4):
        plan = lr.MiniBatch(optax.adam(1e-6), 64, epochs, checkpoint=path)
        model = lr.fit(X + np.r_[0, 0, 5000], Y, l2=2, weights=np.arange(1000) % 3, solver=plan)
    close(model.coef, [5.610406376567658e-05, 5.81749391777643e-05, -2.507216404443392e-05])


def test_explicit_meshes_give_the_unsharded_answer():
    python(
        """
import jax, optax, logreg_jax as lr
from tests.support import close, simulate
X, y = simulate(200, 3)
X, plan, mesh = X.astype("f4"), lr.MiniBatch(optax.sgd(0.3), 64, 2), jax.make_mesh((4,), ("d",))
expected = lr.fit(X, y, solver=plan).coef
sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P("d")))
close(lr.fit(sharded, y, solver=plan).coef, expected, 1e-5)
with jax.set_mesh(mesh):
    for rows in (X, sharded):
        close(lr.fit(rows, y, solver=plan).coef, expected, 1e-5)
""",
        JAX_NUM_CPU_DEVICES="4",
    )
