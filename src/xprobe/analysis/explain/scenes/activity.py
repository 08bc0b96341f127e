"""Works out what a thread, or a process's GPU, was doing at each instant.

That is done once for a lane, and serves all the instances on it however deep they nest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from xprobe.analysis.explain.causes import RANKS, WITHOUT_CPU, Cause
from xprobe.analysis.explain.frames import telling_frames, telling_names
from xprobe.analysis.explain.scenes.surroundings import Surroundings
from xprobe.analysis.explain.scenes.wakeups import Wakeup
from xprobe.analysis.explain.segments import Segment, Track, overlaps, paint
from xprobe.analysis.explain.subjects import Lane
from xprobe.analysis.profiles.stacks import Stack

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
        extent = surroundings.extent(process)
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


class Activity:
    """Holds the cause of each instant in a thread or a task, with its spans and samples."""

    def __init__(
        self,
        painted: list[Segment[Cause]],
        in_spans: list[Segment[tuple[str, Span | None]]],
        samples: list[Segment[Cause]],
    ) -> None:
        self.causes = Track(painted)
        self.by_part = _by_part(painted)
        # The waits for a CPU, by the part that each interrupts or ends.
        self.queued_after = _queued_after(painted)
        # The times that are in a span, each with its part and the innermost span.
        self.in_spans = Track(in_spans)
        # Each sample covers 1 ns.
        self.samples = _by_part(samples)

    def covered_ns(self, parts: Iterable[str], start_ns: int, end_ns: int) -> int:
        """Returns how much of a time is in some parts."""
        tracks = (self.by_part[part] for part in parts if part in self.by_part)
        return sum(track.covered_ns(start_ns, end_ns) for track in tracks)


class ThreadActivity(Activity):
    """Lays the waits of one thread over each other, and keeps their stacks and wake-ups."""

    def __init__(self, surroundings: Surroundings, lane: Lane, gpu: GpuActivity | None) -> None:
        self._surroundings, self._lookups = surroundings, surroundings.lookups
        self._lane, self._gpu = lane, gpu
        self._collections: dict[int, Track[Cause]] = {}
        self.sleeps = Track(surroundings.sleeps[lane])
        painted = self._paint()
        # A GPU wait is already named after its API call, so that call is left out.
        in_spans: list[Segment[tuple[str, Span | None]]] = [
            (start_ns, end_ns, (cause.part, span))
            for start_ns, end_ns, (cause, span) in overlaps(painted, _innermost(surroundings, lane))
            if span and (cause.part, self._lookups.groups[span[2]].kind) != ("gpu_wait", "gpu_api")
        ]
        super().__init__(painted, in_spans, self._sampled_causes(Track(painted)))

    @cached_property
    def waits(self) -> Track[Cause]:
        """Gives the whole spans of the waits and syscalls, which may lie inside each other."""
        return Track(self._surroundings.causes[self._lane])

    @cached_property
    def stacks(self) -> dict[str, Track[Stack]]:
        """Gives the samples of each sampler, as segments of 1 ns."""
        return {
            sampler: Track(
                [
                    (ts_ns, ts_ns + 1, stack)
                    for ts_ns, stack in self._surroundings.samples[sampler, self._lane]
                ]
            )
            for sampler in ("cpu", "wait", "wake")
        }

    def unsampled_like(self, at_ns: int) -> float:
        """Returns how many waits with no sample the one at an instant stands for."""
        for start_ns, end_ns, _ in self.waits.overlapping(at_ns, at_ns + 1):
            if found := self.stacks["wait"].nearest(at_ns, start_ns, end_ns + 1):
                weight_ns = self._surroundings.weights_ns.get((self._lane, found[0]), 0)
                return max(weight_ns / (end_ns - start_ns) - 1, 0)
        return 0

    def is_polling(self, at_ns: int) -> bool:
        return bool(self._polls.overlapping(at_ns, at_ns + 1))

    def last_poll(self, start_ns: int, end_ns: int) -> tuple[int, Wakeup] | None:
        """Returns when an event loop last woke in its poll within a time, and what woke it."""
        if found := self._idle.last_ending_in(start_ns, end_ns):
            return found[1], found[2]
        return None

    @cached_property
    def _polls(self) -> Track[Cause]:
        return Track([segment for segment in self.waits.segments if segment[2].is_loop_poll])

    @cached_property
    def _idle(self) -> Track[Wakeup]:
        """Gives the sleeps in an event loop's poll, each up to its wake-up."""
        return Track(
            [
                (start_ns, end_ns - self.covered_ns(WITHOUT_CPU, start_ns, end_ns), wakeup)
                for start_ns, end_ns, wakeup in self.sleeps.segments
                if self.is_polling(start_ns)
            ]
        )

    def _paint(self) -> list[Segment[Cause]]:
        """Gives each instant one cause. A wait for the GPU is named after the work that ran
        then.
        """
        extent = self._surroundings.extent(self._lane)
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
        return self._lookups.named_cause(work, "gpu_wait", "")

    def _layers(self) -> Iterator[_Layer]:
        """Yields the thread's waits with their ranks, each with what other events add to it."""
        causes = self._surroundings.causes[self._lane]
        calls = Track([segment for segment in causes if segment[2].part == "on_cpu"])
        lacks_gil = self._lookups.lacks_gil(self._lane)
        for start_ns, end_ns, cause in causes:
            if cause.part == "lock":
                cause = self._of_lock(cause, self.sleeps.starting_in(start_ns, end_ns), lacks_gil)
            elif cause.part == "gil":
                cause = self._of_gil(cause, start_ns, end_ns)
            elif cause.part == "unknown":
                call = calls.overlapping(start_ns, end_ns)
                cause = Cause("unknown", f"blocked in {call[0][2].what}" if call else cause.what)
            yield RANKS[cause.part], (start_ns, end_ns, cause)
        # What /proc showed has the last rank, as any recorded span is more exact.
        for start_ns, end_ns, cause in self._lookups.blocked[self._lane]:
            yield len(RANKS), (start_ns, end_ns, self._of_lock(cause, [], lacks_gil))

    def _of_lock(self, cause: Cause, sleeps: list[Segment[Wakeup]], lacks_gil: bool) -> Cause:
        """Adds to a wait for a lock the thread that ended its last sleep."""
        if cause.is_futex_wait and lacks_gil:
            return Cause("unknown", "a futex, which may be the GIL")
        if not cause.is_futex_wait or cause.timed_out:
            return cause
        if not sleeps or not (wakeup := sleeps[-1][2]).tid:
            return cause
        waker = self._lane._replace(pid=wakeup.pid or self._lane.pid, tid=wakeup.tid)
        return cause._replace(who=f"woken by {self._lookups.thread_label(waker)}")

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
        who = f"held by {self._lookups.thread_label(self._lane._replace(tid=holder))}"
        return cause._replace(who=who, tid=None)

    def _sampled_causes(self, causes: Track[Cause]) -> list[Segment[Cause]]:
        return [
            (ts_ns, ts_ns + 1, code)
            for ts_ns, stack in self._surroundings.samples["cpu", self._lane]
            for *_, cause in causes.overlapping(ts_ns, ts_ns + 1)
            if cause.part in _SAMPLED_PARTS and (code := _sampled_code(stack, cause.part))
        ]


def _by_part(segments: list[Segment[Cause]]) -> dict[str, Track[Cause]]:
    by_part: dict[str, list[Segment[Cause]]] = defaultdict(list)
    for segment in segments:
        by_part[segment[2].part].append(segment)
    return {part: Track(same) for part, same in by_part.items()}


def _queued_after(painted: list[Segment[Cause]]) -> dict[str, Track[Cause]]:
    queued: dict[str, list[Segment[Cause]]] = defaultdict(list)
    before = _RUNNING.part
    for segment in painted:
        if (part := segment[2].part) == "run_queue":
            queued[before].append(segment)
        elif part != "throttled":
            before = part
    return {part: Track(same) for part, same in queued.items()}


def _innermost(surroundings: Surroundings, lane: Lane) -> list[Segment[Span | None]]:
    """Returns segments that fill a lane's extent, each with the span that began last, or None."""
    layers = [(0, (span[0], span[1], span)) for span in surroundings.spans[lane]]
    return paint(*surroundings.extent(lane), layers, None)


def _sampled_code(stack: Stack, part: str) -> Cause | None:
    """Returns a cause that names the innermost frames of a sampled stack."""
    if not (names := telling_names(stack)):
        return None
    return Cause(
        part, f"sampled in {' ← '.join(names)}", selector=telling_frames(stack)[0].selector
    )
