"""`fit`: check the options, read the data, estimate, and name the results."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, Unpack

import numpy as np

from logreg_jax.errors import InputError
from logreg_jax.fitting.assembly import assemble
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.spec import FitKeywords, Spec
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.model.fitted import Model
from logreg_jax.rows import with_columns
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome

P = ParamSpec("P")


def _data_first(function: Callable[P, Model]) -> Callable[P, Model]:
    """R's `fit("y ~ x", data=rows)` would get only Python's complaint of two values for `data`."""

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> Model:
        if args and "data" in keywords:
            raise InputError(f"The data comes first, as in fit(data, {args[0]!r:.80}).")
        return function(*args, **keywords)

    return checked


@_data_first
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
        intercept: False leaves it out.
        multinomial: Fit a softmax over all the classes.
        options: How to read a file, where that is ambiguous.
        l2, l1: The penalty is (l2/2·Σcoef² + l1·Σ|coef|) / m. l2 is scikit-learn's 1/C.
        penalty_factor: (d,), or a dict by column or term: multiplies each one's penalty.
        standardize: Penalise as if every column had unit variance.
        firth: Firth's bias-reduced fit, which is finite under separation.
        covariance: "auto", "model", "HC0" to "HC3", "CR0", or None for no standard errors.
            "laplace" gives a ridge fit its posterior covariance, with no p-values.
        solver: "auto", "newton", "lbfgs", `GradientDescent`, `MiniBatch` or an optax optimiser.
        tol: The length of the remaining Newton step, in standard errors, at which to stop. By
            default 1e-4, or 1e-3 for the default solver on large data.
        max_steps: By default 2,000; 200 for "newton", and 10,000 for the other solvers.
        init: `Params` or a `Model` to start from.
        precision: "auto", "float64", or "float32" for no float64 on the device at all.
        engine: "jax", "numpy", or "auto" for NumPy if the fit would end before JAX had compiled.
        history: Keep the cost, gradient norm and parameters of every step in `model.history`.
        progress: Force the progress bar on or off; or a function that is given each `Step`, and
            returns True to stop the fit there.

    Raises:
        InputError: A `ValueError` that names what is wrong with the input.
    """
    with Task.open(data, y, Spec.of(keywords)) as task:
        return model_of(task, *optimum(task))


def model_of(task: Task, objective: Objective, result: Estimate) -> Model:
    """Make the further fits that a summary draws on, and name the results."""
    return assemble(task, objective, result, null_loss(task), _hopeless(task, objective, result))


def null_loss(task: Task) -> float:
    """The loss with no columns: the intercept, if there is one, and the offset."""
    totals, none = task.dataset.class_totals, np.arange(0)
    if task.dataset.offset is None:
        shares = totals / totals.sum() if task.intercept else np.full(len(totals), 1 / len(totals))
        return float(-totals @ np.log(np.where(totals > 0, shares, 1)))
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
