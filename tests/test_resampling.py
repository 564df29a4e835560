import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit, softmax

import logreg_jax as lr
from logreg_jax.resampling.bootstrapping import draw_counts
from logreg_jax.solvers.lasso import paths as lasso_path
from tests.support import T_WEIGHTS, T_X, T_Y, close, simulate, simulate_classes


@pytest.mark.parametrize(
    ("n", "options"),
    [(3000, {}), (120, {}), (40_000, {"l2": 5}), (120, {"l1": 2}), (300, {"multinomial": True})],
)
def test_each_replicate_is_the_fit_to_its_resampled_rows(n, options):
    X, y = simulate_classes(n, 3, 3 if "multinomial" in options else 2)
    result = lr.bootstrap(X, y, replicates=20, seed=4, **options)
    assert set(result.status) == {"converged"}
    for replicate in (0, 7, 19):
        rows = np.repeat(np.arange(n), draw_counts(4, replicate, n))
        model = lr.fit(X[rows], y[rows], **options)
        close(result.coef[replicate], model.coef, 1e-5)
        close(result.intercept[replicate], model.intercept, 1e-5)


@pytest.mark.parametrize(("count", "classes"), [(25, 2), (4, 2), (12, 3)])
def test_a_wide_path_meets_the_optimality_conditions_in_every_column(count, classes):
    X, y = simulate_classes(100, 2500, classes)
    X[:, 1], weights = X[:, 0], np.arange(100) % 3
    fits = lr.path(X, y, weights=weights, count=count, multinomial=classes > 2)
    assert set(fits.status) == {"converged"}
    for l1, coef, intercept in zip(fits.l1, fits.coef, fits.intercept, strict=True):
        z = X @ coef + intercept
        residuals = expit(z) - y if classes == 2 else softmax(z, axis=1) - np.eye(classes)[y]
        gradient = (X.T * weights) @ residuals / l1
        assert abs(gradient).max() < 1 + 1e-4
        if coef.any():
            close(gradient[coef != 0], -np.sign(coef[coef != 0]), 1e-4)


def test_a_column_that_a_screen_misses_still_enters_the_path(monkeypatch):
    monkeypatch.delenv("LOGREG_MACHINE", raising=False)  # an accelerator does not screen
    X, y = simulate(100, 2500)
    expected, likeliest, calls = lr.path(X, y, count=25), lasso_path._likeliest, []

    def blind_at_first(objective, theta, slope, width):
        calls.append(width)
        late = np.r_[False, (expected.coef[5] != 0) & (expected.coef[4] == 0)]
        return likeliest(objective, theta, slope * ~(late & (len(calls) == 1)), width)

    monkeypatch.setattr(lasso_path, "_likeliest", blind_at_first)
    close(lr.path(X, y, count=25).coef, expected.coef, 1e-5)
    assert calls


def test_bootstrap_errors_agree_with_theory_for_rows_counts_and_clusters():
    X, y = simulate(600, 3)
    model, ids = lr.fit(X, y), np.tile(np.arange(600), 4)
    rows = lr.bootstrap(X, y, replicates=500)
    np.testing.assert_allclose(rows.se[1:], model.se, rtol=0.15)
    close(
        rows.intervals()[:, 1:], np.quantile(rows.coef, [0.025, 0.975], axis=0), 0.01, absolute=0.01
    )
    np.testing.assert_allclose(
        lr.bootstrap(X, y, weights=np.full(600, 4), replicates=500).se[1:], model.se / 2, rtol=0.15
    )
    np.testing.assert_allclose(
        lr.bootstrap(X[ids], y[ids], cluster=ids, replicates=500).se[1:], model.se, rtol=0.15
    )


def test_a_replicate_that_loses_a_rare_dummy_says_so():
    X, y = simulate(3000, 3)
    X[:, 2], y[:2] = np.arange(3000) < 2, (0, 1)
    result = lr.bootstrap(X, y, replicates=40)
    outcomes = {(True, True): "converged", (False, False): "aliased"}
    drawn = [tuple(draw_counts(0, replicate, 3000)[:2] > 0) for replicate in range(40)]
    assert list(result.status) == [outcomes.get(pair, "separated") for pair in drawn]
    assert np.isfinite(result.coef[:, :2]).all()
    assert result.intervals()[:, 3].tolist() == [-np.inf, np.inf]


def test_a_path_equals_single_fits_in_the_order_given():
    X, y = simulate(200, 3)
    for grid in ({"l1": [1, 20, 0, 5]}, {"l2": [1, 20, 0, 5]}):
        fits, ((name, values),) = lr.path(X, y, **grid), grid.items()
        close(fits.coef, [lr.fit(X, y, **{name: value}).coef for value in values], 1e-5)


def test_the_automatic_grid_starts_where_all_is_zero():
    X, y = simulate(200, 3)
    fits = lr.path(scipy.sparse.csr_array(X), y, count=30)
    assert (fits.nonzero[0], fits.nonzero[1] > 0, fits.nonzero[-1]) == (0, True, 3)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_nothing_from_a_held_out_fold_reaches_its_fit(penalty):
    X, y = simulate(300, 3, intercept=-1)
    folds, options = np.arange(300) % 3, {"standardize": True, "class_weight": "balanced"}
    X[folds == 0] *= 5
    result = lr.cross_validate(X, y, folds=folds, **{penalty: [30, 3]}, **options)
    for fold, position in np.ndindex(3, 2):
        kept = folds != fold
        alone = lr.fit(X[kept], y[kept], **{penalty: [30, 3][position] * 2 / 3}, **options)
        close(result.fold_coef[fold, position], alone.coef, 1e-5, absolute=1e-6)
    close(result.model.coef, lr.fit(X, y, **{penalty: [30, 3][result.best]}, **options).coef)


def test_weights_score_as_repeated_rows():
    folds, rows = np.arange(10) // 5, np.repeat(np.arange(10), T_WEIGHTS)
    folds[[0, 5]] = 1, 0
    weighted = lr.cross_validate(T_X, T_Y, l2=[0.1, 1, 10], folds=folds, weights=T_WEIGHTS)
    repeated = lr.cross_validate(T_X[rows], T_Y[rows], l2=[0.1, 1, 10], folds=folds[rows])
    close([weighted.mean, weighted.se], [repeated.mean, repeated.se], 1e-5)


def test_folds_are_stratified_or_grouped():
    X, y = simulate(300, 3, intercept=-3)
    assert np.ptp(np.bincount(lr.cross_validate(X, y, l2=[1]).folds, y)) <= 1
    groups = np.arange(300) // 10
    assert (
        np.ptp(lr.cross_validate(X, y, l2=[1], groups=groups).folds.reshape(30, 10), axis=1) == 0
    ).all()
    with pytest.raises(ValueError, match="no training rows have the class"):
        lr.cross_validate(X, y, l2=[1], folds=y)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_separated_fold_scores_as_its_model_predicts(classes):
    X = simulate(300, 3)[0]
    y, options = X[:, :classes].argmax(axis=1), {"multinomial": classes > 2}
    result = lr.cross_validate(X, y, l2=[1, 0], folds=3, scoring="error", **options)
    assert set(result.status[:, 1]) == {"separated"}
    assert result.mean[1] < 0.06
    deviance = lr.cross_validate(X, y, l2=[1, 0], folds=3, **options)
    close(deviance.scores[:, 1], np.where(result.scores[:, 1] > 0, np.inf, 0))


@pytest.mark.parametrize("count", [1, 2])
def test_rows_of_fold_minus_one_always_train(count):
    (X, y), folds = simulate(300, 3), np.arange(300) % (count + 1) - 1
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, fold=folds)
    for data, outcome, given in ((X, y, folds), (table, "y", "fold")):
        result = lr.cross_validate(data, outcome, l2=[30, 3], folds=given)
        assert result.folds.tolist() == folds.tolist()
        assert result.scores.shape == (count, 2)
        kept = folds != 0
        close(result.fold_coef[0, 1], lr.fit(X[kept], y[kept], l2=3 * kept.mean()).coef, 1e-5)
    assert lr.evaluate(result.model, table.drop(columns="fold")).roc_auc > 0.5


def test_an_automatic_grid_standardises_only_a_table():
    X, y = simulate(300, 3)
    X *= [1e4, 1, 1]
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    close(lr.path(table, "y", count=5).coef, lr.path(X, y, count=5, standardize=True).coef)
    close(lr.path(table, "y", count=5, standardize=False).coef, lr.path(X, y, count=5).coef)
    assert not lr.path(table, "y", l1=[1]).standardize
    assert lr.cross_validate(table, "y", count=5).model.method.standardize


@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize("unit", [1, 1e4, 1e9])
def test_an_automatic_grid_goes_on_to_columns_in_small_units(unit, l1_ratio):
    X = simulate(300, 3)[0]
    y = X @ [0.5, 2, -2] + np.random.default_rng(1).logistic(size=300) > 0
    result = lr.cross_validate(X * [unit, 1, 1], y, count=12, l1_ratio=l1_ratio)
    assert result.mean[result.best] < 1.02 * lr.cross_validate(X, y, l2=[0]).mean[0]
    assert (len(result.l1) > 12) == (unit > 1)
    steps = np.diff(np.log(result.l1 + result.l2))
    close(steps, np.full(len(steps), steps[0]))


def test_class_probabilities_score_as_weighted_rows():
    X = simulate(100, 3)[0]
    shares, options = softmax(X, axis=1), {"l2": [10, 1], "multinomial": True}
    result = lr.cross_validate(X, shares, folds=3, **options)
    rows, labels = np.divmod(np.arange(300), 3)
    options |= {"weights": shares.ravel(), "weight_type": "sampling", "folds": result.folds[rows]}
    close(result.scores, lr.cross_validate(X[rows], labels, **options).scores, 1e-5)


def test_class_probabilities_can_be_resampled():
    X, _ = simulate(150, 3)
    shares = softmax(X + np.random.default_rng(1).normal(size=X.shape), axis=1)
    result = lr.bootstrap(X, shares, multinomial=True, replicates=3)
    rows = np.repeat(np.arange(150), draw_counts(0, 2, 150))
    close(result.coef[2], lr.fit(X[rows], shares[rows], multinomial=True).coef, 1e-5)
