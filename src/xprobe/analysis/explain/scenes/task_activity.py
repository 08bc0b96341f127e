"""Works out what a task was doing at each instant: running on a thread, waiting, or ready."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xprobe.analysis.explain.causes import WITHOUT_CPU, Cause
from xprobe.analysis.explain.frames import telling_names
from xprobe.analysis.explain.scenes.activity import Activity, Span, ThreadActivity
from xprobe.analysis.explain.scenes.tasks import NOT_FOLLOWED_THEN, Run
from xprobe.analysis.explain.scenes.wakeups import Wakeup
from xprobe.analysis.explain.segments import Segment, Track, paint
from xprobe.analysis.explain.subjects import Lane

NOT_FOLLOWED = Cause("unknown", NOT_FOLLOWED_THEN)
LOOP_BLOCKED = Cause("loop_blocked", "ready, while its thread did other work")
_AT_ONCE_NS = 1_000_000
RUNNABLE = Cause("run_queue", "waiting for a thread of the Go runtime")
# The part of a goroutine's wait, by a piece of the runtime's reason. The first match counts.
_GO_PARTS = {
    "sleep": "sleep",
    "IO wait": "io",
    "GC": "gc",
    "garbage collection": "gc",
    "stopping the world": "gc",
    "preempted": "run_queue",
    "created": "awaiting",
    "chan ": "lock",
    "select": "lock",
    "sync.": "lock",
    "semacquire": "lock",
}


class Wait(NamedTuple):
    """Describes a time for which a task was suspended, up to when it was ready."""

    run: Run
    wakeup: Wakeup


def thread_times(runs: Sequence[Run], start_ns: int, end_ns: int) -> Iterator[Segment[Lane]]:
    """Yields the times on threads that `TaskActivity` needs for a time in one task."""
    for run in runs:
        # A goroutine has no thread while it waits, but the one that runs it may have polled for it.
        has_thread = not run.is_goroutine or _is_long_poll(run)
        first_ns = run.waits_from_ns or start_ns if has_thread else run.start_ns
        yield max(first_ns, start_ns), min(run.end_ns, end_ns), run.lane


class TaskActivity(Activity):
    """Holds the cause of each instant in one task. While it runs, that is its thread's."""

    def __init__(
        self,
        runs: Sequence[Run],
        extent: tuple[int, int],
        gaps: Sequence[Segment[str]],
        thread_of: Callable[[Lane], ThreadActivity],
    ) -> None:
        """Takes the task's runs, and the times at which some may be missing, with the reasons."""
        first_ns, last_ns = extent
        causes: list[Segment[Cause]] = []
        in_spans: list[Segment[tuple[str, Span | None]]] = []
        samples: list[Segment[Cause]] = []
        waits: list[Segment[Wait]] = []
        for run in runs:
            start_ns, end_ns = max(run.start_ns, first_ns), min(run.end_ns, last_ns)
            if start_ns < end_ns:
                thread = thread_of(run.lane)
                causes += thread.causes.clipped(start_ns, end_ns)
                in_spans += thread.in_spans.clipped(start_ns, end_ns)
                for track in thread.samples.values():
                    samples += track.starting_in(start_ns, end_ns)
            waited = max(run.waits_from_ns or first_ns, first_ns), min(run.start_ns, last_ns)
            if waited[0] >= waited[1]:
                continue
            if run.is_goroutine:
                causes += _of_goroutine(run, *waited, waits, thread_of)
            else:
                causes += _of_coroutine(run, *waited, waits, thread_of(run.lane))
        layers = [(1, segment) for segment in causes]
        # A run that is missing would look like a wait.
        layers += [(0, (start, end, Cause("unknown", reason))) for start, end, reason in gaps]
        painted = paint(*extent, layers, NOT_FOLLOWED)
        super().__init__(painted, in_spans, sorted(samples, key=lambda sample: sample[0]))
        self.runs = Track([(run.start_ns, run.end_ns, run) for run in runs])
        # Each of these lasts until its run starts, so it includes the time after the wake-up.
        self.waits = Track(waits)


def _of_goroutine(
    run: Run,
    start_ns: int,
    end_ns: int,
    waits: list[Segment[Wait]],
    thread_of: Callable[[Lane], ThreadActivity],
) -> Iterator[Segment[Cause]]:
    """Yields the causes of a goroutine's time before a run, and adds that time to `waits`."""
    reason = run.reason or ""
    if run.waits_from_ns is None and not reason:
        return
    ready_ns, wakeup = run.ready_ns or end_ns, run.wakeup
    if _is_long_poll(run):
        poller = thread_of(run.lane)
        found = _ended_by_write(run, ready_ns, poller) or _found_by_poller(run, ready_ns, poller)
        ready_ns, wakeup = found
    elif wakeup.by == "network":
        # That is the runtime's word for any descriptor, wherever its peer is.
        ready_ns, wakeup = run.write or (ready_ns, Wakeup())
    waits.append((start_ns, end_ns, Wait(run, wakeup)))
    part = next((part for piece, part in _GO_PARTS.items() if piece in reason), "unknown")
    if part == "run_queue" and run.wakeup.by == "task":
        # The collector stopped it, to scan its stack.
        part = "gc"
    ready_ns = min(max(ready_ns, start_ns), end_ns)
    yield start_ns, ready_ns, _waiting(part, reason or "parked", run)
    yield ready_ns, end_ns, RUNNABLE


def _of_coroutine(
    run: Run, start_ns: int, end_ns: int, waits: list[Segment[Wait]], loop: ThreadActivity
) -> Iterator[Segment[Cause]]:
    """Yields the causes of a Python task's time before a run, and adds that time to `waits`."""
    ready_ns, wakeup = run.ready_ns, run.wakeup
    if run.waits_from_ns is None and ready_ns is None and not run.stack:
        return
    if ready_ns is None:
        written = _ended_by_write(run, run.queued_ns or run.start_ns, loop)
        ready_ns, wakeup = written or _found_by_loop(run, start_ns, loop)
    waits.append((start_ns, end_ns, Wait(run, wakeup)))
    ready_ns = min(max(ready_ns, start_ns), end_ns)
    awaiting = _waiting("awaiting", "awaiting", run)
    yield start_ns, ready_ns, awaiting
    # A loop that is in its poll, or waits for a CPU to leave it, is blocked by no other task.
    is_polling = False
    for first_ns, last_ns, cause in loop.causes.overlapping(ready_ns - 1, end_ns):
        lacks_cpu = cause.part in WITHOUT_CPU
        is_polling = loop.is_polling(first_ns) if lacks_cpu else cause.is_loop_poll
        if is_polling:
            shown = cause if lacks_cpu else awaiting
        else:
            shown = cause if cause.part == "throttled" else LOOP_BLOCKED
        yield max(first_ns, ready_ns), min(last_ns, end_ns), shown


def _is_long_poll(run: Run) -> bool:
    """Says whether Go's poller ended the wait before a run, and that wait was not brief."""
    return run.wakeup.by == "network" and run.start_ns - (run.waits_from_ns or 0) >= _AT_ONCE_NS


def _ended_by_write(run: Run, found_ns: int, poller: ThreadActivity) -> tuple[int, Wakeup] | None:
    """Returns when a recorded writer's data reached a task, and that writer, if there was one.

    A poll that sleeps on after a write shows that the kernel held the data back, as TCP may. The
    writer is not to blame for that, unless it was still in its call.
    """
    if not (write := run.write):
        return None
    polled = poller.last_poll(write.ts_ns + _AT_ONCE_NS, found_ns)
    if not polled:
        return write
    return (polled[0], write.by) if polled[1].tid and polled[1].tid == write.by.tid else None


def _found_by_poller(run: Run, found_ns: int, poller: ThreadActivity) -> tuple[int, Wakeup]:
    """Returns when input from outside the recording reached a goroutine, and from where.

    That is known if the thread that ran it had slept in a poll, which found nothing else. A
    recorded thread may wake the poller for other reasons, so that shows nothing.
    """
    polled = poller.last_poll(max(run.waits_from_ns or 0, run.free_from_ns or 0), found_ns)
    if polled and not run.shares_poll:
        woken_ns, wakeup = polled
        queued_ns = poller.covered_ns(WITHOUT_CPU, woken_ns, found_ns)
        is_outside = wakeup.by == "network" or (wakeup.by == "thread" and not wakeup.tid)
        if is_outside and found_ns - woken_ns - queued_ns < _AT_ONCE_NS:
            return polled
    return found_ns, Wakeup()


def _found_by_loop(run: Run, start_ns: int, loop: ThreadActivity) -> tuple[int, Wakeup]:
    """Returns when a task became ready whose loop had to find that out, and what woke it.

    A loop that sleeps in its poll finds data as it arrives. One that is kept by a long run finds it
    only afterwards, so all of that run counts as holding the task up.
    """
    queued_ns = run.start_ns if run.queued_ns is None else run.queued_ns
    polled = loop.last_poll(start_ns, queued_ns)
    if polled and polled[1].by == "timer" and run.waits_from_ns is not None:
        # A run would name its own timer, so that was another task's, and the data came later.
        polled = polled[0], Wakeup()
    if run.waiting_ns is not None:
        if polled and polled[0] >= run.waiting_ns:
            return polled
        return min(run.waiting_ns, queued_ns), Wakeup()
    # The poll is the one that found it, unless another task has run in between.
    if polled and (queued_ns - polled[0] < _AT_ONCE_NS or (run.free_from_ns or 0) <= polled[0]):
        return polled
    return queued_ns, Wakeup()


def _waiting(part: str, reason: str, run: Run) -> Cause:
    return Cause(part, _with_place(reason, run), call=reason, is_of_task=True)


def _with_place(what: str, run: Run) -> str:
    names = telling_names(run.stack) if run.stack else ()
    return f"{what} in {' ← '.join(names)}" if names else what
