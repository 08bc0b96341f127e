"""`cpu:sample` through perf, and `python:sample` through py-spy.

Each method imports what it needs: every command that records loads every collector.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from xprobe.collectors.protocol import Check, Collector, Listing, Request, Session
from xprobe.errors import XprobeError
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process


class CpuSampler(Collector):
    def claims(self, selector: Selector) -> bool:
        return (selector.kind, selector.variant) == ("sample", "cpu")

    def resolve(self, request: Request) -> Session:
        from xprobe.collectors.sampling.perf.session import PerfSession

        return PerfSession(request)

    def takes_many(self, request: Request) -> bool:
        return True

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.sampling.perf.host import check

        return [check(process)]

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing]:
        return _listed("cpu", pattern)

    def overview(self) -> Sequence[str]:
        return ["cpu:sample"]

    def context(self, process: Process | None, with_gpu: bool) -> Sequence[str]:
        return self.overview()


class PythonSampler(Collector):
    def claims(self, selector: Selector) -> bool:
        return (selector.kind, selector.variant) == ("sample", "python")

    def resolve(self, request: Request) -> Session:
        from xprobe.collectors.sampling.pyspy.session import PySpySession

        return PySpySession(request)

    def suits(self, process: Process, selectors: Sequence[Selector]) -> bool:
        from xprobe.target.runtimes.python import python_version

        return bool(python_version(process))

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.sampling.pyspy.host import check

        return [check(process)]

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing]:
        from xprobe.target.runtimes.python import python_version

        with suppress(XprobeError):
            if (listed := _listed("python", pattern)) and python_version(process):
                return listed
        return ()


def _listed(sampler: str, pattern: Pattern) -> list[Listing]:
    listing = Listing(selector=f"{sampler}:sample", kind="sample", name=sampler)
    return [listing] if pattern.matches(listing.selector) or pattern.matches("sample") else []
