"""Defines the result of one interval, and that of them all."""

from datetime import UTC, datetime, timedelta
from typing import Any

from xprobe.analysis.measure.results import MeasureResult
from xprobe.events import ClockPair, Model

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Interval(Model):
    """Says which time a result is for: from `start_ns` up to, and not including, `end_ns`."""

    # The first interval is 0.
    index: int
    start_ns: int
    end_ns: int
    # This is its start on the wall clock, in ISO 8601, where that is known.
    time: str | None

    @classmethod
    def of(cls, index: int, start_ns: int, end_ns: int, clocks: ClockPair | None) -> "Interval":
        time = None
        if clocks:
            since_epoch_ns = clocks.realtime_ns + start_ns - clocks.monotonic_ns
            start = _EPOCH + timedelta(microseconds=since_epoch_ns // 1000)
            time = start.isoformat(timespec="microseconds")
        return cls(index=index, start_ns=start_ns, end_ns=end_ns, time=time)


class IntervalResult(MeasureResult):
    """Holds the result of `measure` for the instances that ended in one interval."""

    interval: Interval


class WholeResult(MeasureResult):
    """Holds the result of `measure`. With `--interval`, it also has that of each interval."""

    intervals: list[IntervalResult] | None = None


def fields_of(result: MeasureResult) -> dict[str, Any]:
    """Returns the fields that a result has been given, from which to make a wider one."""
    return {name: getattr(result, name) for name in result.model_fields_set}
