"""Writes the stacks of native/bpf/goroutines/stacks.c as `await` samples."""

import time
from collections import deque

from xprobe.collectors.bounded import Recent
from xprobe.collectors.bpf.layout import xp
from xprobe.collectors.bpf.rings import Ring
from xprobe.collectors.protocol import Request
from xprobe.collectors.sampling.samples import STACKS_KEPT, SampleWriter, Stack
from xprobe.collectors.sink import Sink
from xprobe.collectors.stacks.live_spaces import LiveSpaces
from xprobe.events import Frame
from xprobe.target.process.process import Process

# One drain takes about this long at most, so that it never holds up the other events.
_DRAIN_S = 0.01
_FIRST_FUNCTIONS = ("runtime.goexit", "runtime.goexit.abi0")


class AwaitStacks:
    """Names the return addresses of goroutines that have waited long."""

    def __init__(self, ring_fd: int, request: Request) -> None:
        self._writer = SampleWriter("await", request)
        self._ring = Ring(ring_fd)
        self._records: deque[bytes] = deque()
        self._spaces = LiveSpaces()
        self._named: Recent[tuple[int, ...], Stack] = Recent(STACKS_KEPT)

    def read_code(self, process: Process) -> None:
        """Reads what a process has mapped, which cannot be done once it has ended."""
        self._spaces.add(process)
        self._named.clear()

    def on_process_exit(self, pid: int) -> None:
        self._spaces.on_exit(pid)

    def drain(self, sink: Sink) -> bool:
        """Writes the samples of some waiting records. Returns whether more wait."""
        # Records stay in the ring while there is a backlog, which bounds the memory.
        had_backlog = bool(self._records)
        if not had_backlog:
            self._records += self._ring.take()
        until = time.monotonic() + _DRAIN_S
        while self._records and time.monotonic() < until:
            if not all(sink.room()):
                self._records.clear()
                return False
            record = xp.go_stack.from_buffer_copy(self._records.popleft())
            if addresses := record.addresses[: record.depth]:
                stack = self._stack(record.pid, addresses)
                self._writer.write(
                    sink, record.ts_ns, record.pid, record.tid, stack, task=record.task
                )
        return had_backlog or bool(self._records)

    def close(self) -> None:
        self._ring.close()
        self._spaces.close()

    def _stack(self, pid: int, addresses: list[int]) -> Stack:
        key = pid, *addresses
        if key not in self._named:
            space = self._spaces.get(pid, addresses[0])
            # A return address lies just after its call.
            places = (space and space.place(address - 1) for address in addresses)
            frames = tuple(place.frame if place else Frame() for place in places)
            self._named[key] = Stack(frames, cut_off=frames[-1].name not in _FIRST_FUNCTIONS)
        return self._named[key]
