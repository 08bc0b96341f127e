"""Reports how far a capture can be trusted: what was dropped, cut short or filtered out."""

from collections.abc import Iterable, Iterator, Sequence

from xprobe.analysis.results import CaptureQuality
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.common_notices import added_up, events_lost_notice
from xprobe.events import Notice
from xprobe.merged_notices import Origin, merge_notices
from xprobe.missed import total_ns
from xprobe.notices import NoticeCode
from xprobe.text import counted
from xprobe.units import format_duration


def quality_of(
    sources: Sequence[Source], events: int, min_duration_ns: int | None
) -> CaptureQuality:
    """Adds up what the headers and footers of some sources say of their quality."""
    quality = CaptureQuality(
        events=events,
        dropped=sum(source.dropped for source in sources),
        complete=all(source.is_complete for source in sources),
    )
    filters = [source.header.min_duration_ns or 0 for source in sources if source.header]
    if threshold := max([min_duration_ns or 0, *filters]):
        quality.min_duration_ns = threshold
    if errors := [
        source.footer.clock_error_ns
        for source in sources
        if source.footer and source.footer.clock_error_ns
    ]:
        quality.clock_error_ns = max(errors)
    if missed_ns := sum(total_ns(source.missed) for source in sources):
        quality.missed_ns = missed_ns
    return quality


def read_quality(
    capture: Capture, events: int, min_duration_ns: int | None = None
) -> tuple[CaptureQuality, list[Notice]]:
    """Returns a capture's quality, and a notice for each known flaw of the files that were read."""
    sources = capture.sources
    quality = quality_of(sources, events, min_duration_ns)
    warnings = [*capture_warnings(sources, quality), *added_up(capture.warnings)]
    warnings += once_for_all(sources, [source.warnings for source in sources])
    if capture.skipped_lines:
        quality.skipped_lines = capture.skipped_lines
        message = (
            f"Left out {counted(capture.skipped_lines, 'invalid line')}; `xprobe check` lists them."
        )
        warnings.append(Notice(code=NoticeCode.INVALID_LINES_SKIPPED, message=message))
    if capture.unknown_records:
        message = f"Passed over {counted(capture.unknown_records, 'record')} of an unknown kind."
        warnings.append(Notice(code=NoticeCode.UNKNOWN_RECORDS, message=message))
    ids = [
        source.header.capture_id for source in sources if source.header and source.header.capture_id
    ]
    if capture.has_repeats or len(set(ids)) < len(ids):
        message = "One capture was given more than once, so its events count more than once."
        warnings.append(Notice(code=NoticeCode.REPEATED_CAPTURE, message=message))
    return quality, distinct(warnings)


def once_for_all(sources: Sequence[Source], notices: Iterable[Iterable[Notice]]) -> list[Notice]:
    """Merges the notices of each source into one of each kind, which says who gave it."""
    origins = [
        Origin(source.label, {pid: process.rank for pid, process in source.processes.items()})
        for source in sources
    ]
    given = ((origin, one) for origin, own in zip(origins, notices, strict=True) for one in own)
    return merge_notices(given, origins)


def distinct(warnings: Iterable[Notice]) -> list[Notice]:
    """Returns notices without their repeats, in order."""
    return list({notice.line(): notice for notice in warnings}.values())


def never_fired_names(sources: Iterable[Source]) -> set[str]:
    """Returns the names of the probes that the sources' notices say never fired."""
    names: set[str] = set()
    for source in sources:
        for notice in source.warnings:
            if notice.code == NoticeCode.PROBE_NEVER_FIRED:
                names.update(notice.names or ())
    return names


def capture_warnings(sources: Sequence[Source], quality: CaptureQuality) -> Iterator[Notice]:
    """Yields a notice for each way in which the sources are incomplete."""
    if quality.dropped:
        worst = max(sources, key=lambda source: source.dropped)
        samples = sum(source.dropped_samples for source in sources)
        yield events_lost_notice(quality.dropped, samples, worst.header, worst.label)
    yield from once_for_all(sources, map(_unfinished, sources))
    if any(source.windows for source in sources):
        message = (
            "Only windows of time were recorded. Counts are of those alone, and what an edge cuts "
            "is unmatched, so latencies near a window's length are under-represented."
        )
        yield Notice(code=NoticeCode.WINDOWED, message=message)
    if quality.min_duration_ns:
        message = (
            f"Only latencies of at least {format_duration(quality.min_duration_ns)} were kept. "
            "The counts and percentiles are of those alone."
        )
        yield Notice(code=NoticeCode.MIN_DURATION_FILTER, message=message)


def _unfinished(source: Source) -> Iterator[Notice]:
    if source.is_cut_short:
        message = f"{source.label} is cut short. It was read up to its last whole line."
        yield Notice(code=NoticeCode.CAPTURE_TRUNCATED, message=message)
    if missing := [name for name in ("header", "footer") if not getattr(source, name)]:
        message = (
            f"{source.label} has no {' and no '.join(missing)}, so events may be missing "
            "that nothing counted."
        )
        yield Notice(code=NoticeCode.CAPTURE_INCOMPLETE, message=message)
