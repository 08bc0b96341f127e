"""What else the threads of some instances did meanwhile."""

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
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.spans import pair_spans
from xprobe.analysis.profiles.stacks import Stack, Stacks
from xprobe.analysis.shapes import Shape
from xprobe.capture.database import create_table, fetch_rows
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import HOST_CLOCK, BlockedRecord
from xprobe.kinds import GPU_WORK_KINDS, WAIT_KINDS
from xprobe.text import shorten

statement = Statements(__file__)

# A lane, as a plain tuple is far quicker to make.
_Key = tuple[int, int, int, str]


class Surroundings:
    """Each list is by lane, in the order of starts. It uses the table `samples`."""

    def __init__(
        self, capture: Capture, shapes: Sequence[Shape], subjects: Sequence[Subject]
    ) -> None:
        self._capture, self.shapes = capture, shapes
        of_source: list[list[Shape]] = [[] for _ in capture.sources]
        for shape in shapes:
            of_source[shape.source].append(shape)
        self.recorded = list(map(Recorded.of, capture.sources, of_source))
        self.causes: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        self.collections: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        # What /proc showed, for the sleeps that have no span.
        self.blocked: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        # The labels of these two are the numbers of shapes.
        self.spans: dict[_Key, list[Segment[int]]] = defaultdict(list)
        self.work: dict[_Key, list[Segment[int]]] = defaultdict(list)
        self.samples: dict[_Key, list[tuple[int, Stack]]] = defaultdict(list)
        # From the first start of its subjects to their last end.
        self.extents: dict[Lane, tuple[int, int]] = {}
        self._named_causes: dict[tuple[int, str, str], Cause] = {}
        self._stacks = Stacks(capture)
        self._define_stretches(subjects)
        self._read_spans()
        self._read_samples()
        self._read_blocked()

    def sample_period_ns(self, source: int) -> int | None:
        frequencies = self._stacks.frequencies_hz([source], "cpu")
        return 10**9 // max(frequencies) if frequencies else None

    def lacks_gil(self, lane: Lane) -> bool:
        """Whether it may have waited for the GIL without that being recorded."""
        recorded = self.recorded[lane.source]
        left_out = left_out_of(self._capture.sources[lane.source], lane.pid)
        return (recorded.is_python and not recorded.gil) or "python:gil" in left_out

    def named_cause(self, number: int, part: str, prefix: str) -> Cause:
        """Returns a shape as a cause. All the names of one row are the same cause."""
        if not (cause := self._named_causes.get((number, part, prefix))):
            shape = self.shapes[number]
            selector = selector_of_row(shape.kind, shape.row_name, shape.name)
            cause = Cause(part, prefix + shorten(shape.row_name), selector=selector)
            self._named_causes[number, part, prefix] = cause
        return cause

    def thread_name(self, lane: Lane, tid: int) -> str:
        record = self._capture.sources[lane.source].threads.get((lane.pid, tid))
        return f"thread {tid}" + (f" ({record.name})" if record and record.name else "")

    def _define_stretches(self, subjects: Sequence[Subject]) -> None:
        times: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
        for each in subjects:
            for lane in (each.lane, each.process) if each.latency_ns > 0 else ():
                times[lane[:3]].append((each.start_ns, each.end_ns))
                first_ns, last_ns = self.extents.get(lane, (each.start_ns, each.end_ns))
                self.extents[lane] = min(first_ns, each.start_ns), max(last_ns, each.end_ns)
        rows = [(*lane, *each) for lane, same in times.items() for each in merged(same)]
        columns = dict.fromkeys(("source", "pid", "lane", "from_ns", "to_ns"), "BIGINT")
        create_table(self._capture.database, "stretches", columns, rows)

    def _read_spans(self) -> None:
        database = self._capture.database
        pair_spans(database, self.shapes, with_lines=True)
        with_gpu = [str(index) for index, each in enumerate(self.recorded) if each.gpu]
        query = statement("surroundings", gpu_sources=", ".join(with_gpu) or "NULL")
        for source, pid, tid, start_ns, end_ns, number, is_async, *attrs in fetch_rows(
            database, query
        ):
            shape, cause = self.shapes[number], None
            lane = source, pid, tid, shape.clock
            if shape.kind in GPU_WORK_KINDS:
                self.work[source, pid, WHOLE_PROCESS, shape.clock].append(
                    (start_ns, end_ns, number)
                )
            elif shape.kind in WAIT_KINDS:
                cause = cause_of(shape.kind, shape.name, *attrs)
            elif shape.device is None and not is_async and not shape.kind.startswith("kineto."):
                self.spans[lane].append(span := (start_ns, end_ns, number))
                if self.recorded[source].gpu:
                    self.spans[source, pid, WHOLE_PROCESS, shape.clock].append(span)
            if shape.kind == "gpu_api":
                cause = cause_of_gpu_call(shape.name, end_ns - start_ns)
            if cause:
                self.causes[lane].append((start_ns, end_ns, cause))
            if cause and cause.part == "gc":
                self.collections[lane].append((start_ns, end_ns, cause))

    def _read_samples(self) -> None:
        """Not py-spy's, whose times are too rough to place."""
        rows = self._capture.database.execute(
            "SELECT sampled.source, sampled.pid, tid, ts_ns, stack FROM sampled "
            "ASOF JOIN stretches ON stretches.source = sampled.source "
            "AND stretches.pid = sampled.pid AND lane = tid AND ts_ns >= from_ns "
            "WHERE ts_ns < to_ns AND sampler = 'cpu' ORDER BY ts_ns"
        )
        for source, pid, tid, ts_ns, stack in rows.fetchall():
            self.samples[source, pid, tid, HOST_CLOCK].append(
                (ts_ns, self._stacks.get(source, stack))
            )

    def _read_blocked(self) -> None:
        for index, source in enumerate(self._capture.sources):
            for each in source.others:
                if isinstance(each, BlockedRecord):
                    cause = cause_of_syscall(each.syscall, {"args": each.args})._replace(who="")
                    if cause.part == "on_cpu":
                        cause = Cause("unknown", f"blocked in {cause.what}")
                    lane = index, each.pid, each.tid, HOST_CLOCK
                    self.blocked[lane].append((each.start_ns, each.end_ns, cause))
