"""The result of `measure`."""

from typing import Literal

from pydantic import Field

from xprobe.events import Bucket, Model, Notice, Result

Policy = Literal["exact", "stack-nested", "stream-order", "first-after", "nearest"]
Confidence = Literal["exact", "high", "heuristic"]

QUANTILES = {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "p999": 999}  # thousandths


class Latency(Model):
    """With no samples, all but `total` are null."""

    min: int | None
    mean: float | None
    p50: int | None
    p90: int | None
    p95: int | None
    p99: int | None
    p999: int | None
    max: int | None
    total: int

    @classmethod
    def of(cls, count: int, total: int, least: int, most: int, quantiles: list[int]) -> "Latency":
        if not count:
            return cls.model_validate(dict.fromkeys(cls.model_fields) | {"total": 0})
        ranked = dict(zip(QUANTILES, quantiles, strict=True))
        return cls(min=least, mean=total / count, max=most, total=total, **ranked)


class Instance(Model):
    pid: int
    tid: int
    start_ns: int
    latency_ns: int


class Measurement(Model):
    kind: str
    name: str
    from_selector: str | None = Field(None, serialization_alias="from")
    to_selector: str | None = Field(None, serialization_alias="to")
    match: Policy
    confidence: Confidence
    count: int
    unmatched_start: int
    unmatched_end: int
    ambiguous: int
    negative: int
    # Syscalls that failed.
    errors: int | None = None
    # Spans that end where the function jumped on to unknown code.
    tail_calls: int | None = None
    latency_ns: Latency
    # The percentiles come from a histogram. The rest is exact.
    approximate: bool
    probe_cost_ns: int | None
    slowest: list[Instance]
    histogram: list[Bucket] | None = None


class InstantCount(Model):
    """Events that have no duration."""

    kind: str
    name: str
    count: int


class CaptureQuality(Model):
    events: int
    dropped: int
    complete: bool
    min_duration_ns: int | None = None


class MeasureResult(Result):
    measurements: list[Measurement]
    instants: list[InstantCount]
    capture: CaptureQuality
    warnings: list[Notice]
