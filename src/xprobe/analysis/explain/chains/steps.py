"""Says what a thread or a task was doing at one instant, and whom it was waiting for."""

from functools import cache

from xprobe.analysis.explain.causes import WITHOUT_CPU, Cause
from xprobe.analysis.explain.chains.ranks.waits import RankWait, RankWaits
from xprobe.analysis.explain.chains.retries import last_tries
from xprobe.analysis.explain.chains.trails import Lead, Step, Trail
from xprobe.analysis.explain.context_gaps import ContextGaps
from xprobe.analysis.explain.scenes.activity import ThreadActivity
from xprobe.analysis.explain.scenes.queues import Queue
from xprobe.analysis.explain.scenes.scene import Scene
from xprobe.analysis.explain.scenes.task_activity import NOT_FOLLOWED
from xprobe.analysis.explain.scenes.tasks import Task
from xprobe.analysis.explain.scenes.wakeups import Wakeup
from xprobe.analysis.explain.segments import Label, Segment, Track
from xprobe.analysis.explain.stalls import WORK_PARTS, explains_queueing, sleep_explains_queueing
from xprobe.analysis.explain.subjects import Lane, Subject
from xprobe.analysis.profiles.stacks import Stack
from xprobe.events import Frame

# Whoever ends one of these waits was waited for. A signal that cuts a sleep short was not.
_WAITS_FOR_OTHERS = ("lock", "io", "unknown")
# The stack of a waker is dated within this time of when it woke its waiter.
WAKE_MARGIN_NS = 100_000


class Stepper:
    """Takes single steps of trails, within one scene."""

    def __init__(self, scene: Scene, gaps: ContextGaps, rank_waits: RankWaits) -> None:
        self._scene, self._gaps, self._rank_waits = scene, gaps, rank_waits
        self._gaps_in = cache(self._find_gaps)
        self._last_tries = cache(last_tries)
        self._span_stack = cache(self._name_span)

    def step(self, trail: Trail, lead: Lead) -> tuple[Step | None, Lead | None]:
        """Returns what a trail's lead was doing, and the next lead if it was waiting for one.

        There is no step if the lead did not exist yet.
        """
        if isinstance(lead.actor, Task):
            return self._in_task(trail, lead, lead.actor)
        if isinstance(lead.actor, Queue):
            return self._in_queue(trail, lead, lead.actor)
        return self._on_thread(trail, lead, lead.actor)

    def _in_queue(self, trail: Trail, lead: Lead, queue: Queue) -> tuple[Step, Lead | None]:
        painted = self._scene.activity(queue).causes.at(trail.at_ns)
        assert painted
        start_ns, end_ns, cause = _clipped(painted, lead)
        step = Step(queue.lane, None, cause, start_ns, end_ns)
        return step, None if cause.part in WITHOUT_CPU else Lead(queue.lane, start_ns, end_ns)

    def _in_task(self, trail: Trail, lead: Lead, task: Task) -> tuple[Step | None, Lead | None]:
        activity, at_ns = self._scene.task(task), trail.at_ns
        if running := activity.runs.at(at_ns):
            start_ns, end_ns, run = _clipped(running, lead)
            return self._on_thread(trail, Lead(run.lane, start_ns, end_ns, run.name), run.lane)
        waiting, painted = activity.waits.at(at_ns), activity.causes.at(at_ns)
        if not (waiting and painted):
            lane = trail.steps[-1].lane if trail.steps else trail.subject.lane
            return Step(lane, f"task {task.number}", NOT_FOLLOWED, lead.start_ns, lead.end_ns), None
        run, wakeup = waiting[2]
        start_ns, end_ns, cause = _clipped(painted, lead)
        step = Step(run.lane, run.name, cause, start_ns, end_ns, run.stack)
        if cause.part == "loop_blocked":
            return step, Lead(run.lane, start_ns, end_ns)
        if cause.part in (*WITHOUT_CPU, "gc", "unknown"):
            return step, None
        step = step._replace(wakeup=wakeup)
        if wakeup.task is not None:
            is_unborn = trail.steps and run.waits_from_ns is None and not run.stack
            other = Task(task.source, wakeup.pid or task.pid, wakeup.task)
            waker = Lead(other, start_ns, end_ns, is_waker=True)
            return None if is_unborn and cause.part == "awaiting" else step, waker
        if wakeup.by == "thread":
            return step, _to_waker(run.lane, wakeup, start_ns, end_ns)
        return step, None

    def _on_thread(self, trail: Trail, lead: Lead, lane: Lane) -> tuple[Step | None, Lead | None]:
        thread = self._scene.thread(lane)
        if trail.steps:
            trail.at_ns = _before_queueing(thread, trail.at_ns, lead)
        at_ns = trail.at_ns
        painted = thread.causes.at(at_ns) or (at_ns, at_ns + 1, Cause("on_cpu"))
        start_ns, end_ns, cause = _clipped(painted, lead)
        if cause.part == "on_cpu":
            gap = self._gaps_in(trail.subject, lane, lead.start_ns, lead.end_ns).at(at_ns)
            if gap and gap[2] is not None:
                if trail.steps and (creator := _to_creator(thread, lane, at_ns, lead)):
                    return None, creator
                cause = Cause("unknown", gap[2] or "scheduling was not recorded")
        elif cause.part == "run_queue" and trail.steps:
            cause = _interrupted_work(thread, painted, lead) or cause
        woke = thread.stacks["wake"].nearest(
            lead.end_ns, lead.end_ns - WAKE_MARGIN_NS, lead.end_ns + WAKE_MARGIN_NS
        )
        sleep = thread.sleeps.at(at_ns)
        step = Step(
            lane,
            lead.task,
            cause,
            start_ns,
            end_ns,
            _stack_at(thread, at_ns, cause.part, lead),
            self._span_at(thread, trail),
            woke[2] if woke and lead.is_waker else None,
            unsampled_like=thread.unsampled_like(at_ns) if sleep else 0,
        )
        if held := self._rank_waits.holding_up(lane, thread, cause, at_ns):
            return _waiting_for_rank(step, _clipped(held, lead)), None
        if cause.part == "gil":
            return step, _to_gil_holder(thread, step, at_ns)
        if not sleep or cause.part in WITHOUT_CPU:
            return step, None
        wakeup = _trusted(sleep[2], cause)
        last = self._last_tries(thread).get(sleep[0]) if wakeup.by == "timer" else None
        if last and last[0] <= lead.end_ns:
            end_ns, wakeup = last
        if cause.is_loop_poll and trail.steps and not _ends_like_last_poll(thread, wakeup, lead):
            return step, None
        if cause.is_loop_poll and not trail.steps and self._scene.lookups.is_request(trail.subject):
            # Its other polls were ended by other clients. The last brought what the reply needed.
            end_ns, wakeup = thread.last_poll(lead.start_ns, lead.end_ns) or (end_ns, wakeup)
        step = step._replace(wakeup=wakeup)
        if cause.part in _WAITS_FOR_OTHERS and wakeup.by == "thread":
            return step, _to_waker(lane, wakeup, start_ns, end_ns)
        return step, None

    def _find_gaps(
        self, subject: Subject, lane: Lane, start_ns: int, end_ns: int
    ) -> Track[str | None]:
        there = subject._replace(end_pid=lane.pid, end_tid=lane.tid)
        return Track(self._gaps.of(there._replace(start_ns=start_ns, end_ns=end_ns)))

    def _span_at(self, thread: ThreadActivity, trail: Trail) -> Stack | None:
        """Returns the innermost span at a trail's instant, unless that is the subject itself."""
        found = thread.in_spans.at(trail.at_ns)
        if not (found and (span := found[2][1])):
            return None
        encloses = span[0] <= trail.subject.start_ns and span[1] >= trail.subject.end_ns
        return None if encloses and not trail.steps else self._span_stack(span[2])

    def _name_span(self, group_id: int) -> Stack:
        cause = self._scene.lookups.named_cause(group_id, "", "")
        return Stack([Frame(name=cause.what, selector=cause.selector)], False, False)


def _clipped(segment: Segment[Label], lead: Lead) -> Segment[Label]:
    return max(segment[0], lead.start_ns), min(segment[1], lead.end_ns), segment[2]


def _waiting_for_rank(step: Step, held: Segment[RankWait]) -> Step:
    """Names a step after the collective in which it waits, which is all its cause."""
    start_ns, end_ns, wait = held
    cause = Cause(step.cause.part, wait.call.name)
    return step._replace(cause=cause, start_ns=start_ns, end_ns=end_ns, awaited=wait)


def _to_waker(lane: Lane, wakeup: Wakeup, start_ns: int, end_ns: int) -> Lead | None:
    """Returns the lead to a waking thread, or None if its process was not recorded."""
    if not wakeup.tid:
        return None
    waker = lane._replace(pid=wakeup.pid or lane.pid, tid=wakeup.tid)
    return Lead(waker, start_ns, end_ns, is_waker=True)


def _to_creator(thread: ThreadActivity, lane: Lane, at_ns: int, lead: Lead) -> Lead | None:
    """Returns the lead to the creator of a thread that was born after an instant.

    The first span of a new thread is a sleep of no length, which its creator ends.
    """
    first = next(iter(thread.sleeps.overlapping(lead.start_ns, lead.end_ns)), None)
    if not first or first[0] <= at_ns or first[2].by != "thread":
        return None
    began = thread.causes.at(first[0])
    is_birth = began is not None and began[2].part in WITHOUT_CPU
    return _to_waker(lane, first[2], lead.start_ns, first[0]) if is_birth else None


def _trusted(wakeup: Wakeup, cause: Cause) -> Wakeup:
    """Drops a waker that may be a bystander, as in a capture that does not say what woke a thread.

    Only a thread ends a read of a pipe, or a wait on a futex that does not time out.
    """
    if wakeup.by or not wakeup.tid:
        return wakeup
    if (cause.is_futex_wait and not cause.timed_out) or cause.file == "pipe":
        return wakeup._replace(by="thread")
    return Wakeup()


def _ends_like_last_poll(thread: ThreadActivity, wakeup: Wakeup, lead: Lead) -> bool:
    """Says whether a server's poll was ended by what ended its last one before it replied.

    Its other polls were ended by other clients, for whom nobody on this trail was waiting.
    """
    last = thread.last_poll(lead.start_ns, lead.end_ns)
    return last is not None and (last[1].by, last[1].pid) == (wakeup.by, wakeup.pid)


def _to_gil_holder(thread: ThreadActivity, step: Step, at_ns: int) -> Lead | None:
    """Returns the lead to the thread that had the GIL at an instant.

    That is the one that had it as the wait began, unless it has let go. A holder wakes a waiter as
    it lets go, so the other candidate is the next waker.
    """
    waits = (wait for wait in thread.waits.overlapping(at_ns, at_ns + 1) if wait[2].part == "gil")
    start_ns, end_ns, cause = next(waits)
    sleeps = thread.sleeps.overlapping(start_ns, end_ns)
    wakers = [(ns, wakeup.tid) for _, ns, wakeup in sleeps if wakeup.by == "thread"]
    has_let_go = bool(wakers) and wakers[0][0] <= at_ns
    next_waker = next((tid for ns, tid in wakers if ns > at_ns), None)
    candidates = [next_waker, cause.tid] if has_let_go else [cause.tid, next_waker]
    holders = [tid for tid in dict.fromkeys(candidates) if tid]
    lead = None
    for tid in reversed(holders):
        is_guess = len(holders) > 1 or has_let_go or tid != cause.tid
        lane = step.lane._replace(tid=tid)
        lead = Lead(lane, step.start_ns, step.end_ns, is_guess=is_guess, otherwise=lead)
    return lead


def _before_queueing(thread: ThreadActivity, at_ns: int, lead: Lead) -> int:
    """Moves an instant from a wait for a CPU into the sleep that brought it, if that was long.

    Without the sleep, the thread would have kept its CPU.
    """
    queued = thread.causes.at(at_ns)
    if not queued or queued[2].part != "run_queue":
        return at_ns
    before = thread.causes.at(queued[0] - 1)
    if not before or before[2].part not in ("sleep", "io", "lock"):
        return at_ns
    start_ns, end_ns, _ = _clipped(before, lead)
    if not sleep_explains_queueing(end_ns - start_ns, queued[1] - queued[0]):
        return at_ns
    return start_ns + (end_ns - start_ns) * (at_ns - queued[0]) // (queued[1] - queued[0])


def _interrupted_work(thread: ThreadActivity, queued: Segment[Cause], lead: Lead) -> Cause | None:
    """Returns the work that a wait for a CPU interrupts, if there was enough to bring that wait."""
    before = thread.causes.at(queued[0] - 1)
    if not before or before[2].part not in WORK_PARTS:
        return None
    work_ns = thread.covered_ns(WORK_PARTS, lead.start_ns, lead.end_ns)
    queued_ns = thread.covered_ns(["run_queue"], lead.start_ns, lead.end_ns)
    return before[2] if explains_queueing(work_ns, queued_ns) else None


def _stack_at(thread: ThreadActivity, at_ns: int, part: str, lead: Lead) -> Stack | None:
    """Returns the stack of the wait around an instant, or else the nearest sample of its part."""
    around = [wait for wait in thread.waits.overlapping(at_ns, at_ns + 1) if wait[2].part != "gc"]
    if around and part not in ("on_cpu", "gc"):
        start_ns, end_ns, _ = around[0]
        for sampler in ("wait", "cpu"):
            if found := thread.stacks[sampler].nearest(at_ns, start_ns, end_ns + 1):
                return found[2] if found[2].frames else None
    if not (found := thread.stacks["cpu"].nearest(at_ns, lead.start_ns, lead.end_ns)):
        return None
    sampled = thread.causes.at(found[0])
    is_alike = part in WITHOUT_CPU or (sampled is not None and sampled[2].part == part)
    return found[2] if is_alike and found[2].frames else None
