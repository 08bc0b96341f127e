"""`measure --aggregate`: measurements from summaries that were kept in place of events."""

from collections.abc import Sequence

from xprobe.analysis.measure.caveats import capture_warnings, measurement_warnings, quality_of
from xprobe.analysis.measure.nothing_measured import nothing_measured
from xprobe.analysis.measure.probe_cost import assess_summaries
from xprobe.analysis.measure.results import (
    QUANTILES,
    Latency,
    Measurement,
    MeasureResult,
    nearest_rank,
)
from xprobe.analysis.measure.statistics import largest_first
from xprobe.analysis.row_names import row_names
from xprobe.capture.source import Source
from xprobe.events import Bucket, Summary
from xprobe.selectors import Selector


def measure_summaries(summaries: Sequence[Summary], source: Source) -> MeasureResult:
    """There is one summary for each kind and name."""
    found = [_measurement(each) for each in summaries]
    measurements = largest_first(
        [each for each in found if each.count or each.unmatched_start or each.unmatched_end]
    )
    quality = quality_of([source], events=0, min_duration_ns=None)
    warnings = [*capture_warnings([source], quality), *source.warnings]
    if not any(each.count for each in measurements):
        raise nothing_measured("no span ended while recording", [], warnings, {})
    warnings += measurement_warnings(measurements)
    warnings[:0] = assess_summaries(list(zip(found, summaries, strict=True)), source)
    return MeasureResult(measurements=measurements, instants=[], capture=quality, warnings=warnings)


def under_row_names(summaries: Sequence[Summary], selectors: Sequence[Selector]) -> list[Summary]:
    """Gives names that number themselves the name of their row. They have yet to be merged."""
    shared = row_names({(each.kind, each.name): each.count for each in summaries}, selectors)
    return [
        each.model_copy(update={"name": shared.get((each.kind, each.name), each.name)})
        for each in summaries
    ]


def _measurement(summary: Summary) -> Measurement:
    count, least, most, histogram = summary.count, summary.min_ns, summary.max_ns, summary.histogram
    quantiles = [
        min(max(_middle_at(histogram, nearest_rank(count, thousandths)), least), most)
        for thousandths in QUANTILES.values()
    ]
    measurement = Measurement(
        kind=summary.kind,
        name=summary.name,
        match="exact",
        confidence="exact",
        count=count,
        unmatched_start=max(summary.begun - count - summary.too_short, 0),
        unmatched_end=summary.unmatched_end,
        ambiguous=0,
        negative=0,
        latency_ns=Latency.of(count, summary.total_ns, least, most, quantiles),
        approximate=True,
        probe_cost_ns=summary.probe_cost_ns,
        slowest=[],
        histogram=histogram,
    )
    if summary.errors is not None:
        measurement.errors = summary.errors
    if summary.tail_calls:
        measurement.tail_calls = summary.tail_calls
    return measurement


def _middle_at(histogram: list[Bucket], rank: int) -> int:
    """The middle of the bucket that holds the sample of that rank, counted from 1."""
    for bucket in histogram:
        rank -= bucket.count
        if rank <= 0:
            return (bucket.from_ns + bucket.to_ns) // 2
    return histogram[-1].from_ns if histogram else 0
