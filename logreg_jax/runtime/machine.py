"""What the plan of a fit assumes about the hardware."""

import os
from dataclasses import dataclass
from typing import Any

from logreg_jax.errors import unknown


@dataclass(frozen=True)
class Machine:
    accelerated: bool
    # The most entries in any array that a statistic makes from one block of rows.
    block_entries: int


CPU = Machine(accelerated=False, block_entries=1 << 22)
ACCELERATOR = Machine(accelerated=True, block_entries=1 << 24)


def machine_of(device: Any) -> Machine:
    """`LOGREG_MACHINE=accelerator` gives any device a GPU's plan, so that a CPU can test it."""
    named = os.environ.get("LOGREG_MACHINE", "")
    if named not in ("", "accelerator"):
        raise unknown("LOGREG_MACHINE", named, ["accelerator"])
    return ACCELERATOR if named or device.platform != "cpu" else CPU


def free_bytes(device: Any) -> float:
    """A device that keeps no account of its memory shares the host's."""
    memory = device.memory_stats() or {}
    return memory.get("bytes_limit", float("inf")) - memory.get("bytes_in_use", 0)
