"""How to get from a frame to its caller's, as .eh_frame tells it."""

import bisect
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from elftools.dwarf.callframe import CallFrameInfo
from elftools.dwarf.structs import DWARFStructs

from xprobe.target.binary.elf import Elf
from xprobe.target.binary.frames import Frames

# DWARF's numbers.
X86_BP, X86_SP, _ARM64_FP = 6, 7, 29


class Step(NamedTuple):
    """The caller's stack pointer is `register` plus `offset`."""

    register: int | None
    offset: int | None
    # Where, from there, the caller's frame pointer was saved. None if it is still in its register.
    saved_at: int | None = None
    keeps_frame_pointer: bool = False
    has_no_caller: bool = False


# Functions have many steps, and few different ones.
_shared_step = cache(Step)


class CallFrames(Frames):
    def __init__(self, elf: Elf) -> None:
        super().__init__(elf)
        self._function = cache(self._read_function)

    def around(self, address: int) -> tuple[range, Step] | None:
        """The bounds of the function, and the step out of it at that instruction."""
        index = bisect.bisect_right(self._starts, address - self._base) - 1 if self._table else -1
        bounds, starts, steps = self._function(index)
        if address not in bounds or not steps:
            return None
        return bounds, steps[bisect.bisect_right(starts, address) - 1]

    def _read_function(self, index: int) -> tuple[range, Sequence[int], Sequence[Step]]:
        # pyelftools raises all sorts for what it cannot decode; such a stack is cut off there.
        with suppress(Exception):
            address = self._base + self._table[2 * index + 1]
            offset = self._elf.file_offset(address)
            assert index >= 0
            assert offset is not None
            structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
            parser = CallFrameInfo(self._elf.stream, 0, address - offset, structs, True)
            entry = parser._parse_entry_at(offset)
            rows, start = entry.get_decoded().table, entry["initial_location"]
            steps = tuple(self._step(row, entry.cie["return_address_register"]) for row in rows)
            starts = array("Q", [row["pc"] for row in rows])
            return range(start, start + entry["address_range"]), starts, steps
        return range(0), (), ()

    def _step(self, row: dict[Any, Any], return_column: int) -> Step:
        is_x86, cfa = self._elf.machine == "x86_64", row["cfa"]
        saved, returns = row.get(X86_BP if is_x86 else _ARM64_FP), row.get(return_column)
        saved_at = saved.arg if saved and saved.type == "OFFSET" else None
        keeps = cfa.reg == X86_BP if is_x86 else saved_at is not None
        is_first = returns is not None and returns.type == "UNDEFINED"
        return _shared_step(cfa.reg, cfa.offset, saved_at, keeps, is_first)
