"""Function bounds and frame sizes from .eh_frame, which even a stripped binary keeps."""

import bisect
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from elftools.dwarf.callframe import CallFrameInfo
from elftools.dwarf.structs import DWARFStructs

from xprobe.target.binary.elf import Elf

# Version 1, and the pointer encodings that every linker uses for the search table.
_INDEX_FORMAT = bytes([1, 0x1B, 0x03, 0x3B])

# The canonical frame address, as a DWARF register plus an offset.
FrameRule = tuple[int | None, int | None]


@dataclass(frozen=True)
class FrameInfo:
    bounds: range
    rules: list[tuple[int, FrameRule]]

    def rule_at(self, address: int) -> FrameRule | None:
        index = bisect.bisect_right(self.rules, address, key=lambda row: row[0]) - 1
        return self.rules[index][1] if index >= 0 and address in self.bounds else None


class Frames:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._table = memoryview(b"").cast("i")
        index = elf.contents(elf.frame_index)
        if elf.frame_index and index[:4] == _INDEX_FORMAT and len(index) >= 12:
            self._base = elf.frame_index.address
            (count,) = struct.unpack_from("<I", index, 8)
            count = min(count, (len(index) - 12) // 8)
            self._table = memoryview(index)[12 : 12 + 8 * count].cast("i")
        self._starts = self._table[::2]

    def covering(self, address: int) -> FrameInfo | None:
        index = bisect.bisect_right(self._starts, address - self._base) - 1 if self._table else -1
        if index < 0:
            return None
        entry_address = self._base + self._table[2 * index + 1]
        offset = self._elf.file_offset(entry_address)
        # pyelftools raises all sorts for what it cannot decode; the callers can do without.
        with suppress(Exception):
            assert offset is not None
            structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
            frames = CallFrameInfo(self._elf.stream, 0, entry_address - offset, structs, True)
            # Its public interface parses every entry of the file, which takes minutes.
            entry = frames._parse_entry_at(offset)
            start = entry["initial_location"]
            bounds = range(start, start + entry["address_range"])
            if address in bounds:
                return FrameInfo(bounds, _rules(entry))
        return None


def _rules(entry: Any) -> list[tuple[int, FrameRule]]:
    with suppress(Exception):
        return [
            (row["pc"], (row["cfa"].reg, row["cfa"].offset)) for row in entry.get_decoded().table
        ]
    return []
