"""Sets the slow instances beside the typical one, and ranks what grew."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xprobe.analysis.breakdown import GPU_IDLE, Breakdown
from xprobe.analysis.causes import Cause
from xprobe.analysis.results import Instance
from xprobe.analysis.verdict_results import PARTS, Detail, Finding
from xprobe.units import format_duration

_SMALLEST_SHARE = 0.01
_SMALLEST_DETAIL_SHARE = 0.05
_MOST_DETAILS = 5
_PHRASES = {
    "on_cpu": "work on a CPU",
    "run_queue": "waiting for a CPU",
    "gc": "GC",
    "gil": "waiting for the GIL",
    "io": "I/O",
    "lock": "waiting for a lock or another thread",
    "sleep": "sleep",
    "page_fault": "page faults",
    "gpu_wait": "waiting for the GPU",
    "unknown": "unknown",
}
# Their details already say what they are.
_SELF_EVIDENT = ("run_queue", "gc", "gil", "page_fault")


def typical_of(band: Sequence[Breakdown], median_ns: int) -> Breakdown:
    """The mean of those near the median, scaled so that its parts add up to that."""
    whole = _sum(band)
    scale = median_ns / (sum(whole.parts[part] for part in PARTS) or 1)
    typical = Breakdown(
        Counter({part: int(ns * scale) for part, ns in whole.parts.items()}),
        Counter({cause: int(ns * scale) for cause, ns in whole.details.items()}),
    )
    typical.parts[max(PARTS, key=whole.parts.__getitem__)] += median_ns - sum(
        typical.parts[part] for part in PARTS
    )
    return typical


def in_parts(breakdown: Breakdown) -> dict[str, int]:
    return {part: breakdown.parts[part] for part in PARTS}


def describe(instance: Instance, own: Breakdown, typical: Breakdown) -> None:
    growth = Growth.of([own], typical)
    if growth.total_ns <= 0:
        growth = Growth.of([own], Breakdown())
    instance.breakdown_ns = in_parts(own)
    instance.cause = max(PARTS, key=lambda part: (growth.parts[part], part == "unknown"))
    instance.details = [each for part in growth.ranked() for each in growth.details(part)]


@dataclass(frozen=True)
class Growth:
    parts: dict[str, int]
    causes: Counter[Cause]
    usual: Counter[Cause]

    @classmethod
    def of(cls, slow: Sequence[Breakdown], typical: Breakdown) -> "Growth":
        whole, count = _sum(slow), len(slow)
        parts = {
            part: whole.parts[part] - count * typical.parts[part] for part in (*PARTS, GPU_IDLE)
        }
        usual: Counter[Cause] = Counter()
        for cause, ns in typical.details.items():
            usual[cause._replace(who="")] += count * ns
        return cls(parts, whole.details, usual)

    @property
    def total_ns(self) -> int:
        return sum(self.parts[part] for part in PARTS)

    def share(self, part: str) -> float:
        """Of all that grew: another part may have shrunk."""
        return self.parts[part] / (sum(max(self.parts[each], 0) for each in PARTS) or 1)

    def ranked(self) -> list[str]:
        grown = (part for part in PARTS if self.share(part) >= _SMALLEST_SHARE)
        return sorted(grown, key=lambda part: -self.parts[part])

    def grown(self, part: str) -> list[tuple[Cause, int]]:
        """`who` is kept where one has most of the time."""
        alike: dict[Cause, Counter[str]] = {}
        for cause, ns in self.causes.items():
            if cause.part == part:
                alike.setdefault(cause._replace(who=""), Counter())[cause.who] += ns
        gains = {cause: whos.total() - self.usual[cause] for cause, whos in alike.items()}
        # One cause may have grown at another's expense, which the part does not show.
        all_gained: Counter[str] = Counter()
        for cause, ns in gains.items():
            all_gained[_way_of_telling(cause)] += max(ns, 0)
        found = []
        for cause, whos in alike.items():
            ((who, most_ns),), grown_ns = whos.most_common(1), max(self.parts[part], 0)
            ns = gains[cause] * grown_ns // max(all_gained[_way_of_telling(cause)], grown_ns, 1)
            if ns > 0 and ns >= _SMALLEST_DETAIL_SHARE * grown_ns:
                found.append((cause._replace(who=who if 2 * most_ns > whos.total() else ""), ns))
        return sorted(found, key=lambda each: -each[1])[:_MOST_DETAILS]

    def details(self, part: str) -> list[Detail]:
        return [Detail(part=part, what=_text(cause), ns=ns) for cause, ns in self.grown(part)]

    def finding(self, part: str, of_what: str) -> Finding:
        what = _PHRASES[part]
        for cause, ns in self.grown(part)[:1]:
            is_nearly_all = ns >= 0.9 * self.parts[part]
            if is_nearly_all and part in _SELF_EVIDENT and not _way_of_telling(cause):
                what = _text(cause)
            else:
                what += ": " if is_nearly_all else f", {ns / self.parts[part]:.0%} of it "
                what += _text(cause)
        text = f"{self.share(part):.0%} of {of_what} is {what}"
        return self._finding(part, text)

    def gpu_idle(self, count: int, is_growth: bool) -> Finding | None:
        if self.share(GPU_IDLE) < _SMALLEST_SHARE:
            return None
        each = format_duration(self.parts[GPU_IDLE] / count)
        text = f"The GPU was idle for {each}{' more' * is_growth} in each, on average"
        for cause, ns in self.grown(GPU_IDLE)[:1]:
            text += f"; for {ns / self.parts[GPU_IDLE]:.0%} of that the host was {cause.what}"
        return self._finding(GPU_IDLE, text)

    def _finding(self, part: str, text: str) -> Finding:
        share, details = min(self.share(part), 1.0), self.details(part)
        return Finding(
            part=part, share=share, excess_ns=self.parts[part], details=details, text=text
        )


def _way_of_telling(cause: Cause) -> str:
    """Causes that are told in one way cover no time twice."""
    return next((each for each in ("in ", "sampled ") if cause.what.startswith(each)), "")


def _text(cause: Cause) -> str:
    return ", ".join(filter(None, (cause.what, cause.who)))


def _sum(breakdowns: Iterable[Breakdown]) -> Breakdown:
    whole = Breakdown()
    for each in breakdowns:
        whole.parts.update(each.parts)
        whole.details.update(each.details)
    return whole
