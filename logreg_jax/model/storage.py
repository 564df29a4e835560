"""The model file: versioned JSON with all that prediction needs, and no rows."""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from logreg_jax.core.families import families
from logreg_jax.core.layout import History
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.table import Label
from logreg_jax.data.weights import WEIGHT_TYPES
from logreg_jax.errors import InputError
from logreg_jax.model.coefficients import square_root
from logreg_jax.model.dependences import Dependences
from logreg_jax.model.records import Measures, Method, Record
from logreg_jax.runtime.display import strict
from logreg_jax.runtime.output import PathArgument, atomically
from logreg_jax.runtime.schema import build
from logreg_jax.status import EXPLANATIONS

R = TypeVar("R", bound=Record)

FORMAT, VERSION = "logreg_jax model", 2
LIMITS = {"+inf": np.inf, "-inf": -np.inf, "undetermined": np.nan}


@dataclass(frozen=True, kw_only=True)
class Stored:
    """The file's keys. Python prints each float so that it reads back to the same bits."""

    format: str
    version: int
    family: str
    names: tuple[str, ...]
    classes: tuple[Label, ...]
    status: str
    threshold: float
    centre: np.ndarray
    theta: np.ndarray
    direction: np.ndarray | None
    aliased: tuple[int, ...]
    limits: dict[str, tuple[int, ...]]
    recipe: Recipe
    method: Method
    measures: Measures
    notes: tuple[str, ...]
    history: dict[str, tuple[float | None, ...]] | None
    covariance_root: np.ndarray | None = None
    centred_covariance: np.ndarray | None = None  # version 1 has this instead
    null_space: np.ndarray | None = None
    slack: np.ndarray | None = None


def document_of(model: Record) -> dict[str, Any]:
    if not np.isfinite([*model.theta, model.cost]).all():
        raise InputError("This fit diverged to values that are not finite, so it cannot be saved.")
    history = model.history
    document = {field.name: vars(model).get(field.name) for field in fields(Stored)} | {
        "format": FORMAT,
        "version": VERSION,
        "family": model.family.name,
        "aliased": np.flatnonzero(model.is_aliased),
        "limits": {
            name: np.flatnonzero(np.isclose(model.limits, limit, equal_nan=True))
            for name, limit in LIMITS.items()
        },
        "recipe": asdict(model.recipe),
        "method": asdict(model.method),
        "measures": model.measures(),
        "history": history and {"cost": history.cost, "gradient_norm": history.gradient_norm},
    }
    del document["centred_covariance"]
    if model.dependences is not None:
        document |= model.dependences._asdict()
    return strict(document)


def write(document: dict[str, Any], path: PathArgument) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    with atomically(path) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def parsed(path: PathArgument) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        problem = f"it is not JSON ({error})"
        raise InputError(f"{path} is damaged or not a model file: {problem}.") from error
    return document if isinstance(document, dict) else {}


def restore(kind: type[R], document: dict[str, Any], path: PathArgument) -> R:
    if document.get("format") != FORMAT:
        raise InputError(f"{path} is not a logreg_jax model. Write one with --out or Model.save.")
    if type(version := document.get("version")) is int and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this release's {VERSION}. "
            "Upgrade logreg_jax to read it."
        )
    try:
        stored = _version_1(document) if version == 1 else build(Stored, document, "")
        return _restored(kind, stored)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _version_1(document: dict[str, object]) -> Stored:
    """It named neither the family nor the kind of weights."""
    stored = build(Stored, document | {"family": "binary"}, "")
    if len(stored.theta) > len(stored.names) + 1:
        stored = replace(stored, family="multinomial")
    if "weights" in stored.recipe.roles and stored.measures.aic is not None:  # as whole ones were
        stored = replace(stored, method=replace(stored.method, weight_type="frequency"))
    return stored


def _restored(kind: type[R], stored: Stored) -> R:
    _check(stored.version in (1, VERSION), "the version is unknown")
    _check(stored.method.weight_type in (None, *WEIGHT_TYPES), "the kind of weights is unknown")
    _check(stored.status in EXPLANATIONS, "the status is unknown")
    _check(len(set(stored.classes)) == len(stored.classes) >= 2, "it needs two distinct classes")
    possible = families(len(stored.classes))
    _check(stored.family in possible, "the family is unknown, or does not suit the classes")
    _check(stored.limits.keys() == LIMITS.keys(), "a kind of limit is unknown or missing")
    size = (len(stored.names) + 1) * possible[stored.family].outputs
    _check_arrays(stored, size)
    _check_design(stored)
    values = vars(stored) | vars(stored.measures)
    values |= {
        "family": possible[stored.family],
        "is_aliased": np.isin(np.arange(size), stored.aliased),
        "limits": np.zeros(size),
        "history": _history(stored.history),
    }
    for name, some in stored.limits.items():
        values["limits"][list(some)] = LIMITS[name]
    if stored.centred_covariance is not None:
        values["covariance_root"] = square_root(stored.centred_covariance)
    if stored.null_space is not None and stored.slack is not None:
        values["dependences"] = Dependences(stored.null_space, stored.slack)
    return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values})


def _check_arrays(stored: Stored, size: int) -> None:
    _check((stored.null_space is None) == (stored.slack is None), "null_space and slack disagree")
    d, relations = len(stored.names), 0 if stored.slack is None else len(stored.slack)
    shapes = {"centre": (d,), "null_space": (d + 1, relations), "slack": (relations,)}
    shapes |= dict.fromkeys(["theta", "direction"], (size,))
    shapes |= dict.fromkeys(["covariance_root", "centred_covariance"], (size, size))
    for name, shape in shapes.items():
        if (values := vars(stored)[name]) is not None:
            sound = values.shape == shape and np.isfinite(values).all()
            _check(sound, f"{name} is not {shape} finite numbers")
    positions = [*stored.aliased, *(at for some in stored.limits.values() for at in some)]
    _check(all(0 <= at < size for at in positions), "a coefficient's position is out of range")


def _check_design(stored: Stored) -> None:
    design, response = stored.recipe.design, stored.recipe.response
    _check(response is None or response.columns, "the outcome names no column")
    if design is None:
        return
    _check(all(design.terms), "a term is empty")
    for part in design.parts:  # this parses the expression, which refuses all but arithmetic
        _check(part.expression.constants == len(part.constants), "a term's constants are missing")
        _check(np.isfinite(part.constants).all() and part.width > 0, "a term has no columns")
    same = design.width == len(stored.names) and design.names == stored.names
    _check(same, "the formula and the names disagree")


def _history(stored: dict[str, tuple[float | None, ...]] | None) -> History | None:
    if stored is None:
        return None
    _check(stored.keys() == {"cost", "gradient_norm"}, "the history is incomplete")
    cost, gradient_norm = (np.array(stored[key], float) for key in ("cost", "gradient_norm"))
    return History(cost, gradient_norm, None, None)


def _check(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(f"{problem}.")
