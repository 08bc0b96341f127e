"""Splits instances' time into parts that add up to it, and says what each part was spent on."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from xprobe.analysis.explain.actors import Actors
from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.context_gaps import NOT_RECORDED, ContextGaps
from xprobe.analysis.explain.scenes.activity import GPU_IDLE, Activity, GpuActivity, Span
from xprobe.analysis.explain.scenes.scene import Scene
from xprobe.analysis.explain.segments import Segment, Track, overlaps, stacked
from xprobe.analysis.explain.stalls import queued_after
from xprobe.analysis.explain.subjects import Subject

# A span's start, its negated end and the id of its group. It sorts before those that it encloses.
_Nesting = tuple[int, int, int]


@dataclass
class Breakdown:
    """Holds the time of one instance in each part."""

    parts: Counter[str] = field(default_factory=Counter)
    # Maps the reason for each gap in the context to the time that it left unknown.
    gaps: Counter[str] = field(default_factory=Counter)


class Splitter:
    """Splits subjects into parts. The activity of each thread or task is worked out once."""

    def __init__(self, scene: Scene, gaps: ContextGaps, actors: Actors) -> None:
        self._scene, self._lookups, self._gaps, self._actors = scene, scene.lookups, gaps, actors

    def split(self, subject: Subject) -> Breakdown:
        """Returns a subject's parts, which add up to its latency."""
        breakdown = Breakdown()
        if subject.latency_ns <= 0 or subject in self._actors.unknown:
            breakdown.parts["unknown"] = subject.latency_ns
            if reason := self._actors.unknown.get(subject):
                breakdown.gaps[reason] = subject.latency_ns
            return breakdown
        for start_ns, end_ns, (activity, gap) in self._pieces(subject):
            for part, track in activity.by_part.items():
                ns = track.covered_ns(start_ns, end_ns)
                breakdown.parts[_known_part(part, gap)] += ns
                if ns and part == "on_cpu" and gap is not None and gap != NOT_RECORDED:
                    breakdown.gaps[gap] += ns
            for part, track in activity.queued_after.items():
                breakdown.parts[queued_after(part)] += track.covered_ns(start_ns, end_ns)
        if subject.end_tid and (gpu := self._gpu(subject)):
            breakdown.parts[GPU_IDLE] = gpu.idle.covered_ns(subject.start_ns, subject.end_ns)
        return breakdown

    def details(self, subjects: Iterable[Subject]) -> Counter[Cause]:
        """Returns the time of each cause, added up over the subjects.

        Several causes may cover one time, as a syscall and its caller do. Time that many of the
        subjects share, as in a recursion, is gone through only once.
        """
        in_actors: dict[tuple[Activity, str | None], list[Segment[_Nesting]]]
        in_actors = defaultdict(list)
        on_gpus: dict[GpuActivity, list[Segment[_Nesting]]] = defaultdict(list)
        periods_ns: dict[Activity, int | None] = {}
        details: dict[Cause, int] = defaultdict(int)
        for subject in subjects:
            if subject.latency_ns <= 0:
                continue
            if reason := self._actors.unknown.get(subject):
                details[Cause("unknown", reason)] += subject.latency_ns
                continue
            nesting = subject.start_ns, -subject.end_ns, subject.start_group
            for start_ns, end_ns, (activity, gap) in self._pieces(subject):
                if activity.samples and activity not in periods_ns:
                    periods_ns[activity] = self._lookups.sample_period_ns(subject.source)
                in_actors[activity, gap].append((start_ns, end_ns, nesting))
            if subject.end_tid and (gpu := self._gpu(subject)):
                on_gpus[gpu].append((subject.start_ns, subject.end_ns, nesting))
        for (activity, gap), times in in_actors.items():
            found = [*_causes(activity, times), *self._spans(activity.in_spans, times)]
            if period_ns := periods_ns.get(activity):
                found += _sampled(activity, times, period_ns)
            for cause, ns in found:
                if cause.part == "on_cpu" and gap is not None:
                    cause = cause._replace(part="unknown", what=cause.what or gap)
                if cause.what:
                    details[cause] += ns
        for gpu, times in on_gpus.items():
            for cause, ns in self._spans(gpu.idle, times):
                details[cause._replace(what=cause.what or "in no inner span")] += ns
        return Counter({cause: ns for cause, ns in details.items() if ns})

    def _spans(
        self, track: Track[tuple[str, Span | None]], times: list[Segment[_Nesting]]
    ) -> Iterator[tuple[Cause, int]]:
        """Yields the time in spans that began in the subjects, and the GPU's other idle time."""
        inside: dict[tuple[str, int], int] = defaultdict(int)
        idle_outside_ns = 0
        for start_ns, end_ns, covering in stacked(times):
            for first_ns, last_ns, (part, span) in track.clipped(start_ns, end_ns):
                enclosing = _count_enclosing(covering, span) if span else 0
                if span and enclosing:
                    inside[part, span[2]] += enclosing * (last_ns - first_ns)
                if part == GPU_IDLE:
                    idle_outside_ns += (len(covering) - enclosing) * (last_ns - first_ns)
        for (part, group_id), ns in inside.items():
            yield self._lookups.named_cause(group_id, part, "in "), ns
        yield Cause(GPU_IDLE), idle_outside_ns

    def _pieces(self, subject: Subject) -> Iterator[Segment[tuple[Activity, str | None]]]:
        """Yields segments that fill a subject's time, each with its activity and any gap."""
        for start_ns, end_ns, (actor, gap) in overlaps(
            self._actors.of(subject), self._gaps.of(subject)
        ):
            yield start_ns, end_ns, (self._scene.activity(actor), gap)

    def _gpu(self, subject: Subject) -> GpuActivity | None:
        return self._scene.gpu(subject.lane)


def _known_part(part: str, gap: str | None) -> str:
    """Returns the part to report. In a gap, time that seems to be on a CPU is unknown."""
    return "unknown" if part == "on_cpu" and gap is not None else part


def _causes(activity: Activity, times: list[Segment[_Nesting]]) -> Iterable[tuple[Cause, int]]:
    """Adds up a thread's causes over some times, once for each time that covers them."""
    causes: dict[Cause, int] = defaultdict(int)
    for start_ns, end_ns, covering in stacked(times):
        for first_ns, last_ns, cause in activity.causes.clipped(start_ns, end_ns):
            causes[cause] += len(covering) * (last_ns - first_ns)
    return causes.items()


def _sampled(
    activity: Activity, times: list[Segment[_Nesting]], period_ns: int
) -> Iterable[tuple[Cause, int]]:
    """Estimates the time in each sampled function.

    A sample stands for its period, or for its share of the part if that is shorter.
    """
    sampled: dict[Cause, int] = defaultdict(int)
    for part, samples in activity.samples.items():
        weighted = []
        for start_ns, end_ns, _ in times:
            # Each sample covers 1 ns.
            if count := samples.covered_ns(start_ns, end_ns):
                share_ns = activity.by_part[part].covered_ns(start_ns, end_ns) // count
                weighted.append((start_ns, end_ns, min(period_ns, share_ns)))
        for start_ns, end_ns, weights in stacked(weighted):
            weight = sum(weights)
            for *_, cause in samples.starting_in(start_ns, end_ns):
                sampled[cause] += weight
    return sampled.items()


def _count_enclosing(subjects: list[_Nesting], span: Span) -> int:
    """Counts the sorted subjects in which a span began. No subject is inside itself."""
    start_ns, end_ns, group_id = span
    enclosing = bisect_left(subjects, (start_ns, -end_ns))
    # Subjects with the very same times enclose the span too, unless they are that span.
    index = enclosing
    while index < len(subjects) and subjects[index][:2] == (start_ns, -end_ns):
        if subjects[index][2] != group_id:
            enclosing += 1
        index += 1
    return enclosing
