"""Reaches the children that an attached process forks, which join its recording by themselves.

A fork has its parent's agent and hooks, and lacks only a ring. It asks xprobe for one before it
goes on, as a child of a launched command does.
"""

import threading
from contextlib import suppress

from xprobe.agent.channel import Channel, socket_beside
from xprobe.agent.connection import AgentConnection
from xprobe.agent.injection.seccomp import filters_for_calling
from xprobe.agent.layout import XP
from xprobe.agent.server import AgentServer, new_address
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.attach import AttachedSession
from xprobe.collectors.injected.sources.base import REPLY_S
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Request
from xprobe.collectors.session import Birth, ForkRecorder
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.missed import could_fire_in
from xprobe.target.linux import monotonic_offset_ns
from xprobe.target.process.process import Process, is_running

# The recorder's own search for children sees any program that a process runs for this long.
_SEEN_BY_SCAN_NS = 20_000_000
# After a process has ended, its last fork has this long to call.
_LAST_CALL_NS = 500_000_000


class ForkingSession(AttachedSession, ForkRecorder):
    """Records one running process, and the forks that it makes during the recording."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._clock_offset_ns = monotonic_offset_ns(self._process.pid)
        self._server: AgentServer | None = None
        # The server's thread adds each fork that it answers to `_arrivals`. It holds the lock
        # throughout, so the list has a fork by the time that the fork can run on.
        self._arrivals: list[tuple[Stream, Birth]] = []
        self._arrivals_lock = threading.Lock()
        self._births: dict[int, Birth] = {}
        # Each fork is kept, by its pid, until `on_process_exit` reports its end.
        self._forks: dict[int, Stream] = {}
        self._last_end_ns = 0

    def begin(self, now_ns: int) -> None:
        self._admit_forks()
        super().begin(now_ns)

    def take_births(self) -> dict[int, Birth]:
        self._admit_forks()
        births, self._births = self._births, {}
        return births

    def recorded_forks(self) -> list[int]:
        self._admit_forks()
        return [pid for pid, fork in self._forks.items() if fork.has_joined()]

    def awaits_forks(self) -> bool:
        """Says whether a fork is recorded or may yet call, as a daemon's does after its parent."""
        self._admit_forks()
        is_recent = host_monotonic_ns() < self._last_end_ns + _LAST_CALL_NS
        return is_recent or any(not fork.is_replaced for fork in self._forks.values())

    def on_process_exit(self, pid: int) -> None:
        if pid == self._process.pid or pid in self._forks:
            self._last_end_ns = host_monotonic_ns()
        self._state.missed.close(pid, host_monotonic_ns())
        if self._forks.pop(pid, None):
            for source in self._sources:
                source.on_fork_ended(pid)

    def has_lost_process(self) -> bool:
        return bool(self._own_stream and self._own_stream.is_replaced)

    def on_new_code(self, process: Process) -> None:
        if process.pid == self._process.pid:
            super().on_new_code(process)
        elif (fork := self._forks.get(process.pid)) and fork.is_armed():
            for source in self._wanted_sources():
                source.on_code_loaded(fork)

    def drain(self, sink: Sink) -> bool:
        self._admit_forks()
        return super().drain(sink)

    def stop(self) -> None:
        self._stop_admitting()
        super().stop()

    def close(self) -> None:
        self._stop_admitting()
        super().close()

    def _after_arming(self, connection: AgentConnection) -> None:
        """Invites forks last of all, so that one that joins has every source's hooks already."""
        assert self._lifeline
        # A fork with more seccomp filters than this will not call.
        most_filters = filters_for_calling(self._process, tuple(connection.seccomp_filters))
        if most_filters is None:
            return
        address, listener = new_address(most_filters), socket_beside(self._process)
        self._server = AgentServer(
            address, self._answer_fork, listener, self._lifeline.promise_answers
        )
        connection.channel.send(XP.REQUEST_INVITE_FORKS, path=address.decode())
        connection.channel.reply(REPLY_S)

    def _answer_fork(self, channel: Channel, request_type: int, proof: int) -> None:
        """Gives a ring to a fork, which is waiting. It runs on the server's thread."""
        if request_type == XP.REQUEST_JOIN:
            stream, parent = self._new_stream(channel.peer_pid), self._process.pid
            stream.is_fork = True
            if stream.process:
                with suppress(XprobeError):
                    parent = stream.process.parent()
            birth = Birth(parent, host_monotonic_ns())
            with self._arrivals_lock:
                stream.arm(channel, proof)
                self._arrivals.append((stream, birth))
        channel.close()

    def _admit_forks(self) -> None:
        """Takes over the forks that the server's thread has answered, or failed to answer."""
        with self._arrivals_lock:
            arrivals, self._arrivals = self._arrivals, []
        for stream, birth in arrivals:
            self._forks[stream.pid] = stream
            self._births[stream.pid] = birth
            stream.suspend_totals(self._is_suspended)
            self._streams.append(stream)
            for source in self._wanted_sources():
                source.on_fork(stream)
        if not self._server:
            return
        for pid, called_ns in self._server.take_unanswered():
            # One that is still running is found as any child is, and gets a session of its own.
            if not is_running(pid):
                start_ns = called_ns - self._clock_offset_ns
                self._state.add_missed(pid, self._filter.selectors, start_ns, host_monotonic_ns())

    def _stop_admitting(self) -> None:
        if self._server:
            self._server.close()
        self._admit_forks()

    def _polled_streams(self) -> list[Stream]:
        return [*super()._polled_streams(), *self._forks.values()]

    def _report_exec(self) -> None:
        """Gives no warning, because the new program gets its own session if it needs one."""

    def _retire(self, stream: Stream) -> None:
        """Closes a stream, and counts a brief fork that had no events as missed.

        Such a fork may have run another program unseen.
        """
        has_totals = any(stream.summaries(with_histograms=False))
        has_exited = stream.has_exited()
        super()._retire(stream)
        if not stream.is_fork or stream.is_replaced or not has_exited:
            return
        is_brief = stream.seen_running_ns - stream.made_ns < _SEEN_BY_SCAN_NS
        if is_brief and not stream.has_had_events and not has_totals:
            now_ns = host_monotonic_ns()
            selectors = [
                selector
                for selector in self._filter.selectors
                if could_fire_in(selector, now_ns - stream.made_ns)
            ]
            self._state.add_missed(stream.pid, selectors, stream.made_ns, now_ns)
