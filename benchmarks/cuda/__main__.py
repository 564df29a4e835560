"""The check that `make check-cuda` runs, for as many cards as there are CPU devices."""

import sys
import time
import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import logreg_jax as lr
from benchmarks.cuda.reading import Array, Program
from benchmarks.cuda.recording import (
    FEW_ROWS,
    FULL_ROWS,
    at_full_size,
    programs_of,
    record_from_now,
)
from logreg_jax.core import sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.rows import opened

CARDS, MOST_TRAFFIC, MOST_SECONDS = jax.device_count(), 2.2, 100
random = np.random.default_rng(0)
values = random.normal(size=(FEW_ROWS, 256)).astype(np.float32)
by_row = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
X, narrow = jax.device_put(values, by_row), jax.device_put(values[:, :64], by_row)
y, classes = (values[:, 0] > random.logistic(size=FEW_ROWS)).astype(int), np.arange(FEW_ROWS)


def gradient(family):
    with opened(X, PerRow(y.astype(np.uint8))) as rows:
        rows.sum(sums.loss_and_gradient, family, np.zeros(257 * family.outputs))


def solve_under_jit(X, y):
    return lr.solve(X, y, l2=1.0).params


JOBS = {
    "gradient": lambda: gradient(Binary()),
    "gradient-10-classes": lambda: gradient(Multinomial(10)),
    "fit": lambda: lr.fit(X, y),
    "descent": lambda: lr.fit(X, y, solver=lr.GradientDescent(0.1), max_steps=2, l2=1.0),
    "adam": lambda: lr.fit(X, y, solver=lr.MiniBatch(optax.adam(0.01), 256, epochs=1), l2=1.0),
    "10-classes": lambda: lr.fit(X, classes % 10, multinomial=True, l2=100.0),
    "40-class-hessian": lambda: lr.fit(
        narrow, classes % 40, multinomial=True, l2=1.0, solver="newton", max_steps=1
    ),
    "bootstrap": lambda: lr.bootstrap(X, y, replicates=32, l2=100.0),
    "solve": lambda: jax.jit(solve_under_jit)(X, jax.device_put(y.astype(np.int32), by_row)),
    "predict": lambda: lr.fit(values, y, l2=1.0, engine="numpy").predict_proba(X),
}


def faults_of(job, call, dtype):
    with jax.enable_x64(call.x64):
        args, started = at_full_size(call.args, CARDS, dtype), time.perf_counter()
        executable = call.function.lower(*args).compile()
    seconds = time.perf_counter() - started
    columns = narrow.shape[1] if job == "40-class-hessian" else X.shape[1]
    share = Array((FULL_ROWS // CARDS, columns), np.dtype(dtype).itemsize)
    program = Program(executable.as_text(), share)
    temporaries = executable.memory_analysis().temp_size_in_bytes
    faults = {
        "large temporaries": temporaries > max(share.nbytes / 4, 1e9),
        "the host waits for each block": program.waits_for_each_block(),
        "X moves between cards": program.gathers_x(),
        "slow to compile": seconds > MOST_SECONDS,
    }
    figures = f"{temporaries / 1e6:6.0f} MB {seconds:5.1f} s"
    if job.startswith("gradient"):
        figures += f"  moves {program.traffic():.2f} X"
        if job != "gradient-10-classes":  # whose logits are themselves a sixth of a bfloat16 row
            faults["too much traffic"] = not 2 <= program.traffic() <= MOST_TRAFFIC
        faults["a widened copy"] = program.widens_x()
        faults["not one all-reduce"] = program.all_reduces() != (CARDS > 1)
    found = [fault for fault, present in faults.items() if present]
    print(
        f"{CARDS} × H100 {np.dtype(dtype)!s:8} {job:18} {call.name:24}", figures, *found, sep="  "
    )
    return found


def check_the_checks():
    """A gradient that is planned for a CPU must fail them."""
    call = programs_of(JOBS["gradient"])[0]
    call = call._replace(args=(replace(call.args[0], strides=()), *call.args[1:]))
    found = faults_of("gradient-for-a-cpu", call, np.float32)
    assert {"the host waits for each block", "a widened copy", "too much traffic"} <= {*found}


def main():
    warnings.simplefilter("ignore")  # some jobs are cut short
    record_from_now()
    faults = []
    if CARDS == 1:
        check_the_checks()
    for job in sys.argv[1:] or JOBS:
        calls = programs_of(JOBS[job])
        if not calls:
            print(f"{job} ran nothing over X on the device")
            faults.append(job)
        for call in calls:
            faults += faults_of(job, call, np.float32) + faults_of(job, call, jnp.bfloat16)
    sys.exit(bool(faults))


main()
