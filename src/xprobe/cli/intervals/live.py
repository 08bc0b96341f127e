"""Prints each interval while the recording goes on."""

import os
import threading
from collections import Counter
from dataclasses import replace
from queue import SimpleQueue

from xprobe.analysis.measure.aggregates import result_of_summaries, under_row_names
from xprobe.analysis.measure.intervals.results import Interval, IntervalResult, fields_of
from xprobe.analysis.measure.intervals.zeros import add_zeros
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import Measurement, MeasureResult
from xprobe.capture.source import Source
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.cli.intervals.printing import Printer
from xprobe.cli.live_measuring import grouping_for
from xprobe.cli.live_target import LiveTarget
from xprobe.cli.measuring import Job
from xprobe.cli.output import Output
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.collectors.bounded import merge_summaries
from xprobe.common_notices import AGGREGATED
from xprobe.errors import Code, XprobeError
from xprobe.events import SAMPLERS, Notice, PairCounts
from xprobe.missed import within
from xprobe.notices import NoticeCode
from xprobe.recording.following import Following, IntervalTotals

# So many rows may wait for a slow reader. Each takes a few kilobytes.
_MOST_WAITING_ROWS = 50_000


def measure_while_recording(output: Output, job: Job, interval_ns: int, printer: Printer) -> int:
    """Records, prints each interval once it is over, and returns the exit status."""
    if job.aggregate:
        grouping = grouping_for(job.question, job.recording, job.keep)
    else:
        grouping = grouping_for(job.question, RecordingFlags(), None)
    relay = _Relay(job.question, printer)
    following = Following(
        interval_ns=interval_ns,
        on_interval=relay.put,
        is_done=lambda: relay.failure is not None,
        writes_events=bool(job.keep),
    )
    options = replace(
        job.options(grouping), aggregate=False, aggregate_events=not job.keep, following=following
    )
    # A line of progress would be torn by the tables.
    plain = replace(output, non_interactive=output.non_interactive or not printer.as_one_document)
    with LiveTarget(
        plain, options, job.recording, job.command, owns_stdout=output.as_json, show_warnings=False
    ) as live:
        relay.start()
        try:
            if job.keep:
                recording, _ = live.record_to(job.keep)
            else:
                recording = live.record(lambda: CaptureWriter.to_stream(os.devnull))
        finally:
            relay.close()
        if failure := relay.failure or (not relay.has_instances and recording.failure):
            raise failure
        whole = result_of(relay.whole, job.question)[0] if relay.whole else None
        if whole:
            whole.warnings += live.file_warnings
        status = printer.finish(whole)
    return live.exit_status or status


def result_of(
    totals: IntervalTotals, question: Question
) -> tuple[MeasureResult, XprobeError | None]:
    """Returns the result of some totals, and the error for which it lacks its pair, if it does."""
    warnings = [*totals.footer.warnings, *totals.warnings]
    if totals.may_lack_events and not totals.footer.dropped.keys() - SAMPLERS:
        message = "Events were dropped in or around this interval, so counts may be too low."
        warnings.append(Notice(code=NoticeCode.EVENTS_DROPPED, message=message))
    footer = totals.footer.model_copy(update={"warnings": warnings})
    if not totals.is_last:
        footer.missed = within(footer.missed, totals.start_ns, totals.end_ns)
    source = Source(AGGREGATED, totals.header, footer)
    summaries = [summary for summary in totals.summaries if summary.kind != "sample"]
    summaries = merge_summaries(under_row_names(summaries, question.query.selectors))
    try:
        return result_of_summaries(summaries, totals.pair_counts, source, question), None
    except XprobeError as error:
        if error.code != Code.AMBIGUOUS_PAIRING:
            raise
        spans = [summary for summary in summaries if not summary.is_pair]
        return result_of_summaries(spans, PairCounts(), source, question), error


class _Relay:
    """Prints intervals on a thread of its own, so that a slow reader holds up no drain."""

    def __init__(self, question: Question, printer: Printer) -> None:
        self._question, self._printer = question, printer
        self._queue: SimpleQueue[IntervalTotals | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._print_all, daemon=True)
        # Each of these is written by one thread alone.
        self._rows_put = self._rows_printed = 0
        self._pair: Measurement | None = None
        self.failure: BaseException | None = None
        self.has_instances = False
        # This adds up the intervals so far, if they are to be one document.
        self.whole: IntervalTotals | None = None

    def start(self) -> None:
        self._thread.start()

    def put(self, totals: IntervalTotals) -> None:
        if self._rows_put - self._rows_printed > _MOST_WAITING_ROWS and not self.failure:
            self.failure = XprobeError(
                Code.LIMIT_EXCEEDED,
                f"More than {_MOST_WAITING_ROWS:,} rows were waiting to be printed.",
                ["Read the output as it comes, give a longer --interval, or split by less."],
            )
        self._rows_put += len(totals.summaries) + 1
        self._queue.put(totals)

    def close(self) -> None:
        """Waits until all is printed."""
        self._queue.put(None)
        self._thread.join()

    def _print_all(self) -> None:
        try:
            while totals := self._queue.get():
                self._print(totals)
                self._rows_printed += len(totals.summaries) + 1
        except BaseException as error:
            self.failure = error

    def _print(self, totals: IntervalTotals) -> None:
        measured, failure = result_of(totals, self._question)
        clocks = totals.header.clock_pairs[0]
        interval = Interval.of(totals.index, totals.start_ns, totals.end_ns, clocks)
        result = IntervalResult(**fields_of(measured), interval=interval)
        self._pair = next((row for row in result.measurements if row.from_selector), self._pair)
        self.has_instances |= any(one.count or one.instants for one in totals.summaries)
        if not failure:
            add_zeros(result, self._question, totals.silent, self._pair)
        self._printer.print(result, failure)
        if self._printer.as_one_document:
            self.whole = _added(self.whole, totals, self._question.slowest)


def _added(earlier: IntervalTotals | None, totals: IntervalTotals, slowest: int) -> IntervalTotals:
    """Returns the totals of two intervals together."""
    # Only these of an interval's own warnings hold for the whole too.
    warnings = [one for one in totals.warnings if one.code == NoticeCode.AGGREGATE_SATURATED]
    if not earlier:
        return replace(totals, warnings=warnings)
    summaries = merge_summaries([*earlier.summaries, *totals.summaries])
    for summary in summaries:
        del summary.slowest[slowest:]
    counts = {
        name: getattr(earlier.pair_counts, name) + getattr(totals.pair_counts, name)
        for name in PairCounts.model_fields
        if name != "names"
    }
    dropped = Counter(earlier.footer.dropped) + Counter(totals.footer.dropped)
    return replace(
        totals,
        summaries=summaries,
        pair_counts=totals.pair_counts.model_copy(update=counts),
        may_lack_events=False,
        warnings=earlier.warnings or warnings,
        footer=totals.footer.model_copy(update={"dropped": dict(dropped)}),
    )
