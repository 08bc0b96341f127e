"""One recording of `cpu:sample`."""

import mmap
import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache

from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.perf import host
from xprobe.collectors.perf.address_space import AddressSpace
from xprobe.collectors.perf.child import PerfChild
from xprobe.collectors.perf.jit_names import will_name_python_frames
from xprobe.collectors.perf.kernel_names import KernelNames
from xprobe.collectors.perf.records import Decoder, Mapped, Named, Record, Sample
from xprobe.collectors.perf.spaces import Spaces
from xprobe.collectors.perf.unwinding import follow_chain, unwind_copy
from xprobe.collectors.protocol import Birth, Request, Session
from xprobe.collectors.sampling.samples import AGENT_THREAD, SampleWriter, Stack
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError, usage_error
from xprobe.events import Missed, Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.target.linux import MACHINE
from xprobe.target.process.process import Process

# perf sleeps until a ring is half full, which at 99 Hz can take a minute.
_WAKE_S = 0.1
# Other collectors' rings fill while this one names frames. It is CPU time.
_TURN_S = 0.005
# perf may see the target end a moment before xprobe does.
_EXIT_S = 2.0
_MOST_NAMED = 8
_CHAINS_KEPT = 1 << 14
_COPIED_STACK_BYTES = 32 << 10
_RING_BYTES_FOR_COPIES = 4 << 20


class PerfSession(Session):
    def __init__(self, request: Request) -> None:
        self._request, self._process = request, request.process
        self._perf = host.find_perf()
        if request.frequency_hz > (most := host.highest_frequency_hz() or request.frequency_hz):
            raise usage_error(
                f"This kernel takes at most {most:,} samples a second.",
                "Lower --frequency, or raise the sysctl kernel.perf_event_max_sample_rate.",
            )
        self._writer, self._decoder = SampleWriter("cpu", request), Decoder()
        self._resources = ExitStack()
        self._waiting: deque[Record] = deque()
        self._agent_threads: Recent[int, None] = Recent()
        self._warnings: list[Notice] = []
        self._reported_loss = 0
        self._wake_at = 0.0
        self._stopped_ns: int | None = None
        self._failure: XprobeError | None = None
        self._first_pids = {each.pid for each in request.processes}
        # Children that were admitted, and whose birth perf has not reported: their start and end.
        self._unborn: Recent[int, tuple[int, int | None]] = Recent()
        self._births: dict[int, Birth] = {}

    def probes(self) -> Sequence[Probe]:
        return [self._writer.probe]

    def warnings(self) -> Sequence[Notice]:
        message = "The kernel throttled cpu:sample, so samples are missing. Lower --frequency."
        throttled = [self._writer.notice(NoticeCode.SAMPLES_THROTTLED, message)]
        failed = [Notice.of(self._failure)] if self._failure else []
        is_over = self._stopped_ns is not None and self._child.has_ended and not self._waiting
        missed = [
            Notice.process_left_out(pid, "cpu:sample", "perf did not see it start.")
            for pid in (sorted(self._unborn)[:_MOST_NAMED] if is_over else ())
        ]
        return self._warnings + throttled * self._decoder.was_throttled + failed + missed

    def arm(self) -> None:
        with_kernel = host.may_sample_kernel(self._process, self._request.is_overview)
        self._spaces = Spaces(self._request.processes)
        self._resources.callback(self._spaces.close)
        self._follow = lru_cache(_CHAINS_KEPT)(follow_chain)
        self._child = self._start_perf(with_kernel)
        self._resources.callback(self._child.close)
        self._kernel = KernelNames()
        if not with_kernel:
            message = "cpu:sample leaves out the time spent in the kernel. " + host.KERNEL_HINT
            self._warnings.append(self._writer.notice(NoticeCode.KERNEL_NOT_SAMPLED, message))
        elif self._kernel.are_hidden:
            message = "/proc/kallsyms hides the names of kernel frames. " + host.KERNEL_HINT
            self._warnings.append(self._writer.notice(NoticeCode.KERNEL_NAMES_HIDDEN, message))

    def start(self) -> None:
        try:
            self._child.ask("enable")
        except XprobeError:
            self._process.require_alive()
            raise

    def births(self) -> dict[int, Birth]:
        births, self._births = self._births, {}
        return births

    def admit(self, process: Process) -> None:
        if process.pid not in self._spaces.by_pid:
            self._unborn[process.pid] = host_monotonic_ns() - process.age_ns(), None

    def release(self, pid: int) -> None:
        self._first_pids.discard(pid)
        if pid in self._unborn:
            self._unborn[pid] = self._unborn[pid][0], host_monotonic_ns()
        self._spaces.end(pid)

    def drain(self, sink: Sink) -> bool:
        end = time.thread_time() + _TURN_S
        # It has caught up only when a read finds nothing.
        is_busy = bool(self._waiting) or (not self._child.has_ended and self._read())
        while self._waiting and time.thread_time() < end:
            self._take(sink, self._waiting.popleft())
        if not self._waiting:
            self._spaces.forget_ended(self._decoder.latest_ns)
        if lost := self._decoder.lost - self._reported_loss:
            self._reported_loss += lost
            sink.lost(lost)
        return is_busy or bool(self._waiting)

    def stop(self) -> None:
        self._stopped_ns = host_monotonic_ns()
        self._child.tell("stop")

    def close(self) -> None:
        self._resources.close()

    def missed(self) -> Sequence[Missed]:
        now_ns = host_monotonic_ns()
        return [
            Missed(pid=pid, selectors=["cpu:sample"], start_ns=start_ns, end_ns=end_ns or now_ns)
            for pid, (start_ns, end_ns) in self._unborn.items()
        ]

    def failure(self) -> XprobeError | None:
        return self._failure

    def silences(self) -> Sequence[Notice]:
        # In the overview, the other events show what an idle target did.
        reason = "the target used next to no CPU time. For a short command, raise --frequency"
        return [] if self._request.is_overview else self._writer.silences(reason)

    def _start_perf(self, with_kernel: bool) -> PerfChild:
        request = self._request
        living = [each for each in request.processes if not each.has_exited()] or [self._process]
        options = [
            f"--pid={','.join(str(each.pid) for each in living)}",
            f"--freq={request.frequency_hz}",
        ]
        options += [] if with_kernel else ["--all-user", "--user-callchains"]
        # Python's frames lie between the interpreter's, which on x86-64 seldom keep frame pointers.
        copies_stacks = MACHINE == "x86_64" and any(
            will_name_python_frames(each) or self._spaces.by_pid[each.pid].jit.has_python()
            for each in living
        )
        if copies_stacks:
            options += [f"--call-graph=dwarf,{_COPIED_STACK_BYTES}", "--user-regs=bp,sp,ip"]
        else:
            options += ["--call-graph=fp"]
        shared_bytes = (request.buffer_bytes or 0) // (os.cpu_count() or 1)
        if ring_bytes := shared_bytes or _RING_BYTES_FOR_COPIES * copies_stacks:
            pages = max(ring_bytes, 4 * _COPIED_STACK_BYTES * copies_stacks) // mmap.PAGESIZE
            power_of_two = 1 << max(pages.bit_length() - 1, 0)
            # A ring of that size may be more memory than this user may lock.
            with suppress(XprobeError):
                return PerfChild(self._perf, [*options, f"--mmap-pages={power_of_two}"])
        try:
            return PerfChild(self._perf, options)
        except XprobeError:
            if len(living) > 1 and any(each.has_exited() for each in living):
                return self._start_perf(with_kernel)
            self._process.require_alive()
            raise

    def _read(self) -> bool:
        """Whether there was anything. After `stop`, it waits for that."""
        child, size = self._child, len(self._child.output)
        if self._stopped_ns is None:
            if time.monotonic() >= self._wake_at:
                self._wake_at = time.monotonic() + _WAKE_S
                child.tell("ping")
            child.read()
            if child.has_ended and not all(
                each.has_exited(_EXIT_S) for each in self._request.processes
            ):
                self._failure = child.failure()
        elif not child.await_output():
            child.has_ended, self._failure = True, child.failure()
        has_read = len(child.output) > size
        self._waiting += self._decoder.take(child.output, child.has_ended)
        return has_read

    def _take(self, sink: Sink, record: Record) -> None:
        # New threads inherit the event, and so do child processes.
        if isinstance(record, Named) and record.birth and self._is_child(record.pid, record.birth):
            self._spaces.fork(record.birth.parent, record.pid)
            self._unborn.pop(record.pid, None)
            self._births[record.pid] = record.birth
        if not (space := self._spaces.by_pid.get(record.pid)):
            return
        if isinstance(record, Mapped):
            space.map(record.mapping)
            self._follow.cache_clear()
        elif isinstance(record, Named):
            self._agent_threads.pop(record.tid, None)
            if record.name == AGENT_THREAD.encode():
                self._agent_threads[record.tid] = None
            if record.is_exec:
                space.forget()
                self._follow.cache_clear()
        elif record.tid not in self._agent_threads and record.ts_ns <= (self._stopped_ns or 2**63):
            stack = self._stack(space, record)
            self._writer.write(sink, record.ts_ns, record.pid, record.tid, stack)

    def _is_child(self, pid: int, birth: Birth) -> bool:
        is_new = birth.parent not in (0, pid) and pid not in self._first_pids
        return self._request.children and is_new

    def _stack(self, space: AddressSpace, sample: Sample) -> Stack:
        user = unwind_copy(space, sample.copy) if sample.copy else self._follow(space, sample.user)
        kernel = (self._kernel.frame(each - bool(at)) for at, each in enumerate(sample.kernel))
        return user._replace(frames=(*kernel, *user.frames))
