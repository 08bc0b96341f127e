"""A capture's records that are not events, as an export carries them."""

from collections.abc import Iterable

from pydantic_core import to_json

from xprobe.capture.reading.records import parse_record
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.events import Header, Model, Notice
from xprobe.notices import NoticeCode
from xprobe.text import counted


def records_around_events(capture: Capture) -> list[tuple[list[Model], list[Model]]]:
    """For each source, what goes before and after. What was not finished gets no footer."""
    around: list[tuple[list[Model], list[Model]]] = []
    for source in capture.sources:
        footers: list[Model] = [source.footer] if source.is_finished and source.footer else []
        header = (source.header or Header()).model_copy()
        if not footers:
            header.warnings, header.probes = source.warnings, source.probes
        if not around:
            header.warnings = header.warnings + _left_out(capture)
        around.append(([header, *source.descriptions()], footers))
    return around


def embed(capture: Capture) -> bytes:
    """JSON: for each source, a list of its records."""
    records = [before + after for before, after in records_around_events(capture)]
    return to_json(records, exclude_none=True)


def embedded_sources(embedded: Iterable[Iterable[object]], label: str) -> list[Source]:
    sources = []
    for records in embedded:
        sources.append(Source(label))
        for record in filter(None, (parse_record(to_json(each), label) for each in records)):
            sources[-1].add(record)
    return sources


def _left_out(capture: Capture) -> list[Notice]:
    lacking = (
        (NoticeCode.INVALID_LINES_SKIPPED, capture.skipped_lines, "invalid line"),
        (NoticeCode.UNKNOWN_RECORDS, capture.unknown_records, "unknown record"),
    )
    return [
        Notice(code=code, message=f"This was exported without {counted(count, noun)}.")
        for code, count, noun in lacking
        if count
    ]
