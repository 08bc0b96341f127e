"""Counts only one unit of work towards `--samples`, while several candidates are recorded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xprobe.collectors.batch import ENTRY_BYTES, XP, Batch, kind_number, xp
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS, Filter
from xprobe.selectors import Selector


class CandidateFilter(Filter):
    """Stops a candidate's spans from counting once an earlier candidate has had one.

    An HTTP request is also a `net:request`, and would otherwise count twice. Either may be drained
    first, so the first spans that count wait until every collector has caught up with them.
    """

    def __init__(self, candidates: Sequence[Selector]) -> None:
        self._kinds = [kind_number(selector.kind) for selector in candidates]
        self._outranked: set[int] = set()
        self._held: list[Batch] | None = []
        self._held_since_ns = 0

    def apply(self, batch: Batch) -> Batch:
        counted = batch.where(batch.flagged(XP.EVENT_IS_COUNTED))
        kinds = set(counted.column("kind")) if counted else set()
        for position, kind in enumerate(self._kinds):
            if kind in kinds:
                self._outranked.update(self._kinds[position + 1 :])
        if self._held is None or not (kinds or self._held):
            return self._uncounted(batch) if kinds & self._outranked else batch
        self._held_since_ns = self._held_since_ns or host_monotonic_ns()
        self._held.append(batch)
        return Batch()

    def release(self, drained_ns: int, is_last: bool) -> Iterator[Batch]:
        if self._held and (is_last or drained_ns > self._held_since_ns + LONGEST_DELAY_NS):
            held, self._held = self._held, None
            yield from map(self._uncounted, held)

    def _uncounted(self, batch: Batch) -> Batch:
        index = bytearray(batch.index)
        for position, _ in batch.entries(batch.having("kind", self._outranked)):
            index[position * ENTRY_BYTES + xp.index_entry.flags.offset] &= ~XP.EVENT_IS_COUNTED
        return replace(batch, index=bytes(index))
