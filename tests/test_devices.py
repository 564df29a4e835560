"""Accelerators by their lowered code; several devices and processes on the CPU."""

import json
import os
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import logreg_jax as lr
from logreg_jax.core import sums
from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.rows.piece import Piece, Tiling, sum_compiled
from logreg_jax.rows.shuffling import Batches
from logreg_jax.solvers import drivers
from logreg_jax.solvers.first_order import Optax
from logreg_jax.solvers.metrics import Diagonal, Kronecker, Matrix
from logreg_jax.solvers.minibatch import train_on
from logreg_jax.solvers.minimise import NEWTON, PLAIN_LBFGS
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import QuasiNewton
from logreg_jax.solvers.state import initial_state
from tests.support import ROOT, close, python, simulate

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
        piece = Piece(
            X,
            (y, None, None, None),
            centre,
            np.int32(4000),
            np.int32(0),
            tiling=Tiling(256, 256, 4),
        )
        objective = Objective(family, centre, 4000.0, theta == 0, theta)
        state = initial_state(
            solver, objective, theta, form.empty(size, family.outputs, theta.dtype), 1e-4, 9
        )
        text = assert_precise(
            drivers.loop_compiled.trace(solver, Problem(piece, objective, form), state, None, 9),
            platform,
        )
        assert "4096x4xf64" not in text  # X is widened a block at a time
        assert_precise(
            sum_compiled.trace(piece, sums.second_order, (family, theta), np.int32(1)), platform
        )
        if isinstance(solver, Optax):
            batches = Batches(X.reshape(16, 256, 4), y.reshape(16, 256), None, None)
            assert_precise(
                train_on.trace(solver, objective, state.inner, batches, 4000, 1.0), platform
            )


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
print(json.dumps([model.to_dict() for model in models]))
"""
    found = json.loads(python(script, JAX_NUM_CPU_DEVICES="4"))
    X, y = simulate(5004, 3)
    X = X.astype("float32")
    for ours, single in zip(
        found,
        [lr.fit(X[:-1], y[:-1], covariance="HC3"), lr.fit(X, y), lr.fit(X[:10], y[:10], l2=1)],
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


def two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    arguments = [
        str(argument(address) if callable(argument) else argument) for argument in arguments
    ]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    running = [
        subprocess.Popen(
            [sys.executable, "-m", "logreg_jax", *arguments, "--process-id", str(rank)],
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=ROOT, env=environment,
        )
        for rank in range(2)
    ]  # fmt: skip
    try:
        return [(*process.communicate(timeout=120), process.returncode) for process in running]
    finally:
        for process in running:
            process.kill()


@pytest.fixture
def shares(tmp_path):
    """Unequal files, with a level that only one has, and that separates its rows."""
    X, y = simulate(1000, 1)
    table = pd.DataFrame(
        {
            "x": X[:, 0],
            "g": np.repeat(["m", "z", "m", "a", "q"], [100, 100, 400, 395, 5]),
            "id": np.arange(1000) % 37,
            "y": y,
        }
    )
    table.loc[995:, "y"] = 1
    table[:300].to_csv(tmp_path / "0.csv", index=False)
    table[300:].to_csv(tmp_path / "1.csv", index=False)
    return table


def test_two_processes_equal_one(shares, tmp_path):
    fit = (
        "fit",
        tmp_path / "{process}.csv",
        "y ~ scale(x) + g",
        "--cluster",
        "id",
        "--json",
        "--processes",
        2,
        "--coordinator",
    )
    (output, errors, code), (_, _, other_code) = two_processes(*fit, lambda address: address)
    assert (code, other_code) == (0, 0), errors
    same_fit(json.loads(output), lr.fit(shares, "y ~ scale(x) + g", cluster="id"))


def test_a_config_starts_processes(shares, tmp_path):
    def config(address):
        text = '[data]\nfile = "{process}.csv"\nformula = "y ~ x"\n'
        text += f'[distributed]\ncoordinator = "{address}"\nprocesses = 2'
        (tmp_path / "run.toml").write_text(text)
        return tmp_path / "run.toml"

    results = two_processes("run", config, "--out", tmp_path / "out")
    assert [code for _, _, code in results] == [0, 0], results
    same_fit(json.loads((tmp_path / "out/summaries/0.json").read_text()), lr.fit(shares, "y ~ x"))


def test_bad_input_in_one_process_stops_both(shares, tmp_path):
    shares[300:].drop(columns="x").to_csv(tmp_path / "1.csv")
    for _, errors, code in two_processes(
        "fit",
        tmp_path / "{process}.csv",
        "y ~ x",
        "--processes",
        2,
        "--coordinator",
        lambda address: address,
    ):
        assert code == 2
        assert "Unknown column 'x'" in errors


def test_the_gpu_benchmark_runs_in_its_small_mode():
    output = python(
        "import sys; from benchmarks.gpu import main; sys.argv[1:] = ['--small']; main()"
    )
    assert output.count("logreg_jax") >= 3
    assert "answers agree" in output
