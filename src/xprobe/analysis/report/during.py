"""Reads the spans and the GPU work that overlap some instances, thinned to what can be drawn."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xprobe.analysis.explain.segments import Segment, merged
from xprobe.analysis.explain.subjects import Lane, Subject
from xprobe.analysis.groups import EventGroup, id_list
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.relations import Relation, new_view, table_of_rows
from xprobe.capture.database import Statements, fetch_rows
from xprobe.kinds import kind_named

statement = Statements(__file__)

# An instance is drawn in this many steps of time.
_COLUMNS = 500
_MOST_SPANS = 400


class Window(NamedTuple):
    """Holds an instance, and the threads to read for it. Their processes' streams come too."""

    subject: Subject
    threads: list[Lane]

    @property
    def least_ns(self) -> int:
        return max(self.subject.latency_ns // _COLUMNS, 1)


class Stream(NamedTuple):
    source: int
    pid: int
    device: int | None
    stream: int | None


class Work(NamedTuple):
    """Describes one GPU operation, or several brief ones under the group of the longest."""

    group: EventGroup
    operations: int
    busy_ns: int


class During:
    """Holds what happened in each of some windows. Times count from the window's start."""

    def __init__(self, pairer: SpanPairer, windows: Sequence[Window]) -> None:
        self._pairer, self._database = pairer, pairer.groups.capture.database
        groups = pairer.groups.all
        self.spans: list[dict[Lane, list[Segment[EventGroup]]]] = [
            defaultdict(list) for _ in windows
        ]
        self.work: list[dict[Stream, list[Segment[Work]]]] = [defaultdict(list) for _ in windows]
        self._windows, self._stretches = self._tables_of(windows)

        rows = [(number, *lane[:3]) for number, one in enumerate(windows) for lane in one.threads]
        columns = dict.fromkeys(("number", "source", "pid", "tid"), "BIGINT")
        query = statement(
            "thread_spans",
            during=self._overlapping(filter(_is_drawn_on_thread, groups)),
            threads=table_of_rows(self._database, "threads", columns, rows),
            most=_MOST_SPANS,
        )
        for number, source, pid, tid, from_ns, to_ns, group_id in fetch_rows(self._database, query):
            lane = Lane(source, pid, tid, groups[group_id].clock)
            self.spans[number][lane].append((from_ns, to_ns, groups[group_id]))

        if on_gpu := [group for group in groups if kind_named(group.kind).is_gpu_work]:
            query = statement("stream_work", during=self._overlapping(on_gpu))
            for number, *place, from_ns, to_ns, group_id, count, ns in fetch_rows(
                self._database, query
            ):
                work = Work(groups[group_id], count, ns)
                self.work[number][Stream(*place)].append((from_ns, to_ns, work))

    def _tables_of(self, windows: Sequence[Window]) -> tuple[Relation, Relation]:
        """Returns a table of each window in each of its processes, and one of their times."""
        rows = []
        times: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for number, window in enumerate(windows):
            subject = window.subject
            time = subject.start_ns, subject.end_ns
            for process in {lane[:2] for lane in (subject.lane, *window.threads)}:
                rows.append((number, *process, *time, window.least_ns, subject.clock))
                times[process].append(time)
        columns = dict.fromkeys(("source", "pid", "first_ns", "last_ns"), "BIGINT")
        stretches = [(*process, *time) for process, own in times.items() for time in merged(own)]
        with_window = {"number": "BIGINT", **columns, "least_ns": "BIGINT", "clock": "VARCHAR"}
        return (
            table_of_rows(self._database, "windows", with_window, rows),
            table_of_rows(self._database, "stretches", columns, stretches),
        )

    def _overlapping(self, chosen: Iterable[EventGroup]) -> Relation:
        query = statement(
            "during",
            pairs=self._pairer.pair_all()[0],
            groups=self._pairer.groups.table,
            chosen=id_list(chosen),
            stretches=self._stretches,
            windows=self._windows,
        )
        return new_view(self._database, "during", query)


def _is_drawn_on_thread(group: EventGroup) -> bool:
    """Says whether a group has a program's spans or calls. Waits are among a thread's states."""
    kind = kind_named(group.kind)
    return not (kind.is_wait or kind.is_on_device or group.kind.startswith("kineto."))
