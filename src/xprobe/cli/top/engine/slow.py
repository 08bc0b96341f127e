"""Picks out the slow instances of each tick, and cuts a capture of the time around them.

Each capture has every event of its time, and reaches back over enough instances for `explain` to
know the typical one.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from xprobe.cli.top.budget import Budget
from xprobe.cli.top.engine.outbox import Outbox
from xprobe.cli.top.figures import Figures
from xprobe.cli.top.messages import Found, RowKey, Slow, Totals
from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import Summary
from xprobe.recording.following import IntervalTotals
from xprobe.recording.pipeline.recent import RecentCapture
from xprobe.recording.processes.family import Family

# An instance is slow if it exceeds its row's median by this share of it, and by this much.
_LEAST_EXCESS_SHARE, _LEAST_EXCESS_NS = 0.5, 10**6
# It must also have this share of the excess of the row's worst so far, up to this much. Otherwise
# a host's own hiccups would push the real stalls off the list.
_SHARE_OF_WORST, _ALWAYS_NOTABLE_NS = 0.1, 20_000_000
# A median needs so many instances, and is of the last so many ticks that had any.
_FEWEST_INSTANCES, _MOST_TICKS = 5, 60
_MOST_IN_A_TICK, _MOST_COMPARED = 3, 50
# A capture begins about so many instances before a slow one, if those fit in so many bytes.
_LEAD_INSTANCES, _LEAD_BYTES = 20, 4 << 20
_LEAST_MARGIN_NS, _MOST_TAIL_NS = 20_000_000, 500_000_000
_LONGEST_WAIT_FOR_SAMPLES_NS = 3 * 10**9
_BYTES_A_SECOND, _MOST_BYTES_AT_ONCE = 2 << 20, 64 << 20
# The worst excess so far fades by this factor in each tick.
_FADING = 0.95


class _Past(NamedTuple):
    median_ns: int
    spans: int
    start_ns: int


class _Cut(NamedTuple):
    """Holds the time of a capture that is yet to be cut, and the slow instances in it."""

    first_ns: int
    last_ns: int
    instances: list[Slow]


class SlowFinder:
    """Remembers each row's medians, and reports the instances that lie far above them."""

    def __init__(self, least_ns: int | None, has_context: bool, outbox: Outbox) -> None:
        """Takes `least_ns`, which is `--slow`."""
        self._least_ns, self._has_context, self._outbox = least_ns, has_context, outbox
        self._past: Recent[RowKey, deque[_Past]] = Recent()
        self._waiting: list[_Cut] = []
        self._budget = Budget(_BYTES_A_SECOND, _MOST_BYTES_AT_ONCE, _MOST_BYTES_AT_ONCE)
        # Past the budget, an instance must beat the first of these to get a capture.
        self._worst_ns = 0.0
        self._worst_in_row_ns: Recent[RowKey, float] = Recent()

    def look(
        self,
        rows: Sequence[tuple[Totals, Summary]],
        totals: IntervalTotals,
        recent: RecentCapture,
        family: Family,
    ) -> None:
        """Takes the rows of a tick, and reports the slow instances whose time is all in."""
        found = sorted(self._slow_ones(rows, totals, family), key=lambda slow: -slow.latency_ns)
        distinct = islice(_without_repeats(found), _MOST_COMPARED)
        for slow in nlargest(_MOST_IN_A_TICK, distinct, key=lambda slow: slow.excess_ns):
            if not self._has_context:
                self._outbox.put(Found([slow], why_not="not recorded, under --no-causes"))
            else:
                self._waiting.append(self._cut_around(slow, totals, recent))
        self._worst_ns *= _FADING
        sampled_ns = max(totals.sampled_until_ns, totals.end_ns - _LONGEST_WAIT_FOR_SAMPLES_NS)
        arrived_ns = min(totals.end_ns, sampled_ns)
        due = [cut for cut in self._waiting if totals.is_last or cut.last_ns <= arrived_ns]
        self._waiting = [cut for cut in self._waiting if cut not in due]
        whole_since_ns = recent.whole_since_ns()
        for cut in due:
            if cut.instances[0].start_ns < whole_since_ns:
                self._outbox.put(Found(cut.instances, why_not="its start had left the memory"))
        for cut in _joined([cut for cut in due if cut.instances[0].start_ns >= whole_since_ns]):
            self._report(cut, totals, recent, family)

    def _slow_ones(
        self, rows: Sequence[tuple[Totals, Summary]], totals: IntervalTotals, family: Family
    ) -> Iterator[Slow]:
        by_key: dict[RowKey, list[tuple[Totals, Summary]]] = defaultdict(list)
        for row, summary in rows:
            # The instances of many values together have no typical one.
            if row.spans and not summary.rest:
                by_key[row.key].append((row, summary))
        epoch_s = time.time() - host_monotonic_ns() / 1e9
        for key, same in by_key.items():
            figures = Figures(row for row, _ in same)
            past = self._past[key] = self._past.get(key) or deque(maxlen=_MOST_TICKS)
            past.append(_Past(figures.quantile(500), figures.spans, totals.start_ns))
            worst_ns = self._worst_in_row_ns[key] = _FADING * self._worst_in_row_ns.get(key, 0)
            if self._least_ns is None and figures.max_ns < _LEAST_EXCESS_NS:
                continue
            median_ns, spans = _median_of(past)
            worst_ns = self._worst_in_row_ns[key] = max(worst_ns, figures.max_ns - median_ns)
            notable_ns = min(_SHARE_OF_WORST * worst_ns, _ALWAYS_NOTABLE_NS)
            excess_ns = max(_LEAST_EXCESS_SHARE * median_ns, _LEAST_EXCESS_NS, notable_ns)
            least_ns = median_ns + excess_ns
            if self._least_ns is not None:
                least_ns = self._least_ns
            elif spans < _FEWEST_INSTANCES:
                continue
            for one in (one for _, summary in same for one in summary.slowest):
                if one.latency_ns >= least_ns:
                    yield Slow(
                        key=key,
                        rank=family.ranks.get(one.pid),
                        median_ns=median_ns,
                        time_s=epoch_s + one.start_ns / 1e9,
                        **one.model_dump(exclude={"name"}),
                    )

    def _cut_around(self, slow: Slow, totals: IntervalTotals, recent: RecentCapture) -> _Cut:
        past = self._past[slow.key]
        each_ns = (totals.end_ns - past[0].start_ns) // sum(tick.spans for tick in past)
        lead_ns = max(_LEAD_INSTANCES * each_ns, _LEAST_MARGIN_NS)
        first_ns = max(slow.start_ns - lead_ns, recent.time_of_latest(_LEAD_BYTES, slow.start_ns))
        tail_ns = min(max(lead_ns // 4, _LEAST_MARGIN_NS), _MOST_TAIL_NS)
        return _Cut(min(first_ns, slow.start_ns - _LEAST_MARGIN_NS), slow.end_ns + tail_ns, [slow])

    def _report(
        self, cut: _Cut, totals: IntervalTotals, recent: RecentCapture, family: Family
    ) -> None:
        excess_ns = max(slow.excess_ns for slow in cut.instances)
        if excess_ns <= self._worst_ns and not self._budget.allows_work():
            self._outbox.put(Found(cut.instances, why_not="slow ones came too fast to keep each"))
            return
        self._worst_ns = max(self._worst_ns, excess_ns)
        times = cut.first_ns, min(cut.last_ns, totals.end_ns)
        excerpt = recent.excerpt(*times, totals.header, totals.footer, family.members.keys())
        self._budget.spend(excerpt.size)
        self._outbox.put(Found(cut.instances), excerpt)


def _without_repeats(longest_first: Sequence[Slow]) -> Iterator[Slow]:
    """Yields each stall once, though it makes every span around it slow."""
    kept: list[Slow] = []
    for slow in longest_first:
        beside = (one for one in kept if one.tid == slow.tid and one.key != slow.key)
        if not any(one.start_ns <= slow.start_ns and slow.end_ns <= one.end_ns for one in beside):
            kept.append(slow)
            yield slow


def _median_of(past: Sequence[_Past]) -> tuple[int, int]:
    """Returns the median of the ticks' medians, weighed by their spans, and all their spans."""
    spans = sum(tick.spans for tick in past)
    seen = 0
    for tick in sorted(past):
        seen += tick.spans
        if 2 * seen >= spans:
            break
    return tick.median_ns, spans


def _joined(cuts: list[_Cut]) -> list[_Cut]:
    """Joins the cuts that overlap."""
    joined: list[_Cut] = []
    for cut in sorted(cuts, key=lambda cut: cut.first_ns):
        if joined and cut.first_ns <= joined[-1].last_ns:
            first_ns, last_ns, instances = joined.pop()
            cut = _Cut(first_ns, max(last_ns, cut.last_ns), instances + cut.instances)
        joined.append(cut)
    return joined
