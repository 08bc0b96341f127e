"""Connects to the agent in a running process, loading or waking the agent if need be."""

import time
from contextlib import suppress
from typing import Any

from xprobe.agent.channel import Channel, claim, no_answer
from xprobe.agent.detection import find_listener
from xprobe.agent.injection import inject
from xprobe.agent.layout import XP
from xprobe.errors import XprobeError
from xprobe.events import Injection
from xprobe.target.process.process import Process

_ATTEMPTS = 3
_LEAVE_S = 1.5


class AgentConnection:
    """Holds a control channel to the agent, which has a thread only while that is open.

    Unless the agent is listening already, connecting borrows a thread to load it or to wake it.
    """

    def __init__(self, process: Process, timeout_s: float | None = None) -> None:
        self._process = process
        self.injection: Injection | None = None
        # These are the borrowed thread's filters, if there was one and they could be read.
        self.seccomp_filters: list[bytes] = []
        with process.reporting_exit():
            self.channel, reply = self._connect(timeout_s)
        # This address in the agent's code tells it apart from the agents of other versions.
        self.code_address: int = reply.code_address
        self._tid = None if reply.stays_listening else self._newest_agent_thread()

    def close(self) -> None:
        """Closes the channel, and waits for the agent's thread to end."""
        self.channel.close()
        deadline = time.monotonic() + _LEAVE_S
        with suppress(XprobeError):
            while self._tid and self._process.thread_name(self._tid) == XP.THREAD_NAME:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.0005)
        self._tid = None

    def _connect(self, timeout_s: float | None) -> tuple[Channel, Any]:
        # The thread that served an earlier connection may be just ending.
        for _ in range(_ATTEMPTS):
            if not find_listener(self._process):
                self.injection = inject(self._process, timeout_s, self.seccomp_filters)
            marker = find_listener(self._process)
            if marker and (claimed := claim(self._process, marker)):
                return claimed
        raise no_answer(self._process)

    def _newest_agent_thread(self) -> int | None:
        tids = reversed(self._process.thread_ids())
        return next((tid for tid in tids if self._process.thread_name(tid) == XP.THREAD_NAME), None)
