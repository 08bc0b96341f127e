"""The children that an attached process forks, which join its recording by themselves.

A fork has its parent's agent and hooks, and lacks only a ring. It asks xprobe for one before it
goes on, as a child of a launched command does.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from xprobe.agent.channel import Channel, socket_beside
from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.agent.rendezvous import Rendezvous, new_address
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.images import NvtxImages
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Birth
from xprobe.errors import XprobeError
from xprobe.target.linux import monotonic_offset_ns
from xprobe.target.process.process import Process

_ANSWER_S = 5.0


@dataclass
class Fork:
    stream: Stream
    images: NvtxImages | None = None
    has_tried_cupti: bool = False

    @property
    def has_joined(self) -> bool:
        """Whether it took its ring, and has not run another program since."""
        return self.stream.state() != XP.RING_UNARMED and not self.stream.is_replaced

    def has_started_cuda(self) -> bool:
        """It has the driver's mappings from its parent, but no thread of the driver's."""
        if self.has_tried_cupti or not (process := self.stream.process):
            return False
        names = map(process.thread_name, process.thread_ids()[1:])
        return any(name and name.startswith("cuda") for name in names)


class Forks:
    def __init__(self, parent: Process, new_stream: Callable[[int], Stream]) -> None:
        self._parent, self._new_stream = parent, new_stream
        self._clock_offset_ns = monotonic_offset_ns(parent.pid)
        self._rendezvous: Rendezvous | None = None
        self._arrivals: list[tuple[Stream, Birth]] = []
        # Held while a fork is answered, so that none runs on before it is among the arrivals.
        self._answering = threading.Lock()
        self._births: dict[int, Birth] = {}
        # Each is kept until the recording has been told of its end.
        self.by_pid: dict[int, Fork] = {}

    def invite(self, channel: Channel, lifeline: Lifeline, seccomp_filters: int) -> None:
        """A fork with more than `seccomp_filters` will not call."""
        address = new_address(seccomp_filters)
        listener = socket_beside(self._parent)
        self._rendezvous = Rendezvous(address, self._welcome, listener, lifeline.promise_answers)
        channel.send(XP.REQUEST_INVITE_FORKS, path=address.decode())
        channel.reply(_ANSWER_S)

    def take_arrivals(self) -> list[Stream]:
        with self._answering:
            arrivals, self._arrivals = self._arrivals, []
        for stream, birth in arrivals:
            self.by_pid[stream.pid], self._births[stream.pid] = Fork(stream), birth
        return [stream for stream, _ in arrivals]

    def take_births(self) -> dict[int, Birth]:
        births, self._births = self._births, {}
        return births

    def take_unanswered(self) -> list[tuple[int, int]]:
        """The pid of each fork that went on without an answer, and the time of its call."""
        calls = self._rendezvous.take_unanswered() if self._rendezvous else []
        return [(pid, ts_ns - self._clock_offset_ns) for pid, ts_ns in calls]

    def stop(self) -> None:
        if self._rendezvous:
            self._rendezvous.close()

    def _welcome(self, channel: Channel, request_type: int, proof: int) -> None:
        """On the rendezvous' thread, while the fork waits."""
        if request_type == XP.REQUEST_JOIN:
            stream, parent = self._new_stream(channel.peer_pid), self._parent.pid
            with suppress(XprobeError):
                parent = stream.process.parent() if stream.process else parent
            stream.has_second_chance = True
            birth = Birth(parent, host_monotonic_ns())
            with self._answering:
                stream.arm(channel, proof)
                self._arrivals.append((stream, birth))
        channel.close()
