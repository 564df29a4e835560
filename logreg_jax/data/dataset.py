"""Checked rows, ready to fit: class indices, and one weight that stands for all kinds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logreg_jax.core.blocks import PerRow
from logreg_jax.core.families import Binary, Family, Multinomial
from logreg_jax.data.inputs import Inputs, Recipe, gather
from logreg_jax.data.labels import choose_classes, class_index, encode, label_factor
from logreg_jax.data.levels import level_counts
from logreg_jax.data.spec import DataSpec
from logreg_jax.data.table import Factor, Labels
from logreg_jax.data.weights import kind_of_weights
from logreg_jax.errors import InputError, listing
from logreg_jax.runtime import processes

# As in R: a proportion that was printed to a few digits still gives a whole count.
NEARLY_WHOLE = 1e-3


@dataclass(frozen=True)
class Dataset(Inputs):
    classes: Labels
    multinomial: bool
    # Class indices; or as floats, the event's share (n,) or a multinomial's shares (n, k).
    y: np.ndarray
    weights: np.ndarray | None  # given weights × trials × class weights
    offset: np.ndarray | None
    trials: np.ndarray | None
    successes: np.ndarray | None  # of those trials, in the shape of y
    weight_type: str | None  # "frequency" or "sampling", if weights were given
    # How many times each row was observed, if the given weights are frequencies.
    repeats: np.ndarray | None
    # False if the weights or the shares are not counts, so that the likelihood is not a true one.
    counted: bool
    class_weight: tuple[float, ...] | None

    @property
    def vectors(self) -> PerRow:
        return PerRow(self.y, self.weights, self.offset)

    @cached_property
    def family(self) -> Family:
        return Multinomial(len(self.classes)) if self.multinomial else Binary()

    @property
    def n(self) -> int:
        return len(self.y)

    @cached_property
    def names(self) -> tuple[str, ...]:
        design = self.design
        return tuple(f"x{j}" for j in range(self.X.shape[1])) if design is None else design.names

    @cached_property
    def class_totals(self) -> np.ndarray:
        """The weight in each class, over all processes."""
        return class_totals(self.y, self.weights, len(self.classes))

    @cached_property
    def observations(self) -> float:
        """The independent rows: repeats count, and a row of several trials is one."""
        return float(processes.total(self.n if self.repeats is None else self.repeats.sum()))

    def groups(self, role: str) -> np.ndarray | None:
        """A vector of ids, such as "cluster", as codes that all processes agree on."""
        if role not in self.given:
            return None
        factor = label_factor(self.given[role], role)
        position = {level: at for at, level in enumerate(level_counts(factor))}
        return factor.lookup([position.get(level, -1) for level in factor.levels], -1)


def class_totals(y: np.ndarray, weights: np.ndarray | None, classes: int) -> np.ndarray:
    if y.ndim == 2:
        return processes.total(y.sum(axis=0) if weights is None else weights @ y)
    if classes > 2:
        return processes.total(np.bincount(y, weights, classes).astype(float))
    if weights is None:
        events = y.sum() if y.dtype.kind == "f" else np.count_nonzero(y)
        return processes.total(np.array([len(y) - events, events], float))
    return processes.total(np.array([(weights * (1 - y)).sum(), (weights * y).sum()]))


def read_dataset(
    data: Any,
    y: Any,
    spec: DataSpec = DataSpec(),  # noqa: B008 (it is frozen)
    *,
    recipe: Recipe | None = None,
    classes: Labels = (),
    optional: tuple[str, ...] = (),
    width: int | None = None,
) -> Dataset:
    """The rows of arrays, batches or a table.

    A fitted model's `recipe` and `classes` are applied instead of being learned. The rows then need
    not hold every class, nor the columns of the `optional` roles. Its `width` fills out a LIBSVM
    file that lacks the last columns.
    """
    inputs = gather(data, y, spec, recipe, classes, optional, width)
    positive, multinomial, weight_type = spec.positive, spec.multinomial, spec.weight_type
    if processes.total(inputs.X.shape[0]) == 0:
        raise InputError("The data has no rows.")
    if len(set(widths := processes.gather(inputs.X.shape[1]))) > 1:
        raise InputError(f"The processes have different numbers of columns: {listing(widths)}.")
    response = inputs.recipe.response
    name, fitting = "y" if response is None else response.text, not classes
    given, trials, offset = (
        inputs.numbers(role, least) if role in inputs.given else None
        for role, least in (("weights", 0), ("trials", 0), ("offset", -np.inf))
    )
    successes = None
    if trials is not None:
        if multinomial or positive not in (None, 1, "1"):
            raise InputError(
                "With trials, y counts successes: multinomial and positive do not apply."
            )
        classes, successes = (0, 1), _successes(inputs, trials)
        y = successes / np.maximum(trials, 1)
    else:
        classes, y = _outcome(inputs, name, spec, classes)
        if given is not None and y.dtype.kind == "f" and weight_type in (None, "frequency"):
            successes = _whole_counts(y, given)
        if given is not None and successes is not None:  # the weights are the groups' sizes
            y = np.where(given > 0, successes.T / np.maximum(given, 1), y.T).T
            trials, given = given, None
    if given is not None:
        weight_type = kind_of_weights(inputs, given, y, len(classes), weight_type)
        weights: np.ndarray | None = given if trials is None else given * trials
    else:
        weights, weight_type = trials, "frequency" if "weights" in inputs.given else None
    if (labelled := inputs.given.get("labelled")) is not None:
        weights = labelled * (1.0 if weights is None else weights)
    if offset is not None and offset.shape[1:] != ((len(classes),) if multinomial else ()):
        raise InputError("An offset has one value per row; a multinomial's, one per row and class.")
    repeats = given if weight_type == "frequency" else None
    if weights is not None and not weights.all():
        repeats = (weights > 0) * (1.0 if repeats is None else repeats)
    totals = class_totals(y, weights, len(classes))
    if fitting and not totals.all():
        present = [label for label, total in zip(classes, totals, strict=True) if total]
        only = "only one class: " if len(present) == 1 else ""
        raise InputError(
            f"The class {classes[totals.argmin()]!r} of {name} has no rows of positive weight, "
            f"which leaves {only}{listing(present) or 'none'}."
        )
    factors = _class_weights(spec.class_weight, classes, totals)
    if factors is not None:
        y, weights = _weighted_by_class(y, weights, factors)
    whole = y.dtype.kind == "u" or trials is not None
    return Dataset(
        **vars(inputs),
        classes=classes,
        multinomial=multinomial,
        y=y,
        weights=weights,
        offset=offset,
        trials=trials,
        successes=successes,
        weight_type=weight_type,
        repeats=repeats,
        counted=whole and weight_type != "sampling" and factors is None,
        class_weight=None if factors is None else tuple(factors.tolist()),
    )


def _outcome(
    inputs: Inputs, name: str, spec: DataSpec, classes: Labels
) -> tuple[Labels, np.ndarray]:
    values = inputs.given["y"]
    if not isinstance(values, Factor) and values.ndim == 2:
        return _class_shares(inputs, spec, classes)
    unlabelled = not spec.multinomial and spec.positive is None and classes in ((), (0, 1))
    if unlabelled and _are_shares(values):
        return classes or (0, 1), inputs.numbers("y")
    factor = label_factor(values, name)
    classes = classes or choose_classes(factor, name, spec.positive, spec.multinomial)
    return classes, encode(factor, classes, name)


def _are_shares(values: Factor | np.ndarray) -> bool:
    """Whether they are numbers from 0 to 1 that are not all whole."""
    real = values if isinstance(values, np.ndarray) and values.dtype.kind == "f" else np.zeros(0)
    if not processes.total(np.count_nonzero((real > 0) & (real < 1))):
        return False
    return not processes.total(np.count_nonzero((real < 0) | (real > 1)))


def _class_shares(inputs: Inputs, spec: DataSpec, classes: Labels) -> tuple[Labels, np.ndarray]:
    shape = inputs.given["y"].shape
    classes = classes or tuple(range(shape[1]))
    if not spec.multinomial or spec.positive is not None or not 2 <= shape[1] == len(classes):
        raise InputError(
            f"y must have one value per row, but its shape is {shape}. Only a multinomial, with no "
            "positive, takes a column of probabilities for each class."
        )
    shares = inputs.numbers("y", least=0)
    totals = shares.sum(axis=1)
    if (wrong := abs(totals - 1) > NEARLY_WHOLE).any():
        raise InputError(
            f"Row {inputs.row_number(wrong.argmax())} of y sums to {totals[wrong][0]:g}, not 1. "
            "Divide counts by their row's total, and pass the totals as weights."
        )
    if _are_shares(shares):
        return classes, shares / totals[:, None]
    return classes, shares.argmax(axis=1).astype(np.min_scalar_type(len(classes)))


def _whole_counts(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    counts = (shares.T * sizes).T
    broken = np.count_nonzero(_is_fractional(counts)) + np.count_nonzero(sizes != np.rint(sizes))
    return None if processes.total(broken) else np.rint(counts)


def _is_fractional(counts: np.ndarray) -> np.ndarray:
    return ~np.isclose(counts, np.rint(counts), np.finfo(np.float32).eps, NEARLY_WHOLE)


def _weighted_by_class(
    y: np.ndarray, weights: np.ndarray | None, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    base = 1.0 if weights is None else weights
    if y.dtype.kind == "u":
        return y, base * factors[y]
    if y.ndim == 2:
        return y * factors / (y @ factors)[:, None], base * (y @ factors)
    mixed = factors[0] * (1 - y) + factors[1] * y
    return factors[1] * y / mixed, base * mixed


def _successes(inputs: Inputs, trials: np.ndarray) -> np.ndarray:
    successes = inputs.numbers("y", least=0)
    bad = (np.rint(successes) > trials) | _is_fractional(successes) | (trials != np.rint(trials))
    if bad.any():
        at = np.argmax(bad)
        raise InputError(
            f"Row {inputs.row_number(at)} has {successes[at]:g} successes in {trials[at]:g} "
            "trials. Both must be whole numbers, with no more successes than trials. For "
            "proportions, pass the trials as weights."
        )
    return np.rint(successes)


def _class_weights(wanted: Any, classes: Labels, totals: np.ndarray) -> np.ndarray | None:
    if wanted is None:
        return None
    if isinstance(wanted, str) and wanted == "balanced":
        return totals.sum() / (len(classes) * totals)
    if not isinstance(wanted, Mapping):
        raise InputError(f"class_weight must be 'balanced' or a dict by class, not {wanted!r}.")
    factors = np.ones(len(classes))
    for label, factor in wanted.items():
        if not (isinstance(factor, int | float | np.number) and 0 < factor < np.inf):
            raise InputError(f"The class weight of {label!r} must be positive, not {factor!r}.")
        factors[class_index(classes, label, "class_weight")] = factor
    return factors
