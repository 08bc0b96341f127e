"""One process's events: its ring, and what they need from Python on their way to the sink."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from xprobe.agent.channel import Channel
from xprobe.agent.layout import XP
from xprobe.agent.lifeline import Lifeline
from xprobe.agent.presence import has_ring
from xprobe.agent.ring import Decider, Ring
from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.injected import cuda_notices, notices
from xprobe.collectors.injected.cuda_names import KINDS, event_name
from xprobe.collectors.injected.nvtx_cost import nvtx_cost
from xprobe.collectors.injected.wishes import PYTHON_ENTRIES, Wishes
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.errors import XprobeError
from xprobe.events import (
    Bucket,
    CoverageRecord,
    Model,
    Notice,
    ResourceRecord,
    Summary,
    ThreadRecord,
)
from xprobe.notices import NoticeCode
from xprobe.target.linux import (
    monotonic_offset_ns,
    most_seccomp_filters,
    read_status,
    seccomp_filters,
)
from xprobe.target.process.process import Process

# 500 ms of a million ranges a second, or 350 ms if each has a colour or a payload.
_RING_BYTES = 32 << 20
# CUPTI's records come in bursts: this is a million of them.
_CUDA_RING_BYTES = 128 << 20
# Tiny functions are called faster than they can be written out: this is four million calls.
_PYTHON_RING_BYTES = 256 << 20
_CUDA_TOTALS = (
    "unmeasured",
    "begun_earlier",
    "dropped_by_cupti",
    "beyond_totals",
    "foreign_buffers",
    "has_lost_buffers",
    "was_displaced",
    "on_foreign_clock",
    "unread_buffers",
    "graph_ids_left_out",
)
_PYTHON_TOTALS = ("displaced", "missed_threads", "too_short")
_NAMES_A_RECORD = 1000
# One pid may have several streams: after an exec, or when a later child is given it.
_FIRST_SPAN_IDS = itertools.count(0, 10**12)
_TOTALS = ("ends_without_start", "names_lost", "names_cut", "too_short", "damaged")


def _ring_bytes(wishes: Wishes) -> int:
    if any(each.kind == "python" for each in wishes.selectors):
        return _PYTHON_RING_BYTES
    return _CUDA_RING_BYTES if wishes.cuda else _RING_BYTES


class Stream(Decider):
    def __init__(
        self, pid: int, request: Request, wishes: Wishes, lifeline: Lifeline, python_config: bytes
    ) -> None:
        self.pid, self._wishes, self._lifeline = pid, wishes, lifeline
        self._arguments = {
            "chunks": (request.buffer_bytes or _ring_bytes(wishes)) // XP.CHUNK_BYTES,
            "wanted": wishes.wanted,
            "min_duration_ns": request.min_duration_ns or 0,
        }
        self._config_bytes = len(python_config)
        self._seccomp_filters = 0
        self._names_threads = pid != request.process.pid
        self._process: Process | None = None
        # Only for a process in another PID namespace.
        self._outer_tids: Recent[int, int] | None = None
        with suppress(XprobeError, OSError):
            self._process = Process(pid)
            self._seccomp_filters = seccomp_filters(pid)
            if self._process.pid_namespace().depth:
                self._outer_tids = Recent(2 * XP.MOST_THREADS)
                self._outer_tids.update(self._read_outer_tids())
        self.records: list[Model] = []
        self.warnings: list[Notice] = []
        self._coverage: dict[str | None, CoverageRecord] = {}
        self._named_threads: Recent[int, None] = Recent(2 * XP.MOST_THREADS)
        self._unknown_threads: Recent[int, None] = Recent()
        self._unknown_count = 0
        self._dropped = 0
        self.made_ns = self.seen_running_ns = host_monotonic_ns()
        self.has_had_events = False
        self._last_state: int | None = None
        # The process has run another program.
        self.is_replaced = False
        # If the process fails to take this ring, it is armed in another way.
        self.has_second_chance = False
        self._ring = Ring(
            self,
            lifeline.suffix,
            python_config,
            pid=pid,
            judges_names=wishes.depend_on_names,
            begin_cost_ns=nvtx_cost().begin_ns if wishes.leaves_out_nvtx else 0,
            end_cost_ns=nvtx_cost().end_ns if wishes.leaves_out_nvtx else 0,
            first_span_id=next(_FIRST_SPAN_IDS),
            clock_offset_ns=monotonic_offset_ns(pid),
            **self._arguments,
        )

    @property
    def process(self) -> Process | None:
        return self._process

    def arm(self, channel: Channel, proof: int = 0) -> None:
        """Sends the agent the ring and the lifeline."""
        fds = {XP.RING_FD: self._ring.fd, XP.LIFELINE_FD: self._lifeline.fd}
        channel.send(
            XP.REQUEST_ARM,
            [fds[each] for each in sorted(fds)],
            "",
            config_bytes=self._config_bytes,
            secret=proof,
            **self._arguments,
        )
        self._ring.close_fd()

    def suspend_totals(self, is_suspended: bool) -> None:
        """While they are, the agent adds no Python spans to them."""
        self._ring.suspend_totals(is_suspended)

    def begin(self) -> None:
        """Leaves out what has been written or dropped so far."""
        self._ring.suspend_totals(False)
        self._ring.skip_until(host_monotonic_ns)
        self._dropped = self._count_dropped()

    def state(self) -> int:
        """An `xp_ring_state`, as the agent has last set it."""
        return self._ring.state() if self._last_state is None else self._last_state

    def has_exited(self) -> bool:
        return not self._process or self._process.has_exited()

    def look_for_exec(self) -> bool:
        """Returns whether the process has lost its ring by running another program."""
        # In this order, so that one that has just ended is not taken for one with no ring.
        with suppress(XprobeError):
            if self._process and self.state() == XP.RING_ARMED:
                is_mapped = has_ring(self._process, self._ring.inode)
                if not is_mapped and self.state() == XP.RING_ARMED and self._process.mappings():
                    self.is_replaced = True
        return self.is_replaced

    def look_for_sandbox(self, in_all_threads: bool) -> None:
        """Tells the agent of a new seccomp filter, which it could not safely ask about itself."""
        tids = self._process.thread_ids() if self._process and in_all_threads else [self.pid]
        now_ns = host_monotonic_ns()
        most = most_seccomp_filters(self.pid, tids)
        self._ring.note_sandbox(most > self._seccomp_filters, now_ns)

    def drain(self, sink: Sink, is_last: bool) -> bool:
        if not is_last:
            self.seen_running_ns = host_monotonic_ns()
        for lines in self._ring.read(sink.room(), is_last):
            self.has_had_events = True
            sink.emit_lines(lines.text, lines.events, lines.samples, lines.starts_with_new_shape)
        self.records += self._coverage.values()
        self._coverage = {}
        while self.records:
            sink.describe(self.records.pop(0))
        totals = self._ring.totals
        if (
            totals.was_late
            and self._wishes.has_nvtx
            and not any(each.code == NoticeCode.NVTX_LATE_ATTACH for each in self.warnings)
        ):
            self.warnings.append(notices.late_attach())
        has_room = all(sink.room())
        dropped = self._count_dropped()
        # What a full ring drops once the limit is reached was not wanted.
        if dropped > self._dropped and (has_room or not is_last):
            sink.lost(dropped - self._dropped)
            self._dropped = dropped
        return self._ring.has_more and has_room

    def _count_dropped(self) -> int:
        cuda = self.cuda_status()
        return int(self._ring.totals.dropped + 2 * (cuda.dropped_by_cupti + cuda.beyond_totals))

    def totals(self) -> Counter[str]:
        counts = Counter({name: getattr(self._ring.totals, name) for name in _TOTALS})
        cuda = self.cuda_status()
        counts.update({name: getattr(cuda, name) for name in _CUDA_TOTALS})
        python = self.python_status()
        counts.update({name: max(getattr(python, name), 0) for name in _PYTHON_TOTALS})
        counts.update(
            unflushed=cuda.state == XP.CUDA_RUNNING, unaligned=cuda.clock != XP.CLOCK_ALIGNED
        )
        is_unarmed = self.state() == XP.RING_UNARMED and not self.has_second_chance
        return counts + Counter(unknown_threads=self._unknown_count, unarmed=int(is_unarmed))

    def cuda_status(self) -> Any:
        return self._ring.cuda_status()

    def python_status(self) -> Any:
        return self._ring.python_status()

    def summaries(self, with_histograms: bool = True) -> Iterator[Summary]:
        for total in self._ring.span_totals():
            key, name = total.key, self._ring.name(total.key.name)
            if key.kind == XP.GPU_CPU_FAULT and cuda_notices.no_instants() not in self.warnings:
                self.warnings.append(cuda_notices.no_instants())
            if not total.count:
                continue
            if kind := PYTHON_ENTRIES.get(key.kind):
                verdict = self.judge(key.kind, self._ring.name(key.device), name)
            elif key.kind in KINDS and key.kind != XP.GPU_CPU_FAULT:
                kind = KINDS[key.kind][0]
                verdict, name = self.describe(key.kind, name, key.device, key.stream)
            else:
                continue
            buckets = total.buckets if with_histograms else ()
            has_hits = total.count_with_hits == total.count and kind != "gc"
            if verdict:
                yield Summary(
                    kind=kind,
                    name=name,
                    begun=total.count,
                    count=total.count,
                    total_ns=total.total_ns,
                    min_ns=total.min_ns,
                    max_ns=total.max_ns,
                    histogram=Bucket.from_counts(buckets, XP.TOTAL_BUCKET_BITS),
                    probe_cost_ns=self.python_status().cost_ns or None
                    if kind == "python"
                    else None,
                    probe_hits=total.hits if has_hits else None,
                    probe_ns=total.hits_ns if has_hits else None,
                )

    def close(self) -> None:
        self._last_state = self.state()
        self._ring.close()
        self._process = None

    def judge(self, entry_type: int, domain: str, name: str) -> int:
        return self._wishes.verdict(entry_type, domain, name)

    def describe(self, kind: int, name: str, device: int, stream: int) -> tuple[int, str]:
        name = event_name(kind, name)
        return self._wishes.gpu_verdict(kind, name, device, stream), name

    def meet_thread(self, own_tid: int) -> int:
        if (tid := self._outer_tid(own_tid)) is None:
            self._unknown_count += own_tid not in self._unknown_threads
            self._unknown_threads[own_tid] = None
            return own_tid
        is_unnamed = self._names_threads and tid not in self._named_threads
        if is_unnamed and self._process and (name := self._process.thread_name(tid)):
            self.records.append(ThreadRecord(pid=self.pid, tid=tid, name=name))
        return tid

    def hear(
        self, kind: int, identifier: int, identifier_type: int, domain: str, name: str
    ) -> None:
        if kind == XP.ENTRY_THREAD_NAME:
            if (tid := self._outer_tid(identifier)) is not None and tid < 2**32:
                self._named_threads[tid] = None
                self.records.append(ThreadRecord(pid=self.pid, tid=tid, name=name))
        elif kind in (XP.ENTRY_SELECTED, XP.ENTRY_RAN):
            self.declare_function(name, domain or None, has_run=kind == XP.ENTRY_RAN)
        elif kind == XP.ENTRY_RESOURCE:
            self.records.append(
                ResourceRecord(
                    pid=self.pid,
                    name=name,
                    domain=domain or None,
                    identifier=identifier,
                    identifier_type=identifier_type,
                )
            )
        else:
            self.warnings.append(notices.partial_table(name, identifier))

    def declare_function(self, name: str, main_name: str | None, has_run: bool) -> None:
        if main_name not in self._coverage:
            self._coverage[main_name] = CoverageRecord(main=main_name)
        record = self._coverage[main_name]
        (record.ran if has_run else record.selected).append(name)
        if len(record.ran) + len(record.selected) == _NAMES_A_RECORD:
            self.records.append(self._coverage.pop(main_name))

    def _outer_tid(self, own_tid: int) -> int | None:
        if self._outer_tids is None:
            return own_tid
        # A thread that has ended may have left its id to another.
        known = self._outer_tids.get(own_tid)
        if known is None or not os.path.exists(f"/proc/{self.pid}/task/{known}"):
            self._outer_tids.update(self._read_outer_tids())
        return self._outer_tids.get(own_tid)

    def _read_outer_tids(self) -> dict[int, int]:
        tids = {}
        for tid in self._process.thread_ids() if self._process else ():
            with suppress(OSError, KeyError):
                ids = read_status(f"/proc/{self.pid}/task/{tid}/status")["NSpid"]
                tids[int(ids.split()[-1])] = tid
        return tids
