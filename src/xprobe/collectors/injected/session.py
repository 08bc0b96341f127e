"""What recording from a running process and from a launched command have in common."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from xprobe.agent.cupti import failure
from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.collectors.bounded import merge_summaries
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected import cuda_notices, notices, python_notices
from xprobe.collectors.injected.cuda_names import unknown_apis
from xprobe.collectors.injected.nvtx_cost import nvtx_cost
from xprobe.collectors.injected.python_plan import PythonPlan
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.injected.wishes import Wishes
from xprobe.collectors.protocol import NeverReached, Request, Session
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Missed, Notice, Probe, Summary
from xprobe.missed import MissedLog
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.runtimes.python import Interpreter

# A busy process disarms itself at its next event. An idle or stopped one does so when it runs.
_DISARM_S = 0.03
_FLUSH_S = 15.0
_NOT_INITIALIZED = 15
_COUNT_EVERY_S = 0.25
_SANDBOX_EVERY_S = 0.02
# A large family must not take the time that draining needs.
_SANDBOX_PER_PROCESS_S = 0.002


class AgentSession(Session):
    def __init__(self, request: Request) -> None:
        self._request = request
        self._wishes = Wishes(request)
        self._python = PythonPlan(request, self._wishes)
        self._streams: list[Stream] = []
        self._notices: list[Notice] = []
        self._totals: Counter[str] = Counter()
        self._lifeline: Lifeline | None = None
        self._stopped_at: float | None = None
        self._is_stopped = self._is_suspended = False
        self._sandbox_at = 0.0
        self._handed_over: list[Selector] = []
        self._failure: XprobeError | None = None
        self._has_had_cuda = False
        self._clock_error_ns = self._spans_totalled = 0
        self._summaries: list[Summary] = []
        self._count_at = 0.0
        self._missed = MissedLog()
        self._notices += unknown_apis(request.selectors)

    def _probes(self, nvtx_images: Sequence[str] = (), cupti: str | None = None) -> list[Probe]:
        selectors = self._wishes.selectors
        texts = [each.text for each in selectors if each.kind == "nvtx"]
        nvtx = Probe(
            kind="nvtx",
            name="*",
            selectors=texts,
            probe_cost_ns=nvtx_cost().begin_ns,
            hit_cost_ns=nvtx_cost().mean_ns,
            has_unseen_hits=self._wishes.leaves_out_nvtx or None,
        )
        probes = [nvtx.model_copy(update={"binary": each}) for each in nvtx_images] or [nvtx]
        cuda = [
            Probe(kind=each.kind, name=each.name.text, selectors=[each.text], binary=cupti)
            for each in self._wishes.cuda
        ]
        return [*probes * bool(texts), *cuda, *self._python.probes()]

    def handed_over(self) -> Sequence[Selector]:
        return self._handed_over

    def failure(self) -> XprobeError | None:
        return self._failure

    def clock_error_ns(self) -> int | None:
        return self._clock_error_ns or None

    def missed(self) -> Sequence[Missed]:
        return self._missed.records()

    def _texts(self) -> list[str]:
        return [each.text for each in self._wishes.selectors]

    def summaries(self) -> Sequence[Summary]:
        return self._summaries

    def _leave_out(self, selectors: Sequence[Selector], why: XprobeError) -> None:
        self._wishes.give_up(selectors)
        is_overview = self._request.is_overview
        self._notices += [Notice.left_out(why, is_overview, each.text) for each in selectors]

    def _do_without_cupti(self, why: XprobeError, is_late: bool = False) -> None:
        """Calls go to uprobes. GPU work has no other way, and before recording that raises."""
        cuda = self._wishes.cuda
        self._wishes.give_up(cuda)
        if not cuda:
            return
        if self._wishes.are_optional(cuda):
            self._leave_out(cuda, why)
            return
        cuda = [each for each in cuda if not each.is_context]
        calls = [each for each in cuda if each.kind == "gpu_api"]
        if len(calls) < len(cuda):
            if not is_late:
                raise why
            self._failure = why
        self._handed_over += calls
        self._notices += [cuda_notices.by_uprobes(why, is_late)] * bool(calls)

    def _leave_gc_to_usdt(self, interpreter: Interpreter) -> None:
        """That needs nothing loaded, but it needs eBPF."""
        from xprobe.collectors.ebpf.kernel.bcc_loader import load_bcc
        from xprobe.collectors.ebpf.kernel.bpf import require_bpf

        selectors = [each for each in self._wishes.python if each.kind == "gc"]
        if selectors and interpreter.is_loaded and interpreter.gc_sites():
            with suppress(XprobeError):
                require_bpf()
                load_bcc()
                self._wishes.give_up(selectors)
                self._handed_over += selectors

    def _watch_python(self, stream: Stream) -> None:
        self._python.hear(stream.python_status())

    def _watch_cuda(self, stream: Stream) -> None:
        status = stream.cuda_status()
        self._has_had_cuda |= status.state in (XP.CUDA_RUNNING, XP.CUDA_FLUSHED)
        self._clock_error_ns = max(self._clock_error_ns, status.clock_error_ns)
        if status.state == XP.CUDA_FAILED:
            self._cupti_failed(stream, failure(status.error))
        # That only means that the driver has yet to start, and so that there is no paging.
        if status.paging_error not in (0, _NOT_INITIALIZED):
            self._failure = self._failure or cuda_notices.no_paging(status.paging_error)

    def _cupti_failed(self, stream: Stream, why: XprobeError) -> None:
        self._do_without_cupti(why, is_late=True)

    def _count_totalled(self, sink: Sink) -> None:
        """For `--samples` under `--aggregate`."""
        self._count_at = time.monotonic() + _COUNT_EVERY_S
        live = [
            each for stream in self._streams for each in stream.summaries(with_histograms=False)
        ]
        spans = sum(each.count for each in live + self._summaries)
        sink.emit_lines(b"", 0, spans - self._spans_totalled, new_shape=False)
        self._spans_totalled = spans

    def warnings(self) -> Sequence[Notice]:
        silent = {each.text for each in self._wishes.unmatched}
        found = [*self._notices]
        # A function that has run was loaded after all.
        found += [
            each
            for each in self._python.notices
            if each.code != NoticeCode.PYTHON_NOT_LOADED or each.selector in silent
        ]
        found += [each for stream in self._streams for each in stream.warnings]
        if self._is_stopped:
            totals = self._all_totals()
            found += [*notices.from_totals(totals), *cuda_notices.from_totals(totals)]
            found += python_notices.from_totals(totals)
        return list({(each.message, each.selector): each for each in found}.values())

    def drain(self, sink: Sink) -> bool:
        # Not in `stop`, so that no other collector records what is done here to the process.
        if self._stopped_at is not None and not self._is_stopped:
            self._await_disarming(self._stopped_at)
            self._is_stopped = True
        if time.monotonic() >= self._sandbox_at:
            pause_s = max(_SANDBOX_EVERY_S, _SANDBOX_PER_PROCESS_S * len(self._streams))
            self._sandbox_at = time.monotonic() + pause_s
            for stream in self._streams:
                stream.look_for_sandbox(in_all_threads=False)
        is_busy = False
        for stream in list(self._streams):
            has_ended = self._is_stopped or stream.is_replaced or stream.has_exited()
            self._watch_cuda(stream)
            self._watch_python(stream)
            if stream.drain(sink, has_ended):
                is_busy = True
            elif has_ended:
                self._retire(stream)
        if self._request.span_limit and time.monotonic() >= self._count_at:
            self._count_totalled(sink)
        return is_busy

    def suspend(self) -> None:
        self._is_suspended = True
        for stream in self._streams:
            stream.suspend_totals(True)

    def begin(self, now_ns: int) -> None:
        self._is_suspended = False
        for stream in self._streams:
            stream.begin()

    def stop(self) -> None:
        self._cut_lifeline()
        self._stopped_at = time.monotonic()
        self._missed.close_all(host_monotonic_ns())

    def close(self) -> None:
        self._cut_lifeline()
        while self._streams:
            self._streams.pop().close()

    def _new_stream(self, pid: int) -> Stream:
        assert self._lifeline
        stream = Stream(pid, self._request, self._wishes, self._lifeline, self._python.config)
        stream.suspend_totals(self._is_suspended)
        return stream

    def _cut_lifeline(self) -> None:
        if self._lifeline:
            for stream in self._streams:
                stream.look_for_sandbox(in_all_threads=True)
            self._lifeline.cut()
            self._lifeline = None

    def _await_disarming(self, stopped_at: float) -> None:
        """Waits a moment for each agent's last report, and longer for CUPTI's last flush."""
        for stream in self._streams:
            stream.look_for_exec()
            while stream.state() != XP.RING_DISARMED:
                is_flushing = stream.cuda_status().state == XP.CUDA_RUNNING
                deadline = stopped_at + (_FLUSH_S if is_flushing else _DISARM_S)
                if stream.is_replaced or stream.has_exited() or time.monotonic() > deadline:
                    break
                time.sleep(0.001)

    def silences(self) -> Sequence[Notice]:
        if self._request.is_overview:
            return []
        silences = []
        for each in self._wishes.unmatched:
            unreached = self._why_unreached(each)
            message = f"{each.text} never fired: {unreached or self._why_silent(each)}."
            kind = NeverReached if unreached else Notice
            silences.append(
                kind(code=NoticeCode.PROBE_NEVER_FIRED, message=message, selector=each.text)
            )
        return silences

    def _why_unreached(self, selector: Selector) -> str | None:
        """Why no process at all was recorded for it, if that is so."""
        return None

    def _why_silent(self, selector: Selector) -> str:
        if why := python_notices.WHY_SILENT.get(selector.kind):
            return why
        if selector.kind == "nvtx":
            return (
                "the process made no such NVTX call while it was recorded, "
                "outside code that torch.compile has compiled"
            )
        if self._has_had_cuda:
            return "CUPTI reported no such activity"
        return "CUPTI did not start in any process"

    def _retire(self, stream: Stream) -> None:
        self._streams.remove(stream)
        self._totals += stream.totals()
        self._summaries = merge_summaries([*self._summaries, *stream.summaries()])
        self._notices += [each for each in stream.warnings if each not in self._notices]
        stream.close()

    def _all_totals(self) -> Counter[str]:
        return sum((stream.totals() for stream in self._streams), self._totals)
