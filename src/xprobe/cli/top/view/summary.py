"""Prints the last figures of `top`, so that they stay in the terminal once the view has closed."""

from rich.console import Console

from xprobe.cli.top.view.layout import Table, fitted, padded
from xprobe.cli.top.view.session import MOST_TICKS, Session
from xprobe.cli.top.view.stretch import Stretch
from xprobe.cli.top.view.tables import format_seconds, hot_table, slow_table, spans_table
from xprobe.render.terminal import TABLE_WIDTH, plain, print_line

_MOST_ROWS = 5


def print_summary(console: Console, session: Session) -> None:
    if not session.ticks:
        return
    stretch = Stretch(list(session.ticks), MOST_TICKS)
    print_line(console, plain(f"The last {format_seconds(stretch.length_ns)}:", "dim"))
    if stretch.rows:
        _print(console, spans_table(stretch, None), "total")
    else:
        _print(console, hot_table(stretch, ()), "self")
    explained = [entry for entry in session.slow.entries if entry.cause and entry.cause.instance]
    _print(console, slow_table(explained, None, is_watched=False), "took")


def _print(console: Console, table: Table, sorted_by: str) -> None:
    by = table.column(sorted_by)
    if not (rows := table.arranged(by, is_reversed=False, words=())[:_MOST_ROWS]):
        return
    columns = fitted(table, by, min(console.width, TABLE_WIDTH) - 1)
    titles = (padded(column, column.title, width) for column, width in columns)
    print_line(console, plain("".join(titles).rstrip(), "bold"))
    for row in rows:
        cells = (padded(column, column.cell(row.item, width), width) for column, width in columns)
        print_line(console, "".join(cells).rstrip())
