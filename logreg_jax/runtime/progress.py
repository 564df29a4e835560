"""A progress bar on stderr for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(
    wanted: bool | None, total: int | None = None
) -> Iterator[Callable[[int, float], None]]:
    """A function to call with the steps done and the cost. By default the bar shows only on a
    terminal, and only after a second."""
    automatic = wanted is None and sys.stderr is not None and sys.stderr.isatty()
    due = time.monotonic() + (0 if wanted else QUIET_SECONDS)
    bar: Any = None

    def observe(steps: int, cost: float) -> None:
        nonlocal bar
        if bar is None and (wanted or automatic) and time.monotonic() >= due:
            bar = _start(total, transient=not wanted)
        if bar is not None:
            bar.update(
                bar.task_ids[0], completed=steps, description=f"step {steps}, cost {cost:.8g}"
            )

    try:
        yield observe
    finally:
        if bar is not None:
            bar.stop()


def _start(total: int | None, transient: bool) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "Fitting", BarColumn(), "{task.description}", TimeElapsedColumn()
    bar = Progress(
        *columns, console=Console(stderr=True), transient=transient, redirect_stdout=False
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
