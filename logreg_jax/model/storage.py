"""The model file: versioned JSON with all that prediction needs, and no rows."""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.table import Label
from logreg_jax.data.weights import WEIGHT_TYPES
from logreg_jax.errors import InputError
from logreg_jax.model.coefficients import square_root
from logreg_jax.model.dependences import Dependences
from logreg_jax.model.fitted import Model
from logreg_jax.model.records import Measures, Method
from logreg_jax.runtime.display import strict
from logreg_jax.runtime.output import PathArgument, atomically
from logreg_jax.runtime.schema import build
from logreg_jax.status import EXPLANATIONS

FORMAT, VERSION = "logreg_jax model", 2
LIMITS = {"+inf": np.inf, "-inf": -np.inf, "undetermined": np.nan}


@dataclass(frozen=True)
class Stored:
    """The file's keys. Python prints each float so that it reads back to the same bits."""

    format: str
    version: int
    names: tuple[str, ...]
    classes: tuple[Label, ...]
    status: str
    threshold: float
    centre: tuple[float, ...]
    theta: tuple[float, ...]
    direction: tuple[float, ...] | None
    aliased: tuple[int, ...]
    limits: dict[str, tuple[int, ...]]
    recipe: Recipe
    method: Method
    measures: Measures
    notes: tuple[str, ...]
    history: dict[str, tuple[float | None, ...]] | None
    # Matrices are checked as arrays, which is far quicker.
    covariance_root: Any = None
    centred_covariance: Any = None  # version 1 has this instead
    null_space: Any = None
    slack: tuple[float, ...] | None = None


def save(model: Model, path: PathArgument) -> None:
    if not np.isfinite([*model.theta, model.measures.cost]).all():
        raise InputError("This fit diverged to values that are not finite, so it cannot be saved.")
    document = {field.name: getattr(model, field.name, None) for field in fields(Stored)}
    document |= {name: asdict(getattr(model, name)) for name in ("recipe", "method", "measures")}
    matches = {
        name: np.isclose(model.limits, limit, equal_nan=True) for name, limit in LIMITS.items()
    }
    history = model.history
    document |= {
        "format": FORMAT,
        "version": VERSION,
        "aliased": np.flatnonzero(model.is_aliased),
        "limits": {name: np.flatnonzero(match) for name, match in matches.items()},
        "history": history and {"cost": history.cost, "gradient_norm": history.gradient_norm},
    }
    del document["centred_covariance"]
    if model.dependences is not None:
        document |= model.dependences._asdict()
    lines = (f" {json.dumps(key)}: {json.dumps(strict(value))}" for key, value in document.items())
    with atomically(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def load(path: PathArgument) -> Model:
    """Read a model that `Model.save` wrote. It predicts bit for bit as the original did."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or not a model file: it is not JSON ({error})."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a logreg_jax model. Write one with --out or Model.save.")
    if type(version := document.get("version")) is int and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this release's {VERSION}. "
            "Upgrade logreg_jax to read it."
        )
    try:
        return _model(build(Stored, document, ""))
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _model(stored: Stored) -> Model:
    size, p = len(stored.theta), len(stored.names) + 1

    def array(name: str, *shape: int) -> Any:
        if (values := getattr(stored, name)) is None:
            return None
        values = np.array(values, float)
        _check(
            values.shape == shape and np.isfinite(values).all(),
            f"{name} is not {shape} finite numbers",
        )
        return values

    _check(stored.version in (1, VERSION), "the version is unknown")
    _check(stored.method.weight_type in (None, *WEIGHT_TYPES), "the kind of weights is unknown")
    _check(stored.status in EXPLANATIONS, "the status is unknown")
    _check(len(set(stored.classes)) == len(stored.classes) >= 2, "it needs two distinct classes")
    _check(
        size == p * len(stored.classes) or (size, len(stored.classes)) == (p, 2),
        "theta has the wrong length",
    )
    _check(stored.limits.keys() == LIMITS.keys(), "a kind of limit is unknown or missing")
    positions = [*stored.aliased, *(at for some in stored.limits.values() for at in some)]
    _check(all(0 <= at < size for at in positions), "a coefficient's position is out of range")
    _check_design(stored)
    limits = np.zeros(size)
    for name, some in stored.limits.items():
        limits[list(some)] = LIMITS[name]
    method, dependences = stored.method, None
    if stored.version == 1 and "weights" in stored.recipe.roles and stored.measures.aic is not None:
        method = replace(method, weight_type="frequency")  # as all whole weights were
    _check((stored.null_space is None) == (stored.slack is None), "null_space and slack disagree")
    if stored.slack is not None:
        count = len(stored.slack)
        dependences = Dependences(array("null_space", p, count), array("slack", count))
    covariance = array("centred_covariance", size, size)
    root = array("covariance_root", size, size) if covariance is None else square_root(covariance)
    return Model(
        names=stored.names,
        classes=stored.classes,
        status=stored.status,
        centre=array("centre", p - 1),
        theta=array("theta", size),
        covariance_root=root,
        is_aliased=np.isin(np.arange(size), stored.aliased),
        limits=limits,
        direction=array("direction", size),
        recipe=stored.recipe,
        method=method,
        measures=stored.measures,
        notes=stored.notes,
        threshold=stored.threshold,
        history=_history(stored.history),
        dependences=dependences,
    )


def _check_design(stored: Stored) -> None:
    design, response = stored.recipe.design, stored.recipe.response
    _check(response is None or response.columns, "the outcome names no column")
    if design is None:
        return
    _check(all(design.terms), "a term is empty")
    for part in design.parts:  # this parses the expression, which refuses all but arithmetic
        _check(part.expression.constants == len(part.constants), "a term's constants are missing")
        _check(np.isfinite(part.constants).all() and part.width > 0, "a term has no columns")
    _check(
        design.width == len(stored.names) and design.names == stored.names,
        "the formula and the names disagree",
    )


def _history(stored: dict[str, tuple[float | None, ...]] | None) -> History | None:
    if stored is None:
        return None
    _check(stored.keys() == {"cost", "gradient_norm"}, "the history is incomplete")
    return History(
        np.array(stored["cost"], float), np.array(stored["gradient_norm"], float), None, None
    )


def _check(condition: Any, problem: str) -> None:
    if not condition:
        raise InputError(f"{problem}.")
