"""What all row sources share. Nothing outside this package reads a source's X."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from logreg_jax.core.blocks import PerRow, Statistic
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import AnyArray, lazy, tree_map
from logreg_jax.runtime.machine import Machine, on_this_thread
from logreg_jax.runtime.matrices import centred, dense_rows, is_jax, is_sparse, reject_non_finite
from logreg_jax.runtime.threads import WORKERS, in_lanes, in_parallel

T = TypeVar("T")


class Rows(ABC):
    """This process's rows. Statistics see the columns less `centre`, in `dtype`."""

    #: A pytree whose `sum` can be traced, if the whole solve should run as one compiled loop.
    compiled: Any = None
    device = "cpu"
    #: How many runs the rows make. A sample takes whole ones.
    runs = 1

    def __init__(
        self, X: AnyArray, vectors: PerRow, centre: np.ndarray, dtype: np.dtype, machine: Machine
    ) -> None:
        self._X, self.vectors, self.centre = X, vectors, centre
        self.dtype, self.machine, self.is_sparse = dtype, machine, is_sparse(X)
        self.n, self.d = X.shape
        #: Whether work belongs in statistics alone, since `over_chunks` would leave the device.
        self.on_device = is_jax(X) or (machine.accelerated and not self.is_sparse)
        self.n_total = int(processes.total(self.n))
        #: The mean number of stored values in a row, which is what a pass costs.
        self.entries_per_row = processes.total(X.nnz) / self.n_total if self.is_sparse else self.d
        #: Each column's relative rounding in the data as it came.
        self.rounding = np.full(self.d, _rounding_of(X.dtype))
        self._open()
        self._take_vectors()

    @abstractmethod
    def _open(self) -> None:
        """Lay X out."""

    @abstractmethod
    def _take_vectors(self) -> None:
        """Lay `vectors` out beside it."""

    @abstractmethod
    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any: ...

    @abstractmethod
    def _local_map(self, statistic: Statistic, args: tuple[Any, ...]) -> np.ndarray: ...

    def sum(self, statistic: Statistic, *args: Any, stride: int = 1) -> Any:
        """Σ `statistic(block, *args)` over all processes; with a stride, over a spread sample."""
        local = self._local_sum(statistic, self._in_dtype(args), int(stride))
        return tree_map(lambda part: processes.total(np.asarray(part, self.dtype)), local)

    def map(self, statistic: Statistic, *args: Any) -> np.ndarray:
        """The per-row results of `statistic(block, *args)` for this process's rows, in order."""
        return self._local_map(statistic, self._in_dtype(args))

    def _in_dtype(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Every argument but a family is numbers. Positions are int32, and stay so."""
        return tuple(
            np.asarray(a, self.dtype) if getattr(a, "dtype", np.int32) != np.int32 else a
            for a in args
        )

    @lazy
    def longest_stride(self) -> int:
        """The stride of the thinnest sample that leaves no process without rows."""
        return min(processes.gather(self.runs))

    def replace(self, **vectors: Any) -> Self:
        """The same X with other labels, weights, offset or copies."""
        other = copy.copy(self)
        other.vectors = self.vectors._replace(**vectors)
        other._take_vectors()
        return other

    def take(self, index: np.ndarray) -> np.ndarray:
        """A few rows, centred and dense."""
        return dense_rows(self._X, index) - self.centre

    def over_chunks(
        self, function: Callable[[slice, Any], T], columns: Any = slice(None)
    ) -> Iterator[T]:
        """`function` of each run of rows and its chosen columns, centred and on the host."""
        centre = self.centre[columns]
        width = len(centre) * (self.entries_per_row + 1) / (self.d + 1) + 1
        step = min(max(1024, int((1 << 19) / width)), max(-(-self.n // WORKERS), 256))

        def run(start: int) -> T:
            rows = slice(start, start + step)
            values = self._X[rows] if self.is_sparse else dense_rows(self._X, rows)
            return function(rows, centred(values[:, columns], centre))

        return self.in_parallel(run, range(0, max(self.n, 1), step))

    def reject_non_finite(self, names: Sequence[str] | None = None) -> NoReturn:
        reject_non_finite(self._X, names)

    def in_parallel(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """`map` on all cores, each with the settings that these rows are summed under."""
        return in_parallel(self._with_settings(function), items)

    def _sum_in_lanes(self, terms: Callable[[Iterator[int]], Iterator[Any]], count: int) -> Any:
        return add_up(in_lanes(self._with_settings(lambda lane: add_up(terms(lane))), count))

    def _with_settings(self, function: Callable[[Any], T]) -> Callable[[Any], T]:
        def run(item: Any) -> T:
            with on_this_thread(self.machine, self.dtype):
                return function(item)

        return run


def _rounding_of(dtype: np.dtype) -> float:
    if dtype.name == "bfloat16":
        return 2.0**-7
    return float(np.finfo(dtype).eps) if np.issubdtype(dtype, np.floating) else 0.0


def add_up(parts: Iterable[Any]) -> Any:
    """The sum of arrays, or of tuples of them, in float64 and in a fixed order."""
    total = tree_map(lambda leaf: np.array(leaf, np.float64), next(parts := iter(parts)))
    for part in parts:
        pairs = zip(total, part, strict=True) if isinstance(total, tuple) else [(total, part)]
        for sum_so_far, leaf in pairs:
            sum_so_far += np.asarray(leaf)
    return total
