"""Works out the time for which requests wait before their server takes them up."""

from typing import NamedTuple

from xprobe.analysis.explain.causes import WITHOUT_CPU, Cause
from xprobe.analysis.explain.scenes.activity import Activity, ThreadActivity
from xprobe.analysis.explain.scenes.task_activity import LOOP_BLOCKED, RUNNABLE
from xprobe.analysis.explain.segments import Segment
from xprobe.analysis.explain.subjects import Lane

_CAUSES = {
    "queued": Cause("queued", "queued behind other work"),
    "loop_blocked": LOOP_BLOCKED,
    "run_queue": RUNNABLE,
}


class Queue(NamedTuple):
    """Stands for the requests that have arrived, and that one thread is yet to take up."""

    lane: Lane
    # This is `loop_blocked` in an event loop, `run_queue` in Go, and otherwise `queued`.
    part: str


class QueueActivity(Activity):
    """Holds the cause of each instant in a queue.

    A thread that has been woken, and only lacks a CPU, is busy with no other work.
    """

    def __init__(self, queue: Queue, thread: ThreadActivity) -> None:
        waiting = _CAUSES[queue.part]
        painted: list[Segment[Cause]] = []
        for start_ns, end_ns, cause in thread.causes.segments:
            is_waking = cause.part in WITHOUT_CPU and thread.sleeps.at(start_ns)
            shown = cause if is_waking or cause.part == "throttled" else waiting
            if painted and painted[-1][2] == shown:
                start_ns = painted.pop()[0]
            painted.append((start_ns, end_ns, shown))
        super().__init__(painted, [], [])
