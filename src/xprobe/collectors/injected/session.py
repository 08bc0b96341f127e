"""Reads the rings of a recording's processes, however those processes were reached."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.collectors.bounded import add_warnings, merge_summaries
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.sources import SOURCES
from xprobe.collectors.injected.sources.base import SourceSession
from xprobe.collectors.injected.state import SessionState
from xprobe.collectors.injected.stream import Stream, count_notices
from xprobe.collectors.protocol import Request
from xprobe.collectors.session import FinalReport, NeverReached, ProcessListener, Session
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice, Probe, Summary
from xprobe.notices import NoticeCode
from xprobe.process_notices import combined, of_process
from xprobe.selectors import Selector

# A busy process disarms itself at its next event. An idle or stopped one does so when it runs.
_DISARM_S = 0.03
_COUNT_EVERY_S = 0.25
_SANDBOX_EVERY_S = 0.02
# Looking for seccomp filters in many processes must not take the time that draining needs.
_SANDBOX_PER_PROCESS_S = 0.002


class AgentSession(Session, ProcessListener):
    """Drains a `Stream` for each process, and gathers what the sources report.

    A subclass reaches the processes, creates the lifeline, and adds to `_streams`.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._state = SessionState(request)
        self._filter = self._state.filter
        self._sources = [source.open_session(self._state) for source in SOURCES]
        self._streams: list[Stream] = []
        self._lifeline: Lifeline | None = None
        self._is_suspended = False
        self._has_disarmed = False
        # These two hold what the streams that have ended left behind.
        self._counts: Counter[str] = Counter()
        self._summaries: list[Summary] = []
        self._totalled_spans = 0
        self._next_count_at = 0.0
        self._next_sandbox_check_at = 0.0

    def probes(self) -> Sequence[Probe]:
        return [probe for source in self._sources for probe in source.probes()]

    def warnings(self) -> Sequence[Notice]:
        found = [*self._state.notices]
        for source in self._sources:
            found += source.warnings()
        for stream in self._streams:
            found += self._warnings_of(stream)
        if self._has_disarmed:
            counts = sum((stream.totals() for stream in self._streams), self._counts)
            found += count_notices(counts, self._sources)
        return combined(found)

    def missed_until(self, now_ns: int) -> list[Missed]:
        return self._state.missed.until(now_ns)

    def final_report(self) -> FinalReport:
        unmatched = [] if self._request.options.is_overview else self._filter.unmatched
        return FinalReport(
            never_fired=[self._never_fired(selector) for selector in unmatched],
            missed=self._state.missed.records(),
            failure=self._failure(),
            summaries=self._summaries,
            clock_error_ns=max(source.clock_error_ns() for source in self._sources) or None,
        )

    def arm(self) -> None:
        for source in self._wanted_sources():
            source.arm()

    def suspend(self) -> None:
        self._is_suspended = True
        for stream in self._streams:
            stream.suspend_totals(True)

    def begin(self, now_ns: int) -> None:
        self._is_suspended = False
        for stream in self._streams:
            stream.begin()

    def drain(self, sink: Sink) -> bool:
        # Disarming may touch the process. In `stop`, another collector could still record that.
        if self._state.stopped_at is not None and not self._has_disarmed:
            self._await_disarming(self._state.stopped_at)
            self._has_disarmed = True
        if time.monotonic() >= self._next_sandbox_check_at:
            self._look_for_sandboxes()
        is_busy = False
        for stream in list(self._streams):
            has_ended = self._has_disarmed or stream.is_replaced or stream.has_exited()
            self._read_status(stream)
            if stream.drain(sink, has_ended):
                is_busy = True
            elif has_ended:
                self._retire(stream)
        if self._request.options.span_limit and time.monotonic() >= self._next_count_at:
            self._count_totalled_spans(sink)
        return is_busy

    def stop(self) -> None:
        self._cut_lifeline()
        self._state.stopped_at = time.monotonic()
        self._state.missed.close_all(host_monotonic_ns())

    def close(self) -> None:
        self._cut_lifeline()
        while self._streams:
            self._streams.pop().close()
        for source in self._sources:
            source.close()

    def _failure(self) -> XprobeError | None:
        """Returns the error that the recording is to end with, if there is one."""
        return self._state.failure

    def _wanted_sources(self, last_first: bool = False) -> Iterator[SourceSession]:
        """Yields each source that is still wanted when its turn comes.

        The comment on `SOURCES` explains the order.
        """
        for source in reversed(self._sources) if last_first else self._sources:
            if source.is_wanted:
                yield source

    def _new_stream(self, pid: int) -> Stream:
        assert self._lifeline
        config = b"".join(source.agent_config() for source in self._sources)
        stream = Stream(pid, self._request, self._sources, self._lifeline, config)
        stream.suspend_totals(self._is_suspended)
        return stream

    def _read_status(self, stream: Stream) -> None:
        for source in self._sources:
            source.read_status(stream)

    def _look_for_sandboxes(self) -> None:
        pause_s = max(_SANDBOX_EVERY_S, _SANDBOX_PER_PROCESS_S * len(self._streams))
        self._next_sandbox_check_at = time.monotonic() + pause_s
        for stream in self._streams:
            stream.look_for_sandbox(in_all_threads=False)

    def _count_totalled_spans(self, sink: Sink) -> None:
        """Counts spans towards `--samples` under `--aggregate`, where they have no events."""
        self._next_count_at = time.monotonic() + _COUNT_EVERY_S
        summaries = [*self._summaries]
        for stream in self._streams:
            summaries += stream.summaries(with_histograms=False)
        spans = sum(summary.count for summary in summaries)
        sink.count_spans(spans - self._totalled_spans)
        self._totalled_spans = spans

    def _cut_lifeline(self) -> None:
        """Ends the recording in every agent, after a last look for seccomp filters."""
        if self._lifeline:
            for stream in self._streams:
                stream.look_for_sandbox(in_all_threads=True)
            self._lifeline.cut()
            self._lifeline = None

    def _await_disarming(self, stopped_at: float) -> None:
        """Waits briefly for each agent's last report, or longer if a source is still flushing."""
        for stream in self._streams:
            stream.look_for_exec()
            while stream.state() != XP.RING_DISARMED:
                timeouts = (source.disarm_timeout_s(stream) for source in self._sources)
                deadline = stopped_at + max(_DISARM_S, *timeouts)
                if stream.is_replaced or stream.has_exited() or time.monotonic() > deadline:
                    break
                time.sleep(0.001)

    def _retire(self, stream: Stream) -> None:
        """Closes a stream that has been read to its end, and keeps its counts and warnings."""
        self._streams.remove(stream)
        self._counts += stream.totals()
        self._summaries = merge_summaries([*self._summaries, *stream.summaries()])
        add_warnings(self._state.notices, self._warnings_of(stream))
        stream.close()

    def _warnings_of(self, stream: Stream) -> list[Notice]:
        has_family = self._request.children or self._request.takes_forks
        return [of_process(one, stream.pid if has_family else None) for one in stream.warnings]

    def _never_fired(self, selector: Selector) -> Notice:
        source = next(session for session in self._sources if session.source.claims(selector))
        unreached = source.why_never_reached()
        message = f"{selector.text} never fired: {unreached or source.why_never_fired(selector)}."
        notice = NeverReached if unreached else Notice
        return notice(code=NoticeCode.PROBE_NEVER_FIRED, message=message, selector=selector.text)
