"""Reads how long each process and thread has run, and how long it has waited for a CPU."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from xprobe.cli.top.budget import Budget
from xprobe.cli.top.messages import Use
from xprobe.masking.commands import mask_command
from xprobe.recording.pipeline.recent import RecentCapture
from xprobe.recording.processes.family import Family
from xprobe.target.process.process import Process

# A tick lists the busiest so many threads.
_MOST_THREADS = 500
# The kernel's name for the clock of time on a CPU, in the id of a process's clock.
_CPUCLOCK_SCHED = 2


def program_name(command: Sequence[str] | str | None) -> str:
    """Returns a command line without its secrets, and without the folder of its program."""
    words = [command] if isinstance(command, str) else mask_command(list(command or ()))
    return " ".join(os.path.basename(word) if word.startswith("/") else word for word in words)


class UseMeter:
    """Remembers the times at the last look. With many threads, it looks less often."""

    def __init__(self) -> None:
        self._times: dict[tuple[int, int], tuple[int, int]] = {}
        self._looked_ns = 0
        self._budget = Budget(0.01, most=0.05, at_first=0.05)
        self._names: dict[int, tuple[object, str]] = {}

    def look(self, family: Family, recent: RecentCapture) -> list[Use]:
        """Returns the use since the last look, or nothing if it is too soon for another."""
        if not self._budget.allows_work():
            return []
        began_s, now_ns = time.thread_time(), time.monotonic_ns()
        before, elapsed_ns = self._times, now_ns - self._looked_ns
        self._times, self._looked_ns = {}, now_ns
        self._names = {pid: name for pid, name in self._names.items() if pid in family.members}
        processes: list[Use] = []
        threads: list[Use] = []
        for process in family.processes():
            pid, queued_ns = process.pid, 0
            rank = family.members[pid].describer.rank
            for tid, ran_ns, waited_ns in _times_of(process):
                self._times[pid, tid] = ran_ns, waited_ns
                # What a thread did before it was first seen may be from long ago.
                ran_before_ns, waited_before_ns = before.get((pid, tid), (ran_ns, waited_ns))
                ran_ns, waited_ns = (
                    max(ran_ns - ran_before_ns, 0),
                    max(waited_ns - waited_before_ns, 0),
                )
                if tid:
                    queued_ns += waited_ns
                    name = (record.name if (record := recent.threads.get(tid)) else None) or ""
                    threads.append(Use(pid, tid, name, rank, ran_ns, waited_ns, elapsed_ns))
                else:
                    name = self._name_of(pid, recent)
                    processes.append(Use(pid, 0, name, rank, ran_ns, queued_ns, elapsed_ns))
        threads.sort(key=lambda use: -use.cpu_ns)
        self._budget.spend(time.thread_time() - began_s)
        return processes + threads[:_MOST_THREADS]

    def _name_of(self, pid: int, recent: RecentCapture) -> str:
        record = recent.processes.get(pid)
        if pid not in self._names or self._names[pid][0] is not record:
            self._names[pid] = record, program_name(record.command if record else None)
        return self._names[pid][1]


def _times_of(process: Process) -> Iterator[tuple[int, int, int]]:
    """Yields each thread's id, time on a CPU and time waiting for one, and then the process's.

    The process has the id 0. Its time on a CPU includes that of the threads that have ended.
    """
    for tid in process.thread_ids():
        with suppress(OSError), open(f"/proc/{process.pid}/task/{tid}/schedstat", "rb", 0) as file:
            ran_ns, waited_ns, _ = file.read(128).split()
            yield tid, int(ran_ns), int(waited_ns)
    with suppress(OSError):
        yield 0, time.clock_gettime_ns(~process.pid << 3 | _CPUCLOCK_SCHED), 0
