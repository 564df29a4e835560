"""The few operations that must work alike on dense, sparse and device matrices."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from logreg_jax.errors import InputError


def is_sparse(X: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def is_jax(X: object) -> bool:
    return "jax" in sys.modules and isinstance(X, sys.modules["jax"].Array)


def is_masked(values: object) -> bool:
    """Whether it is a masked array. Naming `np.ma` would import it."""
    return "numpy.ma" in sys.modules and np.ma.isMaskedArray(values)


def dense_rows(X: Any, index: slice | np.ndarray) -> np.ndarray:
    """A few rows, as a NumPy array."""
    if is_jax(X):
        rows = np.arange(*index.indices(len(X))) if isinstance(index, slice) else index
        return _from_shards(X, rows)
    return X[index].toarray() if is_sparse(X) else np.asarray(X[index])


def _from_shards(X: Any, rows: np.ndarray) -> np.ndarray:
    """Indexing the whole array would first gather all of it on every device."""
    jax, result = sys.modules["jax"], np.empty((len(rows), X.shape[1]), X.dtype)
    for shard in X.addressable_shards:
        first, stop, _ = shard.index[0].indices(len(X))
        own = np.flatnonzero((first <= rows) & (rows < stop))
        if len(own) and shard.replica_id == 0:
            wanted = in_few_sizes(rows[own] - first, 32).astype(np.int32)
            with jax.set_mesh(None), jax.enable_x64(X.itemsize > 4):
                picked = jax.numpy.take(shard.data, wanted, axis=0, mode="clip")
            result[own, shard.index[1]] = np.asarray(picked)[: len(own)]
    return result


def in_few_sizes(vector: np.ndarray, least: int) -> np.ndarray:
    """Padded with zeros to a power of two, since each length is compiled for."""
    return np.pad(vector, (0, max(1 << (len(vector) - 1).bit_length(), least) - len(vector)))


def centred(X: Any, centre: np.ndarray) -> Any:
    """X − centre on the host. A sparse X gains entries only where the centre is not zero."""
    if not is_sparse(X):
        return np.asarray(X) - centre
    if not centre.any():
        return X
    from scipy.sparse import csr_array

    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(centre[None])


def row_slices(X: Any, entries: int = 1 << 17) -> list[slice]:
    """Runs of rows with about so many stored entries each; at least one run."""
    n = X.shape[0]
    per_row = X.nnz / max(n, 1) if is_sparse(X) else X.shape[1]
    step = max(int(entries / max(per_row, 1)), 1)
    return [slice(start, min(start + step, n)) for start in range(0, max(n, 1), step)]


def as_matrix(values: Any) -> Any:
    """A numeric (n, d) matrix, without copying one that already is. A vector is one column."""
    if is_sparse(values):
        X = sys.modules["scipy.sparse"].csr_array(values)
        if not X.has_canonical_format:  # repeated entries add up, which their squares would not
            X = X.copy()
            X.sum_duplicates()
    elif is_jax(values):
        X = _with_automatic_axes(values)
    else:
        X = _numbers(values)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, but its shape is {X.shape}.")
    if X.dtype.kind == "c":
        raise InputError("X holds complex numbers.")
    return X


def _with_automatic_axes(X: Any) -> Any:
    """The same shards. Under `jax.make_mesh`'s explicit axes, picking rows would raise."""
    jax = sys.modules["jax"]
    if isinstance(X, jax.core.Tracer) or not isinstance(X.sharding, jax.NamedSharding):
        return X
    mesh = jax.sharding.Mesh(X.sharding.mesh.devices, X.sharding.mesh.axis_names)
    with jax.set_mesh(None):
        return jax.device_put(X, jax.NamedSharding(mesh, X.sharding.spec))


def _numbers(values: Any) -> np.ndarray:
    try:
        X = np.ma.filled(values.astype(float), np.nan) if is_masked(values) else np.asarray(values)
        if X.dtype.kind in "mM" or X.dtype.names:
            raise TypeError(f"its dtype is {X.dtype}")
        wide = X.dtype.kind == "f" and X.itemsize > 8
        return X.astype(np.float64) if X.dtype.kind in "OSUT" or wide else X
    except (TypeError, ValueError) as error:
        raise InputError(
            f"X must be a rectangle of numbers ({error}). For text columns, pass a table."
        ) from error


def first_entry(X: Any, test: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int] | None:
    """The row and column of the first stored entry that passes the `test`."""
    for rows in row_slices(X):
        if is_sparse(X):
            part = X[rows].tocoo()
            found = np.c_[part.row, part.col][test(part.data.astype(float))]
        else:
            found = np.argwhere(test(np.asarray(dense_rows(X, rows), float)))
        if len(found):
            return int(found[0, 0]) + rows.start, int(found[0, 1])
    return None


def reject_non_finite(X: Any, names: Sequence[str] | None = None) -> NoReturn:
    """Name the entry that made a sum overflow or turn into NaN."""
    if found := first_entry(X, lambda values: ~(abs(values) < 1e100)):
        row, column = found
        value = float(dense_rows(X, slice(row, row + 1))[0, column])
        name = f"x{column}" if names is None else names[column]
        raise InputError(
            f"X has {'NaN' if np.isnan(value) else value} at row {row}, column {column} "
            f"({name}). Drop, fill or rescale such values."
        )
    raise InputError("The cost is not finite. Rescale the columns, weights, offset or init.")
