"""Mini-batch training over a row source: epochs, early stopping and the final status."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.layout import History
from logreg_jax.rows import Rows
from logreg_jax.rows.shuffling import Shuffler
from logreg_jax.runtime import processes
from logreg_jax.solvers.first_order import GradientDescent, Iterate, Optax
from logreg_jax.solvers.minibatch.checkpoint import Checkpoint, version_of
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minibatch.steps import train_on
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome

# A column this many spreads from zero, such as a timestamp, is trained about its centre: in the
# user's units no step size would suit it, and float32 could not hold the intercept.
FAR_FROM_ZERO = 1000


class Progress(NamedTuple):
    """All that a resumed run needs. The shuffle follows from the seed and the epoch."""

    iterate: Iterate
    epoch: Any
    stack: Any
    best_theta: Any
    best_loss: Any
    best_epoch: Any


class Training:
    def __init__(self, rows: Rows, objective: Objective, settings: Settings) -> None:
        processes.require_alone("Mini-batch training")
        self.rows, self.objective, self.settings = rows, objective, settings
        self.history: list[History] = []
        self.plan: MiniBatch = settings.solver
        weights, path = rows.vectors.weights, self.plan.checkpoint
        # A run saved in format 1 ends as it began: over all rows, with no column shifted.
        as_given = path is not None and version_of(Path(path)) == 1
        chosen = None if as_given or weights is None else np.flatnonzero(weights)
        self.shuffler = Shuffler(rows, self.plan.batch_size, chosen)
        self.stepped = objective if as_given else _without_far_centres(rows, objective)
        self.limit = self.shuffler.per_epoch * self.plan.epochs
        if settings.max_steps is not None:
            self.limit = min(self.limit, settings.max_steps)
        given = self.plan.optimizer
        # A schedule that is made for a number of steps does not suit a run of another length.
        self.scheduled_steps = max(self.limit, 1) if callable(given) else 0
        self.solver = Optax(given(self.scheduled_steps) if callable(given) else given)

    def run(self, start: np.ndarray, validate: Callable[[np.ndarray], float] | None) -> Minimum:
        start, plan = start.astype(self.rows.dtype), self.plan
        start_value, start_gradient = self._evaluate(start)
        if not np.isfinite(start_value):
            return Minimum(start, np.nan, Outcome.INVALID_INPUT, 0)
        now = Progress(self.solver.init(self.stepped, start), 0, 0, start, np.inf, 0)
        checkpoint = self._checkpoint(now.iterate, start_value, start_gradient)
        now = checkpoint.resume(now) if checkpoint else now
        theta, steps, stopped = self._record(now), self._steps(now), False
        while steps < self.limit and np.isfinite(theta).all():
            if stopped := validate is not None and now.epoch - now.best_epoch >= plan.patience:
                break
            now = self._run_epoch(now, checkpoint)
            theta, steps = self._record(now), min(self._steps(now), self.limit)
            if validate is not None and (loss := validate(theta)) < now.best_loss:
                now = now._replace(best_theta=theta, best_loss=loss, best_epoch=now.epoch)
            if checkpoint and steps == self._steps(now):  # an epoch cut short cannot be resumed
                checkpoint.save(now)
        theta = np.asarray(now.best_theta) if now.best_epoch else theta
        value, gradient = self._evaluate(theta)
        if not value <= start_value:
            status = Outcome.DIVERGED
        else:
            status = Outcome.EARLY_STOPPED if stopped else self._status_at(theta, gradient)
        return Minimum(theta, float(value), status, steps, tuple(self.history))

    def _steps(self, now: Progress) -> int:
        shuffler = self.shuffler
        in_epoch = min(now.stack * shuffler.per_stack, shuffler.per_epoch)
        return int(now.epoch * shuffler.per_epoch + in_epoch)

    def _run_epoch(self, now: Progress, checkpoint: Checkpoint | None) -> Progress:
        """The rest of the epoch, or as much of it as the limit on steps allows."""
        shuffler, seed = self.shuffler, [self.plan.seed, int(now.epoch)]
        rows_per_weight = np.asarray(shuffler.n / self.objective.total_weight, self.rows.dtype)
        for batches, count in shuffler.stacks(seed, int(now.stack)):
            allowed = min(count, (self.limit - self._steps(now)) * shuffler.size)
            iterate = train_on(
                self.solver,
                self.stepped,
                now.iterate,
                batches,
                shuffler.remaining_centre,
                np.int32(allowed),
                rows_per_weight,
            )
            now = now._replace(iterate=jax.block_until_ready(iterate), stack=now.stack + 1)
            if allowed < count:
                break
            if checkpoint:
                checkpoint.save(now, only_if_due=True)
            self.settings.observe(int(now.epoch), np.nan)
        return now._replace(epoch=now.epoch + 1, stack=0)

    def _evaluate(self, theta: np.ndarray) -> Any:
        total = self.rows.sum(sums.loss_and_gradient, self.objective.family, theta)
        return self.objective.complete(theta, *total)

    def _record(self, now: Progress) -> np.ndarray:
        """The present θ, which also goes into the history."""
        theta = self.stepped.theta(jax.device_get(now.iterate.params))
        if self.settings.history:
            self.history.append(self.objective.snapshot(theta, *self._evaluate(theta)))
        return theta

    def _status_at(self, theta: np.ndarray, gradient: np.ndarray) -> Outcome:
        """The usual rule; but the intercept's slope nearly always settles it, with no Hessian."""
        tol = self.settings.tolerance(self.rows)
        if gradient[0] ** 2 > tol**2 * self.objective.total_weight:
            return Outcome.MAX_STEPS
        standing_still = Settings(GradientDescent(1.0), tol, max_steps=0)
        return minimise(self.rows, self.objective, theta, standing_still).status

    def _checkpoint(self, first: Iterate, value: float, gradient: np.ndarray) -> Checkpoint | None:
        if self.plan.checkpoint is None:
            return None
        identity = np.array([self.rows.n, self.shuffler.size, self.plan.seed, self.scheduled_steps])
        marks = np.r_[value, self.objective.penalty.ridge, gradient, _probe(self.solver, first)]
        return Checkpoint(Path(self.plan.checkpoint), identity, marks)


def _without_far_centres(rows: Rows, objective: Objective) -> Objective:
    """The objective whose parameters the optimiser sees."""
    far = abs(objective.centre) > FAR_FROM_ZERO
    if far.any():
        squares = rows.sum(sums.moments)[1]
        far &= abs(objective.centre) > FAR_FROM_ZERO * np.sqrt(squares[1:] / squares[0])
    return replace(objective, centre=np.where(far, 0, objective.centre))


def _probe(solver: Optax, iterate: Iterate) -> float:
    """A few updates on a made-up gradient, which tell one optimiser from another."""
    for scale in (1.0, -0.5, 2.0):
        gradient = jax.tree.map(lambda part, s=scale: 0 * part + s, iterate.params)
        iterate = solver.update(
            iterate, gradient, gradient.intercept.sum(), lambda p: p.intercept.sum()
        )
    return float(iterate.params.intercept.sum())
