"""Lists the items of context in native code, so that Python sees only those that it asks for.

An item is a whole span or an instant. native/drain/items.h explains its fields.
"""

import ctypes
import mmap
import struct
from functools import cache
from typing import Any, NamedTuple

from xprobe.collectors.batch import Batch, pointer_to, xp
from xprobe.native import load_drain

ITEM_BYTES = ctypes.sizeof(xp.item)
_ITEM = struct.Struct("".join(field_type._type_ for _, field_type in xp.item._fields_) + "0q")


class Item(NamedTuple):
    start_ns: int
    end_ns: int
    task: int
    pid: int
    tid: int
    kind: int
    begin_block: int
    begin_position: int
    begin_line_at: int
    end_block: int
    end_position: int
    end_line_at: int


class Actor(NamedTuple):
    """Names a thread by its `tid`, a task by its number, or with neither, a whole process."""

    pid: int
    tid: int = 0
    task: int = 0


@cache
def _library() -> ctypes.CDLL:
    loaded, pointer, u32, u64 = load_drain(), ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64
    loaded.xp_list_items.argtypes = [pointer, pointer, pointer, u64, pointer, u32, u32, u32]
    loaded.xp_find_items.argtypes = [pointer, u64, pointer, pointer]
    loaded.xp_list_items.restype = loaded.xp_find_items.restype = u64
    return loaded


class OpenItems:
    """Holds the spans that have begun, until a later batch ends them."""

    def __init__(self) -> None:
        self.pointer = ctypes.byref(xp.open_items())


class ItemList:
    """Holds the items that end in one block, which has room for `most_events` events."""

    def __init__(self, block: int, most_events: int) -> None:
        self._memory = mmap.mmap(-1, most_events * ITEM_BYTES, mmap.MAP_PRIVATE)
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.begin_anew(block)

    def begin_anew(self, block: int) -> None:
        self._block, self.count = block, 0
        # These let most searches pass the block over. The kind 0 stands for any.
        self.earliest_ns, self.latest_ns, self.kinds = 2**63, -(2**63), {0}

    def add(self, batch: Batch, position: int, line_at: int, begun: OpenItems) -> None:
        """Lists the items of a batch whose first event is at this place in the block."""
        if (self.count + len(batch)) * ITEM_BYTES > len(self._memory):
            raise ValueError("The block has no room for the batch's items.")
        events = batch.lines, batch.index, len(batch)
        used, place = self.count * ITEM_BYTES, (self._block, position, line_at)
        self.count += _library().xp_list_items(begun.pointer, *events, self._address + used, *place)
        if new := memoryview(self._memory[used : self.count * ITEM_BYTES]):
            starts, ends = (new.cast("q")[field :: ITEM_BYTES // 8] for field in (0, 1))
            self.earliest_ns = min(self.earliest_ns, min(starts))
            self.latest_ns = max(self.latest_ns, max(ends))
            self.kinds.update(new.cast("I")[xp.item.kind.offset // 4 :: ITEM_BYTES // 4])

    def matching(self, query: Any) -> memoryview:
        """Returns the items that match a `struct xp_item_query`, still packed."""
        found = bytearray(self.count * ITEM_BYTES)
        count = _library().xp_find_items(
            self._address, self.count, ctypes.byref(query), pointer_to(found)
        )
        return memoryview(found)[: count * ITEM_BYTES]


def unpacked(items: memoryview) -> list[Item]:
    return [*map(Item._make, _ITEM.iter_unpack(items))]
