"""Finds the instructions of a function. A breakpoint on anything else would corrupt the target."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xprobe.target.binary.elf import Elf
from xprobe.target.binary.frames import FrameInfo, FrameRule, Frames
from xprobe.target.binary.symbols import Symbols
from xprobe.target.code.arch import architecture
from xprobe.target.code.arch.base import Flow, Instruction

_FALLS_THROUGH = (Flow.NEXT, Flow.CALL, Flow.BRANCH)


@dataclass
class Part:
    """Decodes one contiguous piece of a function, such as its body or its cold part."""

    code: "Disassembly"
    bounds: range
    frame: FrameInfo | None

    def rule_at(self, address: int) -> FrameRule | None:
        return self.frame.rule_at(address) if self.frame else None

    def from_entry(self, entry: int, everything: bool = False) -> list[Instruction]:
        """Returns the instructions that can run once `entry` is reached, in address order.

        Cases of a switch and exception handlers are reached by no direct jump. They are taken from
        a sweep of the whole part, but only if it is flawless: assembly may keep data among code.
        With `everything`, the sweep is used even if nothing hints at such code.
        """
        reached: dict[int, Instruction] = {}
        waiting = [entry]
        while waiting:
            for instruction in self.straight_from(waiting.pop()):
                if instruction.address in reached:
                    break
                reached[instruction.address] = instruction
                if instruction.target is not None and instruction.target in self.bounds:
                    waiting.append(instruction.target)
        may_hide_code = everything or any(
            instruction.flow in (Flow.CALL, Flow.INDIRECT_JUMP) for instruction in reached.values()
        )
        if may_hide_code and self._sweep_is_flawless and reached.keys() <= self._sweep.keys():
            return list(self._sweep.values())
        return sorted(reached.values())

    def straight_from(self, address: int) -> Iterator[Instruction]:
        """Yields instructions from `address` on, up to the first that does not fall through."""
        while address in self.bounds:
            instruction = self._sweep.get(address) or next(self._decode(address, 16), None)
            if instruction is None:
                return
            yield instruction
            if instruction.flow not in _FALLS_THROUGH:
                return
            address = instruction.end

    def _decode(self, address: int, size: int) -> Iterator[Instruction]:
        size = min(size, self.bounds.stop - address)
        return self.code.arch.decode(self.code.elf.bytes_at(address, size), address)

    @cached_property
    def _sweep(self) -> dict[int, Instruction]:
        """Decodes the part from its first byte to its last, ignoring control flow."""
        return {
            instruction.address: instruction
            for instruction in self._decode(self.bounds.start, len(self.bounds))
        }

    @cached_property
    def _sweep_is_flawless(self) -> bool:
        """Says whether the sweep decoded every byte, and each jump in it lands on code."""
        sweep = self._sweep
        targets = (
            instruction.target for instruction in sweep.values() if instruction.target is not None
        )
        return sum(instruction.size for instruction in sweep.values()) == len(self.bounds) and all(
            target in sweep if target in self.bounds else self.code.elf.is_code(target)
            for target in targets
        )


class Disassembly:
    """Divides a binary's code into parts, by its unwind table or else by its symbols."""

    def __init__(self, elf: Elf, symbols: Symbols) -> None:
        self.elf = elf
        self.symbols = symbols
        self.arch = architecture(elf.machine)
        self._frames = Frames(elf)
        self._recent: dict[tuple[int, int], Part | None] = {}

    def part_at(self, address: int, size: int = 0) -> Part | None:
        """Returns the part that holds `address`, or that starts there if its `size` is given."""
        if (address, size) not in self._recent:
            if len(self._recent) > 256:
                self._recent.clear()
            self._recent[address, size] = self._find_part(address, size)
        return self._recent[address, size]

    def after_padding(self, address: int) -> int:
        """Returns the address of the first instruction from `address` on that is not a nop."""
        instructions = self.arch.decode(self.elf.bytes_at(address, 80), address)
        return next(
            (instruction.address for instruction in instructions if instruction.mnemonic != "nop"),
            address,
        )

    def _find_part(self, address: int, size: int) -> Part | None:
        if not self.elf.is_code(address, size or 1):
            return None
        frame = self._frames.covering(address)
        if size:
            return Part(self, range(address, address + size), frame)
        bounds = frame.bounds if frame else self.symbols.bounds_around(address)
        if not bounds or not self.elf.is_code(bounds.start, bounds.stop - bounds.start):
            return None
        return Part(self, bounds, frame)
