"""Two processes on this machine, which talk over 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import logreg_jax as lr
from tests.support import COMMAND, ROOT, close, simulate
from tests.test_minibatch import descend


@pytest.fixture
def address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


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


@contextmanager
def started(*command):
    """Two processes, each with its rank as the last argument."""
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    running = [
        subprocess.Popen([*map(str, command), rank], cwd=ROOT, env=environment, **pipes)
        for rank in "01"
    ]
    try:
        yield running
    finally:
        for process in running:
            process.kill()


def finished(*command):
    with started(*command) as running:
        return [(*process.communicate(timeout=200), process.returncode) for process in running]


def fit_command(folder, address, *arguments):
    cluster = ["--processes", 2, "--coordinator", address, "--process-id"]
    return [*COMMAND, "fit", folder / "{process}.csv", *arguments, *cluster]


def same_fit(found, model):
    expected = model.to_dict()
    assert (found["status"], found["n_used"], found["infinite"]) == (
        model.status,
        model.n_used,
        model.infinite,
    )
    for key in ("coef", "se"):
        assert list(found[key]) == list(expected[key])
        ours, theirs = (np.array([*d[key].values()], float) for d in (found, expected))
        close(ours, theirs, 1e-8)  # an infinite one is None, and so NaN


def test_two_processes_equal_one(shares, address, tmp_path):
    command = fit_command(tmp_path, address, "y ~ scale(x) + g", "--cluster", "id", "--json")
    (output, errors, code), (_, _, other_code) = finished(*command)
    assert (code, other_code) == (0, 0), errors
    same_fit(json.loads(output), lr.fit(shares, "y ~ scale(x) + g", cluster="id"))


def test_a_config_starts_processes(shares, address, tmp_path):
    text = '[data]\nfile = "{process}.csv"\nformula = "y ~ x"\n'
    text += f'[distributed]\ncoordinator = "{address}"\nprocesses = 2'
    (tmp_path / "run.toml").write_text(text)
    results = finished(
        *COMMAND, "run", tmp_path / "run.toml", "--out", tmp_path / "out", "--process-id"
    )
    assert [code for _, _, code in results] == [0, 0], results
    same_fit(json.loads((tmp_path / "out/summaries/0.json").read_text()), lr.fit(shares, "y ~ x"))


def test_bad_input_in_one_process_stops_both(shares, address, tmp_path):
    shares[300:].drop(columns="x").to_csv(tmp_path / "1.csv")
    for _, errors, code in finished(*fit_command(tmp_path, address, "y ~ x")):
        assert code == 2
        assert "Unknown column 'x'" in errors


def test_one_process_fits_alone_and_then_both_pool(shares, address, tmp_path):
    script = """
import json, sys, jax, logreg_jax as lr
address, folder, rank = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
)
jax.devices()
models = []
if rank == "1":
    with lr.alone():
        models.append(lr.fit(f"{folder}/1.csv", "y ~ x"))
models.append(lr.fit(f"{folder}/{rank}.csv", "y ~ x"))
print(json.dumps([model.to_dict() for model in models]))
"""
    _, (output, errors, code) = finished(sys.executable, "-c", script, address, tmp_path)
    assert code == 0, errors
    alone, pooled = json.loads(output.splitlines()[-1])
    same_fit(alone, lr.fit(shares[300:], "y ~ x"))
    same_fit(pooled, lr.fit(shares, "y ~ x"))


@pytest.mark.parametrize(("rank", "number"), [(1, signal.SIGKILL), (0, signal.SIGTERM)])
def test_a_death_is_reported_at_once(rank, number, shares, address, tmp_path):
    pipe = tmp_path / f"{rank}.csv"
    pipe.unlink()
    os.mkfifo(pipe)
    # The pipe opens once its reader has joined the run.
    with started(*fit_command(tmp_path, address, "y ~ x")) as running, open(pipe, "w"):
        running[rank].send_signal(number)
        _, errors = running[1 - rank].communicate(timeout=30)
        assert running[rank].wait(30) == -number
    assert "Traceback" not in errors
    if rank == 0:  # without its coordinator, JAX itself ends a process and says why
        assert running[1].returncode != 0
    else:
        assert running[0].returncode == 2
        assert "logreg: Another process of this run has stopped" in errors


def test_mini_batches_take_a_share_from_each_process(address, tmp_path):
    script = """
import json, os, sys
os.environ["CUDA_VISIBLE_DEVICES"] = "4,5,6"
import jax, optax, scipy.sparse, logreg_jax as lr
from logreg_jax.runtime import processes
from tests.support import simulate
address, folder, rank = sys.argv[1:]
processes.start(address, 2, int(rank))
X, y = (part[:300] if rank == "0" else part[300:] for part in simulate(1000, 3))
plan = lr.MiniBatch(optax.sgd(0.3), 100, 2, checkpoint=f"{folder}/run.npz")
stop = (lambda record: record.step == 13) if rank == "1" else None
models = [
    lr.fit(X, y, solver=plan, progress=stop),
    lr.fit(X, y, solver=plan),
    lr.fit(scipy.sparse.csr_array(X), y, solver=lr.MiniBatch(plan.optimizer, 100, 2)),
    lr.fit(X, y, solver=lr.MiniBatch(optax.contrib.dpsgd(0.3, 1e9, 0, key=0), 100, 2)),
]
cards = jax.config.values["jax_cuda_visible_devices"]
print(json.dumps([cards, [model.coef.tolist() for model in models]]))
"""
    results, batches = finished(sys.executable, "-c", script, address, tmp_path), []
    for epoch in range(2):
        first = np.random.default_rng([0, epoch]).permutation(300)
        second = np.random.default_rng([0, epoch, 1]).permutation(700) + 300
        batches += [*np.c_[first.reshape(10, 30), second.reshape(10, 70)]]
    expected = [descend(*simulate(1000, 3), batches[:n], 0.3)[1:] for n in (13, 20, 20, 20)]
    for (output, errors, code), own in zip(results, ["0,2", "1"], strict=True):
        assert code == 0, errors
        cards, found = json.loads(output.splitlines()[-1])
        assert cards == own
        close(found, expected, 1e-10)
