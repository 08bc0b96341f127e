"""Applies `--window` to events. windows.py says when the windows are."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from xprobe.collectors.batch import ENTRY_BYTES, XP, Batch, pointer_to, xp
from xprobe.events import Window
from xprobe.native import load_drain
from xprobe.recording.pipeline.filters import Filter


@cache
def _library() -> ctypes.CDLL:
    loaded, pointer = load_drain(), ctypes.c_void_p
    u32, u64 = ctypes.c_uint32, ctypes.c_uint64
    arguments = pointer, u32, pointer, pointer, u64, pointer, pointer, pointer
    loaded.xp_window_filter.argtypes = arguments
    return loaded


class WindowFilter(Filter):
    """Drops the events outside the windows, and gives each window span ids of its own.

    So a span that an edge cuts has an end without a partner, which is counted and has no latency,
    even if its other end lies in another window.
    """

    def __init__(self, windows: Sequence[Window]) -> None:
        native_windows = [xp.window(**window.model_dump()) for window in windows]
        self._windows = (xp.window * len(windows))(*native_windows)

    def apply(self, batch: Batch) -> Batch:
        lines = bytearray(len(batch.lines) + XP.MOST_LINE_GROWTH * len(batch))
        index, kept = bytearray(len(batch.index)), xp.kept()
        _library().xp_window_filter(
            self._windows,
            len(self._windows),
            batch.lines,
            batch.index,
            len(batch),
            pointer_to(lines),
            pointer_to(index),
            ctypes.byref(kept),
        )
        del lines[kept.bytes :], index[kept.events * ENTRY_BYTES :]
        return replace(batch, lines=bytes(lines), index=bytes(index))
