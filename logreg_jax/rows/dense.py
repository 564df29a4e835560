"""The products of a dense block on JAX."""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from logreg_jax.core.blocks import Whole
from logreg_jax.runtime.engines import AnyArray, pytree, static

MOST_FUSED = 16  # vectors: with more, the products cost more than a widened copy


@pytree
@dataclass(frozen=True)
class Dense:
    """An `Operator` over centred (n, d) values, or (d, n) if `by_column`.

    Each layout has its own products, because XLA is five times slower when asked to transpose.
    """

    values: AnyArray
    by_column: bool = static(default=False)
    # On a GPU, a library product would need the centred, widened values written out. A reduction
    # makes them as it reads.
    fused: bool = static(default=False)

    def dot(self, theta: AnyArray) -> AnyArray:
        return self._contract(1, theta[1:]).astype(theta.dtype) + theta[:1]

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        return jnp.concatenate([r.sum(axis=0)[None], self._contract(0, r).astype(r.dtype)])

    def gram(self, h: AnyArray) -> AnyArray:
        if h.ndim == 2:
            return jax.vmap(self.gram)(h)
        low, rows = h.astype(self.values.dtype), int(self.by_column)
        weighted = self.values * jnp.expand_dims(low, 1 - rows)
        inner = jnp.tensordot(weighted, self.values, (rows, rows), precision="highest")
        edge = self.transpose_dot(h)
        return jnp.block([[edge[None, :]], [edge[1:, None], inner.astype(h.dtype)]])

    def cross(self, u: AnyArray, v: AnyArray) -> AnyArray:
        values = self.values.T if self.by_column else self.values
        return Whole(jnp.pad(values, ((0, 0), (1, 0)), constant_values=1)).cross(u, v)

    def squared(self) -> "Dense":
        return replace(self, values=self.values**2)

    def rounded(self) -> "Dense":
        return replace(self, values=self.values.astype(jnp.float32))

    def _contract(self, axis: int, other: AnyArray) -> AnyArray:
        """Sum over the rows (axis 0) or columns (axis 1) against the first axis of `other`."""
        axes, other = (axis ^ self.by_column, 0), other.astype(self.values.dtype)
        if not self.fused or math.prod(other.shape[1:]) > MOST_FUSED:
            return jnp.tensordot(self.values, other, axes, precision="highest")
        if other.ndim == 1:
            return (self.values * jnp.expand_dims(other, 1 - axes[0])).sum(axis=axes[0])
        if axes[0] == 0:
            return (self.values[:, :, None] * other[:, None]).sum(axis=0)
        return (self.values[:, None] * other.T[None]).sum(axis=2)
