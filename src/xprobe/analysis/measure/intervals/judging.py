"""Applies `--fail-if` to each interval."""

from collections.abc import Sequence

from xprobe.analysis.measure.intervals.results import IntervalResult
from xprobe.analysis.measure.limits import Limit, cannot_check, check_limits
from xprobe.analysis.measure.results import MeasureResult
from xprobe.errors import CheckFailed, Code, XprobeError
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import counted, listing

# These grow with an interval's length.
_SUMS = ("count", "total")


class Judge:
    """Checks each interval by itself, and then says whether they have all passed."""

    def __init__(
        self, limits: Sequence[Limit], selectors: Sequence[Selector], interval_ns: int
    ) -> None:
        self._limits, self._interval_ns = limits, interval_ns
        self._intervals = self._failed = 0
        self._first_failure: XprobeError | None = None
        # These have had no latency in any interval so far. None stands for before the first.
        self._always_silent: set[str] | None = None
        self._instants = {selector.text for selector in selectors if selector.is_instant}
        self._has_latency = False

    def check(self, result: IntervalResult) -> XprobeError | None:
        """Returns the error for an interval that crosses a limit.

        One with no latency crosses no limit on latencies, and a short last one no least sum.
        """
        self._intervals += 1
        self._note_silence(result)
        is_short = result.interval.end_ns - result.interval.start_ns < self._interval_ns
        limits = [
            limit
            for limit in self._limits
            if not (is_short and limit.metric in _SUMS and limit.comparison.startswith("<"))
        ]
        if not any(row.count for row in result.measurements):
            limits = [limit for limit in limits if limit.metric in _SUMS]
        # The rows have their zeros, which the warnings would only repeat.
        failure = check_limits(result.model_copy(update={"warnings": []}), (), limits)
        is_undecided = failure and failure.code == Code.NO_MATCHED_SAMPLES
        if not failure or (is_undecided and not _has_rest(result)):
            return None
        self.note_failure(failure)
        return failure

    def note_failure(self, failure: XprobeError) -> None:
        self._failed += 1
        self._first_failure = self._first_failure or failure

    def outcome(self) -> XprobeError | None:
        """Returns the error for the whole run. A limit that was never applied must not pass."""
        if first := self._first_failure:
            failed = f"{self._failed:,} of {counted(self._intervals, 'interval')} failed"
            kind = CheckFailed if isinstance(first, CheckFailed) else XprobeError
            message = f"{failed}. The first: {first.message}"
            return kind(first.code, message, first.hints, first.details)
        of_latency = [limit for limit in self._limits if limit.metric != "count"]
        if not self._has_latency:
            return cannot_check(of_latency, "no interval has a latency")
        if silent := sorted((self._always_silent or set()) - self._instants):
            return cannot_check(of_latency, f"{listing(silent)} has no latency in any interval")
        return None

    def _note_silence(self, result: MeasureResult) -> None:
        self._has_latency |= any(row.count for row in result.measurements)
        reasons = (notice for notice in result.warnings if notice.code == NoticeCode.NO_EVENTS)
        silent = {name for one in reasons for name in (one.selector, *(one.names or ())) if name}
        self._always_silent = (
            silent if self._always_silent is None else self._always_silent & silent
        )


def _has_rest(result: MeasureResult) -> bool:
    return any(row.rest for row in result.measurements) or any(row.rest for row in result.instants)
