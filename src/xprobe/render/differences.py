"""Prints the result of `diff` as tables."""

from rich.console import Console

from xprobe.analysis.diff.results import Change, DiffResult
from xprobe.analysis.measure.limits import format_value
from xprobe.render.measurements import MOST_ROWS, key_columns, print_figures
from xprobe.render.terminal import plain, print_heading, print_line, print_rest, print_table
from xprobe.text import shorten

# The most rows that are shown of those that only one capture has.
_ONE_SIDED_ROWS = 10


def _values(metric: str, change: Change) -> str:
    return f"{format_value(metric, change.base)} → {format_value(metric, change.new)}"


def _count(change: Change) -> str:
    """Formats a count, with both its values only if it changed."""
    return _values("count", change) if change.change else format_value("count", change.new)


def _change_and_interval(change: Change) -> str:
    """Formats the change of a time and its interval, as in `+18%* [+17%, +19%]`."""

    def relative(amount: float | None) -> str:
        if amount is None:
            return "?"
        if change.base:
            return f"{100 * amount / abs(change.base):+.0f}%"
        sign = "+" if amount >= 0 else ""
        return sign + format_value("time", amount)

    star = "*" if change.significant else ""
    return f"{relative(change.change)}{star} [{relative(change.low)}, {relative(change.high)}]"


def print_differences(console: Console, result: DiffResult) -> None:
    if shown := result.changes[:MOST_ROWS]:
        keys = key_columns(shown)
        several_kinds = len({row.kind for row in shown}) > 1
        rows = []
        for index, row in enumerate(shown):
            name = shorten(row.name, 60)
            if several_kinds:
                name = f"{row.kind} {name}"
            labels = [name, *(column[index] for column in keys.values()), _count(row.count)]
            times = row.p50_ns, row.p99_ns, row.total_ns
            # Each row takes two lines: the values, and below them the changes.
            rows.append(labels + [_values("time", change) for change in times])
            rows.append([""] * len(labels) + [_change_and_interval(change) for change in times])
        print_table(console, ["name", *keys, "count", "p50", "p99", "total"], rows)
        print_rest(console, len(result.changes) - MOST_ROWS)
        legend = (
            "Largest change in total first. [ ] is the 95% interval, and * means it excludes 0."
        )
        print_line(console, plain(legend, "dim"))
    for heading, measurements in (("New", result.new), ("Vanished", result.vanished)):
        if measurements:
            print_heading(console, heading)
            print_figures(console, measurements[:_ONE_SIDED_ROWS])
            print_rest(console, len(measurements) - _ONE_SIDED_ROWS)
