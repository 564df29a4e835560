"""The architecture, the manual and the examples."""

import ast
import graphlib
import re
import runpy
import shlex
import shutil
from importlib.util import resolve_name

import jax
import numpy as np
import pytest

import logreg_jax as lr
from tests.support import ROOT, close, invoke

LAYERS = [
    "__init__ errors status records threads",
    "coefficients display machine matrices output processes progress schema spool",
    "core tables",
    "dependences labels rows",
    "inputs solvers",
    "dataset estimation prediction solving weights",
    "model storage summary task",
    "assembly",
    "fitting stats",
    "resampling",
    "gradcheck report sklearn",
    "experiment",
    "cli __main__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "logreg_jax").rglob("*.py")
}
HOMES = {f"logreg_jax.{name}": home for name, home in lr._HOME_OF.items()}
# `model.summary()` and `model.save()` call, late, the modules that are built on `Model`.
CONVENIENCES = {
    ("logreg_jax.model.fitted", f"logreg_jax.{name}") for name in ("storage", "summary")
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports(source, package):
    """The library's modules that `source` names, at any depth and in any form."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                named = [alias.name for alias in names]
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                named = [f"{base}.{alias.name}" for alias in names]
            case ast.Call(args=[ast.Constant(value=str(name))]) if name in MODULES:
                named = [name]
            case _:
                continue
        for name in named:
            if name == "logreg_jax":  # which reaches every public name
                yield from HOMES.values()
            elif name.startswith("logreg_jax."):
                yield name if name in MODULES else HOMES.get(name, name.rpartition(".")[0])


def part_of(module):
    return (module + ".__init__").split(".")[1]


@pytest.mark.parametrize(
    "source",
    [
        "import logreg_jax.fitting as f",
        "import logreg_jax",
        "from logreg_jax import fitting",
        "from logreg_jax import fit",
        "from .. import fitting",
        "def late(): from ..fitting import fit",
        "import_module('logreg_jax.fitting.fit')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert "logreg_jax.fitting.fit" in imports(source, "logreg_jax.core")


def test_imports_point_one_way_and_make_no_circle():
    modules, parts = graphlib.TopologicalSorter(), graphlib.TopologicalSorter()
    for module, path in MODULES.items():
        package = ".".join(path.relative_to(ROOT).parent.parts)
        for imported in imports(path.read_text(), package):
            ours, theirs = part_of(module), part_of(imported)
            assert LEVEL[theirs] <= LEVEL[ours], f"{module} imports {imported}"
            if (module, imported) not in CONVENIENCES:
                modules.add(module, imported)
                parts.add(ours, *{theirs} - {ours})
    modules.prepare()  # raises CycleError, which lists the circle
    parts.prepare()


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
