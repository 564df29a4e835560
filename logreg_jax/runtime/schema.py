"""Check plain data from a model file or a config against the dataclass that it should fill."""

import math
import sys
import types
import typing
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np

from logreg_jax.errors import InputError, unknown

NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def build(kind: Any, value: Any, where: str) -> Any:
    """`value` as the type `kind`, or an error that names the key at fault."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _one_of(arguments, value, where)
    if is_dataclass(kind):
        return _record(kind, _require(dict, "a table", value, where), where)
    if kind is np.ndarray:  # far quicker than number by number
        return np.array(_require(list, "a list", value, where), float)
    if origin is dict:
        items = _require(dict, "a table", value, where).items()
        return {key: build(arguments[1], item, f"{where}.{key}") for key, item in items}
    if origin is tuple:
        items = _require(list, "a list", value, where)
        return tuple(build(arguments[0], item, where) for item in items)
    if type(value) is int and abs(value) > sys.float_info.max:
        raise InputError(f"{where} is too large a number.")
    if kind is float and type(value) is int:
        return float(value)
    if kind is float and type(value) is float and math.isnan(value):
        raise InputError(f"{where} must be a number, not NaN.")
    return value if kind is Any else _require(kind, NAMES.get(kind, "empty"), value, where)


def _require(kind: Any, name: str, value: Any, where: str) -> Any:
    if type(value) is not kind:
        raise InputError(f"{where} must be {name}, not {repr(value)[:40]}.")
    return value


def _one_of(kinds: tuple[Any, ...], value: Any, where: str) -> Any:
    """The error is that of the alternative which `value` looks like, or else of the first."""
    wanted = tuple if isinstance(value, list) else type(value)
    for kind in kinds:
        if wanted is (dict if is_dataclass(kind) else typing.get_origin(kind) or kind):
            return build(kind, value, where)
    return build(kinds[0], value, where)


def _record(kind: Any, value: dict[str, Any], where: str) -> Any:
    hints, prefix = typing.get_type_hints(kind), f"{where}." if where else ""
    for key in value.keys() - hints.keys():
        raise unknown(f"key in [{where}]" if where else "key", key, hints)
    for field in fields(kind):
        if field.name not in value and field.default is field.default_factory is MISSING:
            raise InputError(f"The key {prefix}{field.name} is missing.")
    return kind(**{key: build(hints[key], item, prefix + key) for key, item in value.items()})
