"""The result of `diff`, as tables."""

from rich.console import Console

from xprobe.analysis.diff.results import Change, DiffResult
from xprobe.analysis.measure.limits import format_value
from xprobe.render.measurements import MOST_ROWS, key_columns, print_figures
from xprobe.render.terminal import plain, print_heading, print_line, print_rest, print_table
from xprobe.text import shorten

_ONE_SIDED_ROWS = 10


def _cell(metric: str, change: Change) -> tuple[str, ...]:
    """The values, then the change, then its interval."""

    def relative(amount: float | None, unbounded: str) -> str:
        if amount is None:
            return unbounded
        if not change.base:
            return "+" * (amount >= 0) + format_value(metric, amount)
        return f"{100 * amount / abs(change.base):+.0f}%"

    values = f"{format_value(metric, change.base)} → {format_value(metric, change.new)}"
    if metric == "count":
        return (values if change.change else format_value(metric, change.new),)
    interval = f"[{relative(change.low, '?')}, {relative(change.high, '?')}]"
    return values, f"{relative(change.change, '')}{'*' * change.significant} {interval}"


def print_differences(console: Console, result: DiffResult) -> None:
    if shown := result.changes[:MOST_ROWS]:
        keys = key_columns(shown)
        several_kinds = len({each.kind for each in shown}) > 1
        rows = []
        for index, each in enumerate(shown):
            name = f"{each.kind} " * several_kinds + shorten(each.name, 60)
            times = [_cell("time", change) for change in (each.p50_ns, each.p99_ns, each.total_ns)]
            own = [column[index] for column in keys.values()]
            rows.append([name, *own, *_cell("count", each.count), *(cell[0] for cell in times)])
            rows.append([""] * (2 + len(keys)) + [cell[1] for cell in times])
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
