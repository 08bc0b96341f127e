"""Tells collectors when the target has exec'd or loaded a library."""

import time
from contextlib import suppress

from xprobe.collectors.registry import blamed_on
from xprobe.errors import XprobeError
from xprobe.recording.launch import Command
from xprobe.recording.plan import Plan
from xprobe.target.process import Process


class ImageWatch:
    """Make it before resolving selectors, so that nothing loaded meanwhile goes unseen."""

    def __init__(self, process: Process, command: Command | None) -> None:
        self._process = process
        self._command = command
        self._seen = self._reported = self._fingerprint()

    def start(self, plan: Plan) -> None:
        if self._command:
            self._command.resume(any(each.awaits_images() for each in plan.sessions.values()))

    def stop(self) -> None:
        if self._command and self._command.has_started:
            self._command.resume(keep_watching=False)

    def sleep(self, seconds: float) -> None:
        if self._command:
            self._command.hold.is_held.wait(seconds)
        else:
            time.sleep(seconds)

    def check(self, plan: Plan) -> None:
        hold = self._command.hold if self._command else None
        held = hold is not None and hold.is_held.is_set()
        before, self._seen = self._seen, self._fingerprint()
        # A load that is under way will end in a hold, which is the better moment.
        hold_may_come = hold is not None and hold.is_watching and self._seen != before
        if not held and (self._seen == self._reported or hold_may_come):
            return
        self._reported = self._seen
        for name, session in plan.sessions.items():
            try:
                with blamed_on(name):
                    session.images_changed(held)
            except XprobeError:
                if self._fingerprint():  # else the target is on its way out
                    raise
        if held:
            self.start(plan)

    def _fingerprint(self) -> tuple[str, ...]:
        with suppress(XprobeError):
            return self._process.code_fingerprint()
        return ()
