"""The architecture, the manual and the examples."""

import ast
import graphlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import resolve_name

import jax
import numpy as np
import pytest

import logreg_jax as lr
from tests.support import DEFAULT_CSV, FORMULA, ROOT, close, invoke, python

LAYERS = [
    "__init__ errors status",
    "runtime",
    "core",
    "data",
    "rows",
    "solvers",
    "model",
    "fitting",
    "stats resampling",
    "report gradcheck sklearn experiment cli __main__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "logreg_jax").rglob("*.py")
}
HOMES = {f"logreg_jax.{name}": home for name, home in lr._HOME_OF.items()}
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
            case ast.Constant(value=str(name)) if name in MODULES and "." in name:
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
        "import logreg_jax.fitting.fit as f",
        "import logreg_jax",
        "from logreg_jax.fitting import fit",
        "from logreg_jax import fit",
        "from .. import fit",
        "def late(): from ..fitting.fit import fit",
        "if TYPE_CHECKING: from logreg_jax.fitting.fit import fit",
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
            modules.add(module, imported)
            parts.add(ours, *{theirs} - {ours})
    modules.prepare()  # raises CycleError, which lists the circle
    parts.prepare()


def test_the_top_is_small_and_only_rows_reads_its_raw_matrix():
    assert len(list((ROOT / "logreg_jax").glob("*.py"))) <= 6
    readers = {part_of(m) for m, path in MODULES.items() if re.search(r"\._X\b", path.read_text())}
    assert readers == {"rows"}


SMALL_JOBS = f"""
import sys, logreg_jax as lr
from logreg_jax.cli import dispatch
def check(job, unwanted=("jax", "pandas", "optax", "rich", "matplotlib")):
    assert not (loaded := set(unwanted) & set(sys.modules)), (job, loaded)
data, formula = {str(DEFAULT_CSV)!r}, {FORMULA!r}
assert dispatch(["fit", data, formula, "--out", "OUT/model.json"]) == 0
assert dispatch(["predict", "OUT/model.json", data]) == 0
check("the command"), check("the command", ["scipy"])
model = lr.fit(data, formula)
check(repr(model.summary()))
for job in lr.term_tests, lr.profile_intervals, lr.marginal_effects, lr.check_assumptions:
    check(repr(job(model, data)))
check(repr(lr.bootstrap(data, formula, replicates=20)))
check(repr(lr.cross_validate(data, formula, count=5)))
lr.write_report(model, data, out="OUT/report.html")
check("the report", ["jax", "pandas"])
"""


def test_small_jobs_import_nothing_heavy(tmp_path):
    python(SMALL_JOBS.replace("OUT", str(tmp_path)))


TYPED_PROGRAM = """
import numpy as np, logreg_jax as lr
X, y = np.ones((3, 1)), np.ones(3)
reveal_type(lr.fit(X, y, l2=3, engine="jax"))  # Revealed type is "logreg_jax.model.fitted.Model"
fits: lr.Path = lr.path("table.csv", "y ~ x", l1=[2, 1], weights="w")
lr.fitt(X, y)  # has no attribute "fitt"
lr.fit(X, y, lambda_=3)  # Unexpected keyword argument "lambda_"
lr.fit(X, y, l2="3")  # incompatible type "str"
lr.bootstrap(X, y, lambda_=3)  # Unexpected keyword argument "lambda_"
"""


def test_mypy_sees_the_public_names_and_keywords(tmp_path):
    (program := tmp_path / "program.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", program]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    said = dict(re.findall(r"program.py:(\d+): (?:error|note(?=: Revealed)): (.*)", printed))
    for number, line in enumerate(TYPED_PROGRAM.splitlines(), 1):
        expected, found = line.partition("# ")[2], said.get(str(number), "")
        assert expected in found if expected else not found, line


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
    docs = {name: getattr(lr, name).__doc__ for name in lr.__all__}
    # A dataclass or a named tuple without one gets its signature.
    assert [name for name, doc in docs.items() if not doc or doc.startswith(f"{name}(")] == []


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
