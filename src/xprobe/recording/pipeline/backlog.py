"""Keeps the latest events of context in a bounded amount of memory.

They lie in blocks that are mapped one by one. As many objects of mixed sizes they would leave the
heap ever more fragmented, for as long as a recording goes on.
"""

import mmap
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import msgspec

from xprobe.collectors.batch import ENTRY_BYTES, Batch, xp
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import StackRecord
from xprobe.recording.pipeline.items import (
    ITEM_BYTES,
    Actor,
    Item,
    ItemList,
    OpenItems,
    unpacked,
)

MOST_BYTES = 64 << 20
_BLOCK_BYTES = 256 << 10
# Python takes about this much memory for a stack, and for each of its frames.
_STACK_BYTES, _FRAME_BYTES = 900, 8
_EARLIEST_NS, _LATEST_NS = -(2**63), 2**63 - 1


class Details(msgspec.Struct):
    """Holds what an item's lines say, and its index does not."""

    name: str
    attrs: dict[str, Any] = {}


_DETAILS = msgspec.json.Decoder(Details)


class Block:
    """Holds some of one collector's batches, joined into one."""

    def __init__(self, number: int, collector: str, capacity: int) -> None:
        self.capacity = capacity
        # The index takes less than the lines, but pages that are never used cost nothing.
        self._lines = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
        self._index = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
        self.items = ItemList(number, capacity // ENTRY_BYTES)
        self.begin_anew(number, collector)

    def begin_anew(self, number: int, collector: str) -> None:
        """Empties the block. To fault fresh pages in would cost more than all that fills them."""
        self.number, self._collector = number, collector
        self._lines.seek(0)
        self._index.seek(0)
        self.items.begin_anew(number)
        # A stack must last as long as the samples that name it.
        self._stacks: dict[int, StackRecord] = {}
        # This masks the events that are to go on to the capture, or have done so.
        self.is_kept = bytearray()
        self._is_released = b""
        self.last_received_ns = self.weight = 0

    def has_room_for(self, batch: Batch) -> bool:
        lines_size = self._lines.tell() + len(batch.lines)
        index_size = self._index.tell() + len(batch.index)
        return max(lines_size, index_size) <= len(self._lines)

    def append(self, batch: Batch, begun: OpenItems) -> int:
        """Adds a batch, and returns how many bytes that takes, apart from its stacks."""
        listed = self.items.count
        self.items.add(batch, len(self.is_kept), self._lines.tell(), begun)
        self._lines.write(batch.lines)
        self._index.write(batch.index)
        self._stacks |= batch.stacks
        self.is_kept += bytes(len(batch))
        self.last_received_ns = host_monotonic_ns()
        return len(batch.lines) + len(batch.index) + (self.items.count - listed) * ITEM_BYTES

    def batch(self) -> Batch:
        """Returns a copy of all the events in the block."""
        lines, index = self._lines[: self._lines.tell()], self._index[: self._index.tell()]
        return Batch(lines, index, self._collector, self._stacks)

    def between(self, first_ns: int, last_ns: int, positions: Iterable[int]) -> Batch:
        """Returns the events between two times, and also those at some positions."""
        only_index = Batch(index=self._index[: self._index.tell()])
        mask = bytearray(only_index.between(first_ns, last_ns))
        for position in positions:
            mask[position] = 1
        return self.batch().where(bytes(mask)) if 1 in mask else Batch()

    def details_at(self, line_at: int) -> Details:
        return _DETAILS.decode(self._lines[line_at : self._lines.find(b"\n", line_at)])

    def release(self) -> Batch:
        """Returns the events that have been kept since the last call."""
        new = int.from_bytes(self.is_kept, "little") ^ int.from_bytes(self._is_released, "little")
        self._is_released = bytes(self.is_kept)
        return self.batch().where(new.to_bytes(len(self.is_kept), "little")) if new else Batch()


class Backlog:
    """Holds batches, and forgets the oldest full blocks when they weigh more than `MOST_BYTES`."""

    def __init__(self, block_bytes: int = _BLOCK_BYTES) -> None:
        self._block_bytes = block_bytes
        # This one has been forgotten, and is the next to be filled.
        self._spare: Block | None = None
        # All the blocks are here by number, oldest first.
        self._blocks: dict[int, Block] = {}
        self._numbers = count(1)
        self._full: deque[Block] = deque()
        self._filling: dict[str, Block] = {}
        self._begun = OpenItems()
        self._weight = self._newest_stack_id = 0
        # Events that were received up to this time may have been forgotten.
        self.forgotten_until_ns = 0

    def add(self, batch: Batch) -> None:
        block = self._block_for(batch)
        weight = block.append(batch, self._begun) + self._weigh_new_stacks(batch)
        block.weight += weight
        self._weight += weight
        while self._weight > MOST_BYTES and self._full:
            self._forget_oldest()

    def forget_until(self, received_ns: int) -> None:
        """Forgets the full blocks that have had no batch since a time."""
        while self._full and self._full[0].last_received_ns <= received_ns:
            self._forget_oldest()

    def time_of_latest(self, most_bytes: int, until_ns: int) -> int:
        """Returns the time from which about so many bytes were received, up to another time."""
        for block in reversed(self._full):
            if block.last_received_ns <= until_ns:
                most_bytes -= block.weight
                if most_bytes < 0:
                    return block.last_received_ns
        return self.forgotten_until_ns

    def between(self, first_ns: int, last_ns: int, earlier: Iterable[Item]) -> Iterator[Batch]:
        """Yields the events between two times, and the first event of each `earlier` item."""
        positions: dict[int, list[int]] = defaultdict(list)
        for item in earlier:
            positions[item.begin_block].append(item.begin_position)
        for number, block in self._blocks.items():
            is_near = block.last_received_ns >= first_ns or number in positions
            if is_near and (batch := block.between(first_ns, last_ns, positions.get(number, ()))):
                yield batch

    def find(self, actor: Actor, first_ns: int, last_ns: int, kind: int = 0) -> list[Item]:
        """Returns an actor's items that overlap a time, both of whose ends count."""
        matches = _matches(self._blocks.values(), actor, first_ns, last_ns, kind)
        return [item for packed in matches for item in unpacked(packed)]

    def last_until(self, actor: Actor, ts_ns: int, kind: int = 0) -> Item | None:
        """Returns the last to arrive of an actor's items that start at or before a time."""
        blocks = reversed(self._blocks.values())
        packed = next(_matches(blocks, actor, _EARLIEST_NS, ts_ns, kind), None)
        return unpacked(packed[-ITEM_BYTES:])[0] if packed else None

    def first_from(self, actor: Actor, ts_ns: int, kind: int = 0) -> Item | None:
        """Returns the first to arrive of an actor's items that end at or after a time."""
        packed = next(_matches(self._blocks.values(), actor, ts_ns, _LATEST_NS, kind), None)
        return unpacked(packed[:ITEM_BYTES])[0] if packed else None

    def details(self, item: Item) -> Details:
        """Returns an item's name, and the attributes of both its ends."""
        details = self._blocks[item.end_block].details_at(item.end_line_at)
        if block := self._blocks.get(item.begin_block):
            details.attrs = block.details_at(item.begin_line_at).attrs | details.attrs
        return details

    def keep(self, items: Iterable[Item]) -> int:
        """Marks items for the capture. Returns the time up to which some are missing."""
        missing_until_ns = self.forgotten_until_ns
        for item in items:
            if block := self._blocks.get(item.begin_block):
                block.is_kept[item.begin_position] = 1
                self._blocks[item.end_block].is_kept[item.end_position] = 1
            else:
                missing_until_ns = max(missing_until_ns, item.end_ns)
        return missing_until_ns

    def release(self) -> Iterator[Batch]:
        """Yields the events that have been kept since the last call."""
        return filter(None, (block.release() for block in self._blocks.values()))

    def _forget_oldest(self) -> None:
        oldest = self._blocks.pop(self._full.popleft().number)
        self._weight -= oldest.weight
        if oldest.capacity == self._block_bytes:
            self._spare = oldest
        self.forgotten_until_ns = max(self.forgotten_until_ns, oldest.last_received_ns)

    def _block_for(self, batch: Batch) -> Block:
        block = self._filling.get(batch.collector)
        if block and block.has_room_for(batch):
            return block
        if block:
            self._full.append(block)
        capacity = max(len(batch.lines), len(batch.index), self._block_bytes)
        if self._spare and capacity == self._block_bytes:
            block, self._spare = self._spare, None
            block.begin_anew(next(self._numbers), batch.collector)
        else:
            block = Block(next(self._numbers), batch.collector, capacity)
        self._filling[batch.collector] = self._blocks[block.number] = block
        return block

    def _weigh_new_stacks(self, batch: Batch) -> int:
        """Returns the memory taken by the stacks that no earlier batch had. Their ids rise."""
        weight = 0
        for stack_id, stack in sorted(batch.stacks.items()):
            if stack_id > self._newest_stack_id:
                self._newest_stack_id = stack_id
                weight += _STACK_BYTES + _FRAME_BYTES * len(stack.frames)
        return weight


def _matches(
    blocks: Iterable[Block], actor: Actor, first_ns: int, last_ns: int, kind: int
) -> Iterator[memoryview]:
    """Yields the packed items of each block that has any that match."""
    query = xp.item_query(first_ns, last_ns, actor.pid, actor.tid, actor.task, kind)
    for block in blocks:
        items = block.items
        is_near = items.latest_ns >= first_ns and items.earliest_ns <= last_ns
        if is_near and kind in items.kinds and (packed := items.matching(query)):
            yield packed
