"""Σ ridgeⱼ·θⱼ² / 2 + Σ lassoⱼ·|θⱼ|, and all that a solver needs to know of it."""

from typing import NamedTuple

import numpy as np

from logreg_jax.runtime.engines import AnyArray, dot, namespace


class Penalty(NamedTuple):
    ridge: AnyArray  # (P,), or (fits, P)
    lasso: AnyArray = None

    @property
    def is_smooth(self) -> bool:
        return self.lasso is None

    @property
    def entries(self) -> AnyArray:
        """Which parameters it acts on."""
        return self.ridge > 0 if self.is_smooth else (self.ridge > 0) | (self.lasso > 0)

    def only(self, entries: np.ndarray) -> "Penalty":
        return Penalty(self.ridge[entries], None if self.is_smooth else self.lasso[entries])

    def value(self, theta: AnyArray) -> AnyArray:
        smooth = dot(self.slope(theta), theta) / 2
        return smooth if self.is_smooth else smooth + dot(self.lasso, abs(theta))

    def slope(self, theta: AnyArray) -> AnyArray:
        """Of the smooth part."""
        return self.ridge * theta

    def subgradient(self, theta: AnyArray, gradient: AnyArray) -> AnyArray:
        """The shortest one, from the `gradient` of all that is smooth."""
        if self.is_smooth:
            return gradient
        xp = namespace(gradient)
        at_zero = -xp.clip(gradient, -self.lasso, self.lasso)
        return gradient + xp.where(theta == 0, at_zero, self.lasso * xp.sign(theta))

    def projection(self, trial: AnyArray, theta: AnyArray, gradient: AnyArray) -> AnyArray:
        """`trial`, a step from `theta`, with no coefficient past a kink (as in OWL-QN)."""
        if self.is_smooth:
            return trial
        xp = namespace(trial)
        side = xp.where(theta == 0, -self.subgradient(theta, gradient), theta)
        return xp.where((self.lasso > 0) & (trial * side <= 0), 0, trial)
