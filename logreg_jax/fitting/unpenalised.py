"""Maximum likelihood, whether or not a unique finite maximum exists."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from logreg_jax.core import sums
from logreg_jax.fitting import separation
from logreg_jax.fitting.aliasing import rank
from logreg_jax.fitting.conditioning import on_sound_columns
from logreg_jax.fitting.estimates import Estimate, Separation
from logreg_jax.fitting.inspection import Inspection, inspect, inspect_without_matrix
from logreg_jax.fitting.separation import TooLarge
from logreg_jax.rows import Rows
from logreg_jax.runtime import processes
from logreg_jax.solvers.minimise import Minimum, Settings, minimise
from logreg_jax.solvers.objective import Objective
from logreg_jax.solvers.planning import MOST_MATRIX_PARAMETERS
from logreg_jax.solvers.proof import MOST_TIGHTENINGS, TIGHTENING
from logreg_jax.status import Outcome

# Regular large problems converge within this; separated ones would crawl on for dozens of steps.
STEPS_BETWEEN_LOOKS = 9
MOST_POLISHES = 5


class _Doubtful(Exception):
    """Some columns may be aliased, or too alike for a Gram matrix."""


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
        if len(start) > MOST_MATRIX_PARAMETERS or regular or estimate.status == Outcome.STOPPED:
            return estimate
    first = _Search(rows, objective, start, settings, warm)
    if rows.n_total >= objective.free.sum() // objective.family.outputs:
        with suppress(_Doubtful):
            return first.run(examined=False)

    def again(sound: Rows, identified: Objective, start: np.ndarray) -> Estimate:
        unchanged = sound is rows and (identified.free == objective.free).all()
        search = first if unchanged else _Search(sound, identified, start, settings, warm=False)
        return search.run(examined=True)

    return on_sound_columns(rows, objective, start, again)


class _Search:
    """Descend, look, and then polish the answer, separate some rows, or press on."""

    def __init__(
        self, rows: Rows, objective: Objective, start: np.ndarray, settings: Settings, warm: bool
    ) -> None:
        self.all_rows, self.identified, self.family = rows, objective.free, objective.family
        self.rows, self.objective, self.settings = rows, objective, settings
        self.theta, self.warm, self.tightenings = start, warm, 0
        large = settings.solver == "auto" and rows.n_total * len(start) > 1 << 20
        self.patience = STEPS_BETWEEN_LOOKS * (1 if large else 7)
        self.last: Minimum | None = None
        self.found: Separation | None = None

    def run(self, examined: bool) -> Estimate:
        while True:
            minimum = self._descend()
            paused = (
                minimum.status == Outcome.MAX_STEPS and minimum.steps < self.settings.step_limit
            )
            if not paused and minimum.status not in (Outcome.CONVERGED, Outcome.STALLED):
                return self._estimate(minimum)
            look = inspect(self.rows, self.objective, self.theta)
            if not (look.precise or examined or self.found):
                raise _Doubtful
            if paused:
                self._look_round(look)
            elif look.finite:
                return self._polish(minimum, look)
            elif not self._resolve_doubt(look, stalled=minimum.status == Outcome.STALLED):
                return self._estimate(minimum._replace(status=Outcome.POSSIBLY_SEPARATED))

    def _descend(self) -> Minimum:
        settings = self.settings.within(self.patience, self.last.steps if self.last else 0)
        minimum = minimise(self.rows, self.objective, self.theta, settings, warm=self.warm)
        self.last, self.theta, self.warm = minimum.after(self.last), minimum.theta, True
        return self.last

    def _look_round(self, look: Inspection) -> None:
        """Part of the way down: take a separation that is easily found, or else be more patient."""
        with suppress(TooLarge):
            if not look.finite and self._separate(look.step, thorough=False, hurried=True):
                return
        self.theta = self.theta + look.step * look.finite
        self.patience *= 100 if look.finite else 2

    def _resolve_doubt(self, look: Inspection, stalled: bool) -> bool:
        """Whether there is anything left to try. A flat but finite optimum shows itself at a
        tighter tolerance, for far less than a linear program on all the rows."""
        last_try = stalled or self.tightenings == MOST_TIGHTENINGS
        try:
            if self._separate(look.step, last_try or not look.regular, hurried=False):
                return True
        except TooLarge:
            return False
        self.tightenings += 1
        self.settings = replace(self.settings, tol=self.settings.tolerance(self.rows) * TIGHTENING)
        return not last_try

    def _separate(self, step: np.ndarray, thorough: bool, hurried: bool) -> bool:
        """Look for more separated margins, and if there are any, send them to infinity."""
        rows, family, theta = self.all_rows, self.family, self.theta
        possible = separation.candidates(rows, family)
        known = np.zeros_like(possible) if self.found is None else self.found.separated
        moving, lead = (rows.map(sums.margins, family, vector) for vector in (step, theta))
        hints = [theta, step]
        if self.found is not None:
            # θ now ignores the known margins, so enough of their direction must make up for it.
            behind = max(processes.gather(float(-lead[known].min(initial=0))))
            hints = [self.found.direction, theta + (1 + 2 * behind) * self.found.direction]

        def among(suspects: np.ndarray) -> Separation | None:
            suspects = possible & (known | suspects)
            found = separation.find(rows, family, self.identified, suspects, hints, hurried)
            return found if found is not None and _any(found.separated & ~known) else None

        far = (moving > 0.1) | (lead > 12) if _any(possible & (lead <= 0)) else possible
        found = among(far)
        if found is None and thorough and not self._is_finite_without(possible & far):
            found = among(lead > 4) or among(possible)
        if found is None:
            return False
        gram = separation.gram_without(rows, family, found.separated)
        free, unbounded = rank(gram, self.identified, rows.dtype)
        if free.sum() == self.objective.free.sum():  # the linear program was misled by an outlier
            return False
        self.found = found._replace(unbounded=unbounded)
        self.rows = separation.saturate(rows, family, found.separated)
        self.objective, held = replace(self.objective, free=free), self.identified & ~free
        # The point that fits the remaining margins as before, with the held entries zero.
        self.theta = ~held * (theta - unbounded @ (theta[held] / unbounded[held].diagonal()))
        return True

    def _is_finite_without(self, margins: np.ndarray) -> bool:
        """If the other rows pin the optimum down, an outlier cannot unpin it."""
        rows = separation.saturate(self.rows, self.family, margins)
        rest = minimise(rows, self.objective, self.theta, Settings(max_steps=20), warm=True)
        return inspect(rows, self.objective, rest.theta).finite

    def _polish(self, minimum: Minimum, look: Inspection) -> Estimate:
        """Take exact Newton steps until they leave the Hessian, and so the errors, as they are."""
        if minimum.status == Outcome.STALLED and look.decrement >= 1e-4:
            return self._estimate(minimum)
        theta = self.theta
        for _ in range(MOST_POLISHES):
            if look.steady:
                break
            nearer = (theta + look.step).astype(self.rows.dtype)
            if not (further := inspect(self.rows, self.objective, nearer)).finite:
                break
            theta, look = nearer, further
        status = Outcome.CONVERGED if self.found is None else Outcome.SEPARATED
        value = look.value - look.decrement / 2
        minimum = minimum._replace(theta=theta + look.step, value=value, status=status)
        return replace(self._estimate(minimum), root=look.root)

    def _estimate(self, minimum: Minimum) -> Estimate:
        return replace(Estimate.of(self.rows, self.objective, minimum), separation=self.found)


def _any(mask: np.ndarray) -> bool:
    return bool(processes.total(mask.sum()))


def _without_matrix(
    rows: Rows, objective: Objective, start: np.ndarray, settings: Settings, warm: bool
) -> Estimate:
    """Past the reach of a Gram matrix, only constant columns can be named as aliased."""
    aliased = objective.free & ~objective.layout.repeat(rows.sum(sums.moments)[1] > 0)
    objective = replace(objective, free=objective.free & ~aliased)
    found = minimise(rows, objective, np.where(aliased, 0, start), settings, warm=warm)
    converged = found.status == Outcome.CONVERGED
    if converged and not inspect_without_matrix(rows, objective, found.theta, found.metric).finite:
        found = found._replace(status=Outcome.POSSIBLY_SEPARATED)
    return replace(Estimate.of(rows, objective, found), aliased=aliased)
