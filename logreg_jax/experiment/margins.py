"""The direction of maximum margin, to which gradient descent turns on separable rows.

Soudry et al. (2018), "The implicit bias of gradient descent on separable data".
"""

import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.errors import InputError
from logreg_jax.experiment.samples import Sample


def widest_direction(sample: Sample) -> np.ndarray:
    """A unit vector (intercept, *coef). The intercept counts in the norm, as it does in descent."""
    from scipy.optimize import nnls

    rows, used = sample.dataset, ~sample.held_out & (sample.weights > 0)
    if rows.multinomial or not isinstance(rows.X, np.ndarray) or not np.isin(rows.y, (0, 1)).all():
        raise InputError("measure.margin needs dense rows and an outcome of two classes.")
    X = np.c_[np.full(used.sum(), float(rows.intercept)), rows.X[used]]
    signed = np.where(rows.y[used, None] == 1, X, -X) / (abs(X).max() or 1)
    # The least |w| with signed @ w ≥ 1 is Lawson and Hanson's least distance problem.
    system, last = np.r_[signed.T, np.ones((1, len(X)))], np.r_[np.zeros(X.shape[1]), 1]
    direction = signed.T @ nnls(system, last)[0]
    if not (signed @ direction > 0).all():
        raise InputError("measure.margin needs separable rows, and no plane separates these.")
    return direction / np.linalg.norm(direction)


def angles(history: History, direction: np.ndarray) -> np.ndarray:
    """In degrees, at each entry. Zero parameters have no direction, and get NaN."""
    path = np.c_[history.intercept, history.coef].astype(float)
    with np.errstate(all="ignore"):
        cosines = path @ direction / np.linalg.norm(path, axis=1)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))
