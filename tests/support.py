"""Data and oracles that share no code with the library."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from logreg_jax.cli import dispatch

ROOT = Path(__file__).parents[1]
DEFAULT_CSV = ROOT / "examples" / "default.csv"
COMMAND = [sys.executable, "-m", "logreg_jax"]
FORMULA = "default ~ balance + income_k + student"
REFERENCE = Path(os.environ["LOGREG_REFERENCE"]) if "LOGREG_REFERENCE" in os.environ else None

# R's fit of T: intercept −3.0451759 (1.9823003), slope 0.6767058 (0.3979048).
T_X = np.arange(10.0)[:, None]
T_Y = np.array([0, 0, 0, 1, 0, 1, 0, 1, 1, 1])
T_WEIGHTS = np.array([1, 2, 3, 0, 1, 2, 3, 1, 2, 1])


def close(actual, expected, tolerance=1e-7, *, absolute=0.0):
    """Each number is within a relative `tolerance`, or within `absolute`, of the one expected.

    Rounding against the largest expected number is allowed too, so that 0 can be expected.
    """
    for side in (actual, expected):
        assert np.asarray(side).dtype != object or None not in np.asarray(side), "None is no number"
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert not np.isnan(expected).all(), "there is no number to compare"
    rounding = 16 * np.finfo(float).eps * abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, tolerance, max(absolute, rounding), strict=True)


def simulate(n, d, seed=0, intercept=-0.3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, (rng.random(n) < expit(X @ rng.standard_normal(d) / d**0.5 + intercept)).astype(int)


def simulate_classes(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, (X @ rng.standard_normal((d, k)) / d**0.5 + rng.gumbel(size=(n, k))).argmax(axis=1)


def remaining_step(model, X, y, l2=0.0, weights=1.0):
    """The length of Newton's step from the model's answer, in standard errors."""
    X = np.asarray(X, float) - model.centre
    A, ridge = np.c_[np.ones(len(X)), X], np.r_[0, np.full(X.shape[1], l2)]
    z = A @ model.theta
    gradient = A.T @ (weights * np.where(y, -expit(-z), expit(z))) + ridge * model.theta
    root = np.r_[A * np.sqrt(weights * expit(z) * expit(-z))[:, None], np.diag(ridge**0.5)]
    scale = np.linalg.norm(root, axis=0)
    return np.linalg.norm(np.linalg.solve(np.linalg.qr(root / scale, "r").T, gradient / scale))


def reference_cases(*kinds):
    if REFERENCE is None:
        return [pytest.param(None, marks=pytest.mark.skip(reason="LOGREG_REFERENCE is not set"))]
    cases = json.loads((REFERENCE / "expected.json").read_text())
    return [pytest.param(case, id=case["name"]) for case in cases if case["kind"] in kinds]


def logreg(*arguments, stdin=None):
    """The command in a process of its own."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=stdin is None, timeout=200
    )


def invoke(*arguments, code=0):
    """The command in this process, which reuses compilations. Returns its stdout."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as stdout:
        assert dispatch(list(map(str, arguments))) == code
    return stdout.buffer.getvalue().decode()


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        cwd=ROOT,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
