"""The same answers wherever and however the rows are stored."""

import tracemalloc

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import logreg_jax as lr
from logreg_jax.core import sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.data import inputs
from logreg_jax.data.files import csv_file, reading
from logreg_jax.rows import arrays, opened
from logreg_jax.runtime import spool
from tests.support import T_X, T_Y, close, simulate, simulate_classes


def misaligned(X, by):
    buffer = np.empty(X.size + by, X.dtype)[by:].reshape(X.shape)
    buffer[:] = X
    return buffer


LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "misaligned": lambda X: misaligned(X, 3),
    "misaligned columns": lambda X: misaligned(X.T, 5).T,
    "some columns": lambda X: np.c_[X, X][:, : X.shape[1]],
    "every other": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "top of columns": lambda X: np.asfortranarray(np.r_[X, X[:999]])[: len(X)],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "float32": lambda X: X.astype(np.float32),
    "bfloat16": lambda X: X.astype(ml_dtypes.bfloat16),
    "int8 columns": lambda X: np.asfortranarray(X, np.int8),
    "jax": lambda X: jnp.asarray(X, jnp.float32),
    "sparse": scipy.sparse.csr_array,
}


@pytest.mark.parametrize("engine", ["auto", "jax"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_and_per_row_results_equal_numpy(layout, engine, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_COPIED_ENTRIES", 100_000)
    rng = np.random.default_rng(0)
    for n in (
        20_000,
        133_333,
        170_001,
    ):  # jaxlib 0.10.2 miscompiles some from row 16,384 on
        X = rng.integers(-9, 9, (n, 3)) * 1.0
        weights = rng.random(n)
        matrix = rng.normal(size=(4, 4))
        vectors = PerRow(np.zeros(n, np.uint8), weights)
        with opened(LAYOUTS[layout](X), vectors, engine=engine) as rows:
            A = np.c_[np.ones(n), X - rows.centre]
            close(rows.sum(sums.gram), A.T * weights @ A, 1e-10, absolute=1e-8)
            close(rows.sum(sums.column_sums), weights @ A, 1e-10, absolute=1e-8)
            close(rows.map(sums.squared_norms, matrix), ((A @ matrix) ** 2).sum(axis=1), 1e-10)


@pytest.mark.parametrize("engine", ["numpy", "jax"])
def test_float32_sums_do_not_drift(engine):
    n = 20_000_000
    X, vectors = np.full((n, 1), 0.1, np.float32), PerRow(np.zeros(n, np.uint8))
    with opened(X, vectors, np.zeros(1), "float32", engine) as rows:
        close(rows.sum(sums.column_sums) / n, [1, 0.1], 1e-6 if engine == "jax" else 1e-5)


@pytest.mark.parametrize("kind", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame])
def test_a_large_x_is_not_copied(kind):
    X, y = simulate(200_000, 60)
    X = kind(X)
    tracemalloc.start()
    lr.fit(X, y, l2=1, engine="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.asarray(X).nbytes / 2
    with opened(np.asarray(X), PerRow(y.astype(np.uint8)), engine="jax") as rows:
        windows = [piece.X for piece in rows._shared[1:-1]]
    flats = [flat for window in windows for flat in getattr(window, "flats", None) or [window.flat]]
    assert flats
    assert all(np.may_share_memory(np.asarray(flat), np.asarray(X)) for flat in flats)


def test_sparse_input_is_never_dense():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((20_000, 30_000), density=3e-4, rng=rng, format="csc")
    y = rng.random(20_000) < 0.3
    tracemalloc.start()
    model = lr.fit(X, y, l2=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    close(X.T @ (y - model.predict_proba(X)), model.coef, 1e-3, absolute=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "HC3"},
        {"cluster": np.arange(600) // 7},
        {"firth": True},
        {"l1": 2, "standardize": True},
    ],
)
def test_sparse_equals_dense(options):
    X, y = simulate(600, 3)
    X = X * (X > 0.5) + [0, 0, 1.7e9]
    sparse, dense = lr.fit(scipy.sparse.coo_matrix(X), y, **options), lr.fit(X, y, **options)
    close(sparse.coefficients()[1:3], dense.coefficients()[1:3], 1e-6)
    close(sparse.predict_proba(scipy.sparse.csr_array(X)), dense.predict_proba(X), 1e-6)


def test_a_factor_of_thousands_of_levels():
    rng = np.random.default_rng(0)
    level, x = rng.integers(5000, size=40_000), rng.normal(size=40_000)
    table = pd.DataFrame(
        {
            "shop": [f"s{code:04}" for code in level],
            "x": x,
            "y": x + level % 3 + rng.logistic(size=40_000) > 1,
        }
    )
    model = lr.fit(table, "y ~ x + shop", l2=1)
    residuals = table.y - model.predict_proba(table)
    close(residuals.groupby(table.shop).sum()[1:], model.coef[1:], 1e-3)


def test_batches_give_the_full_fit():
    buffer = np.empty((3, 1))

    def reusing_its_buffer():
        for start in range(0, 10, 3):
            part = buffer[: len(T_X[start : start + 3])]
            part[:] = T_X[start : start + 3]
            yield part, T_Y[start : start + 3]

    model = lr.fit(reusing_its_buffer())
    close([model.coef, model.se], [[0.6767058], [0.3979048]], 4e-7)
    X, y = simulate_classes(200, 3, 3)
    batches = [(X[i : i + 30], y[i : i + 30]) for i in range(0, 200, 30)]
    close(lr.fit(batches, multinomial=True).se, lr.fit(X, y, multinomial=True).se)


@pytest.mark.parametrize("form", ["csv", "parquet", "frames", "polars", "npy"])
def test_data_spooled_to_disk_gives_the_full_fit(form, tmp_path, monkeypatch):
    for module in (spool, reading, inputs):
        monkeypatch.setattr(module, "MEMORY_BYTES", 10_000)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 1000)
    X, y = simulate(3000, 2)
    table = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "g": np.repeat(["z", "m", "a"], 1000), "y": y}
    )
    table.loc[:700, "g"], table.loc[5, "a"] = None, np.nan
    parts = [table[start : start + 700] for start in range(0, 3000, 700)]
    if form == "npy":
        np.save(tmp_path / "X.npy", X)
        close(lr.fit(tmp_path / "X.npy", y).se, lr.fit(X, y).se, 1e-12)
        return
    for number, part in enumerate(parts if form in ("csv", "parquet") else []):
        shuffled = part[part.columns[:: 1 if number % 2 else -1]]
        getattr(shuffled, f"to_{form}")(tmp_path / f"part{number}.{form}", index=False)
    data = {"frames": iter(parts), "polars": pl.from_pandas(table)}.get(
        form, tmp_path / f"*.{form}"
    )
    streamed = lr.fit(data, "y ~ a + scale(b) * g")
    whole = lr.fit(table.dropna(), "y ~ a + scale(b) * g")
    assert (streamed.names, streamed.n_dropped) == (whole.names, 701)
    close([streamed.coef, streamed.se], [whole.coef, whole.se], 1e-9)
