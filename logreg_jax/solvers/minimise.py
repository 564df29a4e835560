"""Minimise an objective over a row source, by a given solver or by the stages of the plan."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes
from logreg_jax.runtime.progress import Observer
from logreg_jax.solvers import drivers
from logreg_jax.solvers.metrics import Diagonal, Kronecker, Matrix, Metric
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS, Plan, plan_for
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.quasi_newton import NEWTON, PLAIN_LBFGS, QuasiNewton
from logreg_jax.solvers.state import DEFAULT_TOL, initial_state
from logreg_jax.status import Outcome

LARGE_DATA_TOL = 1e-3


@dataclass(frozen=True)
class Settings:
    solver: Any = "auto"  # as `choice.resolve` gives it
    tol: float | None = None
    max_steps: int | None = None
    history: bool = False
    observe: Observer = field(default_factory=Observer)
    exact: bool = False  # take curvature from all rows, unrounded

    def tolerance(self, rows: Rows) -> float:
        """By default, more digits where they are cheap."""
        if self.tol is not None:
            return self.tol
        return LARGE_DATA_TOL if self.solver == "auto" and plan_for(rows, 1).large else DEFAULT_TOL

    @property
    def step_limit(self) -> int:
        if self.max_steps is not None:
            return self.max_steps
        return {"newton": 200, "auto": 2000}.get(str(self.solver), 10_000)

    def within(self, steps: float, spent: int = 0) -> "Settings":
        """For a stage of at most so many `steps`, after those already `spent`."""
        return replace(self, max_steps=int(max(min(steps, self.step_limit - spent), 0)))


class Minimum(NamedTuple):
    theta: np.ndarray
    value: float
    status: Outcome
    steps: int
    history: tuple[History, ...] = ()
    metric: Metric | None = None  # the last curvature, which a similar problem can start with
    last_step: Any = None  # the one that was taken without being evaluated
    curvature: Any = None  # (P,): the diagonal of the Hessian by which it stopped

    def after(self, earlier: "Minimum | None") -> "Minimum":
        """With the steps of the stage that ended where this one began."""
        if earlier is None:
            return self
        history = earlier.history[:-1] + self.history
        return self._replace(steps=earlier.steps + self.steps, history=history)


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
        return _auto(Problem(rows, objective), theta, settings, warm, metric)
    fits = len(theta) <= (MOST_MATRIX_PARAMETERS if solver == "newton" else 1000)
    problem = Problem(rows, objective, Matrix if fits else Diagonal)
    named = {"newton": NEWTON, "lbfgs": PLAIN_LBFGS}
    solver = named[solver] if isinstance(solver, str) else solver.ready_for(problem)
    return solve_problem(solver, problem, theta, settings)


def solve_problem(
    solver: Any,
    problem: Problem,
    theta: np.ndarray,
    settings: Settings,
    metric: Metric | None = None,
) -> Minimum:
    """Run one solver to the end, with the driver that suits it and the rows."""
    second_order, run = isinstance(solver, QuasiNewton), drivers.run
    one_loop = problem.rows.compiled is not None and type(problem) is Problem
    if one_loop or not second_order:
        from logreg_jax.solvers.traced.loop import run_first_order, run_in_segments

        run = run_in_segments if one_loop else run_first_order  # type: ignore[assignment]
    metric = metric if isinstance(metric, problem.form) else None
    tol, record = settings.tolerance(problem.rows), list[History]()
    state = initial_state(solver, problem, theta, tol, settings.step_limit, metric)
    state = run(solver, problem, state, record if settings.history else None, settings.observe)
    status, value, theta = Outcome(int(state.status)), float(state.value), np.asarray(state.trial)
    if second_order and status == Outcome.CONVERGED:
        value -= float(state.decrement) / 2
    last = state.metric, theta - np.asarray(state.point), np.asarray(state.metric.diagonal)
    return Minimum(theta, value, status, max(int(state.steps), 0), tuple(record), *last)


def _auto(
    problem: Problem, theta: np.ndarray, settings: Settings, warm: bool, metric: Metric | None
) -> Minimum:
    objective = problem.objective
    plan = plan_for(problem.rows, objective.family.outputs)
    if len(theta) > MOST_MATRIX_PARAMETERS or not objective.penalty.is_smooth:
        return _without_matrix(problem, theta, settings, plan, metric)
    # Without a ridge, a diagonal must go very far before its answer can be trusted.
    promising = plan.factored or objective.penalty.ridge.any()
    if not (plan.matrix_is_dear and promising) or isinstance(metric, Matrix) or settings.exact:
        return _with_matrix(problem, theta, settings, plan, warm, metric)
    # Spend on cheap steps no more than the few Hessians that would do the job anyway.
    cheap = _without_matrix(problem, theta, settings.within(3 * plan.refresh_cost), plan, metric)
    if cheap.status != Outcome.MAX_STEPS or cheap.steps >= settings.step_limit:
        return cheap
    rest = settings.within(np.inf, cheap.steps)
    return _with_matrix(problem, cheap.theta, rest, plan, True, None).after(cheap)


def _with_matrix(
    problem: Problem,
    theta: np.ndarray,
    settings: Settings,
    plan: Plan,
    warm: bool,
    metric: Metric | None,
) -> Minimum:
    rows, size, cost = problem.rows, len(theta), plan.refresh_cost
    if plan.newton:
        theta = theta if warm else _discriminant_start(problem, theta, settings)[0]
        return solve_problem(NEWTON, problem, theta, settings)
    solver = QuasiNewton(refresh_cost=cost, last_step_leaves=0.02 if plan.large else 1.0)
    if rows.is_sparse or settings.exact:
        return solve_problem(solver, problem, theta, settings, metric)
    problem = replace(
        problem,
        curvature_stride=plan.stride,
        sampled_refreshes=1 + (cost > 10),
        rough_curvature=rows.dtype == np.float64,
    )
    if not warm and _sample_is_informative(rows, size, plan.stride):
        found = _solve_sample(solver, problem, theta, plan, settings.observe)
        if found.status == Outcome.CONVERGED:
            theta = found.theta
            metric = problem.metric(theta, 0) if rows.compiled is None else None
            problem = replace(problem, sampled_refreshes=int(metric is None))
            # A start much further off than chance allows shows that the sample missed something.
            by_chance = (size + 4) * plan.stride * problem.objective.total_weight / rows.n_total
            solver = replace(solver, plausible_decrement=2 * by_chance if cost < 10 else np.inf)
    elif not warm:
        theta, at_null = _discriminant_start(problem, theta, settings)
        metric = at_null if cost > 3 else None
    return solve_problem(solver, problem, theta, settings, metric)


def _discriminant_start(
    problem: Problem, theta: np.ndarray, settings: Settings
) -> tuple[np.ndarray, Metric | None]:
    """From the null model, Newton's step points along Fisher's discriminant. If each class were
    normal, the step's length and the intercept would follow from the variance explained."""
    rows, objective = problem.rows, problem.objective
    plain = objective.family.outputs == 1 and objective.free[0] and rows.vectors.offset is None
    if not plain or theta[1:].any() or rows.compiled is not None or settings.max_steps == 0:
        return theta, None
    if problem.rough_curvature or problem.curvature_stride > 1:
        (loss, gradient), metric = problem.loss_and_gradient(theta), problem.metric(theta, 0)
    else:
        loss, gradient, metric = problem.second_order(theta)
    gradient = objective.complete(theta, loss, gradient)[1]
    step = -metric.solve(gradient)
    explained, p = -gradient @ step / objective.total_weight, 1 / (1 + np.exp(-theta[0]))
    apart = explained / (1 - explained) / (p * (1 - p))  # the classes' squared distance
    if not 0 < apart < 9:
        return theta, metric
    start = theta + step / (1 - explained)
    start[0] += (p - 0.5) * apart
    return start, metric


def _solve_sample(
    solver: QuasiNewton, problem: Problem, theta: np.ndarray, plan: Plan, observe: Observer
) -> Minimum:
    """Roughly, since the sample's optimum is √(size·stride) standard errors from the true one."""
    objective, stride = problem.objective, plan.stride
    # A rare level would be fitted to its one or two sampled rows, and Newton's steps overshoot from
    # so far out. So columns that are mostly zero get a prior of variance ¼.
    mostly_zero = objective.layout.repeat(np.r_[False, objective.centre == 0])
    ridge = (objective.penalty.ridge + 4 * stride * mostly_zero).astype(theta.dtype)
    problem = replace(problem, objective=objective.with_penalty(ridge=ridge))
    sample = replace(problem, stride=stride, curvature_stride=plan.thin_stride, sampled_refreshes=2)
    rough = Settings(tol=0.3 * (len(theta) * stride) ** 0.5, max_steps=12, observe=observe)
    return solve_problem(solver, sample, _discriminant_start(sample, theta, rough)[0], rough)


def _sample_is_informative(rows: Rows, size: int, stride: int) -> bool:
    if stride < 4:
        return False
    events = int(processes.total(np.count_nonzero(rows.vectors.y)))
    return min(events, rows.n_total - events) >= 10 * size * stride


def _without_matrix(
    problem: Problem, theta: np.ndarray, settings: Settings, plan: Plan, metric: Metric | None
) -> Minimum:
    rows, objective, solver = problem.rows, problem.objective, QuasiNewton(refresh_cost=30.0)
    factored = plan.factored and objective.penalty.is_smooth
    problem = replace(problem, form=Kronecker if factored else Diagonal)
    if not (factored and plan.rough_steps and rows.dtype == np.float64):
        return solve_problem(solver, problem, theta, settings, metric)
    near = max(3e-7 * (objective.total_weight * len(theta)) ** 0.5, settings.tolerance(rows))
    problem = replace(problem, rough_curvature=bool(rows.rounding.min() > 1e-10))
    limits = replace(settings.within(200), tol=near)
    rough = solve_problem(solver, replace(problem, rough_gradient=True), theta, limits, metric)
    rest = settings.within(np.inf, rough.steps)
    return solve_problem(solver, problem, rough.theta, rest, rough.metric).after(rough)
