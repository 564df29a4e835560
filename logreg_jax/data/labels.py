"""From the outcome as given to class indices."""

from collections import Counter
from typing import Any

import numpy as np

from logreg_jax.data.files.cells import DOUBTFUL
from logreg_jax.data.levels import (
    alphabetical,
    find_levels,
    in_order,
    is_code,
    level_counts,
    merge_spellings,
    note_doubtful,
)
from logreg_jax.data.table import Column, Factor, Label, Labels, as_factor, folded, plain_number
from logreg_jax.errors import InputError, listing
from logreg_jax.runtime import processes

MOST_CLASSES = 10_000


def label_factor(values: Any, name: str) -> Factor:
    """An array of labels of any type, none missing."""
    if isinstance(values, Factor):
        return values
    array = np.asarray(values)
    factor = _two_valued(array) if array.dtype.kind in "biufU" and len(array) else None
    if factor is not None:
        return factor
    if array.dtype.kind in "iuf":
        finite = np.where(np.isinf(array), np.nan, array) if array.dtype.kind == "f" else array
        factor = as_factor(finite)
    else:
        seen: dict[Any, int] = {}
        items = (array.astype(str) if array.dtype.kind in "SMm" else array).tolist()
        codes = np.array([seen.setdefault(item, len(seen)) for item in items], np.int32)
        usable = [isinstance(v, str | int | float | np.generic) and v == v for v in seen]
        codes = np.where(np.array(usable, bool)[codes], codes, -1)
        factor = Factor(codes, tuple(map(_plain, seen)))
    if factor.codes.min(initial=0) < 0:
        row = int(np.argmin(factor.codes))
        raise InputError(f"{name} has {array[row]} (NaN, infinite or missing) in row {row}.")
    return factor


def _plain(value: Any) -> Label:
    value = value.item() if isinstance(value, np.generic) else value
    return plain_number(value) if isinstance(value, float) else value


def _two_valued(array: np.ndarray) -> Factor | None:
    """The common case, without the sort that would cost more than a pass of the solver."""
    differs = array != array[0]
    other = array[np.argmax(differs)]
    finite = array.dtype.kind != "f" or np.isfinite([array[0], other]).all()
    if finite and np.count_nonzero(array == other) == np.count_nonzero(differs):
        return Factor(differs.view(np.int8), (_plain(array[0]), _plain(other)))
    return None


def tidy_outcome(
    column: Column, name: str, multinomial: bool, notes: list[str], as_written: bool
) -> Column:
    """A table's outcome. Beside two real labels, "NA" is missing and "YES" is "yes"."""
    if not isinstance(column, Factor) or column.declared:
        return column
    counts = level_counts(column)
    # "None" beside "Mild" and "Severe" is more likely a third class.
    blank = Counter({v: n for v, n in counts.items() if folded(v) in DOUBTFUL - {"none"}})
    if not multinomial and len(set(map(folded, counts - blank))) == 2:
        counts -= blank
        if blank:
            notes.append(f"{name}: {listing(blank)} was taken as missing.")
    note_doubtful(counts, name, notes)
    as_written |= multinomial and any(map(is_code, counts))
    if len(counts) > 2 and not as_written:
        counts = merge_spellings(counts, name, notes)
    levels = tuple(counts)
    codes = column.lookup(find_levels(column, levels), -1).astype(np.int32)
    if set(map(folded, levels)) <= {"true", "false"}:
        levels = tuple(folded(level) == "true" for level in levels)
    return Factor(codes, levels)


def choose_classes(factor: Factor, name: str, positive: Label | None, multinomial: bool) -> Labels:
    """The classes in their declared order, or else sorted; of two, the event comes last."""
    two = factor.codes.dtype == np.int8 and processes.count() == 1  # both are known to occur
    present = list(factor.levels if two else level_counts(factor))
    text = all(isinstance(level, str) for level in present)
    if factor.declared:
        classes = tuple(present)
    else:
        classes = tuple(sorted(present, key=alphabetical)) if text else in_order(present)
    if len(classes) < 2:
        raise InputError(f"{name} has only one class, {listing(classes)}. A fit needs two.")
    if multinomial:
        if positive is not None:
            raise InputError(
                "positive names the event of a binary fit. A multinomial's base is its first "
                "class: declare the order with a categorical."
            )
        fractional = not factor.declared and any(isinstance(level, float) for level in classes)
        if fractional or len(classes) > MOST_CLASSES:
            raise InputError(f"{name} looks continuous, with values {listing(classes)}.")
        return classes
    if len(classes) > 2:
        raise InputError(
            f"{name} has {len(classes):,} classes, more than two: {listing(classes)}. Pass "
            "multinomial=True (--multinomial) for several classes, trials for counts, or write "
            f"I({name} == {classes[-1]!r}) in a formula for one against the rest."
        )
    if positive is None:
        return classes
    event = class_index(classes, positive, "positive")
    return classes[1 - event], classes[event]


def class_index(classes: Labels, label: Any, role: str) -> int:
    one = Factor(np.zeros(0, int), (_plain(label),))
    position = find_levels(one, classes)[0] if np.isscalar(label) else -1
    if position < 0:
        raise InputError(f"{role} names {label!r}, but the classes are {listing(classes)}.")
    return position


def encode(factor: Factor, classes: Labels, name: str) -> np.ndarray:
    """Each row's position among `classes`, in the narrowest unsigned type."""
    positions = find_levels(factor, classes)
    if factor.codes.dtype == np.int8 and sorted(positions) == [0, 1]:
        return factor.codes.view(np.uint8) ^ np.uint8(positions[0])
    codes = factor.lookup(positions, -1)
    if codes.min(initial=0) < 0:
        label = factor.levels[factor.codes[np.argmin(codes)]]
        raise InputError(f"{name} has the label {label!r}; the model knows {listing(classes)}.")
    return codes.astype(np.min_scalar_type(len(classes)))
