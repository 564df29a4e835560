"""Run the points of a grid: together under `vmap` where they differ only in numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.errors import InputError
from logreg_jax.experiment.config import Config, ModelConfig, Point, SolverConfig
from logreg_jax.experiment.samples import Sample
from logreg_jax.fitting.fit import fit
from logreg_jax.model.fitted import Model
from logreg_jax.resampling.bootstrapping import bootstrap
from logreg_jax.resampling.paths import path
from logreg_jax.resampling.validation import cross_validate
from logreg_jax.runtime.machine import choose_machine, running
from logreg_jax.runtime.matrices import is_sparse
from logreg_jax.solvers.choice import by_name, minibatch_by_name
from logreg_jax.solvers.traced.solve import solve
from logreg_jax.stats.assumptions import check_assumptions

MOST_ENTRIES_AT_ONCE = 1 << 27


@dataclass(frozen=True)
class Trial:
    point: Point
    sample: Sample
    status: str
    steps: int
    coef: np.ndarray
    intercept: Any
    history: History | None = None
    model: Model | None = None
    # Further results by name, each with `summary` and `to_dict`.
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def cost(self) -> float | None:
        if self.model is not None:
            return self.model.cost
        return None if self.history is None else float(self.history.cost[-1])

    @property
    def recorded_steps(self) -> np.ndarray:
        """The step of each entry in the history. Mini-batches make one entry in each epoch."""
        assert self.history is not None
        size, sample = self.point.config.solver.batch_size, self.sample
        entries = np.arange(len(self.history.cost))
        if size is None:
            return entries
        per_epoch = -(-np.count_nonzero(sample.weights * ~sample.held_out) // size)
        return np.minimum(entries * per_epoch, self.steps)


def _can_vmap(config: Config, sample: Sample) -> bool:
    """Whether `solve` covers the point."""
    plain = ModelConfig(
        loss=config.model.loss,
        l2=config.model.l2,
        intercept=config.model.intercept,
        standardize=False if config.model.standardize is False else None,
        threshold=config.model.threshold,
    )
    X = sample.dataset.X
    simple = (
        config.model == plain and config.solver.batch_size is None and config.distributed is None
    )
    return (
        simple
        and not is_sparse(X)
        and X.size <= MOST_ENTRIES_AT_ONCE
        and config.data.cluster is None
    )


def _structure(config: Config, sample: Sample) -> Any:
    """What points must share to run as one `vmap`."""
    solver = replace(config.solver, step_size=config.solver.step_size and 1.0, tol=0.0)
    dataset = sample.dataset
    shapes = dataset.X.shape, dataset.offset is None, dataset.intercept
    return solver, config.model.loss, config.model.intercept, shapes


def run_trials(points: list[Point], samples: list[Sample]) -> list[Trial]:
    groups: dict[Any, list[int]] = {}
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
            trials |= zip(
                some, _together([points[i] for i in some], [samples[i] for i in some]), strict=True
            )
    # Only `fit` can name the coefficients that have no unique finite estimate.
    for index, trial in trials.items():
        irregular = trial.status in ("separated", "possibly_separated", "aliased")
        if irregular and trial.model is None and trial.point.config.model.loss == "logistic":
            trials[index] = _alone(trial.point, trial.sample)
    return [trials[index] for index in range(len(points))]


def least_cost(trials: list[Trial]) -> float | None:
    """The cost at the exact optimum, if the trials race other solvers on one smooth objective."""
    configs, sample = [trial.point.config for trial in trials], trials[0].sample
    shared = len({(repr(c.data), c.split, repr(c.model)) for c in configs}) == 1
    raced = any(c.solver.name != "auto" or c.solver.batch_size for c in configs)
    if not (shared and raced) or configs[0].model.loss == "hinge":
        return None
    model = replace(configs[0].model, check=False, covariance="auto")
    exact = Point({}, replace(configs[0], model=model, solver=SolverConfig(tol=1e-7)))
    (trial,) = run_trials([exact], [sample])
    return trial.cost if trial.status == "converged" else None


def _together(points: list[Point], samples: list[Sample]) -> Iterator[Trial]:
    first, configs = points[0].config, [point.config for point in points]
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
            intercept=first.model.intercept and samples[0].dataset.intercept,
        )

    with running(choose_machine("jax", 0, 0), first.solver.precision, 0) as dtype:

        def stacked(trees: list[Any]) -> Any:
            return jax.tree.map(lambda *leaves: np.array(leaves, dtype), *trees)

        rows = stacked(
            [
                (s.dataset.X, s.dataset.y, s.weights * ~s.held_out, s.dataset.offset)
                for s in samples[: 1 if shared else None]
            ]
        )
        rows = jax.tree.map(lambda stack: stack[0], rows) if shared else rows
        solvers = [by_name(config.solver.name, config.solver.step_size) for config in configs]
        numbers = stacked(
            [
                (c.model.l2, c.solver.tol, None if isinstance(s, str) else s)
                for c, s in zip(configs, solvers, strict=True)
            ]
        )
        found = jax.device_get(jax.vmap(one, (None if shared else 0, 0, 0, 0))(rows, *numbers))
    for i, (point, sample) in enumerate(zip(points, samples, strict=True)):
        steps, params = int(found.steps[i]), found.params
        history = History(*(part[i, : steps + 1] for part in found.history))
        yield Trial(
            point, sample, str(found.status[i]), steps, params.coef[i], params.intercept[i], history
        )


def _alone(point: Point, sample: Sample) -> Trial:
    model, solver = point.config.model, point.config.solver
    if model.loss != "logistic":
        raise InputError(
            f"The loss {model.loss!r} takes l2 as its only model option, and dense data that "
            "fits in memory."
        )
    rows = sample.weighted_for(~sample.held_out)
    names = "intercept", "multinomial", "class_weight", "penalty_factor"
    keywords = rows | {name: getattr(model, name) for name in names}
    keywords |= {
        "positive": point.config.data.positive,
        "tol": solver.tol,
        "max_steps": solver.max_steps,
        "precision": solver.precision,
    }
    if sample.dataset.weight_type is not None:  # the zeros of a split must not change the kind
        keywords["weight_type"] = sample.dataset.weight_type
    if model.standardize is not None:
        keywords["standardize"] = model.standardize
    penalty: dict[str, Any] = {"l1": model.l1, "l2": model.l2}
    extras = {}
    if model.task != "fit":
        if solver.name != "auto" or solver.batch_size or model.firth:
            raise InputError(f"The task {model.task!r} runs the default solver, without firth.")
        extras[model.task], penalty = _resample(model, sample, keywords)
    fitted = fit(
        sample.data,
        sample.y,
        solver=_solver(point.config, sample),
        firth=model.firth,
        covariance=model.covariance,
        history=True,
        **keywords | penalty,
    )
    if model.check:
        extras["assumptions"] = check_assumptions(fitted, sample.data, sample.y, **rows)
    fitted = fitted.with_threshold(model.threshold)
    outcome = fitted.status, fitted.method.steps, fitted.coef, fitted.intercept, fitted.history
    return Trial(point, sample, *outcome, fitted, extras)


def _resample(
    model: ModelConfig, sample: Sample, keywords: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The task's result, and the penalty of the fit that goes with it."""
    if model.task == "bootstrap":
        penalty = {"l1": model.l1, "l2": model.l2}
        return bootstrap(
            sample.data,
            sample.y,
            replicates=model.replicates,
            seed=model.seed,
            **penalty,
            **keywords,
        ), penalty
    keywords = keywords | {"l1_ratio": model.l1_ratio, "count": model.count}
    groups = keywords.pop("cluster", None)
    if model.task == "path":
        fits = path(sample.data, sample.y, **keywords)
        return fits, {"l1": fits.l1[-1], "l2": fits.l2[-1], "standardize": fits.standardize}
    scores = cross_validate(
        sample.data, sample.y, folds=model.folds, groups=groups, seed=model.seed, **keywords
    )
    chosen = scores.model.method
    return scores, {"l1": chosen.l1, "l2": chosen.l2, "standardize": chosen.standardize}


def _solver(config: Config, sample: Sample) -> Any:
    solver = config.solver
    if solver.batch_size is None:
        return by_name(solver.name, solver.step_size)
    options: dict[str, Any] = {
        "batch_size": solver.batch_size,
        "epochs": solver.epochs,
        "seed": solver.seed,
    }
    if solver.patience is not None:
        if not sample.held_out.any():
            raise InputError("solver.patience needs validation rows: set split.validation.")
        weights = sample.weighted_for(sample.held_out)["weights"]
        labels = None if isinstance(sample.y, str) else sample.y
        options |= {"validation": (sample.data, labels, weights), "patience": solver.patience}
    return minibatch_by_name(solver.name, solver.step_size, solver.schedule, **options)
