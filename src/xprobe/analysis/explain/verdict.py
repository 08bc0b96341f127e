"""Compares a measurement's slow instances with the typical one, and says what grew, if anything."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xprobe.analysis.explain.breakdown import Splitter
from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.findings import Growth, PartTime
from xprobe.analysis.explain.results import PARTS, Verdict
from xprobe.analysis.explain.scenes.activity import GPU_IDLE
from xprobe.analysis.explain.stalls import Jitter, Parts, Stall, growth, main_part
from xprobe.analysis.explain.subjects import MOST_SLOW, Subject
from xprobe.analysis.measure.results import Instance, Measurement
from xprobe.text import counted
from xprobe.units import format_duration

# Where nothing grew, a part needs these shares of the time to be a finding, and to be named in the
# verdict's first sentence.
_NOTABLE_SHARE = 0.1
_MAIN_SHARE = 0.25
# An instance whose latency is off the median by more than this share is not typical.
_NEAR_MEDIAN = 0.25
_STATES = {
    "on_cpu": "working on a CPU",
    "run_queue": "waiting for a CPU",
    "throttled": "throttled by a CPU quota",
    "awaiting": "awaiting",
    "loop_blocked": "waiting for its event loop",
    "queued": "queued behind other work",
    "gc": "collecting garbage",
    "gil": "waiting for the GIL",
    "io": "in I/O",
    "lock": "waiting for a lock or another thread",
    "sleep": "asleep",
    "page_fault": "in page faults",
    "gpu_wait": "waiting for the GPU",
}


class Comparison:
    """Fills in the fields of one measurement that `explain` adds."""

    def __init__(
        self, measurement: Measurement, subjects: Sequence[Subject], splitter: Splitter
    ) -> None:
        self.measurement, self.subjects, self._splitter = measurement, subjects, splitter
        self.breakdowns = {subject: splitter.split(subject) for subject in subjects}
        self._parts = {subject: self.breakdowns[subject].parts for subject in subjects}
        self._slowest = [subject for subject in subjects if subject.place <= MOST_SLOW]
        self._median_ns = measurement.latency_ns.p50 or 0
        self._typical: Parts = Counter()
        self._typical_details: Counter[Cause] = Counter()
        # These are the subjects that the typical instance is made of, and its largest part.
        self.band: list[Subject] = []
        self.usual_part = "unknown"
        # This gives the cause of each subject that is listed or slow, slowest first.
        self.causes: dict[Subject, str] = {}
        self.stalled: set[Subject] = set()
        # This gives the time that each slow subject of the verdict has lost, slowest first.
        self.excess_ns: dict[Subject, int] = {}
        self.values: dict[Subject, dict[str, Any] | None] = {}

    def with_typical(self, least_ns: int) -> Growth:
        """Sets the verdict on the instances of at least `least_ns`, and returns the parts it
        names.
        """
        self._find_typical()
        jitter = Jitter(
            self.measurement,
            self._typical,
            [self._parts[subject] for subject in self.subjects if subject.is_spread],
            [self._parts[subject] for subject in self._slowest],
        )
        for instance, subject in zip(self.measurement.slowest, self.subjects, strict=False):
            stalls = jitter.stalls(self._parts[subject])
            self._describe(instance, subject, stalls, self._usual_cause(self._parts[subject]))
            instance.stalled = bool(stalls) if self.measurement.count > 1 else None
        found = {subject: jitter.stalls(self._parts[subject]) for subject in self._slowest}
        if not any(found.values()):
            return self._on_no_stall(jitter.is_narrow())
        slow = {
            subject: parts
            for subject, parts in found.items()
            if parts and subject.latency_ns >= least_ns
        }
        return self._on_stalls(slow) if slow else self._on_nothing(least_ns)

    def without_typical(self, least_ns: int) -> Growth:
        """Does what `with_typical` does, for a capture that kept only slow instances."""
        self.measurement.typical_ns = None
        for instance, subject in zip(self.measurement.slowest, self.subjects, strict=False):
            self._describe(instance, subject, {}, main_part(self._parts[subject]))
        if not (slow := [subject for subject in self._slowest if subject.latency_ns >= least_ns]):
            return self._on_nothing(least_ns)
        self.causes |= {subject: main_part(self._parts[subject]) for subject in slow}
        self.excess_ns = {subject: subject.latency_ns for subject in slow}
        whole_ns = sum(self.excess_ns.values())
        # A part counts in the instances of which it is a notable share.
        notable = {}
        for subject in slow:
            parts = _notable(self._parts[subject], subject.latency_ns)
            notable[subject] = {part: Stall(ns) for part, ns in parts.items()}
        grown = Growth(self._part_times(notable), whole_ns)
        mean = format_duration(whole_ns / len(slow))
        text = f"{self._how_many(slow)} slow, at {mean}{_on_average(slow)}"
        text += ". Faster ones were not kept"
        self._set_verdict(text, grown, "the time", len(slow), whole_ns)
        return grown

    def _find_typical(self) -> None:
        """Makes the typical instance: the mean of those near the median, scaled to add up to it."""
        near_ns = _NEAR_MEDIAN * abs(self._median_ns)
        near = [
            subject
            for subject in self.subjects
            if abs(subject.latency_ns - self._median_ns) <= near_ns
        ]
        # An instance whose context has a gap says less of what is typical.
        near = [subject for subject in near if not self.breakdowns[subject].gaps] or near
        band = self.band = [subject for subject in near if subject.is_typical] or near
        whole = _sum(self._parts[subject] for subject in band)
        whole_ns = sum(subject.latency_ns for subject in band) or 1
        for part, ns in whole.items():
            self._typical[part] = ns * self._median_ns // whole_ns
        self._typical[_largest(whole)] += self._median_ns - sum(_in_parts(self._typical).values())
        for cause, ns in self._splitter.details(band).items():
            self._typical_details[cause] = ns * self._median_ns // whole_ns
        self.measurement.typical_ns = _in_parts(self._typical)
        self.usual_part = self._usual_cause(self._typical)

    def _usual_cause(self, own: Parts) -> str:
        """Returns the largest part of an instance that did not stall.

        That is the wait for a CPU only if the typical instance mostly waits for one too.
        """
        others = Counter({part: self._typical[part] for part in PARTS if part != "run_queue"})
        if self._typical["run_queue"] > 2 * others.total():
            return _largest(own)
        return _largest(Counter({**own, "run_queue": 0}))

    def _describe(
        self, instance: Instance, subject: Subject, stalls: Mapping[str, Stall], otherwise: str
    ) -> None:
        """Fills in an instance's breakdown, details and cause.

        If the instance has no stall, its cause is `otherwise`.
        """
        own, details = self._parts[subject], self._splitter.details([subject])
        times = growth(own, self._typical) if stalls else _in_parts(own)
        usual = self._typical_details if stalls else Counter()
        parts = [PartTime(part, ns, 1, details, usual) for part, ns in times.items()]
        grown = Growth(parts, sum(times.values()))
        instance.breakdown_ns = _in_parts(own)
        instance.cause = self.causes[subject] = _main(stalls) if stalls else otherwise
        if stalls:
            self.stalled.add(subject)
        instance.details = [detail for part in grown.ranked() for detail in grown.details(part)]

    def _on_stalls(self, slow: Mapping[Subject, Mapping[str, Stall]]) -> Growth:
        """Sets the verdict for a measurement in which some instances stalled."""
        whole_ns = sum(
            sum(growth(self._parts[subject], self._typical).values()) for subject in slow
        )
        grown = Growth(self._part_times(slow), whole_ns)
        self.causes |= {subject: _main(stalls) for subject, stalls in slow.items()}
        self.excess_ns = {subject: subject.latency_ns - self._median_ns for subject in slow}
        excess_ns = sum(self.excess_ns.values())
        text = (
            f"{self._how_many(slow)} slow, by {format_duration(excess_ns / len(slow))}"
            f"{_on_average(slow)} over the median of {format_duration(self._median_ns)}"
        )
        self._set_verdict(text, grown, "the time above the median", len(slow), excess_ns)
        return grown

    def _on_no_stall(self, is_steady: bool) -> Growth:
        """Sets the verdict for a measurement with no stall, which describes the typical
        instance.
        """
        times = _notable(self._typical, self._median_ns) | {GPU_IDLE: self._typical[GPU_IDLE]}
        parts = [
            PartTime(part, ns, 1, self._typical_details, Counter()) for part, ns in times.items()
        ]
        usual = Growth(parts, self._median_ns)
        state = _state(usual.ranked(), times, self._median_ns)
        latency, count = self.measurement.latency_ns, self.measurement.count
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
        verdict = self._set_verdict(
            text, usual, f"the {'steady' if is_steady else 'typical'} time", 0, 0
        )
        verdict.steady = is_steady
        for finding in filter(None, [*verdict.findings, verdict.gpu_idle]):
            finding.excess_ns = 0
        return usual

    def _on_nothing(self, least_ns: int) -> Growth:
        """Sets the verdict for a measurement with no slow instance as long as `--min-duration`."""
        nothing = Growth([], 0)
        self._set_verdict(
            f"no slow instance takes {format_duration(least_ns)} or more", nothing, "", 0, 0
        )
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
            ns = sum(stall.ns for stall in same.values())
            queued_ns = sum(stall.queued_ns for stall in same.values())
            if ns > 0:
                details, usual = self._splitter.details(same), self._typical_details
                times.append(PartTime(part, ns, len(same), details, usual, queued_ns))
        return times

    def _how_many(self, slow: Mapping[Subject, object] | Sequence[Subject]) -> str:
        """Words the number of slow instances, as in "3 of 60 instances are"."""
        count = self.measurement.count
        text = f"{len(slow):,} of {counted(count, 'instance')} {'is' if len(slow) == 1 else 'are'}"
        # Slow ones among the last that were looked at mean that there may be more beyond.
        has_more = count > MOST_SLOW and any(subject.place > 0.9 * MOST_SLOW for subject in slow)
        return f"at least {text}" if has_more else text

    def _set_verdict(
        self, text: str, grown: Growth, of_what: str, slow: int, excess_ns: int
    ) -> Verdict:
        verdict = self.measurement.verdict = Verdict(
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


def _main(stalls: Mapping[str, Stall]) -> str:
    return max(stalls, key=lambda part: stalls[part].total_ns)


def _state(ranked: Sequence[str], times: Mapping[str, int], latency_ns: int) -> str:
    """Says in a few words what an instance mostly does."""
    if not ranked or ranked[0] == "unknown":
        return "cause unknown"
    also = (part for part in ranked[1:] if times[part] >= _MAIN_SHARE * latency_ns)
    return " and ".join(_STATES[part] for part in (ranked[0], *also) if part != "unknown")


def _in_parts(parts: Parts) -> dict[str, int]:
    """Returns the time in each of PARTS. That leaves out the GPU's idle time, which overlaps
    them.
    """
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
    for parts in all_parts:
        whole.update(parts)
    return whole
