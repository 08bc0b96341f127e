"""Keeps every collector of a recording to one interval.

Collectors are armed and stopped one after another, at times seconds apart. An event from outside
the time that they share could have no partner, or be paired with a wrong one.
"""

from dataclasses import dataclass, replace

from xprobe.collectors.batch import ENTRY_BYTES, XP, Batch, Mask, inverted, xp
from xprobe.recording.pipeline.filters import Filter

_ENDLESS_NS = 2**63 - 1


@dataclass
class Interval:
    """Holds the times of the first and the last event that count. None means no bound as yet."""

    first_ns: int | None = None
    last_ns: int | None = None

    def mask(self, batch: Batch) -> Mask:
        """Masks the events inside the interval. One on a clock of its own is always inside."""
        first_ns = -_ENDLESS_NS if self.first_ns is None else self.first_ns
        last_ns = _ENDLESS_NS if self.last_ns is None else self.last_ns
        return batch.between(first_ns, last_ns)


class IntervalFilter(Filter):
    """Drops the events outside the interval.

    Of a span that an edge cuts, one end is left, which is counted and has no latency.
    """

    def __init__(self, interval: Interval) -> None:
        self._interval = interval

    def apply(self, batch: Batch) -> Batch:
        if self._interval == Interval():
            return batch
        return batch.where(self._interval.mask(batch))


class EarlySpanFilter(Filter):
    """Keeps a span that began before the interval from counting towards `--samples`.

    It must come before `IntervalFilter`, which drops the begins of those spans.
    """

    def __init__(self, interval: Interval) -> None:
        self._interval = interval
        # These are the collector, kind, pid and id of each such span whose end is yet to come.
        self._open: set[tuple[str, int, int, int]] = set()

    def apply(self, batch: Batch) -> Batch:
        is_early = inverted(Interval(first_ns=self._interval.first_ns).mask(batch))
        if 1 in is_early:
            for _, entry in batch.entries(is_early):
                if entry.phase == XP.PHASE_BEGIN:
                    self._open.add((batch.collector, entry.kind, entry.pid, entry.span_id))
        if not self._open:
            return batch
        index = bytearray(batch.index)
        open_ids = {span_id for *_, span_id in self._open}
        for position, entry in batch.entries(batch.having("span_id", open_ids)):
            span = batch.collector, entry.kind, entry.pid, entry.span_id
            if entry.phase == XP.PHASE_END and span in self._open:
                self._open.remove(span)
                index[position * ENTRY_BYTES + xp.index_entry.flags.offset] &= ~XP.EVENT_IS_COUNTED
        return replace(batch, index=bytes(index))
