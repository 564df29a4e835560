"""Leverage, residuals and Cook's distance."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from logreg_jax.core import sums
from logreg_jax.errors import InputError
from logreg_jax.fitting.covariance import leverage
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Fields
from logreg_jax.stats.revisiting import Revisiting, require_binary, revisit


class _Influence(NamedTuple):
    row: np.ndarray  # the row's position in the data
    leverage: np.ndarray
    response_residual: np.ndarray
    pearson_residual: np.ndarray
    deviance_residual: np.ndarray
    cooks_distance: np.ndarray


class Influence(Fields, _Influence):
    """Each is (n,), for the rows used. With frequency weights it describes one copy of the row."""


def influence(model: Model, data: Any, y: Any = None, **keywords: Unpack[Revisiting]) -> Influence:
    """How much each training row pulls on a binary fit, given those rows again.

    A ridge fit needs `covariance="laplace"`, and its leverage then allows for the penalty.
    """
    family = require_binary(model, "Influence measures")
    ridge = model.method.covariance == "laplace" and model.status == "converged"
    if not ridge and (model.method.penalised or model.status not in ("converged", "separated")):
        raise InputError(
            "Influence measures need a finished fit with no penalty, or a converged ridge fit with "
            "covariance='laplace'."
        )
    with revisit(model, data, y, keywords) as fit:
        dataset = fit.task.dataset
        if ridge:
            rows, theta, root = fit.task.rows, model.theta, model.covariance_root
        else:
            rows, theta, root = fit.estimate.rows, fit.estimate.theta, fit.estimate.root
        if root is None:
            raise InputError("The Hessian is singular to rounding.")
        hat = leverage(rows, family, theta, root, dataset.repeats)
        z = rows.map(sums.logits, family, theta)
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
