"""An objective joined to its rows: what a driver asks for gradients and curvature."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.blocks import AnyArray, static
from logreg_jax.core.cost import Params
from logreg_jax.rows import Rows
from logreg_jax.runtime.compiling import QUICKLY, compiled
from logreg_jax.solvers.first_order import differentiable
from logreg_jax.solvers.metrics import Matrix, Metric
from logreg_jax.solvers.objective import Objective


def build_metric(
    form: Any, objective: Objective, theta: AnyArray, total: Any, stride: AnyArray, eps: AnyArray
) -> Metric:
    scaled = jax.tree.map(lambda part: part * jnp.asarray(stride, part.dtype), total)
    return form.build(objective, theta, scaled, jnp.asarray(eps, theta.dtype))


build_compiled = compiled(build_metric, QUICKLY, static=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    rows: Any
    objective: Objective
    form: Any = static(default=Matrix)  # the class of the metric
    # With a stride, every so-manyth run of rows stands for all of them.
    stride: AnyArray = 1
    curvature_stride: AnyArray = 1
    sampled_refreshes: AnyArray = 0  # how many metrics come from the sample before all rows do
    rough_gradient: bool = static(default=False)  # take products in float32
    rough_curvature: bool = static(default=False)

    def loss_and_gradient(self, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
        statistic: Any = sums.loss_and_gradient
        statistic = sums.in_float32(statistic) if self.rough_gradient else statistic
        loss, gradient = self.rows.sum(statistic, self.objective.family, theta, stride=self.stride)
        return (loss * self.stride).astype(theta.dtype), (gradient * self.stride).astype(
            theta.dtype
        )

    def metric(self, theta: AnyArray, refreshes: AnyArray) -> Metric:
        sampled = refreshes < self.sampled_refreshes
        stride = self.stride + sampled * (self.curvature_stride - self.stride)
        if self.rough_curvature:
            metric = self._measure(sums.in_float32(self.form.statistic), theta, stride, np.float32)
            if getattr(metric, "resolved", True) or self.stride > 1:
                return metric
            if stride > 1:
                return replace(self, sampled_refreshes=0).metric(theta, refreshes)
        return self._measure(self.form.statistic, theta, stride, theta.dtype)

    def second_order(self, theta: AnyArray) -> tuple[AnyArray, AnyArray, Metric]:
        """Loss, gradient and Hessian in one pass, for a solver that always wants all three."""
        loss, gradient, hessian = self.rows.sum(sums.second_order, self.objective.family, theta)
        return (
            loss,
            gradient,
            Matrix.build(self.objective, theta, hessian, jnp.finfo(theta.dtype).eps),
        )

    def _measure(self, statistic: Any, theta: AnyArray, stride: AnyArray, dtype: Any) -> Metric:
        total = self.rows.sum(statistic, self.objective.family, theta, stride=stride)
        eps = float(np.finfo(dtype).eps)
        build = build_compiled if isinstance(self.rows, Rows) else build_metric  # which is traced
        return build(self.form, self.objective, theta, total, stride + np.int32(0), eps)

    def cost(self, params: Params) -> AnyArray:
        """The cost in the user's units, for optimisers that search along a line."""

        def evaluate(params: Params) -> tuple[AnyArray, Params]:
            with jax.disable_jit(False):
                theta = self.objective.theta(params)
                value, gradient = self.objective.complete(theta, *self.loss_and_gradient(theta))
                return value / self.objective.total_weight, self.objective.cost_gradient(gradient)

        return differentiable(evaluate)(params)

    def safe_step_size(self) -> AnyArray:
        """1/L, where L bounds the cost's curvature in the user's units everywhere."""
        objective = self.objective
        centre = jnp.concatenate([jnp.zeros(1, objective.centre.dtype), objective.centre])
        if self.form is Matrix:
            gram = jnp.asarray(self.rows.sum(sums.gram))
            gram += jnp.outer(centre, gram[0])
            largest = jnp.linalg.eigvalsh(gram + jnp.outer(gram[:, 0], centre))[-1]
        else:  # the trace bounds the largest eigenvalue
            first, second = self.rows.sum(sums.moments)
            largest = jnp.sum(second + 2 * centre * first + centre**2 * first[0])
        stiffest = objective.ridge.max()
        if objective.regularizer is not None:
            stiffest = jnp.abs(jax.hessian(objective.penalty)(0 * objective.ridge)).sum(1).max()
        return objective.total_weight / (objective.family.max_curvature * largest + stiffest)
