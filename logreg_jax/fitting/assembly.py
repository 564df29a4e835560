"""From an estimate to a `Model`: covariance, limits, goodness of fit and notes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.layout import History
from logreg_jax.data.dataset import Dataset
from logreg_jax.errors import InputError
from logreg_jax.fitting import separation
from logreg_jax.fitting.covariance import laplace_root, sandwich
from logreg_jax.fitting.estimates import Estimate
from logreg_jax.fitting.task import Task
from logreg_jax.model.coefficients import INTERCEPT, square_root
from logreg_jax.model.dependences import Dependences
from logreg_jax.model.fitted import Model
from logreg_jax.model.records import Measures, Method
from logreg_jax.runtime import processes
from logreg_jax.solvers.choice import describe
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.status import Outcome

# With fewer, the sandwich is too noisy and too small for even Student's t to make up for it.
FEWEST_CLUSTERS = 5


def assemble(
    task: Task, objective: Objective, result: Estimate, null_loss: float, hopeless: bool
) -> Model:
    dataset, rows = task.dataset, task.rows
    _require_distinct_names(task)
    measures = _measures(task, objective, result, null_loss)
    if task.spec.covariance == "laplace" and objective.penalty.entries.any():
        result = replace(result, root=_posterior_root(task, objective, result))
    method = _method(task, objective, result, measures.n_clusters)
    notes = list(dataset.table.notes if dataset.table else ())
    if hopeless:
        notes.append(
            "The rows are separated, so no finite optimum exists. The default solver gives its "
            "limits."
        )
    steps = result.history
    return Model(
        family=task.family,
        names=dataset.names,
        classes=dataset.classes,
        status=result.status.label,
        centre=rows.centre,
        theta=task.symmetric(result.theta, objective),
        covariance_root=_covariance_root(task, result, method.covariance),
        is_aliased=result.aliased,
        limits=limits(task, result),
        direction=None if result.separation is None else result.separation.direction,
        recipe=dataset.recipe,
        method=method,
        **vars(measures),
        notes=tuple(dict.fromkeys(notes)),
        history=History.of(steps) if steps else None,
        dependences=None
        if result.null_space is None
        else Dependences.learn(result.null_space, dataset.X, rows, dataset.weights),
    )


def _method(task: Task, objective: Objective, result: Estimate, clusters: int | None) -> Method:
    """A field of `Spec` is recorded if `Method` has one of its name."""
    dataset, rows, count = task.dataset, task.rows, processes.count()
    asked = {name: vars(task.spec)[name] for name in Method.__match_args__ & vars(task.spec).keys()}
    if not objective.penalty.entries.any():
        asked |= {"l2": 0.0, "l1": 0.0}
    reason = _why_no_errors(task, objective, result, clusters)
    found: dict[str, Any] = {
        "class_weight": dataset.class_weight,
        "covariance": None if reason else _kind_of_errors(task, objective),
        "no_errors_because": reason,
        "solver": describe(task.spec.solver),
        "steps": result.steps,
        "device": rows.device if count == 1 else f"{rows.device} in each of {count} processes",
        "precision": rows.dtype.name,
        "engine": rows.machine.engine,
        "weight_type": dataset.weight_type,
        "proportions": dataset.y.dtype.kind == "f" and "trials" not in dataset.given,
    }
    return Method(**asked | found)


def limits(task: Task, result: Estimate) -> np.ndarray:
    """(P,): 0 for a finite coefficient, ±inf, or NaN for an undetermined one."""
    if result.separation is None:
        return np.zeros(task.size)
    return separation.infinite_signs(task.rows, task.family, result.separation)


def _require_distinct_names(task: Task) -> None:
    if task.dataset.table is not None:
        names = (INTERCEPT, *task.dataset.names) if task.intercept else task.dataset.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(
                f"Two coefficients would be named {twice!r}. Rename or drop that column."
            )


def _count_clusters(dataset: Dataset) -> int | None:
    """Those with any weight, over all processes."""
    if (cluster := dataset.groups("cluster")) is None:
        return None
    present = np.flatnonzero(np.bincount(cluster, dataset.weights))
    return len(np.unique(processes.concatenate(present)))


def _why_no_errors(
    task: Task, objective: Objective, result: Estimate, clusters: int | None
) -> str | None:
    if objective.penalty.entries.any() and task.spec.covariance != "laplace":
        reason = "A penalty biases the estimates, so the usual errors and p-values do not hold."
        if objective.penalty.is_smooth and clusters is None:
            return f"{reason} For credible intervals, ask for the covariance 'laplace'."
        return reason
    if not objective.penalty.is_smooth and objective.penalty.entries.any():
        return "The Laplace approximation needs a smooth penalty, which l1 is not."
    if result.status not in (Outcome.CONVERGED, Outcome.SEPARATED):
        return "The fit did not reach a finite optimum."
    if task.spec.covariance is None:
        return "They were turned off with covariance=None."
    if task.size > MOST_MATRIX_PARAMETERS:
        return f"There are more than {MOST_MATRIX_PARAMETERS:,} parameters."
    if result.root is None:
        return "The Hessian is singular to rounding."
    if clusters is not None and clusters < FEWEST_CLUSTERS:
        return (
            f"Cluster-robust errors, p-values and intervals need at least {FEWEST_CLUSTERS} "
            f"clusters, not {clusters}. If the ids repeat across strata, make them unique."
        )
    return None


def _kind_of_errors(task: Task, objective: Objective) -> str | None:
    kind = task.spec.covariance
    if kind == "laplace" and not objective.penalty.entries.any():
        return "model"
    if "cluster" in task.dataset.given:
        return "cluster" if kind in ("auto", "HC0") else f"cluster {kind}"
    return ("model" if task.dataset.counted else "HC0") if kind == "auto" else kind


def _posterior_root(task: Task, objective: Objective, result: Estimate) -> np.ndarray | None:
    finished = result.status in (Outcome.CONVERGED, Outcome.SEPARATED)
    if not finished or task.size > MOST_MATRIX_PARAMETERS:
        return None
    root = laplace_root(result, objective)
    return None if root is None else np.array([task.symmetric(row, objective) for row in root])


def _covariance_root(task: Task, result: Estimate, kind: str | None) -> np.ndarray | None:
    if kind is None or result.root is None:
        return None
    if kind in ("model", "laplace"):
        return result.root
    if result.conditioned is not None:
        inner, basis = result.conditioned
        root = _covariance_root(task, inner, kind)
        return None if root is None else root @ basis.T
    grouping = task.dataset.repeats, task.dataset.groups("cluster")
    at = result.rows, task.family, result.theta, result.root
    return square_root(sandwich(*at, kind.split()[-1], *grouping))


def _measures(task: Task, objective: Objective, result: Estimate, null_loss: float) -> Measures:
    dataset, penalised = task.dataset, objective.penalty.entries.any()
    constant, saturated = trial_terms(dataset)
    loglik, event = constant - result.loss, task.family.event
    count = int((objective.free & ~result.aliased).sum())
    true_likelihood = dataset.counted and not penalised
    penalty = objective.penalty.value(result.theta)
    if task.spec.firth and result.root is not None:
        penalty = np.log(result.root.diagonal()[result.free]).sum()
    kind, separated_rows = _extent_of_separation(task, result)
    return Measures(
        n_used=task.rows.n_total,
        n_dropped=int(processes.total(dataset.n_dropped)),
        n_obs=objective.total_weight,
        n_events=None if event is None else float(dataset.class_totals[event].round(9)),
        separation=kind,
        n_separated_rows=separated_rows,
        n_parameters=count,
        cost=float(result.loss + penalty) / objective.total_weight,
        loglik=loglik,
        penalized_loglik=float(loglik - penalty) if penalised or task.spec.firth else None,
        deviance=2 * (result.loss - saturated),
        null_deviance=2 * (null_loss - saturated),
        mcfadden_r2=1 - result.loss / null_loss if null_loss else 0.0,
        df_residual=dataset.observations - count if true_likelihood else None,
        aic=2 * count - 2 * loglik if true_likelihood else None,
        bic=count * math.log(dataset.observations) - 2 * loglik if true_likelihood else None,
        n_clusters=_count_clusters(dataset),
        dispersion=_dispersion(task, result, count) if true_likelihood else None,
    )


def _dispersion(task: Task, result: Estimate, parameters: int) -> float | None:
    """How many times the binomial's variance the counts show. Single trials cannot tell."""
    dataset, rows = task.dataset, result.rows
    if dataset.trials is None or dataset.y.ndim > 1 or dataset.observations <= parameters:
        return None
    finished = result.status in (Outcome.CONVERGED, Outcome.SEPARATED)
    if not finished or not processes.total(np.count_nonzero(dataset.trials > 1)):
        return None
    z = rows.map(sums.logits, task.family, result.theta).astype(float)
    p, q = task.family.probabilities(z), task.family.probabilities(-z)
    squares = (dataset.y * q - (1 - dataset.y) * p) ** 2
    pearson = dataset.weights * squares / np.maximum(p * q, 1e-200)  # separated rows give 0 / 0
    return float(processes.total(pearson.sum())) / (dataset.observations - parameters)


def _extent_of_separation(task: Task, result: Estimate) -> tuple[str, int]:
    if result.separation is None:
        return "none", 0
    separated = result.separation.separated.reshape(task.rows.n, -1)
    rows = int(processes.total(separated.any(axis=1).sum()))
    return "quasi-complete" if result.free.any() else "complete", rows


def trial_terms(dataset: Dataset) -> tuple[float, float]:
    """Σ log C(trials, successes), which R's log-likelihood includes; and the least loss."""
    if dataset.y.dtype.kind != "f":
        return 0.0, 0.0
    from scipy.special import entr, gammaln

    def by_class(part: np.ndarray, whole: np.ndarray | float) -> np.ndarray:
        return part if part.ndim > 1 else np.column_stack([whole - part, part])

    weights, constant = 1.0 if dataset.weights is None else dataset.weights, 0.0
    if (trials := dataset.trials) is not None and dataset.successes is not None:
        ways = gammaln(trials + 1) - gammaln(by_class(dataset.successes, trials) + 1).sum(axis=1)
        constant = (weights / np.maximum(trials, 1) * ways).sum()
    least = (weights * entr(by_class(dataset.y, 1.0)).sum(axis=1)).sum()
    return float(processes.total(constant)), float(processes.total(least))
