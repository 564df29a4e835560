"""The typed config, and its expansion into the points of a grid."""

import math
import tomllib
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.runtime.output import PathArgument
from logreg_jax.runtime.schema import build

MOST_POINTS = 10_000
MOST_SIMULATED_ENTRIES = 2 * 10**9
TASKS = ("fit", "path", "cv", "bootstrap")


@dataclass(frozen=True)
class Simulation:
    """Normal columns with one common correlation, and labels drawn from known coefficients."""

    rows: int
    coef: tuple[float, ...] | None = None
    columns: int | None = None  # for coefficients drawn from the seed
    intercept: float = 0.0
    mean: float = 0.0
    sd: float = 1.0
    correlation: float = 0.0
    names: tuple[str, ...] | None = None
    dtype: str = "float64"
    seed: int = 0

    def __post_init__(self) -> None:
        _require(
            (self.coef is None) != (self.columns is None),
            "A simulation needs either coef or columns.",
        )
        _require(
            min(self.rows, self.width) > 0, "A simulation needs at least one row and one column."
        )
        _require(
            self.rows * self.width <= MOST_SIMULATED_ENTRIES,
            f"A simulation may have at most {MOST_SIMULATED_ENTRIES:,} entries.",
        )
        _require(
            len(set(self.names or range(self.width))) == self.width,
            "A simulation needs one name for each column.",
        )
        _require(
            0 <= self.correlation < 1 and self.sd > 0 and self.seed >= 0,
            "A simulation needs 0 ≤ correlation < 1, sd > 0 and seed ≥ 0.",
        )
        _require(
            self.dtype in ("float64", "float32"), "A simulation's dtype is float64 or float32."
        )

    @property
    def width(self) -> int:
        return len(self.coef) if self.coef is not None else self.columns or 0


@dataclass(frozen=True)
class DataConfig:
    file: str | None = None  # relative to the config; "{process}" stands for the process's number
    simulation: Simulation | None = None
    formula: str | None = None
    positive: Label | None = None
    weights: str | None = None
    weight_type: str | None = None
    offset: str | None = None
    trials: str | None = None
    cluster: str | None = None
    options: ReadOptions | None = None

    def __post_init__(self) -> None:
        _require(
            (self.file is None) != (self.simulation is None),
            "[data] needs either file or simulation.",
        )
        _require(self.file is None or self.formula, "data.formula must name the outcome.")
        named = self.formula, self.positive, self.weights, self.offset, self.trials, self.cluster
        _require(
            self.file or named == (None,) * 6, "A simulation takes no formula or column names."
        )


@dataclass(frozen=True)
class SplitConfig:
    validation: float = 0.0  # the share of each class that is held out
    seed: int = 0

    def __post_init__(self) -> None:
        _require(
            0 <= self.validation < 1 and self.seed >= 0,
            "[split] needs 0 ≤ validation < 1 and seed ≥ 0.",
        )


@dataclass(frozen=True)
class ModelConfig:
    task: str = "fit"
    loss: str = "logistic"
    l2: float = 0.0
    l1: float = 0.0
    intercept: bool = True
    multinomial: bool = False
    standardize: bool | None = None  # None leaves it to the task's function
    firth: bool = False
    class_weight: str | None = None
    penalty_factor: dict[str, float] | None = None
    covariance: str = "auto"
    check: bool = False
    threshold: float = 0.5
    # For the tasks other than "fit".
    l1_ratio: float = 1.0
    count: int = 50
    folds: int | str = 5
    replicates: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise unknown("model.task", self.task, TASKS)
        _require(
            min(self.l1, self.l2) >= 0 and math.isfinite(self.l1 + self.l2),
            "model.l1 and model.l2 must be zero or more.",
        )
        _require(
            self.task not in ("path", "cv") or not (self.l1 or self.l2),
            "A path or cv makes its own penalties, from model.l1_ratio and model.count.",
        )
        _require(0 < self.threshold < 1, "model.threshold must lie between 0 and 1.")


@dataclass(frozen=True)
class SolverConfig:
    name: str = "auto"
    step_size: float | None = None
    max_steps: int | None = None
    tol: float = 1e-4
    precision: str = "auto"
    batch_size: int | None = None
    epochs: int = 10
    schedule: str = "constant"
    patience: int | None = None  # stop early on the validation rows
    seed: int = 0

    def __post_init__(self) -> None:
        _require(
            0 <= (self.max_steps or 0) <= 10**7 and self.tol >= 0,
            "[solver] needs 0 ≤ max_steps ≤ 10⁷ and tol ≥ 0.",
        )
        _require(
            self.batch_size or (self.schedule, self.patience) == ("constant", None),
            "solver.schedule and solver.patience are for mini-batches, so they need batch_size.",
        )


@dataclass(frozen=True)
class Distributed:
    coordinator: str
    processes: int


@dataclass(frozen=True)
class Config:
    data: DataConfig
    title: str = ""
    split: SplitConfig = field(default_factory=SplitConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    solver: SolverConfig = field(default_factory=SolverConfig)
    distributed: Distributed | None = None


class Point(NamedTuple):
    changes: dict[str, Any]  # by dotted key
    config: Config

    @property
    def label(self) -> str:
        return (
            ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in self.changes.items())
            or "fit"
        )


def read_points(path: PathArgument) -> list[Point]:
    """Every one of `[[variants]]` at every combination of the values in `[grid]`."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        for key in document.keys() - (known := {*Config.__annotations__, "variants", "grid"}):
            raise unknown("key", key, sorted(known))
        variants, grid = document.pop("variants", []), document.pop("grid", {})
        variants = build(tuple[dict[str, Any], ...], variants or [{}], "variants")
        grid = _dotted(build(dict[str, Any], grid, "grid"))
        for key, values in grid.items():
            _require(isinstance(values, list) and values, f"grid.{key} must be a list of values.")
        count = len(variants) * math.prod(map(len, grid.values()))
        _require(
            count <= MOST_POINTS,
            f"The grid has {count:,} points, over the limit of {MOST_POINTS:,}.",
        )
        combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        changes = [
            _dotted(variant) | combination for variant in variants for combination in combinations
        ]
        return [Point(some, build(Config, _changed(document, some), "")) for some in changes]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _changed(table: Any, changes: dict[str, Any]) -> Any:
    for key, value in changes.items():
        first, _, rest = key.partition(".")
        _require(
            isinstance(table, dict) and first not in ("grid", "variants"),
            f"{key!r} is not a setting that can vary.",
        )
        table = table | {first: _changed(table.get(first, {}), {rest: value}) if rest else value}
    return table


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise InputError(message)
