"""Finds the sleeps that a plug-in's spans may lie in and that eBPF does not report in time.

eBPF writes a sleep as it ends, and only if it saw it begin. That is enough for a span whose thread
runs at both of its ends, but a plug-in may time a thread from outside.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import BlockedRecord
from xprobe.target.linux import syscall_numbers
from xprobe.target.process.process import Process

_LOOK_EVERY_S = 0.02
# Looking takes at most one part in so many of xprobe's time.
_TIME_PARTS = 50
# eBPF reports a shorter sleep before the context of a spike is written.
_LONG_NS = 200_000_000


@dataclass
class _Sleep:
    record: BlockedRecord
    # The thread's scheduler statistics, which change whenever it runs.
    statistics: bytes
    is_from_first_look: bool


class BlockedThreads:
    def __init__(self) -> None:
        self._names = {number: name for name, number in syscall_numbers().items()}
        self._sleeps: dict[tuple[int, int], _Sleep] = {}
        self._look_at: float | None = None

    def look(self, processes: Iterable[Process], is_last: bool) -> list[BlockedRecord]:
        """Returns the sleeps that have ended, if they were long or crossed the recording's edge."""
        is_first, began_s = self._look_at is None, time.thread_time()
        if time.monotonic() < (self._look_at or 0) and not is_last:
            return []
        ended, self._sleeps = self._sleeps, {}
        for thread in ((each.pid, tid) for each in processes for tid in each.thread_ids()):
            before_ns = host_monotonic_ns()
            if not (sleep := self._read(*thread, is_first)):
                continue
            if thread in ended and ended[thread].statistics == sleep.statistics:
                sleep = ended.pop(thread)
                sleep.record.end_ns = before_ns
            self._sleeps[thread] = sleep
        pause_s = max(_LOOK_EVERY_S, _TIME_PARTS * (time.thread_time() - began_s))
        self._look_at = time.monotonic() + pause_s
        found = [
            each.record
            for each in ended.values()
            if each.is_from_first_look or each.record.end_ns - each.record.start_ns > _LONG_NS
        ]
        if is_last:
            found += [each.record for each in self._sleeps.values()]
        return [each for each in found if each.end_ns > each.start_ns]

    def _read(self, pid: int, tid: int, is_first_look: bool) -> _Sleep | None:
        """Returns None if the thread is not blocked in a syscall, or if that cannot be told."""
        folder = Path(f"/proc/{pid}/task/{tid}")
        try:
            number, *arguments = (folder / "syscall").read_bytes().split()
            statistics = (folder / "schedstat").read_bytes()
        except OSError:
            return None
        # A kernel that keeps no statistics gives zeros.
        if not number.isdigit() or int(number) not in self._names or statistics == b"0 0 0\n":
            return None
        now_ns = host_monotonic_ns()
        record = BlockedRecord(
            pid=pid,
            tid=tid,
            start_ns=now_ns,
            end_ns=now_ns,
            syscall=self._names[int(number)],
            args=[int(each, 16) for each in arguments[:2]],
        )
        return _Sleep(record, statistics, is_first_look)
