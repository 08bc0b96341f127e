"""Builds the parts of a pipeline around a capture in memory, and feeds them as sessions do."""

import io
import json

from xprobe.collectors.batch import XP, BatchBuilder
from xprobe.recording.options import Options
from xprobe.recording.pipeline.cutoff import Cutoff
from xprobe.recording.pipeline.filters import Chain
from xprobe.recording.pipeline.inlet import Inlet
from xprobe.recording.pipeline.sink import CaptureSink
from xprobe.selectors import Query, parse_selector

COUNTED, CONTEXT = XP.EVENT_IS_COUNTED, XP.EVENT_IS_CONTEXT


def native_batch(events, flags=0):
    """Returns what a native drain would make of events. A begin never counts."""
    builder = BatchBuilder()
    for event in events:
        own_flags = flags & ~COUNTED if event.phase == "begin" else flags
        builder.add(event, own_flags, event.span_id or 0)
    return builder.build()


class SmallPipeline:
    """Has an inlet for each selector, as if each had a collector of its own."""

    def __init__(self, selectors, *filters, has_cutoff=False, **options):
        query = Query(tuple(map(parse_selector, selectors)))
        options, self.written = Options(query=query, **options), io.BytesIO()
        self.capture = CaptureSink(self.written, options, on_record=lambda record: None)
        self.totals = self.capture.totals
        cutoff = Cutoff(self.capture.room) if has_cutoff else None
        self._chain = Chain([*filters, cutoff] if cutoff else filters, self.capture.write)
        self.inlets = [
            Inlet(selector.kind, [selector], options, self._chain, self.capture, cutoff)
            for selector in query.selectors
        ]

    def release(self, drained_ns, is_last=False):
        for inlet in self.inlets:
            inlet.flush()
        self._chain.release(drained_ns, is_last)

    def records(self, kind=None):
        found = map(json.loads, self.written.getvalue().splitlines())
        return [record for record in found if kind in (None, record["kind"])]
