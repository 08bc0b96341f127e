"""NVTX from a command that xprobe starts, and from its descendants."""

import itertools
import queue
import time
from collections.abc import Sequence
from contextlib import suppress

from xprobe.agent.channel import Channel
from xprobe.agent.layout import XP
from xprobe.agent.rendezvous import Rendezvous, other_tool, why_unreachable
from xprobe.collectors.agent import notices
from xprobe.collectors.agent.session import AgentSession
from xprobe.collectors.agent.stream import Stream
from xprobe.collectors.protocol import Request, Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Probe
from xprobe.target.identity import process_record

_LOOK_EVERY_S = 0.2


class LaunchedSession(AgentSession):
    def __init__(self, request: Request) -> None:
        from xprobe.agent.injection import require_glibc

        super().__init__(request)
        if not request.may_load_code:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"{request.selectors[0].text} needs the agent, and --no-inject forbids loading it.",
                ["Leave --no-inject out."],
            )
        self._rendezvous: Rendezvous | None = None
        self._arrivals: queue.SimpleQueue[Stream] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._unconfirmed: set[Stream] = set()
        self._has_had_agent = False
        self._look_at = 0.0
        # Not yet a failure: it may have the agent linked in, or start a program that loads it.
        self._obstacle: XprobeError | None = None
        with suppress(OSError):
            try:
                require_glibc(request.process)
            except XprobeError as error:
                self._obstacle = error if error.code == Code.INJECTION_FAILED else None
        if tool := other_tool(request.environment):
            self._notices.append(notices.other_tool(f"{XP.NVTX_VARIABLE}, set to {tool},"))

    def probes(self) -> Sequence[Probe]:
        return [self._probe()]

    def injection(self) -> Injection | None:
        return None if other_tool(self._request.environment) else Injection(method="environment")

    def follows_children(self) -> bool:
        return True

    def arm(self) -> None:
        self._rendezvous = Rendezvous(self._request.environment, self._welcome)

    def drain(self, sink: Sink) -> bool:
        self._admit()
        if not self._request.is_overview and time.monotonic() >= self._look_at:
            self._look_for_strays()
        return super().drain(sink)

    def stop(self) -> None:
        self._stop_admitting()
        super().stop()
        self._unconfirmed.clear()

    def close(self) -> None:
        self._stop_admitting()
        super().close()

    def failure(self) -> XprobeError | None:
        return None if self._has_had_agent or self._request.is_overview else self._obstacle

    def _why_silent(self) -> str:
        if self._has_had_agent:
            return super()._why_silent()
        return (
            "no process loaded the agent. The command used no NVTX, or else it cleared its "
            "environment, changed its network namespace, added a seccomp filter, or could not "
            "read xprobe's files"
        )

    def _welcome(self, channel: Channel, proof: int) -> None:
        """On the rendezvous' thread, while the process waits and so can still be looked at."""
        stream = Stream(channel, self._request, self._wishes, next(self._numbers))
        if stream.process and channel.peer_pid != self._request.process.pid:
            with suppress(XprobeError):
                stream.records.append(process_record(stream.process))
        stream.arm(proof)
        self._arrivals.put(stream)

    def _admit(self) -> None:
        while not self._arrivals.empty():
            self._streams.append(self._arrivals.get())
            self._unconfirmed.add(self._streams[-1])
            self._has_had_agent = True

    def _look_for_strays(self) -> None:
        began, root = time.monotonic(), self._request.process
        for pid in {root.pid, *root.descendants()} - {
            each.channel.peer_pid for each in self._streams
        }:
            reason = why_unreachable(pid, self._request.environment)
            if reason and notices.out_of_reach(reason) not in self._notices:
                self._notices.append(notices.out_of_reach(reason))
        # A large tree must not take the time that draining needs.
        self._look_at = began + max(_LOOK_EVERY_S, 50 * (time.monotonic() - began))

    def _listen_to(self, stream: Stream) -> None:
        reply = stream.channel.reply()
        if stream in self._unconfirmed and (reply or not stream.channel.is_open):
            self._unconfirmed.remove(stream)
            self._totals["unarmed"] += not reply or reply.status != XP.STATUS_DONE
            stream.channel.reply()

    def _stop_admitting(self) -> None:
        if self._rendezvous:
            self._rendezvous.close()
            self._totals["unarmed"] += self._rendezvous.turned_away
            self._rendezvous = None
        self._admit()
