"""Drives native/drain/writer.c, which writes every event that native code makes.

A drain gives the writer records, each with a key. When a key is new, Python makes its `Template`:
the event as a dict, with a `Hole` wherever a value comes from the record. The writer fills in the
holes of each record, and adds the event to the index of the batch. See collectors/batch.py.
"""

import ctypes
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from xprobe.native import load_drain, read_layout

XP, xp = read_layout("batch")
_POINTER = ctypes.c_void_p
_ON_NEW_KEY = ctypes.CFUNCTYPE(None, ctypes.c_uint64)
_SIGNED_TYPES = (ctypes.c_int8, ctypes.c_int16, ctypes.c_int32, ctypes.c_int64)


@cache
def _library() -> ctypes.CDLL:
    loaded = load_drain()
    loaded.xp_writer_create.restype = _POINTER
    loaded.xp_writer_create.argtypes = [_POINTER, _ON_NEW_KEY, ctypes.c_uint32]
    loaded.xp_writer_define.argtypes = [_POINTER, ctypes.c_uint64, _POINTER]
    loaded.xp_writer_destroy.argtypes = [_POINTER]
    loaded.xp_output_deinit.argtypes = [_POINTER]
    return loaded


@dataclass(frozen=True)
class Hole:
    """Stands in a template for a value of the record. The fields are those of `struct xp_hole`."""

    offset: int
    size: int
    type: int
    null_if: int = 0


@dataclass(frozen=True)
class Template:
    """Describes the events that the writer makes of one sort of record."""

    # The event as JSON values, with holes. Its `kind` and `phase` are constants.
    event: dict[str, object]
    # The `xp_event_flag`s that all of its events have.
    flags: int = 0


def hole_for(struct: Any, path: str) -> Hole:
    """Returns a hole for an integer or a text in a struct. `path` may be nested, as in `gpu.node`.

    An element of an array is named by its number, as in `gpu.sizes.2`.
    """
    offset = 0
    for member in path.split("."):
        if member.isdigit():
            struct = struct._type_
            offset += int(member) * ctypes.sizeof(struct)
        else:
            offset += getattr(struct, member).offset
            struct = dict(struct._fields_)[member]
    if struct.__name__ == xp.chars.__name__:
        hole_type = XP.HOLE_TEXT
    else:
        hole_type = XP.HOLE_SIGNED if struct in _SIGNED_TYPES else XP.HOLE_UNSIGNED
    return Hole(offset, ctypes.sizeof(struct), hole_type)


def event_head(kind: str, phase: str, name: str | Hole) -> dict[str, object]:
    """Returns the fields with which every template starts. They come from `xp_event_head`."""
    event: dict[str, object] = {"kind": kind, "phase": phase}
    for member in ("ts_ns", "pid", "tid"):
        event[member] = hole_for(xp.event_head, member)
    event["name"] = name
    if phase != "instant":
        event["span_id"] = replace(hole_for(xp.event_head, "span_id"), type=XP.HOLE_SPAN_ID)
    return event


def _pieces(value: object) -> Iterator[str | Hole]:
    """Yields a value as pieces of JSON text, with its holes between them."""
    if isinstance(value, Hole):
        yield value
    elif isinstance(value, dict):
        yield "{"
        for position, (key, member) in enumerate(value.items()):
            if position:
                yield ","
            yield json.dumps(key) + ":"
            yield from _pieces(member)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for position, element in enumerate(value):
            if position:
                yield ","
            yield from _pieces(element)
        yield "]"
    else:
        yield json.dumps(value)


class Output:
    """Holds the memory in which batches are written. Writers on one thread may share it."""

    def __init__(self) -> None:
        self.native = xp.output()

    def close(self) -> None:
        _library().xp_output_deinit(ctypes.byref(self.native))


class LineWriter:
    """Keeps one drain's templates, and turns a native read into lines and their index."""

    def __init__(
        self, output: Output, make_template: Callable[[int], Template], expected_keys: int
    ) -> None:
        self._output, self._make_template = output.native, make_template
        # The first exception that a callback raised.
        self.failure: Exception | None = None
        self._on_new_key = _ON_NEW_KEY(self.guarded(self._define))
        self.address = _library().xp_writer_create(
            ctypes.byref(self._output), self._on_new_key, expected_keys
        )
        if not self.address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def guarded(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a callback from native code, so that `take_batch` raises what it raised.

        Left alone, ctypes would print the exception and go on with an arbitrary answer. After a
        failure, every guarded callback answers 0.
        """

        def call(*arguments: Any) -> Any:
            try:
                return 0 if self.failure else callback(*arguments)
            except Exception as error:
                self.failure = error
                return 0

        return call

    def begin_batch(self, room: tuple[int, int]) -> None:
        """Empties the output, and sets the most events and counted events that it may take."""
        output = self._output
        output.max_events, output.max_samples = room
        output.events = output.samples = output.bytes = output.is_out_of_memory = 0

    def take_batch(self) -> tuple[bytes, bytes]:
        """Returns the lines that were written since `begin_batch`, and their index."""
        output = self._output
        if output.is_out_of_memory:
            raise MemoryError
        if self.failure:
            raise self.failure
        if not output.events:
            return b"", b""
        index_bytes = output.events * ctypes.sizeof(xp.index_entry)
        lines = ctypes.string_at(output.lines, output.bytes)
        return lines, ctypes.string_at(output.index, index_bytes)

    def close(self) -> None:
        _library().xp_writer_destroy(self.address)

    def _define(self, key: int) -> None:
        template = self._make_template(key)
        event, text, holes = template.event, bytearray(), []
        for piece in _pieces(event):
            if isinstance(piece, Hole):
                holes.append(
                    xp.hole(len(text), piece.offset, piece.size, piece.type, piece.null_if)
                )
            else:
                text += piece.encode()
        line = ctypes.create_string_buffer(bytes(text) + b"\n")
        packed_holes = (xp.hole * len(holes))(*holes)
        kind = ctypes.create_string_buffer(str(event["kind"]).encode())
        definition = xp.template(
            text=ctypes.addressof(line),
            text_size=len(line.value),
            holes=ctypes.addressof(packed_holes),
            hole_count=len(holes),
            kind=ctypes.addressof(kind),
            phase=getattr(XP, f"PHASE_{event['phase']}".upper()),
            flags=template.flags | (XP.EVENT_HAS_OWN_CLOCK if "clock" in event else 0),
        )
        if error := -_library().xp_writer_define(self.address, key, ctypes.byref(definition)):
            raise OSError(error, os.strerror(error))
