"""Maximum likelihood, whether or not a unique finite maximum exists."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from logreg_jax.core import sums
from logreg_jax.fitting import separation
from logreg_jax.fitting.aliasing import rank
from logreg_jax.fitting.conditioning import examine, rebased
from logreg_jax.fitting.inspection import Inspection, inspect, inspect_without_matrix
from logreg_jax.fitting.separation import Separation, TooLarge
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes
from logreg_jax.solvers.minimise import MOST_MATRIX_PARAMETERS, Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.proof import MOST_TIGHTENINGS, TIGHTENING
from logreg_jax.status import Outcome

# Regular large problems converge within this; separated ones would crawl on for dozens of steps.
STEPS_BETWEEN_LOOKS = 9
MOST_POLISHES = 5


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
    separation: Separation | None = None
    # (P, r): spans the directions along which the likelihood rises for ever.
    unbounded: np.ndarray | None = None
    # (P, r): spans the directions that no row sees, if there are aliased columns.
    null_space: np.ndarray | None = None
    # The same estimate in a well-conditioned basis (P, P), if the columns' own loses digits.
    conditioned: "tuple[Estimate, np.ndarray] | None" = None


def maximum_likelihood(
    rows: Rows,
    objective: Objective,
    start: np.ndarray,
    settings: Settings,
    *,
    warm: bool = False,
    need_covariance: bool = True,
) -> Estimate:
    """Solve, then look at the answer. Regular data costs one Hessian more; only data that fails
    that look is searched for aliased columns and separated rows, and then solved again."""
    if len(start) > MOST_MATRIX_PARAMETERS or not (need_covariance or len(start) <= 256):
        estimate = _without_matrix(rows, objective, start, settings, warm)
        regular = estimate.status == Outcome.CONVERGED and not estimate.aliased.any()
        if len(start) > MOST_MATRIX_PARAMETERS or regular:
            return estimate
    search = _Search(rows, objective, start, settings, examined=False)
    if rows.n_total >= objective.free.sum() // objective.family.outputs:
        with suppress(_Doubtful):
            return search.run(warm)

    def again(
        sound: Rows, identified: Objective, start: np.ndarray, settings: Settings
    ) -> Estimate:
        if sound is rows and (identified.free == objective.free).all():
            search.examined = True
            return search.run(warm=True)
        if settings.history is not None:
            settings.history.clear()
        return _Search(sound, identified, start, settings, examined=True).run(warm=False)

    return on_sound_columns(rows, objective, start, settings, again)


def on_sound_columns(
    rows: Rows,
    objective: Objective,
    start: np.ndarray,
    settings: Settings,
    fit: Callable[[Rows, Objective, np.ndarray, Settings], Estimate],
) -> Estimate:
    """`fit` without the aliased columns, in a basis that keeps the others apart."""
    k = objective.family.outputs
    columns = examine(rows, objective.free.reshape(-1, k).any(axis=1))
    aliased = objective.free & ~np.repeat(columns.independent, k)
    objective, start = (
        replace(objective, free=objective.free & ~aliased),
        np.where(aliased, 0, start),
    )
    if columns.replaced.any():
        basis = np.where(columns.replaced, columns.basis, np.eye(rows.d + 1))
        wide = np.kron(basis, np.eye(k))
        new = rebased(rows, basis), replace(objective, centre=0 * objective.centre)
        # The columns' own start may lie far out in the new basis.
        inner = fit(*new, np.where(np.repeat(columns.replaced, k), 0, start), settings)
        result = _in_own_basis(inner, wide, rows)
        for at, entry in enumerate(history := settings.history or []):
            params = objective.params(wide @ np.r_[np.ravel(entry.intercept), entry.coef.ravel()])
            history[at] = entry._replace(coef=params.coef, intercept=params.intercept)
    else:
        result = fit(rows, objective, start, settings)
    if not aliased.any():
        return result
    return replace(
        result, aliased=aliased, null_space=np.kron(columns.basis, np.eye(k))[:, aliased]
    )


def _in_own_basis(inner: Estimate, basis: np.ndarray, rows: Rows) -> Estimate:
    found, unbounded = inner.separation, inner.unbounded
    return replace(
        inner,
        theta=basis @ inner.theta,
        rows=rows.replace(offset=inner.rows.data.offset),
        root=None if inner.root is None else inner.root @ basis.T,
        separation=found and found._replace(direction=basis @ found.direction),
        unbounded=None if unbounded is None else basis @ unbounded,
        conditioned=(inner, basis),
    )


class _Doubtful(Exception):
    """Some columns may be aliased, or too alike for a Gram matrix."""


class _Search:
    def __init__(
        self,
        rows: Rows,
        objective: Objective,
        start: np.ndarray,
        settings: Settings,
        examined: bool,
    ) -> None:
        self.all_rows = self.rows = rows
        self.objective, self.start, self.settings = objective, start.astype(rows.dtype), settings
        self.family, self.steps = objective.family, 0
        self.identified, self.examined = objective.free, examined
        self.found: Separation | None = None
        self.unbounded: np.ndarray | None = None

    def run(self, warm: bool) -> Estimate:
        theta, tightenings = self.start, 0
        large = self.settings.solver == "auto" and self.rows.n_total * len(theta) > 1 << 20
        patience = STEPS_BETWEEN_LOOKS if large else 7 * STEPS_BETWEEN_LOOKS
        while True:
            left = self.settings.step_limit - self.steps
            budget = min(left, patience)
            settings = replace(self.settings, max_steps=budget)
            minimum = minimise(self.rows, self.objective, theta, settings, warm=warm)
            self.steps += minimum.steps
            paused = minimum.status == Outcome.MAX_STEPS and budget < left
            if not paused and minimum.status not in (Outcome.CONVERGED, Outcome.STALLED):
                return self._estimate(minimum, minimum.status)
            look = inspect(self.rows, self.objective, minimum.theta)
            theta, warm = minimum.theta, True
            if not (look.precise or self.examined or self.found):
                self.start = theta
                raise _Doubtful
            if look.finite and not paused:
                return self._finish(minimum, look)
            # A flat but finite optimum shows itself at a tighter tolerance, for far less than a
            # linear program on all the rows.
            last_try = tightenings == MOST_TIGHTENINGS or minimum.status == Outcome.STALLED
            try:
                thorough = not paused and (last_try or not look.regular)
                separated = not look.finite and self._separate(theta, look.step, thorough, paused)
            except TooLarge:
                if not paused:
                    return self._estimate(minimum, Outcome.POSSIBLY_SEPARATED)
                separated = False
            if separated:
                theta, warm = self._finite_part(theta), True
            elif not paused:  # ill-conditioned, or crawling as in `proof`
                if last_try:
                    return self._estimate(minimum, Outcome.POSSIBLY_SEPARATED)
                tightenings += 1
                tol = self.settings.tolerance(self.rows) * TIGHTENING
                self.settings = replace(self.settings, tol=tol)
            else:
                theta = (theta + look.step * look.finite).astype(theta.dtype)
                patience *= 100 if look.finite else 2

    def _separate(self, theta: np.ndarray, step: np.ndarray, thorough: bool, hurried: bool) -> bool:
        """Look for more separated margins, and if there are any, send them to infinity."""
        rows, family = self.all_rows, self.family
        possible = separation.candidates(rows, family)
        known = np.zeros_like(possible) if self.found is None else self.found.separated
        moving = rows.map(sums.margins, family, step.astype(rows.dtype)) > 0.1
        lead = rows.map(sums.margins, family, theta)
        hints = [theta, step] if self.found is None else [self.found.direction]

        def among(suspects: np.ndarray) -> Separation | None:
            found = separation.find(
                rows, family, self.identified, possible & (known | suspects), hints, hurried
            )
            return found if found is not None and _any(found.separated & ~known) else None

        far = possible if not _any(possible & (lead <= 0)) else moving | (lead > 12)
        found = among(far)
        if found is None and thorough and not self._is_finite_without(possible & far, theta):
            found = among(lead > 4) or among(possible)
        if found is None:
            return False
        gram = separation.gram_without(rows, family, found.separated, len(theta))
        free, unbounded = rank(gram, self.identified, rows.dtype)
        if free.sum() == self.objective.free.sum():  # the linear program was misled by an outlier
            return False
        self.unbounded = unbounded
        self.found, self.objective = found, replace(self.objective, free=free)
        self.rows = separation.saturate(rows, family, found.separated)
        return True

    def _is_finite_without(self, margins: np.ndarray, theta: np.ndarray) -> bool:
        """If the other rows pin the optimum down, an outlier cannot unpin it."""
        rows = separation.saturate(self.rows, self.family, margins)
        rest = minimise(rows, self.objective, theta, Settings(max_steps=20), warm=True)
        return inspect(rows, self.objective, rest.theta).finite

    def _finite_part(self, theta: np.ndarray) -> np.ndarray:
        """The point that fits the remaining margins as `theta` does, with the held entries zero."""
        assert self.unbounded is not None
        held = self.identified & ~self.objective.free
        finite = theta - self.unbounded @ (theta[held] / self.unbounded[held].diagonal())
        return np.where(held, 0, finite)

    def _finish(self, minimum: Minimum, look: Inspection) -> Estimate:
        if minimum.status == Outcome.STALLED and not (
            look.root is not None and look.decrement < 1e-4
        ):
            return self._estimate(minimum, Outcome.STALLED)
        theta = minimum.theta
        for _ in range(MOST_POLISHES):
            if look.steady:
                break
            further = inspect(
                self.rows, self.objective, nearer := (theta + look.step).astype(theta.dtype)
            )
            if not further.finite:
                break
            theta, look = nearer, further
        minimum = minimum._replace(theta=theta + look.step, value=look.value - look.decrement / 2)
        status = Outcome.CONVERGED if self.found is None else Outcome.SEPARATED
        return replace(self._estimate(minimum, status), root=look.root)

    def _estimate(self, minimum: Minimum, status: Outcome) -> Estimate:
        return Estimate(
            minimum.theta.astype(np.float64),
            minimum.value,
            status,
            self.steps,
            self.rows,
            self.objective.free,
            np.zeros(len(self.start), bool),
            separation=self.found,
            unbounded=self.unbounded,
        )


def _any(mask: np.ndarray) -> bool:
    return bool(processes.total(mask.sum()))


def _without_matrix(
    rows: Rows, objective: Objective, start: np.ndarray, settings: Settings, warm: bool
) -> Estimate:
    """Past the reach of a Gram matrix, only constant columns can be named as aliased."""
    varies = np.repeat(rows.sum(sums.moments)[1] > 0, objective.family.outputs)
    aliased = objective.free & ~varies
    objective = replace(objective, free=objective.free & varies)
    minimum = minimise(rows, objective, np.where(aliased, 0, start), settings, warm=warm)
    status = minimum.status
    if status == Outcome.CONVERGED:
        look = inspect_without_matrix(rows, objective, minimum.theta, minimum.metric)
        if not look.finite:
            status = Outcome.POSSIBLY_SEPARATED
    theta = minimum.theta.astype(np.float64)
    return Estimate(theta, minimum.value, status, minimum.steps, rows, objective.free, aliased)
