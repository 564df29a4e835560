"""`fit`: check the options, read the data, estimate, and name the results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.layout import Params
from logreg_jax.data.dataset import read_dataset
from logreg_jax.errors import InputError
from logreg_jax.fitting.assembly import assemble
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.firth import firth
from logreg_jax.fitting.spec import FitKeywords, Spec
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.model.fitted import Model
from logreg_jax.rows import with_columns
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.status import Outcome


def fit(data: Any, y: Any = None, **keywords: Unpack[FitKeywords]) -> Model:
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
        engine: "jax", "numpy", or "auto" for NumPy if the fit would end before JAX had compiled.
        history: Keep the cost, gradient norm and parameters of every step in `model.history`.
        progress: Force the progress bar on or off.

    Raises:
        InputError: A `ValueError` that names what is wrong with the input.
    """
    with Task.open(data, y, Spec.of(keywords)) as task:
        return model_of(task, *optimum(task))


def optimum(task: Task) -> tuple[Objective, Estimate]:
    """Pose the task's own objective, and estimate it."""
    spec, rows, settings = task.spec, task.rows, task.settings
    if task.size > MOST_MATRIX_PARAMETERS and (spec.firth or spec.solver == "newton"):
        raise InputError(
            f"Firth's fit and Newton's method need the whole Hessian, which is limited to "
            f"{MOST_MATRIX_PARAMETERS:,} parameters. This model has {task.size:,}."
        )
    objective = task.objective(spec.l2, spec.l1)
    start = _start(task, objective)
    if spec.firth:
        result = firth(rows, objective, start, settings)
    else:
        with _validation_loss(task) as validation_loss:
            warm, errors = spec.init is not None, spec.covariance is not None
            result = estimate(rows, objective, start, settings, warm, errors, validation_loss)
    if result.status == Outcome.INVALID_INPUT:
        task.reject_non_finite()
    return objective, result


def model_of(task: Task, objective: Objective, result: Estimate) -> Model:
    """Make the further fits that a summary draws on, and name the results."""
    return assemble(task, objective, result, _null_loss(task), _hopeless(task, objective, result))


def _start(task: Task, objective: Objective) -> np.ndarray:
    spec = task.spec
    if spec.init is None:
        return np.zeros(task.size) if spec.first_order else task.null_start()
    given = _given_start(task, objective)
    if spec.solver != "auto" or spec.max_steps is not None:
        return given
    # A start deep in the tails has no curvature to steer by, and is no help.
    return min(given, task.null_start(), key=lambda theta: _loss(task, theta))


def _given_start(task: Task, objective: Objective) -> np.ndarray:
    """θ for `init`: a `Params`, a `Model`, or a pair of coefficients and intercept."""
    init, layout = task.spec.init, objective.layout
    table = layout.table(np.zeros(task.size))
    try:
        coef, intercept = init if isinstance(init, tuple | list) else (init.coef, init.intercept)
        table[1:], table[0] = np.asarray(coef, float).reshape(table[1:].shape), intercept
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"init must be Params(coef, intercept) with coef of shape {table[1:].shape}."
        ) from error
    if not np.isfinite(table).all():
        raise InputError("init has NaN or infinite values.")
    table = layout.table(layout.theta(Params(table[1:], table[0]), task.rows.centre))
    if layout.shape:  # a first class that is held is the reference
        table -= table[:, :1] * ~layout.table(objective.free)[:, :1]
    return objective.gauged(table.ravel()) * objective.free


def _loss(task: Task, theta: np.ndarray) -> float:
    return float(task.rows.sum(sums.loss_and_gradient, task.family, theta)[0])


@contextmanager
def _validation_loss(task: Task) -> Iterator[Callable[[np.ndarray], float] | None]:
    plan, trained = task.spec.solver, task.dataset
    if not isinstance(plan, MiniBatch) or (given := plan.validation) is None:
        yield None
        return
    data, y, *weights = given if isinstance(given, tuple) else (given, None)
    if None in (trained.recipe.roles.get(role, "") for role in ("offset", "trials")):
        raise InputError("With validation data, offset and trials must be columns of the tables.")
    roles: dict[str, Any] = trained.recipe.roles | dict(zip(["weights"], weights, strict=False))
    factors = trained.class_weight and dict(zip(trained.classes, trained.class_weight, strict=True))
    spec = Spec(
        **roles | {"cluster": None, "precision": task.rows.dtype.name},
        options=task.spec.options,
        intercept=task.intercept,
        multinomial=task.spec.multinomial,
        class_weight=factors or None,
        weight_type="sampling",
        engine="jax",
    )
    dataset = read_dataset(data, y, spec, recipe=trained.recipe, classes=trained.classes)
    if (width := dataset.X.shape[1]) != task.rows.d:
        raise InputError(f"The validation data has {width} columns, not {task.rows.d}.")
    with Task.open(dataset, None, spec, centre=task.rows.centre) as held_out:
        held_out.deviations(held_out.rows)  # names any cell that is not finite
        yield lambda theta: _loss(held_out, theta)


def _null_loss(task: Task) -> float:
    """The loss with no columns: the intercept, if there is one, and the offset."""
    totals, none = task.dataset.class_totals, np.arange(0)
    if task.dataset.offset is None:
        shares = totals / totals.sum() if task.intercept else np.full(len(totals), 1 / len(totals))
        return float(-totals @ np.log(shares))
    bare, start = with_columns(task.rows, none), task.null_start()[: task.family.outputs]
    return minimise(bare, task.objective().only(none), start, Settings()).value


def _hopeless(task: Task, objective: Objective, result: Estimate) -> bool:
    """Whether gradient descent ran out of steps because there is nothing to converge to."""
    spec = task.spec
    if not spec.first_order or isinstance(spec.solver, MiniBatch) or spec.max_steps is not None:
        return False
    small = task.rows.n_total * task.size**2 < 1e8
    if result.status != Outcome.MAX_STEPS or not small or objective.penalty.entries.any():
        return False
    exact = maximum_likelihood(task.rows, objective, task.null_start(), Settings())
    return exact.status == Outcome.SEPARATED
