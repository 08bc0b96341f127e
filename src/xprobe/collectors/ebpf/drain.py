"""The ctypes face of native/drain, and the JSON templates that it fills."""

import ctypes
import json
import os
from collections.abc import Callable, Mapping
from functools import cache

from xprobe.collectors.ebpf.layout import XP, xp
from xprobe.collectors.ebpf.probes.points import Point, Value
from xprobe.collectors.sink import LineSink
from xprobe.native import load_drain

_BATCH_BYTES = 1 << 20
_PHASES = {XP.SHAPE_BEGIN: "begin", XP.SHAPE_INSTANT: "instant"}


@cache
def library() -> ctypes.CDLL:
    loaded = load_drain()
    pointer, u32, u64 = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64
    loaded.xp_drain_create.restype = pointer
    loaded.xp_drain_create.argtypes = [ctypes.c_int, u64, u32]
    loaded.xp_drain_destroy.argtypes = [pointer]
    loaded.xp_drain_define.argtypes = [pointer, u32, u32, pointer, u32, pointer, u32, ctypes.c_int]
    loaded.xp_drain_read.argtypes = [pointer, pointer, u64, pointer]
    return loaded


def phase_of(shape: int) -> str:
    return _PHASES.get(shape, "end")


def _head(member: str) -> Value:
    field = getattr(xp.record, member)
    return Value(field.offset - ctypes.sizeof(xp.record), field.size, XP.HOLE_UNSIGNED)


def _hits(member: str) -> Value:
    field = getattr(xp.hits, member)
    return Value(_head("hits").offset + field.offset, field.size, XP.HOLE_UNSIGNED)


def _event(point: Point, shape: int) -> dict[str, object]:
    phase = phase_of(shape)
    event: dict[str, object] = {"kind": point.probe.kind, "phase": phase}
    event |= {member: _head(member) for member in ("ts_ns", "pid", "tid")}
    event["name"] = point.probe.name
    if phase != "instant":
        event["span_id"] = _head("span_id")
    if point.probe.id is not None:
        event["probe"] = point.probe.id
    if point.writes_hits:
        event |= {"probe_hits": _hits("count"), "probe_ns": _hits("cost_ns")}
    attrs = point.end_attrs if phase == "end" else point.attrs
    if shape == XP.SHAPE_TAIL_CALL_END:
        attrs = attrs | {"tail_call": True}
    if shape == XP.SHAPE_FILE_END:
        file, peer = Value(28, XP.PATH_BYTES, XP.HOLE_CHARS), Value(8, 20, XP.HOLE_PEER)
        attrs = attrs | {"file": file, "peer": peer}
    return event | ({"attrs": attrs} if attrs else {})


def _render(item: object, text: bytearray, holes: list[ctypes.Structure]) -> None:
    """Writes `item` as JSON, with a hole where each `Value` stands."""
    if isinstance(item, Value):
        offset = ctypes.sizeof(xp.record) + item.offset
        holes.append(xp.hole(len(text), offset, item.size, item.type, item.null_if))
    elif isinstance(item, dict):
        text += b"{"
        for index, (key, value) in enumerate(item.items()):
            text += b"," * (index > 0) + json.dumps(key).encode() + b":"
            _render(value, text, holes)
        text += b"}"
    elif isinstance(item, list):
        text += b"["
        for index, value in enumerate(item):
            text += b"," * (index > 0)
            _render(value, text, holes)
        text += b"]"
    else:
        text += json.dumps(item).encode()


class Drain:
    """`points` is by slot, and may grow. A template is made when its first record arrives."""

    def __init__(
        self,
        ring_fd: int,
        ring_bytes: int,
        slots: int,
        points: Mapping[int, Point],
        is_sample: Callable[[Point, int], bool],
    ) -> None:
        self._points = points
        self._is_sample = is_sample
        self._lines = ctypes.create_string_buffer(_BATCH_BYTES)
        self._batch = xp.batch()
        self._has_new_shape = False
        self._drain = library().xp_drain_create(ring_fd, ring_bytes, slots)
        if not self._drain:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def move(self, sink: LineSink) -> bool:
        """Moves one batch. True if more is waiting and the sink has room for it."""
        batch = self._batch
        batch.max_events, batch.max_samples = sink.room()
        end = library().xp_drain_read(
            self._drain, self._lines, len(self._lines), ctypes.byref(batch)
        )
        if batch.events:
            lines = ctypes.string_at(self._lines, batch.bytes)
            sink.emit_lines(lines, batch.events, batch.samples, self._has_new_shape)
            self._has_new_shape = False
        if end == XP.BATCH_NEEDS_TEMPLATE:
            self._define(self._points[batch.slot], batch.shape)
        return end != XP.BATCH_RING_EMPTY and all(sink.room())

    def close(self) -> None:
        library().xp_drain_destroy(self._drain)

    def _define(self, point: Point, shape: int) -> None:
        text = bytearray()
        holes: list[ctypes.Structure] = []
        _render(_event(point, shape), text, holes)
        line, is_sample = bytes(text) + b"\n", self._is_sample(point, shape)
        packed = (xp.hole * len(holes))(*holes)
        error = -library().xp_drain_define(
            self._drain, point.slot, shape, line, len(line), packed, len(holes), is_sample
        )
        if error:
            raise OSError(error, os.strerror(error))
        if len(line) > len(self._lines) // 2:
            self._lines = ctypes.create_string_buffer(len(line) + _BATCH_BYTES)
        self._has_new_shape = True
