"""Says what each thread and task on an instance's chain was doing, throughout that instance."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xprobe.analysis.explain.causes import WITHOUT_CPU, Cause
from xprobe.analysis.explain.context_gaps import NOT_RECORDED
from xprobe.analysis.explain.explain import Workings
from xprobe.analysis.explain.frames import telling_names
from xprobe.analysis.explain.results import Link
from xprobe.analysis.explain.scenes.activity import Activity, ThreadActivity
from xprobe.analysis.explain.scenes.queues import Queue
from xprobe.analysis.explain.scenes.scene import Actor, Scene
from xprobe.analysis.explain.scenes.task_activity import NOT_FOLLOWED, TaskActivity
from xprobe.analysis.explain.scenes.tasks import Task
from xprobe.analysis.explain.scenes.wakeups import Wakeup
from xprobe.analysis.explain.segments import Segment
from xprobe.analysis.explain.subjects import Lane, Subject

# A task's name starts with its number, as in "task 12 (handler)" and "goroutine 7".
_TASK_NUMBER = re.compile(r"\w+ (\d+)")
_MOST_WAKEUPS = 6
_MOST_SAMPLES = 100
_MIXED = "mostly, among brief states"
# These parts are no sleep, and so have no stack of a wait.
_NO_STACK = ("on_cpu", "gc", *WITHOUT_CPU)


class Member(NamedTuple):
    """Names a thread, a task or a queue that took part in an instance."""

    actor: Actor
    # For a task, this is a thread that ran it. For a queue, it is the one that takes from it.
    thread: Lane
    task_name: str | None = None


class State(NamedTuple):
    part: str
    text: str


def members_of(workings: Workings, subject: Subject, chain: Sequence[Link]) -> list[Member]:
    """Lists the threads and tasks of a chain in its order, and then the event loops under them."""
    lookups = workings.scene.lookups
    members: dict[Actor, Member] = {}
    own = [actor for *_, actor in workings.actors.of(subject)]
    for actor in own:
        if isinstance(actor, Queue):
            members[actor] = Member(actor, actor.lane)
        elif isinstance(actor, Task):
            members[actor] = Member(actor, subject.lane)
    for link in chain:
        if not link.tid:
            continue
        thread = Lane(_source_of(workings, subject, link), link.pid, link.tid, subject.clock)
        number = _TASK_NUMBER.match(link.task or "")
        # An instance that began and ended within one run of a task is its thread's.
        if number and (link is not chain[0] or thread not in own):
            task = Task(thread.source, link.pid, int(number[1]))
            members[task] = Member(task, thread, link.task)
        else:
            members.setdefault(thread, Member(thread, thread))
    for member in list(members.values()):
        if not lookups.runs_goroutines(member.thread):
            members.setdefault(member.thread, Member(member.thread, member.thread))
    return list(members.values())


def _source_of(workings: Workings, subject: Subject, link: Link) -> int:
    """Finds a link's source. A chain leaves that of its subject only for another rank."""
    sources = workings.scene.lookups.capture.sources
    own = sources[subject.source]
    if link.rank is None or (link.pid in own.processes and own.rank_of(link.pid) == link.rank):
        return subject.source
    others = (
        index
        for index, source in enumerate(sources)
        if link.pid in source.processes and source.rank_of(link.pid) == link.rank
    )
    return next(others, subject.source)


class StateReader:
    """Reads the activity of some members, each during its subject."""

    def __init__(self, workings: Workings, wanted: Sequence[tuple[Subject, Member]]) -> None:
        self._gaps, self._actors = workings.gaps, workings.actors
        # `explain` has already read each subject's own actors.
        self._own_scene = workings.scene
        times = [
            (*self._time(subject, member), member.actor)
            for subject, member in wanted
            if not self._is_read(subject, member)
        ]
        self._scene = Scene(workings.scene.lookups, workings.tasks, times)

    def states(self, subject: Subject, member: Member, least_ns: int) -> list[Segment[State]]:
        """Returns a member's states. It leaves out the time for which no context was asked for."""
        if reason := self._actors.unknown.get(subject):
            return [(subject.start_ns, subject.end_ns, State("unknown", reason))]
        activity = self._activity(subject, member)
        start_ns, end_ns = self._time(subject, member)
        there = self._on_thread(subject, member.thread)._replace(start_ns=start_ns, end_ns=end_ns)
        states: list[Segment[State]] = []
        for first_ns, last_ns, gap in self._gaps.of(there):
            for start_ns, end_ns, cause in _joined(_visible(activity, first_ns, last_ns, least_ns)):
                # Another task may simply have ended, or not have begun.
                if cause == NOT_FOLLOWED and not self._is_read(subject, member):
                    continue
                # A thread is only taken to run where nothing says otherwise.
                if cause.part != "on_cpu" or gap is None:
                    states.append((start_ns, end_ns, _state(activity, start_ns, end_ns, cause)))
                elif gap != NOT_RECORDED:
                    states.append((start_ns, end_ns, State("unknown", gap)))
        return states

    def wakeups(
        self, subject: Subject, members: Sequence[Member], least_ns: int
    ) -> Iterator[tuple[int, Member, Member]]:
        """Yields the time, the waker and the sleeper of the longest waits that a member ended."""
        if subject in self._actors.unknown:
            return
        by_actor = {member.actor: member for member in members}
        for member in members:
            found = []
            activity = self._activity(subject, member)
            for start_ns, end_ns, wakeup in _waits(activity, subject):
                waker = next(filter(None, map(by_actor.get, _wakers(member.thread, wakeup))), None)
                # A wait lasts until the sleeper runs, which may be well after it was woken.
                start_ns = max(start_ns, subject.start_ns)
                ready_ns = activity.covered_ns((*WITHOUT_CPU, "loop_blocked"), start_ns, end_ns)
                slept_ns = end_ns - ready_ns - start_ns
                if waker and waker != member and slept_ns >= least_ns:
                    found.append((slept_ns, end_ns - ready_ns, waker))
            found.sort(key=lambda wait: -wait[0])
            yield from ((at_ns, waker, member) for _, at_ns, waker in found[:_MOST_WAKEUPS])

    def _time(self, subject: Subject, member: Member) -> tuple[int, int]:
        """Returns the time to draw. A request leaves its queue, and only then has its task."""
        for start_ns, end_ns, actor in self._actors.of(subject):
            if actor == member.actor and not isinstance(actor, Lane):
                return start_ns, end_ns
        return subject.start_ns, subject.end_ns

    def _is_read(self, subject: Subject, member: Member) -> bool:
        return (*self._time(subject, member), member.actor) in self._actors.of(subject)

    def _activity(self, subject: Subject, member: Member) -> Activity:
        scene = self._own_scene if self._is_read(subject, member) else self._scene
        return scene.activity(member.actor)

    def _on_thread(self, subject: Subject, thread: Lane) -> Subject:
        """Returns a subject's time on another thread, by which the gaps there are found."""
        there = subject._replace(source=thread.source, end_pid=thread.pid, end_tid=thread.tid)
        if thread.source == subject.source:
            return there
        query = f"SELECT window_of({thread.source}, {subject.start_ns})"
        ((window_ns,),) = self._scene.lookups.capture.database.execute(query).fetchall()
        return there._replace(window_ns=window_ns)


def _visible(
    activity: Activity, start_ns: int, end_ns: int, least_ns: int
) -> Iterator[Segment[Cause]]:
    """Yields the causes in a time. Those briefer than `least_ns` go by the largest part around.

    So the work grows with what is drawn, and not with the number of events.
    """
    now_ns = start_ns
    while now_ns < end_ns and (piece := activity.causes.at(now_ns)):
        until_ns = min(piece[1], end_ns)
        if until_ns - now_ns >= least_ns:
            yield now_ns, until_ns, piece[2]
        else:
            until_ns = min(now_ns + least_ns, end_ns)
            following = activity.causes.at(until_ns)
            if following and following[1] - following[0] >= least_ns and following[0] > now_ns:
                until_ns = following[0]
            # A sliver between two long states would look larger than it is.
            if 2 * (until_ns - now_ns) >= least_ns:
                parts = activity.by_part.items()
                times = {part: track.covered_ns(now_ns, until_ns) for part, track in parts}
                yield now_ns, until_ns, Cause(max(times, key=times.__getitem__), _MIXED)
        now_ns = until_ns


def _joined(pieces: Iterable[Segment[Cause]]) -> list[Segment[Cause]]:
    """Joins each run of work on a CPU, and each run of brief states with one largest part."""
    joined: list[Segment[Cause]] = []
    for start_ns, end_ns, cause in pieces:
        before = joined[-1][2] if joined else Cause("")
        if before.part == cause.part == "on_cpu" or (before == cause and cause.what == _MIXED):
            start_ns = joined.pop()[0]
            cause = cause if before == cause else Cause("on_cpu")
        joined.append((start_ns, end_ns, cause))
    return joined


def _state(activity: Activity, start_ns: int, end_ns: int, cause: Cause) -> State:
    """Words a cause with where it was spent, if a stack tells."""
    part, place = cause.part, ""
    if part in activity.samples:
        samples = activity.samples[part].starting_in(start_ns, end_ns)
        some = Counter(one[2].what for one in samples[:: len(samples) // _MOST_SAMPLES + 1])
        if some:
            place = ("most often " if len(some) > 1 else "") + some.most_common(1)[0][0]
    elif isinstance(activity, ThreadActivity) and cause.what != _MIXED and part not in _NO_STACK:
        # The stack of a wait may have a time anywhere in that wait.
        for first_ns, last_ns, wait in activity.waits.overlapping(start_ns, start_ns + 1):
            found = activity.stacks["wait"].nearest(start_ns, first_ns, last_ns + 1)
            if found and wait.part != "gc" and (names := telling_names(found[2])):
                place = f"in {' ← '.join(names)}"
    return State(part, f"{place} ({cause.what})" if place and cause.what else place or cause.what)


def _waits(activity: Activity, subject: Subject) -> list[Segment[Wakeup]]:
    """Lists the waits that ended during a subject, each with what ended it."""
    time = subject.start_ns, subject.end_ns
    if isinstance(activity, TaskActivity):
        waits = [
            (start, end, wait.wakeup) for start, end, wait in activity.waits.overlapping(*time)
        ]
    else:
        waits = activity.sleeps.overlapping(*time) if isinstance(activity, ThreadActivity) else []
    return [wait for wait in waits if wait[1] <= subject.end_ns]


def _wakers(sleeper: Lane, wakeup: Wakeup) -> Iterator[Actor]:
    """Yields the task that ended a wait, and then its thread."""
    pid = wakeup.pid or sleeper.pid
    if wakeup.task is not None:
        yield Task(sleeper.source, pid, wakeup.task)
    if wakeup.tid and wakeup.by in ("thread", "task"):
        yield sleeper._replace(pid=pid, tid=wakeup.tid)
