"""Defines the result of `measure`, to which `explain` adds."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from xprobe.analysis.collectives.results import Collectives
from xprobe.analysis.critical_path.results import TotalPath
from xprobe.analysis.explain.results import Detail, Link, Verdict
from xprobe.analysis.gpu.results import Copies, DeviceUse, Gap
from xprobe.analysis.operators.results import Total
from xprobe.analysis.pairing.policies import Confidence, Policy
from xprobe.analysis.profiles.results import Profile
from xprobe.analysis.results import CaptureQuality
from xprobe.analysis.steps.results import Bottleneck, Step
from xprobe.analysis.unit.results import ThreadTime, Unit
from xprobe.dump.results import Deadlock, DumpedProcess, DumpedThread
from xprobe.events import Bucket, Model, Notice
from xprobe.results import Result
from xprobe.text import shorten
from xprobe.values.showing import REST, show_values

QUANTILES = {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "p999": 999}  # thousandths


# A capture can have 100,000 of these, and a model would take six times the memory.
@dataclass(frozen=True, slots=True)
class Latency:
    """Holds the statistics of some latencies. With none, all but `total` are null."""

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
    """Returns the rank of a quantile among `count` sorted values, counted from 1."""
    return -(-count * thousandths // 1000)


def row_label(name: str, values: dict[str, Any] | None, is_rest: bool | None) -> str:
    """Returns what a message calls a row: its name, with its values if `--by` gave it any."""
    if is_rest:
        return f"{shorten(name, 60)} {REST}"
    return f"{shorten(name, 60)} ({show_values(values, 40)})" if values else name


class Instance(Model):
    """Describes one measured pair."""

    pid: int
    tid: int
    start_ns: int
    latency_ns: int
    # Its full name, where that has a number that its row's name lacks.
    name: str | None = None
    # All its values, by name.
    values: dict[str, Any] | None = None
    # `explain` adds the rest. The breakdown has every one of PARTS, and adds up to the latency.
    breakdown_ns: dict[str, int] | None = None
    cause: str | None = None
    details: list[Detail] | None = None
    # This leads from its own thread or task to the root of its cause.
    chain: list[Link] | None = None
    # This is its start on the wall clock, in ISO 8601.
    time: str | None = None
    # Whether it exceeds the typical instance by more than jitter. Null with none to compare.
    stalled: bool | None = None


class Measurement(Model):
    """Holds one row of a result: the latencies of one span, or from `--from` to `--to`."""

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
    step: int | None = None
    module: str | None = None
    op: str | None = None
    # In a backward pass, the operator whose gradient is computed.
    forward_op: str | None = None
    values: dict[str, Any] | None = None
    # The row gathers the instances of all the values for which there was no row left.
    rest: bool | None = None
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
    # `explain` adds these. `typical_ns` adds up to the median, or is null if only slow spans were
    # kept.
    typical_ns: dict[str, int] | None = None
    verdict: Verdict | None = None

    @property
    def label(self) -> str:
        return row_label(self.name, self.values, self.rest)


class InstantCount(Model):
    """Counts the events of one name that have no duration."""

    kind: str
    name: str
    # As in a measurement.
    values: dict[str, Any] | None = None
    rest: bool | None = None
    count: int
    selector: str | None

    @property
    def label(self) -> str:
        return row_label(self.name, self.values, self.rest)


class TreeNode(Model):
    """Merges the spans of one name under one parent. `parent` is an index into the same list."""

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
    """Counts the selected functions and those that ran, and lists the others."""

    selected: int
    ran: int
    never_ran: list[Function]


class GpuOverview(Model):
    """Summarises a capture's GPU work."""

    # `explain` leaves this out.
    launch_latency: Measurement | None = None
    devices: list[DeviceUse]
    gaps: list[Gap]
    copies: list[Copies]


class Straggler(Model):
    """Names the rank that the others wait for, and the span that shows it."""

    rank: int
    kind: str
    name: str
    # It takes the longest in that span; or that is a collective, in which it spends the least time
    # in all; or the collectives were matched one by one, and it is the last to arrive.
    evidence: Literal["slowest", "waits_least", "arrives_last"]
    p50_ns: int
    others_p50_ns: int
    # This is what each of the others loses.
    excess_ns: int
    # What follows "Rank N is the straggler:".
    text: str
    # With `arrives_last`, this leads from the rank to the root cause of its delay.
    chain: list[Link] | None = None


class MeasureResult(Result):
    # `explain` has these two if it was to find the unit of work, the second if it found none.
    unit: Unit | None = None
    thread_times: list[ThreadTime] | None = None
    measurements: list[Measurement]
    totals: list[Total] | None = None
    instants: list[InstantCount]
    profiles: list[Profile] | None = None
    tree: list[TreeNode] | None = None
    coverage: Coverage | None = None
    gpu: GpuOverview | None = None
    steps: list[Step] | None = None
    critical_path: TotalPath | None = None
    bottleneck: Bottleneck | None = None
    collectives: list[Collectives] | None = None
    straggler: Straggler | None = None
    # The overview of a process that is stuck has these, as `dump` does.
    deadlocks: list[Deadlock] | None = None
    processes: list[DumpedProcess] | None = None
    threads: list[DumpedThread] | None = None
    capture: CaptureQuality
    warnings: list[Notice]
