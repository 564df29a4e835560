"""What `solve` returns, and the way from there to a `Model`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
from jax import Array

from logreg_jax.core import sums
from logreg_jax.core.layout import History, Params
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.fit import model_of
from logreg_jax.fitting.spec import FitKeywords, Spec
from logreg_jax.fitting.task import Task
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.status import EXPLANATIONS, Outcome

NOT_THE_OPTIMUM = (
    "The parameters are not the optimum of the logistic cost under the l2, weights and offset that "
    "to_model was given."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Status:
    """How one fit or a batch ended. Comparing it with a string gives an array of booleans."""

    code: AnyArray

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Status):
            return self.code == other.code
        if other not in EXPLANATIONS:
            raise unknown("status", other, EXPLANATIONS)
        return self.code == int(Outcome[str(other).upper()])

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __getitem__(self, index: Any) -> "Status":
        return Status(self.code[index])

    def __len__(self) -> int:
        return len(self.code)

    def __iter__(self) -> Any:
        return map(Status, self.code)

    def __repr__(self) -> str:
        if isinstance(self.code, jax.core.Tracer):
            return f"Status({self.code})"
        return str(np.array([outcome.label for outcome in Outcome])[np.asarray(self.code)])


class Solution(NamedTuple):
    """What `solve` found, and how it ended."""

    params: Params
    status: Status
    steps: Array
    history: History | None = None  # padded with NaN after the last step

    def to_model(self, data: Any, y: Any = None, **keywords: Unpack[FitKeywords]) -> Model:
        """A `Model` with these parameters, to save, predict and evaluate.

        It takes the training rows and the keywords of `fit` that describe the problem, such as
        `l2` and `weights`. If the parameters are that problem's optimum, the model has all that
        `fit` would give. Otherwise it has no inference, and says so.
        """
        if isinstance(self.status.code, jax.core.Tracer) or np.ndim(self.status.code):
            raise InputError(
                "to_model takes one fit, outside jit, vmap and grad. Pick one of a batch with "
                "jax.tree.map(lambda part: part[i], solutions)."
            )
        status = Outcome(int(self.status.code))
        if status in (Outcome.SEPARATED, Outcome.DIVERGED, Outcome.INVALID_INPUT):
            raise InputError(f"This solution is {status.label}. {EXPLANATIONS[status.label]}")
        params = Params(*(np.asarray(part, float) for part in self.params))
        several: FitKeywords = {"multinomial": params.coef.ndim == 2}
        with Task.open(data, y, Spec.of(several | keywords)) as task:
            if (shape := (task.rows.d, *task.family.layout.shape)) != params.coef.shape:
                raise InputError(
                    f"The columns and classes of this data call for coef of shape {shape}, but the "
                    f"solution's is {params.coef.shape}. Pass the rows that solve was given."
                )
            model = _model_at(task, params, status, int(self.steps))
        return replace(model, method=replace(model.method, solver="solve", engine="jax"))


def _model_at(task: Task, params: Params, status: Outcome, steps: int) -> Model:
    objective = task.objective(task.spec.l2, task.spec.l1)
    theta = objective.layout.theta(params, task.rows.centre)
    loss = float(task.rows.sum(sums.loss, task.family, theta))
    if not np.isfinite(loss):
        task.reject_non_finite()
    if status == Outcome.CONVERGED:
        exact = optimum(task.asking(init=params))[1]
        least = exact.loss + objective.penalty.value(exact.theta)
        gap = abs(loss + objective.penalty.value(theta) - least)
        unique = exact.status == Outcome.CONVERGED and not exact.aliased.any()
        if unique and gap <= 1e-4 * min(least, 1) + 100 * np.finfo(task.rows.dtype).eps * least:
            found = replace(exact, theta=objective.gauged(theta), loss=loss, steps=steps)
            return model_of(task, objective, found)
    none = np.zeros(task.size, bool)
    found = Estimate(theta, loss, status, steps, task.rows, objective.free, none)
    model = model_of(task.asking(covariance=None), objective, found)
    method = replace(model.method, own_objective=True, no_errors_because=NOT_THE_OPTIMUM)
    return replace(
        model, theta=theta, method=method, aic=None, bic=None, df_residual=None, dispersion=None
    )
