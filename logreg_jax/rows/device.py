"""Rows that sit on one device, or are sharded over several, for a solve in one compiled loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from logreg_jax.core.blocks import Statistic
from logreg_jax.rows.base import Rows
from logreg_jax.rows.piece import (
    Piece,
    map_compiled,
    padded_rows,
    padded_vectors,
    remaining_centre,
    sum_compiled,
)
from logreg_jax.runtime import processes
from logreg_jax.runtime.compiling import compiled
from logreg_jax.runtime.engines import AnyArray, pytree, static
from logreg_jax.runtime.machine import default_devices, power_of_two_below
from logreg_jax.runtime.matrices import is_jax

BY_ROW = PartitionSpec("rows")
UPLOAD_ENTRIES = 1 << 24


def describe(devices: Sequence[Any]) -> str:
    kind = devices[0].device_kind
    return kind if len(devices) == 1 else f"{len(devices)} × {kind}"


@pytree
@dataclass(frozen=True)
class Sharded:
    """A piece whose arrays are split by row over a mesh; each device loops over its own part."""

    piece: Piece
    mesh: Mesh = static()

    def sampled_by(self, *strides: int) -> "Sharded":
        return replace(self, piece=self.piece.sampled_by(*strides))

    def sum(self, statistic: Statistic, *args: Any, stride: AnyArray = 1) -> Any:
        def local(piece: Piece, args: Any, traced: AnyArray) -> Any:
            own = piece.sum(statistic, *args, stride=stride if isinstance(stride, int) else traced)
            flat, restore = ravel_pytree(own)  # so that the devices meet once
            return restore(jax.lax.psum(flat, "rows"))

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


def small_capacity(d: int) -> int:
    """Up to this many rows on a CPU, one compiled loop beats threads driven from Python."""
    return power_of_two_below(min((1 << 21) / max(d, 1), 1 << 17))


class DeviceRows(Rows):
    """A JAX array stays where it is. A NumPy array is copied, over all the local devices."""

    def _open(self) -> None:
        X, dtype = self._X, self.dtype
        self._devices = _devices_of(X) if is_jax(X) else default_devices()
        shards, share = len(self._devices), max(-(-self.n // len(self._devices)), 1)
        self._mesh = Mesh(np.array(self._devices), ("rows",)) if shards > 1 else None
        self._length = share if is_jax(X) else self._rounded(share)
        self._tiling = self.machine.tiling(self._length, self.d)
        self.device, self.runs = describe(self._devices), max(self.n // self._tiling.run, 1)
        if not is_jax(X):
            self._values = self._joined(self._uploaded())
            return
        if X.dtype.itemsize > dtype.itemsize:  # centred before it is rounded
            with jax.enable_x64(True):
                X = _centred(X, self.centre, dtype)
        X = jnp.pad(X, ((0, spare), (0, 0))) if (spare := share * shards - self.n) else X
        self._values = jax.device_put(X, NamedSharding(self._mesh, BY_ROW)) if self._mesh else X

    def _rounded(self, share: int) -> int:
        """A length that similar sizes share, and with it a compilation."""
        if not self.machine.accelerated and share <= small_capacity(self.d):
            return min(small_capacity(self.d), 512 if share <= 512 else 1 << 30)
        grain = max(power_of_two_below(share) // 8, 256)
        return -(-share // grain) * grain

    def _uploaded(self) -> list[jax.Array]:
        """Each device's share. It goes up in parts, of which the host holds two for each device."""
        length, shares = self._length, [self._X[rows] for rows in self._shares()]
        step = min(length, power_of_two_below(UPLOAD_ENTRIES / max(self.d, 1)))

        def parts(start: int, zeros: int) -> list[jax.Array]:
            rows = (share[start : start + step] for share in shares)
            copies = [padded_rows(X, self.centre, self.dtype, step, zeros) for X in rows]
            return jax.device_put(copies, self._devices)

        if step == length:
            return parts(0, self._zeros)
        wholes: list[jax.Array] = []
        for start in [*range(0, length - step, step), length - step]:
            new = parts(start, step)
            wholes = jax.block_until_ready(wholes) or [
                jnp.zeros((length, self.d), part.dtype, device=part.device) for part in new
            ]
            wholes = [_write(*pair, start) for pair in zip(wholes, new, strict=True)]
        return wholes

    @property
    def _zeros(self) -> int:
        """How far past the last row a loop may read."""
        return self._length if self.machine.accelerated else self._tiling.run

    def _take_vectors(self) -> None:
        sizes = self.dtype, self._length, self._zeros
        parts = (padded_vectors(self.vectors, rows, *sizes) for rows in self._shares())
        vectors = jax.tree.map(
            lambda *shares: self._joined(jax.device_put(list(shares), self._devices)), *parts
        )
        centre = remaining_centre(self._X, self.centre, self.dtype)
        loops = self._tiling, (1,) if self.machine.accelerated else ()
        piece = Piece(self._values, vectors, centre, np.int32(self.n), np.int32(0), *loops)
        self._source = Sharded(piece, self._mesh) if self._mesh else piece
        self.compiled = self._source if processes.count() == 1 else None

    def _local_sum(self, statistic: Statistic, args: tuple[Any, ...], stride: int) -> Any:
        return sum_compiled(self._source.sampled_by(stride), statistic, args, np.int32(stride))

    def _local_map(self, statistic: Statistic, args: tuple[Any, ...]) -> np.ndarray:
        return np.asarray(map_compiled(self._source, statistic, args))[: self.n]

    def _shares(self) -> list[slice]:
        return [slice(i * self._length, (i + 1) * self._length) for i in range(len(self._devices))]

    def _joined(self, shards: list[jax.Array]) -> Any:
        if self._mesh is None:
            return shards[0]
        shape = (self._length * len(shards), *shards[0].shape[1:])
        sharding = NamedSharding(self._mesh, BY_ROW)
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


@partial(jax.jit, donate_argnums=0)
def _write(whole: jax.Array, part: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, part, start, axis=0)


@partial(compiled, static=2)
def _centred(X: jax.Array, centre: np.ndarray, dtype: np.dtype) -> jax.Array:
    return (X - centre).astype(dtype)


def _devices_of(X: jax.Array) -> list[Any]:
    """In the order of the rows they hold, so that an array sharded by row does not move."""
    shards = sorted(X.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return [shard.device for shard in shards]
