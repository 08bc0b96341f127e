"""Holds all that the recorder and the explainer have told the view, and passes requests to them."""

import os
import shlex
import time
from collections import deque
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import zstandard

from xprobe.capture.writing.claims import claim_unused
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.cli.top.job import Job
from xprobe.cli.top.messages import (
    Armed,
    Ended,
    Failure,
    Found,
    FromRecorder,
    Note,
    Packed,
    Save,
    Saved,
    Stop,
    Tick,
    Time,
)
from xprobe.cli.top.view.slow_list import SlowList
from xprobe.collectors.bounded import Recent, add_warnings
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.merged_notices import merge_own_notices
from xprobe.notices import NoticeCode
from xprobe.units import format_duration

MOST_TICKS = 60
_MOST_NOTES = 50
_NO_EXPLAINER = "not explained: the process that runs explain has ended"


class Session:
    """Has the state of the view, apart from what is chosen on the screen."""

    def __init__(self, job: Job, recorder: Connection, explainer: Connection) -> None:
        self.job, self.recorder, self.explainer = job, recorder, explainer
        self.ticks: deque[Tick] = deque(maxlen=MOST_TICKS)
        self.slow = SlowList()
        self.is_armed = False
        self.program = ""
        # The first are being recorded, and the second have been asked for.
        self.timed: tuple[str, ...] = ()
        self.wanted: tuple[str, ...] = ()
        self.ended: Ended | None = None
        self.lasting_notes: deque[str] = deque(maxlen=_MOST_NOTES)
        self.has_recorder = self.has_explainer = True
        # These are the times of the latest ticks, and the CPU time that had been used by then.
        self._costs: deque[tuple[float, float]] = deque(maxlen=10)
        self._heard_at = time.monotonic()
        self._captures_due = 0
        self._warnings: list[Notice] = []
        self._ranks: Recent[int, int | None] = Recent()
        # Of the warnings about a tick's figures, this has the latest of each sort.
        self._flaws: Recent[tuple[str, str | None], Notice] = Recent(_MOST_NOTES)

    def has_spans(self) -> bool:
        """Says whether anything but samples is being recorded."""
        return bool(self.job.question_with(self.timed).query.selectors)

    def warnings(self) -> list[Notice]:
        return [*merge_own_notices(self._warnings, self._ranks), *self._flaws.values()]

    def read_recorder(self) -> FromRecorder:
        """Waits for the recorder's next message, takes note of it, and returns it."""
        try:
            message: FromRecorder = self.recorder.recv()
        except (EOFError, OSError):
            self.has_recorder = False
            hints = ["Its probes have gone with it. See `dmesg` for whether memory ran out."]
            failure = Failure(Code.INTERNAL_ERROR, "The recorder's process was killed.", hints)
            message = self.ended or Ended("error", failure)
        if isinstance(message, Tick | Armed):
            self._heard_at = time.monotonic()
        if isinstance(message, Tick):
            self._add_tick(message)
        elif isinstance(message, Found):
            self.slow.add(message, self.timed)
        elif isinstance(message, Armed):
            self.is_armed, self.program = True, message.program
            self.timed = self.wanted = message.timed
        elif isinstance(message, Notice):
            add_warnings(self._warnings, [message])
        elif isinstance(message, Note) and message.is_lasting:
            self.lasting_notes.append(message.text)
        elif isinstance(message, Saved):
            self._captures_due -= 1
        elif isinstance(message, Ended):
            self.ended = message
        return message

    def read_explainer(self) -> None:
        try:
            self.slow.take_answer(self.explainer.recv())
        except (EOFError, OSError):
            self.has_explainer = False

    def ask_explainer(self) -> None:
        """Gives the explainer its next instances, if it is free and has any."""
        if not self.has_explainer:
            self.slow.give_up(_NO_EXPLAINER)
        elif request := self.slow.next_request():
            with suppress(OSError):
                self.explainer.send(request)

    def set_timed(self, timed: tuple[str, ...]) -> None:
        self.wanted = timed
        self._tell_recorder(Time(timed))

    def ask_for_capture(self) -> None:
        self._captures_due += 1
        self._tell_recorder(Save())

    def save(self, capture: Packed | None, whose: str) -> str:
        """Writes a capture to a new file, and returns a note of how that went."""
        if not capture or capture.last_ns <= capture.first_ns:
            return "There are no events to save."
        try:
            path = shlex.quote(_write_new(self.job.save_as, capture))
        except XprobeError as error:
            note = " ".join([error.message, *error.hints[:1]])
        else:
            length = format_duration(capture.last_ns - capture.first_ns)
            command = "explain" if self.job.has_causes and self.has_spans() else "measure"
            note = f"Saved {whose} {length}. Read it with: xprobe {command} {path}"
        self.lasting_notes.append(note)
        return note

    def stop(self) -> None:
        """Ends the recording, and waits until its probes are out and its last warnings are in.

        A capture that has been asked for is still saved.
        """
        self._tell_recorder(Stop())
        while self.has_recorder and (self._captures_due or not self.ended):
            if isinstance(message := self.read_recorder(), Saved):
                self.save(message.capture, "the last")

    def quiet_s(self) -> float:
        """Returns the time since the recorder last had figures, or began to record."""
        return time.monotonic() - self._heard_at

    def _tell_recorder(self, command: Time | Save | Stop) -> None:
        with suppress(OSError):
            self.recorder.send(command)

    def _add_tick(self, tick: Tick) -> None:
        # The ticks of another recording had other selectors, and would make rates too low.
        if not tick.index or (self.ticks and tick.index <= self.ticks[-1].index):
            self.ticks.clear()
            self._costs.clear()
        self.ticks.append(tick)
        self._costs.append((tick.end_ns / 1e9, tick.cpu_s + time.process_time()))
        (first_s, first_cpu_s), (last_s, last_cpu_s) = self._costs[0], self._costs[-1]
        if last_s > first_s:
            self.slow.note_other_costs((last_cpu_s - first_cpu_s) / (last_s - first_s))
        self._ranks.update((use.pid, use.rank) for use in tick.uses if not use.tid)
        self._flaws.pop((NoticeCode.CHILDREN_NOT_FOLLOWED, None), None)
        for flaw in reversed(tick.flaws):
            self._flaws[flaw.code, flaw.selector] = flaw


def _write_new(name: str, capture: Packed) -> str:
    """Writes a capture under a name, or the next one that is free, and returns that."""
    claim = claim_unused(name)
    try:
        with closing(CaptureWriter(claim.fd, claim.path)) as writer:
            for chunk in zstandard.ZstdDecompressor().read_to_iter(capture.data):
                writer.write(chunk)
    except XprobeError:
        with suppress(OSError):
            os.unlink(claim.path)
        raise
    return claim.path
