"""Loads and attaches eBPF programs, by calling bpf(2) and perf_event_open(2) directly.

Neither bcc 0.18 nor its libbpf 0.3 can pass an attach cookie or make a uprobe_multi link, and bcc's
clean-up needs tracefs. Each attachment here is a descriptor, so the kernel removes it when xprobe
ends, however it ends.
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
from typing import Any, NamedTuple

from xprobe.collectors.bpf import callbacks
from xprobe.collectors.bpf.failures import attach_failure, load_failure
from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability, has_capability, perf_event_open, syscall
from xprobe.target.privileges import permission_denied

_PROGRAM_LOAD, _RAW_TRACEPOINT_OPEN, _BTF_LOAD, _LINK_CREATE = 5, 17, 18, 28
_PROGRAM_RUN, _MAP_LOOKUP_BATCH = 10, 24
SLEEPABLE = 1 << 4
_ATTACH_PERF_EVENT, ATTACH_UPROBE_MULTI = 41, 48
PROGRAM_UPROBE, PROGRAM_TRACEPOINT, PROGRAM_RAW_TRACEPOINT = 2, 5, 17
PROGRAM_PERF_EVENT = 7
_PERF_SOFTWARE, _PERF_TRACEPOINT = 1, 2
_PERF_DUMMY, _PERF_DISABLED = 9, 1
# These are PERF_SAMPLE_TID and PERF_SAMPLE_READ. The kernel never swaps inherited events that have
# them.
_NEVER_SWAPPED = 0x12
# The software events for any fault, a minor one and a major one. sched.c gets the index here as its
# cookie.
_FAULT_EVENTS = (2, 5, 6)
_UPROBE_PMU = Path("/sys/bus/event_source/devices/uprobe/type")
# The instructions `r0 = 0; exit`.
_RETURN_ZERO = struct.pack("<QQ", 0xB7, 0x95)
_NEEDED = (Capability.BPF, Capability.PERFMON)
# This is the largest log that old kernels take. They keep the start of a longer one, and new
# kernels keep its end.
_LOG_BYTES = (1 << 24) - 1
_LOAD_ATTEMPTS = 5
# The part of `union bpf_attr` that BPF_PROG_LOAD reads, up to `func_info_cnt`.
_LOAD_LAYOUT = "IIQQIIQ4xIQQ4xIIIQI"


class ProgramType(NamedTuple):
    """Holds the `prog_type`, `expected_attach_type` and `prog_flags` to load a program with."""

    number: int
    attach_type: int = 0
    flags: int = 0


class Inheritance(IntEnum):
    """Says which new tasks get a copy of a perf event. Each value is perf_event_attr's flags."""

    NONE = 0
    ALL = 1 << 1
    THREADS = ALL | 1 << 35


class Uprobe(NamedTuple):
    """Gives a probe's offset in its file, the cookie for its program, and any USDT semaphore."""

    offset: int
    cookie: int
    semaphore_offset: int = 0


def _bpf(command: int, layout: str, *fields: int | bytes) -> int:
    """Calls bpf(2) with `fields` packed by the struct format `layout`. Bytes go by address."""
    buffers = [ctypes.create_string_buffer(f) if isinstance(f, bytes) else f for f in fields]
    words = [buffer if isinstance(buffer, int) else ctypes.addressof(buffer) for buffer in buffers]
    attributes = struct.pack(layout, *words)
    return syscall("bpf", command, ctypes.create_string_buffer(attributes), len(attributes))


def load_program(name: str, program: callbacks.Linked, kind: ProgramType) -> int:
    """Loads a compiled program, and returns its descriptor.

    Unlike bcc's loader, this takes an attach type and flags whatever bcc's release.
    """
    with suppress(OSError):
        return _load(name, program, kind)
    # A log slows the verifier, so it is asked for only after a failure.
    with mmap.mmap(-1, _LOG_BYTES, flags=mmap.MAP_PRIVATE) as log:
        address = ctypes.addressof(ctypes.c_char.from_buffer(log))
        try:
            return _load(name, program, kind, log_address=address)
        except OSError as error:
            text = log[: log.find(b"\0")].decode(errors="replace")
            raise load_failure(name, error, text) from None


def _load(name: str, program: callbacks.Linked, kind: ProgramType, log_address: int = 0) -> int:
    """Loads a program, with the verifier's log written to `log_address` unless that is 0."""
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
        *_function_info(program),
    ]
    # The verifier gives up with EAGAIN when a signal arrives.
    for _ in range(_LOAD_ATTEMPTS - 1):
        with suppress(BlockingIOError):
            return _bpf(_PROGRAM_LOAD, _LOAD_LAYOUT, *fields)
    return _bpf(_PROGRAM_LOAD, _LOAD_LAYOUT, *fields)


def _function_info(program: callbacks.Linked) -> list[int | bytes]:
    """Returns the fields `prog_btf_fd`, `func_info_rec_size`, `func_info` and `func_info_cnt`."""
    if not program.functions:
        return [0, 0, 0, 0]
    records = [struct.pack("II", *one) for one in [(0, callbacks.STATIC_TYPE), *program.functions]]
    return [_function_btf(program.argument_bytes), len(records[0]), b"".join(records), len(records)]


@cache
def _function_btf(argument_bytes: tuple[int, ...]) -> int:
    btf = callbacks.btf(argument_bytes)
    return _bpf(_BTF_LOAD, "QQI", btf, 0, len(btf))


def _load_empty_program(attach_type: int, flags: int = 0) -> int:
    kind = ProgramType(PROGRAM_UPROBE, attach_type, flags)
    return _load("xprobe_check", callbacks.Linked(_RETURN_ZERO, []), kind)


@cache
def has_sleepable_uprobes() -> bool:
    """Says whether a uprobe's program may sleep, as it may from Linux 6.0."""
    with suppress(OSError):
        os.close(_load_empty_program(0, SLEEPABLE))
        return True
    return False


def require_bpf() -> None:
    """Raises XprobeError unless this process can load an eBPF tracing program."""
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
    """Says whether the kernel has uprobe_multi links that follow every thread of a process."""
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
        # In early kernels these links follow one thread only. The fix (Linux 46ba0e49b642) shows in
        # that a negative pid is refused before the path is looked at.
        return refusal(0) == errno.EBADF and refusal(2**32 - 1) == errno.EINVAL
    finally:
        os.close(program)


def attach_uprobes(
    program: int, file: int, pid: int, probes: Sequence[Uprobe], returns: bool
) -> list[int]:
    """Attaches all or none of `probes`, in process `pid` alone, and returns the links."""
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
    """Opens a perf event on one thread, for a trace event or, given None, one that never fires.

    The perf event is disabled, which makes context switches cheaper. Its uprobes run their program
    even so.
    """
    flags = _PERF_DISABLED | inheritance
    if trace_event is None:
        return perf_event_open(_PERF_SOFTWARE, _PERF_DUMMY, tid, flags=flags)
    sample_type = _NEVER_SWAPPED if can_stop_event_swaps() else 0
    return perf_event_open(_PERF_TRACEPOINT, trace_event, tid, flags=flags, sample_type=sample_type)


@cache
def can_stop_event_swaps() -> bool:
    """Says whether an inherited perf event can be kept on its own task, as from Linux 6.12."""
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
    """Attaches a program to a perf event. Closes `event`, and returns a link that owns it."""
    try:
        return _bpf(_LINK_CREATE, "IIIIQ", program, event, _ATTACH_PERF_EVENT, 0, cookie)
    finally:
        os.close(event)


def attach_tracepoint(program: int, tracepoint_id: int, cookie: int) -> int:
    """Attaches a program to a tracepoint, and returns the link.

    The program runs for every task. The perf event only carries it, so it is opened on xprobe.
    """
    try:
        event = perf_event_open(_PERF_TRACEPOINT, tracepoint_id, 0)
    except PermissionError:
        raise _perf_denied("attach to a tracepoint") from None
    return link_perf_event(program, event, cookie)


def attach_page_faults(program: int) -> list[int]:
    """Attaches a program to the page faults of each CPU, and returns the links.

    A perf event that followed the target's threads would be inherited by its children too.
    """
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
    """Returns the error for a refused perf event, with the capability that is missing.

    Debian's perf_event_paranoid=3 asks for CAP_SYS_ADMIN, where upstream takes CAP_PERFMON.
    """
    needed = Capability.SYS_ADMIN if has_capability(Capability.PERFMON) else Capability.PERFMON
    return permission_denied(action, [needed])


def attach_raw_tracepoint(program: int, name: str) -> int:
    try:
        return _bpf(_RAW_TRACEPOINT_OPEN, "QI", name.encode(), program)
    except PermissionError:
        raise permission_denied(f"attach to the tracepoint {name}", _NEEDED) from None
    except OSError as error:
        raise attach_failure(name, error) from None


def run_program(program: int, *arguments: int) -> None:
    """Runs a program for raw tracepoints once, on this thread, with these arguments."""
    context = struct.pack(f"{len(arguments)}Q", *arguments)
    _bpf(_PROGRAM_RUN, "I36xI4xQ", program, len(context), context)


def read_whole_map(fd: int, keys: Any, values: Any) -> int:
    """Copies a hash map into two ctypes arrays with room for all of it. Returns its length."""
    cursor = ctypes.c_uint64()
    places = map(ctypes.addressof, (cursor, keys, values))
    attributes = ctypes.create_string_buffer(struct.pack("8xQQQII16x", *places, len(keys), fd))
    # The kernel reports the end of the map as an error.
    with suppress(FileNotFoundError):
        syscall("bpf", _MAP_LOOKUP_BATCH, attributes, len(attributes))
    return int(struct.unpack_from("32xI", attributes)[0])


@cache
def possible_cpus() -> list[int]:
    return _cpus("possible")


def _cpus(which: str) -> list[int]:
    """Returns the numbers in one of the kernel's lists of CPUs, such as `0-3,8`."""
    cpus: list[int] = []
    for span in Path("/sys/devices/system/cpu", which).read_text().strip().split(","):
        first, _, last = span.partition("-")
        cpus += range(int(first), int(last or first) + 1)
    return cpus
