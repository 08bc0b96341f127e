"""Reads the events that overlap the instances being explained, on those instances' threads."""

from collections import defaultdict
from collections.abc import Sequence

from xprobe.analysis.explain.causes import (
    Cause,
    cause_of,
    cause_of_gpu_call,
    cause_of_syscall,
)
from xprobe.analysis.explain.recorded import Recorded, left_out_of
from xprobe.analysis.explain.segments import Segment, merged
from xprobe.analysis.explain.subjects import WHOLE_PROCESS, Lane, Subject
from xprobe.analysis.groups import EventGroup
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.stacks import Stack, Stacks
from xprobe.analysis.relations import Relation, table_of_rows
from xprobe.capture.database import Statements, fetch_rows
from xprobe.events import HOST_CLOCK, BlockedRecord
from xprobe.kinds import GPU_WORK_KINDS, WAIT_KINDS, kinds_where, sql_list
from xprobe.text import shorten

statement = Statements(__file__)

# The cause of these waits depends on the `attrs` of their events. A GPU wait's does not.
_KINDS_WITH_DETAILS = kinds_where(lambda kind: kind.is_wait and kind.origin != "cuda")
# This has the fields of a `Lane`, as a plain tuple is far quicker to make.
_Key = tuple[int, int, int, str]


class Surroundings:
    """Holds the events that overlap some subjects. Each list is by lane, in order of start."""

    def __init__(self, pairer: SpanPairer, subjects: Sequence[Subject]) -> None:
        capture = self._capture = pairer.groups.capture
        self.groups = pairer.groups.all
        of_source: list[list[EventGroup]] = [[] for _ in capture.sources]
        for group in self.groups:
            of_source[group.source].append(group)
        self.recorded = list(map(Recorded.of, capture.sources, of_source))
        # The waits and syscalls on each lane, and of those, the garbage collections.
        self.causes: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        self.collections: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        # What /proc showed, for the sleeps that have no span.
        self.blocked: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        # The other host spans, and the GPU work. Each is labelled with the id of its event group.
        self.spans: dict[_Key, list[Segment[int]]] = defaultdict(list)
        self.work: dict[_Key, list[Segment[int]]] = defaultdict(list)
        self.samples: dict[_Key, list[tuple[int, Stack]]] = defaultdict(list)
        # For each lane, the time from the first start of its subjects to their last end.
        self.extents: dict[Lane, tuple[int, int]] = {}
        self._named_causes: dict[tuple[int, str, str], Cause] = {}
        self._stacks = Stacks(capture)
        stretches = self._stretches(subjects)
        self._read_spans(pairer, stretches)
        self._read_samples(stretches)
        self._read_blocked()

    def sample_period_ns(self, source: int) -> int | None:
        frequencies = self._stacks.frequencies_hz([source], "cpu")
        return 10**9 // max(frequencies) if frequencies else None

    def lacks_gil(self, lane: Lane) -> bool:
        """Says whether a thread may have waited for the GIL without that being recorded."""
        recorded = self.recorded[lane.source]
        left_out = left_out_of(self._capture.sources[lane.source], lane.pid)
        return (recorded.is_python and not recorded.gil) or "python:gil" in left_out

    def named_cause(self, group_id: int, part: str, prefix: str) -> Cause:
        """Returns a cause that names an event group. All the names of one row are the same
        cause.
        """
        if not (cause := self._named_causes.get((group_id, part, prefix))):
            group = self.groups[group_id]
            selector = selector_of_row(group.kind, group.row_name, group.name)
            cause = Cause(part, prefix + shorten(group.row_name), selector=selector)
            self._named_causes[group_id, part, prefix] = cause
        return cause

    def thread_name(self, lane: Lane, tid: int) -> str:
        record = self._capture.sources[lane.source].threads.get((lane.pid, tid))
        return f"thread {tid}" + (f" ({record.name})" if record and record.name else "")

    def _stretches(self, subjects: Sequence[Subject]) -> Relation:
        """Returns the times that subjects cover on each lane, merged. It also sets `extents`."""
        times: dict[tuple[int, int, int], list[tuple[int, int]]] = defaultdict(list)
        for subject in subjects:
            if subject.latency_ns <= 0:
                continue
            start_ns, end_ns = subject.start_ns, subject.end_ns
            for lane in (subject.lane, subject.process):
                times[lane.source, lane.pid, lane.tid].append((start_ns, end_ns))
                first_ns, last_ns = self.extents.get(lane, (start_ns, end_ns))
                self.extents[lane] = min(first_ns, start_ns), max(last_ns, end_ns)
        rows = [(*lane, *stretch) for lane, own in times.items() for stretch in merged(own)]
        columns = dict.fromkeys(("source", "pid", "lane", "from_ns", "to_ns"), "BIGINT")
        return table_of_rows(self._capture.database, "stretches", columns, rows)

    def _read_spans(self, pairer: SpanPairer, stretches: Relation) -> None:
        """Sorts the spans that overlap the stretches into GPU work, waits and other spans."""
        spans, _ = pairer.pair_all()
        with_gpu = [str(index) for index, recorded in enumerate(self.recorded) if recorded.gpu]
        query = statement(
            "surroundings",
            pairs=spans,
            groups=pairer.groups.table,
            stretches=stretches,
            gpu_sources=", ".join(with_gpu) or "NULL",
            kinds_with_details=sql_list(_KINDS_WITH_DETAILS),
        )
        rows = fetch_rows(self._capture.database, query)
        for source, pid, tid, start_ns, end_ns, group_id, is_async, *attrs in rows:
            group, cause = self.groups[group_id], None
            lane = source, pid, tid, group.clock
            process = source, pid, WHOLE_PROCESS, group.clock
            span = start_ns, end_ns, group_id
            if group.kind in GPU_WORK_KINDS:
                self.work[process].append(span)
            elif group.kind in WAIT_KINDS:
                cause = cause_of(group.kind, group.name, *attrs)
            elif group.device is None and not is_async and not group.kind.startswith("kineto."):
                self.spans[lane].append(span)
                if self.recorded[source].gpu:
                    self.spans[process].append(span)
            if group.kind == "gpu_api":
                cause = cause_of_gpu_call(group.name, end_ns - start_ns)
            if cause:
                self.causes[lane].append((start_ns, end_ns, cause))
                if cause.part == "gc":
                    self.collections[lane].append((start_ns, end_ns, cause))

    def _read_samples(self, stretches: Relation) -> None:
        """Reads perf's samples within the stretches. The times of py-spy's are too rough."""
        rows = self._capture.database.execute(
            "SELECT samples.source, samples.pid, tid, ts_ns, stack "
            f"FROM {self._stacks.samples} AS samples "
            f"ASOF JOIN {stretches} AS stretches ON stretches.source = samples.source "
            "AND stretches.pid = samples.pid AND lane = tid AND ts_ns >= from_ns "
            "WHERE ts_ns < to_ns AND sampler = 'cpu' ORDER BY ts_ns"
        )
        for source, pid, tid, ts_ns, stack in rows.fetchall():
            self.samples[source, pid, tid, HOST_CLOCK].append(
                (ts_ns, self._stacks.get(source, stack))
            )

    def _read_blocked(self) -> None:
        for index, source in enumerate(self._capture.sources):
            for record in source.others:
                if isinstance(record, BlockedRecord):
                    cause = cause_of_syscall(record.syscall, {"args": record.args})._replace(who="")
                    if cause.part == "on_cpu":
                        cause = Cause("unknown", f"blocked in {cause.what}")
                    lane = index, record.pid, record.tid, HOST_CLOCK
                    self.blocked[lane].append((record.start_ns, record.end_ns, cause))
