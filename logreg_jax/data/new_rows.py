"""New data, as the columns that a model was fitted on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.data.files.matrices import is_libsvm, load_array, read_libsvm
from logreg_jax.data.files.reading import tables
from logreg_jax.data.files.sources import Batch, Source, is_frame, is_table
from logreg_jax.data.formula.dates import read_dates
from logreg_jax.data.formula.design import Design, Part
from logreg_jax.data.formula.expressions import Expression, as_numbers, date_orders
from logreg_jax.data.formula.parsing import role_expression
from logreg_jax.data.inputs import Recipe, options_for
from logreg_jax.data.table import ReadOptions
from logreg_jax.errors import InputError, unknown
from logreg_jax.runtime.matrices import as_matrix

UNSEEN = ("error", "empty", "reference")


class NewRows(NamedTuple):
    X: Any  # the complete rows
    offset: np.ndarray | None
    complete: np.ndarray | None = None  # which rows those are, if some may be missing
    batch: Batch | None = None  # the raw cells, ending with those of the `extra` columns
    unseen: str = "reference"  # the policy for rows that the training data cannot determine
    numbers: range | np.ndarray | None = None  # what messages call each row of X

    def spread(self, values: np.ndarray) -> np.ndarray:
        return spread_over(self.complete, values)


def spread_over(complete: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    """One entry for every row, with NaN for the incomplete."""
    if complete is None or len(values) == len(complete):
        return values
    full = np.full((len(complete), *values.shape[1:]), np.nan)
    full[complete] = values
    return full


def new_rows(
    recipe: Recipe,
    names: tuple[str, ...],
    data: Any,
    offset: Any = None,
    unseen: str = "error",
    options: ReadOptions | None = None,
    extra: tuple[str, ...] = (),
) -> Iterator[NewRows]:
    """The rows of `data` as the model's columns, a batch at a time."""
    if unseen not in UNSEEN:
        raise unknown("policy for unseen levels", unseen, UNSEEN)
    data = load_array(data)
    if is_libsvm(data):
        data = read_libsvm(data, len(names), recipe.first_index).X
    if hasattr(data, "to_frame") and hasattr(data, "iloc") and data.ndim == 1 and len(names) > 1:
        data = data.to_dict()  # one row of a pandas frame
    if offset is None and "offset" in recipe.roles and (offset := recipe.roles["offset"]) is None:
        raise InputError("The model was fitted with an offset, so predictions need offset too.")
    if is_table(data) or isinstance(data, Iterator):
        source = Source(data, options_for(options, recipe))
        design = recipe.design or _plain_design(names, source, is_frame(data))
        return _from_table(design, recipe.dates, source, offset, unseen, extra)
    X = as_matrix(data if np.ndim(data) != 1 or len(names) == 1 else np.asarray(data)[None])
    if recipe.design is not None:
        recipe.design.require_plain()
    if X.shape[1] != len(names):
        raise InputError(f"X has {X.shape[1]} columns, but the model has {len(names)}.")
    if isinstance(offset, str):
        raise InputError(f"The model's offset is the column {offset!r}. Pass offset as an array.")
    return iter([NewRows(X, _offset_rows(offset, 0, X.shape[0], last=True), unseen=unseen)])


def _plain_design(names: tuple[str, ...], source: Source, by_position: bool) -> Design:
    """For a model of arrays: the columns x0, x1, ..., or else a frame's columns in order."""
    if by_position and len(source.header.names) == len(names) and names[0] not in source.header:
        names = tuple(source.header.names)
    return Design(tuple((Part(Expression(name)),) for name in names))


def _offset_rows(offset: Any, start: int, n: int, last: bool) -> np.ndarray | None:
    if offset is None:
        return None
    values = np.asarray(offset, float)
    if values.ndim == 0:
        return np.full(n, values)
    if len(values) < start + n or (last and len(values) > start + n):
        raise InputError(
            f"offset has {len(values)} rows, which is not one for each row of the data."
        )
    return values[start : start + n]


def _from_table(
    design: Design,
    dates: dict[str, str],
    source: Source,
    offset: Any,
    unseen: str,
    extra: tuple[str, ...],
) -> Iterator[NewRows]:
    named = [role_expression(offset, source.header)] if isinstance(offset, str) else []
    names = list(dict.fromkeys([*design.variables, *(n for own in named for n in own.columns)]))
    as_text, start = design.text_columns.union(*(own.text_columns for own in named)), 0
    dates = date_orders([*(part.expression for part in design.parts), *named], dates)
    for table, batch in tables(source, names, as_text, set(names) - as_text, extra):
        dates = read_dates(table, dates, pooled=False)
        table = design.blank_unknown(table, only_doubtful=unseen != "empty")
        complete = table.complete()
        shift = None if named else _offset_rows(offset, start, table.n, last=False)
        start += table.n
        if not complete.all():
            table = table[np.flatnonzero(complete)]
            shift = None if shift is None else shift[complete]
        if named:
            shift = as_numbers(named[0].evaluate(table, []), offset)
        X = design.matrix(table, unseen_as_reference=unseen == "reference")
        yield NewRows(X, shift, complete, batch, unseen, table.row_numbers)
    if not named:
        _offset_rows(offset, start, 0, last=True)
