"""The program round the library keeps its memory, its compilations and its workers."""

import gc
from pathlib import Path

import jax
import numpy as np
import pytest

import logreg_jax as lr
from logreg_jax.runtime.compiling import compiled
from tests.support import python

ON_LINUX = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")


@ON_LINUX
def test_old_executables_are_freed_and_the_users_are_not():
    traces, ours = [], compiled(lambda x: jax.numpy.sin(x).sum(), kept=2)
    theirs = jax.jit(lambda x: traces.append(x.shape) or x + 1)
    theirs(np.ones(3))

    def mappings(sizes):
        for size in sizes:
            assert ours(np.zeros(size)) == 0
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    before = mappings(range(1, 5))
    assert mappings(range(5, 65)) < before + 60
    theirs(np.ones(3))
    assert len(traces) == 1


def test_a_forked_worker_fits_small_data_and_is_told_if_it_needs_jax():
    script = """
import multiprocessing, logreg_jax as lr
from tests.support import T_X, T_Y
model = lr.fit(T_X, T_Y, engine="jax")
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert abs(pool.apply_async(lr.fit, (T_X, T_Y)).get(60).coef - model.coef) < 1e-9
    try:
        pool.apply_async(lr.fit, (T_X, T_Y), {"engine": "jax"}).get(60)
    except lr.InputError as error:
        print(error)
"""
    assert "get_context('spawn')" in python(script)


@ON_LINUX
@pytest.mark.parametrize(
    ("kind", "engine"), [("np.asarray", "numpy"), ("np.asarray", "jax"), ("csr_array", "numpy")]
)
def test_memory_follows_the_parameters_and_not_the_pairs_of_classes(kind, engine):
    script = f"""
import numpy as np, logreg_jax as lr
from benchmarks.race import memory_mb
from scipy.sparse import csr_array
rng = np.random.default_rng(0)
X, y = rng.normal(size=(3000, 1)), np.arange(3000) % 400
model = lr.fit({kind}(X), y, multinomial=True, covariance="HC0", engine="{engine}")
assert model.status == "converged" and np.isfinite(model.se[:, 1:]).all()
print(memory_mb("VmHWM"))
"""
    assert float(python(script)) < 1000


def test_complete_separation_that_is_found_in_two_parts_needs_no_linear_program(monkeypatch):
    monkeypatch.setattr("scipy.optimize.linprog", None)
    X = np.random.default_rng(0).normal(size=(10_000, 200))
    model = lr.fit(X, X[:, :3].sum(axis=1) > 0)
    assert (model.separation, list(model.coef[:3])) == ("complete", [np.inf] * 3)
