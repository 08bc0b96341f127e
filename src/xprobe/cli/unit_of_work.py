"""Sets up a recording that is to find the unit of work, since the user has named no selector."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from xprobe.cli.recording_flags import RecordingFlags
from xprobe.errors import XprobeError
from xprobe.recording.enough import Enough
from xprobe.recording.processes.family import Family
from xprobe.selectors import Query, parse_selector
from xprobe.selectors.query import UNITS_OF_WORK
from xprobe.target.process.process import Process
from xprobe.target.runtimes.pytorch import find_pytorch
from xprobe.target.runtimes.web_servers import find_web_server


class Candidates:
    """Holds the units of work that a target could have, in the order in which they are chosen.

    Nothing is known of a command before it runs, so it could have any.
    """

    def __init__(self, given: RecordingFlags) -> None:
        self.given = replace(given, children=given.children is not False)
        targets = [Process(pid, given.start_time) for pid in dict.fromkeys(given.pid or ())]
        self._running = Family(targets, bool(self.given.children)).processes() if targets else []
        tests = {"torch:step": find_pytorch, "http:request": find_web_server}
        self.texts = [
            text
            for text in UNITS_OF_WORK
            if text not in tests or (given.inject is not False and self._any(tests[text]))
        ]

    def added_to(self, query: Query) -> Query:
        return replace(query, spans=tuple(map(parse_selector, self.texts)))

    def enough(self) -> Enough | None:
        """Returns the rule by which the recording stops, unless the user has given a bound."""
        given = self.given
        if given.duration or given.samples or given.max_events or given.window:
            return None
        return Enough(may_have_unit=len(self.texts) > 1 or self._any(_has_socket))

    def _any(self, test: Callable[[Process], object]) -> bool:
        """Says whether a test holds for any process. One that cannot be read is reported later."""
        for process in self._running:
            with suppress(XprobeError):
                if test(process):
                    return True
        return not self._running


def _has_socket(process: Process) -> bool:
    with suppress(OSError):
        for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
            with suppress(OSError):
                if os.readlink(entry).startswith("socket:"):
                    return True
    return False
