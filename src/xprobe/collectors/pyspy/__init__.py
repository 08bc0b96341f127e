"""Records `python:sample` through py-spy.

run.py runs py-spy once, and relay.py chains such runs on a thread of its own. threads.py estimates
when each sample was taken, and session.py writes the samples as events.

Each method below imports what it needs, because every command that records loads every collector.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from xprobe.collectors.protocol import Check, Collector, Listing, Request
from xprobe.collectors.sampling import sampler_listing
from xprobe.collectors.session import Session
from xprobe.errors import XprobeError
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process


class PythonSampler(Collector):
    """Samples the Python stacks of running threads, by reading the target's memory."""

    def claims(self, selector: Selector) -> bool:
        return (selector.kind, selector.variant) == ("sample", "python")

    def resolve(self, request: Request) -> Session:
        from xprobe.collectors.pyspy.session import PySpySession

        return PySpySession(request)

    def is_of_use_in(self, process: Process, selectors: Sequence[Selector]) -> bool:
        from xprobe.target.runtimes.python import python_version

        return bool(python_version(process))

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.pyspy.host import check

        return [check(process)]

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing]:
        from xprobe.target.runtimes.python import python_version

        with suppress(XprobeError):
            if (listed := sampler_listing("python", pattern)) and python_version(process):
                return listed
        return ()
