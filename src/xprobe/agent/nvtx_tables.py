"""Finds the NVTX tables of an image in its file, so that the search costs the target nothing."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from xprobe.agent.layout import XP
from xprobe.target.binary.symbols import Symbols
from xprobe.target.process.images import Image
from xprobe.target.process.process import Process

# How nvtxGlobals_v3 starts: a state, a size, a pointer, then another size and the version.
_HEAD, _VERSION, _VERSION_AT = struct.pack("<QQ", 0, 16), struct.pack("<QQ", 24, 3), 24
_PAYLOAD_SLOTS = "nvtxExtPayloadSlots_v3_bpl0x01"
# Its state is 3 with no tool, and 4 with one that declined, as the entry library does.
_PAYLOAD_WITH_NO_TOOL = b"[\3\4]" + struct.pack("<7x32Q", *[1] * 32)
# For each kind of table: its states once it has started, the word of the callback that the agent
# looks at first, and what that holds with no tool.
_STARTED_TABLES = {XP.REQUEST_ADOPT_CORE: ((2,), 6, 0), XP.REQUEST_ADOPT_PAYLOAD: ((3, 4), 8, 1)}
_POINTER_TO_FIRST_CALLBACK = 71
_PIECE = 16 << 20


@dataclass(frozen=True)
class Table:
    """A candidate: the agent checks it against memory."""

    request: int
    address: int
    image: str


def has_nvtx(image: Image) -> bool:
    return any(True for _ in _core_addresses(image))


def first_callback(process: Process, table: Table) -> int | None:
    """Returns a callback in the table, or 0 with no tool. None if it has not started."""
    started, index, empty = _STARTED_TABLES[table.request]
    memory = process.read_memory(table.address, 8 * (index + 1)) or b""
    if len(memory) < 8 * (index + 1) or struct.unpack_from("<I", memory)[0] not in started:
        return None
    # Other data can look like the start of a table, but only a table points into itself.
    if table.request == XP.REQUEST_ADOPT_CORE:
        pointer = process.read_memory(table.address + 8 * _POINTER_TO_FIRST_CALLBACK, 8)
        if pointer != struct.pack("<Q", table.address + 8 * index):
            return None
    callback: int = struct.unpack_from("<Q", memory, 8 * index)[0]
    return 0 if callback == empty else callback


def tables_in(image: Image) -> list[Table]:
    bias = image.load_bias()
    if bias is None or not (cores := list(_core_addresses(image))):
        return []
    tables = [Table(XP.REQUEST_ADOPT_CORE, bias + each, image.label) for each in cores]
    payloads = Symbols(image.elf).variables(_PAYLOAD_SLOTS) or _unnamed_payloads(image, bias)
    return tables + [Table(XP.REQUEST_ADOPT_PAYLOAD, bias + each, image.label) for each in payloads]


def _core_addresses(image: Image) -> Iterator[int]:
    elf = image.elf
    for segment in (each for each in elf.segments if each.writable):
        for start in range(0, min(segment.size, elf.size), _PIECE):
            size = min(_PIECE + _VERSION_AT + len(_VERSION) - 1, segment.size - start)
            data = elf.read(segment.offset + start, size)
            at = data.find(_VERSION, _VERSION_AT)
            while at >= 0:
                if data.startswith(_HEAD, at - _VERSION_AT):
                    yield segment.address + start + at - _VERSION_AT
                at = data.find(_VERSION, at + 1)


def _unnamed_payloads(image: Image, bias: int) -> list[int]:
    """These slots start as zeros, so without a symbol only the process's memory shows them."""
    found = []
    for segment in (each for each in image.elf.segments if each.writable):
        start, size = (
            segment.address + segment.size,
            min(segment.memory_size - segment.size, _PIECE),
        )
        memory = image.process.read_memory(bias + start, size) or b""
        found += [start + each.start() for each in re.finditer(_PAYLOAD_WITH_NO_TOOL, memory)]
    return found
