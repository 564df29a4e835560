"""The few lines that know which engine runs the mathematics: NumPy, or JAX.

Families, statistics and solver steps are written over an array's namespace. On NumPy they also take
leading axes of fits, where JAX would use `vmap`. Importing this does not import JAX.
"""

import sys
from collections.abc import Callable
from dataclasses import field
from types import ModuleType
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
# A NumPy array on the host, a JAX array on a device, or a tracer.
AnyArray: TypeAlias = Any

_ON_HOST = (np.ndarray, np.generic, float, int)
_pytrees: list[type] = []  # those that JAX has not been told of
_started: list[ModuleType] = []


def start_jax() -> Any:
    """JAX, once it knows the library's pytrees."""
    import jax

    _started[:] = [jax]
    while _pytrees:
        jax.tree_util.register_dataclass(_pytrees.pop())
    return jax


def pytree(cls: type[T]) -> type[T]:
    """Mark a dataclass whose fields JAX may trace, but for the `static` ones."""
    _pytrees.append(cls)
    if _started:
        start_jax()
    return cls


def static(**options: Any) -> Any:
    return field(metadata={"static": True}, **options)


def namespace(array: AnyArray) -> Any:
    return np if isinstance(array, _ON_HOST) else sys.modules["jax.numpy"]


def matmul(a: AnyArray, b: AnyArray) -> AnyArray:
    """a @ b at full precision. By default GPUs round float32 to TF32, and TPUs to bfloat16."""
    if isinstance(a, _ON_HOST) and isinstance(b, _ON_HOST):
        return np.matmul(a, b)
    return sys.modules["jax.numpy"].matmul(a, b, precision="highest")


def dot(a: AnyArray, b: AnyArray) -> AnyArray:
    """Over the last axis."""
    return matmul(a, b) if a.ndim == b.ndim == 1 else (a * b).sum(axis=-1)


def cond(condition: AnyArray, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if not isinstance(condition, _ON_HOST):
        return sys.modules["jax"].lax.cond(condition, if_true, if_false)
    if np.ndim(condition) == 0:
        return if_true() if condition else if_false()
    return select(condition, if_true(), if_false())


def select(condition: AnyArray, new: T, old: T) -> T:
    """For each fit of a batch, one or the other of two named tuples of arrays."""
    if new is old or condition.all():
        return new
    if not condition.any():
        return old
    if isinstance(new, tuple) and isinstance(old, tuple):
        return type(new)(*(select(condition, *pair) for pair in zip(new, old, strict=True)))
    spare = max(np.ndim(new), np.ndim(old), 1) - 1  # type: ignore[arg-type]
    return np.where(condition.reshape(-1, *[1] * spare), new, old)  # type: ignore[call-overload]


def tree_map(function: Callable[..., Any], tree: Any) -> Any:
    """Over an array, or a tuple of arrays and Nones."""
    if not isinstance(tree, tuple):
        return None if tree is None else function(tree)
    parts = [tree_map(function, part) for part in tree]
    return type(tree)(*parts) if type(tree) is not tuple else tuple(parts)


class lazy(Generic[T]):
    """`functools.cached_property`, without Python 3.11's lock, at which threads take turns."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, owner: object, kind: object = None) -> T:
        value = vars(owner)[self._compute.__name__] = self._compute(owner)
        return value
