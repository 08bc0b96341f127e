"""Adds up the totals of several ticks or processes."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from xprobe.analysis.measure.results import nearest_rank
from xprobe.cli.top.messages import Totals

# With fewer spans, the median would be an end of the range, and p99 would be the maximum.
FEWEST_FOR_P50, FEWEST_FOR_P99 = 3, 100


class Figures:
    """Holds the sums of some totals. Percentiles are worked out only if they are wanted."""

    def __init__(self, parts: Iterable[Totals]) -> None:
        self._parts = list(parts)
        self.spans = sum(part.spans for part in self._parts)
        self.count = self.spans + sum(part.instants for part in self._parts)
        self.total_ns = sum(part.total_ns for part in self._parts)
        self.max_ns = max((part.max_ns for part in self._parts), default=0)

    @property
    def p50(self) -> int | None:
        return self.quantile(500) if self.spans >= FEWEST_FOR_P50 else None

    @property
    def p99(self) -> int | None:
        return self.quantile(990) if self.spans >= FEWEST_FOR_P99 else None

    @property
    def probe_share(self) -> float:
        """Returns the share of the total that is known to be the probes' own cost."""
        return min(sum(part.probe_ns for part in self._parts) / max(self.total_ns, 1), 1)

    def quantile(self, thousandths: int) -> int:
        """Returns a quantile to within the width of a bucket, however few the spans are."""
        rank, middle_ns = nearest_rank(self.spans, thousandths), 0
        for middle_ns, count in self._histogram:  # noqa: B007
            if (rank := rank - count) <= 0:
                break
        least_ns = min((part.min_ns for part in self._parts if part.spans), default=0)
        return min(max(middle_ns, least_ns), self.max_ns)

    @cached_property
    def _histogram(self) -> list[tuple[int, int]]:
        counts: Counter[int] = Counter()
        for part in self._parts:
            for middle_ns, count in zip(part.middles, part.counts, strict=True):
                counts[middle_ns] = counts.get(middle_ns, 0) + count
        return sorted(counts.items())
