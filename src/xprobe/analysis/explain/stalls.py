"""Tells a stall from jitter. docs/explain.md states the same rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from xprobe.analysis.explain.results import PARTS
from xprobe.analysis.measure.results import Measurement

# Each part's time in one instance.
Parts = Counter[str]

# A part that grows by this share of the median latency has stalled, however much it usually varies.
# The share is higher for the parts that a busy host stretches.
_LARGE = dict.fromkeys(PARTS, 0.25) | {"on_cpu": 0.5, "unknown": 0.5, "run_queue": 1.0}
# Smaller growth is a stall if it is this share of the median, and also this many deviations outside
# the part's usual spread. The share is lower for a part that the typical instance hardly has.
_MODEST = 0.10
_MODEST_IF_NEW = 0.05
_DEVIATIONS = 8
# In an instance that is slow anyway, a part counts too if it is this share of all that grew.
_SHARE_OF_EXCESS = 0.1
# These last longer when the thread, or whatever it waits for, has to wait for a CPU.
_SCHEDULED_PARTS = (
    *("run_queue", "io", "lock", "gil"),
    *("awaiting", "loop_blocked", "queued", "unknown"),
)
# These are the most that the scheduler, and a late timer, are taken to add.
_TIME_SLICES_NS = 25_000_000
_LATE_TIMER_NS = 2_000_000
# On a busy host, more work brings more waits for a CPU, up to this many times the work's length.
# Work that outlasts a time slice brings any number of them.
WORK_PARTS = ("gc", "page_fault", "on_cpu")
_MOST_STRETCH = 4
_TIME_SLICE_NS = 5_000_000
# An interrupt or a cold cache costs up to this much. Stalls that are as brief count only if they
# add up to the share below of all the time.
_INTERRUPT_NS = 50_000
_MANY_BRIEF_STALLS = 0.25
# A measurement with no probes and a shorter total than this is unlikely to have suffered from an
# interrupt or a cold cache.
_UNDISTURBED_NS = 5_000_000
# A steady run has at least this many instances, and nine in ten take at least this share of the
# median.
_FEWEST_FOR_STEADY = 3
_NEAR_MEDIAN = 0.7


class Stall(NamedTuple):
    """Holds how much a part grew, and the further waits for a CPU that came with it."""

    ns: int
    queued_ns: int = 0

    @property
    def total_ns(self) -> int:
        return self.ns + self.queued_ns


def queued_after(part: str) -> str:
    """Returns the key in `Parts` for the waits for a CPU that interrupt or end a part."""
    return f"queued after {part}"


def explains_queueing(work_ns: int, queued_ns: int) -> bool:
    """Says whether some work is long enough to be the reason for the waits for a CPU within it."""
    return work_ns >= _TIME_SLICE_NS or _MOST_STRETCH * work_ns >= queued_ns


def sleep_explains_queueing(slept_ns: int, queued_ns: int) -> bool:
    """Says whether a sleep is long enough to be the reason for the wait for a CPU that ends it."""
    return _MOST_STRETCH * slept_ns >= queued_ns


def main_part(own: Parts) -> str:
    """Returns an instance's largest part, with the waits for a CPU that each part brought."""
    times = Counter({part: own[part] for part in PARTS})
    for part in PARTS:
        queued_ns = own[queued_after(part)]
        explains = explains_queueing if part in WORK_PARTS else sleep_explains_queueing
        if part != "unknown" and explains(own[part], queued_ns):
            times[part] += queued_ns
            times["run_queue"] -= queued_ns
    return max(PARTS, key=lambda part: (abs(times[part]), part == "unknown"))


def growth(own: Parts, typical: Parts) -> dict[str, int]:
    """Returns how much each part surely grew.

    The `unknown` time of either instance could belong to any part.
    """
    changes = {part: own[part] - typical[part] for part in PARTS if part != "unknown"}
    hidden_ns = max(typical["unknown"] - own["unknown"], 0)
    grown = {part: max(ns - hidden_ns, 0) for part, ns in changes.items()}
    excess_ns = sum(changes.values()) + own["unknown"] - typical["unknown"]
    grown["unknown"] = excess_ns - sum(grown.values())
    return {part: ns for part, ns in grown.items() if ns > 0}


class Jitter:
    """Models how much the instances of one measurement vary when nothing is amiss."""

    def __init__(
        self,
        measurement: Measurement,
        typical: Parts,
        spread: Sequence[Parts],
        slowest: Sequence[Parts],
    ) -> None:
        """Takes the parts of the typical instance, of evenly spread ones, and of the slowest."""
        latency = measurement.latency_ns
        self._median_ns, self._typical, self._spread = max(latency.p50 or 0, 0), typical, spread
        longest_queue_ns = max(parts["run_queue"] for parts in (*spread, *slowest))
        scheduling_ns = min(2 * longest_queue_ns, _TIME_SLICES_NS)
        # Maps each part to the delay that the host itself may add to it.
        self._delays_ns = dict.fromkeys(_SCHEDULED_PARTS, scheduling_ns) | {"sleep": _LATE_TIMER_NS}
        self._delays_ns["run_queue"] = max(scheduling_ns, typical["run_queue"])
        self._deviations = {part: _deviation([parts[part] for parts in spread]) for part in PARTS}
        # This is 0 while the brief stalls are added up.
        self._interrupt_ns = 0
        is_disturbed = measurement.probe_cost_ns or latency.total >= _UNDISTURBED_NS
        if is_disturbed and self._brief_share() < _MANY_BRIEF_STALLS:
            self._interrupt_ns = _INTERRUPT_NS

    def stalls(self, own: Parts) -> dict[str, Stall]:
        """Returns the parts that grew by more than jitter."""
        if _latency_ns(own) - self._median_ns < max(_MODEST_IF_NEW * self._median_ns, 1):
            return {}
        grown = growth(own, self._typical)
        least_ns = _SHARE_OF_EXCESS * sum(grown.values())
        queued_ns = grown.pop("run_queue", 0)
        found = {part: ns for part, ns in grown.items() if ns >= self._least_stall_ns(part, ns)}
        stalls = {part: Stall(ns) for part, ns in found.items()}
        for part in sorted(found, key=lambda part: -found[part]):
            share_ns = min(self._brought_ns(own, part, found[part]), queued_ns)
            stalls[part] = Stall(found[part], share_ns)
            queued_ns -= share_ns
        if queued_ns and queued_ns >= self._least_stall_ns("run_queue", queued_ns):
            stalls["run_queue"] = Stall(queued_ns)
        # Several parts may each have grown a little, or one a little beside a stall in another.
        if not stalls and sum(grown.values()) < max(self._median_ns / 2, self._interrupt_ns, 1):
            return {}
        return {part: Stall(ns) for part, ns in grown.items() if ns >= least_ns} | stalls

    def _brought_ns(self, own: Parts, part: str, grown_ns: int) -> int:
        """Returns how much of an instance's wait for a CPU came with the growth of a part."""
        if part not in WORK_PARTS:
            # A thread that wakes has to wait for a CPU, which it would have kept without the sleep.
            is_new = part not in ("throttled", "unknown") and self._is_new(part, grown_ns)
            return min(own[queued_after(part)], _MOST_STRETCH * grown_ns) if is_new else 0
        stretch = _queued_for_each_ns(own)
        # One long wait beside a little work was not caused by that work.
        if grown_ns < _TIME_SLICE_NS:
            stretch = min(stretch, max(_MOST_STRETCH, 2 * _queued_for_each_ns(self._typical)))
        return int(grown_ns * stretch)

    def _is_new(self, part: str, grown_ns: int) -> bool:
        """Says whether the typical instance hardly has a part, beside its growth."""
        return 10 * self._typical[part] < grown_ns

    def is_narrow(self) -> bool:
        """Says whether few instances are much faster than the median, apart from waits for a
        CPU.
        """
        own_ns = sorted(_latency_ns(parts) - parts["run_queue"] for parts in self._spread)
        if len(own_ns) < _FEWEST_FOR_STEADY:
            return False
        return own_ns[len(own_ns) // 10] >= _NEAR_MEDIAN * median_low(own_ns)

    def _least_stall_ns(self, part: str, grown_ns: int) -> float:
        """Returns the least growth of a part that counts as a stall."""
        # Jitter stretches what an instance does anyway. It does not make it do something else.
        is_new = part not in ("run_queue", "unknown") and self._is_new(part, grown_ns)
        share = _MODEST_IF_NEW if is_new else _MODEST
        outlier_ns = max(share * self._median_ns, _DEVIATIONS * self._deviations[part])
        least_ns = min(outlier_ns, _LARGE[part] * self._median_ns)
        # Whatever delays the host adds, twice the latency is a stall.
        delay_ns = 0 if is_new else min(self._delays_ns.get(part, 0), self._median_ns)
        return max(least_ns, delay_ns, self._interrupt_ns)

    def _brief_share(self) -> float:
        """Returns the share of all the time that is in stalls as brief as an interrupt."""
        lengths = (
            sum(stall.total_ns for stall in self.stalls(parts).values()) for parts in self._spread
        )
        brief_ns = sum(ns for ns in lengths if ns < _INTERRUPT_NS)
        return brief_ns / max(self._median_ns * len(self._spread) + brief_ns, 1)


def _latency_ns(parts: Mapping[str, int]) -> int:
    return sum(parts[part] for part in PARTS)


def _queued_for_each_ns(parts: Parts) -> float:
    return parts["run_queue"] / max(sum(parts[part] for part in WORK_PARTS), 1)


def _deviation(values: Sequence[int]) -> int:
    """Returns the median absolute deviation, which a few stalls do not move."""
    middle = median_low(values)
    return median_low(abs(value - middle) for value in values)
