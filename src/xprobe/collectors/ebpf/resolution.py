"""Resolves the selectors of an eBPF recording to probe points, and gives each point a slot.

A slot is the number by which the eBPF programs know a point: its index in their maps.
"""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xprobe.collectors.bpf.layout import XP
from xprobe.collectors.ebpf.goroutines.programs import GoPrograms
from xprobe.collectors.ebpf.kernel.program import Capacity, Program
from xprobe.collectors.ebpf.kernel.site_table import too_many_probes
from xprobe.collectors.ebpf.probes import calibration
from xprobe.collectors.ebpf.probes.cuda_calls import label_cuda_call
from xprobe.collectors.ebpf.probes.image_resolver import ImageResolver
from xprobe.collectors.ebpf.probes.points import ProbePoint, wants
from xprobe.collectors.ebpf.probes.python import GilLocator, gc_points, runs_python
from xprobe.collectors.ebpf.probes.requests import request_points
from xprobe.collectors.ebpf.probes.sched import sched_points
from xprobe.collectors.ebpf.probes.syscalls import assign_syscall_values, syscall_points
from xprobe.collectors.ebpf.probes.tracepoints import tracepoint_points
from xprobe.collectors.ebpf.processes.attachments import attach_error
from xprobe.collectors.ebpf.values.assignment import native_values, values_of
from xprobe.collectors.ebpf.values.notices import missing_values
from xprobe.collectors.protocol import Request
from xprobe.common_notices import error_notice, left_out_notice
from xprobe.errors import XprobeError
from xprobe.events import Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.process.process import Process
from xprobe.target.runtimes.go import runs_go
from xprobe.target.runtimes.python import require_interpreter

# Each ring holds about half a second of one thread's events, at their highest rate.
_UPROBE_RING_BYTES, _KERNEL_RING_BYTES = 32 << 20, 128 << 20
# The maps keep this much room for binaries that are loaded later.
_SPARE_SLOTS, _SPARE_SITES = 4096, 32768
# Events of these kinds carry their thread's running totals of probe hits.
_KINDS_WITH_HITS = ("function", "gpu_api", "usdt", "syscall", "tracepoint")


class Resolution:
    """Holds a recording's points by slot, and the warnings about them.

    Points are added as binaries are loaded, and removed if the kernel refuses them.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        # The selectors that have not been left out.
        self.selectors = list(request.selectors)
        self.warnings: list[Notice] = []
        self.points: dict[int, ProbePoint] = {}
        # The cost of a hit by its cost class, once calibration has measured it.
        self.costs: dict[str, int] = {}
        self._next_slot: int = XP.FIXED_SLOTS
        self._may_follow_inputs = any(selector.is_context for selector in self.of_kind("syscall"))
        self._interpreters: set[tuple[int, int]] = set()
        self.images = ImageResolver(request, self.of_kind("function", "usdt"), self.warnings)
        syscalls = syscall_points(self.of_kind("syscall"))
        assign_syscall_values(syscalls, request.options)
        self._add(syscalls)
        self._add(tracepoint_points(self.of_kind("tracepoint")))
        self._add(self.images.first_points())
        with self.leave_out_on_error(self.of_kind("gc")):
            self._add(self._first_gc_points())
        self._add(sched_points(self.of_kind("sched")))
        with self.leave_out_on_error(self.of_kind("net")):
            self._add(request_points(self.of_kind("net")))
        self.gil: GilLocator | None = None
        if waits := self.of_kind("gil"):
            with self.leave_out_on_error(waits):
                self.gil = GilLocator(request, waits)
                self._add([self.gil.point])
        self.go: GoPrograms | None = None
        if runs := self.of_kind("task"):
            with self.leave_out_on_error(runs):
                self._resolve_goroutines(runs)

    @property
    def uprobes(self) -> list[Selector]:
        """Returns the selectors that need uprobes in each process."""
        return self.of_kind("function", "usdt", "gc")

    def kinds(self) -> set[str]:
        return {selector.kind for selector in self.selectors}

    def of_kind(self, *kinds: str) -> list[Selector]:
        return [selector for selector in self.selectors if selector.kind in kinds]

    def selectors_of(self, *slots: int) -> list[Selector]:
        """Returns the selectors that resolved to any of these slots."""
        points = [self.points[slot] for slot in slots if slot in self.points]
        return list(dict.fromkeys(selector for point in points for selector in point.selectors))

    def probes(self) -> list[Probe]:
        """Returns the probes to list in the capture's header."""
        # A syscall glob is listed once, not once for each of hundreds of names.
        syscalls = [self._syscall_probe(selector) for selector in self.of_kind("syscall")]
        # A listed probe of go:task says that goroutines were followed.
        unused = self.go.point if self.go and not self.go.has_any else None
        probes = (point.probe for point in self.points.values() if point is not unused)
        listed = syscalls + [probe for probe in probes if probe.kind != "syscall"]
        if self.of_kind("sample"):
            listed.append(Probe(kind="sample", name="wait", selectors=["wait:sample"]))
        return listed

    def failure(self) -> XprobeError | None:
        """Returns the error for the first selector that has never resolved, if there is one."""
        if unresolved := self.images.unresolved():
            return self.images.failure(unresolved[0])
        needs_gil = not all(selector.is_context for selector in self.of_kind("gil"))
        return self.gil.failure if self.gil and needs_gil else None

    def capacity(self) -> Capacity:
        """Returns map sizes that fit the present points, with room for more."""
        request = self._request
        if request.options.buffer_bytes:
            ring_bytes = max(request.options.buffer_bytes, mmap.PAGESIZE)
        elif request.options.aggregate:
            ring_bytes = 1 << 20
        elif self.of_kind("syscall", "tracepoint", "sched"):
            ring_bytes = _KERNEL_RING_BYTES
        elif self.kinds() == {"sample"}:
            ring_bytes = mmap.PAGESIZE
        else:
            ring_bytes = _UPROBE_RING_BYTES
        sites = [site for point in self.points.values() for site in point.sites]
        readings = [point.reading for point in self.points.values() if point.reading]
        reads_values = values_of(self.selectors, request.options.query)
        is_mixed = len({selector.kind for selector in request.options.query.selectors}) > 1
        return Capacity(
            ring_bytes=1 << (ring_bytes - 1).bit_length(),
            slots=self._next_slot + _SPARE_SLOTS + calibration.SLOTS,
            sites=len(sites) + _SPARE_SITES + calibration.SITES,
            operands=sum(len(site.operands) for site in sites) + _SPARE_SITES,
            roles=sum(len(site.borrowers) for site in sites) + _SPARE_SITES,
            # Counting hits has a cost, and syscalls alone do not need it: they never nest. But only
            # the totals can tell another kind of span what their values cost.
            counts_hits=bool(
                self.uprobes or request.options.counted or (reads_values and is_mixed)
            ),
            histograms=request.options.aggregate,
            names_files=any(point.names_file for point in self.points.values()),
            follows_inputs=self._may_follow_inputs,
            values=len(native_values(request.options.query)) if reads_values else 0,
            steps=sum(len(one.at_begin + one.at_end) for one in readings) + _SPARE_SITES,
        )

    def new_gc_points(self, process: Process) -> list[ProbePoint]:
        """Returns the points for python:gc in this process's interpreter, unless it has them."""
        if not (selectors := self.of_kind("gc")):
            return []
        if not runs_python(process) and len(self._request.processes) > 1:
            return []
        interpreter = require_interpreter(process)
        if interpreter.image.identity in self._interpreters:
            return []
        points = gc_points(interpreter, selectors)
        self._interpreters.add(interpreter.image.identity)
        return points

    def add_late(self, program: Program, points: list[ProbePoint]) -> None:
        """Gives slots to points that were found after compiling, and enables them."""
        if self._next_slot + len(points) > program.capacity.slots - calibration.SLOTS:
            raise too_many_probes()
        self._add(points)
        self.enable(program, points)

    def enable(self, program: Program, points: list[ProbePoint]) -> None:
        """Turns the points on in the kernel, notes their costs, and attaches any tracepoints."""
        for point in points:
            program.set_reading(point)
            program.wants[point.slot] = point.wants
            point.probe.probe_cost_ns = self.costs.get(point.cost_class or "")
            point.probe.hit_cost_ns = self._mean_cost(point.hit_classes)
            if point.probe.kind in _KINDS_WITH_HITS:
                point.writes_hits = program.capacity.counts_hits
            is_filtered = point.reading and self._request.options.may_discard_events
            if is_filtered or (point.probe.returns and self._leaves_out_events(point.selectors)):
                point.probe.has_unseen_hits = True
            try:
                if point.tracepoint_id is not None:
                    program.attach_tracepoint(point)
            except OSError as refusal:
                if not all(selector.name.is_glob for selector in point.selectors):
                    raise attach_error([point], refusal) from None
                self.drop_point(point, attach_error([point], refusal))

    def drop_point(self, point: ProbePoint, why: XprobeError) -> None:
        """Removes a point that the kernel refused, with a warning."""
        self.warn(error_notice(why))
        self.points.pop(point.slot, None)

    def warn(self, notice: Notice) -> None:
        """Adds a warning, unless it has been given already."""
        if notice not in self.warnings:
            self.warnings.append(notice)

    @contextmanager
    def leave_out_on_error(self, selectors: Sequence[Selector]) -> Iterator[None]:
        """Leaves `selectors` out, with a warning, if the block fails and they are optional.

        Optional selectors are those of the overview and of context. For others, the error is
        raised.
        """
        try:
            yield
        except XprobeError as error:
            if error.is_target_gone or not self._request.options.are_optional(selectors):
                raise
            self._leave_out(selectors, error)

    @contextmanager
    def leave_out_file_names_on_error(self) -> Iterator[None]:
        """Records syscalls without their file names, with a warning, if the block fails."""
        try:
            yield
        except XprobeError as error:
            if error.is_target_gone:
                raise
            message = f"Syscalls do not name their files and peers. {error_notice(error).message}"
            self.warn(Notice(code=NoticeCode.LEFT_OUT, message=message))
            for point in self.points.values():
                point.names_file = False

    @contextmanager
    def leave_out_inputs_on_error(self) -> Iterator[None]:
        """Records tasks without the writers of what they read, with a warning, if a block fails."""
        try:
            yield
        except XprobeError as error:
            if error.is_target_gone:
                raise
            message = f"Tasks are not followed through local sockets. {error_notice(error).message}"
            self.warn(Notice(code=NoticeCode.LEFT_OUT, message=message))
            self._may_follow_inputs = False

    def _syscall_probe(self, selector: Selector) -> Probe:
        points = self._points_of(selector)
        read = {name for point in points for name in point.probe.values or ()}
        wanted = values_of([selector], self._request.options.query)
        return Probe(
            kind="syscall",
            name=selector.name.text,
            selectors=[selector.text],
            probe_cost_ns=self.costs.get("syscall"),
            hit_cost_ns=self._mean_cost(("syscall", "syscall_exit")),
            has_unseen_hits=self._leaves_out_events([selector]) or None,
            values=[value.name for value in wanted if value.name in read] or None,
        )

    def _points_of(self, selector: Selector) -> list[ProbePoint]:
        return [point for point in self.points.values() if selector in point.selectors]

    def _warn_of_missing_values(self, new: Sequence[ProbePoint]) -> None:
        """Warns of the values that new points lack, once for each selector and value."""
        warned = [(notice.code, notice.selector, notice.names) for notice in self.warnings]
        selectors = (selector for point in new if point.refusals for selector in point.selectors)
        for selector in dict.fromkeys(selectors):
            points = self._points_of(selector)
            for notice in missing_values(selector, points, self._request.options.query):
                if (notice.code, notice.selector, notice.names) not in warned:
                    self.warn(notice)

    def _resolve_goroutines(self, selectors: list[Selector]) -> None:
        """Adds the point for go:task. As context, it is dropped where there will be no Go."""
        request, go = self._request, GoPrograms(selectors)
        is_go_now = any(map(runs_go, request.processes))
        if all(selector.is_context for selector in selectors) and not is_go_now:
            files = [point.file for point in self.points.values() if point.file]
            may_be_go = self.images.unresolved() or any(file.is_go for file in files)
            if not (request.has_unknown_future and may_be_go):
                self.selectors = [kept for kept in self.selectors if kept not in selectors]
                return
        elif not request.children and (is_go_now or not request.launched):
            go.require_any(request.processes)
        self.go = go
        self._add([go.point])

    def _first_gc_points(self) -> list[ProbePoint]:
        try:
            return self.new_gc_points(self._request.process)
        except XprobeError:
            # Another process may have the probes. This one gets a warning when it is armed.
            if len(self._request.processes) == 1:
                raise
            return []

    def _mean_cost(self, classes: Sequence[str]) -> int | None:
        costs = [self.costs[name] for name in classes if name in self.costs]
        return sum(costs) // len(costs) if costs else None

    def _leaves_out_events(self, selectors: list[Selector]) -> bool:
        """Says whether some begins or ends of these selectors' spans are not written."""
        options = self._request.options
        is_filtered = (
            self._request.min_duration_ns or options.aggregate or options.may_discard_events
        )
        return bool(is_filtered) or wants(selectors) != XP.WANT_BEGIN | XP.WANT_END

    def _leave_out(self, selectors: Sequence[Selector], why: XprobeError) -> None:
        """Removes selectors, and the points that only they need. Raises if none would remain."""
        self.selectors = [kept for kept in self.selectors if kept not in selectors]
        if not self.selectors:
            raise why
        for selector in selectors:
            self.warn(left_out_notice(why, self._request.options.is_overview, selector.text))
        for slot, point in list(self.points.items()):
            if all(user in selectors for user in point.selectors):
                del self.points[slot]
        if not self.of_kind("gil"):
            self.gil = None
        if not self.of_kind("task"):
            self.go = None

    def _add(self, points: Sequence[ProbePoint]) -> None:
        """Adds points, and gives the next free slot to each that has no fixed one."""
        for point in points:
            label_cuda_call(point)
            if point.slot < 0:
                point.slot, point.probe.id = self._next_slot, self._next_slot - XP.FIXED_SLOTS
                self._next_slot += 1
            self.points[point.slot] = point
        self._warn_of_missing_values(points)
