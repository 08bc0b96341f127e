"""Decides whose time each instance is: its thread's, or that of a task that shares threads.

A request first waits in a queue, until the server takes it up.
"""

from collections.abc import Iterator, Sequence

from xprobe.analysis.explain.context_gaps import ContextGaps
from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.explain.scenes.queues import Queue
from xprobe.analysis.explain.scenes.scene import Actor
from xprobe.analysis.explain.scenes.tasks import Task, Tasks
from xprobe.analysis.explain.segments import Segment
from xprobe.analysis.explain.subjects import Subject
from xprobe.analysis.relations import table_of_rows
from xprobe.capture.database import fetch_rows

GOROUTINE_NOT_FOLLOWED = "its goroutine was not followed"


class Actors:
    """Gives each subject the task that ended it, or else its thread."""

    def __init__(
        self,
        lookups: Lookups,
        tasks: Tasks,
        gaps: ContextGaps,
        subjects: Sequence[Subject],
        threads_alone: bool = False,
    ) -> None:
        """With `threads_alone`, each subject is its thread's time, whatever tasks that ran."""
        self._subjects = subjects
        self._tasks: dict[Subject, Task] = {}
        self._queues: dict[Subject, Segment[Actor]] = {}
        # Nothing is known of these subjects, for the reason given.
        self.unknown: dict[Subject, str] = {}
        # These may have shared their thread with other tasks, which were not followed.
        self.sharing: set[Subject] = set()
        if threads_alone:
            return
        taken_ns = _when_taken_up(lookups, subjects)
        ends = tasks.running([(subject.lane, subject.end_ns) for subject in subjects])
        for subject, running in zip(subjects, ends, strict=True):
            if subject in taken_ns:
                self._add_queue(subject, taken_ns[subject], lookups, in_task=bool(running))
            if not running:
                if subject.end_tid and lookups.runs_goroutines(subject.lane):
                    self.unknown[subject] = GOROUTINE_NOT_FOLLOWED
                elif subject.is_async and subject not in taken_ns:
                    self.sharing.add(subject)
            elif running.since_ns > taken_ns.get(subject, subject.start_ns):
                # A run that was lost would look like a wait.
                if reason := gaps.why_wholly_unknown(subject):
                    self.unknown[subject] = reason
                self._tasks[subject] = running.task

    def of(self, subject: Subject) -> list[Segment[Actor]]:
        """Returns segments that fill a subject's time, each with its actor."""
        actor: Actor = self._tasks.get(subject) or subject.lane
        if not (queue := self._queues.get(subject)):
            return [(subject.start_ns, subject.end_ns, actor)]
        pieces = [queue, (queue[1], subject.end_ns, actor)]
        return [piece for piece in pieces if piece[0] < piece[1]]

    def is_on_one_thread(self, subject: Subject) -> bool:
        """Says whether a subject's parts are those of a thread."""
        return subject not in self._tasks and subject not in self.unknown

    def times(self) -> Iterator[Segment[Actor]]:
        """Yields the time of each subject, with its actors."""
        for subject in self._subjects:
            if subject.latency_ns > 0 and subject not in self.unknown:
                yield from self.of(subject)

    def _add_queue(self, subject: Subject, taken_ns: int, lookups: Lookups, in_task: bool) -> None:
        lane = subject.lane._replace(pid=subject.pid, tid=subject.tid)
        part = "loop_blocked" if in_task else "queued"
        if lookups.runs_goroutines(lane):
            part = "run_queue"
        self._queues[subject] = subject.start_ns, taken_ns, Queue(lane, part)


def _when_taken_up(lookups: Lookups, subjects: Sequence[Subject]) -> dict[Subject, int]:
    """Returns when the server took up each of the subjects that is a whole request."""
    requests = [
        subject
        for subject in subjects
        if lookups.is_request(subject) and subject.start_line is not None
    ]
    if not requests:
        return {}
    database = lookups.capture.database
    lines = table_of_rows(
        database, "request_lines", {"line": "BIGINT"}, [(one.start_line,) for one in requests]
    )
    query = (
        "SELECT line, try_cast(attrs ->> 'waited_ns' AS BIGINT) "
        f"FROM event_rows WHERE line IN (SELECT line FROM {lines})"
    )
    waited_ns = dict(fetch_rows(database, query))
    return {
        one: one.start_ns + min(max(waited_ns.get(one.start_line) or 0, 0), one.latency_ns)
        for one in requests
    }
