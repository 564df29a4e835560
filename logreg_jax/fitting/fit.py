"""`fit`: check the options, read the data, estimate, and name the results."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.spec import DataSpec
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.assembly import Choices, assemble
from logreg_jax.fitting.covariance import KINDS
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.firth import firth as fit_firth
from logreg_jax.fitting.task import Task, non_negative, whole_number
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.runtime.progress import progress_bar
from logreg_jax.solvers.choice import resolve
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.status import Outcome


def fit(
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    class_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    cluster: Any = None,
    positive: Label | None = None,
    options: ReadOptions | None = None,
    intercept: bool = True,
    multinomial: bool = False,
    l2: float = 0.0,
    l1: float = 0.0,
    penalty_factor: Any = None,
    standardize: bool = False,
    firth: bool = False,
    covariance: str | None = "auto",
    solver: Any = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    init: Any = None,
    precision: str = "auto",
    engine: str = "auto",
    history: bool = False,
    progress: bool | None = None,
) -> Model:
    """Fit a logistic regression.

    Args:
        data: X (n, d) as a NumPy, JAX, memmap or scipy.sparse array; a table, as a data frame or
            one or more files; or an iterable of tables or of (X, y) batches.
        y: Labels or proportions (n,), or a multinomial's class probabilities (n, k).
            For a table, a formula such as "y ~ a + b", or the outcome's name.
        weights, offset, trials, cluster: Each (n,), or a column's name. With `trials`, y counts
            successes. `cluster` makes the errors robust.
        weight_type: "frequency" for copies of a row, or "sampling" for a survey's weights. By
            default, whole weights are frequencies if they are small or form a table of counts.
        class_weight: "balanced", or a dict from class to weight.
        positive: The event; by default the last label in declared or sort order.
        options: How to read a file, where that is ambiguous.
        l2, l1: The penalty is (l2/2·Σcoef² + l1·Σ|coef|) / m. l2 is scikit-learn's 1/C.
        penalty_factor: (d,), or a dict by column or term: multiplies each one's penalty.
        standardize: Penalise as if every column had unit variance.
        firth: Firth's bias-reduced fit, which is finite under separation.
        covariance: "auto", "model", "HC0" to "HC3", "CR0", or None for no standard errors.
        solver: "auto", "newton", "lbfgs", `GradientDescent`, `MiniBatch` or an optax optimiser.
        tol: The length of the remaining Newton step, in standard errors, at which to stop. By
            default 1e-4, or 1e-3 for the default solver on large data.
        init: `Params` or a `Model` to start from.
        precision: "auto", "float64", or "float32" for no float64 on the device at all.
        history: Keep the cost, gradient norm and parameters of every step in `model.history`.
        progress: Force the progress bar on or off.

    Raises:
        InputError: A `ValueError` that names what is wrong with the input.
    """
    choices = Choices(
        non_negative("l2", l2), non_negative("l1", l1), bool(standardize), bool(firth), covariance
    )
    limit = None if max_steps is None else whole_number("max_steps", max_steps, 0)
    settings = Settings(
        resolve(solver),
        None if tol is None else non_negative("tol", tol),
        limit,
        bool(history),
    )
    _refuse_bad_pairings(choices, settings.solver, multinomial, cluster is not None)
    batched = isinstance(settings.solver, MiniBatch)
    roles = {"weights": weights, "offset": offset, "trials": trials, "cluster": cluster}
    with (
        processes.together(),
        ExitStack() as stack,
        progress_bar(progress, solver.epochs if batched else None) as observe,
    ):
        spec = DataSpec(
            **roles,
            positive=positive,
            options=options,
            intercept=intercept,
            multinomial=multinomial,
            class_weight=class_weight,
            weight_type=weight_type,
        )
        dataset = read_dataset(data, y, spec)
        if not isinstance(settings.solver, str):
            if engine == "numpy":
                raise InputError("Gradient descent, optax and mini-batches run on JAX.")
            engine = "jax"
        task = stack.enter_context(Task.open(dataset, dataset.intercept, None, precision, engine))
        if task.size > MOST_MATRIX_PARAMETERS and (firth or settings.solver == "newton"):
            raise InputError(
                f"Firth's fit and Newton's method need the whole Hessian, which is limited to "
                f"{MOST_MATRIX_PARAMETERS:,} parameters. This model has {task.size:,}."
            )
        scales = task.deviations(task.rows) if standardize else 1.0
        objective = task.objective(choices.l2, choices.l1, task.factors(penalty_factor), scales)
        settings = replace(settings, observe=observe)
        start = _start(task, objective, settings, init)
        if firth:
            result = fit_firth(task.rows, objective, start, settings)
        else:
            result = estimate(
                task.rows,
                objective,
                start,
                settings,
                warm=init is not None,
                need_covariance=covariance is not None,
                validation_loss=_validation_loss(task, solver, options, stack) if batched else None,
            )
        if result.status == Outcome.INVALID_INPUT:
            task.reject_non_finite()
        return assemble(task, objective, result, choices, settings)


def _refuse_bad_pairings(choices: Choices, solver: Any, multinomial: bool, clustered: bool) -> None:
    kind = choices.covariance
    if kind is not None and kind not in KINDS:
        raise unknown("covariance", kind, KINDS)
    refusals = {
        "l1 needs the default solver, which can give exact zeros.": choices.l1 and solver != "auto",
        "firth is a penalty of its own, for binary fits with the default solver: leave out l1, l2, "
        "multinomial and solver.": choices.firth
        and (choices.l1 or choices.l2 or multinomial or solver != "auto"),
        "With cluster, covariance must be 'auto', 'HC0', 'HC1' or 'CR0'.": clustered
        and kind in ("model", "HC2", "HC3"),
        "covariance='CR0' needs cluster.": kind == "CR0" and not clustered,
        "HC2 and HC3 are for binary fits. Use HC0 or HC1.": multinomial and kind in ("HC2", "HC3"),
    }
    for message, applies in refusals.items():
        if applies:
            raise InputError(message)


def _start(task: Task, objective: Objective, settings: Settings, init: Any) -> np.ndarray:
    if init is None:
        return task.null_start() if isinstance(settings.solver, str) else np.zeros(task.size)
    given = task.start_at(init, objective)
    if settings.solver != "auto" or settings.max_steps is not None:
        return given

    def loss(theta: np.ndarray) -> float:
        return float(task.rows.sum(sums.loss_and_gradient, task.family, theta)[0])

    # A start deep in the tails has no curvature to steer by, and is no help.
    return min(given, task.null_start(), key=loss)


def _validation_loss(
    task: Task, plan: MiniBatch, options: ReadOptions | None, stack: ExitStack
) -> Callable[[np.ndarray], float] | None:
    if plan.validation is None:
        return None
    data, y, *weights = (
        plan.validation if isinstance(plan.validation, tuple) else (plan.validation, None)
    )
    recipe, trained = task.dataset.recipe, task.dataset
    if None in (recipe.roles.get(role, "") for role in ("offset", "trials")):
        raise InputError("With validation data, offset and trials must be columns of the tables.")
    roles = {role: name for role, name in recipe.roles.items() if role != "cluster"}
    roles |= dict(zip(["weights"], weights, strict=False))
    factors = trained.class_weight and dict(zip(trained.classes, trained.class_weight, strict=True))
    spec = DataSpec(
        **roles,
        options=options,
        multinomial=trained.multinomial,
        class_weight=factors or None,
        weight_type="sampling",
    )
    dataset = read_dataset(data, y, spec, recipe=recipe, classes=trained.classes)
    if (width := dataset.X.shape[1]) != task.rows.d:
        raise InputError(f"The validation data has {width} columns, not {task.rows.d}.")
    held_out = stack.enter_context(
        Task.open(dataset, task.intercept, task.rows.centre, task.rows.dtype.name, "jax")
    )
    held_out.deviations(held_out.rows)  # names any cell that is not finite
    return lambda theta: float(held_out.rows.sum(sums.loss_and_gradient, task.family, theta)[0])
