"""`logreg gradcheck`."""

import runpy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument, on_or_off, repeatable, switch, take
from logreg_jax.cli.shared import JSON, READING, WEIGHTS, protect, show
from logreg_jax.errors import InputError, unknown

FAILED_CHECK = 1
FUNCTIONS = [
    Argument("--gradient", "Your gradient(params, X, y)."),
    Argument("--cost", "Your cost(params, X, y), in NumPy or JAX."),
    Argument("--loss", "Your loss(logits, y)."),
]
ARGUMENTS = {
    "checking": [
        Argument("data", "A table; generated rows by default.", nargs="?"),
        Argument("formula", "As for fit.", nargs="?"),
        switch("--flat", "Your functions take (theta, X, y), and X has a leading 1."),
        Argument("--reduction", "Whether your cost is a mean (the default) or a sum."),
        on_or_off("--logistic", "Whether your function is meant to be the logistic cost."),
        Argument("--l2", "The ridge penalty.", type=float),
        WEIGHTS,
        Argument("--offset", "A column added to the log-odds."),
        Argument("--positive", "The event."),
        switch("--multinomial", "Check the softmax cost."),
        repeatable("--dtype", "float64 or float32; both by default."),
        Argument("--seed", "For the rows and points.", type=int),
        Argument("--plot", "Draw the Taylor remainders to this .png, .svg or .pdf."),
        JSON,
    ],
    "your own code, as FILE.py:NAME (the file is run as Python)": FUNCTIONS,
    "reading": READING,
}


def run(data: str | None = None, plot: str | None = None, json: bool = False, **given: Any) -> int:
    protect([data], plot)
    references = take(given, FUNCTIONS)
    given |= {name: _function(reference) for name, reference in references.items()}
    formula, options = given.pop("formula", None), lr.ReadOptions(**take(given, READING))
    dtypes = given.pop("dtype", None)
    with _blaming(" or ".join(references.values())) if references else nullcontext():
        result = lr.check_gradient(data, formula, dtypes=dtypes, options=options, **given)
    if plot:
        from logreg_jax.report import canvas

        canvas.save(result.plot(canvas.new_axes(6, 4.5)), plot)
    show(result, json)
    return 0 if result.passed else FAILED_CHECK


def _function(reference: str) -> Callable[..., object]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"Name a function as FILE.py:NAME, not {reference!r}.")
    with _blaming(file):
        functions = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    if name not in functions:
        raise unknown("function", name, functions)
    return functions[name]


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    """A crash in the user's code is bad input, which exits otherwise than a failed check."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{culprit} raised {error!r}") from error
