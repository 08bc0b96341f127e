"""One eBPF recording, from resolved selectors to the last drained event."""

import errno
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from xprobe.collectors.ebpf import calibration, kernel
from xprobe.collectors.ebpf.bcc_loader import load_bcc
from xprobe.collectors.ebpf.cuda_calls import as_function, present_as_call
from xprobe.collectors.ebpf.drain import Drain, phase_of
from xprobe.collectors.ebpf.image_resolver import ImageResolver
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.points import Point
from xprobe.collectors.ebpf.program import Capacity, Program, too_many_probes
from xprobe.collectors.ebpf.python import Gil, gc_points
from xprobe.collectors.ebpf.sched import sched_points
from xprobe.collectors.ebpf.syscalls import syscall_points
from xprobe.collectors.ebpf.tallies import explain_silence, summarise
from xprobe.collectors.ebpf.tracepoints import tracepoint_points
from xprobe.collectors.protocol import Request, Session, Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice, Probe, Summary
from xprobe.selectors import Selector
from xprobe.text import listing

# About half a second of one thread's events at the highest rate that each can reach.
_UPROBE_RING_BYTES, _KERNEL_RING_BYTES = 32 << 20, 128 << 20
# Room for binaries that are loaded later.
_SPARE_SLOTS, _SPARE_SITES = 4096, 32768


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
        self._lost = self._spans = self._leaders = 0
        self._images = ImageResolver(request, self._of_kind("function", "usdt"), self._warnings)
        self._add(syscall_points(self._of_kind("syscall")))
        self._add(tracepoint_points(self._of_kind("tracepoint")))
        self._add(self._images.first_points())
        self._add(gc_points(request.process, self._of_kind("gc")))
        self._add(sched_points(self._of_kind("sched")))
        self._gil: Gil | None = None
        if waits := self._of_kind("gil"):
            with self._if_optional(waits):
                self._gil = Gil(request.process, waits, request.launched)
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
        pauses = request.launched and self.awaits_images()
        program = self._program = Program(kinds, self._capacity(kinds), request.process, pauses)
        mode = XP.MODE_FILTER if request.min_duration_ns else XP.MODE_EVENTS
        mode = XP.MODE_AGGREGATE if request.aggregate else mode
        if "syscall" in kinds:
            program.attach_syscalls()
        if self._gil:
            self._gil.locate(program.gil)
            program.attach_gil()
        if self._points.keys() & {XP.SLOT_OFF_CPU, XP.SLOT_RUN_QUEUE}:
            program.attach_switches()
        if faults := self._points.get(XP.SLOT_PAGE_FAULT):
            with self._if_optional(faults.selectors):
                program.attach_page_faults()
        if kinds & {"function", "usdt", "gc"}:
            program.watch_for_new_leader()
        self._costs = calibration.calibrate(program, kinds, mode == XP.MODE_EVENTS)
        capacity = program.capacity
        self._drain = Drain(
            program.map_fd("ring"), capacity.ring_bytes, capacity.slots, self._points, self._counts
        )
        program.aim_at(request.process)
        program.control.min_duration_ns = request.min_duration_ns or 0
        program.control.span_limit = request.span_limit or 0
        self._attach(program, list(self._points.values()))
        self._watch_loader(program, held=request.launched)
        # Until now the probes have ignored everything, so they all start at one moment.
        program.control.mode = mode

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
        if control.new_leaders != self._leaders:
            self._follow_new_leader(self._program)
        if control.span_limit:
            spans, self._spans = self._spans, control.spans
            sink.emit_lines(b"", 0, self._spans - spans, new_shape=False)
        return more

    def stop(self) -> None:
        if self._program:
            self._program.control.mode = XP.MODE_OFF
            self._program.detach()

    def close(self) -> None:
        if self._drain:
            self._drain.close()
        if self._program:
            self._program.close()
        self._drain = self._program = None

    def awaits_images(self) -> bool:
        return self._images.awaits_images

    def images_changed(self, held: bool) -> None:
        assert self._program
        if self._gil:
            self._gil.locate(self._program.gil)
        points = self._images.new_points()
        try:
            if self._next_slot + len(points) > self._program.capacity.slots - calibration.SLOTS:
                raise too_many_probes()
            self._add(points)
            self._attach(self._program, points)
        except XprobeError as error:
            self._warnings.append(Notice.of(error))
            points = []
        self._watch_loader(self._program, held)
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

    def _follow_new_leader(self, program: Program) -> None:
        self._leaders = program.control.new_leaders
        program.control.pause_at_loader = False
        message = (
            "A thread other than the main one called exec, which ends the kernel's function and "
            "USDT probes. Calls are missing from then until xprobe could attach them again."
        )
        self._warnings.append(Notice(code="PROBED_LATE", message=message))
        if program.control.mode != XP.MODE_OFF:
            program.detach_uprobes()
            with suppress(XprobeError):  # it may be gone already
                self._attach(program, [point for point in self._points.values() if point.file])

    def _watch_loader(self, program: Program, held: bool) -> None:
        if not self.awaits_images():
            program.control.pause_at_loader = False
        elif held:
            for hook in self._images.new_loader_hooks():
                program.attach_uprobes([hook], self._request.process.pid)
            program.control.pause_at_loader = True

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

    def _attach(self, program: Program, points: list[Point]) -> None:
        for point in points:
            program.wants[point.slot] = point.wants
            point.probe.probe_cost_ns = self._costs.get(point.cost_class or "")
        uprobes = (point for point in points if point.file)
        groups = [list(group) for _, group in groupby(uprobes, lambda p: (p.file, p.probe.kind))]
        for group in groups + [[point] for point in points if point.tracepoint_id is not None]:
            self._attach_or_split(program, group)

    def _attach_or_split(self, program: Program, points: list[Point]) -> None:
        """One instruction that the kernel refuses must not cost a glob its other functions."""
        process = self._request.process
        try:
            if points[0].file:
                program.attach_uprobes(points, process.pid)
            else:
                program.attach_tracepoint(points[0])
        except OSError as refusal:
            process.require_alive()
            if len(points) > 1 and refusal.errno not in (errno.EMFILE, errno.ENOMEM):
                self._attach_or_split(program, points[: len(points) // 2])
                self._attach_or_split(program, points[len(points) // 2 :])
                return
            error = XprobeError(
                Code.UNSUPPORTED_PROBE_SITE,
                f"The kernel refused to probe {listing([point.probe.name for point in points])}: "
                f"{refusal.strerror}.",
                ["Probe a neighbouring function or tracepoint, or fewer of them."],
            )
            if len(points) > 1 or not all(each.name.is_glob for each in points[0].selectors):
                raise error from None
            self._warnings.append(Notice.of(error))
            del self._points[points[0].slot]
