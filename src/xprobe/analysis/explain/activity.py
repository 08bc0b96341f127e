"""What a thread, or a process's GPU, was doing at each moment.

It is worked out once for a lane, and serves all the instances on it however deep they nest.
"""

from collections import defaultdict
from collections.abc import Iterator

from xprobe.analysis.explain.causes import RANKS, Cause
from xprobe.analysis.explain.segments import Segment, Track, overlaps, paint
from xprobe.analysis.explain.subjects import Lane
from xprobe.analysis.explain.surroundings import Surroundings
from xprobe.analysis.profiles.stacks import Stack
from xprobe.text import shorten

GPU_IDLE = "gpu_idle"

# A span's start, its end and the number of its shape.
Span = Segment[int]
_Layer = tuple[int, Segment[Cause]]
# What nothing else covers. It holds only where the context has no gap.
_RUNNING = Cause("on_cpu")
_SAMPLED_PARTS = ("on_cpu", "page_fault", "unknown")


class GpuActivity:
    """Of one process."""

    def __init__(self, around: Surroundings, process: Lane) -> None:
        extent = around.extents[process]
        work: list[Segment[int | None]] = paint(
            *extent, [(0, each) for each in around.work[process]], None
        )
        # The shape of the work that began last, or None while none runs.
        self.work = Track(work)
        # While none runs: the span of any thread that began last.
        self.idle: Track[tuple[str, Span | None]] = Track(
            [
                (start_ns, end_ns, (GPU_IDLE, span))
                for start_ns, end_ns, (running, span) in overlaps(work, _innermost(around, process))
                if running is None
            ]
        )


class ThreadActivity:
    def __init__(self, around: Surroundings, lane: Lane, gpu: GpuActivity | None) -> None:
        self._around, self._lane, self._gpu = around, lane, gpu
        self._collections: dict[int, Track[Cause]] = {}
        painted = self._paint()
        self.causes = Track(painted)
        by_part: dict[str, list[Segment[Cause]]] = defaultdict(list)
        for each in painted:
            by_part[each[2].part].append(each)
        self.by_part = {part: Track(same) for part, same in by_part.items()}
        # The part, and the innermost span, of the times that are in a span.
        self.in_spans: Track[tuple[str, Span | None]] = Track(
            [
                (start_ns, end_ns, (cause.part, span))
                for start_ns, end_ns, (cause, span) in overlaps(painted, _innermost(around, lane))
                if span and (cause.part, around.shapes[span[2]].kind) != ("gpu_wait", "gpu_api")
            ]
        )
        self.samples = {part: Track(same) for part, same in self._samples_by_part().items()}

    def _paint(self) -> list[Segment[Cause]]:
        extent = self._around.extents[self._lane]
        if not self._gpu:
            return paint(*extent, self._layers(), _RUNNING)
        if not self._lane.tid:
            return [
                (start_ns, end_ns, _RUNNING if work is None else self._waiting_for(work))
                for start_ns, end_ns, work in self._gpu.work.clipped(*extent)
            ]
        painted: list[Segment[Cause]] = []
        for start_ns, end_ns, cause in paint(*extent, self._layers(), _RUNNING):
            if cause.part != "gpu_wait":
                painted.append((start_ns, end_ns, cause))
                continue
            needless = cause._replace(who="with the GPU idle")
            painted += [
                (first_ns, last_ns, needless if work is None else self._waiting_for(work))
                for first_ns, last_ns, work in self._gpu.work.clipped(start_ns, end_ns)
            ]
        return painted

    def _waiting_for(self, work: int) -> Cause:
        return self._around.named_cause(work, "gpu_wait", "")

    def _layers(self) -> Iterator[_Layer]:
        causes = self._around.causes[self._lane]
        absences = Track([each for each in causes if each[2].part == "unknown"])
        calls = Track([each for each in causes if each[2].part == "on_cpu"])
        lacks_gil = self._around.lacks_gil(self._lane)
        for start_ns, end_ns, cause in causes:
            if cause.part == "lock":
                cause = self._of_lock(cause, absences.starting_in(start_ns, end_ns), lacks_gil)
            elif cause.part == "gil":
                cause = self._of_gil(cause, start_ns, end_ns)
            elif cause.part == "unknown":
                call = calls.overlapping(start_ns, end_ns)
                cause = Cause("unknown", f"blocked in {call[0][2].what}" if call else cause.what)
            yield RANKS[cause.part], (start_ns, end_ns, cause)
        # Any span knows more than these do.
        for start_ns, end_ns, cause in self._around.blocked[self._lane]:
            yield len(RANKS), (start_ns, end_ns, self._of_lock(cause, [], lacks_gil))

    def _of_lock(self, cause: Cause, absences: list[Segment[Cause]], lacks_gil: bool) -> Cause:
        if cause.what.startswith("futex") and lacks_gil:
            return Cause("unknown", "a futex, which may be the GIL")
        if cause.who != "woken by":
            return cause
        if not absences or not (waker := absences[-1][2].tid):
            return cause._replace(who="")
        return cause._replace(who=f"woken by {self._around.thread_name(self._lane, waker)}")

    def _of_gil(self, cause: Cause, start_ns: int, end_ns: int) -> Cause:
        if not (holder := cause.tid):
            return Cause("gil", cause.what)
        if holder not in self._collections:
            lane = self._lane._replace(tid=holder)
            self._collections[holder] = Track(self._around.collections[lane])
        for first_ns, last_ns, collection in self._collections[holder].clipped(start_ns, end_ns):
            if 2 * (last_ns - first_ns) > end_ns - start_ns:
                what = f"{cause.what} during {collection.what}"
                cause = cause._replace(what=what, selector="python:gc")
        who = f"held by {self._around.thread_name(self._lane, holder)}"
        return cause._replace(who=who, tid=None)

    def _samples_by_part(self) -> dict[str, list[Segment[Cause]]]:
        samples: dict[str, list[Segment[Cause]]] = defaultdict(list)
        for ts_ns, stack in self._around.samples[self._lane]:
            for *_, cause in self.causes.overlapping(ts_ns, ts_ns + 1):
                if cause.part in _SAMPLED_PARTS and (code := _sampled_code(stack, cause.part)):
                    samples[cause.part].append((ts_ns, ts_ns + 1, code))
        return samples


def _innermost(around: Surroundings, lane: Lane) -> list[Segment[Span | None]]:
    layers = [(0, (span[0], span[1], span)) for span in around.spans[lane]]
    return paint(*around.extents[lane], layers, None)


def _sampled_code(stack: Stack, part: str) -> Cause | None:
    # Python frames say more than the interpreter's, and the program's than the kernel's.
    frames = [each for each in stack.frames if each.kind == "python"] or [
        each for each in stack.frames if each.name and each.kind != "kernel"
    ]
    if not frames:
        return None
    names = " ← ".join(shorten(each.name or "?", 60) for each in frames[:3])
    return Cause(part, f"sampled in {names}", selector=frames[0].selector)
