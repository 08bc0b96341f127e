"""Reaches a command that xprobe starts, and its descendants.

Variables in the command's environment make each process load the agent, which then calls xprobe.
"""

import queue
import time
from contextlib import suppress

from xprobe.agent.channel import Channel
from xprobe.agent.injection import require_glibc
from xprobe.agent.lifeline import Lifeline
from xprobe.agent.server import AgentServer, address_in, why_unreachable
from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.session import AgentSession
from xprobe.collectors.injected.sources import source_of
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Request
from xprobe.collectors.session import LiveStatus
from xprobe.collectors.sink import Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Notice
from xprobe.notices import NoticeCode
from xprobe.target.linux import monotonic_offset_ns
from xprobe.target.process.identity import process_record
from xprobe.target.process.process import Process, is_running

_SEARCH_EVERY_S = 0.2
# A search of a large tree is followed by a pause this many times as long, to leave time to drain.
_PAUSE_PER_SEARCH = 50


class LaunchedSession(AgentSession):
    """Records a command, by giving a ring to each of its processes whose agent calls."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        for source in self._wanted_sources(last_first=True):
            source.plan_launch(request.process)
        if self._filter.selectors and not request.options.may_load_code:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"{self._filter.selectors[0].text} needs the agent, and --no-inject forbids "
                "loading it.",
                ["Leave --no-inject out."],
            )
        self._server: AgentServer | None = None
        self._arrivals: queue.SimpleQueue[Stream] = queue.SimpleQueue()
        self._next_search_at = 0.0
        # These unreachable processes have been looked at, each by its pid and the code it had.
        self._unreachable: Recent[tuple[int, tuple[str, ...]], None] = Recent()
        # This is a failure only if no agent ever calls. The command may have the agent linked in,
        # or start a program that can load it.
        self._load_error = _why_agent_cannot_load(request.process)
        self._show_code_to_sources(request.process)

    def live_status(self) -> LiveStatus:
        if any(source.is_in_environment() for source in self._sources):
            return LiveStatus(injection=Injection(method="environment"))
        return LiveStatus()

    def arm(self) -> None:
        if self._filter.selectors:
            super().arm()
            self._lifeline = Lifeline()
            self._server = AgentServer(address_in(self._request.environment), self._answer_agent)

    def on_new_process(self, process: Process) -> None:
        self._show_code_to_sources(process)

    def on_process_exit(self, pid: int) -> None:
        self._note_unanswered()
        self._state.missed.close(pid, host_monotonic_ns())

    def on_new_code(self, process: Process) -> None:
        self._show_code_to_sources(process)
        self._look_for_exec(process.pid)

    def drain(self, sink: Sink) -> bool:
        self._admit_arrivals()
        if self._server and self._is_needed() and time.monotonic() >= self._next_search_at:
            self._search_for_unreachable()
        return super().drain(sink)

    def stop(self) -> None:
        self._stop_admitting()
        super().stop()

    def close(self) -> None:
        self._stop_admitting()
        super().close()

    def _failure(self) -> XprobeError | None:
        if self._state.failure or not self._is_needed():
            return self._state.failure
        for source in self._wanted_sources():
            if failure := source.launch_failure():
                return failure
        return None if self._state.has_had_caller else self._load_error

    def _is_needed(self) -> bool:
        """Says whether the user named any of the selectors that are left."""
        return not self._state.are_optional(self._filter.selectors)

    def _show_code_to_sources(self, process: Process) -> None:
        for source in self._sources:
            source.on_launched_code(process)

    def _look_for_exec(self, pid: int) -> None:
        for stream in self._streams:
            if stream.pid == pid:
                stream.look_for_exec()

    def _answer_agent(self, channel: Channel, request_type: int, proof: int) -> None:
        """Gives a ring to an agent that calls, unless its request is for a source to answer.

        It runs on the server's thread, while the process waits and so can still be looked at.
        """
        is_child = channel.peer_pid != self._request.process.pid
        if is_child and not self._request.children:
            channel.close()
            return
        for source in self._sources:
            if source.answer(channel, request_type, proof):
                return
        stream = self._new_stream(channel.peer_pid)
        if is_child and stream.process:
            with suppress(XprobeError):
                stream.records.append(process_record(stream.process))
        stream.arm(channel, proof)
        channel.close()
        self._arrivals.put(stream)

    def _admit_arrivals(self) -> None:
        """Takes over the processes that the server's thread has answered, or failed to."""
        self._note_unanswered()
        while not self._arrivals.empty():
            stream = self._arrivals.get()
            self._look_for_exec(stream.pid)
            self._state.missed.close(stream.pid, host_monotonic_ns())
            self._streams.append(stream)
            self._state.has_had_caller = True

    def _note_unanswered(self) -> None:
        """Counts as missed each process whose agent called, and went on without an answer."""
        if not self._server:
            return
        for pid, called_ns in self._server.take_unanswered():
            self._counts["unarmed"] += 1
            start_ns = called_ns - monotonic_offset_ns(pid)
            if is_running(pid):
                self._state.start_missing(pid, self._filter.selectors, start_ns)
            else:
                self._state.add_missed(pid, self._filter.selectors, start_ns, host_monotonic_ns())

    def _stop_admitting(self) -> None:
        if self._server:
            self._server.close()
            self._note_unanswered()
            self._server = None
        self._admit_arrivals()

    def _search_for_unreachable(self) -> None:
        """Warns of the command's processes whose agent will not load, or could not call xprobe."""
        began, root = time.monotonic(), self._request.process
        pids = {root.pid}
        if self._request.children:
            pids.update(root.descendants())
        for pid in pids - {stream.pid for stream in self._streams}:
            if reason := self._why_unreachable(pid):
                message = (
                    f"A process of the command {reason}, and has no agent. Attach to it with --pid."
                )
                self._state.add_notice(Notice(code=NoticeCode.AGENT_NOT_ARMED, message=message))
                self._note_unreachable(pid)
        pause_s = _PAUSE_PER_SEARCH * (time.monotonic() - began)
        self._next_search_at = began + max(_SEARCH_EVERY_S, pause_s)

    def _why_unreachable(self, pid: int) -> str | None:
        reason = why_unreachable(pid, self._request.environment)
        with suppress(XprobeError):  # The process has ended.
            if reason:
                matters = any(source.could_be_used_by(pid) for source in self._wanted_sources())
                return reason if matters else None
            for source in self._wanted_sources():
                if reason := source.why_agent_is_not_loaded(pid):
                    break
        return reason

    def _note_unreachable(self, pid: int) -> None:
        """Counts a process as missed for the sources that it uses.

        Finding those takes a while, so it is done again only when the process has other code.
        """
        with suppress(XprobeError):
            process = Process(pid)
            key = pid, process.code_fingerprint()
            if key in self._unreachable:
                return
            self._unreachable[key] = None
            selectors = [
                selector
                for selector in self._filter.selectors
                if source_of(selector).is_used_by(process)
            ]
            self._state.start_missing(pid, selectors, host_monotonic_ns() - process.age_ns())


def _why_agent_cannot_load(process: Process) -> XprobeError | None:
    """Returns the error for a program that cannot load a library, such as a static one."""
    try:
        require_glibc(process)
    except XprobeError as error:
        return error if error.code == Code.INJECTION_FAILED else None
    except OSError:
        return None
    return None
