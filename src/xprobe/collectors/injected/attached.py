"""Python, NVTX and CUDA from a process that is already running."""

import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from xprobe.agent.channel import Channel, no_answer
from xprobe.agent.cupti import choose_cupti, failure, unavailable
from xprobe.agent.injection import require_glibc, require_readable_filters
from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.agent.presence import find_listener, find_listeners, has_agent, require_dormant
from xprobe.agent.visit import Visit
from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected import cuda_notices, notices, python_notices
from xprobe.collectors.injected.images import NvtxImages
from xprobe.collectors.injected.session import AgentSession
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.target.linux import Capability, has_capability
from xprobe.target.process.process import Process
from xprobe.target.runtimes.cuda import CudaUse
from xprobe.target.runtimes.python import require_interpreter

_ARM_S = 5.0
# CUPTI has to instrument all that the process has loaded onto its GPUs.
_CUPTI_S = 120.0
_GIL_S = 20.0
_EXIT_S = 0.2
# To find a thread that can be borrowed, once a recording has begun. This is too short for the
# injector to settle for a thread whose timeout would start anew.
_REVISIT_S = 0.9
_ADOPT_EVERY_S = 0.5


class AttachedSession(AgentSession):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._process = process = request.process
        self._has_agent = has_agent(process)
        self._visit: Visit | None = None
        self._own_stream: Stream | None = None
        self._injection: Injection | None = None
        self._adopt_at = 0.0
        self._cupti: str | None = None
        self._awaits_driver = False
        if self._wishes.python:
            self._plan_python()
        if self._wishes.cuda:
            self._plan_cupti()
        if self._wishes.selectors and not self._has_agent:
            self._require_injection()
        if self._wishes.selectors and not find_listener(process):
            self._check_seccomp()
        self._images = NvtxImages(process)
        if self._wishes.has_nvtx:
            self._images.scan()

    def _plan_python(self) -> None:
        try:
            interpreter = require_interpreter(self._process)
        except XprobeError as error:
            if error.is_target_gone or not self._wishes.are_optional(self._wishes.python):
                raise
            self._leave_out(self._wishes.python, error)
        else:
            self._leave_gc_to_usdt(interpreter)
            self._python.look_at(interpreter)

    def _plan_cupti(self) -> None:
        use = CudaUse(self._process)
        self._awaits_driver = not use.driver and use.could_load_driver()
        try:
            if not self._has_agent and not self._request.may_load_code:
                raise unavailable("--no-inject forbids loading the agent", "Leave --no-inject out.")
            if not self._has_agent:
                require_glibc(self._process)
            self._cupti = None if self._awaits_driver else choose_cupti(self._process)
            self._notices += [cuda_notices.awaiting_driver()] * self._awaits_driver
            self._notices.append(cuda_notices.lasting_cost())
        except XprobeError as error:
            if error.is_about_access:
                raise
            self._awaits_driver = False
            if self._request.is_overview and not use.uses_cuda:
                self._wishes.give_up(self._wishes.cuda)
            self._do_without_cupti(error)

    def _open_cupti(self, channel: Channel, is_late: bool) -> None:
        try:
            self._cupti = self._cupti or choose_cupti(self._process)
            ask_for_cupti(self._process, channel, self._cupti)
        except XprobeError as error:
            if not error.is_about_access:
                self._do_without_cupti(error, is_late)

    def probes(self) -> Sequence[Probe]:
        return self._probes(self._images.labels, self._cupti)

    def warnings(self) -> Sequence[Notice]:
        images = self._all_images()
        found = [each for one in images for each in one.warnings]
        has_fired = any(
            each.kind == "nvtx" and each not in self._wishes.unmatched
            for each in self._wishes.selectors
        )
        if self._wishes.has_nvtx and not has_fired and not any(each.labels for each in images):
            found.append(notices.not_loaded())
        return [*found, *super().warnings()]

    def needs_injection(self) -> bool:
        return not self._has_agent and bool(self._wishes.selectors)

    def injection(self) -> Injection | None:
        return self._injection

    def arm(self) -> None:
        if not self._wishes.selectors:
            return
        try:
            require_dormant(self._process)
            self._visit = Visit(self._process)
        except XprobeError as error:
            if error.is_target_gone or any(
                each.kind != "gpu_api" for each in self._wishes.selectors
            ):
                raise
            self._do_without_cupti(error)
            return
        self._injection = None if self._has_agent else self._visit.injection
        if self._wishes.cuda and not self._awaits_driver:
            self._open_cupti(self._visit.channel, is_late=False)
        if self._wishes.has_nvtx:
            self._images.scan()

    def start(self) -> None:
        if not self._visit:
            return
        with closing(self._visit) as visit:
            self._visit = None
            stream = self._arm_agent(visit.channel)
            if self._wishes.has_nvtx:
                reply = visit.channel.ask(XP.REQUEST_OFFER_NVTX)
                if reply and reply.detail == XP.OFFER_FOREIGN:
                    self._notices.append(notices.other_tool(f"The process's {XP.NVTX_VARIABLE}"))
                self._images.adopt(visit.channel, visit.code_address)
            if self._wishes.python:
                self._hook_python(visit.channel, stream)
            self._after_arming(visit)
        # NVTX, CUDA and Python have started one after another.
        if not self._is_suspended:
            stream.begin()

    def _after_arming(self, visit: Visit) -> None:
        """The agent has its hooks and tables, and still takes requests."""

    def _all_images(self) -> list[NvtxImages]:
        return [self._images]

    def _arm_agent(self, channel: Channel) -> Stream:
        self._lifeline = Lifeline()
        stream = self._own_stream = self._new_stream(self._process.pid)
        self._streams.append(stream)
        stream.suspend_totals(True)
        stream.arm(channel)
        if not (reply := channel.reply(_CUPTI_S if self._wishes.cuda else _ARM_S)):
            raise no_answer(self._process)
        if reply.status != XP.STATUS_DONE:
            message = f"The agent cannot map its ring: {os.strerror(reply.detail)}."
            raise XprobeError(Code.INJECTION_FAILED, message, ["Try a smaller --buffer-size."])
        self._watch_cuda(stream)
        if self._failure:
            raise self._failure
        return stream

    def _hook_python(self, channel: Channel, stream: Stream) -> None:
        assert self._python.interpreter
        channel.send(XP.REQUEST_HOOK_PYTHON, path=self._python.interpreter.image.path)
        if not (reply := channel.reply(_ARM_S)) or reply.status != XP.STATUS_DONE:
            raise no_answer(self._process)
        deadline = time.monotonic() + _GIL_S
        while not self._python.has_been_hooked:
            if refusal := self._python.hear(stream.python_status()):
                raise refusal
            if self._process.has_exited(0.001):
                self._process.require_alive()
            if time.monotonic() > deadline:
                raise python_notices.no_gil(_GIL_S)
        for each in self._python.selected():
            stream.declare_function(each.name, each.main_name, has_run=False)

    def drain(self, sink: Sink) -> bool:
        if self._lifeline and time.monotonic() >= self._adopt_at:
            self._adopt_at = time.monotonic() + _ADOPT_EVERY_S
            self._look_for_late_starts()
        return super().drain(sink)

    def _look_for_late_starts(self) -> None:
        self._adopt_late_tables(self._own_stream, self._images)

    def _adopt_late_tables(self, stream: Stream | None, images: NvtxImages) -> None:
        """A new image finds the agent by itself, unless the program has reset its environment."""
        if not stream or not (process := stream.process):
            return
        with suppress(XprobeError):  # the process has ended
            if not images.needs_adoption() or not self._is_armed(stream):
                return
            try:
                with closing(Visit(process, _REVISIT_S)) as visit:
                    images.adopt(visit.channel, visit.code_address)
            except XprobeError as error:
                if not error.is_target_gone:
                    images.give_up(error)

    def images_changed(self) -> None:
        if not self._is_armed(self._own_stream):
            return
        if self._wishes.has_nvtx:
            self._images.scan()
            self._adopt_at = 0.0
        if self._awaits_driver and CudaUse(self._process).driver:
            self._awaits_driver = False
            try:
                with closing(Visit(self._process)) as visit:
                    self._open_cupti(visit.channel, is_late=True)
            except XprobeError as error:
                if not error.is_target_gone:
                    self._do_without_cupti(error, is_late=True)

    def stop(self) -> None:
        own = self._own_stream
        states = [each.python_status().state for each in self._streams if each is own]
        self._is_armed(own)
        super().stop()
        if XP.PYTHON_FINALISED in states and not self._process.has_exited(_EXIT_S):
            self._notices.append(python_notices.finalised())

    def close(self) -> None:
        super().close()
        if self._visit:
            self._visit.close()

    def _await_disarming(self, stopped_at: float) -> None:
        """An idle process is visited. Failing that, it disarms itself at its next event."""
        super()._await_disarming(stopped_at)
        for stream in self._streams:
            if self._is_armed(stream) and stream.process:
                with suppress(XprobeError, OSError):
                    Visit(stream.process, _REVISIT_S).close()

    def _is_armed(self, stream: Stream | None) -> bool:
        if not stream or stream not in self._streams:
            return False
        if stream.look_for_exec():
            self._note_exec(stream)
            return False
        return stream.state() == XP.RING_ARMED and not stream.has_exited()

    def _note_exec(self, stream: Stream) -> None:
        message = "The process ran another program, which has no agent. Attach to it again."
        add_warnings(self._notices, [Notice(code=NoticeCode.AGENT_DISCONNECTED, message=message)])
        if not self._stopped_at:
            self._missed.open(stream.pid, self._texts(), host_monotonic_ns())

    def _require_injection(self) -> None:
        process = self._process
        if not self._request.may_load_code:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"{self._wishes.selectors[0].text} needs the agent, which is not in process "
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
        """For before a thread is borrowed, whether to load the agent or to wake it."""
        require_readable_filters(self._process)
        if self._process.has_seccomp_filter() and not has_capability(Capability.SYS_ADMIN):
            message = (
                "The process has a seccomp filter, which xprobe needs CAP_SYS_ADMIN to check. "
                "xprobe has as many itself, and takes them for the same, such as a container's."
            )
            self._notices.append(Notice(code=NoticeCode.SECCOMP_UNCHECKED, message=message))


def _other_version(process: Process) -> str:
    """Returns a sentence for an error, if the process has an agent that this xprobe cannot use."""
    return " The agent that it has is of another release." if find_listeners(process) else ""


def ask_for_cupti(process: Process, channel: Channel, path: str) -> None:
    channel.send(XP.REQUEST_OPEN_CUPTI, path=path)
    if not (reply := channel.reply(_CUPTI_S)):
        raise no_answer(process)
    if reply.detail:
        raise failure(reply.detail)
