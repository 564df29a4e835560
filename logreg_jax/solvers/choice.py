"""From what the user passes as `solver=` to a solver."""

from typing import Any

import numpy as np

from logreg_jax.errors import InputError, unknown
from logreg_jax.solvers.minibatch.description import MiniBatch

SECOND_ORDER = ("auto", "newton", "lbfgs")
OPTAX_NAMES = (
    "adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad", "lamb", "lion",
    "nadam", "radam", "rmsprop", "sgd", "yogi",
)  # fmt: skip
NAMES = (*SECOND_ORDER, "gd", "optax_lbfgs", *OPTAX_NAMES)
DEFAULT_LEARNING_RATE = 0.01
SCHEDULES = ("constant", "cosine", "linear")


def resolve(solver: Any) -> Any:
    """One of `SECOND_ORDER`, a `FirstOrder` or a `MiniBatch`."""
    if isinstance(solver, str):
        return by_name(solver)
    from logreg_jax.solvers.first_order import FirstOrder, GradientDescent, Optax

    if isinstance(solver, GradientDescent) and isinstance(solver.step_size, int | float):
        _require_positive(solver.step_size)
    if isinstance(solver, FirstOrder | MiniBatch):
        return solver
    if hasattr(solver, "init") and hasattr(solver, "update") and not isinstance(solver, type):
        return Optax(solver)
    raise InputError(
        f"solver must be a name, GradientDescent, MiniBatch or an optax optimiser, not {solver!r}."
    )


def by_name(name: str, step_size: float | None = None) -> Any:
    if name not in NAMES:
        raise unknown("solver", name, NAMES)
    if step_size is not None:
        _require_positive(step_size)
        if name in (*SECOND_ORDER, "optax_lbfgs"):
            raise InputError(f"The solver {name!r} finds its own steps, so it takes no step_size.")
    if name in SECOND_ORDER:
        return name
    from logreg_jax.solvers.first_order import GradientDescent, Optax

    if name == "gd":
        return GradientDescent(step_size)
    import optax

    if name == "optax_lbfgs":
        return Optax(optax.lbfgs())
    return Optax(getattr(optax, name), step_size or DEFAULT_LEARNING_RATE)


def minibatch_by_name(
    name: str, step_size: float | None, schedule: str = "constant", **options: Any
) -> MiniBatch:
    """Mini-batch training as a command or a config describes it."""
    if schedule not in SCHEDULES:
        raise unknown("schedule", schedule, SCHEDULES)
    name = {"gd": "sgd", "auto": "adam"}.get(name, name)
    if name not in OPTAX_NAMES:
        raise unknown("mini-batch optimiser", name, OPTAX_NAMES)
    import optax

    rate = by_name(name, step_size).step_size

    def optimizer(total_steps: int) -> Any:
        rates = {
            "constant": rate,
            "cosine": optax.cosine_decay_schedule(rate, total_steps),
            "linear": optax.linear_schedule(rate, 0.0, total_steps),
        }
        return getattr(optax, name)(rates[schedule])

    return MiniBatch(optimizer, **options)


def describe(solver: Any) -> str:
    return solver if isinstance(solver, str) else solver.name


def _require_positive(step_size: float) -> None:
    if not 0 < step_size < np.inf:
        raise InputError(f"step_size must be a positive number, not {step_size!r}.")
