"""What the commands share: exit codes, groups of options, inputs and outputs."""

import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import typer
from typer import Argument, Option

from logreg_jax.errors import InputError

FAILED_CHECK, BAD_INPUT, NOT_CONVERGED = 1, 2, 3

ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file written by fit --out.")]
DataFile = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, .gz, Parquet or xlsx file, a folder, a quoted pattern, or - for stdin.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print strict JSON.")]


def flag(name: str, help: str) -> Any:
    return Option(f"--{name}", help=help)


@dataclass(frozen=True)
class Reading:
    delimiter: Annotated[str | None, Option(help="The separator of fields; found by default.")] = (
        None
    )
    decimal: Annotated[str | None, Option(help="The decimal mark, such as ','.")] = None
    thousands: Annotated[str | None, Option(help="The separator of thousands.")] = None
    encoding: Annotated[str, Option(help="The text's encoding.")] = "utf-8"
    skip_rows: Annotated[int | None, Option(min=0, help="Lines above the header.")] = None
    skip_footer: Annotated[int | None, Option(min=0, help="Rows at the end to leave out.")] = None
    sheet: Annotated[str | None, Option(help="The xlsx sheet; the first by default.")] = None
    missing: Annotated[
        list[str] | None, Option(help="A further spelling of missing. Repeatable.")
    ] = None

    def options(self) -> Any:
        from logreg_jax.data.table import ReadOptions

        return ReadOptions(**vars(self))


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Show the fields of a command's dataclass parameters as options of its own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in parameters.items() if is_dataclass(p.annotation)
    }

    def call(**values: Any) -> None:
        built = {
            name: kind(**{f: values.pop(f) for f in kind.__annotations__})
            for name, kind in groups.items()
        }
        command(**values, **built)

    flat = [
        inner.replace(kind=inner.KEYWORD_ONLY)
        for name, outer in parameters.items()
        for inner in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [outer]
        )
    ]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    call.__name__, call.__doc__ = command.__name__, command.__doc__
    return call


def protect(inputs: list[str | None], *outputs: str | None) -> None:
    """Before any work: refuse an output that is an input, or that could not be written."""
    from logreg_jax.data.files.sources import files_of

    read = [
        file
        for given in inputs
        if given
        for file in (["/dev/stdin"] if given == "-" else files_of(given))
    ]
    written = [output for output in outputs if output]
    if len({os.path.realpath(output) for output in written}) < len(written):
        raise InputError("Two outputs have the same name.")
    for output in written:
        if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
            raise InputError(
                f"Cannot write {output}: it is a folder, or its folder does not exist."
            )
        if os.path.isfile(output) and any(
            os.path.exists(file) and os.path.samefile(output, file) for file in read
        ):
            raise InputError(f"The output {output} would overwrite an input. Name another file.")


@contextmanager
def rereadable(data: str) -> Iterator[str]:
    """A pipe is saved to a temporary file, for commands that go through the rows more than once."""
    import tempfile

    from logreg_jax.data.files.sources import is_stream, save_stream

    with tempfile.TemporaryDirectory() as folder:
        yield save_stream(data, folder) if is_stream(data) else data


def show(as_json: bool, main: Any, **extras: Any) -> None:
    """Print results that have `summary` and `to_dict`."""
    if as_json:
        document = main.to_dict() | {name: extra.to_dict() for name, extra in extras.items()}
        print(json.dumps(document, indent=1, allow_nan=False))
    else:
        print("\n\n".join(map(repr, [main.summary(), *extras.values()])))


def note(text: str) -> None:
    typer.echo(text, err=True)


def numbers(name: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--{name} takes a number, or several with commas between, not {text!r}."
        ) from None


def assignments(name: str, texts: list[str]) -> dict[str, float]:
    try:
        return {text.rpartition("=")[0]: float(text.rpartition("=")[2]) for text in texts}
    except ValueError:
        raise InputError(f"--{name} takes NAME=NUMBER, not {texts!r}.") from None
