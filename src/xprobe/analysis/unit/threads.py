"""Says where each thread's time went, by explaining stretches of it as if they were instances."""

from collections import Counter
from collections.abc import Sequence

from xprobe.analysis.collectives.matching import match
from xprobe.analysis.explain.actors import Actors
from xprobe.analysis.explain.breakdown import Splitter
from xprobe.analysis.explain.chains.following import follow
from xprobe.analysis.explain.chains.links import links_of
from xprobe.analysis.explain.chains.ranks.late_ranks import LateRanks
from xprobe.analysis.explain.chains.roots import Usual, choose_chain
from xprobe.analysis.explain.chains.trails import Trail, start_trails
from xprobe.analysis.explain.chains.wording import describe
from xprobe.analysis.explain.context_gaps import ContextGaps
from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.explain.results import PARTS
from xprobe.analysis.explain.scenes.scene import Scene
from xprobe.analysis.explain.scenes.tasks import Tasks
from xprobe.analysis.explain.subjects import Lane, Subject
from xprobe.analysis.unit.choice import length_ns
from xprobe.analysis.unit.results import ThreadPart, ThreadTime
from xprobe.capture.database import Statements
from xprobe.events import HOST_CLOCK

statement = Statements(__file__)

MOST_THREADS = 32
# Of a thread with more events, only so many are read, in stretches that are spread over its time.
_MOST_EVENTS, _STRETCHES = 20_000, 50
_TRAILS_A_PART = 100
_NOTABLE_SHARE = 0.05
_NOT_SEEN = "not seen: it slept to the end of the recording, or was not alive"


class _Thread:
    """Holds the stretches of one thread's time that are read."""

    def __init__(self, source: int, pid: int, tid: int, *seen: int) -> None:
        first_ns, last_ns, window_ns, events, group = seen
        self.lane = Lane(source, pid, tid, HOST_CLOCK)
        self.seen_ns = last_ns - first_ns
        count = _STRETCHES if events > _MOST_EVENTS else 1
        step_ns = self.seen_ns // count
        read_ns = max(step_ns * min(_MOST_EVENTS, events) // events, 1)
        self.stretches = [
            Subject(
                *(source, pid, tid, pid, tid, HOST_CLOCK, start_ns, start_ns + read_ns, window_ns),
                start_group=group,
                end_group=group,
                is_async=False,
                place=0,
                is_typical=False,
                is_spread=False,
            )
            for start_ns in range(first_ns, first_ns + count * step_ns, step_ns)
        ]
        # This is how much time each nanosecond that is read stands for.
        self.scale = self.seen_ns / (count * read_ns)


def thread_times(lookups: Lookups) -> tuple[list[ThreadTime], int]:
    """Returns the times of the busiest threads, and how many others were seen."""
    capture = lookups.capture
    query = statement("threads", events=lookups.pairer.groups.events, least_ns=_STRETCHES)
    rows = capture.database.execute(query).fetchall()
    threads = [_Thread(*row) for row in rows[:MOST_THREADS]]
    gaps, tasks = ContextGaps(capture, lookups.groups, lookups.recorded, False), Tasks(lookups)
    stretches = [stretch for thread in threads for stretch in thread.stretches]
    actors = Actors(lookups, tasks, gaps, stretches, threads_alone=True)
    scene = Scene(lookups, tasks, actors.times())
    splitter = Splitter(scene, gaps, actors)
    recorded_ns = length_ns(capture)
    parts = {thread: _parts(thread, splitter) for thread in threads}
    trails = {
        (thread, part): _trails(thread, part, scene, actors)
        for thread in threads
        for part, ns in parts[thread].items()
        if ns >= _NOTABLE_SHARE * recorded_ns
    }
    every_trail = [trail for own in trails.values() for trail in own]
    follow(every_trail, scene, tasks, gaps, LateRanks(lookups, tasks, gaps, match([])).waits)
    times = []
    for thread in threads:
        notable = [
            _explained(part, ns, trails[thread, part], lookups)
            for part, ns in parts[thread].items()
            if trails.get((thread, part))
        ]
        unseen_ns = max(recorded_ns - thread.seen_ns, 0)
        if unseen_ns >= _NOTABLE_SHARE * recorded_ns:
            notable.append(ThreadPart(part="unknown", ns=unseen_ns, text=_NOT_SEEN, chain=[]))
        parts[thread]["unknown"] += unseen_ns
        times.append(
            ThreadTime(
                pid=thread.lane.pid,
                tid=thread.lane.tid,
                name=lookups.thread_name(thread.lane),
                breakdown_ns={part: parts[thread][part] for part in PARTS},
                parts=sorted(notable, key=lambda part: -part.ns),
            )
        )
    return times, len(rows) - len(threads)


def _parts(thread: _Thread, splitter: Splitter) -> Counter[str]:
    """Returns a thread's time in each part, which adds up to the time for which it was seen."""
    read: Counter[str] = Counter()
    for stretch in thread.stretches:
        read.update(splitter.split(stretch).parts)
    parts = Counter({part: int(read[part] * thread.scale) for part in PARTS})
    parts[max(PARTS, key=lambda part: parts[part])] += thread.seen_ns - parts.total()
    return parts


def _trails(thread: _Thread, part: str, scene: Scene, actors: Actors) -> list[Trail]:
    count = _TRAILS_A_PART // len(thread.stretches)
    return [
        trail
        for stretch in thread.stretches
        for trail in start_trails(scene, stretch, actors.of(stretch), part, count)
    ]


def _explained(part: str, ns: int, trails: Sequence[Trail], lookups: Lookups) -> ThreadPart:
    own = [trail for trail in trails if trail.steps[0].cause.part == part] or trails
    chain = choose_chain(own, Usual(), lookups.sample_period_ns(own[0].subject.source) or 0)
    return ThreadPart(
        part=part, ns=ns, text=describe(chain.steps, lookups), chain=links_of(chain, lookups)
    )
