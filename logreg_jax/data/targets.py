"""Many outcomes for one X, each of which may lack the labels of some rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.files.matrices import load_array
from logreg_jax.data.files.reading import read
from logreg_jax.data.files.sources import Source, is_frame, is_table
from logreg_jax.data.formula.expressions import Expression
from logreg_jax.data.formula.parsing import Several
from logreg_jax.data.inputs import Inputs, Recipe, gather, options_for, tidy_response
from logreg_jax.data.labels import label_factor
from logreg_jax.data.spec import DataSpec
from logreg_jax.data.table import Column, Factor, Labels, Table, is_missing
from logreg_jax.errors import InputError
from logreg_jax.runtime.matrices import is_masked, is_sparse

# What a lone label is taken to be one of, unless another target shows its other class.
USUAL_CLASSES: tuple[Labels, ...] = ((False, True), (0, 1), (-1, 1), ("no", "yes"))


@dataclass(frozen=True)
class Targets:
    inputs: Inputs
    names: tuple[str, ...]
    columns: list[Column]  # on the rows of X
    responses: list[Expression] | None  # if they are the table's own

    def labelled(self, j: int) -> np.ndarray:
        return ~is_missing(self.columns[j])

    def dataset(self, j: int, spec: DataSpec, classes: Labels = ()) -> Dataset:
        """Target j's rows, in which those without a label weigh nothing."""
        inputs, y, labelled = self.inputs, self.columns[j], self.labelled(j)
        if not (labelled.any() or classes):
            raise InputError(f"The target {self.names[j]!r} has no labels. Leave it out.")
        given, recipe = dict(inputs.given, y=y), inputs.recipe
        if not labelled.all():
            given |= {"y": _filled(y, labelled, classes), "labelled": labelled}
        if self.responses is not None:
            recipe = replace(recipe, response=self.responses[j], formula=None)
        try:
            own = replace(inputs, given=given, recipe=recipe)
            return read_dataset(
                own, None, spec, classes=classes or self._if_one_class(given["y"], spec)
            )
        except InputError as error:
            raise InputError(f"In the target {self.names[j]!r}: {error}") from error

    def _if_one_class(self, y: Column, spec: DataSpec) -> Labels:
        values = y.codes if isinstance(y, Factor) else y
        if (values != values[0]).any() or (values.dtype.kind == "f" and 0 < values[0] < 1):
            return ()
        own = label_factor(y, "y")
        label = own.levels[own.codes[0]]
        others = [c.levels for c in self.columns if isinstance(c, Factor) and len(c.levels) == 2]
        known = [tuple(sorted(levels, key=str)) for levels in others] + [*USUAL_CLASSES]
        alike = (pair for pair in known if label in pair and type(label) is type(pair[0]))
        pair = next(alike, (f"not {label}", label))
        if spec.positive is None or spec.positive == pair[1]:
            return pair
        return pair[::-1] if spec.positive == label else (label, spec.positive)


def _filled(y: Column, labelled: np.ndarray, classes: Labels) -> Column:
    """With a valid label in each gap."""
    if not labelled.any():
        return Factor(np.zeros(len(y), int), classes[:1])
    if isinstance(y, np.ndarray) and ((y > 0) & (y < 1)).any():  # no successes in any trials
        return np.where(labelled, y, 0)
    return y[np.where(labelled, np.arange(len(y)), labelled.argmax())]


def read_targets(data: Any, Y: Any, spec: DataSpec, fitted: Recipe | None = None) -> Targets:
    """`Y` is (n, targets), a data frame, or with a table a formula or the names of its columns."""
    if isinstance(Y, list | tuple) and Y and all(isinstance(name, str) for name in Y):
        Y = " + ".join(f"`{name}`" for name in Y) + " ~ ."
    if isinstance(Y, str):
        inputs = gather(data, several := Several(Y), spec, fitted, (), (), None)
        assert inputs.table is not None
        return _from_table(inputs, inputs.table, several.responses(), own=True)
    if is_frame(Y) or isinstance(Y, dict):
        source = Source(Y, options_for(spec.options, fitted))
        table = read(source, source.header.names, set(), set())
        inputs = _positioned(data, Y, table.n, spec, fitted)
        responses = [Expression(name) for name in table.columns]
        return _from_table(inputs, table[inputs.given["y"]], responses, own=False)
    Y = load_array(Y)
    if Y is None or is_table(Y):
        raise InputError("Y must be an array, a data frame, or the names of the data's columns.")
    Y = Y.toarray() if is_sparse(Y) else Y.astype(float).filled(np.nan) if is_masked(Y) else Y
    if np.ndim(Y) != 2 or not np.shape(Y)[1]:
        raise InputError(f"Y must be (rows, targets), but its shape is {np.shape(Y)}.")
    inputs = _positioned(data, Y, len(Y), spec, fitted)
    columns = [*map(_column, np.ascontiguousarray(np.asarray(Y)[inputs.given["y"]].T))]
    return Targets(inputs, tuple(f"y{j}" for j in range(len(columns))), columns, None)


def _positioned(data: Any, Y: Any, n: int, spec: DataSpec, fitted: Recipe | None) -> Inputs:
    """With each complete row's position as its y."""
    # A pandas index goes along, so that `gather` sees if it is in another order than the data's.
    positions = (
        Y.iloc[:, :0].assign(row=np.arange(n))["row"] if hasattr(Y, "iloc") else np.arange(n)
    )
    return gather(data, positions, spec, fitted, (), (), None)


def _from_table(inputs: Inputs, table: Table, responses: list[Expression], own: bool) -> Targets:
    for response in responses:
        tidy_response(table, response, False, ())
    columns = [response.evaluate(table, [], learn=True) for response in responses]
    names = tuple(response.text for response in responses)
    return Targets(inputs, names, columns, responses if own else None)


def _column(values: np.ndarray) -> Column:
    if values.dtype.kind in "biuf":
        return values
    there = np.array([value is not None and value == value for value in values.tolist()])
    if values.dtype == object and all(isinstance(v, float | int) for v in values[there]):
        return np.where(there, values, np.nan).astype(float)
    factor, codes = label_factor(values[there], "Y"), np.full(len(values), -1, np.int32)
    codes[there] = factor.codes
    return Factor(codes, factor.levels)
