"""Defines the batch, which is the one form in which events travel from a session to the capture.

A batch holds finished lines of JSON, and an index with a `struct xp_index_entry` for each line (see
native/drain/batch.h). Filters read only the index. They choose events with a mask, which has a byte
of 1 or 0 for each event. Masks are made and applied by native code or by built-in functions on
whole arrays, so no Python runs for each event.
"""

import ctypes
import struct
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from itertools import compress
from typing import Any

from xprobe.events import HOST_CLOCK, Event, StackRecord
from xprobe.native import load_drain, read_layout

XP, xp = read_layout("batch")
ENTRY_BYTES = ctypes.sizeof(xp.index_entry)
Mask = bytes

# This packs the fields of an index entry in their order, several times faster than ctypes does.
_ENTRY = struct.Struct(
    "".join(field_type._type_ for _, field_type in xp.index_entry._fields_) + "0q"
)
_PHASES = {"begin": XP.PHASE_BEGIN, "end": XP.PHASE_END, "instant": XP.PHASE_INSTANT}
# This cannot occur inside a string, where the first quote would be escaped.
_SPAN_ID_KEY = b',"span_id":'
_INVERSION = bytes.maketrans(b"\0\1", b"\1\0")


@cache
def _library() -> ctypes.CDLL:
    loaded, pointer, u64, i64 = load_drain(), ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64
    loaded.xp_kind_number.argtypes = [pointer, ctypes.c_uint32]
    loaded.xp_kind_number.restype = ctypes.c_uint32
    loaded.xp_batch_mask_times.argtypes = [pointer, u64, i64, i64, pointer]
    loaded.xp_batch_selected_bytes.argtypes = [pointer, u64, pointer]
    loaded.xp_batch_selected_bytes.restype = u64
    loaded.xp_batch_select.argtypes = [pointer, pointer, u64, pointer, pointer, pointer]
    return loaded


@lru_cache(maxsize=1024)
def kind_number(kind: str) -> int:
    """Returns the number that stands for a kind of event in the index."""
    name = kind.encode()
    return int(_library().xp_kind_number(name, len(name)))


@cache
def _flag_table(flag: int) -> bytes:
    """Returns a table for `bytes.translate` that turns a column of flags into one flag's mask."""
    return bytes(1 if flags & flag else 0 for flags in range(256))


def inverted(mask: Mask) -> Mask:
    """Returns the mask of the events that `mask` leaves out."""
    return mask.translate(_INVERSION)


def either(first: Mask, second: Mask) -> Mask:
    """Returns the mask of the events that are in one or both of two masks."""
    return (int.from_bytes(first) | int.from_bytes(second)).to_bytes(len(first))


@dataclass(frozen=True)
class Batch:
    """Holds some of one collector's events. Its length is their number."""

    lines: bytes = b""
    index: bytes = b""
    # The pipeline sets this to the name of the collector.
    collector: str = ""
    # These are the stacks, by id, that its samples name and that may not have been written yet.
    stacks: Mapping[int, StackRecord] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index) // ENTRY_BYTES

    @cached_property
    def counted(self) -> int:
        """Returns how many of the events count towards `--samples`."""
        return self.flagged(XP.EVENT_IS_COUNTED).count(1)

    @cached_property
    def _flags(self) -> bytes:
        return self.index[xp.index_entry.flags.offset :: ENTRY_BYTES]

    def column(self, name: str) -> Sequence[int]:
        """Returns one field of every index entry, without copying."""
        member = getattr(xp.index_entry, name)
        values = memoryview(self.index).cast(dict(xp.index_entry._fields_)[name]._type_)
        column: Sequence[int] = values[member.offset // member.size :: ENTRY_BYTES // member.size]
        return column

    def entries(self, mask: Mask | None = None) -> Iterator[tuple[int, Any]]:
        """Yields the position and the index entry of each event, or of those that a mask selects.

        This does run Python for each event, so it is for the few that a mask has picked out.
        """
        positions = range(len(self))
        for position in positions if mask is None else compress(positions, mask):
            yield position, xp.index_entry.from_buffer_copy(self.index, position * ENTRY_BYTES)

    def flagged(self, flag: int) -> Mask:
        """Masks the events that have an `xp_event_flag`."""
        return self._flags.translate(_flag_table(flag))

    def without_flag(self, flag: int) -> "Batch":
        """Returns a batch in which no event has an `xp_event_flag`."""
        index, cleared = bytearray(self.index), bytes(flags & ~flag for flags in range(256))
        index[xp.index_entry.flags.offset :: ENTRY_BYTES] = self._flags.translate(cleared)
        return replace(self, index=bytes(index))

    def having(self, name: str, values: Container[int]) -> Mask:
        """Masks the events whose index entry has one of `values` in the field `name`."""
        return bytes(map(values.__contains__, self.column(name)))

    def between(self, first_ns: int, last_ns: int) -> Mask:
        """Masks the events between two times, both included, and those on a clock of their own."""
        mask = bytearray(len(self))
        _library().xp_batch_mask_times(self.index, len(self), first_ns, last_ns, pointer_to(mask))
        return bytes(mask)

    def where(self, mask: Mask) -> "Batch":
        """Returns a batch of the events that a mask selects."""
        if len(mask) != len(self):
            raise ValueError("A mask needs one byte for each event.")
        # Most masks are all or nothing, and searching is much faster than counting.
        if 0 not in mask:
            return self
        if 1 not in mask:
            return Batch(collector=self.collector)
        count = len(mask) - mask.count(0)
        lines = bytearray(_library().xp_batch_selected_bytes(self.index, len(self), mask))
        index = bytearray(count * ENTRY_BYTES)
        _library().xp_batch_select(
            self.lines, self.index, len(self), mask, pointer_to(lines), pointer_to(index)
        )
        return replace(self, lines=bytes(lines), index=bytes(index))

    def head(self, count: int) -> "Batch":
        """Returns a batch of at most the first `count` events."""
        if count >= len(self):
            return self
        return self.where((b"\1" * count).ljust(len(self), b"\0"))


def pointer_to(buffer: bytearray) -> Any:
    """Returns a pointer through which native code can fill a buffer.

    An array of ctypes would do too, but each new length would make a new type, which is slow.
    """
    return ctypes.byref(ctypes.c_char.from_buffer(buffer)) if buffer else None


class BatchBuilder:
    """Makes a batch of events that were made in Python."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._entries: list[bytes] = []
        self._stacks: dict[int, StackRecord] = {}
        self.events = self.counted = 0

    def add(self, event: Event, flags: int, span_id: int, stack: StackRecord | None = None) -> None:
        """Adds an event. `span_id` is for the index, which needs one even if the event has none."""
        line = event.line()
        if event.clock not in (None, HOST_CLOCK):
            flags |= XP.EVENT_HAS_OWN_CLOCK
        span_id_at = stack_id = 0
        if event.span_id is not None:
            span_id_at = line.index(_SPAN_ID_KEY) + len(_SPAN_ID_KEY)
        if stack and stack.id:
            stack_id = stack.id
            self._stacks[stack_id] = stack
        head = event.ts_ns, span_id, event.pid, event.tid
        kind, phase = kind_number(event.kind), _PHASES[event.phase]
        self._entries.append(
            _ENTRY.pack(*head, len(line), span_id_at, kind, stack_id, phase, flags)
        )
        self._lines.append(line)
        self.events += 1
        if flags & XP.EVENT_IS_COUNTED:
            self.counted += 1

    def build(self) -> Batch:
        return Batch(b"".join(self._lines), b"".join(self._entries), stacks=self._stacks)
