"""What a caller says about the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from numpy.typing import ArrayLike

from logreg_jax.data.table import Label, ReadOptions

Vector: TypeAlias = ArrayLike | str  # one value for each row, or a column's name

NUMERIC_ROLES = ("weights", "offset", "trials")
ROLES = (*NUMERIC_ROLES, "cluster", "folds", "groups", "ids")


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """The keywords of `fit` that shape the rows, and the further roles that a vector can play."""

    weights: Vector | None = None
    weight_type: str | None = None
    class_weight: str | Mapping[Label, float] | None = None
    offset: Vector | None = None
    trials: Vector | None = None
    cluster: Vector | None = None
    folds: Vector | None = None
    groups: Vector | None = None
    ids: Vector | None = None
    positive: Label | None = None
    options: ReadOptions | None = None
    intercept: bool = True
    multinomial: bool = False

    @property
    def roles(self) -> dict[str, Vector]:
        """The vectors that were given."""
        return {role: value for role in ROLES if (value := getattr(self, role)) is not None}
