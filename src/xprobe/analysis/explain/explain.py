"""Implements `explain`, which shows where the slowest instances spent their time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xprobe.analysis.collectives.calls import read_ranks
from xprobe.analysis.collectives.matching import match
from xprobe.analysis.collectives.operations import is_gloo_range
from xprobe.analysis.collectives.report import add_collectives
from xprobe.analysis.critical_path.report import add_critical_path
from xprobe.analysis.explain.actors import Actors
from xprobe.analysis.explain.breakdown import Breakdown, Splitter
from xprobe.analysis.explain.chains.ranks.late_ranks import LateRanks
from xprobe.analysis.explain.chains.report import ChainFinder
from xprobe.analysis.explain.context_gaps import ContextGaps
from xprobe.analysis.explain.gpu_verdict import (
    adds_to_gpu_verdict,
    adopt_gpu_verdict,
    says_only_that,
)
from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.explain.next_step import next_command
from xprobe.analysis.explain.rank_verdict import adopt_straggler
from xprobe.analysis.explain.recorded import Recorded
from xprobe.analysis.explain.scenes.scene import Scene
from xprobe.analysis.explain.scenes.tasks import Tasks
from xprobe.analysis.explain.step_phases import add_phase_growth
from xprobe.analysis.explain.subjects import Subject, choose_subjects
from xprobe.analysis.explain.verdict import Comparison
from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.keys import is_by_code
from xprobe.analysis.measure.measure import Analysis
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.recorded_pair import values_before_keys
from xprobe.analysis.measure.results import Measurement, MeasureResult
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.quality import distinct
from xprobe.analysis.row_choice import most_telling_first
from xprobe.analysis.steps.spans import has_gpu_work, step_groups
from xprobe.analysis.unit.choice import finds_unit
from xprobe.analysis.unit.explaining import explain_unit
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.capture.store import Capture
from xprobe.errors import usage_error
from xprobe.events import Notice
from xprobe.kinds import GPU_WORK_KINDS
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector, parse_selector
from xprobe.text import counted, listing
from xprobe.units import format_duration

_MOST_MEASUREMENTS = 20
_MOST_WITH_VALUES = 200
# A gap in the context that is a smaller share of its instance needs no warning.
_NOTABLE_GAP = 0.01
_STEPS = "span:ProfilerStep#*"
_GLOO = "span:gloo:*"


class Workings(NamedTuple):
    """Holds what `explain` worked with, by which the report looks closer at some instances."""

    # There is one for each row that has a verdict, in the order of `most_telling_first`.
    comparisons: list[Comparison]
    scene: Scene
    tasks: Tasks
    gaps: ContextGaps
    actors: Actors
    late_ranks: LateRanks


def explain(
    capture: Capture, question: Question, pairer: SpanPairer | None = None
) -> MeasureResult:
    """Returns the result of `measure`, with a verdict on each of its most telling measurements.

    A `pairer` that is given saves pairing spans again.
    """
    return explain_with_workings(capture, question, pairer)[0]


def explain_with_workings(
    capture: Capture, question: Question, pairer: SpanPairer | None
) -> tuple[MeasureResult, Workings | None]:
    """Does what `explain` does. There are no workings if it finds no unit of work."""
    workings = None

    def explain_rows(
        capture: Capture, question: Question, pairer: SpanPairer | None
    ) -> MeasureResult:
        nonlocal workings
        result, workings = _explain_rows(capture, question, pairer)
        return result

    if not question.query.selectors and finds_unit(capture):
        result = explain_unit(capture, question, pairer, explain_rows)
    else:
        result = explain_rows(capture, question, pairer)
    return result, workings


def _explain_rows(
    capture: Capture, question: Question, pairer: SpanPairer | None
) -> tuple[MeasureResult, Workings]:
    is_bare = not question.query.selectors
    if is_bare:
        pairer = pairer or SpanPairer(EventGroups(capture))
        by = values_before_keys(capture, question).by
        is_of_work = is_by_code(by) and has_gpu_work(pairer.groups)
        spans = _gpu_work(pairer.groups) if is_of_work else _default_spans(pairer.groups)
        question = replace(question, query=replace(question.query, spans=spans))
    # `--min-duration` applies afterwards, as the typical instance is among those that it drops.
    least_ns = question.min_duration_ns or -(2**63)
    # A group's slowest instances show their values, which only a listed instance has.
    has_values = ValueLookup(capture).all_values() is not None
    listed = max(question.slowest, _MOST_WITH_VALUES if has_values else 0)
    analysis = Analysis(capture, replace(question, min_duration_ns=None, slowest=listed), pairer)
    analysis.require_latencies()
    groups, measured = analysis.groups, analysis.measured
    result = analysis.result(to_explain=True)
    lookups = Lookups(analysis.pairer)
    # The instances of many values together have no typical one.
    rows = [row for row in result.measurements if row.count and not row.rest]
    if is_bare:
        rows = [row for row in rows if adds_to_gpu_verdict(row, result, lookups)]
    numbers = {id(row): number for number, row in measured.by_number.items()}
    chosen = {numbers[id(row)]: row for row in most_telling_first(rows)[:_MOST_MEASUREMENTS]}
    subjects = choose_subjects(groups, measured.instances, chosen, question.slowest)
    # The pairs of `--from` and `--to` can make room for the context. Spans stay with the pairer.
    analysis.release_pairs()
    matched = match(read_ranks(analysis.pairer))
    add_critical_path(analysis.pairer, result, matched.collectives)

    all_subjects = [subject for own in subjects.values() for subject in own]
    are_pairs = any(row.from_selector for row in chosen.values())
    gaps = ContextGaps(capture, groups.all, lookups.recorded, are_pairs)
    tasks = Tasks(lookups)
    actors = Actors(lookups, tasks, gaps, all_subjects)
    scene = Scene(lookups, tasks, actors.times())
    splitter = Splitter(scene, gaps, actors)
    comparisons = [Comparison(row, subjects[number], splitter) for number, row in chosen.items()]
    for comparison in comparisons:
        listed_ones = zip(comparison.subjects, comparison.measurement.slowest, strict=False)
        comparison.values = {subject: instance.values for subject, instance in listed_ones}
    for row in result.measurements:
        del row.slowest[question.slowest :]
    growths = []
    for comparison in comparisons:
        if result.capture.min_duration_ns:
            growths.append(comparison.without_typical(least_ns))
        else:
            growths.append(comparison.with_typical(least_ns))
    late_ranks = LateRanks(lookups, tasks, gaps, matched)
    ChainFinder(scene, tasks, gaps, actors, late_ranks).add_chains(comparisons)
    add_collectives(result, analysis.pairer, late_ranks)
    add_phase_growth(comparisons, result.steps or ())
    for comparison, growth in zip(comparisons, growths, strict=True):
        row = comparison.measurement
        row.slowest = [instance for instance in row.slowest if instance.latency_ns >= least_ns]
        assert row.verdict
        row.verdict.next_command = next_command(
            lookups, comparison, growth, analysis.question.query
        )

    sources = {subject.source for subject in all_subjects}
    used = [lookups.recorded[index] for index in sources]
    if not any(recorded.scheduling for recorded in used):
        adopt_straggler(result)
        adopt_gpu_verdict(result)
    notices = [
        *([] if says_only_that(result) else _lacking(used)),
        *_gaps([item for comparison in comparisons for item in comparison.breakdowns.items()]),
        *_caveats(actors, all_subjects, list(chosen.values()), len(rows)),
    ]
    result.warnings = distinct([*result.warnings, *notices])
    return result, Workings(comparisons, scene, tasks, gaps, actors, late_ranks)


def _has_steps(capture: Capture) -> bool:
    """Says whether a capture has the step spans of PyTorch's profiler."""
    steps = "SELECT 1 FROM event_rows WHERE kind = 'span' AND name LIKE 'ProfilerStep#%' LIMIT 1"
    return bool(capture.database.execute(steps).fetchone())


def _default_spans(groups: EventGroups) -> tuple[Selector, ...]:
    """Returns what to explain when no selector is given. None at all means what was recorded."""
    capture = groups.capture
    if _has_steps(capture):
        return (parse_selector(_STEPS),)
    if any(source.header and source.header.selectors for source in capture.sources):
        return ()
    steps = (
        selector_of_row(one.kind, one.row_name, one.name, role=one.torch_role)
        for one in step_groups(groups)
    )
    if texts := [text for text in dict.fromkeys(steps) if text]:
        return tuple(map(parse_selector, texts))
    if has_gpu_work(groups):
        return _gpu_work(groups)
    if any(group.kind == "span" and is_gloo_range(group.name) for group in groups.all):
        return (parse_selector(_GLOO),)
    raise usage_error(
        "Say what to explain, with -e or with --from and --to.",
        "`xprobe measure FILE` prints a selector for each span of a capture.",
    )


def _gpu_work(groups: EventGroups) -> tuple[Selector, ...]:
    kinds = sorted({group.kind for group in groups.all}.intersection(GPU_WORK_KINDS))
    return tuple(parse_selector(f"cuda:{kind}") for kind in kinds)


def _lacking(used: Sequence[Recorded]) -> Iterator[Notice]:
    """Warns of the kinds of context that were not recorded."""
    missing = {
        "sched:off_cpu": any(not recorded.scheduling for recorded in used),
        "syscall:*": any(not recorded.syscalls for recorded in used),
        "python:gil": any(recorded.is_python and not recorded.gil for recorded in used),
        "python:gc": any(recorded.is_python and not recorded.gc for recorded in used),
    }
    if names := [name for name, is_missing in missing.items() if is_missing]:
        message = (
            f"The capture lacks {listing(names)}, so time that only they could explain is unknown, "
            "or for GC counts as work. Record with `xprobe trace --explain`, or run `xprobe "
            "explain` on the live process."
        )
        yield Notice(code=NoticeCode.CONTEXT_MISSING, message=message, names=names)


def _gaps(breakdowns: Sequence[tuple[Subject, Breakdown]]) -> Iterator[Notice]:
    """Warns of the time that gaps in the context left unknown."""
    reasons: Counter[str] = Counter()
    affected = 0
    for subject, breakdown in breakdowns:
        if breakdown.gaps and breakdown.gaps.total() >= _NOTABLE_GAP * subject.latency_ns:
            reasons += breakdown.gaps
            affected += 1
    if affected:
        message = (
            f"The capture lacks context for {counted(affected, 'instance')} of the "
            f"{len(breakdowns):,} that were looked at, so "
            + "; ".join(
                f"{format_duration(ns)} is unknown ({why})" for why, ns in reasons.most_common()
            )
            + "."
        )
        yield Notice(code=NoticeCode.CONTEXT_MISSING, message=message)


def _caveats(
    actors: Actors, subjects: Sequence[Subject], explained: Sequence[Measurement], measured: int
) -> Iterator[Notice]:
    """Warns of the other limits of an explanation. `measured` counts all the measurements."""
    if actors.sharing:
        message = (
            "Some of these are generators, asynchronous ranges, or coroutines whose task was not "
            "followed. Their parts are all that their thread did meanwhile, also for others; io in "
            "an event loop's poll means that every task was waiting, for input or for a timer."
        )
        yield Notice(code=NoticeCode.SHARED_THREAD, message=message)
    on_threads = (subject for subject in subjects if actors.is_on_one_thread(subject))
    if any(subject.end_tid not in (subject.tid, 0) for subject in on_threads):
        message = (
            "Some of these start on one thread and end on another. The parts are those of the "
            "thread that ends them, and the chain starts there."
        )
        yield Notice(code=NoticeCode.CROSSES_THREADS, message=message)
    if any(row.typical_ns is None for row in explained):
        message = (
            "Only slow spans were recorded, so there is no typical one. A cause is the largest "
            "part, and not the one that grew most."
        )
        yield Notice(code=NoticeCode.NO_TYPICAL_INSTANCE, message=message)
    if measured > _MOST_MEASUREMENTS:
        message = (
            f"Only {_MOST_MEASUREMENTS} of {measured:,} rows are explained: those with the largest "
            "totals and the longest tails. Name others with -e or --where."
        )
        yield Notice(code=NoticeCode.NOT_ALL_EXPLAINED, message=message)
