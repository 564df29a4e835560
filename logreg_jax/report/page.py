"""One self-contained HTML page about a model and some rows."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack

import jinja2
import numpy as np
from matplotlib.axes import Axes

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.new_rows import NewRows
from logreg_jax.errors import InputError, printable
from logreg_jax.model.fitted import Model
from logreg_jax.report import plots
from logreg_jax.report.canvas import new_axes, rendered
from logreg_jax.report.effect_curves import EffectCurves
from logreg_jax.report.steps import odds_ratios_over_steps
from logreg_jax.runtime.display import Shown, Summary, number
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.runtime.output import PathArgument, atomically
from logreg_jax.stats.assumptions import check_assumptions
from logreg_jax.stats.evaluation import evaluate
from logreg_jax.stats.influence import Influence, influence
from logreg_jax.stats.likelihood import term_tests
from logreg_jax.stats.revisiting import Revisiting, dataset_for

MOST_EFFECT_CURVES, MOST_HELD, MOST_INFLUENTIAL, MOST_TESTED_TERMS = 12, 12, 10, 60

Part = TypeVar("Part")


def write_report(
    model: Model, data: Any, y: Any = None, *, out: PathArgument, **keywords: Unpack[Revisiting]
) -> None:
    """Write the coefficients, plots, scores and assumption checks to `out`, atomically.

    The rows may be new ones, but term tests, influence and assumptions need the training rows.
    """
    dataset = dataset_for(model, data, y, keywords)
    evaluation, curves = evaluate(model, dataset, **keywords), EffectCurves(model, dataset)
    assumptions, unchecked = _or_why_not(partial(check_assumptions, model, data, y, **keywords))
    tests, untested = _or_why_not(partial(_term_tests, model, data, y, keywords))
    pulls, unmeasured = _or_why_not(partial(influence, model, data, y, **keywords))
    scoring = [plots.roc, plots.precision_recall, plots.calibration]
    if evaluation.threshold is not None:
        scoring.append(plots.threshold_trade_off)
    ratios = odds_ratios_over_steps(model, dataset)
    forest = partial(plots.forest, ratios.logs, "odds ratio over the step")
    loader = jinja2.PackageLoader("logreg_jax.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["printable"] = printable
    page = environment.get_template("page.html").render(
        model=model,
        summary=model.summary(),
        ratios=ratios.table,
        forest=ratios.logs and _image("Odds ratios", forest, 7.5, 1.2 + 0.22 * len(ratios.logs)),
        tests=tests and tests.summary(),
        untested=untested,
        influential=pulls and _influential(pulls, model, dataset),
        unmeasured=unmeasured,
        effects=[
            _image(f"Effect of {name}", partial(curves.draw, name), 4.6, 3.0)
            | {"held": _held(curves.held, name)}
            for name in curves.strongest(MOST_EFFECT_CURVES)
        ],
        variables=len(curves.columns),
        evaluation=evaluation.summary(),
        scoring=[_image(p.__name__.replace("_", " "), partial(p, evaluation)) for p in scoring],
        convergence=model.history
        and _image("Convergence", partial(plots.convergence, model.history)),
        assumptions=assumptions,
        unchecked=unchecked,
    )
    with atomically(out) as file:
        file.write(page.encode())


def _or_why_not(part: Callable[[], Part]) -> tuple[Part | None, str | None]:
    """What does not apply to this model or these rows gives way to its reason."""
    try:
        return part(), None
    except InputError as error:
        return None, str(error)


def _term_tests(model: Model, data: Any, y: Any, keywords: Revisiting) -> Shown:
    design = model.recipe.design
    if len(design.terms if design else model.names) > MOST_TESTED_TERMS:
        raise InputError(f"Over {MOST_TESTED_TERMS} terms are left to lr.term_tests.")
    return term_tests(model, data, y, **keywords)


def _influential(found: Influence, model: Model, dataset: Dataset) -> Summary:
    top = np.argsort(-np.nan_to_num(found.cooks_distance))[:MOST_INFLUENTIAL]
    offset = None if dataset.offset is None else dataset.offset[top]
    p = model.family.probabilities(model.logits_of(NewRows(dense_rows(dataset.X, top), offset)))
    labelled = dataset.y.dtype.kind == "u"
    measures = found.leverage, found.deviance_residual, found.cooks_distance
    rows = [
        [
            str(dataset.row_number(i)),
            str(model.classes[dataset.y[i]]) if labelled else number(dataset.y[i]),
            *map(number, [probability, *(values[i] for values in measures)]),
        ]
        for i, probability in zip(top, p, strict=True)
    ]
    columns = ["row", "outcome", "probability", "leverage", "deviance residual", "Cook's distance"]
    return Summary([], columns, rows)


def _held(values: dict[str, str], varied: str) -> str:
    others = [f"{name} = {value}" for name, value in values.items() if name != varied]
    if len(others) > MOST_HELD:
        others[MOST_HELD:] = [f"{len(others) - MOST_HELD:,} more at their typical values"]
    return "; ".join(others)


def _image(title: str, draw: Callable[[Axes], Axes], *size: float) -> dict[str, str]:
    """Inside an <img>, an SVG can run nothing."""
    svg = rendered(draw(new_axes(*size)), "svg")
    return {"title": title, "data": base64.b64encode(svg).decode()}
