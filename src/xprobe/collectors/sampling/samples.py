"""Turns what a sampler saw into events, and writes a stack once for all that share it."""

from itertools import count
from operator import attrgetter
from typing import Literal, NamedTuple

from xprobe.collectors.bounded import Recent
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.events import Event, Frame, Notice, Probe, StackRecord
from xprobe.notices import NoticeCode

Sampler = Literal["cpu", "python"]

# xprobe's own thread in a target is no part of the program.
AGENT_THREAD = "xprobe-agent"
STACKS_KEPT = 4096
# Shared, since every sampler and process writes to one capture.
_STACK_IDS = count(1)
# A model hashes slowly, and a stack has many frames.
_IDENTITY = attrgetter("name", "kind", "file", "lineno")


class Stack(NamedTuple):
    frames: tuple[Frame, ...]  # innermost first
    cut_off: bool = False
    has_gaps: bool = False


class SampleWriter:
    """A stack that it has forgotten is written again, under a new id.

    It holds each record that a later sample may name, so a filter may hold them weakly.
    """

    def __init__(self, sampler: Sampler, request: Request) -> None:
        self._sampler = sampler
        self._selector = f"{sampler}:sample"
        self._records: Recent[int, StackRecord] = Recent(STACKS_KEPT)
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
        # 64 bits tell so few apart, and the identities would weigh more than the record does.
        key = hash((stack.cut_off, stack.has_gaps, *map(_IDENTITY, stack.frames)))
        if (record := self._records.get(key)) is None:
            record = StackRecord(
                id=next(_STACK_IDS),
                frames=[*stack.frames],
                cut_off=stack.cut_off or None,
                has_gaps=stack.has_gaps or None,
            )
            sink.describe(record)
        self._records[key] = record
        sink.emit(
            Event(
                kind="sample",
                phase="instant",
                ts_ns=ts_ns,
                pid=pid,
                tid=tid,
                name=self._sampler,
                attrs={"sampler": self._sampler, "stack": record.id, **attrs},
            )
        )

    def notice(self, code: str, message: str) -> Notice:
        return Notice(code=code, message=message, selector=self._selector)

    def silences(self, reason: str) -> list[Notice]:
        message = f"{self._selector} took no sample: {reason}."
        return [] if self.has_samples else [self.notice(NoticeCode.PROBE_NEVER_FIRED, message)]
