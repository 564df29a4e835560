"""The command as a process: its standard output, its signals and its cache of compiled code."""

import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from logreg_jax.runtime.output import NamedFile, remove_unfinished

READER_LEFT = 141  # what a shell reports of a process that SIGPIPE ended
CACHE_FAULT = r"Error \w+ persistent compilation cache entry for '([\w.-]+)'"


class _StandardOutput(NamedFile):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # or Python would fail again as it exits
                os.dup2(nowhere.fileno(), self.fileno())
            if isinstance(error, BrokenPipeError):
                sys.exit(READER_LEFT)
            raise


@contextmanager
def checked_stdout() -> Iterator[None]:
    """A failed write is reported while the command still runs, and `| head` ends it quietly."""
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (open until the process ends)
    elif not sys.stdout.isatty():
        raw = _StandardOutput(sys.stdout.fileno(), "standard output", "wb", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), sys.stdout.encoding)
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    try:
        yield
    finally:
        sys.stdout.flush()


def clean_up_on_sigterm() -> None:
    os.environ.setdefault("JAX_ENABLE_PREEMPTION_SERVICE", "false")  # it would swallow the signal
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, frame: FrameType | None) -> None:
    """Raising an exception instead would wait for blocked threads, and for other processes."""
    from tempfile import TemporaryDirectory

    signal.signal(number, signal.SIG_DFL)
    try:
        remove_unfinished()
        for held in gc.get_objects():
            if type(held) is TemporaryDirectory:
                held.cleanup()
    finally:
        signal.raise_signal(number)


def cache_compilations() -> None:
    """Later runs skip compiling. The cache holds code, so it is used only if it is private."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "logreg_jax")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return
    private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    if private and os.access(folder, os.W_OK):
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        if os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder)) == str(folder):
            _drop_damaged_entries(folder)


def _drop_damaged_entries(folder: Path) -> None:
    """JAX warns of an entry that was cut short, and writes it again only if it is gone."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **keywords: Any) -> None:
        if fault := re.match(CACHE_FAULT, str(message)):
            for entry in folder.glob(f"{fault[1]}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *details, **keywords)

    warnings.filterwarnings("always", CACHE_FAULT)
    warnings.showwarning = drop_or_show
