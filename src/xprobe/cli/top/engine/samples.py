"""Counts the samples of each tick by function and by thread."""

from collections import Counter, deque

from xprobe.analysis.explain.frames import telling_names
from xprobe.analysis.profiles.hot_spots import profile_of
from xprobe.analysis.profiles.stacks import UNKNOWN, Stack, WeighedStack
from xprobe.cli.top.messages import Function, Hot
from xprobe.collectors.batch import Batch
from xprobe.events import Frame, StackRecord

_NO_STACK = StackRecord(id=0)
# A tick lists so many functions by their own samples, and so many more by their total.
_MOST_FUNCTIONS = 500


class SampleCounter:
    """Holds samples until their tick is over. One that comes late counts in the next tick."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, int, int, StackRecord]] = deque()

    def add(self, batch: Batch) -> None:
        stacks = (batch.stacks.get(number, _NO_STACK) for number in batch.column("stack"))
        columns = map(batch.column, ("ts_ns", "pid", "tid"))
        self._waiting.extend(zip(*columns, stacks, strict=True))

    def take(self, end_ns: int) -> tuple[int, list[Hot], dict[tuple[int, int, str], int]]:
        """Returns a tick's `samples`, `hot` and `places`."""
        stacks: dict[int | None, Stack] = {}
        counts: Counter[int | None] = Counter()
        by_thread: Counter[tuple[int, int, int | None]] = Counter()
        while self._waiting and self._waiting[0][0] < end_ns:
            _, pid, tid, record = self._waiting.popleft()
            if record.id not in stacks:
                frames = [frame for frame in record.frames if isinstance(frame, Frame)]
                stacks[record.id] = Stack(frames, bool(record.cut_off), bool(record.has_gaps))
            counts[record.id] += 1
            by_thread[pid, tid, record.id] += 1
        names = {number: (*telling_names(stack), UNKNOWN)[0] for number, stack in stacks.items()}
        places: Counter[tuple[int, int, str]] = Counter()
        for (pid, tid, number), count in by_thread.items():
            places[pid, tid, names[number]] += count
        weighed = [WeighedStack(stacks[number], count, count) for number, count in counts.items()]
        spots = profile_of("cpu", weighed, {"frequency_hz": None}).hot_spots
        rest = sorted(spots[_MOST_FUNCTIONS:], key=lambda spot: -spot.total_samples)
        hot = [
            Hot(
                Function(one.name, one.kind, one.file),
                one.selector,
                one.self_samples,
                one.total_samples,
            )
            for one in (*spots[:_MOST_FUNCTIONS], *rest[:_MOST_FUNCTIONS])
        ]
        return counts.total(), hot, dict(places)
