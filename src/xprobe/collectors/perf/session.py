"""Runs perf for one recording of `cpu:sample`, and writes its samples as events."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from xprobe import progress
from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.perf import host
from xprobe.collectors.perf.child import PerfChild
from xprobe.collectors.perf.records import Decoder, Mapped, Named, Record, Sample
from xprobe.collectors.perf.sizes import sizes_to_try
from xprobe.collectors.protocol import Request
from xprobe.collectors.sampling.options import SamplingOptions
from xprobe.collectors.sampling.samples import AGENT_THREAD, SampleWriter, Stack
from xprobe.collectors.session import Birth, FinalReport, ProcessListener, Session
from xprobe.collectors.sink import Sink
from xprobe.collectors.stacks.address_space import AddressSpace, AddressSpaces
from xprobe.collectors.stacks.copies import Unwound
from xprobe.collectors.stacks.kernel_names import KernelNames
from xprobe.collectors.stacks.python_merging import lacks_python_frames, merge
from xprobe.collectors.stacks.python_sampling import PythonSampling, runs_python
from xprobe.collectors.stacks.unwinding import unwind_by
from xprobe.common_notices import error_notice, process_left_out_notice
from xprobe.errors import XprobeError, usage_error
from xprobe.events import Frame, Missed, Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.target.process.process import Process

# perf sleeps until a ring is half full, which at 99 Hz can take a minute.
_WAKE_S = 0.1
# One `drain` takes at most this much CPU time, since other collectors' rings fill meanwhile.
_TURN_S = 0.005
# perf's output is read ahead by this much, as naming new code can take a while.
_MOST_WAITING_BYTES = 48 << 20
_RECORD_BYTES = 1024
_REPAIR_S = 2.0
# perf may see the target end shortly before xprobe does.
_EXIT_S = 2.0
_MOST_PIDS_WARNED_OF = 8
_NO_USER_STACK = Unwound((Frame(),), (0,), cut_off=True)


class PerfSession(Session, ProcessListener):
    """Samples all the target processes, and their children, with one perf."""

    def __init__(self, request: Request) -> None:
        self._request, self._process = request, request.process
        self._perf = host.find_perf()
        self._frequency_hz = request.options.of(SamplingOptions).frequency_hz
        most = host.highest_frequency_hz()
        if most and self._frequency_hz > most:
            raise usage_error(
                f"This kernel takes at most {most:,} samples a second.",
                "Lower --frequency, or raise the sysctl kernel.perf_event_max_sample_rate.",
            )
        self._writer, self._decoder = SampleWriter("cpu", request), Decoder()
        self._resources = ExitStack()
        self._waiting: deque[Record] = deque()
        self._waiting_bytes = 0
        self._agent_threads: Recent[int, None] = Recent()
        self._warnings: list[Notice] = []
        self._reported_loss = self._repaired_loss = 0
        self._wake_at = self._repair_at = 0.0
        self._stopped_ns: int | None = None
        self._failure: XprobeError | None = None
        self._first_pids = {process.pid for process in request.processes}
        # When each child began and ended that was admitted, but whose fork perf has not reported.
        self._unseen_children: Recent[int, tuple[int, int | None]] = Recent()
        self._births: dict[int, Birth] = {}
        self._python: PythonSampling | None = None
        # This says why there are no Python frames. It is a warning once a sample has lacked them.
        self._python_failure: XprobeError | None = None

    def probes(self) -> Sequence[Probe]:
        return [self._writer.probe]

    def warnings(self) -> Sequence[Notice]:
        notices = list(self._warnings)
        if self._decoder.was_throttled:
            message = "The kernel throttled cpu:sample, so samples are missing. Lower --frequency."
            notices.append(self._writer.notice(NoticeCode.SAMPLES_THROTTLED, message))
        if self._failure:
            notices.append(error_notice(self._failure))
        # Until its last record has been handled, perf may still report a child's fork.
        if self._stopped_ns is not None and self._child.has_ended and not self._waiting:
            why = "perf did not see it start."
            for pid in sorted(self._unseen_children)[:_MOST_PIDS_WARNED_OF]:
                notices.append(process_left_out_notice(pid, "cpu:sample", why))
        return notices

    @progress.step("starting perf")
    def arm(self) -> None:
        with_kernel = host.may_sample_kernel(self._process, self._request.options.is_overview)
        self._spaces = AddressSpaces(self._request.processes)
        self._resources.callback(self._spaces.close)
        self._load_python()
        self._child = self._start_perf(with_kernel)
        self._writer.probe.sampler_pid = self._child.pid
        self._resources.callback(self._child.close)
        self._attach_python()
        self._kernel = KernelNames()
        if not with_kernel:
            message = "cpu:sample leaves out the time spent in the kernel. " + host.KERNEL_HINT
            self._warnings.append(self._writer.notice(NoticeCode.KERNEL_NOT_SAMPLED, message))
        elif self._kernel.are_hidden:
            message = "/proc/kallsyms hides the names of kernel frames. " + host.KERNEL_HINT
            self._warnings.append(self._writer.notice(NoticeCode.KERNEL_NAMES_HIDDEN, message))

    def start(self) -> None:
        try:
            self._child.send_and_wait("enable")
        except XprobeError:
            self._process.require_alive()
            raise

    def take_births(self) -> dict[int, Birth]:
        births, self._births = self._births, {}
        return births

    def on_new_process(self, process: Process) -> None:
        if self._python:
            self._python.watch(process)
        if process.pid not in self._spaces.by_pid:
            self._unseen_children[process.pid] = host_monotonic_ns() - process.age_ns(), None

    def on_process_exit(self, pid: int) -> None:
        self._first_pids.discard(pid)
        if pid in self._unseen_children:
            start_ns, _ = self._unseen_children[pid]
            self._unseen_children[pid] = start_ns, host_monotonic_ns()
        self._spaces.on_exit(pid)

    def drain(self, sink: Sink) -> bool:
        end = time.thread_time() + _TURN_S
        has_room = self._waiting_bytes < (_MOST_WAITING_BYTES if self._stopped_ns is None else 1)
        has_read = has_room and not self._child.has_ended and self._read()
        if self._python:
            self._python.read()
        while self._waiting and self._handle(sink, self._waiting[0], end):
            self._waiting_bytes -= _size(self._waiting.popleft())
            if time.thread_time() >= end:
                break
        # A backlog may last for hours, so ended processes are forgotten during one too.
        if not self._waiting:
            self._spaces.forget_ended(self._decoder.latest_ns)
            self._repair_mappings()
        elif isinstance(oldest := self._waiting[0], Sample):
            self._spaces.forget_ended(oldest.ts_ns)
        if lost := self._decoder.lost - self._reported_loss:
            self._reported_loss += lost
            sink.lost(lost)
        # The session has caught up only when a read finds nothing.
        return has_read or not has_room or bool(self._waiting)

    def stop(self) -> None:
        self._stopped_ns = host_monotonic_ns()
        self._decoder.on_round_asked(self._stopped_ns)
        self._child.send("stop")

    def close(self) -> None:
        self._resources.close()

    def missed_until(self, now_ns: int) -> list[Missed]:
        return [
            Missed(pid=pid, selectors=["cpu:sample"], start_ns=start_ns, end_ns=end_ns or now_ns)
            for pid, (start_ns, end_ns) in self._unseen_children.items()
        ]

    def final_report(self) -> FinalReport:
        missed = self.missed_until(host_monotonic_ns())
        # In the overview, the other events show what an idle target did.
        reason = "the target used next to no CPU time. For a short command, raise --frequency"
        never_fired = [] if self._request.options.is_overview else self._writer.never_fired(reason)
        return FinalReport(never_fired=never_fired, missed=missed, failure=self._failure)

    def _load_python(self) -> None:
        """Loads the program that copies Python calls, if a process runs Python or may come to."""
        request = self._request
        if request.has_unknown_future or runs_python(request.processes):
            try:
                self._python = PythonSampling(request.processes, request.children)
                self._resources.callback(self._python.close)
            except XprobeError as error:
                self._python_failure = error

    def _attach_python(self) -> None:
        try:
            if self._python:
                self._python.attach(self._child.pid)
        except XprobeError as error:
            self._python, self._python_failure = None, error

    def _start_perf(self, with_kernel: bool) -> PerfChild:
        request = self._request
        living = [process for process in request.processes if not process.has_exited()]
        living = living or [self._process]
        options = [
            f"--pid={','.join(str(process.pid) for process in living)}",
            f"--freq={self._frequency_hz}",
        ]
        if not with_kernel:
            options += ["--all-user", "--user-callchains"]
        *larger, smallest = sizes_to_try(self._frequency_hz, request.options.buffer_bytes)
        for sizes in larger:
            # Other programs may have locked some of the memory that this user may lock.
            with suppress(XprobeError):
                return PerfChild(self._perf, [*options, *sizes.options()])
        try:
            return PerfChild(self._perf, [*options, *smallest.options()])
        except XprobeError:
            # perf fails if any of its processes has just exited. Try again with the rest.
            if len(living) > 1 and any(process.has_exited() for process in living):
                return self._start_perf(with_kernel)
            self._process.require_alive()
            raise

    def _read(self) -> bool:
        """Queues the records that perf has written, and says whether it wrote anything.

        After `stop`, this waits for more output or for perf's end.
        """
        child, size = self._child, len(self._child.output)
        if self._stopped_ns is None:
            child.read()
            if child.has_ended and not all(
                process.has_exited(_EXIT_S) for process in self._request.processes
            ):
                self._failure = child.failure()
        elif not child.await_output():
            child.has_ended, self._failure = True, child.failure()
        has_read = len(child.output) > size
        for record in self._decoder.take(child.output, child.has_ended):
            self._waiting.append(record)
            self._waiting_bytes += _size(record)
        if self._stopped_ns is None and time.monotonic() >= self._wake_at:
            self._wake_at = time.monotonic() + _WAKE_S
            self._decoder.on_round_asked(host_monotonic_ns())
            child.send("ping")
        return has_read

    def _repair_mappings(self) -> None:
        """Reads the mappings anew after a loss, since perf may have lost the record of one."""
        if self._repaired_loss < self._decoder.lost and time.monotonic() >= self._repair_at:
            self._repaired_loss = self._decoder.lost
            self._spaces.read_mappings()
            self._repair_at = time.monotonic() + _REPAIR_S

    def _handle(self, sink: Sink, record: Record, deadline: float) -> bool:
        """Writes a sample, or applies any other record to what is known of its process.

        Returns False for a sample whose frames could not all be named by the deadline.
        """
        # New threads inherit the event, and so do child processes.
        if isinstance(record, Named) and record.birth and self._is_child(record.pid, record.birth):
            self._spaces.on_fork(record.birth.parent, record.pid)
            self._unseen_children.pop(record.pid, None)
            self._births[record.pid] = record.birth
        if not (space := self._spaces.by_pid.get(record.pid)):
            return True
        if isinstance(record, Mapped):
            space.map(record.mapping)
        elif isinstance(record, Named):
            self._agent_threads.pop(record.tid, None)
            if record.name == AGENT_THREAD.encode():
                self._agent_threads[record.tid] = None
            if record.is_exec:
                space.on_exec()
        elif record.tid not in self._agent_threads and not self._is_after_stop(record):
            if (stack := self._stack(space, record, deadline)) is None:
                return False
            self._writer.write(sink, record.ts_ns, record.pid, record.tid, stack)
        return True

    def _is_after_stop(self, sample: Sample) -> bool:
        return self._stopped_ns is not None and sample.ts_ns > self._stopped_ns

    def _is_child(self, pid: int, birth: Birth) -> bool:
        """Says whether a fork record is of a new process that should be sampled."""
        is_new = birth.parent not in (0, pid) and pid not in self._first_pids
        return self._request.children and is_new

    def _stack(self, space: AddressSpace, sample: Sample, deadline: float) -> Stack | None:
        native = unwind_by(space, sample.copy, deadline) if sample.copy else _NO_USER_STACK
        if native is None:
            return None
        calls = (
            self._python.calls_at(sample.pid, sample.tid, sample.ts_ns) if self._python else None
        )
        if (failure := self._python_failure) and lacks_python_frames(native):
            reasons = " ".join([failure.message, *failure.hints])
            message = f"cpu:sample shows the interpreter in place of Python functions. {reasons}"
            self._warnings.append(self._writer.notice(NoticeCode.PYTHON_FRAMES_MISSING, message))
            self._python_failure = None
        user = merge(native, calls)
        return user._replace(frames=(*self._kernel.frames(sample.kernel), *user.frames))


def _size(record: Record) -> int:
    """Returns about how much memory a record takes."""
    copy = record.copy if isinstance(record, Sample) else None
    return _RECORD_BYTES + (len(copy.memory) if copy else 0)
