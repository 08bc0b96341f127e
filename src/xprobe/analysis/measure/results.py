"""The result of `measure`."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from xprobe.analysis.explain.results import Detail, Verdict
from xprobe.events import Bucket, Model, Notice
from xprobe.results import Result

Policy = Literal["exact", "stack-nested", "stream-order", "first-after", "nearest", "next"]
Confidence = Literal["exact", "high", "heuristic"]

Key = Literal["name", "pid", "tid", "rank", "device", "stream", "depth", "range"]

QUANTILES = {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "p999": 999}  # thousandths


# A capture can have 100,000 of these, and a model would take six times the memory.
@dataclass(frozen=True, slots=True)
class Latency:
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
            return cls(min=None, mean=None, max=None, total=0, **dict.fromkeys(QUANTILES))
        ranked = dict(zip(QUANTILES, quantiles, strict=True))
        return cls(min=least, mean=total / count, max=most, total=total, **ranked)


def nearest_rank(count: int, thousandths: int) -> int:
    """Counted from 1."""
    return -(-count * thousandths // 1000)


class Instance(Model):
    pid: int
    tid: int
    start_ns: int
    latency_ns: int
    # Its full name, where that numbers itself.
    name: str | None = None
    # From `explain`. The breakdown has every one of PARTS, and adds up to the latency.
    breakdown_ns: dict[str, int] | None = None
    cause: str | None = None
    details: list[Detail] | None = None
    # Whether it exceeds the typical instance by more than jitter. Null with none to compare.
    stalled: bool | None = None


class Measurement(Model):
    kind: str
    name: str
    from_selector: str | None = Field(None, serialization_alias="from")
    to_selector: str | None = Field(None, serialization_alias="to")
    # Selects just this row's events.
    selector: str | None = None
    # The keys of `--by`.
    pid: int | None = None
    tid: int | None = None
    rank: int | None = None
    device: int | None = None
    stream: int | None = None
    depth: int | None = None
    range: str | None = None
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
    # How many probes were hit inside a typical instance, its callees' included.
    probe_hits: int | None = None
    slowest: list[Instance]
    histogram: list[Bucket] | None = None
    # From `explain`. The first adds up to the median, and is null if only slow spans were kept.
    typical_ns: dict[str, int] | None = None
    verdict: Verdict | None = None


class InstantCount(Model):
    """Events that have no duration."""

    kind: str
    name: str
    count: int
    selector: str | None


class HotSpot(Model):
    """A function: `self` counts the samples that were in it, `total` also those in its callees."""

    name: str
    kind: str | None
    file: str | None
    # What would time it.
    selector: str | None
    self_samples: int
    total_samples: int
    self_share: float
    total_share: float


class Profile(Model):
    """One sampler's samples. Shares are of those, from 0 to 1."""

    sampler: str
    selector: str | None
    # The keys of `--by`.
    pid: int | None = None
    tid: int | None = None
    rank: int | None = None
    samples: int
    frequency_hz: int | None
    # The most that a sample's time can be off, where times are estimates.
    ts_error_ns: int | None = None
    # The innermost frame has no name; the outer frames are missing; some in between are.
    unknown_share: float
    cut_off_share: float
    gaps_share: float
    hot_spots: list[HotSpot]


class TreeNode(Model):
    """Spans of one name under one parent. `parent` is an index into the same list."""

    kind: str
    name: str
    parent: int | None
    depth: int
    count: int
    total_ns: int
    self_ns: int


class Function(Model):
    kind: str
    name: str
    selector: str | None


class Coverage(Model):
    selected: int
    ran: int
    never_ran: list[Function]


class DeviceUse(Model):
    """From a device's first kernel, copy or memset to its last. Overlaps count once."""

    file: str
    device: int | None
    operations: int
    busy_ns: int
    idle_ns: int
    selector: str


class Gap(Model):
    """A device was idle between the work called `after` and that called `before`."""

    file: str
    device: int | None
    start_ns: int
    idle_ns: int
    after: str
    before: str
    selector: str | None


class Copies(Model):
    direction: str | None
    count: int
    unknown_size: int
    bytes: int | None
    total_ns: int
    bytes_per_s: float | None
    selector: str


class GpuOverview(Model):
    launch_latency: Measurement | None
    devices: list[DeviceUse]
    gaps: list[Gap]
    copies: list[Copies]


class Straggler(Model):
    """The rank that the others wait for, and the span that shows it."""

    rank: int
    kind: str
    name: str
    # It takes the longest in that span; or that is a collective, which it is the last to enter.
    evidence: Literal["slowest", "waits_least"]
    p50_ns: int
    others_p50_ns: int
    # The difference of their totals in the span: what each of the others loses.
    excess_ns: int
    # What follows "Rank N is the straggler:".
    text: str


class CaptureQuality(Model):
    events: int
    dropped: int
    complete: bool
    min_duration_ns: int | None = None
    skipped_lines: int | None = None
    # For how long processes that were to be recorded ran unrecorded, added up over them.
    missed_ns: int | None = None
    # How far a CUDA event's time may be off the host's clock.
    clock_error_ns: int | None = None


class MeasureResult(Result):
    measurements: list[Measurement]
    instants: list[InstantCount]
    profiles: list[Profile] | None = None
    tree: list[TreeNode] | None = None
    coverage: Coverage | None = None
    gpu: GpuOverview | None = None
    straggler: Straggler | None = None
    capture: CaptureQuality
    warnings: list[Notice]
