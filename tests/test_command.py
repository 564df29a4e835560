import base64
import gzip
import io
import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

import logreg_jax as lr
from tests.support import COMMAND, DEFAULT_CSV, FORMULA, close, invoke, logreg, simulate_classes


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    invoke("fit", DEFAULT_CSV, FORMULA, "--out", path)
    return path


def test_fit_prints_the_islr_table_from_gzipped_stdin():
    done = logreg("fit", "-", FORMULA, "--check", stdin=gzip.compress(DEFAULT_CSV.read_bytes()))
    assert (done.returncode, done.stderr) == (0, b"")
    for text in (
        b"default = Yes",
        b"-10.8690",
        b"0.0057",
        b"0.0030",
        b"-0.6468",
        b"because of balance",
    ):
        assert text in done.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "required: data"),
        ([DEFAULT_CSV, FORMULA, "--firht"], 2, "Did you mean '--firth'"),
        ([DEFAULT_CSV, FORMULA, "--l2", "-1e3"], 2, "l2 must be"),
        (["absent.csv", "y"], 2, "Cannot read absent.csv"),
        ([DEFAULT_CSV, "default ~ balanse"], 2, "Did you mean 'balance'"),
        ([DEFAULT_CSV, FORMULA, "--out", DEFAULT_CSV], 2, "would overwrite an input"),
        (
            [DEFAULT_CSV, FORMULA, "--solver", "gd", "--step-size", "5", "--max-steps", "9"],
            3,
            "Lower the step size",
        ),
    ],
)
def test_exit_codes_and_messages(arguments, code, message):
    done = logreg("fit", *arguments)
    assert done.returncode == code
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def fit_with(flags):
    printed = invoke("fit", DEFAULT_CSV, FORMULA, "--json", *flags.split())
    return json.loads(printed, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--firth", {"firth": True}),
        ("--covariance hc1", {"covariance": "HC1"}),
        ("--cluster student", {"cluster": "student"}),
        ("--class-weight Yes=2", {"class_weight": {"Yes": 2}}),
        ("--engine jax", {"engine": "jax"}),
        ("--no-intercept", {"intercept": False}),
        ("--positive No", {"positive": "No"}),
        ("--solver optax_lbfgs --l2 1", {"solver": "optax_lbfgs", "l2": 1}),
        (
            "--l1 10 --standardize --penalty-factor student=0",
            {"l1": 10, "standardize": True, "penalty_factor": {"student": 0}},
        ),
    ],
)
def test_flags_reach_the_library(flags, keywords):
    expected = lr.fit(DEFAULT_CSV, FORMULA, **keywords).to_dict()
    assert fit_with(flags) == expected != fit_with("")


def test_flags_add_inference():
    found = fit_with("--profile --tests --effects --check")
    model = lr.fit(DEFAULT_CSV, FORMULA)
    for key, function in {
        "profile": lr.profile_intervals,
        "tests": lr.term_tests,
        "effects": lr.marginal_effects,
        "assumptions": lr.check_assumptions,
    }.items():
        assert found[key] == json.loads(json.dumps(function(model, DEFAULT_CSV).to_dict()))


@pytest.mark.parametrize(
    ("flags", "function", "keywords", "key"),
    [
        ("--bootstrap 20 --seed 4", "bootstrap", {"replicates": 20, "seed": 4}, "bootstrap"),
        ("--cv 3 --l1 10,1", "cross_validate", {"folds": 3, "l1": [10, 1]}, "cv"),
        ("--path --count 5 --l1-ratio 0.5", "path", {"count": 5, "l1_ratio": 0.5}, None),
    ],
)
def test_flags_reach_resampling(flags, function, keywords, key):
    found, expected = fit_with(flags), getattr(lr, function)(DEFAULT_CSV, FORMULA, **keywords)
    assert (found[key] if key else found) == expected.to_dict()


def test_predict_gives_a_row_for_each_row_and_no_formula(saved, default, tmp_path):
    rows = default.head(6).assign(id=["007", "=1+1", "-5", 'a,"b"', "@x", "+cmd"])
    rows.loc[2, "balance"] = np.nan
    rows[rows.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    output = invoke(
        "predict", saved, tmp_path / "new.csv", "--keep", "id", "--interval", "--threshold", 0.001
    )
    found, model = pd.read_csv(io.StringIO(output), dtype={"id": str}), lr.load(saved)
    assert list(found.id) == ["007", "'=1+1", "-5", 'a,"b"', "'@x", "'+cmd"]
    interval = model.predict_interval(rows)
    close(
        found[["probability", "low", "high"]].T,
        [interval.probability, interval.low, interval.high],
        1e-14,
    )
    assert list(found["class"].fillna("")) == [label or "" for label in model.predict(rows, 0.001)]


def test_a_late_error_leaves_no_output(saved, default, tmp_path):
    pd.concat([*[default] * 6, default.head(1).assign(student="Maybe")]).to_csv(
        tmp_path / "new.csv"
    )
    with pytest.raises(lr.InputError, match="'Maybe' in row 60001"):
        invoke("predict", saved, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_sigterm_leaves_no_files(saved, tmp_path):
    rows, written = tmp_path / "rows", tmp_path / "written"
    rows.mkdir()
    written.mkdir()
    shutil.copy(DEFAULT_CSV, rows / "0.csv")
    os.mkfifo(rows / "1.csv")
    process = subprocess.Popen(
        [*COMMAND, "predict", saved, rows / "*.csv", "--out", written / "out.csv"],
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(written)},
    )
    with open(rows / "1.csv", "wb"):  # returns once the command waits for these rows
        assert list(written.glob(".out.csv.*.part"))
        process.terminate()
        assert process.communicate(timeout=20) == (None, b"")
    assert (process.returncode, list(written.iterdir())) == (-signal.SIGTERM, [])


def in_shell(line, *arguments):
    """Runs `line`, in which "$@" is the command. Returns its exit code and stderr."""
    shell = ["bash", "-o", "pipefail", "-c", line, "bash"]
    done = subprocess.run([*shell, *COMMAND, *arguments], capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('"$@" | true', (141, "")),
        ('"$@" >&-', (0, "")),
        ('"$@" >/dev/full', (2, "logreg: standard output: No space left on device.\n")),
    ],
)
def test_a_closed_or_full_stdout(line, expected, long, saved):
    assert in_shell(line, *(["predict", saved, DEFAULT_CSV] if long else ["--help"])) == expected


def test_a_failed_write_names_the_file_and_keeps_the_old_one(saved, tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("old")
    found = in_shell('ulimit -f 8; "$@"', "predict", saved, DEFAULT_CSV, "--out", out)
    assert found == (2, f"logreg: {out}: File too large.\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_damaged_cache_is_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    first = logreg("fit", DEFAULT_CSV, FORMULA, "--engine", "jax")
    entries = list((tmp_path / "logreg_jax").iterdir())
    for entry in entries:
        os.truncate(entry, 20)
    second = logreg("fit", DEFAULT_CSV, FORMULA, "--engine", "jax")
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert min(entry.stat().st_size for entry in entries) > 20


def test_evaluate_stores_a_threshold(saved, tmp_path):
    result = json.loads(
        invoke(
            "evaluate",
            saved,
            DEFAULT_CSV,
            "--cost-fp",
            1,
            "--cost-fn",
            4,
            "--json",
            "--out",
            tmp_path / "m.json",
        )
    )
    assert result["threshold"] == lr.load(tmp_path / "m.json").threshold == 0.2
    assert (
        np.sum(result["confusion"], axis=0)[1]
        == (lr.load(tmp_path / "m.json").predict(DEFAULT_CSV) == "Yes").sum()
    )


def test_the_report_stands_alone(saved, tmp_path):
    invoke("report", saved, DEFAULT_CSV, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 9
    assert "-10.8690" in page
    assert "because of balance" in page


@pytest.mark.parametrize("multinomial", [False, True])
def test_names_from_the_data_stay_text(multinomial, tmp_path):
    hostile, (X, y) = "<script>$\\frac$\x1b[31m", simulate_classes(200, 1, 2 + multinomial)
    table = {
        hostile: X[:, 0],
        "g": np.where((y == 1) & (X[:, 0] > 0), "_<b>", "<a>"),
        "y": np.array(["<i>", "<u>", "<s>"])[y],
    }
    model = lr.fit(table, "y", multinomial=multinomial)
    lr.write_report(model, table, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    plots = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]
    assert model.status == "separated"
    assert "&lt;script&gt;$\\frac$" in plots[0]
    assert not re.search("<script|<u>|\x1b", "".join([page, *plots, model.summary()._repr_html_()]))
    assert "\x1b" not in str(model.summary())
