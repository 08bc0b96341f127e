"""Defines a session: one collector's part in one recording.

xprobe calls a session's methods from one thread, in this order:

    arm, [suspend], start, [begin], drain…, [suspend], stop, drain…, final_report, close

`suspend` and `begin` are called only where several sessions must start and end together. `probes`,
`warnings` and `live_status` may be called at any time, and `pause` and `resume` between drains.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Injection, Missed, Notice, Probe, Summary
from xprobe.target.process.process import Process


@dataclass(frozen=True, kw_only=True, slots=True)
class LiveStatus:
    """Describes a session as it is at one moment. It must be cheap to make."""

    # `arm` would load code into the target.
    needs_injection: bool = False
    # How code was loaded into the target, once the session is armed.
    injection: Injection | None = None
    # This descriptor becomes readable when `drain` should be called without delay.
    wakeup_fd: int | None = None
    # How long the session has held a launched command. That does not count towards `--duration`.
    held_ns: int = 0
    # Its probes stop firing in a process whose main thread has exited.
    needs_main_thread: bool = False


@dataclass(frozen=True, kw_only=True)
class FinalReport:
    """Holds what a session knows, beside its events, once it has stopped."""

    # Why selectors gave no event. With None, xprobe works that out from the emitted events.
    never_fired: Sequence[Notice] | None = None
    # The times for which processes ran without the session's probes.
    missed: Sequence[Missed] = ()
    # Why a selector could not be recorded after all, as when its binary never loaded.
    failure: XprobeError | None = None
    # The totals that `--aggregate` keeps in place of events.
    summaries: Sequence[Summary] = ()
    # The most that a time can be off if it was converted from another clock.
    clock_error_ns: int | None = None


class NeverReached(Notice):
    """Says that a selector never fired because no process could be recorded for it."""


class Birth(NamedTuple):
    """Describes a new child by its parent, and by a time at which it already existed."""

    parent: int
    ts_ns: int


class Session(Protocol):
    """Records some selectors. Subclass it, so that methods added later come with defaults."""

    def probes(self) -> Sequence[Probe]:
        """Returns what the selectors have resolved to so far."""
        return ()

    def warnings(self) -> Sequence[Notice]:
        """Returns all its warnings so far. xprobe asks repeatedly, and reports each one once."""
        return ()

    def live_status(self) -> LiveStatus:
        return LiveStatus()

    def arm(self) -> None:
        """Puts the probes in place, and returns once they are live. Until then, touch nothing."""
        return

    def start(self) -> None:
        """Starts a source whose buffer would fill while the other sessions are being armed."""
        return

    def suspend(self) -> None:
        """Stops counting at once, until `begin` or for good.

        xprobe leaves out the events of that time by their timestamps. A session needs this only
        for what has no timestamp, such as totals.
        """
        return

    def begin(self, now_ns: int) -> None:
        """Starts counting at once, because every session is ready."""
        return

    def pause(self) -> None:
        """Saves work between two windows, when events would be discarded."""
        return

    def resume(self, now_ns: int) -> None:
        """Ends a pause, because a window opens."""
        return

    def on_opening(self, opening_ns: int) -> None:
        """Learns when the recording, or the present or next window, opens.

        That is a little after `begin` or `resume`, and earlier events are discarded.
        """
        return

    @abstractmethod
    def drain(self, sink: Sink) -> bool:
        """Moves some waiting events to the sink without blocking. Returns whether more wait."""

    def stop(self) -> None:
        """Ends collection. `drain` is then called until it returns False."""
        return

    def missed_until(self, now_ns: int) -> list[Missed]:
        """Returns when processes have run without its probes so far, while it still records."""
        return []

    def final_report(self) -> FinalReport:
        return FinalReport()

    def close(self) -> None:
        """Releases everything. It is always called, even if `arm` failed."""
        return


class ProcessListener:
    """Marks a session that is notified when processes start, load code and end."""

    def take_births(self) -> Mapping[int, Birth]:
        """Returns the children that the session itself has seen since the last call, by pid."""
        return {}

    def on_new_process(self, process: Process) -> None:
        """Takes note of a new child, which is already running."""

    def on_new_code(self, process: Process) -> None:
        """Takes note that a process has run another program, or loaded or unloaded a library."""

    def on_process_exit(self, pid: int) -> None:
        """Takes note that a process has ended, perhaps before `on_new_process` could be called."""


class ForkRecorder(ProcessListener):
    """Marks a session of one process that also records that process's forks."""

    def recorded_forks(self) -> Collection[int]:
        """Returns the living forks that it has recorded from their start, and need no session."""
        return ()

    def awaits_forks(self) -> bool:
        """Says whether it must go on for the sake of forks, though its own process has gone."""
        return False

    def has_lost_process(self) -> bool:
        """Says whether its own process has run another program, in which it records nothing."""
        return False
