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
from dataclasses import dataclass, field
from enum import IntEnum

from xprobe.errors import XprobeError
from xprobe.target.linux import await_thread_exit, read_status, syscall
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
# While a process is held, how long the stop of any other may go unseen.
_POLL_S = 0.001


class Watch(IntEnum):
    """What a process is next held for, as its ptrace options."""

    NOTHING = 0
    IMAGES = _SYSCALL_STOPS | _EXEC_STOPS
    CHILDREN = IMAGES | _BIRTH_STOPS


@dataclass
class _Stop:
    """Of a process that is held."""

    pid: int
    delivered: int
    is_job_control: bool
    since: float = field(default_factory=time.monotonic)
    answer: Watch | None = None


class Hold:
    """ptrace answers to one thread, which must also pass each signal on without delay.

    When that thread ends, the kernel lets every process go without even stopping it.
    """

    def __init__(self, processes: Sequence[Process], is_command: bool = False) -> None:
        """Raises OSError if ptrace is refused for a command. Others are then just not held."""
        self._command = processes[0].pid if is_command else None
        self._main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._change = threading.Condition()
        self._held: dict[int, _Stop] = {}
        self._taken: _Stop | None = None
        self._is_neglected = False
        self._has_begun = not is_command
        # When xprobe's main thread was last looked at, and the CPU time that it had used by then.
        self._looked_at = self._worked_s = 0.0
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
            self._change.wait_for(self.waiting, seconds)

    def waiting(self) -> list[int]:
        """The pids that are held, and have yet to be resumed."""
        with self._change:
            return [pid for pid, stop in self._held.items() if stop.answer is None]

    def take(self) -> int | None:
        """The pid that has been held longest, if one is. It then stays held until `resume`."""
        with self._change:
            self._taken = next((self._held[pid] for pid in self.waiting()), None)
            self._is_neglected = False
            return self._taken.pid if self._taken else None

    def waited_ns(self) -> int:
        """For how long the one that was taken has been held."""
        return int((time.monotonic() - self._taken.since) * 1e9) if self._taken else 0

    def resume(self, watch: Watch) -> None:
        with self._change:
            if self._taken:
                self._taken.answer = watch
            self._taken, self._has_begun, self._is_neglected = None, True, False
            self._change.notify_all()

    def end(self) -> None:
        # One that ended long ago may have left its id to another.
        tid = self._thread.native_id if self._thread.is_alive() else None
        with self._change:
            self._is_watching = False
            self._change.notify_all()
        if tid:
            while self._thread.is_alive():
                with suppress(OSError):
                    syscall("tgkill", os.getpid(), tid, signal.SIGURG)
                self._thread.join(0.01)
            await_thread_exit(tid)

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
                self._let_go()
        self._is_watching = False
        self._let_go()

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
        syscall("waitid", os.P_ALL, 0, info, flags | os.WNOHANG * bool(self._held), 0)
        code, tid, status = struct.unpack_from("8xi4xi4xi", info)
        with self._change:
            if not tid:
                # A command that has yet to begin is all that there is.
                self._change.wait_for(self._has_answer, _POLL_S if self._has_begun else _PATIENCE_S)
                return
            self._held.pop(tid, None)  # killed while it was held
        with suppress(OSError, XprobeError):  # it was killed
            if code == os.CLD_TRAPPED:
                self._serve(tid, status >> 8, status & 0xFF)
            elif tid == self._command:
                self._is_watching = False  # its status is for `Command` to take
            else:
                # Its parent hears of its end only once its tracer has.
                self._watched.pop(tid, None)
                syscall("waitid", os.P_PID, tid, info, os.WEXITED | os.WNOHANG | _OWN_TRACEES, 0)

    def _has_answer(self) -> bool:
        return not self._is_watching or len(self.waiting()) < len(self._held)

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
        is_job_control = event == _EVENT_STOP and number != signal.SIGTRAP
        if is_born or is_loading or number == _SYSCALL_STOP:
            self._hold(_Stop(tid, delivered, is_job_control))
        else:
            _ptrace(_LISTEN if is_job_control else _CONT, tid, delivered)

    def _hold(self, stop: _Stop) -> None:
        # Or every wait would report this stop again, and none of another thread's.
        syscall("waitid", os.P_PID, stop.pid, 0, os.WSTOPPED | os.WNOHANG | _OWN_TRACEES, 0)
        with self._change:
            if not self._held:
                self._looked_at, self._worked_s = stop.since, time.clock_gettime(self._main_clock)
            self._held[stop.pid] = stop
            self._change.notify_all()

    def _let_go(self) -> None:
        """Of those that were resumed, or have waited in vain."""
        with self._change:
            self._is_neglected |= self._has_begun and self._is_out_of_patience()
            for pid, stop in list(self._held.items()):
                if not self._is_watching:
                    stop.answer = Watch.NOTHING
                elif self._is_neglected and stop.answer is None and stop is not self._taken:
                    stop.answer = self._watched.get(pid, Watch.CHILDREN)
                if stop.answer is not None:
                    del self._held[pid]
                    with suppress(OSError):  # it was killed
                        self._continue(stop, stop.answer)

    def _is_out_of_patience(self) -> bool:
        now, waiting = time.monotonic(), self.waiting()
        if not waiting or now < self._looked_at + _PATIENCE_S:
            return False
        before_s = self._worked_s
        self._looked_at, self._worked_s = now, time.clock_gettime(self._main_clock)
        waited_s = now - min(self._held[pid].since for pid in waiting)
        is_idle = self._worked_s - before_s < _PATIENCE_S / 10
        return waited_s >= (_PATIENCE_S if is_idle else _PATIENCE_AT_WORK_S)

    def _continue(self, stop: _Stop, watch: Watch) -> None:
        if not watch:
            self._watched.pop(stop.pid, None)
            _ptrace(_DETACH, stop.pid, stop.delivered)
            return
        self._watched[stop.pid] = watch
        _ptrace(_SET_OPTIONS, stop.pid, watch)
        _ptrace(_LISTEN if stop.is_job_control else _CONT, stop.pid, stop.delivered)


def _is_main_thread(tid: int) -> bool:
    return int(read_status(f"/proc/{tid}/status")["Tgid"]) == tid


def _is_from_kernel(tid: int) -> bool:
    info = ctypes.create_string_buffer(128)
    syscall("ptrace", _GET_SIGINFO, tid, 0, info)
    return bool(struct.unpack_from("8xi", info)[0] == _SI_KERNEL)


def _ptrace(request: int, tid: int, data: int = 0) -> None:
    syscall("ptrace", request, tid, 0, data)
