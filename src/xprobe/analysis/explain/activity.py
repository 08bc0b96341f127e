"""Works out what a thread, or a process's GPU, was doing at each instant.

That is done once for a lane, and serves all the instances on it however deep they nest.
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

# A span's start, its end and the id of its event group.
Span = Segment[int]
_Layer = tuple[int, Segment[Cause]]
# A thread is taken to be running wherever nothing else covers it, if the context has no gap.
_RUNNING = Cause("on_cpu")
_SAMPLED_PARTS = ("on_cpu", "page_fault", "unknown")


class GpuActivity:
    """Holds when the GPU ran one process's work, and what the host did while it was idle."""

    def __init__(self, surroundings: Surroundings, process: Lane) -> None:
        extent = surroundings.extents[process]
        work: list[Segment[int | None]] = paint(
            *extent, [(0, segment) for segment in surroundings.work[process]], None
        )
        # The group id of the work that began last, or None while no work runs.
        self.work = Track(work)
        # The times at which no work runs, each with the span of any thread that began last.
        self.idle: Track[tuple[str, Span | None]] = Track(
            [
                (start_ns, end_ns, (GPU_IDLE, span))
                for start_ns, end_ns, (running, span) in overlaps(
                    work, _innermost(surroundings, process)
                )
                if running is None
            ]
        )


class ThreadActivity:
    """Holds the cause of each instant on one thread, with the spans and samples around it."""

    def __init__(self, surroundings: Surroundings, lane: Lane, gpu: GpuActivity | None) -> None:
        self._surroundings, self._lane, self._gpu = surroundings, lane, gpu
        self._collections: dict[int, Track[Cause]] = {}
        painted = self._paint()
        self.causes = Track(painted)
        by_part: dict[str, list[Segment[Cause]]] = defaultdict(list)
        for segment in painted:
            by_part[segment[2].part].append(segment)
        self.by_part = {part: Track(same) for part, same in by_part.items()}
        # The times that are in a span, each with its part and the innermost span. A GPU wait is
        # already named after its API call, so that call is left out.
        self.in_spans: Track[tuple[str, Span | None]] = Track(
            [
                (start_ns, end_ns, (cause.part, span))
                for start_ns, end_ns, (cause, span) in overlaps(
                    painted, _innermost(surroundings, lane)
                )
                if span
                and (cause.part, surroundings.groups[span[2]].kind) != ("gpu_wait", "gpu_api")
            ]
        )
        self.samples = {part: Track(same) for part, same in self._samples_by_part().items()}

    def _paint(self) -> list[Segment[Cause]]:
        """Gives each instant one cause. A wait for the GPU is named after the work that ran
        then.
        """
        extent = self._surroundings.extents[self._lane]
        if not self._gpu:
            return paint(*extent, self._layers(), _RUNNING)
        # A subject that ends on the device has no thread, and only the GPU's activity is known.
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
        return self._surroundings.named_cause(work, "gpu_wait", "")

    def _layers(self) -> Iterator[_Layer]:
        """Yields the thread's waits with their ranks, each with what other events add to it."""
        causes = self._surroundings.causes[self._lane]
        absences = Track([segment for segment in causes if segment[2].part == "unknown"])
        calls = Track([segment for segment in causes if segment[2].part == "on_cpu"])
        lacks_gil = self._surroundings.lacks_gil(self._lane)
        for start_ns, end_ns, cause in causes:
            if cause.part == "lock":
                cause = self._of_lock(cause, absences.starting_in(start_ns, end_ns), lacks_gil)
            elif cause.part == "gil":
                cause = self._of_gil(cause, start_ns, end_ns)
            elif cause.part == "unknown":
                call = calls.overlapping(start_ns, end_ns)
                cause = Cause("unknown", f"blocked in {call[0][2].what}" if call else cause.what)
            yield RANKS[cause.part], (start_ns, end_ns, cause)
        # What /proc showed has the last rank, as any recorded span is more exact.
        for start_ns, end_ns, cause in self._surroundings.blocked[self._lane]:
            yield len(RANKS), (start_ns, end_ns, self._of_lock(cause, [], lacks_gil))

    def _of_lock(self, cause: Cause, absences: list[Segment[Cause]], lacks_gil: bool) -> Cause:
        """Adds to a wait for a lock the thread that ended it, as its last absence from a CPU
        shows.
        """
        if cause.what.startswith("futex") and lacks_gil:
            return Cause("unknown", "a futex, which may be the GIL")
        if cause.who != "woken by":
            return cause
        if not absences or not (waker := absences[-1][2].tid):
            return cause._replace(who="")
        return cause._replace(who=f"woken by {self._surroundings.thread_name(self._lane, waker)}")

    def _of_gil(self, cause: Cause, start_ns: int, end_ns: int) -> Cause:
        """Adds to a wait for the GIL its holder, and that thread's GC if it covers most of the
        wait.
        """
        if not (holder := cause.tid):
            return Cause("gil", cause.what)
        if holder not in self._collections:
            lane = self._lane._replace(tid=holder)
            self._collections[holder] = Track(self._surroundings.collections[lane])
        for first_ns, last_ns, collection in self._collections[holder].clipped(start_ns, end_ns):
            if 2 * (last_ns - first_ns) > end_ns - start_ns:
                what = f"{cause.what} during {collection.what}"
                cause = cause._replace(what=what, selector="python:gc")
        who = f"held by {self._surroundings.thread_name(self._lane, holder)}"
        return cause._replace(who=who, tid=None)

    def _samples_by_part(self) -> dict[str, list[Segment[Cause]]]:
        samples: dict[str, list[Segment[Cause]]] = defaultdict(list)
        for ts_ns, stack in self._surroundings.samples[self._lane]:
            for *_, cause in self.causes.overlapping(ts_ns, ts_ns + 1):
                if cause.part in _SAMPLED_PARTS and (code := _sampled_code(stack, cause.part)):
                    samples[cause.part].append((ts_ns, ts_ns + 1, code))
        return samples


def _innermost(surroundings: Surroundings, lane: Lane) -> list[Segment[Span | None]]:
    """Returns segments that fill a lane's extent, each with the span that began last, or None."""
    layers = [(0, (span[0], span[1], span)) for span in surroundings.spans[lane]]
    return paint(*surroundings.extents[lane], layers, None)


def _sampled_code(stack: Stack, part: str) -> Cause | None:
    """Returns a cause that names the innermost frames of a sampled stack."""
    # Python's frames say more than the interpreter's own, and the program's more than the kernel's.
    frames = [frame for frame in stack.frames if frame.kind == "python"]
    if not frames:
        frames = [frame for frame in stack.frames if frame.name and frame.kind != "kernel"]
    if not frames:
        return None
    names = " ← ".join(shorten(frame.name or "?", 60) for frame in frames[:3])
    return Cause(part, f"sampled in {names}", selector=frames[0].selector)
