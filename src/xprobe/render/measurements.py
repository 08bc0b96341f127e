"""The result of `measure`, as tables."""

import shlex
from collections.abc import Callable, Sequence
from typing import get_args

from rich.console import Console

from xprobe.analysis.measure.results import (
    CaptureQuality,
    Coverage,
    InstantCount,
    Key,
    Measurement,
    MeasureResult,
    TreeNode,
)
from xprobe.analysis.narrowing import short_selector
from xprobe.events import Model
from xprobe.render.histogram import print_histogram
from xprobe.render.terminal import plain, print_heading, print_line, print_rest, print_table
from xprobe.text import counted, shorten
from xprobe.units import format_duration

MOST_ROWS = 40
_ROWS_A_KIND = 8
_TREE_ROWS = 200
_NAME_WIDTH = 24


def duration(nanoseconds: float | None) -> str:
    return "-" if nanoseconds is None else format_duration(nanoseconds)


def _percentile(key: str) -> Callable[[Measurement], str]:
    return lambda each: (
        "~" * (each.approximate and each.count > 0) + duration(getattr(each.latency_ns, key))
    )


def _unless_zero(number: int | None) -> str:
    return f"{number:,}" if number else ""


_COLUMNS: dict[str, Callable[[Measurement], str]] = {
    "count": lambda each: f"{each.count:,}",
    "unmatched": lambda each: _unless_zero(each.unmatched_start + each.unmatched_end),
    "errors": lambda each: _unless_zero(each.errors),
    "min": lambda each: duration(each.latency_ns.min),
    "mean": lambda each: duration(each.latency_ns.mean),
    "p50": _percentile("p50"),
    "p90": _percentile("p90"),
    "p99": _percentile("p99"),
    "max": lambda each: duration(each.latency_ns.max),
    "total": lambda each: duration(each.latency_ns.total if each.count else None),
    "probe": lambda each: duration(each.probe_cost_ns) if each.probe_cost_ns else "",
}
# What a narrow terminal gives up, in this order. A figure is never cut in two.
_DISPENSABLE = ("mean", "min", "p90", "probe", "unmatched")


def print_measurements(console: Console, result: MeasureResult, first_look: bool) -> None:
    """A first look is by kind, and labels each row with the selector that narrows to it."""
    measurements = result.measurements
    if result.coverage:
        _print_coverage(console, result.coverage)
    elif result.tree is not None:
        _print_tree(console, result.tree)
    elif first_look and len(measurements) > 1:
        _print_by_kind(console, measurements)
    elif measurements:
        print_figures(console, measurements[:MOST_ROWS])
        print_rest(console, len(measurements) - MOST_ROWS)
        if len(measurements) == 1:
            _print_detail(console, measurements[0], first_look)
    if straggler := result.straggler:
        console.print()
        heading = plain(f"Rank {straggler.rank} is the straggler: ", "bold")
        print_line(console, heading, straggler.text)
    # Samples are shown as hot spots.
    if instants := [each for each in result.instants if each.kind != "sample"]:
        _print_instants(console, instants, _ROWS_A_KIND if first_look else MOST_ROWS)


def print_quality(console: Console, capture: CaptureQuality) -> None:
    state = "complete" if capture.complete else "not complete"
    summary = f"{counted(capture.events, 'event')}, {capture.dropped:,} dropped, capture {state}"
    if capture.missed_ns:
        summary += f": its processes ran unrecorded for {format_duration(capture.missed_ns)} in all"
    if capture.clock_error_ns:
        summary += f", CUDA's clock aligned within {format_duration(capture.clock_error_ns)}"
    console.print()
    print_line(console, plain(summary, "dim"))


def key_columns(rows: Sequence[Model]) -> dict[str, list[str]]:
    """The keys of `--by`."""
    keys = [key for key in get_args(Key) if key != "name" and key in rows[0].model_fields_set]
    return {
        key: [
            "-" if (value := getattr(row, key)) is None else shorten(str(value), 40) for row in rows
        ]
        for key in keys
    }


def print_figures(
    console: Console, rows: Sequence[Measurement], selectors: Sequence[str] = ()
) -> None:
    cells = {title: [cell(each) for each in rows] for title, cell in _COLUMNS.items()}
    cells = key_columns(rows) | {title: column for title, column in cells.items() if any(column)}
    several_kinds = len({each.kind for each in rows}) > 1
    names = selectors or [
        f"{each.kind} " * (several_kinds and each.kind != each.name) + shorten(each.name, 160)
        for each in rows
    ]
    room = console.width - min(max(map(len, names)), _NAME_WIDTH * (2 if selectors else 1))
    for title in _DISPENSABLE:
        if sum(max(map(len, [key, *column])) + 2 for key, column in cells.items()) > room:
            cells.pop(title, None)
    titles = ["selector" if selectors else "name", *cells]
    print_table(console, titles, zip(names, *cells.values(), strict=True))


def _print_by_kind(console: Console, measurements: Sequence[Measurement]) -> None:
    kinds: dict[str, list[Measurement]] = {}
    # A tool's own bookkeeping, such as kineto.trace, goes after the work that it describes.
    for each in sorted(measurements, key=lambda each: "." in each.kind):
        kinds.setdefault(each.kind, []).append(each)
    most = MOST_ROWS if len(kinds) == 1 else _ROWS_A_KIND
    for index, (kind, rows) in enumerate(kinds.items()):
        if index:
            console.print()
        print_line(console, plain(kind, "bold"))
        names = {each.name for each in rows}
        selectors = [
            shlex.quote(short_selector(each.selector, kind, each.name, names))
            if each.selector
            else each.name
            for each in rows[:most]
        ]
        print_figures(console, rows[:most], selectors)
        print_rest(console, len(rows) - most)


def _print_detail(console: Console, measurement: Measurement, first_look: bool) -> None:
    if measurement.histogram:
        console.print()
        print_histogram(console, measurement.histogram)
    console.print()
    if first_look and measurement.selector:
        print_line(console, f"selector: {shlex.quote(measurement.selector)}")
    print_line(console, f"match: {measurement.match} (confidence: {measurement.confidence})")
    for each in measurement.slowest[:3]:
        where = f"pid {each.pid}, tid {each.tid}, at {each.start_ns} ns"
        if each.name:
            where = f"{shorten(each.name, 60)}, {where}"
        print_line(console, f"slowest: {format_duration(each.latency_ns)} ", plain(where, "dim"))


def _print_instants(console: Console, instants: list[InstantCount], most: int) -> None:
    print_heading(console, "Instants, which have no duration: time two with --from and --to")
    rows = [
        (
            shlex.quote(each.selector) if each.selector else f"{each.kind} {each.name}",
            f"{each.count:,}",
        )
        for each in instants[:most]
    ]
    print_table(console, ["selector", "count"], rows)
    print_rest(console, len(instants) - most)


def _print_coverage(console: Console, coverage: Coverage) -> None:
    summary = f"{coverage.ran:,} of {counted(coverage.selected, 'selected function')} ran."
    print_line(console, plain(summary + " These never did:" * bool(coverage.never_ran), "bold"))
    for each in coverage.never_ran:
        print_line(console, shlex.quote(each.selector or each.name))


def _print_tree(console: Console, tree: list[TreeNode]) -> None:
    """A large tree keeps its heaviest nodes. A parent weighs at least as much as its child."""
    heaviest = sorted(range(len(tree)), key=lambda index: (-tree[index].total_ns, index))
    rows = [
        (
            "  " * min(node.depth, 20) + shorten(node.name, 100),
            str(node.depth),
            f"{node.count:,}",
            duration(node.total_ns),
            duration(node.self_ns),
        )
        for node in (tree[index] for index in sorted(heaviest[:_TREE_ROWS]))
    ]
    print_table(console, ["name", "depth", "count", "total", "self"], rows)
    print_rest(console, len(tree) - _TREE_ROWS)
