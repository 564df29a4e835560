"""A progress bar on stderr for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

QUIET_SECONDS = 1.0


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
