"""Words the pages that open over the tables: a slow instance, the warnings and the keys."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from xprobe.analysis.explain.results import PARTS, Link
from xprobe.cli.top.messages import Cause
from xprobe.cli.top.view.slow_list import Entry
from xprobe.cli.top.view.tables import cause_text
from xprobe.events import Notice
from xprobe.render.terminal import plain
from xprobe.text import shorten
from xprobe.units import format_duration
from xprobe.values.showing import show_values

_MOST_FRAMES = 40
_BAR_WIDTH = 20
_KEYS = (
    ("Tab, Shift-Tab", "Choose a table"),
    ("↑ ↓ or k j", "Choose a row. Also PgUp, PgDn, Home and End"),
    ("s, r", "Sort the table by its next column; reverse the order"),
    ("/", "Filter the table by some words. Esc clears the filter"),
    ("Space or p", "Pause the view. The recording goes on"),
    ("i", "Show the figures of the last 10 s, 60 s or 1 s"),
    ("g", "Group by threads, processes or ranks"),
    ("t", "Time the chosen hot function, or stop timing it"),
    ("Enter", "Open the chosen slow instance"),
    ("w", "Save the last minute as a capture, or an open instance's time"),
    ("!", "Show the warnings"),
    ("Ctrl-Z", "Suspend the view. The recording goes on"),
    ("q or Ctrl-C", "Take the probes out, and quit"),
)
_LEGEND = (
    ("~", "Within 6.25%. p50 needs 3 instances, and p99 needs 100"),
    ("≥, ?", "Events were dropped, so this is too low, or not known"),
    ("trend", "A bar a second, from 0 to the row's highest. It follows the sort"),
    ("probe", "The share of the latency that is the probes' own cost"),
    ("self, total", "The share of the samples in a function; and in its callees too"),
    ("cpu, queued", "The time on a CPU, and waiting for one. 100% is one core"),
)


def help_page() -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for heading, rows in (("Keys", _KEYS), ("Figures", _LEGEND)):
        table.add_row(plain(heading, "bold"), "")
        for name, meaning in rows:
            table.add_row(plain(name, "cyan"), plain(meaning))
    return table


def warnings_page(warnings: Sequence[Notice], notes: Sequence[str]) -> RenderableType:
    lines = [
        Text.assemble(plain(f"{one.code}: ", "yellow"), plain(one.message)) for one in warnings
    ]
    lines += map(plain, notes)
    paragraphs = (Padding(line, (0, 0, 1, 0)) for line in lines or [plain("There is none.")])
    return Group(plain("Warnings", "bold"), *paragraphs)


def instance_page(entry: Entry) -> RenderableType:
    slow = entry.slow
    where = f"process {slow.pid}" + ("" if slow.rank is None else f" (rank {slow.rank})")
    began = datetime.fromtimestamp(slow.time_s).astimezone().isoformat(timespec="microseconds")
    title = (
        f"{shorten(slow.key.label, 300)} took {format_duration(slow.latency_ns)}, against a "
        f"median of ~{format_duration(slow.median_ns)}"
    )
    parts: list[RenderableType] = [
        plain(title, "bold"),
        plain(f"From {began}, in {where}, thread {slow.tid}"),
    ]
    if slow.values:
        parts.append(plain(show_values(slow.values, 300)))
    parts += ["", Text.assemble(plain("Cause: ", "bold"), plain(cause_text(entry)))]
    if entry.cause and entry.cause.instance:
        parts += ["", _breakdown(entry.cause), "", *_chain(entry.cause.instance.chain or [])]
        parts += [plain(caveat, "dim") for caveat in entry.cause.caveats]
    return Group(*parts)


def _breakdown(cause: Cause) -> Table:
    """Returns the parts of an instance, beside those of the typical one."""
    assert cause.instance
    instance, typical = cause.instance, cause.typical_ns or {}
    own = instance.breakdown_ns or {}
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("Part", no_wrap=True)
    table.add_column("this one", justify="right", no_wrap=True)
    table.add_column("typical", justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    table.add_column("", overflow="fold")
    for part in (part for part in PARTS if own.get(part) or typical.get(part)):
        times = (format_duration(ns) if ns else "-" for ns in (own.get(part), typical.get(part)))
        bar = "█" * round(_BAR_WIDTH * own.get(part, 0) / max(instance.latency_ns, 1))
        details = (detail.what for detail in instance.details or () if detail.part == part)
        name = plain(part, "bold" if part == instance.cause else "")
        table.add_row(name, *times, plain(bar, "cyan"), plain(shorten(next(details, ""), 200)))
    return table


def _chain(chain: Sequence[Link]) -> Iterator[RenderableType]:
    if chain:
        yield plain("From its own thread to the root cause", "bold")
    for number, link in enumerate(chain, 1):
        who = f"thread {link.tid}" + (f' "{shorten(link.thread, 60)}"' if link.thread else "")
        if link.task:
            who = f"{shorten(link.task, 60)} on {who}"
        if link.pid != chain[0].pid:
            who += f" of process {link.pid}" + ("" if link.rank is None else f" (rank {link.rank})")
        what = f" ({shorten(link.what, 200)})" if link.what else ""
        yield plain(f"{number}. {who}: {format_duration(link.ns)} of {link.part}{what}")
        names = [shorten(name, 60) for name in link.stack[:_MOST_FRAMES]]
        if names:
            stack = " ← ".join(names) + (" ← …" if len(link.stack) > _MOST_FRAMES else "")
            yield Padding(plain(stack, "dim"), (0, 0, 0, 3))
        if link.include_with:
            yield Padding(
                plain(f"To follow it further, add {' '.join(link.include_with)}"), (0, 0, 0, 3)
            )
