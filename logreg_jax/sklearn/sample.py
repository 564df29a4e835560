"""Fits as scikit-learn wants them: finite, and with a column even for a class of no weight."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from logreg_jax.errors import InputError
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.spec import Spec
from logreg_jax.fitting.task import Task
from logreg_jax.model.coefficients import uncentre

# Separated rows and absent classes are put this far out in log-odds, as `coef_` must be finite.
FAR_OUT = 40.0


class Fitted(NamedTuple):
    table: np.ndarray  # (d + 1, outputs), the intercept first
    status: str
    steps: int = 1


@dataclass(frozen=True)
class Sample:
    X: Any
    y: np.ndarray  # class indices
    weights: np.ndarray | None  # sample weights × class weights
    classes: int
    options: dict[str, Any]  # of `Spec`

    def fit(self, l1: float, l2: float, init: Any = None) -> Fitted:
        present = self._present()
        if not present.any():
            raise InputError("Every training row has zero weight.")
        if present.all():
            return self._fit(l1, l2, init)
        if not self.options["intercept"]:
            return self._with_blank_rows()._fit(l1, l2)
        table = np.zeros((self.X.shape[1] + 1, self.classes))
        found = Fitted(table[:, :1], "converged")
        if present.sum() > 1:
            rows = present[self.y]
            weights = None if self.weights is None else self.weights[rows]
            found = replace(self, X=self.X[rows], y=self.y[rows], weights=weights)._fit(l1, l2)
        table[:, present] = found.table
        table[0, ~present] = found.table[0].min() - FAR_OUT
        table[0] -= table[0].mean()
        return found._replace(table=np.diff(table) if self.classes == 2 else table)

    def fit_folds(
        self, l1: np.ndarray, l2: np.ndarray, training: list[np.ndarray]
    ) -> list[list[Fitted]]:
        """By fold and penalty. A training set is given as how often each row counts."""
        from logreg_jax.resampling.folds import Grid, fit_folds

        base = 1.0 if self.weights is None else self.weights
        folds = [replace(self, weights=base * copies) for copies in training]
        whole = {k: training[k] for k, fold in enumerate(folds) if fold._present().all()}
        fits = {k: list(map(fold.fit, l1, l2)) for k, fold in enumerate(folds) if k not in whole}
        if whole:
            with self._open(len(whole) * len(l1)) as task:
                found = fit_folds(
                    task, Grid(l1, l2), [*whole.values()], keep_strength_per_row=False
                )
            for k, own in zip(whole, found, strict=True):
                fits[k] = [
                    Fitted(_finite_table(task, one.theta, one.direction, penalised), one.status)
                    for one, penalised in zip(own, l1 + l2 > 0, strict=True)
                ]
        return [fits[k] for k in range(len(folds))]

    def _open(self, fits: int, **asked: Any) -> AbstractContextManager[Task]:
        spec = Spec(weights=self.weights, multinomial=self.classes > 2, **self.options, **asked)
        return Task.open(self.X, self.y, spec, fits=fits)

    def _present(self) -> np.ndarray:
        if self.weights is None:
            return np.ones(self.classes, bool)
        return np.bincount(self.y, self.weights, self.classes) != 0

    def _fit(self, l1: float, l2: float, init: Any = None) -> Fitted:
        with self._open(1, l1=l1, l2=l2, init=init, covariance=None) as task:
            objective, result = optimum(task)
        theta = task.symmetric(result.theta, objective)
        direction = None if result.separation is None else result.separation.direction
        table = _finite_table(task, theta, direction, bool(l1 or l2))
        return Fitted(table, result.status.label, result.steps)

    def _with_blank_rows(self) -> "Sample":
        """With no intercept, a row of zeros shows its class to the fit and has no effect on it."""
        assert self.weights is not None
        blank = np.zeros((self.classes, self.X.shape[1]), self.X.dtype)
        stack = scipy.sparse.vstack if scipy.sparse.issparse(self.X) else np.vstack
        return replace(
            self,
            X=stack([self.X, blank]),
            y=np.r_[self.y, : self.classes],
            weights=np.r_[self.weights, np.full(self.classes, self.weights.max())],
        )


def _finite_table(
    task: Task, theta: np.ndarray, direction: np.ndarray | None, penalised: bool
) -> np.ndarray:
    theta = theta if direction is None else theta + FAR_OUT * direction
    table = task.family.layout.grid(uncentre(theta, task.rows.centre))
    if penalised or table.shape[1] == 1:
        return table
    return table - table.mean(axis=1, keepdims=True)
