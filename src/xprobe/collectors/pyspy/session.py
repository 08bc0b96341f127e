"""Runs py-spy for one recording of `python:sample`, and writes its samples as events."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from xprobe import progress
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.protocol import Request
from xprobe.collectors.pyspy import host
from xprobe.collectors.pyspy.relay import RawSample, Relay
from xprobe.collectors.sampling.options import SamplingOptions
from xprobe.collectors.sampling.python_names import PythonNames
from xprobe.collectors.sampling.samples import SampleWriter, Stack
from xprobe.collectors.sampling.target_files import TargetFiles
from xprobe.collectors.session import FinalReport, Session
from xprobe.collectors.sink import Sink
from xprobe.common_notices import error_notice
from xprobe.errors import XprobeError
from xprobe.events import Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.target.runtimes.python import python_version
from xprobe.text import counted
from xprobe.units import format_duration

# One `drain` takes at most this much CPU time, since other collectors' rings fill meanwhile. Wall
# time would not do: on a busy host, waits for a CPU or the GIL would leave none of it for the work.
_TURN_S = 0.005


class PySpySession(Session):
    """Samples one Python process."""

    def __init__(self, request: Request) -> None:
        self._request, self._process = request, request.process
        self._is_blocking = request.options.of(SamplingOptions).blocking
        self._relay = Relay(host.find_py_spy(), request)
        if not request.launched and not python_version(self._process):
            raise host.not_python(self._process)
        self._writer = SampleWriter("python", request)
        self._resources = ExitStack()
        self._started_ns = self._reported_loss = 0
        self._has_unknown_threads = False

    def probes(self) -> Sequence[Probe]:
        return [self._writer.probe]

    def warnings(self) -> Sequence[Notice]:
        relay = self._relay
        messages = {
            NoticeCode.SAMPLE_TIMES_ESTIMATED: "py-spy gives no times, so those of "
            "python:sample are estimates, typically 50 ms off. Each sample's attrs.ts_error_ns is "
            "the most it can be."
        }
        if self._is_blocking:
            messages[NoticeCode.TARGET_STOPPED] = (
                "--blocking stops the target for each sample. That slows it, can make its system "
                "calls fail with EINTR, and wakes sleeping threads, which then get a few samples."
            )
        if self._request.launched and relay.first_started_ns:
            late = format_duration(relay.first_started_ns - self._started_ns)
            messages[NoticeCode.SAMPLED_LATE] = (
                f"python:sample missed the command's first {late}: py-spy needs a running "
                "interpreter."
            )
        if relay.cannot_tell_idle:
            messages[NoticeCode.IDLE_THREADS_SAMPLED] = (
                "py-spy cannot tell whether this target's threads sleep, as in another PID "
                "namespace, or before Python 3.11 without --blocking. A thread that both works and "
                "sleeps has samples of both."
            )
        if self._has_unknown_threads:
            messages[NoticeCode.THREAD_IDS_UNKNOWN] = (
                "Some Python samples are of brief threads that could not be identified, and have "
                "tid 0."
            )
        # These do not count as dropped events: no buffer would have kept them, and the threads may
        # all have been asleep.
        if relay.failed_samples and relay.is_stopping.is_set():
            remedy = "" if self._is_blocking else " --blocking avoids most of that."
            messages[NoticeCode.STACKS_UNREADABLE] = (
                f"py-spy lost {counted(relay.failed_samples, 'sample')} to stacks that changed as "
                f"it read them, so code that makes many short calls has too few.{remedy}"
            )
        notices = [self._writer.notice(code, message) for code, message in messages.items()]
        if isinstance(relay.failure, XprobeError):
            notices.append(error_notice(relay.failure))
        return notices

    def arm(self) -> None:
        host.require_readable(self._process)
        files = TargetFiles(self._process)
        self._resources.callback(files.close)
        self._names = PythonNames(files)

    @progress.step("starting py-spy")
    def start(self) -> None:
        relay = self._relay
        self._started_ns = host_monotonic_ns()
        relay.runs_python()
        relay.start()
        self._resources.callback(self.stop)
        # A launched command is held, and has no interpreter to find yet.
        if not self._request.launched:
            relay.is_settled.wait()
            self._process.require_alive()
            if relay.failure:
                raise relay.failure

    def drain(self, sink: Sink) -> bool:
        relay, end = self._relay, time.thread_time() + _TURN_S
        if relay.failure and not isinstance(relay.failure, XprobeError):
            raise relay.failure
        # By its first sample, a launched command has exec'd and has its own command line.
        if relay.samples and not self._writer.has_samples:
            self._names.read_command()
        while relay.samples and time.thread_time() < end:
            self._write(sink, relay.samples.popleft())
        if lost := relay.dropped - self._reported_loss:
            self._reported_loss += lost
            sink.lost(lost)
        return bool(relay.samples)

    def stop(self) -> None:
        self._relay.is_stopping.set()
        self._relay.join()

    def close(self) -> None:
        self._resources.close()

    def final_report(self) -> FinalReport:
        relay = self._relay
        failure = relay.failure if isinstance(relay.failure, XprobeError) else None
        if not failure and not relay.has_seen_python:
            failure = host.not_python(self._process)
        if relay.first_started_ns:
            reason = "no thread was running whenever py-spy looked"
        else:
            reason = "the recording ended before py-spy found an interpreter"
        return FinalReport(never_fired=self._writer.never_fired(reason), failure=failure)

    def _write(self, sink: Sink, sample: RawSample) -> None:
        frames = tuple(
            self._names.frame(name, file, line, sample.has_qualified_names)
            for name, file, line in sample.stack
        )
        self._has_unknown_threads |= sample.tid is None
        stack = Stack(frames)
        pid, tid = self._process.pid, sample.tid or 0
        self._writer.write(sink, sample.ts_ns, pid, tid, stack, ts_error_ns=sample.error_ns)
