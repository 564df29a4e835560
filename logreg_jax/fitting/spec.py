"""All that can be asked of a fit, whether from Python, the command or a config."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, SupportsIndex, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.data.spec import DataSpec, Vector
from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.covariance import KINDS
from logreg_jax.runtime.machine import Engine, Precision
from logreg_jax.runtime.progress import Callback
from logreg_jax.solvers.choice import resolve


class Keywords(TypedDict, total=False):
    """The fields of `Spec` that every way of fitting takes, for editors and type checkers."""

    weights: Vector | None
    weight_type: str | None
    class_weight: str | Mapping[Any, float] | None
    offset: Vector | None
    trials: Vector | None
    positive: Label | None
    options: ReadOptions | None
    intercept: bool
    multinomial: bool
    penalty_factor: ArrayLike | Mapping[str, float] | None
    tol: float | None
    max_steps: int | None
    precision: Precision
    engine: Engine
    progress: bool | Callback | None


class BootstrapKeywords(Keywords, total=False):
    cluster: Vector | None
    l2: float
    l1: float
    standardize: bool


class FitKeywords(BootstrapKeywords, total=False):
    firth: bool
    covariance: str | None
    solver: Any
    init: Any
    history: bool


@dataclass(frozen=True, kw_only=True)
class Spec(DataSpec):
    """`fit` describes each field. One that exists is valid, as far as can be told without data."""

    l2: float = 0.0
    l1: float = 0.0
    penalty_factor: ArrayLike | Mapping[str, float] | None = None
    standardize: bool = False
    firth: bool = False
    covariance: str | None = "auto"
    solver: Any = "auto"  # held as `choice.resolve` gives it
    tol: float | None = None
    max_steps: int | None = None
    init: Any = None
    precision: Precision = "auto"
    engine: Engine = "auto"
    history: bool = False
    progress: bool | Callback | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any], taken: type = FitKeywords, **more: Any) -> Self:
        """From a caller's `keywords`, each of which must be among those `taken`."""
        for name in sorted(keywords.keys() - taken.__annotations__.keys()):
            if name in FitKeywords.__annotations__:
                raise InputError(
                    f"{name!r} cannot be used here. Resampling takes the keywords of fit but "
                    "firth, covariance, solver, init and history; and cluster only in bootstrap."
                )
            if name.rstrip("_") in ("lambda", "alpha", "C", "penalty"):  # other libraries' words
                raise InputError(f"Unknown keyword {name!r}. Did you mean 'l2' or 'l1'?")
            if name == "formula":
                raise InputError("The formula follows the data, as in fit(data, 'y ~ a + b').")
            raise unknown("keyword", name, taken.__annotations__)
        if "history" not in taken.__annotations__ and callable(keywords.get("progress")):
            raise InputError("A progress callback follows one fit. Here, give True or False.")
        return cls(**keywords, **more)

    def __post_init__(self) -> None:
        if self.intercept not in (True, False):
            raise InputError(f"intercept must be True or False, not {self.intercept!r}.")
        if self.covariance is not None and self.covariance not in KINDS:
            raise unknown("covariance", self.covariance, KINDS)
        held = vars(self)  # the one way to write to a frozen instance
        held |= {name: bool(held[name]) for name in _SWITCHES}
        held |= {name: non_negative(name, held[name]) for name in ("l2", "l1")}
        held["solver"] = resolve(self.solver)
        if self.tol is not None:
            held["tol"] = non_negative("tol", self.tol)
        if self.max_steps is not None:
            held["max_steps"] = whole_number("max_steps", self.max_steps, 0)
        if self.first_order and self.engine == "auto":
            held["engine"] = "jax"
        self._refuse_bad_pairings()

    @property
    def first_order(self) -> bool:
        """Whether the solver is gradient descent, an optax optimiser or mini-batches."""
        return not isinstance(self.solver, str)

    def _refuse_bad_pairings(self) -> None:
        kind, clustered, own = self.covariance, self.cluster is not None, self.solver != "auto"
        if self.l1 and own:
            raise InputError("l1 needs the default solver, which can give exact zeros.")
        if self.firth and (self.l1 or self.l2 or self.multinomial or own):
            raise InputError(
                "firth is a penalty of its own, for binary fits with the default solver: leave out "
                "l1, l2, multinomial and solver."
            )
        if clustered and kind in ("model", "HC2", "HC3", "laplace"):
            raise InputError("With cluster, covariance must be 'auto', 'HC0', 'HC1' or 'CR0'.")
        if kind == "laplace" and self.l1:
            raise InputError("covariance='laplace' is for a ridge, l2. With l1, use a bootstrap.")
        if kind == "CR0" and not clustered:
            raise InputError("covariance='CR0' needs cluster.")
        if self.multinomial and kind in ("HC2", "HC3"):
            raise InputError("HC2 and HC3 are for binary fits. Use HC0 or HC1.")
        if self.first_order and self.engine == "numpy":
            raise InputError("Gradient descent, optax and mini-batches run on JAX, not on 'numpy'.")


_SWITCHES = [field.name for field in fields(Spec) if field.type is bool]


def non_negative(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not 0 <= number < np.inf:
        raise InputError(f"{name} must be one finite number, zero or more, not {value!r}.")
    return number


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, SupportsIndex) or not least <= int(value) < 2**31:
        raise InputError(f"{name} must be a whole number from {least} to 2³¹, not {value!r}.")
    return int(value)
