"""Intervals and tests of scores, against their definitions, statsmodels and R."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.metrics import roc_auc_score

import logreg_jax as lr
from logreg_jax.resampling.bootstrapping import draw_counts
from tests.support import DEFAULT_CSV, REFERENCE, close, invoke, simulate, simulate_classes

X, Y = simulate(403, 3)
MODEL = lr.fit(X[:150], Y[:150])
COUNTS = np.random.default_rng(1).integers(0, 4, len(Y))
NAMES = [
    "roc_auc_interval", "calibration_slope", "calibration_slope_interval", "calibration_intercept",
    "calibration_intercept_interval", "nagelkerke_r2", "tjur_r2", "hosmer_lemeshow",
]  # fmt: skip


def wins(p, y):
    return (np.sign(p[y == 1, None] - p[y == 0]) + 1) / 2


def delong_se(pairs):
    return sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1)) ** 0.5


@pytest.mark.skipif(REFERENCE is None, reason="LOGREG_REFERENCE is not set")
def test_held_out_scores_are_those_of_r(tmp_path):
    case = json.loads((REFERENCE / "analyses.json").read_text())["validation"]
    table = pd.read_csv(REFERENCE / case["file"])
    model = lr.fit(table[::2], case["formula"])
    model.save(tmp_path / "m.json")
    for each in (model, lr.load(tmp_path / "m.json")):
        result = lr.evaluate(each, table[1::2])
        close(result.roc_auc_interval, case["roc_auc_interval"])
        close(result.calibration_slope, case["calibration_slope"], 1e-6)
        assert not result.on_training_rows


def test_delong_agrees_with_counting_every_pair():
    tied, other = X.round(), lr.fit(X[150:200], Y[150:200])
    a, b = (wins(model.predict_proba(tied), Y) for model in (MODEL, other))
    expected = stats.norm.interval(0.95, a.mean(), delong_se(a))
    close(lr.evaluate(MODEL, tied, Y).roc_auc_interval, expected)
    test = lr.compare_auc(MODEL, other, tied, Y)["roc_auc"]
    close([test.difference, test.se], [(a - b).mean(), delong_se(a - b)])
    close(test.p, 2 * stats.norm.sf(abs(test.difference) / test.se))
    assert lr.compare_auc(MODEL, MODEL, X, Y)["roc_auc"].p == 1


def test_calibration_and_r2_follow_their_definitions():
    result, z, p = lr.evaluate(MODEL, X, Y), MODEL.log_odds(X), MODEL.predict_proba(X)
    line = sm.Logit(Y, sm.add_constant(z)).fit(disp=0)
    level = sm.Logit(Y, np.ones(len(Y)), offset=z).fit(disp=0)
    close(result.calibration_slope_interval, line.conf_int()[1], 1e-5)
    close(result.calibration_intercept_interval, level.conf_int()[0], 1e-5)
    close(result.tjur_r2, p[Y == 1].mean() - p[Y == 0].mean())
    gain, n = stats.bernoulli.logpmf(Y, p).sum() - line.llnull, len(Y)
    close(result.nagelkerke_r2, np.expm1(-2 * gain / n) / np.expm1(2 * line.llnull / n), 1e-6)
    group = pd.qcut(p, 10, labels=False)
    size, seen, due = (np.bincount(group, values) for values in (None, Y, p))
    statistic = ((seen - due) ** 2 / (due * (1 - due / size))).sum()
    close(result.hosmer_lemeshow, [statistic, 10, stats.chi2.sf(statistic, 10)])
    band = result.calibration_bands[1]
    assert ((band.low < band.observed) & (band.observed < band.high)).all()


def test_counts_are_copies_and_sampling_weights_have_no_scale():
    copied = lr.evaluate(MODEL, X.repeat(COUNTS, 0), Y.repeat(COUNTS))
    counted = lr.evaluate(MODEL, X, Y, weights=COUNTS)
    grouped = lr.evaluate(MODEL, X, Y * COUNTS, trials=COUNTS)
    small, large = (lr.evaluate(MODEL, X, Y, weights=(COUNTS + 0.3) * s) for s in (1, 777.7))
    for name in NAMES:
        close(getattr(counted, name), getattr(copied, name), 1e-5)
        close(getattr(grouped, name), getattr(copied, name), 1e-5)
        close(getattr(small, name), getattr(large, name), 1e-5)


def test_copies_within_a_cluster_do_not_narrow_the_interval():
    table = pd.DataFrame({"x": X[:, 0], "y": Y, "id": range(len(Y))})
    model = lr.fit(table, "y ~ x", cluster="id")
    once, thrice = lr.evaluate(model, table[["x", "y"]]), lr.evaluate(model, pd.concat([table] * 3))
    close(thrice.roc_auc_interval, once.roc_auc_interval, 1e-3)
    assert thrice.hosmer_lemeshow is None


@pytest.mark.parametrize(
    "options", [{}, {"l1": 3.0}, {"firth": True}, {"class_weight": "balanced"}, {"weights": COUNTS}]
)
def test_training_rows_are_marked(options):
    model, weights = lr.fit(X, Y, **options), options.get("weights")
    result = lr.evaluate(model, X, Y, weights=weights)
    assert "training rows" in result.summary()
    assert result.hosmer_lemeshow.df == 8
    assert not lr.evaluate(model, X[::-1], Y, weights=weights).on_training_rows


def test_degenerate_rows_have_undefined_scores():
    assert lr.evaluate(MODEL, X[Y == 1], Y[Y == 1]).to_dict()["roc_auc_interval"] == [None, None]
    assert np.isnan(lr.evaluate(MODEL, X * 0, Y).calibration_slope)
    x, y = [[0.0], [1], [2], [3]], [0, 0, 1, 1]
    assert "undefined" in lr.evaluate(lr.fit(x, y), x, y).summary()
    assert "undefined" in lr.evaluate(MODEL, X[:1], Y[:1], cluster=[1]).summary()


@pytest.mark.parametrize("options", [{}, {"l1": 2.0}, {"class_weight": {1: 3}}])
def test_optimism_is_that_of_a_loop_of_fits(options):
    gaps = []
    for replicate in range(5):
        rows = np.arange(len(Y)).repeat(draw_counts(3, replicate, len(Y)))
        p = lr.fit(X[rows], Y[rows], **options).predict_proba(X)
        gaps.append(roc_auc_score(Y[rows], p[rows]) - roc_auc_score(Y, p))
    found = lr.optimism(lr.fit(X, Y, **options), X, Y, replicates=5, seed=3)["roc_auc"]
    close(found.apparent - found.corrected, np.mean(gaps), absolute=3e-5)


def test_optimism_needs_the_fit_that_was_made():
    with pytest.raises(lr.InputError, match="150 rows"):
        lr.optimism(MODEL, X, Y)
    with pytest.raises(lr.InputError, match="penalty_factor"):
        lr.optimism(lr.fit(X, Y, l2=50, penalty_factor=[0, 0, 9]), X, Y)


def test_several_classes_are_validated():
    rows, y = simulate_classes(300, 3, 3)
    model = lr.fit(rows, y, multinomial=True)
    result = lr.evaluate(model, rows, y)
    close(np.mean(result.roc_auc_interval), result.roc_auc)
    assert result.hosmer_lemeshow.df == 16
    assert lr.optimism(model, rows, y, replicates=20)["calibration_slope"].corrected < 1


def test_the_command_compares_and_corrects(tmp_path):
    a, b = tmp_path / "a.json", tmp_path / "b.json"
    lr.fit(DEFAULT_CSV, "default ~ balance").save(a)
    lr.fit(DEFAULT_CSV, "default ~ student").save(b)
    found = json.loads(
        invoke("evaluate", a, DEFAULT_CSV, "--against", b, "--bootstrap", 3, "--json")
    )
    assert found["on_training_rows"]
    assert found["against"]["roc_auc"]["p"] < 1e-9
    close(found["optimism"]["roc_auc"]["apparent"], found["roc_auc"])
