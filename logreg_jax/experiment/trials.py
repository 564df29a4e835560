"""Run the points of a grid: together under `vmap` where they differ only in numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.data.dataset import read_dataset
from logreg_jax.errors import InputError
from logreg_jax.experiment.config import Config, MeasureConfig, ModelConfig, Point, SolverConfig
from logreg_jax.experiment.jobs import Findings
from logreg_jax.experiment.margins import angles, widest_direction
from logreg_jax.experiment.samples import Sample
from logreg_jax.experiment.seeds import without_seeds
from logreg_jax.fitting.solve import solve
from logreg_jax.model.coefficients import INTERCEPT
from logreg_jax.runtime import processes
from logreg_jax.runtime.machine import choose_machine, running
from logreg_jax.runtime.matrices import is_sparse

MOST_ENTRIES_AT_ONCE = 1 << 27
MOST_COEFFICIENT_COLUMNS = 30


@dataclass(frozen=True)
class Trial:
    point: Point
    sample: Sample
    status: str
    steps: int
    coef: np.ndarray
    intercept: Any
    history: History | None = None
    findings: Findings | None = None  # of a point that ran alone
    angles: np.ndarray | None = None  # to the maximum margin, along the history

    @property
    def cost(self) -> float | None:
        if self.findings is not None:
            return self.findings.model.cost
        return None if self.history is None else float(self.history.cost[-1])

    def named(self, intercept: Any, coef: np.ndarray) -> dict[str, Any]:
        """A table's columns of coefficients, if there are few enough."""
        dataset = self.sample.dataset
        if dataset.multinomial or len(dataset.names) > MOST_COEFFICIENT_COLUMNS:
            return {}
        pairs = zip((INTERCEPT, *dataset.names), (intercept, *coef.T), strict=True)
        return {f"coef.{name}": np.asarray(values).tolist() for name, values in pairs}

    @property
    def recorded_steps(self) -> np.ndarray:
        """The step of each entry in the history. Mini-batches make one entry in each epoch."""
        assert self.history is not None
        steps = self.history.step
        return np.arange(len(self.history.cost)) if steps is None else steps


def _can_vmap(config: Config, sample: Sample) -> bool:
    """Whether `solve` covers the point."""
    model, X = config.model, sample.dataset.X
    free = {name: vars(model)[name] for name in ("loss", "l2", "intercept", "threshold")}
    if replace(model, standardize=model.standardize or None) != ModelConfig(**free):
        return False
    if config.solver.batch_size or config.distributed or config.data.cluster:
        return False
    return config.solver.engine != "numpy" and not is_sparse(X) and X.size <= MOST_ENTRIES_AT_ONCE


def _structure(config: Config, sample: Sample) -> object:
    """What points must share to run as one `vmap`."""
    solver = replace(config.solver, step_size=config.solver.step_size and 1.0, tol=0.0)
    dataset = sample.dataset
    shapes = dataset.X.shape, dataset.offset is None, dataset.intercept
    return repr(solver), config.model.loss, shapes


def run_trials(points: list[Point], samples: list[Sample]) -> list[Trial]:
    followed = {s for p, s in zip(points, samples, strict=True) if p.config.measure.margin}
    directions = {sample: widest_direction(sample) for sample in followed}
    groups: dict[object, list[int]] = {}
    for index, (point, sample) in enumerate(zip(points, samples, strict=True)):
        key = _structure(point.config, sample) if _can_vmap(point.config, sample) else index
        groups.setdefault(key, []).append(index)
    trials: dict[int, Trial] = {}
    for key, members in groups.items():
        config, sample = points[members[0]].config, samples[members[0]]
        if isinstance(key, int) or (len(members) == 1 and config.model.loss == "logistic"):
            trials[members[0]] = _alone(points[members[0]], sample)
            continue
        recorded = (config.solver.max_steps or 10_000) * (sample.dataset.X.shape[1] + 3)
        size = max(MOST_ENTRIES_AT_ONCE // (sample.dataset.X.size + recorded), 1)
        for some in (members[first : first + size] for first in range(0, len(members), size)):
            found = _together([points[i] for i in some], [samples[i] for i in some])
            trials |= zip(some, found, strict=True)
    # Only `fit` can name the coefficients that have no unique finite estimate.
    for index, trial in trials.items():
        irregular = trial.status in ("separated", "possibly_separated", "aliased")
        if irregular and not trial.findings and trial.point.config.model.loss == "logistic":
            trials[index] = _alone(trial.point, trial.sample)
        if trial.point.config.measure.margin and (history := trials[index].history):
            trials[index] = replace(trials[index], angles=angles(history, directions[trial.sample]))
    return [trials[index] for index in range(len(points))]


def least_costs(trials: list[Trial]) -> list[float] | None:
    """Each trial's cost at the exact optimum, if they race on one smooth objective per seed."""
    configs, changes = [t.point.config for t in trials], [t.point.changes for t in trials]
    posing = "data", "split", "model"
    objectives = [
        {key: value for key, value in without_seeds(some).items() if key.startswith(posing)}
        for some in changes
    ]
    shared = all(objective == objectives[0] for objective in objectives)
    raced = any(c.solver.name != "auto" or c.solver.batch_size for c in configs)
    if not (shared and raced) or configs[0].model.loss == "hinge":
        return None
    model = replace(configs[0].model, check=False, covariance="auto")
    solver, least = SolverConfig(tol=1e-7), {}
    for sample, config in {trial.sample: trial.point.config for trial in trials}.items():
        config = replace(config, model=model, solver=solver, measure=MeasureConfig())
        (exact,) = run_trials([Point.of({}, config)], [sample])
        if exact.status != "converged" or exact.cost is None:
            return None
        least[sample] = exact.cost
    return [least[trial.sample] for trial in trials]


def _together(points: list[Point], samples: list[Sample]) -> Iterator[Trial]:
    first, specs = points[0].config, [point.job.spec for point in points]
    shared = all(sample is samples[0] for sample in samples)

    def one(rows: Any, l2: Any, tol: Any, solver: Any) -> Any:
        X, y, weights, offset = rows
        return solve(
            X,
            y,
            l2=l2,
            weights=weights,
            offset=offset,
            loss=first.model.loss,
            solver=solver or first.solver.name,
            tol=tol,
            max_steps=first.solver.max_steps,
            history=True,
            intercept=samples[0].dataset.intercept,
        )

    with running(choose_machine("jax", 0, 0), first.solver.precision, 0) as dtype:

        def stacked(trees: list[Any]) -> Any:
            return jax.tree.map(lambda *leaves: np.array(leaves, dtype), *trees)

        kept = samples[:1] if shared else samples
        rows = stacked(
            [(s.dataset.X, s.dataset.y, s.weights * ~s.held_out, s.dataset.offset) for s in kept]
        )
        rows = jax.tree.map(lambda stack: stack[0], rows) if shared else rows
        numbers = stacked([(s.l2, s.tol, s.solver if s.first_order else None) for s in specs])
        found = jax.device_get(jax.vmap(one, (None if shared else 0, 0, 0, 0))(rows, *numbers))
    for i, (point, sample) in enumerate(zip(points, samples, strict=True)):
        steps, (coef, intercept) = int(found.steps[i]), found.params
        history = History(*(part[i, : steps + 1] for part in found.history[:4]))
        yield Trial(point, sample, str(found.status[i]), steps, coef[i], intercept[i], history)


def _alone(point: Point, sample: Sample) -> Trial:
    loss, patience = point.config.model.loss, point.config.solver.patience
    if loss != "logistic":
        raise InputError(
            f"The loss {loss!r} takes l2 as its only model option, and runs on JAX, on dense data "
            "that fits in memory."
        )
    # The zeros of a split must not change the kind of weights.
    spec = replace(point.job.spec, weight_type=sample.dataset.weight_type)
    if patience is not None:
        if not sample.held_out.any():
            raise InputError("solver.patience needs validation rows: set split.validation.")
        watching = replace(spec.solver, validation=sample.only(sample.held_out), patience=patience)
        spec = replace(spec, solver=watching)
    with processes.together():
        rows = read_dataset(sample.only(~sample.held_out), None, spec)
    findings = replace(point.job, spec=spec).run(rows, sample.data, sample.y)
    model = findings.model
    outcome = model.status, model.method.steps, model.coef, model.intercept, model.history
    return Trial(point, sample, *outcome, findings)
