"""Estimate many outcomes on one X: in the same passes, and then alone for any that are unusual."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logreg_jax.core.blocks import PerRow
from logreg_jax.data.dataset import Dataset
from logreg_jax.fitting.dispatch import estimate
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.task import Task
from logreg_jax.rows import Rows
from logreg_jax.solvers.alike import Shape, solve_alike
from logreg_jax.solvers.minimise import Minimum
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.proof import large_moves
from logreg_jax.status import Outcome

MOST_TOGETHER = 256
MOST_LABELS = 1 << 25  # rows × targets in a group
MOST_HESSIAN_ENTRIES = 1 << 22
# With more collinearity, a Gram matrix would cost standard errors their eighth digit.
MOST_INFLATION = 1e7


class Fitted(NamedTuple):
    task: Task
    objective: Objective
    result: Estimate


def batch_vectors(datasets: Sequence[Dataset]) -> PerRow:
    """Each target's labels and weights lie together in memory, as its logits will."""
    ones = np.ones(datasets[0].n, np.uint8)
    copies = np.array([ones if d.weights is None else d.weights for d in datasets])
    return PerRow(np.array([d.y for d in datasets]).T[..., None], copies=copies.T)


class Together:
    """For so many targets on the rows of `task`, whose own labels mean nothing."""

    def __init__(self, task: Task, count: int) -> None:
        self.task, self._count, self._unit = task, count, task.objective(1.0)
        self._shape = Shape.of(task.rows, self._unit, count)

    def groups(self) -> list[np.ndarray]:
        most = max(min(MOST_TOGETHER, MOST_LABELS // max(self.task.rows.n, 20 * self.task.size)), 1)
        return np.array_split(np.arange(self._count), -(-self._count // most))

    def fit(
        self,
        datasets: Sequence[Dataset],
        l2: np.ndarray,
        starts: np.ndarray | None = None,
        final: bool = True,
    ) -> list[Fitted]:
        """A start may be NaN. Only a `final` fit gets standard errors."""
        posed = [self._posed(*pair) for pair in zip(datasets, l2, strict=True)]
        mixed = np.flatnonzero([dataset.class_totals.all() for dataset in datasets])
        results: dict[int, Estimate] = {}
        if len(mixed):
            thetas = np.array([posed[j][0].null_start() for j in mixed])
            if starts is not None:
                warm = np.isfinite(starts[mixed]).all(axis=1) & starts[mixed].any(axis=1)
                thetas[warm] = starts[mixed][warm]
            found = self._estimates([posed[j] for j in mixed], thetas, final)
            results = dict(zip(mixed, found, strict=True))
        return [Fitted(*own, results.get(j) or _of_one_class(*own)) for j, own in enumerate(posed)]

    def _posed(self, dataset: Dataset, l2: float) -> tuple[Task, Objective]:
        rows = self.task.rows.replace(y=dataset.y, weights=dataset.weights)
        task, unit = (
            Task(dataset, rows, replace(self.task.spec, l2=l2), self.task.settings),
            self._unit,
        )
        if task.spec.standardize and dataset.weights is not None and dataset.weights.any():
            unit = task.objective(1.0)
        ridge = unit.penalty.ridge * rows.dtype.type(l2)
        total = float(dataset.class_totals.sum())
        return task, replace(unit, total_weight=total).with_penalty(ridge=ridge)

    def _batch(self, posed: Sequence[tuple[Task, Objective]]) -> tuple[Rows, Objective]:
        vectors = batch_vectors([task.dataset for task, _ in posed])
        ridge = np.array([objective.penalty.ridge for _, objective in posed])
        return self.task.rows.replace(**vectors._asdict()), self._unit.with_penalty(ridge=ridge)

    def _estimates(
        self, posed: Sequence[tuple[Task, Objective]], starts: np.ndarray, final: bool
    ) -> list[Estimate]:
        rows, objective = self._batch(posed)
        tol, errors = self.task.settings.tolerance(rows), final and bool(self.task.spec.covariance)
        bare = ~objective.penalty.entries.any(axis=1)
        tol = min(tol, 1e-6) if errors and bare.any() else tol
        thetas, values, steps, done = solve_alike(
            rows, objective, starts.astype(rows.dtype), self._shape, tol
        )
        roots: dict[int, np.ndarray | None] = {}
        each = MOST_HESSIAN_ENTRIES // self.task.size**2 * (not rows.is_sparse)
        doubted = np.flatnonzero(done & bare & (each > 0))
        for some in (doubted[at : at + each] for at in range(0, len(doubted), each or 1)):
            proved = self._roots([posed[j] for j in some], thetas[some], tol)
            roots |= dict(zip(some, proved, strict=True))

        def result(j: int) -> Estimate:
            (task, own), root = posed[j], roots.get(j)
            if done[j] and (root is not None or not bare[j]):
                minimum = Minimum(thetas[j], float(values[j]), Outcome.CONVERGED, int(steps[j]))
                return replace(Estimate.of(task.rows, own, minimum), root=root)
            warm = not bare[j] and bool(np.isfinite(values[j]))  # or it may be running off
            alone = estimate(task, own, thetas[j] if warm else task.null_start(), warm, errors)
            if alone.status == Outcome.INVALID_INPUT:
                task.reject_non_finite()
            return alone

        return [result(j) for j in range(len(posed))]

    def _roots(
        self, posed: Sequence[tuple[Task, Objective]], thetas: np.ndarray, tol: float
    ) -> list[np.ndarray | None]:
        """Of each inverse Hessian, if that proves an unpenalised optimum unique and finite."""
        rows, objective = self._batch(posed)
        loss, gradient, metric = Problem(rows, objective).second_order(thetas)
        gradient = objective.complete(thetas, loss, gradient)[1]
        steps = -metric.solve(gradient)
        sound = metric.resolved & (metric.inflation < MOST_INFLATION)
        sound &= -(steps * gradient).sum(axis=1) <= max(tol, 1e3 * np.finfo(rows.dtype).eps) ** 2
        sound &= rows.sum(large_moves, objective.family, steps) == 0
        roots = metric.root.astype(float)  # type: ignore[union-attr]
        return [root if ok else None for root, ok in zip(roots, sound, strict=True)]


def _of_one_class(task: Task, objective: Objective) -> Estimate:
    if not task.intercept and task.dataset.class_totals.any():  # so nothing need run off
        return estimate(task, objective, np.zeros(task.size), False, bool(task.spec.covariance))
    return Estimate.of(
        task.rows, objective, Minimum(np.zeros(task.size), 0.0, Outcome.ONE_CLASS, 0)
    )
