"""What the selectors of an eBPF recording have resolved to: its points, each with a slot."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xprobe.collectors.ebpf.kernel.program import Capacity, Program, too_many_probes
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes import calibration
from xprobe.collectors.ebpf.probes.cuda_calls import present_as_call
from xprobe.collectors.ebpf.probes.image_resolver import ImageResolver
from xprobe.collectors.ebpf.probes.points import Point, wants
from xprobe.collectors.ebpf.probes.python import Gil, gc_points, runs_python
from xprobe.collectors.ebpf.probes.sched import sched_points
from xprobe.collectors.ebpf.probes.syscalls import syscall_points
from xprobe.collectors.ebpf.probes.tracepoints import tracepoint_points
from xprobe.collectors.ebpf.processes.attachments import refused
from xprobe.collectors.protocol import Request
from xprobe.errors import XprobeError
from xprobe.events import Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import require_interpreter

# About half a second of one thread's events at the highest rate that each can reach.
_UPROBE_RING_BYTES, _KERNEL_RING_BYTES = 32 << 20, 128 << 20
# Room for binaries that are loaded later.
_SPARE_SLOTS, _SPARE_SITES = 4096, 32768
# The kinds whose events are written with the totals of hits as they were at the time.
_KINDS_WITH_HITS = ("function", "gpu_api", "usdt", "syscall", "tracepoint")


class Resolution:
    def __init__(self, request: Request) -> None:
        self._request = request
        # Those that have not been left out.
        self.selectors = list(request.selectors)
        self.warnings: list[Notice] = []
        self.points: dict[int, Point] = {}
        # By `Point.cost_class`, once they have been measured.
        self.costs: dict[str, int] = {}
        self._next_slot: int = XP.FIXED_SLOTS
        self._interpreters: set[tuple[int, int]] = set()
        self.images = ImageResolver(request, self.of_kind("function", "usdt"), self.warnings)
        self._add(syscall_points(self.of_kind("syscall")))
        self._add(tracepoint_points(self.of_kind("tracepoint")))
        self._add(self.images.first_points())
        self._add(self.new_gc_points(request.process))
        self._add(sched_points(self.of_kind("sched")))
        self.gil: Gil | None = None
        if waits := self.of_kind("gil"):
            with self.if_optional(waits):
                self.gil = Gil(request, waits)
                self._add([self.gil.point])

    @property
    def uprobes(self) -> list[Selector]:
        return self.of_kind("function", "usdt", "gc")

    def kinds(self) -> set[str]:
        return {selector.kind for selector in self.selectors}

    def of_kind(self, *kinds: str) -> list[Selector]:
        return [selector for selector in self.selectors if selector.kind in kinds]

    def selectors_of(self, *slots: int) -> list[Selector]:
        """The selectors that want any of these slots."""
        points = [self.points[slot] for slot in slots if slot in self.points]
        return list(dict.fromkeys(each for point in points for each in point.selectors))

    def probes(self) -> list[Probe]:
        # A syscall glob stands once, not once for each of hundreds of names.
        syscalls = [
            Probe(
                kind="syscall",
                name=selector.name.text,
                selectors=[selector.text],
                probe_cost_ns=self.costs.get("syscall"),
                hit_cost_ns=self._mean_cost(("syscall", "syscall_exit")),
                has_unseen_hits=self._leaves_out_events([selector]) or None,
            )
            for selector in self.of_kind("syscall")
        ]
        return syscalls + [p.probe for p in self.points.values() if p.probe.kind != "syscall"]

    def failure(self) -> XprobeError | None:
        needs_gil = not all(each.is_context for each in self.of_kind("gil"))
        otherwise = self.gil.failure if self.gil and needs_gil else None
        return next(map(self.images.failure, self.images.unresolved()), otherwise)

    def capacity(self) -> Capacity:
        request = self._request
        is_kernel = self.of_kind("syscall", "tracepoint", "sched")
        usual = _KERNEL_RING_BYTES if is_kernel else _UPROBE_RING_BYTES
        ring_bytes = max(
            request.buffer_bytes or (1 << 20 if request.aggregate else usual), mmap.PAGESIZE
        )
        sites = [site for point in self.points.values() for site in point.sites]
        return Capacity(
            ring_bytes=1 << (ring_bytes - 1).bit_length(),
            slots=self._next_slot + _SPARE_SLOTS + calibration.SLOTS,
            sites=len(sites) + _SPARE_SITES + calibration.SITES,
            operands=sum(len(site.operands) for site in sites) + _SPARE_SITES,
            roles=sum(len(site.borrowers) for site in sites) + _SPARE_SITES,
            # Syscalls never nest, and they come too fast to count hits in for nothing.
            counts_hits=bool(self.uprobes or request.counted),
            histograms=request.aggregate,
            names_files=any(point.names_file for point in self.points.values()),
        )

    def new_gc_points(self, process: Process) -> list[Point]:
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

    def add_late(self, program: Program, points: list[Point]) -> None:
        if self._next_slot + len(points) > program.capacity.slots - calibration.SLOTS:
            raise too_many_probes()
        self._add(points)
        self.enable(program, points)

    def enable(self, program: Program, points: list[Point]) -> None:
        for point in points:
            program.wants[point.slot] = point.wants
            point.probe.probe_cost_ns = self.costs.get(point.cost_class or "")
            point.probe.hit_cost_ns = self._mean_cost(point.hit_classes)
            if point.probe.kind in _KINDS_WITH_HITS:
                point.writes_hits = program.capacity.counts_hits
            if point.probe.returns and self._leaves_out_events(point.selectors):
                point.probe.has_unseen_hits = True
            try:
                if point.tracepoint_id is not None:
                    program.attach_tracepoint(point)
            except OSError as refusal:
                if not all(each.name.is_glob for each in point.selectors):
                    raise refused([point], refusal) from None
                self.give_up(point, refused([point], refusal))

    def give_up(self, point: Point, why: XprobeError) -> None:
        self.warn(Notice.of(why))
        self.points.pop(point.slot, None)

    def warn(self, notice: Notice) -> None:
        if notice not in self.warnings:
            self.warnings.append(notice)

    @contextmanager
    def if_optional(self, selectors: Sequence[Selector]) -> Iterator[None]:
        """The overview and context go on without what fails here."""
        is_overview = self._request.is_overview
        try:
            yield
        except XprobeError as error:
            if error.is_target_gone or not (is_overview or all(s.is_context for s in selectors)):
                raise
            self._leave_out(selectors, error)

    @contextmanager
    def file_names_if_possible(self) -> Iterator[None]:
        """Syscalls go on without the names of their files if this fails."""
        try:
            yield
        except XprobeError as error:
            if error.is_target_gone:
                raise
            message = f"Syscalls do not name their files and peers. {Notice.of(error).message}"
            self.warn(Notice(code=NoticeCode.LEFT_OUT, message=message))
            for point in self.points.values():
                point.names_file = False

    def _mean_cost(self, classes: Sequence[str]) -> int | None:
        costs = [self.costs[each] for each in classes if each in self.costs]
        return sum(costs) // len(costs) if costs else None

    def _leaves_out_events(self, selectors: list[Selector]) -> bool:
        """Whether some begins or ends of these selectors' spans are not written."""
        is_filtered = self._request.min_duration_ns or self._request.aggregate
        return bool(is_filtered) or wants(selectors) != XP.WANT_BEGIN | XP.WANT_END

    def _leave_out(self, selectors: Sequence[Selector], why: XprobeError) -> None:
        self.selectors = [each for each in self.selectors if each not in selectors]
        if not self.selectors:
            raise why
        for selector in selectors:
            self.warn(Notice.left_out(why, self._request.is_overview, selector.text))
        for slot, point in list(self.points.items()):
            if all(each in selectors for each in point.selectors):
                del self.points[slot]
        if not self.of_kind("gil"):
            self.gil = None

    def _add(self, points: Sequence[Point]) -> None:
        for point in points:
            present_as_call(point)
            if point.slot < 0:
                point.slot, point.probe.id = self._next_slot, self._next_slot - XP.FIXED_SLOTS
                self._next_slot += 1
            self.points[point.slot] = point
