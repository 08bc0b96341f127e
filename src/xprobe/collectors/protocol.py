"""What a collector is. Subclass these, so that methods added later come with defaults."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Injection, Missed, Model, Notice, Probe, Summary
from xprobe.selectors import Pattern, Selector
from xprobe.selectors.linear_regex import LinearRegex
from xprobe.target.process.process import Process

# Not 100, which would fall in step with work that runs on a timer.
DEFAULT_FREQUENCY_HZ = 99


class Check(Model):
    """One line of `xprobe doctor`."""

    name: str
    status: Literal["available", "restricted", "unavailable", "unknown"]
    detail: str
    hint: str = ""

    def model_post_init(self, context: object) -> None:
        self.model_fields_set.add("hint")  # so that it is printed even when empty


class Listing(Model):
    """One line of `xprobe list`."""

    selector: str
    kind: str
    name: str


@dataclass(frozen=True, kw_only=True)
class PythonOptions:
    """Which of the selected Python functions are recorded, and under what names."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    labels: Sequence[str] = ()
    only_profiled: bool = False

    @cached_property
    def included(self) -> LinearRegex | None:
        return LinearRegex(self.include) if self.include else None

    @cached_property
    def excluded(self) -> LinearRegex | None:
        return LinearRegex(self.exclude) if self.exclude else None

    def admits(self, name: str, main_name: str | None) -> bool:
        """Whether `--include` and `--exclude` leave a function in. The agent decides alike."""
        names = [name]
        if main_name:
            names.append(f"{main_name}:{name.partition(':')[2]}")
        if self.excluded and any(map(self.excluded.is_found, names)):
            return False
        return not self.included or any(map(self.included.is_found, names))


@dataclass(frozen=True, kw_only=True)
class Request:
    process: Process
    # Those that this collector claimed. `--from` and `--to` come with their boundary filled in.
    selectors: Sequence[Selector]
    # What `--samples` counts: this selector's events, or without one, finished spans.
    counted: Selector | None = None
    min_duration_ns: int | None = None
    aggregate: bool = False
    span_limit: int | None = None
    uretprobe: bool = False
    buffer_bytes: int | None = None
    # xprobe started the process, which has yet to run its first instruction.
    launched: bool = False
    # A launched command's.
    environment: Mapping[bytes, bytes] = field(default_factory=dict)
    wait_for_binary: bool = False
    may_load_code: bool = True
    # The user named no selector.
    is_overview: bool = False
    # `--by range`: GPU work needs the NVTX ranges around it.
    with_ranges: bool = False
    # Host spans are recorded, perhaps by another collector, so GPU work needs its launching calls.
    with_launches: bool = False
    # Samples a second, and whether a sampler may stop the target for each.
    frequency_hz: int = DEFAULT_FREQUENCY_HZ
    blocking: bool = False
    python: PythonOptions = PythonOptions()
    # Only for a collector that `takes_many`: further targets, the descendants that all the targets
    # have so far, and whether to record those that are yet to come.
    others: Sequence[Process] = ()
    descendants: Sequence[Process] = ()
    children: bool = False
    # For a session of one process in a family: whether its forks may join it. See `Session.forks`.
    takes_forks: bool = False
    # It is a child that came during the recording, and goes unrecorded until it is armed.
    is_late: bool = False

    @property
    def processes(self) -> list[Process]:
        return [self.process, *self.others, *self.descendants]

    @property
    def has_unknown_future(self) -> bool:
        """Whether it covers programs that cannot be looked at yet."""
        return self.launched or self.children


class NeverReached(Notice):
    """A silence whose reason is that no process could be recorded."""


class Birth(NamedTuple):
    parent: int
    # The child existed by then.
    ts_ns: int


class Session(Protocol):
    """One collector's part in one recording. It touches nothing until `arm`."""

    def probes(self) -> Sequence[Probe]:
        """What the selectors have resolved to so far."""
        return ()

    def warnings(self) -> Sequence[Notice]:
        """Asked for repeatedly; each distinct one is reported once."""
        return ()

    def needs_injection(self) -> bool:
        """Whether `arm` would load code into the target."""
        return False

    def arm(self) -> None:
        """Returns once every probe is live."""
        return

    def start(self) -> None:
        """Once every session is armed: for one whose buffer must not fill in the meantime."""
        return

    def suspend(self) -> None:
        """Nothing counts from now on: until `begin`, or for good. It must return at once.

        With several sessions, it is called after `arm` and before `stop`. xprobe leaves out the
        events of those times by itself. This is for what has no timestamps, such as totals.
        """
        return

    def begin(self, now_ns: int) -> None:
        """Every session has started, and what happens counts. It must return at once."""
        return

    def injection(self) -> Injection | None:
        """After `arm`: how code was loaded into the target."""
        return None

    def handed_over(self) -> Sequence[Selector]:
        """Asked for repeatedly: the selectors that it leaves to a collector that can stand in."""
        return ()

    def clock_error_ns(self) -> int | None:
        """How far off the times may be that it has converted from another clock."""
        return None

    def wakeup_fd(self) -> int | None:
        """A descriptor that becomes readable when `drain` should be called without delay."""
        return None

    def needs_main_thread(self) -> bool:
        """Whether its probes stop firing in a process whose main thread has exited."""
        return False

    def held_ns(self) -> int:
        """For how long it has held a launched command. That does not count towards `--duration`."""
        return 0

    def births(self) -> Mapping[int, Birth]:
        """The children that it has seen since it was last asked, by pid."""
        return {}

    def forks(self) -> Collection[int]:
        """The pids of children that it has recorded from their start, until they are released.

        They need no session of their own.
        """
        return ()

    def awaits_forks(self) -> bool:
        """Whether it should go on for the sake of forks, though its own process has gone."""
        return False

    def has_lost_process(self) -> bool:
        """Whether its one process has run another program, in which it records nothing."""
        return False

    def admit(self, process: Process) -> None:
        """There is a new child, which is running already."""
        return

    def release(self, pid: int) -> None:
        """A process has ended, perhaps before it could be admitted."""
        return

    def pause(self) -> None:
        """Until `resume`, events fall between windows and would be discarded."""
        return

    def resume(self, now_ns: int) -> None:
        return

    @abstractmethod
    def drain(self, sink: Sink) -> bool:
        """Moves some waiting events without blocking. True if more are waiting."""

    def stop(self) -> None:
        """Ends collection. `drain` is then called until it returns False."""
        return

    def close(self) -> None:
        """Releases everything. Always called, even if `arm` failed."""
        return

    def images_changed(self) -> None:
        """The target has mapped other code."""
        return

    def images_changed_in(self, process: Process) -> None:
        """The same, for a session that has many processes."""
        self.images_changed()

    def silences(self) -> Sequence[Notice] | None:
        """After `stop`: why probes gave nothing. With None, xprobe works it out from `emit`."""
        return None

    def missed(self) -> Sequence[Missed]:
        """After `stop`: when processes ran without its probes."""
        return ()

    def failure(self) -> XprobeError | None:
        """After `stop`: why a selector that was waiting for its binary never resolved."""
        return None

    def summaries(self) -> Sequence[Summary]:
        """After `stop`: what was kept in place of events under `--aggregate`."""
        return ()


class Collector(Protocol):
    """Registered in the entry-point group `xprobe.collectors`, and made with no arguments."""

    # Whether it works from inside the target, which keeps it out of a running one's overview.
    loads_code: bool = False

    @abstractmethod
    def claims(self, selector: Selector) -> bool: ...

    @abstractmethod
    def resolve(self, request: Request) -> Session:
        """Raises `XprobeError` for a selector that cannot be collected."""

    def takes_many(self, request: Request) -> bool:
        """Whether one session can record all of `request.processes`. If not, each gets its own."""
        return False

    def suits(self, process: Process, selectors: Sequence[Selector]) -> bool:
        """Whether a descendant is worth a session of its own. Asked again when it loads code."""
        return True

    def checks(self, process: Process | None) -> Iterable[Check]:
        return ()

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        """Selectors whose name, or whole text, matches; and notices of what could not be read."""
        return ()

    def overview(self) -> Sequence[str]:
        """Selectors to record when the user names none."""
        return ()

    def is_passive(self, selector: Selector, launched: bool) -> bool:
        """Whether this part of its overview is recorded without `--inject`."""
        return not self.loads_code

    def context(self, process: Process | None, with_gpu: bool) -> Sequence[str]:
        """Selectors that `explain` needs. There is no `process` for a command yet to start."""
        return ()

    def when_left_out(self, process: Process) -> Iterable[Notice]:
        """What to say when the overview goes without it, because it would load code."""
        return ()

    def launch_variables(
        self,
        selectors: Sequence[Selector],
        environment: Mapping[bytes, bytes],
        with_ranges: bool,
    ) -> Mapping[bytes, bytes]:
        """What to add to the environment of a command that it is to record."""
        return {}

    def can_stand_in(self, selector: Selector) -> bool:
        """Whether it can record, less well, what another collector has handed over."""
        return False

    def can_aggregate(self, selector: Selector) -> bool:
        return False
