"""The ctypes face of native/drain/nvtx_drain.h: one process's ring, as lines of JSON."""

import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from xprobe.agent.layout import XP, xp
from xprobe.native import native_path
from xprobe.text import decode

_POINTER, _U32, _U64 = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64
_JUDGE = ctypes.CFUNCTYPE(_U32, ctypes.c_int, _POINTER, _U32, _POINTER, _U32)
_MEET_THREAD = ctypes.CFUNCTYPE(_U32, _U32)
_HEAR = ctypes.CFUNCTYPE(None, _U32, _U64, _U32, _POINTER, _U32, _POINTER, _U32)


@cache
def _library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(native_path("libxprobe_drain.so")), use_errno=True)
    loaded.xp_nvtx_create.restype = _POINTER
    loaded.xp_nvtx_create.argtypes = [ctypes.c_int, _POINTER, _JUDGE, _MEET_THREAD, _HEAR]
    loaded.xp_nvtx_destroy.argtypes = [_POINTER]
    loaded.xp_nvtx_read.argtypes = [_POINTER, _POINTER, _U64, _POINTER]
    loaded.xp_clock_cost_ns.restype = _U64
    return loaded


@cache
def _lines() -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(XP.NVTX_SMALLEST_BUFFER)


def clock_cost_ns() -> int:
    return int(_library().xp_clock_cost_ns())


class Decider(Protocol):
    """Asked once for each name, thread and declaration. A domain of "" is the default one."""

    def judge(self, is_mark: bool, domain: str, name: str) -> int: ...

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


class Ring:
    def __init__(self, decider: Decider, **options: int) -> None:
        """`options` are those of `struct xp_nvtx_options`. Raises OSError."""

        def text(address: int, size: int) -> str:
            return decode(ctypes.string_at(address, size))

        self._callbacks = (
            _JUDGE(lambda is_mark, *at: decider.judge(bool(is_mark), text(*at[:2]), text(*at[2:]))),
            _MEET_THREAD(decider.meet_thread),
            _HEAR(
                lambda *given: decider.hear(
                    given[0], given[1], given[2], text(*given[3:5]), text(*given[5:])
                )
            ),
        )
        self.chunks = options["chunks"]
        # The totals of `struct xp_nvtx_batch`, as of the last read.
        self.totals: Any = xp.nvtx_batch()
        self.has_more = False
        self.fd = os.memfd_create("xprobe-ring", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        packed = ctypes.byref(xp.nvtx_options(**options))
        self._drain = _library().xp_nvtx_create(self.fd, packed, *self._callbacks)
        if not self._drain:
            error = ctypes.get_errno()
            self.close_fd()
            raise OSError(error, os.strerror(error))

    def read(self, room: tuple[int, int], is_last: bool) -> Iterator[Lines]:
        batch, buffer = self.totals, _lines()
        batch.max_events, batch.max_samples, batch.is_last = *room, is_last
        more = _library().xp_nvtx_read(self._drain, buffer, len(buffer), ctypes.byref(batch))
        self.has_more = bool(more)
        text = ctypes.string_at(buffer, batch.bytes)
        novel = text[batch.new_shape_at :] if batch.has_new_shape else b""
        if usual := batch.events - novel.count(b"\n"):
            yield Lines(text[: len(text) - len(novel)], usual, 0 if novel else batch.samples, False)
        if novel:
            yield Lines(novel, batch.events - usual, batch.samples, True)

    def close_fd(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1

    def close(self) -> None:
        self.close_fd()
        _library().xp_nvtx_destroy(self._drain)
        self._drain = None
