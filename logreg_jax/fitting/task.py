"""A dataset on its row source, and the objectives that can be posed on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Family
from logreg_jax.core.penalties import Penalty
from logreg_jax.data.dataset import Dataset
from logreg_jax.errors import InputError, unknown
from logreg_jax.rows import Rows, opened
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import reject_non_finite
from logreg_jax.solvers.objective import Objective


def non_negative(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not 0 <= number < np.inf:
        raise InputError(f"{name} must be one finite number, zero or more, not {value!r}.")
    return number


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= value < 2**31:
        raise InputError(f"{name} must be a whole number from {least} to 2³¹, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    rows: Rows
    intercept: bool

    @classmethod
    @contextmanager
    def open(
        cls,
        dataset: Dataset,
        intercept: bool,
        centre: np.ndarray | None = None,
        precision: str = "auto",
        engine: str = "auto",
        fits: float = 1,
    ) -> Iterator["Task"]:
        """`fits` is about how many single fits the job's work comes to."""
        if intercept not in (True, False):
            raise InputError(f"intercept must be True or False, not {intercept!r}.")
        if not intercept:  # nothing could take up the shift
            centre = np.zeros(dataset.X.shape[1])
        table, design = dataset.table, dataset.design
        logits = fits * (len(dataset.classes) if dataset.multinomial else 1)
        with opened(dataset.X, dataset.vectors, centre, precision, engine, logits) as rows:
            if table is not None and design is not None:
                rows.rounding = design.roundings(table)
            yield cls(dataset, rows, bool(intercept))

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

    def factors(self, penalty_factor: Any) -> np.ndarray:
        """`penalty_factor` as (d,), from an array or a dict by column or term."""
        factors, names = np.ones(self.rows.d), self.dataset.names
        if isinstance(penalty_factor, Mapping):
            design = self.dataset.design
            places: dict[str, Any] = {name: j for j, name in enumerate(names)}
            places |= design.spans if design else {}
            for name, factor in penalty_factor.items():
                if name not in places:
                    raise unknown("column in penalty_factor", name, places)
                factors[places[name]] = non_negative("A penalty factor", factor)
        elif penalty_factor is not None:
            if np.shape(penalty_factor) != factors.shape:
                raise InputError(
                    f"penalty_factor needs {len(factors)} values, one for each column."
                )
            factors[:] = [non_negative("A penalty factor", f) for f in np.asarray(penalty_factor)]
        return factors

    def objective(
        self, l2: float = 0.0, l1: float = 0.0, factors: Any = 1.0, scales: Any = 1.0
    ) -> Objective:
        """`scales` are the units in which the penalty sees each coefficient."""
        k, dtype = self.family.outputs, self.rows.dtype

        def per_parameter(per_column: Any) -> np.ndarray:
            table = np.zeros((self.rows.d + 1, k), dtype)
            table.T[:, 1:] = per_column
            return table.ravel()

        ridge = per_parameter(l2 * factors * scales**2)
        lasso = per_parameter(l1 * factors * scales) if l1 else None
        total, free = float(self.dataset.class_totals.sum()), np.ones(self.size, bool)
        objective = Objective(
            self.family, self.rows.centre.astype(dtype), total, free, Penalty(ridge, lasso)
        )
        if k > 1:  # without a penalty to place them, classes are measured against the first
            free[::k] = objective.penalty.entries[::k]
        free[:k] &= self.intercept
        return objective

    def null_start(self) -> np.ndarray:
        """The best intercept with all coefficients zero; approximate if there is an offset."""
        theta, k, offset = np.zeros(self.size), self.family.outputs, self.dataset.offset
        if self.intercept:
            theta[:k] = self.family.null_logits(self.dataset.class_totals)
            if offset is not None and k == 1:
                theta[0] -= processes.total(offset.sum()) / self.rows.n_total
        return theta

    def start_at(self, init: Any, objective: Objective) -> np.ndarray:
        """θ for `init`: a `Params`, a `Model`, or a pair of coefficients and intercept."""
        k, shape = self.family.outputs, self.family.layout.table(np.zeros(self.size)).shape
        try:
            coef, intercept = (init.coef, init.intercept) if hasattr(init, "coef") else init
            table = np.zeros(shape)
            table[1:], table[0] = np.asarray(coef, float).reshape(table[1:].shape), intercept
        except (TypeError, ValueError) as error:
            raise InputError(
                "init must be Params(coef, intercept) with coef of shape "
                f"{(shape[0] - 1, *shape[1:])}."
            ) from error
        if not np.isfinite(table).all():
            raise InputError("init has NaN or infinite values.")
        table[0] += self.rows.centre @ table[1:]
        if k > 1:
            table -= table[:, :1] * ~objective.free[::k, None]
            table = np.asarray(objective.gauged(table.ravel()), float)
        return table.ravel() * objective.free

    def symmetric(self, theta: np.ndarray, objective: Objective) -> np.ndarray:
        """A penalised multinomial θ, with each freely shifting row summing to zero."""
        penalised = objective.penalty.entries
        if self.family.outputs == 1 or not penalised.any():
            return theta
        table = self.family.layout.table(theta).copy()
        shifts = ~self.family.layout.table(penalised)[:, 0] | (objective.penalty.is_smooth)
        table[shifts] -= table[shifts].mean(axis=1, keepdims=True)
        table[0] -= (table[0] - self.rows.centre @ table[1:]).mean()
        return table.ravel()
