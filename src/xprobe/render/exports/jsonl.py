"""Exports Event JSONL, which is xprobe's own capture format."""

from collections.abc import Iterator

from xprobe.analysis.excerpt.excerpt import Excerpt
from xprobe.analysis.measure.question import Question
from xprobe.capture.database import EVENT_COLUMNS, fetch_batches
from xprobe.capture.embedded import records_around_events
from xprobe.capture.store import Capture
from xprobe.render.exports import EVERYTHING

_FIELDS = ", ".join(f"""',"{name}":' || to_json({name})""" for name in list(EVENT_COLUMNS)[1:])
# `concat` passes over nulls, and so leaves out the fields that are absent.
_LINES = f"""SELECT concat('{{"kind":', to_json(kind), {_FIELDS}, '}}') FROM event_rows"""


def chunks(capture: Capture, question: Question = EVERYTHING) -> Iterator[bytes]:
    Excerpt(capture, question).narrow()
    for index, (before, after) in enumerate(records_around_events(capture)):
        yield from (record.line() for record in before)
        for rows in fetch_batches(capture.database, f"{_LINES} WHERE source = {index}"):
            yield "".join([line + "\n" for (line,) in rows]).encode()
        yield from (record.line() for record in after)
