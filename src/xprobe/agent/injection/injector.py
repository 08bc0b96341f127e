"""One injection: wait for a safe moment, borrow a thread, hand the agent over."""

import fcntl
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from xprobe.agent.injection.arm64 import Arm64State
from xprobe.agent.injection.calls import Sighting
from xprobe.agent.injection.failures import LAUNCH_INSTEAD, NotNow, failed
from xprobe.agent.injection.mailbox import Mailbox
from xprobe.agent.injection.moments import Moments
from xprobe.agent.injection.runtime import Runtime
from xprobe.agent.injection.seccomp import forbidden_calls, require_readable_filters
from xprobe.agent.injection.stub import Stub
from xprobe.agent.injection.tracee import Memory, Tracee
from xprobe.agent.injection.x86_64 import X86State
from xprobe.agent.presence import find_listener, in_use
from xprobe.errors import XprobeError
from xprobe.events import Injection
from xprobe.target.linux import MACHINE, Capability, await_thread_exit, read_status, seccomp_filters
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process
from xprobe.text import listing

_PATIENCE_S = 5.0
_BETWEEN_TRIES_S = 0.0005


def require_ptrace(process: Process) -> None:
    """Raises what `inject` would for want of rights, without touching the process."""
    _open_memory(process).close()
    status = read_status(f"/proc/{process.pid}/status")
    if status["TracerPid"] != "0":
        raise failed(
            process.pid,
            f"process {status['TracerPid']} is tracing it",
            "Detach that debugger or tracer first.",
        )
    if status["State"].startswith("T"):
        raise failed(process.pid, "it is stopped", f"Let it run: kill -CONT {process.pid}")
    require_readable_filters(process)


def inject(
    process: Process, patience_s: float | None = None, filters: list[bytes] | None = None
) -> Injection | None:
    """Loads the agent, or wakes it, so that it listens. None if another xprobe just has.

    The seccomp filters of the borrowed thread are put in `filters`, if they could be read.
    """
    patience_s = patience_s or _PATIENCE_S
    with ExitStack() as cleanup:
        memory = cleanup.enter_context(closing(_open_memory(process)))
        try:
            fcntl.flock(memory.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use(process.pid) from None
        if find_listener(process):
            return None
        require_ptrace(process)
        runtime = Runtime(process, time.monotonic() + patience_s)
        borrower = _Borrower(process, runtime, memory, Mailbox(process, cleanup), patience_s)
        # A thread that never stops cannot be detached from, but is let go when its tracer ends.
        with ThreadPoolExecutor(1) as tracer:
            cleanup.callback(await_thread_exit, tracer.submit(threading.get_native_id).result())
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
    def __init__(
        self,
        process: Process,
        runtime: Runtime,
        memory: Memory,
        mailbox: Mailbox,
        patience_s: float,
    ) -> None:
        self._process, self._memory, self._mailbox = process, memory, mailbox
        self._stub = Stub(process, runtime, memory)
        self._moments = Moments(process, runtime, memory, self._stub.place)
        self.filters_read: tuple[bytes, ...] | None = None
        self._filters_passed: set[tuple[bytes, ...] | None] = {None}
        self._patience_s = patience_s
        self._deadline = time.monotonic() + patience_s

    def run(self) -> Injection:
        process = self._process
        refusals: Counter[str] = Counter()
        while time.monotonic() < self._deadline:
            process.require_alive()
            if not self._memory.read(self._stub.place.start, 1):
                raise failed(process.pid, "it has just run another program", "Try again.")
            try:
                self._judge_filters()
                if sighting := self._moments.choose(refusals):
                    self._mailbox.deliver(self._memory, self._borrow(sighting))
                    return Injection(method="ptrace", tid=sighting.tid)
            except NotNow as refusal:
                refusals[str(refusal)] += 1
            except (ProcessLookupError, FileNotFoundError, ChildProcessError):
                refusals["exiting"] += 1
            except PermissionError:
                if not refusals["being traced, or exiting"] and len(process.thread_ids()) == 1:
                    require_ptrace(process)
                refusals["being traced, or exiting"] += 1
            except TimeoutError:
                refusals["busy in the kernel"] += 1
            time.sleep(_BETWEEN_TRIES_S)
        if list(refusals) == ["being traced, or exiting"]:
            raise _no_ptrace(process)
        doing = listing([reason for reason, _ in refusals.most_common()], 3)
        reason = f"no thread came to a safe point in {self._patience_s:g} s; they were {doing}"
        raise failed(process.pid, reason, "The process is unharmed. Try again.", LAUNCH_INSTEAD)

    def _borrow(self, sighting: Sighting) -> int:
        with Tracee(sighting.tid, self._deadline) as tracee:
            thread = (X86State if MACHINE == "x86_64" else Arm64State)(
                tracee, self._memory, sighting
            )
            mask = tracee.signal_mask()
            self._moments.require_safe(thread, sighting, mask)
            if (
                not thread.call
                and (rseq := tracee.rseq_section_address())
                and self._memory.word(rseq)
            ):
                raise NotNow("in a restartable sequence")
            if (mode := sighting.status.get("Seccomp", "0")) == "1":
                raise NotNow("under strict seccomp")
            self.filters_read = tracee.seccomp_filters() if mode == "2" else None
            # The filter may have come since `require_ptrace`.
            filters = int(sighting.status.get("Seccomp_filters", 0))
            if not self.filters_read and filters > seccomp_filters("self"):
                raise NotNow("under a seccomp filter that xprobe may not read")
            if self.filters_read not in self._filters_passed:
                raise NotNow("under seccomp")
            return self._stub.send(tracee, thread, mask, self._mailbox.name.encode())

    def _judge_filters(self) -> None:
        """Between stops, as it takes a while."""
        if self.filters_read and (forbidden := forbidden_calls(self.filters_read)):
            reason = f"its seccomp filter forbids {listing(forbidden)}, which the agent needs"
            raise failed(self._process.pid, reason, "uprobe: and syscall: selectors need no agent.")
        self._filters_passed.add(self.filters_read)
