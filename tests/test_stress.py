from dataclasses import replace

import numpy as np
import pytest

from benchmarks.stress import make_problem
from benchmarks.stress.cases import Case
from benchmarks.stress.oracle import RIGHT, Claim, judge
from tests.support import T_X, T_Y

CASES = [
    Case(0, "unpenalised", "weights", "csv"),
    Case(1, "unpenalised", "zero weights", "batches", classes=3),
    Case(2, "ridge", "units and offsets", "jax"),
    Case(3, "lasso", "heavy tails", "sparse"),
    Case(4, "firth", "rare events", "table"),
    Case(5, "path", "near-collinear", "parquet"),
    Case(6, "folds", "zero weights", "memmap"),
    Case(7, "bootstrap", "rare dummies", n=30),
    Case(8, "solve", "strong signal"),
    Case(9, "class", "integer", classes=3),
    Case(10, "class-cv", "sorted rows"),
    Case(11, "many", "huge cell with its label"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_oracle_accepts_each_fit_and_rejects_it_once_moved(case):
    X, y, claims = case.claims()
    assert {judge(X, y, claim) for claim in claims} == {RIGHT}
    for claim in (claim for claim in claims if claim.status == "converged"):
        moved = claim.table.copy()
        moved.reshape(len(moved), -1)[0, -1] += 0.2
        assert judge(X, y, replace(claim, table=moved)).startswith("false converged")


def test_the_oracle_knows_errors_separation_and_aliases():
    by_r = Claim(np.array([-3.0451759, 0.6767058]), "converged", se=np.array([1.98230, 0.397905]))
    assert judge(T_X, T_Y, by_r) == RIGHT
    for fault, change in {
        "wrong standard error": {"se": by_r.se * [1, 1.01]},
        "false separated": {"status": "separated"},
        "false alias": {"table": np.array([0, np.nan])},
        "false converged": {"table": np.array([0, 0.0]), "l1": 9.0, "se": None},
        "gave up": {"status": "stalled"},
    }.items():
        assert judge(T_X, T_Y, replace(by_r, **change)).startswith(fault)
    split, far_out = T_X[:, 0] > 4, Claim(np.array([-270.0, 60]), "converged")
    assert judge(T_X, split, far_out) == "false converged: the rows are separated"
    assert judge(T_X, split, replace(far_out, status="separated")) == RIGHT


def test_one_huge_cell_does_not_fool_the_oracle():
    X, y, _ = make_problem("huge cell with its label", 200, 1, 0)
    row = abs(X).argmax()
    X[row] *= 1e12 / abs(X[row])
    others = np.delete(y, row).mean()
    # That row is 20 log-odds out, where its curvature still hides every other row's gradient.
    stuck = np.array([np.log(others / (1 - others)), (20 if y[row] else -20) / X[row, 0]])
    assert judge(X, y, Claim(stuck, "converged")).startswith("false converged")
    assert judge(X, y, Claim(stuck, "separated")).startswith("false separated")
