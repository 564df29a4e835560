"""`fit_many` against loops of scikit-learn's solvers: python -m benchmarks.probes

Each solver gets the loosest tolerance that brings every timed target within the gap, and the better
of one BLAS thread and all. Its loop is timed on every sixteenth target, and scaled.
"""

import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import logreg_jax as lr
from benchmarks.race import best_time, timed

ROWS, COLUMNS, TARGETS, GAP, EVERY = 18_000, 320, 96, 1e-8, 16


def workloads():
    """Like embeddings, the columns have a decaying spectrum."""
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(COLUMNS, COLUMNS)))[0]
    X = 4 * random.normal(size=(ROWS, COLUMNS)) / np.sqrt(1 + np.arange(COLUMNS)) @ rotation
    z = X @ random.normal(size=(COLUMNS, TARGETS))
    yield "noisy tags", X, 2 * z / z.std(axis=0) - 1 > random.logistic(size=z.shape)
    kind = random.integers(TARGETS, size=ROWS)
    X = np.maximum(X + 0.4 * random.normal(size=(TARGETS, COLUMNS))[kind], 0)
    yield "one class against the rest", X, kind[:, None] == np.arange(TARGETS)


def gap(X, Y, fits, optima):
    def value(y, coef, intercept):
        z = X @ np.ravel(coef) + intercept
        return (np.logaddexp(0, z) - y * z).sum() + (coef**2).sum() / 2

    return max(
        value(y, *fit) / value(y, best.coef, best.intercept) - 1
        for y, fit, best in zip(Y.T, fits, optima, strict=True)
    )


def loop(X, Y, solver, tol):
    peers = [LogisticRegression(solver=solver, tol=tol, max_iter=5000).fit(X, y) for y in Y.T]
    return [(peer.coef_, peer.intercept_) for peer in peers]


def main():
    warnings.simplefilter("ignore")
    for title, X, Y in workloads():
        some = Y[:, ::EVERY]
        optima = [lr.fit(X, y, l2=1.0, tol=1e-8) for y in some.T]
        first, many = timed(fit := partial(lr.fit_many, X, Y, l2=1.0))
        ours = min(first, best_time(fit, seconds=2))
        reached = gap(X, some, [(m.coef, m.intercept) for m in many.models[::EVERY]], optima)
        print(f"{title}: fit_many {ours:.2f} s (first {first:.2f} s), gap {reached:.0e}")
        for solver in ("lbfgs", "newton-cg", "newton-cholesky"):
            for tol in 10.0 ** -np.arange(4, 11):
                with threadpool_limits(1):
                    seconds, fits = timed(loop, X, some, solver, tol)
                if gap(X, some, fits, optima) <= GAP:
                    seconds = EVERY * min(seconds, timed(loop, X, some, solver, tol)[0])
                    print(f"  {solver:16}{seconds:6.1f} s: {seconds / ours:.1f}x")
                    break


if __name__ == "__main__":
    main()
