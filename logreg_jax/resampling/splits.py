"""From `folds=`, in any of its forms, to the rows that each fold trains and tests on."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.data.dataset import Dataset
from logreg_jax.data.files.cells import number_or_none
from logreg_jax.data.labels import label_factor
from logreg_jax.data.spec import Vector
from logreg_jax.errors import InputError
from logreg_jax.fitting.spec import whole_number

Pairs: TypeAlias = Iterable[tuple[ArrayLike, ArrayLike]]


@runtime_checkable
class Splitter(Protocol):
    """As in `sklearn.model_selection`."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Pairs: ...


Folds: TypeAlias = int | Vector | Splitter | Pairs


class Split(NamedTuple):
    train: np.ndarray  # (n,): how often each row of the dataset counts
    test: np.ndarray  # positions in the dataset


def fold_vector(folds: Any) -> Vector | None:
    """`folds`, if it gives each row's fold. That is read with the data, as `Spec.folds`."""
    if isinstance(folds, str):
        return folds
    if np.isscalar(folds) or isinstance(folds, Splitter | Iterator):
        return None
    if isinstance(folds, Sequence):
        are_pairs = not folds or (isinstance(folds[0], tuple | list) and len(folds[0]) > 1)
        return None if are_pairs else folds
    return folds if np.ndim(folds) in (1, 2) else None


def splits_of(dataset: Dataset, folds: Any, seed: int = 0) -> list[Split]:
    """For a dataset that was read with `folds=fold_vector(folds)`, and any `groups`."""
    if fold_vector(folds) is not None:
        fold = _given(dataset)
    elif isinstance(folds, Splitter):
        return _by_splitter(dataset, folds)
    elif not isinstance(folds, Iterable):
        fold = _deal(dataset, whole_number("folds", folds, 2), seed)
    elif "groups" in dataset.given:
        raise InputError("Given folds cannot be combined with groups.")
    else:
        return _by_indices(dataset.n, folds, dataset.complete)
    return [Split(fold != k, np.flatnonzero(fold == k)) for k in range(fold.max() + 1)]


def _given(dataset: Dataset) -> np.ndarray:
    labels, fold = label_factor(dataset.given["folds"], "folds"), dataset.groups("folds")
    assert fold is not None
    tested = labels.lookup([str(level) not in ("-1", "-1.0") for level in labels.levels], 0) > 0
    if "groups" in dataset.given or fold.max() == 0:
        raise InputError(
            "Given folds must number at least two, and cannot be combined with groups."
        )
    return np.where(tested, np.searchsorted(np.unique(fold[tested]), fold), -1)


def _deal(dataset: Dataset, count: int, seed: int) -> np.ndarray:
    """Shuffle the rows or groups, sort them by outcome, and deal them out like cards."""
    groups = dataset.groups("groups")
    y = dataset.y.argmax(axis=1) if dataset.y.ndim == 2 else dataset.y
    outcome = y if groups is None else np.bincount(groups, y) / np.bincount(groups)
    if groups is None and dataset.weights is not None:
        outcome = np.where(dataset.weights > 0, outcome, -1.0)
    if count > len(outcome):
        raise InputError(f"{count} folds are more than the {len(outcome)} rows or groups.")
    order = np.random.default_rng(whole_number("seed", seed, 0)).permutation(len(outcome))
    fold = np.empty(len(outcome), int)
    fold[order[np.argsort(outcome[order], kind="stable")]] = np.arange(len(outcome)) % count
    return fold if groups is None else fold[groups]


def _by_splitter(dataset: Dataset, splitter: Splitter) -> list[Split]:
    """It splits the complete rows, as it would after `dropna`."""
    y = dataset.y.argmax(axis=1) if dataset.y.ndim == 2 else np.rint(dataset.y).astype(int)
    try:
        pairs = list(splitter.split(dataset.X, y, _group_labels(dataset)))
    except (TypeError, ValueError) as error:
        raise InputError(f"The splitter given as folds failed: {error}") from error
    # One that was made with its own indices, such as PredefinedSplit, counts the dropped rows too.
    counts_all = any(np.max(rows, initial=0) >= dataset.n for pair in pairs for rows in pair)
    return _by_indices(dataset.n, pairs, dataset.complete if counts_all else None)


def _group_labels(dataset: Dataset) -> np.ndarray | None:
    """Splitters sort them, so ids that a table read as text must be numbers again."""
    if "groups" not in dataset.given:
        return None
    factor = label_factor(dataset.given["groups"], "groups")
    numbers = [number_or_none(level) for level in factor.levels]
    distinct = len(set(numbers) - {None}) == len(numbers)
    return np.array(numbers if distinct else factor.levels)[factor.codes]


def _by_indices(n: int, pairs: Pairs, complete: np.ndarray | None) -> list[Split]:
    """The indices count the input's rows, of which the `complete` ones are the dataset's n."""
    position = np.arange(n) if complete is None else np.where(complete, complete.cumsum() - 1, -1)
    splits: list[Split] = []
    for fold, pair in enumerate(pairs):
        if not isinstance(pair, Sequence | np.ndarray) or len(pair) != 2:
            raise InputError(f"Fold {fold} is not a pair of training and test indices.")
        train, test = (_positions(np.asarray(rows), position, fold) for rows in pair)
        copies = np.bincount(train, minlength=n)
        splits.append(Split(copies.astype(np.min_scalar_type(copies.max())), test))
    if not splits:
        raise InputError("folds holds no splits. A generator of them can be used only once.")
    return splits


def _positions(rows: np.ndarray, position: np.ndarray, fold: int) -> np.ndarray:
    if rows.dtype == bool and rows.shape == position.shape:
        rows = np.flatnonzero(rows)
    whole = rows.ndim == 1 and rows.dtype.kind in "iu"
    if rows.size and not (whole and rows.min() >= 0 and rows.max() < len(position)):
        raise InputError(
            f"Fold {fold} must give its rows as positions from 0 to {len(position) - 1}, or as a "
            "mask of them all."
        )
    found = position[rows.astype(np.intp)]
    if not (found >= 0).any():
        raise InputError(f"Fold {fold} has no complete rows to train on, or none to test.")
    return found[found >= 0]
