"""What recording NVTX from a running process and from a launched command have in common."""

import time
from collections import Counter
from collections.abc import Sequence

from xprobe.agent.layout import XP
from xprobe.agent.ring import clock_cost_ns
from xprobe.collectors.agent import notices
from xprobe.collectors.agent.stream import Stream
from xprobe.collectors.agent.wishes import Wishes
from xprobe.collectors.protocol import Request, Session, Sink
from xprobe.events import Notice, Probe

# A stopped process cannot answer. It disarms itself when it runs again.
_DISARM_S = 1.5


class AgentSession(Session):
    def __init__(self, request: Request) -> None:
        self._request = request
        self._wishes = Wishes(request)
        self._streams: list[Stream] = []
        self._notices: list[Notice] = []
        self._totals: Counter[str] = Counter()
        self._is_stopped = False
        self._cost_ns = clock_cost_ns()

    def _probe(self, binary: str | None = None) -> Probe:
        selectors = [each.text for each in self._request.selectors]
        return Probe(
            kind="nvtx", name="*", selectors=selectors, binary=binary, probe_cost_ns=self._cost_ns
        )

    def warnings(self) -> Sequence[Notice]:
        found = self._notices + [each for stream in self._streams for each in stream.warnings]
        if self._is_stopped:
            found += notices.from_totals(self._all_totals())
        return list({each.message: each for each in found}.values())

    def drain(self, sink: Sink) -> bool:
        is_busy = False
        for stream in list(self._streams):
            self._listen_to(stream)
            has_ended = not stream.channel.is_open
            if stream.drain(sink, self._is_stopped or has_ended):
                is_busy = True
            elif has_ended:
                self._retire(stream)
        return is_busy

    def stop(self) -> None:
        deadline = time.monotonic() + _DISARM_S
        for stream in self._streams:
            self._listen_to(stream)
            stream.channel.send(XP.REQUEST_DISARM)
        for stream in self._streams:
            stream.channel.reply(deadline - time.monotonic())
        self._is_stopped = True

    def close(self) -> None:
        while self._streams:
            self._streams.pop().close()

    def silences(self) -> Sequence[Notice]:
        if self._request.is_overview:
            return []
        return [
            Notice(
                code="PROBE_NEVER_FIRED",
                message=f"{each.text} never fired: {self._why_silent()}.",
                selector=each.text,
            )
            for each in self._wishes.unmatched
        ]

    def _why_silent(self) -> str:
        return "the process made no such NVTX call while it was recorded"

    def _listen_to(self, stream: Stream) -> None:
        """Notices the end of the process."""
        stream.channel.reply()

    def _retire(self, stream: Stream) -> None:
        self._streams.remove(stream)
        self._totals += stream.totals()
        self._notices += [each for each in stream.warnings if each not in self._notices]
        stream.close()

    def _all_totals(self) -> Counter[str]:
        return sum((stream.totals() for stream in self._streams), self._totals)
