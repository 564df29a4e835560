"""Statistics of one block. A row source sums them over its blocks, or maps them.

Sparse blocks multiply outside JAX, so the elementwise work between products is jitted here.
"""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from logreg_jax.core.blocks import AnyArray, Block, Statistic, compute_bound, matmul, quadratic
from logreg_jax.core.families import Family, weighted
from logreg_jax.runtime.compiling import compiled


def logits(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    z = block.X.dot(family.table(theta))
    return z if block.offset is None else z + block.offset


@compiled
def _loss_and_slopes(family: Family, z: AnyArray, y: AnyArray, weights: AnyArray) -> Any:
    return jax.value_and_grad(lambda z: matmul(family.losses(z, y), weights))(z)


@compiled
def _hessian_terms(family: Family, z: AnyArray, y: AnyArray) -> AnyArray:
    return family.hessian_terms(z, y)


@compiled
def _curvatures(family: Family, z: AnyArray, y: AnyArray, weights: AnyArray) -> AnyArray:
    return weighted(family.curvatures(z, y), weights)


@compiled
def _curvature_product(
    family: Family, z: AnyArray, y: AnyArray, weights: AnyArray, dz: AnyArray
) -> AnyArray:
    return jax.jvp(lambda z: _loss_and_slopes(family, z, y, weights)[1], (z,), (dz,))[1]


def slopes(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    """Per row: the derivative of its weighted loss with respect to its logits."""
    return _loss_and_slopes(family, logits(block, family, theta), block.y, block.weights)[1]


def curvatures(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    """Per row: the second derivative of its weighted loss."""
    return _curvatures(family, logits(block, family, theta), block.y, block.weights)


def loss(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    return _loss_and_slopes(family, logits(block, family, theta), block.y, block.weights)[0]


def loss_and_gradient(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
    value, slopes = _loss_and_slopes(family, logits(block, family, theta), block.y, block.weights)
    return value, block.X.transpose_dot(slopes).ravel()


@compute_bound
def slopes_at_each(block: Block, family: Family, thetas: AnyArray) -> AnyArray:
    """`slopes` at several points (m, P), along a second axis. The rows must be dense."""
    return jax.vmap(lambda theta: slopes(block, family, theta), out_axes=1)(thetas)


@quadratic
def hessian(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    z = logits(block, family, theta)
    return family.hessian(block.X, _hessian_terms(family, z, block.y), block.weights)


@quadratic
def second_order(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, ...]:
    return *loss_and_gradient(block, family, theta), hessian(block, family, theta)


@quadratic
def second_order_and_sizes(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, ...]:
    """Also each column's sum of fourth powers (p,) over the rows that count, which bounds it."""
    counted = (block.weights > 0).astype(theta.dtype)
    return *second_order(block, family, theta), block.X.squared().squared().transpose_dot(counted)


def hessian_product(block: Block, family: Family, theta: AnyArray, vector: AnyArray) -> AnyArray:
    z, dz = logits(block, family, theta), block.X.dot(family.table(vector))
    return block.X.transpose_dot(_curvature_product(family, z, block.y, block.weights, dz)).ravel()


def hessian_border(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The Hessian's intercept row and its diagonal, each shaped like `family.table(theta)`."""
    h = curvatures(block, family, theta)
    return block.X.transpose_dot(h), block.X.squared().transpose_dot(h)


@compute_bound
def hessian_factors(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, ...]:
    """Of a multinomial Hessian: its sum over classes (p, p), each class's intercept row (p, k),
    and its intercepts' block (k, k)."""
    p = jax.nn.softmax(logits(block, family, theta))
    mass = weighted(p, block.weights)
    h, classes = mass * (1 - p), jnp.diag(mass.sum(axis=0)) - matmul(mass.T, p)
    return block.X.gram(h.sum(axis=1)), block.X.transpose_dot(h), classes


def moments(block: Block) -> tuple[AnyArray, AnyArray]:
    """Σw, Σwx and Σw, Σwx² of the centred columns: two vectors (p,)."""
    return block.X.transpose_dot(block.weights), block.X.squared().transpose_dot(block.weights)


def column_sums(block: Block) -> AnyArray:
    """Σw, Σwx: (p,). Any per-row vector can stand in as the weights."""
    return block.X.transpose_dot(block.weights)


@compute_bound
def gram(block: Block) -> AnyArray:
    return block.X.gram(block.weights)


@quadratic
def score_products(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    """Σ wᵢ·scoreᵢ·scoreᵢᵀ (P, P), where each row's score is taken at unit weight."""
    scores = slopes(block._replace(weights=block.weights**0), family, theta)
    if scores.ndim == 1:
        return block.X.gram(block.weights * scores**2)
    return block.X.cross(weighted(scores, block.weights), scores).reshape(len(theta), -1)


@compute_bound
def squared_norms(block: Block, matrix: AnyArray) -> AnyArray:
    """Per row: ‖aᵀ·matrix‖², which is its logit's variance if `matrix` is a covariance root."""
    return (block.X.dot(matrix) ** 2).sum(axis=1)


def margins(block: Block, family: Family, direction: AnyArray) -> AnyArray:
    """Per row: how much a move along `direction` favours its own label."""
    return family.margins(block.X.dot(family.table(direction)), block.y)


def large_moves(block: Block, family: Family, step: AnyArray) -> AnyArray:
    """How many margins of rows that count change by ½ or more under `step`."""
    moved = abs(margins(block, family, step)) >= 0.5
    if block.offset is not None:
        moved &= abs(block.offset) < 1e20
    return weighted(moved, block.weights > 0).sum().astype(step.dtype)


def _marked_like(statistic: Statistic) -> Statistic:
    return quadratic if hasattr(statistic, "quadratic") else compute_bound


@cache
def in_float32(statistic: Statistic) -> Statistic:
    """`statistic` computed in float32 on each block, and summed in the parameters' dtype."""

    @_marked_like(statistic)
    def rough(block: Block, family: Family, theta: AnyArray) -> Any:
        weights, offset, point = jax.tree.map(
            lambda array: array.astype(jnp.float32), (block.weights, block.offset, theta)
        )
        result = statistic(Block(block.X.rounded(), block.y, weights, offset), family, point)
        return jax.tree.map(lambda array: array.astype(theta.dtype), result)

    return rough


@cache
def for_each_fit(statistic: Statistic) -> Statistic:
    """`statistic` for a batch of parameter vectors (fits, P), each with its copies of the rows."""

    @_marked_like(statistic)
    def batched(block: Block, family: Family, *vectors: AnyArray) -> Any:
        def one(copies: AnyArray, *vectors: AnyArray) -> Any:
            weights = block.weights * copies.astype(block.weights.dtype)
            return statistic(block._replace(weights=weights, copies=None), family, *vectors)

        return jax.vmap(one, in_axes=(1, *[0] * len(vectors)))(block.copies, *vectors)

    return batched
