"""What is minimised, apart from the rows: Σ wᵢ·lossᵢ + penalty + regularizer(params).

This is m times the cost. θ holds the intercept at the columns' centre, so that a column's offset
costs no precision. The coefficients are in the user's units.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from logreg_jax.core.families import Family
from logreg_jax.core.layout import History, Layout, Params
from logreg_jax.core.penalties import Penalty
from logreg_jax.runtime.engines import AnyArray, namespace, pytree, start_jax


@pytree
@dataclass(frozen=True)
class Objective:
    family: Family
    centre: AnyArray  # (d,)
    total_weight: AnyArray
    # (P,): False holds a parameter at its start. This serves a missing intercept, aliased
    # columns, a reference class, tests of terms and profiles alike, with no new compilation.
    free: AnyArray
    penalty: Penalty
    regularizer: Callable[[Params], AnyArray] | None = None  # a `jax.tree_util.Partial`

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def is_gauged(self) -> bool:
        """Whether `gauged` changes anything."""
        return self.family.outputs > 1 and self.penalty.is_smooth and self.regularizer is None

    def with_penalty(self, **parts: AnyArray) -> "Objective":
        return replace(self, penalty=self.penalty._replace(**parts))

    def regularised(self, theta: AnyArray) -> AnyArray:
        return 0.0 if self.regularizer is None else self.regularizer(self.params(theta))

    def complete(
        self, theta: AnyArray, loss: AnyArray, gradient: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        """The whole value and the smooth part's gradient, from the rows' share of each."""
        value, gradient = loss + self.penalty.value(theta), gradient + self.penalty.slope(theta)
        if self.regularizer is not None:
            more, slope = start_jax().value_and_grad(self.regularised)(theta)
            value, gradient = value + more, gradient + slope
        return value, namespace(gradient).where(self.free, gradient, 0)

    def gauged(self, vector: AnyArray, transposed: bool = False) -> AnyArray:
        """`vector` less its shift of all classes together, which no row can see. A ridge is least
        where the classes sum to zero; without one, the first class is the reference."""
        if not self.is_gauged:
            return vector
        xp, k, table = namespace(vector), self.family.outputs, self.layout.table(vector)
        symmetric = self.layout.table(self.free)[:, :1]
        share = xp.where(symmetric, 1 / k, np.eye(1, k)).astype(vector.dtype)
        if transposed:
            return (table - share * table.sum(axis=-1, keepdims=True)).reshape(vector.shape)
        return (table - (share * table).sum(axis=-1, keepdims=True)).reshape(vector.shape)

    def only(self, columns: np.ndarray) -> "Objective":
        """The objective with all other columns left out."""
        entries = self.layout.entries(columns)
        kept = {"free": self.free[entries], "penalty": self.penalty.only(entries)}
        return replace(self, centre=self.centre[columns], **kept)

    def params(self, theta: AnyArray) -> Params:
        return self.layout.params(theta, self.centre)

    def theta(self, params: Params) -> AnyArray:
        return self.layout.theta(params, self.centre)

    def cost_gradient(self, gradient: AnyArray) -> Params:
        """The gradient of the cost with respect to the user's parameters."""
        xp, table = namespace(gradient), self.layout.table(gradient) / self.total_weight
        coef = table[1:] + xp.outer(self.centre, table[0]).reshape(table[1:].shape)
        return Params(xp.where(self.layout.table(self.free)[1:], coef, 0), table[0])

    def snapshot(self, theta: AnyArray, value: AnyArray, gradient: AnyArray) -> History:
        slopes = self.cost_gradient(self.penalty.subgradient(theta, gradient))
        norm = sum((part**2).sum() for part in slopes) ** 0.5
        return History(value / self.total_weight, norm, *self.params(theta))
