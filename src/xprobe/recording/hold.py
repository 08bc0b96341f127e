"""Holds a process, by ptrace, until probes are on the code that it is about to run.

No register or byte of it is changed. If xprobe dies, the kernel ends the hold.
"""

import ctypes
import os
import queue
import signal
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum

from xprobe.errors import XprobeError
from xprobe.target.linux import read_status, syscall
from xprobe.target.process import Process

_CONT, _DETACH, _SYSCALL = 7, 17, 24
_SET_OPTIONS, _GET_SIGINFO, _SEIZE, _LISTEN = 0x4200, 0x4202, 0x4206, 0x4208
_SYSCALL_STOPS, _BIRTH_STOPS, _EXEC_STOPS, _KILL_WITH_TRACER = 0x1, 0xE, 0x10, 0x100000
_EVENT_EXEC, _EVENT_STOP = 4, 128
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_SI_KERNEL = 0x80
# __WALL and __WNOTHREAD: every thread that this one traces, and none of xprobe's other children.
_OWN_TRACEES = 0x60000000
# xprobe may be stuck writing to a pipe, and the process must not be stuck with it.
_PATIENCE_S = 1.0
# While xprobe is at work, as on a large symbol table, it will come.
_PATIENCE_AT_WORK_S = 6.0


class Watch(IntEnum):
    """What a process is next held for, as its ptrace options."""

    NOTHING = 0
    IMAGES = _SYSCALL_STOPS | _EXEC_STOPS
    CHILDREN = IMAGES | _BIRTH_STOPS


class Hold:
    """ptrace answers to one thread, which must also pass each signal on without delay.

    When that thread ends, the kernel lets every process go without even stopping it.
    """

    def __init__(self, processes: Sequence[Process], is_command: bool = False) -> None:
        """Raises OSError if ptrace is refused for a command. Others are then just not held."""
        self._command = processes[0].pid if is_command else None
        self._main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._change = threading.Condition()
        self._held: int | None = None
        self._is_taken = self._is_neglected = False
        self._has_begun = not is_command
        self._watch: Watch | None = None
        self._watched: dict[int, Watch] = {}
        self._is_watching = True
        # A handler lets this signal interrupt the thread's wait.
        signal.signal(signal.SIGURG, lambda *_: None)
        seized: queue.SimpleQueue[OSError | None] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=self._trace, args=(processes, seized.put), daemon=True
        )
        self._thread.start()
        if refusal := seized.get():
            raise refusal

    def wait(self, seconds: float) -> None:
        with self._change:
            self._change.wait_for(lambda: self._held, seconds)

    def take(self) -> int | None:
        """The pid that is held, if one is. It then stays held until `resume`."""
        with self._change:
            self._is_taken, self._is_neglected = bool(self._held), False
            return self._held

    def resume(self, watch: Watch) -> None:
        with self._change:
            self._watch, self._held, self._is_taken = watch, None, False
            self._change.notify_all()

    def end(self) -> None:
        self._is_watching = False
        self.resume(Watch.NOTHING)
        while self._thread.is_alive():
            with suppress(OSError):
                syscall("tgkill", os.getpid(), self._thread.native_id or 0, signal.SIGURG)
            self._thread.join(0.01)

    def watches(self, pid: int) -> bool:
        return self._is_watching and pid in self._watched

    def is_about_to_hold(self, pid: int) -> bool:
        """Whether it is a new child that has yet to run."""
        with suppress(OSError):
            tracer = int(read_status(f"/proc/{pid}/status")["TracerPid"])
            return tracer == self._thread.native_id and pid not in self._watched
        return False

    def _trace(self, processes: Sequence[Process], tell: Callable[[OSError | None], None]) -> None:
        try:
            if self._command:
                # Until it is first resumed the command has not begun, and must not outlive xprobe.
                _ptrace(_SEIZE, self._command, Watch.IMAGES | _KILL_WITH_TRACER)
                self._watched[self._command] = Watch.IMAGES
            else:
                for process in processes:
                    self._seize(process)
        except OSError as refusal:
            tell(refusal)
            return
        tell(None)
        with suppress(ChildProcessError):  # nothing is left to trace
            while self._is_watching:
                with suppress(InterruptedError):
                    self._await_stop()
        self._is_watching = False

    def _seize(self, process: Process) -> None:
        """Any thread can fork. None is stopped by this."""
        tried: set[int] = set()
        while new := set(process.thread_ids()) - tried:
            tried |= new
            for tid in new:
                with suppress(OSError):
                    _ptrace(_SEIZE, tid, Watch.CHILDREN)
                    self._watched[process.pid] = Watch.CHILDREN

    def _await_stop(self) -> None:
        info = ctypes.create_string_buffer(128)
        # Not reaping keeps a signal for the process if xprobe dies.
        flags = os.WEXITED | os.WSTOPPED | os.WNOWAIT | _OWN_TRACEES
        syscall("waitid", os.P_ALL, 0, info, flags, 0)
        code, tid, status = struct.unpack_from("8xi4xi4xi", info)
        with suppress(OSError, XprobeError):  # it was killed
            if code == os.CLD_TRAPPED:
                self._serve(tid, status >> 8, status & 0xFF)
            elif tid == self._command:
                self._is_watching = False  # its status is for `Command` to take
            else:
                # Its parent hears of its end only once its tracer has.
                self._watched.pop(tid, None)
                syscall("waitid", os.P_PID, tid, info, os.WEXITED | os.WNOHANG | _OWN_TRACEES, 0)

    def _serve(self, tid: int, event: int, number: int) -> None:
        if event == _EVENT_EXEC:
            # Held at the end of execve, so that no probe sees half of that call.
            _ptrace(_SYSCALL, tid)
            return
        delivered = 0 if event or number == _SYSCALL_STOP else number
        is_born = event == _EVENT_STOP and tid not in self._watched and _is_main_thread(tid)
        is_loading = delivered == signal.SIGURG and tid in self._watched and _is_from_kernel(tid)
        if is_loading:
            # Urgent data on a socket looks the same, so a process that asked for that gets it.
            delivered *= Process(tid).catches(signal.SIGURG)
        if is_born or is_loading or number == _SYSCALL_STOP:
            if not (watch := self._hold(tid)):
                self._watched.pop(tid, None)
                _ptrace(_DETACH, tid, delivered)
                return
            self._watched[tid] = watch
            _ptrace(_SET_OPTIONS, tid, watch)
        if event == _EVENT_STOP and number != signal.SIGTRAP:
            _ptrace(_LISTEN, tid)  # job control
        else:
            _ptrace(_CONT, tid, delivered)

    def _hold(self, pid: int) -> Watch:
        with self._change:
            self._watch = None
            if self._is_watching and not self._is_neglected:
                self._held = pid
                self._change.notify_all()
                self._await_resume()
                self._change.wait_for(lambda: not self._is_taken)
                self._is_neglected, self._held = self._watch is None, None
            self._has_begun = True
            if not self._is_watching:
                return Watch.NOTHING
            return self._watched.get(pid, Watch.CHILDREN) if self._watch is None else self._watch

    def _await_resume(self) -> None:
        give_up_at = time.monotonic() + _PATIENCE_AT_WORK_S
        worked_s = time.clock_gettime(self._main_clock)
        patience_s = _PATIENCE_S if self._has_begun else None
        while not self._change.wait_for(lambda: not self._held, patience_s):
            before_s, worked_s = worked_s, time.clock_gettime(self._main_clock)
            if worked_s - before_s < _PATIENCE_S / 10 or time.monotonic() > give_up_at:
                return


def _is_main_thread(tid: int) -> bool:
    return int(read_status(f"/proc/{tid}/status")["Tgid"]) == tid


def _is_from_kernel(tid: int) -> bool:
    info = ctypes.create_string_buffer(128)
    syscall("ptrace", _GET_SIGINFO, tid, 0, info)
    return bool(struct.unpack_from("8xi", info)[0] == _SI_KERNEL)


def _ptrace(request: int, tid: int, data: int = 0) -> None:
    syscall("ptrace", request, tid, 0, data)
