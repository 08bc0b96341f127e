"""Stretches of time, each with a label."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

Label = TypeVar("Label")
Other = TypeVar("Other")
# From, up to, and what.
Segment = tuple[int, int, Label]


def paint(
    start_ns: int, end_ns: int, layers: Iterable[tuple[int, Segment[Label]]], background: Label
) -> list[Segment[Label]]:
    """Segments that exactly fill the time. The lowest rank shows; within one, the latest begun."""
    waiting = sorted(layers, key=lambda layer: layer[1][0])
    painted: list[Segment[Label]] = []
    covering: list[tuple[int, int, int, Label]] = []
    index, now = 0, start_ns
    while now < end_ns:
        while index < len(waiting) and waiting[index][1][0] <= now:
            rank, (_, until, label) = waiting[index]
            index += 1
            heapq.heappush(covering, (rank, -index, until, label))
        while covering and covering[0][2] <= now:
            heapq.heappop(covering)
        _, _, until, label = covering[0] if covering else (0, 0, end_ns, background)
        until = min(until, end_ns, waiting[index][1][0] if index < len(waiting) else end_ns)
        painted.append((now, until, label))
        now = until
    return painted


def overlaps(
    first: Sequence[Segment[Label]], second: Sequence[Segment[Other]]
) -> Iterator[tuple[Label, Other, int]]:
    """For how long each label of one goes with each of the other. Both fill the same time."""
    index = 0
    for now, end_ns, label in first:
        while now < end_ns:
            until = min(second[index][1], end_ns)
            yield label, second[index][2], until - now
            index += until == second[index][1]
            now = until


class Track(Generic[Label]):
    """Segments in the order of their starts."""

    def __init__(self, segments: list[Segment[Label]]) -> None:
        self._segments = segments
        self._starts = [each[0] for each in segments]
        self._reaches = list(accumulate((each[1] for each in segments), max))

    def overlapping(self, start_ns: int, end_ns: int) -> list[Segment[Label]]:
        first, last = bisect_right(self._reaches, start_ns), bisect_left(self._starts, end_ns)
        return [each for each in self._segments[first:last] if each[1] > start_ns]

    def starting_in(self, start_ns: int, end_ns: int) -> list[Segment[Label]]:
        return self._segments[
            bisect_left(self._starts, start_ns) : bisect_left(self._starts, end_ns)
        ]
