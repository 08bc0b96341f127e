"""Turns what a sampler saw into events, and writes each distinct stack once."""

from itertools import count
from operator import attrgetter
from typing import Literal, NamedTuple

from xprobe.collectors.protocol import Request, Sink
from xprobe.events import Event, Frame, Notice, Probe, StackRecord

Sampler = Literal["cpu", "python"]

# xprobe's own thread in a target is no part of the program.
AGENT_THREAD = "xprobe-agent"
# Shared, since every sampler and process writes to one capture.
_STACK_IDS = count(1)
# A model hashes slowly, and a stack has many frames.
_IDENTITY = attrgetter("name", "kind", "file", "lineno")


class Stack(NamedTuple):
    frames: tuple[Frame, ...]  # innermost first
    cut_off: bool = False
    has_gaps: bool = False


class SampleWriter:
    def __init__(self, sampler: Sampler, request: Request) -> None:
        self._sampler = sampler
        self._selector = f"{sampler}:sample"
        self._ids: dict[tuple[object, ...], int] = {}
        self.has_samples = False
        self.probe = Probe(
            kind="sample",
            name=sampler,
            selectors=[self._selector],
            frequency_hz=request.frequency_hz,
        )

    def write(self, sink: Sink, ts_ns: int, pid: int, tid: int, stack: Stack, **attrs: int) -> None:
        self.has_samples = True
        if not all(sink.room()):
            return
        key = stack.cut_off, stack.has_gaps, *map(_IDENTITY, stack.frames)
        if (stack_id := self._ids.get(key)) is None:
            stack_id = self._ids[key] = next(_STACK_IDS)
            cut_off, has_gaps = stack.cut_off or None, stack.has_gaps or None
            sink.describe(
                StackRecord(id=stack_id, frames=[*stack.frames], cut_off=cut_off, has_gaps=has_gaps)
            )
        sink.emit(
            Event(
                kind="sample",
                phase="instant",
                ts_ns=ts_ns,
                pid=pid,
                tid=tid,
                name=self._sampler,
                attrs={"sampler": self._sampler, "stack": stack_id, **attrs},
            )
        )

    def notice(self, code: str, message: str) -> Notice:
        return Notice(code=code, message=message, selector=self._selector)

    def silences(self, reason: str) -> list[Notice]:
        message = f"{self._selector} took no sample: {reason}."
        return [] if self.has_samples else [self.notice("PROBE_NEVER_FIRED", message)]
