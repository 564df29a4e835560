"""`logreg evaluate`."""

from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument, take
from logreg_jax.cli.shared import DATA, JSON, MODEL, OUTCOME, READING, WEIGHTS, protect, show
from logreg_jax.data.files.cells import number_or_none
from logreg_jax.model.sets import load_one


def _threshold(text: str) -> float | str:
    return text.lower() if (number := number_or_none(text)) is None else number


COSTS = [
    Argument("--cost-fp", "The cost of a false positive.", type=float),
    Argument("--cost-fn", "The cost of a false negative.", type=float),
]
ARGUMENTS = {
    "scoring": [
        MODEL,
        DATA,
        Argument("--threshold", "A probability, or f1 or youden to tune it.", type=_threshold),
        Argument("--out", "Save a copy of the model with this threshold."),
        OUTCOME,
        WEIGHTS,
        JSON,
    ],
    "the Bayes threshold": COSTS,
    "reading": READING,
}


def run(model: str, data: str, out: str | None = None, json: bool = False, **given: Any) -> None:
    protect([model, data], out)
    costs, options = tuple(take(given, COSTS).values()), lr.ReadOptions(**take(given, READING))
    if len(costs) == 1:
        raise lr.InputError("--cost-fp and --cost-fn go together.")
    fitted, outcome = load_one(model), given.pop("outcome", None)
    result = lr.evaluate(fitted, data, outcome, costs=costs or None, options=options, **given)
    if out:
        (fitted if result.threshold is None else fitted.with_threshold(result.threshold)).save(out)
    show(result, json)
