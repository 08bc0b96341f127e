"""Prints the result of `diff` as tables."""

from collections.abc import Sequence

from rich.console import Console

from xprobe.analysis.diff.results import Change, Difference, DiffResult
from xprobe.analysis.measure.limits import format_value
from xprobe.analysis.short_names import NAME_WIDTH
from xprobe.render.keys import TEXT_KEYS, key_columns, short_names
from xprobe.render.measurements import MOST_ROWS, print_figures
from xprobe.render.terminal import (
    TABLE_WIDTH,
    plain,
    print_heading,
    print_line,
    print_rest,
    print_table,
)
from xprobe.render.totals import print_total_changes
from xprobe.render.values import Labels, print_filter

# The most rows that are shown of those that only one capture has.
_ONE_SIDED_ROWS = 10
_LEAST_NAME_WIDTH = 24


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


def _print_changes(console: Console, shown: Sequence[Difference]) -> None:
    keys = key_columns(shown)
    texts = {key: keys.pop(key) for key in TEXT_KEYS if key in keys}
    # The names of operators and the like need the room of one figure.
    metrics = ["p50", "total"] if texts else ["p50", "p99", "total"]
    titles = [*keys, "count", *metrics]
    # Each row takes two lines: its name and figures, and below them its text keys and the changes.
    lines = []
    for index, row in enumerate(shown):
        cells = [*(column[index] for column in keys.values()), _count(row.count)]
        times = [getattr(row, f"{metric}_ns") for metric in metrics]
        lines.append(cells + [_values("time", change) for change in times])
        lines.append([""] * len(cells) + [_change_and_interval(change) for change in times])
    width = sum(max(map(len, column)) + 2 for column in zip(titles, *lines, strict=True))
    room = min(console.width, TABLE_WIDTH) - width
    # In a narrow terminal, a name with too little room takes a line of its own.
    has_own_line = console.width < TABLE_WIDTH and room < _LEAST_NAME_WIDTH
    most = console.width - 2 if has_own_line else max(room, _LEAST_NAME_WIDTH)
    names = short_names(shown, min(most, NAME_WIDTH))
    title = ", ".join(["name", *texts])
    labels = Labels.of(title, names, shown, room)
    rows = []
    for index, cells_of_labels in enumerate(zip(*labels.columns, strict=True)):
        below = ", ".join(column[index] for column in texts.values())
        rows.append([*cells_of_labels, *lines[2 * index]])
        rows.append([below and f"  {below}", *[""] * len(labels.titles[1:]), *lines[2 * index + 1]])
    print_table(
        console,
        [*labels.titles, *titles],
        rows,
        text_columns=range(len(labels.titles)),
        prose_columns=labels.prose_columns,
    )


def print_differences(console: Console, result: DiffResult) -> None:
    print_filter(console, result.base_capture, result.new_capture)
    if result.totals:
        print_total_changes(console, result.totals)
    if shown := result.changes[:MOST_ROWS]:
        _print_changes(console, shown)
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
