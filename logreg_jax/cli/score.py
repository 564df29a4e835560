"""`logreg evaluate` and `logreg report`."""

from typing import Annotated

from typer import Option

import logreg_jax as lr
from logreg_jax.cli.shared import (
    AsJson,
    DataFile,
    ModelFile,
    Reading,
    note,
    protect,
    rereadable,
    show,
)
from logreg_jax.errors import InputError, printable

Outcome = Annotated[str | None, Option(help="The column of labels, if not the model's own.")]


def evaluate(
    model: ModelFile,
    data: DataFile,
    *,
    threshold: Annotated[
        str | None, Option(help="A probability, or f1 or youden to tune it on DATA.")
    ] = None,
    cost_fp: Annotated[
        float | None, Option(help="The cost of a false positive, for the Bayes threshold.")
    ] = None,
    cost_fn: Annotated[float | None, Option(help="The cost of a false negative.")] = None,
    out: Annotated[str | None, Option(help="Save a copy of the model with this threshold.")] = None,
    outcome: Outcome = None,
    weights: Annotated[str | None, Option(help="A column of weights.")] = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Score a model on labelled rows, and choose its threshold."""
    protect([model, data], out)
    if (cost_fp is None) != (cost_fn is None):
        raise InputError("--cost-fp and --cost-fn go together.")
    from logreg_jax.data.files.cells import number_or_none

    fitted, costs = lr.load(model), None if cost_fp is None else (cost_fp, cost_fn)
    number = None if threshold is None else number_or_none(threshold)
    wanted = threshold and threshold.lower() if number is None else number
    result = lr.evaluate(
        fitted,
        data,
        outcome,
        threshold=wanted,
        costs=costs,
        weights=weights,
        options=reading.options(),
    )
    if out:
        (fitted if result.threshold is None else fitted.with_threshold(result.threshold)).save(out)
    show(as_json, result)


def report(
    model: ModelFile,
    data: DataFile,
    *,
    out: Annotated[str, Option(help="The HTML file to write.")] = "report.html",
    outcome: Outcome = None,
    reading: Reading,
) -> None:
    """Write one self-contained HTML page about a model."""
    protect([model, data], out)
    fitted = lr.load(model)
    with rereadable(data) as file:
        lr.write_report(fitted, file, outcome, out=out, options=reading.options())
    note(f"Wrote {printable(out)}")
