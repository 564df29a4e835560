"""Bring a model and its rows together again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.errors import InputError
from logreg_jax.fitting.assembly import trial_terms
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.firth import firth
from logreg_jax.fitting.inspection import inspect
from logreg_jax.fitting.spec import Spec
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.stats.rereading import reread
from logreg_jax.status import Outcome


@dataclass(frozen=True)
class Revisit:
    """The model's training rows, with the unpenalised objective on them."""

    model: Model
    task: Task

    @cached_property
    def objective(self) -> Objective:
        return self.task.objective()

    @cached_property
    def estimate(self) -> Estimate:
        """The model's own estimate, unless it is separated, penalised, unfinished or
        ill-conditioned: those are fitted afresh."""
        model, rows = self.model, self.task.rows
        if model.status == "converged" and not model.method.penalised:
            sound = self.holding(model.is_aliased, self.objective.free)
            look = inspect(rows, sound, model.theta.astype(rows.dtype))
            if look.precise and look.regular:
                status, aliased = Outcome.CONVERGED, model.is_aliased
                return Estimate(
                    model.theta, look.value, status, 0, rows, sound.free, aliased, look.root
                )
        procedure = firth if model.method.firth else maximum_likelihood
        return procedure(rows, self.objective, self.task.null_start(), Settings())

    @cached_property
    def hessian(self) -> np.ndarray:
        rows = self.estimate.rows
        return rows.sum(sums.hessian, self.task.family, self.estimate.theta)

    @property
    def terms(self) -> dict[str, range]:
        design = self.model.recipe.design
        return (
            design.spans if design else {n: range(j, j + 1) for j, n in enumerate(self.model.names)}
        )

    def entries(self, columns: Any) -> np.ndarray:
        """A mask (P,) of the parameters that belong to some columns."""
        chosen = np.zeros(self.task.rows.d + 1, bool)
        chosen[1:][list(columns)] = True
        return np.repeat(chosen, self.task.family.outputs)

    def holding(self, held: np.ndarray, free: np.ndarray) -> Objective:
        return replace(self.objective, free=free & ~held)


@contextmanager
def revisit(model: Model, data: Any, y: Any, keywords: dict[str, Any]) -> Iterator[Revisit]:
    if len(model.theta) > MOST_MATRIX_PARAMETERS:
        raise InputError(
            f"This needs a Hessian, which is limited to {MOST_MATRIX_PARAMETERS:,} parameters."
        )
    with (
        processes.together(),
        Task.open(
            reread(model, data, y, keywords, as_fitted=True),
            None,
            Spec(intercept=model.method.intercept),
            centre=model.centre,
        ) as task,
    ):
        if not _are_training_rows(model, task):
            raise InputError(
                f"This needs the {model.n_used:,} rows that the model was fitted to. These "
                f"{task.rows.n_total:,} differ in number, values, weights or outcomes."
            )
        yield Revisit(model, task)


def _are_training_rows(model: Model, task: Task) -> bool:
    totals, rows = task.dataset.class_totals, task.rows
    found = [rows.n_total, totals.sum(), totals[1]]
    if not np.allclose(found, [model.n_used, model.n_obs, model.n_events or totals[1]], 1e-8, 1e-8):
        return False
    if model.status != "converged":
        return True
    loss = rows.sum(sums.loss_and_gradient, task.family, model.theta)[0]
    return bool(np.isclose(loss, trial_terms(task.dataset)[0] - model.loglik, 1e-4, 0.1))


def require_likelihood(model: Model, purpose: str) -> None:
    if model.status not in ("converged", "separated"):
        raise InputError(f"{purpose} need a finished fit, but its status is {model.status!r}.")
    if model.aic is None:
        raise InputError(
            f"{purpose} need a true likelihood. A penalty, sampling weights, class weights and "
            "proportions that are not counts rule that out."
        )
    if "cluster" in model.recipe.roles:
        raise InputError(
            f"{purpose} take the rows to be independent, which clustered rows are not. Use the "
            "summary's cluster-robust tests and intervals, or a bootstrap of the clusters."
        )
    if model.method.covariance not in (None, "model"):
        raise InputError(
            f"{purpose} trust the likelihood, and would ignore the {model.method.covariance} "
            "errors of this fit. Use the summary's robust tests and intervals, or a bootstrap."
        )


def require_binary(model: Model, purpose: str) -> None:
    if model.positive is None:
        raise InputError(f"{purpose} are for binary models.")
