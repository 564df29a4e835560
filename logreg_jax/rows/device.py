"""Rows that sit on one device, or are sharded over several, for a solve in one compiled loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from logreg_jax.core.blocks import AnyArray, Statistic, static
from logreg_jax.rows.base import Data
from logreg_jax.rows.compiled import CompiledRows, copy_piece, vectors_between
from logreg_jax.rows.piece import (
    Piece,
    Tiling,
    power_of_two_below,
)
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.machine import machine_of

BY_ROW = PartitionSpec("rows")


def default_devices() -> list[Any]:
    """The device chosen with `jax.default_device`, or else all of this process's."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def default_device() -> Any:
    return default_devices()[0]


def describe(devices: Sequence[Any]) -> str:
    kind = devices[0].device_kind
    return kind if len(devices) == 1 else f"{len(devices)} × {kind}"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sharded:
    """A piece whose arrays are split by row over a mesh; each device loops over its own part."""

    piece: Piece
    mesh: Mesh = static()

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        def local(piece: Piece, args: Any, stride: AnyArray) -> Any:
            return jax.lax.psum(piece.sum(statistic, *args, stride=stride), "rows")

        return self._on_shards(local, PartitionSpec(), args, stride)

    def map(self, statistic: Statistic, *args: Any) -> AnyArray:
        return self._on_shards(lambda piece, args: piece.map(statistic, *args), BY_ROW, args)

    def _on_shards(self, function: Any, result: PartitionSpec, *args: Any) -> Any:
        def local(piece: Piece, args: Any) -> Any:
            before = jax.lax.axis_index("rows") * piece.length
            count = jnp.clip(piece.count - before, 0, piece.length)
            first_run = before // piece.tiling.run
            return function(replace(piece, count=count, first_run=first_run), *args)

        whole: Any = PartitionSpec()
        specs = jax.tree.map(lambda _: BY_ROW, self.piece)
        specs = replace(specs, centre=whole, count=whole, first_run=whole)
        return jax.shard_map(
            local, mesh=self.mesh, in_specs=(specs, whole), out_specs=result, check_vma=False
        )(self.piece, args)


class DeviceRows(CompiledRows):
    """A JAX array stays where it is. A NumPy array is copied, over all the local devices."""

    def __init__(self, data: Data, centre: np.ndarray, dtype: np.dtype) -> None:
        super().__init__(data, centre, dtype)
        X, resident = data.X, isinstance(data.X, jax.Array)
        self._devices = _devices_of(X) if resident else default_devices()
        shards, on_cpu = len(self._devices), not machine_of(self._devices[0]).accelerated
        self._length = self._rows_per_device(resident)
        self._tiling = (Tiling.for_cpu if on_cpu else Tiling.for_accelerator)(self._length, self.d)
        self._mesh = Mesh(np.array(self._devices), ("rows",)) if shards > 1 else None
        if resident:
            if X.dtype.itemsize > dtype.itemsize:  # centred before it is rounded
                with jax.enable_x64(True):
                    X, centre = _centred(X, centre, dtype), np.zeros_like(centre)
            spare = self._length * shards - self.n
            X = jnp.pad(X, ((0, spare), (0, 0))) if spare else X
            X = jax.device_put(X, NamedSharding(self._mesh, BY_ROW)) if self._mesh else X
            place = np.int32(self.n), np.int32(0)
            piece = Piece(X, self._vectors(data), centre.astype(dtype), *place, tiling=self._tiling)
        else:
            parts = [
                copy_piece(data, rows, centre, dtype, self._length, self._tiling)
                for rows in self._shares()
            ]
            X = self._place(*(part.X for part in parts))
            vectors = jax.tree.map(self._place, *[part.vectors for part in parts])
            piece = Piece(
                X, vectors, parts[0].centre, np.int32(self.n), np.int32(0), tiling=self._tiling
            )
        self._adopt(piece)

    @property
    def device(self) -> str:
        return describe(self._devices)

    def _traceable(self, piece: Piece) -> Any:
        return Sharded(piece, self._mesh) if self._mesh else piece

    def _rows_per_device(self, resident: bool) -> int:
        share = max(-(-self.n // len(self._devices)), 1)
        grain = max(power_of_two_below(share) // 8, 256)  # similar sizes share a compilation
        return share if resident else -(-share // grain) * grain

    def _shares(self) -> list[slice]:
        return [slice(i * self._length, (i + 1) * self._length) for i in range(len(self._devices))]

    def _vectors(self, data: Data) -> tuple[Any, Any, Any, Any]:
        parts = [
            vectors_between(data, rows, self.dtype, self._length, self._tiling.run)
            for rows in self._shares()
        ]
        return jax.tree.map(self._place, *parts)

    def _place(self, *parts: np.ndarray) -> Any:
        if self._mesh is None:
            return jax.device_put(parts[0], self._devices[0])
        shape = (self._length * len(parts), *parts[0].shape[1:])
        shards = jax.device_put(list(parts), self._devices)
        sharding = NamedSharding(self._mesh, BY_ROW)
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


@partial(compiled, static=2)
def _centred(X: jax.Array, centre: np.ndarray, dtype: np.dtype) -> jax.Array:
    return (X - centre).astype(dtype)


def _devices_of(X: jax.Array) -> list[Any]:
    """In the order of the rows they hold, so that an array sharded by row does not move."""
    shards = sorted(X.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return [shard.device for shard in shards]
