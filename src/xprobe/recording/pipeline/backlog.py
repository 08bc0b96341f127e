"""Keeps the latest events of context in a bounded amount of memory.

They lie in blocks that are mapped one by one. As many objects of mixed sizes they would leave the
heap ever more fragmented, for as long as a recording goes on.
"""

import mmap
from collections import deque

from xprobe.collectors.batch import Batch
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import StackRecord

MOST_BYTES = 64 << 20
_BLOCK_BYTES = 256 << 10
# Python takes about this much memory for a stack, and for each of its frames.
_STACK_BYTES, _FRAME_BYTES = 900, 8


class Block:
    """Holds some of one collector's batches, joined into one."""

    def __init__(self, collector: str, capacity: int) -> None:
        self._collector = collector
        # The index takes less than the lines, but pages that are never used cost nothing.
        self._lines = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
        self._index = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
        # A stack must last as long as the samples that name it.
        self._stacks: dict[int, StackRecord] = {}
        # This masks the events that have gone on to the capture.
        self.is_released = bytearray()
        self.last_received_ns = self.weight = 0

    def has_room_for(self, batch: Batch) -> bool:
        lines_size = self._lines.tell() + len(batch.lines)
        index_size = self._index.tell() + len(batch.index)
        return max(lines_size, index_size) <= len(self._lines)

    def append(self, batch: Batch) -> None:
        self._lines.write(batch.lines)
        self._index.write(batch.index)
        self._stacks |= batch.stacks
        self.is_released += bytes(len(batch))
        self.last_received_ns = host_monotonic_ns()

    def batch(self) -> Batch:
        """Returns a copy of all the events in the block."""
        lines, index = self._lines[: self._lines.tell()], self._index[: self._index.tell()]
        return Batch(lines, index, self._collector, self._stacks)


class Backlog:
    """Holds batches, and forgets the oldest full blocks when they weigh more than `MOST_BYTES`."""

    def __init__(self) -> None:
        self._full: deque[Block] = deque()
        self._filling: dict[str, Block] = {}
        self._weight = self._newest_stack_id = 0
        # Events that were received up to this time may have been forgotten.
        self.forgotten_until_ns = 0

    def add(self, batch: Batch) -> None:
        block = self._block_for(batch)
        block.append(batch)
        weight = len(batch.lines) + len(batch.index) + self._weigh_new_stacks(batch)
        block.weight += weight
        self._weight += weight
        while self._weight > MOST_BYTES and self._full:
            oldest = self._full.popleft()
            self._weight -= oldest.weight
            self.forgotten_until_ns = max(self.forgotten_until_ns, oldest.last_received_ns)

    def since(self, ts_ns: int) -> list[Block]:
        """Returns the blocks that may have events from a time on, each collector's in order."""
        blocks = *self._full, *self._filling.values()
        return [block for block in blocks if block.last_received_ns >= ts_ns]

    def _block_for(self, batch: Batch) -> Block:
        block = self._filling.get(batch.collector)
        if block and block.has_room_for(batch):
            return block
        if block:
            self._full.append(block)
        block = Block(batch.collector, max(len(batch.lines), len(batch.index), _BLOCK_BYTES))
        self._filling[batch.collector] = block
        return block

    def _weigh_new_stacks(self, batch: Batch) -> int:
        """Returns the memory taken by the stacks that no earlier batch had. Their ids rise."""
        weight = 0
        for stack_id, stack in sorted(batch.stacks.items()):
            if stack_id > self._newest_stack_id:
                self._newest_stack_id = stack_id
                weight += _STACK_BYTES + _FRAME_BYTES * len(stack.frames)
        return weight
