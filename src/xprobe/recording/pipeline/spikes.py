"""Keeps context only around slow spans, for `--explain --min-duration`.

A spike is a span that the user named and that lasted long enough. Context waits in a backlog, and
Python looks at it only on the threads that had a spike.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xprobe.collectors.batch import XP, Batch, either, inverted, kind_number
from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import ContextRecord, Notice
from xprobe.notices import NoticeCode
from xprobe.recording.pipeline.backlog import MOST_BYTES, Backlog, Block
from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS, Filter
from xprobe.text import counted

# A collector that is behind for longer than this is dropping events, and reports that.
_LONGEST_BACKLOG_NS = 10**10
_RELEASE_EVERY_S = 0.25
# The kind, the pid and the span id identify a span.
_SpanKey = tuple[int, int, int]


@dataclass(frozen=True)
class _Spike:
    pid: int
    tid: int
    start_ns: int
    end_ns: int
    # A plug-in's span may end while its thread sleeps on, and that sleep has no span as yet.
    may_end_asleep: bool


class Spikes(Filter):
    """Passes the named events on at once, and holds context back until a spike overlaps it."""

    def __init__(self, min_duration_ns: int) -> None:
        self._min_duration_ns = min_duration_ns
        self._backlog = Backlog()
        # For each collector, these are the index entries of the ends that await their partner.
        # They are bounded, since the partner may be dropped, or not selected.
        self._lone_ends: dict[str, Recent[_SpanKey, Any]] = defaultdict(Recent)
        self._waiting: list[_Spike] = []
        self._records: list[ContextRecord] = []
        self._release_at = 0.0
        self._cut_short = 0

    def apply(self, batch: Batch) -> Batch:
        is_context = batch.flagged(XP.EVENT_IS_CONTEXT)
        if context := batch.where(is_context):
            self._backlog.add(context)
        named = batch.where(inverted(is_context))
        # The minimum duration keeps these few.
        for _, entry in named.entries(named.having("phase", {XP.PHASE_BEGIN, XP.PHASE_END})):
            self._pair(entry, self._lone_ends[batch.collector])
        return named

    def release(self, drained_ns: int, is_last: bool) -> Iterator[Batch]:
        if not (spikes := self._take_due(drained_ns, is_last)):
            return
        search = _ContextSearch(spikes)
        blocks = self._backlog.since(min(spike.start_ns for spike in spikes))
        # All are searched first, since a span's begin may lie in an earlier block than its end.
        masks = [search.mask(block) for block in blocks]
        for spike in spikes:
            self._add_record(spike, search.last_seen_ns.get(spike.tid, spike.start_ns))
        for block, mask in zip(blocks, masks, strict=True):
            if 1 in mask:
                yield block.batch().where(bytes(mask))

    def take_records(self) -> list[ContextRecord]:
        """Returns the records of the spikes that were released since the last call."""
        records, self._records = self._records, []
        return records

    def warnings(self) -> list[Notice]:
        if not self._cut_short:
            return []
        message = (
            f"{counted(self._cut_short, 'slow span')} outlasted the {MOST_BYTES >> 20} MiB of "
            "context that wait in memory, so their first part is unknown. "
            "Record without --min-duration."
        )
        return [Notice(code=NoticeCode.CONTEXT_LOST, message=message)]

    def _pair(self, entry: Any, lone_ends: Recent[_SpanKey, Any]) -> None:
        """Pairs an end of a span with its partner, in either order, and notes a slow pair."""
        if entry.flags & XP.EVENT_HAS_OWN_CLOCK:
            return
        key = entry.kind, entry.pid, entry.span_id
        partner = lone_ends.pop(key, None)
        if partner is None or partner.phase == entry.phase:
            lone_ends[key] = entry
            return
        begin, end = (partner, entry) if entry.phase == XP.PHASE_END else (entry, partner)
        # GPU work has no thread, and not every collector leaves out its short spans.
        if end.tid and end.ts_ns - begin.ts_ns >= self._min_duration_ns:
            may_end_asleep = bool(end.flags & XP.EVENT_IS_FROM_PYTHON)
            self._waiting.append(_Spike(end.pid, end.tid, begin.ts_ns, end.ts_ns, may_end_asleep))

    def _take_due(self, drained_ns: int, is_last: bool) -> list[_Spike]:
        """Removes and returns the spikes whose context has all arrived."""
        if is_last:
            due, self._waiting = self._waiting, []
            return due
        if not self._waiting or time.monotonic() < self._release_at:
            return []
        self._release_at = time.monotonic() + _RELEASE_EVERY_S
        due_ns = max(drained_ns, host_monotonic_ns() - _LONGEST_BACKLOG_NS) - LONGEST_DELAY_NS
        due = [spike for spike in self._waiting if spike.end_ns <= due_ns]
        self._waiting = [spike for spike in self._waiting if spike.end_ns > due_ns]
        return due

    def _add_record(self, spike: _Spike, last_seen_ns: int) -> None:
        """Records for what time a spike's context is whole. `explain` trusts no other context."""
        if spike.start_ns < self._backlog.forgotten_until_ns:
            self._cut_short += 1
        start_ns = max(spike.start_ns, self._backlog.forgotten_until_ns)
        end_ns = min(spike.end_ns, last_seen_ns) if spike.may_end_asleep else spike.end_ns
        if start_ns < end_ns:
            self._records.append(
                ContextRecord(pid=spike.pid, tid=spike.tid, start_ns=start_ns, end_ns=end_ns)
            )


class _ContextSearch:
    """Finds the context that overlaps a spike on its own thread, and any thread's collections."""

    def __init__(self, spikes: list[_Spike]) -> None:
        self._spikes = spikes
        self._on_thread: dict[int, list[_Spike]] = {}
        for spike in spikes:
            self._on_thread.setdefault(spike.tid, []).append(spike)
        # Each open span has its time, the mask of its block, and its position in there.
        self._begins: dict[_SpanKey, tuple[int, bytearray, int]] = {}
        # This is the time of each thread's latest context, whether that is written or not.
        self.last_seen_ns: dict[int, int] = {}

    def mask(self, block: Block) -> bytearray:
        """Masks a block's events that are to be written, and marks them as released.

        A begin is added to the mask when its end is found, which may be in a later block.
        """
        batch, gc_kind = block.batch(), kind_number("gc")
        mask = bytearray(len(batch))
        candidates = either(batch.having("tid", self._on_thread), batch.having("kind", {gc_kind}))
        for position, entry in batch.entries(candidates):
            key, end_ns, tid = (entry.kind, entry.pid, entry.span_id), entry.ts_ns, entry.tid
            if entry.phase == XP.PHASE_BEGIN:
                self._begins[key] = entry.ts_ns, mask, position
                continue
            if entry.phase == XP.PHASE_INSTANT:
                start_ns, begin_mask, begin_position = end_ns, mask, position
            elif key in self._begins:
                start_ns, begin_mask, begin_position = self._begins.pop(key)
            else:
                continue
            self.last_seen_ns[tid] = max(end_ns, self.last_seen_ns.get(tid, end_ns))
            # An earlier spike nearby may have had it written already.
            if block.is_released[position]:
                continue
            nearby = self._spikes if entry.kind == gc_kind else self._on_thread[tid]
            if any(spike.start_ns <= end_ns and start_ns <= spike.end_ns for spike in nearby):
                begin_mask[begin_position] = mask[position] = block.is_released[position] = 1
        return mask
