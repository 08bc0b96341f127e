"""Classifies the system calls that a thread may be in, by what stopping it there would do."""

from dataclasses import dataclass
from functools import cache

from xprobe.agent.layout import XP
from xprobe.target.linux import syscall_numbers

# Any stop makes these fail with EINTR. When xprobe restarts one, its timeout starts anew.
_FAIL_WHEN_STOPPED = {
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "rt_sigtimedwait",
    "semop",
    "semtimedop",
}
_FAIL_WHEN_STOPPED |= {"io_getevents", "io_uring_enter"}
# A signal handler interrupts these even if it was installed with SA_RESTART.
_INTERRUPTED_BY_ANY_HANDLER = {
    "nanosleep",
    "clock_nanosleep",
    "restart_syscall",
    "pause",
    "rt_sigsuspend",
}
_INTERRUPTED_BY_ANY_HANDLER |= {
    "poll",
    "ppoll",
    "select",
    "pselect6",
    "msgrcv",
    *_FAIL_WHEN_STOPPED,
}
# On a socket that has a timeout, a stop makes these fail with EINTR too.
_RECEIVES = {"read", "readv", "recvfrom", "recvmsg", "accept", "accept4"}
_WAITS = {
    "futex",
    "wait4",
    "waitid",
    "flock",
    "mq_timedreceive",
    *_RECEIVES,
    *_INTERRUPTED_BY_ANY_HANDLER,
}
# These calls are not waits, but they are never made under the lock of an allocator or of glibc's
# thread list.
_OTHER_UNLOCKED = {"write", "writev", "sendto", "sendmsg", "pread64", "pwrite64"}
_OTHER_UNLOCKED |= {"getpid", "getppid", "fsync", "fdatasync", "ioctl", "lseek"}

_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_PRIVATE, _FUTEX_COMMAND = 0, 9, 128, 127
_MSG_WAITALL = 0x100
_TIMER_ABSTIME = 1


@cache
def syscall_name(number: int) -> str:
    for name, known_number in syscall_numbers().items():
        if known_number == number:
            return name
    return f"syscall {number}"


@dataclass(frozen=True)
class Syscall:
    """Describes the system call that a thread is in, or has just returned from."""

    name: str
    arguments: tuple[int, ...]
    # This is the address of the instruction after the call.
    pc_after: int
    # This is False if the call has already returned its result.
    is_unfinished: bool = True

    @property
    def is_wait(self) -> bool:
        """Says whether the call can be interrupted and restarted without losing any data."""
        flags = {"recvfrom": self.arguments[3], "recvmsg": self.arguments[2]}.get(self.name, 0)
        return self.name in _WAITS and not flags & _MSG_WAITALL

    @property
    def always_fails_when_stopped(self) -> bool:
        return self.name in _FAIL_WHEN_STOPPED

    @property
    def may_fail_when_stopped(self) -> bool:
        return self.always_fails_when_stopped or self.name in _RECEIVES

    def may_hold_lock(self, is_in_glibc: bool, has_own_allocator: bool) -> bool:
        """Says whether the caller may hold the lock of an allocator or of glibc's thread list."""
        if self.name == "futex":
            command, value = self.arguments[1] & _FUTEX_COMMAND, self.arguments[2] & 0xFFFFFFFF
            # A contended glibc lock waits on the value 2, and setuid on a count of threads.
            is_lock = is_in_glibc and self.arguments[1] & _FUTEX_PRIVATE and 0 < value < 1 << 16
            is_long_wait = command == _FUTEX_WAIT_BITSET or (command == _FUTEX_WAIT and not is_lock)
            return not (self.is_unfinished and is_long_wait)
        if self.name == "sched_yield":
            return has_own_allocator
        if self.name == "read" and not self.is_unfinished:
            return self.arguments[2] == 1  # malloc reads one byte of the overcommit setting.
        return self.name not in _WAITS | _OTHER_UNLOCKED

    @property
    def interruption(self) -> int:
        """Returns what a signal would do to the call, as an `xp_interruption` of stub.h."""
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
            return int(XP.INTERRUPTED_OR_CONTINUED)
        ignores_sa_restart = is_timed_futex or name in _INTERRUPTED_BY_ANY_HANDLER
        if ignores_sa_restart:
            return int(XP.INTERRUPTED_BY_HANDLER)
        return int(XP.INTERRUPTED_UNLESS_RESTARTED)
