"""`fit_many`: a model for each of many outcomes on one X."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary
from logreg_jax.data.dataset import Dataset
from logreg_jax.data.spec import Vector
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.data.targets import Targets, read_targets
from logreg_jax.errors import InputError
from logreg_jax.fitting.fit import model_of
from logreg_jax.fitting.spec import Spec, non_negative
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.together import Fitted, Together, batch_vectors
from logreg_jax.model.fitted import Model
from logreg_jax.model.sets import Models
from logreg_jax.resampling.splits import Folds, Split, fold_vector, splits_of
from logreg_jax.rows import Rows, opened
from logreg_jax.runtime import processes
from logreg_jax.runtime.machine import Engine, Precision


class ManyKeywords(TypedDict, total=False):
    """Those of `fit` that `fit_many` takes."""

    weights: Vector | None
    weight_type: str | None
    class_weight: str | Mapping[Any, float] | None
    positive: Label | None
    options: ReadOptions | None
    intercept: bool
    standardize: bool
    covariance: str | None
    tol: float | None
    precision: Precision
    engine: Engine
    progress: bool | None


def fit_many(
    data: Any,
    Y: Any,
    *,
    l2: ArrayLike = 0.0,
    validation: Any = None,
    folds: Folds | None = None,
    groups: Vector | None = None,
    seed: int = 0,
    **keywords: Unpack[ManyKeywords],
) -> Models:
    """Fit a binary model to each column of `Y`, all in the same passes over X.

    Args:
        data: X (n, d) or a table, as for `fit`.
        Y: Labels or proportions (n, targets), as an array or a data frame, with NaN or None where
            one is missing. For a table, also a list of its columns or a formula, "a + b ~ x + z".
        l2: One penalty; or a list, from which each target gets the one of least held-out log loss.
        validation: Rows to choose on: (X, Y), (X, Y, weights), or a table like `data`.
        folds, groups, seed: To choose by cross-validation instead, as in `cross_validate`. A count
            deals the rows at random, in the same way for all targets.
        covariance: None by default; "auto" gives unpenalised targets their standard errors.

    Other keywords are `fit`'s, and apply to each target.
    """
    with processes.together():
        processes.require_alone("Fits of many targets")
    for name in sorted((keywords.keys() - ManyKeywords.__annotations__) & vars(Spec()).keys()):
        raise InputError(f"fit_many does not take {name!r}. Call fit for each target.")
    grid = np.array([non_negative("l2", value) for value in np.ravel(l2)])
    held_out = (validation is not None) + (folds is not None)
    if not len(grid) or held_out > 1 or (len(grid) > 1 and not held_out):
        raise InputError("Give one l2, or a list of them with one of validation and folds.")
    roles = {"folds": None if folds is None else fold_vector(folds), "groups": groups}
    spec = Spec.of({"covariance": None, **keywords}, ManyKeywords, **roles)
    targets = read_targets(data, Y, spec)
    count, inputs = len(targets.names), targets.inputs
    # A neutral outcome, so that no one target's missing labels shape what all share.
    common = replace(targets, columns=[np.arange(inputs.X.shape[0]) % 2], responses=None)
    with Task.open(common.dataset(0, Spec(), (0, 1)), None, spec) as task:
        together, models, scores = Together(task, count), list[Model](), []
        other = None if validation is None else _validation(validation, Y, targets, spec)
        splits = [] if folds is None else splits_of(task.dataset, folds, seed)
        for members in together.groups():
            datasets = [targets.dataset(j, spec) for j in members]
            best, starts = np.zeros(len(members), int), None
            if held_out:
                if other is not None:
                    unseen = [
                        other.dataset(j, spec, d.classes)
                        for j, d in zip(members, datasets, strict=True)
                    ]
                    losses, path = _validate(together, datasets, grid, unseen)
                else:
                    losses, path = _cross_validate(together, datasets, grid, splits)
                order = np.argsort(-grid, kind="stable")  # of equals, the strongest
                best = order[losses[:, order].argmin(axis=1)]
                starts = path[best, np.arange(len(members))]
                scores.append(losses)
            fits = together.fit(datasets, grid[best], starts)
            models += [_named(targets, j, fit) for j, fit in zip(members, fits, strict=True)]
            task.settings.observe(len(models), np.nan)
    return Models(targets.names, tuple(models), np.concatenate(scores) if scores else None)


def _named(targets: Targets, j: int, fit: Fitted) -> Model:
    model, unlabelled = model_of(*fit), np.count_nonzero(~targets.labelled(j))
    roles = {role: name for role, name in model.recipe.roles.items() if role == "weights"}
    changes: dict[str, Any] = {
        "n_used": model.n_used - unlabelled,
        "n_dropped": model.n_dropped + unlabelled,
    }
    if model.status == "one_class":
        changes |= _at_infinity(model, fit.task.dataset.class_totals[1] > 0)
    return replace(model, recipe=replace(model.recipe, roles=roles), **changes)


def _at_infinity(model: Model, event: bool) -> dict[str, Any]:
    """The intercept runs off, and then nothing but a penalty holds the rest."""
    direction = np.eye(1, len(model.theta))[0] * (1 if event else -1)
    limits = np.full(len(direction), 0.0 if model.method.penalised else np.nan)
    limits[0] = direction[0] * np.inf
    return {"direction": direction, "limits": limits}


def _validation(given: Any, Y: Any, targets: Targets, spec: Spec) -> Targets:
    data, labels, *weights = given if isinstance(given, tuple) else (given, Y)
    if labels is Y and targets.responses is None and not isinstance(given, tuple):
        raise InputError("validation must be (X, Y), unless the targets are columns of a table.")
    named = spec.weights if isinstance(spec.weights, str) else None
    own = Spec(weights=weights[0] if weights else named, options=spec.options)
    other = read_targets(data, labels, own, targets.inputs.recipe)
    shapes = [(t.inputs.X.shape[1], len(t.names)) for t in (other, targets)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"The validation data has {shapes[0]} columns and targets, not {shapes[1]}."
        )
    if sorted(other.names) != sorted(targets.names) or other.names == targets.names:
        return other
    columns = [other.columns[other.names.index(name)] for name in targets.names]
    return replace(other, names=targets.names, columns=columns)


def _path(
    together: Together, datasets: Sequence[Dataset], grid: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The θs (penalties, targets, P), each from the last; NaN where there is no finite one."""
    path, starts = np.zeros((len(grid), len(datasets), together.task.size)), None
    for at in np.argsort(-grid):
        results = [
            fit.result for fit in together.fit(datasets, grid[at] * shares, starts, final=False)
        ]
        finite = np.array([result.separation is None for result in results])
        starts = path[at] = np.where(finite[:, None], [result.theta for result in results], np.nan)
    return path


def _losses(rows: Rows, path: np.ndarray) -> np.ndarray:
    """(targets, penalties): the summed loss on the rows of a batch, or infinity."""
    return np.nan_to_num([rows.sum(sums.loss, Binary(), thetas) for thetas in path], nan=np.inf).T


def _validate(
    together: Together, datasets: list[Dataset], grid: np.ndarray, unseen: list[Dataset]
) -> tuple[np.ndarray, np.ndarray]:
    task, path = together.task, _path(together, datasets, grid, np.ones(len(datasets)))
    vectors, how = batch_vectors(unseen), (task.rows.dtype.name, task.spec.engine)
    with opened(
        unseen[0].X, PerRow(np.zeros(len(vectors.y), np.uint8)), task.rows.centre, *how
    ) as rows:
        if not np.isfinite(rows.sum(sums.column_sums)).all():
            rows.reject_non_finite(task.dataset.names)
        losses = _losses(rows.replace(**vectors._asdict()), path)
    return losses / np.maximum(vectors.copies.sum(axis=0), 1e-300)[:, None], path


def _cross_validate(
    together: Together, datasets: list[Dataset], grid: np.ndarray, splits: list[Split]
) -> tuple[np.ndarray, np.ndarray]:
    """As in `cross_validate`, a fold keeps the penalty's strength for each row."""
    task, losses, weight = together.task, np.zeros((len(datasets), len(grid))), 0.0
    totals = np.array([dataset.class_totals.sum() for dataset in datasets])
    for training, tested in splits:
        testing = np.bincount(tested, minlength=len(training))
        trained = [_counting(dataset, training) for dataset in datasets]
        shares = np.array([dataset.class_totals.sum() for dataset in trained]) / totals
        path = _path(together, trained, grid, shares)
        # Without both classes a fold has nothing to say about the penalty.
        usable = np.array([dataset.class_totals.all() for dataset in trained])
        vectors = batch_vectors(
            [_counting(d, testing * ok) for d, ok in zip(datasets, usable, strict=True)]
        )
        losses += _losses(task.rows.replace(**vectors._asdict()), path)
        weight += vectors.copies.sum(axis=0)
    return losses / np.maximum(weight, 1e-300)[:, None], path


def _counting(dataset: Dataset, copies: np.ndarray) -> Dataset:
    return replace(dataset, weights=copies * (1.0 if dataset.weights is None else dataset.weights))
