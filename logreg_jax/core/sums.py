"""Statistics of one block. A row source sums them over its blocks, or maps them.

θ is (P,), or (fits, P) for a block whose weights are those of a batch.
"""

from functools import cache
from typing import Any

import numpy as np

from logreg_jax.core.blocks import (
    Block,
    Operator,
    Statistic,
    compute_bound,
    entries_of,
    is_quadratic,
    quadratic,
    weighted,
)
from logreg_jax.core.families import Family
from logreg_jax.runtime.engines import AnyArray, dot, matmul, namespace, tree_map


def push(X: Operator, family: Family, theta: AnyArray) -> AnyArray:
    """From parameters to the logits that they add."""
    table = family.layout.table(theta)
    if theta.ndim == 1:
        return X.dot(table)
    table = table.swapaxes(0, 1)
    return X.dot(table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])


def pull(X: Operator, family: Family, per_logit: AnyArray) -> AnyArray:
    """The transpose of `push`."""
    if per_logit.ndim == 1 + len(family.layout.shape):
        return X.transpose_dot(per_logit).ravel()
    n, fits = per_logit.shape[:2]
    table = X.transpose_dot(per_logit.reshape(n, -1)).reshape(-1, fits, family.outputs)
    return table.swapaxes(0, 1).reshape(fits, -1)


def logits(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    z = push(block.X, family, theta)
    return z if block.offset is None else z + block.offset


def terms_at(block: Block, family: Family, theta: AnyArray) -> Any:
    return family.terms(logits(block, family, theta), block.y)


def slopes(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    """Per row: the derivative of its weighted loss with respect to its logits."""
    return weighted(terms_at(block, family, theta).slope, block.weights)


def curvatures(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    """Per row: the second derivative of its weighted loss."""
    return weighted(terms_at(block, family, theta).curvature, block.weights)


def loss(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    return dot(terms_at(block, family, theta).loss.T, block.weights.T)


def loss_and_gradient(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
    return _first_order(block, family, terms_at(block, family, theta))


def _first_order(block: Block, family: Family, terms: Any) -> tuple[AnyArray, AnyArray]:
    gradient = pull(block.X, family, weighted(terms.slope, block.weights))
    return dot(terms.loss.T, block.weights.T), gradient


@quadratic
def hessian(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    return family.hessian(block.X, terms_at(block, family, theta), block.weights)


@quadratic
def second_order(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, ...]:
    terms = terms_at(block, family, theta)
    return *_first_order(block, family, terms), family.hessian(block.X, terms, block.weights)


@quadratic
def second_order_and_sizes(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, ...]:
    """Also each column's sum of fourth powers (p,) over the rows that count, which bounds it."""
    counted = (block.weights > 0).astype(theta.dtype)
    return *second_order(block, family, theta), block.X.squared().squared().transpose_dot(counted)


def hessian_product(block: Block, family: Family, theta: AnyArray, vector: AnyArray) -> AnyArray:
    change = terms_at(block, family, theta).times(push(block.X, family, vector))
    return pull(block.X, family, weighted(change, block.weights))


def hessian_border(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The Hessian's entries between each parameter and its intercept, and its diagonal."""
    h = curvatures(block, family, theta)
    return pull(block.X, family, h), pull(block.X.squared(), family, h)


@compute_bound
def hessian_factors(block: Block, family: Family, theta: AnyArray) -> tuple[AnyArray, ...]:
    """Of a multinomial Hessian: its sum over classes (p, p), each class's intercept row (p, k),
    and its intercepts' block (k, k)."""
    terms = terms_at(block, family, theta)
    mass = weighted(p := terms.probability, block.weights)
    h, classes = mass * (1 - p), terms.xp.diag(mass.sum(axis=0)) - matmul(mass.T, p)
    return block.X.gram(h.sum(axis=1)), block.X.transpose_dot(h), classes


def moments(block: Block) -> tuple[AnyArray, AnyArray]:
    """Σw, Σwx and Σw, Σwx² of the centred columns: two vectors (p,)."""
    return column_sums(block), block.X.squared().transpose_dot(block.weights)


def column_sums(block: Block) -> AnyArray:
    """Σw, Σwx: (p,). Any per-row vector can stand in as the weights."""
    return block.X.transpose_dot(block.weights)


@compute_bound
def cross_products(block: Block) -> AnyArray:
    """Σ w·a·vᵀ (p, m), for any values v (n, m) that stand in as the offset."""
    return block.X.transpose_dot(weighted(block.offset, block.weights))


@compute_bound
def gram(block: Block) -> AnyArray:
    return block.X.gram(block.weights)


@quadratic
def score_products(block: Block, family: Family, theta: AnyArray) -> AnyArray:
    """Σ wᵢ·scoreᵢ·scoreᵢᵀ (P, P), where each row's score is taken at unit weight."""
    scores = terms_at(block, family, theta).slope
    if scores.ndim == 1:
        return block.X.gram(block.weights * scores**2)
    return block.X.cross(weighted(scores, block.weights), scores).reshape(len(theta), -1)


def whole_rows(block: Block) -> AnyArray:
    """Per row, on a device: a itself (n, p)."""
    values = entries_of(block.X)
    return namespace(values).pad(values, ((0, 0), (1, 0)), constant_values=1)


def combinations(block: Block, table: AnyArray) -> AnyArray:
    """Per row: aᵀ·table, for a table (p,) or (p, m)."""
    return block.X.dot(table)


@compute_bound
def squared_norms(block: Block, matrix: AnyArray) -> AnyArray:
    """Per row: ‖aᵀ·matrix‖², which is its logit's variance if `matrix` is a covariance root."""
    return (block.X.dot(matrix) ** 2).sum(axis=1)


@compute_bound
def logit_covariances(block: Block, root: AnyArray) -> AnyArray:
    """Per row: (k·k,), from a multinomial's covariance root laid out as (p, k, P)."""
    spread = block.X.dot(root.reshape(len(root), -1)).reshape(-1, *root.shape[1:])
    return matmul(spread, spread.mT).reshape(len(spread), root.shape[1] ** 2)


def margins(block: Block, family: Family, direction: AnyArray) -> AnyArray:
    """Per row: how much a move along `direction` favours its own label."""
    return family.margins(push(block.X, family, direction), block.y)


@cache
def in_float32(statistic: Statistic) -> Statistic:
    """`statistic` computed in float32 on each block, and summed in the parameters' dtype."""

    @(quadratic if is_quadratic(statistic) else compute_bound)
    def rough(block: Block, family: Family, theta: AnyArray) -> Any:
        weights, offset, point = tree_map(
            lambda array: array.astype(np.float32), (block.weights, block.offset, theta)
        )
        result = statistic(Block(block.X.rounded(), block.y, weights, offset), family, point)
        return tree_map(lambda array: array.astype(theta.dtype), result)

    return rough
