"""Checks that a target's seccomp filters allow the agent's system calls.

A filter can kill the process for a call, so each filter is run here first, in an interpreter.
"""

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
# A filter may make these return an error, because glibc can do without them.
_MAY_FAIL = {"clone3", "rseq", "set_robust_list"}
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_ERRNO, _ALLOW, _LOG, _USER_NOTIFY = 0x00050000, 0x7FFF0000, 0x7FFC0000, 0x7FC00000
_ACTION_BITS = 0xFFFF0000

# These are opcodes of classic BPF, named as in <linux/filter.h>.
_LD_IMM, _LD_ABS, _LD_MEM, _LDX_IMM, _LDX_MEM = 0x00, 0x20, 0x60, 0x01, 0x61
_ST, _STX, _TAX, _TXA, _JA, _RET_K, _RET_A = 0x02, 0x03, 0x07, 0x87, 0x05, 0x06, 0x16
_CLASS_ALU, _CLASS_JMP, _SOURCE_X = 0x04, 0x05, 0x08

_ARITHMETIC = {0x00: operator.add, 0x10: operator.sub, 0x40: operator.or_, 0x50: operator.and_}
_ARITHMETIC |= {0x70: operator.rshift, 0xA0: operator.xor}
_COMPARISONS = {0x10: operator.eq, 0x20: operator.gt, 0x30: operator.ge, 0x40: operator.and_}


def require_readable_filters(process: Process) -> None:
    """Raises if the process has more filters than xprobe, and xprobe may not read them.

    If both have as many filters, those are taken to be the same ones, such as a container's.
    """
    if has_capability(Capability.SYS_ADMIN):
        return
    if most_seccomp_filters(process.pid, process.thread_ids()) > seccomp_filters("self"):
        what = f"check that the seccomp filter of process {process.pid} allows the agent"
        raise permission_denied(what, [Capability.SYS_PTRACE, Capability.SYS_ADMIN])


def filters_for_calling(process: Process, filters: tuple[bytes, ...] | None) -> int | None:
    """Returns how many seccomp filters a fork of the process may have and still call xprobe.

    `filters` are those that injection has read and passed, if any. The result is None if no fork
    may call.
    """
    if filters and forbidden_calls(filters, "connect"):
        return None
    allowed = len(filters) if filters else seccomp_filters("self")
    return allowed if most_seccomp_filters(process.pid, process.thread_ids()) <= allowed else None


@cache
def forbidden_calls(filters: Iterable[bytes], calls: str = _CALLS) -> list[str]:
    """Returns those of the space-separated `calls` that any of the filters would refuse."""
    forbidden, numbers = [], syscall_numbers()
    programs = [list(struct.iter_unpack("<HBBI", program)) for program in filters]
    for name in calls.split():
        if name not in numbers:
            continue
        # This is the kernel's struct seccomp_data.
        data = struct.pack(
            "<IIQQ40x", numbers[name], _ARCHITECTURES[MACHINE], 0, _FIRST_ARGUMENTS.get(name, 0)
        )
        harmless = {_ALLOW, _LOG, _USER_NOTIFY}
        if name in _MAY_FAIL:
            harmless.add(_ERRNO)
        actions = {_run(program, data) & _ACTION_BITS for program in programs}
        if actions - harmless:
            forbidden.append(name)
    return forbidden


def _run(program: list[tuple[int, ...]], data: bytes) -> int:
    """Runs a classic BPF program, and returns its result.

    It always ends, because jumps only go forwards. An unknown instruction gives 0, which is "kill".
    """
    a = x = at = 0
    scratch = [0] * 16
    while at < len(program):
        code, if_true, if_false, k = program[at]
        kind, operation = code & 0x07, code & 0xF0
        operand = x if code & _SOURCE_X else k
        at += 1
        if code == _LD_ABS:
            (a,) = struct.unpack_from("<I", data, k)
        elif code == _LD_IMM:
            a = k
        elif code == _LD_MEM:
            a = scratch[k]
        elif code == _TXA:
            a = x
        elif code == _LDX_IMM:
            x = k
        elif code == _LDX_MEM:
            x = scratch[k]
        elif code == _TAX:
            x = a
        elif code == _ST:
            scratch[k] = a
        elif code == _STX:
            scratch[k] = x
        elif kind == _CLASS_ALU and operation in _ARITHMETIC:
            a = _ARITHMETIC[operation](a, operand) & 0xFFFFFFFF
        elif code == _JA:
            at += k
        elif kind == _CLASS_JMP and operation in _COMPARISONS:
            at += if_true if _COMPARISONS[operation](a, operand) else if_false
        elif code == _RET_K:
            return k
        elif code == _RET_A:
            return a
        else:
            return 0
    return 0
