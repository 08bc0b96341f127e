"""Describes a thread in the same terms for every instruction set, before and after it stops."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from xprobe.agent.injection.syscalls import Syscall, syscall_name
from xprobe.target.linux import read_status

# This is NT_PRSTATUS, by which ptrace names the set of general registers.
GENERAL_REGISTERS = 1


def round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple


@dataclass(frozen=True)
class ThreadSnapshot:
    """Holds what /proc shows of a thread, which can be read without stopping it."""

    tid: int
    status: dict[str, str]
    # The call and the stack pointer are known only if the thread is blocked in a system call.
    call: Syscall | None
    sp: int

    @classmethod
    def of(cls, pid: int, tid: int) -> "ThreadSnapshot":
        folder = f"/proc/{pid}/task/{tid}"
        status = read_status(f"{folder}/status")
        number, *rest = os.fsdecode(Path(folder, "syscall").read_bytes()).split()
        if len(rest) != 8:
            return cls(tid, status, None, 0)
        *arguments, sp, pc = (int(field, 16) for field in rest)
        return cls(tid, status, Syscall(syscall_name(int(number)), tuple(arguments), pc), sp)

    @property
    def state(self) -> str:
        """Returns the scheduler's state as a letter, such as R for running or S for sleeping."""
        return self.status["State"][0]

    def signals(self, field: str) -> int:
        """Returns a set of signals from the thread's status, such as `SigCgt`, as a bit mask."""
        return int(self.status[field], 16)


@dataclass(frozen=True)
class ResumeFrame:
    """Holds the signal frame from which rt_sigreturn resumes the borrowed thread."""

    address: int
    contents: bytes
    # These are the addresses of the frame's fields that the stub fills in or changes.
    signal_stack: int
    pc: int
    result: int


@dataclass(frozen=True)
class HandlerFrame:
    """Describes stack memory that looks like the frame of a signal handler.

    It may be left over from a handler that has returned. `pc` and `signal_mask` are those of the
    code that was interrupted.
    """

    address: int
    pc: int
    signal_mask: int


class ThreadState(ABC):
    """Reads and changes the registers of a stopped thread.

    The stop can make a system call fail with EINTR. The constructor arranges for such a call to be
    restarted, so that the thread is unharmed if xprobe lets it go without borrowing it.
    """

    pc: int
    sp: int
    thread_pointer: int
    call: Syscall | None

    @abstractmethod
    def return_address(self) -> int:
        """Returns the return address, provided that the current function has no stack frame."""

    @abstractmethod
    def frame(self, signal_mask: int) -> ResumeFrame:
        """Builds a frame that resumes the thread, to be written below its stack pointer.

        Resuming restarts an unfinished system call. Raises `NotAtSafePoint` if the thread has state
        that a frame cannot restore.
        """

    @abstractmethod
    def divert(self, pc: int, sp: int, argument: int) -> None:
        """Sends the thread to the function at `pc`, in a single write of its registers."""

    @abstractmethod
    def signal_frames(self, stack: bytes) -> Iterator[HandlerFrame]:
        """Yields the handlers' frames in `stack`, the memory from the stack pointer up."""
