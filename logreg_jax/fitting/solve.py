"""`solve`: a fit that is a JAX function, for use under `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax.core.families import Binary, Multinomial
from logreg_jax.core.layout import Params
from logreg_jax.core.losses import hinge_loss, logistic_loss, squared_loss
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.solution import Solution, Status
from logreg_jax.runtime.engines import AnyArray
from logreg_jax.runtime.machine import default_devices, machine_of
from logreg_jax.runtime.matrices import as_matrix, is_jax, is_sparse
from logreg_jax.solvers.choice import resolve
from logreg_jax.solvers.minibatch.description import MiniBatch
from logreg_jax.solvers.minimise import Settings
from logreg_jax.solvers.state import DEFAULT_TOL
from logreg_jax.solvers.traced.program import Arrays, Plan, solve_compiled

LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "logistic": logistic_loss,
    "squared": squared_loss,
    "hinge": hinge_loss,
}


def solve(
    X: Any,
    y: Any,
    *,
    l2: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    loss: str | Callable[[Array, Array], Array] = "logistic",
    regularizer: Callable[[Params], Array] | None = None,
    solver: Any = "auto",
    init: Params | None = None,
    tol: Any = DEFAULT_TOL,
    max_steps: int | None = None,
    intercept: bool = True,
    classes: int | None = None,
    history: bool = False,
) -> Solution:
    """Minimise the cost for X (n, d) and y (n,), in their dtype. Bad values give a status.

    `l2` is a scalar or (d,). `loss` is "logistic", "squared", "hinge", or an elementwise function
    of (logits, y). `regularizer` maps `Params` to a smooth scalar, which is added to the summed
    loss. The model is multinomial if y holds indices of so many `classes`, or probabilities (n, k).

    The parameters have derivatives with respect to X, y, l2, weights, offset and whatever `loss`
    and `regularizer` close over. They come from the implicit function theorem, so they cost one
    linear solve and are NaN unless the status is "converged".

    A first-order solver with `tol=0` just takes `max_steps` steps, and the derivatives are those of
    the steps: also with respect to `init`, the step size and whatever the optimiser closes over.
    """
    settings = Settings(resolve(solver), max_steps=max_steps)
    if isinstance(settings.solver, MiniBatch):
        raise InputError("Mini-batches run in fit, not in solve.")
    if isinstance(loss, str) and loss not in LOSSES:
        raise unknown("loss", loss, LOSSES)
    X, y, weights, offset, l2 = _matrix(X), *map(_numbers, (y, weights, offset, l2))
    init = None if init is None else Params(*map(_numbers, init))
    if classes is None and np.ndim(y) == 2 and y.shape[1] > 1:
        classes = y.shape[1]
    _check_shapes(X, classes, y=y, weights=weights, offset=offset, l2=l2, init=init)
    row_loss = LOSSES[loss] if isinstance(loss, str) else loss
    own = None if row_loss is logistic_loss else row_loss
    if own is not None and classes is not None:
        raise InputError("Several classes take only the softmax loss. Leave out loss.")
    family = Binary(own, smooth=own is not hinge_loss) if classes is None else Multinomial(classes)
    steps = settings.step_limit if family.smooth or max_steps is not None else 500
    name = settings.solver if isinstance(settings.solver, str) else ""
    traced = any(isinstance(value, jax.core.Tracer) for value in (tol, steps))
    fixed_steps = int(steps) if not name and not traced and tol == 0 else None
    length = steps + 1 if history else 0
    fused = machine_of(default_devices()[0]).accelerated
    plan = Plan(family, regularizer, name, intercept, length, fixed_steps, fused)
    arrays = Arrays(X, y, weights, offset, l2)
    found = solve_compiled(plan, arrays, None if name else settings.solver, init, tol, steps)
    return Solution(found.params, Status(found.code), found.steps, found.history)


def _matrix(X: Any) -> AnyArray:
    if is_sparse(X):
        raise InputError("solve takes dense rows. Use fit for sparse ones.")
    if not isinstance(X, list | tuple) and jnp.result_type(float) != np.float64:
        X = X if is_jax(X) else as_matrix(X).reshape(np.shape(X))
        large = isinstance(X, np.ndarray) and X.dtype.kind in "iu" and abs(X).max(initial=0) > 2**24
        if X.dtype == np.float64 or large:
            raise InputError(
                f"X is {X.dtype}, which JAX would round to float32. Enable float64 with "
                "jax.config.update('jax_enable_x64', True), cast X yourself, or use fit."
            )
    return _numbers(X)


def _numbers(value: Any) -> AnyArray:
    """An array, made without JAX if possible: each of its operations compiles for each shape."""
    if value is None or is_jax(value):
        return value
    if any(map(is_jax, jax.tree.leaves(value))):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
        return array if array.dtype.kind in "fV" else array.astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"X, y, weights, offset, l2 and init must be numbers: {error}") from error


def _check_shapes(X: Array, classes: int | None, **given: Any) -> None:
    if X.ndim != 2 or len(X) == 0:
        raise InputError(f"X must have rows and columns, but its shape is {X.shape}.")
    (n, d), outputs = X.shape, (classes,) if classes else ()
    allowed = {
        "y": [(n, *outputs), (n,)],
        "weights": [(n,)],
        "offset": [(n, *outputs)],
        "l2": [(), (d,)],
        "init": [(d, *outputs)],
    }
    for name, value in given.items():
        shape = np.shape(value.coef if name == "init" and value is not None else value)
        if value is not None and shape not in allowed[name]:
            raise InputError(f"{name} has shape {shape}, but X calls for {allowed[name][-1]}.")
