"""Keeps a recording's probes in its processes, as those start, load code and end."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from xprobe import progress
from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.bpf.layout import XP
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.kernel.tracees import Notification
from xprobe.collectors.ebpf.probes.points import ProbePoint, selector_texts
from xprobe.collectors.ebpf.probes.python import runs_python
from xprobe.collectors.ebpf.processes.attachments import Attachments
from xprobe.collectors.ebpf.processes.gaps import CoverageGaps, HoldTimes, probed_after_loading
from xprobe.collectors.ebpf.processes.holds import Hold
from xprobe.collectors.ebpf.processes.loads import LoadWatcher
from xprobe.collectors.ebpf.resolution import Resolution
from xprobe.collectors.protocol import Request
from xprobe.collectors.session import Birth
from xprobe.common_notices import error_notice, process_left_out_notice
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.target.process.process import Process

# A fork that is under way copies its parent's events some time before the child is announced.
_LONGEST_FORK_NS = 250_000_000
_LONGEST_PATH = 4096
_HOLDS = (XP.NOTIFY_HELD_AT_LOAD, XP.NOTIFY_HELD_AT_EXECVE)
# Why a process lacked its probes, by the notification that reported it.
_REASONS = {
    XP.NOTIFY_EVENTS_DROPPED: "The kernel takes them from a program that gains privileges.",
    XP.NOTIFY_NEEDS_PIN: "Before Linux 6.12, a new process can lose them if it starts a child or a "
    "thread before xprobe has seen it.",
}
# What a warning says is left out of a process, when that is every selector.
_ALL = "What eBPF collects"
_BORN_WHILE_ARMING = "A child that starts while xprobe attaches is probed a moment later."
_NEW_LEADER = (
    "A thread other than the main one called exec, which ends the kernel's function and USDT "
    "probes. Calls are missing from then until xprobe could attach them again."
)


class ProcessTracker:
    """Follows the recorded processes, and gives each the probes that it lacks.

    It learns of changes from the recorder, which calls its methods, and from the kernel's
    notifications. It also accounts for the time in which a process ran without probes.
    """

    def __init__(self, program: Program, resolution: Resolution, request: Request) -> None:
        self._program, self._resolution, self._request = program, resolution, request
        self._live: dict[int, Process] = {}
        self._births: dict[int, Birth] = {}
        self._notifications: deque[Notification] = deque()
        # Children that may have been forked before their parent had the latest probes.
        self._raced: set[int] = set()
        self._gaps = CoverageGaps([selector.text for selector in resolution.uprobes])
        self.hold_times = HoldTimes()
        self._missed = MissedLog()
        self._armed_ns = 0
        self._is_stopped = False
        inherits = request.children and bool(resolution.uprobes)
        self._attachments = Attachments(program, inherits, resolution.drop_point)
        self._loads = LoadWatcher(program, resolution.images, request, self._gaps)

    @progress.step("attaching probes")
    def arm(self) -> None:
        """Attaches the probes in every process of the request. Only the target's failure raises."""
        target, *others = self._request.processes
        self._add_tracee(target)
        for process in others:
            with self._leave_out_on_error(process):
                self._add_tracee(process)
        points = [*self._resolution.points.values(), *self._loads.arm()]
        self._attachments.add(points, self._running())
        self._catch_up(target)
        self._locate_gil(target)
        # The target's points are resolved already, so this can only warn.
        self._new_gc_points(target)
        for process in self._running()[1:]:
            with self._leave_out_on_error(process):
                self._catch_up(process)
                self._probe_images(process, is_arming=True)
        self._loads.note_probed()
        self._armed_ns = host_monotonic_ns()

    def births(self) -> dict[int, Birth]:
        """Returns the children that the kernel has reported since the last call, by pid."""
        self.handle_notifications()
        births, self._births = self._births, {}
        return births

    def admit(self, process: Process) -> None:
        """Starts to record a child that is running already."""
        self.handle_notifications()
        with self._leave_out_on_error(process):
            if process.pid not in self._live:
                self._add_child(process)
            elif process.pid in self._raced:
                self._catch_up(process)
            self._probe_images(process)

    def release(self, pid: int) -> None:
        """Forgets a process that has ended."""
        self._live.pop(pid, None)
        self._missed.close(pid, host_monotonic_ns())
        self._raced.discard(pid)
        self._attachments.forget(pid)
        self._attachments.limit_descriptors(self._live.values())
        self._program.tracees.remove(pid)

    def images_changed(self, process: Process) -> None:
        """Probes the code that a process has newly mapped."""
        # A notification may say that the process is held for what it has just mapped.
        self.handle_notifications()
        if process.pid in self._live:
            self._probe_images(process)

    def handle_notifications(self) -> None:
        """Acts on what the eBPF programs have reported since the last call."""
        if self._is_stopped:
            return
        self._notifications += self._program.tracees.take_notifications()
        while self._notifications:
            notification = self._notifications.popleft()
            if notification.kind == XP.NOTIFY_BIRTH:
                self._note_birth(notification)
            elif notification.kind in _HOLDS:
                self._handle_hold(notification)
            elif notification.kind == XP.NOTIFY_PROGRAM:
                self._loads.note_unheld(notification)
            elif self._resolution.uprobes:
                self._restore_probes(notification)

    def stop(self) -> None:
        """Ends every hold, takes the inherited probes out, and says what may be missing."""
        if self._is_stopped:
            return
        self._is_stopped = True
        tracees, control = self._program.tracees, self._program.control
        self._loads.stop(tracees.take_notifications())
        for pid in tracees.pids():
            self._close_gap(pid)
        self._gaps.add(control.unprobed_processes, control.unprobed_ns)
        if why := self._attachments.why_not_inherited:
            self._gaps.reasons.add(why)
        for notice in self._gaps.warnings() + self.hold_times.warnings():
            self._resolution.warn(notice)
        self._missed.close_all(host_monotonic_ns())
        self._live.clear()
        self._program.start_detaching()
        self._attachments.close()

    def has_only_links(self) -> bool:
        """Says whether the uprobes are links tied to each main thread, and are not inherited."""
        is_inherited = self._request.children and not self._attachments.why_not_inherited
        return bool(self._resolution.uprobes) and not is_inherited

    def begin(self) -> None:
        """Marks the start of the recorded interval. Gaps before it do not count."""
        self._gaps.reset()

    def missed(self, now_ns: int) -> list[Missed]:
        """Returns the intervals in which processes ran without their probes."""
        records = self._missed.until(now_ns) + self._gaps.late_loads.records()
        # A process whose events an older kernel might have swapped has nearly always kept them.
        if self._gaps.reasons != {_REASONS[XP.NOTIFY_NEEDS_PIN]}:
            records += self._gaps.log.records()
        return records

    def _running(self) -> list[Process]:
        return list(self._live.values())

    def _add_tracee(self, process: Process) -> bool:
        """Starts to track a process, and returns whether the kernel had followed its fork."""
        was_followed = self._program.tracees.add(process)
        self._live[process.pid] = process
        return was_followed

    def _add_child(self, process: Process) -> None:
        """Tracks and probes a child. One that the kernel did not follow counts as a gap."""
        if not self._add_tracee(process) and self._resolution.uprobes:
            unprobed_ns = min(process.age_ns(), host_monotonic_ns() - self._armed_ns)
            self._gaps.add(1, unprobed_ns, process.pid)
            self._gaps.reasons.add(_BORN_WHILE_ARMING)
        self._catch_up(process)
        self._locate_gil(process, unless_inherited=True)

    def _note_birth(self, notification: Notification) -> None:
        """Notes a new child, and whether its fork may have raced with the latest probes."""
        self._births[notification.pid] = Birth(notification.parent, notification.ts_ns)
        added_ns = self._attachments.added_ns
        # A launched command had yet to run when it was given its first probes.
        could_race = added_ns > self._armed_ns or not self._request.launched
        if could_race and notification.ts_ns < added_ns + _LONGEST_FORK_NS:
            self._raced.add(notification.pid)

    def _running_tracee(self, pid: int) -> Process | None:
        """Returns the tracee with this pid, or None if it has ended and the pid may be reused."""
        with suppress(XprobeError):
            process = self._live.get(pid) or Process(pid)
            if self._program.tracees.is_running(pid) and not process.has_exited():
                return self._live.setdefault(pid, process)
        return None

    def _catch_up(self, process: Process) -> None:
        """Gives a process the probes that it lacks, and ends its gap."""
        may_lack_any = process.pid in self._raced
        self._raced.discard(process.pid)
        self._attachments.catch_up(process, may_lack_any)
        self._close_gap(process.pid)

    def _close_gap(self, pid: int) -> None:
        """Counts the time since the kernel marked a process as lacking probes, and unmarks it."""
        with self._program.tracees.editing(pid) as tracee:
            if tracee.unprobed_since_ns:
                self._gaps.add(1, host_monotonic_ns() - tracee.unprobed_since_ns, pid)
                tracee.unprobed_since_ns = 0

    def _restore_probes(self, notification: Notification) -> None:
        """Probes a process again, after the kernel has reported that it may have lost probes."""
        kind, pid = notification.kind, notification.pid
        if kind in _REASONS:
            self._gaps.reasons.add(_REASONS[kind])
        if kind == XP.NOTIFY_EVENTS_DROPPED:
            self._attachments.forget(pid)
            self._raced.add(pid)
        lost_links = kind == XP.NOTIFY_NEW_LEADER and self._attachments.forget_links(pid)
        if process := self._running_tracee(pid):
            with self._leave_out_on_error(process):
                self._catch_up(process)
        if lost_links:
            self._resolution.warn(Notice(code=NoticeCode.PROBED_LATE, message=_NEW_LEADER))

    def _handle_hold(self, notification: Notification) -> None:
        """Probes the file for which a thread is held, and lets the thread go whatever happens."""
        process = self._running_tracee(notification.pid)
        had_probes = bool(self._resolution.points)
        hold = self._loads.hold(notification)
        try:
            if process:
                with self._leave_out_on_error(process):
                    self._probe_for_hold(process, hold)
        finally:
            hold.release()
        self._account_for(hold, had_probes)

    def _probe_for_hold(self, process: Process, hold: Hold) -> None:
        points = self._points_for_hold(process, hold.notification)
        with self._adding(points):
            if_blocked = partial(self._release_with_links, process, hold, points)
            self._attachments.add_while_held(points, self._running(), if_blocked)
        self._catch_up_all(process, has_new_points=bool(points))
        self._loads.note_probed(hold)

    def _release_with_links(self, process: Process, hold: Hold, points: list[ProbePoint]) -> None:
        """Releases each process that is held for `points`, after giving it links of its own.

        This runs while another tool blocks the adding of inherited probes: see `add_while_held`.
        """
        if hold.was_in_time is None:
            if not self._attachments.link_ahead(process, points):
                return
            self._loads.note_probed(hold)
        self._notifications += self._program.tracees.take_notifications()
        for notification in list(self._notifications):
            if notification.kind not in _HOLDS or not self._loads.is_checked(notification.file):
                continue
            other = self._running_tracee(notification.pid)
            if other and self._attachments.link_ahead(other, points):
                self._notifications.remove(notification)
                other_hold = self._loads.hold(notification)
                other_hold.release()
                self._account_for(other_hold, had_probes=True)

    def _account_for(self, hold: Hold, had_probes: bool) -> None:
        """Adds a finished hold to the totals, or notes its file as late if the hold timed out."""
        if not hold.was_in_time:
            self._loads.note_unheld(hold.notification)
        elif self._request.launched and hold.notification.pid == self._request.process.pid:
            self.hold_times.command_ns += hold.duration_ns
            if had_probes:
                self.hold_times.command_in_spans_ns += hold.duration_ns
        else:
            self.hold_times.others += 1
            self.hold_times.others_ns += hold.duration_ns

    def _points_for_hold(self, process: Process, notification: Notification) -> list[ProbePoint]:
        """Returns the new points in what a held process has loaded, or is about to exec."""
        images = self._resolution.images
        if notification.kind == XP.NOTIFY_HELD_AT_LOAD:
            self._locate_gil(process)
            return images.new_points(process)
        path = (process.read_memory(notification.address, _LONGEST_PATH) or b"").partition(b"\0")[0]
        return images.points_of_program(process, os.fsdecode(path))

    def _probe_images(self, process: Process, is_arming: bool = False) -> None:
        """Probes the new images of a process that is not held, and warns of late ones."""
        resolution, noticed_ns = self._resolution, host_monotonic_ns()
        self._locate_gil(process)
        points = resolution.images.new_points(process)
        gc_points = self._new_gc_points(process)
        will_be_held = self._loads.will_be_held()
        hooks = self._loads.new_hooks()
        new = points + gc_points
        with self._adding(new):
            self._attachments.add(new + hooks, self._running())
        if new or hooks:
            self._catch_up_all(process, has_new_points=True)
        if not is_arming:
            if will_be_held:
                self._loads.await_hold(points)
                late = gc_points
            else:
                late = points + gc_points
            texts = selector_texts([selector for point in late for selector in point.selectors])
            self._missed.add(process.pid, texts, noticed_ns, host_monotonic_ns())
            if late:
                resolution.warn(probed_after_loading(point.probe.binary or "" for point in late))
        self._loads.note_probed()

    def _new_gc_points(self, process: Process) -> list[ProbePoint]:
        """Returns the points for a new interpreter's collections, or warns that it has none."""
        if self._resolution.of_kind("gc") and runs_python(process):
            with self._leave_out_on_error(process, "python:gc"):
                return self._resolution.new_gc_points(process)
        return []

    @contextmanager
    def _adding(self, points: list[ProbePoint]) -> Iterator[None]:
        """Gives slots to new points, for the block to attach. Either failure is only a warning.

        If the maps have no room, `points` is emptied.
        """
        try:
            self._resolution.add_late(self._program, points)
        except XprobeError as error:
            self._resolution.warn(error_notice(error))
            points.clear()
        try:
            yield
        except XprobeError as error:
            self._resolution.warn(error_notice(error))

    def _catch_up_all(self, first: Process, has_new_points: bool) -> None:
        """Catches `first` up, and every other process too if there are new points.

        A uprobe is placed on a file, so the others are then ready whenever they load that file.
        """
        processes = [first]
        if has_new_points:
            processes += self._running()
        for process in dict.fromkeys(processes):
            with self._leave_out_on_error(process):
                self._catch_up(process)

    def _locate_gil(self, process: Process, unless_inherited: bool = False) -> None:
        """Tells the kernel where the process keeps its GIL, if python:gil is recorded."""
        if gil := self._resolution.gil:
            with self._program.tracees.editing(process.pid) as tracee:
                # A forked child has its parent's location, which saves reading its symbols.
                error = None if unless_inherited and tracee.runtime else gil.locate(process, tracee)
            if error and process is not self._request.process:
                self._leave_out(process, "python:gil", error)

    def _leave_out(self, process: Process, what: str, why: XprobeError) -> None:
        """Warns that `what` is not recorded in a process, and counts it as missed from now on."""
        notice = process_left_out_notice(process.pid, what, error_notice(why).message)
        add_warnings(self._resolution.warnings, [notice])
        texts = [selector.text for selector in self._resolution.selectors]
        self._missed.open(process.pid, texts if what == _ALL else [what], host_monotonic_ns())

    @contextmanager
    def _leave_out_on_error(self, process: Process, what: str = _ALL) -> Iterator[None]:
        """Turns a failure in one process into a warning, so that the others are still recorded."""
        try:
            yield
        except XprobeError as error:
            if not error.is_target_gone and not process.has_exited():
                self._leave_out(process, what, error)
