"""What the bootstrap, paths and cross-validation share: data opened once for many fits."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.spec import DataSpec
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, listing
from logreg_jax.fitting.assembly import Choices, assemble, limits
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.task import Task, non_negative, whole_number
from logreg_jax.model.coefficients import uncentre
from logreg_jax.model.fitted import Model
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import is_sparse
from logreg_jax.runtime.progress import progress_bar
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome

MOST_BATCHED_PARAMETERS = 300


class Fit(NamedTuple):
    theta: np.ndarray  # finite, and centred
    estimates: np.ndarray  # in the user's units, with NaN and ±inf as in a `Model`
    status: str
    direction: np.ndarray | None = None  # a separated fit is theta + ∞·direction


@dataclass(frozen=True)
class Study:
    task: Task
    factors: np.ndarray
    standardize: bool
    balanced: bool
    settings: Settings

    @cached_property
    def scales(self) -> Any:
        return self.scales_of(self.task.rows)

    @property
    def tolerance(self) -> float:
        return self.settings.tolerance(self.task.rows)

    def scales_of(self, rows: Rows) -> Any:
        return self.task.deviations(rows) if self.standardize else 1.0

    def objective(self, l2: float, l1: float, scales: Any = None) -> Objective:
        return self.task.objective(l2, l1, self.factors, self.scales if scales is None else scales)

    @property
    def can_batch(self) -> bool:
        """Unpenalised columns are left to single fits, which check them for separation."""
        dense = not is_sparse(self.task.dataset.X)
        return dense and self.task.size <= MOST_BATCHED_PARAMETERS and bool(self.factors.all())

    def group_size(self, count: int) -> int:
        """Fits per batch: as equal as can be, within bounded memory."""
        most = max(min(128, (1 << 26) // self.task.rows.n, (1 << 22) // self.task.size**2), 1)
        return -(-count // -(-count // most))

    def each_group(self, solve: Callable[[Any], Any], groups: list[Any]) -> Iterator[Any]:
        """Small data leaves cores idle within a batch, so its batches run side by side."""
        rows = self.task.rows
        small = rows.n * rows.d <= 1 << 21 and not rows.machine.accelerated and len(groups) > 1
        return rows.in_parallel(solve, groups) if small else map(solve, groups)

    def converged(self, theta: np.ndarray, objective: Objective, status: str = "converged") -> Fit:
        theta = self.task.symmetric(theta, objective)
        return Fit(theta, uncentre(theta, self.task.rows.centre), status)

    def described(self, rows: Rows, objective: Objective, result: Estimate) -> Fit:
        if result.status == Outcome.INVALID_INPUT:
            self.task.reject_non_finite()
        fit = self.converged(result.theta, objective, result.status.label)
        unbounded = limits(replace(self.task, rows=rows), result)
        finite = np.where(result.aliased, np.nan, fit.estimates)
        return fit._replace(
            estimates=np.where(unbounded == 0, finite, unbounded),
            direction=None if result.separation is None else result.separation.direction,
        )

    def model(self, l2: float, l1: float) -> tuple[Model, Estimate]:
        task, objective = self.task, self.objective(l2, l1)
        result = estimate(
            task.rows, objective, task.null_start(), self.settings, need_covariance=True
        )
        if result.status == Outcome.INVALID_INPUT:
            task.reject_non_finite()
        return assemble(
            task, objective, result, Choices(l2, l1, self.standardize), self.settings
        ), result

    def split(self, fits: list[Fit]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fits' coefficients (fits, d[, k]), intercepts (fits[, k]) and statuses (fits,)."""
        tables = np.array([self.task.family.layout.table(fit.estimates) for fit in fits])
        return tables[:, 1:], tables[:, 0], np.array([fit.status for fit in fits])


@contextmanager
def open_study(
    data: Any,
    y: Any,
    roles: dict[str, Any],
    automatic_grid: bool = False,
    /,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    class_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    positive: Label | None = None,
    options: ReadOptions | None = None,
    intercept: bool = True,
    multinomial: bool = False,
    penalty_factor: Any = None,
    standardize: bool | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    precision: str = "auto",
    engine: str = "auto",
    fits: float = 20,
    progress: bool | None = None,
    **unsupported: Any,
) -> Iterator[Study]:
    """The keywords are those of `fit`."""
    if unsupported:
        raise InputError(
            f"{listing(unsupported)} cannot be used here. Resampling takes the keywords of fit "
            "but firth, covariance, solver, init and history; and cluster only in bootstrap."
        )
    limit = None if max_steps is None else whole_number("max_steps", max_steps, 0)
    roles = {"weights": weights, "offset": offset, "trials": trials, **roles}
    with processes.together(), progress_bar(progress) as observe, ExitStack() as stack:
        processes.require_alone("Bootstrap, paths and cross-validation")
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
        task = stack.enter_context(
            Task.open(dataset, dataset.intercept, None, precision, engine, fits)
        )
        settings = Settings(
            tol=None if tol is None else non_negative("tol", tol), max_steps=limit, observe=observe
        )
        if standardize is None:  # a table's columns share no unit, and an array's often do
            standardize = automatic_grid and dataset.table is not None
        yield Study(
            task, task.factors(penalty_factor), standardize, isinstance(class_weight, str), settings
        )
