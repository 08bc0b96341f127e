"""Reaches a process that is already running, by loading the agent into it or waking the agent."""

import os
import time
from contextlib import closing, suppress

from xprobe import progress
from xprobe.agent.channel import Channel, no_answer
from xprobe.agent.connection import AgentConnection
from xprobe.agent.detection import find_listener, find_listeners, has_agent, require_dormant
from xprobe.agent.injection import require_glibc, require_readable_filters
from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.session import AgentSession
from xprobe.collectors.injected.sources.base import RECONNECT_S, REPLY_S
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Request
from xprobe.collectors.session import LiveStatus
from xprobe.collectors.sink import Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Notice
from xprobe.notices import NoticeCode
from xprobe.target.linux import Capability, has_capability
from xprobe.target.process.process import Process

_POLL_EVERY_S = 0.5


class AttachedSession(AgentSession):
    """Records one running process. `arm` connects to its agent, and `start` gives that a ring."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._process = request.process
        self._has_agent = has_agent(self._process)
        self._connection: AgentConnection | None = None
        self._own_stream: Stream | None = None
        self._injection: Injection | None = None
        self._next_poll_at = 0.0
        for source in self._wanted_sources(last_first=True):
            source.plan_attach(self._process, self._has_agent)
        if self._needs_injection():
            self._require_injection()
        if self._filter.selectors and not find_listener(self._process):
            self._check_seccomp()

    def live_status(self) -> LiveStatus:
        return LiveStatus(needs_injection=self._needs_injection(), injection=self._injection)

    def arm(self) -> None:
        if not self._filter.selectors:
            return
        super().arm()
        try:
            require_dormant(self._process)
            self._connection = AgentConnection(self._process)
        except XprobeError as error:
            can_go_on = all(source.can_do_without_agent() for source in self._sources)
            if error.is_target_gone or not can_go_on:
                raise
            for source in self._wanted_sources(last_first=True):
                source.do_without_agent(error)
            return
        self._injection = None if self._has_agent else self._connection.injection
        for source in self._wanted_sources(last_first=True):
            source.on_connected(self._connection)

    def start(self) -> None:
        if not self._connection:
            return
        with closing(self._connection) as connection:
            self._connection = None
            stream = self._arm_agent(connection.channel)
            for source in self._wanted_sources():
                source.on_armed(connection, stream)
            self._after_arming(connection)
        # The sources have started one after another, so only from here on are all of them live.
        if not self._is_suspended:
            stream.begin()

    def drain(self, sink: Sink) -> bool:
        if self._lifeline and time.monotonic() >= self._next_poll_at:
            self._next_poll_at = time.monotonic() + _POLL_EVERY_S
            for stream in self._polled_streams():
                for source in self._wanted_sources():
                    source.poll(stream)
            self._report_exec()
        return super().drain(sink)

    def on_new_code(self, process: Process) -> None:
        if self._own_stream and self._own_stream.is_armed():
            self._next_poll_at = 0.0
            for source in self._wanted_sources():
                source.on_code_loaded(self._own_stream)
        self._report_exec()

    def stop(self) -> None:
        if self._own_stream:
            self._own_stream.look_for_exec()
        self._report_exec()
        super().stop()
        if self._own_stream and self._own_stream in self._streams:
            for source in self._wanted_sources():
                source.on_stopped(self._own_stream)

    def close(self) -> None:
        super().close()
        if self._connection:
            self._connection.close()

    def _needs_injection(self) -> bool:
        return not self._has_agent and bool(self._filter.selectors)

    @progress.step("waiting for the agent")
    def _arm_agent(self, channel: Channel) -> Stream:
        """Gives the agent a ring, and waits until it has armed every source."""
        self._lifeline = Lifeline()
        stream = self._own_stream = self._new_stream(self._process.pid)
        self._streams.append(stream)
        stream.suspend_totals(True)
        stream.arm(channel)
        timeouts = [source.arm_timeout_s for source in self._wanted_sources()]
        if not (reply := channel.reply(max([REPLY_S, *timeouts]))):
            raise no_answer(self._process)
        if reply.status != XP.STATUS_DONE:
            message = f"The agent cannot map its ring: {os.strerror(reply.detail)}."
            raise XprobeError(Code.INJECTION_FAILED, message, ["Try a smaller --buffer-size."])
        self._read_status(stream)
        if self._state.failure:
            raise self._state.failure
        return stream

    def _after_arming(self, connection: AgentConnection) -> None:
        """Lets a subclass send requests once every source is live."""

    def _polled_streams(self) -> list[Stream]:
        return [self._own_stream] if self._own_stream else []

    def _await_disarming(self, stopped_at: float) -> None:
        """Wakes the agents of idle processes too. Failing that, each disarms at its next event."""
        super()._await_disarming(stopped_at)
        for stream in self._streams:
            if stream.is_armed() and stream.process:
                with suppress(XprobeError, OSError):
                    AgentConnection(stream.process, RECONNECT_S).close()
        self._report_exec()

    def _report_exec(self) -> None:
        """Warns if the process has been seen to run another program, which is not recorded."""
        stream = self._own_stream
        if stream and stream.is_replaced and stream in self._streams:
            message = "The process ran another program, which has no agent. Attach to it again."
            notice = Notice(code=NoticeCode.AGENT_DISCONNECTED, message=message)
            add_warnings(self._state.notices, [notice])
            self._state.start_missing(stream.pid, self._filter.selectors, host_monotonic_ns())

    def _require_injection(self) -> None:
        """Raises unless the agent may be loaded into the process, and can be."""
        process = self._process
        if not self._request.options.may_load_code:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"{self._filter.selectors[0].text} needs the agent, which is not in process "
                f"{process.pid}, and --no-inject forbids loading it.{_other_version(process)}",
                ["Leave --no-inject out, or have the program call xprobe.agent.record."],
            )
        try:
            require_glibc(process)
        except XprobeError as error:
            raise XprobeError(
                error.code, error.message + _other_version(process), error.hints, error.details
            ) from None

    def _check_seccomp(self) -> None:
        """Checks the process's seccomp filters, before a thread is borrowed to start the agent."""
        require_readable_filters(self._process)
        if self._process.has_seccomp_filter() and not has_capability(Capability.SYS_ADMIN):
            message = (
                "The process has a seccomp filter, which xprobe needs CAP_SYS_ADMIN to check. "
                "xprobe has as many itself, and takes them for the same, such as a container's."
            )
            self._state.add_notice(Notice(code=NoticeCode.SECCOMP_UNCHECKED, message=message))


def _other_version(process: Process) -> str:
    """Returns a sentence for an error, if the process has an agent that this xprobe cannot use."""
    return " The agent that it has is of another release." if find_listeners(process) else ""
