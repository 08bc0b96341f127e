"""Lays instances out in time, with a lane for each thread, task and stream that took part."""

from collections.abc import Iterator, Mapping, Sequence

from xprobe.analysis.explain.explain import Workings
from xprobe.analysis.explain.scenes.queues import Queue
from xprobe.analysis.explain.scenes.tasks import Task
from xprobe.analysis.explain.segments import Segment
from xprobe.analysis.explain.subjects import Lane
from xprobe.analysis.gpu.launches import is_communication
from xprobe.analysis.groups import EventGroup
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.report.during import During, Stream, Window, Work
from xprobe.analysis.report.instances import Listed
from xprobe.analysis.report.labels import short_names
from xprobe.analysis.report.results import Bar, DrawnLane, Lanes
from xprobe.analysis.report.states import Member, StateReader, members_of
from xprobe.capture.store import Capture
from xprobe.text import counted, shorten

# Only so many rows have timelines. Every explained row is among them.
_MOST_ROWS = 30
_DEEPEST = 8
_MOST_OTHER_THREADS, _MOST_STREAMS = 3, 8
_TEXT_WIDTH = 200
_NEARLY_ALL = 0.85

_Span = Segment[EventGroup]


def lanes_of(
    pairer: SpanPairer, workings: Workings | None, all_listed: Sequence[list[Listed]]
) -> list[Lanes]:
    """Returns the timelines of the first rows' instances, with the most wanted first."""
    capture = pairer.groups.capture
    chosen = {
        (row, index): one
        for row, listed in enumerate(all_listed[:_MOST_ROWS])
        for index, one in enumerate(listed)
        if one.subject.latency_ns > 0
    }
    if not chosen:
        return []
    # The first row has all its timelines before each other row gets its first.
    keys = sorted(chosen, key=lambda key: (key[0] > 0, key[1], key[0]))
    listed = [chosen[key] for key in keys]
    all_members = [_members(workings, one) for one in listed]
    hosts = capture.hosts
    # Another host's times cannot be set beside the subject's.
    near = [
        [member for member in members if hosts[member.thread.source] == hosts[one.subject.source]]
        for one, members in zip(listed, all_members, strict=True)
    ]
    windows = [
        Window(one.subject, [member.thread for member in members])
        for one, members in zip(listed, near, strict=True)
    ]
    during = During(pairer, windows)
    reader = workings and StateReader(
        workings,
        [
            (one.subject, member)
            for one, members in zip(listed, near, strict=True)
            for member in members
            if one.instance.chain
        ],
    )
    kernels = short_names(
        (work.group.kind, work.group.row_name)
        for streams in during.work
        for own in streams.values()
        for *_, work in own
    )
    timelines = []
    for number, (row, index) in enumerate(keys):
        drawing = _Drawing(capture, windows[number], kernels)
        own_reader = reader if listed[number].instance.chain else None
        drawing.add_members(all_members[number], near[number], own_reader, during.spans[number])
        drawing.add_streams(during.work[number])
        timelines.append(drawing.finish(row, index))
    return timelines


def _members(workings: Workings | None, listed: Listed) -> list[Member]:
    """Lists those on an instance's chain, and the threads on which it starts and ends."""
    subject, chain = listed.subject, listed.instance.chain
    members = members_of(workings, subject, chain) if workings and chain else []
    # The threads of a task are whichever happened to run it.
    own = workings.actors.of(subject) if workings and chain else []
    if not any(isinstance(actor, Task) for *_, actor in own):
        for lane in (subject.lane, subject.lane._replace(pid=subject.pid, tid=subject.tid)):
            if lane.tid and Member(lane, lane) not in members:
                members.append(Member(lane, lane))
    # A trace of another tool may have just one thread, with the tid 0.
    return members or [Member(subject.lane, subject.lane)]


class _Drawing:
    """Collects the lanes of one instance."""

    def __init__(
        self, capture: Capture, window: Window, work_names: Mapping[tuple[str, str], str]
    ) -> None:
        self._capture, self._work_names = capture, work_names
        self._subject = window.subject
        self._least_ns = window.least_ns
        self._lanes: list[DrawnLane] = []
        self._wakeups: list[tuple[int, int, int]] = []
        # This gives each text its index.
        self._texts: dict[str, int] = {}

    def add_members(
        self,
        members: Sequence[Member],
        near: Sequence[Member],
        reader: StateReader | None,
        spans: Mapping[Lane, list[_Span]],
    ) -> None:
        """Adds a lane for each member, and for the other threads that have spans."""
        subject, start_ns = self._subject, self._subject.start_ns
        places = {}
        for member in members:
            lane = self._lane_of(member)
            if member not in near:
                lane.remark = f"{lane.remark}; on another clock, so not drawn"
            elif reader:
                lane.bars = [
                    self._bar(first_ns - start_ns, last_ns - start_ns, *state)
                    for first_ns, last_ns, state in reader.states(subject, member, self._least_ns)
                ]
            if isinstance(member.actor, Lane):
                lane.spans = self._by_depth(spans.get(member.actor, []))
            if lane.bars or lane.spans or member not in near:
                places[member] = len(self._lanes)
                self._lanes.append(lane)
        if reader:
            drawn = [member for member in near if member in places]
            self._wakeups = [
                (at_ns - start_ns, places[waker], places[sleeper])
                for at_ns, waker, sleeper in reader.wakeups(subject, drawn, self._least_ns)
            ]
        others = spans.keys() - {member.thread for member in members}
        for thread in sorted(others, key=lambda one: (-len(spans[one]), one))[:_MOST_OTHER_THREADS]:
            lane = self._lane_of(Member(thread, thread))
            lane.spans = self._by_depth(spans[thread])
            self._lanes.append(lane)

    def add_streams(self, streams: Mapping[Stream, list[Segment[Work]]]) -> None:
        """Adds a lane for each of the busiest streams."""
        busy_ns = {place: sum(work.busy_ns for *_, work in own) for place, own in streams.items()}
        busiest = sorted(streams, key=lambda place: -busy_ns[place])
        for place in busiest[:_MOST_STREAMS]:
            title = "GPU" if place.device is None else f"GPU {place.device}"
            share = min(busy_ns[place] / self._subject.latency_ns, 1)
            self._lanes.append(
                DrawnLane(
                    title=title if place.stream is None else f"{title} stream {place.stream}",
                    remark=f"{self._process(place.source, place.pid)}, busy {share:.1%}",
                    bars=[self._work_bar(*segment) for segment in streams[place]],
                )
            )
        if rest := busiest[_MOST_STREAMS:]:
            title = counted(len(rest), "more stream")
            self._lanes.append(DrawnLane(title=title, remark="less busy, and not drawn"))

    def finish(self, row: int, instance: int) -> Lanes:
        return Lanes(
            row=row,
            instance=instance,
            lanes=self._lanes,
            texts=list(self._texts),
            wakeups=self._wakeups,
            least_ns=self._least_ns,
        )

    def _lane_of(self, member: Member) -> DrawnLane:
        source, pid, tid, _ = member.thread
        process = self._process(source, pid)
        if isinstance(member.actor, Queue):
            return DrawnLane(title="queue", remark=f"{process}, until the server took it up")
        if isinstance(member.actor, Task):
            title, _, label = (member.task_name or f"task {member.actor.number}").partition(" (")
            remark = f"{process}, {label.removesuffix(')')}" if label else process
            return DrawnLane(title=title, remark=remark)
        record = self._capture.sources[source].threads.get((pid, tid))
        if record and record.name:
            return DrawnLane(title=record.name, remark=f"{process}, tid {tid}")
        return DrawnLane(title=f"thread {tid}", remark=process)

    def _process(self, source: int, pid: int) -> str:
        rank = self._capture.sources[source].rank_of(pid)
        return f"pid {pid}" if rank is None else f"rank {rank}, pid {pid}"

    def _by_depth(self, spans: Sequence[_Span]) -> list[list[Bar]]:
        """Sorts spans, which come outermost first, into rows in which none overlap."""
        if any(len(around) >= _DEEPEST for _, around in _nested(spans)):
            spans = _without_wrappers(spans)
        rows: list[list[Bar]] = []
        for (start_ns, end_ns, group), around in _nested(spans):
            if len(around) == len(rows) < _DEEPEST:
                rows.append([])
            if len(around) < _DEEPEST:
                rows[len(around)].append(self._bar(start_ns, end_ns, "span", group.name))
        return rows

    def _work_bar(self, start_ns: int, end_ns: int, work: Work) -> Bar:
        group = work.group
        use = "copy" if group.kind != "kernel" else "compute"
        text = self._work_names[group.kind, group.row_name]
        if work.operations > 1:
            text = f"brief operations, the longest of them {text}"
        filled = min(100 * work.busy_ns // max(end_ns - start_ns, self._least_ns), 100)
        color = "communication" if is_communication(group) else use
        return self._bar(start_ns, end_ns, color, text, filled)

    def _bar(self, start_ns: int, end_ns: int, color: str, text: str, filled: int = 100) -> Bar:
        index = self._texts.setdefault(shorten(text, _TEXT_WIDTH), len(self._texts))
        return start_ns, end_ns - start_ns, color, index, filled


def _nested(spans: Sequence[_Span]) -> Iterator[tuple[_Span, list[_Span]]]:
    """Yields each span with those that are still open around it. The list changes as it goes on."""
    around: list[_Span] = []
    for span in spans:
        while around and around[-1][1] <= span[0]:
            around.pop()
        yield span, around
        around.append(span)


def _without_wrappers(spans: Sequence[_Span]) -> list[_Span]:
    """Leaves out each inner span of which one callee takes nearly all, to make room for others."""
    wrappers = {
        id(around[-1])
        for (start_ns, end_ns, _), around in _nested(spans)
        if len(around) > 1 and end_ns - start_ns >= _NEARLY_ALL * (around[-1][1] - around[-1][0])
    }
    return [span for span in spans if id(span) not in wrappers]
