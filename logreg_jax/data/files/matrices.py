"""Files that hold a matrix and no named columns: `.npy`, sparse `.npz` and LIBSVM."""

import bz2
import gzip
import os
import re
import zlib
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from logreg_jax.data.files.sources import is_path
from logreg_jax.errors import InputError

# A label, then index:value. Lines before it may be comments, or rows of zeros with only a label.
LIBSVM_START = re.compile(
    rb"(?:[-+.\deE \t]*+(?:#.*+)?\r?\n)*+[ \t]*[-+.\d][-+.,\deE]*[ \t]+(?:qid:\d+[ \t]+)?"
    rb"\d+:[-+.\deE]+(?:[ \t]+\d+:|[ \t]*(?:#|\r?\n|\Z))"
)
UNREADABLE = OSError, ValueError, EOFError, OverflowError, BadZipFile, zlib.error


class Libsvm(NamedTuple):
    X: Any
    y: np.ndarray
    first_index: int  # the number of X's first column in the file: 0 or 1


def load_array(data: Any) -> Any:
    """The contents of a `.npy` or `.npz` file. Anything else is returned as it is."""
    if not (is_path(data) and str(data).endswith((".npy", ".npz"))):
        return data
    try:
        return np.load(data, mmap_mode="r") if str(data).endswith(".npy") else _load_sparse(data)
    except UNREADABLE as error:
        raise InputError(f"Cannot read {data}: {error}") from error


def _load_sparse(path: str | os.PathLike[str]) -> Any:
    from scipy.sparse import load_npz

    try:
        X = load_npz(path)
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise ValueError(
            "it is not a sparse matrix as scipy.sparse.save_npz writes one. Save a dense array, "
            "or the labels, as .npy."
        ) from error
    if X.format in ("csr", "csc", "bsr"):  # SciPy would follow a damaged index out of the array
        X.check_format()
    return X


def is_libsvm(data: Any) -> bool:
    """Judged by the first lines, since such files are named a9a, a9a.t or train.txt."""
    if not (is_path(data) and os.path.isfile(data)):
        return False
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(os.path.splitext(data)[1], open)
    try:
        with opener(data, "rb") as file:
            start = file.read(1 << 16)
    except UNREADABLE:  # the reader of tables says why
        return False
    named = str(data).endswith((".svm", ".libsvm", ".svmlight"))
    return named or LIBSVM_START.match(start) is not None


def read_libsvm(
    path: str | os.PathLike[str], width: int | None = None, first_index: int | None = None
) -> Libsvm:
    """A file does not state its `width` or `first_index`, so new rows take the model's.

    As in LIBLINEAR, a model of such a file ignores the features that training never saw.
    """
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError as error:
        raise InputError("LIBSVM files need scikit-learn: pip install scikit-learn") from error
    try:
        X, y = load_svmlight_file(os.fspath(path), zero_based=True)
    except UNREADABLE as error:
        raise InputError(
            f"Cannot read {path} as LIBSVM, whose lines are like '-1 3:0.5 7:2': {error}"
        ) from error
    first = int(X.indices.min(initial=1)) if first_index is None else first_index
    if width is not None and first_index is None and first and X.shape[1] <= width:
        raise InputError(
            f"{path} uses neither index 0 nor {width}, and the model was fitted to arrays, so "
            "nothing says whether it counts from 0 or 1. Read it with scikit-learn's "
            "load_svmlight_file, giving zero_based and n_features, and pass the matrix."
        )
    X = X[:, first:] if first else X
    if width is not None and (first_index is not None or X.shape[1] < width):
        X.resize(X.shape[0], width)
    return Libsvm(X, y, first)
