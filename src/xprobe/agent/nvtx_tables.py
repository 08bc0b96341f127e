"""Finds an image's NVTX callback tables by searching its file, which costs the target nothing."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xprobe.agent.layout import XP
from xprobe.target.binary.symbols import Symbols
from xprobe.target.byte_search import find_all
from xprobe.target.process.images import Image
from xprobe.target.process.process import Process

# nvtxGlobals_v3 starts with a state, a size, a pointer, then another size and the version.
_HEAD, _VERSION, _VERSION_AT = struct.pack("<QQ", 0, 16), struct.pack("<QQ", 24, 3), 24
_PAYLOAD_SLOTS = "nvtxExtPayloadSlots_v3_bpl0x01"
# The payload table's state is 3 with no tool, and 4 if a tool declined, as the entry library does.
_PAYLOAD_WITH_NO_TOOL = b"[\3\4]" + struct.pack("<7x32Q", *[1] * 32)
_POINTER_TO_FIRST_CALLBACK = 71
_PIECE = 16 << 20


class _TableLayout(NamedTuple):
    # The table's first word is one of these once NVTX has initialised it.
    started_states: tuple[int, ...]
    # This is the index of the word with the callback that the agent looks at first.
    callback_word: int
    # That word has this value if there is no tool.
    no_callback: int


_LAYOUTS = {
    XP.REQUEST_ADOPT_CORE: _TableLayout(started_states=(2,), callback_word=6, no_callback=0),
    XP.REQUEST_ADOPT_PAYLOAD: _TableLayout(started_states=(3, 4), callback_word=8, no_callback=1),
}


@dataclass(frozen=True)
class Table:
    """Gives the address of a likely table, which the agent checks against memory before using it.

    `request` is the type of request that asks the agent to adopt this sort of table.
    """

    request: int
    address: int
    image: str


def has_nvtx(image: Image) -> bool:
    return next(_core_addresses(image), None) is not None


def first_callback(process: Process, table: Table) -> int | None:
    """Returns a callback from the table, 0 if it has no tool, or None if NVTX has not set it up."""
    started, index, empty = _LAYOUTS[table.request]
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
    """Returns the likely core and payload tables of a loaded image."""
    bias = image.load_bias()
    if bias is None or not (cores := list(_core_addresses(image))):
        return []
    tables = [Table(XP.REQUEST_ADOPT_CORE, bias + at, image.label) for at in cores]
    payloads = Symbols(image.elf).variables(_PAYLOAD_SLOTS) or _unnamed_payloads(image, bias)
    return tables + [Table(XP.REQUEST_ADOPT_PAYLOAD, bias + at, image.label) for at in payloads]


def _core_addresses(image: Image) -> Iterator[int]:
    """Yields each address in the image's initialised data that looks like an nvtxGlobals_v3."""
    elf = image.elf
    for segment in elf.segments:
        if not segment.writable:
            continue
        for start in range(0, min(segment.size, elf.size), _PIECE):
            size = min(_PIECE + _VERSION_AT + len(_VERSION) - 1, segment.size - start)
            data = elf.read(segment.offset + start, size)
            for at in find_all(data, _VERSION, _VERSION_AT):
                if data.startswith(_HEAD, at - _VERSION_AT):
                    yield segment.address + start + at - _VERSION_AT


def _unnamed_payloads(image: Image, bias: int) -> list[int]:
    """Searches the process's memory for the payload tables of a stripped image.

    These tables start as zeros, so the file does not show them.
    """
    found = []
    for segment in image.elf.segments:
        if not segment.writable:
            continue
        start = segment.address + segment.size
        size = min(segment.memory_size - segment.size, _PIECE)
        memory = image.process.read_memory(bias + start, size) or b""
        found += [start + match.start() for match in re.finditer(_PAYLOAD_WITH_NO_TOOL, memory)]
    return found
