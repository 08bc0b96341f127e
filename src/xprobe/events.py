"""Defines the capture format, Event JSONL version 1, as one pydantic model for each record.

A capture is a `Header`, then events mixed with the other records of `RECORD_MODELS`, and then a
`Footer`. These models are the only definition: the JSON Schemas and the columns of the bulk reader
are derived from them. Their docstrings are published in schemas/.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

SCHEMA_VERSION = 1
HOST_CLOCK = "monotonic"
# These collectors write only samples, so no span or wait is among what they drop.
SAMPLERS = ("cpu_sampler", "python_sampler")

Phase = Literal["begin", "end", "instant"]
SiteRole = Literal["entry", "exit", "direct_tail_call", "indirect_tail_call", "uretprobe", "usdt"]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
UInt64 = Annotated[int, Field(ge=0, lt=2**64)]


class Model(BaseModel):
    """Checks types strictly, and ignores the fields that a later release adds."""

    model_config = ConfigDict(strict=True, extra="ignore", defer_build=True)

    def line(self) -> bytes:
        """Returns the record as one line of JSON, without the fields that are None."""
        return self.model_dump_json(exclude_none=True).encode() + b"\n"


class Event(Model):
    """Records the begin of a span, the end of a span, or an instant."""

    kind: str
    phase: Phase
    ts_ns: Int64
    pid: Int64
    tid: Int64
    name: str
    span_id: UInt64 | None = None
    seq: Int64 | None = None
    clock: str | None = None
    correlation_id: UInt64 | None = None
    device: Int64 | None = None
    stream: UInt64 | None = None
    probe: Int64 | None = None
    # These are the collector's running totals for the thread, before this event: how many probes
    # have been hit, whether or not they wrote events, and what they have cost.
    probe_hits: Int64 | None = None
    probe_ns: Int64 | None = None
    attrs: dict[str, Any] | None = None


class Notice(Model):
    """Warns of something that changes how a result should be read."""

    code: str
    message: str
    selector: str | None = None
    names: list[str] | None = None
    # Where there are several processes or files, these say which of them gave the warning.
    pids: list[Int64] | None = None
    ranks: list[Int64] | None = None
    files: list[str] | None = None


class Site(Model):
    """Describes one probed instruction, by its role and its offset in the binary."""

    role: SiteRole
    offset: int


class Probe(Model):
    """Describes what a selector resolved to. Its events share its `kind`, and give its `id`."""

    kind: str
    name: str
    selectors: list[str] = []
    id: Int64 | None = None
    scope: str | None = None
    binary: str | None = None
    symbols: list[str] | None = None
    offset: Int64 | None = None
    returns: Literal["uretprobe", "exit_sites"] | None = None
    reason: str | None = None
    sites: list[Site] | None = None
    # It tail-calls the functions at these file offsets, which are probed to find its end.
    tail_callees: list[Int64] | None = None
    # The probe adds the first to its own span, and each event adds the second to a span around it.
    probe_cost_ns: UInt64 | None = None
    hit_cost_ns: UInt64 | None = None
    # The probe may be hit without writing an event.
    has_unseen_hits: bool | None = None
    frequency_hz: Int64 | None = None
    # xprobe ran this process to take the samples.
    sampler_pid: Int64 | None = None
    # These name the values that are read from its events.
    values: list[str] | None = None


class Bucket(Model):
    """Counts the latencies from `from_ns` up to, and not including, `to_ns`."""

    from_ns: int
    to_ns: int
    count: int

    @classmethod
    def from_counts(cls, counts: Iterable[int], bits: int) -> "list[Bucket]":
        """Returns the filled buckets of a native histogram, which has 2**bits for each doubling."""
        steps = 1 << bits

        def start(index: int) -> int:
            if index < 2 * steps:  # The first buckets are 1 ns wide.
                return index
            doubling, step = divmod(index, steps)
            return (steps + step) << (doubling - 1)

        return [
            cls(from_ns=start(index), to_ns=start(index + 1), count=count)
            for index, count in enumerate(counts)
            if count
        ]


class SlowInstance(Model):
    """Describes one of the slowest instances in a summary."""

    pid: int
    tid: int
    start_ns: int
    latency_ns: int
    name: str
    values: dict[str, Any]


class Summary(Model):
    """Holds the totals of one probe's spans, which are kept in place of their events."""

    kind: str
    name: str
    begun: int
    count: int
    too_short: int = 0
    unmatched_end: int = 0
    tail_calls: int = 0
    errors: int | None = None
    total_ns: int
    min_ns: int
    max_ns: int
    histogram: list[Bucket]
    # The probe itself adds this much to each span.
    probe_cost_ns: int | None = None
    # These add up, over all the spans, the collector's probe hits between each begin and its end.
    probe_hits: int | None = None
    probe_ns: int | None = None
    # Only xprobe's own aggregator gives the rest. A summary of `--from` to `--to` has the kind and
    # the name of its ends under `--by name`, and otherwise empty ones.
    is_pair: bool = False
    # These are its built-in keys of `--by`, and its values.
    keys: dict[str, int | None] = Field(default_factory=dict)
    values: dict[str, Any] = Field(default_factory=dict)
    # It gathers the names or the groups for which there was no row left.
    rest: bool = False
    instants: int = 0
    ambiguous: int = 0
    slowest: list[SlowInstance] = Field(default_factory=list)


class PairCounts(Model):
    """Says how pairing by key went under `--aggregate`, before `--where` and `--min-duration`."""

    pairs: int = 0
    ambiguous: int = 0
    starts_without_key: int = 0
    ends_without_key: int = 0
    # These are the kinds and the names of the events on both sides.
    names: list[tuple[str, str]] = []


class Pair(Model):
    """Names the `--from` and `--to` that a capture was recorded for."""

    start: str
    end: str
    match: str | None = None
    same_thread: bool | None = None
    # These name the values of `--key` and `--to-key`.
    key: str | None = None
    to_key: str | None = None
    across_processes: bool | None = None


class ClockPair(Model):
    """Gives the monotonic clock and the wall clock at the same instant."""

    monotonic_ns: Int64
    realtime_ns: Int64


class Injection(Model):
    """Says how the agent was loaded into the target: by `ptrace`, or through the `environment`."""

    method: str
    # This thread of the target was made to load the agent.
    tid: Int64 | None = None


class Window(Model):
    """Says when a recording with `--window` was on.

    The window opens at `start_ns` and then every `period_ns`, each time for `duration_ns`. It opens
    `repeat` times, or without end if that is 0.
    """

    start_ns: Int64
    duration_ns: Annotated[int, Field(gt=0, lt=2**63)]
    period_ns: Annotated[int, Field(gt=0, lt=2**63)]
    repeat: Annotated[int, Field(ge=0, lt=2**63)]


class Header(Model):
    """Begins a capture, and says what was recorded, where and how."""

    kind: Literal["header"] = "header"
    schema_version: int = SCHEMA_VERSION
    capture_id: str | None = None
    host: str | None = None
    boot_id: str | None = None
    arch: str | None = None
    tool_version: str | None = None
    command: list[str] | str | None = None
    pid: Int64 | None = None
    # With several `--pid`, this lists them all.
    pids: list[Int64] | None = None
    # This says whether descendants were followed.
    children: bool | None = None
    windows: list[Window] | None = None
    selectors: list[str] = []
    # `--explain` added these selectors to those of the user.
    context: list[str] | None = None
    # The selectors are xprobe's own candidates for the unit of work, of which `explain` picks one.
    finds_unit: bool | None = None
    pair: Pair | None = None
    # Beside a pair, these selectors were given with `-e`.
    spans: list[str] | None = None
    # This gives the expression of each value and key, by its name in `attrs.values`.
    values: dict[str, str] | None = None
    # Instances that fail these conditions may have been left out, and are never measured.
    where: list[str] | None = None
    min_duration_ns: Int64 | None = None
    start_ns: Int64 | None = None
    injection: Injection | None = None
    imported_from: str | None = None
    devices: list[Int64] | None = None
    # This says whether the host had a GPU's driver, if that is known.
    has_gpu: bool | None = None
    clock_pairs: list[ClockPair] = []
    probes: list[Probe] = []
    warnings: list[Notice] = []


class CpuQuota(Model):
    """Says that the processes of a cgroup may together run for `quota_ns` in each `period_ns`."""

    cgroup: str
    quota_ns: Annotated[int, Field(gt=0, lt=2**63)]
    period_ns: Annotated[int, Field(gt=0, lt=2**63)]


class ProcessRecord(Model):
    """Describes a recorded process."""

    kind: Literal["process"] = "process"
    pid: Int64
    start_time: Int64 | None = None
    parent: Int64 | None = None
    command: list[str] | str | None = None
    rank: Int64 | None = None
    # This is the number of ranks in its job.
    world_size: Int64 | None = None
    cpu_quota: CpuQuota | None = None
    # This is `go` for a Go program, whose threads take turns to run its goroutines.
    runtime: str | None = None


class ThreadRecord(Model):
    """Gives the name of a thread."""

    kind: Literal["thread"] = "thread"
    pid: Int64 | None = None
    tid: Int64 | None = None
    name: str | None = None


class ResourceRecord(Model):
    """Describes something that the program named through NVTX."""

    kind: Literal["resource"] = "resource"
    pid: Int64 | None = None
    name: str | None = None
    domain: str | None = None
    identifier: int | None = None
    identifier_type: int | None = None


class Frame(Model):
    """Describes a function on a stack. A frame with no `name` is unknown code."""

    name: str | None = None
    # The kind is `native`, `kernel`, `python` or `jit`.
    kind: str | None = None
    # The file is the function's binary, or its Python source.
    file: str | None = None
    lineno: Int64 | None = None
    # This selector would time the function.
    selector: str | None = None
    # The function has no symbol, so its `name` says where it starts in its file.
    unnamed: bool | None = None


class StackRecord(Model):
    """Lists the frames, innermost first, of the samples that have this `id` in `attrs.stack`."""

    kind: Literal["stack"] = "stack"
    id: Int64 | None = None
    # A string is a frame's name.
    frames: list[Frame | str] = []
    # The stack does not reach the function that its thread began with.
    cut_off: bool | None = None
    # A frame had no frame pointer, so its caller is missing.
    has_gaps: bool | None = None


class CoverageRecord(Model):
    """Lists the selected Python functions that exist, and those that ran, even with no event."""

    kind: Literal["coverage"] = "coverage"
    selected: list[str] = []
    ran: list[str] = []
    # This is the module name that `__main__` also goes by.
    main: str | None = None


class ContextRecord(Model):
    """Gives a time for which a thread's context was written, under `--explain --min-duration`."""

    kind: Literal["context"] = "context"
    pid: Int64
    tid: Int64
    # With this, it is all the runs of a task that were written, and `tid` is 0.
    task: UInt64 | None = None
    start_ns: Int64
    end_ns: Int64


class BlockedRecord(Model):
    """Gives a time for which /proc showed that a thread stayed blocked in one syscall."""

    kind: Literal["blocked"] = "blocked"
    pid: Int64
    tid: Int64
    start_ns: Int64
    end_ns: Int64
    syscall: str
    # These are the syscall's first two arguments.
    args: list[UInt64] = []


class Loss(Model):
    """Reports that a collector dropped some events."""

    kind: Literal["loss"] = "loss"
    collector: str = "unknown"
    count: Annotated[int, Field(ge=0)]
    ts_ns: Int64 | None = None

    @property
    def is_of_samples(self) -> bool:
        return self.collector in SAMPLERS


class Missed(Model):
    """Gives a time for which a process ran without the probes of `selectors`."""

    pid: Int64
    selectors: list[str] = []
    start_ns: Int64
    end_ns: Int64


class Footer(Model):
    """Ends a capture, and says how the recording went. A capture with none was cut short."""

    kind: Literal["footer"] = "footer"
    events: Int64 | None = None
    validated: Int64 | None = None
    dropped: dict[str, int] = {}
    stop_reason: str | None = None
    exit_status: Int64 | None = None
    end_ns: Int64 | None = None
    # There were several collectors, and all began and ended at the same times, even at a limit.
    ends_together: bool | None = None
    missed: list[Missed] | None = None
    # These are the same for the selectors of `context`. They leave every measurement complete.
    missed_context: list[Missed] | None = None
    # A time that was converted from CUPTI's clock may be off by this much.
    clock_error_ns: UInt64 | None = None
    clock_pairs: list[ClockPair] = []
    probes: list[Probe] = []
    warnings: list[Notice] = []


# These are the records that are not events, by their `kind`.
RECORD_MODELS: dict[str, type[Model]] = {
    "header": Header,
    "process": ProcessRecord,
    "thread": ThreadRecord,
    "resource": ResourceRecord,
    "stack": StackRecord,
    "coverage": CoverageRecord,
    "context": ContextRecord,
    "blocked": BlockedRecord,
    "loss": Loss,
    "footer": Footer,
}


def first_fault(error: ValidationError) -> tuple[str, str]:
    """Returns the first field that a model refused, and why."""
    fault = error.errors(include_url=False)[0]
    reason = "is missing" if fault["type"] == "missing" else f"is not valid: {fault['msg']}"
    return ".".join(str(part) for part in fault["loc"]), reason
