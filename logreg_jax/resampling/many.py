"""Many fits over one X: in groups that share each pass, then alone for those that fail."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.fitting.assembly import limits
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.spec import Spec
from logreg_jax.fitting.task import Task
from logreg_jax.model.coefficients import uncentre
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes
from logreg_jax.solvers.batch import solve_together
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome

MOST_GROUPED_PARAMETERS = 300


class Fit(NamedTuple):
    theta: np.ndarray  # finite, and centred
    estimates: np.ndarray  # in the user's units, with NaN and ±inf as in a `Model`
    status: str
    direction: np.ndarray | None = None  # a separated fit is theta + ∞·direction

    @classmethod
    def at(cls, task: Task, objective: Objective, theta: np.ndarray, status: Outcome) -> "Fit":
        """One that is known to have no aliased column and no separated row."""
        if status == Outcome.INVALID_INPUT:
            task.reject_non_finite()
        theta = task.symmetric(theta, objective)
        return cls(theta, uncentre(theta, task.rows.centre), status.label)


class Group(NamedTuple):
    """Some fits, as `solve_together` takes them."""

    rows: Rows
    objective: Objective
    starts: np.ndarray
    hessians: np.ndarray


def resampling_spec(keywords: Mapping[str, Any], taken: type, **more: Any) -> Spec:
    with processes.together():
        processes.require_alone("Bootstrap, paths and cross-validation")
    return Spec.of(keywords, taken, **more)


def can_group(task: Task) -> bool:
    """Unpenalised columns are left to single fits, which check them for separation."""
    small = task.size <= MOST_GROUPED_PARAMETERS
    return small and not task.rows.is_sparse and bool(task.factors.all())


def fit_in_groups(
    task: Task,
    objective: Objective,
    count: int,
    together: Callable[[np.ndarray], Group],
    alone: Callable[[int], Fit],
    exact: bool = False,
) -> list[Fit]:
    """`count` fits that penalise the entries that `objective` does. `together` poses those of the
    given numbers, and `alone` makes one that did not converge in its group."""
    rows = task.rows
    most = max(min(128, (1 << 26) // rows.n, (1 << 22) // task.size**2), 1)  # bounds the memory
    groups = -(-count // most)
    # The last fit is repeated to give all groups one shape, which JAX compiles once.
    members = np.minimum(np.arange(count + -count % groups), count - 1).reshape(groups, -1)
    tolerance = task.settings.tolerance(rows)

    def solve(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return solve_together(*together(numbers), tolerance, exact)

    # Small data leaves cores idle within a group, so its groups run side by side.
    small = rows.n * rows.d <= 1 << 21 and not rows.machine.accelerated and groups > 1
    fits: list[Fit] = []
    for thetas, done in rows.in_parallel(solve, members) if small else map(solve, members):
        for theta, converged in zip(thetas[: count - len(fits)], done, strict=False):
            fits.append(
                Fit.at(task, objective, theta, Outcome.CONVERGED) if converged else alone(len(fits))
            )
        task.settings.observe(len(fits), np.nan)
    return fits


def fit_alone(
    task: Task, objective: Objective, start: np.ndarray | None = None
) -> tuple[Fit, Estimate]:
    """One fit with all the checks of `fit`."""
    theta = task.null_start() if start is None else start
    result = estimate(task, objective, theta, warm=start is not None)
    fit, unbounded = Fit.at(task, objective, result.theta, result.status), limits(task, result)
    estimates = np.where(unbounded == 0, np.where(result.aliased, np.nan, fit.estimates), unbounded)
    direction = None if result.separation is None else result.separation.direction
    return fit._replace(estimates=estimates, direction=direction), result


def is_regular(result: Estimate) -> bool:
    return result.status == Outcome.CONVERGED and not result.aliased.any()


def stacked(task: Task, fits: list[Fit]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fits' coefficients (fits, d[, k]), intercepts (fits[, k]) and statuses (fits,)."""
    tables = task.family.layout.table(np.array([fit.estimates for fit in fits]))
    return tables[:, 1:], tables[:, 0], np.array([fit.status for fit in fits])
