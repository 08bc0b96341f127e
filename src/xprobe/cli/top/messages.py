"""Defines what the recorder, the view and the explainer send each other."""

from array import array
from dataclasses import dataclass
from typing import Any, NamedTuple

from xprobe.analysis.measure.results import Instance
from xprobe.errors import XprobeError
from xprobe.events import Notice

TICK_NS = 10**9


class RowKey(NamedTuple):
    """Identifies a row of latencies, whichever process they are from."""

    kind: str
    name: str
    # This words its keys and values of `--by`.
    detail: str

    @property
    def label(self) -> str:
        return f"{self.name} {self.detail}".rstrip()


class Totals(NamedTuple):
    """Adds up one process's instances of a row that ended in one tick."""

    key: RowKey
    # A row for the rest has none.
    pid: int | None
    spans: int
    instants: int
    total_ns: int
    min_ns: int
    max_ns: int
    # The probes are known to have added this much to `total_ns`.
    probe_ns: int
    # These give the middle of each bucket of latencies, and how many are in it.
    middles: "array[int]"
    counts: "array[int]"


class Function(NamedTuple):
    name: str
    kind: str | None
    file: str | None


class Hot(NamedTuple):
    """Counts a function's samples: those that were in it, and those that were in or beneath it."""

    function: Function
    selector: str | None
    own: int
    total: int


class Use(NamedTuple):
    """Gives a thread's time on a CPU, and waiting for one. With a `tid` of 0, it is a process's."""

    pid: int
    tid: int
    name: str
    rank: int | None
    cpu_ns: int
    queued_ns: int
    # The two times are out of this much.
    elapsed_ns: int


@dataclass(frozen=True, kw_only=True)
class Tick:
    """Holds all the figures of one second. The first of each recording has the index 0."""

    index: int
    start_ns: int
    end_ns: int
    totals: list[Totals]
    # These selectors had no instance.
    silent: list[str]
    samples: int
    hot: list[Hot]
    # This counts the samples by pid, by tid, and by the program's own function that they were in.
    places: dict[tuple[int, int, str], int]
    # Many threads take long to look at, and so some ticks have none of these.
    uses: list[Use]
    may_lack_events: bool
    # These warnings are about this tick's figures.
    flaws: list[Notice]
    # The recorder has taken this much CPU time so far.
    cpu_s: float = 0


@dataclass(frozen=True, kw_only=True)
class Slow:
    """Describes an instance that took far longer than its row's median."""

    key: RowKey
    pid: int
    tid: int
    rank: int | None
    start_ns: int
    latency_ns: int
    median_ns: int
    # This is its start, in seconds since the epoch.
    time_s: float
    values: dict[str, Any]

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.latency_ns

    @property
    def excess_ns(self) -> int:
        return self.latency_ns - self.median_ns

    @property
    def identity(self) -> tuple[int, int, int]:
        return self.pid, self.start_ns, self.latency_ns


@dataclass(frozen=True, eq=False)
class Packed:
    """Holds a capture of the time between `first_ns` and `last_ns`, compressed."""

    first_ns: int
    last_ns: int
    size: int
    data: bytes


@dataclass(frozen=True)
class Found:
    """Reports slow instances, with a capture of the time around them or the reason for none."""

    instances: list[Slow]
    capture: Packed | None = None
    why_not: str = ""


@dataclass(frozen=True)
class Armed:
    """Says that a recording has begun. `timed` has the selectors that keys have added."""

    timed: tuple[str, ...]
    program: str


@dataclass(frozen=True)
class Note:
    """Says what the recorder has done. A lasting one is printed again after the view closes."""

    text: str
    is_lasting: bool = False


@dataclass(frozen=True)
class Failure:
    """Carries an `XprobeError`, which cannot be pickled itself."""

    code: str
    message: str
    hints: list[str]

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, XprobeError):
            return cls(error.code, error.message, error.hints)
        hints = ["This is a fault in xprobe. Run again with XPROBE_DEBUG=1, and report it."]
        return cls("INTERNAL_ERROR", f"{type(error).__name__}: {error}", hints)

    def error(self) -> XprobeError:
        return XprobeError(self.code, self.message, self.hints)


@dataclass(frozen=True)
class Ended:
    """Says that nothing is recorded any more. `reason` is a footer's `stop_reason`."""

    reason: str
    failure: Failure | None = None


@dataclass(frozen=True)
class Saved:
    """Answers `Save`. There is no capture before the first tick."""

    capture: Packed | None


FromRecorder = Tick | Found | Armed | Note | Notice | Ended | Saved


@dataclass(frozen=True)
class Time:
    """Asks the recorder to record these selectors beside those of the command line."""

    timed: tuple[str, ...]


class Save:
    """Asks the recorder for a capture of all that it still has."""


class Stop:
    """Asks the recorder to end the recording, and then itself."""


@dataclass(frozen=True)
class Explain:
    """Asks the explainer about some instances. The captures have them all, and do not overlap."""

    instances: list[Slow]
    captures: list[Packed]
    # These selectors were added by keys when the captures were recorded.
    timed: tuple[str, ...]


@dataclass(frozen=True)
class Cause:
    """Holds what `explain` says of an instance. If it says nothing, `text` says why."""

    text: str
    instance: Instance | None = None
    typical_ns: dict[str, int] | None = None
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Explained:
    """Answers `Explain`, with a cause for each instance in order, and what finding them cost."""

    causes: list[Cause]
    cpu_s: float
