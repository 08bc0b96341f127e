"""Makes `--samples` and `--max-events` end the events of every collector at one time.

Collectors are drained in turn, so the event that is read as a limit is reached is not the one at
which it was reached. The latest events therefore wait in memory. At the end, the time of the last
event that the limit lets in is found among them, and only those up to it are written.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import compress
from typing import NamedTuple

from xprobe.collectors.batch import XP, Batch
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS, Filter
from xprobe.recording.pipeline.interval import Interval


class _Waiting(NamedTuple):
    batch: Batch
    received_ns: int
    # This is the latest `drained_ns` from before it was received.
    drained_ns: int


class Cutoff(Filter):
    """Holds the latest events back, and drops those that come after a limit was reached."""

    most_bytes = 32 << 20

    def __init__(self, room: Callable[[], tuple[int, int]]) -> None:
        """Takes `room`, which returns how many more events, and counted events, fit the limits."""
        self._room = room
        self._waiting: deque[_Waiting] = deque()
        self._drained_ns = 0
        self._bytes = self._events = self._counted = 0
        # The interval ends once a limit is reached, and earlier still as slower collectors catch
        # up.
        self._interval = Interval()

    def apply(self, batch: Batch) -> Batch:
        # A long backlog from after the cutoff must not fill the memory.
        if batch := batch.where(self._interval.mask(batch)):
            self._waiting.append(_Waiting(batch, host_monotonic_ns(), self._drained_ns))
            self._bytes += len(batch.lines)
            self._events += len(batch)
            self._counted += batch.counted
        return Batch()

    def release(self, drained_ns: int, is_last: bool) -> Iterator[Batch]:
        self._drained_ns = drained_ns
        if self._is_limit_reached():
            if is_last or not self.has_ended():
                self._interval.last_ns = min(self._cutoffs(), default=None)
            if not is_last:
                return
        while self._waiting and (is_last or self._is_oldest_due(drained_ns)):
            batch = self._waiting.popleft().batch
            self._bytes -= len(batch.lines)
            self._events -= len(batch)
            self._counted -= batch.counted
            yield batch.where(self._interval.mask(batch))

    def waiting(self) -> tuple[int, int]:
        """Returns how many events, and how many counted events, are yet to be written."""
        return self._events, self._counted

    def released_ns(self) -> int:
        """Returns what `drained_ns` would be, going only by the events that have gone on."""
        return self._waiting[0].drained_ns if self._waiting else self._drained_ns

    def has_ended(self) -> bool:
        """Says whether a limit has been reached, so that later events are not wanted."""
        return self._interval.last_ns is not None

    def _is_limit_reached(self) -> bool:
        events_left, counted_left = self._room()
        return self._events >= events_left or self._counted >= counted_left

    def _is_oldest_due(self, drained_ns: int) -> bool:
        """Says whether no collector can still bring an earlier event, or the memory is full."""
        received_ns = self._waiting[0].received_ns
        return received_ns < drained_ns - LONGEST_DELAY_NS or self._bytes > self.most_bytes

    def _cutoffs(self) -> list[int]:
        """Returns the time at which the waiting events reach each limit that they do reach."""
        event_times: list[int] = []
        counted_times: list[int] = []
        for batch, _, _ in self._waiting:
            times = batch.column("ts_ns")
            event_times += times
            counted_times += compress(times, batch.flagged(XP.EVENT_IS_COUNTED))
        cutoffs = []
        for times, room in zip((event_times, counted_times), self._room(), strict=True):
            if room <= len(times):
                cutoffs.append(sorted(times)[room - 1])
        return cutoffs
