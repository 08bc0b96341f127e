"""Finds the sleeps that a plug-in's spans may lie in, and that no event reports in time.

The kernel's probes write a sleep as it ends, and only if they saw it begin. That is enough for a
span whose thread runs at both of its ends, but a plug-in may time a thread from outside.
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
# After a look, the next waits this many times as long as the look took.
_PAUSE_FACTOR = 50
# A shorter sleep has its own events before the context of a spike is written.
_LONG_NS = 200_000_000


@dataclass
class _Sleep:
    """Describes a thread that was blocked when it was last looked at."""

    record: BlockedRecord
    # These are the thread's scheduler statistics, which change whenever it runs.
    statistics: bytes
    is_from_first_look: bool


class BlockedThreads:
    """Polls /proc for threads that stay blocked in one syscall."""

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
        threads = [(process.pid, tid) for process in processes for tid in process.thread_ids()]
        for thread in threads:
            before_ns = host_monotonic_ns()
            if not (sleep := self._read(*thread, is_first)):
                continue
            if thread in ended and ended[thread].statistics == sleep.statistics:
                sleep = ended.pop(thread)
                sleep.record.end_ns = before_ns
            self._sleeps[thread] = sleep
        pause_s = max(_LOOK_EVERY_S, _PAUSE_FACTOR * (time.thread_time() - began_s))
        self._look_at = time.monotonic() + pause_s
        found = [
            sleep.record
            for sleep in ended.values()
            if sleep.is_from_first_look or sleep.record.end_ns - sleep.record.start_ns > _LONG_NS
        ]
        if is_last:
            found += [sleep.record for sleep in self._sleeps.values()]
        return [record for record in found if record.end_ns > record.start_ns]

    def _read(self, pid: int, tid: int, is_first_look: bool) -> _Sleep | None:
        """Returns a thread's sleep, or None if it is in no syscall or /proc does not say."""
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
            args=[int(argument, 16) for argument in arguments[:2]],
        )
        return _Sleep(record, statistics, is_first_look)
