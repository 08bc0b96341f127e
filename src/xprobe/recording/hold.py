"""Holds a launched command, by ptrace, until probes are on the code that it is about to run.

No register or byte of the command is changed. If xprobe dies, the kernel ends the hold.
"""

import ctypes
import os
import queue
import signal
import struct
import threading
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.linux import syscall
from xprobe.target.process import Process

_CONT, _DETACH, _SYSCALL = 7, 17, 24
_SET_OPTIONS, _GET_SIGINFO, _SEIZE, _LISTEN = 0x4200, 0x4202, 0x4206, 0x4208
_SYSCALL_STOPS, _EXEC_STOPS, _KILL_WITH_TRACER = 0x1, 0x10, 0x100000
_EVENT_EXEC, _EVENT_STOP = 4, 128
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_SI_KERNEL = 0x80
# xprobe may be stuck writing to a pipe, and the command must not be stuck with it.
_PATIENCE_S = 1.0


class Hold:
    """ptrace answers to one thread, which must also pass each signal on without delay.

    When that thread ends, the kernel lets the command go without even stopping it.
    """

    def __init__(self, process: Process) -> None:
        """Raises OSError if ptrace is refused."""
        self._process, self._pid = process, process.pid
        self._change = threading.Condition()
        self._is_held = self._is_taken = self._has_begun = False
        self.is_watching = True
        # A handler lets this signal interrupt the thread's wait.
        signal.signal(signal.SIGURG, lambda *_: None)
        seized: queue.SimpleQueue[OSError | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._trace, args=(seized,), daemon=True)
        self._thread.start()
        if refusal := seized.get():
            raise refusal

    def wait(self, seconds: float) -> None:
        with self._change:
            self._change.wait_for(lambda: self._is_held, seconds)

    def take(self) -> bool:
        """Whether the command is held. If so, it stays held until `resume`."""
        with self._change:
            self._is_taken = self._is_held
            return self._is_taken

    def resume(self, keep_watching: bool) -> None:
        with self._change:
            self.is_watching &= keep_watching
            self._is_held = self._is_taken = False
            self._change.notify_all()
        while not self.is_watching and self._thread.is_alive():
            with suppress(OSError):
                syscall("tgkill", os.getpid(), self._thread.native_id or 0, signal.SIGURG)
            self._thread.join(0.01)

    def _trace(self, seized: "queue.SimpleQueue[OSError | None]") -> None:
        try:
            # Until it is first resumed the command has not begun, and must not outlive xprobe.
            self._ptrace(_SEIZE, _SYSCALL_STOPS | _EXEC_STOPS | _KILL_WITH_TRACER)
        except OSError as refusal:
            seized.put(refusal)
            return
        seized.put(None)
        with suppress(OSError, XprobeError):  # it was killed
            while self.is_watching and (status := self._next_stop()) is not None:
                if status:
                    self._serve(status >> 8, status & 0xFF)
        self.is_watching = False

    def _next_stop(self) -> int | None:
        """The stop's status; 0 if the wait was interrupted; None if the command has ended."""
        info = ctypes.create_string_buffer(128)
        try:
            # Not reaping keeps the exit status, and keeps a signal for the command if xprobe dies.
            syscall("waitid", os.P_PID, self._pid, info, os.WEXITED | os.WSTOPPED | os.WNOWAIT, 0)
        except InterruptedError:
            return 0
        code, status = struct.unpack_from("8xi12xi", info)
        return int(status) if code == os.CLD_TRAPPED else None

    def _serve(self, event: int, number: int) -> None:
        if event == _EVENT_EXEC:
            # Held at the end of execve, so that no probe sees half of that call.
            self._ptrace(_SYSCALL)
            return
        if event == _EVENT_STOP and number != signal.SIGTRAP:
            self._ptrace(_LISTEN)  # job control
            return
        delivered = 0 if event or number == _SYSCALL_STOP else number
        if number == _SYSCALL_STOP:
            self._hold()
            self._ptrace(_SET_OPTIONS, _SYSCALL_STOPS | _EXEC_STOPS)
        elif delivered == signal.SIGURG and self._is_from_kernel():
            self._hold()
            # Urgent data on a socket looks the same, so a command that asked for that gets it.
            delivered *= self._process.catches(signal.SIGURG)
        self._ptrace(_CONT if self.is_watching else _DETACH, delivered)

    def _hold(self) -> None:
        with self._change:
            self._is_held = self.is_watching
            self._change.notify_all()
            self._change.wait_for(
                lambda: not self._is_held, _PATIENCE_S if self._has_begun else None
            )
            self._change.wait_for(lambda: not self._is_taken)
            self._is_held, self._has_begun = False, True

    def _is_from_kernel(self) -> bool:
        info = ctypes.create_string_buffer(128)
        syscall("ptrace", _GET_SIGINFO, self._pid, 0, info)
        return bool(struct.unpack_from("8xi", info)[0] == _SI_KERNEL)

    def _ptrace(self, request: int, data: int = 0) -> None:
        syscall("ptrace", request, self._pid, 0, data)
