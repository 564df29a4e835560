"""LIBSVM files, sparse .npz files and columns of embeddings."""

import bz2
import json
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import logreg_jax as lr
from logreg_jax.cli import dispatch
from logreg_jax.data.dataset import read_dataset
from tests.support import close, simulate_classes

X, Y = simulate_classes(200, 3, 2)
X[abs(X) < 0.5] = 0
PEER = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, Y)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, 2 * Y - 1, "train", zero_based=False, comment="made for a test")
    scipy.sparse.save_npz("X.npz", scipy.sparse.coo_array(X))
    np.save("y.npy", Y)
    pq.write_table(pa.table({"e": list(X), "y": Y}), "e.parquet", row_group_size=64)


@pytest.mark.parametrize("zero_based", [False, True])
def test_a_libsvm_test_file_may_lack_the_first_and_last_columns(zero_based):
    dump_svmlight_file(X, 2 * Y - 1, "a.txt", zero_based=zero_based)
    dump_svmlight_file(X * [0, 1, 0], 2 * Y - 1, "a.t", zero_based=zero_based)
    lr.fit("a.txt", l2=1).save("model.json")
    model, expected = lr.load("model.json"), PEER.predict_proba(X * [0, 1, 0])[:, 1]
    assert model.classes == (-1, 1)
    close(model.coef, PEER.coef_[0], 1e-4)
    close(model.predict_proba("a.t"), expected, 1e-4)
    close(lr.evaluate(model, "a.t").log_loss, log_loss(Y, expected), 1e-4)
    close(lr.cross_validate("a.txt", l2=1, validation="a.t").out_of_fold, expected, 1e-4)


def test_only_a_model_of_a_libsvm_file_ignores_further_features(tmp_path):
    (tmp_path / "new.bz2").write_bytes(bz2.compress(b"-1\n+1 2:1.5 9:4\n"))
    expected = PEER.predict_proba([[0, 0, 0], [0, 1.5, 0]])[:, 1]
    close(lr.fit("train", l2=1).predict_proba("new.bz2"), expected, 1e-4)
    with pytest.raises(lr.InputError, match="9 columns, but the model has 3"):
        lr.fit(X, Y).predict_proba("new.bz2")
    (tmp_path / "unclear").write_text("+1 1:1.5 2:4\n")
    with pytest.raises(lr.InputError, match="counts from 0 or 1"):
        lr.fit(X, Y).predict_proba("unclear")


@pytest.mark.parametrize("data", [["train"], ["X.npz", "y.npy"], ["e.parquet", "y"]])
def test_commands_and_configs_read_each_kind_of_file(data, capsys, tmp_path):
    expected = PEER.predict_proba(X)[:, 1]
    assert not dispatch(["fit", *data, "--l2", "1", "--out", "model.json"])
    assert not dispatch(["predict", "model.json", data[0], "--out", "p.csv"])
    close(pd.read_csv("p.csv").probability, expected, 1e-4)
    capsys.readouterr()
    outcome = [f"--outcome={name}" for name in data[1:]]
    assert not dispatch(["evaluate", "model.json", data[0], "--json", *outcome])
    close(json.loads(capsys.readouterr().out)["log_loss"], log_loss(Y, expected), 1e-4)
    keys = "".join(f'{key} = "{v}"\n' for key, v in zip(("file", "formula"), data, strict=False))
    (tmp_path / "config.toml").write_text(f"[data]\n{keys}[model]\nl2 = 1\n")
    assert not dispatch(["run", "config.toml", "--out", "results"])


def test_bad_matrix_files_are_named(tmp_path):
    (tmp_path / "bad.svm").write_text("1 1:2\n-1 1:x\n")
    np.savez("dense.npz", X=X)
    for given, message in [
        (["bad.svm"], "bad.svm as LIBSVM"),
        (["train", "y ~ a"], "takes no formula"),
        (["X.npz"], r"\.npy file"),
        (["dense.npz", Y], "not a sparse matrix"),
    ]:
        with pytest.raises(lr.InputError, match=message):
            lr.fit(*given)


@pytest.mark.parametrize("kind", [pa.list_(pa.float64(), 2), pa.large_list(pa.float32())])
def test_an_embedding_is_a_term_like_any_other(kind):
    table = pa.table({"e": pa.array(X[:, :2].tolist(), kind), "c": X[:, 2], "y": Y})
    pq.write_table(table, "t.parquet", row_group_size=64)
    for data in ("t.parquet", table, table.to_pandas(), pl.from_arrow(table)):
        model = lr.fit(data, "y ~ e + c", l2=1)
        assert model.names == lr.fit(data, "y").names == ("e[0]", "e[1]", "c")
        close(model.predict_proba(data), PEER.predict_proba(X)[:, 1], 1e-4)
        assert lr.fit(data, "y ~ . - e").names == ("c",)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1.0, 2, 3], [1, 2]], "has 2 numbers in row 2"),
        ([None, [1.0, 2, 3]], "is null in row 1"),
        ([[1.0, 2, 3], [1, None, 3]], "null entry in row 2"),
        ([[1.0, 2]], "has 2 numbers in each row, but the model needs more"),
        ([[1.0, 2, 3, 4]], "has 4 numbers in each row, but the model needs 3"),
    ],
)
def test_uneven_embeddings_are_named(cells, message):
    pq.write_table(pa.table({"e": cells}), "new.parquet")
    with pytest.raises(lr.InputError, match=message):
        lr.fit("e.parquet", "y").predict("new.parquet")


def test_wide_embeddings_are_held_once_in_their_own_precision():
    values = np.random.default_rng(0).random((10_000, 256), np.float32)
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), 256)
    pq.write_table(pa.table({"e": lists, "y": np.arange(10_000) % 2}), "wide.parquet")
    tracemalloc.start()
    rows = read_dataset("wide.parquet", "y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(rows.X, values, strict=True)
    assert peak < 1.3 * values.nbytes
