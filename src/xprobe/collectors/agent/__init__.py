"""NVTX, through the agent that runs inside the target."""

from collections.abc import Iterable, Mapping, Sequence

from xprobe.collectors.protocol import Check, Collector, Listing, Request, Session
from xprobe.events import Notice
from xprobe.selectors import Pattern, Selector
from xprobe.target.process import Process

_SELECTORS = {"range": "nvtx:range", "mark": "nvtx:mark"}


class AgentCollector(Collector):
    """Each method imports what it needs: every command that records loads every collector."""

    loads_code = True

    def claims(self, selector: Selector) -> bool:
        return selector.kind == "nvtx"

    def resolve(self, request: Request) -> Session:
        if request.launched:
            from xprobe.collectors.agent.launched import LaunchedSession

            return LaunchedSession(request)
        from xprobe.collectors.agent.attached import AttachedSession

        return AttachedSession(request)

    def launch_variables(self, environment: Mapping[bytes, bytes]) -> Mapping[bytes, bytes]:
        from xprobe.agent.rendezvous import invitation

        return invitation(environment)

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.agent.checks import checks

        return checks(process)

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        from xprobe.collectors.agent.images import NvtxImages

        listings = [
            Listing(selector=text, kind="nvtx", name=name)
            for name, text in _SELECTORS.items()
            if pattern.matches(text) or pattern.matches(name)
        ]
        return listings if listings and NvtxImages(process).scan() else ()

    def overview(self) -> Sequence[str]:
        return list(_SELECTORS.values())

    def when_left_out(self, process: Process) -> Iterable[Notice]:
        if any("/libcuda" in each.path for each in process.mappings()):
            message = (
                "This is a CUDA process. To add its NVTX ranges to the overview, give --inject."
            )
            yield Notice(code="LEFT_OUT", message=message)
