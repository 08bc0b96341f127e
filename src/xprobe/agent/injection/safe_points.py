"""Chooses a thread to borrow, and checks that it is at a safe point to call pthread_create.

A thread is not at a safe point inside the allocator, the loader or libc, where it may hold a lock
or have left the heap half changed. Nor is it in a signal handler that interrupted one of those.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from xprobe.agent.injection.errors import NotAtSafePoint
from xprobe.agent.injection.runtime import Runtime
from xprobe.agent.injection.state import HandlerFrame, ThreadSnapshot, ThreadState
from xprobe.agent.injection.syscalls import Syscall
from xprobe.agent.injection.tracee import Memory
from xprobe.target.process.process import Mapping, Process

_STACK_NEEDED = 48 << 10
_STACK_SEARCHED = 1 << 20
# If a handler's frame stays on the stack this long with its signal unblocked, the handler is taken
# to have returned.
_STALE_AFTER_S = 0.3
# Finding memcpy and its like in libc is slow, so it is put off until the search has lasted so long.
_LOOK_INTO_LIBC_AFTER_S = 0.3
# For this long, a thread whose timeout a stop would reset is chosen only just after it has woken.
_AWAIT_WAKING_S = 1.0
# The thread with the lowest rank is tried first. The main thread ranks one worse than these,
# because programs expect their signals there. An idle thread is missed least.
_RANK_IDLE, _RANK_RUNNING, _RANK_TIMEOUT_IS_RESET = 0, 2, 4


def _within(address: int, ranges: Iterable[range]) -> bool:
    return any(address in span for span in ranges)


class SafePointFinder:
    """Ranks a process's threads from /proc, and checks one after it has been stopped."""

    def __init__(self, process: Process, runtime: Runtime, memory: Memory, stub: range) -> None:
        self._process, self._runtime, self._memory, self._stub = process, runtime, memory, stub
        self._began = time.monotonic()
        self._switches: dict[int, str] = {}
        self._frames_since: dict[HandlerFrame, float] = {}
        self._tries: Counter[int] = Counter()
        self._memory_functions: list[range] = []
        self._mappings: list[Mapping] = []
        self._is_map_stale = True
        limits = Path(f"/proc/{process.pid}/limits").read_text()
        found = re.search(r"^Max stack size +(\d+)", limits, re.MULTILINE)
        self._stack_limit = int(found[1]) if found else 1 << 40

    def choose(self, refusals: Counter[str]) -> ThreadSnapshot | None:
        """Returns the best thread to try, and counts in `refusals` why others were ruled out.

        It also does the slow work that `require_safe` needs, since no thread is stopped yet.
        """
        if self._is_map_stale:
            self._mappings = self._process.mappings(anonymous=True)
            self._is_map_stale = False
        if time.monotonic() - self._began > _LOOK_INTO_LIBC_AFTER_S:
            self._memory_functions = self._runtime.memory_functions
        ranked = []
        for tid in self._process.thread_ids():
            try:
                snapshot = ThreadSnapshot.of(self._process.pid, tid)
                # Each failed try worsens a thread's rank, so that the others get their turn.
                rank = self._rank(snapshot) + self._tries[tid]
            except (FileNotFoundError, ProcessLookupError):
                continue
            except NotAtSafePoint as refusal:
                refusals[str(refusal)] += 1
                continue
            if tid == self._process.pid:
                rank += 1
            ranked.append((rank, tid, snapshot))
        if not ranked:
            return None
        _, tid, snapshot = min(ranked, key=lambda candidate: candidate[:2])
        self._tries[tid] += 1
        return snapshot

    def _rank(self, snapshot: ThreadSnapshot) -> int:
        """Returns the thread's rank. Raises `NotAtSafePoint` if it must not be stopped."""
        call = snapshot.call
        if snapshot.state in "Tt":
            raise NotAtSafePoint("stopped")
        if snapshot.state not in "RS":
            raise NotAtSafePoint("busy in the kernel")
        if not call:
            return _RANK_RUNNING
        if not call.is_wait or self._is_locking_call(call):
            raise NotAtSafePoint(f"blocked in {call.name}")
        if not call.always_fails_when_stopped:
            return _RANK_IDLE
        # The call's timeout will start anew, which matters least just after the call has begun.
        switches = snapshot.status["voluntary_ctxt_switches"]
        has_woken = self._switches.get(snapshot.tid, switches) != switches
        self._switches[snapshot.tid] = switches
        if not has_woken and time.monotonic() - self._began < _AWAIT_WAKING_S:
            raise NotAtSafePoint(f"blocked in {call.name}")
        return _RANK_TIMEOUT_IS_RESET

    def _is_locking_call(self, call: Syscall) -> bool:
        """Says whether the code that made the call may hold a lock that pthread_create needs."""
        if call.pc_after in self._stub:
            # An earlier injection's stub has done its work only if it is continuing a sleep.
            return call.name != "restart_syscall"
        if _within(call.pc_after, self._runtime.private_code):
            return True
        is_in_glibc = _within(call.pc_after, self._runtime.glibc_code)
        return call.may_hold_lock(is_in_glibc, self._runtime.has_own_allocator)

    def require_safe(self, thread: ThreadState, snapshot: ThreadSnapshot, signal_mask: int) -> None:
        """Raises `NotAtSafePoint` unless the stopped thread can safely run the stub."""
        if call := thread.call:
            if self._is_locking_call(call) or (call.is_unfinished and not call.is_wait):
                raise NotAtSafePoint(f"in {call.name}")
        else:
            # A function such as memcpy is as safe as its caller.
            is_in_leaf = _within(thread.pc, self._memory_functions)
            if self._is_locking(thread.return_address() if is_in_leaf else thread.pc):
                raise NotAtSafePoint("inside libc, the allocator or the loader")
        size = min(self._stack_top(thread) - thread.sp, _STACK_SEARCHED)
        now = time.monotonic()
        for frame in thread.signal_frames(self._memory.read(thread.sp, size)):
            if not self._is_locking(frame.pc):
                continue
            # A running handler normally has its own signal blocked, unlike the interrupted code.
            if signal_mask & ~frame.signal_mask & snapshot.signals("SigCgt"):
                raise NotAtSafePoint("in a signal handler")
            first_seen = self._frames_since.setdefault(frame, now)
            if now - first_seen < _STALE_AFTER_S:
                raise NotAtSafePoint("in a signal handler")

    def _is_locking(self, pc: int) -> bool:
        """Says whether a thread that runs the code at `pc` may hold a lock."""
        mapping = self._mapping_at(pc)
        if mapping is None:
            self._is_map_stale = True
            return True
        # The vDSO and the kernel's uprobe pages are reached from anywhere, malloc included.
        return (
            mapping.path.startswith(("[vdso", "[uprobes"))
            or pc in self._stub
            or _within(pc, self._runtime.locking_code)
        )

    def _mapping_at(self, address: int) -> Mapping | None:
        for mapping in self._mappings:
            if mapping.start <= address < mapping.end:
                return mapping
        return None

    def _stack_top(self, thread: ThreadState) -> int:
        """Returns the top of the thread's stack. Raises unless the stub has room on that stack.

        The room is known only on a thread's own stack: a coroutine's may end a few bytes further
        down.
        """
        sp = thread.sp
        mapping = self._mapping_at(sp)
        if mapping and mapping.path == "[stack]":
            top, bottom = mapping.end, mapping.end - self._stack_limit
        elif (
            mapping and sp < thread.thread_pointer < mapping.end and self._is_guarded(mapping.start)
        ):
            # glibc puts a thread's local storage at the top of its stack.
            top, bottom = thread.thread_pointer, mapping.start
        else:
            self._is_map_stale = True
            raise NotAtSafePoint("on a coroutine's or a signal's stack")
        if sp - bottom < _STACK_NEEDED:
            raise NotAtSafePoint("short of stack")
        return top

    def _is_guarded(self, start: int) -> bool:
        """Says whether the mapping at `start` has a guard page at its bottom, as a stack does.

        That tells a thread's stack from heap that lies just below the thread's local storage. Since
        glibc 2.42 the guard may be inside the mapping, where only a failed read shows it.
        """
        has_own_mapping = any(
            below.end == start and not below.writable and not below.path for below in self._mappings
        )
        return has_own_mapping or not self._memory.read(start, 1)
