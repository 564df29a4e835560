"""`logreg predict`: one output row for each input row, a batch at a time."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument, repeatable, switch
from logreg_jax.cli.shared import DATA, MODEL, READING, note, protect
from logreg_jax.data.new_rows import new_rows
from logreg_jax.report.predictions import PredictionWriter
from logreg_jax.runtime.output import atomically

ARGUMENTS = {
    "predicting": [
        MODEL,
        DATA,
        Argument("--out", "Write the CSV here instead of to stdout."),
        repeatable("--keep --id", "A column to copy, such as an id."),
        switch("--interval", "Add an interval for each probability."),
        Argument("--level", "The interval's coverage; 0.95 by default.", type=float),
        Argument("--threshold", "Instead of the model's own.", type=float),
        Argument("--unseen", "For a level new to the model: error (default), empty or reference."),
        Argument("--offset", "The column of offsets, if not the model's own."),
    ],
    "reading": READING,
}


def run(
    model: str,
    data: str,
    out: str | None = None,
    keep: Sequence[str] = (),
    interval: bool = False,
    level: float = 0.95,
    threshold: float | None = None,
    unseen: str = "error",
    offset: str | None = None,
    **reading: Any,
) -> None:
    protect([model, data], out)
    if out and out.lower().endswith((".gz", ".parquet", ".xlsx")):
        raise lr.InputError("Predictions are written as plain CSV. Name the output so.")
    fitted, options = lr.load(model), lr.ReadOptions(**reading)
    writer = PredictionWriter(fitted, tuple(keep), level if interval else None, threshold)
    batches = new_rows(fitted.recipe, fitted.names, data, offset, unseen, options, writer.kept)
    with atomically(out) if out else nullcontext(sys.stdout.buffer) as file:
        empty, blank = writer.write(batches, file, escape_controls=not out and sys.stdout.isatty())
    if empty:
        note(f"{empty:,} incomplete rows have an empty prediction.")
    if blank:
        note(f"{blank:,} blank lines among the rows were skipped, and have no output.")
