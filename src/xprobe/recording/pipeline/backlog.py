"""The latest lines of context, in a bounded amount of memory.

They lie in blocks that are mapped one by one. As many objects of mixed sizes they would leave the
heap ever more fragmented, for as long as a watch goes on.
"""

import mmap
from collections import deque
from collections.abc import Iterator

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import StackRecord
from xprobe.recording.pipeline.gate import Gate

MOST_BYTES = 64 << 20
_BLOCK_BYTES = 256 << 10
# What Python takes for a stack, and for each of its frames.
_STACK_BYTES, _FRAME_BYTES = 900, 8


class Block:
    """Whole lines that came through one gate."""

    def __init__(self, gate: Gate, capacity: int) -> None:
        self.gate = gate
        self.lines = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
        self.last_received_ns = self.weight = 0
        # Those of its samples, which must last as long as the samples do.
        self.stacks: dict[int | None, StackRecord] = {}


class Backlog:
    def __init__(self) -> None:
        self._full: deque[Block] = deque()
        self._filling: dict[Gate, Block] = {}
        self._weight = self._newest_stack_id = 0
        self.forgotten_until_ns = 0

    def add(self, gate: Gate, lines: bytes, stack: StackRecord | None) -> None:
        block, weight = self._block_for(gate, len(lines)), len(lines)
        block.lines.write(lines)
        block.last_received_ns = host_monotonic_ns()
        if stack:
            block.stacks[stack.id] = stack
        # Ids rise, so this counts a stack once, with its first sample.
        if stack and stack.id and stack.id > self._newest_stack_id:
            self._newest_stack_id = stack.id
            weight += _STACK_BYTES + _FRAME_BYTES * len(stack.frames)
        block.weight += weight
        self._weight += weight
        while self._weight > MOST_BYTES and self._full:
            oldest = self._full.popleft()
            self._weight -= oldest.weight
            self.forgotten_until_ns = max(self.forgotten_until_ns, oldest.last_received_ns)

    def since(self, ts_ns: int) -> Iterator[Block]:
        """Each gate's in the order of their lines."""
        blocks = *self._full, *self._filling.values()
        return (each for each in blocks if each.last_received_ns >= ts_ns)

    def _block_for(self, gate: Gate, size: int) -> Block:
        block = self._filling.get(gate)
        if block and block.lines.tell() + size <= len(block.lines):
            return block
        if block:
            self._full.append(block)
        self._filling[gate] = Block(gate, max(size, _BLOCK_BYTES))
        return self._filling[gate]
