"""Event JSONL."""

from collections.abc import Iterator

from xprobe.capture.database import EVENT_COLUMNS, fetch_batches
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.events import Header, Model

_FIELDS = ", ".join(f"""',"{name}":' || to_json({name})""" for name in list(EVENT_COLUMNS)[1:])
# `concat` passes over nulls, and so leaves out the fields that are absent.
_LINES = f"""SELECT concat('{{"kind":', to_json(kind), {_FIELDS}, '}}') FROM event_rows"""


def own_records(source: Source) -> tuple[list[Model], list[Model]]:
    """What goes before and after its events. What was not complete gets no footer."""
    before = source.records() if source.header else [Header(), *source.records()]
    if source.is_complete and source.footer:
        return before, [source.footer]
    assert isinstance(before[0], Header)
    before[0] = before[0].model_copy(update={"warnings": source.warnings, "probes": source.probes})
    return before, []


def chunks(capture: Capture) -> Iterator[bytes]:
    for index, source in enumerate(capture.sources):
        before, after = own_records(source)
        yield from (record.line() for record in before)
        for rows in fetch_batches(capture.database, f"{_LINES} WHERE source = {index}"):
            yield "".join([line + "\n" for (line,) in rows]).encode()
        yield from (record.line() for record in after)
