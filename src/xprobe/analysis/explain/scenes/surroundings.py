"""Reads the events that overlap some times on some threads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from xprobe.analysis.explain.causes import Cause, cause_of, cause_of_gpu_call
from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.explain.scenes.gpu_waits import full_queue_waits
from xprobe.analysis.explain.scenes.wakeups import Wakeup, throttled_ns, wakeup_of
from xprobe.analysis.explain.segments import Segment, merged
from xprobe.analysis.explain.subjects import WHOLE_PROCESS, Lane
from xprobe.analysis.profiles.stacks import Stack
from xprobe.analysis.relations import Relation, table_of_rows
from xprobe.capture.database import Statements, fetch_rows
from xprobe.events import HOST_CLOCK
from xprobe.kinds import GPU_WORK_KINDS, WAIT_KINDS, kinds_where, sql_list

statement = Statements(__file__)

# The cause of these waits depends on the `attrs` of their events. A GPU wait's does not.
_KINDS_WITH_DETAILS = kinds_where(lambda kind: kind.is_wait and kind.origin != "cuda")
# This has the fields of a `Lane`, as a plain tuple is far quicker to make.
_Key = tuple[int, int, int, str]
_Times = dict[tuple[int, int, int], list[tuple[int, int]]]
_THROTTLED = Cause("throttled", "stopped by a CPU quota")
# No shorter wait has a stack of its own.
_LONG_WAIT_NS = 500_000


class Surroundings:
    """Holds the events that overlap some times. Each list is by lane, in order of start."""

    def __init__(
        self, lookups: Lookups, times: Iterable[Segment[Lane]], all_threads: bool = False
    ) -> None:
        """Reads the events. With `all_threads`, a time stands for every thread of its process."""
        self.lookups, self._all_threads = lookups, all_threads
        # The waits and syscalls on each lane, and of those, the garbage collections.
        self.causes: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        self.collections: dict[_Key, list[Segment[Cause]]] = defaultdict(list)
        # Each sleep, up to when its thread had a CPU again, with what ended it.
        self.sleeps: dict[_Key, list[Segment[Wakeup]]] = defaultdict(list)
        # The other host spans, and the GPU work. Each is labelled with the id of its event group.
        self.spans: dict[_Key, list[Segment[int]]] = defaultdict(list)
        self.work: dict[_Key, list[Segment[int]]] = defaultdict(list)
        # The times and the stacks of the samples, by sampler and lane.
        self.samples: dict[tuple[str, _Key], list[tuple[int, Stack]]] = defaultdict(list)
        # This has the time asleep that each sample of a wait stands for.
        self.weights_ns: dict[tuple[_Key, int], int] = {}
        self._extents: dict[Lane, tuple[int, int]] = {}
        self._times: _Times = defaultdict(list)
        for start_ns, end_ns, lane in times:
            if start_ns < end_ns:
                self._add_time(lane, start_ns, end_ns)
                self._add_time(lane.process, start_ns, end_ns)
        self._read_spans()
        self._read_full_queues()
        self._read_samples()

    def extent(self, lane: Lane) -> tuple[int, int]:
        """Returns from when to when a lane was read. There may be holes in between."""
        return self._extents.get(lane.process if self._all_threads else lane, (0, 0))

    def _add_time(self, lane: Lane, start_ns: int, end_ns: int) -> None:
        self._times[lane.source, lane.pid, lane.tid].append((start_ns, end_ns))
        first_ns, last_ns = self._extents.get(lane, (start_ns, end_ns))
        self._extents[lane] = min(first_ns, start_ns), max(last_ns, end_ns)

    def _read_spans(self) -> None:
        """Sorts the spans that overlap the times into GPU work, waits and other spans."""
        lookups = self.lookups
        spans, _ = lookups.pairer.pair_all()
        whole = [
            str(index)
            for index, recorded in enumerate(lookups.recorded)
            if recorded.gpu or self._all_threads
        ]
        query = statement(
            "surroundings",
            pairs=spans,
            groups=lookups.pairer.groups.table,
            stretches=self._stretches(self._times),
            whole_sources=", ".join(whole) or "NULL",
            kinds_with_details=sql_list(_KINDS_WITH_DETAILS),
        )
        rows = fetch_rows(lookups.capture.database, query)
        for source, pid, tid, start_ns, end_ns, group_id, is_async, *attrs in rows:
            group = lookups.groups[group_id]
            lane = source, pid, tid, group.clock
            process = source, pid, WHOLE_PROCESS, group.clock
            span = start_ns, end_ns, group_id
            if group.kind in GPU_WORK_KINDS:
                self.work[process].append(span)
            elif group.kind in WAIT_KINDS:
                self._add_wait(lane, start_ns, end_ns, group.kind, group.name, *attrs)
            elif group.device is None and not is_async and not group.kind.startswith("kineto."):
                self.spans[lane].append(span)
                if lookups.recorded[source].gpu:
                    self.spans[process].append(span)
            if group.kind == "gpu_api" and (
                cause := cause_of_gpu_call(group.name, end_ns - start_ns)
            ):
                self.causes[lane].append((start_ns, end_ns, cause))

    def _read_full_queues(self) -> None:
        held_up = set()
        for lane, wait in full_queue_waits(self.lookups):
            first_ns, last_ns = self.extent(lane)
            if wait[0] < last_ns and wait[1] > first_ns:
                self.causes[lane].append(wait)
                held_up.add(lane)
        for lane in held_up:
            self.causes[lane].sort(key=lambda wait: (wait[0], -wait[1]))

    def _add_wait(
        self, lane: _Key, start_ns: int, end_ns: int, kind: str, name: str, *attrs: str | None
    ) -> None:
        cause = cause_of(kind, name, *attrs)
        header = self.lookups.capture.sources[lane[0]].header
        if cause.part == "unknown" and header and start_ns == header.start_ns:
            cause = cause._replace(what="in a call that began before the recording")
        self.causes[lane].append((start_ns, end_ns, cause))
        if cause.part == "gc":
            self.collections[lane].append((start_ns, end_ns, cause))
        elif cause.part == "unknown":
            self.sleeps[lane].append((start_ns, end_ns, wakeup_of(*attrs)))
        elif cause.part == "run_queue" and (ns := throttled_ns(*attrs)):
            self.causes[lane].append((start_ns, min(start_ns + ns, end_ns), _THROTTLED))

    def _read_samples(self) -> None:
        """Reads the samples with exact times, which py-spy's are not.

        The stack of a wait may have a time anywhere in that wait, so the times are widened.
        """
        times = {lane: list(own) for lane, own in self._times.items()}
        for (source, pid, tid, _), causes in self.causes.items():
            waits = [(start, end) for start, end, _ in causes if end - start >= _LONG_WAIT_NS]
            if (key := (source, pid, WHOLE_PROCESS if self._all_threads else tid)) in times:
                times[key] += waits
        stacks = self.lookups.stacks
        query = statement(
            "nearby_samples",
            samples=stacks.samples,
            stretches=self._stretches(times),
            lane=WHOLE_PROCESS if self._all_threads else "tid",
        )
        for sampler, source, pid, tid, ts_ns, stack, weight_ns in fetch_rows(
            self.lookups.capture.database, query
        ):
            lane = source, pid, tid, HOST_CLOCK
            self.samples[sampler, lane].append((ts_ns, stacks.get(source, stack)))
            if weight_ns:
                self.weights_ns[lane, ts_ns] = weight_ns

    def _stretches(self, times: Mapping[tuple[int, int, int], list[tuple[int, int]]]) -> Relation:
        """Returns a table of each lane's times, merged."""
        rows = [(*lane, *stretch) for lane, own in times.items() for stretch in merged(own)]
        columns = dict.fromkeys(("source", "pid", "lane", "from_ns", "to_ns"), "BIGINT")
        return table_of_rows(self.lookups.capture.database, "stretches", columns, rows)
