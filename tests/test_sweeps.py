import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import model_selection as selection
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import logreg_jax as lr
from tests.support import close, simulate_classes

GRID = [30.0, 0.5]
GROUPS = np.random.default_rng(0).integers(0, 14, 200)


def peer(X, y, l2):
    return LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-10).fit(X, y)


def agree_with_a_loop(result, X, y, pairs, kept=slice(None)):
    total, times = np.zeros((len(y), y.max() + 1)), np.zeros((len(y), 1))
    for fold, (train, test) in enumerate(pairs):
        for j, l2 in enumerate(GRID):
            p = peer(X[train], y[train], l2 * len(train) / len(y)).predict_proba(X[test])
            close(result.scores[fold, j], 2 * log_loss(y[test], p), 1e-4)
            if j == result.best:
                total[test] += p
                times[test] += 1
    mean = total / np.where(times, times, np.nan)
    expected = mean if y.max() > 1 else mean[:, 1]
    np.testing.assert_allclose(result.out_of_fold[kept], expected, atol=1e-4)


def framed(X, y):
    return pd.DataFrame(X, columns=list("abc")).assign(y=y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "splitter",
    [
        selection.ShuffleSplit(3, train_size=0.4, test_size=0.3, random_state=0),
        selection.TimeSeriesSplit(3, gap=5),
        selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        selection.GroupKFold(3),
    ],
)
def test_a_splitter_gives_the_scores_and_predictions_of_a_loop(splitter, classes):
    X, y = simulate_classes(200, 3, classes)
    groups = GROUPS if isinstance(splitter, selection.GroupKFold) else None
    asked = {"l2": GRID, "folds": splitter, "groups": groups, "multinomial": classes > 2}
    agree_with_a_loop(lr.cross_validate(X, y, **asked), X, y, splitter.split(X, y, groups))


def test_training_rows_may_repeat():
    X, y = simulate_classes(200, 3, 2)
    draws = np.random.default_rng(1).integers(0, 200, (3, 200))
    pairs = [(train, np.setdiff1d(np.arange(200), train)[::-1]) for train in draws]
    agree_with_a_loop(lr.cross_validate(X, y, l2=GRID, folds=iter(pairs)), X, y, pairs)


def test_indices_count_the_input_rows_and_a_splitter_the_complete_ones():
    X, y = simulate_classes(200, 3, 2)
    X[::7, 1] = np.nan
    kept, frame = ~np.isnan(X[:, 1]), framed(X, y)
    fold = np.arange(200) % 3
    within = list(selection.PredefinedSplit(fold[kept]).split())
    predefined = selection.PredefinedSplit(fold)
    for folds in (predefined, list(predefined.split()), fold):
        result = lr.cross_validate(frame, "y", l2=GRID, folds=folds)
        agree_with_a_loop(result, X[kept], y[kept], within, kept)
        assert np.isnan(result.out_of_fold[~kept]).all()
    splitter = selection.GroupKFold(3)
    result = lr.cross_validate(frame.assign(g=GROUPS), "y", l2=GRID, folds=splitter, groups="g")
    agree_with_a_loop(result, X[kept], y[kept], splitter.split(X[kept], None, GROUPS[kept]), kept)


def test_repeating_the_same_folds_does_not_shrink_the_error():
    X, y = simulate_classes(200, 3, 2)
    pairs = list(selection.KFold(10).split(X))
    once, often = (lr.cross_validate(X, y, l2=GRID, folds=pairs * r).se for r in (1, 4))
    np.testing.assert_allclose(often, once, rtol=0.05)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, None])
def test_a_validation_set_scores_the_fits_to_all_the_training_rows(form):
    X, y = simulate_classes(200, 3, 2)
    X += 3
    (Xt, Xv), (yt, yv) = np.split(X, [120]), np.split(y, [120])
    if form:
        result = lr.cross_validate(Xt, yt, l2=GRID, validation=(form(Xv), yv))
    else:
        held_out = framed(Xv, yv).reindex(range(81))
        result = lr.cross_validate(
            framed(Xt, yt), "y ~ center(a) + b + c", l2=GRID, validation=held_out
        )
        assert np.isnan(result.out_of_fold[80])
    peers = [peer(Xt, yt, l2) for l2 in GRID]
    close(result.mean, [2 * log_loss(yv, p.predict_proba(Xv)) for p in peers], 1e-4)
    close(result.model.coef, peers[result.best].coef_[0], 1e-4)
    close(result.out_of_fold[:80], peers[result.best].predict_proba(Xv)[:, 1], 1e-4)
    assert "validation set" in repr(result)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"folds": [([0, 1], [200])]}, "from 0 to 199"),
        ({"folds": [(range(100), [])]}, "none to test"),
        ({"validation": np.ones((2, 3))}, "or a tuple"),
        ({"folds": iter([])}, "only once"),
        ({"folds": selection.GroupKFold()}, "groups"),
        ({"folds": 3, "validation": (np.ones((2, 3)), [0, 1])}, "either validation"),
        ({"validation": (np.ones((2, 1)), [0, 1])}, "1 columns, not 3"),
    ],
)
def test_bad_folds_are_named(asked, message):
    with pytest.raises(lr.InputError, match=message):
        lr.cross_validate(*simulate_classes(200, 3, 2), l2=GRID, **asked)


@pytest.mark.parametrize("classes", [2, 3])
def test_each_step_of_a_path_is_the_model_that_fit_gives(classes, tmp_path):
    X, y = simulate_classes(200, 3, classes)
    offset = np.random.default_rng(0).normal(size=(200, 3) if classes > 2 else 200)
    l1, l2, shared = [0, 4, 0, 1], [3, 0, 0, 2], {"multinomial": classes > 2, "offset": offset}
    path = lr.path(X, y, l1=l1, l2=l2, **shared)
    p = path.predict_proba(X, offset=offset)
    assert p.shape[:2] == (200, len(path)) == (200, 4)
    for j, model in enumerate(path):
        alone = lr.fit(X, y, l1=l1[j], l2=l2[j], **shared)
        assert (model.method.l1, model.method.l2) == (l1[j], l2[j])
        close([model.loglik, model.cost], [alone.loglik, alone.cost], 1e-3)
        close(p[:, j], alone.predict_proba(X, offset=offset), 1e-4)
    close(path[2].se, lr.fit(X, y, **shared).se, 1e-6)
    path[-1].save(tmp_path / "model.json")
    close(lr.load(tmp_path / "model.json").predict_proba(X, offset=offset), p[:, -1], 1e-12)


def test_a_path_predicts_the_limit_of_a_separated_fit_and_skips_incomplete_rows():
    path = lr.path({"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, "y", l2=[1, 0])
    p = path.predict_proba({"x": [-3, np.nan, 3]})
    np.testing.assert_array_equal(p[:, 1], [0, np.nan, 1])
    assert 0 < p[0, 0] < 0.5
