"""What a user asks of mini-batch training."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from logreg_jax.errors import InputError


@dataclass(frozen=True)
class MiniBatch:
    """Train with an optax `optimizer` on batches of rows, reshuffled from `seed` each epoch.

    Rows of weight zero are in no batch. `max_steps` of `fit` ends the run before its `epochs` do.
    `optimizer` may also be a function from the total number of steps to an optimiser.
    `validation` is `(X, y[, weights])` or a table: training stops after `patience` epochs without
    a lower loss on it, and returns the best epoch. `checkpoint` is a file that is replaced
    atomically as training goes; the same call resumes from it and ends as an unbroken run would.
    """

    optimizer: Any
    batch_size: int = 1024
    epochs: int = 10
    seed: int = 0
    validation: Any = None
    patience: int = 3
    checkpoint: str | PathLike[str] | None = None
    name = "MiniBatch"

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "epochs": 1, "patience": 1, "seed": 0}.items():
            value = getattr(self, name)
            if not hasattr(value, "__index__") or value < least:
                raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
