"""Inference, training and grids against their usual alternatives: python -m benchmarks.features"""

import argparse
import warnings

import jax
import numpy as np
import optax
from scipy.special import expit

import logreg_jax as lr
from benchmarks import data
from benchmarks.race import best_time, timed


def compare(title, ours, theirs=None, peer=""):
    first, warm = timed(ours)[0], best_time(ours, seconds=1.5)
    line = f"{title:44}{warm:9.4f} s (first {first:5.2f} s)"
    if theirs is not None:
        other = timed(theirs)[0]
        other = min(other, best_time(theirs, seconds=1.5)) if other < 4 else other
        line += f"   {peer} {other:.4f} s: {other / warm:.1f}x"
    print(line, flush=True)


def inference():
    """1M×50. Robust errors include the fit on both sides; the rest start from a fitted model."""
    import statsmodels.api as sm

    X, y = data.dense(10**6, 50)
    A, ids = sm.add_constant(X), np.arange(len(y)) // 20
    model, theirs = lr.fit(X, y), sm.Logit(y, A).fit(disp=0)
    glm = sm.GLM(y, A, sm.families.Binomial()).fit(start_params=theirs.params)

    def their_influence():
        found = glm.get_influence()
        return found.hat_matrix_diag, found.cooks_distance, glm.resid_deviance

    def logit(**options):
        return sm.Logit(y, A).fit(disp=0, **options).bse

    def their_vif():  # timed for two columns, and scaled to all fifty below
        from statsmodels.stats.outliers_influence import variance_inflation_factor

        return [variance_inflation_factor(A, j) for j in (1, 2)]

    for title, ours, peer in [
        (
            "Fit with HC0 errors",
            lambda: lr.fit(X, y, covariance="HC0"),
            lambda: logit(cov_type="HC0"),
        ),
        ("Fit with HC3 errors", lambda: lr.fit(X, y, covariance="HC3"), None),
        (
            "Fit with cluster errors",
            lambda: lr.fit(X, y, cluster=ids),
            lambda: logit(cov_type="cluster", cov_kwds={"groups": ids}),
        ),
        ("Firth's fit", lambda: lr.fit(X, y, firth=True), None),
        (
            "Prediction intervals",
            lambda: model.predict_interval(X),
            lambda: theirs.get_prediction(A).conf_int(),
        ),
        (
            "Marginal effects",
            lambda: lr.marginal_effects(model, X, y),
            None,
        ),
        ("Influence", lambda: lr.influence(model, X, y), their_influence),
        ("Tests of all 50 terms", lambda: lr.term_tests(model, X, y), None),
        (
            "Profile intervals of 5 coefficients",
            lambda: lr.profile_intervals(model, X, y, names=model.names[:5]),
            None,
        ),
        ("All assumption checks", lambda: lr.check_assumptions(model, X, y), None),
    ]:
        compare(title, ours, peer, "statsmodels")
    few = X[:100_000], y[:100_000]  # at 1M rows, statsmodels runs out of 24 GB
    small, their_small = lr.fit(*few), sm.Logit(few[1], A[:100_000]).fit(disp=0)
    compare(
        "Marginal effects of 100k rows",
        lambda: lr.marginal_effects(small, *few),
        their_small.get_margeff,
        "statsmodels",
    )
    print(
        f"statsmodels: one refit {timed(logit)[0]:.1f} s; the VIF of one column "
        f"{timed(their_vif)[0] / 2:.1f} s"
    )


def questions():
    """1M×50, from fitted models. statsmodels' margins get 100k rows, to fit in memory."""
    import statsmodels.api as sm

    X, y = data.dense(10**6, 50)
    A, groups = sm.add_constant(X), np.arange(len(y)) % 20
    model = lr.fit(X, y, covariance="HC0")
    theirs = sm.Logit(y, A).fit(disp=0, cov_type="HC0")
    classes = y + (np.random.default_rng(0).random(len(y)) < expit(X[:, 0]))
    several, few = lr.fit(X, classes, multinomial=True), slice(100_000)
    small = lr.fit(X[few], y[few]), sm.Logit(y[few], A[few]).fit(disp=0)
    fewer = slice(5000)  # statsmodels differentiates a multinomial's margins numerically
    tiny = lr.fit(X[fewer], classes[fewer], multinomial=True)
    their_tiny = sm.MNLogit(classes[fewer], A[fewer]).fit(disp=0)

    def their_margins():
        settings = (np.c_[A[:, :1], np.full(len(A), value), A[:, 2:]] for value in (0, 1))
        return [theirs.get_prediction(rows, average=True).se for rows in settings]

    for title, ours, peer in [
        (
            "Wald test of 10 coefficients",
            lambda: lr.wald_test(model, model.names[:10]),
            lambda: theirs.wald_test(np.eye(51)[1:11], scalar=True),
        ),
        (
            "Wald tests of all 50 terms",
            lambda: lr.term_tests(model, X, y),
            lambda: theirs.wald_test_terms(scalar=True),
        ),
        ("A contrast", lambda: lr.contrast(model, X[0], X[1]), lambda: theirs.t_test(A[0] - A[1])),
        (
            "Margins at two values",
            lambda: lr.margins(model, X, y, at={"x0": [0, 1]}),
            their_margins,
        ),
        ("Margins over 20 groups", lambda: lr.margins(model, X, y, over=groups), None),
        (
            "Risk ratios over 20 groups",
            lambda: lr.marginal_effects(model, X, y, over=groups, scale="ratio"),
            None,
        ),
        (
            "Effects at a value, 100k rows",
            lambda: lr.marginal_effects(small[0], X[few], y[few], at={"x0": 1}),
            lambda: small[1].get_margeff(atexog={1: 1}),
        ),
        ("Multinomial effects", lambda: lr.marginal_effects(several, X, classes), None),
        (
            "Multinomial effects, 5k rows",
            lambda: lr.marginal_effects(tiny, X[fewer], classes[fewer]),
            their_tiny.get_margeff,
        ),
        ("Multinomial prediction intervals", lambda: several.predict_interval(X), None),
    ]:
        compare(title, ours, peer, "statsmodels")


def separation():
    X, y = data.dense(200_000, 100)
    dummy = X.copy()
    dummy[:, 0] = (np.arange(len(y)) % 50 == 0) & (y == 1)
    compare(
        "A regular 200k×100 fit",
        lambda: lr.fit(X, y),
        lambda: lr.fit(dummy, y),
        "with a separating dummy",
    )


def minibatch():
    import torch
    from sklearn.linear_model import SGDClassifier

    X, y = data.dense(10**6, 100, dtype=np.float32)
    inputs, labels, adam = torch.from_numpy(X), torch.from_numpy(y).float(), optax.adam(0.01)
    epochs = 3

    def pytorch(size):
        layer = torch.nn.Linear(100, 1)
        optimizer = torch.optim.Adam(layer.parameters(), 0.01)
        for _ in range(epochs):
            for batch in torch.randperm(len(y)).split(size):
                optimizer.zero_grad()
                logits = layer(inputs.index_select(0, batch))[:, 0]
                torch.nn.functional.binary_cross_entropy_with_logits(
                    logits, labels[batch]
                ).backward()
                optimizer.step()

    for size in (256, 1024, 8192):
        plan = lr.MiniBatch(adam, size, epochs)
        compare(
            f"{epochs} epochs of 1M×100, batches of {size}",
            lambda plan=plan: lr.fit(X, y, solver=plan),
            lambda size=size: pytorch(size),
            "PyTorch",
        )
    sgd = SGDClassifier("log_loss", max_iter=epochs, tol=None)
    print(f"SGDClassifier, {epochs} epochs of single rows: {timed(sgd.fit, X, y)[0]:.2f} s")


def grid():
    """64 step sizes, 500 steps each, with the cost of every step recorded on both sides."""
    sizes, steps = np.geomspace(1e-3, 3, 64), 500

    def numpy_loop(X, y, size):
        coef, intercept, costs = np.zeros(X.shape[1]), 0.0, []
        for _ in range(steps):
            z = X @ coef + intercept
            residual = expit(z) - y
            costs.append(np.mean(np.logaddexp(0, z) - y * z))
            coef = coef - size * (X.T @ residual) / len(y)
            intercept = intercept - size * residual.mean()
        return coef, costs

    def one(X, y, size):
        return lr.solve(
            X, y, solver=lr.GradientDescent(size), tol=0.0, max_steps=steps, history=True
        )

    together = jax.jit(jax.vmap(one, (None, None, 0)))
    for shape in [(200, 2), (1000, 5), (10_000, 20)]:
        X, y = data.dense(*shape)
        with jax.enable_x64(True):
            np.testing.assert_allclose(
                together(X, y, sizes).params.coef[9], numpy_loop(X, y, sizes[9])[0]
            )
            compare(
                f"64 step sizes on {shape}",
                lambda X=X, y=y: jax.block_until_ready(together(X, y, sizes)),
                lambda X=X, y=y: [numpy_loop(X, y, size) for size in sizes],
                "NumPy",
            )


def main():
    parts = {part.__name__: part for part in (inference, questions, separation, minibatch, grid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    warnings.simplefilter("ignore")
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
