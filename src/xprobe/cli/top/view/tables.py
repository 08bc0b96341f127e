"""Makes the tables of the view: spans, slow instances, hot functions, and who does the work."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rich.cells import cell_len

from xprobe.analysis.short_names import short_kernel_names
from xprobe.cli.top.figures import Figures
from xprobe.cli.top.messages import Hot, RowKey, Tick, Totals
from xprobe.cli.top.view.layout import Column, Row, Table, without_middle
from xprobe.cli.top.view.slow_list import Entry
from xprobe.cli.top.view.stretch import Stretch, Usage
from xprobe.units import format_duration
from xprobe.values.showing import show_value, show_values

GROUPINGS = ("threads", "processes", "ranks")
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


class _Worker(NamedTuple):
    """Describes a thread, a process or a rank."""

    name: str
    number: int
    rank: int | None
    cpu: float
    queued: float
    places: Counter[str]
    figures: Figures


def _text(title: str, text: Callable[[Any], str], width: int, share: int, **more: Any) -> Column:
    more.setdefault("order", lambda item: text(item).lower())
    return Column(title, lambda item, _: text(item), width, share, is_left=True, **more)


def _figure(
    title: str, value: Callable[[Any], Any], show: Callable[[Any], str], width: int, **more: Any
) -> Column:
    def cell(item: Any, _: int) -> str:
        return "-" if (known := value(item)) is None else show(known)

    return Column(title, cell, width, order=value, **more)


def _about(ns: int) -> str:
    return f"~{format_duration(ns)}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.9995 else f"{share:.1%}"


def _rate(rate: float) -> str:
    if rate >= 999_999.5:
        return f"{rate / 1e6:.3g} M"
    return (
        f"{rate:,.0f}"
        if rate >= 99.95 or not rate
        else f"{rate:.3g}"
        if rate >= 1
        else f"{rate:.2f}"
    )


def _latencies(stretch: Stretch, dispensable_max: int) -> list[Column]:
    """Returns the columns of an item's `figures`."""
    # A count that may be too low is marked as a lower bound.
    at_least = "≥" if stretch.may_lack_events else ""
    return [
        _figure(
            "rate/s", lambda one: stretch.rate(one.figures), lambda rate: at_least + _rate(rate), 7
        ),
        _figure("p50", lambda one: one.figures.p50, _about, 8),
        _figure("p99", lambda one: one.figures.p99, _about, 8),
        _figure(
            "max",
            lambda one: one.figures.max_ns if one.figures.spans else None,
            format_duration,
            7,
            dispensable=dispensable_max,
        ),
    ]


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
    rate, *latencies = _latencies(stretch, dispensable_max=2)
    columns = [
        _text("Spans", lambda span: span.label, 16, share=3),
        rate,
        _figure("count", lambda span: span.figures.count, "{:,}".format, 10, dispensable=5),
        *latencies,
        _figure(
            "total", lambda span: span.figures.total_ns or None, format_duration, 7, dispensable=3
        ),
        _figure(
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
        _text("Slow instances", _label, width, int(longest > width)),
        _figure("at", lambda entry: entry.slow.time_s, _clock, 8),
        _figure("took", lambda entry: entry.slow.latency_ns, format_duration, 7),
        _figure("p50", lambda entry: entry.slow.median_ns, _about, 8, dispensable=2),
        _text("in", lambda entry: _where(entry, has_processes), 11, share=0, dispensable=1),
        _text(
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
        _text("Hot functions", name, 20, share=3),
        Column(
            "self",
            lambda hot, _: _percent(hot.own / samples),
            6,
            order=lambda hot: (hot.own, hot.total),
        ),
        _figure("total", lambda hot: hot.total / samples, _percent, 6),
        _figure("samples", lambda hot: hot.own, "{:,}".format, 8, dispensable=1),
        _text("in", file, 14, share=1, dispensable=2, style=lambda hot: "dim"),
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


def groupings_of(stretch: Stretch) -> list[str]:
    """Returns the groupings to choose from."""
    processes = [usage.latest for usage in stretch.usages if not usage.latest.tid]
    ranks = {use.rank for use in processes} - {None}
    return [*GROUPINGS[: 3 if ranks else 2]]


def usual_grouping(stretch: Stretch) -> str:
    processes = [usage.latest for usage in stretch.usages if not usage.latest.tid]
    if len({use.rank for use in processes} - {None}) > 1:
        return "ranks"
    return "processes" if len(processes) > 1 else "threads"


def workers_table(stretch: Stretch, grouping: str, span: RowKey | None) -> Table:
    """Returns the threads, processes or ranks. The last two have their figures of one span."""
    workers = _workers(stretch, grouping, stretch.rows.get(span, []) if span else [])
    title, number = {"threads": ("Threads", "tid"), "processes": ("Processes", "pid")}.get(
        grouping, ("Ranks", "procs")
    )
    has_figures = span and grouping != "threads"
    if span and has_figures:
        title = f"{title}, for {span.label}"
    is_ranks = grouping == "ranks"
    by_name = {"order": lambda one: one.rank} if is_ranks else {}
    columns = [
        _text(title, lambda one: one.name, 18, share=2, **by_name),
        _figure(number, lambda one: one.number, str, 7, dispensable=4 * is_ranks),
    ]
    if not is_ranks and any(one.rank is not None for one in workers):
        columns.append(_figure("rank", lambda one: one.rank, str, 5, dispensable=2))
    columns += [
        _figure("cpu", lambda one: one.cpu, _percent, 6),
        _figure("queued", lambda one: one.queued, _percent, 7, dispensable=3),
        *(_latencies(stretch, dispensable_max=1) if has_figures else ()),
        _text("mostly in", _main_place, 16, share=2, dispensable=5, style=lambda one: "dim"),
    ]
    rows = [
        Row((one.number, one.rank), one, f"{one.name} {one.number} {_main_place(one)}")
        for one in workers
    ]
    remark = "None is left." if stretch.ticks else "Waiting for figures…"
    return Table(columns, rows, title if is_ranks else "cpu", [] if rows else [remark])


def _main_place(worker: _Worker) -> str:
    return "".join(name for name, _ in worker.places.most_common(1))


def _workers(stretch: Stretch, grouping: str, totals: Sequence[Totals]) -> list[_Worker]:
    places = stretch.places()
    by_pid: dict[int | None, list[Totals]] = defaultdict(list)
    for part in totals:
        by_pid[part.pid].append(part)

    def worker(name: str, number: int, usages: Sequence[Usage]) -> _Worker:
        uses = [usage.latest for usage in usages]
        return _Worker(
            name,
            number,
            uses[0].rank,
            cpu=sum(usage.cpu for usage in usages),
            queued=sum(usage.queued for usage in usages),
            places=sum((places[use.pid, use.tid] for use in uses), Counter()),
            figures=Figures(part for use in uses if not use.tid for part in by_pid[use.pid]),
        )

    if grouping == "threads":
        threads = (usage for usage in stretch.usages if usage.latest.tid)
        return [worker(one.latest.name, one.latest.tid, [one]) for one in threads]
    processes = [usage for usage in stretch.usages if not usage.latest.tid]
    if grouping == "processes":
        return [worker(one.latest.name, one.latest.pid, [one]) for one in processes]
    by_rank: dict[int | None, list[Usage]] = defaultdict(list)
    for usage in processes:
        by_rank[usage.latest.rank].append(usage)
    return [
        worker("no rank" if rank is None else f"rank {rank}", len(same), same)
        for rank, same in by_rank.items()
    ]
