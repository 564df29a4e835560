"""How the flat vector θ that solvers see holds a model's parameters.

As a table, row 0 is the intercept at the columns' centre, and row j + 1 is column j's.
Leading axes of θ are those of a batch of fits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logreg_jax.runtime.engines import AnyArray, matmul, namespace


class Params(NamedTuple):
    """A model's parameters, as a pytree: `coef` (d,) and a scalar, or (d, k) and (k,)."""

    coef: AnyArray
    intercept: AnyArray


class History(NamedTuple):
    """One entry per step, the start included. `coef` is (steps + 1, d), or (steps + 1, d, k).

    Mini-batch training measures all the rows once an epoch, and alone has the fields from `step`
    on. The last two have an entry for each step, taken on its batch.
    """

    cost: AnyArray
    gradient_norm: AnyArray
    coef: AnyArray
    intercept: AnyArray
    step: AnyArray = None
    epoch: AnyArray = None
    validation_loss: AnyArray = None  # NaN where it was not measured
    batch_cost: AnyArray = None
    batch_gradient_norm: AnyArray = None

    @classmethod
    def of(cls, entries: Sequence["History"]) -> "History":
        """The last of the `entries` brings the batches' records, if there are any."""
        columns = [*zip(*entries, strict=True)][:-2]
        stacked = (None if column[0] is None else np.array(column) for column in columns)
        return cls._make([*stacked, *entries[-1][-2:]])


class Layout(NamedTuple):
    shape: tuple[int, ...]  # of one row's logits

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    def table(self, theta: AnyArray) -> AnyArray:
        """(p,) or (p, k)."""
        return theta.reshape(*theta.shape[:-1], -1, *self.shape)

    def grid(self, theta: AnyArray) -> AnyArray:
        """(p, 1) or (p, k)."""
        return theta.reshape(*theta.shape[:-1], -1, self.outputs)

    def repeat(self, per_row_of_table: AnyArray) -> AnyArray:
        return per_row_of_table.repeat(self.outputs)

    def entries(self, columns: np.ndarray) -> np.ndarray:
        """The positions in θ of the intercept and of some columns."""
        return (self.outputs * np.r_[0, columns + 1][:, None] + np.arange(self.outputs)).ravel()

    def params(self, theta: AnyArray, centre: AnyArray) -> Params:
        table = self.table(theta)
        return Params(table[1:], table[0] - matmul(centre, table[1:]))

    def theta(self, params: Params, centre: AnyArray) -> AnyArray:
        at_centre = params.intercept + matmul(centre, params.coef)
        return namespace(at_centre).concatenate([at_centre[None], params.coef]).ravel()
