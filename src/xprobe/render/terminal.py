"""Makes consoles, and prints the tables, notices and errors that all commands share."""

import errno
import os
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from xprobe.analysis.measure.keys import BUILT_IN_KEYS
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.render.table_layout import GAP, Column, Content, lay_out, widest_text
from xprobe.render.wrapping import Span, break_lines
from xprobe.text import printable

# A pipe has no width, and a reader there wants each row and each message on one line.
_UNLIMITED_WIDTH = 400
# Tables are cut to this width, in a pipe too, and are then fitted to a narrower terminal.
TABLE_WIDTH = 120
_HANGING = 2
# These columns of figures say which row is which.
_KEYS = (*BUILT_IN_KEYS, "latency")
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


class _Unbroken(Text):
    """Marks a part of a line that `print_line` does not wrap."""


def unbroken(text: str, style: str = "") -> Text:
    """Is like `plain`, for a command, a selector or whatever else must stay on one line."""
    return _Unbroken(printable(text), style)


def print_table(
    console: Console,
    titles: Sequence[str],
    rows: Iterable[Sequence[str]],
    text_columns: Collection[int] = (0,),
    whole_columns: Collection[int] = (),
    prose_columns: Collection[int] = (),
) -> None:
    """Prints a table, with its text columns abbreviated so that it fits `TABLE_WIDTH`.

    Figures stay whole. So do `whole_columns` and a column titled "selector", which are for pasting.
    In a narrower terminal, `prose_columns` are wrapped, and the other texts are abbreviated more.
    """

    def content(index: int) -> Content:
        if index not in text_columns:
            return "figure"
        if index in whole_columns or titles[index] == "selector":
            return "paste"
        return "prose" if index in prose_columns else "name"

    columns = [
        Column([printable(title)], list(map(printable, cells)), content(index), title in _KEYS)
        for index, (title, *cells) in enumerate(zip(titles, *rows, strict=True))
    ]
    cut = [index for index, one in enumerate(columns) if one.content in ("name", "prose")]
    fixed = sum(one.width + GAP for index, one in enumerate(columns) if index not in cut)
    most = widest_text([columns[index].width for index in cut], TABLE_WIDTH - fixed)
    if console.width >= TABLE_WIDTH:
        columns = [one.cut_to(most) if index in cut else one for index, one in enumerate(columns)]
    rule = "-" if console.options.ascii_only else "─"
    width = sys.maxsize if _is_unlimited(console) else console.width
    for index, part in enumerate(lay_out(columns, width, partial(_encodable, console))):
        if index:
            console.print()
        console.print(Text("\n".join(part.titles), "bold"), soft_wrap=True)
        console.print(Text("\n".join([rule * part.width, *part.rows])), soft_wrap=True)


def print_records(console: Console, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints rows with a line for each of their cells, which stay whole."""
    width = max(map(len, titles)) + GAP
    for index, row in enumerate(rows):
        if index:
            console.print()
        for title, cell in zip(titles, row, strict=True):
            print_line(console, unbroken(title.ljust(width - 1), "bold"), " ", unbroken(cell))


def _is_unlimited(console: Console) -> bool:
    return console.width == _UNLIMITED_WIDTH


def _encodable(console: Console, text: str) -> str:
    """Returns a text with the escapes that stand for what the terminal's encoding lacks."""
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


def print_heading(console: Console, heading: str) -> None:
    console.print()
    print_line(console, plain(heading, "bold"))


def print_rest(console: Console, hidden: int) -> None:
    """Says how many rows were left out, if any were."""
    if hidden > 0:
        print_line(console, plain(f"… and {hidden:,} more; --json prints them all", "dim"))


def print_line(console: Console, *parts: Text | str, hanging: int | None = None) -> None:
    """Prints a line. On a terminal, it wraps at words, and never inside what is for pasting.

    The further lines are indented by `hanging`, or else by a little more than the first.
    """
    text = Text()
    whole: list[Span] = []
    for part in parts:
        start = len(text)
        text.append_text(plain(part) if isinstance(part, str) else part)
        if isinstance(part, _Unbroken):
            whole.append((start, len(text)))
    if _is_unlimited(console):
        console.print(text, soft_wrap=True)
        return
    if hanging is None:
        hanging = len(text) - len(text.plain.lstrip(" ")) + _HANGING

    def measure(piece: str) -> int:
        return cell_len(_encodable(console, piece))

    for line in break_lines(text.plain, console.width, hanging, whole, measure):
        console.print(Text(" " * line.indent) + text[line.start : line.end], soft_wrap=True)


def print_next(console: Console, command: str) -> None:
    print_line(console, plain("next: ", "cyan"), unbroken(command))


def whole_in(message: str, selectors: Iterable[object]) -> list[Text]:
    """Splits a message into parts for `print_line`, so that no selector in it is wrapped."""
    parts = []
    for selector in selectors:
        if selector and isinstance(selector, str) and selector in message:
            before, _, message = message.partition(selector)
            parts += [plain(before), unbroken(selector)]
    return [*parts, plain(message)]


def print_warnings(console: Console, warnings: Iterable[Notice]) -> None:
    """Prints notices, but only a few of each code, as a thousand functions may each have one."""
    alike: dict[tuple[str, str | None], list[Notice]] = {}
    for warning in warnings:
        alike.setdefault((warning.code, warning.selector), []).append(warning)
    for same in alike.values():
        for warning in same[:_MOST_ALIKE]:
            print_line(
                console,
                plain("warning: ", "yellow"),
                *whole_in(warning.message, [warning.selector]),
            )
        print_rest(console, len(same) - _MOST_ALIKE)


def print_error(console: Console, error: XprobeError) -> None:
    message = whole_in(error.message, [error.details.get("selector")])
    print_line(console, plain(f"error [{error.code}]: ", "bold red"), *message)
    for hint in error.hints:
        print_line(console, plain("  hint: ", "cyan"), hint, hanging=len("  hint: "))
