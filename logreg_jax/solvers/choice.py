"""From what the user passes as `solver=` to a solver."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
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


def by_name(
    name: str,
    step_size: float | None = None,
    schedule: str = "constant",
    warmup_steps: int = 0,
    options: Mapping[str, Any] | None = None,
    total_steps: int = 0,
) -> Any:
    """`options` are keywords of the optax optimiser. A schedule ends at `total_steps`."""
    if name not in NAMES:
        raise unknown("solver", name, NAMES)
    if step_size is not None:
        _require_positive(step_size)
        if name in (*SECOND_ORDER, "optax_lbfgs"):
            raise InputError(f"The solver {name!r} finds its own steps, so it takes no step_size.")
    if name not in OPTAX_NAMES and (schedule != "constant" or warmup_steps):
        raise InputError(f"The solver {name!r} takes no schedule or warm-up. Use 'sgd' or 'adam'.")
    if options and name in (*SECOND_ORDER, "gd"):
        raise InputError(
            f"The solver {name!r} takes no options. Use an optax optimiser, such as 'sgd', which "
            "without batch_size is gradient descent."
        )
    if name in SECOND_ORDER:
        return name
    from logreg_jax.solvers.first_order import GradientDescent, Optax

    if name == "gd":
        return GradientDescent(step_size)
    from logreg_jax.solvers.recipes import Recipe, keywords_for

    if name == "optax_lbfgs":
        return _shared_lbfgs(keywords_for("lbfgs", options or {}))
    recipe = Recipe(name, keywords_for(name, options or {}), schedule, warmup_steps, total_steps)
    return Optax(recipe, step_size or DEFAULT_LEARNING_RATE)


@cache
def _shared_lbfgs(keywords: tuple[tuple[str, object], ...]) -> Any:
    """One object for equal keywords, so that the points of a grid can run together."""
    import optax

    from logreg_jax.solvers.first_order import Optax

    return Optax(optax.lbfgs(**dict(keywords)))


def minibatch_by_name(
    name: str,
    step_size: float | None,
    schedule: str = "constant",
    warmup_steps: int = 0,
    options: Mapping[str, Any] | None = None,
    **plan: Any,
) -> MiniBatch:
    """Mini-batch training as a command or a config describes it."""
    name = {"gd": "sgd", "auto": "adam"}.get(name, name)
    if name not in OPTAX_NAMES:
        raise unknown("mini-batch optimiser", name, OPTAX_NAMES)
    solver = by_name(name, step_size, schedule, warmup_steps, options)

    def lasting(total_steps: int) -> Any:
        return replace(solver, optimizer=replace(solver.optimizer, total_steps=total_steps))

    return MiniBatch(lasting, **plan)


def describe(solver: Any) -> str:
    return solver if isinstance(solver, str) else solver.name


def _require_positive(step_size: float) -> None:
    if not 0 < step_size < np.inf:
        raise InputError(f"step_size must be a positive number, not {step_size!r}.")
