"""The cheapest way for the default solver to fit a problem of some shape on some machine."""

from functools import lru_cache
from typing import NamedTuple

from logreg_jax.rows import Rows
from logreg_jax.runtime.machine import Machine, power_of_two_below

MOST_MATRIX_PARAMETERS = 4000
STEP_NANOSECONDS = 1e5  # beside its pass


class Shape(NamedTuple):
    rows: int
    columns: int
    outputs: int = 1
    stored: float | None = None  # values in a row, if they are sparse
    runs: int = 1 << 30
    one_loop: bool = False  # whether the whole solve is compiled


class Plan(NamedTuple):
    large: bool  # passes are dear, so the last digits are not worth one more
    newton: bool  # a Hessian costs no more than a step's overhead
    refresh_cost: float  # of a Hessian and its factorisation, in gradients
    stride: int  # of the sample that gives a start and a Hessian
    thin_stride: int  # of the sample's own Hessians
    matrix_is_dear: bool  # so try a cheaper form of curvature first
    factored: bool  # that form is a Kronecker product, and not a diagonal
    rough_steps: bool  # the products with many classes are the cost, so begin in float32


@lru_cache(256)
def plan(shape: Shape, machine: Machine) -> Plan:
    n, k, sparse = shape.rows, shape.outputs, shape.stored is not None
    size, entries = (
        (shape.columns + 1) * k,
        (shape.columns if shape.stored is None else shape.stored) + 1,
    )
    # In nanoseconds for each row.
    gradient, gram = k * machine.logit_nanoseconds, entries**2 * max(k - 1, 1) ** 2
    if sparse:
        gradient += 1.2 * entries * k
    else:
        gradient += entries * machine.entry_nanoseconds * (1 + 0.1 * k * (k > 1))
        gram /= machine.gram_rate / (3 if shape.one_loop and not machine.accelerated else 1)
    factor = machine.factor_nanoseconds * size**2 * (1 + size / 375)
    cost = (n * (gradient + gram) + factor) / (n * gradient + STEP_NANOSECONDS)
    # A sample has many rows for each parameter, from several runs.
    stride = power_of_two_below(min(n / max(14 * size, 4096), shape.runs / 2, 16))
    if machine.accelerated and n * (gradient + gram) < 4 * STEP_NANOSECONDS:
        stride = 1  # its round trips would cost more than all the rows
    factored = k > 1 and shape.columns <= (300 if sparse else 2048)
    return Plan(
        large=n * (entries + 7) > 1e7,
        newton=(n * size**2 <= machine.newton_products and size <= 128)
        or (n <= 1 << 17 and size <= 12),
        refresh_cost=cost,
        stride=stride,
        thin_stride=4 * stride if min(n / 100 / size, shape.runs) > 4 * stride > 4 else stride,
        matrix_is_dear=cost / stride > 12 and size > 128,
        factored=factored,
        rough_steps=factored and not sparse and n * size > 1e8,
    )


def plan_for(rows: Rows, outputs: int) -> Plan:
    stored = rows.entries_per_row if rows.is_sparse else None
    runs, one_loop = rows.longest_stride, rows.compiled is not None
    return plan(Shape(rows.n_total, rows.d, outputs, stored, runs, one_loop), rows.machine)
