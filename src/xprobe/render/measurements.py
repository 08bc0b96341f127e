"""The result of `measure`, as tables."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.table import Table

from xprobe.analysis.results import InstantCount, Measurement, MeasureResult
from xprobe.render.histogram import print_histogram
from xprobe.render.terminal import new_table, plain, print_line
from xprobe.text import counted, shorten
from xprobe.units import format_duration

_MOST_ROWS = 40
_NAME_WIDTH = 24


def duration(nanoseconds: float | None) -> str:
    return "-" if nanoseconds is None else format_duration(nanoseconds)


def _percentile(key: str) -> Callable[[Measurement], str]:
    return lambda each: (
        "~" * (each.approximate and each.count > 0) + duration(getattr(each.latency_ns, key))
    )


def _unmatched(each: Measurement) -> str:
    return f"{each.unmatched_start + each.unmatched_end:,}".removeprefix("0")


_COLUMNS: dict[str, Callable[[Measurement], str]] = {
    "count": lambda each: f"{each.count:,}",
    "unmatched": _unmatched,
    "errors": lambda each: f"{each.errors:,}" if each.errors else "",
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


def print_measurements(console: Console, result: MeasureResult) -> None:
    measurements = result.measurements
    if measurements:
        console.print(_table(measurements[:_MOST_ROWS], console.width))
        print_rest(console, len(measurements) - _MOST_ROWS)
    if len(measurements) == 1:
        _print_detail(console, measurements[0])
    if result.instants:
        _print_instants(console, result.instants, after_table=bool(measurements))
    capture = result.capture
    state = "complete" if capture.complete else "not complete"
    if not any(each.approximate for each in measurements):
        summary = (
            f"{counted(capture.events, 'event')}, {capture.dropped:,} dropped, capture {state}"
        )
        console.print()
        print_line(console, plain(summary, "dim"))


def print_rest(console: Console, hidden: int) -> None:
    if hidden > 0:
        print_line(console, plain(f"… and {hidden:,} more; --json prints them all", "dim"))


def _table(measurements: Sequence[Measurement], width: int) -> Table:
    cells = {title: [cell(each) for each in measurements] for title, cell in _COLUMNS.items()}
    cells = {title: column for title, column in cells.items() if any(column)}
    several_kinds = len({each.kind for each in measurements}) > 1
    names = [f"{each.kind} " * several_kinds + shorten(each.name, 160) for each in measurements]
    room = width - min(max(map(len, names)), _NAME_WIDTH)
    for title in _DISPENSABLE:
        if sum(max(map(len, [key, *column])) + 2 for key, column in cells.items()) > room:
            cells.pop(title, None)
    table = new_table()
    table.add_column("name", overflow="fold", style="bold")
    for title in cells:
        table.add_column(title, justify="right", no_wrap=True)
    for name, *row in zip(names, *cells.values(), strict=True):
        table.add_row(plain(name), *row)
    return table


def _print_detail(console: Console, measurement: Measurement) -> None:
    if measurement.histogram:
        console.print()
        print_histogram(console, measurement.histogram)
    console.print()
    print_line(console, f"match: {measurement.match} (confidence: {measurement.confidence})")
    for each in measurement.slowest[:3]:
        where = f"pid {each.pid}, tid {each.tid}, at {each.start_ns} ns"
        print_line(console, f"slowest: {format_duration(each.latency_ns)} ", plain(where, "dim"))


def _print_instants(console: Console, instants: list[InstantCount], after_table: bool) -> None:
    table = new_table()
    table.add_column("instant", overflow="fold", style="bold")
    table.add_column("count", justify="right", no_wrap=True)
    for each in instants[:_MOST_ROWS]:
        table.add_row(plain(f"{each.kind} {shorten(each.name, 160)}"), f"{each.count:,}")
    if after_table:
        console.print()
    console.print(table)
    print_rest(console, len(instants) - _MOST_ROWS)
    print_line(console, plain("An instant has no duration: time two with --from and --to.", "dim"))
