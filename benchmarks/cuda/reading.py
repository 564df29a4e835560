"""What a compiled program does with X, read from the text of its optimised HLO."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

BYTES = {"pred": 1, "8": 1, "16": 2, "32": 4, "64": 8}
FREE = {"parameter", "bitcast", "tuple", "get-tuple-element", "constant", "opt-barrier"}
CONTROL = {"while", "conditional", "call"}
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*?)\)(,.*|$)")


class Array(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def nbytes(self):
        return self.size * self.itemsize


class Instruction(NamedTuple):
    opcode: str
    results: list[Array]
    operands: list[str]
    called: list[str]
    trips: int | None  # of a loop, if the host knows them


class Step(NamedTuple):
    """An instruction that the card is given, and the loops and branches around it."""

    instruction: Instruction
    inputs: list[Array]
    around: tuple[Instruction, ...]

    @property
    def repeats(self):
        return math.prod(outer.trips or 1 for outer in self.around)


def _arrays(text):
    found = re.findall(r"(?:[a-z]+(\d+)|(pred))\[([\d,]*)\]", text)
    return [
        Array(tuple(map(int, filter(None, axes.split(",")))), BYTES[bits or truth])
        for bits, truth, axes in found
    ]


class Program:
    def __init__(self, text: str, x: Array):
        """`x` is one card's share of X."""
        self.x, self.computations = x, {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                current = self.computations["entry" if header[1] else header[2]] = {}
            elif found := INSTRUCTION.match(line):
                name, result, opcode, operands, rest = found.groups()
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
                current[name] = Instruction(
                    opcode,
                    _arrays(result),
                    re.findall(r"%([\w.-]+)", operands),
                    re.findall(r"%([\w.-]+)", rest),
                    trips and int(trips[1]),
                )
        self.steps = list(self._steps("entry", ()))

    def _steps(self, name, around) -> Iterator[Step]:
        own = self.computations.get(name, {})
        for instruction in own.values():
            if instruction.opcode in CONTROL:
                for called in instruction.called:
                    yield from self._steps(called, (*around, instruction))
            elif instruction.opcode not in FREE:
                inputs = [array for o in instruction.operands for array in own[o].results]
                yield Step(instruction, inputs, around)

    def _is_x(self, array):
        return array.size >= 0.99 * self.x.size and array.itemsize == self.x.itemsize

    def _parts_of_x(self, step) -> list[Array]:
        """What a step takes out of X at a place that it is told, if it does not read it all."""
        fused = (self.computations.get(name, {}).values() for name in step.instruction.called)
        inside = [step.instruction, *(i for instructions in fused for i in instructions)]
        cuts = [i.results[0] for i in inside if i.opcode in ("dynamic-slice", "gather")]
        wide = [cut for cut in cuts if cut.shape[-1:] == self.x.shape[-1:] and len(cut.shape) > 1]
        return wide if any(map(self._is_x, step.inputs)) else []

    def traffic(self) -> float:
        """Bytes read and written, in units of X, if each step runs as often as is known."""
        total = 0
        for step in self.steps:
            parts = self._parts_of_x(step)[:1]
            arrays = [array for array in step.inputs if not (parts and self._is_x(array))]
            total += step.repeats * sum(a.nbytes for a in arrays + parts + step.instruction.results)
        return total / self.x.nbytes

    def widens_x(self) -> bool:
        """Whether it writes out rows of X in a wider dtype, be it a block at a time."""
        readers = (step for step in self.steps if any(map(self._is_x, step.inputs)))
        parts = {part.size for step in readers for part in self._parts_of_x(step)} | {self.x.size}
        written = (array for step in self.steps for array in step.instruction.results)
        return any(array.size in parts and array.itemsize > self.x.itemsize for array in written)

    def waits_for_each_block(self) -> bool:
        """The host must ask the card about each branch, and each turn of a loop of unknown length.
        That is once a pass, unless it happens in the loop that walks through X."""
        walking = (s.around for s in self.steps if self._parts_of_x(s))
        innermost = [[o for o in around if o.opcode == "while"][-1:] for around in walking]
        loops = [loop for found in innermost for loop in found]

        def waits(step, loop):
            inside = step.around[step.around.index(loop) :] if loop in step.around else ()
            return any(outer.opcode != "call" and not outer.trips for outer in inside)

        return any(waits(step, loop) for loop in loops for step in self.steps)

    def gathers_x(self) -> bool:
        exchanges = ("all-gather", "all-to-all", "collective-permute")
        moved = (
            array
            for instructions in self.computations.values()
            for instruction in instructions.values()
            if instruction.opcode.startswith(exchanges)
            for array in instruction.results
        )
        return any(array.size >= self.x.size / 16 for array in moved)

    def all_reduces(self) -> int:
        def count(instruction):
            inner = (self.computations.get(name, {}).values() for name in instruction.called)
            own = instruction.opcode in ("all-reduce", "all-reduce-start")
            return own or any(count(i) for instructions in inner for i in instructions)

        started = (step for step in self.steps if not step.instruction.opcode.endswith("done"))
        return sum(step.repeats * count(step.instruction) for step in started)
