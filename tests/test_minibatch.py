import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.special import expit

import logreg_jax as lr
from logreg_jax.rows import orders, shuffling
from logreg_jax.solvers.minibatch import checkpoint, training
from tests.support import ROOT, close, python, simulate, simulate_classes

X, Y = simulate(1000, 3)
ADAM = optax.adam(optax.cosine_decay_schedule(0.05, 200))


def train(**options):
    return lr.fit(
        X, Y, l2=2, solver=lr.MiniBatch(ADAM, **{"batch_size": 64, "epochs": 4} | options)
    )


def descend(X, y, batches, rate):
    A, theta = np.c_[np.ones(len(X)), X], np.zeros(X.shape[1] + 1)
    for batch in batches:
        theta -= rate * A[batch].T @ (expit(A[batch] @ theta) - y[batch]) / len(y[batch])
    return theta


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
    monkeypatch.setattr(shuffling, "RESIDENT_STACK_BATCHES", 4)
    monkeypatch.setattr(shuffling, "STREAMED_STACK_ENTRIES", 1024)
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
    dealt = [np.random.default_rng([0, epoch]).permutation(1000) for epoch in range(4)]
    batches = [batch for order in dealt for batch in np.split(order, range(64, 1000, 64))]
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


def test_sharded_rows_are_shuffled_where_they_lie():
    python(
        """
import jax, numpy as np, optax, logreg_jax as lr
from logreg_jax.solvers.minibatch import training
from tests.support import close, simulate
from tests.test_minibatch import descend
X, y = simulate(200, 3)
X, plan, mesh = X.astype("f4"), lr.MiniBatch(optax.sgd(0.3), 64, 2), jax.make_mesh((4,), ("d",))
sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P("d")))
for rows in (X, sharded):
    expected = lr.fit(rows, y, solver=plan).coef
    with jax.set_mesh(mesh):
        close(lr.fit(rows, y, solver=plan).coef, expected, 1e-5)

# Each device shuffles its own 50 rows, and gives 16 to a batch.
seeds = [[[0, epoch, device] for device in range(4)] for epoch in range(2)]
own = [np.array([np.random.default_rng(s).permutation(50) + 50 * s[2] for s in e]) for e in seeds]
batches = [part.ravel() for order in own for part in np.split(order, [16, 32, 48], axis=1)]
close(expected, descend(X, y, batches, 0.3)[1:], 1e-5)

programs, train_on = [], training.train_on
def spy(*args):
    programs.append(train_on.trace(*args).lower().compile().as_text())
    return train_on(*args)
training.train_on = spy
weights = np.arange(200) >= 70  # the first device has nothing to give
whole = lr.fit(sharded, y, weights=weights, solver=lr.MiniBatch(optax.sgd(0.3), 200, 1))
close(whole.coef, descend(X, y, [weights], 0.3)[1:], 1e-5)
assert "all-gather" not in programs[0] and "all-reduce" in programs[0]
""",
        JAX_NUM_CPU_DEVICES="4",
    )


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_dpsgd_is_the_plain_optax_loop(container, x64, tmp_path):
    optimizer = optax.contrib.dpsgd(0.3, 0.5, 1.1, key=7, momentum=0.5)
    plan = lr.MiniBatch(optimizer, 300, 2, checkpoint=tmp_path / "run.npz")
    model = lr.fit(container(X), Y, l2=20, solver=plan)

    def cost(params, x, y):
        loss = optax.sigmoid_binary_cross_entropy(x @ params.coef + params.intercept, y)
        return loss + 10 * params.coef @ params.coef / 1000

    params = lr.Params(jnp.zeros(3), jnp.zeros(()))
    state, each = optimizer.init(params), jax.jit(jax.vmap(jax.grad(cost), (None, 0, 0)))
    for epoch in range(2):
        for batch in np.split(np.random.default_rng([0, epoch]).permutation(1000), [300, 600, 900]):
            updates, state = jax.jit(optimizer.update)(
                each(params, X[batch], 1.0 * Y[batch]), state
            )
            params = optax.apply_updates(params, updates)
    close([model.intercept, *model.coef], [params.intercept, *params.coef], 1e-9)


def test_rows_on_an_accelerator_train_alike_in_a_loop_of_fixed_length(monkeypatch):
    monkeypatch.setattr(shuffling, "FEWEST_FOR_RUNS", 0)  # so that several devices keep them too
    expected, programs, train_on = train(epochs=1).coef, [], training.train_on

    def spy(*args):
        assert args[3].index is not None
        programs.append(str(train_on.trace(*args).jaxpr))
        return train_on(*args)

    monkeypatch.setenv("LOGREG_MACHINE", "accelerator")
    monkeypatch.setattr(training, "train_on", spy)
    close(train(epochs=1).coef, expected, 1e-10)
    (program,) = programs
    assert "while[" not in program
    assert "cond[" not in program


@pytest.mark.parametrize("order", [(4, 16, False), (7, 5, True), (16, 64, False)])
@pytest.mark.parametrize("n", [1, 63, 1024, 5001])
def test_runs_deal_each_row_once(order, n):
    np.testing.assert_array_equal(np.sort(orders.Order(*order).draw(n, [n])), np.arange(n))


@pytest.mark.parametrize("on_disk", [False, True])
def test_rows_sorted_by_label_train_well_in_runs(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr("logreg_jax.rows.opening.free_bytes", lambda device: 0)  # stay on the host
    monkeypatch.setattr(orders, "FEWEST_FOR_RUNS", 0)
    monkeypatch.setattr(orders, "BUFFER_BYTES", 24 * 8 * 256)  # 256 runs of 8 rows
    X, y = simulate(20_480, 3)
    X, y, taken, values = X[np.argsort(y)], np.sort(y), [], shuffling.Shuffler._values
    monkeypatch.setattr(shuffling.Shuffler, "_values", lambda s, i: taken.append(i) or values(s, i))
    np.save(tmp_path / "X.npy", X)
    rows = np.load(tmp_path / "X.npy", mmap_mode="r" if on_disk else None)
    model = lr.fit(rows, y, solver=lr.MiniBatch(ADAM, 512, 5))
    assert model.cost - lr.fit(X, y).cost < 1e-4
    assert (np.diff(np.sort(taken[0].ravel()[:2048])) > 1).sum() <= 256


def test_dpsgd_without_clipping_or_noise_is_sgd_for_weighted_classes():
    X, y = simulate_classes(500, 3, 3)
    options = {"weights": np.arange(500) % 3, "multinomial": True, "l2": 1}
    private, plain = (
        lr.fit(X, y, solver=lr.MiniBatch(optimizer, 64, 2), **options).coef
        for optimizer in (optax.contrib.dpsgd(0.3, 1e9, 0, key=0), optax.sgd(0.3))
    )
    close(private, plain, 1e-10)


def test_rows_streamed_to_an_accelerator_train_alike(monkeypatch):
    expected = train(epochs=1).coef
    monkeypatch.setenv("LOGREG_MACHINE", "accelerator")
    monkeypatch.setattr("logreg_jax.rows.opening.free_bytes", lambda device: 0)
    close(train(epochs=1).coef, expected, 1e-10)
