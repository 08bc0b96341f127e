"""Explains a capture's unit of work, or else its threads."""

from collections.abc import Callable
from dataclasses import replace

from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import MeasureResult
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.hot_spots import profiles
from xprobe.analysis.quality import distinct, read_quality
from xprobe.analysis.unit.choice import choose_unit
from xprobe.analysis.unit.threads import MOST_THREADS, thread_times
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import parse_selector
from xprobe.selectors.query import UNITS_OF_WORK
from xprobe.text import counted

_Explain = Callable[[Capture, Question, SpanPairer], MeasureResult]


def explain_unit(
    capture: Capture, question: Question, pairer: SpanPairer | None, explain: _Explain
) -> MeasureResult:
    """Chooses the unit of work, and has `explain` explain it."""
    lookups = Lookups(pairer or SpanPairer(EventGroups(capture)))
    unit = choose_unit(lookups)
    if unit.selector:
        query = replace(question.query, spans=(parse_selector(unit.selector),))
        result = explain(capture, replace(question, query=query), lookups.pairer)
    elif _is_filtered(capture, question):
        raise XprobeError(
            Code.NO_MATCHED_SAMPLES,
            "No step or request passed --min-duration or --where.",
            ["Loosen the filter, leave it out, or record for longer with --duration."],
        )
    else:
        result = _of_threads(lookups)
    # Of the candidates after the chosen one, nothing matters. Of those before, only that they could
    # not be recorded does.
    chosen_at = UNITS_OF_WORK.index(unit.selector) if unit.selector else len(UNITS_OF_WORK)
    earlier, later = UNITS_OF_WORK[:chosen_at], UNITS_OF_WORK[chosen_at + 1 :]
    result.warnings = [
        notice
        for notice in result.warnings
        if notice.selector not in later
        and (notice.selector not in earlier or notice.code == NoticeCode.LEFT_OUT)
    ]
    result.unit = unit
    return result


def _is_filtered(capture: Capture, question: Question) -> bool:
    headers = (source.header for source in capture.sources if source.header)
    was_filtered = any(header.min_duration_ns or header.where for header in headers)
    return was_filtered or bool(question.min_duration_ns or question.query.where)


def _of_threads(lookups: Lookups) -> MeasureResult:
    groups = lookups.pairer.groups
    quality, warnings = read_quality(lookups.capture, groups.event_count)
    result = MeasureResult(measurements=[], instants=[], capture=quality, warnings=[])
    result.thread_times, others = thread_times(lookups)
    if sampled := [group for group in groups.all if group.sampler == "cpu"]:
        result.profiles = profiles(groups, sampled, (), warnings)
    if others:
        message = (
            f"Only the {MOST_THREADS} busiest threads are explained, and "
            f"{counted(others, 'other')} ran too."
        )
        warnings.append(Notice(code=NoticeCode.NOT_ALL_EXPLAINED, message=message))
    result.warnings = distinct(warnings)
    return result
