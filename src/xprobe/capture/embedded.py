"""Puts a capture's metadata into an export, and reads it back when the export is imported."""

from collections.abc import Iterable

from pydantic_core import to_json

from xprobe.capture.reading.records import parse_record
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.events import Header, Model, Notice
from xprobe.notices import NoticeCode
from xprobe.text import counted


def records_around_events(capture: Capture) -> list[tuple[list[Model], list[Model]]]:
    """Returns, for each source, the records to write before its events and after them.

    An unfinished source gets no footer, so that its export is not taken for complete either.
    """
    around: list[tuple[list[Model], list[Model]]] = []
    for source in capture.sources:
        footers: list[Model] = []
        header = (source.header or Header()).model_copy()
        if source.is_finished and source.footer:
            footers.append(source.footer)
        else:
            header.warnings, header.probes = source.warnings, source.probes
        if not around:
            header.warnings = header.warnings + _left_out(capture)
        around.append(([header, *source.descriptions()], footers))
    return around


def embed(capture: Capture) -> bytes:
    """Returns JSON that has, for each source, a list of its records that are not events."""
    records = [before + after for before, after in records_around_events(capture)]
    return to_json(records, exclude_none=True)


def embedded_sources(embedded: Iterable[Iterable[object]], label: str) -> list[Source]:
    """Rebuilds the sources from the parsed JSON that `embed` wrote."""
    sources = []
    for records in embedded:
        source = Source(label)
        for fields in records:
            if record := parse_record(to_json(fields), label):
                source.add(record)
        sources.append(source)
    return sources


def _left_out(capture: Capture) -> list[Notice]:
    """Returns warnings about the lines that were not read, and so are not in the export."""
    lacking = (
        (NoticeCode.INVALID_LINES_SKIPPED, capture.skipped_lines, "invalid line"),
        (NoticeCode.UNKNOWN_RECORDS, capture.unknown_records, "unknown record"),
    )
    return [
        Notice(code=code, message=f"This was exported without {counted(count, noun)}.")
        for code, count, noun in lacking
        if count
    ]
