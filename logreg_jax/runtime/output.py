"""Writing files so that a failure never leaves half of one."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

PathArgument = str | os.PathLike[str]

_unfinished: set[Path] = set()


class NamedFile(io.FileIO):
    """A file whose failed writes say which it is, as the system's own errors do not."""

    def __init__(
        self, file: PathArgument | int, label: PathArgument, mode: str, closefd: bool = True
    ) -> None:
        self._label = label
        with _naming(label):
            super().__init__(file, mode, closefd)

    def write(self, data: Any) -> int:
        with _naming(self._label):
            return super().write(data)


@contextmanager
def _naming(label: PathArgument) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = str(label)
        raise


@contextmanager
def atomically(path: PathArgument) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only once it is whole."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or /dev/null cannot be replaced
        with io.BufferedWriter(NamedFile(path, path, "wb")) as stream:
            yield stream
        return
    target = Path(path).resolve()
    with draft_of(target) as partial:
        with io.BufferedWriter(NamedFile(partial, path, "xb")) as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            with _naming(path):
                os.fsync(file.fileno())
        with _naming(path):
            partial.replace(target)


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """A hidden name beside `target`, for a file or folder that is removed unless it is renamed."""
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.part")
    _unfinished.add(partial)
    try:
        yield partial
    finally:
        _remove(partial)
        _unfinished.remove(partial)


def remove_unfinished() -> None:
    """For a process that is about to end without unwinding."""
    for partial in list(_unfinished):
        _remove(partial)


def _remove(partial: Path) -> None:
    if partial.is_dir():
        shutil.rmtree(partial)
    else:
        partial.unlink(missing_ok=True)
