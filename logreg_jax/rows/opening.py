"""Choose the engine, the row source and the centre for some data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from logreg_jax.core.blocks import PerRow
from logreg_jax.errors import InputError
from logreg_jax.rows.arrays import ArrayRows
from logreg_jax.rows.base import Rows
from logreg_jax.runtime import processes
from logreg_jax.runtime.machine import (
    NUMPY,
    Machine,
    choose_machine,
    default_devices,
    free_bytes,
    is_on_device,
    machine_of,
    running,
)
from logreg_jax.runtime.matrices import centred, dense_rows, is_jax, is_sparse
from logreg_jax.runtime.spool import allocate


@contextmanager
def opened(
    X: Any,
    vectors: PerRow,
    centre: np.ndarray | None = None,
    precision: str = "auto",
    engine: str = "auto",
    logits_per_row: float = 1,
) -> Iterator[Rows]:
    """A source for X, within the settings that it is summed under. `logits_per_row` counts the
    classes and fits of the job. With no `centre`, one is taken from the data."""
    if is_jax(X):
        if not X.is_fully_addressable:
            raise InputError("X spans several processes. Give each process its own rows instead.")
        if engine == "numpy":
            raise InputError("engine='numpy' cannot read a JAX array. Pass np.asarray(X).")
        choose_machine("jax" if engine == "auto" else engine, 0, 0)
        machine = machine_of(next(iter(X.devices())))
        X = X if is_on_device(X) else np.asarray(X)
    elif is_sparse(X):  # whose products stay on the CPU, in SciPy
        machine = NUMPY if engine == "auto" else choose_machine(engine, 0, 0)
    else:  # every process must plan alike
        logits = processes.total(len(X)) * logits_per_row
        machine = choose_machine(
            "jax" if engine == "auto" and processes.count() > 1 else engine, logits, X.shape[1]
        )
    with running(machine, precision, X.size * logits_per_row) as dtype:
        centre = _typical_row(X, vectors.weights, dtype) if centre is None else centre
        yield _source(X, machine)(X, vectors, centre, dtype, machine)


def _source(X: Any, machine: Machine) -> type[Rows]:
    if is_sparse(X):
        from logreg_jax.rows.sparse import SparseRows

        return SparseRows
    if machine.engine == "numpy":
        return ArrayRows
    from logreg_jax.rows.device import DeviceRows, small_capacity
    from logreg_jax.rows.host import HostRows

    devices = default_devices()
    if is_jax(X):
        return DeviceRows
    if machine.accelerated:
        return DeviceRows if X.nbytes < 0.6 * sum(map(free_bytes, devices)) else HostRows
    on_disk = isinstance(X, np.memmap) or isinstance(X.base, np.memmap)
    spread = len(devices) > 1 and not on_disk
    return DeviceRows if spread or len(X) <= small_capacity(X.shape[1]) else HostRows


def _like(rows: Rows, X: Any, centre: np.ndarray, rounding: np.ndarray) -> Rows:
    other = _source(X, rows.machine)(X, rows.vectors, centre, rows.dtype, rows.machine)
    other.rounding = rounding
    return other


def with_columns(rows: Rows, columns: np.ndarray) -> Rows:
    """A source over a copy of some columns."""
    return _like(rows, rows._X[:, columns], rows.centre[columns], rows.rounding[columns])


def uncentred(rows: Rows) -> Rows:
    return _like(rows, rows._X, np.zeros(rows.d), rows.rounding)


def rebased(rows: Rows, basis: np.ndarray) -> Rows:
    """A source over a copy of the centred rows in another basis (p, p)."""
    if rows.is_sparse:
        from scipy.sparse import csr_array

        X = centred(centred(rows._X, rows.centre) @ csr_array(basis[1:, 1:]), -basis[0, 1:])
    else:
        X = allocate((rows.n, rows.d), np.float64)
        for part, values in rows.over_chunks(lambda part, X: (part, X @ basis[1:, 1:])):
            X[part] = values + basis[0, 1:]
    return _like(rows, X, np.zeros(rows.d), np.zeros(rows.d))


def _typical_row(X: Any, weights: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    """Each column's median over a few spread rows.

    Any typical value removes a large offset. A median also ignores outliers, leaves a constant
    column exactly zero and keeps a sparse one sparse.
    """
    n, d = X.shape
    wanted = min(31, max(3, (1 << 17) // max(d, 1)))
    counted = None if weights is None else np.flatnonzero(weights)
    available = n if counted is None else len(counted)
    # Golden-ratio spacing does not fall in step with periodic rows.
    index = (np.arange(min(wanted, available)) * 0.6180339887498949 % 1 * available).astype(int)
    sample = dense_rows(X, index if counted is None else counted[index])
    sample, median = processes.concatenate(sample.astype(np.float64, copy=False)), np.zeros(d)
    filled = 2 * (sample != 0).sum(axis=0) >= len(sample)  # any other median is zero
    sample = np.sort(sample[:, filled], axis=0)
    median[filled] = sample[len(sample) // 2]
    if is_sparse(X):
        # Centring copies the matrix, so it is kept for columns that would lose digits without.
        spread = sample[-1 - len(sample) // 4] - sample[len(sample) // 4]
        median[filled] *= abs(median[filled]) > 100 * spread
    median = np.where(np.isfinite(median), median, 0)
    return median if X.dtype.itemsize > dtype.itemsize else median.astype(dtype).astype(float)
