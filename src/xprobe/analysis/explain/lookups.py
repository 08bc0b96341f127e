"""Answers the questions about a capture that do not depend on a time, such as a thread's name."""

from collections import defaultdict

from xprobe.analysis.explain.causes import Cause, cause_of_syscall
from xprobe.analysis.explain.recorded import Recorded, left_out_of
from xprobe.analysis.explain.segments import Segment
from xprobe.analysis.explain.subjects import Lane, Subject
from xprobe.analysis.groups import EventGroup
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.stacks import Stacks
from xprobe.events import HOST_CLOCK, BlockedRecord
from xprobe.kinds import REQUEST_KINDS
from xprobe.text import shorten


class Lookups:
    """Holds what all the steps of one explanation share."""

    def __init__(self, pairer: SpanPairer) -> None:
        self.pairer = pairer
        self.capture = pairer.groups.capture
        self.groups = pairer.groups.all
        of_source: list[list[EventGroup]] = [[] for _ in self.capture.sources]
        for group in self.groups:
            of_source[group.source].append(group)
        self.recorded = list(map(Recorded.of, self.capture.sources, of_source))
        self.stacks = Stacks(self.capture)
        # What /proc showed, for the sleeps that have no span.
        self.blocked = self._read_blocked()
        self._named_causes: dict[tuple[int, str, str], Cause] = {}

    def sample_period_ns(self, source: int) -> int | None:
        frequencies = self.stacks.frequencies_hz([source], "cpu")
        return 10**9 // max(frequencies) if frequencies else None

    def lacks_gil(self, lane: Lane) -> bool:
        """Says whether a thread may have waited for the GIL without that being recorded."""
        recorded = self.recorded[lane.source]
        left_out = left_out_of(self.capture.sources[lane.source], lane.pid)
        return (recorded.is_python and not recorded.gil) or "python:gil" in left_out

    def is_request(self, subject: Subject) -> bool:
        """Says whether a subject is the whole span of a request."""
        is_one_span = subject.start_group == subject.end_group
        return is_one_span and self.groups[subject.start_group].kind in REQUEST_KINDS

    def has_tasks(self, lane: Lane) -> bool:
        return self.recorded[lane.source].tasks or self.runs_goroutines(lane)

    def runs_goroutines(self, lane: Lane) -> bool:
        """Says whether a process is written in Go, so that its threads are shared by goroutines."""
        process = self.capture.sources[lane.source].processes.get(lane.pid)
        return bool(process and process.runtime == "go") or self.recorded[lane.source].is_go

    def named_cause(self, group_id: int, part: str, prefix: str) -> Cause:
        """Returns a cause that names an event group, the same one for all the names of a row."""
        if not (cause := self._named_causes.get((group_id, part, prefix))):
            group = self.groups[group_id]
            selector = selector_of_row(
                group.kind, group.row_name, group.name, role=group.torch_role
            )
            cause = Cause(part, prefix + shorten(group.row_name), selector=selector)
            self._named_causes[group_id, part, prefix] = cause
        return cause

    def thread_name(self, lane: Lane) -> str | None:
        record = self.capture.sources[lane.source].threads.get((lane.pid, lane.tid))
        return record.name if record else None

    def program_name(self, lane: Lane) -> str | None:
        """Returns the name of a process's main thread, or where Python chose that, of its file."""
        name = self.thread_name(lane._replace(tid=lane.pid))
        process = self.capture.sources[lane.source].processes.get(lane.pid)
        if name in (None, "MainThread") and process and process.command:
            first = process.command if isinstance(process.command, str) else process.command[0]
            return first.partition(" ")[0].rpartition("/")[2].removesuffix(":")
        return name

    def thread_label(self, lane: Lane) -> str:
        name = self.thread_name(lane)
        return f"thread {lane.tid}" + (f" ({name})" if name else "")

    def _read_blocked(self) -> dict[Lane, list[Segment[Cause]]]:
        blocked: dict[Lane, list[Segment[Cause]]] = defaultdict(list)
        for index, source in enumerate(self.capture.sources):
            for record in source.others:
                if isinstance(record, BlockedRecord):
                    cause = cause_of_syscall(record.syscall, {"args": record.args})
                    if cause.part == "on_cpu":
                        cause = Cause("unknown", f"blocked in {cause.what}")
                    lane = Lane(index, record.pid, record.tid, HOST_CLOCK)
                    blocked[lane].append((record.start_ns, record.end_ns, cause))
        return blocked
