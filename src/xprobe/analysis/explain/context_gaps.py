"""Finds the times for which a capture lacks the context of an instance.

No event says that a thread is running. That is inferred from there being no event of its absence,
which holds only where every absence would have been written. Elsewhere there is a gap.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from xprobe.analysis.explain.recorded import Recorded, left_out_of
from xprobe.analysis.explain.segments import Segment, Track, merged, paint
from xprobe.analysis.explain.subjects import Subject
from xprobe.analysis.groups import EventGroup, selects_any
from xprobe.analysis.relations import table_of_rows
from xprobe.capture.database import Statements
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.events import HOST_CLOCK, ContextRecord, Footer, Header
from xprobe.kinds import KERNEL_KINDS, KINDS, PYTHON_KINDS, REQUEST_KINDS, sql_list
from xprobe.notices import NoticeCode

statement = Statements(__file__)

# This is the reason for a gap where scheduling was not recorded at all. It has no text, because
# another notice covers that case.
NOT_RECORDED = ""

_LOST = "events were lost then"
NOT_KEPT = "its context was not kept"
_EARLIEST_NS, _LATEST_NS = -(2**63), 2**63 - 1
# A loss is written when it is noticed, which is at most this much later unless xprobe stalled.
_LOSS_LAG_NS = 10**9
# These share one ring and one switch with the scheduling events, so they start and end with those.
_KERNEL_KINDS = sql_list(KERNEL_KINDS)
_AGENT_KINDS = sql_list([*PYTHON_KINDS, "task", "torch", "nvtx", "gpu_api"])


class ContextGaps:
    """Finds the times at which an instance lacks its context, and the reason for each."""

    def __init__(
        self,
        capture: Capture,
        groups: Sequence[EventGroup],
        recorded: Sequence[Recorded],
        are_pairs: bool,
    ) -> None:
        self._capture, self._groups, self._are_pairs = capture, groups, are_pairs
        self._sources = {
            index: source
            for index, source in enumerate(capture.sources)
            if recorded[index].scheduling
        }
        self._events: Counter[int] = Counter()
        for group in groups:
            self._events[group.source] += group.events
        self._with_scheduling: set[tuple[int, int]] = set()
        self._seen_running: dict[tuple[int, ...], tuple[int, int]] = {}
        # Two lists for each source: when each loss was noticed, in order, and the earliest time at
        # which that loss or any later one may have begun.
        self._losses: dict[int, tuple[list[int], list[int]]] = {}
        self._kept = {index: _kept_context(source) for index, source in self._sources.items()}
        self._missed = {index: _missed_context(source) for index, source in self._sources.items()}
        self._whole_reasons: dict[tuple[int, int], str | None] = {}
        if self._sources:
            self._read_threads()
            self._read_losses()

    def of(self, subject: Subject) -> list[Segment[str | None]]:
        """Returns segments that fill a subject's time. Each has the reason for a gap, or None."""
        start_ns, end_ns = subject.start_ns, subject.end_ns
        if subject.source not in self._sources or not subject.end_tid:
            return [(start_ns, end_ns, NOT_RECORDED)]
        if reason := self.why_wholly_unknown(subject):
            return [(start_ns, end_ns, reason)]
        return paint(start_ns, end_ns, enumerate(self._partial_gaps(subject)), None)

    def why_wholly_unknown(self, subject: Subject) -> str | None:
        """Returns the reason, if there is one, why no part of a subject has trustworthy context."""
        if subject.source not in self._sources:
            return None
        if subject.clock != HOST_CLOCK:
            return "it is on another clock than the scheduling events"
        if (process := (subject.source, subject.end_pid)) not in self._whole_reasons:
            self._whole_reasons[process] = self._why_process_is_unknown(*process)
        if reason := self._whole_reasons[process]:
            return reason
        noticed, begun = self._losses.get(subject.source, ([], []))
        if (at := bisect_left(noticed, subject.start_ns)) < len(noticed):
            # An absence is written as it ends, and a plug-in's span may end long before that.
            is_plugin = self._groups[subject.end_group].kind not in KINDS
            return _LOST if begun[at] < subject.end_ns or is_plugin else None
        return None

    def _why_process_is_unknown(self, index: int, pid: int) -> str | None:
        """Returns the reason, if there is one, why a whole process lacks context."""
        source = self._sources[index]
        if source.footer and source.footer.events:
            lacks_events = self._events[index] < source.footer.events
        else:
            lacks_events = self._capture.skipped_lines > 0
        if lacks_events:
            return "events are missing from the file"
        if source.has_untimed_loss:
            return "events were lost at an unknown time"
        if (index, pid) not in self._with_scheduling and not _was_followed(source, pid):
            return "its process's scheduling was not recorded"
        return None

    def _partial_gaps(self, subject: Subject) -> Iterator[Segment[str | None]]:
        """Yields the times that lack context, with their reasons. An earlier reason wins."""
        start_ns, end_ns = subject.start_ns, subject.end_ns
        if (kept := self._kept_times(subject)) is not None:
            for first_ns, last_ns, is_kept in paint(start_ns, end_ns, kept, False):
                if not is_kept:
                    yield first_ns, last_ns, NOT_KEPT
        for first_ns, last_ns in self._missed[subject.source].get(subject.end_pid, ()):
            yield first_ns, last_ns, "its process was not being recorded then"
        # A record of kept context already ends where its thread was last seen.
        if kept and self._kept[subject.source]:
            return
        # An absence that is under way as the recording begins or ends has no span.
        thread = subject.source, subject.end_pid, subject.end_tid, subject.window_ns
        if seen := self._seen_running.get(thread):
            yield start_ns, seen[0], "before its thread was first seen"
            yield seen[1], end_ns, "after its thread was last seen"
        else:
            yield start_ns, end_ns, "its thread was not seen while scheduling was recorded"

    def _kept_times(self, subject: Subject) -> list[tuple[int, Segment[bool]]] | None:
        """Lists the times for which `--min-duration` kept a subject's context. None means all."""
        source = self._sources[subject.source]
        header = source.header or Header()
        if not header.min_duration_ns or header.pair:
            return None
        if threads := self._kept[subject.source]:
            kept = threads.get((subject.end_pid, subject.end_tid), Track([]))
            return [(0, segment) for segment in kept.overlapping(subject.start_ns, subject.end_ns)]
        # Release 0.1.0 wrote no such records. It kept the context of the built-in collectors'
        # spans that were named, if it had the memory, the room and the time.
        group = self._groups[subject.start_group]
        is_named = group.kind in KINDS and selects_any(header.selectors, group)
        ran_out = _has_warning(source, NoticeCode.CONTEXT_LOST) or not source.is_finished
        ran_out |= (source.footer or Footer()).stop_reason in ("max_events", "error")
        return None if is_named and not self._are_pairs and not ran_out else []

    def _read_threads(self) -> None:
        """Finds which processes have scheduling events, and when each thread was seen running."""
        database = self._capture.database
        rows = database.execute(
            "SELECT source, min(ts_ns), max(ts_ns), "
            "list(DISTINCT pid) FILTER (kind IN ('sched', 'syscall')) "
            f"FROM event_rows WHERE kind IN ({_KERNEL_KINDS}) AND clock IS NULL GROUP BY source"
        ).fetchall()
        self._with_scheduling = {(index, pid) for index, *_, pids in rows for pid in pids or ()}
        kernel_times = {index: (first_ns, last_ns) for index, first_ns, last_ns, _ in rows}
        times = [
            (
                index,
                *_context_time(source, *kernel_times.get(index, (_LATEST_NS, _EARLIEST_NS))),
                _has_warning(source, NoticeCode.WINDOW_OPENED_LATE),
            )
            for index, source in self._sources.items()
        ]
        columns = dict.fromkeys(("source", "from_ns", "to_ns"), "BIGINT")
        columns["opened_late"] = "BOOLEAN"
        query = statement(
            "seen_running",
            context_times=table_of_rows(database, "context_times", columns, times),
            kernel_kinds=_KERNEL_KINDS,
            agent_kinds=_AGENT_KINDS,
            request_kinds=sql_list(REQUEST_KINDS),
        )
        self._seen_running = {row[:4]: row[4:] for row in database.execute(query).fetchall()}

    def _read_losses(self) -> None:
        """Finds from when to when events may have been lost.

        A ring that is full takes no event, so a loss may reach back to the last event that it took.
        """
        losses = [
            (index, loss.ts_ns, loss.collector != "agent")
            for index, source in self._sources.items()
            for loss in source.losses
            if loss.ts_ns is not None and not loss.is_of_samples
        ]
        if not losses:
            return
        columns = {"source": "BIGINT", "noticed_ns": "HUGEINT", "is_kernel": "BOOLEAN"}
        database = self._capture.database
        query = statement(
            "loss_times",
            losses=table_of_rows(database, "losses", columns, losses),
            kernel_kinds=_KERNEL_KINDS,
            lag_ns=_LOSS_LAG_NS,
        )
        for index, noticed, begun in database.execute(query).fetchall():
            earliest_from_last = list(accumulate(reversed(begun), min))
            self._losses[index] = noticed, earliest_from_last[::-1]


def _context_time(source: Source, first_event_ns: int, last_event_ns: int) -> tuple[int, int]:
    """Returns from when to when scheduling was surely recorded, given the kernel's own events."""
    header, footer = source.header or Header(), source.footer or Footer()
    armed_ns = header.start_ns
    if header.clock_pairs and not footer.ends_together:
        # `start_ns` may be from before the first collector was armed, and this is after the last.
        armed_ns = header.clock_pairs[0].monotonic_ns
    from_ns = _EARLIEST_NS if armed_ns is None else min(armed_ns, first_event_ns)
    # The kernel's ring was not read to its end if the recording was cut off.
    reached_limit = footer.stop_reason in ("samples", "max_events") and not footer.ends_together
    if reached_limit or footer.stop_reason == "error" or not source.is_finished:
        return from_ns, last_event_ns
    return from_ns, _LATEST_NS if footer.end_ns is None else footer.end_ns


def _was_followed(source: Source, pid: int) -> bool:
    """Says whether a process with no scheduling event was recorded, and so never left its CPU."""
    header = source.header or Header()
    is_unlisted = any(
        notice.code == NoticeCode.PROCESS_LEFT_OUT and notice.message.startswith("More processes")
        for notice in source.warnings
    )
    if is_unlisted or left_out_of(source, pid):
        return False
    if header.pid is None or pid in (header.pid, *(header.pids or ())):
        return True
    has_all_children = header.children and not _has_warning(
        source, NoticeCode.CHILDREN_NOT_FOLLOWED
    )
    return bool(has_all_children) and pid in source.processes


def _kept_context(source: Source) -> dict[tuple[int, int], Track[bool]]:
    """Maps each pid and tid to the times for which `--min-duration` kept their context."""
    times: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for record in source.others:
        if isinstance(record, ContextRecord) and record.task is None:
            times[record.pid, record.tid].append((record.start_ns, record.end_ns))
    return {
        thread: Track([(start_ns, end_ns, True) for start_ns, end_ns in merged(own)])
        for thread, own in times.items()
    }


def _missed_context(source: Source) -> dict[int, list[tuple[int, int]]]:
    """Maps each pid to the times at which its process ran without its context being recorded."""
    times: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for missed in source.all_missed:
        if not missed.selectors or _names_context(missed.selectors):
            times[missed.pid].append((missed.start_ns, missed.end_ns))
    return times


def _names_context(selectors: Iterable[str]) -> bool:
    return any(text.startswith(("sched:", "python:gc")) for text in selectors)


def _has_warning(source: Source, code: str) -> bool:
    return any(notice.code == code for notice in source.warnings)
