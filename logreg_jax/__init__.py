"""Logistic regression on JAX.

`__init__.pyi` lists the public names. Each is imported on first use, so a job loads only its own.
"""

import ast
from importlib import import_module

__version__ = "0.1.0"

_HOME_OF = {
    alias.name: statement.module
    for statement in ast.parse(__spec__.loader.get_data(f"{__path__[0]}/__init__.pyi")).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOME_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
