"""Recognises a failure that is really a lack of file descriptors, address space or threads.

Each library reports that in its own way, and often as if its input were at fault.
"""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from xprobe.errors import Code, XprobeError

_NO_FILES = re.compile("Too many open files")
_NO_MEMORY = re.compile(
    r"MemoryError|Cannot allocate memory|failed to map segment|cannot map zero-fill|bad_alloc|"
    r"(?i:allocation (?:error|fail)|not enough memory|unable to allocate|failed to allocate block)"
)
_NO_THREAD = re.compile("can't start new thread|(?i:thread).*Resource temporarily unavailable")
# An allocation that fails is not counted, and libraries ask for this much at once.
_LARGE_ALLOCATION = 128 << 20
_M_ARENA_MAX = -8


class Exhausted(XprobeError):
    """Reports that a resource ran out. `details` has the `resource`, and its `limit` if known."""


def as_exhaustion(error: BaseException) -> XprobeError | None:
    """Returns the error to report if `error` came from a lack of some resource, or else None."""
    if isinstance(error, Exhausted):
        return error
    text = " ".join(
        f"{type(cause).__name__}: {cause}"
        for cause in _with_causes(error)
        if not isinstance(cause, XprobeError)
    )
    if _NO_FILES.search(text):
        return _out_of_files()
    if _NO_MEMORY.search(text):
        return out_of_memory()
    limit = address_space_limit()
    if _NO_THREAD.search(text):
        return out_of_memory() if limit else _out_of_threads()
    # Native code that runs short can fail in any way at all.
    is_near_limit = limit and _address_space("VmPeak") + _LARGE_ALLOCATION > limit
    return out_of_memory() if is_near_limit and not isinstance(error, XprobeError) else None


def require_free_descriptors(count: int) -> None:
    """Raises OSError unless `count` more files can be opened.

    Call it before a library that would hide the lack, such as one that searches folders.
    """
    with ExitStack() as stack:
        for _ in range(count):
            stack.callback(os.close, os.open("/", os.O_PATH))


def conserve_address_space() -> None:
    """Makes threads share one heap under `ulimit -v`, since glibc reserves 64 MiB for each."""
    if address_space_limit():
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def address_space_limit() -> int | None:
    """Returns `ulimit -v` in bytes, or None if there is no limit."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def address_space_left() -> int | None:
    """Returns how many more bytes `ulimit -v` allows, or None if there is no limit."""
    limit = address_space_limit()
    return limit and limit - _address_space("VmSize")


def out_of_memory() -> XprobeError:
    """Returns the error for a lack of memory, which names `ulimit -v` if that is set."""
    if limit := address_space_limit():
        return Exhausted(
            Code.LIMIT_EXCEEDED,
            f"xprobe ran out of address space, which is limited to {limit >> 20:,} MiB.",
            [
                "Raise the limit: `ulimit -v unlimited`. It counts memory that is only reserved, "
                "so to bound what xprobe uses, limit its cgroup instead."
            ],
            {"resource": "address_space", "limit": limit},
        )
    return Exhausted(
        Code.LIMIT_EXCEEDED,
        "xprobe ran out of memory.",
        ["Free some memory, check `ulimit -d`, or give xprobe less to read at once."],
        {"resource": "memory"},
    )


def _out_of_files() -> XprobeError:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Exhausted(
        Code.LIMIT_EXCEEDED,
        f"xprobe ran out of file descriptors: it may have {limit:,} open files.",
        [
            f"Raise the limit, as with `ulimit -n {max(4 * limit, 4096)}`. xprobe needs one for "
            "each file that it reads, and several for each probe and process that it records."
        ],
        {"resource": "file_descriptors", "limit": limit},
    )


def _out_of_threads() -> XprobeError:
    return Exhausted(
        Code.LIMIT_EXCEEDED,
        "xprobe could not start a thread.",
        ["Raise the limit on processes: `ulimit -u`, or the cgroup's pids.max."],
        {"resource": "threads"},
    )


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and all that led to it, even what `raise … from None` hides."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _address_space(field: str) -> int:
    """Returns a size from /proc/self/status in bytes, or 0 if it cannot be read."""
    with suppress(OSError), open("/proc/self/status", "rb", 0) as status:
        if found := re.search(rb"%s:\s*(\d+)" % field.encode(), status.read()):
            return int(found[1]) << 10
    return 0
