"""The warnings that go with a result: everything that could make its figures mislead."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from xprobe.analysis.measure.results import CaptureQuality, Measurement
from xprobe.analysis.pairing.policies import span_and_work
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.events import Notice
from xprobe.missed import total_ns
from xprobe.notices import NoticeCode
from xprobe.selectors import parse_selector
from xprobe.text import counted, listing
from xprobe.units import format_duration


def quality_of(
    sources: Sequence[Source], events: int, min_duration_ns: int | None
) -> CaptureQuality:
    quality = CaptureQuality(
        events=events,
        dropped=sum(source.dropped for source in sources),
        complete=all(source.is_complete for source in sources),
    )
    filters = [source.header.min_duration_ns or 0 for source in sources if source.header]
    if threshold := max([min_duration_ns or 0, *filters]):
        quality.min_duration_ns = threshold
    if errors := [
        each.footer.clock_error_ns for each in sources if each.footer and each.footer.clock_error_ns
    ]:
        quality.clock_error_ns = max(errors)
    if missed_ns := sum(total_ns(each.missed) for each in sources):
        quality.missed_ns = missed_ns
    return quality


def read_quality(
    capture: Capture, events: int, min_duration_ns: int | None = None
) -> tuple[CaptureQuality, list[Notice]]:
    """What is known to be wrong with, or missing from, the files that were read."""
    sources = capture.sources
    quality = quality_of(sources, events, min_duration_ns)
    warnings = [*capture_warnings(sources, quality), *capture.warnings]
    warnings += [each for source in sources for each in source.warnings]
    if capture.skipped_lines:
        quality.skipped_lines = capture.skipped_lines
        message = (
            f"Left out {counted(capture.skipped_lines, 'invalid line')}; `xprobe check` lists them."
        )
        warnings.append(Notice(code=NoticeCode.INVALID_LINES_SKIPPED, message=message))
    if capture.unknown_records:
        message = f"Passed over {counted(capture.unknown_records, 'record')} of an unknown kind."
        warnings.append(Notice(code=NoticeCode.UNKNOWN_RECORDS, message=message))
    ids = [each.header.capture_id for each in sources if each.header and each.header.capture_id]
    if capture.has_repeats or len(set(ids)) < len(ids):
        message = "One capture was given more than once, so its events count more than once."
        warnings.append(Notice(code=NoticeCode.REPEATED_CAPTURE, message=message))
    return quality, distinct(warnings)


def distinct(warnings: Iterable[Notice]) -> list[Notice]:
    return list({each.line(): each for each in warnings}.values())


def capture_warnings(sources: Sequence[Source], quality: CaptureQuality) -> Iterator[Notice]:
    if quality.dropped:
        worst = max(sources, key=lambda each: each.dropped)
        yield Notice.events_lost(quality.dropped, worst.header, worst.label)
    for source in sources:
        if source.is_cut_short:
            message = f"{source.label} is cut short. It was read up to its last whole line."
            yield Notice(code=NoticeCode.CAPTURE_TRUNCATED, message=message)
        if missing := [name for name in ("header", "footer") if not getattr(source, name)]:
            message = (
                f"{source.label} has no {' and no '.join(missing)}, so events may be missing "
                "that nothing counted."
            )
            yield Notice(code=NoticeCode.CAPTURE_INCOMPLETE, message=message)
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


def warn_about(
    measurements: Sequence[Measurement], code: str, amount: Callable[[Measurement], int], text: str
) -> Iterator[Notice]:
    """Yields one warning for all the measurements whose `amount` is not 0, if there are any."""
    if names := list(dict.fromkeys(each.name for each in measurements if amount(each))):
        total = sum(map(amount, measurements))
        message = text.format(names=listing(names), events=counted(total, "event"), total=total)
        yield Notice(code=code, message=message, names=names)


def measurement_warnings(measurements: Sequence[Measurement]) -> Iterator[Notice]:
    about = partial(warn_about, measurements)
    yield from _unmatched_of_pair([each for each in measurements if each.kind == "pair"])
    yield from about(
        NoticeCode.UNMATCHED_EVENTS,
        lambda each: (each.unmatched_start + each.unmatched_end) * (each.kind != "pair"),
        "{events} of {names} had no partner, and so no latency: under way at an edge of the "
        "recording, left by an exception or longjmp, never returning, or lost.",
    )
    yield from about(
        NoticeCode.NO_EXIT_MATCHED,
        lambda each: each.kind == "function" and not each.count and each.unmatched_start > 1,
        "No call of {names} was seen to end. If it does return, it leaves by a way that xprobe "
        "cannot match to its entry, as code does that pops its own arguments.",
    )
    yield from about(
        NoticeCode.AMBIGUOUS_MATCHES,
        lambda each: each.ambiguous * (each.match == "exact"),
        "{total:,} of the pairs have a correlation id that several starts or calls share, so they "
        "were paired by time, and perhaps wrongly. `xprobe check` shows repeated ids.",
    )
    yield from about(
        NoticeCode.NEGATIVE_LATENCIES,
        lambda each: each.negative,
        "{total:,} of the latencies of {names} are negative: the end came first.",
    )
    yield from about(
        NoticeCode.INDIRECT_TAIL_CALL,
        lambda each: each.tail_calls or 0,
        "{total:,} of the spans of {names} end at an indirect tail call, and leave out the time "
        "spent in the function that it went to.",
    )
    yield from about(
        NoticeCode.APPROXIMATE_PERCENTILES,
        lambda each: each.approximate,
        "Percentiles come from a histogram and are within 6.25%. The other figures are exact.",
    )


def _unmatched_of_pair(rows: Sequence[Measurement]) -> Iterator[Notice]:
    """The rows are all of one `--from` and `--to`."""
    starts = sum(each.unmatched_start for each in rows)
    ends = sum(each.unmatched_end for each in rows)
    if not starts and not ends:
        return
    first = rows[0]
    start, end = (parse_selector(each or "") for each in (first.from_selector, first.to_selector))
    if first.match == "exact" and span_and_work(start, end):
        spans, work = (ends, starts) if start.is_gpu_work else (starts, ends)
        message = (
            f"Left out {counted(work, 'GPU operation')} launched outside the selected spans, and "
            f"{counted(spans, 'span')} in which none of the selected work was launched."
        )
    else:
        message = (
            f"{counted(starts, 'event')} of {start.text} and {ends:,} of {end.text} had no "
            "partner, and so no latency."
        )
        if first.match not in ("exact", "next") and starts >= sum(each.count for each in rows) > 0:
            message += " If one end serves all the starts before it, use --match next."
    yield Notice(code=NoticeCode.UNMATCHED_EVENTS, message=message, names=[first.name])
