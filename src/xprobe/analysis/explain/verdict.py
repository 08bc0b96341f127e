"""Sets a measurement's slow instances beside the typical one, and says what grew, if anything."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from xprobe.analysis.explain.activity import GPU_IDLE
from xprobe.analysis.explain.breakdown import Splitter
from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.findings import Growth, PartTime
from xprobe.analysis.explain.results import PARTS, Verdict
from xprobe.analysis.explain.stalls import Jitter, Parts, Stall, growth
from xprobe.analysis.explain.subjects import MOST_SLOW, Subject
from xprobe.analysis.measure.results import Instance, Measurement
from xprobe.text import counted
from xprobe.units import format_duration

# Where nothing grew, a part with less of the time than the first share is no finding, and one with
# less than the second is not named in the headline.
_NOTABLE_SHARE, _MAIN_SHARE = 0.1, 0.25
# An instance whose latency is off the median by more than this share is not typical.
_NEAR_MEDIAN = 0.25
_STATES = {
    "on_cpu": "working on a CPU",
    "run_queue": "waiting for a CPU",
    "gc": "collecting garbage",
    "gil": "waiting for the GIL",
    "io": "in I/O",
    "lock": "waiting for a lock or another thread",
    "sleep": "asleep",
    "page_fault": "in page faults",
    "gpu_wait": "waiting for the GPU",
}


class Comparison:
    """Fills in the part of one measurement that `explain` adds."""

    def __init__(
        self, measurement: Measurement, subjects: Sequence[Subject], splitter: Splitter
    ) -> None:
        self._measurement, self._subjects, self._splitter = measurement, subjects, splitter
        self.breakdowns = {each: splitter.split(each) for each in subjects}
        self._parts = {subject: each.parts for subject, each in self.breakdowns.items()}
        self._slowest = [each for each in subjects if each.place <= MOST_SLOW]
        self._median_ns = measurement.latency_ns.p50 or 0
        self._typical: Parts = Counter()
        self._typical_details: Counter[Cause] = Counter()

    def with_typical(self, least_ns: int) -> Growth:
        """Gives the verdict on the instances that take at least so long. Returns what it names."""
        self._find_typical()
        jitter = Jitter(
            self._measurement,
            self._typical,
            [self._parts[each] for each in self._subjects if each.is_spread],
            [self._parts[each] for each in self._slowest],
        )
        for instance, subject in zip(self._measurement.slowest, self._subjects, strict=False):
            stalls = jitter.stalls(self._parts[subject])
            self._describe(instance, subject, stalls, self._usual_cause(subject))
            instance.stalled = bool(stalls) if self._measurement.count > 1 else None
        found = {each: jitter.stalls(self._parts[each]) for each in self._slowest}
        if not any(found.values()):
            return self._on_no_stall(jitter.is_narrow())
        slow = {
            each: parts for each, parts in found.items() if parts and each.latency_ns >= least_ns
        }
        return self._on_stalls(slow) if slow else self._on_nothing(least_ns)

    def without_typical(self, least_ns: int) -> Growth:
        """The same for a capture in which every instance is slow."""
        self._measurement.typical_ns = None
        for instance, subject in zip(self._measurement.slowest, self._subjects, strict=False):
            self._describe(instance, subject, {}, _largest(self._parts[subject]))
        if not (slow := [each for each in self._slowest if each.latency_ns >= least_ns]):
            return self._on_nothing(least_ns)
        whole_ns = sum(each.latency_ns for each in slow)
        # A part counts in the instances of which it is a notable share.
        notable = {
            each: {
                part: Stall(ns) for part, ns in _notable(self._parts[each], each.latency_ns).items()
            }
            for each in slow
        }
        grown = Growth(self._part_times(notable), whole_ns)
        each_ns = format_duration(whole_ns / len(slow))
        text = f"{self._how_many(slow)} slow, at {each_ns}{_on_average(slow)}"
        text += ". Faster ones were not kept"
        self._give(text, grown, "the time", len(slow), whole_ns)
        return grown

    def _find_typical(self) -> None:
        """It is the mean of those near the median, scaled so that its parts add up to that."""
        near_ns = _NEAR_MEDIAN * abs(self._median_ns)
        near = [
            each for each in self._subjects if abs(each.latency_ns - self._median_ns) <= near_ns
        ]
        # One whose context has a gap says less of what is typical.
        near = [each for each in near if not self.breakdowns[each].gaps] or near
        band = [each for each in near if each.is_typical] or near
        whole = _sum(self._parts[each] for each in band)
        whole_ns = sum(each.latency_ns for each in band) or 1
        for part, ns in whole.items():
            self._typical[part] = ns * self._median_ns // whole_ns
        self._typical[_largest(whole)] += self._median_ns - sum(_in_parts(self._typical).values())
        for cause, ns in self._splitter.details(band).items():
            self._typical_details[cause] = ns * self._median_ns // whole_ns
        self._measurement.typical_ns = _in_parts(self._typical)

    def _usual_cause(self, subject: Subject) -> str:
        """Returns its largest part. That is the wait for a CPU only if most instances starve."""
        others = Counter({part: self._typical[part] for part in PARTS if part != "run_queue"})
        if self._typical["run_queue"] > 2 * others.total():
            return _largest(self._parts[subject])
        return _largest(Counter({**self._parts[subject], "run_queue": 0}))

    def _describe(
        self, instance: Instance, subject: Subject, stalls: Mapping[str, Stall], otherwise: str
    ) -> None:
        own, details = self._parts[subject], self._splitter.details([subject])
        times = growth(own, self._typical) if stalls else _in_parts(own)
        usual = self._typical_details if stalls else Counter()
        parts = [PartTime(part, ns, 1, details, usual) for part, ns in times.items()]
        grown = Growth(parts, sum(times.values()))
        instance.breakdown_ns = _in_parts(own)
        instance.cause = max(stalls, key=lambda part: sum(stalls[part]), default=otherwise)
        instance.details = [each for part in grown.ranked() for each in grown.details(part)]

    def _on_stalls(self, slow: Mapping[Subject, Mapping[str, Stall]]) -> Growth:
        whole_ns = sum(sum(growth(self._parts[each], self._typical).values()) for each in slow)
        grown = Growth(self._part_times(slow), whole_ns)
        excess_ns = sum(each.latency_ns - self._median_ns for each in slow)
        text = (
            f"{self._how_many(slow)} slow, by {format_duration(excess_ns / len(slow))}"
            f"{_on_average(slow)} over the median of {format_duration(self._median_ns)}"
        )
        self._give(text, grown, "the time above the median", len(slow), excess_ns)
        return grown

    def _on_no_stall(self, is_steady: bool) -> Growth:
        times = _notable(self._typical, self._median_ns) | {GPU_IDLE: self._typical[GPU_IDLE]}
        parts = [
            PartTime(part, ns, 1, self._typical_details, Counter()) for part, ns in times.items()
        ]
        usual = Growth(parts, self._median_ns)
        state = _state(usual.ranked(), times, self._median_ns)
        latency, count = self._measurement.latency_ns, self._measurement.count
        median, longest = format_duration(self._median_ns), format_duration(latency.max or 0)
        if is_steady:
            more = format_duration((latency.max or 0) - self._median_ns)
            text = (
                f"steady, {state}. The median of {count:,} is {median}, with jitter of up to {more}"
            )
        elif count == 1:
            text = f"one instance of {median}, {state}. There is no other to compare it with"
        else:
            shortest = format_duration(latency.min or 0)
            text = (
                f"no stall, {state}. The {count:,} instances take from {shortest} to {longest}, "
                f"and the median is {median}"
            )
        verdict = self._give(text, usual, f"the {'steady' if is_steady else 'typical'} time", 0, 0)
        verdict.steady = is_steady
        for finding in filter(None, [*verdict.findings, verdict.gpu_idle]):
            finding.excess_ns = 0
        return usual

    def _on_nothing(self, least_ns: int) -> Growth:
        nothing = Growth([], 0)
        self._give(f"no slow instance takes {format_duration(least_ns)} or more", nothing, "", 0, 0)
        return nothing

    def _part_times(self, slow: Mapping[Subject, Mapping[str, Stall]]) -> list[PartTime]:
        """Adds up each part over the instances in which it counts, and the GPU's idle time."""
        by_part: dict[str, dict[Subject, Stall]] = {}
        for subject, stalls in slow.items():
            idle = Stall(self._parts[subject][GPU_IDLE] - self._typical[GPU_IDLE])
            for part, stall in {**stalls, GPU_IDLE: idle}.items():
                by_part.setdefault(part, {})[subject] = stall
        times = []
        for part, same in by_part.items():
            ns, queued_ns = map(sum, zip(*same.values(), strict=True))
            if ns > 0:
                details, usual = self._splitter.details(same), self._typical_details
                times.append(PartTime(part, ns, len(same), details, usual, queued_ns))
        return times

    def _how_many(self, slow: Mapping[Subject, object] | Sequence[Subject]) -> str:
        count = self._measurement.count
        text = f"{len(slow):,} of {counted(count, 'instance')} {'is' if len(slow) == 1 else 'are'}"
        # Slow ones among the last that were looked at mean that there may be more beyond.
        has_more = count > MOST_SLOW and any(each.place > 0.9 * MOST_SLOW for each in slow)
        return f"at least {text}" if has_more else text

    def _give(self, text: str, grown: Growth, of_what: str, slow: int, excess_ns: int) -> Verdict:
        verdict = self._measurement.verdict = Verdict(
            text=text,
            steady=False,
            slow_instances=slow,
            excess_ns=excess_ns,
            findings=[grown.finding(part, of_what, slow > 1) for part in grown.ranked()],
            next_command=None,
        )
        if idle := grown.gpu_idle(is_growth=bool(slow and self._typical)):
            verdict.gpu_idle = idle
        return verdict


def _state(ranked: Sequence[str], times: Mapping[str, int], latency_ns: int) -> str:
    """Says in a few words what an instance mostly does."""
    if not ranked or ranked[0] == "unknown":
        return "cause unknown"
    also = (part for part in ranked[1:] if times[part] >= _MAIN_SHARE * latency_ns)
    return " and ".join(_STATES[part] for part in (ranked[0], *also) if part != "unknown")


def _in_parts(parts: Parts) -> dict[str, int]:
    return {part: parts[part] for part in PARTS}


def _largest(parts: Parts) -> str:
    return max(PARTS, key=lambda part: (abs(parts[part]), part == "unknown"))


def _notable(parts: Parts, latency_ns: int) -> dict[str, int]:
    least_ns = max(_NOTABLE_SHARE * latency_ns, 1)
    return {part: parts[part] for part in PARTS if parts[part] >= least_ns}


def _on_average(instances: Mapping[Subject, object] | Sequence[Subject]) -> str:
    return " on average" if len(instances) > 1 else ""


def _sum(all_parts: Iterable[Parts]) -> Parts:
    whole: Parts = Counter()
    for each in all_parts:
        whole.update(each)
    return whole
