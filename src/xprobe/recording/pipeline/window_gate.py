"""`--window`: passes on only the events that are inside a window.

Each window has span ids of its own. So a span that an edge cuts has an end without a partner,
which is counted and has no latency, even if its other end lies in another window.
"""

import ctypes
from functools import cache
from itertools import count

from xprobe.collectors.sink import Sink
from xprobe.events import Event
from xprobe.native import load_drain, read_layout
from xprobe.recording.pipeline.gate import Gate, samples_among
from xprobe.recording.pipeline.windows import Schedule

_MOST_GROWTH_A_LINE = 20
_, xp = read_layout("windows")


@cache
def _library() -> ctypes.CDLL:
    loaded, pointer, u64 = load_drain(), ctypes.c_void_p, ctypes.c_uint64
    loaded.xp_window_filter.argtypes = [pointer, ctypes.c_uint32, pointer, u64, pointer, pointer]
    loaded.xp_window_span_id.argtypes, loaded.xp_window_span_id.restype = [u64, u64], u64
    return loaded


class WindowGate(Gate):
    def __init__(self, schedule: Schedule, sink: Sink) -> None:
        super().__init__(sink)
        self._schedule = schedule
        windows = [xp.window(**each.model_dump()) for each in schedule.windows]
        self._windows = (xp.window * len(windows))(*windows)
        self._open: dict[tuple[str, int, int, str], list[int]] = {}
        self._next_id = count(1)

    def emit(self, event: Event) -> None:
        span_id = self._span_id(event)
        opening_ns = self._schedule.opening(event.ts_ns)
        if opening_ns is None or event.ts_ns < opening_ns:
            return
        self.write_stack(self.unwritten_stack(event))
        if span_id is not None:
            own_id = _library().xp_window_span_id(span_id, opening_ns)
            event = event.model_copy(update={"span_id": own_id})
        self.sink.emit(event)

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        text = ctypes.create_string_buffer(len(lines) + _MOST_GROWTH_A_LINE * lines.count(b"\n"))
        kept = xp.kept()
        _library().xp_window_filter(
            self._windows, len(self._windows), lines, len(lines), text, ctypes.byref(kept)
        )
        if not kept.events:
            return
        inside = ctypes.string_at(text, kept.bytes)
        if kept.events < events:
            samples = samples_among(inside, lines, samples)
        self.sink.emit_lines(inside, kept.events, samples, new_shape)

    def _span_id(self, event: Event) -> int | None:
        """Ends that have none are paired here, while both can still be seen."""
        if event.phase == "instant" or event.span_id is not None:
            return event.span_id
        key = event.kind, event.pid, event.tid, event.name
        if event.phase == "begin":
            self._open.setdefault(key, []).append(next(self._next_id))
            return self._open[key][-1]
        if len(still_open := self._open.get(key, [])) < 2:
            self._open.pop(key, None)
        return still_open.pop() if still_open else next(self._next_id)
