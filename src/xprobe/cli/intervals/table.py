"""Prints one interval of `measure --interval`."""

from datetime import datetime

from rich.console import Console

from xprobe.analysis.measure.intervals.results import Interval, IntervalResult
from xprobe.notices import NoticeCode
from xprobe.render.measurements import MOST_ROWS, print_figures
from xprobe.render.terminal import plain, print_line, print_rest, print_table


def print_interval(console: Console, result: IntervalResult, origin_ns: int) -> None:
    """Prints a heading and a table. `origin_ns` is the start of the first interval."""
    if result.interval.index:
        console.print()
    print_line(console, plain(_heading(result.interval, origin_ns), "bold"))
    rows = [
        row for row in result.measurements if row.count or row.unmatched_start or row.unmatched_end
    ]
    if rows:
        print_figures(console, rows[:MOST_ROWS])
        print_rest(console, len(rows) - MOST_ROWS)
    if instants := [row for row in result.instants if row.count]:
        cells = [(row.label, f"{row.count:,}") for row in instants[:MOST_ROWS]]
        print_table(console, ["instant", "count"], cells)
        print_rest(console, len(instants) - MOST_ROWS)
    for notice in result.warnings:
        if notice.code == NoticeCode.NO_EVENTS:
            print_line(console, plain(notice.message, "dim"))


def _heading(interval: Interval, origin_ns: int) -> str:
    length_ns = interval.end_ns - interval.start_ns
    # Three digits of the length always show.
    decimals = max(3, 12 - len(str(length_ns)))
    start, end = (
        f"{(ts_ns - origin_ns) / 1e9:.{decimals}f}".rstrip("0").rstrip(".")
        for ts_ns in (interval.start_ns, interval.end_ns)
    )
    heading = f"From {start} s to {end} s"
    if interval.time:
        heading += f", at {datetime.fromisoformat(interval.time).astimezone():%H:%M:%S}"
    return heading
