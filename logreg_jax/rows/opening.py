"""Choose the row source, the centre and the precision for some data."""

from typing import Any

import jax
import numpy as np

from logreg_jax.errors import InputError, unknown
from logreg_jax.rows.base import Data, Rows
from logreg_jax.rows.device import DeviceRows, default_device, default_devices
from logreg_jax.rows.host import HostRows
from logreg_jax.rows.small import SmallRows, small_capacity
from logreg_jax.runtime import processes
from logreg_jax.runtime.machine import CPU, free_bytes, machine_of
from logreg_jax.runtime.matrices import dense_rows, is_sparse

PRECISIONS = ("auto", "float64", "float32")


def working_dtype(precision: str) -> np.dtype:
    """The dtype of sums and parameters. TPUs have no dependable float64."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "auto":
        precision = "float64" if default_device().platform in ("cpu", "gpu") else "float32"
    return np.dtype(precision)


def open_rows(data: Data, centre: np.ndarray | None, dtype: np.dtype) -> Rows:
    """A source for `data`. With no `centre`, one is taken from the data."""
    X = data.X
    if isinstance(X, jax.Array):
        if not X.is_fully_addressable:
            raise InputError("X spans several processes. Give each process its own rows instead.")
        if [machine_of(device) for device in X.devices()] == [CPU]:
            data = data._replace(X=np.asarray(X))  # the same memory
    centre = _typical_row(data, dtype) if centre is None else centre
    if is_sparse(X):
        from logreg_jax.rows.sparse import SparseRows

        return SparseRows(data, centre, dtype)
    return _dense_source(data.X)(data, centre, dtype)


def with_columns(rows: Rows, columns: np.ndarray) -> Rows:
    """A source over a copy of some columns."""
    data = rows.data._replace(X=rows.data.X[:, columns])
    narrow = open_rows(data, rows.centre[columns], rows.dtype)
    narrow.rounding = rows.rounding[columns]
    return narrow


def _dense_source(X: Any) -> type[Rows]:
    if isinstance(X, jax.Array):
        return DeviceRows
    devices = default_devices()
    if machine_of(devices[0]) is CPU:
        if len(devices) > 1 and not (isinstance(X, np.memmap) or isinstance(X.base, np.memmap)):
            return DeviceRows
        return SmallRows if len(X) <= small_capacity(X.shape[1]) else HostRows
    return DeviceRows if X.nbytes < 0.6 * sum(map(free_bytes, devices)) else HostRows


def _typical_row(data: Data, dtype: np.dtype) -> np.ndarray:
    """Each column's median over a few spread rows.

    Any typical value removes a large offset. A median also ignores outliers, leaves a constant
    column exactly zero and keeps a sparse one sparse.
    """
    n, d = data.X.shape
    wanted = min(31, max(3, (1 << 22) // max(d, 1)))
    counted = None if data.weights is None else np.flatnonzero(data.weights)
    available = n if counted is None else len(counted)
    # Golden-ratio spacing does not fall in step with periodic rows.
    index = (np.arange(min(wanted, available)) * 0.6180339887498949 % 1 * available).astype(int)
    sample = dense_rows(data.X, index if counted is None else counted[index])
    sample = np.sort(processes.concatenate(sample.astype(np.float64)), axis=0)
    median = sample[len(sample) // 2]
    if is_sparse(data.X):
        # Centring copies the matrix, so it is kept for columns that would lose digits without.
        spread = sample[-1 - len(sample) // 4] - sample[len(sample) // 4]
        median = np.where(abs(median) > 100 * spread, median, 0)
    median = np.where(np.isfinite(median), median, 0)
    return median if data.X.dtype.itemsize > dtype.itemsize else median.astype(dtype).astype(float)
