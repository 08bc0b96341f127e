"""Tracks the children that have no session yet, and the time for which they go unrecorded."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.loading import is_starting
from xprobe.errors import XprobeError
from xprobe.missed import OTHER_PROCESSES, MissedLog, could_fire_in
from xprobe.selectors import Selector
from xprobe.target.process.process import Process

_COUNT_FAULTS_EVERY_NS = 250_000_000
# A parent may take this long to wait for a child that has ended.
_SLOW_WAIT_NS = 2 * 10**9


@dataclass
class _WaitingChild:
    process: Process
    since_ns: int
    due_ns: int
    # Once its program has been inspected, this is its path and the selectors that could fire in it.
    program: str | None = None
    texts: Sequence[str] = ()


class NewChildren:
    """Holds each new child back until it has settled, and logs those that end unrecorded."""

    def __init__(
        self,
        parents: Sequence[Process],
        selectors: Callable[[], Sequence[Selector]],
        useful_in: Callable[[Process], list[str]],
        log: MissedLog,
        settle_s: float,
    ) -> None:
        self._selectors, self._useful_in, self._log = selectors, useful_in, log
        self._settle_ns = int(settle_s * 1e9)
        self._waiting: dict[int, _WaitingChild] = {}
        self._living = {parent.pid: parent for parent in parents}
        self._known: Recent[int, None] = Recent()
        self._known.update(dict.fromkeys(self._living))
        self._parents = parents
        self._faults = self._count_faults()
        self._looked_ns = self._counted_ns = host_monotonic_ns()
        self._last_exit_ns = 0

    def add(self, process: Process, since_ns: int) -> None:
        """Queues a process that has been without probes since a given time."""
        self._living[process.pid] = process
        self._known[process.pid] = None
        child = self._waiting.get(process.pid)
        if child is None:
            due_ns = since_ns + self._settle_ns
            self._waiting[process.pid] = _WaitingChild(process, since_ns, due_ns)
        elif _program_of(process) not in ("", child.program):
            child.program, child.texts = None, ()

    def note_recorded(self, pid: int) -> None:
        """Takes a child off the queue, because it has been recorded from its start."""
        self._known[pid] = None
        self._waiting.pop(pid, None)

    def note_exit(self, pid: int) -> None:
        """Logs a child as missed if it has ended without ever having a session."""
        self._last_exit_ns = host_monotonic_ns()
        self._living.pop(pid, None)
        child = self._waiting.pop(pid, None)
        if pid not in self._known:
            self._log_unknown_program(pid, self._looked_ns)
        elif child and child.program is None:
            self._log_unknown_program(pid, child.since_ns)
        elif child:
            self._log.add(pid, child.texts, child.since_ns, host_monotonic_ns())

    def await_settling(self) -> None:
        due_ns = max((child.due_ns for child in self._waiting.values()), default=0)
        time.sleep(max(due_ns - host_monotonic_ns(), 0) / 1e9)

    def take_settled(self) -> list[tuple[Process, int]]:
        """Returns the children whose libraries have loaded, each with the time when it appeared."""
        now_ns, settled = host_monotonic_ns(), []
        for pid, child in list(self._waiting.items()):
            is_due = child.due_ns <= now_ns
            if is_due and _is_running(child.process):
                del self._waiting[pid]
                settled.append((child.process, child.since_ns))
            elif not is_due:
                self._inspect(child)
        return settled

    def look_for_unseen(self, is_last: bool = False) -> None:
        """Logs children that came and went between two scans.

        Such a child still adds its page faults to its parent's count when the parent waits for it.
        """
        now_ns = host_monotonic_ns()
        if is_last or now_ns >= self._counted_ns + _COUNT_FAULTS_EVERY_NS:
            before, self._faults = self._faults, self._count_faults()
            self._counted_ns = now_ns
            has_grown = any(self._faults[parent] > before[parent] for parent in before)
            if has_grown and not self._has_known_exit():
                self._log_unknown_program(OTHER_PROCESSES, self._looked_ns)
        self._looked_ns = now_ns

    def forget_unseen(self) -> None:
        """Makes `look_for_unseen` ignore the children that have come and gone so far."""
        self._faults = self._count_faults()
        self._looked_ns = host_monotonic_ns()

    def stop(self) -> None:
        """Logs every child that is still waiting as missed."""
        for pid, child in self._waiting.items():
            self._inspect(child)
            self._log.add(pid, child.texts, child.since_ns, host_monotonic_ns())
        self._waiting.clear()

    def _count_faults(self) -> dict[Process, int]:
        return {parent: parent.faults_of_children() for parent in self._parents}

    def _has_known_exit(self) -> bool:
        """Says whether a known child has just ended, which would explain new page faults."""
        if self._last_exit_ns > self._looked_ns - _SLOW_WAIT_NS:
            return True
        return any(process.has_exited() for process in self._living.values())

    def _log_unknown_program(self, pid: int, since_ns: int) -> None:
        """Logs a child as missed for every selector that had the time to fire in it."""
        now_ns = host_monotonic_ns()
        texts = [one.text for one in self._selectors() if could_fire_in(one, now_ns - since_ns)]
        self._log.add(pid, texts, since_ns, now_ns)

    def _inspect(self, child: _WaitingChild) -> None:
        """Notes what could fire in a child, since that cannot be found out once it has ended."""
        if child.program is None and _is_running(child.process):
            child.program = _program_of(child.process)
            child.texts = self._useful_in(child.process)


def _is_running(process: Process) -> bool:
    return not process.has_exited() and not is_starting(process)


def _program_of(process: Process) -> str:
    with suppress(XprobeError):
        return process.link("exe")
    return ""
