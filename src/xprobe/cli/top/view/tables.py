"""Makes the tables of spans, of slow instances and of hot functions."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from rich.cells import cell_len

from xprobe.analysis.short_names import short_kernel_names
from xprobe.cli.top.figures import Figures
from xprobe.cli.top.messages import Hot, RowKey, Tick
from xprobe.cli.top.view.columns import about, figure_column, latency_columns, percent, text_column
from xprobe.cli.top.view.layout import Column, Row, Table, without_middle
from xprobe.cli.top.view.slow_list import Entry
from xprobe.cli.top.view.stretch import MOST_ROWS, Stretch
from xprobe.units import format_duration
from xprobe.values.showing import show_value, show_values

_BARS = "▁▂▃▄▅▆▇█"
_NOTABLE_PROBE_SHARE = 0.25
_LAST_CALLER = re.compile(r" ← [^ ,]+(?! ←)(?=[ ,]|$)")
_TRENDS: dict[str, Callable[[Figures, Tick], float]] = {
    "rate": lambda figures, tick: figures.count / max(tick.end_ns - tick.start_ns, 1),
    "p50": lambda figures, tick: figures.quantile(500),
    "p99": lambda figures, tick: figures.quantile(990),
    "max": lambda figures, tick: figures.max_ns,
}


class _Span(NamedTuple):
    key: RowKey
    label: str
    figures: Figures


def spans_table(stretch: Stretch, sorted_by: str | None) -> Table:
    kernels = short_kernel_names(key.name for key in stretch.rows if key.kind == "kernel")
    has_kinds = len({key.kind for key in stretch.rows}) > 1
    rows = []
    for key, parts in stretch.rows.items():
        label = key._replace(name=kernels.get(key.name, key.name)).label
        if has_kinds and key.kind not in ("pair", "function", "python", key.name):
            label = f"{key.kind} {label}"
        rows.append(Row(key, _Span(key, label, Figures(parts)), f"{key.label} {key.kind}"))
    followed = {"rate/s": "rate", "p50": "p50", "max": "max"}.get(sorted_by or "", "p99")
    if rows and not any(one.spans for parts in stretch.rows.values() for one in parts):
        followed = "rate"
    is_costly = any(row.item.figures.probe_share >= _NOTABLE_PROBE_SHARE for row in rows)
    rate, *latencies = latency_columns(stretch, dispensable_max=2)
    title = f"Top {MOST_ROWS:,} spans" if stretch.hidden_rows else "Spans"
    columns = [
        text_column(title, lambda span: span.label, 16, share=3),
        rate,
        figure_column("count", lambda span: span.figures.count, "{:,}".format, 10, dispensable=5),
        *latencies,
        figure_column(
            "total", lambda span: span.figures.total_ns or None, format_duration, 7, dispensable=3
        ),
        figure_column(
            "probe",
            lambda span: span.figures.probe_share or None,
            "{:.0%}".format,
            6,
            dispensable=1 if is_costly else 6,
            style=lambda span: "bold yellow" * (span.figures.probe_share >= _NOTABLE_PROBE_SHARE),
        ),
        Column(
            f"{followed} trend",
            lambda span, width: _bars(stretch.trend(span.key, width, _TRENDS[followed])).rjust(
                width
            ),
            10,
            share=2,
            is_left=True,
            style=lambda span: "cyan",
        ),
    ]
    length = format_seconds(stretch.length_ns)
    remarks = [f"No {text} in the last {length}." for text in stretch.silent()]
    return Table(columns, rows, "total", remarks if stretch.ticks else ["Waiting for figures…"])


def format_seconds(ns: int) -> str:
    return f"{round(ns / 1e9, 1):g} s"


def _bars(points: Sequence[float | None]) -> str:
    """Draws figures from 0 up to the highest of them, so that a steady one is a level line."""
    highest = max(filter(None, points), default=1)
    return "".join(
        "?" if point is None else _BARS[round(point / highest * (len(_BARS) - 1))] if point else " "
        for point in points
    )


def cause_text(entry: Entry, waiting: str = "waiting its turn") -> str:
    if entry.cause:
        return entry.cause.text
    if entry.is_asked or entry.is_wanted:
        return "explaining…"
    return waiting


def _without_callers(text: str, width: int) -> str:
    """Cuts a cause to a width. The outer callers go first, as its root is at its end."""
    while cell_len(text) > width and (shorter := _LAST_CALLER.sub("", text)) != text:
        text = shorter
    if cell_len(text) <= width or ", " not in text:
        return without_middle(text, width)
    while cell_len(text) > width - 2 and " " in text:
        text = text.partition(" ")[2]
    return without_middle(f"… {text}", width)


def _label(entry: Entry) -> str:
    """Returns an instance's row, or if values do not split the rows, its name and its values."""
    key, values = entry.slow.key, entry.slow.values.values()
    return (
        key.label if key.detail else " ".join([key.name, *(show_value(one, 40) for one in values)])
    )


def _where(entry: Entry, has_processes: bool) -> str:
    slow = entry.slow
    if slow.rank is not None:
        return f"rank {slow.rank}"
    return f"pid {slow.pid}" if has_processes else f"tid {slow.tid}"


def slow_table(entries: Sequence[Entry], least_ns: int | None, is_watched: bool) -> Table:
    """Returns the slow instances.

    Unless the user is in this table, the latest of those that wait for a cause stands for them all.
    They would otherwise push the causes off the screen.
    """
    waiting = "waiting its turn"
    if not is_watched and (without := [entry for entry in entries if not entry.cause]):
        entries = [entry for entry in entries if entry.cause or entry is without[-1]]
        waiting += f", with {len(without) - 1} more; Tab here" if without[1:] else "; Tab here"
    has_processes = len({entry.slow.pid for entry in entries}) > 1
    longest = max((cell_len(_label(entry)) for entry in entries), default=0)
    width = min(max(longest, 15), 26)
    columns = [
        text_column("Slow instances", _label, width, int(longest > width)),
        figure_column("at", lambda entry: entry.slow.time_s, _clock, 8),
        figure_column("took", lambda entry: entry.slow.latency_ns, format_duration, 7),
        figure_column("p50", lambda entry: entry.slow.median_ns, about, 8, dispensable=2),
        text_column("in", lambda entry: _where(entry, has_processes), 11, share=0, dispensable=1),
        text_column(
            "cause",
            lambda entry: cause_text(entry, waiting),
            40,
            share=4,
            cut=_without_callers,
            style=lambda entry: "" if entry.cause and entry.cause.instance else "dim",
        ),
    ]
    rows = [
        Row(
            entry,
            entry,
            f"{entry.slow.key.label} {show_values(entry.slow.values, 200)} {cause_text(entry)} "
            f"{_where(entry, has_processes)} {entry.slow.pid} {entry.slow.tid}",
        )
        for entry in entries
    ]
    if least_ns is None:
        remark = "None so far has exceeded its median by half, and by 1 ms."
    else:
        remark = f"None so far has taken {format_duration(least_ns)}."
    return Table(columns, rows, "at", [] if rows else [remark])


def _clock(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s):%H:%M:%S}"


def hot_table(stretch: Stretch, timed: Sequence[Hot]) -> Table:
    selectors = {hot.selector for hot in timed}

    def name(hot: Hot) -> str:
        return hot.function.name + (" (timed)" if hot.selector in selectors else "")

    def file(hot: Hot) -> str:
        return (
            "kernel" if hot.function.kind == "kernel" else os.path.basename(hot.function.file or "")
        )

    samples = max(stretch.samples, 1)
    columns = [
        text_column("Hot functions", name, 20, share=3),
        Column(
            "self",
            lambda hot, _: percent(hot.own / samples),
            6,
            order=lambda hot: (hot.own, hot.total),
        ),
        figure_column("total", lambda hot: hot.total / samples, percent, 6),
        figure_column("samples", lambda hot: hot.own, "{:,}".format, 8, dispensable=1),
        text_column("in", file, 14, share=1, dispensable=2, style=lambda hot: "dim"),
    ]
    by_function = {hot.function: hot._replace(own=0, total=0) for hot in timed}
    by_function |= {hot.function: hot for hot in stretch.hot()}
    rows = [
        Row(hot.function, hot, f"{hot.function.name} {file(hot)}") for hot in by_function.values()
    ]
    remarks = []
    if not stretch.ticks:
        remarks = ["Waiting for figures…"]
    elif not stretch.samples:
        # A busy process with no sample is not idle. A warning says why it was not sampled.
        is_idle = sum(usage.cpu for usage in stretch.usages if not usage.latest.tid) < 0.05
        why = "next to no time on a CPU" if is_idle else "see the warnings (!)"
        remarks = [f"No sample in the last {format_seconds(stretch.length_ns)}: {why}."]
    return Table(columns, rows, "self", remarks)
