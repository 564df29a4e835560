"""The `logreg` command: parse, call, print. Heavy imports wait until a command runs."""

import gc
import os
import sys

import typer

from logreg_jax.cli import fit, predict, research, score
from logreg_jax.cli.hosting import cache_compilations, checked_stdout, clean_up_on_sigterm
from logreg_jax.cli.shared import BAD_INPUT, expanded
from logreg_jax.errors import InputError, printable

app = typer.Typer(
    help="Logistic regression on JAX: from a table to coefficients and decisions.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    fit.fit,
    predict.predict,
    score.evaluate,
    score.report,
    research.gradcheck,
    research.run,
):
    app.command()(expanded(command))


def main() -> None:
    cache_compilations()
    clean_up_on_sigterm()
    gc.set_threshold(200_000)  # importing JAX would otherwise spend a fifth of its time collecting
    sys.setswitchinterval(1e-4)  # or the threads that read a file wait on that import at every call
    try:
        with checked_stdout():
            app(prog_name="logreg")
    except (InputError, OSError, MemoryError) as error:
        print(f"logreg: {printable(_describe(error))}", file=sys.stderr)
        if isinstance(error, ConnectionAbortedError):
            os._exit(BAD_INPUT)  # JAX's exit handler would wait for the process that is gone
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # nor is there any point in collecting on the way out


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or "There is not enough memory."
