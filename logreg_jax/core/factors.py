"""Inverse Cholesky factors: R, lower triangular, with RᵀR the inverse of a matrix."""

import numpy as np

from logreg_jax.runtime.engines import AnyArray, matmul, namespace, start_jax

MOST_FOR_ELIMINATION = 320


def inverse_factor(matrix: np.ndarray) -> np.ndarray:
    """Of one matrix or a stack. Raises `LinAlgError` unless each is positive definite."""
    return _inverse_of_lower(np.linalg.cholesky(matrix))


def _inverse_of_lower(lower: np.ndarray) -> np.ndarray:
    """By halves: NumPy has no triangular solver, and SciPy's takes longer to import than a fit."""
    half = lower.shape[-1] // 2
    if half < 20:  # the upper factor needs no pivoting, so its inverse stays exactly triangular
        return np.linalg.inv(lower.mT).mT
    inverse, first, last = np.zeros_like(lower), slice(half), slice(half, None)
    top = inverse[..., first, first] = _inverse_of_lower(lower[..., first, first])
    bottom = inverse[..., last, last] = _inverse_of_lower(lower[..., last, last])
    inverse[..., last, first] = -bottom @ (lower[..., last, first] @ top)
    return inverse


def damped_inverse_factor(unit: AnyArray, damping: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Of a matrix with a unit diagonal, plus `damping` or as much more as it takes; and that."""
    if namespace(unit) is not np:
        jax, small = start_jax(), len(unit) <= MOST_FOR_ELIMINATION
        # Two batched LAPACK calls at once can deadlock jaxlib.
        on_cpu = _by_elimination if small else jax.custom_batching.sequential_vmap(_by_cholesky)
        return jax.lax.platform_dependent(unit, damping, cpu=on_cpu, default=_by_cholesky)
    identity = np.eye(unit.shape[-1], dtype=unit.dtype)
    while damping < 1e6:
        try:
            return inverse_factor(unit + damping * identity), damping
        except np.linalg.LinAlgError:
            damping = 32 * damping
    return unit * np.nan, damping


def _by_elimination(unit: AnyArray, damping: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Reduce [A | I] to [Lᵀ | L⁻¹]. LAPACK would leave threads spinning through the next pass."""
    jnp, lax, size = namespace(unit), start_jax().lax, len(unit)
    panel = min(size, 16)
    padded = -(-size // panel) * panel

    def reduce_panel(number: AnyArray, table: AnyArray) -> AnyArray:
        first = number * panel

        def eliminate(j: AnyArray, rows: AnyArray) -> AnyArray:
            row = lax.dynamic_index_in_dim(rows, j, keepdims=False)
            own = lax.dynamic_slice_in_dim(row, first, panel)
            pivot = jnp.maximum(jnp.abs(lax.dynamic_index_in_dim(own, j, keepdims=False)), damping)
            index = jnp.arange(panel)[:, None]
            below = rows - (index > j) * own[:, None] * row[None] / pivot
            return jnp.where(index == j, row[None] * pivot**-0.5, below)

        rows = lax.fori_loop(0, panel, eliminate, lax.dynamic_slice_in_dim(table, first, panel))
        if panel == padded:
            return rows
        later = rows[:, :padded] * (jnp.arange(padded) >= first + panel)[None]
        return lax.dynamic_update_slice_in_dim(table - matmul(later.T, rows), rows, first, axis=0)

    ones = jnp.eye(padded, dtype=unit.dtype)
    table = jnp.hstack([ones.at[:size, :size].set(unit + damping * ones[:size, :size]), ones])
    table = lax.fori_loop(0, padded // panel, reduce_panel, table)
    return table[:size, padded : padded + size], damping


def _by_cholesky(unit: AnyArray, least: AnyArray) -> tuple[AnyArray, AnyArray]:
    jnp, lax = namespace(unit), start_jax().lax
    identity = jnp.eye(len(unit), dtype=unit.dtype)

    def attempt(last: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        damping = 32 * last[1]
        return lax.linalg.cholesky(unit + damping * identity, symmetrize_input=False), damping

    factor, damping = lax.while_loop(
        lambda last: jnp.isnan(last[0][-1, -1]) & (last[1] < 1e6),
        attempt,
        (jnp.full_like(unit, jnp.nan), least / 32),
    )
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True), damping
