"""Runs one eBPF recording, from resolving its selectors to draining its last event."""

import mmap
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from xprobe import progress
from xprobe.collectors.bpf import bpf
from xprobe.collectors.bpf.bcc_loader import load_bcc
from xprobe.collectors.bpf.layout import XP
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.drain import Drain, phase_of
from xprobe.collectors.ebpf.goroutines.follower import GoroutineFollower
from xprobe.collectors.ebpf.kernel.program import Capacity, Program
from xprobe.collectors.ebpf.probes import calibration
from xprobe.collectors.ebpf.probes.cuda_calls import as_function
from xprobe.collectors.ebpf.probes.inputs import input_point
from xprobe.collectors.ebpf.probes.points import ProbePoint
from xprobe.collectors.ebpf.probes.requests import unclear_requests, unknown_arrivals
from xprobe.collectors.ebpf.processes.tracker import ProcessTracker
from xprobe.collectors.ebpf.resolution import Resolution
from xprobe.collectors.ebpf.summaries import explain_missing_events, has_fired, summarise
from xprobe.collectors.ebpf.sweeper import Sweeper
from xprobe.collectors.ebpf.values.notices import left_out_by_where, null_and_cut_values
from xprobe.collectors.ebpf.waits import WaitStacks
from xprobe.collectors.protocol import Request
from xprobe.collectors.session import Birth, FinalReport, LiveStatus, ProcessListener, Session
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice, Probe, Summary
from xprobe.notices import NoticeCode
from xprobe.target.process.process import Process


class EbpfSession(Session, ProcessListener):
    """Resolves the selectors when it is made, and touches the kernel only from `arm` on."""

    def __init__(self, request: Request) -> None:
        selectors = [as_function(selector) for selector in request.selectors]
        self._request = request = replace(request, selectors=selectors)
        counted = request.options.counted
        self._counted = as_function(counted) if counted else None
        self._resolution = Resolution(request)
        self._program: Program | None = None
        self._drain: Drain | None = None
        self._processes: ProcessTracker | None = None
        self._waits: WaitStacks | None = None
        self._goroutines: GoroutineFollower | None = None
        self._sweeper: Sweeper | None = None
        # The kernel's totals, as far as they have been passed on to the sink.
        self._lost = self._spans = 0
        self._mode: int = XP.MODE_OFF

    def probes(self) -> Sequence[Probe]:
        return self._resolution.probes()

    def warnings(self) -> Sequence[Notice]:
        warnings, images = self._resolution.warnings, self._resolution.images
        if self._program or self._request.launched:
            return warnings
        return warnings + [
            Notice(
                code=NoticeCode.BINARY_NOT_LOADED_YET,
                message=f"The binary of {selector.text} is not loaded; it is probed if it ever is.",
                selector=selector.text,
            )
            for selector in self._request.selectors
            if selector in images.unresolved() or images.never_loaded(selector)
        ]

    def arm(self) -> None:
        request, resolution = self._request, self._resolution
        bpf.require_bpf()
        load_bcc()
        program = self._program = self._compile()
        capacity = program.capacity
        if request.options.aggregate:
            mode = XP.MODE_AGGREGATE
        elif request.min_duration_ns:
            mode = XP.MODE_FILTER
        else:
            mode = XP.MODE_EVENTS
        bare_getpid_ns = calibration.getpid_ns()
        self._attach_to_kernel(program)
        resolution.costs = calibration.calibrate(
            program, resolution.kinds(), mode == XP.MODE_EVENTS, bare_getpid_ns
        )
        program.set_costs(resolution.costs)
        ring = program.map_fd("ring"), capacity.ring_bytes
        points = ChainMap(resolution.points, {XP.SLOT_INPUT: input_point()})
        self._drain = Drain(*ring, capacity.slots, points, self._counts)
        program.tracees.reset_to(request.process)
        if request.children:
            program.follow_children()
        program.control.min_duration_ns = request.min_duration_ns or 0
        program.control.span_limit = request.options.span_limit or 0
        resolution.enable(program, list(resolution.points.values()))
        self._processes = ProcessTracker(program, resolution, request)
        self._processes.arm()
        if resolution.of_kind("sample"):
            self._waits = WaitStacks(program, request)
        if resolution.go:
            self._goroutines = GoroutineFollower(program, resolution, resolution.go, request)
        if resolution.of_kind("net"):
            self._sweeper = Sweeper(program)
        # The probes ignore every hit until the mode is set, so they all start at once.
        self._mode = mode
        self.resume(host_monotonic_ns())

    def load_all_programs(self) -> None:
        """Loads the programs that only other recordings of these kinds use, for `doctor`."""
        assert self._program
        self._program.load_all()

    def suspend(self) -> None:
        self.pause()

    def begin(self, now_ns: int) -> None:
        assert self._processes
        self._processes.begin()
        self.resume(now_ns)

    def pause(self) -> None:
        assert self._program
        self._program.control.mode = XP.MODE_OFF

    def resume(self, now_ns: int) -> None:
        assert self._program
        if self._sweeper:
            self._sweeper.forget_idle()
        self._program.control.resumed_ns, self._program.control.mode = now_ns, self._mode

    def on_opening(self, opening_ns: int) -> None:
        assert self._program
        self._program.control.opening_ns = opening_ns

    def drain(self, sink: Sink) -> bool:
        assert self._program
        assert self._drain
        assert self._processes
        control = self._program.control
        # Stacks go first, since a limit would keep out those of the last spans that it lets in.
        more_waits = bool(self._waits and self._waits.drain(sink))
        more_waits |= bool(self._goroutines and self._goroutines.drain(sink))
        if self._sweeper and control.mode != XP.MODE_OFF:
            self._sweeper.sweep_if_due()
        had_room = all(sink.room())
        more = self._drain.move(sink) or more_waits
        # What is lost after the last event that a limit lets in would never have been written.
        if had_room and (lost := control.lost) > self._lost:
            sink.lost(lost - self._lost)
            self._lost = lost
        self._processes.handle_notifications()
        if control.span_limit:
            spans, self._spans = self._spans, control.spans
            sink.count_spans(self._spans - spans)
        return more

    def stop(self) -> None:
        if self._program:
            mode = self._mode
            self._program.control.mode = self._mode = XP.MODE_OFF
            if self._processes:
                self._processes.stop()
            if self._goroutines:
                self._goroutines.stop()
            self._program.detach()
            if self._sweeper:
                self._sweeper.sweep_all(mode)
            if unfollowed := self._program.control.unfollowed:
                message = (
                    f"eBPF had no room for {unfollowed:,} of the new processes, which may be "
                    "missing. Record a smaller part of the tree."
                )
                self._resolution.warn(
                    Notice(code=NoticeCode.CHILDREN_NOT_FOLLOWED, message=message)
                )

    def close(self) -> None:
        if self._processes:
            self._processes.stop()
        if self._drain:
            self._drain.close()
        if self._waits:
            self._waits.close()
        if self._goroutines:
            self._goroutines.close()
        if self._program:
            self._program.close()
        self._drain = self._program = self._processes = self._waits = self._goroutines = None
        self._sweeper = None

    def live_status(self) -> LiveStatus:
        if not (self._program and self._processes):
            return LiveStatus()
        return LiveStatus(
            wakeup_fd=self._program.notifications.urgent.fileno(),
            held_ns=self._processes.hold_times.command_ns,
            needs_main_thread=self._processes.has_only_links(),
        )

    def missed_until(self, now_ns: int) -> list[Missed]:
        parts = self._processes, self._goroutines
        return [gap for part in parts if part for gap in part.missed(now_ns)]

    def final_report(self) -> FinalReport:
        self._warn_about_values()
        assert self._program
        for notice in unknown_arrivals(self._program.control.unknown_arrivals, self._summaries):
            self._resolution.warn(notice)
        for notice in unclear_requests(self._program.control.unclear_requests):
            self._resolution.warn(notice)
        for notice in self._waits.warnings() if self._waits else ():
            self._resolution.warn(notice)
        return FinalReport(
            never_fired=self._never_fired(),
            missed=self.missed_until(host_monotonic_ns()),
            failure=self._resolution.failure(),
            summaries=[summary for summary in self._summaries.values() if has_fired(summary)],
        )

    def take_births(self) -> dict[int, Birth]:
        assert self._processes
        return self._processes.births()

    def on_new_process(self, process: Process) -> None:
        assert self._processes
        self._processes.admit(process)
        if self._waits:
            self._waits.read_code(process)
        if self._goroutines:
            self._goroutines.follow_late(process)

    def on_process_exit(self, pid: int) -> None:
        assert self._processes
        self._processes.release(pid)
        if self._sweeper:
            self._sweeper.on_process_exit(pid)
        if self._waits:
            self._waits.on_process_exit(pid)
        if self._goroutines:
            self._goroutines.on_process_exit(pid)

    def on_new_code(self, process: Process) -> None:
        assert self._processes
        self._processes.images_changed(process)
        if self._waits:
            self._waits.read_code(process)
        if self._goroutines:
            self._goroutines.follow_late(process)

    def _warn_about_values(self) -> None:
        """Says how many values were null or cut, and how many spans `--where` left out."""
        if not (self._program and self._drain):
            return
        left_out = {
            point: sum(counters.left_out for counters in self._program.read_counters(point.slot))
            for point in self._resolution.points.values()
            if point.has_conditions
        }
        counts, query = self._drain.value_counts, self._request.options.query
        for notice in (*null_and_cut_values(counts, query), *left_out_by_where(left_out)):
            self._resolution.warn(notice)

    def _never_fired(self) -> Sequence[Notice]:
        resolution = self._resolution
        named = {
            selector.text: selector for selector in resolution.selectors if not selector.is_context
        }
        notices = []
        for selector in named.values():
            if self._request.options.is_overview and selector.kind == "sched":
                continue
            if selector.kind == "sample" and self._waits:
                notices += self._waits.never_fired()
            summaries = {
                point: summary
                for point, summary in self._summaries.items()
                if selector in point.selectors
            }
            never_loaded = resolution.images.never_loaded(selector)
            notices += explain_missing_events(selector, summaries, never_loaded)
        return notices

    @cached_property
    def _summaries(self) -> dict[ProbePoint, Summary]:
        """Reads each point's counters once. Use it only after `stop`."""
        assert self._program
        points = self._resolution.points.values()
        return {point: summarise(self._program, point) for point in points}

    @progress.step("compiling eBPF")
    def _compile(self) -> Program:
        """Compiles the programs. If that fails, drops the optional parts that are at fault."""
        resolution = self._resolution
        with suppress(XprobeError):
            return self._new_program(resolution.kinds(), resolution.capacity())
        plain = replace(resolution.capacity(), names_files=False, ring_bytes=mmap.PAGESIZE)
        # If not even the common part compiles, no selector is to blame.
        self._new_program(set(), plain).close()
        for kind in sorted(resolution.kinds()):
            with resolution.leave_out_on_error(resolution.of_kind(kind)):
                self._new_program({kind}, plain).close()
        if resolution.capacity().names_files:
            with resolution.leave_out_file_names_on_error():
                with_files = replace(plain, names_files=True, follows_inputs=False)
                self._new_program({"syscall"}, with_files).close()
        if resolution.capacity().names_files:
            with resolution.leave_out_inputs_on_error():
                kinds = resolution.kinds() & {"syscall", "task"}
                self._new_program(kinds, replace(plain, names_files=True)).close()
        # These kinds call for a larger ring, for which there may be no memory.
        with resolution.leave_out_on_error(resolution.of_kind("syscall", "tracepoint", "sched")):
            return self._new_program(resolution.kinds(), resolution.capacity())
        return self._new_program(resolution.kinds(), resolution.capacity())

    def _new_program(self, kinds: set[str], capacity: Capacity) -> Program:
        watches_loads = self._request.has_unknown_future and self._resolution.images.named_binaries
        return Program(kinds, capacity, self._request, bool(watches_loads))

    @progress.step("loading eBPF programs")
    def _attach_to_kernel(self, program: Program) -> None:
        """Loads and attaches each part by itself, so that an optional one can be left out."""
        resolution = self._resolution
        if resolution.capacity().names_files:
            with resolution.leave_out_file_names_on_error():
                program.load_file_lookup()
        if selectors := resolution.of_kind("syscall"):
            with resolution.leave_out_on_error(selectors):
                program.attach_syscalls()
        switches = resolution.selectors_of(XP.SLOT_OFF_CPU, XP.SLOT_RUN_QUEUE)
        if selectors := switches + resolution.of_kind("sample"):
            with resolution.leave_out_on_error(selectors):
                program.attach_switches()
        if selectors := resolution.of_kind("sample"):
            with resolution.leave_out_on_error(selectors):
                program.attach_waits()
        if selectors := resolution.selectors_of(XP.SLOT_PAGE_FAULT):
            with resolution.leave_out_on_error(selectors):
                program.attach_page_faults()
        for kind in sorted({selector.kind for selector in resolution.uprobes}):
            with resolution.leave_out_on_error(resolution.of_kind(kind)):
                program.load(f"on_{kind}")
        if selectors := resolution.of_kind("gil") + resolution.uprobes:
            with resolution.leave_out_on_error(selectors):
                program.watch_execs()
        if resolution.gil:
            with resolution.leave_out_on_error(resolution.of_kind("gil")):
                program.attach_gil()
        if resolution.go:
            with resolution.leave_out_on_error(resolution.of_kind("task")):
                program.prepare_goroutines()
        if selectors := resolution.of_kind("net"):
            with resolution.leave_out_on_error(selectors):
                program.attach_requests()
        if program.follows_inputs:
            with resolution.leave_out_inputs_on_error():
                program.attach_inputs()

    def _counts(self, point: ProbePoint, record_type: int) -> bool:
        """Says whether this point's records of this type count towards `--samples`."""
        if counted := self._counted:
            return counted in point.selectors and counted.matches_phase(phase_of(record_type))
        if all(selector.is_context for selector in point.selectors):
            return False
        # In the overview, a scheduling span comes with a syscall that is counted already.
        if self._request.options.is_overview and point.probe.kind == "sched":
            return False
        return record_type not in (XP.RECORD_BEGIN, XP.RECORD_UNMATCHED_END)
