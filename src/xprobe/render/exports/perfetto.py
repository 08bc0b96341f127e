"""Exports Perfetto's protobuf, as track events."""

from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

from pydantic_core import from_json, to_json

from xprobe.analysis.timeline import Timeline, make_timeline, process_names, thread_names
from xprobe.capture.database import Statements, fetch_rows
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError

statement = Statements(__file__)

# These are Perfetto's types of track event.
_BEGIN, _END, _INSTANT = 1, 2, 3
_PACKETS_PER_CHUNK = 10_000

# This lists the end time and the end's attrs of each slice that is open, outermost first.
_OpenSlices = list[tuple[int, str | None]]


def chunks(capture: Capture) -> Iterator[bytes]:
    try:
        from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
    except ImportError:
        raise XprobeError(
            Code.FEATURE_UNAVAILABLE,
            "Writing Perfetto's format needs its Python package.",
            ["Run `pip install perfetto` in xprobe's environment, or use --format chrome."],
        ) from None
    timeline = make_timeline(capture)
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
        query = statement("perfetto", timeline=timeline.items, launches=timeline.launches)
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
        yield self._take()

    def _add(
        self, place: tuple[Any, ...], lanes: list[Any], kind: str, name: str, phase: str, *rest: Any
    ) -> None:
        """Adds one row of sql/perfetto.sql to the first of a place's tracks on which it nests."""
        start_ns, duration_ns, attrs, end_attrs, flow_ids, is_launched = rest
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
        if is_launched:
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
            if type(value) is int and -(2**63) <= value < 2**63:
                event.debug_annotations.add(name=key, int_value=value)
            else:
                text = value if isinstance(value, str) else to_json(value).decode()
                event.debug_annotations.add(name=key, string_value=text)
        return event

    def _track(self, lane: int, pid: int, tid: int, device: int | None, stream: int | None) -> int:
        """Describes a new track for a place, and returns its id. `lane` counts the place's
        tracks.
        """
        # Perfetto's own descriptors of processes and threads take only positive 32-bit ids.
        fits = 0 < pid < 2**31
        if pid not in self._processes:
            process = self._descriptor()
            self._processes[pid] = process.uuid
            process.name = self._process_names.get(pid, f"pid {pid}")
            if fits:
                process.process.pid, process.process.process_name = pid, process.name
        track = self._descriptor()
        track.parent_uuid = self._processes[pid]
        name = self._thread_names.get((pid, tid), f"thread {tid}")
        if device is not None:
            track.name = f"GPU {device}" + ("" if stream is None else f" stream {stream}")
        elif lane == 0 and fits and 0 < tid < 2**31:
            track.thread.pid, track.thread.tid, track.thread.thread_name = pid, tid, name
        else:
            track.name = name
        return int(track.uuid)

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
