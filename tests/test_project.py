"""The architecture, the manual and the examples."""

import ast
import re
import runpy
import shlex
import shutil

import jax
import numpy as np
import pytest

import logreg_jax as lr
from tests.support import ROOT, close, invoke

LAYERS = [
    "__init__ errors status records threads",
    "coefficients display matrices output processes progress schema spool",
    "core tables",
    "labels rows",
    "inputs solvers",
    "dataset estimation prediction solving",
    "model storage summary task",
    "assembly",
    "fitting stats",
    "resampling",
    "gradcheck report sklearn",
    "experiment",
    "cli __main__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_imports_point_one_way():
    for path in (ROOT / "logreg_jax").rglob("*.py"):
        owner = path.relative_to(ROOT / "logreg_jax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("logreg_jax."):
                assert LEVEL[node.module.split(".")[1]] <= LEVEL[owner], (
                    f"{path} imports {node.module}"
                )


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (None, None),
        ([1, None], [1, np.nan]),
        ([np.nan], [np.nan]),
        ([], []),
        ([1, 1], 1),
        ([[1], [1]], [1, 1]),
        ([1, 2.4e-4], [1, 2.41e-4]),
        ([np.inf, 1], [np.inf, 2]),
    ],
)
def test_close_can_fail(actual, expected):
    close([1e-16, 1.00001, np.nan], [0, 1, np.nan], 1e-4)
    with pytest.raises(AssertionError):
        close(actual, expected, 1e-4)


def test_public_names_have_docstrings():
    assert [name for name in lr.__all__ if not getattr(lr, name).__doc__] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_runs(page, tmp_path, monkeypatch):
    """Python blocks share a namespace. A `console` block's commands must print the lines shown."""
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {}
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists()
    try:
        for language, code in re.findall(r"```(python|console)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, namespace)
                continue
            for command, shown in re.findall(
                r"^\$ logreg (.*)\n((?:(?!\$).*\n)*)", code, re.MULTILINE
            ):
                printed = invoke(*shlex.split(command))
                assert [line for line in shown.splitlines() if line not in printed] == []
    finally:
        jax.config.update("jax_enable_x64", False)


def test_tuned_penalties_shrink_the_noise_features(x64):
    before, after, l2 = runpy.run_path(ROOT / "examples/tune_penalties.py")["tune"]()
    assert after < before
    assert l2[3:].mean() > 5 * l2[:3].mean()


def test_influence_finds_flipped_labels(x64):
    suspects, flipped = runpy.run_path(ROOT / "examples/find_mislabelled.py")["find"]()
    assert len(set(suspects) & set(flipped)) >= len(flipped) // 2
