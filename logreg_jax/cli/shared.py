"""What the commands share: arguments, inputs and outputs."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from logreg_jax.cli.parsing import Argument, repeatable, switch
from logreg_jax.data.files.sources import files_of, is_stream, save_stream
from logreg_jax.errors import InputError, printable
from logreg_jax.runtime.display import Shown

MODEL = Argument("model", "A file written by fit --out.")
DATA = Argument(
    "data",
    "A CSV, TSV, .gz, Parquet, xlsx, Stata, SPSS, SAS, LIBSVM, .npy or sparse .npz file, a folder, "
    "a quoted pattern, or - for stdin.",
)
OUTCOME = Argument("--outcome", "The column of labels, if not the model's own; or a .npy file.")
WEIGHTS = Argument("--weights", "A column of weights.")
JSON = switch("--json", "Print strict JSON.")
READING = [
    Argument("--delimiter", "The separator of fields; found by default."),
    Argument("--decimal", "The decimal mark, such as ','."),
    Argument("--thousands", "The separator of thousands."),
    Argument("--encoding", "The text's encoding; utf-8 by default."),
    Argument("--skip-rows", "Lines above the header.", type=int),
    Argument("--skip-footer", "Rows at the end to leave out.", type=int),
    Argument("--sheet", "The xlsx sheet; the first by default."),
    repeatable("--missing", "A further spelling of missing."),
]


def protect(inputs: list[str | None], *outputs: str | None) -> None:
    """Before any work: refuse an output that is an input, or that could not be written."""
    named = ["/dev/stdin" if given == "-" else given for given in inputs if given]
    read = [file for name in named for file in files_of(name)]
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
    with tempfile.TemporaryDirectory() as folder:
        yield save_stream(data, folder) if is_stream(data) else data


def show(result: Shown, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if as_json else result)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)
