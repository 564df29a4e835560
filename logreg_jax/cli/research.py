"""`logreg gradcheck` and `logreg run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Argument, Exit, Option

import logreg_jax as lr
from logreg_jax.cli.shared import FAILED_CHECK, AsJson, Reading, flag, note, protect, show
from logreg_jax.errors import InputError, printable, unknown


def _own(what: str) -> Any:
    return Option(metavar="FILE.py:NAME", help=f"Your own {what}. The file is run as Python.")


def gradcheck(
    data: Annotated[str | None, Argument(help="A table; generated rows by default.")] = None,
    formula: Annotated[str | None, Argument(help="As for fit.")] = None,
    *,
    gradient: Annotated[str | None, _own("gradient(params, X, y)")] = None,
    cost: Annotated[str | None, _own("cost(params, X, y)")] = None,
    loss: Annotated[str | None, _own("loss(logits, y)")] = None,
    logistic: Annotated[
        bool | None, Option(help="Whether your function is meant to be the logistic cost.")
    ] = None,
    l2: Annotated[float | None, Option("--l2", help="The ridge penalty.")] = None,
    weights: Annotated[str | None, Option(help="A column of weights.")] = None,
    offset: Annotated[str | None, Option(help="A column added to the log-odds.")] = None,
    positive: Annotated[str | None, Option(help="The event.")] = None,
    multinomial: Annotated[bool, flag("multinomial", "Check the softmax cost.")] = False,
    dtype: Annotated[list[str] | None, Option(help="float64 or float32; both by default.")] = None,
    seed: Annotated[int, Option(help="For the rows and points.")] = 0,
    plot: Annotated[
        str | None, Option(help="Draw the Taylor remainders to this .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Verify gradients and Hessians against finite differences."""
    protect([data], plot)
    result = lr.check_gradient(
        data,
        formula,
        gradient=_function(gradient),
        cost=_function(cost),
        loss=_function(loss),
        logistic=logistic,
        l2=l2,
        weights=weights,
        offset=offset,
        positive=positive,
        multinomial=multinomial,
        dtypes=dtype,
        seed=seed,
        options=reading.options(),
    )
    if plot:
        from logreg_jax.report import canvas

        canvas.save(result.plot(canvas.new_axes(6, 4.5)), plot)
    show(as_json, result)
    raise Exit(0 if result.passed else FAILED_CHECK)


def _function(reference: str | None) -> Any:
    if reference is None:
        return None
    import runpy

    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"Name a function as FILE.py:NAME, not {reference!r}.")
    with _blaming(file):
        functions = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    if name not in functions:
        raise unknown("function", name, functions)
    return _blaming(reference)(functions[name])


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """A crash in the user's code is bad input, which exits otherwise than a failed check."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{culprit} raised {error!r}") from error


def run(
    config: Annotated[str, Argument(help="A TOML file, such as those in configs/.")],
    *,
    out: Annotated[str, Option(help="A new folder for the results.")],
    process_id: Annotated[
        int | None, Option(help="This process's number, for a distributed config.")
    ] = None,
) -> None:
    """Run an experiment from a config."""
    from logreg_jax.runtime.display import Summary

    results = lr.run_experiment(config, out, process_id)
    if process_id:
        return
    columns = list(
        dict.fromkeys(key for row in results for key in row if not key.startswith("coef."))
    )
    cells = [[row.get(key, "") for key in columns] for row in results]
    print(
        Summary(
            [],
            columns,
            [
                [f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row]
                for row in cells
            ],
        )
    )
    note(f"Wrote {printable(out)}")
