"""Gradient descent and optax optimisers. They step on the cost, in the user's units.

Curvature never steers them. It only tells when the optimum has been reached.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from logreg_jax.core import sums
from logreg_jax.core.layout import Params
from logreg_jax.runtime.engines import AnyArray, matmul, namespace, pytree, start_jax, static
from logreg_jax.solvers.metrics import Matrix
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.state import State, advanced, is_optimal, outcome
from logreg_jax.status import Outcome

start_jax()


class Iterate(NamedTuple):
    params: Params  # at `trial`, kept in the user's units so that no rounding builds up
    optimizer_state: Any


class FirstOrder:
    """The stepping and stopping that all first-order solvers share."""

    is_newton = False

    def ready_for(self, problem: Problem) -> "FirstOrder":
        return self

    def searches_lines(self, iterate: Iterate) -> bool:
        """Whether it evaluates the cost itself, as `optax.lbfgs` does."""
        return False

    def init_optimizer(self, params: Params) -> Any:
        return ()

    def update(self, iterate: Iterate, gradient: Params, value: AnyArray, cost: Any) -> Iterate:
        raise NotImplementedError

    def init(self, objective: Objective, theta: AnyArray) -> Iterate:
        params = objective.params(jnp.asarray(theta))
        return Iterate(params, self.init_optimizer(params))

    def tell(self, problem: Problem, state: State, value: AnyArray, gradient: AnyArray) -> State:
        objective = problem.objective
        state = _measured(advanced(state, value, gradient))
        new = self.update(
            state.inner,
            objective.cost_gradient(gradient),
            value / objective.total_weight,
            partial(_cost, problem),
        )
        new = jax.tree.map(
            lambda new, old: jnp.asarray(new, jnp.result_type(old)), new, state.inner
        )
        state = state._replace(inner=new, trial=objective.theta(new.params))
        # Old curvature only nominates an optimum, and fresh curvature confirms it.
        nominated = (state.age < 0) | is_optimal(objective, state, gradient, 1.0)
        refresh = nominated & (state.tol > 0) & jnp.isfinite(value)
        return lax.cond(
            refresh,
            lambda: state._replace(wants_curvature=jnp.asarray(True)),
            lambda: _conclude(state, jnp.asarray(False)),
        )

    def recurve(self, objective: Objective, state: State) -> State:
        state = _measured(state)
        return _conclude(state, is_optimal(objective, state, state.gradient, 1.0))


def _measured(state: State) -> State:
    decrement = matmul(state.gradient, state.metric.solve(state.gradient))
    return state._replace(decrement=decrement)


def _conclude(state: State, optimal: AnyArray) -> State:
    spent = state.steps >= state.max_steps
    rounding = 16 * jnp.finfo(state.value.dtype).eps * jnp.abs(state.start_value)
    status = outcome(
        (~jnp.isfinite(state.start_value), Outcome.INVALID_INPUT),
        (~jnp.isfinite(state.value), Outcome.DIVERGED),
        (optimal, Outcome.CONVERGED),
        (spent & (state.value > state.start_value + rounding), Outcome.DIVERGED),
        (spent, Outcome.MAX_STEPS),
    )
    trial = jnp.where(status == Outcome.RUNNING, state.trial, state.point)
    return state._replace(status=status, trial=trial)


@pytree
@dataclass(frozen=True)
class GradientDescent(FirstOrder):
    """β ← β − γ·∇cost, exactly so and in the user's units, from zero unless `init` is given.

    `step_size` is γ. Left out, it is 1/L for the cost's greatest curvature L, which cannot diverge.
    """

    step_size: AnyArray | None = None
    name = "GradientDescent"

    def ready_for(self, problem: Problem) -> "GradientDescent":
        return self if self.step_size is not None else GradientDescent(_safe_step_size(problem))

    def update(self, iterate: Iterate, gradient: Params, value: AnyArray, cost: Any) -> Iterate:
        params = jax.tree.map(lambda b, g: b - self.step_size * g, iterate.params, gradient)
        return Iterate(params, ())


@pytree
@dataclass(frozen=True)
class Optax(FirstOrder):
    """An optax optimiser; or a function that makes one from `step_size`, which may be traced."""

    optimizer: Any = static()
    step_size: AnyArray | None = None

    @property
    def name(self) -> str:
        return getattr(self.optimizer, "__name__", "optax")

    def _transformation(self) -> Any:
        import optax

        made = self.optimizer if self.step_size is None else self.optimizer(self.step_size)
        return optax.with_extra_args_support(made)

    def init_optimizer(self, params: Params) -> Any:
        return self._transformation().init(params)

    def update(self, iterate: Iterate, gradient: Params, value: AnyArray, cost: Any) -> Iterate:
        params, optimizer_state = iterate
        changes, optimizer_state = self._transformation().update(
            gradient, optimizer_state, params, value=value, grad=gradient, value_fn=cost
        )
        return Iterate(jax.tree.map(jnp.add, params, changes), optimizer_state)

    def searches_lines(self, iterate: Iterate) -> bool:
        calls: list[None] = []

        def spy(params: Params) -> AnyArray:
            calls.append(None)
            return params.coef.sum()

        jax.eval_shape(lambda i: self.update(i, i.params, i.params.coef.sum(), spy), iterate)
        return bool(calls)


def _cost(problem: Problem, params: Params) -> AnyArray:
    """The cost in the user's units, for optimisers that search along a line."""
    objective = problem.objective

    def evaluate(params: Params) -> tuple[AnyArray, Params]:
        with jax.disable_jit(False):
            theta = objective.theta(params)
            value, gradient = objective.complete(theta, *problem.loss_and_gradient(theta))
            return value / objective.total_weight, objective.cost_gradient(gradient)

    cost = jax.custom_vjp(lambda params: evaluate(params)[0])
    cost.defvjp(evaluate, lambda slope, scale: (jax.tree.map(lambda g: scale * g, slope),))
    return cost(params)


def _safe_step_size(problem: Problem) -> AnyArray:
    """1/L, where L bounds the cost's curvature in the user's units everywhere."""
    objective, xp = problem.objective, namespace(problem.objective.centre)
    centre, ridge = xp.pad(objective.centre, (1, 0)), objective.penalty.ridge
    if problem.form is Matrix:
        gram = problem.rows.sum(sums.gram)
        gram = gram + xp.outer(centre, gram[0])
        largest = xp.linalg.eigvalsh(xp.nan_to_num(gram + xp.outer(gram[:, 0], centre)))[-1]
    else:  # the trace bounds the largest eigenvalue
        first, second = problem.rows.sum(sums.moments)
        largest = xp.sum(second + 2 * centre * first + centre**2 * first[0])
    stiffest = ridge.max()
    if objective.regularizer is not None:
        stiffest += abs(jax.hessian(objective.regularised)(0 * ridge)).sum(1).max()
    return objective.total_weight / (objective.family.max_curvature * largest + stiffest)
