"""Mini-batch training over a row source: epochs, early stopping and the final status."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from logreg_jax.core import sums
from logreg_jax.errors import InputError
from logreg_jax.rows import Rows
from logreg_jax.rows.shuffling import Shuffler
from logreg_jax.runtime import processes
from logreg_jax.runtime.progress import Step
from logreg_jax.solvers.first_order import GradientDescent, Iterate, Optax
from logreg_jax.solvers.minibatch.checkpoint import Checkpoint, version_of
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minibatch.log import Log
from logreg_jax.solvers.minibatch.steps import train_on, wants_each_row
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome

# A column this many spreads from zero, such as a timestamp, is trained about its centre: in the
# user's units no step size would suit it, and float32 could not hold the intercept.
FAR_FROM_ZERO = 1000

# From θ to the validation data's total loss and total weight.
Validate = Callable[[np.ndarray], tuple[float, float]]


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
        self.rows, self.objective, self.settings = rows, objective, settings
        self.plan: MiniBatch = settings.solver
        plan, path, self.log = self.plan, self.plan.checkpoint, Log()
        sizes = [int(size) for size in (plan.batch_size, plan.epochs, plan.patience)]
        _require_agreement(
            [*sizes, settings.max_steps, settings.history, path is None, plan.validation is None],
            "Every process needs the same MiniBatch, max_steps and history.",
        )
        # A run saved in format 1 ends as it began: over all rows, with no column shifted.
        as_given = path is not None and version_of(Path(path)) == 1
        weights = rows.vectors.weights
        chosen = None if as_given or weights is None else np.flatnonzero(weights)
        self.stepped = objective if as_given else _without_far_centres(rows, objective)
        counted = int(processes.total(rows.n if chosen is None else len(chosen)))
        self.limit = -(-counted // plan.batch_size) * plan.epochs
        if settings.max_steps is not None:
            self.limit = min(self.limit, settings.max_steps)
        given = plan.optimizer
        # A schedule that is made for a number of steps does not suit a run of another length.
        self.scheduled_steps = max(self.limit, 1) if callable(given) else 0
        made = given(self.scheduled_steps) if callable(given) else given
        self.solver = made if isinstance(made, Optax) else Optax(made)
        self.per_example = wants_each_row(self.solver, rows.d, objective.layout.shape)
        self.shuffler = Shuffler(rows, plan.batch_size, chosen, as_given, self.per_example)

    def run(self, start: np.ndarray, validate: Validate | None) -> Minimum:
        start, plan, status = start.astype(self.rows.dtype), self.plan, None
        at_start = cache(partial(self._evaluate, start))
        # All classes are equally likely at zero, which saves a pass.
        blank = not start.any() and self.rows.vectors.offset is None and plan.checkpoint is None
        chance = self.objective.total_weight * np.log(max(self.objective.family.outputs, 2))
        invalid = Minimum(start, np.nan, Outcome.INVALID_INPUT, 0)
        if not blank and not np.isfinite(at_start()[0]):
            return invalid
        now = Progress(self.solver.init(self.stepped, start), 0, 0, start, np.inf, 0)
        checkpoint = None if plan.checkpoint is None else self._checkpoint(now, *at_start())
        now = checkpoint.resume(now, self.log) if checkpoint else now
        if now.stack == len(self.shuffler.firsts) - 1:  # format 1 could save just before validating
            now = self._validated(now, now.iterate, validate)[0]._replace(
                epoch=now.epoch + 1, stack=0
            )
        theta, steps = self._theta(now.iterate), self._steps(now)
        _require_agreement(steps, "The processes' checkpoints differ. Copy one over the others.")
        if not (self.log.entries and self.settings.history):
            self.log = Log()
            self._record(theta, steps, None)
        while steps < self.limit and np.isfinite(theta).all() and status is None:
            if validate is not None and now.epoch - now.best_epoch >= plan.patience:
                status = Outcome.EARLY_STOPPED
                break
            now, steps, stopped = self._run_epoch(now, validate, checkpoint)
            theta, status = self._theta(now.iterate), Outcome.STOPPED if stopped else None
        if now.best_epoch and status != Outcome.STOPPED:
            theta = np.asarray(now.best_theta)
        value, gradient = self._evaluate(theta)
        if not (blank and value <= chance) and not value <= at_start()[0]:
            if not np.isfinite(at_start()[0]):
                return invalid
            if status != Outcome.STOPPED or not np.isfinite(value):
                status = Outcome.DIVERGED
        status = status or self._status_at(theta, gradient)
        history = self.log.history() if self.settings.history else ()
        return Minimum(theta, float(value), status, steps, history)

    def _steps(self, now: Progress) -> int:
        return int(now.epoch * self.shuffler.per_epoch + self.shuffler.firsts[now.stack])

    def _run_epoch(
        self, now: Progress, validate: Validate | None, checkpoint: Checkpoint | None
    ) -> tuple[Progress, int, bool]:
        """The rest of the epoch, or as much of it as the limit and the callback allow. Also the
        steps taken in all, and whether the callback stopped the run."""
        epoch, steps, observe = int(now.epoch) + 1, self._steps(now), self.settings.observe
        whole = epoch * self.shuffler.per_epoch
        end, stop, loss, queued = min(whole, self.limit), None, None, None
        for batches in self.shuffler.stacks([self.plan.seed, epoch - 1], int(now.stack)):
            processes.gather(None)  # a process that has failed says so here, or all would hang
            before, after = steps, self._steps(now._replace(stack=now.stack + 1))
            steps = min(after, end)
            train = partial(train_on, self.solver, self.stepped, now.iterate, batches)
            iterate, measured = train(np.int32(steps - before))
            # One stack waits behind the one that runs: the device is busy, and memory bounded.
            jax.block_until_ready(queued)
            queued = measured
            unjudged = now
            if steps == end:
                now, loss = self._validated(now, iterate, validate)
            if observe.listens:
                records = enumerate(np.asarray(measured)[: steps - before].tolist(), before + 1)
                stop = observe.first_stop(
                    Step(step, epoch, cost, norm, loss if step == end else None)
                    for step, (cost, norm) in records
                )
            if stop is not None and stop < steps:
                iterate, steps, loss = train(np.int32(stop - before))[0], stop, None
            if self.settings.history:
                self.log.batches.append(np.asarray(measured)[: steps - before])
            now = now._replace(iterate=iterate, stack=now.stack + 1)
            # A stack cut short cannot be resumed, and half an epoch is never the best one.
            if checkpoint and steps == after < whole:
                checkpoint.save(
                    unjudged._replace(iterate=iterate, stack=now.stack),
                    self.log,
                    only_if_due=stop is None,
                )
            observe(epoch - 1, np.nan)
            if steps == end or stop is not None:
                break
        self._record(self._theta(now.iterate), steps, loss)
        now = now._replace(epoch=epoch, stack=0)
        if checkpoint and steps == whole:
            checkpoint.save(now, self.log)
        return now, steps, stop is not None

    def _validated(
        self, now: Progress, iterate: Iterate, validate: Validate | None
    ) -> tuple[Progress, float | None]:
        """With the `iterate` that ends the epoch as the best, if it is; and its mean loss."""
        if validate is None:
            return now, None
        total, weight = validate(theta := self._theta(iterate))
        if total < now.best_loss:
            now = now._replace(best_theta=theta, best_loss=total, best_epoch=now.epoch + 1)
        return now, total / weight

    def _evaluate(self, theta: np.ndarray) -> Any:
        total = self.rows.sum(sums.loss_and_gradient, self.objective.family, theta)
        return self.objective.complete(theta, *total)

    def _theta(self, iterate: Iterate) -> np.ndarray:
        return self.stepped.theta(jax.device_get(iterate.params))

    def _record(self, theta: np.ndarray, step: int, loss: float | None) -> None:
        if self.settings.history:
            entry = self.objective.snapshot(theta, *self._evaluate(theta))
            epoch, loss = -(-step // self.shuffler.per_epoch), np.nan if loss is None else loss
            self.log.entries.append(entry._replace(step=step, epoch=epoch, validation_loss=loss))

    def _status_at(self, theta: np.ndarray, gradient: np.ndarray) -> Outcome:
        """The usual rule; but the intercept's slope nearly always settles it, with no Hessian."""
        tol = self.settings.tolerance(self.rows)
        if gradient[0] ** 2 > tol**2 * self.objective.total_weight:
            return Outcome.MAX_STEPS
        standing_still = Settings(GradientDescent(1.0), tol, max_steps=0)
        return minimise(self.rows, self.objective, theta, standing_still).status

    def _checkpoint(self, first: Progress, value: float, gradient: np.ndarray) -> Checkpoint:
        identity = [self.rows.n_total, self.shuffler.size, self.plan.seed, self.scheduled_steps]
        probe = _probe(self.solver, first.iterate, self.per_example)
        marks = np.r_[value, self.objective.penalty.ridge, gradient, probe]
        path = Path(self.plan.checkpoint or "")
        dealing = [] if version_of(path) == 1 else self.shuffler.identity
        return Checkpoint(path, np.array(identity + dealing), marks)


def _require_agreement(value: object, complaint: str) -> None:
    if any(other != value for other in processes.gather(value)):
        raise InputError(complaint)


def _without_far_centres(rows: Rows, objective: Objective) -> Objective:
    """The objective whose parameters the optimiser sees."""
    far = abs(objective.centre) > FAR_FROM_ZERO
    if far.any():
        squares = rows.sum(sums.moments)[1]
        far &= abs(objective.centre) > FAR_FROM_ZERO * np.sqrt(squares[1:] / squares[0])
    return replace(objective, centre=np.where(far, 0, objective.centre))


def _probe(solver: Optax, iterate: Iterate, per_example: bool) -> float:
    """A few updates on a made-up gradient, which tell one optimiser from another."""
    for scale in (1.0, -0.5, 2.0):
        gradient = jax.tree.map(lambda part, s=scale: 0 * part + s, iterate.params)
        if per_example:
            gradient = jax.tree.map(lambda part: part[None], gradient)
        iterate = solver.update(
            iterate, gradient, gradient.intercept.sum(), lambda p: p.intercept.sum()
        )
    return float(iterate.params.intercept.sum())
