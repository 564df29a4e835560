"""Seeded data of the kinds that have made solvers go wrong."""

import numpy as np
from scipy.special import expit

KINDS = (
    "plain",
    "float32",
    "integer",
    "boolean",
    "column-major",
    "strided",
    "sorted rows",
    "rare events",
    "heavy tails",
    "rare dummies",
    "near-collinear",
    "weights",
    "units and offsets",
    "strong signal",
    "huge cell with its label",
    "huge cell against its label",
    "raw polynomial",
    "zero weights",
)


def make_problem(kind, n, d, seed):
    """X, y and weights (or None)."""
    rng = np.random.default_rng([seed, n, d])
    X, weights = rng.standard_normal((n, d)), None
    if kind == "integer":
        X = rng.poisson(3, (n, d))
    elif kind == "boolean":
        X = X > 0.5
    elif kind == "heavy tails":
        X = rng.standard_t(1.5, (n, d))
    elif kind == "rare dummies":
        X[:, ::2] = rng.random(X[:, ::2].shape) < 20 / max(n, 100)
    elif kind == "near-collinear":
        X[:, 1::2] = X[:, : d - 1 : 2] + 1e-4 * X[:, 1::2]
    z = X @ rng.standard_normal(d) / d**0.5 * (12 if kind == "strong signal" else 1)
    shift = np.log(max(1e-4, 10 / n)) if kind == "rare events" else -0.5
    y = rng.random(n) < expit(z - np.median(z) + shift)
    y[:2] = False, True
    if kind == "sorted rows":
        order = np.lexsort((X[:, 0], y))
        X, y = X[order], y[order]
    elif kind == "units and offsets":
        X = (X + 10.0 ** rng.integers(0, 7, d)) * 10.0 ** rng.integers(-5, 6, d)
    elif kind == "weights":
        weights = rng.lognormal(0, 2, n) * (rng.random(n) < 0.8)
        weights[:2] = 1
    elif kind.startswith("huge cell"):
        row, column = rng.integers(n), rng.integers(d)
        leaning = np.sign((y - y.mean()) @ X[:, column]) * (1 if y[row] else -1)
        X[row, column] = 10.0 ** rng.integers(4, 13) * (leaning if "with" in kind else -leaning)
    elif kind == "raw polynomial":
        years = np.rint(2000 + 10 * X[:, :1])
        X[:, :3] = years ** np.arange(1, min(d, 3) + 1)
    elif kind == "zero weights":
        weights = rng.integers(0, 3, n).astype(float)
        weights[:2] = 1
        X[weights == 0] *= 10.0 ** rng.integers(0, 9)  # rows that do not count may hold anything
    layouts = {
        "float32": lambda: X.astype(np.float32),
        "column-major": lambda: np.asfortranarray(X),
        "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    }
    return layouts.get(kind, lambda: X)(), y, weights
