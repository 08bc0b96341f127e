"""The bpf(2) commands that bcc lacks, or has only with tracefs.

Each attachment is a descriptor, so the kernel removes it when xprobe ends, however it ends.
"""

import ctypes
import errno
import mmap
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from xprobe.collectors.ebpf.kernel import callbacks
from xprobe.collectors.ebpf.kernel.failures import attach_failure, load_failure
from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability, has_capability, perf_event_open, syscall
from xprobe.target.privileges import permission_denied

_MAP_LOOKUP, _MAP_UPDATE, _PROGRAM_LOAD, _RAW_TRACEPOINT_OPEN, _LINK_CREATE = 1, 2, 5, 17, 28
_MAP_DELETE, _BTF_LOAD = 3, 18
SLEEPABLE = 1 << 4
_ATTACH_PERF_EVENT, ATTACH_UPROBE_MULTI = 41, 48
PROGRAM_UPROBE, PROGRAM_TRACEPOINT, PROGRAM_RAW_TRACEPOINT = 2, 5, 17
PROGRAM_PERF_EVENT = 7
_PERF_SOFTWARE, _PERF_TRACEPOINT = 1, 2
_PERF_DUMMY, _PERF_DISABLED = 9, 1
# PERF_SAMPLE_TID and PERF_SAMPLE_READ. The kernel never swaps inherited events that have them.
_NEVER_SWAPPED = 0x12
# Their cookies in sched.c are their places here: every fault, the minor, and the major.
_FAULT_EVENTS = (2, 5, 6)
_UPROBE_PMU = Path("/sys/bus/event_source/devices/uprobe/type")
_RETURN_ZERO = struct.pack("<QQ", 0xB7, 0x95)
_NEEDED = (Capability.BPF, Capability.PERFMON)
# The most that old kernels take. They keep the start of a longer log, and new ones its end.
_LOG_BYTES = (1 << 24) - 1
_LOAD_ATTEMPTS = 5
_LOAD_LAYOUT = "IIQQIIQ4xIQQ4xIIIQI"


class ProgramType(NamedTuple):
    """How the kernel is to load a program: `prog_type`, `expected_attach_type` and `prog_flags`."""

    number: int
    attach_type: int = 0
    flags: int = 0


class Inheritance(IntEnum):
    """Which new tasks get a copy of a perf event, as its flags."""

    NONE = 0
    ALL = 1 << 1
    THREADS = ALL | 1 << 35


class Uprobe(NamedTuple):
    offset: int
    cookie: int
    semaphore_offset: int = 0


def _bpf(command: int, layout: str, *fields: int | bytes) -> int:
    """Bytes among `fields` are passed by address."""
    buffers = [ctypes.create_string_buffer(f) if isinstance(f, bytes) else f for f in fields]
    words = [each if isinstance(each, int) else ctypes.addressof(each) for each in buffers]
    attributes = struct.pack(layout, *words)
    return syscall("bpf", command, ctypes.create_string_buffer(attributes), len(attributes))


def load_program(name: str, program: callbacks.Linked, kind: ProgramType) -> int:
    """Loads a compiled program, and returns its descriptor.

    Unlike bcc's loader, this takes an attach type and flags whatever bcc's release.
    """
    with suppress(OSError):
        return _load(name, program, kind)
    # A log slows the verifier, so it is asked for only now.
    with mmap.mmap(-1, _LOG_BYTES, flags=mmap.MAP_PRIVATE) as log:
        address = ctypes.addressof(ctypes.c_char.from_buffer(log))
        try:
            return _load(name, program, kind, log_address=address)
        except OSError as error:
            text = log[: log.find(b"\0")].decode(errors="replace")
            raise load_failure(name, error, text) from None


def _load(name: str, program: callbacks.Linked, kind: ProgramType, log_address: int = 0) -> int:
    code = (len(program.instructions) // 8, program.instructions, b"GPL")
    log = (1, _LOG_BYTES, log_address) if log_address else (0, 0, 0)
    name_words = struct.unpack("QQ", name.encode()[:15].ljust(16, b"\0"))
    fields: list[int | bytes] = [
        kind.number,
        *code,
        *log,
        kind.flags,
        *name_words,
        kind.attach_type,
        *_function_info(program.callback_starts),
    ]
    # The verifier gives up with EAGAIN when a signal arrives.
    for _ in range(_LOAD_ATTEMPTS - 1):
        with suppress(BlockingIOError):
            return _bpf(_PROGRAM_LOAD, _LOAD_LAYOUT, *fields)
    return _bpf(_PROGRAM_LOAD, _LOAD_LAYOUT, *fields)


def _function_info(callback_starts: list[int]) -> list[int | bytes]:
    """`prog_btf_fd`, `func_info_rec_size`, `func_info` and `func_info_cnt`."""
    if not callback_starts:
        return [0, 0, 0, 0]
    records = [struct.pack("II", start, callbacks.FUNCTION_TYPE) for start in [0, *callback_starts]]
    return [_callback_btf(), len(records[0]), b"".join(records), len(records)]


@cache
def _callback_btf() -> int:
    return _bpf(_BTF_LOAD, "QQI", callbacks.BTF, 0, len(callbacks.BTF))


def _load_empty_program(attach_type: int, flags: int = 0) -> int:
    kind = ProgramType(PROGRAM_UPROBE, attach_type, flags)
    return _load("xprobe_check", callbacks.Linked(_RETURN_ZERO, []), kind)


@cache
def has_sleepable_uprobes() -> bool:
    """Whether a uprobe's program may wait, as it may from Linux 6.0."""
    with suppress(OSError):
        os.close(_load_empty_program(0, SLEEPABLE))
        return True
    return False


def require_bpf() -> None:
    try:
        os.close(_load_empty_program(0))
    except PermissionError:
        raise permission_denied("load eBPF programs", _NEEDED) from None
    except OSError as error:
        raise XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            f"This kernel does not run eBPF tracing programs ({error.strerror}).",
            ["Use Linux 5.15 or newer with CONFIG_BPF_EVENTS; gVisor and WSL 1 have none."],
        ) from None


@cache
def uses_uprobe_multi() -> bool:
    """Whether the kernel has uprobe_multi links that follow every thread of a process."""
    if os.environ.get("XPROBE_UPROBE_BACKEND") == "perf":
        return False

    def refusal(pid: int) -> int | None:
        try:
            os.close(_link_uprobe_multi(program, "/", pid, [Uprobe(0, 0)], returns=False))
        except OSError as error:
            return error.errno
        return None

    try:
        program = _load_empty_program(ATTACH_UPROBE_MULTI)
    except OSError:
        return False
    try:
        # At first these links followed one thread only. The fix for that (Linux 46ba0e49b642)
        # also began to refuse a negative pid before it looks at the path.
        return refusal(0) == errno.EBADF and refusal(2**32 - 1) == errno.EINVAL
    finally:
        os.close(program)


def attach_uprobes(
    program: int, file: int, pid: int, probes: Sequence[Uprobe], returns: bool
) -> list[int]:
    """Attaches all or none, in process `pid` alone."""
    path = f"/proc/self/fd/{file}"
    if uses_uprobe_multi():
        return [_link_uprobe_multi(program, path, pid, probes, returns)]
    links: list[int] = []
    try:
        for probe in probes:
            event = _open_perf_uprobe(path, pid, probe, returns)
            links.append(link_perf_event(program, event, probe.cookie))
    except BaseException:
        for link in links:
            os.close(link)
        raise
    return links


def _link_uprobe_multi(
    program: int, path: str, pid: int, probes: Sequence[Uprobe], returns: bool
) -> int:
    offsets, cookies, semaphores = (
        struct.pack(f"{len(probes)}Q", *column) for column in zip(*probes, strict=True)
    )
    fields = (path.encode(), offsets, semaphores, cookies, len(probes), returns, pid)
    return _bpf(_LINK_CREATE, "IIIIQQQQIII", program, 0, ATTACH_UPROBE_MULTI, 0, *fields)


def _open_perf_uprobe(path: str, pid: int, probe: Uprobe, returns: bool) -> int:
    if not _UPROBE_PMU.exists():
        raise XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            f"This kernel has no uprobes, or /sys is not mounted: {_UPROBE_PMU} is missing.",
            ["Use a kernel built with CONFIG_UPROBE_EVENTS."],
        )
    name = ctypes.create_string_buffer(path.encode())
    config = probe.semaphore_offset << 32 | returns
    try:
        kind = int(_UPROBE_PMU.read_text())
        return perf_event_open(
            kind, config, pid, config1=ctypes.addressof(name), config2=probe.offset
        )
    except PermissionError:
        raise permission_denied("attach perf-event uprobes", [Capability.SYS_ADMIN]) from None


def open_task_event(
    trace_event: int | None, tid: int, inheritance: Inheritance = Inheritance.NONE
) -> int:
    """Opens a perf event on one thread: on a trace event, or else one that never fires.

    It is disabled, which makes context switches cheaper. Its uprobes run their program even so.
    """
    flags = _PERF_DISABLED | inheritance
    if trace_event is None:
        return perf_event_open(_PERF_SOFTWARE, _PERF_DUMMY, tid, flags=flags)
    sample_type = _NEVER_SWAPPED if can_stop_event_swaps() else 0
    return perf_event_open(_PERF_TRACEPOINT, trace_event, tid, flags=flags, sample_type=sample_type)


@cache
def can_stop_event_swaps() -> bool:
    """Whether an inherited perf event can be kept on its own task, as it can from Linux 6.12."""
    if os.environ.get("XPROBE_UPROBE_BACKEND") == "perf":
        return False
    flags = _PERF_DISABLED | Inheritance.ALL
    try:
        event = perf_event_open(
            _PERF_SOFTWARE, _PERF_DUMMY, 0, flags=flags, sample_type=_NEVER_SWAPPED
        )
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    os.close(event)
    return True


def link_perf_event(program: int, event: int, cookie: int = 0) -> int:
    """Returns a link that owns the event."""
    try:
        return _bpf(_LINK_CREATE, "IIIIQ", program, event, _ATTACH_PERF_EVENT, 0, cookie)
    finally:
        os.close(event)


def attach_tracepoint(program: int, tracepoint_id: int, cookie: int) -> int:
    """The program runs for every task. The event only carries it, so it is put on xprobe."""
    try:
        event = perf_event_open(_PERF_TRACEPOINT, tracepoint_id, 0)
    except PermissionError:
        raise _perf_denied("attach to a tracepoint") from None
    return link_perf_event(program, event, cookie)


def attach_page_faults(program: int) -> list[int]:
    """On each CPU, since an event that followed threads would be inherited by children too."""
    links: list[int] = []
    try:
        for cpu, (cookie, config) in product(_cpus("online"), enumerate(_FAULT_EVENTS)):
            event = perf_event_open(_PERF_SOFTWARE, config, -1, cpu=cpu)
            links.append(link_perf_event(program, event, cookie))
    except OSError as error:
        for link in links:
            os.close(link)
        if isinstance(error, PermissionError):
            raise _perf_denied("watch page faults") from None
        message = f"This kernel cannot report page faults: {error.strerror}."
        raise XprobeError(Code.COLLECTOR_UNAVAILABLE, message, ["Leave them out."]) from None
    return links


def _perf_denied(action: str) -> XprobeError:
    """Debian's perf_event_paranoid=3 asks for more than upstream does."""
    needed = Capability.SYS_ADMIN if has_capability(Capability.PERFMON) else Capability.PERFMON
    return permission_denied(action, [needed])


def attach_raw_tracepoint(program: int, name: str) -> int:
    try:
        return _bpf(_RAW_TRACEPOINT_OPEN, "QI", name.encode(), program)
    except PermissionError:
        raise permission_denied(f"attach to the tracepoint {name}", _NEEDED) from None
    except OSError as error:
        raise attach_failure(name, error) from None


def read_map(map_fd: int, key: int, value: ctypes.Array[ctypes.Structure]) -> None:
    _bpf(_MAP_LOOKUP, "IQQ", map_fd, struct.pack("I", key), ctypes.addressof(value))


def write_map(
    map_fd: int, key: int, value: ctypes.Array[ctypes.Structure], is_new: bool = False
) -> None:
    _bpf(_MAP_UPDATE, "IQQQ", map_fd, struct.pack("I", key), ctypes.addressof(value), is_new)


def add_to_table(map_fd: int, key: int, value: int) -> None:
    """For a map from 64-bit keys to 32-bit values."""
    _bpf(_MAP_UPDATE, "IQQQ", map_fd, struct.pack("Q", key), struct.pack("I", value), 0)


def add_to_set(map_fd: int, key: int) -> None:
    """For a map whose 32-bit values mean nothing."""
    _bpf(_MAP_UPDATE, "IQQQ", map_fd, struct.pack("I", key), bytes(4), 0)


def delete_from_map(map_fd: int, key: int) -> bool:
    """Returns whether the key was there."""
    with suppress(FileNotFoundError):
        _bpf(_MAP_DELETE, "IQ", map_fd, struct.pack("I", key))
        return True
    return False


@cache
def possible_cpus() -> list[int]:
    return _cpus("possible")


def _cpus(which: str) -> list[int]:
    spans = Path("/sys/devices/system/cpu", which).read_text().strip().split(",")
    ends = [(span.partition("-")[0], span.rpartition("-")[2]) for span in spans]
    return [cpu for first, last in ends for cpu in range(int(first), int(last) + 1)]
