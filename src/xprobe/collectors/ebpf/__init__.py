"""Records functions, USDT probes, syscalls, tracepoints, scheduling and GIL waits with eBPF.

`probes/` turns selectors into probe points, which `resolution` numbers. `kernel/` compiles and
attaches the programs of native/bpf, `processes/` keeps uprobes in each recorded process, and
`drain` turns the kernel's records into events. `session` runs them in order.
"""

from collections.abc import Iterable, Sequence

from xprobe.collectors.protocol import Check, Collector, Listing, Request, Session
from xprobe.events import Notice
from xprobe.kinds import KERNEL_KINDS
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process

_SCHED = ("sched:off_cpu", "sched:run_queue", "sched:page_fault")


class EbpfCollector(Collector):
    """Registers the eBPF collector.

    Each method imports what it needs, because every command that records loads every collector.
    """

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

        listings = list(catalog(process, pattern))
        for text in _SCHED:
            name = text.removeprefix("sched:")
            if pattern.matches(text) or pattern.matches(name):
                listings.append(Listing(selector=text, kind="sched", name=name))
        return listings

    def overview(self) -> Sequence[str]:
        return ["syscall:*", *_SCHED]

    def context(self, process: Process | None, with_gpu: bool) -> Sequence[str]:
        from xprobe.target.runtimes.python import find_interpreter

        selectors = list(self.overview())
        if not process or find_interpreter(process):
            selectors.append("python:gil")
        return selectors

    def can_stand_in(self, selector: Selector) -> bool:
        return selector.kind in ("gpu_api", "gc")

    def can_aggregate(self, selector: Selector) -> bool:
        return selector.kind in ("function", "syscall", "sched", "gil")
