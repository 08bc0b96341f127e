"""What the kernel counted: summaries under `--aggregate`, and the reasons for silence."""

from collections.abc import Sequence

from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes.points import Point
from xprobe.collectors.ebpf.probes.syscalls import IN_VDSO
from xprobe.events import Bucket, Notice, Summary
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.text import counted, listing

_WHY_SILENT = {
    "function": "the target did not call it while recording, or the compiler inlined the calls",
    "usdt": "the target did not reach it while recording",
    "sched": "it happened to none of the target's threads while recording",
    "gc": "there was no collection while recording",
    "gil": "no thread had to wait for the GIL while recording",
    "syscall": "the target did not make that syscall while recording",
    "tracepoint": "it was not hit by one of the target's threads while recording",
}


def summarise(program: Program, point: Point) -> Summary:
    tallies = program.tallies(point.slot)

    def total(member: str) -> int:
        return sum(getattr(tally, member) for tally in tallies)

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
        min_ns=2**64 - 1 - max(tally.min_ns_inverted for tally in tallies) if count else 0,
        max_ns=max(tally.max_ns for tally in tallies),
        histogram=Bucket.from_counts(buckets, XP.BUCKET_BITS),
        probe_cost_ns=point.probe.probe_cost_ns,
        probe_hits=sum(tally.hits.count for tally in tallies) if has_hits else None,
        probe_ns=sum(tally.hits.cost_ns for tally in tallies) if has_hits else None,
    )


def explain_silence(
    selector: Selector, tallied: Sequence[tuple[Point, Summary]], never_loaded: bool
) -> list[Notice]:
    """`tallied` holds the selector's points."""
    live = [point for point, tally in tallied if tally.begun or tally.unmatched_end]
    fired = {name for point in live for name in point.families}
    silent = sorted({name for point, _ in tallied for name in point.families} - fired)
    notices = []
    # Nobody expects a program to make every syscall, or every CUDA call.
    if silent and not (fired and (selector.kind == "syscall" or selector.variant)):
        why = _WHY_SILENT[selector.kind]
        if never_loaded:
            why = "the target was not seen to load that binary"
        elif selector.kind == "syscall" and IN_VDSO.issuperset(silent):
            why = "the C library answers it from the vDSO, without entering the kernel"
        message = f"{selector.text} never fired: {why}."
        if fired:
            message = f"Of {selector.text}, {len(silent):,} never fired: {listing(silent)}."
        names = silent if selector.kind != "syscall" or len(silent) < 50 else None
        notices.append(
            Notice(
                code=NoticeCode.PROBE_NEVER_FIRED,
                message=message,
                selector=selector.text,
                names=names,
            )
        )
    if too_short := sum(tally.too_short for _, tally in tallied):
        message = (
            f"--min-duration left out {counted(too_short, 'shorter span')} of {selector.text}."
        )
        notices.append(
            Notice(code=NoticeCode.SPANS_FILTERED, message=message, selector=selector.text)
        )
    return notices
