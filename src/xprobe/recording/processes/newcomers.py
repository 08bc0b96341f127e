"""Children that have no session yet, and the time for which they go unrecorded."""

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

_COUNT_NS = 250_000_000
_SLOW_WAIT_NS = 2 * 10**9


@dataclass
class _Newcomer:
    process: Process
    since_ns: int
    due_ns: int
    # The selectors that its program has a use for, once that has been looked at.
    program: str | None = None
    wanted: Sequence[str] = ()


class Newcomers:
    def __init__(
        self,
        parents: Sequence[Process],
        selectors: Callable[[], Sequence[Selector]],
        wanted_in: Callable[[Process], list[str]],
        log: MissedLog,
        settle_s: float,
    ) -> None:
        self._selectors, self._wanted_in, self._log = selectors, wanted_in, log
        self._settle_ns = int(settle_s * 1e9)
        self._waiting: dict[int, _Newcomer] = {}
        self._living = {each.pid: each for each in parents}
        self._known: Recent[int, None] = Recent()
        self._known.update(dict.fromkeys(each.pid for each in parents))
        self._faults = {each: each.faults_of_children() for each in parents}
        self._looked_ns = self._counted_ns = host_monotonic_ns()
        self._ended_ns = 0

    def add(self, process: Process, since_ns: int) -> None:
        """It has been without probes since then."""
        self._living[process.pid], self._known[process.pid] = process, None
        if newcomer := self._waiting.get(process.pid):
            if _program_of(process) not in ("", newcomer.program):
                newcomer.program, newcomer.wanted = None, ()
        else:
            self._waiting[process.pid] = _Newcomer(process, since_ns, since_ns + self._settle_ns)

    def note_recorded(self, pid: int) -> None:
        """It has been recorded from its start."""
        self._known[pid] = None
        self._waiting.pop(pid, None)

    def note_end(self, pid: int) -> None:
        self._ended_ns = host_monotonic_ns()
        self._living.pop(pid, None)
        newcomer = self._waiting.pop(pid, None)
        if pid not in self._known:
            self._note_unseen(pid, self._looked_ns)
        elif newcomer and newcomer.program is None:
            self._note_unseen(pid, newcomer.since_ns)
        elif newcomer:
            self._log.add(pid, newcomer.wanted, newcomer.since_ns, host_monotonic_ns())

    def forget_unseen(self) -> None:
        """Children that have come and gone so far do not count."""
        self._faults = {each: each.faults_of_children() for each in self._faults}
        self._looked_ns = host_monotonic_ns()

    def await_settling(self) -> None:
        due_ns = max((each.due_ns for each in self._waiting.values()), default=0)
        time.sleep(max(due_ns - host_monotonic_ns(), 0) / 1e9)

    def take_settled(self) -> list[tuple[Process, int]]:
        """Those that can now be judged by their libraries, each with when it came."""
        now_ns, settled = host_monotonic_ns(), []
        for pid, newcomer in list(self._waiting.items()):
            is_due = newcomer.due_ns <= now_ns
            if (is_due or newcomer.program is None) and _is_running(newcomer.process):
                if is_due:
                    settled.append((self._waiting.pop(pid).process, newcomer.since_ns))
                else:
                    self._look_at(newcomer)
        return settled

    def look_for_unseen(self, is_last: bool = False) -> None:
        """A child that no survey saw still leaves its page faults in its parent's account."""
        now_ns = host_monotonic_ns()
        # They may be those of a known child, whose parent can be slow to wait for it.
        could_be_known = self._ended_ns > self._looked_ns - _SLOW_WAIT_NS
        if now_ns >= self._counted_ns + _COUNT_NS or is_last:
            before, self._faults = self._faults, {e: e.faults_of_children() for e in self._faults}
            self._counted_ns = now_ns
            if (
                any(self._faults[each] > before[each] for each in before)
                and not could_be_known
                and not any(each.has_exited() for each in self._living.values())
            ):
                self._note_unseen(OTHER_PROCESSES, self._looked_ns)
        self._looked_ns = now_ns

    def _note_unseen(self, pid: int, since_ns: int) -> None:
        """What it ran is not known, so it counts as missed if it had the time for any event."""
        now_ns = host_monotonic_ns()
        texts = [e.text for e in self._selectors() if could_fire_in(e, now_ns - since_ns)]
        self._log.add(pid, texts, since_ns, now_ns)

    def stop(self) -> None:
        for pid, newcomer in self._waiting.items():
            if newcomer.program is None and _is_running(newcomer.process):
                self._look_at(newcomer)
            self._log.add(pid, newcomer.wanted, newcomer.since_ns, host_monotonic_ns())
        self._waiting.clear()

    def _look_at(self, newcomer: _Newcomer) -> None:
        """It may end before it has settled, and then only this tells whether it was missed."""
        newcomer.program = _program_of(newcomer.process)
        newcomer.wanted = self._wanted_in(newcomer.process)


def _is_running(process: Process) -> bool:
    return not process.has_exited() and not is_starting(process)


def _program_of(process: Process) -> str:
    with suppress(XprobeError):
        return process.link("exe")
    return ""
