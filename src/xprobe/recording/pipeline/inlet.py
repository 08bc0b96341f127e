"""Starts the pipeline: it makes batches of what one collector's session emits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from xprobe.collectors.batch import XP, Batch, BatchBuilder
from xprobe.collectors.bounded import Recent
from xprobe.collectors.sink import Sink
from xprobe.events import Event, Model, Notice
from xprobe.notices import NoticeCode
from xprobe.recording.options import Options
from xprobe.recording.pipeline.cutoff import Cutoff
from xprobe.recording.pipeline.filters import Chain
from xprobe.recording.pipeline.sink import UNLIMITED, CaptureSink
from xprobe.selectors import Selector

_MOST_EVENTS_A_BATCH = 1024
# Begins that never end must not fill the memory.
_MOST_OPEN_NAMES, _DEEPEST_NESTING = 16_384, 1024
# This is far from a plug-in's own ids, and within the 52 bits that JavaScript can read.
_FIRST_SPAN_ID = 2**51


class Inlet(Sink):
    """Takes the events that one collector's session drains, and passes them to the filters.

    The events of `emit` gather in a batch, so `flush` must be called after each drain.
    """

    def __init__(
        self,
        collector: str,
        selectors: Sequence[Selector],
        options: Options,
        chain: Chain,
        capture: CaptureSink,
        cutoff: Cutoff | None,
    ) -> None:
        """Takes the `selectors` that are to be reported if they match no event."""
        self._collector, self._selectors, self._options = collector, selectors, options
        self._chain, self._capture, self._cutoff = chain, capture, cutoff
        self._unfired = list(selectors)
        self._pending = BatchBuilder()
        self._span_ids = _SpanIds()
        self._needs_span_ids = options.may_discard_events or bool(
            options.windows or options.samples or options.min_duration_ns
        )
        capture.totals.dropped[collector] = 0

    def room(self) -> tuple[int, int]:
        # The cutoff needs to see past the limit, since a later collector may have earlier events.
        if self._cutoff:
            return UNLIMITED, UNLIMITED
        events, counted = self._capture.room()
        if self._pending.events >= events or self._pending.counted >= counted:
            # Only the filters can say how many of the pending events take up room.
            self.flush()
            return self._capture.room()
        return events - self._pending.events, counted - self._pending.counted

    def emit(self, event: Event) -> None:
        if not all(self.room()):
            return
        if self._unfired:
            self._unfired = [
                selector for selector in self._unfired if not selector.matches_event(event)
            ]
        span_id = event.span_id or 0
        if event.span_id is None and event.phase != "instant" and self._needs_span_ids:
            span_id = self._span_ids.of(event)
            # Only an id in the line keeps the ends of a span that a window cuts from being paired.
            if self._options.windows:
                event = event.model_copy(update={"span_id": span_id})
        stack = self._capture.unwritten_stack(event) if event.kind == "sample" else None
        self._pending.add(event, self._flags(event), span_id, stack)
        if self._pending.events >= _MOST_EVENTS_A_BATCH:
            self.flush()

    def emit_batch(self, batch: Batch) -> None:
        self.flush()
        # A session with a native drain works out for itself which of its selectors never fired.
        self._unfired = []
        self._send(batch)

    def count_spans(self, count: int) -> None:
        self._capture.totals.counted += count

    def lost(self, count: int) -> None:
        self.flush()
        # What a full ring drops once the limit is reached was not wanted.
        if not (self._cutoff and self._cutoff.has_ended()):
            self._capture.lost(self._collector, count)

    def describe(self, record: Model) -> None:
        self._capture.describe(record)

    def flush(self) -> None:
        """Sends the events that `emit` has gathered through the filters."""
        if self._pending.events:
            batch, self._pending = self._pending.build(), BatchBuilder()
            self._send(batch)

    def never_fired(self) -> list[Notice]:
        """Returns a notice for each selector that matched no event, or for all if none was kept."""
        has_events = self._collector in self._capture.collectors_with_events
        # Events that fail `--where` have fired all the same.
        has_events = has_events or bool(self._options.query.where)
        return [
            Notice(
                code=NoticeCode.PROBE_NEVER_FIRED,
                message=(
                    f"{selector.text} never fired: its collector, {self._collector}, saw nothing."
                ),
                selector=selector.text,
            )
            for selector in (self._unfired if has_events else self._selectors)
        ]

    def _send(self, batch: Batch) -> None:
        self._chain.send(replace(batch, collector=self._collector))

    def _flags(self, event: Event) -> int:
        """Returns an event's `xp_event_flag`s. A stack sample counts only if it was named."""
        query, flags = self._options.query, int(XP.EVENT_IS_FROM_PYTHON)
        if event.kind == "sample" and not any(
            selector.matches_event(event) for selector in query.selectors
        ):
            flags |= XP.EVENT_IS_CONTEXT
        elif query.pair[1].matches_event(event) if query.pair else event.phase != "begin":
            flags |= XP.EVENT_IS_COUNTED
        return flags


class _SpanIds:
    """Gives ids to the spans that a plug-in emits without, by pairing last in, first out."""

    def __init__(self) -> None:
        self._open: Recent[tuple[str, int, int, str], list[int]] = Recent(_MOST_OPEN_NAMES)
        self._unused = count(_FIRST_SPAN_ID)

    def of(self, event: Event) -> int:
        """Returns an id that a begin or an end shares with its partner alone."""
        key = event.kind, event.pid, event.tid, event.name
        open_ids = self._open.pop(key, [])
        if event.phase == "begin":
            span_id = next(self._unused)
            open_ids.append(span_id)
            del open_ids[:-_DEEPEST_NESTING]
        else:
            span_id = open_ids.pop() if open_ids else next(self._unused)
        if open_ids:
            self._open[key] = open_ids
        return span_id
