"""Leverage, residuals and Cook's distance."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from logreg_jax.core import sums
from logreg_jax.errors import InputError
from logreg_jax.fitting.covariance import leverage
from logreg_jax.model.fitted import Model
from logreg_jax.stats.revisiting import Revisiting, require_binary, revisit


class Influence(NamedTuple):
    """Each is (n,), for the rows used. With frequency weights it describes one copy of the row."""

    row: np.ndarray  # the row's position in the data
    leverage: np.ndarray
    response_residual: np.ndarray
    pearson_residual: np.ndarray
    deviance_residual: np.ndarray
    cooks_distance: np.ndarray


def influence(model: Model, data: Any, y: Any = None, **keywords: Unpack[Revisiting]) -> Influence:
    """How much each training row pulls on an unpenalised binary fit, given those rows again."""
    family = require_binary(model, "Influence measures")
    if model.method.penalised or model.status not in ("converged", "separated"):
        raise InputError("Influence measures need a finished fit with no penalty.")
    with revisit(model, data, y, keywords) as fit:
        estimate, dataset = fit.estimate, fit.task.dataset
        if estimate.root is None:
            raise InputError("The Hessian is singular to rounding.")
        hat = leverage(estimate.rows, family, estimate.theta, estimate.root, dataset.repeats)
        z = estimate.rows.map(sums.logits, family, estimate.theta)
    terms = family.terms(z.astype(float), dataset.y)
    size = 1.0 if dataset.weights is None else dataset.weights
    size = size if dataset.repeats is None else size / np.maximum(dataset.repeats, 1)
    residual, loss = -terms.slope, terms.loss
    if dataset.y.dtype.kind == "f":  # less the least loss that a share can have
        from scipy.special import entr

        loss = np.maximum(loss - entr(terms.y) - entr(1 - terms.y), 0)
    with np.errstate(all="ignore"):  # separated rows have no variance, and no residual either
        pearson = np.where(residual == 0, 0, residual * np.sqrt(size / terms.variance))
        cooks = pearson**2 * hat / (1 - hat) ** 2 / model.n_parameters
    row = np.arange(dataset.n) if dataset.complete is None else np.flatnonzero(dataset.complete)
    deviance = np.sign(residual) * np.sqrt(2 * size * loss)
    return Influence(row, hat, residual, pearson, deviance, cooks)
