"""Stops a launched command, by ptrace, between its exec and its first instruction.

This is all that xprobe traces a command for. Nothing of it is changed, and it is detached before
it runs.
"""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress

from xprobe.target.linux import Capability, has_capability, syscall
from xprobe.target.privileges import permission_denied
from xprobe.target.process.set_id import privileged_file

_CONT, _DETACH, _SYSCALL, _SEIZE, _LISTEN = 7, 17, 24, 0x4206, 0x4208
_MARK_SYSCALL_STOPS, _STOP_AT_EXEC, _KILL_WITH_TRACER = 0x1, 0x10, 0x100000
_EVENT_EXEC, _EVENT_STOP = 4, 128
_SYSCALL_STOP = signal.SIGTRAP | 0x80


class ExecStop:
    """Traces a child from before its exec. Only the thread that makes it may use it.

    Making one raises OSError if ptrace is refused.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        # Until it is detached the command has not begun, and must not outlive xprobe.
        self._ptrace(_SEIZE, _MARK_SYSCALL_STOPS | _STOP_AT_EXEC | _KILL_WITH_TRACER)

    def wait(self) -> bool:
        """Waits until the exec is done. Returns False if the process has ended, and is reaped."""
        while os.WIFSTOPPED(status := os.waitpid(self._pid, 0)[1]):
            event, number = status >> 16, os.WSTOPSIG(status)
            if number == _SYSCALL_STOP:
                return True
            if event == _EVENT_EXEC:
                # It goes on to the end of execve, so that no probe sees half of that call.
                self._resume(_SYSCALL)
            elif event == _EVENT_STOP:
                self._resume(_CONT if number == signal.SIGTRAP else _LISTEN)
            else:
                self._resume(_CONT, number)
        return False

    def detach(self) -> None:
        self._resume(_DETACH)

    def _resume(self, request: int, delivered: int = 0) -> None:
        with suppress(ProcessLookupError):  # it was killed
            self._ptrace(request, delivered)

    def _ptrace(self, request: int, data: int) -> None:
        syscall("ptrace", request, self._pid, 0, data)


def require_privilege_kept(command: str, environment: Mapping[bytes, bytes]) -> None:
    """Refuses a command that would lose its privilege by being traced at its exec."""
    if has_capability(Capability.SYS_PTRACE):
        return
    if path := privileged_file(command, environment):
        what = f"start {path} with the privilege that its set-id bit or file capability gives it"
        raise permission_denied(what, [Capability.SYS_PTRACE])
