"""Tries a target's seccomp filters on the agent's calls, since one could kill it."""

import operator
import socket
import struct
from collections.abc import Iterable
from functools import cache

from xprobe.target.linux import (
    MACHINE,
    Capability,
    has_capability,
    most_seccomp_filters,
    seccomp_filters,
    syscall_numbers,
)
from xprobe.target.privileges import permission_denied
from xprobe.target.process.process import Process

_CALLS = (
    "accept4 bind brk clock_nanosleep clone clone3 close exit fcntl fstat futex geteuid getpid "
    "getrandom getsockopt gettid getuid listen lseek madvise memfd_create mmap mprotect munmap "
    "newfstatat openat poll ppoll prctl pread64 pwrite64 read readlink readlinkat recvmsg "
    "restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn sendto "
    "set_robust_list sigaltstack socket"
)
_THREAD_FLAGS, _SET_NAME = 0x3D0F00, 15
_FIRST_ARGUMENTS = {"clone": _THREAD_FLAGS, "prctl": _SET_NAME, "socket": int(socket.AF_UNIX)}
# glibc does without these.
_MAY_FAIL = {"clone3", "rseq", "set_robust_list"}
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_ERRNO, _PASSING = 0x00050000, (0x7FFF0000, 0x7FFC0000, 0x7FC00000)

_ARITHMETIC = {0x00: operator.add, 0x10: operator.sub, 0x40: operator.or_, 0x50: operator.and_}
_ARITHMETIC |= {0x70: operator.rshift, 0xA0: operator.xor}
_COMPARISONS = {0x10: operator.eq, 0x20: operator.gt, 0x30: operator.ge, 0x40: operator.and_}


def require_readable_filters(process: Process) -> None:
    """Raises if the process has a filter that xprobe has not, and xprobe may not read it.

    As many filters as xprobe has are taken for the same ones, such as a container's.
    """
    if has_capability(Capability.SYS_ADMIN):
        return
    if most_seccomp_filters(process.pid, process.thread_ids()) > seccomp_filters("self"):
        what = f"check that the seccomp filter of process {process.pid} allows the agent"
        raise permission_denied(what, [Capability.SYS_PTRACE, Capability.SYS_ADMIN])


def filters_for_calling(process: Process, filters: tuple[bytes, ...] | None) -> int | None:
    """How many seccomp filters a fork of the process may have and safely call xprobe.

    `filters` are those that injection has read and passed, if any. None if no fork may call.
    """
    if filters and forbidden_calls(filters, "connect"):
        return None
    allowed = len(filters) if filters else seccomp_filters("self")
    return allowed if most_seccomp_filters(process.pid, process.thread_ids()) <= allowed else None


@cache
def forbidden_calls(filters: Iterable[bytes], calls: str = _CALLS) -> list[str]:
    forbidden, numbers = [], syscall_numbers()
    programs = [list(struct.iter_unpack("<HBBI", each)) for each in filters]
    for name in (each for each in calls.split() if each in numbers):
        data = struct.pack(
            "<IIQQ40x", numbers[name], _ARCHITECTURES[MACHINE], 0, _FIRST_ARGUMENTS.get(name, 0)
        )
        actions = {_run(program, data) & 0xFFFF0000 for program in programs}
        if actions - {*_PASSING, *[_ERRNO] * (name in _MAY_FAIL)}:
            forbidden.append(name)
    return forbidden


def _run(program: list[tuple[int, ...]], data: bytes) -> int:
    """Classic BPF, which only jumps forwards. An unknown instruction gives "kill"."""
    a = x = at = 0
    scratch = [0] * 16
    while at < len(program):
        code, if_true, if_false, k = program[at]
        kind, operation, operand = code & 0x07, code & 0xF0, x if code & 0x08 else k
        at += 1
        if code == 0x20:
            (a,) = struct.unpack_from("<I", data, k)
        elif code in (0x00, 0x60, 0x87):
            a = x if code == 0x87 else scratch[k] if code == 0x60 else k
        elif code in (0x01, 0x61, 0x07):
            x = a if code == 0x07 else scratch[k] if code == 0x61 else k
        elif code in (0x02, 0x03):
            scratch[k] = a if code == 0x02 else x
        elif kind == 0x04 and operation in _ARITHMETIC:
            a = _ARITHMETIC[operation](a, operand) & 0xFFFFFFFF
        elif code == 0x05:
            at += k
        elif kind == 0x05 and operation in _COMPARISONS:
            at += if_true if _COMPARISONS[operation](a, operand) else if_false
        else:
            return {0x06: k, 0x16: a}.get(code, 0)
    return 0
