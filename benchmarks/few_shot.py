"""The gradient through many small fits, against Optimistix: `python -m benchmarks.few_shot`.

Each solver runs at the loosest tolerance that brings the gradient within the wanted error.
"""

import importlib.util
import os
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import logreg_jax as lr

TASKS, ROWS, COLUMNS, CLASSES, L2 = 8, 25, 64, 5, 1.0
LABELS = np.arange(ROWS, dtype=np.int32) % CLASSES
WANTED = {"float32": 1e-3, "float64": 1e-6}


def tasks():
    """Support and query embeddings: (tasks, 2, rows, columns)."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(TASKS, 1, CLASSES, COLUMNS)) / 2
    return means[:, :, LABELS] + rng.normal(size=(TASKS, 2, ROWS, COLUMNS))


def total_loss(params, X):
    logs = jax.nn.log_softmax(X @ params[0] + params[1])
    return -(logs * jax.nn.one_hot(LABELS, CLASSES, dtype=X.dtype)).sum()


def cost(params, X):
    """The intercepts' sum changes no probability, so it is held at zero for a unique optimum."""
    return total_loss(params, X) + L2 / 2 * (params[0] ** 2).sum() + params[1].sum() ** 2 / 2


def ours(X, tol):
    return lr.solve(X, LABELS, classes=CLASSES, l2=L2, tol=tol).params


def optimistix(name, X, tol):
    import lineax
    import optimistix as optx

    start = jnp.zeros((COLUMNS, CLASSES), X.dtype), jnp.zeros(CLASSES, X.dtype)
    linear = lineax.CG(rtol=tol, atol=tol, max_steps=200)
    how = {"args": X, "max_steps": 500, "throw": False, "adjoint": optx.ImplicitAdjoint(linear)}
    how["tags"] = frozenset({lineax.positive_semidefinite_tag})
    if name == "Newton":
        newton = optx.Newton(tol, tol, linear_solver=lineax.CG(rtol=0.1, atol=tol))
        return optx.root_find(jax.grad(cost), newton, start, **how).value
    return optx.minimise(cost, getattr(optx, name)(tol, tol), start, **how).value


def by_plain_newton(X, _):
    """The oracle: exact steps, of which the last is differentiated."""
    theta, unravel = ravel_pytree((np.zeros((COLUMNS, CLASSES)), np.zeros(CLASSES)))
    slope, frozen = jax.grad(lambda theta, X: cost(unravel(theta), X)), jax.lax.stop_gradient(X)

    def step(theta, X):
        return theta - jnp.linalg.solve(jax.jacfwd(slope)(theta, frozen), slope(theta, X))

    return unravel(step(jax.lax.fori_loop(0, 12, lambda _, at: step(at, frozen), theta), X))


def gradient_through(fit):
    def query_loss(task, tol):
        return total_loss(fit(task[0], tol), task[1]) / ROWS

    return jax.jit(jax.grad(lambda batch, tol: jax.vmap(query_loss, (0, None))(batch, tol).mean()))


def milliseconds(call):
    """The best of several rounds, by the clock and by the processor."""
    rounds = []
    for _ in range(5):
        wall, processor = time.perf_counter(), time.process_time()
        for _ in range(10):
            call().block_until_ready()
        rounds.append([time.perf_counter() - wall, time.process_time() - processor])
    return 100 * np.min(rounds, axis=0)


def race(dtype, exact):
    fits = {name: partial(optimistix, name) for name in ("LBFGS", "NonlinearCG", "Newton")}
    batch, times = jnp.asarray(tasks(), dtype), {}
    for name, fit in ({"logreg_jax": ours} | fits).items():
        gradient = gradient_through(fit)
        for tol in np.logspace(-1, -10, 19).tolist():
            miss = np.asarray(gradient(batch, tol))[:, 0] - exact
            if (error := np.linalg.norm(miss) / np.linalg.norm(exact)) <= WANTED[dtype]:
                wall, processor = times[name] = milliseconds(partial(gradient, batch, tol))
                print(f"{dtype} {name}: {wall:.2f} ms ({processor:.2f} of CPU), error {error:.0e}")
                break
        else:
            print(f"{dtype} {name}: never within {WANTED[dtype]:g}")
    own = times.pop("logreg_jax")
    wall, processor = np.min(list(times.values()), axis=0) / own
    print(f"{dtype} ratio: {wall:.1f} ({processor:.1f} by CPU time)")


def main():
    if importlib.util.find_spec("optimistix") is None:
        print("Skipped: Optimistix is not installed. It is in the bench extra.")
        return
    os.environ["EQX_ON_ERROR"] = "nan"  # a tolerance that cannot be met is passed over
    with jax.enable_x64(True):
        exact = np.asarray(gradient_through(by_plain_newton)(tasks(), 0.0))[:, 0]
    for dtype in WANTED:
        with jax.enable_x64(dtype == "float64"):
            race(dtype, exact)


if __name__ == "__main__":
    main()
