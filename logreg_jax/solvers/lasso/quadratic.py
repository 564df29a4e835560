"""The small quadratic problem with an l1 term that each proximal Newton step solves.

It changes size at every step, so it is solved in NumPy, where that compiles nothing.
"""

import numpy as np
from scipy.linalg import lapack


class Quadratic:
    """gᵀΔ + Δᵀ(hessian + ridge)Δ/2 + Σ lasso·|start + Δ|, over the `free` entries."""

    def __init__(
        self, hessian: np.ndarray, ridge: np.ndarray, lasso: np.ndarray, free: np.ndarray
    ) -> None:
        self.hessian, self.lasso, self.free = hessian, lasso, free
        # A little damping lets dependent columns share the set, and leaves the optimum unchanged.
        damping = 5e-16 * len(ridge) * hessian.diagonal()
        self.ridge = ridge + damping + (hessian.diagonal() <= 0)
        # The least share of a column's curvature that the columns before it have not explained.
        self.clearance = 1.0
        self._factored, self._factor = np.zeros(0, int), np.zeros((0, 0))

    def minimise(self, start: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """Returns start + Δ, and ΔᵀHΔ.

        An active-set method: guess the signs, solve that smooth problem exactly, and stop the
        coefficients that would cross zero. Each round lowers the objective, so it cannot cycle.
        """
        x, slope, exact = start.copy(), gradient.copy(), False
        for _ in range(50 + 2 * len(x)):
            held = self.free & ((x != 0) | (self.lasso == 0))
            entering = self.free & ~held & (abs(slope) > self.lasso * (1 + 1e-10))
            if exact and not entering.any():
                break
            signs = np.where(x == 0, -np.sign(slope), np.sign(x))
            pull = slope + self.lasso * signs
            step = self._newton_step(pull, held | entering)
            while (backwards := entering & (step * signs <= 0)).any():
                entering &= ~backwards
                step = self._newton_step(pull, held | entering)
            if exact and not entering.any():
                break
            crossing = (self.lasso > 0) & (x != 0) & ((x + step) * signs < 0)
            x, slope = self._advance(x, slope, step, crossing)
            exact = not crossing.any()
        return x, max(float((x - start) @ (slope - gradient)), 0.0)

    def _advance(
        self, x: np.ndarray, slope: np.ndarray, step: np.ndarray, crossing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As far along `step` as still descends, and at least to the first zero."""
        first = np.min(-x[crossing] / step[crossing], initial=1.0)
        for length in (*(t for t in (1.0, 0.5, 0.2) if t > first), first):
            trial = x + length * step
            trial[crossing & (abs(x) <= length * abs(step) * (1 + 1e-12))] = 0
            move = trial - x
            bend = self.hessian @ move + self.ridge * move
            if move @ (slope + bend / 2) + self.lasso @ (abs(trial) - abs(x)) < 0:
                break
        return trial, slope + bend

    def _newton_step(self, pull: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """From the last factorisation, if that has all the moving entries and few others."""
        step = np.zeros(len(pull))
        spare = np.flatnonzero(~moving[self._factored])
        covered = len(self._factored) - len(spare) == np.count_nonzero(moving)
        if not covered or len(spare) > len(self._factored) // 16:
            self._factorise(np.flatnonzero(moving))
            spare = spare[:0]
        if len(self._factored) == 0:
            return step
        sides = np.zeros((len(self._factored), 1 + len(spare)), order="F")
        sides[:, 0], sides[spare, 1 + np.arange(len(spare))] = pull[self._factored], 1
        solved = lapack.dpotrs(self._factor, sides, lower=True)[0]
        # Lagrange multipliers hold the spare entries still.
        multipliers = np.linalg.solve(solved[spare, 1:], solved[spare, 0])
        step[self._factored] = solved[:, 1:] @ multipliers - solved[:, 0]
        return step * moving

    def _factorise(self, index: np.ndarray) -> None:
        for damping in (0, 1e-11, 1e-7, 1e-4, 1e-1):
            block = self.hessian.take(index, 0).take(index, 1)
            diagonal = self.ridge[index] + (1 + damping) * block.diagonal()
            np.fill_diagonal(block, diagonal)
            self._factor, failed = lapack.dpotrf(block.T, lower=True, clean=False, overwrite_a=True)
            shares = 0 if failed else self._factor.diagonal() ** 2 / diagonal
            self.clearance = np.min(shares, initial=self.clearance)
            if not failed:
                break
        self._factored = index[: 0 if failed else None]
