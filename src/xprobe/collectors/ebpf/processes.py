"""Keeps the points of an eBPF recording in its processes, as those come, load code and go."""

from collections.abc import Iterator
from contextlib import contextmanager

from xprobe.collectors.bounded import Recent, add_warnings
from xprobe.collectors.ebpf.attachments import Attachments
from xprobe.collectors.ebpf.program import Program
from xprobe.collectors.ebpf.python import runs_python
from xprobe.collectors.ebpf.resolution import Resolution
from xprobe.collectors.protocol import Birth, Request
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.target.process import Process
from xprobe.text import listing


class Processes:
    def __init__(self, program: Program, resolution: Resolution, request: Request) -> None:
        self._program, self._resolution, self._target = program, resolution, request.process
        self._attachments = Attachments(program, resolution.give_up)
        self._live: dict[int, Process] = {}
        self._births: dict[int, Birth] = {}
        # Another collector may report the birth of one after its end.
        self._released: Recent[int, None] = Recent()
        self._take_on(request.process, held=request.launched)
        for process in request.processes[1:]:
            with self._tolerating(process):
                self._take_on(process, held=False)
                self.images_changed(process, held=True, may_pause=False)

    def births(self) -> dict[int, Birth]:
        self.read_news()
        births, self._births = self._births, {}
        return births

    def admit(self, process: Process, held: bool) -> None:
        with self._tolerating(process):
            self._take_on(process, held)
            if not held:  # it may have run another program by now
                self._note_late_child()
                self.images_changed(process, held)

    def release(self, pid: int) -> None:
        if not self._live.pop(pid, None) and pid not in self._released:
            self._note_late_child()
        self._released[pid] = None
        self._attachments.detach(pid)
        self._program.members.remove(pid)

    def stop(self) -> None:
        self._live.clear()

    def images_changed(self, process: Process, held: bool, may_pause: bool = True) -> None:
        if process.pid not in self._live:
            return
        resolution = self._resolution
        self.read_news(held=process.pid if held else None)
        self._locate_gil(process)
        points = resolution.images.new_points(process)
        if resolution.of_kind("gc") and runs_python(process):
            with self._tolerating(process, "python:gc"):
                points += resolution.new_gc_points(process)
        try:
            resolution.add_late(self._program, points)
            self._attachments.attach(process, points)
        except XprobeError as error:
            resolution.warn(Notice.of(error))
            points = []
        # Probes go on a file, so the others are ready for it whenever they load it.
        for other in list(self._live.values()) if points else ():
            with self._tolerating(other):
                self._attach_all(other)
        self._watch_loader(process, held and may_pause)
        if points and not held:
            binaries = sorted({point.probe.binary or "" for point in points})
            message = (
                f"{listing(binaries)} was probed a moment after it was loaded, so its first calls "
                "may be missing. A binary that is named by its path is probed beforehand."
            )
            resolution.warn(Notice(code="PROBED_LATE", message=message, names=binaries))

    def read_news(self, held: int | None = None) -> None:
        for item in self._program.members.news():
            if item.parent:
                self._births[item.pid] = Birth(item.parent, item.ts_ns)
            elif self._resolution.uprobes:
                self._follow_new_leader(item.pid, is_late=item.pid != held)

    def _take_on(self, process: Process, held: bool) -> None:
        try:
            self._program.members.add(process)
        except XprobeError:
            self._released[process.pid] = None  # it is left out, and not late
            raise
        self._live[process.pid] = process
        self._attach_all(process)
        self._locate_gil(process, unless_inherited=True)
        self._watch_loader(process, held)

    def _attach_all(self, process: Process) -> None:
        self._attachments.attach(process, list(self._resolution.points.values()))

    def _locate_gil(self, process: Process, unless_inherited: bool = False) -> None:
        if gil := self._resolution.gil:
            with self._program.members.editing(process.pid) as member:
                # Reading its symbols would be most of the time for which a child is held.
                error = None if unless_inherited and member.runtime else gil.locate(process, member)
            if error and process is not self._target:
                self._leave_out(process, "python:gil", error)

    def _note_late_child(self) -> None:
        if uprobes := self._resolution.uprobes:
            texts = listing([each.text for each in uprobes])
            message = (
                f"A new child was not held until it was probed, so {texts} lacks its first events, "
                "and all those of a brief one. A hold needs the right to ptrace, a named selector, "
                "and neither --blocking nor a debugger. It is given up while xprobe is stalled."
            )
            self._resolution.warn(Notice(code="PROBED_LATE", message=message))

    def _follow_new_leader(self, pid: int, is_late: bool) -> None:
        message = (
            "A thread other than the main one called exec, which ends the kernel's function and "
            "USDT probes. Calls are missing from then until xprobe could attach them again."
        )
        if is_late:
            self._resolution.warn(Notice(code="PROBED_LATE", message=message))
        if process := self._live.get(pid):
            self._attachments.detach(pid)
            with self._tolerating(process):
                self._attach_all(process)

    def _watch_loader(self, process: Process, held: bool) -> None:
        images = self._resolution.images
        awaits = images.awaits_images
        if awaits and held:
            self._attachments.attach(process, images.loader_hooks())
        if self._resolution.uprobes and (held or not awaits):
            with self._program.members.editing(process.pid) as member:
                member.pause_at_loader = awaits

    def _leave_out(self, process: Process, what: str, why: XprobeError) -> None:
        notice = Notice.process_left_out(process.pid, what, Notice.of(why).message)
        add_warnings(self._resolution.warnings, [notice])

    @contextmanager
    def _tolerating(self, process: Process, what: str = "What eBPF collects") -> Iterator[None]:
        """One process's failure must not end the others' recording."""
        try:
            yield
        except XprobeError as error:
            if error.exit_status != 3 and not process.has_exited():
                self._leave_out(process, what, error)
