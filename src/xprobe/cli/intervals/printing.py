"""Prints the results of intervals: as tables, as lines of JSON, or in one document."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from xprobe.analysis.measure.intervals.judging import Judge
from xprobe.analysis.measure.intervals.results import IntervalResult, WholeResult, fields_of
from xprobe.analysis.measure.limits import Limit
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import MeasureResult
from xprobe.cli.intervals.table import print_interval
from xprobe.cli.output import Output
from xprobe.collectors.bounded import Recent
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.render.terminal import print_error

# A table is wrong without these, so each table that they concern has them.
_REPEATED = (NoticeCode.EVENTS_DROPPED, NoticeCode.AGGREGATE_SATURATED)


class Printer:
    """Checks each interval against the limits, and prints it."""

    def __init__(
        self,
        output: Output,
        question: Question,
        limits: Sequence[Limit],
        interval_ns: int,
        as_one_document: bool,
    ) -> None:
        self._output, self.as_one_document = output, as_one_document
        self._judge = Judge(limits, question.query.spans, interval_ns)
        self._kept: list[IntervalResult] = []
        self._origin_ns: int | None = None
        self._warned_of: Recent[object, None] = Recent()

    def print(self, result: IntervalResult, failure: XprobeError | None = None) -> None:
        """Prints a result, or keeps it for the document. `failure` says why it has no figures."""
        crossed = self._judge.check(result)
        if failure and not crossed:
            self._judge.note_failure(failure)
        failure = failure or crossed
        if self.as_one_document:
            if failure:
                result.fail(failure)
            self._kept.append(result)
            return
        if self._origin_ns is None:
            self._origin_ns = result.interval.start_ns
        render = partial(print_interval, result=result, origin_ns=self._origin_ns)
        self._output.result(result, render, self._new_warnings(result), failure)

    def finish(self, whole: MeasureResult | None) -> int:
        """Returns the exit status. Only a document needs `whole`, the result of all the time."""
        failure = self._judge.outcome()
        if self.as_one_document:
            assert whole
            document = WholeResult(**fields_of(whole))
            document.intervals = self._kept
            return self._output.result(document, lambda console: None, (), failure)
        if failure:
            with suppress(OSError):
                print_error(self._output.stderr, failure)
        return failure.exit_status if failure else 0

    def _new_warnings(self, result: IntervalResult) -> list[Notice]:
        """Returns the warnings to print with a table. Most are worth reading only once."""
        subjects = [(one.code, one.selector, *(one.names or ())[:1]) for one in result.warnings]
        new = [
            notice
            for notice, subject in zip(result.warnings, subjects, strict=True)
            # The table itself says why it has no row.
            if notice.code != NoticeCode.NO_EVENTS
            if notice.code in _REPEATED or subject not in self._warned_of
        ]
        self._warned_of.update(dict.fromkeys(subjects))
        return new
