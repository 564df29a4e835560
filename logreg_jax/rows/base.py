"""What all row sources share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core.blocks import AnyArray, Statistic
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.runtime.threads import WORKERS, in_parallel

T = TypeVar("T")


class Data(NamedTuple):
    """X (n, d), uncentred, wherever it lives; the rest are NumPy arrays of n rows."""

    X: AnyArray
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    copies: np.ndarray | None = None


class Rows(ABC):
    """This process's rows. Statistics see the columns less `centre`, in `dtype`."""

    #: A pytree whose `sum` can be traced, if the whole solve should run as one compiled loop.
    compiled: Any = None

    def __init__(self, data: Data, centre: np.ndarray, dtype: np.dtype) -> None:
        self.data, self.centre, self.dtype = data, centre, dtype
        self.n, self.d = data.X.shape
        self.n_total = int(processes.total(self.n))
        #: Each column's relative rounding in the data as it came.
        floating = jnp.issubdtype(data.X.dtype, jnp.floating)
        self.rounding = np.full(self.d, float(jnp.finfo(data.X.dtype).eps) if floating else 0.0)

    @abstractmethod
    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any: ...

    @abstractmethod
    def map(self, statistic: Statistic, *args: Any) -> np.ndarray:
        """The per-row results of `statistic(block, *args)` for this process's rows, in order."""

    def sum(self, statistic: Statistic, *args: Any, stride: int = 1) -> Any:
        """Σ `statistic(block, *args)` over all processes; with a stride, over a spread sample."""
        local = self._local_sum(statistic, jax.tree.map(np.asarray, args), int(stride))
        return jax.tree.map(lambda part: processes.total(np.asarray(part, self.dtype)), local)

    @property
    @abstractmethod
    def runs(self) -> int:
        """How many runs this process's rows make. A sample takes whole ones."""

    @cached_property
    def longest_stride(self) -> int:
        """The stride of the thinnest sample that leaves no process without rows."""
        return min(processes.gather(self.runs))

    @property
    def entries_per_row(self) -> float:
        """The mean number of stored values in a row, which is what a pass costs."""
        return self.d

    @property
    def device(self) -> str:
        return "cpu"

    def replace(self, **vectors: Any) -> Self:
        """The same X with other labels, weights, offset or copies."""
        other = type(self)(self.data._replace(**vectors), self.centre, self.dtype)
        other.rounding = self.rounding
        return other

    def over_chunks(
        self, function: Callable[[slice, Any], T], columns: Any = slice(None)
    ) -> Iterator[T]:
        """`function` of each run of rows and its chosen columns, centred and on the host."""
        centre = self.centre[columns]
        step = min(max(1024, (1 << 19) // max(len(centre), 1)), max(-(-self.n // WORKERS), 256))

        def run(start: int) -> T:
            rows = slice(start, start + step)
            return function(rows, dense_rows(self.data.X, rows)[:, columns] - centre)

        return in_parallel(run, range(0, max(self.n, 1), step))

    def _on_threads(self, function: Callable[[T], Any], pieces: Iterable[T]) -> Iterator[Any]:
        def run(piece: T) -> Any:
            with jax.enable_x64(self.dtype == np.float64):  # the setting is per thread
                return jax.tree.map(np.asarray, function(piece))

        return in_parallel(run, pieces)


def add_up(parts: Iterator[Any]) -> Any:
    """The sum of pytrees of arrays, in float64 and in a fixed order."""
    first, structure = jax.tree.flatten(next(parts))
    totals = [np.array(leaf, np.float64) for leaf in first]
    for part in parts:
        for total, leaf in zip(totals, jax.tree.leaves(part), strict=True):
            total += np.asarray(leaf)
    return jax.tree.unflatten(structure, totals)
