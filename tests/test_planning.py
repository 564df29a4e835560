"""Which engine a job gets, and the default solver's plan, as tables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import logreg_jax as lr
from logreg_jax.core import sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.rows import opened
from logreg_jax.runtime.machine import ACCELERATOR, CPU, NUMPY
from logreg_jax.solvers.planning import Shape, plan
from tests.support import close, python, simulate_classes


@pytest.mark.parametrize(
    ("shape", "machine", "expected"),
    [
        (Shape(10_000, 3), NUMPY, {"newton": True, "large": False}),
        (Shape(1000, 200), NUMPY, {"newton": False, "stride": 1, "matrix_is_dear": False}),
        (Shape(10**6, 100), CPU, {"large": True, "stride": 16, "thin_stride": 64}),
        (Shape(60_000, 1000), CPU, {"stride": 4, "matrix_is_dear": False}),
        (Shape(50_000, 512, 100), CPU, {"factored": True, "rough_steps": True}),
        (Shape(200_000, 3000, stored=60, runs=1), NUMPY, {"stride": 1, "matrix_is_dear": True}),
        (Shape(20_000, 20, runs=1, one_loop=True), ACCELERATOR, {"stride": 1}),
        (Shape(10**6, 20, runs=4, one_loop=True), ACCELERATOR, {"stride": 1}),
        (Shape(10**6, 256, runs=4, one_loop=True), ACCELERATOR, {"stride": 2, "thin_stride": 2}),
    ],
)
def test_the_plan(shape, machine, expected):
    assert {key: getattr(plan(shape, machine), key) for key in expected} == expected


def test_jax_takes_over_once_the_work_would_pay_for_it():
    script = """
import sys
from logreg_jax.runtime.machine import choose_machine
engines = [choose_machine("auto", logits, 5).engine for logits in [1e3, *[1e7] * 3]]
assert engines == ["numpy"] * 4 and "jax" not in sys.modules
print([choose_machine("auto", *job).engine for job in [(1e7, 5), (1e3, 5), (1e6, 6)]])
"""
    assert python(script).strip() == "['jax', 'numpy', 'jax']"


@pytest.mark.parametrize("classes", [2, 3])
@given(seed=st.integers(0, 10**6), size=st.sampled_from([0, 0.1, 3, 300]))
def test_both_engines_give_the_closed_form(classes, seed, size):
    X, y = simulate_classes(50, 3, classes, seed)
    family, rng = Binary() if classes == 2 else Multinomial(classes), np.random.default_rng(seed)
    theta, weights = size * rng.normal(size=4 * family.outputs), rng.random(50)
    found = []
    for engine in ("numpy", "jax"):
        with opened(X, PerRow(y.astype(np.uint8), weights), np.zeros(3), engine=engine) as rows:
            found.append(rows.sum(sums.second_order, family, theta))
            if engine == "jax":
                params = family.layout.params(theta, rows.centre)
                coef, intercept = lr.closed_form_gradient(params, X, y, weights=weights)
                expected = np.r_[np.ravel(intercept), np.ravel(coef)] * weights.sum()
    for on_numpy, on_jax in zip(*found, strict=True):
        close(on_numpy, on_jax, 1e-10, absolute=1e-13)
    close(found[0][1], expected, 1e-10, absolute=1e-13)
