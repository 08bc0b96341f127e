"""The ctypes face of native/drain/agent_drain.h: one process's ring, as lines of JSON."""

import ctypes
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from xprobe.agent.layout import XP, xp
from xprobe.native import load_drain
from xprobe.target.linux import memfd_create
from xprobe.text import decode

_POINTER, _U32, _U64 = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64
_ENDLESS_NS = 2**63
# Enough for the largest ring that is not asked for by size.
_MOST_SKIPPED_BATCHES = 256
_JUDGE = ctypes.CFUNCTYPE(_U32, _U32, _POINTER, _U32, _POINTER, _U32)
_MEET_THREAD = ctypes.CFUNCTYPE(_U32, _U32)
_DESCRIBE = ctypes.CFUNCTYPE(_U32, _U32, _U32, _U32, _POINTER, ctypes.POINTER(_U32))
_HEAR = ctypes.CFUNCTYPE(None, _U32, _U64, _U32, _POINTER, _U32, _POINTER, _U32)


@cache
def _library() -> ctypes.CDLL:
    loaded = load_drain()
    loaded.xp_agent_create.restype = _POINTER
    loaded.xp_agent_create.argtypes = [
        ctypes.c_int,
        _POINTER,
        _JUDGE,
        _MEET_THREAD,
        _HEAR,
        _DESCRIBE,
    ]
    loaded.xp_agent_cuda_status.argtypes = [_POINTER, _POINTER]
    loaded.xp_agent_python_status.argtypes = [_POINTER, _POINTER]
    loaded.xp_agent_configure_python.argtypes = [_POINTER, _POINTER]
    loaded.xp_agent_state.argtypes = [_POINTER]
    loaded.xp_agent_note_sandbox.argtypes = [_POINTER, ctypes.c_int, _U64]
    loaded.xp_agent_suspend_totals.argtypes = [_POINTER, ctypes.c_int]
    loaded.xp_agent_total.argtypes = [_POINTER, _U32, _POINTER]
    loaded.xp_agent_name.argtypes = [_POINTER, _U32, _POINTER]
    loaded.xp_agent_destroy.argtypes = [_POINTER]
    loaded.xp_agent_read.argtypes = [_POINTER, _POINTER, _U64, _POINTER]
    loaded.xp_clock_cost_ns.restype = _U64
    return loaded


@cache
def _lines() -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(XP.AGENT_SMALLEST_BUFFER)


def clock_cost_ns() -> int:
    return int(_library().xp_clock_cost_ns())


class Decider(Protocol):
    """Asked once for each name, thread and declaration. A domain of "" is the default one."""

    def judge(self, entry_type: int, domain: str, name: str) -> int: ...

    def describe(self, kind: int, name: str, device: int, stream: int) -> tuple[int, str]:
        """The verdict on a GPU activity, and its name as it is to be shown."""

    def meet_thread(self, own_tid: int) -> int: ...

    def hear(
        self, kind: int, identifier: int, identifier_type: int, domain: str, name: str
    ) -> None: ...


@dataclass(frozen=True)
class Lines:
    text: bytes
    events: int
    samples: int
    starts_with_new_shape: bool


def _keeping(failures: list[Exception], callback: Callable[..., Any]) -> Callable[..., Any]:
    """ctypes would print an exception, and go on with an arbitrary answer."""

    def call(*arguments: Any) -> Any:
        try:
            return 0 if failures else callback(*arguments)
        except Exception as error:
            failures.append(error)
            return 0

    return call


class Ring:
    def __init__(self, decider: Decider, suffix: str, config: bytes, **options: int) -> None:
        """Makes a ring, or raises OSError.

        `suffix` is its lifeline's, and `options` are those of `struct xp_agent_options`.
        """

        def text(address: int, size: int) -> str:
            return decode(ctypes.string_at(address, size))

        def describe(kind: int, device: int, stream: int, address: int, size: Any) -> int:
            verdict, name = decider.describe(kind, text(address, size[0]), device, stream)
            # A name that demangles to more than there is room for stays as it is.
            if len(shown := name.encode()) <= XP.LONGEST_TEXT:
                ctypes.memmove(address, shown, len(shown))
                size[0] = len(shown)
            return verdict

        def judge(kind: int, *at: int) -> int:
            return decider.judge(kind, text(*at[:2]), text(*at[2:]))

        def hear(kind: int, identifier: int, identifier_type: int, *at: int) -> None:
            decider.hear(kind, identifier, identifier_type, text(*at[:2]), text(*at[2:]))

        self._failures: list[Exception] = []
        self._callbacks = (
            _JUDGE(_keeping(self._failures, judge)),
            _MEET_THREAD(_keeping(self._failures, decider.meet_thread)),
            _HEAR(_keeping(self._failures, hear)),
            _DESCRIBE(_keeping(self._failures, describe)),
        )
        self.chunks = options["chunks"]
        # The totals of `struct xp_agent_batch`, as of the last read.
        self.totals: Any = xp.agent_batch()
        self.has_more = False
        self.fd = memfd_create(f"{XP.RING_PREFIX}:{suffix}")
        self.inode = os.fstat(self.fd).st_ino
        packed = ctypes.byref(xp.agent_options(config_bytes=len(config), **options))
        self._drain = _library().xp_agent_create(self.fd, packed, *self._callbacks)
        if not self._drain:
            error = ctypes.get_errno()
            self.close_fd()
            raise OSError(error, os.strerror(error))
        _library().xp_agent_configure_python(self._drain, config)

    def read(self, room: tuple[int, int], is_last: bool) -> Iterator[Lines]:
        """What the decider raises is raised once. Nothing is read from then on."""
        if self._failures:
            return
        batch, buffer = self.totals, _lines()
        batch.max_events, batch.max_samples, batch.is_last = *room, is_last
        more = _library().xp_agent_read(self._drain, buffer, len(buffer), ctypes.byref(batch))
        self.has_more = bool(more) and not self._failures
        if self._failures:
            raise self._failures[0]
        text = ctypes.string_at(buffer, batch.bytes)
        novel = text[batch.new_shape_at :] if batch.has_new_shape else b""
        if usual := batch.events - novel.count(b"\n"):
            yield Lines(text[: len(text) - len(novel)], usual, 0 if novel else batch.samples, False)
        if novel:
            yield Lines(novel, batch.events - usual, batch.samples, True)

    def skip_until(self, now_ns: Callable[[], int]) -> None:
        """Has `read` pass over the events so far, and brings `totals` up to date."""
        list(self.read((0, 0), is_last=False))
        # A ring that has filled up is emptied first, or it would drop the first events that count.
        self.totals.first_ns = _ENDLESS_NS
        for _ in range(_MOST_SKIPPED_BATCHES if self.totals.dropped else 0):
            list(self.read((_ENDLESS_NS, _ENDLESS_NS), is_last=False))
            if not self.has_more:
                break
        self.totals.first_ns = now_ns()

    def suspend_totals(self, is_suspended: bool) -> None:
        _library().xp_agent_suspend_totals(self._drain, is_suspended)

    def cuda_status(self) -> Any:
        """A `struct xp_cuda_status`."""
        status = xp.cuda_status()
        _library().xp_agent_cuda_status(self._drain, ctypes.byref(status))
        return status

    def python_status(self) -> Any:
        """A `struct xp_python_status`."""
        status = xp.python_status()
        _library().xp_agent_python_status(self._drain, ctypes.byref(status))
        return status

    def state(self) -> int:
        """An `xp_ring_state`."""
        return int(_library().xp_agent_state(self._drain))

    def note_sandbox(self, is_sandboxed: bool, host_ns: int) -> None:
        """Tells the agent whether a system call on the program's threads was safe at that time."""
        _library().xp_agent_note_sandbox(self._drain, is_sandboxed, host_ns)

    def span_totals(self) -> Iterator[Any]:
        """Each `struct xp_total`."""
        for index in range(XP.MOST_TOTALS):
            if not _library().xp_agent_total(self._drain, index, ctypes.byref(total := xp.total())):
                return
            yield total

    def name(self, identifier: int) -> str:
        size = _library().xp_agent_name(self._drain, identifier, _lines())
        return decode(ctypes.string_at(_lines(), size))

    def close_fd(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1

    def close(self) -> None:
        self.close_fd()
        _library().xp_agent_destroy(self._drain)
        self._drain = None
