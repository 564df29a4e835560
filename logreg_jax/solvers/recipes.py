"""An optax optimiser described by plain values, as in a config."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import optax

from logreg_jax.core.layout import Params
from logreg_jax.errors import InputError, unknown
from logreg_jax.runtime.engines import AnyArray

SCHEDULES = ("constant", "cosine", "linear")
DECAY_RATES = ("b1", "b2", "decay", "momentum", "rho")
DTYPES = ("bfloat16", "float16", "float32", "float64")


@dataclass(frozen=True)
class Recipe:
    """Makes the optimiser from a step size. Equal recipes share their compiled programs."""

    name: str
    options: tuple[tuple[str, object], ...]
    schedule: str
    warmup_steps: int
    total_steps: int

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise unknown("schedule", self.schedule, SCHEDULES)
        if not 0 <= self.warmup_steps < 2**31:
            raise InputError(f"warmup_steps must be from 0 to 2³¹, not {self.warmup_steps}.")

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, step_size: AnyArray) -> optax.GradientTransformation:
        return getattr(optax, self.name)(self._rate(step_size), **dict(self.options))

    def _rate(self, peak: AnyArray) -> optax.ScalarOrSchedule:
        if self.schedule == "constant":
            return optax.linear_schedule(0, peak, self.warmup_steps) if self.warmup_steps else peak
        rest = max(self.total_steps - self.warmup_steps, 1)
        if self.schedule == "cosine":
            decay = optax.cosine_decay_schedule(peak, rest)
        else:
            decay = optax.linear_schedule(peak, 0.0, rest)
        if not self.warmup_steps:
            return decay
        rise = optax.linear_schedule(0, peak, self.warmup_steps)
        return optax.join_schedules([rise, decay], [self.warmup_steps])


def keywords_for(name: str, options: Mapping[str, Any]) -> tuple[tuple[str, object], ...]:
    """`options`, checked against the signature of the installed optax's optimiser."""
    taken = dict(inspect.signature(getattr(optax, name)).parameters)
    options = dict(options)
    if "betas" in options and "b1" in taken:  # PyTorch's spelling
        betas = options.pop("betas")
        if not (isinstance(betas, list) and len(betas) == 2) or options.keys() & {"b1", "b2"}:
            raise InputError("betas must be a list of two numbers, given in place of b1 and b2.")
        options["b1"], options["b2"] = betas
    known = [key for key in taken if key not in ("learning_rate", "linesearch")]
    for key in options:
        if key in ("learning_rate", "lr"):
            raise InputError(f"Give {key} as the solver's step_size, not among its options.")
        if key not in known:
            error = unknown(f"option of {name}", key, known)
            if key == "weight_decay":
                raise InputError(f"{error} For weight decay, use adamw or the penalty l2.")
            raise error
    return tuple((key, _checked(key, options[key], taken[key].default)) for key in sorted(options))


def _checked(key: str, value: Any, default: object) -> object:
    number = type(value) in (int, float)
    if key.endswith("mask"):
        if isinstance(value, list) and all(part in Params._fields for part in value):
            return Params._make(part in value for part in Params._fields)
        valid, wanted = False, "a list of the parts that decay, from 'coef' and 'intercept'"
    elif key.endswith("dtype"):
        valid, wanted = value in DTYPES, f"one of {', '.join(DTYPES)}"
    elif type(default) is bool:
        valid, wanted = type(value) is bool, "true or false"
    elif type(default) is int:
        valid, wanted = type(value) is int and 0 < value <= 1000, "a whole number from 1 to 1,000"
    elif key in DECAY_RATES:
        valid, wanted = number and 0 <= value < 1, "a number from 0 to below 1"
    else:
        valid, wanted = number and 0 <= value < math.inf, "a finite number, zero or more"
    if not valid:
        raise InputError(f"The option {key} must be {wanted}, not {repr(value)[:40]}.")
    return float(value) if number and type(default) is not int else value
