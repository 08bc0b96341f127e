"""`--samples` and `--max-events` end the events of every collector at one time.

Collectors are drained in turn, so the event that is read as a limit is reached is not the one at
which it was reached. The latest events therefore wait in memory. At the end, the time of the last
event that the limit lets in is found among them, and only those up to it are written.
"""

import json
import re
from collections import deque
from dataclasses import dataclass
from functools import cache

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.sink import Sink
from xprobe.events import Event, StackRecord
from xprobe.recording.options import Options
from xprobe.recording.pipeline.gate import Gate
from xprobe.recording.pipeline.interval import Interval
from xprobe.recording.pipeline.sink import UNLIMITED, CollectorSink, Totals

# How long the slowest collector takes to hand over what has happened.
_DELAY_NS = 400_000_000
_MOST_BYTES = 32 << 20
_EVENT_BYTES = 1000
_LINE = re.compile(
    rb'^\{"kind":"([^"]+)","phase":"(\w+)","ts_ns":(-?\d+),.*?"name":("(?:[^"\\]|\\.)*")',
    re.MULTILINE,
)


@dataclass
class _Batch:
    """Lines from native code, or else one event that was made in Python."""

    gate: "_CutoffGate"
    events: int
    samples: int
    lines: bytes = b""
    new_shape: bool = False
    event: Event | None = None
    stack: StackRecord | None = None
    received_ns: int = 0
    # The times of its events and of its samples, once the limit has been reached.
    times: tuple[list[int], list[int]] | None = None

    @property
    def size(self) -> int:
        return len(self.lines) or _EVENT_BYTES


class Cutoff:
    def __init__(self, options: Options, totals: Totals) -> None:
        self._options, self._totals = options, totals
        self._waiting: deque[_Batch] = deque()
        self._size = self._events = self._samples = 0
        # It ends once a limit is reached, and earlier still as slower collectors catch up.
        self._interval = Interval()

    def before(self, sink: CollectorSink) -> Sink:
        return _CutoffGate(self, sink)

    def waiting(self) -> tuple[int, int]:
        """How many events, and how many samples, are yet to be written."""
        return self._events, self._samples

    def has_ended(self) -> bool:
        return self._interval.last_ns is not None

    def _is_reached(self) -> bool:
        events_left, samples_left = self._room()
        return self._events >= events_left or self._samples >= samples_left

    def take(self, batch: _Batch) -> None:
        # A long backlog from after the cutoff must not fill the memory.
        if batch.lines and not self._interval.lines_inside(batch.lines):
            return
        batch.received_ns = host_monotonic_ns()
        self._waiting.append(batch)
        self._count(batch, 1)

    def release(self, drained_ns: int) -> None:
        """`drained_ns` is a time since which every collector has been without a backlog once."""
        if self._is_reached():
            if not self.has_ended():
                self._find_cutoff()
            return
        while self._waiting and (
            self._waiting[0].received_ns < drained_ns - _DELAY_NS or self._size > _MOST_BYTES
        ):
            self._write_oldest()

    def finish(self) -> None:
        """Once every session has been drained to its end."""
        if self._is_reached():
            self._find_cutoff()
        while self._waiting:
            self._write_oldest()

    def _room(self) -> tuple[int, int]:
        options, totals = self._options, self._totals
        return (
            (options.max_events or UNLIMITED) - totals.events,
            (options.samples or UNLIMITED) - totals.samples,
        )

    def _count(self, batch: _Batch, sign: int) -> None:
        self._size += sign * batch.size
        self._events += sign * batch.events
        self._samples += sign * batch.samples

    def _find_cutoff(self) -> None:
        event_times: list[int] = []
        sample_times: list[int] = []
        for batch in self._waiting:
            batch.times = batch.times or _times_of(batch)
            event_times += batch.times[0]
            sample_times += batch.times[1]
        limits = zip((event_times, sample_times), self._room(), strict=True)
        self._interval.last_ns = min(
            (sorted(times)[room - 1] for times, room in limits if room <= len(times)), default=None
        )

    def _write_oldest(self) -> None:
        batch, last_ns = self._waiting.popleft(), self._interval.last_ns
        self._count(batch, -1)
        sink, samples = batch.gate.collector_sink, batch.samples
        if batch.event:
            if self._interval.has(batch.event) and self._room()[0] > 0:
                batch.gate.write_stack(batch.stack)
                sink.write_event(batch.event)
            return
        lines = self._interval.lines_inside(batch.lines)
        if batch.times and last_ns is not None:
            samples = sum(ts_ns <= last_ns for ts_ns in batch.times[1])
        # Several events may have the time of the cutoff.
        if (events := lines.count(b"\n")) > (room := self._room()[0]):
            lines, events = b"".join(lines.splitlines(keepends=True)[:room]), room
        if events:
            sink.emit_lines(lines, events, samples, batch.new_shape)


def _times_of(batch: _Batch) -> tuple[list[int], list[int]]:
    """The times of its events, and of its samples.

    Native code tells only how many of its lines are samples. They are picked out by their kind
    and phase, and if that gives too many, by their names too. Any that are still too many are
    ends of spans that began before the recording, and those come first.
    """
    if batch.event:
        return [batch.event.ts_ns], [batch.event.ts_ns] * batch.samples

    @cache
    def is_sample(kind: bytes, phase: bytes, name: bytes | None) -> bool:
        text = json.loads(name.decode(errors="replace")) if name else None
        return batch.gate.collector_sink.could_be_sample(kind.decode(), phase.decode(), text)

    found = picked = _LINE.findall(batch.lines)
    for by_name in (False, True):
        if len(picked) > batch.samples > 0:
            fewer = [e for e in picked if is_sample(e[0], e[1], e[3] if by_name else None)]
            picked = fewer if len(fewer) >= batch.samples else picked
    picked = picked[-batch.samples :] if batch.samples else []
    return [int(each[2]) for each in found], [int(each[2]) for each in picked]


class _CutoffGate(Gate):
    def __init__(self, cutoff: Cutoff, sink: CollectorSink) -> None:
        super().__init__(sink)
        self._cutoff, self.collector_sink = cutoff, sink

    def room(self) -> tuple[int, int]:
        return UNLIMITED, UNLIMITED

    def lost(self, count: int) -> None:
        """What a full ring drops once the limit is reached was not wanted."""
        if not self._cutoff.has_ended():
            self.sink.lost(count)

    def emit(self, event: Event) -> None:
        samples = int(self.collector_sink.is_sample(event))
        self._cutoff.take(_Batch(self, 1, samples, event=event, stack=self.unwritten_stack(event)))

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        self._cutoff.take(_Batch(self, events, samples, lines, new_shape))
