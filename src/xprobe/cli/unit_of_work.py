"""Sets up a recording that is to find the unit of work, since the user has named no selector."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xprobe.cli.flags import distinct_pids
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.errors import XprobeError
from xprobe.recording.enough import Enough
from xprobe.recording.processes.family import Family
from xprobe.selectors import Query, parse_selector
from xprobe.selectors.query import UNITS_OF_WORK
from xprobe.target.process.identity import rank_of
from xprobe.target.process.process import Process
from xprobe.target.process.sockets import listens, socket_inodes
from xprobe.target.runtimes.pytorch import find_pytorch
from xprobe.target.runtimes.web_servers import find_web_server


class Candidates:
    """Holds the units of work that a target could have, in the order in which they are chosen.

    Nothing is known of a command before it runs, so it could have any.
    """

    def __init__(self, given: RecordingFlags) -> None:
        self.given = replace(given, children=given.children is not False)
        pids = distinct_pids(given.pid, given.start_time)
        targets = [Process(pid, given.start_time) for pid in pids]
        self._running = Family(targets, bool(self.given.children)).processes() if targets else []
        tests = {"torch:step": find_pytorch, "http:request": find_web_server}
        self.texts = [
            text
            for text in UNITS_OF_WORK
            if text not in tests or (given.inject is not False and self._any(tests[text]))
        ]

    def added_to(self, query: Query) -> Query:
        return replace(query, spans=tuple(map(parse_selector, self.texts)))

    def likely(self) -> list[str]:
        """Returns those for a live view, which shows all that it records, and cannot choose."""
        of_agent = [text for text in self.texts if text != "net:request"]
        if "http:request" in of_agent or self._any(lambda one: rank_of(one) is not None):
            return of_agent
        # A DataLoader's workers listen on Unix sockets, as ranks do on TCP.
        serves = partial(listens, tables=("tcp", "tcp6")) if self._any(find_pytorch) else listens
        return self.texts if self._any(serves) else of_agent

    def enough(self) -> Enough | None:
        """Returns the rule by which the recording stops, unless the user has given a bound."""
        given = self.given
        if given.duration or given.samples or given.max_events or given.window:
            return None
        return Enough(may_have_unit=len(self.texts) > 1 or self._any(socket_inodes))

    def _any(self, test: Callable[[Process], object]) -> bool:
        """Says whether a test holds for any process. One that cannot be read is reported later."""
        for process in self._running:
            with suppress(XprobeError):
                if test(process):
                    return True
        return not self._running
