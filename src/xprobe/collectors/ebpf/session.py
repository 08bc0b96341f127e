"""One eBPF recording, from resolved selectors to the last drained event."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from xprobe.collectors.ebpf import calibration, kernel
from xprobe.collectors.ebpf.attachments import Attachments, refused
from xprobe.collectors.ebpf.bcc_loader import load_bcc
from xprobe.collectors.ebpf.cuda_calls import as_function, present_as_call
from xprobe.collectors.ebpf.drain import Drain, phase_of
from xprobe.collectors.ebpf.image_resolver import ImageResolver
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.points import Point
from xprobe.collectors.ebpf.program import Capacity, Program, too_many_probes
from xprobe.collectors.ebpf.python import Gil, gc_points, runs_python
from xprobe.collectors.ebpf.sched import sched_points
from xprobe.collectors.ebpf.syscalls import syscall_points
from xprobe.collectors.ebpf.tallies import explain_silence, summarise
from xprobe.collectors.ebpf.tracepoints import tracepoint_points
from xprobe.collectors.protocol import Request, Session, Sink
from xprobe.errors import XprobeError
from xprobe.events import Notice, Probe, Summary
from xprobe.selectors import Selector
from xprobe.target.process import Process
from xprobe.target.python import require_interpreter
from xprobe.text import listing

# About half a second of one thread's events at the highest rate that each can reach.
_UPROBE_RING_BYTES, _KERNEL_RING_BYTES = 32 << 20, 128 << 20
# Room for binaries that are loaded later.
_SPARE_SLOTS, _SPARE_SITES = 4096, 32768
_UPROBE_KINDS = ("function", "usdt", "gc")


class EbpfSession(Session):
    def __init__(self, request: Request) -> None:
        selectors, counted = list(map(as_function, request.selectors)), request.counted
        self._request = request = replace(
            request, selectors=selectors, counted=counted and as_function(counted)
        )
        self._warnings: list[Notice] = []
        self._points: dict[int, Point] = {}
        self._next_slot: int = XP.FIXED_SLOTS
        self._program: Program | None = None
        self._drain: Drain | None = None
        self._costs: dict[str, int] = {}
        self._lost = self._spans = self._unfollowed = 0
        self._mode: int = XP.MODE_OFF
        self._processes: dict[int, Process] = {}
        self._births: dict[int, int] = {}
        self._met: set[int] = set()
        self._interpreters: set[tuple[int, int]] = set()
        self._images = ImageResolver(request, self._of_kind("function", "usdt"), self._warnings)
        self._add(syscall_points(self._of_kind("syscall")))
        self._add(tracepoint_points(self._of_kind("tracepoint")))
        self._add(self._images.first_points())
        self._add(self._new_gc_points(request.process))
        self._add(sched_points(self._of_kind("sched")))
        self._gil: Gil | None = None
        if waits := self._of_kind("gil"):
            with self._if_optional(waits):
                self._gil = Gil(request, waits)
                self._add([self._gil.point])

    def probes(self) -> Sequence[Probe]:
        # A syscall glob stands once, not once for each of hundreds of names.
        syscalls = [
            Probe(
                kind="syscall",
                name=selector.name.text,
                selectors=[selector.text],
                probe_cost_ns=self._costs.get("syscall"),
            )
            for selector in self._of_kind("syscall")
        ]
        return syscalls + [p.probe for p in self._points.values() if p.probe.kind != "syscall"]

    def warnings(self) -> Sequence[Notice]:
        if self._program or self._request.launched:
            return self._warnings
        return self._warnings + [
            Notice(
                code="BINARY_NOT_LOADED_YET",
                message=f"The binary of {selector.text} is not loaded; it is probed if it ever is.",
                selector=selector.text,
            )
            for selector in self._request.selectors
            if selector in self._images.unresolved() or self._images.never_loaded(selector)
        ]

    def arm(self) -> None:
        request = self._request
        kernel.require_bpf()
        load_bcc()
        kinds = {selector.kind for selector in request.selectors}
        pauses = (request.launched and self.awaits_images()) or self.holds_children()
        program = self._program = Program(kinds, self._capacity(kinds), request.process, pauses)
        mode = XP.MODE_FILTER if request.min_duration_ns else XP.MODE_EVENTS
        mode = XP.MODE_AGGREGATE if request.aggregate else mode
        if "syscall" in kinds:
            program.attach_syscalls()
        if self._gil:
            program.attach_gil()
        if self._points.keys() & {XP.SLOT_OFF_CPU, XP.SLOT_RUN_QUEUE}:
            program.attach_switches()
        if faults := self._points.get(XP.SLOT_PAGE_FAULT):
            with self._if_optional(faults.selectors):
                program.attach_page_faults()
        if self._gil or self._has_uprobes():
            program.watch_execs()
        self._costs = calibration.calibrate(program, kinds, mode == XP.MODE_EVENTS)
        capacity = program.capacity
        self._drain = Drain(
            program.map_fd("ring"), capacity.ring_bytes, capacity.slots, self._points, self._counts
        )
        program.members.aim_at(request.process)
        if request.children:
            program.follow_children()
        program.control.min_duration_ns = request.min_duration_ns or 0
        program.control.span_limit = request.span_limit or 0
        self._attachments = Attachments(program, self._give_up)
        self._enable(program, list(self._points.values()))
        self._take_on(program, request.process, held=request.launched)
        for process in request.processes[1:]:
            with self._tolerating(process):
                self._take_on(program, process, held=False)
                self.images_changed_in(process, held=True, may_pause=False)
        # Until now the probes have ignored everything, so they all start at one moment.
        program.control.mode = self._mode = mode

    def pause(self) -> None:
        assert self._program
        self._program.control.mode = XP.MODE_OFF

    def resume(self, now_ns: int) -> None:
        assert self._program
        self._program.control.resumed_ns, self._program.control.mode = now_ns, self._mode

    def drain(self, sink: Sink) -> bool:
        assert self._program
        assert self._drain
        control = self._program.control
        had_room = all(sink.room())
        more = self._drain.move(sink)
        # What is lost after the last event that a limit lets in would never have been written.
        if had_room and (lost := control.lost) > self._lost:
            sink.lost(lost - self._lost)
            self._lost = lost
        self._read_news(self._program)
        if control.span_limit:
            spans, self._spans = self._spans, control.spans
            sink.emit_lines(b"", 0, self._spans - spans, new_shape=False)
        return more

    def stop(self) -> None:
        if self._program:
            self._program.control.mode = self._mode = XP.MODE_OFF
            self._program.detach()
            self._processes.clear()

    def close(self) -> None:
        if self._drain:
            self._drain.close()
        if self._program:
            self._program.close()
        self._drain = self._program = None

    def awaits_images(self) -> bool:
        return self._images.awaits_images

    def holds_children(self) -> bool:
        """Context alone is not worth a hold."""
        uprobes = self._of_kind(*_UPROBE_KINDS)
        return self._request.children and not all(each.is_context for each in uprobes)

    def births(self) -> dict[int, int]:
        assert self._program
        self._read_news(self._program)
        births, self._births = self._births, {}
        return births

    def admit(self, process: Process, held: bool) -> None:
        assert self._program
        with self._tolerating(process):
            self._take_on(self._program, process, held)
            if not held:  # it may have run another program by now
                self._note_late_child()
                self.images_changed_in(process, held)

    def release(self, pid: int) -> None:
        assert self._program
        if pid not in self._met:
            self._note_late_child()
        self._processes.pop(pid, None)
        self._attachments.detach(pid)
        self._program.members.remove(pid)

    def images_changed_in(self, process: Process, held: bool, may_pause: bool = True) -> None:
        assert self._program
        if process.pid not in self._processes:
            return
        self._read_news(self._program, held=process.pid if held else None)
        self._locate_gil(self._program, process)
        points = self._images.new_points(process)
        if self._of_kind("gc") and runs_python(process):
            with self._tolerating(process, "python:gc"):
                points += self._new_gc_points(process)
        try:
            if self._next_slot + len(points) > self._program.capacity.slots - calibration.SLOTS:
                raise too_many_probes()
            self._add(points)
            self._enable(self._program, points)
            self._attachments.attach(process, points)
        except XprobeError as error:
            self._warn(Notice.of(error))
            points = []
        # Probes go on a file, so the others are ready for it whenever they load it.
        for other in list(self._processes.values()) if points else ():
            with self._tolerating(other):
                self._attachments.attach(other, self._points.values())
        self._watch_loader(self._program, process, held and may_pause)
        if points and not held:
            binaries = sorted({point.probe.binary or "" for point in points})
            message = (
                f"{listing(binaries)} was probed a moment after it was loaded, so its first calls "
                "may be missing. A binary that is named by its path is probed beforehand."
            )
            self._warnings.append(Notice(code="PROBED_LATE", message=message, names=binaries))

    def silences(self) -> Sequence[Notice]:
        named = {each.text: each for each in self._request.selectors if not each.is_context}
        return [
            notice
            for selector in named.values()
            if not (self._request.is_overview and selector.kind == "sched")
            for notice in explain_silence(
                selector,
                [pair for pair in self._tallied if selector in pair[0].selectors],
                self._images.never_loaded(selector),
            )
        ]

    def failure(self) -> XprobeError | None:
        needs_gil = not all(each.is_context for each in self._of_kind("gil"))
        otherwise = self._gil.failure if self._gil and needs_gil else None
        return next(map(self._images.failure, self._images.unresolved()), otherwise)

    def summaries(self) -> Sequence[Summary]:
        return [tally for _, tally in self._tallied if tally.begun or tally.unmatched_end]

    @cached_property
    def _tallied(self) -> list[tuple[Point, Summary]]:
        assert self._program
        return [(point, summarise(self._program, point)) for point in self._points.values()]

    def _has_uprobes(self) -> bool:
        return bool(self._of_kind(*_UPROBE_KINDS))

    def _take_on(self, program: Program, process: Process, held: bool) -> None:
        self._met.add(process.pid)
        program.members.add(process)
        self._processes[process.pid] = process
        self._attachments.attach(process, list(self._points.values()))
        self._locate_gil(program, process)
        self._watch_loader(program, process, held)

    def _locate_gil(self, program: Program, process: Process) -> None:
        if self._gil:
            with program.members.editing(process.pid) as member:
                error = self._gil.locate(process, member)
            if error and process is not self._request.process:
                why = Notice.of(error).message
                self._warn(Notice.process_left_out(process.pid, "python:gil", why))

    def _new_gc_points(self, process: Process) -> list[Point]:
        if not (selectors := self._of_kind("gc")):
            return []
        if not runs_python(process) and len(self._request.processes) > 1:
            return []
        interpreter = require_interpreter(process)
        if interpreter.image.identity in self._interpreters:
            return []
        points = gc_points(interpreter, selectors)
        self._interpreters.add(interpreter.image.identity)
        return points

    def _note_late_child(self) -> None:
        if self._has_uprobes():
            texts = listing([each.text for each in self._of_kind(*_UPROBE_KINDS)])
            message = (
                f"A new child was not held until it was probed, so {texts} lacks its first events, "
                "and all those of a brief one. A hold needs the right to ptrace, a named selector, "
                "and neither --blocking nor a debugger."
            )
            self._warn(Notice(code="PROBED_LATE", message=message))

    def _read_news(self, program: Program, held: int | None = None) -> None:
        for item in program.members.news():
            if item.parent:
                self._births[item.pid] = item.parent
            elif self._has_uprobes():
                self._follow_new_leader(program, item.pid, is_late=item.pid != held)
        if program.control.unfollowed > self._unfollowed and self._mode == XP.MODE_OFF:
            self._unfollowed = program.control.unfollowed
            message = (
                f"eBPF had no room for {self._unfollowed:,} of the new processes, which may be "
                "missing. Record a smaller part of the tree."
            )
            self._warn(Notice(code="CHILDREN_NOT_FOLLOWED", message=message))

    def _follow_new_leader(self, program: Program, pid: int, is_late: bool) -> None:
        message = (
            "A thread other than the main one called exec, which ends the kernel's function and "
            "USDT probes. Calls are missing from then until xprobe could attach them again."
        )
        if is_late:
            self._warn(Notice(code="PROBED_LATE", message=message))
        if process := self._processes.get(pid):
            self._attachments.detach(pid)
            with self._tolerating(process):
                self._attachments.attach(process, list(self._points.values()))

    def _watch_loader(self, program: Program, process: Process, held: bool) -> None:
        awaits = self.awaits_images()
        if awaits and held:
            self._attachments.attach(process, self._images.loader_hooks())
        if self._has_uprobes() and (held or not awaits):
            with program.members.editing(process.pid) as member:
                member.pause_at_loader = awaits

    def _warn(self, notice: Notice) -> None:
        if notice not in self._warnings:
            self._warnings.append(notice)

    def _give_up(self, point: Point, why: XprobeError) -> None:
        self._warn(Notice.of(why))
        self._points.pop(point.slot, None)

    @contextmanager
    def _tolerating(self, process: Process, what: str = "What eBPF collects") -> Iterator[None]:
        """One process's failure must not end the others' recording."""
        try:
            yield
        except XprobeError as error:
            if error.exit_status != 3 and not process.has_exited():
                self._warn(Notice.process_left_out(process.pid, what, Notice.of(error).message))

    @contextmanager
    def _if_optional(self, selectors: Sequence[Selector]) -> Iterator[None]:
        """The overview and context go on without what fails here."""
        is_overview = self._request.is_overview
        try:
            yield
        except XprobeError as error:
            if error.exit_status == 3 or not (is_overview or all(s.is_context for s in selectors)):
                raise
            self._warnings += [Notice.left_out(error, is_overview, each.text) for each in selectors]

    def _of_kind(self, *kinds: str) -> list[Selector]:
        return [selector for selector in self._request.selectors if selector.kind in kinds]

    def _add(self, points: Sequence[Point]) -> None:
        for point in points:
            present_as_call(point)
            if point.slot < 0:
                point.slot, point.probe.id = self._next_slot, self._next_slot - XP.FIXED_SLOTS
                self._next_slot += 1
            self._points[point.slot] = point

    def _counts(self, point: Point, shape: int) -> bool:
        """Whether such an event counts towards `--samples`."""
        if counted := self._request.counted:
            return counted in point.selectors and counted.takes_phase(phase_of(shape))
        is_named = not all(each.is_context for each in point.selectors)
        # The overview's scheduling comes with each call that it counts already.
        is_named &= not (self._request.is_overview and point.probe.kind == "sched")
        return is_named and shape not in (XP.SHAPE_BEGIN, XP.SHAPE_UNMATCHED_END)

    def _capacity(self, kinds: set[str]) -> Capacity:
        request = self._request
        usual = (
            _KERNEL_RING_BYTES if kinds & {"syscall", "tracepoint", "sched"} else _UPROBE_RING_BYTES
        )
        ring_bytes = max(
            request.buffer_bytes or (1 << 20 if request.aggregate else usual), mmap.PAGESIZE
        )
        sites = [site for point in self._points.values() for site in point.sites]
        return Capacity(
            ring_bytes=1 << (ring_bytes - 1).bit_length(),
            slots=self._next_slot + _SPARE_SLOTS + calibration.SLOTS,
            sites=len(sites) + _SPARE_SITES + calibration.SITES,
            operands=sum(len(site.operands) for site in sites) + _SPARE_SITES,
            histograms=request.aggregate,
            names_files=any(point.names_file for point in self._points.values()),
        )

    def _enable(self, program: Program, points: list[Point]) -> None:
        for point in points:
            program.wants[point.slot] = point.wants
            point.probe.probe_cost_ns = self._costs.get(point.cost_class or "")
            try:
                if point.tracepoint_id is not None:
                    program.attach_tracepoint(point)
            except OSError as refusal:
                if not all(each.name.is_glob for each in point.selectors):
                    raise refused([point], refusal) from None
                self._give_up(point, refused([point], refusal))
