"""Tells a stall from jitter. docs/explain.md states the same rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from xprobe.analysis.explain.results import PARTS
from xprobe.analysis.measure.results import Measurement

# Each part's time in one instance.
Parts = Counter[str]

# By this share of the median latency, a part's growth is a stall however much the part varies.
# It is more for the parts that a busy host stretches.
_LARGE = dict.fromkeys(PARTS, 0.25) | {"on_cpu": 0.5, "unknown": 0.5, "run_queue": 1.0}
# Less than that is a stall if it is this share, and also far outside the part's usual spread.
_MODEST, _MODEST_IF_NEW = 0.10, 0.05
_DEVIATIONS = 8
# In an instance that is slow anyway, a part counts too if it is this share of all that grew.
_SHARE_OF_EXCESS = 0.1
# These last longer when the thread, or whatever it waits for, has to wait for a CPU.
_SCHEDULED_PARTS = ("run_queue", "io", "lock", "gil", "unknown")
_TIME_SLICES_NS = 25_000_000
_LATE_TIMER_NS = 2_000_000
# On a busy host, more of these brings more waits for a CPU: up to so many times their length.
_WORK_PARTS, _MOST_STRETCH = ("gc", "page_fault", "on_cpu"), 4
# An interrupt or a cold cache costs up to so much, which counts only if it adds up to this share.
_INTERRUPT_NS, _MANY_BRIEF_STALLS = 50_000, 0.25
# Without probes, a shorter time in all is unlikely to have met with either.
_UNDISTURBED_NS = 5_000_000
# No fewer instances make a steady run, and in one the fastest tenth is this near to the median.
_FEWEST_FOR_STEADY, _NEAR_MEDIAN = 3, 0.7


class Stall(NamedTuple):
    """How much a part grew, and for work, the further waits for a CPU that came with that."""

    ns: int
    queued_ns: int = 0


def growth(own: Parts, typical: Parts) -> dict[str, int]:
    """Returns how much each part surely grew. What is unknown of either may be any part."""
    changes = {part: own[part] - typical[part] for part in PARTS if part != "unknown"}
    hidden_ns = max(typical["unknown"] - own["unknown"], 0)
    grown = {part: max(ns - hidden_ns, 0) for part, ns in changes.items()}
    excess_ns = sum(changes.values()) + own["unknown"] - typical["unknown"]
    grown["unknown"] = excess_ns - sum(grown.values())
    return {part: ns for part, ns in grown.items() if ns > 0}


class Jitter:
    """How much the instances of one measurement vary with nothing amiss."""

    def __init__(
        self,
        measurement: Measurement,
        typical: Parts,
        spread: Sequence[Parts],
        slowest: Sequence[Parts],
    ) -> None:
        """`spread` are instances that are spread evenly over all the latencies."""
        latency = measurement.latency_ns
        self._median_ns, self._typical, self._spread = max(latency.p50 or 0, 0), typical, spread
        longest_queue_ns = max(each["run_queue"] for each in (*spread, *slowest))
        scheduling_ns = min(2 * longest_queue_ns, _TIME_SLICES_NS)
        # What the host itself may add to a part.
        self._delays_ns = dict.fromkeys(_SCHEDULED_PARTS, scheduling_ns) | {"sleep": _LATE_TIMER_NS}
        self._delays_ns["run_queue"] = max(scheduling_ns, typical["run_queue"])
        self._deviations = {part: _deviation([each[part] for each in spread]) for part in PARTS}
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
        for part in _WORK_PARTS:
            if part in found:
                share_ns = min(int(found[part] * self._stretch(own)), queued_ns)
                stalls[part] = Stall(found[part], share_ns)
                queued_ns -= share_ns
        if queued_ns and queued_ns >= self._least_stall_ns("run_queue", queued_ns):
            stalls["run_queue"] = Stall(queued_ns)
        # Several parts may each have grown a little, or one a little beside a stall in another.
        if not stalls and sum(grown.values()) < max(self._median_ns / 2, self._interrupt_ns, 1):
            return {}
        return {part: Stall(ns) for part, ns in grown.items() if ns >= least_ns} | stalls

    def _stretch(self, own: Parts) -> float:
        """Returns how long an instance waited for a CPU for each nanosecond of its work."""
        # One long wait beside a little work was not caused by that work.
        most = max(_MOST_STRETCH, 2 * _queued_for_each_ns(self._typical))
        return min(_queued_for_each_ns(own), most)

    def is_narrow(self) -> bool:
        """Whether few instances are much faster than the median, apart from waits for a CPU."""
        own_ns = sorted(_latency_ns(each) - each["run_queue"] for each in self._spread)
        if len(own_ns) < _FEWEST_FOR_STEADY:
            return False
        return own_ns[len(own_ns) // 10] >= _NEAR_MEDIAN * median_low(own_ns)

    def _least_stall_ns(self, part: str, grown_ns: int) -> float:
        # Jitter stretches what an instance does anyway. It does not make it do something else.
        is_new = part not in ("run_queue", "unknown") and 10 * self._typical[part] < grown_ns
        share = _MODEST_IF_NEW if is_new else _MODEST
        outlier_ns = max(share * self._median_ns, _DEVIATIONS * self._deviations[part])
        least_ns = min(outlier_ns, _LARGE[part] * self._median_ns)
        # Whatever delays the host adds, twice the latency is a stall.
        delay_ns = 0 if is_new else min(self._delays_ns.get(part, 0), self._median_ns)
        return max(least_ns, delay_ns, self._interrupt_ns)

    def _brief_share(self) -> float:
        """Returns the share of all the time that is in stalls as brief as an interrupt."""
        lengths = (sum(map(sum, self.stalls(each).values())) for each in self._spread)
        brief_ns = sum(ns for ns in lengths if ns < _INTERRUPT_NS)
        return brief_ns / max(self._median_ns * len(self._spread) + brief_ns, 1)


def _latency_ns(parts: Mapping[str, int]) -> int:
    return sum(parts[part] for part in PARTS)


def _queued_for_each_ns(parts: Parts) -> float:
    return parts["run_queue"] / max(sum(parts[part] for part in _WORK_PARTS), 1)


def _deviation(values: Sequence[int]) -> int:
    """Returns the median absolute deviation, which a few stalls do not move."""
    middle = median_low(values)
    return median_low(abs(each - middle) for each in values)
