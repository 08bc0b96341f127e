"""Tells collectors when the target has exec'd or loaded a library."""

import time
from collections.abc import Callable
from contextlib import suppress

from xprobe.collectors.registry import blamed_on
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.recording.launch import Command
from xprobe.recording.plan import Plan
from xprobe.target.process import Process
from xprobe.units import format_duration

# A library that is swapped for one of the same size shows only in the mappings, and reading those
# takes a lock in the target.
_READ_MAPPINGS_S = 1.0
# A load that is under way in a watched command will end in a hold, which is the better moment.
_AWAIT_HOLD_S = 0.15


class ImageWatch:
    """Make it before resolving selectors, so that nothing loaded meanwhile goes unseen."""

    def __init__(self, process: Process, command: Command | None) -> None:
        self._process = process
        self._command = command
        self._fingerprint, self._files = self._read_fingerprint(), self._read_files()
        self._read_at = time.monotonic()
        self._changed_at: float | None = None
        self.held_ns = 0
        self._held_in_spans_ns = 0

    def start(self, plan: Plan) -> None:
        if self._command:
            self._command.resume(any(each.awaits_images() for each in plan.sessions.values()))

    def stop(self) -> None:
        if self._command and self._command.has_started:
            self._command.resume(keep_watching=False)

    def sleep(self, seconds: float) -> None:
        if self._command:
            self._command.hold.wait(seconds)
        else:
            time.sleep(seconds)

    def check(self, plan: Plan, spans_may_be_open: Callable[[], bool], is_last: bool) -> None:
        hold, now = self._command.hold if self._command else None, time.monotonic()
        held = hold is not None and hold.take()
        fingerprint, files = self._read_fingerprint(), self._files
        if (
            held
            or is_last
            or fingerprint != self._fingerprint
            or now - self._read_at > _READ_MAPPINGS_S
        ):
            files, self._read_at = self._read_files(), now
        if (fingerprint, files) != (self._fingerprint, self._files):
            self._fingerprint, self._files, self._changed_at = fingerprint, files, now
        patience_s = _AWAIT_HOLD_S if hold and hold.is_watching and not is_last else 0
        if not held and (self._changed_at is None or now - self._changed_at < patience_s):
            return
        self._changed_at = None
        self._tell(plan, held)
        if held:
            in_spans = spans_may_be_open()
            self.start(plan)
            held_ns = round((time.monotonic() - now) * 1e9)
            self.held_ns += held_ns
            self._held_in_spans_ns += held_ns * in_spans

    def warnings(self) -> list[Notice]:
        message = (
            f"The command was held for {format_duration(self._held_in_spans_ns)} in all, to probe "
            "libraries as it loaded them. A latency that spans such a load includes that. A binary "
            "that is named by its path needs no hold."
        )
        return [Notice(code="COMMAND_HELD", message=message)] if self._held_in_spans_ns else []

    def _tell(self, plan: Plan, held: bool) -> None:
        for name, session in plan.sessions.items():
            try:
                with blamed_on(name):
                    session.images_changed(held)
            except XprobeError as error:
                if error.code != Code.TARGET_EXITED and self._read_fingerprint():
                    raise

    def _read_fingerprint(self) -> tuple[str, ...]:
        with suppress(XprobeError):
            return self._process.code_fingerprint()
        return ()

    def _read_files(self) -> set[tuple[str, int]]:
        with suppress(XprobeError):
            return {
                (each.device, each.inode) for each in self._process.mappings() if each.executable
            }
        return set()
