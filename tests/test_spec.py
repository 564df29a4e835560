"""One set of keywords for every way of fitting, and one answer from both engines."""

import os
from dataclasses import fields
from typing import get_type_hints

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import logreg_jax as lr
from logreg_jax.fitting import task
from logreg_jax.fitting.spec import FitKeywords, Spec
from tests.support import T_X, T_Y, close, simulate, simulate_classes

RESAMPLING = [lr.path, lr.cross_validate, lr.bootstrap]


def test_the_typed_keywords_are_the_fields_of_spec_and_are_documented():
    keywords, held = get_type_hints(FitKeywords), get_type_hints(Spec)
    assert {field.name for field in fields(Spec)} - keywords.keys() == {"folds", "groups", "ids"}
    # A mapping's keys are invariant, so a caller's dict[int, float] needs the looser type.
    assert [name for name in keywords if keywords[name] != held[name]] == ["class_weight"]
    assert [name for name in keywords if name not in lr.fit.__doc__] == []


@pytest.mark.parametrize("function", [lr.fit, *RESAMPLING])
@pytest.mark.parametrize(("wrong", "right"), [("lambda_", "l2"), ("sample_weight", "weight")])
def test_an_unknown_keyword_gets_a_suggestion(function, wrong, right):
    with pytest.raises(lr.InputError, match=f"'{wrong}'. Did you mean '.*{right}"):
        function(T_X, T_Y, **{wrong: 3})


@pytest.mark.parametrize("function", RESAMPLING)
def test_resampling_refuses_what_only_a_single_fit_takes(function):
    with pytest.raises(lr.InputError, match="'firth' cannot be used here"):
        function(T_X, T_Y, firth=True)


def test_first_order_solvers_need_jax():
    assert Spec(solver="gd").engine == "jax"
    with pytest.raises(lr.InputError, match="run on JAX"):
        lr.fit("no such file.csv", "y ~ x", solver="gd", engine="numpy")


def test_the_engine_is_chosen_by_the_whole_job(monkeypatch):
    counts, opened = [], task.opened
    monkeypatch.setattr(task, "opened", lambda *job: counts.append(job[-1]) or opened(*job))
    X, y = simulate(60, 3)
    lr.path(X, y, l2=[1, 2, 3])
    lr.cross_validate(X, y, l2=[1, 2], folds=np.arange(60) % 4)
    lr.bootstrap(X, y, l2=1, replicates=6)
    assert counts == [3, 4 * 2 + 1, 6 + 1]


@pytest.mark.skipif(os.environ.get("LOGREG_MACHINE") == "accelerator", reason="it has one engine")
@pytest.mark.parametrize(
    ("function", "keywords", "compared"),
    [
        (lr.fit, {}, "coef intercept se loglik"),
        (lr.fit, {"l1": 3, "l2": 1}, "coef intercept cost"),
        (lr.fit, {"multinomial": True}, "coef intercept se loglik"),
        (lr.fit, {"firth": True}, "coef intercept se"),
        (lr.fit, {"sparse": True, "l2": 1}, "coef intercept cost"),
        (lr.path, {"count": 4}, "l1 coef intercept"),
        (lr.cross_validate, {"l2": [1, 30], "folds": 3}, "scores fold_coef"),
        (lr.bootstrap, {"replicates": 6}, "coef intercept"),
    ],
    ids=["plain", "lasso", "multinomial", "firth", "sparse", "path", "cross_validate", "bootstrap"],
)
@settings(max_examples=4)
@given(seed=st.integers(0, 10_000), shift=st.sampled_from([0, 5, -30]))
def test_the_engines_agree(function, keywords, compared, seed, shift):
    X, y = simulate_classes(200, 3, 3 if "multinomial" in keywords else 2, seed)
    keywords = keywords | {"weights": np.random.default_rng(seed).integers(4, size=200)}
    X = scipy.sparse.csr_array(X * (X > 0)) if keywords.pop("sparse", False) else X + shift
    on_numpy, on_jax = (function(X, y, engine=engine, **keywords) for engine in ("numpy", "jax"))
    assert np.all(on_numpy.status == "converged") and np.all(on_jax.status == "converged")
    if function is not lr.path:
        models = (getattr(result, "model", result) for result in (on_numpy, on_jax))
        assert [model.method.engine for model in models] == ["numpy", "jax"]
    for name in compared.split():
        close(getattr(on_numpy, name), getattr(on_jax, name), 1e-5, absolute=1e-6)
