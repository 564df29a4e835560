"""One self-contained HTML page about a model and some rows."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import jinja2
from matplotlib.axes import Axes

from logreg_jax.errors import InputError, printable
from logreg_jax.model.fitted import Model
from logreg_jax.report import plots
from logreg_jax.report.canvas import new_axes, rendered
from logreg_jax.report.effect_curves import EffectCurves
from logreg_jax.runtime.output import PathArgument, atomically
from logreg_jax.stats.assumptions import check_assumptions
from logreg_jax.stats.evaluation import evaluate
from logreg_jax.stats.revisiting import Revisiting, dataset_for

MOST_EFFECT_CURVES = 12


def write_report(
    model: Model, data: Any, y: Any = None, *, out: PathArgument, **keywords: Unpack[Revisiting]
) -> None:
    """Write the coefficients, plots, scores and assumption checks to `out`, atomically.

    The rows may be new ones, but the assumptions can only be checked on the training rows.
    """
    dataset = dataset_for(model, data, y, keywords)
    evaluation, curves = evaluate(model, dataset, **keywords), EffectCurves(model, dataset)
    try:
        assumptions, unchecked = check_assumptions(model, data, y, **keywords), None
    except InputError as error:
        assumptions, unchecked = None, str(error)
    scoring = [plots.roc, plots.precision_recall, plots.calibration]
    if evaluation.threshold is not None:
        scoring.append(plots.threshold_trade_off)
    ratios = len(plots.odds_ratio_rows(model))
    loader = jinja2.PackageLoader("logreg_jax.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["printable"] = printable
    page = environment.get_template("page.html").render(
        model=model,
        summary=model.summary(),
        odds_ratios=ratios
        and _image("Odds ratios", partial(plots.odds_ratios, model), 7.5, 1.2 + 0.22 * ratios),
        effects=[
            _image(f"Effect of {name}", partial(curves.draw, name), 4.6, 3.0)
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


def _image(title: str, draw: Callable[[Axes], Axes], *size: float) -> dict[str, str]:
    """Inside an <img>, an SVG can run nothing."""
    svg = rendered(draw(new_axes(*size)), "svg")
    return {"title": title, "data": base64.b64encode(svg).decode()}
