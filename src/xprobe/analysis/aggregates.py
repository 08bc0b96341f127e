"""`measure --aggregate`: measurements from summaries that were kept in place of events."""

from collections import Counter
from collections.abc import Sequence

from xprobe.analysis.caveats import capture_warnings, measurement_warnings, quality_of
from xprobe.analysis.measure import nothing_measured
from xprobe.analysis.results import QUANTILES, Latency, Measurement, MeasureResult, nearest_rank
from xprobe.analysis.statistics import largest_first
from xprobe.capture.source import Source
from xprobe.events import Bucket, Summary


def measure_summaries(summaries: Sequence[Summary], source: Source) -> MeasureResult:
    named: dict[tuple[str, str], list[Summary]] = {}
    for summary in summaries:
        named.setdefault((summary.kind, summary.name), []).append(summary)
    merged = (_measurement(same) for same in named.values())
    measurements = largest_first(
        [each for each in merged if each.count or each.unmatched_start or each.unmatched_end]
    )
    quality = quality_of([source], events=0, min_duration_ns=None)
    warnings = [*capture_warnings([source], quality), *source.warnings]
    if not any(each.count for each in measurements):
        raise nothing_measured("no span ended while recording", [], warnings, {})
    warnings += measurement_warnings(measurements)
    return MeasureResult(measurements=measurements, instants=[], capture=quality, warnings=warnings)


def _measurement(same: list[Summary]) -> Measurement:
    counts: Counter[tuple[int, int]] = Counter()
    for summary in same:
        counts.update({(each.from_ns, each.to_ns): each.count for each in summary.histogram})
    histogram = [
        Bucket(from_ns=a, to_ns=b, count=count) for (a, b), count in sorted(counts.items())
    ]
    count = sum(each.count for each in same)
    least = min((each.min_ns for each in same if each.count), default=0)
    most = max(each.max_ns for each in same)
    quantiles = [
        min(max(_middle_at(histogram, nearest_rank(count, thousandths)), least), most)
        for thousandths in QUANTILES.values()
    ]
    costs = [each.probe_cost_ns for each in same if each.probe_cost_ns is not None]
    measurement = Measurement(
        kind=same[0].kind,
        name=same[0].name,
        match="exact",
        confidence="exact",
        count=count,
        unmatched_start=sum(max(each.begun - each.count - each.too_short, 0) for each in same),
        unmatched_end=sum(each.unmatched_end for each in same),
        ambiguous=0,
        negative=0,
        latency_ns=Latency.of(count, sum(each.total_ns for each in same), least, most, quantiles),
        approximate=True,
        probe_cost_ns=max(costs, default=None),
        slowest=[],
        histogram=histogram,
    )
    if same[0].errors is not None:
        measurement.errors = sum(each.errors or 0 for each in same)
    if tail_calls := sum(each.tail_calls for each in same):
        measurement.tail_calls = tail_calls
    return measurement


def _middle_at(histogram: list[Bucket], rank: int) -> int:
    """The middle of the bucket that holds the sample of that rank, counted from 1."""
    for bucket in histogram:
        rank -= bucket.count
        if rank <= 0:
            return (bucket.from_ns + bucket.to_ns) // 2
    return histogram[-1].from_ns if histogram else 0
