"""Python, NVTX and CUDA, through the agent that runs inside the target."""

from collections.abc import Iterable, Mapping, Sequence

from xprobe.collectors.protocol import Check, Collector, Listing, Request, Session
from xprobe.events import Notice
from xprobe.kinds import CUDA_KINDS, PYTHON_KINDS
from xprobe.notices import NoticeCode
from xprobe.selectors import Pattern, Selector, parse_selector
from xprobe.target.process.process import Process

_NVTX = ("nvtx:range", "nvtx:mark")
_GPU_OVERVIEW = ("cuda:api:*", "cuda:kernel", "cuda:memcpy", "cuda:memset")
_GPU_REST = ("cuda:sync", "cuda:page_migration", "cuda:page_fault")
_GPU_CONTEXT = ("cuda:api:*Synchronize*", "cuda:api:*Memcpy*", "cuda:kernel", "cuda:memcpy")


def has_use_for(process: Process, kinds: set[str]) -> bool:
    """Whether the process could give the agent events of any of these kinds."""
    from xprobe.collectors.injected.images import NvtxImages
    from xprobe.target.runtimes.cuda import CudaUse
    from xprobe.target.runtimes.python import find_interpreter

    return bool(
        (kinds.intersection(PYTHON_KINDS) and find_interpreter(process))
        or (kinds.intersection(CUDA_KINDS) and CudaUse(process).uses_cuda)
        or ("nvtx" in kinds and NvtxImages(process).scan())
    )


class AgentCollector(Collector):
    """Each method imports what it needs: every command that records loads every collector."""

    loads_code = True

    def claims(self, selector: Selector) -> bool:
        return selector.kind in ("nvtx", *PYTHON_KINDS, *CUDA_KINDS)

    def resolve(self, request: Request) -> Session:
        if request.launched:
            from xprobe.collectors.injected.launched import LaunchedSession

            return LaunchedSession(request)
        if request.takes_forks:
            from xprobe.collectors.injected.forking import ForkingSession

            return ForkingSession(request)
        from xprobe.collectors.injected.attached import AttachedSession

        return AttachedSession(request)

    def takes_many(self, request: Request) -> bool:
        return request.launched

    def suits(self, process: Process, selectors: Sequence[Selector]) -> bool:
        """Nothing is injected into a process that has no use for it."""
        return has_use_for(process, {each.kind for each in selectors})

    def launch_variables(
        self,
        selectors: Sequence[Selector],
        environment: Mapping[bytes, bytes],
        with_ranges: bool,
    ) -> Mapping[bytes, bytes]:
        from xprobe.agent.layout import XP
        from xprobe.agent.python_site import with_agent
        from xprobe.agent.rendezvous import invitation

        kinds = {each.kind for each in selectors}
        variables = {XP.NVTX_VARIABLE for each in kinds if each == "nvtx"}
        variables |= {XP.CUDA_VARIABLE for _ in kinds.intersection(CUDA_KINDS)}
        if with_ranges:
            variables.add(XP.NVTX_VARIABLE)
        python = with_agent(environment) if kinds.intersection(PYTHON_KINDS) else {}
        return invitation(environment, sorted(variables)) | python

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.injected.checks import checks

        return checks(process)

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        from xprobe.collectors.injected import python_catalog
        from xprobe.collectors.injected.cuda_names import api_catalogue
        from xprobe.collectors.injected.images import NvtxImages
        from xprobe.target.runtimes.cuda import CudaUse

        def matching(texts: Iterable[str]) -> list[Listing]:
            named = ((text, text.rpartition(":")[2]) for text in texts)
            return [
                Listing(selector=text, kind=parse_selector(text).kind, name=name)
                for text, name in named
                if pattern.matches(text) or pattern.matches(name)
            ]

        found = matching(_NVTX)
        found *= bool(found and NvtxImages(process).scan())
        if CudaUse(process).uses_cuda:
            calls = [
                f"cuda:{api}_api:{name}" for api, names in api_catalogue().items() for name in names
            ]
            found += matching([*_GPU_OVERVIEW, *_GPU_REST, *calls])
        return [*found, *python_catalog.catalog(process, pattern)]

    def overview(self) -> Sequence[str]:
        return _NVTX + _GPU_OVERVIEW

    def is_passive(self, selector: Selector, launched: bool) -> bool:
        """The CUDA driver loads a launched command's agent only if the command uses CUDA."""
        return launched and selector.kind in CUDA_KINDS

    def context(self, process: Process | None, with_gpu: bool) -> Sequence[str]:
        from xprobe.target.runtimes.cuda import CudaUse
        from xprobe.target.runtimes.python import find_interpreter

        has_python = not process or find_interpreter(process)
        has_gpu = with_gpu and (not process or CudaUse(process).uses_cuda)
        return ["python:gc"] * bool(has_python) + [*_GPU_CONTEXT] * has_gpu

    def can_aggregate(self, selector: Selector) -> bool:
        return selector.kind not in ("nvtx", "mark")

    def when_left_out(self, process: Process) -> Iterable[Notice]:
        from xprobe.collectors.injected.nvtx_advice import NvtxAdvice
        from xprobe.target.runtimes.cuda import CudaUse

        if CudaUse(process).uses_cuda:
            message = "This is a CUDA process. To add CUDA and NVTX to the overview, give --inject."
            return [Notice(code=NoticeCode.LEFT_OUT, message=message)]
        advice = NvtxAdvice()
        advice.look_at(process)
        return advice.notices
