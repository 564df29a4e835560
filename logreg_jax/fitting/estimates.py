"""What a fit found, in the solver's coordinates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.core.layout import History
from logreg_jax.rows import Rows
from logreg_jax.solvers.minimise import Minimum
from logreg_jax.solvers.objective import Objective
from logreg_jax.status import Outcome


class Separation(NamedTuple):
    separated: np.ndarray  # of bool, shaped like the margins
    direction: np.ndarray  # (P,): raises each separated margin by at least 1, and no other
    unbounded: Any = None  # (P, r): spans the directions along which the likelihood rises for ever


@dataclass(frozen=True)
class Estimate:
    theta: np.ndarray  # the finite part, in centred coordinates
    loss: float  # Σ w·loss, without any penalty
    status: Outcome
    steps: int
    rows: Rows  # with the separated margins at infinity
    free: np.ndarray  # what the finite part was fitted over
    aliased: np.ndarray
    root: np.ndarray | None = None  # rootᵀ·root is the inverse Hessian
    history: tuple[History, ...] = ()
    separation: Separation | None = None
    # (P, r): spans the directions that no row sees, if there are aliased columns.
    null_space: np.ndarray | None = None
    # The same estimate in a well-conditioned basis (P, P), if the columns' own loses digits.
    conditioned: "tuple[Estimate, np.ndarray] | None" = None

    @classmethod
    def of(cls, rows: Rows, objective: Objective, found: Minimum) -> "Estimate":
        theta, none = found.theta.astype(np.float64), np.zeros(len(found.theta), bool)
        loss = float(found.value - objective.penalty.value(theta))
        facts = found.status, found.steps, rows, objective.free, none
        return cls(theta, loss, *facts, history=found.history)
