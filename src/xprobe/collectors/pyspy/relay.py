"""Keeps py-spy sampling, in short runs that follow on from one another.

py-spy writes nothing until it ends, and gives no sample a time. Short runs bound how far off a
time can be, let the capture grow as it goes, and follow the target through an exec.
"""

import threading
import time
from collections import deque
from contextlib import closing, suppress
from typing import NamedTuple

from xprobe.collectors.protocol import Request
from xprobe.collectors.pyspy.host import unreadable
from xprobe.collectors.pyspy.run import RawStack, Run
from xprobe.collectors.pyspy.threads import Threads, never_ran, spread
from xprobe.collectors.sampling.options import SamplingOptions
from xprobe.collectors.sampling.samples import AGENT_THREAD
from xprobe.collectors.sampling.tools import error_summary
from xprobe.errors import Code, XprobeError
from xprobe.target.runtimes.python import python_version

_SHORTEST_RUN_S = 0.25
_LONGEST_RUN_S = 1.0
# The threads' clocks are read at most this often.
_SHORTEST_PAUSE_S = 0.02
_AWAIT_PYTHON_S = 0.005
# A run lasts this many times as long as py-spy took to start, and a pause this many times as long
# as it took to read the threads' clocks. So each costs about 5% of a CPU.
_TIME_PER_COST = 20
_MOST_FAILURES = 3
# A run's samples are dropped if this many earlier ones have yet to be written.
MOST_WAITING = 4096


class RawSample(NamedTuple):
    """Holds a sample whose frames have yet to be named."""

    # The time is an estimate, which may be off by up to `error_ns`.
    ts_ns: int
    error_ns: int
    tid: int | None
    stack: RawStack
    has_qualified_names: bool


class Relay(threading.Thread):
    """Starts each run of py-spy as the one before ends, and queues the samples in `samples`.

    This is a thread so that a run is replaced on time, whatever else xprobe is doing.
    """

    def __init__(self, py_spy: str, request: Request) -> None:
        super().__init__(daemon=True)
        options = request.options.of(SamplingOptions)
        self._process, self._is_blocking = request.process, options.blocking
        self._command = [py_spy, "record", f"--pid={self._process.pid}"]
        self._command += [f"--rate={options.frequency_hz}"]
        if not options.blocking:
            self._command.append("--nonblocking")
        self._threads = Threads(self._process)
        self._fingerprint: tuple[str, ...] = ()
        self._version: str | None = None
        self.has_seen_python = self.cannot_tell_idle = False
        self.samples: deque[RawSample] = deque()
        self.failed_samples = self.dropped = 0
        self.first_started_ns: int | None = None
        self.failure: Exception | None = None
        # This is set once py-spy is sampling, or the relay has given up.
        self.is_settled = threading.Event()
        self.is_stopping = threading.Event()

    def runs_python(self) -> bool:
        """Says whether the target has CPython loaded at present, which an exec can change."""
        with suppress(XprobeError):
            if (fingerprint := self._process.code_fingerprint()) != self._fingerprint:
                self._fingerprint, self._version = fingerprint, python_version(self._process)
            self.has_seen_python |= bool(self._version)
            return bool(self._version)
        return False

    def enqueue(self, samples: list[RawSample]) -> None:
        """Queues one run's samples in order of time, or drops them if the queue is full."""
        if len(self.samples) < MOST_WAITING:
            self.samples += sorted(samples, key=lambda sample: sample.ts_ns)
        else:
            self.dropped += len(samples)

    def run(self) -> None:
        try:
            failures = 0
            while not self._is_over():
                if not self.runs_python():
                    self.is_stopping.wait(_AWAIT_PYTHON_S)
                    continue
                error_output = self._sample_in_runs()
                if error_output is None or self._process.has_exited(0.05):
                    failures = 0
                    continue
                failures += 1
                if failures == _MOST_FAILURES:
                    raise self._error_from(error_output)
        except Exception as error:  # The session reports it, or raises it on the main thread.
            self.failure = error
        finally:
            self.is_settled.set()

    def _is_over(self) -> bool:
        return self.is_stopping.is_set() or self._process.has_exited()

    def _sample_in_runs(self) -> bytes | None:
        """Chains runs until the recording ends or the target execs.

        Returns py-spy's output if it fails, and None otherwise.
        """
        runs = [Run(self._command)]
        try:
            if not runs[0].await_sampling():
                return runs[0].output
            self._threads.read()
            self.first_started_ns = self.first_started_ns or runs[0].started_ns
            self.is_settled.set()
            while runs:
                has_qualified_names = tuple(map(int, (self._version or "0").split("."))) >= (3, 11)
                self._let_run(runs[0])
                # Two runs cannot stop the target at once, so blocking runs do not overlap.
                if not self._is_blocking and not self._is_over() and self.runs_python():
                    runs.append(Run(self._command))
                    if not runs[1].await_sampling():
                        runs.pop().close()
                with closing(runs.pop(0)) as run:
                    if not self._collect(run, has_qualified_names):
                        return run.output
        finally:
            for run in runs:
                run.close()
        return None

    def _let_run(self, run: Run) -> None:
        """Waits until a run should be replaced, and reads the threads' clocks meanwhile."""
        length_s = min(max(_SHORTEST_RUN_S, _TIME_PER_COST * run.start_up_cpu_s), _LONGEST_RUN_S)
        # The first run's start-up cost is no guide: in a launched command, py-spy keeps trying
        # until the interpreter runs.
        is_first = run.started_ns == self.first_started_ns
        end = time.monotonic() + (_SHORTEST_RUN_S if is_first else length_s)
        pause_s = _SHORTEST_PAUSE_S
        while (left_s := end - time.monotonic()) > 0 and not self._is_over():
            self.is_stopping.wait(min(pause_s, left_s))
            began = time.thread_time()
            self._threads.read()
            pause_s = max(_SHORTEST_PAUSE_S, _TIME_PER_COST * (time.thread_time() - began))
            if run.has_ended():
                break

    def _collect(self, run: Run, has_qualified_names: bool) -> bool:
        """Ends a run and queues its samples. Returns False if py-spy failed."""
        run.interrupt()
        self._threads.read()
        if (threads := run.finish()) is None:
            # A py-spy that is interrupted at once dies before it has set its signal handler. That
            # is no failure, since it has no samples either.
            return self.is_stopping.is_set()
        self.failed_samples += run.failed_samples
        first_ns, last_ns = run.started_ns, run.ended_ns
        samples = []
        for thread, stacks in threads.items():
            tid = self._threads.tid_of(thread)
            if tid and self._process.thread_name(tid) == AGENT_THREAD:
                continue
            readings = self._threads.readings(tid)
            # Without the tid that /proc has, py-spy takes most sleeping threads for running ones.
            if self._threads.is_in_other_namespace or not thread.isdigit():
                self.cannot_tell_idle = True
                if never_ran(readings):
                    continue
            times = spread(len(stacks), readings, first_ns, last_ns)
            for ts_ns, stack in zip(times, stacks, strict=True):
                error_ns = max(ts_ns - first_ns, last_ns - ts_ns)
                samples.append(RawSample(ts_ns, error_ns, tid, stack, has_qualified_names))
        self.enqueue(samples)
        self._threads.forget_before(last_ns)
        return True

    def _error_from(self, output: bytes) -> XprobeError:
        """Turns the output of a py-spy that failed into an error with a remedy."""
        if b"Permission" in output:
            return unreadable(self._process)
        hints = ["A newer py-spy may know this Python. cpu:sample needs none."]
        if self._is_blocking:
            hints.insert(0, "--blocking uses ptrace, so nothing else may be tracing the target.")
        return XprobeError(Code.COLLECTOR_FAILED, f"py-spy failed: {error_summary(output)}.", hints)
