"""An objective joined to its rows: what a driver asks for gradients and curvature."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logreg_jax.core import sums
from logreg_jax.runtime.engines import AnyArray, namespace, pytree, static, tree_map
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
        if self.rough_curvature:
            total = self._sum(STATISTICS[self.form], theta, stride, rough=True)
            metric = self.built(theta, total, np.float32)
            if np.all(metric.resolved) or self.stride > 1:
                return metric
            if stride > 1:
                return replace(self, sampled_refreshes=0).metric(theta, refreshes)
        return self.built(theta, self._sum(STATISTICS[self.form], theta, stride, rough=False))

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
