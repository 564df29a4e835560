"""The worker threads that row sources and file readers share."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import takewhile
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(WORKERS, thread_name_prefix="logreg")


def _is_worker() -> bool:
    """A worker that waited for others could wait for ever."""
    return threading.current_thread().name.startswith("logreg")


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on all cores, in order. Only a few results wait at a time, which bounds memory."""
    if _is_worker():
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(_pool(os.getpid()).submit(function, item))
        if len(pending) > 2 * WORKERS:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_lanes(function: Callable[[Iterator[int]], R], count: int) -> list[R]:
    """Deal `range(count)` out to the cores, and call `function` on each one's share.

    The calling thread takes a share, since waking one costs as much as a small pass.
    """
    if _is_worker():
        return [function(iter(range(count)))]
    stopped = threading.Event()  # by an error or Ctrl-C
    own, *others = (
        takewhile(lambda _: not stopped.is_set(), range(first, count, WORKERS))
        for first in range(min(WORKERS, count))
    )
    futures = [_pool(os.getpid()).submit(function, lane) for lane in others]
    try:
        return [function(own), *(future.result() for future in futures)]
    finally:
        stopped.set()


def read_ahead(items: Iterable[T]) -> Iterator[T]:
    """The items, each produced on another thread while the one before is being used."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, iterator, None)
        while (item := upcoming.result()) is not None:
            upcoming = reader.submit(next, iterator, None)
            yield item


@cache
def _libraries(with_scipy: bool) -> Any:
    """Found anew once SciPy has loaded a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SerialBlas:
    """While any thread is inside, BLAS uses one core.

    Its idle threads spin for milliseconds after each call. Where small factorisations alternate
    with passes over the rows, that made the whole four times slower.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limits: dict[Any, Any] = {}

    def __enter__(self) -> None:
        with self._lock:
            libraries = _libraries("scipy.linalg" in sys.modules)
            if libraries not in self._limits:
                self._limits[libraries] = libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            while self._users == 0 and self._limits:
                self._limits.popitem()[1].restore_original_limits()


serial_blas = _SerialBlas()
