"""`logreg fit`."""

import os
from typing import Annotated, Any

from typer import Argument, Exit, Option

import logreg_jax as lr
from logreg_jax.cli.fit_options import Cluster, Inference, ModelOptions, Resampling, SolverOptions
from logreg_jax.cli.shared import (
    NOT_CONVERGED,
    AsJson,
    DataFile,
    Reading,
    flag,
    note,
    numbers,
    protect,
    rereadable,
    show,
)
from logreg_jax.errors import InputError
from logreg_jax.status import ANSWERED, EXPLANATIONS

# Below this, a history costs nothing noticeable, and it gives the report its convergence plot.
SMALL_FILE_BYTES = 20 << 20


def fit(
    data: DataFile,
    formula: Annotated[
        str, Argument(help="Such as 'y ~ a + b', or just the outcome for all other columns.")
    ],
    *,
    out: Annotated[str | None, Option(help="Save the model to this JSON file.")] = None,
    as_json: AsJson = False,
    l2: Annotated[
        str | None, Option("--l2", help="The ridge penalty, 1/C. A list with commas for a grid.")
    ] = None,
    l1: Annotated[
        str | None, Option("--l1", help="The lasso penalty. A list with commas for a grid.")
    ] = None,
    firth: Annotated[
        bool, flag("firth", "Firth's bias-reduced fit, finite under separation.")
    ] = False,
    covariance: Annotated[str, Option(help="auto, model, HC0 to HC3, CR0 or none.")] = "auto",
    cluster: Annotated[
        str | None, Option(help="A column of ids, for cluster-robust errors.")
    ] = None,
    threshold: Annotated[
        float, Option(help="The probability from which the event is predicted.")
    ] = 0.5,
    history: Annotated[bool, flag("history", "Keep each step's cost in the saved model.")] = False,
    model_options: ModelOptions,
    inference: Inference,
    resampling: Resampling,
    solving: SolverOptions,
    reading: Reading,
    distributed: Cluster,
) -> None:
    """Fit a model to a table, and print its summary."""
    protect([data, formula, solving.validation], out, resampling.plot, solving.checkpoint)
    penalty: dict[str, Any] = {"l1": numbers("l1", l1), "l2": numbers("l2", l2)}
    _refuse_bad_pairings(resampling, penalty, firth or solving != SolverOptions(), out, inference)
    data = distributed.join(data)
    common = model_options.keywords() | {"options": reading.options()}
    single = common | {name: values[0] if values else 0.0 for name, values in penalty.items()}
    single["cluster"] = cluster
    with rereadable(data) as file:
        extras = _search(file, formula, resampling, cluster, common | penalty)
        if resampling.path:
            show(as_json, extras["path"])
            raise Exit(0 if set(extras["path"].status) <= set(ANSWERED) else NOT_CONVERGED)
        if resampling.cv:
            model = extras["cv"].model
        else:
            alone = distributed == Cluster()
            history |= bool(out) and alone and solving == SolverOptions() and _is_small(file)
            model = lr.fit(
                file,
                formula,
                firth=firth,
                covariance=_covariance_kind(covariance),
                solver=solving.build(resampling.seed),
                history=history,
                **single,
            )
        model = model.with_threshold(threshold)
        if model.status in ANSWERED:
            extras |= _infer(model, file, formula, inference, common["options"])
        if resampling.bootstrap is not None:
            extras["bootstrap"] = lr.bootstrap(
                file, formula, replicates=resampling.bootstrap, seed=resampling.seed, **single
            )
    if not distributed.process_id:
        if out and model.status != "diverged":
            model.save(out)
        show(as_json, model, **extras)
    cut_short = model.method.steps == model_options.max_steps
    trained = solving.batch_size is not None and model.status == "max_steps" and not cut_short
    if model.status not in ANSWERED and not trained:
        note(f"logreg: the fit ended as {model.status!r}. {EXPLANATIONS[model.status]}")
        raise Exit(NOT_CONVERGED)


def _refuse_bad_pairings(
    asked: Resampling, penalty: dict[str, Any], own_solver: bool, out: Any, inference: Inference
) -> None:
    searching, resampled = asked.path or asked.cv, asked.bootstrap is not None
    listed = any(len(values or ()) > 1 for values in penalty.values())
    tuned = (asked.groups, asked.scoring, asked.choose) != (None, "deviance", "best")
    if (searching or resampled) and own_solver:
        raise InputError("--path, --cv and --bootstrap run the default solver, without --firth.")
    if (asked.plot or listed) and not searching:
        raise InputError("--plot and lists of penalties need --path or --cv.")
    if asked.path and (out or asked.cv or resampled or inference != Inference()):
        raise InputError("--path gives many fits and no one model. Use --cv to choose one.")
    if tuned and not asked.cv:
        raise InputError("--groups, --scoring and --choose need --cv.")
    if asked.cv and resampled:
        raise InputError("Choose the penalty with --cv first, then give it to --bootstrap's run.")


def _is_small(file: str) -> bool:
    return os.path.isfile(file) and os.path.getsize(file) < SMALL_FILE_BYTES


def _covariance_kind(text: str) -> str | None:
    if text.lower() == "none":
        return None
    return text.upper() if text[-1:].isdigit() else text


def _search(
    file: str, formula: str, asked: Resampling, cluster: str | None, keywords: dict[str, Any]
) -> dict[str, Any]:
    """The path or the cross-validation, if either was asked for."""
    keywords = keywords | {"l1_ratio": asked.l1_ratio, "count": asked.count}
    if asked.path:
        result = lr.path(file, formula, **keywords)
    elif asked.cv:
        counted = asked.cv.isdecimal()
        result = lr.cross_validate(
            file,
            formula,
            folds=int(asked.cv) if counted else asked.cv,
            groups=asked.groups or (cluster if counted else None),
            seed=asked.seed,
            scoring=asked.scoring,
            choose=asked.choose,
            **keywords,
        )
    else:
        return {}
    if asked.plot:
        from logreg_jax.report import canvas, plots

        draw: Any = plots.path if asked.path else plots.cross_validation
        canvas.save(draw(result, canvas.new_axes(7, 4.5)), asked.plot)
    return {"path" if asked.path else "cv": result}


def _infer(model: Any, file: str, formula: str, wanted: Inference, options: Any) -> dict[str, Any]:
    functions = {
        "profile": wanted.profile and lr.profile_intervals,
        "tests": wanted.tests and lr.term_tests,
        "effects": wanted.effects and lr.marginal_effects,
        "assumptions": wanted.check and lr.check_assumptions,
    }
    labels = formula if formula.endswith(".npy") else None
    return {
        name: function(model, file, labels, options=options)
        for name, function in functions.items()
        if function
    }
