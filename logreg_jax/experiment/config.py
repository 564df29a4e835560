"""The typed config, and its expansion into the points of a grid."""

import math
import tomllib
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from logreg_jax.data.table import Label, ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.experiment.jobs import Job
from logreg_jax.runtime.output import PathArgument
from logreg_jax.runtime.schema import build
from logreg_jax.solvers.choice import by_name, minibatch_by_name

MOST_POINTS = 10_000
MOST_SIMULATED_ENTRIES = 2 * 10**9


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
    margin: float | None = None  # makes the classes separable, this far from the true boundary
    names: tuple[str, ...] | None = None
    dtype: str = "float64"
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.coef is None) == (self.columns is None):
            raise InputError("A simulation needs either coef or columns.")
        if min(self.rows, self.width) < 1:
            raise InputError("A simulation needs at least one row and one column.")
        if self.rows * self.width > MOST_SIMULATED_ENTRIES:
            raise InputError(f"A simulation may have at most {MOST_SIMULATED_ENTRIES:,} entries.")
        if self.names is not None and not len(self.names) == len(set(self.names)) == self.width:
            raise InputError("A simulation needs one name for each column.")
        if not (0 <= self.correlation < 1 and self.sd > 0 and self.seed >= 0):
            raise InputError("A simulation needs 0 ≤ correlation < 1, sd > 0 and seed ≥ 0.")
        if self.margin is not None and not (0 <= self.margin < math.inf and any(self.coef or [1])):
            raise InputError("A simulation's margin must be zero or more, and its coef not all 0.")
        if self.dtype not in ("float64", "float32"):
            raise InputError("A simulation's dtype is float64 or float32.")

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
        if (self.file is None) == (self.simulation is None):
            raise InputError("[data] needs either file or simulation.")
        named = self.formula, self.positive, self.weights, self.offset, self.trials, self.cluster
        if self.simulation and any(name is not None for name in named):
            raise InputError("A simulation takes no formula or column names.")


@dataclass(frozen=True)
class SplitConfig:
    validation: float = 0.0  # the share of each class that is held out
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.validation < 1 and self.seed >= 0):
            raise InputError("[split] needs 0 ≤ validation < 1 and seed ≥ 0.")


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
        if self.task in ("path", "cv") and (self.l1 or self.l2):
            raise InputError("A path or cv makes its own penalties, from l1_ratio and count.")


@dataclass(frozen=True)
class SolverConfig:
    name: str = "auto"
    step_size: float | None = None
    options: dict[str, Any] = field(default_factory=dict)  # keywords of the optax optimiser
    schedule: str = "constant"
    warmup_steps: int = 0
    max_steps: int | None = None
    tol: float = 1e-4
    precision: str = "auto"
    engine: str = "auto"
    batch_size: int | None = None
    epochs: int = 10
    patience: int | None = None  # stop early on the validation rows
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.max_steps or 0) > 10**7:
            raise InputError("solver.max_steps may be at most 10⁷.")
        if not self.batch_size and self.patience is not None:
            raise InputError("solver.patience needs batch_size.")
        if not self.batch_size and self.schedule != "constant" and self.max_steps is None:
            raise InputError("solver.schedule needs max_steps or batch_size, to know when it ends.")

    def build(self) -> object:
        optimiser = self.name, self.step_size, self.schedule, self.warmup_steps, self.options
        if self.batch_size is None:
            return by_name(*optimiser, self.max_steps or 0)
        return minibatch_by_name(
            *optimiser, batch_size=self.batch_size, epochs=self.epochs, seed=self.seed
        )


@dataclass(frozen=True)
class MeasureConfig:
    target_cost: float | None = None  # count the steps to it
    margin: bool = False  # follow the angle to the direction of maximum margin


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
    measure: MeasureConfig = field(default_factory=MeasureConfig)
    distributed: Distributed | None = None

    def __post_init__(self) -> None:
        if self.measure.margin and self.distributed:
            raise InputError("measure.margin needs all the rows in one process.")


class Point(NamedTuple):
    changes: dict[str, Any]  # by dotted key
    config: Config
    job: Job

    @classmethod
    def of(cls, changes: dict[str, Any], config: Config) -> "Point":
        keys = vars(config.data) | vars(config.solver) | vars(config.model)
        job = Job.of(keys | {"solver": config.solver.build(), "history": True})
        return cls(changes, config, job)

    @property
    def label(self) -> str:
        return label_of(self.changes)


def label_of(changes: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in changes.items()) or "fit"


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
            if not (isinstance(values, list) and values):
                raise InputError(f"grid.{key} must be a list of values.")
        if (count := len(variants) * math.prod(map(len, grid.values()))) > MOST_POINTS:
            raise InputError(f"The grid has {count:,} points, over the limit of {MOST_POINTS:,}.")
        combinations = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        changes = [_dotted(variant) | values for variant in variants for values in combinations]
        return [Point.of(some, build(Config, _changed(document, some), "")) for some in changes]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= _dotted(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _changed(table: Any, changes: dict[str, Any]) -> Any:
    for key, value in changes.items():
        first, _, rest = key.partition(".")
        if not isinstance(table, dict) or first in ("grid", "variants"):
            raise InputError(f"{key!r} is not a setting that can vary.")
        table = table | {first: _changed(table.get(first, {}), {rest: value}) if rest else value}
    return table
