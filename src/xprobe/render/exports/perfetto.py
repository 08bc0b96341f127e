"""Exports Perfetto's protobuf, as track events."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, groupby
from typing import Any

from pydantic_core import from_json, to_json

from xprobe.analysis.measure.question import Question
from xprobe.analysis.relations import Relation
from xprobe.analysis.timeline import Timeline, make_timeline, process_names, thread_names
from xprobe.capture.database import Statements, fetch_rows
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.render.exports import EVERYTHING

statement = Statements(__file__)

# These are Perfetto's types of track event.
_BEGIN, _END, _INSTANT = 1, 2, 3
_PACKETS_PER_CHUNK = 10_000
_PAIRS = """SELECT track_pid, name, label, start_ns, end_ns, args FROM {pairs}
ORDER BY track_pid, start_ns, end_ns, start_line"""

# This lists the end time and the end's attrs of each slice that is open, outermost first.
_OpenSlices = list[tuple[int, str | None]]


def chunks(capture: Capture, question: Question = EVERYTHING) -> Iterator[bytes]:
    try:
        from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
    except ImportError:
        raise XprobeError(
            Code.FEATURE_UNAVAILABLE,
            "Writing Perfetto's format needs its Python package.",
            ["Run `pip install perfetto` in xprobe's environment, or use --format chrome."],
        ) from None
    timeline = make_timeline(capture, question)
    capture.warnings += timeline.warnings
    return _Writer(capture, Trace()).chunks(timeline)


class _Writer:
    """Turns a timeline into packets, and hands them out in chunks."""

    def __init__(self, capture: Capture, trace: Any) -> None:
        self._capture, self._trace = capture, trace
        self._uuids = count(1)
        self._processes: dict[int, int] = {}
        self._process_names, self._thread_names = process_names(capture), thread_names(capture)
        ((earliest,),) = capture.database.execute("SELECT min(ts_ns) FROM event_rows").fetchall()
        # Perfetto's timestamps are unsigned.
        self._shift_ns = max(-(earliest or 0), 0)

    def chunks(self, timeline: Timeline) -> Iterator[bytes]:
        query = statement(
            "perfetto",
            timeline=timeline.items,
            launches=timeline.launches,
            wakeups=timeline.wakeups,
        )
        rows = fetch_rows(self._capture.database, query)
        # A place is a pid, a tid, a device and a stream.
        for place, items in groupby(rows, key=lambda row: row[:4]):
            # Slices on a track must nest, so one that does not goes on a further track.
            lanes: list[tuple[int, _OpenSlices]] = []
            for item in items:
                self._add(place, lanes, *item[4:])
                if len(self._trace.packet) >= _PACKETS_PER_CHUNK:
                    yield self._take()
            for track, stack in lanes:
                self._close(track, stack, 2**63)
        if timeline.pairs:
            yield from self._pair_chunks(timeline.pairs)
        yield self._take()

    def _pair_chunks(self, pairs: Relation) -> Iterator[bytes]:
        """Adds each pair as a slice on a track of its process. Pairs that overlap go apart."""
        rows = fetch_rows(self._capture.database, _PAIRS.format(pairs=pairs))
        for pid, own in groupby(rows, key=lambda row: row[0]):
            # This heap has each track, by the time from which it is free.
            tracks: list[tuple[int, int]] = []
            for _, name, label, start_ns, end_ns, args in own:
                if tracks and tracks[0][0] <= start_ns:
                    _, track = heappop(tracks)
                else:
                    descriptor = self._track_in_process(pid)
                    descriptor.name, track = name, descriptor.uuid
                heappush(tracks, (end_ns, track))
                event = self._event(track, _BEGIN, start_ns, args)
                event.name = name + label
                event.categories.append("pair")
                self._event(track, _END, end_ns, None)
                if len(self._trace.packet) >= _PACKETS_PER_CHUNK:
                    yield self._take()

    def _add(
        self, place: tuple[Any, ...], lanes: list[Any], kind: str, name: str, phase: str, *rest: Any
    ) -> None:
        """Adds one row of sql/perfetto.sql to the first of a place's tracks on which it nests."""
        start_ns, duration_ns, attrs, end_attrs, flow_ids, ends_flows = rest
        is_slice = duration_ns is not None and duration_ns >= 0
        end_ns = start_ns + (duration_ns if is_slice else 0)
        for track, stack in lanes:
            self._close(track, stack, start_ns)
            if not stack or stack[-1][0] >= end_ns:
                break
        else:
            track, stack = self._track(len(lanes), *place), []
            lanes.append((track, stack))
        event = self._event(track, _BEGIN if is_slice else _INSTANT, start_ns, attrs)
        event.name = name if is_slice or phase == "instant" else f"{name} ({phase} only)"
        event.categories.append(kind)
        if ends_flows:
            event.terminating_flow_ids.extend(flow_ids or ())
        else:
            event.flow_ids.extend(flow_ids or ())
        if is_slice:
            stack.append((end_ns, None if end_attrs == attrs else end_attrs))

    def _close(self, track: int, stack: _OpenSlices, until_ns: int) -> None:
        """Ends the open slices of a track that are over by `until_ns`."""
        while stack and stack[-1][0] <= until_ns:
            self._event(track, _END, *stack.pop())

    def _event(self, track: int, kind: int, ts_ns: int, attrs: str | None) -> Any:
        """Adds a track event, with attrs as its annotations, and returns it."""
        packet = self._trace.packet.add(
            timestamp=ts_ns + self._shift_ns, trusted_packet_sequence_id=1
        )
        event = packet.track_event
        event.type, event.track_uuid = kind, track
        values = from_json(attrs) if attrs else None
        if not isinstance(values, dict):
            return event
        for key, value in values.items():
            if key == "values" and isinstance(value, dict):
                # As entries, those of a span's begin and those of its end are shown together.
                entries = event.debug_annotations.add(name=key).dict_entries
                for name, item in value.items():
                    _annotate(entries, name, item)
            else:
                _annotate(event.debug_annotations, key, value)
        return event

    def _track(self, lane: int, pid: int, tid: int, device: int | None, stream: int | None) -> int:
        """Describes a new track for a place, and returns its id. `lane` counts the place's
        tracks.
        """
        track = self._track_in_process(pid)
        name = self._thread_names.get((pid, tid), f"thread {tid}")
        if device is not None:
            track.name = f"GPU {device}" + ("" if stream is None else f" stream {stream}")
        elif lane == 0 and _fits(pid) and _fits(tid):
            track.thread.pid, track.thread.tid, track.thread.thread_name = pid, tid, name
        else:
            track.name = name
        return int(track.uuid)

    def _track_in_process(self, pid: int) -> Any:
        """Returns the descriptor of a new track under a process."""
        if pid not in self._processes:
            process = self._descriptor()
            self._processes[pid] = process.uuid
            process.name = self._process_names.get(pid, f"pid {pid}")
            if _fits(pid):
                process.process.pid, process.process.process_name = pid, process.name
        track = self._descriptor()
        track.parent_uuid = self._processes[pid]
        return track

    def _descriptor(self) -> Any:
        descriptor = self._trace.packet.add(trusted_packet_sequence_id=1).track_descriptor
        descriptor.uuid = next(self._uuids)
        return descriptor

    def _take(self) -> bytes:
        """Returns the packets so far as bytes. A trace is a list of packets, so chunks simply
        join.
        """
        data: bytes = self._trace.SerializeToString()
        self._trace = type(self._trace)()
        return data


def _fits(number: int) -> bool:
    """Says whether Perfetto's own descriptors of processes and threads take a number as an id."""
    return 0 < number < 2**31


def _annotate(annotations: Any, name: str, value: Any) -> None:
    if type(value) is int and -(2**63) <= value < 2**63:
        annotations.add(name=name, int_value=value)
    else:
        text = value if isinstance(value, str) else to_json(value).decode()
        annotations.add(name=name, string_value=text)
