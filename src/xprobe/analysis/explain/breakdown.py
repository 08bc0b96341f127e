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

# A span's start, its negated end and its shape. One that encloses another sorts before it.
_Nesting = tuple[int, int, int]


@dataclass
class Breakdown:
    parts: Counter[str] = field(default_factory=Counter)
    # By the reason for a gap in the context: the time that it left unknown.
    gaps: Counter[str] = field(default_factory=Counter)


class Splitter:
    def __init__(self, surroundings: Surroundings, gaps: ContextGaps) -> None:
        self._around, self._gaps = surroundings, gaps
        self._threads: dict[Lane, ThreadActivity] = {}
        self._gpus: dict[Lane, GpuActivity] = {}

    def split(self, subject: Subject) -> Breakdown:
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
        """Adds them up over the subjects. Several may cover one time: a syscall, and its caller.

        Time that many of the subjects share, as in a recursion, is gone through only once.
        """
        on_threads: dict[tuple[ThreadActivity, str | None], list[Segment[_Nesting]]]
        on_threads = defaultdict(list)
        on_gpus: dict[GpuActivity, list[Segment[_Nesting]]] = defaultdict(list)
        periods_ns: dict[ThreadActivity, int | None] = {}
        for each in (each for each in subjects if each.latency_ns > 0):
            thread, nesting = self._thread(each), (each.start_ns, -each.end_ns, each.shape)
            if thread.samples and thread not in periods_ns:
                periods_ns[thread] = self._around.sample_period_ns(each.source)
            for start_ns, end_ns, gap in self._gaps.of(each):
                on_threads[thread, gap].append((start_ns, end_ns, nesting))
            if each.end_tid and (gpu := self._gpu(each)):
                on_gpus[gpu].append((each.start_ns, each.end_ns, nesting))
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
        for (part, shape), ns in inside.items():
            yield self._around.named_cause(shape, part, "in "), ns
        yield Cause(GPU_IDLE), idle_outside_ns

    def _thread(self, subject: Subject) -> ThreadActivity:
        if (lane := subject.lane) not in self._threads:
            self._threads[lane] = ThreadActivity(self._around, lane, self._gpu(subject))
        return self._threads[lane]

    def _gpu(self, subject: Subject) -> GpuActivity | None:
        if not self._around.recorded[subject.source].gpu:
            return None
        if (process := subject.process) not in self._gpus:
            self._gpus[process] = GpuActivity(self._around, process)
        return self._gpus[process]


def _known_part(part: str, gap: str | None) -> str:
    return "unknown" if part == "on_cpu" and gap is not None else part


def _causes(thread: ThreadActivity, times: list[Segment[_Nesting]]) -> Iterable[tuple[Cause, int]]:
    causes: dict[Cause, int] = defaultdict(int)
    for start_ns, end_ns, covering in stacked(times):
        for first_ns, last_ns, cause in thread.causes.clipped(start_ns, end_ns):
            causes[cause] += len(covering) * (last_ns - first_ns)
    return causes.items()


def _sampled(
    thread: ThreadActivity, times: list[Segment[_Nesting]], period_ns: int
) -> Iterable[tuple[Cause, int]]:
    """An estimate. A sample stands for its period, or for its share of a shorter part."""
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
    """Counts those in which the span began. None of them is inside itself."""
    start_ns, end_ns, shape = span
    at = enclosing = bisect_left(subjects, (start_ns, -end_ns))
    while at < len(subjects) and subjects[at][:2] == (start_ns, -end_ns):
        enclosing += subjects[at][2] != shape
        at += 1
    return enclosing
