"""Watching a fit: by a callback, or by a bar on stderr if the work turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from logreg_jax.runtime import processes

QUIET_SECONDS = 1.0


class Step(NamedTuple):
    """What a `progress` callback is given. None marks what was not measured.

    A full-batch solver's start is step 0. Mini-batches count steps and epochs from 1, and give the
    cost and gradient on the step's own batch, before the update.
    """

    step: int
    epoch: int | None
    cost: float
    gradient_norm: float
    validation_loss: float | None = None


Callback = Callable[[Step], object]


class Observer:
    """Shows how far a job is, and passes its steps to the user's `callback`."""

    def __init__(
        self, bar: Callable[[int, float], None] | None = None, callback: Callback | None = None
    ) -> None:
        self._bar, self._callback = bar, callback
        self.listens, self._steps, self._stopped = callback is not None, -1, False

    def __call__(self, steps: int, cost: float) -> None:
        if self._bar is not None:
            self._bar(steps, cost)

    def stops_at(self, step: int, cost: float, gradient_norm: float) -> bool:
        """For a `step` of one stage of a full-batch fit, which starts where the last one ended."""
        if self.listens and not self._stopped and (step > 0 or self._steps < 0):
            self._steps += 1
            record = Step(self._steps, None, float(cost), float(gradient_norm))
            self._stopped = self.first_stop([record]) is not None
        return self._stopped

    def first_stop(self, records: Iterable[Step]) -> int | None:
        """Deliver the `records`, up to the step at which any process asks to stop."""
        stop = None
        for record in records:
            # Only True itself, as a logger may return anything.
            answer = self._callback and self._callback(record)
            if answer is True or answer is np.True_:
                stop = record.step
                break
        return min((step for step in processes.gather(stop) if step is not None), default=None)


@contextmanager
def watching(progress: bool | Callback | None, total: int | None) -> Iterator[Observer]:
    """One process's callback makes them all listen, since it may stop them all."""
    callback, wanted = (progress, None) if callable(progress) else (None, progress)
    with progress_bar(wanted, total) as bar:
        observer = Observer(bar, callback)
        observer.listens = any(processes.gather(observer.listens))
        yield observer


@contextmanager
def progress_bar(
    wanted: bool | None, total: int | None = None
) -> Iterator[Callable[[int, float], None]]:
    """A function to call with the steps done and the cost. By default the bar shows only on a
    terminal, and only after a second."""
    automatic = wanted is None and sys.stderr is not None and sys.stderr.isatty()
    due = time.monotonic() + (0 if wanted else QUIET_SECONDS)

    @cache
    def started() -> Callable[..., None]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = "Fitting", BarColumn(), "{task.description}", TimeElapsedColumn()
        console = Console(stderr=True)
        bar = Progress(*columns, console=console, transient=not wanted, redirect_stdout=False)
        task = bar.add_task("", total=total)
        return partial(stack.enter_context(bar).update, task)

    def observe(steps: int, cost: float) -> None:
        if (wanted or automatic) and time.monotonic() >= due:
            started()(completed=steps, description=f"step {steps}, cost {cost:.8g}")

    with ExitStack() as stack:
        yield observe
