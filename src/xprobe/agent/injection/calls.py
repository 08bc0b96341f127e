"""System calls that a thread may be found in, and what stopping it does to them."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from xprobe.agent.layout import XP
from xprobe.target.linux import read_status, syscall_numbers

# Any stop makes these fail with EINTR. Made again, they start their timeout anew.
_FRAGILE = {"epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "semop", "semtimedop"}
_FRAGILE |= {"io_getevents", "io_uring_enter"}
# A signal's handler ends these even under SA_RESTART.
_CUT_BY_ANY_HANDLER = {"nanosleep", "clock_nanosleep", "restart_syscall", "pause", "rt_sigsuspend"}
_CUT_BY_ANY_HANDLER |= {"poll", "ppoll", "select", "pselect6", "msgrcv", *_FRAGILE}
# With a timeout on the socket, these are fragile too.
_RECEIVES = {"read", "readv", "recvfrom", "recvmsg", "accept", "accept4"}
_WAITS = {"futex", "wait4", "waitid", "flock", "mq_timedreceive", *_RECEIVES, *_CUT_BY_ANY_HANDLER}
_OTHER_UNLOCKED = {
    "write",
    "writev",
    "sendto",
    "sendmsg",
    "pread64",
    "pwrite64",
    "getpid",
    "getppid",
}
_OTHER_UNLOCKED |= {"fsync", "fdatasync", "ioctl", "lseek"}

_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_PRIVATE, _FUTEX_COMMAND = 0, 9, 128, 127
_MSG_WAITALL = 0x100
_TIMER_ABSTIME = 1


@cache
def call_name(number: int) -> str:
    return next(
        (name for name, each in syscall_numbers().items() if each == number), f"syscall {number}"
    )


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[int, ...]
    pc_after: int
    # Otherwise it has returned.
    is_unfinished: bool = True

    @property
    def is_wait(self) -> bool:
        """Whether it can be interrupted and made again, with nothing lost: no bytes half moved."""
        flags = {"recvfrom": self.arguments[3], "recvmsg": self.arguments[2]}.get(self.name, 0)
        return self.name in _WAITS and not flags & _MSG_WAITALL

    @property
    def is_fragile(self) -> bool:
        return self.name in _FRAGILE

    @property
    def may_fail_when_stopped(self) -> bool:
        return self.is_fragile or self.name in _RECEIVES

    def may_hold_lock(self, is_in_glibc: bool, has_own_allocator: bool) -> bool:
        """Whether an allocator, or glibc's thread list, may be what is making this call."""
        if self.name == "futex":
            command, value = self.arguments[1] & _FUTEX_COMMAND, self.arguments[2] & 0xFFFFFFFF
            # A contended lock waits on 2, and setuid on a count of threads.
            is_lock = is_in_glibc and self.arguments[1] & _FUTEX_PRIVATE and 0 < value < 1 << 16
            is_long_wait = command == _FUTEX_WAIT_BITSET or (command == _FUTEX_WAIT and not is_lock)
            return not (self.is_unfinished and is_long_wait)
        if self.name == "sched_yield":
            return has_own_allocator
        if self.name == "read" and not self.is_unfinished:
            return self.arguments[2] == 1  # as malloc reads the overcommit setting
        return self.name not in _WAITS | _OTHER_UNLOCKED

    @property
    def interruption(self) -> int:
        """Its `xp_interruption`."""
        name, arguments = self.name, self.arguments
        is_timed_futex = name == "futex" and arguments[3] != 0
        if not self.is_unfinished:
            return int(XP.NOT_IN_CALL)
        if (
            name in ("nanosleep", "restart_syscall")
            or (name == "clock_nanosleep" and not arguments[1] & _TIMER_ABSTIME)
            or (name == "poll" and 0 < arguments[2] & 0xFFFFFFFF < 1 << 31)
            or (is_timed_futex and arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT)
        ):
            return int(XP.CUT_OR_CONTINUED)
        is_always_cut = is_timed_futex or name in _CUT_BY_ANY_HANDLER
        return int(XP.CUT_BY_HANDLER if is_always_cut else XP.CUT_UNLESS_RESTARTED)


@dataclass(frozen=True)
class Sighting:
    """A thread as /proc shows it, without stopping it."""

    tid: int
    status: dict[str, str]
    call: Call | None  # if it is blocked in one
    sp: int

    @classmethod
    def of(cls, pid: int, tid: int) -> "Sighting":
        folder = f"/proc/{pid}/task/{tid}"
        status = read_status(f"{folder}/status")
        number, *rest = os.fsdecode(Path(folder, "syscall").read_bytes()).split()
        if len(rest) != 8:
            return cls(tid, status, None, 0)
        *arguments, sp, pc = (int(each, 16) for each in rest)
        return cls(tid, status, Call(call_name(int(number)), tuple(arguments), pc), sp)

    @property
    def state(self) -> str:
        return self.status["State"][0]

    def signals(self, field: str) -> int:
        return int(self.status[field], 16)
