"""Prints the result of `measure` as tables."""

import shlex
from collections.abc import Callable, Collection, Sequence
from heapq import nlargest

from rich.console import Console

from xprobe.analysis.measure.results import (
    Coverage,
    Instance,
    InstantCount,
    Measurement,
    MeasureResult,
    TreeNode,
)
from xprobe.analysis.narrowing import short_selector
from xprobe.analysis.results import CaptureQuality
from xprobe.analysis.short_names import short_kernel_names
from xprobe.render.collectives import print_ranks
from xprobe.render.histogram import print_histogram
from xprobe.render.keys import TEXT_KEYS, key_columns, short_names
from xprobe.render.table_layout import LEAST_NAME_WIDTH, widest_text
from xprobe.render.terminal import (
    TABLE_WIDTH,
    plain,
    print_heading,
    print_line,
    print_rest,
    print_table,
    unbroken,
)
from xprobe.render.totals import print_totals
from xprobe.render.values import Labels, print_filter, print_instance_values
from xprobe.text import counted, shorten
from xprobe.units import format_duration

MOST_ROWS = 40
_ROWS_PER_KIND = 8
_TREE_ROWS = 200
# A table gives up figures until its names have this much room, in a narrow terminal and in a wide
# one, and until the keys such as `op` have theirs.
_NARROW_WIDTH = 32
_CUT_WIDTH = 48
_KEY_WIDTH = 32
# Columns are given up to keep names whole, if none is longer than this.
_WHOLE_WIDTH = 64
_SLOWEST_SHOWN = 3
# The figures that always stand beside a selector take about this much room.
_FIGURES_WIDTH = 48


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
    # These spans end at a tail call, before their function has returned.
    "cut short": lambda row: _unless_zero(row.tail_calls),
    "min": lambda row: duration(row.latency_ns.min),
    "mean": lambda row: duration(row.latency_ns.mean),
    "p50": lambda row: _percentile(row, row.latency_ns.p50),
    "p90": lambda row: _percentile(row, row.latency_ns.p90),
    "p99": lambda row: _percentile(row, row.latency_ns.p99),
    "max": lambda row: duration(row.latency_ns.max),
    "total": lambda row: duration(row.latency_ns.total if row.count else None),
    "probe": lambda row: duration(row.probe_cost_ns) if row.probe_cost_ns else "",
}
# A row is still of use without these columns.
_DISPENSABLE = ("mean", "min", "p90", "probe", "unmatched")
# A table gives up the first of these for its names. It gives up the second too for keys such as
# `op`. Only one of full width gives up the third, so that each selector is on the line of its row.
_FOR_NAMES = ("mean", "min", "p90")
_FOR_KEYS = (*_FOR_NAMES, "p99", "max")
_FOR_SELECTORS = (*_FOR_KEYS, "probe", "unmatched")


def print_measurements(console: Console, result: MeasureResult, first_look: bool) -> None:
    """Prints a result's main table, its straggler and its instants.

    If no selector was given, the rows are sorted by kind, and each is labelled with the selector
    that would pick it.
    """
    measurements = result.measurements
    print_filter(console, result.capture)
    if result.totals:
        print_totals(console, result.totals)
    if result.coverage:
        _print_coverage(console, result.coverage)
    elif result.tree is not None:
        _print_tree(console, result.tree)
    elif first_look and len(measurements) > 1 and not _has_text_keys(measurements[0]):
        _print_by_kind(console, measurements)
        _print_slowest_of_all(console, measurements)
    elif measurements:
        most = MOST_ROWS // 2 if result.totals else MOST_ROWS
        print_figures(console, measurements[:most])
        print_rest(console, len(measurements) - most)
        if len(measurements) == 1:
            _print_detail(console, measurements[0], first_look)
        else:
            _print_slowest_of_all(console, measurements)
    print_ranks(console, result)
    # Samples are shown as hot spots.
    if instants := [row for row in result.instants if row.kind != "sample"]:
        is_brief = first_look and not any(row.values for row in instants)
        _print_instants(console, instants, _ROWS_PER_KIND if is_brief else MOST_ROWS)


def _has_text_keys(row: Measurement) -> bool:
    """Says whether a row has a key such as `op`. No selector picks it, or has room beside that."""
    return not row.model_fields_set.isdisjoint(TEXT_KEYS)


def print_quality(console: Console, capture: CaptureQuality) -> None:
    state = "complete" if capture.complete else "not complete"
    summary = f"{counted(capture.events, 'event')}, {capture.dropped:,} dropped, capture {state}"
    if capture.missed_ns:
        summary += f": its processes ran unrecorded for {format_duration(capture.missed_ns)} in all"
    if capture.clock_error_ns:
        summary += f", CUDA's clock aligned within {format_duration(capture.clock_error_ns)}"
    console.print()
    print_line(console, plain(summary, "dim"))


def print_figures(
    console: Console, rows: Sequence[Measurement], selectors: Sequence[str] = ()
) -> None:
    """Prints a table of latencies, with the columns that have values and fit the terminal.

    `selectors`, if given, label the rows in place of their names.
    """
    width = min(console.width, TABLE_WIDTH)
    cells = key_columns(rows)
    texts = {key: cells.pop(key) for key in TEXT_KEYS if key in cells}
    figures = {title: [cell(row) for row in rows] for title, cell in _COLUMNS.items()}
    cells |= {title: column for title, column in figures.items() if any(column)}
    essential = {title: column for title, column in cells.items() if title not in _DISPENSABLE}

    def labelled(name_width: int) -> Labels:
        names = selectors or short_names(rows, name_width)
        title = "selector" if selectors else "name"
        return Labels.of(title, names, rows, room=width - _width(essential))

    labels = labelled(TABLE_WIDTH)
    dispensable: Sequence[str] = _FOR_KEYS if texts else _FOR_NAMES
    if width < TABLE_WIDTH:
        wanted = labels.width(_CUT_WIDTH if selectors else _NARROW_WIDTH)
    else:
        stays_whole = selectors or labels.width(TABLE_WIDTH, _CUT_WIDTH) <= _WHOLE_WIDTH
        wanted = labels.width(TABLE_WIDTH if stays_whole else _CUT_WIDTH, _CUT_WIDTH)
        dispensable = _FOR_SELECTORS if selectors else dispensable
    room = width - wanted - _width(texts, _KEY_WIDTH)
    for title in dispensable:
        if _width(cells) > room:
            cells.pop(title, None)
    # A kernel's name is best cut by its own words, so the table is not left to do that.
    widths = [max(map(len, column)) for column in (*labels.columns, *texts.values())]
    most = widest_text(widths, width - _width(cells))
    # A name with less room than that takes a line of its own.
    labels = labelled(most if width == TABLE_WIDTH or most >= LEAST_NAME_WIDTH else width - 2)
    print_table(
        console,
        [*labels.titles, *texts, *cells],
        zip(*labels.columns, *texts.values(), *cells.values(), strict=True),
        text_columns=range(len(labels.titles) + len(texts)),
        prose_columns=labels.prose_columns,
    )


def _width(cells: dict[str, list[str]], most: int = TABLE_WIDTH) -> int:
    """Returns the room that some columns take, if none is wider than `most`."""
    return sum(min(max(map(len, [title, *column])), most) + 2 for title, column in cells.items())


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
        selectors = [_selecting(row, names, console.width - _FIGURES_WIDTH) for row in rows[:most]]
        print_figures(console, rows[:most], selectors)
        print_rest(console, len(rows) - most)


def _selecting(row: Measurement, names: Collection[str], width: int) -> str:
    """Returns the words that would pick a row out of those with these names."""
    if row.from_selector and row.to_selector:
        return shlex.join(["--from", row.from_selector, "--to", row.to_selector])
    if row.selector:
        return shlex.quote(short_selector(row.selector, row.kind, row.name, names, width))
    return shorten(row.name, 64)


def _print_detail(console: Console, measurement: Measurement, first_look: bool) -> None:
    """Prints the histogram, policy and slowest instances of a result's only measurement."""
    if measurement.histogram:
        console.print()
        print_histogram(console, measurement.histogram)
    console.print()
    if first_look and measurement.selector:
        print_line(console, "selector: ", unbroken(shlex.quote(measurement.selector)))
    print_line(console, f"match: {measurement.match} (confidence: {measurement.confidence})")
    for instance in measurement.slowest[:_SLOWEST_SHOWN]:
        _print_instance(console, instance, instance.name)


def _print_slowest_of_all(console: Console, measurements: Sequence[Measurement]) -> None:
    """Prints the slowest of the instances that have values, whichever rows they are in."""
    with_values = (
        (instance, instance.name or row.name)
        for row in measurements
        for instance in row.slowest
        if instance.values
    )
    if slowest := nlargest(_SLOWEST_SHOWN, with_values, key=lambda found: found[0].latency_ns):
        print_heading(console, "The slowest instances that have values")
        for instance, name in slowest:
            _print_instance(console, instance, name)


def _print_instance(console: Console, instance: Instance, name: str | None) -> None:
    where = f"pid {instance.pid}, tid {instance.tid}, at {instance.start_ns} ns"
    if name:
        where = f"{shorten(name, 60)}, {where}"
    print_line(console, f"slowest: {format_duration(instance.latency_ns)} ", plain(where, "dim"))
    if instance.values:
        print_instance_values(console, instance.values)


def _print_instants(console: Console, instants: list[InstantCount], most: int) -> None:
    print_heading(console, "Instants, which have no duration: time two with --from and --to")
    shown = instants[:most]
    names = {instant.name for instant in instants}
    selectors = [
        shlex.quote(short_selector(instant.selector, instant.kind, instant.name, names))
        if instant.selector
        else shorten(f"{instant.kind} {instant.name}", 80)
        for instant in shown
    ]
    counts = [f"{instant.count:,}" for instant in shown]
    labels = Labels.of("selector", selectors, shown, console.width - _width({"count": counts}))
    print_table(
        console,
        [*labels.titles, "count"],
        zip(*labels.columns, counts, strict=True),
        text_columns=range(len(labels.titles)),
    )
    print_rest(console, len(instants) - most)


def _print_coverage(console: Console, coverage: Coverage) -> None:
    summary = f"{coverage.ran:,} of {counted(coverage.selected, 'selected function')} ran."
    if coverage.never_ran:
        summary += " These never did:"
    print_line(console, plain(summary, "bold"))
    for function in coverage.never_ran:
        print_line(console, unbroken(shlex.quote(function.selector or function.name)))


def _print_tree(console: Console, tree: list[TreeNode]) -> None:
    """Prints the heaviest nodes of a tree. No child outweighs its parent, so they stay a tree."""
    heaviest = sorted(range(len(tree)), key=lambda index: (-tree[index].total_ns, index))
    shown = [tree[index] for index in sorted(heaviest[:_TREE_ROWS])]
    kernels = short_kernel_names(node.name for node in shown if node.kind == "kernel")
    # The column of depths tells apart those that are indented alike.
    deepest = 20 if console.width >= TABLE_WIDTH else 8
    rows = [
        (
            "  " * min(node.depth, deepest) + shorten(kernels.get(node.name, node.name), 100),
            str(node.depth),
            f"{node.count:,}",
            duration(node.total_ns),
            duration(node.self_ns),
        )
        for node in shown
    ]
    print_table(console, ["name", "depth", "count", "total", "self"], rows)
    print_rest(console, len(tree) - _TREE_ROWS)
