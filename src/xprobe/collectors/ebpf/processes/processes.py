"""Keeps the points of an eBPF recording in its processes, as those come, load code and go."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes.points import Point
from xprobe.collectors.ebpf.probes.python import runs_python
from xprobe.collectors.ebpf.processes.attachments import Attachments
from xprobe.collectors.ebpf.processes.gaps import Gaps, HeldTime, probed_late
from xprobe.collectors.ebpf.processes.loads import Hold, Loads
from xprobe.collectors.ebpf.resolution import Resolution
from xprobe.collectors.protocol import Birth, Request
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.target.process.process import Process

# A fork that is under way copies its parent's events some time before the child is announced.
_LONGEST_FORK_NS = 250_000_000
_LONGEST_PATH = 4096
_HOLDS = (XP.NEWS_HELD_AT_LOAD, XP.NEWS_HELD_AT_EXECVE)
_REASONS = {
    XP.NEWS_EVENTS_DROPPED: "The kernel takes them from a program that gains privileges.",
    XP.NEWS_NEEDS_PIN: "Before Linux 6.12, a new process can lose them if it starts a child or a "
    "thread before xprobe has seen it.",
}
_ALL = "What eBPF collects"
_BORN_WHILE_ARMING = "A child that starts while xprobe attaches is probed a moment later."
_NEW_LEADER = (
    "A thread other than the main one called exec, which ends the kernel's function and USDT "
    "probes. Calls are missing from then until xprobe could attach them again."
)


class Processes:
    def __init__(self, program: Program, resolution: Resolution, request: Request) -> None:
        self._program, self._resolution, self._request = program, resolution, request
        self._live: dict[int, Process] = {}
        self._births: dict[int, Birth] = {}
        self._news: deque[Any] = deque()
        # Children that may have been forked before their parent had the latest probes.
        self._raced: set[int] = set()
        self._gaps, self.held = Gaps([each.text for each in resolution.uprobes]), HeldTime()
        self._missed = MissedLog()
        self._armed_ns = 0
        self._is_stopped = False
        inherits = request.children and bool(resolution.uprobes)
        self._attachments = Attachments(program, inherits, resolution.give_up)
        self._loads = Loads(program, resolution.images, request, self._gaps)

    def arm(self) -> None:
        target, *others = self._request.processes
        self._join(target)
        for process in others:
            with self._tolerating(process):
                self._join(process)
        points = [*self._resolution.points.values(), *self._loads.arm()]
        self._attachments.add(points, self._running())
        self._complete(target)
        self._locate_gil(target)
        for process in self._running()[1:]:
            with self._tolerating(process):
                self._complete(process)
                self._probe_images(process, is_arming=True)
        self._loads.note_probed()
        self._armed_ns = host_monotonic_ns()

    def births(self) -> dict[int, Birth]:
        self.serve()
        births, self._births = self._births, {}
        return births

    def admit(self, process: Process) -> None:
        self.serve()
        with self._tolerating(process):
            if process.pid not in self._live:
                self._take_on(process)
            elif process.pid in self._raced:
                self._complete(process)
            self._probe_images(process)

    def release(self, pid: int) -> None:
        self._live.pop(pid, None)
        self._missed.close(pid, host_monotonic_ns())
        self._raced.discard(pid)
        self._attachments.forget(pid)
        self._attachments.bound_descriptors(self._live.values())
        self._program.members.remove(pid)

    def images_changed(self, process: Process) -> None:
        # The news may tell that it is held for what it has just mapped.
        self.serve()
        if process.pid in self._live:
            self._probe_images(process)

    def serve(self) -> None:
        """Acts on what the programs have told since the last call."""
        if self._is_stopped:
            return
        self._news += self._program.members.news()
        while self._news:
            item = self._news.popleft()
            if item.kind == XP.NEWS_BIRTH:
                self._note_birth(item)
            elif item.kind in _HOLDS:
                self._serve_hold(item)
            elif item.kind == XP.NEWS_PROGRAM:
                self._loads.note_unheld(item)
            elif self._resolution.uprobes:
                self._restore_probes(item)

    def stop(self) -> None:
        """Ends every hold, takes the inherited probes out, and says what may be missing."""
        if self._is_stopped:
            return
        self._is_stopped = True
        members, control = self._program.members, self._program.control
        self._loads.stop(members.news())
        for pid in members.pids():
            self._close_gap(pid)
        self._gaps.add(control.unprobed_processes, control.unprobed_ns)
        if why := self._attachments.why_not_inherited:
            self._gaps.reasons.add(why)
        for notice in self._gaps.warnings() + self.held.warnings():
            self._resolution.warn(notice)
        self._missed.close_all(host_monotonic_ns())
        self._live.clear()
        self._program.start_detaching()
        self._attachments.close()

    def has_only_links(self) -> bool:
        """Whether its uprobes are tied to each main thread, and are not inherited."""
        is_inherited = self._request.children and not self._attachments.why_not_inherited
        return bool(self._resolution.uprobes) and not is_inherited

    def begin(self) -> None:
        self._gaps.forget()

    def missed(self) -> list[Missed]:
        """A process whose events an older kernel might have swapped has nearly always kept them."""
        is_doubt = self._gaps.reasons == {_REASONS[XP.NEWS_NEEDS_PIN]}
        certain = self._missed.records() + self._gaps.late_loads.records()
        return certain if is_doubt else certain + self._gaps.log.records()

    def _running(self) -> list[Process]:
        return list(self._live.values())

    def _join(self, process: Process) -> bool:
        """Returns whether the kernel had followed it."""
        was_followed = self._program.members.add(process)
        self._live[process.pid] = process
        return was_followed

    def _take_on(self, process: Process) -> None:
        if not self._join(process) and self._resolution.uprobes:
            self._gaps.add(
                1, min(process.age_ns(), host_monotonic_ns() - self._armed_ns), process.pid
            )
            self._gaps.reasons.add(_BORN_WHILE_ARMING)
        self._complete(process)
        self._locate_gil(process, unless_inherited=True)

    def _note_birth(self, item: Any) -> None:
        self._births[item.pid] = Birth(item.parent, item.ts_ns)
        added_ns = self._attachments.added_ns
        # A launched command had yet to run when it was given its first probes.
        could_race = added_ns > self._armed_ns or not self._request.launched
        if could_race and item.ts_ns < added_ns + _LONGEST_FORK_NS:
            self._raced.add(item.pid)

    def _member(self, pid: int) -> Process | None:
        """The process that some news is of, unless it has ended and its pid may be another's."""
        with suppress(XprobeError):
            process = self._live.get(pid) or Process(pid)
            if self._program.members.is_running(pid) and not process.has_exited():
                return self._live.setdefault(pid, process)
        return None

    def _complete(self, process: Process) -> None:
        may_lack_any = process.pid in self._raced
        self._raced.discard(process.pid)
        self._attachments.complete(process, may_lack_any)
        self._close_gap(process.pid)

    def _close_gap(self, pid: int) -> None:
        with self._program.members.editing(pid) as member:
            if member.unprobed_since_ns:
                self._gaps.add(1, host_monotonic_ns() - member.unprobed_since_ns, pid)
                member.unprobed_since_ns = 0

    def _restore_probes(self, item: Any) -> None:
        if item.kind in _REASONS:
            self._gaps.reasons.add(_REASONS[item.kind])
        if item.kind == XP.NEWS_EVENTS_DROPPED:
            self._attachments.forget(item.pid)
            self._raced.add(item.pid)
        lost_links = item.kind == XP.NEWS_NEW_LEADER and self._attachments.forget_links(item.pid)
        if process := self._member(item.pid):
            with self._tolerating(process):
                self._complete(process)
        if lost_links:
            self._resolution.warn(Notice(code=NoticeCode.PROBED_LATE, message=_NEW_LEADER))

    def _serve_hold(self, item: Any) -> None:
        process, had_probes = self._member(item.pid), bool(self._resolution.points)
        hold = self._loads.hold(item)
        try:
            if process:
                with self._tolerating(process):
                    self._probe_for_hold(process, hold)
        finally:
            hold.release()
        self._account_for(hold, had_probes)

    def _probe_for_hold(self, process: Process, hold: Hold) -> None:
        points = self._points_for_hold(process, hold.item)
        with self._adding(points):
            if_blocked = partial(self._release_with_links, process, hold, points)
            self._attachments.add_while_held(points, self._running(), if_blocked)
        self._complete_all(process, has_new_points=bool(points))
        self._loads.note_probed(hold)

    def _release_with_links(self, process: Process, hold: Hold, points: list[Point]) -> None:
        """Lets go of each process that waits for `points`, while those cannot be inherited yet."""
        if hold.was_in_time is None:
            if not self._attachments.link_ahead(process, points):
                return
            self._loads.note_probed(hold)
        self._news += self._program.members.news()
        for item in [each for each in self._news if each.kind in _HOLDS]:
            other = self._member(item.pid) if self._loads.is_judged(item.file) else None
            if other and self._attachments.link_ahead(other, points):
                self._news.remove(item)
                (later := self._loads.hold(item)).release()
                self._account_for(later, had_probes=True)

    def _account_for(self, hold: Hold, had_probes: bool) -> None:
        if not hold.was_in_time:
            self._loads.note_unheld(hold.item)
        elif self._request.launched and hold.item.pid == self._request.process.pid:
            self.held.command_ns += hold.duration_ns
            self.held.command_in_spans_ns += hold.duration_ns if had_probes else 0
        else:
            self.held.others += 1
            self.held.others_ns += hold.duration_ns

    def _points_for_hold(self, process: Process, item: Any) -> list[Point]:
        images = self._resolution.images
        if item.kind == XP.NEWS_HELD_AT_LOAD:
            self._locate_gil(process)
            return images.new_points(process)
        path = (process.read_memory(item.address, _LONGEST_PATH) or b"").partition(b"\0")[0]
        return images.points_of_program(process, os.fsdecode(path))

    def _probe_images(self, process: Process, is_arming: bool = False) -> None:
        """Probes what a process has mapped, which may be running already."""
        resolution, noticed_ns = self._resolution, host_monotonic_ns()
        self._locate_gil(process)
        points = resolution.images.new_points(process)
        gc_points = []
        if resolution.of_kind("gc") and runs_python(process):
            with self._tolerating(process, "python:gc"):
                gc_points = resolution.new_gc_points(process)
        will_be_held = self._loads.will_be_held()
        hooks = self._loads.new_hooks()
        new = points + gc_points
        with self._adding(new):
            self._attachments.add(new + hooks, self._running())
        if new or hooks:
            self._complete_all(process, has_new_points=True)
        if not is_arming:
            late = gc_points if will_be_held else points + gc_points
            self._loads.await_hold(points if will_be_held else [])
            texts = {each.text: None for point in late for each in point.selectors}
            self._missed.add(process.pid, [*texts], noticed_ns, host_monotonic_ns())
            if binaries := {point.probe.binary or "" for point in late}:
                resolution.warn(probed_late(binaries, "was probed a moment after it was loaded"))
        self._loads.note_probed()

    @contextmanager
    def _adding(self, points: list[Point]) -> Iterator[None]:
        """Gives slots to new points. If they cannot be attached, that is a warning."""
        try:
            self._resolution.add_late(self._program, points)
        except XprobeError as error:
            self._resolution.warn(Notice.of(error))
            points.clear()
        try:
            yield
        except XprobeError as error:
            self._resolution.warn(Notice.of(error))

    def _complete_all(self, first: Process, has_new_points: bool) -> None:
        """Probes go on a file, so the others are ready for it whenever they load it."""
        for process in dict.fromkeys([first, *(self._running() if has_new_points else ())]):
            with self._tolerating(process):
                self._complete(process)

    def _locate_gil(self, process: Process, unless_inherited: bool = False) -> None:
        if gil := self._resolution.gil:
            with self._program.members.editing(process.pid) as member:
                # A forked child has its parent's, which saves reading its symbols.
                error = None if unless_inherited and member.runtime else gil.locate(process, member)
            if error and process is not self._request.process:
                self._leave_out(process, "python:gil", error)

    def _leave_out(self, process: Process, what: str, why: XprobeError) -> None:
        notice = Notice.process_left_out(process.pid, what, Notice.of(why).message)
        add_warnings(self._resolution.warnings, [notice])
        texts = [each.text for each in self._resolution.selectors]
        self._missed.open(process.pid, texts if what == _ALL else [what], host_monotonic_ns())

    @contextmanager
    def _tolerating(self, process: Process, what: str = _ALL) -> Iterator[None]:
        """One process's failure must not end the others' recording."""
        try:
            yield
        except XprobeError as error:
            if not error.is_target_gone and not process.has_exited():
                self._leave_out(process, what, error)
