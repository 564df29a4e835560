"""A stack of mini-batches, as a compiled step reads it."""

from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from logreg_jax.core.blocks import Block, Operator, PerRow
from logreg_jax.rows.dense import Dense
from logreg_jax.runtime.engines import AnyArray, pytree, static


class Entries(NamedTuple):
    """The stored values of sparse rows, padded with zeros."""

    values: AnyArray
    rows: AnyArray
    columns: AnyArray


@pytree
@dataclass(frozen=True)
class Batches:
    """X and the vectors have a leading axis of batches; or else they are all the rows where they
    lie on the devices, and `index` says which of its own each device gives to each batch."""

    X: AnyArray | Entries
    vectors: PerRow
    index: AnyArray
    present: AnyArray  # (batches, width): False for padding
    centre: AnyArray  # what remains to be subtracted from dense rows
    # (batches,): how many rows each row stands for. It goes by the count and not by the batch's
    # own weight, which would bias the gradient.
    scale: AnyArray
    size: int = static()  # the most rows present in a batch
    mesh: Mesh | None = static(default=None)  # over which `index` is split

    @property
    def in_float32(self) -> bool:
        return not isinstance(self.X, Entries) and self.X.dtype == jnp.float32

    def block(self, number: AnyArray) -> Block:
        rows, present, dtype = (self.X, self.vectors), self.present[number], self.centre.dtype
        if self.index is None:
            X, vectors = jax.tree.map(itemgetter(number), rows)
        elif self.mesh is None:
            X, vectors = _take(rows, self.index[number])
        else:
            split = PartitionSpec(*self.mesh.axis_names)
            take = jax.shard_map(_take, mesh=self.mesh, in_specs=split, out_specs=split)
            X, vectors = take(rows, self.index[number])
        weights = present * self.scale[number] * (1 if vectors.weights is None else vectors.weights)
        operator: Operator
        if isinstance(X, Entries):
            operator = _SparseBatch(X, len(present), len(self.centre))  # type: ignore[assignment]
        else:
            operator = Dense(X.astype(dtype) - self.centre[None])
        return Block(operator, vectors.y, weights.astype(dtype), vectors.offset)


def _take(rows: tuple[AnyArray, PerRow], index: AnyArray) -> tuple[AnyArray, PerRow]:
    return jax.tree.map(lambda array: jnp.take(array, index, axis=0, mode="clip"), rows)


@dataclass(frozen=True)
class _SparseBatch:
    """The two products of an `Operator`, in a form that can be traced."""

    entries: Entries
    count: int
    width: int

    @property
    def values(self) -> AnyArray:
        values, rows, columns = self.entries
        return jnp.zeros((self.count, self.width), values.dtype).at[rows, columns].add(values)

    def dot(self, theta: AnyArray) -> AnyArray:
        values, rows, columns = self.entries
        sums = jax.ops.segment_sum((values * theta[1:][columns].T).T, rows, self.count)
        return sums + theta[0]

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        theta = jnp.zeros((self.width + 1, *r.shape[1:]), r.dtype)
        return jax.linear_transpose(self.dot, theta)(r)[0]
