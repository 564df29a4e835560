"""`logreg predict`: one output row for each input row, a batch at a time."""

import sys
from contextlib import nullcontext
from typing import Annotated, Any

from typer import Option

import logreg_jax as lr
from logreg_jax.cli.shared import DataFile, ModelFile, Reading, flag, note, protect
from logreg_jax.errors import InputError
from logreg_jax.runtime.output import atomically


def predict(
    model: ModelFile,
    data: DataFile,
    *,
    out: Annotated[str | None, Option(help="Write the CSV here instead of to stdout.")] = None,
    keep: Annotated[
        list[str] | None,
        Option("--keep", "--id", help="A column to copy, such as an id. Repeatable."),
    ] = None,
    interval: Annotated[bool, flag("interval", "Add an interval for each probability.")] = False,
    level: Annotated[float, Option(help="The interval's coverage.")] = 0.95,
    threshold: Annotated[float | None, Option(help="Instead of the model's own.")] = None,
    unseen: Annotated[
        str, Option(help="For a level new to the model: error, empty or reference.")
    ] = "error",
    offset: Annotated[
        str | None, Option(help="The column of offsets, if not the model's own.")
    ] = None,
    reading: Reading,
) -> None:
    """Predict each row's probability and class, as CSV."""
    protect([model, data], out)
    if out and out.lower().endswith((".gz", ".parquet", ".xlsx")):
        raise InputError("Predictions are written as plain CSV. Name the output so.")
    from logreg_jax.data.new_rows import new_rows
    from logreg_jax.report.predictions import PredictionWriter

    fitted = lr.load(model)
    writer = PredictionWriter(fitted, tuple(keep or ()), level if interval else None, threshold)
    batches = new_rows(
        fitted.recipe, fitted.names, data, offset, unseen, reading.options(), writer.kept
    )
    destination: Any = atomically(out) if out else nullcontext(sys.stdout.buffer)
    with destination as file:
        empty, blank = writer.write(batches, file, escape_controls=not out and sys.stdout.isatty())
    if empty:
        note(f"{empty:,} incomplete rows have an empty prediction.")
    if blank:
        note(f"{blank:,} blank lines among the rows were skipped, and have no output.")
