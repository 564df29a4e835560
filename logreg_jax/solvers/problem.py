"""An objective joined to its rows: what a driver asks for gradients and curvature."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.runtime.engines import AnyArray, cond, namespace, pytree, static, tree_map
from logreg_jax.solvers.metrics import STATISTICS, Matrix, Metric
from logreg_jax.solvers.objective import Objective


@pytree
@dataclass(frozen=True)
class Problem:
    rows: Any  # `Rows`, or anything with its `sum` that can be traced
    objective: Objective
    form: type[Metric] = static(default=Matrix)
    # With a stride, every so-manyth run of rows stands for all of them.
    stride: AnyArray = 1
    curvature_stride: AnyArray = 1
    sampled_refreshes: AnyArray = 0  # how many metrics come from the sample before all rows do
    rough_gradient: bool = static(default=False)  # take products in float32
    rough_curvature: bool = static(default=False)

    def loss_and_gradient(self, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
        return self._sum(sums.loss_and_gradient, theta, self.stride, self.rough_gradient)

    def metric(self, theta: AnyArray, refreshes: AnyArray) -> Metric:
        sampled = refreshes < self.sampled_refreshes
        stride = self.stride + sampled * (self.curvature_stride - self.stride)

        def measured(stride: AnyArray, rough: bool) -> Metric:
            total = self._sum(STATISTICS[self.form], theta, stride, rough)
            return self.built(theta, total, np.float32 if rough else None)

        def settled(metric: Metric) -> AnyArray:
            return metric.resolved.all() | (self.stride > 1)

        first = measured(stride, self.rough_curvature)
        if not self.rough_curvature or self.form is not Matrix:
            return first
        # What a sample cannot resolve takes all rows, and what float32 cannot takes float64.
        whole = cond(settled(first) | (stride == 1), lambda: first, lambda: measured(1, True))
        return cond(settled(whole), lambda: whole, lambda: measured(1, False))

    def second_order(self, theta: AnyArray) -> tuple[AnyArray, AnyArray, Metric]:
        """Loss, gradient and Hessian in one pass, for a solver that always wants all three."""
        loss, gradient, hessian = self.rows.sum(sums.second_order, self.objective.family, theta)
        return loss, gradient, self.built(theta, hessian)

    def built(self, theta: AnyArray, total: Any, dtype: Any = None) -> Metric:
        """The metric from its statistic's `total`, whose products were taken in `dtype`."""
        eps = float(np.finfo(dtype or theta.dtype).eps)
        return self.form.build(self.objective, theta, total, eps)

    def _sum(self, statistic: Any, theta: AnyArray, stride: AnyArray, rough: bool) -> Any:
        statistic = sums.in_float32(statistic) if rough else statistic
        total = self.rows.sum(statistic, self.objective.family, theta, stride=stride)
        return tree_map(lambda part: part * namespace(stride).asarray(stride, part.dtype), total)
