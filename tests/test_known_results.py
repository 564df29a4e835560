"""The configs that reproduce published results give the published shapes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

import logreg_jax as lr
from logreg_jax.experiment.config import read_points
from logreg_jax.experiment.margins import widest_direction
from logreg_jax.experiment.samples import make_samples, simulate
from tests.support import ROOT, close

DECADES = [1, 10, 100, 1000, 10_000]


def hard_margin(X, y):
    """Mirrored rows leave the SVC no use for its intercept."""
    coef = SVC(kernel="linear", C=1e8, tol=1e-9).fit(np.r_[X, -X], np.r_[y, 1 - y]).coef_[0]
    return coef / np.linalg.norm(coef)


def test_descent_on_separable_rows_loses_like_one_over_t_and_turns_to_the_margin(tmp_path):
    config = ROOT / "configs/max_margin.toml"
    results = lr.run_experiment(config, tmp_path)
    for index, point in enumerate(read_points(config)):
        history = pd.read_csv(tmp_path / f"histories/{index}.csv").loc[DECADES]
        assert np.diff(np.log10(history.cost))[-1] == pytest.approx(-1, abs=0.06)
        path = history[["coef.x0", "coef.x1", "coef.x2"]].to_numpy()
        widest = hard_margin(*simulate(point.config.data.simulation)[:2])
        angles = np.degrees(np.arccos(path @ widest / np.linalg.norm(path, axis=1)))
        assert (np.diff(angles) < 0).all()
        assert angles[0] > 20
        assert angles[-1] < 4
        close([*history.margin_angle, results[index]["margin_angle"]], [*angles, angles[-1]], 1e-3)
    assert {"loss.png", "margin.png"} < {path.name for path in tmp_path.iterdir()}


def test_the_margin_counts_the_intercept_and_only_training_rows(tmp_path):
    (tmp_path / "run.toml").write_text(
        "[data.simulation]\nrows = 80\ncolumns = 3\nintercept = 0.7\nmargin = 0.2\n"
        "[split]\nvalidation = 0.5"
    )
    (sample,) = make_samples(read_points(tmp_path / "run.toml"), tmp_path, 0)
    X, y = sample.data[~sample.held_out], sample.y[~sample.held_out]
    close(widest_direction(sample), hard_margin(np.c_[np.ones(len(X)), X], y), 1e-4)


def test_steps_to_a_target_fall_with_batch_size_until_they_level_off(tmp_path):
    lr.run_experiment(ROOT / "configs/batch_size.toml", tmp_path)
    runs = pd.read_csv(tmp_path / "results.csv")
    assert runs.steps_to_target[runs.status == "diverged"].isna().all()
    means = pd.read_csv(tmp_path / "means.csv")
    steps = means.groupby("solver.batch_size")["steps_to_target.mean"].min()
    assert 10 < steps[1] / steps[16] < 20  # 16 times the rows, about a 16th of the steps
    assert steps[16] > 2 * steps[64] > 2 * steps[256]
    assert 0.8 < steps[256] / steps[512] < 1.25
    assert (steps * steps.index / 512 > 4).all()  # so counting by epochs does not make the slope
    assert (tmp_path / "steps_to_target.png").exists()
