import contextlib
import json

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import logreg_jax as lr
from logreg_jax.experiment import running, trials
from logreg_jax.experiment.config import read_points
from logreg_jax.experiment.samples import simulate
from tests.support import ROOT, close, invoke

CONFIGS = ROOT / "configs"
EXPECTED = {
    "app_spending": (
        ["fitted_curve", "descent_path"],
        lambda r: r.status[0] == "converged" and r.coef_error[0] < 0.3,
    ),
    "baselines": (
        ["fitted_curve"],
        lambda r: (
            list(r.status) == ["converged", "converged", "max_steps"]
            and r.validation_accuracy.min() > 0.8
        ),
    ),
    "default_confounding": (
        [],
        lambda r: list(r["coef.student[T.Yes]"][1:].round(4)) == [0.4049, -0.6468],
    ),
    "l2_sweep": (
        ["sweep"],
        lambda r: r.train_loss.is_monotonic_increasing and 0 < r.validation_loss.argmin() < 9,
    ),
    "large_batch": ([], lambda r: r.cost.argmin() == 2 and r.cost.max() - r.cost.min() < 1e-3),
    "lasso_cv": (["path-0", "cv-1"], lambda r: r.coef_error.max() < 1),
    "optimisers": (
        [],
        lambda r: r.status[3] == "diverged" and r.steps[6] < r.steps[5] < r.steps[1] < r.steps[0],
    ),
}


KNOWN_RESULTS = {"batch_size", "max_margin"}  # which test_known_results.py runs
OTHERS = sorted(path for path in CONFIGS.glob("*.toml") if path.stem not in KNOWN_RESULTS)


@pytest.mark.parametrize("config", OTHERS, ids=lambda path: path.stem)
def test_each_config_runs(config, tmp_path):
    invoke("run", config, "--out", tmp_path / "out")
    plots, holds = EXPECTED[config.stem]
    assert holds(pd.read_csv(tmp_path / "out/results.csv"))
    for name in ["convergence", *plots]:
        assert (tmp_path / f"out/{name}.png").stat().st_size > 5000
    assert len(pd.read_csv(tmp_path / "out/histories/0.csv")) > 1
    assert json.loads((tmp_path / "out/environment.json").read_text())["devices"] == ["cpu"]
    assert (
        json.loads((tmp_path / "out/resolved_config.json").read_text())[0]["solver"]["precision"]
        == "auto"
    )


def test_a_numeric_grid_is_one_vmap_that_equals_single_fits_and_repeats(tmp_path, monkeypatch):
    calls, config = [], tmp_path / "grid.toml"
    monkeypatch.setattr(trials, "solve", lambda *a, **k: calls.append(0) or lr.solve(*a, **k))
    config.write_text(
        '[data.simulation]\nrows = 100\ncolumns = 2\n[solver]\nname = "gd"\nmax_steps = 20\n'
        "[grid]\nsolver.step_size = [0.1, 1]\nmodel.l2 = [0, 5]\ndata.simulation.seed = [0, 1]"
    )
    results = lr.run_experiment(config, tmp_path / "first")
    assert len(calls) == 1
    for row, point in zip(results, read_points(config), strict=True):
        X, y, _ = simulate(point.config.data.simulation)
        single = lr.fit(
            X,
            y,
            l2=row["model.l2"],
            solver=lr.GradientDescent(row["solver.step_size"]),
            max_steps=20,
        )
        close([row["coef.x0"], row["cost"]], [single.coef[0], single.cost], 1e-10)
    assert lr.run_experiment(config, tmp_path / "second") == results
    with pytest.raises(lr.InputError, match="already exists"):
        lr.run_experiment(config, tmp_path / "first")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[solver]\nstepsize = 1", "Did you mean 'step_size'"),
        ("[grid]\nmodel.l3 = [1]", "Unknown key"),
        ("[gird]", "Did you mean 'grid'"),
        ('[model]\nl2 = "1"', "model.l2 must be a number"),
        ('[solver]\nname = "gd"\nengine = "numpy"', "run on JAX"),
        ('[solver]\nname = "adamm"', "Did you mean 'adam'"),
        ('[solver]\nname = "adam"\noptions.momentum = 0.9', "option of adam 'momentum'.*'b1'"),
        ('[solver]\nname = "sgd"\noptions.momentun = 0.9', "Did you mean 'momentum'"),
        ('[solver]\nname = "sgd"\noptions.weight_decay = 0.1', "use adamw"),
        ('[solver]\nname = "sgd"\noptions.lr = 0.1', "step_size"),
        ('[solver]\nname = "sgd"\noptions.nesterov = 1', "true or false"),
        ('[solver]\nname = "adam"\noptions.betas = [0.9, 1]', "b2 must be a number from 0"),
        ('[solver]\nname = "adam"\noptions.betas = 0.9', "two numbers"),
        ('[solver]\nname = "adamw"\noptions.mask = ["x0"]', "'coef' and 'intercept'"),
        ('[solver]\nname = "gd"\noptions.momentum = 0.9', "such as 'sgd'"),
        ("[solver]\nwarmup_steps = 5", "no schedule or warm-up"),
        ('[solver]\nname = "sgd"\nschedule = "cosine"', "needs max_steps"),
        ("[measure]\nmargin = true", "no plane separates"),
    ],
)
def test_a_bad_config_is_refused_and_leaves_nothing(text, message, tmp_path):
    (tmp_path / "bad.toml").write_text("[data.simulation]\nrows = 50\ncolumns = 2\n" + text)
    with pytest.raises(lr.InputError, match=message):
        lr.run_experiment(tmp_path / "bad.toml", tmp_path / "out")
    assert len(list(tmp_path.iterdir())) == 1


KEYS = [
    "data",
    "data.file",
    "data.simulation.seed",
    "data.options.missing",
    "model",
    "model.l2",
    "model.folds",
    "grid",
    "grid.model.l2",
    "grid.model.l2.x",
    "grid.title.x",
    "variants",
    "solver.max_steps",
    "solver.options",
    "measure.target_cost",
    "data.simulation.margin",
    "split.validation",
]
VALUES = [
    "1",
    "-1",
    "nan",
    "inf",
    '"x"',
    "true",
    "[]",
    "[1]",
    "[[1]]",
    "{}",
    "[{}]",
    "[{a = 1}]",
    "2020-01-01",
    "[",
]


@settings(max_examples=400)
@given(entries=st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=3))
def test_any_config_is_read_or_gets_a_clear_error(entries, tmp_path):
    lines = [
        "data.simulation.rows = 9",
        "data.simulation.columns = 1",
        *(f"{key} = {value}" for key, value in entries.items()),
    ]
    (tmp_path / "any.toml").write_text("\n".join(lines))
    with contextlib.suppress(lr.InputError):
        assert all(point.config.model.l2 >= 0 for point in read_points(tmp_path / "any.toml"))


def test_a_grid_names_what_has_no_estimate_and_keeps_weights_out_of_the_formula(tmp_path):
    table = pd.DataFrame({"x": range(40), "w": [1, 2] * 20, "y": [0, 1, 1, 0, 1] * 8})
    table.assign(twice=2 * table.x).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "run.toml").write_text(
        '[data]\nfile = "data.csv"\nformula = "y"\nweights = "w"\n'
        "[split]\nvalidation = 0.3\n[grid]\nmodel.l2 = [0, 1]"
    )
    bare, ridge = lr.run_experiment(tmp_path / "run.toml", tmp_path / "out")
    assert "coef.w" not in bare
    assert pd.isna(bare["coef.twice"])
    close(ridge["coef.twice"], 2 * ridge["coef.x"])


def run(text, tmp_path):
    (tmp_path / "run.toml").write_text(text)
    return lr.run_experiment(tmp_path / "run.toml", tmp_path / "out")


def test_a_short_sgd_run_is_plotted_by_step_against_the_exact_optimum(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(running, "save", lambda ax, path: drawn.update({path.stem: ax}))
    results = run(
        "[data.simulation]\nrows = 1000\ncolumns = 3\n[split]\nvalidation = 0.5\n[solver]\n"
        'name = "sgd"\nbatch_size = 100\nepochs = 2\n[grid]\nsolver.step_size = [0.1, 0.3]',
        tmp_path,
    )
    assert [row["steps"] for row in results] == [10, 10]
    assert list(pd.read_csv(tmp_path / "out/histories/0.csv").step) == [0, 5, 10]
    sample = running.make_samples(read_points(tmp_path / "run.toml"), tmp_path, 0)[0]
    least = lr.fit(sample.data[~sample.held_out], sample.y[~sample.held_out]).cost
    for line, row in zip(drawn["convergence"].lines, results, strict=True):
        assert list(line.get_xdata()) == [0, 5, 10]
        close(line.get_ydata()[[0, -1]], [np.log(2) - least, row["cost"] - least], 1e-6)
    assert len(drawn["convergence"].get_legend().texts) == 2


@pytest.mark.parametrize(("given", "kind"), [("", "sampling"), ("frequency", "frequency")])
def test_a_split_keeps_the_kind_of_weights(given, kind, tmp_path):
    table = pd.DataFrame({"x": range(40), "w": [5, 7] * 20, "y": [0, 1, 1, 0, 1] * 8})
    table.to_csv(tmp_path / "data.csv", index=False)
    data = '[data]\nfile = "data.csv"\nformula = "y ~ x"\nweights = "w"\n'
    option = f'weight_type = "{given}"\n' if given else ""
    run(data + option + "[split]\nvalidation = 0.5\n[model]\ncheck = true", tmp_path)
    assert f'"weight_type": "{kind}"' in (tmp_path / "out/summaries/0.json").read_text()


@pytest.mark.parametrize("task", ["path", "cv"])
def test_a_search_and_its_final_fit_standardise_as_the_library_does(task, tmp_path):
    table = pd.DataFrame({"x": 1000 * np.arange(40), "y": [0, 0, 0, 1] * 5 + [0, 1, 1, 1] * 5})
    table.to_csv(tmp_path / "data.csv", index=False)
    (row,) = run(
        f'[data]\nfile = "data.csv"\nformula = "y ~ x"\n[model]\ntask = "{task}"\ncount = 5',
        tmp_path,
    )
    if task == "path":
        expected = lr.path(table, "y ~ x", count=5).coef[-1]
    else:
        expected = lr.cross_validate(table, "y ~ x", count=5, folds=5).model.coef
    close(row["coef.x"], expected[0], 1e-4)


def test_scores_see_the_columns_of_a_fit_without_an_intercept(tmp_path):
    table = pd.DataFrame({"g": list("abc") * 20, "y": [0, 1, 1, 0, 1] * 12})
    table.to_csv(tmp_path / "data.csv", index=False)
    (row,) = run('[data]\nfile = "data.csv"\nformula = "y"\n[model]\nintercept = false', tmp_path)
    close([row[f"coef.g[{level}]"] for level in "abc"], [np.log(3 / 2)] * 3, 1e-4)
    close(row["train_loss"], row["cost"])


def test_a_split_is_checked_for_repeated_ids_and_stops_training_early(tmp_path):
    table = pd.DataFrame({"id": np.arange(200) // 2, "x": np.arange(200) % 7, "w": [1, 2] * 100})
    table.loc[0, "x"], table.loc[1, "w"] = np.nan, np.nan
    table.assign(y=[0, 1, 1, 0, 1] * 40).to_csv(tmp_path / "data.csv", index=False)
    checked, trained = run(
        "variants = [{model.check = true}, {solver = {batch_size=8, epochs=99, patience=1}}]\n"
        '[data]\nfile = "data.csv"\nformula = "y ~ x"\nweights = "w"\n[split]\nvalidation = 0.5',
        tmp_path,
    )
    assert (checked["status"], trained["status"]) == ("converged", "early_stopped")
    summary = json.loads((tmp_path / "out/summaries/0.json").read_text())
    independence = summary["assumptions"]["checks"]["independence"]
    assert (list(independence.values())[:2], summary["n_dropped"]) == ([False, 198], 2)


@pytest.mark.parametrize("length", ["max_steps = 12", "batch_size = 100\nepochs = 12"])
def test_momentum_warm_up_and_a_schedule_take_the_steps_of_the_textbook(length, tmp_path):
    results = run(
        '[data.simulation]\nrows = 100\ncolumns = 3\n[solver]\nname = "sgd"\nschedule = "cosine"\n'
        f"warmup_steps = 4\noptions.momentum = 0.8\n{length}\n"
        "[grid]\nsolver.step_size = [0.1, 0.5]",
        tmp_path,
    )
    X, y, _ = simulate(read_points(tmp_path / "run.toml")[0].config.data.simulation)
    X, shares = (
        np.c_[np.ones(100), X],
        [0, 0.25, 0.5, 0.75, *np.cos(np.arange(8) * np.pi / 16) ** 2],
    )
    for row in results:
        theta = velocity = np.zeros(4)
        for share in shares:
            velocity = 0.8 * velocity + X.T @ (1 / (1 + np.exp(-X @ theta)) - y) / 100
            theta = theta - row["solver.step_size"] * share * velocity
        close([row[f"coef.x{j}"] for j in range(3)], theta[1:], 1e-6)


def test_betas_weight_decay_and_its_mask_reach_optax(tmp_path):
    results = run(
        '[data.simulation]\nrows = 100\ncolumns = 3\n[solver]\nname = "adamw"\nmax_steps = 12\n'
        'step_size = 0.1\noptions = {betas = [0.5, 0.7], mask = ["coef"]}\n'
        "[grid]\nsolver.options.weight_decay = [0, 2]",
        tmp_path,
    )
    X, y, _ = simulate(read_points(tmp_path / "run.toml")[0].config.data.simulation)
    for row, decay in zip(results, (0, 2), strict=True):
        adamw = optax.adamw(0.1, 0.5, 0.7, weight_decay=decay, mask=lr.Params(True, False))
        close(row["cost"], lr.fit(X, y, solver=adamw, max_steps=12).cost, 1e-10)
    assert results[0]["cost"] < results[1]["cost"]


def test_seeds_give_means_and_bands_each_against_its_own_optimum(tmp_path, monkeypatch):
    drawn, config = {}, tmp_path / "run.toml"
    monkeypatch.setattr(running, "save", lambda ax, path: drawn.update({path.stem: ax}))
    config.write_text(
        '[data.simulation]\nrows = 100\ncolumns = 3\n[solver]\nname = "gd"\nmax_steps = 20\n'
        "[grid]\ndata.simulation.seed = [0, 1, 2]\nsolver.step_size = [0.1, 1]"
    )
    printed = invoke("run", config, "--out", tmp_path / "out")
    costs = pd.read_csv(tmp_path / "out/results.csv").groupby("solver.step_size").cost
    means = pd.read_csv(tmp_path / "out/means.csv")
    assert list(means.seeds) == [3, 3]
    for ours, theirs in {"mean": "mean", "sd": "std", "min": "min", "max": "max"}.items():
        close(means[f"cost.{ours}"], costs.agg(theirs), 1e-10)
    assert f"{costs.mean()[1]:.6g} ± {costs.std()[1]:.2g}" in printed
    samples = [simulate(point.config.data.simulation)[:2] for point in read_points(config)[::2]]
    least = np.mean([lr.fit(*sample).cost for sample in samples])
    close([line.get_ydata()[-1] for line in drawn["convergence"].lines], costs.mean() - least, 1e-6)
    assert len(drawn["convergence"].collections) == 2
    band = drawn["sweep"].collections[0].get_paths()[0].vertices[:, 1]
    close([band.min(), band.max()], [costs.min().min(), costs.max().max()], 1e-6)
