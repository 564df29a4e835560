"""A dataset on its row source with what is asked of it, and the objectives that this poses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Family
from logreg_jax.core.penalties import Penalty
from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.spec import Spec, non_negative
from logreg_jax.rows import Rows, opened
from logreg_jax.runtime import processes
from logreg_jax.runtime.engines import lazy
from logreg_jax.runtime.matrices import reject_non_finite
from logreg_jax.runtime.progress import watching
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.objective import Objective


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    rows: Rows
    spec: Spec
    settings: Settings

    @classmethod
    @contextmanager
    def open(
        cls, data: Any, y: Any, spec: Spec, *, centre: np.ndarray | None = None, fits: int = 1
    ) -> Iterator["Task"]:
        """For a job of so many `fits`. `data` and `y` are `fit`'s, or a `Dataset` and None."""
        epochs = spec.solver.epochs if isinstance(spec.solver, MiniBatch) else None
        with processes.together(), watching(spec.progress, epochs) as observe:
            dataset = data if isinstance(data, Dataset) else read_dataset(data, y, spec)
            if not dataset.intercept:  # a formula can remove it
                spec = replace(spec, intercept=False)
            if not spec.intercept:  # nothing could take up the shift
                centre = np.zeros(dataset.X.shape[1])
            settings = Settings(spec.solver, spec.tol, spec.max_steps, spec.history, observe)
            how = spec.precision, spec.engine, fits * dataset.family.outputs
            with opened(dataset.X, dataset.vectors, centre, *how) as rows:
                if dataset.table is not None and dataset.design is not None:
                    rows.rounding = dataset.design.roundings(dataset.table)
                yield cls(dataset, rows, spec, settings)

    def asking(self, **changes: Any) -> "Task":
        """The same rows under another penalty."""
        return replace(self, spec=replace(self.spec, **changes))

    def weighted(self, weights: np.ndarray) -> "Task":
        return replace(self, rows=self.rows.replace(weights=weights))

    @property
    def intercept(self) -> bool:
        return self.spec.intercept

    @property
    def family(self) -> Family:
        return self.dataset.family

    @property
    def size(self) -> int:
        return (self.rows.d + 1) * self.family.outputs

    def reject_non_finite(self) -> NoReturn:
        table, design = self.dataset.table, self.dataset.design
        if table is not None and design is not None:
            for part in design.parts:  # which names the row as the table counts it
                part.cells(table, unseen_as_reference=False)
        reject_non_finite(self.dataset.X, self.dataset.names)

    def deviations(self, rows: Rows) -> np.ndarray:
        """Each column's weighted standard deviation (divisor m), or 1 if it is constant."""
        first, second = (part.astype(np.float64) for part in rows.sum(sums.moments))
        if not np.isfinite(second).all():
            self.reject_non_finite()
        variance = second[1:] / first[0] - (first[1:] / first[0]) ** 2
        rounding = 8 * np.finfo(rows.dtype).eps * second[1:] / first[0]
        return np.sqrt(np.where(variance > rounding, variance, 1))

    @lazy
    def scales(self) -> np.ndarray | float:
        """The units in which the penalty sees each coefficient."""
        return self.deviations(self.rows) if self.spec.standardize else 1.0

    @lazy
    def factors(self) -> np.ndarray:
        """`penalty_factor` as (d,), from an array or a dict by column or term."""
        given, factors, design = self.spec.penalty_factor, np.ones(self.rows.d), self.dataset.design
        if isinstance(given, Mapping):
            places: dict[str, Any] = {name: j for j, name in enumerate(self.dataset.names)}
            places |= design.spans if design else {}
            for name, factor in given.items():
                if name not in places:
                    raise unknown("column in penalty_factor", name, places)
                factors[places[name]] = non_negative("A penalty factor", factor)
        elif given is not None:
            if np.shape(given) != factors.shape:
                raise InputError(
                    f"penalty_factor needs {len(factors)} values, one for each column."
                )
            factors[:] = [non_negative("A penalty factor", f) for f in np.asarray(given)]
        return factors

    def objective(self, l2: float = 0.0, l1: float = 0.0) -> Objective:
        layout, dtype = self.family.layout, self.rows.dtype

        def per_parameter(per_column: np.ndarray) -> np.ndarray:
            return layout.repeat(np.concatenate([[0], per_column], dtype=dtype))

        ridge = per_parameter(l2 * self.factors * self.scales**2)
        penalty = Penalty(ridge, per_parameter(l1 * self.factors * self.scales) if l1 else None)
        free = layout.grid(np.ones(self.size, bool))
        if layout.shape:  # without a penalty to place them, classes are measured against the first
            free[:, 0] = layout.grid(penalty.entries)[:, 0]
        free[0] &= self.intercept
        total = float(self.dataset.class_totals.sum())
        return Objective(self.family, self.rows.centre.astype(dtype), total, free.ravel(), penalty)

    def null_start(self) -> np.ndarray:
        """The best intercept with all coefficients zero; approximate if there is an offset."""
        theta, offset = np.zeros(self.size), self.dataset.offset
        if self.intercept:
            self.family.layout.grid(theta)[0] = self.family.null_logits(self.dataset.class_totals)
            if offset is not None and offset.ndim == 1:
                theta[0] -= processes.total(offset.sum()) / self.rows.n_total
        return theta

    def symmetric(self, theta: np.ndarray, objective: Objective) -> np.ndarray:
        """A penalised multinomial θ, with each freely shifting row summing to zero."""
        layout, penalty = objective.layout, objective.penalty
        if not (layout.shape and penalty.entries.any()):
            return theta
        table = layout.table(theta).copy()
        shifts = ~layout.table(penalty.entries)[:, 0] | penalty.is_smooth
        table[shifts] -= table[shifts].mean(axis=1, keepdims=True)
        table[0] -= (table[0] - self.rows.centre @ table[1:]).mean()
        return table.ravel()
