"""Records functions, USDT probes, syscalls, tracepoints, scheduling and GIL waits with eBPF.

`probes/` turns selectors into probe points, which `resolution` numbers. `kernel/` compiles and
attaches the programs of native/bpf, `processes/` keeps uprobes in each recorded process, and
`drain` turns the kernel's records into events. `waits` makes samples of the stacks of waits,
`goroutines/` follows Go's scheduler, and `session` runs them all in order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xprobe.collectors.options import CollectionOptions
from xprobe.collectors.protocol import Check, Collector, Listing, Offer, Preference, Request
from xprobe.collectors.sampling import sampler_listing
from xprobe.collectors.session import Session
from xprobe.events import Notice
from xprobe.kinds import KERNEL_KINDS
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process

_SCHED = ("sched:off_cpu", "sched:run_queue", "sched:page_fault")
_OVERVIEW = ("syscall:*", *_SCHED)
_GO = "go:task"


class EbpfCollector(Collector):
    """Offers the selectors that eBPF can record, and opens an `EbpfSession` for them.

    Each method imports what it needs, because every command that records loads every collector.
    """

    def claims(self, selector: Selector) -> bool:
        is_waits = (selector.kind, selector.variant) == ("sample", "wait")
        is_go = selector.kind == "task" and selector.name.matches("go")
        return is_waits or is_go or selector.kind in KERNEL_KINDS

    def offer(
        self, selector: Selector, process: Process | None, options: CollectionOptions
    ) -> Offer | None:
        if self.claims(selector):
            # A request is counted only once it is swept, which needs the events.
            return Offer(can_aggregate=not selector.is_instant and selector.kind != "net")
        if selector.kind == "gpu_api":
            # Uprobes can time CUDA's calls, but see no correlation ids and no GPU work.
            return Offer(Preference.FALLBACK, can_aggregate=True)
        if selector.kind == "gc":
            from xprobe.collectors.ebpf.probes.python import offer_gc

            return offer_gc(selector, process, options)
        return None

    def resolve(self, request: Request) -> Session:
        from xprobe.collectors.ebpf.probes.python import can_time_gc
        from xprobe.collectors.ebpf.session import EbpfSession

        # The offer for a command was made before its interpreter was known.
        gc = [selector for selector in request.selectors if selector.kind == "gc"]
        if gc and request.launched and not can_time_gc(request.process):
            request.decline(gc, None)
            rest = [selector for selector in request.selectors if selector not in gc]
            request = replace(request, selectors=rest)
        return EbpfSession(request)

    def takes_many(self, request: Request) -> bool:
        return True

    def checks(self, process: Process | None) -> Iterable[Check]:
        from xprobe.collectors.ebpf.checks import checks

        return checks(process)

    def catalog(self, process: Process, pattern: Pattern) -> Iterable[Listing | Notice]:
        from xprobe.collectors.ebpf.catalog import catalog
        from xprobe.target.runtimes.go import runs_go

        listings = [*catalog(process, pattern), *sampler_listing("wait", pattern)]
        for text in (*_SCHED, "net:request"):
            kind, _, name = text.partition(":")
            if pattern.matches(text) or pattern.matches(name):
                listings.append(Listing(selector=text, kind=kind, name=name))
        if (pattern.matches(_GO) or pattern.matches("task")) and runs_go(process):
            listings.append(Listing(selector=_GO, kind="task", name="go"))
        return listings

    def overview(self, options: CollectionOptions, launched: bool) -> Sequence[str]:
        return _OVERVIEW

    def context(self, process: Process | None, options: CollectionOptions) -> Sequence[str]:
        from xprobe.target.runtimes.go import runs_go
        from xprobe.target.runtimes.python import find_interpreter

        selectors = [*_OVERVIEW, "wait:sample"]
        if not process or find_interpreter(process):
            selectors.append("python:gil")
        has_spans = any(one.kind in ("function", "net") for one in options.query.selectors)
        if has_spans and (not process or runs_go(process)):
            selectors.append(_GO)
        return selectors
