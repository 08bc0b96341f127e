"""Prints the result of `measure` as tables."""

import shlex
from collections.abc import Callable, Sequence
from typing import get_args

from rich.console import Console

from xprobe.analysis.measure.results import (
    Coverage,
    InstantCount,
    Key,
    Measurement,
    MeasureResult,
    TreeNode,
)
from xprobe.analysis.narrowing import short_selector
from xprobe.analysis.results import CaptureQuality
from xprobe.events import Model
from xprobe.render.histogram import print_histogram
from xprobe.render.terminal import plain, print_heading, print_line, print_rest, print_table
from xprobe.text import counted, shorten
from xprobe.units import format_duration

MOST_ROWS = 40
_ROWS_PER_KIND = 8
_TREE_ROWS = 200
_NAME_WIDTH = 24


def duration(nanoseconds: float | None) -> str:
    return "-" if nanoseconds is None else format_duration(nanoseconds)


def _percentile(measurement: Measurement, value_ns: int | None) -> str:
    """Formats a percentile, with a `~` if it comes from a histogram."""
    if measurement.approximate and measurement.count:
        return f"~{duration(value_ns)}"
    return duration(value_ns)


def _unless_zero(number: int | None) -> str:
    return f"{number:,}" if number else ""


_COLUMNS: dict[str, Callable[[Measurement], str]] = {
    "count": lambda row: f"{row.count:,}",
    "unmatched": lambda row: _unless_zero(row.unmatched_start + row.unmatched_end),
    "errors": lambda row: _unless_zero(row.errors),
    "min": lambda row: duration(row.latency_ns.min),
    "mean": lambda row: duration(row.latency_ns.mean),
    "p50": lambda row: _percentile(row, row.latency_ns.p50),
    "p90": lambda row: _percentile(row, row.latency_ns.p90),
    "p99": lambda row: _percentile(row, row.latency_ns.p99),
    "max": lambda row: duration(row.latency_ns.max),
    "total": lambda row: duration(row.latency_ns.total if row.count else None),
    "probe": lambda row: duration(row.probe_cost_ns) if row.probe_cost_ns else "",
}
# A narrow terminal gives up these columns, in this order, so that no figure is cut in two.
_DISPENSABLE = ("mean", "min", "p90", "probe", "unmatched")


def print_measurements(console: Console, result: MeasureResult, first_look: bool) -> None:
    """Prints a result's main table, its straggler and its instants.

    If no selector was given, the rows are sorted by kind, and each is labelled with the selector
    that would pick it.
    """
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
    if instants := [row for row in result.instants if row.kind != "sample"]:
        _print_instants(console, instants, _ROWS_PER_KIND if first_look else MOST_ROWS)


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
    """Returns a column of cells for each key of `--by` that the rows have, other than the name."""
    columns = {}
    for key in get_args(Key):
        if key != "name" and key in rows[0].model_fields_set:
            values = (getattr(row, key) for row in rows)
            columns[key] = ["-" if value is None else shorten(str(value), 40) for value in values]
    return columns


def print_figures(
    console: Console, rows: Sequence[Measurement], selectors: Sequence[str] = ()
) -> None:
    """Prints a table of latencies, with the columns that have values and fit the terminal.

    `selectors`, if given, label the rows in place of their names.
    """
    cells = {title: [cell(row) for row in rows] for title, cell in _COLUMNS.items()}
    cells = key_columns(rows) | {title: column for title, column in cells.items() if any(column)}
    names = selectors or _names(rows)
    # Names longer than this fold, which is better than giving up more columns.
    most_width = 2 * _NAME_WIDTH if selectors else _NAME_WIDTH
    room = console.width - min(max(map(len, names)), most_width)
    for title in _DISPENSABLE:
        if sum(max(map(len, [key, *column])) + 2 for key, column in cells.items()) > room:
            cells.pop(title, None)
    titles = ["selector" if selectors else "name", *cells]
    print_table(console, titles, zip(names, *cells.values(), strict=True))


def _names(rows: Sequence[Measurement]) -> list[str]:
    """Lists the rows' names, each after its kind if there are several kinds."""
    several_kinds = len({row.kind for row in rows}) > 1
    names = []
    for row in rows:
        name = shorten(row.name, 160)
        names.append(f"{row.kind} {name}" if several_kinds and row.kind != row.name else name)
    return names


def _print_by_kind(console: Console, measurements: Sequence[Measurement]) -> None:
    kinds: dict[str, list[Measurement]] = {}
    # A tool's own bookkeeping, such as kineto.trace, goes after the work that it describes.
    for row in sorted(measurements, key=lambda row: "." in row.kind):
        kinds.setdefault(row.kind, []).append(row)
    most = MOST_ROWS if len(kinds) == 1 else _ROWS_PER_KIND
    for index, (kind, rows) in enumerate(kinds.items()):
        if index:
            console.print()
        print_line(console, plain(kind, "bold"))
        names = {row.name for row in rows}
        selectors = [
            shlex.quote(short_selector(row.selector, kind, row.name, names))
            if row.selector
            else row.name
            for row in rows[:most]
        ]
        print_figures(console, rows[:most], selectors)
        print_rest(console, len(rows) - most)


def _print_detail(console: Console, measurement: Measurement, first_look: bool) -> None:
    """Prints the histogram, policy and slowest instances of a result's only measurement."""
    if measurement.histogram:
        console.print()
        print_histogram(console, measurement.histogram)
    console.print()
    if first_look and measurement.selector:
        print_line(console, f"selector: {shlex.quote(measurement.selector)}")
    print_line(console, f"match: {measurement.match} (confidence: {measurement.confidence})")
    for instance in measurement.slowest[:3]:
        where = f"pid {instance.pid}, tid {instance.tid}, at {instance.start_ns} ns"
        if instance.name:
            where = f"{shorten(instance.name, 60)}, {where}"
        print_line(
            console, f"slowest: {format_duration(instance.latency_ns)} ", plain(where, "dim")
        )


def _print_instants(console: Console, instants: list[InstantCount], most: int) -> None:
    print_heading(console, "Instants, which have no duration: time two with --from and --to")
    rows = [
        (
            shlex.quote(instant.selector) if instant.selector else f"{instant.kind} {instant.name}",
            f"{instant.count:,}",
        )
        for instant in instants[:most]
    ]
    print_table(console, ["selector", "count"], rows)
    print_rest(console, len(instants) - most)


def _print_coverage(console: Console, coverage: Coverage) -> None:
    summary = f"{coverage.ran:,} of {counted(coverage.selected, 'selected function')} ran."
    if coverage.never_ran:
        summary += " These never did:"
    print_line(console, plain(summary, "bold"))
    for function in coverage.never_ran:
        print_line(console, shlex.quote(function.selector or function.name))


def _print_tree(console: Console, tree: list[TreeNode]) -> None:
    """Prints the heaviest nodes of a tree. No child outweighs its parent, so they stay a tree."""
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
