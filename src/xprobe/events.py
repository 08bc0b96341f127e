"""Event JSONL, version 1. These models are the one definition of the capture format."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from xprobe.errors import XprobeError
from xprobe.notices import NoticeCode
from xprobe.text import counted, valid_unicode

SCHEMA_VERSION = 1
HOST_CLOCK = "monotonic"

Phase = Literal["begin", "end", "instant"]
SiteRole = Literal["entry", "exit", "direct_tail_call", "indirect_tail_call", "uretprobe", "usdt"]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
UInt64 = Annotated[int, Field(ge=0, lt=2**64)]


class Model(BaseModel):
    """Strict about types, and silent about fields that a later release adds."""

    model_config = ConfigDict(strict=True, extra="ignore", defer_build=True)

    def line(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode() + b"\n"


class Event(Model):
    """One end of a span, or an instant."""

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
    # The running totals of its collector on its thread, before this event: how many probes have
    # been hit, whether or not they wrote events, and what they have cost.
    probe_hits: Int64 | None = None
    probe_ns: Int64 | None = None
    attrs: dict[str, Any] | None = None


class Notice(Model):
    """Something that changes how a result should be read."""

    code: str
    message: str
    selector: str | None = None
    names: list[str] | None = None

    @classmethod
    def of(cls, error: XprobeError, selector: str | None = None) -> "Notice":
        message = " ".join([error.message, *error.hints[:1]])
        return cls(code=str(error.code), message=valid_unicode(message), selector=selector)

    @classmethod
    def left_out(
        cls, error: XprobeError, is_overview: bool, selector: str | None = None
    ) -> "Notice":
        whole = "the overview" if is_overview else "what explain needs"
        message = f"Left out of {whole}: {cls.of(error).message}"
        return cls(code=NoticeCode.LEFT_OUT, message=message, selector=selector)

    @classmethod
    def process_left_out(cls, pid: int, what: str, why: str) -> "Notice":
        message = f"{what} is not recorded in process {pid}. {why}"
        return cls(code=NoticeCode.PROCESS_LEFT_OUT, message=message)

    @classmethod
    def events_lost(cls, count: int, header: "Header | None", path: str) -> "Notice":
        """It proposes only what the recording with that header did not have, and could have had."""
        message = f"Dropped {counted(count, 'event')}, so counts are too low."
        if header and header.selectors and not header.imported_from:
            is_sampled = [each.endswith(":sample") for each in header.selectors]
            remedies = ["Record fewer probes"]
            if not (header.pair or header.min_duration_ns or all(is_sampled)):
                remedies.append("keep only slow spans with --min-duration")
            if any(is_sampled):
                remedies.append("lower --frequency")
            if not path.endswith((".zst", ".gz")):
                remedies.append("write less with -o FILE.zst")
            message += f" {', '.join(remedies)}, or raise --buffer-size."
        return cls(code=NoticeCode.EVENTS_DROPPED, message=message)


class Headline(Notice):
    """A warning without which the figures would mislead, so that it is printed before them."""


class Site(Model):
    role: SiteRole
    offset: int


class Probe(Model):
    """What a selector resolved to. An event names it by `kind` and, in its `probe`, by `id`."""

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
    # The file offsets of the functions that it tail-calls, whose code is probed for its sake.
    tail_callees: list[Int64] | None = None
    # What it adds to its own span, and what each of its events adds to a span around it.
    probe_cost_ns: UInt64 | None = None
    hit_cost_ns: UInt64 | None = None
    # It may be hit without writing an event.
    has_unseen_hits: bool | None = None
    frequency_hz: Int64 | None = None


class Bucket(Model):
    """Latencies from `from_ns` up to, and not including, `to_ns`."""

    from_ns: int
    to_ns: int
    count: int

    @classmethod
    def from_counts(cls, counts: Iterable[int], bits: int) -> "list[Bucket]":
        """Of native histograms, in which each doubling has 2**bits buckets."""
        steps = 1 << bits

        def start(index: int) -> int:
            return index if index < 2 * steps else (index % steps + steps) << (index // steps - 1)

        return [
            cls(from_ns=start(at), to_ns=start(at + 1), count=n) for at, n in enumerate(counts) if n
        ]


class Summary(Model):
    """The spans of one probe, kept as totals in place of events."""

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
    # What its own probes add to each span.
    probe_cost_ns: int | None = None
    # Of all the spans together, the hits of its collector from each begin up to its end.
    probe_hits: int | None = None
    probe_ns: int | None = None


class Pair(Model):
    """The `--from` and `--to` that a capture was recorded for."""

    start: str
    end: str
    match: str | None = None


class ClockPair(Model):
    monotonic_ns: Int64
    realtime_ns: Int64


class Injection(Model):
    """How xprobe loaded its agent into the target: by `ptrace`, or through the `environment`."""

    method: str
    # The thread that was borrowed.
    tid: Int64 | None = None


class Window(Model):
    """Open for `duration_ns` from `start_ns` + k * `period_ns`, `repeat` times; 0 is endless."""

    start_ns: Int64
    duration_ns: Annotated[int, Field(gt=0, lt=2**63)]
    period_ns: Annotated[int, Field(gt=0, lt=2**63)]
    repeat: Annotated[int, Field(ge=0, lt=2**63)]


class Header(Model):
    kind: Literal["header"] = "header"
    schema_version: int = SCHEMA_VERSION
    capture_id: str | None = None
    host: str | None = None
    boot_id: str | None = None
    arch: str | None = None
    tool_version: str | None = None
    command: list[str] | str | None = None
    pid: Int64 | None = None
    # With several `--pid`, all of them.
    pids: list[Int64] | None = None
    # Whether descendants were followed.
    children: bool | None = None
    windows: list[Window] | None = None
    selectors: list[str] = []
    # What `--explain` recorded beside those.
    context: list[str] | None = None
    pair: Pair | None = None
    min_duration_ns: Int64 | None = None
    start_ns: Int64 | None = None
    injection: Injection | None = None
    imported_from: str | None = None
    devices: list[Int64] | None = None
    clock_pairs: list[ClockPair] = []
    probes: list[Probe] = []
    warnings: list[Notice] = []


class ProcessRecord(Model):
    kind: Literal["process"] = "process"
    pid: Int64
    start_time: Int64 | None = None
    parent: Int64 | None = None
    command: list[str] | str | None = None
    rank: Int64 | None = None


class ThreadRecord(Model):
    kind: Literal["thread"] = "thread"
    pid: Int64 | None = None
    tid: Int64 | None = None
    name: str | None = None


class ResourceRecord(Model):
    """Something that the program gave a name through NVTX."""

    kind: Literal["resource"] = "resource"
    pid: Int64 | None = None
    name: str | None = None
    domain: str | None = None
    identifier: int | None = None
    identifier_type: int | None = None


class Frame(Model):
    """A function on a stack. One that has no `name` is unknown code."""

    name: str | None = None
    # `native`, `kernel`, `python` or `jit`.
    kind: str | None = None
    # Its binary, or its Python source.
    file: str | None = None
    lineno: Int64 | None = None
    # What would time it.
    selector: str | None = None
    # It has no symbol, and its `name` is where it starts in its file.
    unnamed: bool | None = None


class StackRecord(Model):
    """What the samples with this `id` in `attrs.stack` saw, innermost frame first."""

    kind: Literal["stack"] = "stack"
    id: Int64 | None = None
    # A string is a frame's name.
    frames: list[Frame | str] = []
    # It does not reach the function that its thread began with.
    cut_off: bool | None = None
    # A frame had no frame pointer, so its caller is missing.
    has_gaps: bool | None = None


class CoverageRecord(Model):
    """Selected Python functions that exist, and those that have run, even with no event."""

    kind: Literal["coverage"] = "coverage"
    selected: list[str] = []
    ran: list[str] = []
    # The other name of `__main__`.
    main: str | None = None


class ContextRecord(Model):
    """Under `--explain --min-duration`: a time for which a thread's context was written."""

    kind: Literal["context"] = "context"
    pid: Int64
    tid: Int64
    start_ns: Int64
    end_ns: Int64


class BlockedRecord(Model):
    """A time for which /proc showed that a thread stayed blocked in one syscall."""

    kind: Literal["blocked"] = "blocked"
    pid: Int64
    tid: Int64
    start_ns: Int64
    end_ns: Int64
    syscall: str
    # The first two.
    args: list[UInt64] = []


class Loss(Model):
    kind: Literal["loss"] = "loss"
    collector: str = "unknown"
    count: Annotated[int, Field(ge=0)]
    ts_ns: Int64 | None = None


class Missed(Model):
    """A time for which a process ran without the probes of `selectors`."""

    pid: Int64
    selectors: list[str] = []
    start_ns: Int64
    end_ns: Int64


class Footer(Model):
    kind: Literal["footer"] = "footer"
    events: Int64 | None = None
    validated: Int64 | None = None
    dropped: dict[str, int] = {}
    stop_reason: str | None = None
    exit_status: Int64 | None = None
    end_ns: Int64 | None = None
    # It has several collectors, whose events all begin at one time and end at one, even at a limit.
    ends_together: bool | None = None
    missed: list[Missed] | None = None
    # How far a time that was converted from CUPTI's clock may be off.
    clock_error_ns: UInt64 | None = None
    clock_pairs: list[ClockPair] = []
    probes: list[Probe] = []
    warnings: list[Notice] = []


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
    """The field that a model refused, and why."""
    fault = error.errors(include_url=False)[0]
    reason = "is missing" if fault["type"] == "missing" else f"is not valid: {fault['msg']}"
    return ".".join(str(part) for part in fault["loc"]), reason
