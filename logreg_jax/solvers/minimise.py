"""Minimise an objective over a row source. For the default solver, plan the cheapest way."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.model.records import History
from logreg_jax.rows import Rows
from logreg_jax.rows.piece import power_of_two_below
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import is_sparse
from logreg_jax.solvers import drivers
from logreg_jax.solvers.drivers import Observer
from logreg_jax.solvers.first_order import FirstOrder, GradientDescent
from logreg_jax.solvers.metrics import Diagonal, Kronecker, Matrix, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import QuasiNewton
from logreg_jax.solvers.state import DEFAULT_TOL, Solver, State, initial_state
from logreg_jax.status import Outcome

MOST_MATRIX_PARAMETERS = 4000
LARGE_DATA_TOL = 1e-3
NEWTON = QuasiNewton(memory=0)
PLAIN_LBFGS = QuasiNewton(preconditioned=False, refresh_cost=100.0)


@dataclass(frozen=True)
class Settings:
    solver: Any = "auto"
    tol: float | None = None
    max_steps: int | None = None
    history: list[History] | None = None  # filled in place
    observe: Observer = field(default=lambda steps, cost: None)
    exact: bool = False  # take curvature from all rows, unrounded

    def tolerance(self, rows: Rows) -> float:
        """By default, more digits where they are cheap."""
        if self.tol is not None:
            return self.tol
        return LARGE_DATA_TOL if self.solver == "auto" and _is_large(rows) else DEFAULT_TOL

    @property
    def step_limit(self) -> int:
        if self.max_steps is not None:
            return self.max_steps
        return {"newton": 200, "auto": 2000}.get(str(self.solver), 10_000)


def _is_large(rows: Rows) -> bool:
    return rows.n_total * (rows.entries_per_row + 8) > 1e7


class Minimum(NamedTuple):
    theta: np.ndarray
    value: float
    status: Outcome
    steps: int
    metric: Metric | None = None  # the last curvature, which a similar problem can start with
    last_step: Any = None  # the one that was taken without being evaluated
    curvature: Any = None  # (P,): the diagonal of the Hessian by which it stopped


def minimise(
    rows: Rows,
    objective: Objective,
    theta: np.ndarray,
    settings: Settings,
    *,
    warm: bool = False,
    metric: Metric | None = None,
) -> Minimum:
    """Start from `theta` (P,), which is `warm` if it is thought to be near the optimum."""
    theta, solver = theta.astype(rows.dtype), settings.solver
    if solver == "auto":
        return _auto(rows, objective, theta, settings, warm, metric)
    fits = len(theta) <= (MOST_MATRIX_PARAMETERS if solver == "newton" else 1000)
    problem = Problem(rows, objective, Matrix if fits else Diagonal)
    if isinstance(solver, GradientDescent) and solver.step_size is None:
        solver = GradientDescent(float(problem.safe_step_size()))
    if not isinstance(solver, FirstOrder):
        solver = NEWTON if solver == "newton" else PLAIN_LBFGS
    return solve_problem(solver, problem, theta, settings)


def solve_problem(
    solver: Solver,
    problem: Problem,
    theta: np.ndarray,
    settings: Settings,
    metric: Metric | None = None,
) -> Minimum:
    objective, inherited = problem.objective, isinstance(metric, problem.form)
    start: Any = (
        metric
        if inherited
        else problem.form.empty(len(theta), objective.family.outputs, theta.dtype)
    )
    state = initial_state(
        solver,
        objective,
        theta,
        start,
        settings.tolerance(problem.rows),
        settings.step_limit,
        inherited,
    )
    if settings.history:
        settings.history.pop()  # this stage starts where the last one ended
    state = drivers.run(solver, problem, state, settings.history, settings.observe)
    return _minimum(state, took_last_step=isinstance(solver, QuasiNewton))


def _minimum(state: State, took_last_step: bool) -> Minimum:
    status, value = Outcome(int(state.status)), float(state.value)
    if took_last_step and status == Outcome.CONVERGED:
        value -= float(state.decrement) / 2
    theta, steps = np.asarray(state.trial), max(int(state.steps), 0)
    with np.errstate(invalid="ignore"):  # a diverged fit
        last_step = theta - np.asarray(state.point)
    curvature = np.asarray(state.metric.diagonal)
    return Minimum(theta, value, status, steps, state.metric, last_step, curvature)


def refresh_cost(rows: Rows, outputs: int) -> float:
    """About how many gradients a Hessian and its factorisation cost, from rates on one CPU."""
    entries, size = rows.entries_per_row + 1, (rows.d + 1) * outputs
    pairs = max(outputs * (outputs - 1) // 2, 1)
    if is_sparse(rows.data.X):
        gradient, gram = (1.2 * entries + 3) * outputs, entries**2 * pairs
    else:
        gradient = 0.3 * entries + outputs * (3 + 0.03 * entries * (outputs > 1))
        gram = entries**2 * pairs / (150 if rows.compiled is None else 50)  # float32, or float64
    nanoseconds = rows.n_total * (gradient + gram) + size**3 / 25
    return nanoseconds / (rows.n_total * gradient + 1e5)


def _auto(
    rows: Rows,
    objective: Objective,
    theta: np.ndarray,
    settings: Settings,
    warm: bool,
    metric: Metric | None,
) -> Minimum:
    size, outputs = len(theta), objective.family.outputs
    cost = refresh_cost(rows, outputs)
    matrix_fits = size <= MOST_MATRIX_PARAMETERS and objective.lasso is None
    # Without a ridge, a diagonal must go very far before its answer can be trusted.
    try_cheaper = (
        cost / _sample_stride(rows, size) > 12
        and size > 128
        and (outputs > 1 or objective.ridge.any())
    )
    spent = 0
    if not matrix_fits or (try_cheaper and not isinstance(metric, Matrix) and not settings.exact):
        # Spend on cheap steps no more than the few Hessians that would do the job anyway.
        limit = min(int(3 * cost), settings.step_limit) if matrix_fits else settings.step_limit
        found = _without_matrix(rows, objective, theta, replace(settings, max_steps=limit), metric)
        if found.status != Outcome.MAX_STEPS or limit == settings.step_limit:
            return found
        theta, spent, warm, metric = found.theta, found.steps, True, None
    settings = replace(settings, max_steps=settings.step_limit - spent)
    found = _with_matrix(Problem(rows, objective), theta, settings, cost, warm, metric)
    return found._replace(steps=found.steps + spent)


def _with_matrix(
    problem: Problem,
    theta: np.ndarray,
    settings: Settings,
    cost: float,
    warm: bool,
    metric: Metric | None,
) -> Minimum:
    rows, size = problem.rows, len(theta)
    tiny = rows.n_total * size**2 <= 4e6 and size <= 128
    if tiny or (rows.n_total <= 1 << 17 and size <= 12):
        return solve_problem(NEWTON, problem, theta, settings)
    solver = QuasiNewton(refresh_cost=cost, last_step_leaves=0.02 if _is_large(rows) else 1.0)
    if is_sparse(rows.data.X) or settings.exact:
        return solve_problem(solver, problem, theta, settings, metric)
    stride = _sample_stride(rows, size)
    problem = replace(
        problem,
        curvature_stride=stride,
        sampled_refreshes=1 + (cost > 10),
        rough_curvature=rows.dtype == np.float64,
    )
    if not warm and settings.history is None and _sample_is_informative(rows, size, stride):
        found = _solve_sample(solver, problem, theta, stride, settings.observe)
        if found.status == Outcome.CONVERGED:
            theta = found.theta
            metric = problem.metric(theta, 0) if rows.compiled is None else None
            problem = replace(problem, sampled_refreshes=int(metric is None))
            # A start much further off than chance allows shows that the sample missed something.
            by_chance = (size + 4) * stride * problem.objective.total_weight / rows.n_total
            solver = replace(solver, plausible_decrement=2 * by_chance if cost < 10 else np.inf)
    return solve_problem(solver, problem, theta, settings, metric)


def _solve_sample(
    solver: Solver, problem: Problem, theta: np.ndarray, stride: int, observe: Observer
) -> Minimum:
    """Roughly, since the sample's optimum is √(size·stride) standard errors from the true one."""
    size, objective = len(theta), problem.objective
    # A rare level would be fitted to its one or two sampled rows, and Newton's steps overshoot from
    # so far out. So columns that are mostly zero get a prior of variance ¼.
    mostly_zero = np.repeat(np.r_[False, objective.centre == 0], objective.family.outputs)
    ridge = (objective.ridge + 4 * stride * mostly_zero).astype(theta.dtype)
    problem = replace(problem, objective=replace(objective, ridge=ridge))
    rough = Settings(tol=0.3 * (size * stride) ** 0.5, max_steps=12, observe=observe)
    rows = problem.rows
    thinner = (
        4 * stride if min(rows.n_total / 100 / size, rows.longest_stride) > 4 * stride else stride
    )
    sample = replace(problem, stride=stride, curvature_stride=thinner, sampled_refreshes=2)
    return solve_problem(solver, sample, theta, rough)


def _sample_stride(rows: Rows, size: int) -> int:
    """A sample has many rows for each parameter, from several runs."""
    most = min(rows.n_total / max(14 * size, 4096), rows.longest_stride / 2, 16)
    return power_of_two_below(most)


def _sample_is_informative(rows: Rows, size: int, stride: int) -> bool:
    events = int(processes.total(np.count_nonzero(rows.data.y)))
    return stride >= 4 and min(events, rows.n_total - events) >= 10 * size * stride


def _without_matrix(
    rows: Rows, objective: Objective, theta: np.ndarray, settings: Settings, metric: Metric | None
) -> Minimum:
    outputs, sparse = objective.family.outputs, is_sparse(rows.data.X)
    factored = outputs > 1 and objective.lasso is None and rows.d <= (300 if sparse else 2048)
    problem = Problem(rows, objective, Kronecker if factored else Diagonal)
    solver, spent = QuasiNewton(refresh_cost=30.0), 0
    if factored and not sparse and rows.dtype == np.float64 and rows.n_total * len(theta) > 1e8:
        # Many classes make the products the cost, so most of the way is done in float32.
        near = 3e-7 * (objective.total_weight * len(theta)) ** 0.5
        problem = replace(problem, rough_curvature=rows.data.X.dtype.itemsize < 8)
        rough = replace(problem, rough_gradient=True)
        limits = replace(
            settings,
            tol=max(near, settings.tolerance(rows)),
            max_steps=min(settings.step_limit, 200),
        )
        found = solve_problem(solver, rough, theta, limits, metric)
        theta, metric, spent = found.theta, found.metric, found.steps
        settings = replace(settings, max_steps=settings.step_limit - spent)
    found = solve_problem(solver, problem, theta, settings, metric)
    return found._replace(steps=found.steps + spent)
