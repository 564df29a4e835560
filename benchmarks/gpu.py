"""The accelerator benchmark: python -m benchmarks.gpu, or with --small on any machine.

It needs no network. Data is made on the device, and a peer that is not installed is skipped.
"""

import argparse
import os
import time
import warnings
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import jax
import jax.numpy as jnp
import numpy as np
import optax

import logreg_jax as lr
from benchmarks.race import best_time, timed
from logreg_jax.core import sums
from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary
from logreg_jax.resampling.bootstrapping import draw_counts
from logreg_jax.rows import opened

GAP = 1e-6
ROWS_AT_ONCE = 1 << 18


@partial(jax.jit, static_argnums=(0, 1, 2))
def simulate(n, d, classes):
    """Neighbouring columns are correlated. Made in parts, which bounds the generator's memory."""
    parts = 10
    shape = (d, classes) if classes > 2 else (d,)
    truth = lr.Params(jax.random.normal(jax.random.key(0), shape) / d**0.5, jnp.zeros(shape[1:]))

    def part(key):
        X = jax.random.normal(key, (n // parts, d))
        X = X + 0.9 * jnp.roll(X, 1, axis=1)
        return X, lr.sample(jax.random.fold_in(key, 1), truth, X)

    X, y = jax.lax.map(part, jax.random.split(jax.random.key(1), parts))
    return X.reshape(n, d), y.ravel()


def objective(X, y, weights, params):
    """The summed objective at l2=1, in float64."""
    with jax.enable_x64(True):
        params = lr.Params(*(jnp.asarray(np.asarray(part), jnp.float64) for part in params))
        parts = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(X), ROWS_AT_ONCE))
        loglik = sum(
            lr.log_likelihood(params, X[rows], y[rows], None if weights is None else weights[rows])
            for rows in parts
        )
        return float((params.coef**2).sum() / 2 - loglik)


@partial(jax.jit, static_argnums=4)
def optax_lbfgs(X, y, weights, steps, classes):
    def cost(params):
        return lr.cost(params, X, y, l2=1.0, weights=weights)

    def step(_, carry):
        params, state = carry
        value, gradient = optax.value_and_grad_from_state(cost)(params, state=state)
        updates, state = optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=cost
        )
        return optax.apply_updates(params, updates), state

    shape, optimizer = (classes,) if classes > 2 else (), optax.lbfgs()
    start = lr.Params(jnp.zeros((X.shape[1], *shape)), jnp.zeros(shape))
    return jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[0]


def torch_lbfgs(X, y, weights, steps, classes):
    import torch

    X, y, weights = (None if part is None else torch.from_dlpack(part) for part in (X, y, weights))
    shape = (classes,) if classes > 2 else ()
    coef, intercept = (
        torch.zeros(s, device=X.device, requires_grad=True) for s in ((X.shape[1], *shape), shape)
    )
    loss = (
        torch.nn.functional.cross_entropy
        if shape
        else torch.nn.functional.binary_cross_entropy_with_logits
    )
    labels = y.long() if shape else y.float()
    optimizer = torch.optim.LBFGS(
        [coef, intercept],
        max_iter=steps,
        tolerance_grad=0,
        tolerance_change=0,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def cost():
        optimizer.zero_grad()
        losses = loss(X @ coef + intercept, labels, reduction="none")
        value = (
            (losses if weights is None else losses * weights).sum() + (coef**2).sum() / 2
        ) / len(X)
        value.backward()
        return value

    optimizer.step(cost)
    return coef.detach().cpu().numpy(), intercept.detach().cpu().numpy()


def sklearn_lbfgs(X, y, weights, steps, classes):
    import sklearn.linear_model
    import torch

    tensors = (None if part is None else torch.from_dlpack(part) for part in (X, y, weights))
    with sklearn.config_context(array_api_dispatch=True):
        fitted = sklearn.linear_model.LogisticRegression(tol=0, max_iter=steps).fit(*tensors)
    return fitted.coef_.cpu().numpy().T.squeeze(), fitted.intercept_.cpu().numpy().squeeze()


PEERS = {
    "optax.lbfgs": optax_lbfgs,
    "PyTorch L-BFGS": torch_lbfgs,
    "scikit-learn array API": sklearn_lbfgs,
}


def race(title, ours, X, y, classes, seconds, weights=None, fits=1):
    """A peer gets the fewest steps that reach the gap. Of many fits, it is timed on the first."""
    first, answer = timed(ours)
    warm, best = best_time(ours, seconds=seconds / 5), objective(X, y, weights, answer)
    print(f"\n{title}\n  {'logreg_jax':24}{warm:9.3f} s (first call {first:.1f} s)", flush=True)
    for name, peer in PEERS.items():

        def fit(steps, peer=peer):
            return jax.block_until_ready(peer(X, y, weights, steps, classes))

        deadline, steps, verdict = time.monotonic() + seconds, 4, "not there within the cap"
        try:
            while time.monotonic() < deadline and steps < 2000:
                if objective(X, y, weights, fit(steps)) / best - 1 <= GAP:
                    taken = fits * best_time(fit, steps, seconds=seconds / 20)
                    verdict = (
                        f"{taken:9.3f} s in {steps} steps: we are {taken / warm:.1f}x (target 3x)"
                    )
                    break
                steps += steps // 3
        except (ImportError, RuntimeError, TypeError) as error:
            verdict = f"skipped: {str(error)[:100]}"
        print(f"  {name:24}{verdict}", flush=True)


def check_answers(n):
    X, y = simulate(n, 16, 2)
    with jax.default_device(jax.devices("cpu")[0]):
        exact = lr.fit(np.asarray(X, np.float64), np.asarray(y))
    for precision, allowed in [("auto", 1e-6), ("float32", 1e-2)]:
        model = lr.fit(X, y, precision=precision)
        gap = abs((model.coef - exact.coef) / exact.se).max()
        if not (gap < allowed and np.allclose(model.se, exact.se, rtol=1e-3)):
            raise SystemExit(
                f"precision={precision} is {gap:.1e} standard errors from the CPU's float64 fit"
            )
        print(
            f"precision={precision} on {model.method.device}: answers agree to {gap:.0e} "
            "standard errors"
        )


def bandwidth(X, y):
    copy = jax.jit(lambda X: X + 1)
    read = best_time(lambda: copy(X).block_until_ready(), seconds=1) / 2
    with opened(X, PerRow(np.asarray(y, np.uint8))) as rows:
        theta = np.zeros(X.shape[1] + 1)
        rows.sum(sums.loss_and_gradient, Binary(), theta)
        gradient = best_time(rows.sum, sums.loss_and_gradient, Binary(), theta, seconds=1)
    print(
        f"Copy bandwidth {X.nbytes / read / 1e9:.0f} GB/s; a gradient takes "
        f"{gradient / read:.1f} reads of X (target 1.3)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="tiny sizes, to test the benchmark itself"
    )
    small = parser.parse_args().small
    warnings.simplefilter("ignore")
    seconds = 5 if small else 25
    check_answers(2000 if small else 10**6)

    def fit(**options):
        model = lr.fit(X, y, l2=1, **options)
        return model.coef, model.intercept

    X, y = simulate(*((2000, 16) if small else (10**7, 256)), 2)
    bandwidth(X, y)
    race(f"{X.shape} float32 (target: under 0.1 s on an H100)", fit, X, y, 2, seconds)
    classes = 3 if small else 100
    X, y = simulate(*((2000, 16) if small else (10**6, 1024)), classes)
    race(f"{X.shape}, {classes} classes", partial(fit, multinomial=True), X, y, classes, seconds)
    replicates = 10 if small else 1000
    X, y = simulate(*((2000, 16) if small else (10**4, 20)), 2)

    def bootstrap():
        fits = lr.bootstrap(X, y, l2=1, replicates=replicates)
        return fits.coef[0], fits.intercept[0]

    weights = jnp.asarray(draw_counts(0, 0, len(X)), jnp.float32)
    race(
        f"{replicates} bootstrap fits of {X.shape}; peers: one fit × {replicates}",
        bootstrap,
        X,
        y,
        2,
        seconds,
        weights,
        replicates,
    )


if __name__ == "__main__":
    main()
