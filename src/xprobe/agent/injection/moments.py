"""Which thread to borrow, and whether this is a safe moment for it to call pthread_create.

It is not if the thread is inside the allocator, the loader or libc, where it may hold a lock or
have left the heap half changed; nor if it is in a signal handler that interrupted them.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from xprobe.agent.injection.calls import Sighting
from xprobe.agent.injection.failures import NotNow
from xprobe.agent.injection.runtime import Runtime
from xprobe.agent.injection.state import ThreadState
from xprobe.agent.injection.tracee import Memory
from xprobe.target.process.process import Process

_STACK_NEEDED = 48 << 10
_STACK_SEARCHED = 1 << 20
# No handler that interrupted libc, and left its own signal unblocked, is taken to run this long.
_STALE_AFTER_S = 0.3
_LOOK_INTO_LIBC_AFTER_S = 0.3
_AWAIT_WAKING_S = 1.0


def _within(address: int, ranges: Iterable[range]) -> bool:
    return any(address in each for each in ranges)


class Moments:
    def __init__(self, process: Process, runtime: Runtime, memory: Memory, stub: range) -> None:
        self._process, self._runtime, self._memory, self._stub = process, runtime, memory, stub
        self._began = time.monotonic()
        self._switches: dict[int, str] = {}
        self._frames_since: dict[object, float] = {}
        self._tries: Counter[int] = Counter()
        self._memory_functions: list[range] = []
        self._is_map_stale = True
        limits = Path(f"/proc/{process.pid}/limits").read_text()
        found = re.search(r"^Max stack size +(\d+)", limits, re.MULTILINE)
        self._stack_limit = int(found[1]) if found else 1 << 40

    def choose(self, refusals: Counter[str]) -> Sighting | None:
        """Also does the slow part of judging, while no thread is stopped."""
        if self._is_map_stale:
            self._mappings, self._is_map_stale = self._process.mappings(anonymous=True), False
        if time.monotonic() - self._began > _LOOK_INTO_LIBC_AFTER_S:
            self._memory_functions = self._runtime.memory_functions
        ranked = []
        for tid in self._process.thread_ids():
            try:
                with suppress(FileNotFoundError, ProcessLookupError):
                    sighting = Sighting.of(self._process.pid, tid)
                    ranked.append((self._rank(sighting) + self._tries[tid], tid, sighting))
            except NotNow as refusal:
                refusals[str(refusal)] += 1
        if not ranked:
            return None
        _, tid, sighting = min(ranked, key=lambda each: each[:2])
        self._tries[tid] += 1
        return sighting

    def _rank(self, sighting: Sighting) -> int:
        """An idle thread is missed least. The main one is where programs expect their signals."""
        call, is_main = sighting.call, sighting.tid == self._process.pid
        if sighting.state not in "RS":
            raise NotNow({"T": "stopped", "t": "stopped"}.get(sighting.state, "busy in the kernel"))
        if not call:
            return 2 + is_main
        if not call.is_wait or self._is_locking_call(sighting):
            raise NotNow(f"blocked in {call.name}")
        if not call.is_fragile:
            return int(is_main)
        # Its timeout will start anew, which matters least just after it has begun.
        switches = sighting.status["voluntary_ctxt_switches"]
        has_woken = self._switches.setdefault(sighting.tid, switches) != switches
        self._switches[sighting.tid] = switches
        if not has_woken and time.monotonic() - self._began < _AWAIT_WAKING_S:
            raise NotNow(f"blocked in {call.name}")
        return 4 + is_main

    def _is_locking_call(self, thread: Sighting | ThreadState) -> bool:
        call, runtime = thread.call, self._runtime
        assert call
        if call.pc_after in self._stub:
            return call.name != "restart_syscall"
        is_in_glibc = _within(call.pc_after, runtime.glibc_code)
        return _within(call.pc_after, runtime.private_code) or call.may_hold_lock(
            is_in_glibc, runtime.has_own_allocator
        )

    def require_safe(self, thread: ThreadState, sighting: Sighting, signal_mask: int) -> None:
        if thread.call:
            if self._is_locking_call(thread) or (
                thread.call.is_unfinished and not thread.call.is_wait
            ):
                raise NotNow(f"in {thread.call.name}")
        elif self._is_locking(
            thread.return_address() if _within(thread.pc, self._memory_functions) else thread.pc
        ):
            raise NotNow("inside libc, the allocator or the loader")
        size = min(self._stack_top(thread) - thread.sp, _STACK_SEARCHED)
        now = time.monotonic()
        for frame in thread.signal_frames(self._memory.read(thread.sp, size)):
            if self._is_locking(frame.pc):
                is_blocking_own = signal_mask & ~frame.signal_mask & sighting.signals("SigCgt")
                if (
                    is_blocking_own
                    or now - self._frames_since.setdefault(frame, now) < _STALE_AFTER_S
                ):
                    raise NotNow("in a signal handler")

    def _is_locking(self, pc: int) -> bool:
        """The vDSO and the kernel's uprobe pages are reached from anywhere, malloc included."""
        mapping = next((each for each in self._mappings if each.start <= pc < each.end), None)
        if mapping is None:
            self._is_map_stale = True
        return (
            not mapping
            or mapping.path.startswith(("[vdso", "[uprobes"))
            or pc in self._stub
            or _within(pc, self._runtime.locking_code)
        )

    def _stack_top(self, thread: ThreadState) -> int:
        """Only a thread's own stack has known room: a coroutine's may end a few bytes down."""
        sp = thread.sp
        mapping = next((each for each in self._mappings if each.start <= sp < each.end), None)
        if mapping and mapping.path == "[stack]":
            top, bottom = mapping.end, mapping.end - self._stack_limit
        elif (
            mapping and sp < thread.thread_pointer < mapping.end and self._is_guarded(mapping.start)
        ):
            top, bottom = thread.thread_pointer, mapping.start
        else:
            self._is_map_stale = True
            raise NotNow("on a coroutine's or a signal's stack")
        if sp - bottom < _STACK_NEEDED:
            raise NotNow("short of stack")
        return top

    def _is_guarded(self, start: int) -> bool:
        """Tells a thread's stack from heap that lies just below its storage. Since glibc 2.42 the
        guard may be inside the mapping, where only reading finds it."""
        has_own_mapping = any(
            each.end == start and not each.writable and not each.path for each in self._mappings
        )
        return has_own_mapping or not self._memory.read(start, 1)
