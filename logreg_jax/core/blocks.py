"""A block of rows: the unit over which every statistic is summed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp

# A NumPy array on the host, a JAX array on a device, or a tracer.
AnyArray: TypeAlias = Any
Statistic: TypeAlias = Callable[..., Any]


def static(**options: Any) -> Any:
    """A dataclass field that JAX treats as part of the pytree's structure."""
    return field(metadata={"static": True}, **options)


def matmul(a: AnyArray, b: AnyArray) -> AnyArray:
    """a @ b at full precision. By default GPUs round float32 to TF32, and TPUs to bfloat16."""
    return jnp.matmul(a, b, precision="highest")


class Operator(Protocol):
    """The centred rows with a leading column of ones: A, of shape (n, p) with p = d + 1."""

    def dot(self, theta: AnyArray) -> AnyArray:
        """A·theta for theta (p,) or (p, k)."""

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        """Aᵀ·r for r (n,) or (n, k)."""

    def gram(self, h: AnyArray) -> AnyArray:
        """Aᵀ·diag(h)·A: (p, p)."""

    def cross(self, u: AnyArray, v: AnyArray) -> AnyArray:
        """Σ (aᵢ ⊗ uᵢ)(aᵢ ⊗ vᵢ)ᵀ for u and v (n, m): (p, m, p, m)."""

    def squared(self) -> "Operator":
        """The operator with every entry squared."""

    def rounded(self) -> "Operator":
        """The operator with its products taken in float32, where that is faster."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """An `Operator` over (n, d) values, or (d, n) if `by_column`.

    Each layout has its own products, because XLA is five times slower when asked to transpose.
    """

    values: AnyArray
    by_column: bool = static(default=False)

    def dot(self, theta: AnyArray) -> AnyArray:
        return self._contract(1, theta[1:]).astype(theta.dtype) + theta[:1]

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        return jnp.concatenate([r.sum(axis=0)[None], self._contract(0, r).astype(r.dtype)])

    def gram(self, h: AnyArray) -> AnyArray:
        low, rows = h.astype(self.values.dtype), int(self.by_column)
        weighted = self.values * jnp.expand_dims(low, 1 - rows)
        inner = jnp.tensordot(weighted, self.values, (rows, rows), precision="highest")
        edge = self.transpose_dot(h)
        return jnp.block([[edge[None, :]], [edge[1:, None], inner.astype(h.dtype)]])

    def cross(self, u: AnyArray, v: AnyArray) -> AnyArray:
        values = self.values.T if self.by_column else self.values
        A = jnp.hstack([jnp.ones((len(u), 1), values.dtype), values])[:, :, None]
        left, right = (A * side.astype(A.dtype)[:, None] for side in (u, v))
        return jnp.tensordot(left, right, (0, 0), precision="highest").astype(u.dtype)

    def squared(self) -> "Dense":
        return replace(self, values=self.values**2)

    def rounded(self) -> "Dense":
        return replace(self, values=self.values.astype(jnp.float32))

    def _contract(self, axis: int, other: AnyArray) -> AnyArray:
        """Sum over the rows (axis 0) or columns (axis 1) against the first axis of `other`."""
        axes = (axis ^ self.by_column, 0)
        return jnp.tensordot(
            self.values, other.astype(self.values.dtype), axes, precision="highest"
        )


class Block(NamedTuple):
    """Rows with their labels. Padding has weight zero."""

    X: Operator
    y: AnyArray
    weights: AnyArray
    offset: AnyArray | None = None
    # (n, fits): how often each of a batch of fits counts each row.
    copies: AnyArray | None = None

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        """A lone block is the simplest row source."""
        return statistic(self, *args)


def compute_bound(statistic: Statistic) -> Statistic:
    """Mark a statistic made of matrix products, which prefers tall blocks to cache-sized ones."""
    statistic.compute_bound = True  # type: ignore[attr-defined]
    return statistic


def quadratic(statistic: Statistic) -> Statistic:
    """Mark a statistic that multiplies each row out to one entry for every parameter."""
    statistic.quadratic = True  # type: ignore[attr-defined]
    return compute_bound(statistic)


def entries_per_row(statistic: Statistic, args: Any, columns: int) -> int:
    """How wide `statistic` makes a row. Its largest argument counts the classes and the fits."""
    largest = max((jnp.size(leaf) for leaf in jax.tree.leaves(args)), default=1)
    return max(largest if hasattr(statistic, "quadratic") else largest // (columns + 1), 1)
