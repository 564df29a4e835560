"""Folders and patterns as their files, and folders named `key=value` as columns.

`pyarrow.dataset` does the same, but it imports pandas, which takes longer than most commands.
"""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def files_of(path: str | os.PathLike[str]) -> list[str]:
    """In name order, with those in subfolders, but not bookkeeping such as Spark's _SUCCESS."""
    if os.path.isdir(path):
        found = map(Path, glob.glob("**", root_dir=path, recursive=True))
        kept = (Path(path, f) for f in found if not any(map(_is_bookkeeping, f.parts)))
        return sorted(str(file) for file in kept if file.is_file())
    if os.path.exists(path):
        return [os.fspath(path)]
    matches = filter(os.path.exists, glob.glob(os.fspath(path), recursive=True))
    return sorted({str(Path(file)) for match in matches for file in files_of(match)})


def _is_bookkeeping(name: str) -> bool:
    return name.startswith("_") and "=" not in name


def partitioned(
    files: list[str], path: str | os.PathLike[str]
) -> Iterator[tuple[str, dict[str, str | float | None]]]:
    """Each file, with the value that its folders below `path` give each key."""
    given = Path(path).parts
    folders = ([name for name in Path(file).parent.parts if name not in given] for file in files)
    keys = [dict(name.split("=", 1) for name in names if "=" in name) for names in folders]
    textual = {
        key
        for pairs in keys
        for key, value in pairs.items()
        if value != NULL_PARTITION and not NUMBER.fullmatch(value)
    }
    for file, pairs in zip(files, keys, strict=True):
        yield file, {unquote(key): _value(value, key in textual) for key, value in pairs.items()}


def _value(text: str, is_text: bool) -> str | float | None:
    if text == NULL_PARTITION:
        return None
    return unquote(text) if is_text else float(text)
