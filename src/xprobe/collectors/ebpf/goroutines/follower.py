"""Keeps the probes of go:task in each Go process, for as long as they cost it little."""

import ctypes
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.bpf import bpf
from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.goroutines.budget import SHARE, Budget, cpu_time_ns
from xprobe.collectors.ebpf.goroutines.programs import GoPrograms
from xprobe.collectors.ebpf.goroutines.runtime import Runtime
from xprobe.collectors.ebpf.goroutines.stacks import AwaitStacks
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.processes.attachments import attach_error
from xprobe.collectors.ebpf.resolution import Resolution
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.common_notices import error_notice, process_left_out_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Missed, Notice
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.target.process.process import Process
from xprobe.text import counted

_SELECTOR = "go:task"
# The entry probe of an empty function is taken to cost this much if none has been calibrated.
_USUAL_ENTRY_NS = 1400
# A hit in the scheduler does more, and costs about this many times as much.
_ENTRIES_A_HIT = 1.5
# Probes that were taken out are tried again after this long, and then after twice as long.
_FIRST_RETRY_NS = 10 * 10**9
_EXEC_CHECK_NS = 250_000_000
_TOO_COSTLY = f"following its goroutines would have cost it over {SHARE:.0%} of each busy core"
_OUT_OF_STEP = (
    "it switched goroutines without passing the probes, as a build with -pgo or a debugger may"
)


@dataclass
class _Followed:
    process: Process
    runtime: Runtime
    # This is its index in the map `go_processes`.
    number: int
    # An exec changes this, and may take the probes away. It was last unchanged at `checked_ns`.
    program_key: int
    checked_ns: int
    links: list[int] = field(default_factory=list)
    # It has a budget while it has probes, and otherwise a time at which to try them again.
    budget: Budget | None = None
    retry_at_ns: int = 0
    retry_after_ns: int = _FIRST_RETRY_NS


class GoroutineFollower:
    """Attaches and detaches the probes, and accounts for the time in which they were missing."""

    def __init__(
        self, program: Program, resolution: Resolution, programs: GoPrograms, request: Request
    ) -> None:
        self._program, self._programs, self._warnings = program, programs, resolution.warnings
        entry_ns = resolution.costs.get("emulated_exit_sites", _USUAL_ENTRY_NS)
        self._hit_cost_ns = int(entry_ns * _ENTRIES_A_HIT)
        self._shared = program.mapped_array("go_processes", xp.go_process, XP.GO_PROCESSES)
        self._free_numbers = list(range(XP.GO_PROCESSES))
        self._followed: dict[int, _Followed] = {}
        self._stacks = AwaitStacks(program.map_fd("go_stacks"), request)
        self._missed = MissedLog()
        self._lost_stacks = 0
        options, are_context = request.options, [one.is_context for one in programs.point.selectors]
        self._takes_stacks = any(are_context) or not (options.aggregate or request.min_duration_ns)
        self._splits_runs = all(are_context) and bool(options.samples)
        for process in request.processes:
            self._follow(process, unprobed_since_ns=None)
        self._armed_ns = host_monotonic_ns()

    def follow_late(self, process: Process) -> None:
        """Probes a process that is new or has new code, and may have run Go for all its life."""
        with suppress(XprobeError):
            self._follow(process, max(host_monotonic_ns() - process.age_ns(), self._armed_ns))

    def release(self, pid: int) -> None:
        """Forgets a process that has ended, or has begun to run another program."""
        self._missed.close(pid, host_monotonic_ns())
        if followed := self._followed.pop(pid, None):
            self._detach(followed)
            self._lost_stacks += self._shared[followed.number].lost_stacks
            self._free_numbers.append(followed.number)

    def on_process_exit(self, pid: int) -> None:
        self._stacks.on_process_exit(pid)
        self.release(pid)

    def drain(self, sink: Sink) -> bool:
        """Checks each process's budget, and writes some stacks. Returns whether more wait."""
        for followed in list(self._followed.values()):
            self._check(followed)
        return self._stacks.drain(sink)

    def stop(self) -> None:
        for pid in list(self._followed):
            self.release(pid)
        self._missed.close_all(host_monotonic_ns())
        if self._lost_stacks:
            message = (
                f"xprobe fell behind and lost {counted(self._lost_stacks, 'stack')} of "
                "goroutines, so those waits have no place."
            )
            self._warn(NoticeCode.WAIT_STACKS_LOST, message)

    def close(self) -> None:
        self.stop()
        self._stacks.close()

    def missed(self, now_ns: int) -> list[Missed]:
        return self._missed.until(now_ns)

    def _follow(self, process: Process, unprobed_since_ns: int | None) -> None:
        """Probes a process if it has begun to run a Go program. A failure is only a warning."""
        pid = process.pid
        try:
            runtime = self._programs.runtime_of(process)
            if known := self._followed.get(pid):
                if known.program_key == process.program_key():
                    return
                unprobed_since_ns = known.checked_ns
            self.release(pid)
            if runtime:
                if unprobed_since_ns:
                    self._missed.open(pid, [_SELECTOR], unprobed_since_ns)
                self._attach(self._add(process, runtime))
        except XprobeError as error:
            self.release(pid)
            self._leave_out(process, error, unprobed_since_ns)

    def _add(self, process: Process, runtime: Runtime) -> _Followed:
        """Describes a process to the eBPF program."""
        if not self._free_numbers:
            message = f"xprobe follows the goroutines of {XP.GO_PROCESSES} processes at most."
            raise XprobeError(Code.COLLECTOR_UNAVAILABLE, message, ["Record fewer processes."])
        key = process.program_key()
        followed = _Followed(process, runtime, self._free_numbers.pop(0), key, host_monotonic_ns())
        entry = xp.go_process(
            slot=self._programs.point.slot,
            takes_stacks=self._takes_stacks,
            splits_runs=self._splits_runs,
            layout=runtime.layout,
        )
        for number, reason in runtime.reasons.items():
            ctypes.memmove(entry.reasons[number], reason, min(len(reason), XP.GO_REASON_BYTES))
        self._shared[followed.number] = entry
        self._followed[process.pid] = followed
        self._stacks.read_code(process)
        return followed

    def _attach(self, followed: _Followed) -> None:
        pid, runtime, shared = followed.process.pid, followed.runtime, self._entry(followed)
        probes = [
            bpf.Uprobe(offset, cookie=pid << 32 | followed.number << 8 | hook)
            for offset, hook in runtime.hooks.items()
        ]
        program = self._program.load("on_goroutine")
        followed.budget = Budget(
            self._hit_cost_ns, shared.hits, cpu_time_ns(pid), host_monotonic_ns()
        )
        try:
            followed.links = bpf.attach_uprobes(program, runtime.elf.fd, pid, probes, False)
        except OSError as refusal:
            raise attach_error([self._programs.point], refusal) from None
        shared.missteps = shared.world_stopped_ns = 0
        shared.since_ns = host_monotonic_ns()
        self._missed.close(pid, shared.since_ns)

    def _detach(self, followed: _Followed) -> None:
        shared = self._entry(followed)
        shared.since_ns = shared.missteps = 0
        self._program.start_closing(followed.links)
        followed.links, followed.budget = [], None

    def _check(self, followed: _Followed) -> None:
        """Takes a process's probes out if they do harm, or puts them back once it is time."""
        shared, now_ns = self._entry(followed), host_monotonic_ns()
        if shared.missteps or now_ns - followed.checked_ns >= _EXEC_CHECK_NS:
            with suppress(XprobeError):
                if followed.process.program_key() != followed.program_key:
                    self._follow(followed.process, followed.checked_ns)
                    return
            followed.checked_ns = now_ns
        if followed.budget is None:
            if now_ns >= followed.retry_at_ns:
                try:
                    self._attach(followed)
                except XprobeError:
                    self._pause(followed, "the kernel refused to probe it again")
        elif shared.missteps:
            self._pause(followed, _OUT_OF_STEP)
        elif followed.budget.is_spent(shared.hits, cpu_time_ns(followed.process.pid), now_ns):
            self._pause(followed, _TOO_COSTLY)

    def _pause(self, followed: _Followed, why: str) -> None:
        pid, now_ns = followed.process.pid, host_monotonic_ns()
        self._detach(followed)
        self._missed.open(pid, [_SELECTOR], now_ns)
        followed.retry_at_ns = now_ns + followed.retry_after_ns
        followed.retry_after_ns *= 2
        message = (
            f"xprobe stopped recording {_SELECTOR} in process {pid} for a time, because {why}. "
            "What its goroutines waited for in that time is unknown."
        )
        self._warn(NoticeCode.GOROUTINES_NOT_FOLLOWED, message)

    def _leave_out(self, process: Process, why: XprobeError, since_ns: int | None) -> None:
        if not why.is_target_gone and not process.has_exited():
            notice = process_left_out_notice(process.pid, _SELECTOR, error_notice(why).message)
            add_warnings(self._warnings, [notice])
            self._missed.open(process.pid, [_SELECTOR], since_ns or host_monotonic_ns())

    def _warn(self, code: NoticeCode, message: str) -> None:
        add_warnings(self._warnings, [Notice(code=code, message=message, selector=_SELECTOR)])

    def _entry(self, followed: _Followed) -> Any:
        """Returns the process's `struct xp_go_process`, which the kernel shares."""
        return self._shared[followed.number]
