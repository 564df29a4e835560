"""The `logreg` command: parse, call, print. Only the chosen command's module is imported."""

import gc
import os
import sys
from importlib import import_module

from logreg_jax.cli.hosting import cache_compilations, checked_stdout, clean_up_on_sigterm
from logreg_jax.cli.parsing import parse
from logreg_jax.errors import InputError, printable, unknown

BAD_INPUT, INTERRUPTED = 2, 130
COMMANDS = {
    "fit": "Fit a model to a table, and print its summary.",
    "predict": "Predict each row's probability and class, as CSV.",
    "evaluate": "Score a model on labelled rows, and choose its threshold.",
    "ask": "Put a question to a model: a test, a contrast, margins or effects.",
    "report": "Write one self-contained HTML page about a model.",
    "table": "Set saved models side by side, as text, Markdown, LaTeX or HTML.",
    "gradcheck": "Verify gradients and Hessians against finite differences.",
    "run": "Run an experiment from a config.",
}
USAGE = """usage: logreg COMMAND [--help] ...

Logistic regression on JAX: from a table to coefficients and decisions.
"""


def dispatch(words: list[str]) -> int:
    """Run a command line, and return its exit code."""
    if not words or words[0] in ("-h", "--help"):
        print(USAGE, *(f"  {name:11}{purpose}" for name, purpose in COMMANDS.items()), sep="\n")
        return 0 if words else BAD_INPUT
    name, *rest = words
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = import_module(f"{__name__}.{name}")
    return command.run(**parse(name, COMMANDS[name], command.ARGUMENTS, rest)) or 0


def main() -> None:
    gc.set_threshold(200_000)  # imports would otherwise spend a fifth of their time collecting
    cache_compilations()
    clean_up_on_sigterm()
    try:
        with checked_stdout():
            sys.exit(dispatch(sys.argv[1:]))
    except (InputError, OSError, MemoryError) as error:
        print(f"logreg: {printable(_describe(error))}", file=sys.stderr)
        if isinstance(error, ConnectionAbortedError):
            os._exit(BAD_INPUT)  # JAX's exit handler would wait for the process that is gone
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # nor is there any point in collecting on the way out


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error) or "There is not enough memory."
