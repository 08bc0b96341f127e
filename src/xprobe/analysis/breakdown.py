"""Splits one instance's time into parts that add up to it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from xprobe.analysis.causes import RANKS, Cause
from xprobe.analysis.narrowing import selector_for
from xprobe.analysis.segments import Segment, Track, overlaps, paint
from xprobe.analysis.shapes import Shape
from xprobe.analysis.surroundings import Subject, Surroundings
from xprobe.capture.source import Source
from xprobe.text import shorten

GPU_IDLE = "gpu_idle"
# A loss is written when it is noticed, which is at most this much later.
_LOSS_LAG_NS = 10**9
_UNTOLD = Cause("unknown")
_Layer = tuple[int, Segment[Cause]]


@dataclass
class Breakdown:
    parts: Counter[str] = field(default_factory=Counter)
    # Several may cover the same time: a syscall, and the span that made it.
    details: Counter[Cause] = field(default_factory=Counter)


class Splitter:
    def __init__(self, sources: Sequence[Source], surroundings: Surroundings) -> None:
        self._sources, self._around = sources, surroundings

    def split(self, subject: Subject) -> Breakdown:
        breakdown = Breakdown()
        start_ns, end_ns = subject.start_ns, subject.end_ns
        if end_ns <= start_ns:
            breakdown.parts["unknown"] = end_ns - start_ns
            return breakdown
        work = _innermost(subject, self._around.work[subject.process].overlapping(start_ns, end_ns))
        painted = paint(start_ns, end_ns, self._layers(subject, work), self._background(subject))
        for cause, running, ns in overlaps(painted, work):
            breakdown.parts[cause.part] += ns
            if cause.part == "gpu_wait" and running:
                cause = _named(running, "gpu_wait", "")
            elif cause.part == "gpu_wait" and self._around.recorded[subject.source].gpu:
                cause = cause._replace(who="with the GPU idle")
            if cause.what:
                breakdown.details[cause] += ns
        for cause, child, ns in overlaps(painted, self._children(subject, subject.lane)):
            if child and (cause.part, child.kind) != ("gpu_wait", "gpu_api"):
                breakdown.details[_named(child, cause.part, "in ")] += ns
        breakdown.details += self._hot_code(subject, painted, breakdown.parts)
        if self._around.recorded[subject.source].gpu and subject.end_tid:
            for running, host, ns in overlaps(work, self._children(subject, subject.process)):
                if not running:
                    breakdown.parts[GPU_IDLE] += ns
                    doing = _named(host, GPU_IDLE, "in ") if host else Cause(GPU_IDLE, "in no span")
                    breakdown.details[doing] += ns
        return breakdown

    def _background(self, subject: Subject) -> Cause:
        """Time that nothing covers was on a CPU only if every absence from one was recorded."""
        losses = (each.ts_ns for each in self._sources[subject.source].losses)
        until_ns = subject.end_ns + _LOSS_LAG_NS
        if any(each is None or subject.start_ns <= each <= until_ns for each in losses):
            return Cause("unknown", "events were lost then")
        is_known = self._around.recorded[subject.source].scheduling and subject.end_tid
        return Cause("on_cpu") if is_known else _UNTOLD

    def _layers(self, subject: Subject, work: list[Segment[Shape | None]]) -> Iterator[_Layer]:
        if not subject.end_tid and self._around.recorded[subject.source].gpu:
            yield from ((0, (first, last, Cause("gpu_wait"))) for first, last, busy in work if busy)
            return
        is_on_cpu = self._background(subject).part == "on_cpu"
        causes = self._around.causes[subject.lane].overlapping(subject.start_ns, subject.end_ns)
        absences = Track([each for each in causes if each[2].part == "unknown"])
        calls = Track([each for each in causes if each[2].part == "on_cpu"])
        for start_ns, end_ns, cause in causes:
            if cause.part == "lock":
                cause = self._of_lock(subject, cause, absences.starting_in(start_ns, end_ns))
            elif cause.part == "gil":
                cause = self._of_gil(subject, cause, start_ns, end_ns)
            elif cause.part == "unknown":
                call = calls.overlapping(start_ns, end_ns)
                cause = Cause("unknown", f"blocked in {call[0][2].what}" if call else cause.what)
            rank = RANKS[cause.part]
            if cause.part == "on_cpu" and not is_on_cpu:
                cause = cause._replace(part="unknown")
            yield rank, (start_ns, end_ns, cause)
        if subject.end_tid != subject.tid:
            seen_ns = self._around.first_seen_ns.get(subject.lane, subject.start_ns)
            yield (
                RANKS["unknown"],
                (subject.start_ns, seen_ns, Cause("unknown", "before its thread was first seen")),
            )

    def _of_lock(self, subject: Subject, cause: Cause, absences: list[Segment[Cause]]) -> Cause:
        recorded = self._around.recorded[subject.source]
        if cause.what.startswith("futex") and recorded.is_python and not recorded.gil:
            return Cause("unknown", "a futex, which may be the GIL")
        if cause.who != "woken by":
            return cause
        waker = absences[-1][2].tid if absences else None
        return cause._replace(who=f"woken by {self._thread(subject, waker)}" if waker else "")

    def _of_gil(self, subject: Subject, cause: Cause, start_ns: int, end_ns: int) -> Cause:
        if not cause.tid:
            return Cause("gil", cause.what)
        theirs = self._around.causes[subject.source, subject.pid, cause.tid]
        for first, last, doing in theirs.overlapping(start_ns, end_ns):
            if (
                doing.part == "gc"
                and 2 * (min(last, end_ns) - max(first, start_ns)) > end_ns - start_ns
            ):
                cause = cause._replace(
                    what=f"{cause.what} during {doing.what}", selector="python:gc"
                )
        return cause._replace(who=f"held by {self._thread(subject, cause.tid)}", tid=None)

    def _thread(self, subject: Subject, tid: int | None) -> str:
        record = self._sources[subject.source].threads.get((subject.pid, tid))
        return f"thread {tid}" + (f" ({record.name})" if record and record.name else "")

    def _children(
        self, subject: Subject, lane: tuple[int, int, int]
    ) -> list[Segment[Shape | None]]:
        begun = self._around.spans[lane].starting_in(subject.start_ns, subject.end_ns)
        own = subject.start_ns, subject.end_ns, subject.shape
        inside = (each for each in begun if each[0] > subject.start_ns or each[1] <= subject.end_ns)
        return _innermost(subject, [each for each in inside if (*each[:2], each[2].id) != own])

    def _hot_code(
        self, subject: Subject, painted: list[Segment[Cause]], parts: Counter[str]
    ) -> Counter[Cause]:
        """An estimate. A sample stands for its period, or for its share of a shorter part."""
        samples = self._around.samples[subject.lane].starting_in(subject.start_ns, subject.end_ns)
        if not samples or not (period_ns := self._around.sample_period_ns(subject.source)):
            return Counter()
        timeline, seen = Track(painted), Counter[Cause]()
        for ts_ns, _, stack in samples:
            part = timeline.overlapping(ts_ns, ts_ns + 1)[0][2].part
            # Python frames say more than the interpreter's, and the program's than the kernel's.
            frames = [each for each in stack.frames if each.kind == "python"] or [
                each for each in stack.frames if each.name and each.kind != "kernel"
            ]
            if frames and part in ("on_cpu", "page_fault", "unknown"):
                names = " ← ".join(shorten(each.name or "?", 60) for each in frames[:3])
                seen[Cause(part, f"sampled in {names}", selector=frames[0].selector)] += 1
        in_part = Counter(each.part for each in seen.elements())
        weights = {part: min(period_ns, parts[part] // count) for part, count in in_part.items()}
        return Counter({cause: count * weights[cause.part] for cause, count in seen.items()})


def _innermost(subject: Subject, spans: list[Segment[Shape]]) -> list[Segment[Shape | None]]:
    return paint(subject.start_ns, subject.end_ns, [(0, each) for each in spans], None)


def _named(shape: Shape, part: str, prefix: str) -> Cause:
    return Cause(part, prefix + shorten(shape.name), selector=_selector(shape.kind, shape.name))


_selector = lru_cache(1 << 12)(selector_for)
