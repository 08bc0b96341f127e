"""Turns the kernel's counters into summaries, and into notices of probes that never fired."""

from collections.abc import Mapping

from xprobe.collectors.bpf.layout import XP
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.probes.points import ProbePoint
from xprobe.collectors.ebpf.probes.syscalls import IN_VDSO
from xprobe.events import Bucket, Notice, Summary
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import counted, listing

_WHY_NEVER_FIRED = {
    "function": "the target did not call it while recording, or the compiler inlined the calls",
    "usdt": "the target did not reach it while recording",
    "sched": "it happened to none of the target's threads while recording",
    "gc": "there was no collection while recording",
    "gil": "no thread had to wait for the GIL while recording",
    "net": "the target read no request from a connection that it had accepted while recording",
    "task": "no whole run of a goroutine was seen while recording",
    "syscall": "the target did not make that syscall while recording",
    "tracepoint": "it was not hit by one of the target's threads while recording",
}


def summarise(program: Program, point: ProbePoint) -> Summary:
    """Adds up a point's counters over all CPUs. Durations are there only under `--aggregate`."""
    per_cpu = program.read_counters(point.slot)

    def total(field: str) -> int:
        return sum(getattr(counters, field) for counters in per_cpu)

    count = total("spans")
    buckets = program.histograms[point.slot].buckets if count else []
    has_hits = point.writes_hits and not total("migrated")
    return Summary(
        kind=point.probe.kind,
        name=point.probe.name,
        begun=total("begun"),
        count=count,
        too_short=total("too_short"),
        unmatched_end=total("unmatched_ends"),
        tail_calls=total("tail_calls"),
        errors=total("errors") if point.probe.kind == "syscall" else None,
        total_ns=total("total_ns"),
        min_ns=2**64 - 1 - max(counters.min_ns_inverted for counters in per_cpu) if count else 0,
        max_ns=max(counters.max_ns for counters in per_cpu),
        histogram=Bucket.from_counts(buckets, XP.BUCKET_BITS),
        probe_cost_ns=point.probe.probe_cost_ns,
        probe_hits=sum(counters.hits.count for counters in per_cpu) if has_hits else None,
        probe_ns=sum(counters.hits.cost_ns for counters in per_cpu) if has_hits else None,
    )


def has_fired(summary: Summary) -> bool:
    return bool(summary.begun or summary.unmatched_end)


def explain_missing_events(
    selector: Selector, summaries: Mapping[ProbePoint, Summary], never_loaded: bool
) -> list[Notice]:
    """Says which of a selector's probes never fired, and how many spans were too short.

    `summaries` has the selector's points.
    """
    fired: set[str] = set()
    names: set[str] = set()
    for point, summary in summaries.items():
        names |= point.base_names
        if has_fired(summary):
            fired |= point.base_names
    never_fired = sorted(names - fired)
    notices = []
    # Nobody expects a program to make every syscall, or every CUDA call.
    is_expected = fired and (selector.kind == "syscall" or selector.variant)
    if never_fired and not is_expected:
        why = _WHY_NEVER_FIRED[selector.kind]
        if never_loaded:
            why = "the target was not seen to load that binary"
        elif selector.kind == "syscall" and IN_VDSO.issuperset(never_fired):
            why = "the C library answers it from the vDSO, without entering the kernel"
        message = f"{selector.text} never fired: {why}."
        if fired:
            message = (
                f"Of {selector.text}, {len(never_fired):,} never fired: {listing(never_fired)}."
            )
        lists_names = selector.kind != "syscall" or len(never_fired) < 50
        notices.append(
            Notice(
                code=NoticeCode.PROBE_NEVER_FIRED,
                message=message,
                selector=selector.text,
                names=never_fired if lists_names else None,
            )
        )
    if too_short := sum(summary.too_short for summary in summaries.values()):
        message = (
            f"--min-duration left out {counted(too_short, 'shorter span')} of {selector.text}."
        )
        notices.append(
            Notice(code=NoticeCode.SPANS_FILTERED, message=message, selector=selector.text)
        )
    return notices
