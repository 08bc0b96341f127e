"""The one interval in which every collector of a recording counts.

Collectors are armed and stopped one after another, at times seconds apart. An event from outside
the time that they share could have no partner, or be paired with a wrong one.
"""

import ctypes
import re
from dataclasses import dataclass
from functools import cache

from xprobe.collectors.sink import Sink
from xprobe.events import HOST_CLOCK, Event
from xprobe.native import load_drain
from xprobe.recording.pipeline.gate import Gate, samples_among

_ENDLESS_NS = 2**63 - 1
_SPAN_BEGIN, _SPAN_END = (
    re.compile(rb'"phase":"%b","ts_ns":\d+,"pid":(\d+),.*?"span_id":(\d+)' % phase)
    for phase in (b"begin", b"end")
)


@cache
def _library() -> ctypes.CDLL:
    loaded, pointer, time_ns = load_drain(), ctypes.c_void_p, ctypes.c_int64
    loaded.xp_interval_filter.argtypes = [time_ns, time_ns, pointer, ctypes.c_uint64, pointer]
    loaded.xp_interval_filter.restype = ctypes.c_uint64
    return loaded


@dataclass
class Interval:
    """Both bounds are inside it. An event on a clock of its own is always inside."""

    first_ns: int | None = None
    last_ns: int | None = None

    def has(self, event: Event) -> bool:
        first_ns, last_ns = self._bounds()
        return first_ns <= event.ts_ns <= last_ns or event.clock not in (None, HOST_CLOCK)

    def lines_inside(self, lines: bytes) -> bytes:
        if self.first_ns is None and self.last_ns is None:
            return lines
        arguments = *self._bounds(), lines, len(lines)
        if (size := _library().xp_interval_filter(*arguments, None)) == len(lines):
            return lines
        kept = ctypes.create_string_buffer(size)
        _library().xp_interval_filter(*arguments, kept)
        return kept.raw

    def _bounds(self) -> tuple[int, int]:
        return (
            -_ENDLESS_NS if self.first_ns is None else self.first_ns,
            _ENDLESS_NS if self.last_ns is None else self.last_ns,
        )


class IntervalGate(Gate):
    """Of a span that an edge cuts, one end is left, which is counted and has no latency."""

    def __init__(self, interval: Interval, sink: Sink, counts_spans: bool = False) -> None:
        """With `counts_spans`, for `--samples`, the end of a span that was cut is no sample."""
        super().__init__(sink)
        self._interval, self._counts_spans = interval, counts_spans
        # The pid and the id of each span whose begin was left out, and whose end is yet to come.
        self._cut: set[tuple[bytes, bytes]] = set()

    def emit(self, event: Event) -> None:
        if self._interval.has(event):
            self.write_stack(self.unwritten_stack(event))
            self.sink.emit(event)

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        kept = self._interval.lines_inside(lines)
        if len(kept) < len(lines):
            events, samples = kept.count(b"\n"), samples_among(kept, lines, samples)
            if self._counts_spans and self._interval.first_ns is not None:
                self._note_cut(Interval(None, self._interval.first_ns).lines_inside(lines))
        if self._cut:
            ended = self._cut.intersection(_SPAN_END.findall(kept))
            self._cut -= ended
            samples = max(samples - len(ended), 0)
        if kept:
            self.sink.emit_lines(kept, events, samples, new_shape)

    def _note_cut(self, early_lines: bytes) -> None:
        self._cut.update(_SPAN_BEGIN.findall(early_lines))
        self._cut.difference_update(_SPAN_END.findall(early_lines))
