"""Holds what a session of the agent shares with its sources."""

from collections.abc import Iterable, Sequence

from xprobe.collectors.injected.agent_filter import AgentFilter
from xprobe.collectors.protocol import Request
from xprobe.common_notices import left_out_notice
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.missed import MissedLog
from xprobe.selectors import Selector


class SessionState:
    """Keeps what was asked for, and what the session and its sources have to report about it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.filter = AgentFilter(request.selectors, request.options.counted)
        self.notices: list[Notice] = []
        # The recording ends with this error, which was found too late to raise.
        self.failure: XprobeError | None = None
        self.missed = MissedLog()
        # This is set once an agent of a launched command has called xprobe.
        self.has_had_caller = False
        # This is the time of `stop`, by `time.monotonic`.
        self.stopped_at: float | None = None

    @property
    def leaves_out_events(self) -> bool:
        """Says whether some begins or ends of what is selected are not written."""
        options = self.request.options
        is_partial = self.request.min_duration_ns or options.aggregate or options.counted
        return bool(is_partial or options.may_discard_events)

    def are_optional(self, selectors: Iterable[Selector]) -> bool:
        return self.request.options.are_optional(selectors)

    def add_notice(self, notice: Notice) -> None:
        """Adds a notice, unless it is there already."""
        if notice not in self.notices:
            self.notices.append(notice)

    def leave_out(self, selectors: Sequence[Selector], why: XprobeError) -> None:
        """Gives up optional selectors, with a notice for each."""
        self.filter.give_up(selectors)
        for selector in selectors:
            self.notices.append(
                left_out_notice(why, self.request.options.is_overview, selector.text)
            )

    def decline(self, selectors: Sequence[Selector], warning: Notice) -> None:
        """Gives up selectors, and passes them to the collector with the next best offer."""
        self.filter.give_up(selectors)
        self.request.decline(selectors, warning)

    def start_missing(self, pid: int, selectors: Iterable[Selector], since_ns: int) -> None:
        """Notes that a process runs without the selectors' probes, unless recording has stopped."""
        if self.stopped_at is None:
            self.missed.open(pid, [selector.text for selector in selectors], since_ns)

    def add_missed(
        self, pid: int, selectors: Iterable[Selector], start_ns: int, end_ns: int
    ) -> None:
        """Notes that a process, which has ended, ran without the selectors' probes."""
        self.missed.add(pid, [selector.text for selector in selectors], start_ns, end_ns)
