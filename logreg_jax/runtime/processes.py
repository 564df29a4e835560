"""Agreement between the processes of a `jax.distributed` run. Alone, each call is the identity."""

import io
import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from glob import glob
from typing import Any

import numpy as np

from logreg_jax.errors import InputError

_pooled: ContextVar[bool | None] = ContextVar("pooled", default=None)  # None outside any call


class _SharedError(InputError):
    """Every process already knows of it."""


def count() -> int:
    """How many processes share the present fit."""
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and _pooled.get() and jax.distributed.is_initialized() else 1


@contextmanager
def _pooling(pooled: bool) -> Iterator[None]:
    token = _pooled.set(pooled)
    try:
        yield
    finally:
        _pooled.reset(token)


def alone() -> AbstractContextManager[None]:
    """Within `with lr.alone():`, this thread's calls use only this process's rows.

    Otherwise every process of a `jax.distributed` program must make each call, and they pool rows.
    """
    return _pooling(False)


@contextmanager
def together() -> Iterator[None]:
    """Within this, the processes pool their rows, and an error in one stops them all."""
    if _pooled.get() is not None:  # the outermost context decides, and tells the others once
        yield
        return
    with _pooling(True):
        try:
            yield
        except Exception as error:
            if count() > 1 and not isinstance(error, _SharedError | ConnectionAbortedError):
                _exchange((str(error) or repr(error)).encode(), failed=True)
            raise


def require_alone(feature: str) -> None:
    if count() > 1:
        raise InputError(f"{feature} cannot run across several processes.")


def concatenate(array: np.ndarray) -> np.ndarray:
    """Every process's array, joined along the first axis in process order."""
    if count() == 1:
        return array
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return np.concatenate([np.load(io.BytesIO(part)) for part in _exchange(buffer.getvalue())])


def total(value: Any) -> Any:
    """The sum of every process's number or array, the same to the bit everywhere."""
    return value if count() == 1 else concatenate(np.asarray(value)[None]).sum(axis=0)


def gather(value: Any) -> list[Any]:
    """Every process's JSON value, in process order."""
    if count() == 1:
        return [value]
    return [json.loads(part) for part in _exchange(json.dumps(value).encode())]


def local_part(joined: np.ndarray, length: int) -> np.ndarray:
    """This process's `length` rows of an array made by `concatenate`."""
    if count() == 1:
        return joined
    start = sum(gather(length)[: sys.modules["jax"].process_index()])
    return joined[start : start + length]


def _exchange(message: bytes, failed: bool = False) -> list[bytes]:
    """Bytes travel unrounded whatever JAX's precision, and the header carries a failure."""
    lengths, failures = _all_gather(np.array([len(message), failed], np.int32)).T
    width = 1 << int(lengths.max()).bit_length()  # few shapes, so few compilations
    padded = _all_gather(np.frombuffer(message.ljust(width), np.uint8))
    parts = [row[:length].tobytes() for row, length in zip(padded, lengths, strict=True)]
    if failures.any() and not failed:
        culprit = int(failures.argmax())
        raise _SharedError(f"Process {culprit}: {parts[culprit].decode()}")
    return parts


def _all_gather(array: np.ndarray) -> np.ndarray:
    from jax.errors import JaxRuntimeError
    from jax.experimental.multihost_utils import process_allgather

    try:
        return process_allgather(array)
    except (JaxRuntimeError, ValueError) as error:  # the type depends on when the link broke
        raise ConnectionAbortedError(
            "Another process of this run has stopped or cannot be reached. "
            "See its output for the cause, and start them all again."
        ) from error


def start(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Join a `jax.distributed` run. The coordinator listens only on the given address."""
    if (
        processes is None
        or process_id is None
        or not 0 <= process_id < processes
        or ":" not in coordinator
    ):
        raise InputError(
            "A distributed run needs a coordinator as HOST:PORT, the number of processes, and "
            "--process-id counted from 0."
        )
    import jax

    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    _share_out_gpus(processes, process_id)
    # Gloo announces its first connection on stdout, where results belong.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        _exchange(b"")
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _share_out_gpus(processes: int, process_id: int) -> None:
    """Processes that see the same cards take turns at them. This sets what `local_device_ids`
    would, but only once the coordinator can tell which processes share a host."""
    import jax
    from jax._src.distributed import global_state

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = glob("/dev/nvidia[0-9]*") if visible is None else re.findall("[^,]+", visible)
    store: Any = global_state.client
    place = json.dumps([platform.node(), sorted(cards)])
    store.key_value_set(f"logreg/place/{process_id}", place)
    if cards and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        places = [
            store.blocking_key_value_get(f"logreg/place/{p}", 60_000) for p in range(processes)
        ]
        own = range(places[:process_id].count(place) % len(cards), len(cards), places.count(place))
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, own)))
