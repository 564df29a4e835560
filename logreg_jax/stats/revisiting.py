"""Bring a model and its rows together again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict, get_args

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Binary
from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.spec import DataSpec, Vector
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.assembly import trial_terms
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.firth import firth
from logreg_jax.fitting.inspection import inspect
from logreg_jax.fitting.spec import Spec
from logreg_jax.fitting.task import Task
from logreg_jax.fitting.unpenalised import maximum_likelihood
from logreg_jax.model.fitted import Model
from logreg_jax.runtime import processes
from logreg_jax.runtime.machine import Engine
from logreg_jax.runtime.matrices import dense_rows
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.status import Outcome


class Revisiting(TypedDict, total=False):
    """The keywords of all that takes a model and rows. They mean what they do in `fit`.

    Vectors that were columns are found again by name; those that were arrays must be passed.
    """

    weights: Vector | None
    offset: Vector | None
    trials: Vector | None
    cluster: Vector | None
    ids: Vector | None  # whose row each is, for the check of independence
    options: ReadOptions | None
    engine: Engine


@dataclass(frozen=True)
class Revisit:
    """A model and its open rows."""

    model: Model
    task: Task
    objective: Objective  # with no penalty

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
        return self.estimate.rows.sum(sums.hessian, self.model.family, self.estimate.theta)

    @cached_property
    def derivatives(self) -> list[np.ndarray]:
        """The slope and the curvature of each row's weighted loss."""
        rows, theta = self.estimate.rows, self.estimate.theta
        return [rows.map(each, self.model.family, theta) for each in (sums.slopes, sums.curvatures)]

    @cached_property
    def logits(self) -> tuple[np.ndarray, np.ndarray | float]:
        """(n, outputs), and what a separating direction adds to them."""
        model, rows = self.model, self.task.rows
        z = rows.map(sums.logits, model.family, model.theta).reshape(rows.n, -1)
        if not np.isfinite(z).all():
            self.task.reject_non_finite()
        if model.direction is None:
            return z, 0.0
        lean = rows.replace(offset=None).map(sums.logits, model.family, model.direction)
        return z, lean.reshape(z.shape)

    @cached_property
    def undetermined(self) -> np.ndarray:
        """Which rows are of a kind that training never showed."""
        if self.model.dependences is None:
            return np.zeros(self.task.rows.n, bool)
        return self.model.dependences.broken_by(self.task.dataset.X, self.model.centre)

    @property
    def terms(self) -> dict[str, range]:
        return self.model.terms

    def is_indicator(self, j: int) -> bool:
        """A few rows rule out most columns, which saves a pass for each."""
        few = dense_rows(self.task.dataset.X, slice(8))[:, j]
        return is_indicator(few) and is_indicator(self.column(j))

    def column(self, j: int) -> np.ndarray:
        rows = self.task.rows
        if rows.on_device:
            return rows.map(sums.combinations, np.eye(1, rows.d + 1, j + 1)[0]) + rows.centre[j]
        parts = rows.over_chunks(lambda _, values: dense_rows(values, slice(None)), [j])
        return np.concatenate(list(parts))[:, 0] + rows.centre[j]

    def holding(self, held: np.ndarray, free: np.ndarray) -> Objective:
        return replace(self.objective, free=free & ~held)


def is_indicator(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def dataset_for(
    model: Model, data: Any, y: Any, keywords: Revisiting, training: bool = False
) -> Dataset:
    """Labelled rows, read as the model read its own. Unless they are the `training` rows, class
    weights do not apply, and weights and clusters are optional."""
    for name in keywords.keys() - Revisiting.__annotations__.keys():
        raise unknown("keyword", name, Revisiting.__annotations__)
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    if (engine := given.pop("engine", "auto")) not in get_args(Engine):
        raise unknown("engine", engine, get_args(Engine))
    optional = () if training else tuple({"weights", "cluster"} - given.keys())
    for role, column in model.recipe.roles.items():
        if role in ("weights", "offset", "trials", "cluster"):
            given.setdefault(role, column)
            if given[role] is None and role not in ("cluster", *optional):
                raise InputError(
                    f"The model was fitted with an array of {role}, so pass {role} again."
                )
    factors = model.method.class_weight if training else None
    kind = model.method.weight_type
    spec = DataSpec(
        **given,
        multinomial=model.family.name == "multinomial",
        class_weight=dict(zip(model.classes, factors, strict=True)) if factors else None,
        weight_type=kind if training or kind == "sampling" else None,
    )
    recipe, classes, d = model.recipe, model.classes, len(model.names)
    dataset = read_dataset(
        data, y, spec, recipe=recipe, classes=classes, optional=optional, width=d
    )
    if dataset.X.shape[1] != d:
        raise InputError(f"X has {dataset.X.shape[1]} columns, but the model has {d}.")
    return dataset


@contextmanager
def revisit(
    model: Model, data: Any, y: Any, keywords: Revisiting, training: bool = True
) -> Iterator[Revisit]:
    """`dataset_for`, opened for sums. If `training`, other rows are refused."""
    if training and len(model.theta) > (most := MOST_MATRIX_PARAMETERS):
        raise InputError(f"This needs a Hessian, which is limited to {most:,} parameters.")
    with processes.together():
        dataset = dataset_for(model, data, y, keywords, training)
        spec = Spec(intercept=model.method.intercept, engine=keywords.get("engine", "auto"))
        with Task.open(dataset, None, spec, centre=model.centre) as task:
            if training and not _are_training_rows(model, task):
                raise InputError(
                    f"This needs the {model.n_used:,} rows that the model was fitted to. These "
                    f"{task.rows.n_total:,} differ in number, values, weights or outcomes."
                )
            yield Revisit(model, task, task.objective())


def _are_training_rows(model: Model, task: Task) -> bool:
    totals, rows = task.dataset.class_totals, task.rows
    found = [rows.n_total, totals.sum(), totals[1]]
    if not np.allclose(found, [model.n_used, model.n_obs, model.n_events or totals[1]], 1e-8, 1e-8):
        return False
    if model.status != "converged":
        return True
    loss = rows.sum(sums.loss_and_gradient, task.family, model.theta)[0]
    return bool(np.isclose(loss, trial_terms(task.dataset)[0] - model.loglik, 1e-4, 0.1))


def trusts_likelihood(model: Model) -> bool:
    """Whether the fit has a true likelihood, and errors that rest on it."""
    robust = "cluster" in model.recipe.roles or model.method.covariance not in (None, "model")
    return model.aic is not None and not robust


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
            f"{purpose} take the rows to be independent, which clustered rows are not. Use "
            "wald_test, the summary's intervals, or a bootstrap of the clusters."
        )
    if model.method.covariance not in (None, "model"):
        raise InputError(
            f"{purpose} trust the likelihood, and would ignore the {model.method.covariance} "
            "errors of this fit. Use wald_test, the summary's intervals, or a bootstrap."
        )


def require_binary(model: Model, purpose: str) -> Binary:
    if not isinstance(model.family, Binary):
        raise InputError(f"{purpose} are for binary models.")
    return model.family
