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
from xprobe.collectors.sampling.samples import AGENT_THREAD
from xprobe.collectors.sampling.tools import complaint
from xprobe.errors import Code, XprobeError
from xprobe.target.runtimes.python import python_version

_SHORTEST_RUN_S = 0.25
_LONGEST_RUN_S = 1.0
_SHORTEST_PAUSE_S = 0.02
_AWAIT_PYTHON_S = 0.005
# Starting py-spy, and reading the threads' clocks, may each take one part in this many of the time.
_PARTS = 20
_MOST_FAILURES = 3
# A run's samples are dropped if so many earlier ones have yet to be written.
MOST_WAITING = 4096


class Taken(NamedTuple):
    ts_ns: int
    error_ns: int
    tid: int | None
    stack: RawStack
    has_qualified_names: bool


class Relay(threading.Thread):
    """A thread, so that a run is relieved on time whatever else xprobe is doing."""

    def __init__(self, py_spy: str, request: Request) -> None:
        super().__init__(daemon=True)
        self._process, self._is_blocking = request.process, request.blocking
        self._command = [py_spy, "record", f"--pid={self._process.pid}"]
        self._command += [f"--rate={request.frequency_hz}"]
        self._command += [] if request.blocking else ["--nonblocking"]
        self._threads = Threads(self._process)
        self._fingerprint: tuple[str, ...] = ()
        self._version: str | None = None
        self.has_seen_python = self.cannot_tell_idle = False
        self.taken: deque[Taken] = deque()
        self.failed_looks = self.dropped = 0
        self.first_started_ns: int | None = None
        self.failure: Exception | None = None
        # It is sampling, or has given up.
        self.is_settled, self.is_stopping = threading.Event(), threading.Event()

    def runs_python(self) -> bool:
        with suppress(XprobeError):
            if (fingerprint := self._process.code_fingerprint()) != self._fingerprint:
                self._fingerprint, self._version = fingerprint, python_version(self._process)
            self.has_seen_python |= bool(self._version)
            return bool(self._version)
        return False

    def hand_in(self, taken: list[Taken]) -> None:
        if len(self.taken) < MOST_WAITING:
            self.taken += sorted(taken, key=lambda each: each.ts_ns)
        else:
            self.dropped += len(taken)

    def run(self) -> None:
        try:
            failures = 0
            while not self._is_over():
                if not self.runs_python():
                    self.is_stopping.wait(_AWAIT_PYTHON_S)
                elif (said := self._relay()) is None or self._process.has_exited(0.05):
                    failures = 0
                elif (failures := failures + 1) == _MOST_FAILURES:
                    raise self._explained(said)
        except Exception as error:
            self.failure = error
        finally:
            self.is_settled.set()

    def _is_over(self) -> bool:
        return self.is_stopping.is_set() or self._process.has_exited()

    def _relay(self) -> bytes | None:
        """Until the end or an exec. If py-spy fails, what it said."""
        runs = [Run(self._command)]
        try:
            if not runs[0].await_sampling():
                return runs[0].said
            self._threads.read()
            self.first_started_ns = self.first_started_ns or runs[0].started_ns
            self.is_settled.set()
            while runs:
                has_qualified_names = tuple(map(int, (self._version or "0").split("."))) >= (3, 11)
                self._watch(runs[0])
                # Two cannot stop the target at once, so blocking runs leave a gap between them.
                if not self._is_blocking and not self._is_over() and self.runs_python():
                    runs.append(Run(self._command))
                    if not runs[1].await_sampling():
                        runs.pop().close()
                with closing(runs.pop(0)) as run:
                    if not self._collect(run, has_qualified_names):
                        return run.said
        finally:
            for run in runs:
                run.close()
        return None

    def _watch(self, run: Run) -> None:
        length_s = min(max(_SHORTEST_RUN_S, _PARTS * run.start_up_cpu_s), _LONGEST_RUN_S)
        # The first of a launched command has tried again and again until the interpreter ran.
        is_first = run.started_ns == self.first_started_ns
        end = time.monotonic() + (_SHORTEST_RUN_S if is_first else length_s)
        pause_s = _SHORTEST_PAUSE_S
        while (left_s := end - time.monotonic()) > 0 and not self._is_over():
            self.is_stopping.wait(min(pause_s, left_s))
            began = time.thread_time()
            self._threads.read()
            pause_s = max(_SHORTEST_PAUSE_S, _PARTS * (time.thread_time() - began))
            if run.has_ended():
                break

    def _collect(self, run: Run, has_qualified_names: bool) -> bool:
        run.interrupt()
        self._threads.read()
        if (threads := run.finish()) is None:
            # Interrupted at once, it has yet to set its handler, and has no samples either.
            return self.is_stopping.is_set()
        self.failed_looks += run.failed_samples
        first_ns, last_ns = run.started_ns, run.ended_ns
        taken = []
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
            taken += [
                Taken(at, max(at - first_ns, last_ns - at), tid, stack, has_qualified_names)
                for at, stack in zip(times, stacks, strict=True)
            ]
        self.hand_in(taken)
        self._threads.forget_before(last_ns)
        return True

    def _explained(self, said: bytes) -> XprobeError:
        if b"Permission" in said:
            return unreadable(self._process)
        hints = ["A newer py-spy may know this Python. cpu:sample needs none."]
        if self._is_blocking:
            hints.insert(0, "--blocking uses ptrace, so nothing else may be tracing the target.")
        return XprobeError(Code.COLLECTOR_FAILED, f"py-spy failed: {complaint(said)}.", hints)
