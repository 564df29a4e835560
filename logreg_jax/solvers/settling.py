"""The limits of the second look that `solve` takes at an optimum."""

STEPS_AHEAD = 8
TIGHTENING, MOST_TIGHTENINGS = 1e-3, 3
