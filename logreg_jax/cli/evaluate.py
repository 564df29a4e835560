"""`logreg evaluate`."""

from contextlib import nullcontext
from json import dumps
from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument, take
from logreg_jax.cli.shared import DATA, JSON, MODEL, OUTCOME, READING, WEIGHTS, protect, rereadable
from logreg_jax.data.files.cells import number_or_none
from logreg_jax.model.sets import load_one
from logreg_jax.runtime.display import Shown


def _threshold(text: str) -> float | str:
    return text.lower() if (number := number_or_none(text)) is None else number


COSTS = [
    Argument("--cost-fp", "The cost of a false positive.", type=float),
    Argument("--cost-fn", "The cost of a false negative.", type=float),
]
BOOTSTRAP = [
    Argument("--bootstrap", "Correct the training scores by so many refits.", type=int),
    Argument("--seed", "The seed of their draws.", type=int),
]
ARGUMENTS = {
    "scoring": [
        MODEL,
        DATA,
        Argument("--threshold", "A probability, or f1 or youden to tune it.", type=_threshold),
        Argument("--out", "Save a copy of the model with this threshold."),
        Argument("--against", "Another model, for a paired test of the two AUCs."),
        OUTCOME,
        WEIGHTS,
        JSON,
    ],
    "the Bayes threshold": COSTS,
    "optimism": BOOTSTRAP,
    "reading": READING,
}


def run(model: str, data: str, out: str | None = None, json: bool = False, **given: Any) -> None:
    against, resampling = given.pop("against", None), take(given, BOOTSTRAP)
    protect([model, data, against], out)
    costs, options = tuple(take(given, COSTS).values()), lr.ReadOptions(**take(given, READING))
    if len(costs) == 1:
        raise lr.InputError("--cost-fp and --cost-fn go together.")
    replicates = resampling.pop("bootstrap", None)
    if resampling and replicates is None:
        raise lr.InputError("--seed is for --bootstrap.")
    fitted, outcome = load_one(model), given.pop("outcome", None)
    threshold, given["options"] = given.pop("threshold", None), options
    more: dict[str, Shown] = {}
    with rereadable(data) if against or replicates else nullcontext(data) as file:
        result = lr.evaluate(
            fitted, file, outcome, threshold=threshold, costs=costs or None, **given
        )
        if against:
            more["against"] = lr.compare_auc(fitted, load_one(against), file, outcome, **given)
        if replicates is not None:
            given |= resampling
            more["optimism"] = lr.optimism(fitted, file, outcome, replicates=replicates, **given)
    if out:
        (fitted if result.threshold is None else fitted.with_threshold(result.threshold)).save(out)
    if json:
        values = result.to_dict() | {name: part.to_dict() for name, part in more.items()}
        print(dumps(values, indent=1, allow_nan=False))
    else:
        print(result, *more.values(), sep="\n\n")
