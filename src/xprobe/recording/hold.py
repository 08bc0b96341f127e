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

from xprobe.target.linux import read_status, syscall

_CONT, _DETACH, _SYSCALL = 7, 17, 24
_SET_OPTIONS, _GET_SIGINFO, _SEIZE, _LISTEN = 0x4200, 0x4202, 0x4206, 0x4208
_SYSCALL_STOPS, _EXEC_STOPS, _KILL_WITH_TRACER = 0x1, 0x10, 0x100000
_EVENT_EXEC, _EVENT_STOP = 4, 128
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_SI_KERNEL = 0x80


class Hold:
    """ptrace answers to one thread, which must also pass each signal on without delay."""

    def __init__(self, pid: int) -> None:
        """Raises OSError if ptrace is refused."""
        self._pid = pid
        self.is_held = threading.Event()
        self.is_watching = True
        self._verdicts: queue.SimpleQueue[None] = queue.SimpleQueue()
        seized: queue.SimpleQueue[OSError | None] = queue.SimpleQueue()
        threading.Thread(target=self._trace, args=(seized,), daemon=True).start()
        if refusal := seized.get():
            raise refusal

    def resume(self, keep_watching: bool) -> None:
        """Lets the command run on, if it is held. Unwatched, it is detached at its next stop."""
        self.is_watching &= keep_watching
        if self.is_held.is_set() or not self.is_watching:
            self.is_held.clear()
            self._verdicts.put(None)

    def _trace(self, seized: "queue.SimpleQueue[OSError | None]") -> None:
        try:
            # Until it is first resumed the command has not begun, and must not outlive xprobe.
            self._ptrace(_SEIZE, _SYSCALL_STOPS | _EXEC_STOPS | _KILL_WITH_TRACER)
        except OSError as refusal:
            seized.put(refusal)
            return
        seized.put(None)
        with suppress(OSError):  # it was killed
            while self._serve_stop():
                pass
        self.is_watching = False

    def _serve_stop(self) -> bool:
        # Not reaping keeps the exit status for `wait`, and a signal for the command if xprobe dies.
        stop = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        if stop is None or stop.si_code != os.CLD_TRAPPED:
            return False
        event, number = stop.si_status >> 8, stop.si_status & 0xFF
        if event == _EVENT_EXEC:
            # Held at the end of execve, so that no probe sees half of that call.
            self._ptrace(_SYSCALL)
            return True
        if event == _EVENT_STOP and number != signal.SIGTRAP and self.is_watching:
            self._ptrace(_LISTEN)  # job control
            return True
        delivered = 0 if event or number == _SYSCALL_STOP else number
        if number == _SYSCALL_STOP:
            self._wait_for_verdict()
            self._ptrace(_SET_OPTIONS, _SYSCALL_STOPS | _EXEC_STOPS)
        elif delivered == signal.SIGURG and self._is_from_kernel():
            self._wait_for_verdict()
            # Urgent data on a socket looks the same, so a command that asked for that gets it.
            caught = int(read_status(f"/proc/{self._pid}/status")["SigCgt"], 16)
            delivered *= caught >> (signal.SIGURG - 1) & 1
        watching = self.is_watching
        self._ptrace(_CONT if watching else _DETACH, delivered)
        return watching

    def _wait_for_verdict(self) -> None:
        if self.is_watching:
            self.is_held.set()
            self._verdicts.get()

    def _is_from_kernel(self) -> bool:
        info = ctypes.create_string_buffer(128)
        syscall("ptrace", _GET_SIGINFO, self._pid, 0, info)
        return bool(struct.unpack_from("8xi", info)[0] == _SI_KERNEL)

    def _ptrace(self, request: int, data: int = 0) -> None:
        syscall("ptrace", request, self._pid, 0, data)
