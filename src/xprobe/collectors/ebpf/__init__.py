"""Functions, USDT probes, syscalls, tracepoints and waits for the GIL, through eBPF."""

from collections.abc import Iterable, Sequence

from xprobe.collectors.protocol import Check, Collector, Listing, Request, Session
from xprobe.events import Notice
from xprobe.kinds import KERNEL_KINDS
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process

_SCHED = ("sched:off_cpu", "sched:run_queue", "sched:page_fault")


class EbpfCollector(Collector):
    """Each method imports what it needs: every command that records loads every collector."""

    def claims(self, selector: Selector) -> bool:
        return selector.kind in KERNEL_KINDS

    def resolve(self, request: Request) -> Session:
        from xprobe.collectors.ebpf.session import EbpfSession

        return EbpfSession(request)

    def takes_many(self, request: Request) -> bool:
        return True

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.ebpf.checks import checks

        return checks(process)

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        from xprobe.collectors.ebpf.catalog import catalog

        named = ((text, text.removeprefix("sched:")) for text in _SCHED)
        sched = (
            Listing(selector=text, kind="sched", name=name)
            for text, name in named
            if pattern.matches(text) or pattern.matches(name)
        )
        return [*catalog(process, pattern), *sched]

    def overview(self) -> Sequence[str]:
        return ["syscall:*", *_SCHED]

    def context(self, process: Process | None, with_gpu: bool) -> Sequence[str]:
        from xprobe.target.runtimes.python import find_interpreter

        return [*self.overview(), *["python:gil"] * bool(not process or find_interpreter(process))]

    def can_stand_in(self, selector: Selector) -> bool:
        return selector.kind in ("gpu_api", "gc")

    def can_aggregate(self, selector: Selector) -> bool:
        return selector.kind in ("function", "syscall", "sched", "gil")
