"""A block of rows: the unit over which every statistic is summed."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np

from logreg_jax.runtime.engines import AnyArray, lazy, matmul, namespace

Statistic: TypeAlias = Callable[..., Any]


class Operator(Protocol):
    """The centred rows with a leading column of ones: A, of shape (n, p) with p = d + 1."""

    def dot(self, theta: AnyArray) -> AnyArray:
        """A·theta for theta (p,) or (p, m)."""

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        """Aᵀ·r for r (n,) or (n, m)."""

    def gram(self, h: AnyArray) -> AnyArray:
        """Aᵀ·diag(h)·A, for h ≥ 0 of shape (n,) or (fits, n)."""

    def cross(self, u: AnyArray, v: AnyArray) -> AnyArray:
        """Σ (aᵢ ⊗ uᵢ)(aᵢ ⊗ vᵢ)ᵀ for u and v ([fits,] n, m): ([fits,] p, m, p, m)."""

    def squared(self) -> "Operator":
        """The operator with every entry squared."""

    def rounded(self) -> "Operator":
        """The operator with its products taken in float32, where that is faster."""


class Whole:
    """An `Operator` that holds A itself."""

    def __init__(self, A: AnyArray) -> None:
        self.A = A

    def dot(self, theta: AnyArray) -> AnyArray:
        # Transposed so that each class's logits lie together, which NumPy's sums over classes need.
        return matmul(theta.T.astype(self.A.dtype, copy=False), self.A.T).T

    def transpose_dot(self, r: AnyArray) -> AnyArray:
        return matmul(r.T.astype(self.A.dtype, copy=False), self.A).T

    def gram(self, h: AnyArray) -> AnyArray:
        scaled = self.A * namespace(h).sqrt(h.astype(self.A.dtype, copy=False))[..., None]
        return matmul(scaled.mT, scaled)

    def cross(self, u: AnyArray, v: AnyArray) -> AnyArray:
        A = self.A.T.reshape(*[1] * (u.ndim - 2), -1, 1, len(self.A))
        left, right = (A * side.mT.astype(A.dtype)[..., None, :, :] for side in (u, v))
        *fits, p, m, n = left.shape
        product = matmul(left.reshape(*fits, -1, n), right.reshape(*fits, -1, n).mT)
        return product.reshape(*fits, p, m, p, m)

    def squared(self) -> "Whole":
        return self._squared

    def rounded(self) -> "Whole":
        return self._rounded

    @lazy
    def _squared(self) -> "Whole":
        return Whole(self.A**2)

    @lazy
    def _rounded(self) -> "Whole":
        return Whole(self.A.astype(np.float32, copy=False))


class Plain(NamedTuple):
    """Centred rows (n, d) on the host, dense or sparse, with an `Operator`'s vector products."""

    values: Any

    def dot(self, theta: np.ndarray) -> np.ndarray:
        return self.values @ theta[1:] + theta[0]

    def transpose_dot(self, r: np.ndarray) -> np.ndarray:
        return np.concatenate([r.sum(axis=0)[None], self.values.T @ r])


def entries_of(X: Any) -> AnyArray:
    """The centred rows (n, d) of a `Plain`, or of a block on a device."""
    return X.values


class PerRow(NamedTuple):
    """All that a row has beside X."""

    y: AnyArray  # (n,), or (n, classes), or (n, fits, 1) if each of a batch of fits has its own
    weights: AnyArray = None
    offset: AnyArray = None
    copies: AnyArray = None  # (n, fits): how often each of a batch of fits counts each row


class Block(NamedTuple):
    """Rows with their labels. Padding has weight zero. In a batch, `weights` is (n, fits)."""

    X: Operator
    y: AnyArray
    weights: AnyArray
    offset: AnyArray = None

    @classmethod
    def of(cls, X: Operator, vectors: PerRow) -> "Block":
        y, weights, offset, copies = vectors
        if copies is None:
            return cls(X, y, weights, offset)
        each = weights[:, None] * copies.astype(weights.dtype)
        labels = y[..., 0] if y.ndim == 3 else y[:, None]
        return cls(X, labels, each, None if offset is None else offset[:, None])

    @classmethod
    def plain(cls, values: Any, weights: AnyArray = None) -> "Block":
        """Of centred rows on the host, for a statistic that needs no labels."""
        return cls(cast("Operator", Plain(values)), None, weights)

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        """A lone block is the simplest row source."""
        return statistic(self, *args)


def weighted(values: AnyArray, weights: AnyArray) -> AnyArray:
    """A value for each row, or one for each of its classes, times the row's weight."""
    return values * (weights if values.ndim == weights.ndim else weights[..., None])


# Statistics made of matrix products, which prefer tall blocks to cache-sized ones; and whether
# they multiply each row out to one entry for every parameter.
_PRODUCTS: dict[Statistic, bool] = {}


def compute_bound(statistic: Statistic) -> Statistic:
    _PRODUCTS[statistic] = False
    return statistic


def quadratic(statistic: Statistic) -> Statistic:
    _PRODUCTS[statistic] = True
    return statistic


def is_quadratic(statistic: Statistic) -> bool:
    return _PRODUCTS.get(statistic, False)


def demands(statistic: Statistic, args: tuple[Any, ...], columns: int) -> tuple[bool, int]:
    """Whether `statistic` prefers tall blocks, and how many entries it makes of each row. Its
    largest argument counts the classes and the fits."""
    largest = max([1, *(getattr(argument, "size", 1) for argument in args)])
    logits = max(largest // (columns + 1), 1)
    return statistic in _PRODUCTS or logits > 8, largest if is_quadratic(statistic) else logits
