"""What the library assumes about the hardware, and which engine a job gets."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from logreg_jax.errors import InputError, unknown
from logreg_jax.runtime.engines import start_jax
from logreg_jax.runtime.threads import serial_blas

Engine = Literal["auto", "jax", "numpy"]
Precision = Literal["auto", "float64", "float32"]

# In logits a pass: rows × classes × fits. XLA fuses the work on each logit, which NumPy takes about
# 50 ns longer over in a whole fit. Importing JAX and compiling take 2 s (`benchmarks.cold`).
WORTH_COMPILING = 4e7
FASTER_ONCE_COMPILED = 1 << 18


class Tiling(NamedTuple):
    """Rows per block for a pass bound by memory, and per run: the unit of products and samples."""

    block: int
    run: int
    columns: int
    entries: int


def power_of_two_below(number: float) -> int:
    return 1 << max(int(number), 1).bit_length() - 1


@dataclass(frozen=True)
class Machine:
    """Beside each field stands the workload of `benchmarks.race` that set it."""

    engine: str
    accelerated: bool
    cached_entries: int  # of X, that a block's second product still finds in the cache: independent
    block_rows: int  # the most in a block: tall
    product_rows: int  # the fewest for matrix products: wide
    block_entries: int  # the most in any array that a statistic makes of a block: classes
    logit_nanoseconds: float  # for a row's loss and slope: tall
    entry_nanoseconds: float  # for a gradient's two products with an entry of X: independent
    gram_rate: float  # products in a nanosecond, for a solver's Hessian: wide
    factor_nanoseconds: float  # for each entry of a Hessian that is inverted: wide
    newton_products: (
        float  # of a float64 Hessian that costs no more than a step's overhead: default
    )

    def tiling(self, rows: float, columns: int) -> Tiling:
        width = max(columns, 1)
        block = min(max(power_of_two_below(self.cached_entries / width), 16), self.block_rows)
        run = max(block, min(self.product_rows, power_of_two_below(self.block_entries / width)))
        run = min(run, power_of_two_below(rows))
        return Tiling(min(block, run), run, columns, self.block_entries)


NUMPY = Machine("numpy", False, 1 << 19, 1 << 14, 512, 1 << 22, 12, 0.3, 100, 15, 4e6)
CPU = Machine("jax", False, 40_000, 1 << 10, 256, 1 << 22, 3, 0.3, 150, 15, 4e6)
# From data sheets, not from a run: 3 TB/s, and 50 TFLOPS in float32 but 1 in float64, as on cards
# for consumers. Blocks are large enough to hide the kernel launches.
ACCELERATOR = Machine("jax", True, 1 << 24, 1 << 18, 256, 1 << 24, 0.1, 0.003, 25_000, 2, 5e7)

_work_on_numpy: Counter[int] = Counter()  # by width, for which JAX would compile
_jax_process: dict[str, int] = {}


def machine_of(device: Any) -> Machine:
    """`LOGREG_MACHINE=accelerator` gives any device a GPU's plan, so that a CPU can test it."""
    named = os.environ.get("LOGREG_MACHINE", "")
    if named not in ("", "accelerator"):
        raise unknown("LOGREG_MACHINE", named, ["accelerator"])
    return ACCELERATOR if named or device.platform != "cpu" else CPU


def is_on_device(X: Any) -> bool:
    """Whether a JAX array lies anywhere but on one CPU, whose memory NumPy can share."""
    return len(X.devices()) > 1 or machine_of(next(iter(X.devices()))).accelerated


def default_devices() -> list[Any]:
    """The device chosen with `jax.default_device`, or else all of this process's."""
    if _jax_process.setdefault("id", os.getpid()) != os.getpid():
        raise InputError(
            "This needs JAX, which had started before the process was forked and would hang. Start "
            "workers with multiprocessing.get_context('spawn'), or fork earlier."
        )
    jax = start_jax()
    chosen = jax.default_device.value
    named = chosen is None or isinstance(chosen, str)
    return jax.local_devices(backend=chosen) if named else [chosen]


def free_bytes(device: Any) -> float:
    """A device that keeps no account of its memory shares the host's."""
    memory = device.memory_stats() or {}
    return memory.get("bytes_limit", float("inf")) - memory.get("bytes_in_use", 0)


def choose_machine(engine: str, logits: float, columns: int) -> Machine:
    """NumPy, for a job on one CPU that would be over before JAX had compiled it.

    JAX takes over those that it runs faster once the program has imported it, or has given NumPy
    enough of them to pay for that.
    """
    if engine not in get_args(Engine):
        raise unknown("engine", engine, get_args(Engine))
    if engine == "auto" and not _has_devices():
        if logits < FASTER_ONCE_COMPILED or _jax_process.get("id", os.getpid()) != os.getpid():
            return NUMPY
        _work_on_numpy[columns] += int(logits)
        if "jax" not in sys.modules and _work_on_numpy[columns] < WORTH_COMPILING:
            return NUMPY
    return NUMPY if engine == "numpy" else machine_of(default_devices()[0])


@cache
def _has_plugin() -> bool:
    return bool(find_spec("jax_plugins") or find_spec("libtpu"))


def _has_devices() -> bool:
    """Whether JAX has more than one CPU. It is asked only if it might."""
    jax, settings = sys.modules.get("jax"), os.environ
    if not (
        _has_plugin()
        or settings.get("LOGREG_MACHINE")
        or "JAX_NUM_CPU_DEVICES" in settings
        or "device_count" in settings.get("XLA_FLAGS", "")
        or (jax and jax.config.jax_num_cpu_devices > 1)
    ):
        return False
    devices = default_devices()
    return len(devices) > 1 or machine_of(devices[0]).accelerated


@contextmanager
def running(machine: Machine, precision: str, entries: float) -> Iterator[np.dtype]:
    """The settings for one job on this thread, and the dtype of its sums and parameters."""
    if precision not in get_args(Precision):
        raise unknown("precision", precision, get_args(Precision))
    if precision == "auto":  # TPUs have no dependable float64
        narrow = machine.accelerated and default_devices()[0].platform not in ("cpu", "gpu")
        precision = "float32" if narrow else "float64"
    with ExitStack() as stack:
        stack.enter_context(on_this_thread(machine, np.dtype(precision)))
        if entries > 1 << 17:
            stack.enter_context(serial_blas)
        yield np.dtype(precision)


@contextmanager
def on_this_thread(machine: Machine, dtype: np.dtype) -> Iterator[None]:
    """As in JAX, an overflow or NaN is silent: a status or an error names it later."""
    with np.errstate(all="ignore"):
        if machine.engine == "numpy":
            yield
        else:
            with start_jax().enable_x64(dtype == np.float64), start_jax().set_mesh(None):
                yield
