"""NVTX from a process that is already running."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from xprobe.agent.channel import claim, find_agent, no_answer
from xprobe.agent.layout import XP
from xprobe.collectors.agent import notices
from xprobe.collectors.agent.images import NvtxImages
from xprobe.collectors.agent.session import AgentSession
from xprobe.collectors.agent.stream import Stream
from xprobe.collectors.protocol import Request, Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Notice, Probe
from xprobe.target.linux import Capability, has_capability

_ARM_S = 5.0
_ADOPT_EVERY_S = 0.5


class AttachedSession(AgentSession):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._process = process = request.process
        self._marker = find_agent(process)
        self._injection: Injection | None = None
        self._adopt_at = 0.0
        if not self._marker:
            self._require_injection()
        self._images = NvtxImages(process)
        if not self._images.scan():
            self._notices.append(notices.not_loaded())

    def probes(self) -> Sequence[Probe]:
        return [self._probe(label) for label in self._images.labels] or [self._probe()]

    def warnings(self) -> Sequence[Notice]:
        return [*self._images.warnings, *super().warnings()]

    def needs_injection(self) -> bool:
        return self._marker is None

    def injection(self) -> Injection | None:
        return self._injection

    def arm(self) -> None:
        if not self._marker:
            from xprobe.agent.injection import inject

            self._injection = inject(self._process)
        if not (marker := find_agent(self._process)):
            raise no_answer(self._process)
        channel, offer = claim(self._process, marker)
        self._streams.append(Stream(channel, self._request, self._wishes, 0))
        if offer == XP.OFFER_FOREIGN:
            self._notices.append(notices.other_tool(f"The process's {XP.NVTX_VARIABLE}"))
        self._images.scan()
        self._images.adopt(channel)

    def start(self) -> None:
        (stream,) = self._streams
        stream.arm()
        if not (reply := stream.channel.reply(_ARM_S)):
            raise no_answer(self._process)
        if reply.status != XP.STATUS_DONE:
            message = f"The agent cannot map its ring: {os.strerror(reply.detail)}."
            raise XprobeError(Code.INJECTION_FAILED, message, ["Try a smaller --buffer-size."])

    def drain(self, sink: Sink) -> bool:
        if not self._is_stopped and self._streams and time.monotonic() >= self._adopt_at:
            self._images.adopt(self._streams[0].channel)
            self._adopt_at = time.monotonic() + _ADOPT_EVERY_S
        return super().drain(sink)

    def images_changed(self, held: bool) -> None:
        # A new image finds the agent by itself, unless the program has reset its environment.
        self._images.scan()
        self._adopt_at = 0.0

    def stop(self) -> None:
        super().stop()
        with suppress(XprobeError):
            if self._process.mappings() and not find_agent(self._process):
                message = "The process ran another program, which has no agent. Attach to it again."
                self._notices.append(Notice(code="AGENT_DISCONNECTED", message=message))

    def _require_injection(self) -> None:
        from xprobe.agent.injection import require_glibc

        process = self._process
        if not self._request.may_load_code:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"{self._request.selectors[0].text} needs the agent, which is not in process "
                f"{process.pid}, and --no-inject forbids loading it.",
                ["Leave --no-inject out, or have the program call xprobe.agent.record."],
            )
        require_glibc(process)
        if process.has_seccomp_filter() and not has_capability(Capability.SYS_ADMIN):
            message = (
                "The process has a seccomp filter, which xprobe needs CAP_SYS_ADMIN to check. A "
                "container's default one is safe; one that forbids threads or sockets could kill "
                "it."
            )
            self._notices.append(Notice(code="SECCOMP_UNCHECKED", message=message))
