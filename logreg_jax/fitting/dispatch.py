"""Route an objective to the procedure that estimates it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logreg_jax.fitting import separation
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.rows import Rows, with_columns
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.proof import minimise_ridge
from logreg_jax.status import Outcome


def estimate(
    rows: Rows,
    objective: Objective,
    start: np.ndarray,
    settings: Settings,
    warm: bool = False,
    need_covariance: bool = False,
    validation_loss: Callable[[np.ndarray], float] | None = None,
) -> Estimate:
    penalised = objective.penalty.entries
    if not isinstance(settings.solver, str):
        return _as_told(rows, objective, start, settings, need_covariance, validation_loss)
    if not penalised.any():
        return maximum_likelihood(
            rows, objective, start, settings, warm=warm, need_covariance=need_covariance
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


def _as_told(
    rows: Rows,
    objective: Objective,
    start: np.ndarray,
    settings: Settings,
    need_covariance: bool,
    validation_loss: Callable[[np.ndarray], float] | None,
) -> Estimate:
    """A first-order solver's iterate is the answer. If it is an unpenalised optimum, it gets
    standard errors, unless the optimum proves not to be unique and finite."""
    if isinstance(settings.solver, MiniBatch):
        from logreg_jax.solvers.minibatch.training import Training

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
        rows, objective, result.theta, Settings(), warm=True, need_covariance=need_covariance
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
