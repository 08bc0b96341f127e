"""Python, NVTX and CUDA from a running process, and from the children that it forks."""

from contextlib import closing

from xprobe.agent.cupti import choose_cupti
from xprobe.agent.injection.seccomp import filters_for_calling
from xprobe.agent.visit import Visit
from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected.attached import AttachedSession, ask_for_cupti
from xprobe.collectors.injected.forks import Fork, Forks
from xprobe.collectors.injected.images import NvtxImages
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Birth, Request
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.missed import could_fire_in
from xprobe.target.process.process import Process, is_running
from xprobe.target.runtimes.cuda import CudaUse
from xprobe.text import listing

_SEEN_BY_SURVEY_NS = 20_000_000
_LAST_CALL_NS = 500_000_000


class ForkingSession(AttachedSession):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._forks = Forks(request.process, self._new_stream)
        self._last_end_ns = 0

    def _after_arming(self, visit: Visit) -> None:
        """Invites forks only now, so that one that joins has the hooks and the tables already."""
        assert self._lifeline
        filters = filters_for_calling(self._process, tuple(visit.seccomp_filters))
        if filters is not None:
            self._forks.invite(visit.channel, self._lifeline, filters)

    def begin(self, now_ns: int) -> None:
        self._admit_forks()
        super().begin(now_ns)

    def births(self) -> dict[int, Birth]:
        self._admit_forks()
        return self._forks.take_births()

    def forks(self) -> list[int]:
        self._admit_forks()
        return [pid for pid, each in self._forks.by_pid.items() if each.has_joined]

    def awaits_forks(self) -> bool:
        """A process may end before its last fork has called, as one that starts a daemon does."""
        self._admit_forks()
        is_recent = host_monotonic_ns() < self._last_end_ns + _LAST_CALL_NS
        return is_recent or any(not each.stream.is_replaced for each in self._forks.by_pid.values())

    def release(self, pid: int) -> None:
        if pid == self._process.pid or pid in self._forks.by_pid:
            self._last_end_ns = host_monotonic_ns()
        self._missed.close(pid, host_monotonic_ns())
        if (fork := self._forks.by_pid.pop(pid, None)) and fork.images:
            add_warnings(self._notices, fork.images.warnings)

    def has_lost_process(self) -> bool:
        return bool(self._own_stream and self._own_stream.is_replaced)

    def images_changed_in(self, process: Process) -> None:
        if process.pid == self._process.pid:
            self.images_changed()
        elif (fork := self._forks.by_pid.get(process.pid)) and self._is_armed(fork.stream):
            if fork.images:
                fork.images.scan()
            if self._awaits_driver and CudaUse(process).driver:
                self._open_cupti_in(fork)

    def drain(self, sink: Sink) -> bool:
        self._admit_forks()
        return super().drain(sink)

    def stop(self) -> None:
        self._forks.stop()
        self._admit_forks()
        super().stop()

    def close(self) -> None:
        self._forks.stop()
        self._admit_forks()
        super().close()

    def _admit_forks(self) -> None:
        for stream in self._forks.take_arrivals():
            stream.suspend_totals(self._is_suspended)
            self._streams.append(stream)
            if self._wishes.has_nvtx and stream.process:
                self._forks.by_pid[stream.pid].images = self._images.copy_for(stream.process)
        # One that is still running is found as any child is, and gets a session of its own.
        for pid, called_ns in self._forks.take_unanswered():
            if not is_running(pid):
                self._missed.add(pid, self._texts(), called_ns, host_monotonic_ns())

    def _all_images(self) -> list[NvtxImages]:
        return [self._images, *(each.images for each in self._forks.by_pid.values() if each.images)]

    def _look_for_late_starts(self) -> None:
        super()._look_for_late_starts()
        for fork in list(self._forks.by_pid.values()):
            if fork.images:
                self._adopt_late_tables(fork.stream, fork.images)
            if self._wishes.cuda and fork.has_started_cuda():
                self._open_cupti_in(fork)

    def _note_exec(self, stream: Stream) -> None:
        """The new program gets a session of its own, if it has a use for one."""

    def _open_cupti_in(self, fork: Fork) -> None:
        if fork.has_tried_cupti or not (process := fork.stream.process) or not fork.has_joined:
            return
        fork.has_tried_cupti = True
        try:
            with closing(Visit(process)) as visit:
                ask_for_cupti(process, visit.channel, choose_cupti(process))
        except XprobeError as error:
            if not error.is_target_gone:
                self._cupti_failed(fork.stream, error)

    def _cupti_failed(self, stream: Stream, why: XprobeError) -> None:
        if stream is self._own_stream:
            super()._cupti_failed(stream, why)
            return
        texts = [each.text for each in self._wishes.cuda]
        notice = Notice.process_left_out(stream.pid, listing(texts), Notice.of(why).message)
        add_warnings(self._notices, [notice])
        if not self._stopped_at and not stream.has_exited():
            self._missed.open(stream.pid, texts, host_monotonic_ns())

    def _retire(self, stream: Stream) -> None:
        """A fork that ended at once, with no event, may have run another program unseen."""
        has_totals = any(stream.summaries(with_histograms=False))
        has_exited = stream.has_exited()
        super()._retire(stream)
        now_ns = host_monotonic_ns()
        is_brief = stream.seen_running_ns - stream.made_ns < _SEEN_BY_SURVEY_NS
        is_judged = stream is self._own_stream or stream.is_replaced or not has_exited
        if is_brief and not is_judged and not stream.has_had_events and not has_totals:
            lifetime_ns = now_ns - stream.made_ns
            texts = [e.text for e in self._wishes.selectors if could_fire_in(e, lifetime_ns)]
            self._missed.add(stream.pid, texts, stream.made_ns, now_ns)
