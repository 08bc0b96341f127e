"""Takes the aggregator's totals one interval at a time, once all of an interval's events are in."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from xprobe.collectors.batch import XP, Batch, inverted
from xprobe.collectors.bounded import merge_summaries
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import SAMPLERS, Footer, Header
from xprobe.recording.following import IntervalTotals
from xprobe.recording.instances.aggregator import ALL_INTERVALS, Aggregator
from xprobe.recording.options import Options
from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS
from xprobe.units import count_intervals

# An interval waits this long for a pair whose values come with the end of a span that is open.
_LONGEST_PAIRING_NS = 10**10
# A collector that has had a backlog for this long may never catch up.
_LONGEST_BACKLOG_NS = 2 * 10**9


class Intervals:
    """Passes the named events to an aggregator, and each interval's totals to the follower."""

    def __init__(self, aggregator: Aggregator, options: Options, ranks: Mapping[int, int]) -> None:
        """Takes `ranks`, which is by pid, and which may grow."""
        assert options.following
        self._aggregator, self._ranks = aggregator, ranks
        self._length_ns, self._has_pairs = options.following.interval_ns, bool(options.query.key)
        self._following, self._header = options.following, Header()
        self._origin_ns = self._complete_ns = 0
        self._next = 0
        self._sampled_until_ns = 0
        # This has the time of the latest event from each collector.
        self._reached_ns: dict[str, int] = {}
        # These have when each collector was last drained, and since when it has had a backlog.
        self._drained_ns: dict[str, int] = {}
        self._behind_since_ns: dict[str, int] = {}
        # These are by the number of an interval that is still open.
        self._dropped: dict[int, Counter[str]] = defaultdict(Counter)
        self._lossy: set[int] = set()

    def begin(self, header: Header) -> None:
        """Starts the first interval, at the time from which those of the capture would count."""
        self._header, now_ns = header, header.clock_pairs[0].monotonic_ns
        self._origin_ns = self._complete_ns = now_ns - self._following.head_start_ns
        self._aggregator.split(self._origin_ns, self._length_ns)

    def add(self, batch: Batch) -> None:
        if not batch.flagged(XP.EVENT_HAS_OWN_CLOCK)[-1]:
            self._reached_ns[batch.collector] = batch.column("ts_ns")[-1]
        if named := batch.where(inverted(batch.flagged(XP.EVENT_IS_CONTEXT))):
            self._aggregator.add(named)

    def note_loss(self, collector: str, count: int, since_ns: int) -> None:
        """Notes events that were dropped at some time between `since_ns` and now."""
        first, last = self._open_at(since_ns), self._open_at(host_monotonic_ns())
        self._dropped[first][collector] += count
        if collector not in SAMPLERS:
            self._lossy.update(range(first, last + 1))

    def advance(self, drained_ns: Mapping[str, int]) -> None:
        """Takes the time at which each collector last had nothing more waiting.

        No figure waits for a sampler, which can be far behind.
        """
        times = (
            self._arrived_until(collector, drained)
            for collector, drained in drained_ns.items()
            if collector not in SAMPLERS
        )
        now_ns = host_monotonic_ns()
        of_samplers = (drained_ns[name] for name in SAMPLERS if name in drained_ns)
        self._sampled_until_ns = min([now_ns, *of_samplers]) - LONGEST_DELAY_NS
        complete_ns = min([now_ns, *times]) - LONGEST_DELAY_NS
        if self._has_pairs:
            paired_ns = self._aggregator.progress().paired_ns
            complete_ns = min(complete_ns, max(paired_ns, complete_ns - _LONGEST_PAIRING_NS))
        self._complete_ns = complete_ns

    def pass_on_due(self, footer_so_far: Callable[[], Footer]) -> None:
        """Gives the follower each interval whose events have all arrived."""
        while self._start_of(self._next + 1) <= self._complete_ns:
            self._pass_on(self._start_of(self._next + 1), footer_so_far(), is_last=False)

    def pass_on_rest(self, footer_so_far: Callable[[], Footer], footer: Footer) -> None:
        """Gives it the intervals that are left, once the recording has ended and been drained."""
        assert footer.end_ns
        self._aggregator.end()
        while self._next < count_intervals(footer.end_ns - self._origin_ns, self._length_ns) - 1:
            self._pass_on(self._start_of(self._next + 1), footer_so_far(), is_last=False)
        self._pass_on(footer.end_ns, footer, is_last=True)

    def _pass_on(self, end_ns: int, footer: Footer, is_last: bool) -> None:
        index, self._next = self._next, self._next + 1
        until = ALL_INTERVALS if is_last else self._next
        dropped: Counter[str] = Counter()
        for number in [number for number in self._dropped if number < until]:
            dropped += self._dropped.pop(number)
        may_lack_events = bool(self._lossy) if is_last else index in self._lossy
        self._lossy.discard(index)
        aggregates = self._aggregator.take(until, self._ranks)
        start_ns = max(self._start_of(index), self._origin_ns + self._following.head_start_ns)
        end_ns = max(end_ns, start_ns)
        totals = IntervalTotals(
            index=index,
            start_ns=start_ns,
            end_ns=end_ns,
            is_last=is_last,
            summaries=merge_summaries(aggregates.summaries),
            pair_counts=aggregates.pair_counts,
            instances=aggregates.instances,
            silent=aggregates.silent,
            sampled_until_ns=self._sampled_until_ns,
            may_lack_events=may_lack_events,
            warnings=aggregates.warnings,
            header=self._header,
            footer=footer.model_copy(update={"dropped": dict(dropped), "end_ns": end_ns}),
        )
        self._following.on_interval(totals)

    def _arrived_until(self, collector: str, drained_ns: int) -> int:
        """Returns the time up to which a collector has handed its events over."""
        if self._drained_ns.get(collector) != drained_ns:
            self._drained_ns[collector] = drained_ns
            self._behind_since_ns.pop(collector, None)
            return drained_ns
        now_ns = host_monotonic_ns()
        if now_ns - self._behind_since_ns.setdefault(collector, now_ns) < _LONGEST_BACKLOG_NS:
            return drained_ns
        # Even one that never catches up hands its events over in about their order.
        return max(drained_ns, self._reached_ns.get(collector, 0))

    def _start_of(self, index: int) -> int:
        return self._origin_ns + index * self._length_ns

    def _open_at(self, ts_ns: int) -> int:
        """Returns the number of the interval that has a time, or else of the first open one."""
        return max((ts_ns - self._origin_ns) // self._length_ns, self._next)
