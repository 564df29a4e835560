"""Run a job on a few rows on the CPU, and pose each program that it ran at full size on H100s."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from logreg_jax.runtime.machine import ACCELERATOR, Machine, Tiling
from logreg_jax.solvers import planning

FULL_ROWS, FEW_ROWS = 10_000_000, 8_000  # no other axis has the second length, or an eighth of it


class Call(NamedTuple):
    function: Any  # jitted
    args: tuple
    x64: bool

    @property
    def name(self):
        """The function's, or that of the statistic which it sums."""
        named = [a for a in self.args if callable(a) and hasattr(a, "__name__")]
        return (named or [self.function])[0].__name__


calls: list[Call] = []


def record_from_now():
    """Note each call of the library's compiled functions that is given X."""
    jit = jax.jit

    class Recorded:
        def __init__(self, *args, **options):
            self.jitted = jit(*args, **options)

        def __getattr__(self, name):
            return getattr(self.jitted, name)

        def __call__(self, *args):
            leaves = jax.tree.leaves(args)
            if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) and any(
                np.shape(leaf)[:1] == (FEW_ROWS,) and np.ndim(leaf) == 2 for leaf in leaves
            ):
                calls.append(Call(self.jitted, args, jax.config.jax_enable_x64))
            return self.jitted(*args)

    def recording_jit(function, **options):
        ours = getattr(function, "func", function).__module__.startswith(("logreg_jax", "__main__"))
        return Recorded(function, **options) if ours else jit(function, **options)

    jax.jit = recording_jit


def programs_of(job: Callable[[], Any]) -> list[Call]:
    """The different calls over X that `job` makes, when it plans as it would at full size."""
    plan, tiling, scale = planning.plan, Machine.tiling, FULL_ROWS // FEW_ROWS

    def full_plan(shape, machine):
        runs = FULL_ROWS // tiling(machine, FULL_ROWS, shape.columns).run
        return plan(shape._replace(rows=shape.rows * scale, runs=runs), machine)

    calls.clear()
    with ExitStack() as stack:
        stack.enter_context(patch.object(planning, "plan", full_plan))
        stack.enter_context(patch.object(Machine, "tiling", lambda m, n, d: tiling(m, 32, d)))
        job()
    kinds = {(c.name, str(jax.tree.map(np.shape, c.args))): c for c in calls}
    return list(kinds.values())


@cache
def cards(count: int) -> list:
    target = Path(__file__).with_name("h100.txtpb").read_text()
    return topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    ).devices


def at_full_size(value: Any, count: int, dtype: Any) -> Any:
    """`value` with its arrays as shapes on `count` cards, and X in `dtype`."""

    def grown(part):
        return at_full_size(part, count, dtype)

    mesh = Mesh(np.array(cards(count)), ("rows",))
    if isinstance(value, Mesh):
        return mesh
    if isinstance(value, Tiling):
        return ACCELERATOR.tiling(FULL_ROWS // count, value.columns)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        shape = value.shape
        spec = getattr(getattr(value, "sharding", None), "spec", PartitionSpec())
        if shape[:1] == (FEW_ROWS,):
            shape, spec = (FULL_ROWS, *shape[1:]), PartitionSpec("rows")
        is_x = len(shape) == 2 and shape[0] == FULL_ROWS and value.dtype == np.float32
        kind = dtype if is_x else jax.dtypes.canonicalize_dtype(value.dtype)
        return jax.ShapeDtypeStruct(shape, kind, sharding=NamedSharding(mesh, spec))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(grown, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: grown(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value
