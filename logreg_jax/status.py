"""How a fit can end: each outcome's code, name, cause and remedy."""

from enum import IntEnum


class Outcome(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    SEPARATED = 2
    POSSIBLY_SEPARATED = 3
    ALIASED = 4
    MAX_STEPS = 5
    DIVERGED = 6
    STALLED = 7
    INVALID_INPUT = 8
    EARLY_STOPPED = 9
    STOPPED = 10
    ONE_CLASS = 11

    @property
    def label(self) -> str:
        return self.name.lower()


ANSWERED = ("converged", "separated", "early_stopped", "one_class")

EXPLANATIONS = {
    "running": "The solver has not finished.",
    "converged": "The optimum was reached.",
    "separated": (
        "Some rows are predicted perfectly, so the likelihood has no finite maximum. For finite "
        "estimates use an l2 penalty, merge rare levels, or drop the separating columns."
    ),
    "possibly_separated": (
        "The optimum could not be proved finite, and some coefficients may be growing without "
        "bound. Add an l2 penalty, or merge rare levels."
    ),
    "aliased": "Some columns are linearly dependent, so the optimum is not unique. Add l2.",
    "max_steps": (
        "The solver stopped before reaching the optimum. Raise max_steps, change the step size, "
        "scale the columns, or use the default solver."
    ),
    "diverged": (
        "The cost is not finite or ended above where it began. Lower the step size, leave it out "
        "for a safe one, or use the default solver."
    ),
    "stalled": (
        "No step lowered the cost, although the optimum was not reached. Rescale extreme columns, "
        "add an l2 penalty or use float64."
    ),
    "early_stopped": "The validation loss stopped improving; this is the best epoch.",
    "stopped": "The progress callback asked to stop; this is the model of that step.",
    "one_class": "All its labels are the same, so that class is predicted with certainty.",
    "invalid_input": (
        "The input has NaN or infinity, a negative weight or penalty, or a label outside 0 to 1."
    ),
}
