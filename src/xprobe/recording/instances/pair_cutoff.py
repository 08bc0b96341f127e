"""Makes `--samples` count the keyed pairs that pass `--where`."""

from collections.abc import Callable, Iterator

from xprobe.collectors.batch import XP, Batch
from xprobe.recording.instances.aggregator import Aggregator
from xprobe.recording.pipeline.cutoff import Cutoff
from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS


class PairCutoff(Cutoff):
    """Pairs the events as they come, and ends the recording with the last pair that is wanted."""

    # Events wait until they have been paired, which at the highest rates takes this much memory.
    most_bytes = 256 << 20

    def __init__(self, room: Callable[[], tuple[int, int]], pairer: Aggregator) -> None:
        """Takes an aggregator of its own, which it closes."""
        super().__init__(room)
        self._pairer = pairer
        self._progress = pairer.progress()

    def apply(self, batch: Batch) -> Batch:
        self._pairer.add(batch)
        return super().apply(batch.without_flag(XP.EVENT_IS_COUNTED))

    def release(self, drained_ns: int, is_last: bool) -> Iterator[Batch]:
        self._pairer.advance(drained_ns if is_last else drained_ns - LONGEST_DELAY_NS)
        self._progress = self._pairer.progress()
        return super().release(drained_ns, is_last)

    def waiting(self) -> tuple[int, int]:
        return super().waiting()[0], self._progress.pairs

    def close(self) -> None:
        self._pairer.close()

    def _is_limit_reached(self) -> bool:
        return self._has_enough_pairs() or super()._is_limit_reached()

    def _is_oldest_due(self, drained_ns: int) -> bool:
        return super()._is_oldest_due(self._progress.paired_ns + LONGEST_DELAY_NS)

    def _cutoffs(self) -> list[int]:
        own = [self._progress.last_ns] if self._has_enough_pairs() else []
        return own + super()._cutoffs()

    def _has_enough_pairs(self) -> bool:
        return bool(self._progress.pairs >= self._room()[1])
