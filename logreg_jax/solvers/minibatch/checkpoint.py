"""A file from which mini-batch training resumes."""

import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.runtime import processes
from logreg_jax.runtime.output import atomically
from logreg_jax.solvers.minibatch.log import Log

T = TypeVar("T")

VERSION = 2
SECONDS_BETWEEN_SAVES = 10.0
_UNUSABLE = (AssertionError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile)


class Checkpoint:
    """A run is known by its exact `identity`, and by `marks` that may differ by rounding."""

    def __init__(self, path: Path, identity: np.ndarray, marks: np.ndarray) -> None:
        self._path, self._saved_at = path, time.monotonic()
        self._header = {"version": version_of(path), "identity": identity, "marks": marks}

    def save(self, progress: Any, log: Log, only_if_due: bool = False) -> None:
        due = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if only_if_due and not any(processes.gather(due)):
            return
        leaves = jax.tree.leaves(progress)
        arrays = [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves]
        with atomically(self._path) as file:
            np.savez(file, *arrays, **self._header, **log.arrays())  # type: ignore[arg-type]
        self._saved_at = time.monotonic()

    def resume(self, fresh: T, log: Log) -> T:
        """The saved progress. The saved history goes into `log`."""
        if not self._path.exists():
            return fresh
        leaves, structure = jax.tree.flatten(fresh)
        marks = np.asarray(self._header["marks"])
        with _opened(self._path) as stored:
            np.testing.assert_array_equal(stored["identity"], self._header["identity"])
            np.testing.assert_allclose(stored["marks"], marks, 1e-9, 1e-9 * abs(marks).max())
            leaves = [_restored(stored[f"arr_{i}"], leaf) for i, leaf in enumerate(leaves)]
            log.restore(stored)
        return jax.tree.unflatten(structure, leaves)


def version_of(path: Path) -> int:
    """The format of the run that is saved there, or that will be."""
    if not path.exists():
        return VERSION
    with _opened(path) as stored:
        version = int(stored["version"])
    if version > VERSION:
        raise InputError(f"{path} is from a newer logreg_jax. Upgrade, or name another file.")
    return version


@contextmanager
def _opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            yield stored
    except _UNUSABLE as error:
        raise InputError(
            f"{path} is not a checkpoint of this run: it is damaged, or its data, penalty, "
            "optimiser, batch size or seed differ. Name another file, or delete it to start again."
        ) from error


def _is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _restored(stored: np.ndarray, like: jax.Array) -> np.ndarray | jax.Array:
    """NumPy's format knows no random keys, and keeps bfloat16 as bare bytes."""
    if _is_key(like):
        return jax.random.wrap_key_data(jax.device_put(stored), impl=jax.random.key_impl(like))
    return stored.view(like.dtype) if stored.dtype.kind == "V" else stored
