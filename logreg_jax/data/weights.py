"""Whether weights count copies of a row, or come from a sample's design."""

from typing import Any

import numpy as np

from logreg_jax.data.inputs import Inputs
from logreg_jax.data.table import folded
from logreg_jax.errors import InputError, unknown
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import dense_rows, is_sparse, row_slices

WEIGHT_TYPES = ("frequency", "sampling")
# Taking a survey's weights for copies shrinks the errors by about the root of their mean.
LARGE_MEAN = 5
NAMES_OF_COUNTS = ("freq", "frequency", "count", "counts", "n")


def kind_of_weights(
    inputs: Inputs, weights: np.ndarray, y: np.ndarray, classes: int, declared: str | None
) -> str:
    if declared not in (None, *WEIGHT_TYPES):
        raise unknown("weight_type", declared, WEIGHT_TYPES)
    if declared == "sampling":
        return declared
    if processes.total(np.count_nonzero(weights != np.rint(weights))):
        if declared is None:
            return "sampling"
        raise InputError(
            "Frequency weights count rows, so they must be whole numbers. Leave out weight_type, "
            "or ask for the covariance 'model'."
        )
    counts = (
        declared == "frequency"
        or processes.total(weights.sum()) < LARGE_MEAN * processes.total(len(weights))
        or folded(inputs.recipe.roles.get("weights")) in NAMES_OF_COUNTS
        or (y.dtype.kind == "u" and _is_table_of_counts(inputs.X, y, weights, classes))
    )
    return "frequency" if counts else "sampling"


def _is_table_of_counts(X: Any, y: np.ndarray, weights: np.ndarray, classes: int) -> bool:
    """Whether half the weight lies in patterns of X that hold as many rows of each class."""
    keys, y, weights = map(processes.concatenate, (_fingerprints(X), y, weights))
    pattern = np.unique(keys, return_inverse=True)[1]
    cells, sizes = np.unique(pattern * classes + y, return_counts=True)
    owner = cells // classes
    even = np.bincount(owner, sizes * classes == np.bincount(pattern)[owner]) == classes
    return bool(2 * weights[even[pattern]].sum() >= weights.sum())


def _fingerprints(X: Any) -> np.ndarray:
    """One number for each row, the same for equal rows."""
    mix = np.random.default_rng(0).uniform(1, 2, X.shape[1])
    if is_sparse(X):
        return X @ mix
    # BLAS would round a row differently according to its position.
    return np.concatenate([(dense_rows(X, rows) * mix).sum(axis=1) for rows in row_slices(X)])
