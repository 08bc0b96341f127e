"""Makes consoles, and prints the tables, notices and errors that all commands share."""

import errno
import os
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.text import printable

# A pipe has no width, and a reader there wants each row on one line.
_UNLIMITED_WIDTH = 400
_MOST_ALIKE = 4


class _Console(Console):
    """Raises on a broken pipe, where rich's own console would exit the program."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def make_console(stream: TextIO, color: bool) -> Console:
    color = color and not os.environ.get("NO_COLOR")
    return _Console(
        file=stream,
        color_system="auto" if color else None,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if stream.isatty() or "COLUMNS" in os.environ else _UNLIMITED_WIDTH,
    )


def plain(text: str, style: str = "") -> Text:
    """Returns text that is safe to print, with its control characters escaped."""
    return Text(printable(text), style)


def print_table(
    console: Console,
    titles: Sequence[str],
    rows: Iterable[Sequence[str]],
    text_columns: Collection[int] = (0,),
) -> None:
    """Prints a table. Text columns fold in a narrow terminal, and the figures stay whole."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(titles):
        if index in text_columns:
            table.add_column(plain(title), overflow="fold")
        else:
            table.add_column(plain(title), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(plain, row))
    console.print(table)


def print_heading(console: Console, heading: str) -> None:
    console.print()
    print_line(console, plain(heading, "bold"))


def print_rest(console: Console, hidden: int) -> None:
    """Says how many rows were left out, if any were."""
    if hidden > 0:
        print_line(console, plain(f"… and {hidden:,} more; --json prints them all", "dim"))


def print_line(console: Console, *parts: Text | str) -> None:
    """Prints one line and lets the terminal wrap it, so that a command in it can be copied."""
    console.print(
        Text.assemble(*(plain(part) if isinstance(part, str) else part for part in parts)),
        soft_wrap=True,
    )


def print_warnings(console: Console, warnings: Iterable[Notice]) -> None:
    """Prints notices, but only a few of each code, as a thousand ranks may each have their own."""
    alike: dict[tuple[str, str | None], list[Notice]] = {}
    for warning in warnings:
        alike.setdefault((warning.code, warning.selector), []).append(warning)
    for same in alike.values():
        for warning in same[:_MOST_ALIKE]:
            print_line(console, plain("warning: ", "yellow"), warning.message)
        print_rest(console, len(same) - _MOST_ALIKE)


def print_error(console: Console, error: XprobeError) -> None:
    print_line(console, plain(f"error [{error.code}]: ", "bold red"), error.message)
    for hint in error.hints:
        print_line(console, plain("  hint: ", "cyan"), hint)
