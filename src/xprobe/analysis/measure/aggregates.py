"""Implements `measure --aggregate`, from the summaries that were kept in place of events."""

from collections.abc import Sequence

from xprobe.analysis.measure.caveats import measurement_warnings, nothing_measured
from xprobe.analysis.measure.probe_cost import assess_summaries
from xprobe.analysis.measure.results import (
    QUANTILES,
    Latency,
    Measurement,
    MeasureResult,
    nearest_rank,
)
from xprobe.analysis.measure.statistics import largest_first
from xprobe.analysis.quality import capture_warnings, quality_of
from xprobe.analysis.row_names import row_names
from xprobe.capture.source import Source
from xprobe.events import Bucket, Summary
from xprobe.selectors import Selector


def measure_summaries(summaries: Sequence[Summary], source: Source) -> MeasureResult:
    """Returns the result of `measure`, given one summary for each kind and name."""
    found = [_measurement(summary) for summary in summaries]
    measurements = largest_first(
        [row for row in found if row.count or row.unmatched_start or row.unmatched_end]
    )
    quality = quality_of([source], events=0, min_duration_ns=None)
    warnings = [*capture_warnings([source], quality), *source.warnings]
    if not any(row.count for row in measurements):
        raise nothing_measured("no span ended while recording", [], warnings, {})
    warnings += measurement_warnings(measurements)
    warnings = assess_summaries(list(zip(found, summaries, strict=True)), source) + warnings
    return MeasureResult(measurements=measurements, instants=[], capture=quality, warnings=warnings)


def under_row_names(summaries: Sequence[Summary], selectors: Sequence[Selector]) -> list[Summary]:
    """Renames each summary of a numbered name after its row. The caller then merges those."""
    shared = row_names(
        {(summary.kind, summary.name): summary.count for summary in summaries}, selectors
    )
    return [
        summary.model_copy(update={"name": shared.get((summary.kind, summary.name), summary.name)})
        for summary in summaries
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
    """Returns the middle of the bucket that holds the latency of a rank, counted from 1."""
    for bucket in histogram:
        rank -= bucket.count
        if rank <= 0:
            return (bucket.from_ns + bucket.to_ns) // 2
    return histogram[-1].from_ns if histogram else 0
