"""Defines what a source of the agent is: one runtime, such as NVTX, that the agent can record.

A `Source` says what is true without a recording, and opens a `SourceSession` for each recording,
as a `Collector` opens a `Session`. Almost every method has a default that does nothing.

To add a source:

1. Write its half in the agent. native/cupti_agent/core/source.h has the steps.
2. In a new package here, subclass `Source`, with its `kinds`, `is_used_by` and `open_session`.
   Every command that records imports its __init__.py, so import anything costly inside the methods.
3. In its session.py, subclass `SourceSession`. Give `wanted_bits`, `probes`, `why_never_fired`, and
   `event_entries` for the entries that the source writes into the ring.
4. For `--pid`, check the process in `plan_attach`, and send the agent your requests in `on_armed`.
   For a command, give `Source.launch_variables`, and check the command in `plan_launch`.
5. Add the source to `SOURCES` in __init__.py.
6. For a new kind of event, add a row to kinds.py and a selector to selectors/grammar.py.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from xprobe.collectors.options import CollectionOptions
from xprobe.collectors.protocol import Check, Listing
from xprobe.errors import CodeEnum, XprobeError
from xprobe.events import Notice, Probe, Summary
from xprobe.selectors import EventKey, Pattern, Selector, parse_selector
from xprobe.target.process.process import Process

if TYPE_CHECKING:
    from xprobe.agent.channel import Channel
    from xprobe.agent.connection import AgentConnection
    from xprobe.agent.ring import Ring
    from xprobe.collectors.injected.state import SessionState
    from xprobe.collectors.injected.stream import Metadata, Stream

# The agent has this long to answer an ordinary request.
REPLY_S = 5.0
# Once a recording has begun, the injector has this long to find a thread to borrow. That is too
# short for it to settle for a thread whose timeout would start anew.
RECONNECT_S = 0.9


class Source(ABC):
    """Describes one source. It has no state, and loads nothing into any process."""

    # The source records events of these kinds.
    kinds: ClassVar[Sequence[str]]
    # These selectors are recorded when the user names none.
    overview: ClassVar[Sequence[str]] = ()
    # A launched command's overview includes this source even without `--inject`.
    is_passive_at_launch: ClassVar[bool] = False

    def claims(self, selector: Selector) -> bool:
        return selector.kind in self.kinds

    def select(self, selectors: Iterable[Selector]) -> list[Selector]:
        """Returns those of the selectors that this source records."""
        return [selector for selector in selectors if self.claims(selector)]

    @abstractmethod
    def is_used_by(self, process: Process) -> bool:
        """Says whether the code that the process has loaded could give events of this source."""

    @abstractmethod
    def open_session(self, state: SessionState) -> SourceSession:
        """Opens the source's session. Every recording has one, even with no selector for it."""

    def launch_variables(
        self,
        selectors: Sequence[Selector],
        environment: Mapping[bytes, bytes],
        options: CollectionOptions,
    ) -> Mapping[bytes, bytes]:
        """Returns the variables that make a command load the agent for this source's selectors."""
        return {}

    def target_checks(self, process: Process) -> Iterable[Check]:
        """Returns the lines of `xprobe doctor` about this source in a process."""
        return ()

    def host_checks(self, process: Process | None) -> Iterable[Check]:
        """Returns the lines of `xprobe doctor` about what is installed, as `process` sees it."""
        return ()

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        """Returns the lines of `xprobe list` that match, and notices of what could not be read."""
        return ()

    def context(self, process: Process | None, options: CollectionOptions) -> Sequence[str]:
        """Returns the selectors that `explain` needs. A command yet to start has no `process`."""
        return ()

    def context_advice(self, process: Process, options: CollectionOptions) -> Sequence[Notice]:
        """Returns advice for a running process whose context goes without this source."""
        return ()

    def can_aggregate(self, selector: Selector) -> bool:
        """Says whether the agent can keep totals for the selector in place of events."""
        return False

    def overview_advice(self, process: Process) -> Sequence[Notice]:
        """Returns advice for a running process whose overview goes without the agent."""
        return ()


class EventEntry(NamedTuple):
    """Says which events one `xp_entry_type` stands for."""

    kind: str
    is_instant: bool = False


class CountNotice(NamedTuple):
    """Describes the notice for a count that is not zero. `{}` in `text` is the count and noun."""

    code: CodeEnum
    noun: str
    text: str
    names: list[str] | None = None


class SourceSession(ABC):
    """Does one source's part in one recording, for all of that recording's processes.

    The methods for attaching and launching are called only while `is_wanted`, unless they say
    otherwise. All the others are always called.
    """

    # The ring's entries that are this source's events, by `xp_entry_type`.
    event_entries: ClassVar[Mapping[int, EventEntry]] = {}
    # The source's other types of entry go to `on_metadata` or `match_activity`.
    other_entries: ClassVar[Sequence[int]] = ()
    # The agent may take this long to arm the source, if that is longer than usual.
    arm_timeout_s: ClassVar[float] = 0.0

    def __init__(self, source: Source, state: SessionState) -> None:
        self.source = source
        self._state = state
        self._request = state.request
        self._filter = state.filter

    @property
    def selectors(self) -> list[Selector]:
        """Lists the source's selectors that have not been given up."""
        return self.source.select(self._filter.selectors)

    @property
    def is_wanted(self) -> bool:
        """Says whether the source is to record anything, for itself or for another source."""
        return bool(self.source.select(self._filter.with_companions))

    def arm(self) -> None:
        """Sets up what it needs outside the target, before any agent has a ring."""
        return

    def close(self) -> None:
        """Undoes `arm`, once every ring is closed. It is called even if `arm` was not."""
        return

    # What the source asks of the agent. For a command or a fork, these run on another thread.

    @abstractmethod
    def wanted_bits(self) -> int:
        """Returns the bits of `xp_wanted` that switch the source on in the agent."""

    def ring_bytes(self) -> int:
        """Returns the size of ring that its events need, if that is more than usual."""
        return 0

    def ring_options(self) -> Mapping[str, int]:
        """Returns its fields of `struct xp_agent_options`, for the native reader of the ring."""
        return {}

    def value_names(self) -> Sequence[str]:
        """Returns the names of the values that its entries can have, by their indexes there."""
        return ()

    def agent_config(self) -> bytes:
        """Returns the bytes that the agent finds at the end of the ring."""
        return b""

    def prepare_ring(self, ring: Ring) -> None:
        """Writes its settings into a new ring, before the agent gets that."""
        return

    # Attaching to a running process, and following its forks.

    def plan_attach(self, process: Process, has_agent: bool) -> None:
        """Checks the process without touching it. Raises, or gives up what cannot be recorded."""
        return

    def can_do_without_agent(self) -> bool:
        """Says whether another collector could record all of its selectors."""
        return not self.selectors

    def do_without_agent(self, why: XprobeError) -> None:
        """Declines its selectors, because the agent cannot be reached."""
        return

    def on_connected(self, connection: AgentConnection) -> None:
        """Sends the requests that must come before the agent has a ring."""
        return

    def on_armed(self, connection: AgentConnection, stream: Stream) -> None:
        """Sends the requests that need the ring, and returns once the source is live."""
        return

    def on_fork(self, stream: Stream) -> None:
        """Takes note of a fork, which has joined with its parent's hooks."""
        return

    def on_fork_ended(self, pid: int) -> None:
        """Forgets a fork. It is called whether or not the source is wanted."""
        return

    def on_code_loaded(self, stream: Stream) -> None:
        """Looks at the code that the armed process, or an armed fork, has just mapped."""
        return

    def poll(self, stream: Stream) -> None:
        """Looks, about twice a second, for a runtime that has started without the agent."""
        return

    def on_stopped(self, stream: Stream) -> None:
        """Takes a last look at the attached process, once the recording has stopped."""
        return

    # Launching a command.

    def plan_launch(self, process: Process) -> None:
        """Checks the command before it runs. Raises, or gives up what cannot be recorded."""
        return

    def is_in_environment(self) -> bool:
        """Says whether the command's variables load the agent for this source. Always called."""
        return False

    def on_launched_code(self, process: Process) -> None:
        """Looks at a process of the command that is new or has mapped code. Always called."""
        return

    def answer(self, channel: Channel, request_type: int, proof: int) -> bool:
        """Answers an agent's request and closes the channel, or returns False for another source's.

        It is always called, on the thread for which all the command's agents wait, so it must
        return at once.
        """
        return False

    def could_be_used_by(self, pid: int) -> bool:
        """Says whether to warn that a process cannot reach xprobe. It must be quick."""
        return True

    def why_agent_is_not_loaded(self, pid: int) -> str | None:
        """Returns why a process will ignore this source's variables, to follow "A process"."""
        return None

    def launch_failure(self) -> XprobeError | None:
        """Returns the error to end with, if the source was needed and could run in no process."""
        return None

    # Reading a process's ring.

    def read_status(self, stream: Stream) -> None:
        """Acts on the status that the agent keeps in the ring. It is called before each read."""
        return

    def match_entry(self, entry_type: int, domain: str, name: str) -> int:
        """Returns the `xp_selection` for one of its `event_entries` with this domain and name."""
        kind, is_instant = self.event_entries[entry_type]
        selectors = self._filter.selecting(EventKey(kind, name, facet=domain))
        return self._filter.match(
            [selector for selector in selectors if selector.is_instant == is_instant], is_instant
        )

    def match_activity(self, kind: int, name: str, device: int, stream: int) -> tuple[int, str]:
        """Returns the `xp_selection` for an activity on a device, and the name to show for it."""
        return 0, name

    def on_metadata(self, stream: Stream, metadata: Metadata) -> None:
        """Turns one of its `other_entries` into the stream's records or warnings."""
        return

    def after_read(self, stream: Stream) -> None:
        """Adds to the stream's records or warnings after each read, before those are written."""
        return

    def dropped_events(self, stream: Stream) -> int:
        """Returns how many events it has lost so far, other than to a full ring."""
        return 0

    def summarise(self, stream: Stream, total: Any, with_histogram: bool) -> Summary | None:
        """Converts a `struct xp_total`. Returns None if that is another source's, or unselected."""
        return None

    def disarm_timeout_s(self, stream: Stream) -> float:
        """Returns how long the agent may take to finish after the stop, if longer than usual."""
        return 0.0

    # Reporting.

    @abstractmethod
    def probes(self) -> Iterable[Probe]:
        """Returns what its selectors have resolved to so far."""

    def warnings(self) -> Iterable[Notice]:
        """Returns the notices that hold at present. Lasting ones go in `SessionState.notices`."""
        return ()

    def clock_error_ns(self) -> int:
        """Returns how far off the times may be that it has converted from another clock."""
        return 0

    def counts(self, stream: Stream) -> Mapping[str, int]:
        """Returns one process's counts of trouble, which are added up over all the processes."""
        return {}

    def count_notices(self) -> Mapping[str, CountNotice]:
        """Returns the notice for each key of `counts`."""
        return {}

    def why_never_reached(self) -> str | None:
        """Returns why the source ran in no process at all, if that is so."""
        return None

    @abstractmethod
    def why_never_fired(self, selector: Selector) -> str:
        """Returns why a selector matched nothing, to follow "never fired:"."""


def listings(texts: Iterable[str], pattern: Pattern) -> list[Listing]:
    """Returns a line of `xprobe list` for each selector whose text or last part matches."""
    found = []
    for text in texts:
        name = text.rpartition(":")[2]
        if pattern.matches(text) or pattern.matches(name):
            found.append(Listing(selector=text, kind=parse_selector(text).kind, name=name))
    return found


def pointing_at_agent(variable: str, environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Sets the variable by which a runtime loads a tool, unless the user has named a tool there."""
    from xprobe.agent.server import join_variables

    added, key = join_variables(environment, [variable]), os.fsencode(variable)
    return {key: added[key]} if key in added else {}


def is_pointing_at_agent(variable: str, environment: Mapping[bytes, bytes]) -> bool:
    """Says whether the variable by which a runtime loads a tool names the agent."""
    from xprobe.agent.server import names_agent

    return names_agent(os.fsdecode(environment.get(os.fsencode(variable), b"")))
