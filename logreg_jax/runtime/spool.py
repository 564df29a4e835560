"""Arrays that move to a temporary file when they are too large to keep in memory.

A stream is read once into such arrays. Every later pass then runs at the speed of the page cache
or the disk, with no parsing. The files have no name, so they vanish even if the process is killed.
"""

import math
import shutil
import tempfile
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from logreg_jax.errors import InputError

MEMORY_BYTES = 256 << 20


def _require_disk(size: int) -> None:
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        raise InputError(
            f"The data needs {size / 1e9:,.1f} GB more of temporary space than memory should hold, "
            f"and {folder} has less free. Set TMPDIR to a larger disk, or use fewer columns."
        )


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array of zeros, on disk if it is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MEMORY_BYTES:
        return np.zeros(shape, dtype)
    _require_disk(size)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class Spool:
    """An array that grows by appending rows, and moves to disk past `memory_bytes`."""

    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._parts: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._bytes = self.rows = 0
        self.dtype = np.dtype(float)

    def append(self, rows: np.ndarray) -> None:
        """They must be as wide as the first. The dtype widens to hold them all."""
        if self.rows and np.promote_types(rows.dtype, self.dtype) != self.dtype:
            self.append(self.finish().astype(np.promote_types(rows.dtype, self.dtype)))
        elif not self.rows:
            self._parts, self.dtype = [], rows.dtype
        rows = rows.astype(self.dtype, copy=False)
        self._parts.append(rows)
        self._bytes += rows.nbytes
        self.rows += len(rows)
        if self._bytes > self._memory_bytes and len(self._parts) > 1:
            _require_disk(sum(part.nbytes for part in self._parts))
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (closed by finish)
            for part in self._parts:
                self._file.write(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
            self._parts = [rows[:0].copy()]

    @property
    def in_memory(self) -> bool:
        return self._file is None

    def finish(self, out: np.ndarray | None = None) -> np.ndarray:
        """Take out all the rows. Several parts that are still in memory are joined in `out`."""
        parts, file, n = self._parts, self._file, self.rows
        self._parts, self._file, self._bytes, self.rows = [], None, 0, 0
        if file is None:
            return parts[0] if len(parts) == 1 else np.concatenate(parts, out=out)
        with file:
            file.flush()
            return np.asarray(np.memmap(file, self.dtype, "r", shape=(n, *parts[0].shape[1:])))
