"""Wraps system calls that some builds of Python lack, and reads status files in /proc."""

import ctypes
import os
import platform
import stat
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from functools import cache
from importlib import import_module
from pathlib import Path

from xprobe.errors import Code, XprobeError

MACHINE = platform.machine()
_SYSCALL_TABLES = {"x86_64": "x86_64", "aarch64": "arm64"}
_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

AT_FDCWD = -100


class Capability(IntEnum):
    DAC_OVERRIDE = 1
    DAC_READ_SEARCH = 2
    SYS_PTRACE = 19
    SYS_ADMIN = 21
    PERFMON = 38
    BPF = 39
    CHECKPOINT_RESTORE = 40


@cache
def syscall_numbers(machine: str = MACHINE) -> dict[str, int]:
    """Returns the number of each system call on a machine, by name."""
    if machine not in _SYSCALL_TABLES:
        raise XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            f"xprobe records on x86-64 and arm64, and this host is {machine}.",
        )
    table = _SYSCALL_TABLES[machine]
    return dict(getattr(import_module(f"system_calls.tables.{table}"), f"syscalls_{table}"))


def syscall(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    """Makes a system call by name. Raises OSError if it fails."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = _libc.syscall(ctypes.c_long(syscall_numbers()[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def memfd_create(name: str) -> int:
    """Creates a file in memory that can be sealed, and that closes on exec."""
    close_on_exec, allow_sealing = 1, 2
    return syscall("memfd_create", name.encode(), close_on_exec | allow_sealing)


def perf_event_open(
    kind: int,
    config: int,
    pid: int,
    *,
    cpu: int = -1,
    flags: int = 0,
    sample_type: int = 0,
    config1: int = 0,
    config2: int = 0,
) -> int:
    """Opens a perf event on one task or one CPU, with a sample period and a wake-up count of 1."""
    size, period, wakeup, no_group, close_on_exec = 112, 1, 1, -1, 8
    fields = (kind, size, config, period, sample_type, 0, flags, wakeup, 0, config1, config2)
    attributes = ctypes.create_string_buffer(struct.pack("IIQQQQQIIQQ", *fields), size)
    return syscall("perf_event_open", attributes, pid, cpu, no_group, close_on_exec)


def open_inside(root: str, path: str) -> int:
    """Returns an O_PATH descriptor for `path`, taking `root` as `/` even for absolute symlinks."""
    resolve_in_root = 0x10
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, resolve_in_root)
    directory = os.open(root, os.O_PATH)
    try:
        return syscall("openat2", directory, os.fsencode(path), how, len(how))
    finally:
        os.close(directory)


def open_regular(path: str, root: str | None = None) -> int:
    """Opens a regular file for reading, inside `root` if that is given.

    A target chooses these paths, so anything that might be a device or a FIFO is never opened.
    """
    handle = os.open(path, os.O_PATH) if root is None else open_inside(root, path)
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise FileNotFoundError(f"{path} is not a regular file")
        return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)
    finally:
        os.close(handle)


def await_thread_exit(tid: int) -> None:
    """Waits until the kernel has removed a thread of this process that was already joined.

    Joining returns earlier, while the thread is still attached to the threads that it traces.
    """
    with suppress(ProcessLookupError):
        while True:
            syscall("tgkill", os.getpid(), tid, 0)
            time.sleep(1e-4)


def trim_heap() -> None:
    """Gives this process's free heap pages back to the kernel.

    Left alone, glibc keeps every page below the last block that is in use.
    """
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(ctypes.c_size_t(0))


def read_status(path: str) -> dict[str, str]:
    """Parses a /proc file of `Key: value` lines."""
    lines = Path(path).read_bytes().decode(errors="replace").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def seccomp_filters(task: int | str) -> int:
    """Counts the seccomp filters of a process or thread. Strict mode counts as one."""
    status = read_status(f"/proc/{task}/status")
    filters = int(status.get("Seccomp_filters", 0))
    return filters + 1 if status.get("Seccomp") == "1" else filters


def most_seccomp_filters(pid: int, tids: Iterable[int]) -> int:
    """Returns the highest count of seccomp filters among those threads that still exist."""
    most = 0
    for tid in tids:
        with suppress(OSError):
            most = max(most, seccomp_filters(f"{pid}/task/{tid}"))
    return most


def has_capability(capability: Capability) -> bool:
    return bool(int(read_status("/proc/self/status")["CapEff"], 16) >> capability & 1)


def monotonic_offset_ns(pid: int | str = "self") -> int:
    """Returns how far a time namespace puts a process's CLOCK_MONOTONIC ahead of the host's."""
    try:
        _, seconds, nanoseconds, *_ = Path(f"/proc/{pid}/timens_offsets").read_text().split()
    except (OSError, ValueError):
        return 0
    return int(seconds) * 10**9 + int(nanoseconds)
