"""Leverage, residuals and Cook's distance."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from logreg_jax.core import sums
from logreg_jax.core.families import probabilities
from logreg_jax.errors import InputError
from logreg_jax.fitting.covariance import leverage
from logreg_jax.model.fitted import Model
from logreg_jax.stats.revisiting import require_binary, revisit


class Influence(NamedTuple):
    """Each is (n,), for the rows used. With frequency weights it describes one copy of the row."""

    row: np.ndarray  # the row's position in the data
    leverage: np.ndarray
    response_residual: np.ndarray
    pearson_residual: np.ndarray
    deviance_residual: np.ndarray
    cooks_distance: np.ndarray


def influence(model: Model, data: Any, y: Any = None, **keywords: Any) -> Influence:
    """How much each training row pulls on an unpenalised binary fit, given those rows again."""
    require_binary(model, "Influence measures")
    if model.method.penalised or model.status not in ("converged", "separated"):
        raise InputError("Influence measures need a finished fit with no penalty.")
    with revisit(model, data, y, keywords) as fit:
        estimate, dataset, family = fit.estimate, fit.task.dataset, fit.task.family
        if estimate.root is None:
            raise InputError("The Hessian is singular to rounding.")
        hat = leverage(estimate.rows, family, estimate.theta, estimate.root, dataset.repeats)
        z = estimate.rows.map(sums.logits, family, estimate.theta)
    share, z = dataset.y.astype(float), z.astype(float)
    size = 1.0 if dataset.weights is None else dataset.weights
    size = size if dataset.repeats is None else size / np.maximum(dataset.repeats, 1)
    p, q = probabilities(z), probabilities(-z)
    residual = share * q - (1 - share) * p
    loss = np.log1p(np.exp(-abs(z))) + np.where(z >= 0, 1 - share, -share) * z
    if dataset.y.dtype.kind == "f":
        loss = np.maximum(loss - entr(share) - entr(1 - share), 0)
    with np.errstate(all="ignore"):  # separated rows have no variance, and no residual either
        pearson = np.where(residual == 0, 0, residual * np.sqrt(size / (p * q)))
        cooks = pearson**2 * hat / (1 - hat) ** 2 / model.n_parameters
    complete = dataset.complete
    position = np.arange(dataset.n) if complete is None else np.flatnonzero(complete)
    return Influence(
        position, hat, residual, pearson, np.sign(residual) * np.sqrt(2 * size * loss), cooks
    )
