"""Fit a grid of penalties on several sets of training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.data.dataset import class_totals
from logreg_jax.errors import InputError
from logreg_jax.fitting.aliasing import inverse_root
from logreg_jax.resampling.paths import Grid, trace
from logreg_jax.resampling.study import Fit, Study
from logreg_jax.solvers.batch import solve_together
from logreg_jax.solvers.minimise import minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome


def fit_folds(
    study: Study, grid: Grid, training: list[np.ndarray], keep_strength_per_row: bool
) -> list[list[Fit]]:
    """Every penalty on every training set, which is given as how often each row counts.

    Scales and balanced weights come from the training rows alone.
    """
    task, total = study.task, study.task.dataset.class_totals.sum()
    base = 1.0 if task.dataset.weights is None else task.dataset.weights
    copies = [_copies(study, kept, k) for k, kept in enumerate(training)]
    shares = [float((base * own).sum() / total) if keep_strength_per_row else 1.0 for own in copies]
    scales = [
        study.scales_of(task.rows.replace(weights=base * own)) if study.standardize else 1.0
        for own in copies
    ]

    def alone(k: int, positions: Any) -> list[Fit]:
        own = Grid(grid.l1[positions] * shares[k], grid.l2[positions] * shares[k])
        return trace(
            study, task.rows.replace(weights=base * copies[k]), own, scales[k], study.settings
        )

    if not study.can_batch or grid.l1.any() or not grid.l2.all():
        return [alone(k, slice(None)) for k in range(len(training))]
    # A rough path on all the rows gives every fold a start and a Hessian, though not its answer.
    starts, hessians = _rough_path(study, grid)
    pairs = [(k, g) for k in range(len(training)) for g in range(len(grid.l2))]
    size = study.group_size(len(pairs))

    def solve(group: list[tuple[int, int]]) -> list[tuple[np.ndarray, bool]]:
        full = group + group[-1:] * (size - len(group))
        ridges = np.array(
            [study.objective(grid.l2[g] * shares[k], 0.0, scales[k]).penalty.ridge for k, g in full]
        )
        curvature = np.array([hessians[g] * float(training[k].mean()) for k, g in full])
        rows = task.rows.replace(copies=np.column_stack(copies)[:, [k for k, _ in full]])
        start = np.array([starts[g] for _, g in full])
        found = solve_together(
            rows,
            study.objective(1.0, 0.0).with_penalty(ridge=ridges),
            start,
            curvature,
            study.tolerance,
            False,
        )
        return list(zip(*found, strict=True))[: len(group)]

    groups = [pairs[first : first + size] for first in range(0, len(pairs), size)]
    results = [result for some in study.each_group(solve, groups) for result in some]
    objective, fits = study.objective(1.0, 0.0), [[] for _ in training]  # type: ignore[var-annotated]
    for (k, g), (theta, done) in zip(pairs, results, strict=True):
        fits[k].append(study.converged(theta, objective) if done else alone(k, [g])[0])
    return fits


def _rough_path(study: Study, grid: Grid) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """A Hessian is taken anew only where the fit has moved enough to change it."""
    rows, family = study.task.rows, study.task.family
    theta, starts, hessians = study.task.null_start().astype(rows.dtype), {}, {}
    anchor, hessian = None, np.zeros(0)
    for index in grid.strongest_first():
        objective = study.objective(grid.l2[index], 0.0)
        moved = np.inf
        if anchor is not None:  # one Newton step from the anchor shows how far this fit is from it
            step = _ridge_step(objective, hessian, anchor[1] + objective.penalty.ridge * anchor[0])
            theta = anchor[0] + step
            moved = (
                step
                @ hessian
                @ step
                / max(np.trace(hessian[: family.outputs, : family.outputs]), 1e-300)
            )
        if not moved < 0.02:  # the mean squared change of the logits
            found = minimise(
                rows, objective, theta, replace(study.settings, tol=2.0), warm=anchor is not None
            )
            if found.status == Outcome.INVALID_INPUT:
                study.task.reject_non_finite()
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


def _copies(study: Study, kept: np.ndarray, fold: int) -> np.ndarray:
    dataset = study.task.dataset
    weights = kept * (1.0 if dataset.weights is None else dataset.weights)
    totals = class_totals(dataset.y, weights, len(dataset.classes))
    if not totals.all():
        raise InputError(
            f"Without fold {fold}, no training rows have the class "
            f"{dataset.classes[totals.argmin()]!r}. Every class must be in at least two folds."
        )
    if not study.balanced:
        return kept.astype(np.min_scalar_type(int(kept.max())))
    if dataset.trials is not None:
        raise InputError(
            "Balanced class weights cannot be cross-validated with trials. Give them as a dict."
        )
    unweighted = (totals / np.array(dataset.class_weight)).sum()
    return kept * (unweighted / len(totals) / totals)[dataset.y]
