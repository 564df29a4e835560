"""Fit a grid of penalties on several sets of training rows."""

from dataclasses import replace

import numpy as np

from logreg_jax.core import sums
from logreg_jax.data.dataset import class_totals
from logreg_jax.errors import InputError
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.fitting.task import Task
from logreg_jax.resampling.many import Fit, Group, can_group, fit_in_groups
from logreg_jax.resampling.paths import Grid, trace
from logreg_jax.solvers.minimise import minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome


def fit_folds(
    task: Task, grid: Grid, training: list[np.ndarray], keep_strength_per_row: bool
) -> list[list[Fit]]:
    """Every penalty on every training set, which is given as how often each row counts.

    Scales and balanced weights come from the training rows alone.
    """
    base = 1.0 if task.dataset.weights is None else task.dataset.weights
    copies = [_copies(task, kept, k) for k, kept in enumerate(training)]
    total, count = task.dataset.class_totals.sum(), len(grid.l2)
    shares = [float((base * own).sum() / total) if keep_strength_per_row else 1.0 for own in copies]

    def alone(k: int, positions: slice | list[int]) -> list[Fit]:
        own = Grid(grid.l1[positions] * shares[k], grid.l2[positions] * shares[k])
        return trace(task.weighted(base * copies[k]), own)

    if not can_group(task) or grid.l1.any() or not grid.l2.all():
        return [alone(k, slice(None)) for k in range(len(training))]
    # A rough path on all the rows gives every fold a start and a Hessian, though not its answer.
    starts, hessians = _rough_path(task, grid)
    objective, kept = task.objective(1.0), [float(own.mean()) for own in training]
    scaled = (task.weighted(base * own) if task.spec.standardize else task for own in copies)
    ridges = np.array([own.objective(shares[k]).penalty.ridge for k, own in enumerate(scaled)])

    def together(numbers: np.ndarray) -> Group:
        folds, positions = np.divmod(numbers, count)
        ridge = (ridges[folds] * grid.l2[positions, None]).astype(ridges.dtype)
        return Group(
            task.rows.replace(copies=np.column_stack(copies)[:, folds]),
            objective.with_penalty(ridge=ridge),
            np.array([starts[g] for g in positions]),
            np.array([hessians[g] * kept[k] for k, g in zip(folds, positions, strict=True)]),
        )

    def one(number: int) -> Fit:
        return alone(number // count, [number % count])[0]

    fits = fit_in_groups(task, objective, len(training) * count, together, one)
    return [fits[first : first + count] for first in range(0, len(fits), count)]


def _rough_path(task: Task, grid: Grid) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """A Hessian is taken anew only where the fit has moved enough to change it."""
    rows, family = task.rows, task.family
    theta, starts, hessians = task.null_start().astype(rows.dtype), {}, {}
    anchor, hessian, loose = None, np.zeros(0), replace(task.settings, tol=2.0)
    for index in grid.strongest_first():
        objective = task.objective(grid.l2[index])
        moved = np.inf
        if anchor is not None:  # one Newton step from the anchor shows how far this fit is from it
            step = _ridge_step(objective, hessian, anchor[1] + objective.penalty.ridge * anchor[0])
            theta = anchor[0] + step
            intercepts = np.trace(hessian[: family.outputs, : family.outputs])
            moved = step @ hessian @ step / max(intercepts, 1e-300)
        if not moved < 0.02:  # the mean squared change of the logits
            found = minimise(rows, objective, theta, loose, warm=anchor is not None)
            if found.status == Outcome.INVALID_INPUT:
                task.reject_non_finite()
            theta = found.theta
            rough = rows.compiled is None and getattr(found.metric, "resolved", False)
            statistic = sums.in_float32(sums.second_order) if rough else sums.second_order
            _, gradient, hessian = rows.sum(statistic, family, theta)
            anchor = theta, gradient
        starts[index], hessians[index] = theta.astype(rows.dtype), hessian
    return starts, hessians


def _ridge_step(objective: Objective, hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    root = inverse_root(hessian + np.diag(objective.penalty.ridge).astype(float), objective.free)[0]
    return -(root @ gradient) @ root


def _copies(task: Task, kept: np.ndarray, fold: int) -> np.ndarray:
    dataset = task.dataset
    weights = kept * (1.0 if dataset.weights is None else dataset.weights)
    totals = class_totals(dataset.y, weights, len(dataset.classes))
    if not totals.all():
        raise InputError(
            f"Without fold {fold}, no training rows have the class "
            f"{dataset.classes[totals.argmin()]!r}. Every class must be in at least two folds."
        )
    if not isinstance(task.spec.class_weight, str):
        return kept.astype(np.min_scalar_type(int(kept.max())))
    if dataset.trials is not None:
        raise InputError(
            "Balanced class weights cannot be cross-validated with trials. Give them as a dict."
        )
    unweighted = (totals / np.array(dataset.class_weight)).sum()
    return kept * (unweighted / len(totals) / totals)[dataset.y]
