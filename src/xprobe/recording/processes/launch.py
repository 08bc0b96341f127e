"""Starts a command so that it behaves as it would if the shell had started it."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.recording.processes.exec_stop import ExecStop, require_privilege_kept
from xprobe.recording.signals import StopSignals
from xprobe.target.linux import Capability
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process

# A signal that reached the whole process group ends most commands well within this.
_GRACE_S = 0.5


class Command:
    """Holds a new process before its first instruction, until `start` lets it run."""

    def __init__(
        self, argv: Sequence[str], environment: dict[bytes, bytes], stdout_to_stderr: bool
    ) -> None:
        self.has_started = False
        self.environment = environment
        require_privilege_kept(argv[0], environment)
        # The child waits at the gate until xprobe is tracing it.
        gate, open_gate = os.pipe()
        failure, report_failure = os.pipe()
        pid = os.fork()
        if pid == 0:
            os.close(open_gate)
            _exec_in_child(argv, environment, gate, report_failure, stdout_to_stderr)
        os.close(gate)
        os.close(report_failure)
        with open(open_gate, "wb", 0) as gate_file, open(failure, "rb", 0) as failure_file:
            self.process = Process(pid)
            try:
                self._stop = ExecStop(pid)
            except OSError:
                raise permission_denied(
                    "hold the command with ptrace (no debugger may be tracing it)",
                    [Capability.SYS_PTRACE],
                ) from None
            gate_file.write(b"!")
            if not self._stop.wait():
                reason = failure_file.read().decode()
                raise XprobeError(
                    Code.TARGET_NOT_FOUND if reason.startswith("No such") else Code.LAUNCH_FAILED,
                    f"Cannot run {argv[0]!r}: {reason or 'it was killed'}.",
                    ["Check the command's path and mode. Under sudo, PATH is root's."],
                )

    def start(self) -> None:
        self.has_started = True
        self._stop.detach()

    def exit_status(self) -> int | None:
        """Returns the exit status as a shell gives it, or None while the command runs."""
        if not self.process.has_exited():
            return None
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
        assert ended
        return ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)

    def death_warnings(self) -> list[Notice]:
        """Returns a warning if a signal has killed the command."""
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
        if not ended or ended.si_code not in (os.CLD_KILLED, os.CLD_DUMPED):
            return []
        number = ended.si_status
        message = f"The command was killed by signal {number} ({signal.strsignal(number)})."
        if number == signal.SIGTRAP:
            message += (
                " A program that copies its own code, as some do for huge pages, copies the "
                "probes' breakpoints too and dies of them. Turn that off, or probe another binary."
            )
        return [Notice(code=NoticeCode.COMMAND_KILLED, message=message)]

    def finish(self, signalled: signal.Signals | None, on_wait: Callable[[], None]) -> int:
        """Waits for the command, passing on the signals that were meant for it.

        If it runs on, `on_wait` is called once signals are being passed on.
        A command that was never started is killed, since it has not run a single instruction.
        """
        if not self.has_started:
            os.kill(self.process.pid, signal.SIGKILL)
        is_announced = not self.has_started
        while (status := self.exit_status()) is None:
            with StopSignals() as signals, suppress(KeyboardInterrupt):
                if not is_announced and not self.process.has_exited(0.1):
                    is_announced = True
                    on_wait()
                while not self.process.has_exited(_GRACE_S):
                    if signalled and not _came_from_terminal(signalled):
                        os.kill(self.process.pid, signalled)
                    signalled, signals.received = signals.received, None
        os.waitpid(self.process.pid, 0)
        return status


def _came_from_terminal(number: signal.Signals) -> bool:
    """Says whether a signal was Ctrl-C, which has reached the command too, as one of the group."""
    with suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def original_environment() -> dict[bytes, bytes]:
    """Returns the environment that xprobe received, without the LC_CTYPE that Python may add."""
    # The single-file xprobe is started with other variables, and has put the user's back.
    if getattr(sys, "frozen", False):
        return dict(os.environb)
    with suppress(OSError):
        lines = Path("/proc/self/environ").read_bytes().split(b"\0")
        entries = (line.partition(b"=") for line in lines)
        return {name: value for name, equals, value in entries if name and equals}
    return dict(os.environb)


def _exec_in_child(
    argv: Sequence[str], environment: dict[bytes, bytes], gate: int, failure: int, redirect: bool
) -> NoReturn:
    """Runs the command once the pipe `gate` gives a byte. On failure, writes why to `failure`."""
    try:
        # Python ignores these, and an ignored signal stays ignored across exec.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        if redirect:
            os.dup2(2, 1)
        if os.read(gate, 1):
            os.execvpe(argv[0], list(argv), environment)
    except (OSError, ValueError) as error:
        os.write(failure, str(getattr(error, "strerror", error)).encode())
    finally:
        os._exit(127)
