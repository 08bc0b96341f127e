"""Prints the result of `explain`."""

from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.explain.results import PARTS, Finding, Group, Verdict
from xprobe.analysis.measure.results import Instance, Measurement, MeasureResult, row_label
from xprobe.analysis.row_choice import most_telling_first
from xprobe.analysis.short_names import short_kernel_names
from xprobe.dump.results import Dump
from xprobe.kinds import CUDA_KINDS
from xprobe.render.collectives import print_ranks
from xprobe.render.critical_path import print_critical_path
from xprobe.render.gpu import print_gpu_time
from xprobe.render.hot_spots import print_profiles
from xprobe.render.keys import key_columns
from xprobe.render.measurements import MOST_ROWS, duration, print_figures, print_quality
from xprobe.render.phases import print_phases
from xprobe.render.terminal import (
    plain,
    print_heading,
    print_line,
    print_next,
    print_rest,
    print_table,
)
from xprobe.render.threads import print_sleepers
from xprobe.render.totals import print_totals
from xprobe.render.unit import print_thread_times
from xprobe.render.values import print_filter, print_instance_values
from xprobe.text import shorten
from xprobe.units import format_duration
from xprobe.values.showing import show_values

_MOST_EXPLAINED = 3
_MOST_UNEXPLAINED = 5
_MOST_FINDINGS = 4
_MOST_GROUPS = 5
_VALUE_WIDTH = 60
_MORE_DETAILS = 2
# These details only repeat the name of their part.
_NAMES_OF_PARTS = (
    "page faults",
    "waiting for a CPU",
    "waiting for the GIL",
    "stopped by a CPU quota",
    "queued behind other work",
)


def print_explanation(console: Console, result: MeasureResult, most: int = _MOST_EXPLAINED) -> None:
    """Prints the table of latencies, and then the verdicts on the `most` most telling rows.

    The rows of a pair come before those of spans. What bounds the GPU comes first, unless the
    question was about other spans than the steps.
    """
    if result.unit:
        print_line(console, result.unit.text)
    if result.thread_times is not None:
        _print_threads(console, result)
        return
    print_filter(console, result.capture)
    if result.totals:
        print_totals(console, result.totals)
    explained = most_telling_first([row for row in result.measurements if row.verdict])
    gpu_leads = _gpu_leads(result, explained)
    if gpu_leads:
        print_gpu_time(console, result, is_first=True)
        print_critical_path(console, result.critical_path)
        console.print()
    most_rows = MOST_ROWS if explained else _MOST_UNEXPLAINED
    print_figures(console, result.measurements[:most_rows])
    print_rest(console, len(result.measurements) - most_rows)
    print_quality(console, result.capture)
    if any(row.name == "step" or row.name.startswith("ProfilerStep#") for row in explained):
        print_phases(console, result.steps or ())
    if bottleneck := result.bottleneck:
        explained = [
            row for row in explained if row.verdict and row.verdict.text != bottleneck.text
        ]
    _print_explained(console, explained, most)
    if not gpu_leads:
        print_gpu_time(console, result)
        print_critical_path(console, result.critical_path)
    print_ranks(console, result)
    if bottleneck and bottleneck.next_command and not explained:
        print_next(console, bottleneck.next_command)


def _print_threads(console: Console, result: MeasureResult) -> None:
    """Prints what stands in for a verdict where there is no unit of work."""
    print_thread_times(console, result.thread_times or ())
    if result.threads:
        deadlocks, processes = result.deadlocks or [], result.processes or []
        print_sleepers(
            console, Dump(deadlocks=deadlocks, processes=processes, threads=result.threads)
        )
    print_profiles(console, result.profiles or (), is_brief=True)
    print_quality(console, result.capture)


def _gpu_leads(result: MeasureResult, explained: Sequence[Measurement]) -> bool:
    if not explained or not result.bottleneck:
        return bool(result.gpu and not explained)
    has_steps = any(row.name == result.bottleneck.steps for row in explained)
    return (has_steps or explained[0].kind in CUDA_KINDS) and not explained[0].from_selector


def _print_explained(console: Console, explained: Sequence[Measurement], most: int) -> None:
    kernels = short_kernel_names(row.name for row in explained[:most] if row.kind == "kernel")
    for measurement in explained[:most]:
        assert measurement.verdict
        keys = key_columns([measurement]).items()
        where = "".join(f", {key} {shorten(cells[0], 60)}" for key, cells in keys)
        label = shorten(measurement.label, 160)
        if measurement.kind == "kernel":
            label = row_label(kernels[measurement.name], measurement.values, measurement.rest)
        print_heading(console, f"Where the slowest of {label}{where} spent their time")
        _print_instances(console, measurement)
        _print_verdict(console, measurement.verdict)
    if most > 1:
        print_rest(console, len(explained) - most)


def _print_instances(console: Console, measurement: Measurement) -> None:
    """Prints the parts of the typical instance and of the slowest ones."""
    rows = [
        (
            f"tid {instance.chain[0].tid if instance.chain else instance.tid}",
            instance.breakdown_ns or {},
            _cause(instance),
        )
        for instance in measurement.slowest
    ]
    if measurement.typical_ns:
        rows.insert(0, ("typical", measurement.typical_ns, ""))
    parts = [part for part in PARTS if any(times.get(part) for _, times, _ in rows)]
    cells = [
        (
            title,
            format_duration(sum(times.values())),
            *(duration(times.get(part) or None) for part in parts),
            cause,
        )
        for title, times, cause in rows
    ]
    last = (len(parts) + 2,)
    print_table(console, ["", "latency", *parts, "cause"], cells, last, prose_columns=last)
    # The heading has the values that all the instances share.
    for instance in measurement.slowest:
        if instance.values and instance.values.keys() - (measurement.values or {}).keys():
            title = f"{format_duration(instance.latency_ns)}, tid {instance.tid}: "
            print_instance_values(console, instance.values, title)


def _cause(instance: Instance) -> str:
    """Words an instance's cause, with its largest detail."""
    details = (detail.what for detail in instance.details or () if detail.part == instance.cause)
    what = next(details, "")
    cause = f"as usual, {instance.cause}" if instance.stalled is False else instance.cause or ""
    if not what or what in _NAMES_OF_PARTS:
        return cause
    return f"{cause}: {shorten(what.removeprefix('awaiting '), 70)}"


def _print_verdict(console: Console, verdict: Verdict) -> None:
    print_heading(console, f"Verdict: {verdict.text}.")
    # Findings add to a root cause only where it has no stack, or the GPU is involved.
    if not (verdict.groups and verdict.groups[0].stack) or verdict.gpu_idle:
        for finding in verdict.findings[:_MOST_FINDINGS]:
            _print_finding(console, finding)
        print_rest(console, len(verdict.findings) - _MOST_FINDINGS)
    for remark in verdict.remarks:
        print_line(console, f"{remark}.")
    if groups := verdict.telling_groups:
        _print_groups(console, groups)
    if verdict.gpu_idle:
        _print_finding(console, verdict.gpu_idle)
    if verdict.next_command:
        print_next(console, verdict.next_command)


def _print_groups(console: Console, groups: Sequence[Group]) -> None:
    """Prints each root cause, and then where to find its slowest instance in logs."""
    shown = groups[:_MOST_GROUPS]
    count_width = max(len(f"{group.count:,}") for group in shown)
    for group in shown:
        lost = f"{group.count:>{count_width},} slow, {format_duration(group.excess_ns)} lost: "
        print_line(console, plain(lost, "bold"), group.text, hanging=count_width + 3)
        slowest = group.slowest[0]
        about = [f"the slowest took {format_duration(slowest.latency_ns)}"]
        if len({example.pid for group in groups for example in group.slowest}) > 1:
            first = group.chain[0]
            has_rank = first.rank is not None and first.pid == slowest.pid
            about.append(
                f"in process {slowest.pid}" + (f" (rank {first.rank})" if has_rank else "")
            )
        if slowest.time:
            about.append(f"from {slowest.time}")
        if slowest.values:
            about.append(f"with {show_values(slowest.values, _VALUE_WIDTH)}")
        print_line(console, plain(" " * (count_width + 1) + ", ".join(about), "dim"))
    if rest := groups[_MOST_GROUPS:]:
        count, lost_ns = sum(group.count for group in rest), sum(group.excess_ns for group in rest)
        text = f"… and {count:,} slow with other causes, {format_duration(lost_ns)} lost"
        print_line(console, plain(f"{text}; --json prints them all", "dim"))


def _print_finding(console: Console, finding: Finding) -> None:
    """Prints a finding, whose text has its first detail, and then a few more details."""
    print_line(console, finding.text, "" if finding.text.endswith("…") else ".")
    for detail in finding.details[1 : 1 + _MORE_DETAILS]:
        mean_ns = detail.ns / finding.instances
        share = f"{min(mean_ns / max(finding.mean_ns, 1), 1):.0%} ({format_duration(mean_ns)})"
        print_line(console, plain(f"    {share} of that: {detail.what}", "dim"))
