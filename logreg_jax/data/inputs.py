"""Gather X and the per-row vectors from arrays, batches or a table, all on the same rows."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from logreg_jax.data.files.cells import DOUBTFUL, number_or_none
from logreg_jax.data.files.frames import as_cells
from logreg_jax.data.files.matrices import is_libsvm, load_array, read_libsvm
from logreg_jax.data.files.reading import parse, read
from logreg_jax.data.files.sources import Source, is_table
from logreg_jax.data.formula.dates import read_dates
from logreg_jax.data.formula.design import Design
from logreg_jax.data.formula.expressions import Expression, as_numbers, date_orders
from logreg_jax.data.formula.parsing import (
    Formula,
    Several,
    every_column,
    parse_formula,
    role_expression,
)
from logreg_jax.data.labels import tidy_outcome
from logreg_jax.data.levels import is_code, level_counts, note_doubtful, unseen_as_missing
from logreg_jax.data.spec import NUMERIC_ROLES, DataSpec
from logreg_jax.data.table import (
    Column,
    Factor,
    Labels,
    ReadOptions,
    Table,
    as_factor,
    folded,
    is_missing,
)
from logreg_jax.errors import InputError
from logreg_jax.runtime import processes
from logreg_jax.runtime.matrices import as_matrix, is_masked, is_sparse
from logreg_jax.runtime.spool import MEMORY_BYTES, Spool
from logreg_jax.runtime.threads import read_ahead

Roles = tuple[str, ...]

CATEGORICAL_TYPES = ("category", "Enum", "dictionary")  # of pandas, polars and Arrow


@dataclass(frozen=True)
class Recipe:
    """How a fit read its data, so that other data can be read the same way."""

    design: Design | None = None
    response: Expression | None = None
    # The column that served as weights, offset, trials or cluster; None where it was an array.
    roles: dict[str, str | None] = field(default_factory=dict)
    missing: tuple[str, ...] = ()
    thousands: str | None = None
    formula: str | None = None  # as it was written
    first_index: int | None = None  # what a LIBSVM file called its first column
    dates: dict[str, str] = field(default_factory=dict)  # each such column's "dmy", "mdy" or ""


@dataclass(frozen=True)
class Inputs:
    """The part of a `Dataset` that needs no knowledge of the outcome's classes."""

    X: Any
    # "y" and each given role. Those of a table are cleaned columns; the others are unchecked.
    given: dict[str, Any]
    recipe: Recipe
    intercept: bool  # False also if the formula removes it
    table: Table | None  # the complete rows
    complete: np.ndarray | None  # which of the table's rows those are

    @property
    def design(self) -> Design | None:
        return self.recipe.design

    @property
    def n_dropped(self) -> int:
        """This process's incomplete rows."""
        return 0 if self.complete is None else len(self.complete) - self.X.shape[0]

    def row_number(self, position: int | np.integer) -> int:
        """What messages call a row of X."""
        return int(position if self.table is None else self.table.row_numbers[position])

    def numbers(self, role: str, least: float = -np.inf) -> np.ndarray:
        try:
            values = np.asarray(as_numbers(self.given[role], role), np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{role} must be numbers: {error}") from error
        good = np.isfinite(values) & (values >= least)
        if not good.all():
            at = tuple(np.argwhere(~good)[0])
            kind = "negative" if np.isfinite(values[at]) else "NaN or infinite"
            row = self.row_number(at[0])
            raise InputError(f"{role} has the {kind} value {values[at]} in row {row}.")
        return values


def gather(
    data: Any,
    y: Any,
    spec: DataSpec,
    fitted: Recipe | None,
    classes: Labels,
    optional: Roles,
    width: int | None,
) -> Inputs:
    if isinstance(data, Inputs):  # already read, for several fits
        return Inputs(*(getattr(data, part.name) for part in fields(Inputs)))
    is_formula = isinstance(data, str) and "~" in data[1:] and not os.path.exists(data)
    if is_formula and (os.path.exists(y) if isinstance(y, str) else is_table(y)):
        raise InputError(f"The data comes before the formula, as in fit(data, {data!r}).")
    roles: dict[str, Any] = spec.roles
    named, first_index = data, None
    data, y = load_array(data), load_array(y)
    if is_libsvm(data):
        data, labels, first_index = read_libsvm(data, width, (fitted or Recipe()).first_index)
        y = labels if y is None else y
    if data is not named and (y is None or isinstance(y, str)):
        raise InputError(
            f"{named} has no named columns, so it takes no formula. A LIBSVM file holds its own "
            "labels; for others, give an array of them or a .npy file."
        )
    for name, vector in {"y": y, **roles}.items():
        _require_same_order(data, vector, name)
    has_design = fitted is not None and fitted.design is not None and not hasattr(data, "shape")
    if isinstance(y, str | Several) or is_table(data) or (has_design and y is None):
        source = Source(data, options_for(spec.options, fitted))
        absent = [role for role in optional if role in roles and roles[role] not in source.header]
        roles = {role: value for role, value in roles.items() if role not in absent}
        return _from_table(source, y, roles, spec, fitted, classes)
    roles = {role: value for role, value in roles.items() if role not in optional}
    if y is None:
        data, y, batch_roles = _from_batches(data)
        roles |= batch_roles
    for role, value in roles.items():
        if isinstance(value, str):
            raise InputError(f"{role}={value!r} names a column, but the data is not a table.")
    if fitted is not None and fitted.design is not None:
        fitted.design.require_plain()
    X = as_matrix(data)
    vectors = {name: _vector(value, name, X.shape[0]) for name, value in {"y": y, **roles}.items()}
    recipe = Recipe(roles=dict.fromkeys(roles), first_index=first_index)
    return Inputs(X, vectors, recipe, spec.intercept, None, None)


def _require_same_order(data: Any, vector: Any, name: str) -> None:
    """Rows are matched by position, which is wrong for a pandas Series that was sorted apart."""
    ours: Any = getattr(data, "index", None)
    theirs: Any = getattr(vector, "index", None)
    if not (hasattr(ours, "equals") and hasattr(theirs, "equals")):
        return
    if len(ours) == len(theirs) and not ours.equals(theirs) and ours.isin(theirs).all():
        raise InputError(
            f"{name} has the data's index in another order. Align it with .reindex(data.index), "
            "or pass .to_numpy() to match the rows by position."
        )


def options_for(options: ReadOptions | None, fitted: Recipe | None) -> ReadOptions:
    """What was declared for a fit holds wherever its model is used."""
    options = options or ReadOptions()
    if fitted is None:
        return options
    thousands = options.thousands or (None if options.decimal else fitted.thousands)
    return replace(options, missing=options.missing + fitted.missing, thousands=thousands)


def _vector(values: Any, name: str, n: int) -> Column:
    array = _array(values, name, n)
    if name != "y" or isinstance(values, np.ndarray):
        return array
    if not str(getattr(values, "dtype", getattr(values, "type", ""))).startswith(CATEGORICAL_TYPES):
        return array
    factor = as_factor(parse(as_cells(values), ReadOptions(), False, True))
    if (missing := is_missing(factor)).any():
        raise InputError(f"y has a missing value in row {missing.argmax()}.")
    return factor


def _array(values: Any, name: str, n: int) -> np.ndarray:
    if is_masked(values) and np.ma.is_masked(values):
        raise InputError(f"{name} has a masked value in row {np.ma.getmaskarray(values).argmax()}.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have one value per row, not lists of them.") from error
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim != 1 and not (name in ("y", "offset") and array.ndim == 2):
        raise InputError(f"{name} must have one value per row, but its shape is {array.shape}.")
    if len(array) != n:
        raise InputError(f"The lengths differ: X has {n} rows, but {name} has {len(array)}.")
    return array


def _from_batches(batches: Any) -> tuple[Any, np.ndarray, dict[str, Any]]:
    """Batches of (X, y), (X, y, weights) or (X, y, weights, offset), read once."""
    batches = batches() if callable(batches) else batches
    if hasattr(batches, "shape") or not isinstance(batches, Iterable):
        raise InputError("y is missing: pass labels, a formula, or batches of (X, y).")

    def copied(batch: Any) -> tuple[Any, list[np.ndarray]]:
        if not isinstance(batch, tuple | list) or not 2 <= len(batch) <= 4 or np.isscalar(batch[0]):
            raise InputError("y is missing, so each batch must be (X, y) or (X, y, weights).")
        X = as_matrix(batch[0])
        vectors = [_array(vector, "a batch's vector", X.shape[0]).copy() for vector in batch[1:]]
        # A producer may reuse its buffers, and whole numbers in one batch may be reals in the next.
        exact = np.float32 if X.dtype == np.float32 else np.float64
        return X.copy() if is_sparse(X) else np.array(X, exact), vectors

    sparse_parts: list[Any] = []
    spool, vector_parts, layout = Spool(MEMORY_BYTES), [], None
    for number, (X, vectors) in enumerate(read_ahead(map(copied, batches))):
        kind = "sparse" if is_sparse(X) else X.dtype
        this = f"{X.shape[1]} {kind} columns, {len(vectors)} vectors"
        if (layout := layout or this) != this:
            raise InputError(f"Batch {number} has {this}, but the first has {layout}.")
        (sparse_parts if is_sparse(X) else spool).append(X)
        vector_parts.append(vectors)
    if layout is None:
        raise InputError("The data has no rows.")
    y, *others = (np.concatenate(parts) for parts in zip(*vector_parts, strict=True))
    if sparse_parts:
        from scipy.sparse import vstack

    X = vstack(sparse_parts) if sparse_parts else spool.finish()
    return X, y, dict(zip(("weights", "offset"), others, strict=False))


def _from_table(
    source: Source,
    y: Any,
    roles: dict[str, Any],
    spec: DataSpec,
    fitted: Recipe | None,
    classes: Labels,
) -> Inputs:
    named = {role: name for role, name in roles.items() if isinstance(name, str)}
    design = fitted.design if fitted else None
    reserved = [c for name in named.values() for c in role_expression(name, source.header).columns]
    formula = _formula(source, y, reserved, fitted)
    for role, text in formula.roles:
        if role in roles and named.get(role) != text:
            raise InputError(f"The formula already gives the {role}, so leave out that option.")
    roles, named = roles | dict(formula.roles), named | dict(formula.roles)
    computed = {
        role: expression
        for role in ("offset", "trials")
        if role in named and (expression := role_expression(named[role], source.header)).computed
    }
    plain = {role: name for role, name in named.items() if role not in computed}
    outcomes = y.responses() if isinstance(y, Several) else []
    table, dates = _read_columns(source, formula, plain, fitted, [*outcomes, *computed.values()])
    arrays = {role: value for role, value in roles.items() if role not in named}
    if formula.response is None:
        arrays["y"] = np.arange(table.n) if outcomes else y
    elif "trials" not in roles:
        tidy_response(table, formula.response, spec.multinomial, classes)
    vectors = {role: _vector(value, role, table.n) for role, value in arrays.items()}
    for role, name in plain.items():
        if role not in NUMERIC_ROLES:
            table.columns[name] = _tidy_ids(table.columns[name], name, table.notes)
    # A missing id is no reason to drop its row.
    needed = {name for role, name in plain.items() if role != "ids"} | set(formula.columns)
    needed.update(name for expression in computed.values() for name in expression.columns)
    complete = replace(table, columns={name: table.columns[name] for name in needed}).complete()
    if not processes.total(np.count_nonzero(complete)):
        raise _no_complete_rows(table)
    whole = table
    if not complete.all():
        table = table[np.flatnonzero(complete)]
        vectors = {role: vector[complete] for role, vector in vectors.items()}
    for role, name in plain.items():
        column = table.columns[name]
        vectors[role] = as_numbers(column, name) if role in NUMERIC_ROLES else as_factor(column)
    vectors |= {role: expression.evaluate(table, []) for role, expression in computed.items()}
    if formula.response is not None:
        vectors["y"] = formula.response.evaluate(table, [], learn=True)
        if (base := formula.response.reference) and not classes:
            vectors["y"] = base.declared(as_factor(vectors["y"]), formula.response.text)
    intercept = spec.intercept and formula.intercept
    design = design or Design.learn(formula.terms, intercept, table, whole)
    X = design.matrix(table)
    recipe = Recipe(
        design,
        formula.response,
        {role: named.get(role) for role in roles},
        source.options.missing,
        source.options.thousands,
        y if isinstance(y, str) and "~" in y else None,
        dates=dates,
    )
    return Inputs(X, vectors, recipe, intercept, table, complete)


def tidy_response(table: Table, response: Expression, multinomial: bool, classes: Labels) -> None:
    if any(folded(word) in DOUBTFUL for word in response.words):
        return
    for name in response.text_columns if response.computed else response.columns:
        column = table.columns[name]
        if classes and not response.computed and isinstance(column, Factor):
            table.columns[name] = unseen_as_missing(column, classes, only_doubtful=True)
        elif response.words or not response.computed:
            table.columns[name] = tidy_outcome(
                column, name, multinomial, table.notes, any(map(is_code, response.words))
            )


def _tidy_ids(column: Column, name: str, notes: list[str]) -> Column:
    """Ids are read as text. Among numbers "NA" is missing, but among words it may be Namibia."""
    if not isinstance(column, Factor) or column.declared:
        return column
    counts = level_counts(column)
    if all(number_or_none(v) is not None for v in counts if str(v).lower() not in DOUBTFUL):
        return column.without([str(level).lower() in DOUBTFUL for level in column.levels])
    note_doubtful(counts, name, notes)
    return column


def _formula(source: Source, y: Any, reserved: list[str], fitted: Recipe | None) -> Formula:
    if fitted is not None and fitted.design is not None:
        y = None if isinstance(y, str) and "~" in y else y  # the model's own formula, given again
        response = Expression(y) if isinstance(y, str) else fitted.response if y is None else None
        if response is None and y is None:
            raise InputError("The model was fitted to an array of labels, so pass y again.")
        terms = [tuple(part.expression for part in term) for term in fitted.design.terms]
        return Formula(response, terms, True)
    if y is None:
        raise InputError(
            "Name the outcome: pass a formula such as 'y ~ a + b', or a column's name."
        )
    if isinstance(y, Several):
        return y.parse(source.header, reserved)
    if isinstance(y, str):
        return parse_formula(y, source.header, reserved)
    return Formula(None, every_column(source.header, reserved), True)


def _read_columns(
    source: Source,
    formula: Formula,
    named: dict[str, str],
    fitted: Recipe | None,
    others: list[Expression],
) -> tuple[Table, dict[str, str]]:
    """The table, and the order of day and month in each column of dates."""
    formula = formula._replace(terms=[*formula.terms, tuple(others)])
    design = fitted.design if fitted else None
    used = formula.columns
    names = dict.fromkeys([*used, *named.values()])
    numeric = {name for role, name in named.items() if role in NUMERIC_ROLES}
    as_text = {name for role, name in named.items() if role not in NUMERIC_ROLES} - set(used)
    as_text |= {name for expression in formula.expressions for name in expression.text_columns}
    if design is not None:
        as_text |= design.text_columns
        numeric |= set(design.variables) - as_text
    table = read(source, list(names), as_text, numeric)
    orders = date_orders(formula.expressions, fitted.dates if fitted else {})
    dates = read_dates(table, orders, pooled=True)
    return table if design is None else design.blank_unknown(table, only_doubtful=True), dates


def _no_complete_rows(table: Table) -> InputError:
    if table.n == 0:
        return InputError("The data has no rows.")
    missing = {name: int(is_missing(column).sum()) for name, column in table.columns.items()}
    worst = max(missing, key=missing.__getitem__)
    return InputError(
        f"No rows are complete: column {worst!r} is missing in {missing[worst]} of {table.n}."
    )
