"""Which part of a breakdown a span's time belongs to, and what it says of the reason."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from xprobe import syscall_kinds
from xprobe.selectors import quote
from xprobe.text import shorten


class Cause(NamedTuple):
    part: str
    what: str = ""
    # It differs from one instance to the next, as a thread does.
    who: str = ""
    selector: str | None = None
    # The thread in `who`.
    tid: int | None = None


# Where they nest, the most specific comes first. The last two are what is left over.
RANKS = {
    part: rank
    for rank, part in enumerate(
        (
            "gil",
            "run_queue",
            "page_fault",
            "gpu_wait",
            "io",
            "lock",
            "sleep",
            "gc",
            "unknown",
            "on_cpu",
        )
    )
}

_FUTEX_WAITS, _FUTEX_COMMAND, _TIMED_OUT = (0, 6, 9, 11, 13), 127, -110
_FCNTL_WAITS = (7, 38)
_SYNCHRONISES = re.compile("Synchronize|Memcpy")
# An asynchronous copy that takes longer has had to wait, as one of pageable memory does.
_ENQUEUE_NS = 100_000


@lru_cache(1 << 16)
def cause_of(kind: str, name: str, begin_attrs: str | None, end_attrs: str | None) -> Cause:
    attrs = _object(begin_attrs) | _object(end_attrs)
    if kind == "syscall":
        return cause_of_syscall(name, attrs)
    if kind == "gc":
        generation = attrs.get("generation")
        return Cause("gc", "GC" if generation is None else f"generation-{generation} GC")
    if kind == "gil":
        return Cause("gil", "waiting for the GIL", "held by", tid=_number(attrs.get("holder")))
    if kind == "gpu_sync":
        return Cause("gpu_wait", name)
    if name == "page_fault":
        return Cause("page_fault", f"{'major ' * (attrs.get('major') is True)}page faults")
    if name == "run_queue" or attrs.get("asleep") is False:
        after = str(attrs.get("after") or "")
        is_rival = after and not after.startswith("swapper/")
        return Cause("run_queue", "waiting for a CPU", f"behind {after}" if is_rival else "")
    return Cause("unknown", "off a CPU, in no call that tells why", tid=_number(attrs.get("waker")))


def cause_of_gpu_call(name: str, duration_ns: int) -> Cause | None:
    waits = _SYNCHRONISES.search(name) and ("Async" not in name or duration_ns >= _ENQUEUE_NS)
    return Cause("gpu_wait", name) if waits else None


def cause_of_syscall(name: str, attrs: dict[str, Any]) -> Cause:
    given = attrs.get("args")
    arguments = [_number(each) for each in given[:2]] if isinstance(given, list) else []
    first, second, *_ = *arguments, None, None
    selector, what = f"syscall:{quote(name)}", name
    if name in syscall_kinds.ON_A_DESCRIPTOR and (attrs.get("file") or first is not None):
        what += f" on {shorten(str(attrs.get('file') or f'descriptor {first}'))}"
        what += f" to {attrs['peer']}" if attrs.get("peer") else ""
    polls_nothing = name in syscall_kinds.POLLS and (first, second)[syscall_kinds.POLLS[name]] == 0
    if name in syscall_kinds.SLEEP or polls_nothing:
        return Cause("sleep", what, selector=selector)
    if name in syscall_kinds.IO:
        return Cause("io", what, selector=selector)
    if name == "futex" and (second is None or second & _FUTEX_COMMAND in _FUTEX_WAITS):
        what += "" if first is None else f" {first % 2**64:#x}"
        who = "which timed out" if attrs.get("ret") == _TIMED_OUT else "woken by"
        return Cause("lock", what, who, selector)
    is_no_wait = name == "futex" or (name == "fcntl" and second not in _FCNTL_WAITS)
    if name in syscall_kinds.LOCK and not is_no_wait:
        return Cause("lock", what, selector=selector)
    return Cause("on_cpu", what, selector=selector)


def _object(text: str | None) -> dict[str, Any]:
    found = json.loads(text) if text else None
    return found if isinstance(found, dict) else {}


def _number(value: object) -> int | None:
    return value if isinstance(value, int) else None
