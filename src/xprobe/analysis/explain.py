"""`explain`: where the slowest instances spent their time, beside a typical one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xprobe.analysis.breakdown import Breakdown, Splitter
from xprobe.analysis.caveats import distinct
from xprobe.analysis.measure import Analysis, Question
from xprobe.analysis.next_step import next_command
from xprobe.analysis.results import Measurement, MeasureResult
from xprobe.analysis.statements import statement
from xprobe.analysis.surroundings import Recorded, Subject, Surroundings
from xprobe.analysis.verdict import Growth, describe, in_parts, typical_of
from xprobe.analysis.verdict_results import Verdict
from xprobe.capture.store import Capture
from xprobe.errors import usage_error
from xprobe.events import Notice
from xprobe.selectors import Query, parse_selector
from xprobe.text import listing

_MOST_MEASUREMENTS = 20
# The verdict is drawn from at most so many of the slowest.
_MOST_SLOW = 1000
_AROUND_MEDIAN = 50
_STEPS = "span:ProfilerStep#*"


def can_explain(capture: Capture) -> bool:
    """With no selector given."""
    has_context = any(each.header and each.header.context for each in capture.sources)
    return has_context or _has_steps(capture)


def explain(capture: Capture, question: Question) -> MeasureResult:
    if not question.query.selectors:
        question = replace(question, query=_default_query(capture))
    # The typical instance is among those that a filter would leave out.
    least_ns = question.min_duration_ns or -(2**63)
    analysis = Analysis(capture, replace(question, min_duration_ns=None))
    analysis.require_samples()
    largest = sorted(analysis.numbered.items(), key=lambda item: -item[1].latency_ns.total)
    chosen = {number: each for number, each in largest[:_MOST_MEASUREMENTS] if each.count}
    subjects = _subjects(capture, chosen, question.slowest)
    result = analysis.result()
    everyone = [each for same in subjects.values() for each in same]
    surroundings = Surroundings(capture, analysis.shapes, everyone)
    splitter = Splitter(capture.sources, surroundings)
    for number, measurement in chosen.items():
        own = subjects[number]
        source, recorded = capture.sources[own[0].source], surroundings.recorded[own[0].source]
        is_filtered = bool(result.capture.min_duration_ns) and not measurement.from_selector
        growth = _explain(
            measurement, [(each, splitter.split(each)) for each in own], is_filtered, least_ns
        )
        assert measurement.verdict
        measurement.verdict.next_command = next_command(
            source, measurement, growth, recorded.scheduling
        )
    used = [surroundings.recorded[index] for index in {each.source for each in everyone}]
    notices = [*_lacking(used), *_caveats(everyone, [*chosen.values()], len(largest))]
    result.warnings = distinct([*result.warnings, *notices])
    return result


def _has_steps(capture: Capture) -> bool:
    steps = "SELECT 1 FROM event_rows WHERE kind = 'span' AND name LIKE 'ProfilerStep#%' LIMIT 1"
    return bool(capture.database.execute(steps).fetchone())


def _default_query(capture: Capture) -> Query:
    if _has_steps(capture):
        return Query((parse_selector(_STEPS),))
    if any(each.header and each.header.selectors for each in capture.sources):
        return Query()
    raise usage_error(
        "Say what to explain, with -e or with --from and --to.",
        "`xprobe measure FILE` prints a selector for each span of a capture.",
    )


def _subjects(
    capture: Capture, chosen: dict[int, Measurement], slowest: int
) -> dict[int, list[Subject]]:
    """Slowest first."""
    numbers, most = ", ".join(map(str, chosen)) or "NULL", max(slowest, _MOST_SLOW)
    query = statement("explained", numbers=numbers, slowest=most, around_median=_AROUND_MEDIAN)
    subjects: dict[int, list[Subject]] = {}
    for number, *row in capture.database.execute(query).fetchall():
        subjects.setdefault(number, []).append(Subject(*row))
    return subjects


def _explain(
    measurement: Measurement,
    split: Sequence[tuple[Subject, Breakdown]],
    is_filtered: bool,
    least_ns: int,
) -> Growth:
    median_ns = measurement.latency_ns.p50 or 0
    band = [breakdown for each, breakdown in split if each.is_typical]
    typical = Breakdown() if is_filtered else typical_of(band, median_ns)
    measurement.typical_ns = None if is_filtered else in_parts(typical)
    for instance, (_, breakdown) in zip(measurement.slowest, split, strict=False):
        describe(instance, breakdown, typical)
    measurement.slowest = [each for each in measurement.slowest if each.latency_ns >= least_ns]
    timed = [(each.end_ns - each.start_ns, breakdown) for each, breakdown in split[:_MOST_SLOW]]
    slow = [each for ns, each in timed if ns > median_ns and ns >= least_ns and not is_filtered]
    is_growth = bool(slow)
    if not is_growth:
        slow, typical = [each for ns, each in timed if ns >= least_ns], Breakdown()
    growth = Growth.of(slow, typical)
    of_what = "the time above the median" if is_growth else "the time"
    measurement.verdict = Verdict(
        slow_instances=len(slow),
        excess_ns=growth.total_ns,
        findings=[growth.finding(part, of_what) for part in growth.ranked()],
        next_command=None,
    )
    if idle := growth.gpu_idle(len(slow), is_growth):
        measurement.verdict.gpu_idle = idle
    return growth


def _lacking(used: Sequence[Recorded]) -> Iterator[Notice]:
    missing = {
        "sched:off_cpu": any(not each.scheduling for each in used),
        "syscall:*": any(not each.syscalls for each in used),
        "python:gil": any(each.is_python and not each.gil for each in used),
        "python:gc": any(each.is_python and not each.gc for each in used),
    }
    if names := [name for name, is_missing in missing.items() if is_missing]:
        message = (
            f"The capture lacks {listing(names)}, so time that only they could explain is unknown, "
            "or for GC counts as work. Record with `xprobe trace --explain`, or run `xprobe "
            "explain` on the live process."
        )
        yield Notice(code="CONTEXT_MISSING", message=message, names=names)


def _caveats(
    subjects: Sequence[Subject], explained: Sequence[Measurement], measured: int
) -> Iterator[Notice]:
    if any(each.is_async for each in subjects):
        message = (
            "A coroutine, generator or asynchronous range shares its thread. Its parts are all "
            "that the thread did meanwhile, also for other tasks; io in an event loop's poll "
            "means that every task was waiting, for input or for a timer."
        )
        yield Notice(code="SHARED_THREAD", message=message)
    if any(each.end_tid not in (each.tid, 0) for each in subjects):
        message = (
            "Some of these start on one thread and end on another. The parts are those of the "
            "thread that ends them, so its wait for the other shows as lock or io."
        )
        yield Notice(code="CROSSES_THREADS", message=message)
    if any(each.typical_ns is None for each in explained):
        message = (
            "Only slow spans were recorded, so there is no typical one. A cause is the largest "
            "part, and not the one that grew most."
        )
        yield Notice(code="NO_TYPICAL_INSTANCE", message=message)
    if measured > _MOST_MEASUREMENTS:
        message = f"Only the {_MOST_MEASUREMENTS} largest are explained. Name others with -e."
        yield Notice(code="NOT_ALL_EXPLAINED", message=message)
