"""Runs one injection: waits for a safe point, borrows a thread, and hands the agent over."""

import fcntl
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from xprobe import progress
from xprobe.agent.detection import find_listener, in_use
from xprobe.agent.injection.arm64 import Arm64State
from xprobe.agent.injection.errors import LAUNCH_INSTEAD, NotAtSafePoint, injection_failed
from xprobe.agent.injection.runtime import Runtime
from xprobe.agent.injection.safe_points import SafePointFinder
from xprobe.agent.injection.seccomp import forbidden_calls, require_readable_filters
from xprobe.agent.injection.state import ThreadSnapshot, ThreadState
from xprobe.agent.injection.stub import Stub
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.agent.injection.transfer import LibraryTransfer
from xprobe.agent.injection.x86_64 import X86State
from xprobe.errors import XprobeError
from xprobe.events import Injection
from xprobe.target.linux import MACHINE, Capability, await_thread_exit, read_status, seccomp_filters
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process
from xprobe.text import listing

_TIMEOUT_S = 5.0
_BETWEEN_TRIES_S = 0.0005
_NOT_PERMITTED = "being traced, or exiting"
# These are the values of `Seccomp` in a thread's status.
_SECCOMP_STRICT, _SECCOMP_FILTER = "1", "2"


def require_ptrace(process: Process) -> None:
    """Raises if xprobe could not trace the process, without touching the process."""
    _open_memory(process).close()
    status = read_status(f"/proc/{process.pid}/status")
    if status["TracerPid"] != "0":
        raise injection_failed(
            process.pid,
            f"process {status['TracerPid']} is tracing it",
            "Detach that debugger or tracer first.",
        )
    if status["State"].startswith("T"):
        raise injection_failed(
            process.pid, "it is stopped", f"Let it run: kill -CONT {process.pid}"
        )
    require_readable_filters(process)


@progress.step("injecting the agent")
def inject(
    process: Process, timeout_s: float | None = None, filters: list[bytes] | None = None
) -> Injection | None:
    """Loads the agent, or wakes one that is loaded, so that it listens for xprobe.

    Returns None if another xprobe has just done so. The seccomp filters of the borrowed thread are
    put in `filters`, if they could be read.
    """
    timeout_s = timeout_s or _TIMEOUT_S
    with ExitStack() as cleanup:
        memory = cleanup.enter_context(closing(_open_memory(process)))
        try:
            # The lock keeps two xprobes from injecting at once.
            fcntl.flock(memory.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use(process.pid) from None
        if find_listener(process):
            return None
        require_ptrace(process)
        runtime = Runtime(process, time.monotonic() + timeout_s)
        transfer = LibraryTransfer(process, cleanup)
        borrower = _Borrower(process, runtime, memory, transfer, timeout_s)
        # ptrace cannot detach from a thread that never stops, but the kernel lets it go when its
        # tracer ends. So the tracer is a short-lived thread, whose end is awaited.
        with ThreadPoolExecutor(1) as tracer:
            tracer_tid = tracer.submit(threading.get_native_id).result()
            cleanup.callback(await_thread_exit, tracer_tid)
            injection = tracer.submit(borrower.run).result()
        if filters is not None:
            filters[:] = borrower.filters_read or ()
        return injection


def _open_memory(process: Process) -> Memory:
    try:
        return Memory(process.pid)
    except PermissionError:
        raise _no_ptrace(process) from None
    except OSError:
        process.require_alive()
        raise


def _no_ptrace(process: Process) -> XprobeError:
    what = f"load the agent into process {process.pid}"
    error = permission_denied(what, [Capability.SYS_PTRACE, Capability.DAC_OVERRIDE])
    error.hints.append(LAUNCH_INSTEAD)
    return error


class _Borrower:
    """Tries one thread after another until one is at a safe point, and borrows that one."""

    def __init__(
        self,
        process: Process,
        runtime: Runtime,
        memory: Memory,
        transfer: LibraryTransfer,
        timeout_s: float,
    ) -> None:
        self._process, self._memory, self._transfer = process, memory, transfer
        self._stub = Stub(process, runtime, memory)
        self._safe_points = SafePointFinder(process, runtime, memory, self._stub.place)
        # These are the seccomp filters of the thread that was stopped last, if they could be read.
        self.filters_read: tuple[bytes, ...] | None = None
        self._filters_passed: set[tuple[bytes, ...] | None] = {None}
        self._timeout_s = timeout_s
        self._deadline = time.monotonic() + timeout_s

    def run(self) -> Injection:
        process = self._process
        refusals: Counter[str] = Counter()
        while time.monotonic() < self._deadline:
            process.require_alive()
            if not self._memory.read(self._stub.place.start, 1):
                raise injection_failed(process.pid, "it has just run another program", "Try again.")
            try:
                self._check_filters()
                if snapshot := self._safe_points.choose(refusals):
                    self._transfer.deliver(self._memory, self._borrow(snapshot))
                    return Injection(method="ptrace", tid=snapshot.tid)
            except NotAtSafePoint as refusal:
                refusals[str(refusal)] += 1
            except (ProcessLookupError, FileNotFoundError, ChildProcessError):
                refusals["exiting"] += 1
            except PermissionError:
                if not refusals[_NOT_PERMITTED] and len(process.thread_ids()) == 1:
                    require_ptrace(process)
                refusals[_NOT_PERMITTED] += 1
            except TimeoutError:
                refusals["busy in the kernel"] += 1
            time.sleep(_BETWEEN_TRIES_S)
        if list(refusals) == [_NOT_PERMITTED]:
            raise _no_ptrace(process)
        doing = listing([reason for reason, _ in refusals.most_common()], 3)
        reason = f"no thread came to a safe point in {self._timeout_s:g} s; they were {doing}"
        raise injection_failed(
            process.pid, reason, "The process is unharmed. Try again.", LAUNCH_INSTEAD
        )

    def _borrow(self, snapshot: ThreadSnapshot) -> int:
        """Stops the thread and sends it to the stub. Returns where the stub reports its memfd."""
        with Tracee(snapshot.tid, self._deadline) as tracee:
            thread: ThreadState
            if MACHINE == "x86_64":
                thread = X86State(tracee, self._memory, snapshot)
            else:
                thread = Arm64State(tracee, self._memory, snapshot)
            mask = tracee.signal_mask()
            self._safe_points.require_safe(thread, snapshot, mask)
            if not thread.call:
                rseq = tracee.rseq_section_address()
                if rseq and self._memory.word(rseq):
                    raise NotAtSafePoint("in a restartable sequence")
            self._require_passed_filters(tracee, snapshot)
            return self._stub.send(tracee, thread, mask, self._transfer.name.encode())

    def _require_passed_filters(self, tracee: Tracee, snapshot: ThreadSnapshot) -> None:
        """Reads the thread's seccomp filters, and raises unless `_check_filters` passed them.

        So a thread with filters is let go at first, and can be borrowed at a later attempt.
        """
        mode = snapshot.status.get("Seccomp", "0")
        if mode == _SECCOMP_STRICT:
            raise NotAtSafePoint("under strict seccomp")
        self.filters_read = tracee.seccomp_filters() if mode == _SECCOMP_FILTER else None
        # The process may have installed a filter since `require_ptrace` looked.
        filters = int(snapshot.status.get("Seccomp_filters", 0))
        if not self.filters_read and filters > seccomp_filters("self"):
            raise NotAtSafePoint("under a seccomp filter that xprobe may not read")
        if self.filters_read not in self._filters_passed:
            raise NotAtSafePoint("under seccomp")

    def _check_filters(self) -> None:
        """Raises if the filters that were read last forbid a call that the agent needs.

        It takes a while, so it runs between attempts, while no thread is stopped.
        """
        if self.filters_read and (forbidden := forbidden_calls(self.filters_read)):
            reason = f"its seccomp filter forbids {listing(forbidden)}, which the agent needs"
            raise injection_failed(
                self._process.pid, reason, "uprobe: and syscall: selectors need no agent."
            )
        self._filters_passed.add(self.filters_read)
