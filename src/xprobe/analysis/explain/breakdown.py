"""Splits instances' time into parts that add up to it, and says what each part was spent on."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from xprobe.analysis.explain.activity import GPU_IDLE, GpuActivity, Span, ThreadActivity
from xprobe.analysis.explain.causes import Cause
from xprobe.analysis.explain.context_gaps import NOT_RECORDED, ContextGaps
from xprobe.analysis.explain.segments import Segment, Track, stacked
from xprobe.analysis.explain.subjects import Lane, Subject
from xprobe.analysis.explain.surroundings import Surroundings

# A span's start, its negated end and the id of its group. It sorts before those that it encloses.
_Nesting = tuple[int, int, int]


@dataclass
class Breakdown:
    """Holds the time of one instance in each part."""

    parts: Counter[str] = field(default_factory=Counter)
    # Maps the reason for each gap in the context to the time that it left unknown.
    gaps: Counter[str] = field(default_factory=Counter)


class Splitter:
    """Splits subjects into parts. The activity of each lane is worked out once, and kept."""

    def __init__(self, surroundings: Surroundings, gaps: ContextGaps) -> None:
        self._surroundings, self._gaps = surroundings, gaps
        self._threads: dict[Lane, ThreadActivity] = {}
        self._gpus: dict[Lane, GpuActivity] = {}

    def split(self, subject: Subject) -> Breakdown:
        """Returns a subject's parts, which add up to its latency."""
        breakdown = Breakdown()
        if subject.latency_ns <= 0:
            breakdown.parts["unknown"] = subject.latency_ns
            return breakdown
        for start_ns, end_ns, gap in self._gaps.of(subject):
            for part, track in self._thread(subject).by_part.items():
                ns = track.covered_ns(start_ns, end_ns)
                breakdown.parts[_known_part(part, gap)] += ns
                if ns and part == "on_cpu" and gap is not None and gap != NOT_RECORDED:
                    breakdown.gaps[gap] += ns
        if subject.end_tid and (gpu := self._gpu(subject)):
            breakdown.parts[GPU_IDLE] = gpu.idle.covered_ns(subject.start_ns, subject.end_ns)
        return breakdown

    def details(self, subjects: Iterable[Subject]) -> Counter[Cause]:
        """Returns the time of each cause, added up over the subjects.

        Several causes may cover one time, as a syscall and its caller do. Time that many of the
        subjects share, as in a recursion, is gone through only once.
        """
        on_threads: dict[tuple[ThreadActivity, str | None], list[Segment[_Nesting]]]
        on_threads = defaultdict(list)
        on_gpus: dict[GpuActivity, list[Segment[_Nesting]]] = defaultdict(list)
        periods_ns: dict[ThreadActivity, int | None] = {}
        for subject in subjects:
            if subject.latency_ns <= 0:
                continue
            thread = self._thread(subject)
            nesting = subject.start_ns, -subject.end_ns, subject.start_group
            if thread.samples and thread not in periods_ns:
                periods_ns[thread] = self._surroundings.sample_period_ns(subject.source)
            for start_ns, end_ns, gap in self._gaps.of(subject):
                on_threads[thread, gap].append((start_ns, end_ns, nesting))
            if subject.end_tid and (gpu := self._gpu(subject)):
                on_gpus[gpu].append((subject.start_ns, subject.end_ns, nesting))
        details: dict[Cause, int] = defaultdict(int)
        for (thread, gap), times in on_threads.items():
            found = [*_causes(thread, times), *self._spans(thread.in_spans, times)]
            if period_ns := periods_ns.get(thread):
                found += _sampled(thread, times, period_ns)
            for cause, ns in found:
                if cause.part == "on_cpu" and gap is not None:
                    cause = cause._replace(part="unknown", what=cause.what or gap)
                if cause.what:
                    details[cause] += ns
        for gpu, times in on_gpus.items():
            for cause, ns in self._spans(gpu.idle, times):
                details[cause._replace(what=cause.what or "in no span")] += ns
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
            yield self._surroundings.named_cause(group_id, part, "in "), ns
        yield Cause(GPU_IDLE), idle_outside_ns

    def _thread(self, subject: Subject) -> ThreadActivity:
        if (lane := subject.lane) not in self._threads:
            self._threads[lane] = ThreadActivity(self._surroundings, lane, self._gpu(subject))
        return self._threads[lane]

    def _gpu(self, subject: Subject) -> GpuActivity | None:
        if not self._surroundings.recorded[subject.source].gpu:
            return None
        if (process := subject.process) not in self._gpus:
            self._gpus[process] = GpuActivity(self._surroundings, process)
        return self._gpus[process]


def _known_part(part: str, gap: str | None) -> str:
    """Returns the part to report. In a gap, time that seems to be on a CPU is unknown."""
    return "unknown" if part == "on_cpu" and gap is not None else part


def _causes(thread: ThreadActivity, times: list[Segment[_Nesting]]) -> Iterable[tuple[Cause, int]]:
    """Adds up a thread's causes over some times, once for each time that covers them."""
    causes: dict[Cause, int] = defaultdict(int)
    for start_ns, end_ns, covering in stacked(times):
        for first_ns, last_ns, cause in thread.causes.clipped(start_ns, end_ns):
            causes[cause] += len(covering) * (last_ns - first_ns)
    return causes.items()


def _sampled(
    thread: ThreadActivity, times: list[Segment[_Nesting]], period_ns: int
) -> Iterable[tuple[Cause, int]]:
    """Estimates the time in each sampled function.

    A sample stands for its period, or for its share of the part if that is shorter.
    """
    sampled: dict[Cause, int] = defaultdict(int)
    for part, samples in thread.samples.items():
        weighted = []
        for start_ns, end_ns, _ in times:
            # Each sample covers 1 ns.
            if count := samples.covered_ns(start_ns, end_ns):
                share_ns = thread.by_part[part].covered_ns(start_ns, end_ns) // count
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
