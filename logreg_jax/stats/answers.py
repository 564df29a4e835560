"""What the questions to a model share: their table, and their reasons for giving no number."""

from typing import Any

import numpy as np

from logreg_jax.runtime.display import Results, Row

UNDETERMINED = "the data cannot determine it"
INFINITE = "its coefficient is not finite"


class Answers(Results[Row]):
    """Results whose columns are also attributes: arrays of `shape`, or with none, plain values."""

    def __init__(self, title: str, rows: dict[str, Row], shape: tuple[int, ...] = ()) -> None:
        super().__init__(title, rows)
        listed: list[Any] = list(rows.values())
        for field, values in zip(listed[0]._fields, zip(*listed, strict=True), strict=True):
            setattr(self, field, np.reshape(values, shape) if shape else values[0])


def four_digits(*values: float) -> list[str]:
    return [f"{value:#.4g}".replace("nan", "") for value in values]
