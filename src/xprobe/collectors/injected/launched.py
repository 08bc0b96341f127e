"""Python, NVTX and CUDA from a command that xprobe starts, and from its descendants."""

import os
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from xprobe.agent.channel import Channel
from xprobe.agent.cupti import choose_cupti, in_use, no_driver, unavailable
from xprobe.agent.injection import require_glibc
from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.agent.python_site import why_site_is_skipped
from xprobe.agent.rendezvous import Rendezvous, address_in, names_agent, other_tool, why_unreachable
from xprobe.collectors.bounded import Recent, add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected import cuda_notices, has_use_for, notices
from xprobe.collectors.injected.nvtx_advice import NvtxAdvice
from xprobe.collectors.injected.session import AgentSession
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.errors import Code, XprobeError
from xprobe.events import Injection, Notice, Probe
from xprobe.selectors import Selector
from xprobe.target.linux import monotonic_offset_ns
from xprobe.target.process.identity import process_record
from xprobe.target.process.process import Process, is_running
from xprobe.target.runtimes.cuda import CudaUse
from xprobe.target.runtimes.python import find_interpreter

_LOOK_EVERY_S = 0.2
_MOST_FAULTS = 256


class LaunchedSession(AgentSession):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._cupti_faults: Recent[int, XprobeError] = Recent(_MOST_FAULTS)
        self._missing_driver: XprobeError | None = None
        self._python_refusal: XprobeError | None = None
        try:
            if self._wishes.python:
                self._plan_python()
        except XprobeError as error:
            if not self._wishes.are_optional(self._wishes.python):
                raise
            self._leave_out(self._wishes.python, error)
        if self._wishes.cuda:
            self._plan_cupti()
        if self._wishes.selectors and not request.may_load_code:
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"{self._wishes.selectors[0].text} needs the agent, and --no-inject forbids "
                "loading it.",
                ["Leave --no-inject out."],
            )
        self._rendezvous: Rendezvous | None = None
        self._arrivals: queue.SimpleQueue[Stream] = queue.SimpleQueue()
        self._has_had_agent = False
        self._look_at = 0.0
        self._strays: Recent[tuple[int, tuple[str, ...]], None] = Recent()
        # Not yet a failure: it may have the agent linked in, or start a program that loads it.
        self._obstacle: XprobeError | None = None
        with suppress(OSError):
            try:
                require_glibc(request.process)
            except XprobeError as error:
                self._obstacle = error if error.code == Code.INJECTION_FAILED else None
        if self._wishes.has_nvtx and (tool := other_tool(request.environment, XP.NVTX_VARIABLE)):
            self._notices.append(notices.other_tool(f"{XP.NVTX_VARIABLE}, set to {tool},"))
        self._nvtx_advice = NvtxAdvice()
        self._look_for_nvtx(request.process)

    def _plan_python(self) -> None:
        """The command itself may be no Python, and start one."""
        process = self._request.process
        if not (interpreter := find_interpreter(process)):
            return
        if refusal := interpreter.refusal():
            raise refusal
        if not self._request.may_load_code:
            self._leave_gc_to_usdt(interpreter)
        if self._wishes.python and (reason := why_site_is_skipped(process)):
            raise XprobeError(
                Code.COLLECTOR_UNAVAILABLE,
                f"The command {reason}, and so would not load the agent.",
                ["Leave that option out, or start the program yourself and give --pid."],
            )

    def _watch_python(self, stream: Stream) -> None:
        if refusal := self._python.hear(stream.python_status()):
            self._python_refusal = refusal
            if not self._stopped_at and stream.process and not stream.has_exited():
                born_ns = host_monotonic_ns() - stream.process.age_ns()
                self._missed.open(stream.pid, [each.text for each in self._wishes.python], born_ns)
            self._notices += [Notice.of(refusal)] * (Notice.of(refusal) not in self._notices)

    def _plan_cupti(self) -> None:
        request, wishes = self._request, self._wishes
        if not request.may_load_code:
            self._do_without_cupti(
                unavailable("--no-inject forbids loading the agent", "Leave --no-inject out.")
            )
        elif tool := other_tool(request.environment, XP.CUDA_VARIABLE):
            self._do_without_cupti(in_use(f"{tool}, by {XP.CUDA_VARIABLE},"))
        elif (
            not wishes.are_optional(wishes.cuda)
            and not CudaUse(request.process, request.environment).could_load_driver()
        ):
            # A script may yet show its program a driver, so GPU work is not given up.
            self._missing_driver = no_driver()
            self._handed_over += [
                each for each in wishes.cuda if each.kind == "gpu_api" and not each.is_context
            ]
            wishes.give_up(self._handed_over)
            self._notices += [cuda_notices.by_uprobes(no_driver(), False)] * bool(self._handed_over)

    def probes(self) -> Sequence[Probe]:
        return self._probes()

    def warnings(self) -> Sequence[Notice]:
        return [*self._nvtx_advice.notices, *super().warnings()]

    def admit(self, process: Process) -> None:
        self._look_for_nvtx(process)

    def images_changed_in(self, process: Process) -> None:
        self._look_for_nvtx(process)
        self._look_for_exec(process.pid)

    def _look_for_exec(self, pid: int) -> None:
        for stream in self._streams:
            if stream.pid == pid:
                stream.look_for_exec()

    def _look_for_nvtx(self, process: Process) -> None:
        if self._request.is_overview and not self._wishes.has_nvtx:
            self._nvtx_advice.look_at(process)

    def injection(self) -> Injection | None:
        named = (os.fsencode(each) for each in (XP.NVTX_VARIABLE, XP.CUDA_VARIABLE))
        values = (self._request.environment.get(each, b"") for each in named)
        is_invited = any(names_agent(os.fsdecode(each)) for each in values)
        return Injection(method="environment") if is_invited or self._wishes.python else None

    def arm(self) -> None:
        if self._wishes.selectors:
            self._lifeline = Lifeline()
            self._rendezvous = Rendezvous(address_in(self._request.environment), self._welcome)

    def drain(self, sink: Sink) -> bool:
        self._admit()
        if (
            self._rendezvous
            and not self._wishes.are_optional(self._wishes.selectors)
            and time.monotonic() >= self._look_at
        ):
            self._look_for_strays()
        return super().drain(sink)

    def stop(self) -> None:
        self._stop_admitting()
        super().stop()

    def close(self) -> None:
        self._stop_admitting()
        super().close()

    def failure(self) -> XprobeError | None:
        if self._failure or self._wishes.are_optional(self._wishes.selectors):
            return self._failure
        if self._missing_driver and self._wishes.cuda and not self._has_had_cuda:
            return self._missing_driver
        is_python_needed = not self._wishes.are_optional(self._wishes.python)
        if self._python_refusal and is_python_needed and not self._python.has_been_hooked:
            return self._python_refusal
        return None if self._has_had_agent else self._obstacle

    def _cupti_failed(self, stream: Stream, why: XprobeError) -> None:
        pid = stream.pid
        why = self._cupti_faults.get(pid, why)
        if pid == self._request.process.pid and not self._has_had_cuda:
            super()._cupti_failed(stream, why)
            return
        # Other processes may fare better.
        notice = Notice(
            code=str(why.code),
            message=(
                f"A child's CUDA is not recorded. {why.message} With --pid on that process, its "
                "calls can be timed by uprobes."
            ),
        )
        add_warnings(self._notices, [notice])
        if not self._stopped_at and not stream.has_exited():
            self._missed.open(pid, [each.text for each in self._wishes.cuda], host_monotonic_ns())

    def _why_unreached(self, selector: Selector) -> str | None:
        if selector in self._wishes.python and not self._python.has_been_hooked:
            return (
                "no CPython 3.9 to 3.15 loaded the agent. One that runs with -I, -E or -S, or with "
                "its own PYTHONPATH, needs --pid"
            )
        if self._has_had_agent or selector.kind != "nvtx":
            return None
        return (
            "no process loaded the agent. The command used no NVTX, or else it cleared its "
            "environment, changed its network namespace, added a seccomp filter, or could not "
            "read xprobe's files"
        )

    def _welcome(self, channel: Channel, request_type: int, proof: int) -> None:
        """On the rendezvous' thread, while the process waits and so can still be looked at."""
        if not self._request.children and channel.peer_pid != self._request.process.pid:
            channel.close()
            return
        if request_type == XP.REQUEST_FIND_CUPTI:
            threading.Thread(target=self._name_cupti, args=(channel, proof), daemon=True).start()
            return
        stream = self._new_stream(channel.peer_pid)
        if stream.process and channel.peer_pid != self._request.process.pid:
            with suppress(XprobeError):
                stream.records.append(process_record(stream.process))
        stream.arm(channel, proof)
        channel.close()
        self._arrivals.put(stream)

    def _name_cupti(self, channel: Channel, proof: int) -> None:
        """On a thread of its own: trying a library takes a while, and others are waiting."""
        path = ""
        try:
            path = choose_cupti(Process(channel.peer_pid))
        except XprobeError as error:
            # Its traceback would keep the process's files open.
            error.__context__ = None
            self._cupti_faults[channel.peer_pid] = error.with_traceback(None)
        finally:
            channel.send(XP.REQUEST_OPEN_CUPTI, path=path, secret=proof)
            channel.close()

    def release(self, pid: int) -> None:
        self._note_unanswered()
        self._missed.close(pid, host_monotonic_ns())

    def _note_unanswered(self) -> None:
        for pid, called_ns in self._rendezvous.take_unanswered() if self._rendezvous else ():
            self._totals["unarmed"] += 1
            called_ns -= monotonic_offset_ns(pid)
            if is_running(pid):
                self._missed.open(pid, self._texts(), called_ns)
            else:
                self._missed.add(pid, self._texts(), called_ns, host_monotonic_ns())

    def _admit(self) -> None:
        self._note_unanswered()
        while not self._arrivals.empty():
            arrival = self._arrivals.get()
            self._look_for_exec(arrival.pid)
            self._missed.close(arrival.pid, host_monotonic_ns())
            self._streams.append(arrival)
            self._has_had_agent = True

    def _look_for_strays(self) -> None:
        began, root = time.monotonic(), self._request.process
        pids = {root.pid, *(root.descendants() if self._request.children else ())}
        for pid in pids - {each.pid for each in self._streams}:
            reason = why_unreachable(pid, self._request.environment)
            with suppress(XprobeError):
                is_only_python = self._wishes.python == self._wishes.selectors
                if reason and is_only_python and not find_interpreter(Process(pid)):
                    continue
                if self._wishes.python and not reason:
                    reason = why_site_is_skipped(Process(pid))
            if reason and notices.out_of_reach(reason) not in self._notices:
                self._notices.append(notices.out_of_reach(reason))
            if reason:
                self._note_stray(pid)
        # A large tree must not take the time that draining needs.
        self._look_at = began + max(_LOOK_EVERY_S, 50 * (time.monotonic() - began))

    def _note_stray(self, pid: int) -> None:
        """It is missed if it has a use for the agent. Finding that out takes a while."""
        with suppress(XprobeError):
            process = Process(pid)
            code = pid, process.code_fingerprint()
            if code not in self._strays:
                self._strays[code] = None
                wanted = [e.text for e in self._wishes.selectors if has_use_for(process, {e.kind})]
                self._missed.open(pid, wanted, host_monotonic_ns() - process.age_ns())

    def _stop_admitting(self) -> None:
        if self._rendezvous:
            self._rendezvous.close()
            self._note_unanswered()
            self._rendezvous = None
        self._admit()
