"""Accelerators by their lowered code; their plan, and several devices, on the CPU."""

import json
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import logreg_jax as lr
from logreg_jax.core import factors, sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.core.penalties import Penalty
from logreg_jax.rows import Rows, opening, strips
from logreg_jax.rows.batches import Batches
from logreg_jax.rows.piece import Piece, sum_compiled
from logreg_jax.runtime import machine
from logreg_jax.runtime.machine import Tiling
from logreg_jax.solvers import minimise
from logreg_jax.solvers.first_order import Optax
from logreg_jax.solvers.metrics import Diagonal, Kronecker, Matrix
from logreg_jax.solvers.minibatch.steps import train_on
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import NEWTON, PLAIN_LBFGS, QuasiNewton
from logreg_jax.solvers.state import initial_state
from logreg_jax.solvers.traced.loop import loop_compiled
from tests.support import close, python, remaining_step, simulate

PLANS = {
    "auto": (QuasiNewton(), Matrix, Binary()),
    "auto, wide": (QuasiNewton(), Diagonal, Binary()),
    "auto, classes": (QuasiNewton(), Kronecker, Multinomial(3)),
    "newton": (NEWTON, Matrix, Multinomial(3)),
    "lbfgs": (PLAIN_LBFGS, Matrix, Binary()),
    "gd": (lr.GradientDescent(0.1), Matrix, Binary()),
    "adam": (Optax(optax.adam(0.1)), Matrix, Binary()),
    "optax.lbfgs": (Optax(optax.lbfgs()), Matrix, Binary()),
}


def assert_precise(traced, platform):
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST, HIGHEST" in line for line in products)
    assert platform == "cuda" or not re.search(r"[<x]f64>", text)
    return text


@pytest.mark.parametrize(("platform", "dtype"), [("cuda", np.float64), ("tpu", np.float32)])
@pytest.mark.parametrize("plan", PLANS)
def test_solvers_lower_with_full_precision(plan, platform, dtype):
    solver, form, family = PLANS[plan]
    size, centre = 5 * family.outputs, np.zeros(4, dtype)
    X, y, theta = np.zeros((4096, 4), np.float32), np.zeros(4096, np.uint8), np.zeros(size, dtype)
    with jax.enable_x64(dtype == np.float64):
        rows = Piece(
            X,
            PerRow(y),
            centre,
            np.int32(4000),
            np.int32(0),
            tiling=Tiling(256, 256, 4, 1 << 22),
        )
        objective = Objective(family, centre, 4000.0, theta == 0, Penalty(theta))
        problem = Problem(rows, objective, form)
        state = initial_state(solver, problem, theta, 1e-4, 9)
        text = assert_precise(
            loop_compiled.trace(solver, problem, state, None, 9),
            platform,
        )
        assert "4096x4xf64" not in text  # X is widened a block at a time
        assert_precise(
            sum_compiled.trace(rows, sums.second_order, (family, theta), np.int32(1)), platform
        )
        if isinstance(solver, Optax):
            stacks, present = (X.reshape(16, 256, 4), PerRow(y.reshape(16, 256))), y == 0
            scale = np.ones(16, dtype)
            batches = Batches(*stacks, None, present.reshape(16, 256), centre, scale, 256)
            assert_precise(train_on.trace(solver, objective, state.inner, batches, 16), platform)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_solve_and_its_derivative_lower_with_full_precision(platform):
    gradient = jax.jit(jax.grad(lambda X: lr.solve(X, jnp.ones(9), l2=1.0).params.coef.sum()))
    assert_precise(gradient.trace(jnp.ones((9, 2))), platform)


def test_four_devices_equal_one():
    script = """
import json, jax, numpy as np, logreg_jax as lr
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tests.support import simulate
X, y = simulate(5004, 3)
X = X.astype("float32")
mesh = Mesh(np.array(jax.devices()), ("any",))
sharded = jax.device_put(X, NamedSharding(mesh, PartitionSpec("any")))
models = [lr.fit(X[:-1], y[:-1], covariance="HC3"), lr.fit(sharded, y)]
models.append(lr.fit(X[:10], y[:10], l2=1))
explicit = jax.make_mesh((4,), ("any",))
sharded = jax.device_put(X, NamedSharding(explicit, PartitionSpec("any")))
models.append(lr.fit(sharded, y))
with jax.set_mesh(explicit):
    models += [lr.fit(sharded, y), lr.fit(X, y)]
    assert np.allclose(models[1].predict_proba(sharded), models[1].predict_proba(X), 1e-14, 0)
print(json.dumps([model.to_dict() for model in models]))
"""
    found = json.loads(python(script, JAX_NUM_CPU_DEVICES="4"))
    X, y = simulate(5004, 3)
    X = X.astype("float32")
    for ours, single in zip(
        found,
        [
            lr.fit(X[:-1], y[:-1], covariance="HC3"),
            lr.fit(X, y),
            lr.fit(X[:10], y[:10], l2=1),
            *[lr.fit(X, y)] * 3,
        ],
        strict=True,
    ):
        assert ours["method"]["device"] == "4 × cpu"
        same_fit(ours, single)


def same_fit(found, model):
    expected = model.to_dict()
    assert (found["status"], found["n_used"], found["infinite"]) == (
        model.status,
        model.n_used,
        model.infinite,
    )
    for key in ("coef", "se") if expected["se"] else ("coef",):
        assert list(found[key]) == list(expected[key])
        close(list(found[key].values()), list(expected[key].values()), 1e-9)


def test_the_gpu_benchmark_runs_in_its_small_mode():
    output = python(
        "import sys; from benchmarks.gpu import main; sys.argv[1:] = ['--small']; main()"
    )
    assert output.count("logreg_jax") >= 3
    assert "answers agree" in output


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("LOGREG_MACHINE", "accelerator")


@pytest.mark.parametrize("streamed", [False, True], ids=["resident", "streamed"])
@pytest.mark.parametrize("n", [20_000, 1_100_000], ids=["one run", "sampled"])
def test_the_accelerators_plan_reaches_the_optimum(n, streamed, accelerator, monkeypatch):
    X, y = simulate(n, 20)
    sources, strides, local_sum = set(), set(), Rows.sum

    def spy(rows, *args, stride=1):
        sources.add(type(rows).__name__)
        return local_sum(rows, *args, stride=stride)

    monkeypatch.setattr(Rows, "sum", spy)
    monkeypatch.setattr(minimise, "_solve_sample", spy_on(minimise._solve_sample, strides))
    slow = replace(machine.ACCELERATOR, block_rows=1 << 15, entry_nanoseconds=0.3)
    monkeypatch.setattr(machine, "ACCELERATOR", slow)
    if streamed:
        monkeypatch.setattr(opening, "free_bytes", lambda device: 1e5)
    model = lr.fit(X, y)
    assert sources == {"HostRows" if streamed else "DeviceRows"}
    assert model.status == "converged"
    assert strides or n < 1e6
    assert remaining_step(model, X, y) < 1e-6
    p, A = model.predict_proba(X), np.c_[np.ones(n), X]
    close(model.se, np.sqrt(np.linalg.inv(A.T * (p * (1 - p)) @ A).diagonal()[1:]), 1e-5)


def spy_on(solve_sample, strides):
    def spy(solver, problem, theta, plan, observe):
        strides.add(plan.stride)
        return solve_sample(solver, problem, theta, plan, observe)

    return spy


def test_float32_precision_centres_a_float64_device_array_before_rounding(accelerator, x64):
    X, y = simulate(500, 3)
    model = lr.fit(jnp.asarray(X + np.array([1.7e9, 0, 0])), y, precision="float32")
    close(model.coef, lr.fit(X, y).coef, 1e-4)


def test_a_machine_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setenv("LOGREG_MACHINE", "acelerator")
    with pytest.raises(lr.InputError, match="Did you mean 'accelerator'"):
        lr.fit(*simulate(50, 3))


def test_rows_go_up_in_parts_and_stream_through_every_device():
    script = """
import jax, numpy as np, logreg_jax as lr
from dataclasses import replace
from logreg_jax.core import factors, sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.rows import device, host, opened, opening
from logreg_jax.runtime import machine
machine.ACCELERATOR = replace(machine.ACCELERATOR, block_rows=256)
device.UPLOAD_ENTRIES, copied, used = 1000, [], []
X, labels = np.random.default_rng(0).normal(size=(9001, 3)), PerRow(np.zeros(9001, np.uint8))
def total(rows, stride=1):
    return rows.sum(sums.column_sums, stride=stride)
copy = device.padded_rows
device.padded_rows = lambda part, *args: copied.append(len(part)) or copy(part, *args)
with opened(X, labels, np.zeros(3)) as rows:
    assert np.allclose(total(rows), [9001, *X.sum(axis=0)]) and max(copied) == 256
    sample = total(rows, 4)
    assert np.allclose(sample[1:], X[np.arange(9001) // 256 % 4 == 2].sum(axis=0))
run, opening.free_bytes = host.sum_on_thread, lambda device: 1e3
host.sum_on_thread = lambda piece, *args: used.append(piece.X.device) or run(piece, *args)
with opened(X, labels, np.zeros(3)) as rows:
    assert np.allclose(total(rows, 4), sample) and len(used) == 9 and len(set(used)) == 4
    assert np.allclose(total(rows), [9001, *X.sum(axis=0)])
used.clear()
with jax.default_device(jax.devices()[2]), opened(X, labels) as rows:
    total(rows)
print({device.id for device in used})
"""
    assert python(script, JAX_NUM_CPU_DEVICES="4", LOGREG_MACHINE="accelerator").strip() == "{2}"


def test_a_compiled_loop_leaves_float32_curvature_when_it_cannot_resolve(accelerator):
    X, y = simulate(9000, 3)
    X[:, 2] = X[:, 1] + 1e-4 * X[:, 2]
    with opening.opened(X, PerRow(y)) as rows:
        theta = np.zeros(4)
        objective = Objective(Binary(), rows.centre, 9000.0, theta == 0, Penalty(theta))
        exact = Problem(rows, objective).metric(theta, 0)
        rough = Problem(rows.compiled, objective, rough_curvature=True)
        found = jax.jit(Problem.metric)(rough, theta, 0)
        close(np.asarray(found.inflation), exact.inflation, 1e-4)


def test_the_accelerators_factorisation_inverts(x64):
    unit = np.corrcoef(np.random.default_rng(0).normal(size=(8, 30)))
    root = factors._by_cholesky(jnp.asarray(unit), jnp.asarray(1e-15))[0]
    close(root.T @ root, np.linalg.inv(unit), 1e-9)


@pytest.mark.parametrize("n", [960, 1001])
def test_solve_in_strips_equals_solve_at_once(n, accelerator, monkeypatch, x64):
    X, y = simulate(n, 3)
    expected = lr.fit(X, y, l2=2.0, engine="numpy")
    nearby = lr.fit(X, y, l2=2.0001, engine="numpy", tol=1e-9)
    monkeypatch.setattr(strips, "MOST_ENTRIES", 500)
    coef, slope = jax.jvp(lambda l2: lr.solve(X, y, l2=l2).params.coef, (2.0,), (1.0,))
    close(coef, expected.coef, 1e-6)
    close(slope, (nearby.coef - expected.coef) / 1e-4, 1e-2)
    assert lr.solve(X, X[:, 0] > 0).status == "separated"
