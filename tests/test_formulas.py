import contextlib

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

import logreg_jax as lr
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.formula.design import Part
from logreg_jax.data.formula.parsing import parse_formula
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.new_rows import new_rows
from logreg_jax.data.table import Header
from logreg_jax.runtime.schema import build
from tests.support import close

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=60),
        "w": RNG.random(60) + 1,
        "f": RNG.choice(["b", "a", "c"], 60),
        "g": RNG.choice(["u", "v"], 60),
        "n": RNG.choice([10, 2, 1], 60),
        "odd name-é": RNG.normal(size=60),
        "y": RNG.integers(2, size=60),
    }
)


def design(formula, table=TABLE):
    dataset = read_dataset(table, formula)
    return pd.DataFrame(dataset.X, columns=dataset.design.names)


@pytest.mark.parametrize(
    "terms",
    [
        "x + f",
        "f * g",
        "x * f",
        "x:f",
        "f / x",
        "f + g - 1",
        "0 + x + f",
        "(x + w + g) ** 2",
        "x * w - w",
        "C(n) + np.log(w)",
        "I(x ** 2) + x:w",
        "`odd name-é`",
        "center(x) + scale(w)",
        "f * g * x",
    ],
)
def test_designs_equal_formulaics(terms):
    theirs = model_matrix(terms, TABLE).drop(columns="Intercept", errors="ignore")
    ours = design(f"y ~ {terms}")
    assert sorted(ours.columns) == sorted(theirs.columns)
    close(ours, theirs[ours.columns], 1e-12)


def test_all_other_columns_leave_out_those_with_a_role():
    names = lr.fit(TABLE, "Y", weights="n", cluster="f", offset="w").names
    assert names == ("x", "g[T.v]", "odd name-é")
    assert list(design("y ~ . - F - g - n - w")) == ["x", "odd name-é"]


def test_declared_categories_keep_their_order():
    table = TABLE.assign(f=pd.Categorical(TABLE.f, ["c", "unused", "a", "b"]))
    assert list(design("y ~ f", table)) == ["f[T.a]", "f[T.b]"]


def test_learned_constants_and_levels_apply_to_new_rows():
    model = lr.fit(TABLE, "y ~ scale(x) * f + C(n) + I(g == 'v') + I(w^2 > 2)")
    close(model.predict_proba(TABLE[5:6]), model.predict_proba(TABLE)[5:6], 1e-14)
    close(model.predict_proba(TABLE.loc[5].to_dict()), model.predict_proba(TABLE)[5:6], 1e-14)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("__import__('os').system('true')", "formula"),
        ("I(x.__class__)", "Unknown column"),
        ("I([c for c in x])", "not allowed"),
        ("I((lambda: 1)())", "not allowed"),
        ("eval('1')", "Unknown formula function"),
        ("I(x[0])", "not allowed"),
        ("I(9**9**9**9)", "is inf in row 0"),
        ("log(x)", r"log\(x\) is nan in row"),
        ("x**2", r"write I\(x\*\*2\)"),
        ("log(f)", "must hold numbers"),
        ("xx", "Did you mean 'x'"),
        ("y + x", "cannot also be a predictor"),
        ("(x + w", "cannot be read"),
        ("(" * 2000 + "x" + ")" * 2000, "nested too deeply"),
        ("*".join(f"I(x + {i})" for i in range(40)), "more than 20,000 terms"),
        ("C(x):C(w):C(I(x + w)):C(I(x - w))", "over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(terms, message):
    with pytest.raises(lr.InputError, match=message):
        design(f"y ~ {terms}")


PIECES = [*"xwfy~+-*:/^().,`'\"01 =<[\\\0é", "I(", "C(", "log(", "scale(", "**", "=='a'", "1e999"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_gives_a_finite_design_or_a_clear_error(pieces):
    with contextlib.suppress(lr.InputError):
        X = read_dataset(TABLE, "y ~ " + "".join(pieces)).X
        assert X.shape[0] == 60
        assert np.isfinite(X.sum())


def test_the_limit_counts_terms_and_not_products():
    header = Header([*(f"x{j}" for j in range(199)), "y"])
    assert len(parse_formula("y ~ (.)^2", header).terms) == 199 * 200 // 2


def test_comparisons_ignore_the_case_of_words_only():
    table = TABLE.assign(h=["AA", "Aa", "aa", "York", "YORK", "no"] * 10)
    terms = "I(h == 'aa') + I(h == 'york') + I(C(h) == 'York') + I(h != 'NO')"
    assert design(f"y ~ {terms}", table)[:6].T.to_numpy().tolist() == [
        [0, 0, 1, 0, 0, 0],
        [0, 0, 0, 1, 1, 0],
        [0, 0, 0, 1, 0, 0],
        [1, 1, 1, 1, 1, 0],
    ]


@pytest.mark.parametrize(
    ("term", "known", "new", "matches"),
    [("h", "AA", "Aa", False), ("C(h)", "York", "YORK", False), ("h", "York", "YORK", True)],
)
def test_new_rows_follow_trainings_rule_for_case(term, known, new, matches):
    model = lr.fit(TABLE.assign(h=[known, "other"] * 30), f"y ~ {term}")
    if matches:
        close(model.predict_proba({"h": [new]}), model.predict_proba({"h": [known]}))
    else:
        with pytest.raises(lr.InputError, match="not trained on"):
            model.predict_proba({"h": [new]})
        assert np.isnan(model.predict_proba({"h": [new]}, unseen="empty")).all()


def test_stored_terms_without_the_key_exact_keep_the_rules_of_version_1():
    def part(text, **keys):
        return [{"expression": {"text": text, "computed": True}, **keys}]

    terms = [
        part("I(h == 'aa')"),
        part("I(dose > 0.1)"),
        part("C(k)", levels=["AA", "BB"], has_reference=True),
        part("C(dose)", levels=[0, float(np.float32(0.1))], has_reference=True),
    ]
    recipe = build(Recipe, {"design": {"terms": terms}}, "")
    data = {"h": ["AA", "null"], "k": ["bb", "AA"], "dose": np.float32([0.1, 0])}
    (rows,) = new_rows(recipe, recipe.design.names, data)
    assert (rows.X.tolist(), rows.complete.tolist()) == ([[1, 1, 1, 1]], [True, False])


def test_a_stored_level_too_large_for_a_float_is_refused():
    with pytest.raises(lr.InputError, match="levels is too large"):
        build(Part, {"expression": {"text": "g"}, "levels": [10**400]}, "")
