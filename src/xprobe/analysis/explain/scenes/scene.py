"""Reads what some threads and tasks did at some times, and works out the activity of each."""

from collections import defaultdict
from collections.abc import Iterable

from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.explain.scenes.activity import Activity, GpuActivity, ThreadActivity
from xprobe.analysis.explain.scenes.queues import Queue, QueueActivity
from xprobe.analysis.explain.scenes.surroundings import Surroundings
from xprobe.analysis.explain.scenes.task_activity import TaskActivity, thread_times
from xprobe.analysis.explain.scenes.tasks import Task, Tasks
from xprobe.analysis.explain.segments import Segment, Track, merged
from xprobe.analysis.explain.subjects import Lane

# An actor is whatever spends time: a thread, a task that shares threads with others, or the queue
# in which requests wait for a thread.
Actor = Lane | Task | Queue


class Scene:
    """Holds the activity of some actors. It is right only within the times that were given."""

    def __init__(
        self,
        lookups: Lookups,
        tasks: Tasks,
        times: Iterable[Segment[Actor]],
        all_threads: bool = False,
    ) -> None:
        """Reads the events. With `all_threads`, the other threads of those processes come too."""
        self.lookups, self.has_all_threads = lookups, all_threads
        on_threads: list[Segment[Lane]] = []
        in_tasks: list[Segment[Task]] = []
        self._task_times: dict[Task, list[tuple[int, int]]] = defaultdict(list)
        for start_ns, end_ns, actor in times:
            if isinstance(actor, Lane):
                on_threads.append((start_ns, end_ns, actor))
            elif isinstance(actor, Queue):
                on_threads.append((start_ns, end_ns, actor.lane))
            else:
                in_tasks.append((start_ns, end_ns, actor))
                self._task_times[actor].append((start_ns, end_ns))
        self._all_tasks = tasks
        self._runs = tasks.runs_in(in_tasks)
        for task, own in self._task_times.items():
            with_waits = Track(
                [(run.waits_from_ns or -(2**63), run.end_ns, run) for run in self._runs[task]]
            )
            for stretch in merged(own):
                runs = [run for *_, run in with_waits.overlapping(*stretch)]
                on_threads += thread_times(runs, *stretch)
        self._surroundings = Surroundings(lookups, on_threads, all_threads)
        self._threads: dict[Lane, ThreadActivity] = {}
        self._tasks: dict[Task, TaskActivity] = {}
        self._queues: dict[Queue, QueueActivity] = {}
        self._gpus: dict[Lane, GpuActivity] = {}

    def activity(self, actor: Actor) -> Activity:
        if isinstance(actor, Queue):
            if actor not in self._queues:
                self._queues[actor] = QueueActivity(actor, self.thread(actor.lane))
            return self._queues[actor]
        return self.thread(actor) if isinstance(actor, Lane) else self.task(actor)

    def thread(self, lane: Lane) -> ThreadActivity:
        if lane not in self._threads:
            self._threads[lane] = ThreadActivity(self._surroundings, lane, self.gpu(lane))
        return self._threads[lane]

    def task(self, task: Task) -> TaskActivity:
        if task not in self._tasks:
            starts, ends = zip(*self._task_times[task], strict=True)
            extent = min(starts), max(ends)
            gaps = self._all_tasks.gaps(task, *extent)
            self._tasks[task] = TaskActivity(self._runs[task], extent, gaps, self.thread)
        return self._tasks[task]

    def gpu(self, lane: Lane) -> GpuActivity | None:
        if not self.lookups.recorded[lane.source].gpu:
            return None
        if (process := lane.process) not in self._gpus:
            self._gpus[process] = GpuActivity(self._surroundings, process)
        return self._gpus[process]
