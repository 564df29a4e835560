"""`logreg ask`."""

import csv
from collections.abc import Sequence
from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument, repeatable, switch, take
from logreg_jax.cli.shared import JSON, MODEL, OUTCOME, READING, WEIGHTS, show
from logreg_jax.model.sets import load_one

ARGUMENTS = {
    "the question": [
        MODEL,
        Argument("data", "Rows to average over; tests and contrasts need none.", nargs="?"),
        repeatable("--test", "A term, or an equation such as 'a = b', for one joint Wald test."),
        repeatable("--contrast", "NAME=A,B: the odds ratio of A against B; --at gives the rest."),
        switch("--margins", "Average predicted probabilities."),
        switch("--effects", "Average marginal effects."),
    ],
    "its details": [
        repeatable("--at", "NAME=VALUE or NAME=VALUE,VALUE: set a variable in every row."),
        Argument("--over", "A column: average within each of its groups."),
        Argument("--scale", "Of effects: difference (default) or ratio."),
        Argument("--level", "The intervals' coverage; 0.95 by default.", type=float),
        OUTCOME,
        WEIGHTS,
        JSON,
    ],
    "reading": READING,
}
AVERAGING = {"data", "at", "over", "level", "outcome", "weights", *(f.keyword for f in READING)}
DETAILS = {
    "test": set(),
    "contrast": {"at", "level"},
    "margins": AVERAGING,
    "effects": {*AVERAGING, "scale"},
}


def run(model: str, json: bool = False, **given: Any) -> None:
    if len(asked := given.keys() & DETAILS) != 1:
        raise lr.InputError("Ask one of --test, --contrast, --margins and --effects.")
    subject, fitted = given.pop(question := asked.pop()), load_one(model)
    for name in given.keys() - DETAILS[question]:
        raise lr.InputError(f"--{question} takes no {name.replace('_', '-')}.")
    at = _settings(given.pop("at", ()))
    if question == "test":
        return show(lr.wald_test(fitted, subject), json)
    if question == "contrast":
        pairs = _settings(subject)
        if any(len(v) != 2 for v in pairs.values()) or any(len(v) != 1 for v in at.values()):
            raise lr.InputError("Give two values in each --contrast, and one in each --at.")
        a, b = (at | {name: [pair[side]] for name, pair in pairs.items()} for side in (0, 1))
        return show(lr.contrast(fitted, a, b, **given), json)
    if "data" not in given:
        raise lr.InputError(f"--{question} averages over rows. Name their file after the model's.")
    rows = given.pop("data"), given.pop("outcome", None)
    options = lr.ReadOptions(**take(given, READING))
    average = lr.margins if question == "margins" else lr.marginal_effects
    return show(average(fitted, *rows, at=at, options=options, **given), json)


def _settings(words: Sequence[str]) -> dict[str, list[str]]:
    """Values are a line of CSV, so one that holds a comma goes in double quotes."""
    settings: dict[str, list[str]] = {}
    for word in words:
        name, _, values = word.partition("=")
        if not values or not values.isprintable():
            raise lr.InputError(f"Write NAME=VALUE or NAME=VALUE,VALUE, not {word!r}.")
        settings.setdefault(name.strip(), []).extend(*csv.reader([values], skipinitialspace=True))
    return settings
