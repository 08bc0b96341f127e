"""Gathers everything that the HTML report says about a capture."""

import shlex
from dataclasses import replace

from xprobe.analysis.excerpt.excerpt import Excerpt
from xprobe.analysis.explain.explain import Workings, explain_with_workings
from xprobe.analysis.explain.verdict import Comparison
from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.measure import Analysis
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.recorded_pair import values_before_keys
from xprobe.analysis.measure.results import Measurement, MeasureResult, Straggler
from xprobe.analysis.measure.statistics import identity, largest_first
from xprobe.analysis.measure.straggler import find_straggler
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.hot_spots import profiles
from xprobe.analysis.profiles.samplers import NOT_RUNNING
from xprobe.analysis.quality import distinct
from xprobe.analysis.report.charts import Charted
from xprobe.analysis.report.conclusion import judgement_of
from xprobe.analysis.report.flames import flame_graphs, with_short_kernel_names
from xprobe.analysis.report.instances import list_explained, list_slowest, placed
from xprobe.analysis.report.labels import row_labels
from xprobe.analysis.report.lanes import lanes_of
from xprobe.analysis.report.results import FlameGraph, RankFigures, Recording, Report
from xprobe.analysis.report.training import shown_steps, top_kernels
from xprobe.analysis.report.values import value_tables
from xprobe.analysis.row_choice import most_telling_first
from xprobe.analysis.unit.choice import finds_unit
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Header, Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Query
from xprobe.selectors.query import UNITS_OF_WORK

_MOST_LISTED, _MOST_CHARTED = 2000, 500
_SAID_ALOUD = (NoticeCode.WHERE_FILTER, NoticeCode.NO_EVENTS, Code.AMBIGUOUS_PAIRING)


def report(capture: Capture, question: Question | None = None) -> Report:
    """Measures, explains and charts a capture. All the steps share one pairing of its spans."""
    question = question or Question(query=Query())
    analysis = Analysis(capture, replace(question, all_spans=not question.query.spans))
    found = _without_flames(analysis, question)
    result = found.result
    _warn_of_samples(analysis.groups, result)
    graphs = _flame_graphs(capture, question, analysis.pairer)
    result.warnings = distinct([*result.warnings, *capture.warnings])
    # The command that writes the report says these too, as they change what it shows.
    capture.warnings += [notice for notice in result.warnings if notice.code in _SAID_ALOUD]
    graphs = with_short_kernel_names(graphs, result.measurements, found.labels)
    return replace(found, flame_graphs=graphs)


def _without_flames(analysis: Analysis, question: Question) -> Report:
    """Takes the steps that need the whole capture. What `explain` has read is freed after them."""
    capture = analysis.groups.capture
    groups, measured, pairer = analysis.groups, analysis.measured, analysis.pairer
    result = _result(analysis, is_pair_named=bool(question.query.pair or question.query.key))
    explained, workings, why_unexplained = None, None, None
    if any(row.count for row in measured.by_number.values()) or finds_unit(capture):
        try:
            explained, workings = explain_with_workings(capture, question, pairer)
        except XprobeError as error:
            # It asks what to explain if the capture does not say. The page has words for that.
            if error.code != Code.INVALID_USAGE:
                why_unexplained = error_notice(error).message
    rows, comparisons = _in_order(largest_first(measured.by_number.values()), workings)
    result.measurements = rows
    charted_rows = rows[:_MOST_CHARTED]
    charted = Charted(groups, measured, charted_rows)
    by_rank: list[list[RankFigures]] = []
    straggler: Straggler | Notice | None = None
    if rows and _has_several_ranks(capture):
        by_rank = charted.by_rank()
        straggler = find_straggler(groups, measured, bool(analysis.quality.where))
    listed = list_slowest(capture, charted, charted_rows)
    if workings:
        listed[: len(comparisons)] = list_explained(workings, comparisons)
    if explained:
        _adopt(result, explained)
        # Collectives that were matched one by one say more than totals.
        straggler = explained.straggler or _beside_collectives(straggler, result)
    labels = row_labels(groups, analysis.question, rows[:_MOST_LISTED])
    ranks = {figures.rank for row in by_rank for figures in row}
    return Report(
        recordings=sorted(
            map(_recording, capture.sources),
            key=lambda recording: (recording.complete, -recording.dropped),
        ),
        result=result,
        labels=labels,
        explained=[judgement_of(comparison.measurement) for comparison in comparisons],
        charts=charted.charts(),
        by_rank=by_rank,
        instances=placed(capture, charted, result.steps or (), listed),
        lanes=lanes_of(pairer, workings, listed),
        value_tables=value_tables(analysis, charted.latencies, charted_rows),
        steps=shown_steps(groups, charted, result.steps or ()),
        kernels=top_kernels(pairer, rows, labels) if result.gpu else [],
        ranks=sorted(ranks, key=lambda rank: (rank is None, rank)),
        straggler=straggler if isinstance(straggler, Straggler) else None,
        why_no_straggler=straggler.message if isinstance(straggler, Notice) else None,
        why_unexplained=why_unexplained,
        flame_graphs=[],
    )


def _in_order(
    rows: list[Measurement], workings: Workings | None
) -> tuple[list[Measurement], list[Comparison]]:
    """Puts the explained rows first, and returns the comparison of each of those too."""
    others = {_row_key(row): row for row in most_telling_first(rows)}
    comparisons = [
        comparison
        for comparison in (workings.comparisons if workings else ())
        if _row_key(comparison.measurement) in others
    ]
    explained = [others.pop(_row_key(comparison.measurement)) for comparison in comparisons]
    return [*explained, *others.values()], comparisons


def _row_key(row: Measurement) -> tuple[object, ...]:
    return row.from_selector, row.rest, *identity(row)


def _adopt(result: MeasureResult, explained: MeasureResult) -> None:
    """Takes over what `explain` says of the whole capture, so that the report agrees with it."""
    if explained.unit:
        # Most of xprobe's own candidates never fire. `explain` has those warnings that matter.
        result.warnings = [one for one in result.warnings if one.selector not in UNITS_OF_WORK]
    # Where both warn of one thing, the report's own warning covers more rows.
    given = {(one.code, one.selector) for one in result.warnings}
    result.warnings += [one for one in explained.warnings if (one.code, one.selector) not in given]
    result.unit, result.thread_times = explained.unit, explained.thread_times
    result.bottleneck, result.steps = explained.bottleneck, explained.steps
    result.collectives, result.critical_path = explained.collectives, explained.critical_path
    # Only `measure` has the launch latency.
    result.gpu = result.gpu or explained.gpu


def _beside_collectives(
    by_totals: Straggler | Notice | None, result: MeasureResult
) -> Straggler | Notice | None:
    """Returns what the totals say of a straggler, unless the collectives have shown none."""
    if not result.collectives or (
        isinstance(by_totals, Straggler) and by_totals.evidence == "slowest"
    ):
        return by_totals
    message = "No rank is late often enough, or by enough, to tell it from noise."
    return Notice(code=NoticeCode.NO_STRAGGLER, message=message)


def _warn_of_samples(groups: EventGroups, result: MeasureResult) -> None:
    """Adds the warnings of the samples that only `--explain` asked for, which are drawn too."""
    sampled = [
        group
        for group in groups.all
        if group.sampler and group.sampler not in NOT_RUNNING and group.instants
    ]
    if sampled and not result.profiles:
        profiles(groups, sampled, (), result.warnings)


def _flame_graphs(capture: Capture, question: Question, pairer: SpanPairer) -> list[FlameGraph]:
    """Draws what the question selects. That narrows the capture, so this step comes last."""
    known = len(capture.warnings)
    excerpt = Excerpt(capture, values_before_keys(capture, question), pairer)
    excerpt.narrow_for_stacks()
    # The measurements have already given all its other notices.
    new = capture.warnings[known:]
    capture.warnings[known:] = [one for one in new if one.code == NoticeCode.SPANS_FILTERED]
    return flame_graphs(capture, excerpt.current_pairer())


def _has_several_ranks(capture: Capture) -> bool:
    ((count,),) = capture.database.execute("SELECT count(DISTINCT rank) FROM ranks").fetchall()
    return bool(count > 1)


def _result(analysis: Analysis, is_pair_named: bool) -> MeasureResult:
    """Returns the result of `measure`, or an empty one where that command would fail.

    A capture with nothing to measure still has its quality, which often says why. Only a pair
    that the command itself names is an error if it cannot be made.
    """
    try:
        return analysis.result()
    except XprobeError as error:
        if error.code == Code.AMBIGUOUS_PAIRING and not is_pair_named:
            analysis.warnings.append(error_notice(error))
        elif error.code != Code.NO_MATCHED_SAMPLES:
            raise
        return MeasureResult(
            measurements=[], instants=[], capture=analysis.quality, warnings=analysis.warnings
        )


def _recording(source: Source) -> Recording:
    header, footer = source.header or Header(), source.footer
    start_ns, end_ns = header.start_ns, footer.end_ns if footer else None
    command = header.command
    return Recording(
        file=source.label,
        host=header.host,
        command=shlex.join(command) if isinstance(command, list) else command,
        selectors=", ".join(header.selectors) or None,
        imported_from=header.imported_from,
        duration_ns=None if start_ns is None or end_ns is None else end_ns - start_ns,
        stop_reason=footer.stop_reason if footer else None,
        dropped=source.dropped,
        complete=source.is_complete,
    )
