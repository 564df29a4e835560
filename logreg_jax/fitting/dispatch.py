"""Find a task's start, and route its objective to the procedure that estimates it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.layout import Params
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.files.sources import is_table
from logreg_jax.errors import InputError
from logreg_jax.fitting import separation
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.firth import firth
from logreg_jax.fitting.spec import Spec
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.rows import Rows, with_columns
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.solvers.proof import minimise_ridge
from logreg_jax.status import Outcome


def optimum(task: Task) -> tuple[Objective, Estimate]:
    """Pose the task's own objective, and estimate it."""
    spec = task.spec
    if task.size > MOST_MATRIX_PARAMETERS and (spec.firth or spec.solver == "newton"):
        raise InputError(
            f"Firth's fit and Newton's method need the whole Hessian, which is limited to "
            f"{MOST_MATRIX_PARAMETERS:,} parameters. This model has {task.size:,}."
        )
    objective = task.objective(spec.l2, spec.l1)
    start, errors = _start(task, objective), spec.covariance is not None
    if spec.firth:
        result = firth(task.rows, objective, start, task.settings)
    elif spec.first_order:
        result = _as_told(task, objective, start)
    else:
        result = estimate(task, objective, start, spec.init is not None, errors)
    if result.status == Outcome.INVALID_INPUT:
        task.reject_non_finite()
    return objective, result


def estimate(
    task: Task, objective: Objective, start: np.ndarray, warm: bool, errors: bool = False
) -> Estimate:
    """By a second-order solver. A `warm` start is near the optimum."""
    rows, settings, penalised = task.rows, task.settings, objective.penalty.entries
    if not penalised.any():
        return maximum_likelihood(
            rows, objective, start, settings, warm=warm, need_covariance=errors
        )
    if objective.layout.grid(objective.free & ~penalised)[1:].any():
        return _partly_penalised(rows, objective, start, settings)
    return Estimate.of(rows, objective, _minimise(rows, objective, start, settings, warm))


def _minimise(
    rows: Rows, objective: Objective, start: np.ndarray, settings: Settings, warm: bool = False
) -> Minimum:
    if objective.penalty.is_smooth:
        return minimise_ridge(rows, objective, start, settings, warm)
    from logreg_jax.solvers.lasso.paths import lasso_fit

    return lasso_fit(rows, objective, start, settings, warm)


def _as_told(task: Task, objective: Objective, start: np.ndarray) -> Estimate:
    """A first-order solver's iterate is the answer. If it is an unpenalised optimum, it gets
    standard errors, unless the optimum proves not to be unique and finite."""
    rows, settings, errors = task.rows, task.settings, task.spec.covariance is not None
    if isinstance(settings.solver, MiniBatch):
        from logreg_jax.solvers.minibatch.training import Training

        given = settings.solver.validation
        with nullcontext() if given is None else _validation_loss(task, given) as validation_loss:
            minimum = Training(rows, objective, settings).run(start, validation_loss)
    else:
        minimum = minimise(rows, objective, start, settings)
    result = Estimate.of(rows, objective, minimum)
    if minimum.status != Outcome.CONVERGED:
        return result
    if objective.penalty.entries.any():
        exactly = minimise_ridge(rows, objective, result.theta, Settings(tol=settings.tol), True)
        hidden = minimum.value - exactly.value > _allowance(rows, settings, exactly.value)
        return replace(result, status=Outcome.STALLED) if hidden else result
    exact = maximum_likelihood(
        rows, objective, result.theta, Settings(), warm=True, need_covariance=errors
    )
    if exact.status == Outcome.CONVERGED and not exact.aliased.any():
        if result.loss - exact.loss > _allowance(rows, settings, exact.loss):
            return replace(result, status=Outcome.STALLED)
        return replace(result, root=exact.root)
    return replace(exact, steps=result.steps, history=result.history)


def _allowance(rows: Rows, settings: Settings, least: float) -> float:
    """How far above the `least` value a converged one can be."""
    return 1e4 * settings.tolerance(rows) ** 2 + 100 * float(np.finfo(rows.dtype).eps) * abs(least)


def _partly_penalised(
    rows: Rows, objective: Objective, start: np.ndarray, settings: Settings
) -> Estimate:
    """A penalty keeps its own coefficients finite, so only the others can be aliased or separate
    the rows. A fit of those alone settles both questions first."""
    bare = ~objective.layout.grid(objective.penalty.entries)[:, 0]
    columns = np.flatnonzero(bare[1:])
    entries = objective.layout.entries(columns)
    reduced = objective.only(columns).with_penalty(lasso=None)
    alone = maximum_likelihood(with_columns(rows, columns), reduced, start[entries], Settings())

    def widened(values: np.ndarray, others: np.ndarray | int = 0) -> np.ndarray:
        full = np.full((len(start), *values.shape[1:]), others, values.dtype)
        full[entries] = values
        return full

    if (found := alone.separation) is not None:
        rows = separation.saturate(rows, objective.family, found.separated)
        found = found._replace(
            direction=widened(found.direction), unbounded=widened(found.unbounded)
        )
    objective = replace(objective, free=widened(alone.free, objective.free))
    minimum = _minimise(rows, objective, widened(alone.theta, start), settings)
    status = alone.status if minimum.status == Outcome.CONVERGED else minimum.status
    result = Estimate.of(rows, objective, minimum._replace(status=status))
    null_space = None if alone.null_space is None else widened(alone.null_space)
    return replace(result, aliased=widened(alone.aliased), null_space=null_space, separation=found)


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
def _validation_loss(
    task: Task, given: Any
) -> Iterator[Callable[[np.ndarray], tuple[float, float]]]:
    """A function from θ to the total loss on the `given` data, and its total weight."""
    with validation_task(task, given) as held_out:
        yield lambda theta: (_loss(held_out, theta), float(held_out.dataset.class_totals.sum()))


@contextmanager
def validation_task(task: Task, given: Any) -> Iterator[Task]:
    """A table, (X, y) or (X, y, weights), read and centred as the task's own rows were."""
    trained = task.dataset
    is_array = hasattr(given, "shape") and not is_table(given)
    if is_array or (isinstance(given, tuple) and len(given) not in (2, 3)):
        raise InputError("validation must be a table, or a tuple (X, y) or (X, y, weights).")
    data, y, *weights = given if isinstance(given, tuple) else (given, None)
    if None in (trained.recipe.roles.get(role, "") for role in ("offset", "trials")):
        raise InputError("With validation data, offset and trials must be columns of the tables.")
    keywords: dict[str, Any] = trained.recipe.roles | dict(zip(["weights"], weights, strict=False))
    keywords |= {"cluster": None, "precision": task.rows.dtype.name}
    factors = trained.class_weight and dict(zip(trained.classes, trained.class_weight, strict=True))
    spec = Spec(
        **keywords,
        options=task.spec.options,
        intercept=task.intercept,
        multinomial=task.spec.multinomial,
        class_weight=factors or None,
        weight_type="sampling",
        engine="numpy" if task.rows.machine.engine == "numpy" else "jax",
    )
    recipe, classes = trained.recipe, trained.classes
    dataset = read_dataset(data, y, spec, recipe=recipe, classes=classes, width=task.rows.d)
    if (width := dataset.X.shape[1]) != task.rows.d:
        raise InputError(f"The validation data has {width} columns, not {task.rows.d}.")
    with Task.open(dataset, None, spec, centre=task.rows.centre) as held_out:
        held_out.deviations(held_out.rows)  # names any cell that is not finite
        yield held_out
