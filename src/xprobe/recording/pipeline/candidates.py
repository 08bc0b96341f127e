"""Counts only one unit of work towards `--samples`, while several candidates are recorded."""

from collections.abc import Sequence
from dataclasses import replace

from xprobe.collectors.batch import ENTRY_BYTES, XP, Batch, kind_number, xp
from xprobe.recording.pipeline.filters import Filter
from xprobe.selectors import Selector


class CandidateFilter(Filter):
    """Stops a candidate's spans from counting once an earlier candidate has had one.

    An HTTP request is also a `net:request`, and would otherwise count twice.
    """

    def __init__(self, candidates: Sequence[Selector]) -> None:
        self._kinds = [kind_number(selector.kind) for selector in candidates]
        self._outranked: set[int] = set()

    def apply(self, batch: Batch) -> Batch:
        counted = batch.where(batch.flagged(XP.EVENT_IS_COUNTED))
        kinds = set(counted.column("kind")) if counted else set()
        for position, kind in enumerate(self._kinds):
            if kind in kinds:
                self._outranked.update(self._kinds[position + 1 :])
        if not kinds & self._outranked:
            return batch
        index = bytearray(batch.index)
        for position, _ in batch.entries(batch.having("kind", self._outranked)):
            index[position * ENTRY_BYTES + xp.index_entry.flags.offset] &= ~XP.EVENT_IS_COUNTED
        return replace(batch, index=bytes(index))
