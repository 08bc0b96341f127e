"""Lays a table out in a width, without ever cutting a figure or something to be pasted.

A table that is too wide gives way in this order, each time only as far as it must:

1. Titles of several words take two lines.
2. Names are abbreviated, so that they stay distinct.
3. A text that is wider than its column takes a line of its own, and its row goes on below it.
4. The columns are printed in several parts, each of which repeats the labels of the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from rich.cells import cell_len, chop_cells

from xprobe.analysis.short_names import abbreviate
from xprobe.render.wrapping import break_lines

GAP = 2
# Names are abbreviated to no less than this, and otherwise take a line of their own.
LEAST_NAME_WIDTH = 20
_LEAST_TEXT_WIDTH = 16
# A column whose texts take lines of their own keeps this much of its title.
_LEAST_COLUMN_WIDTH = 8
_INDENT = 2

# A name may be abbreviated, prose may be wrapped, and what is for pasting stays whole.
Content = Literal["figure", "name", "prose", "paste"]


@dataclass(frozen=True)
class Column:
    title: Sequence[str]
    cells: Sequence[str]
    content: Content
    # It says which row is which, although it holds figures.
    is_key: bool = False

    @property
    def width(self) -> int:
        return max(map(cell_len, [*self.title, *self.cells]))

    @property
    def least_width(self) -> int:
        if self.content == "figure" or self.width <= _LEAST_COLUMN_WIDTH + GAP:
            return self.width
        return max(min(max(map(cell_len, self.title)), _LEAST_COLUMN_WIDTH), _INDENT)

    def cut_to(self, width: int) -> "Column":
        """Abbreviates the cells to a width in the terminal, where a character may take two."""
        if self.width <= width:
            return self
        narrow = abbreviate((cell for cell in self.cells if cell_len(cell) <= len(cell)), width)
        wide = abbreviate((cell for cell in self.cells if cell not in narrow), width // 2)
        cells = [
            one if cell_len(one) <= width else narrow.get(one) or wide[one] for one in self.cells
        ]
        return replace(self, cells=cells)


@dataclass(frozen=True)
class Part:
    """Holds the lines of a table, or of some of its columns."""

    titles: list[str]
    width: int
    rows: list[str]


def lay_out(columns: Sequence[Column], width: int, encodable: Callable[[str], str]) -> list[Part]:
    """Lays columns out. `encodable` returns a text as the terminal will get it."""

    def as_printed(column: Column) -> Column:
        title, cells = (list(map(encodable, texts)) for texts in (column.title, column.cells))
        return replace(column, title=title, cells=cells)

    columns = list(map(as_printed, columns))
    if _total([column.width for column in columns]) > width:
        columns = list(map(_with_folded_title, columns))
    parts = []
    for part in _split(columns, width):
        part = list(map(as_printed, _with_short_names(part, width)))
        parts.append(_lines(part, _widths(part, width), width))
    return parts


def widest_text(widths: Sequence[int], room: int, least: int = _LEAST_TEXT_WIDTH) -> int:
    """Returns the width to which the wider of some columns must be cut, for all to fit `room`."""
    room -= GAP * (len(widths) - 1)
    for fitted, width in enumerate(sorted(widths)):
        if width > (share := room // (len(widths) - fitted)):
            return max(share, least)
        room -= width
    return max(widths, default=0)


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _with_folded_title(column: Column) -> Column:
    first, _, last = column.title[0].rpartition(" ")
    folded = replace(column, title=[first, last])
    return folded if first and folded.width < column.width else column


def _split(columns: Sequence[Column], width: int) -> list[list[Column]]:
    """Splits columns into parts that can each be made to fit."""
    labels = [columns[0]]
    labels += takewhile(lambda column: column.is_key or column.content != "figure", columns[1:])
    if _total([label.least_width for label in labels]) > width // 2:
        labels = labels[:1]
    parts = [list(labels)]
    for column in columns[len(labels) :]:
        is_full = _total([one.least_width for one in [*parts[-1], column]]) > width
        # Prose at the end of a row needs no room of its own, as it can go below the row.
        goes_below = column is columns[-1] and column.content == "prose"
        if is_full and len(parts[-1]) > len(labels) and not goes_below:
            parts.append(list(labels))
        parts[-1].append(column)
    return parts


def _with_short_names(columns: Sequence[Column], width: int) -> list[Column]:
    """Abbreviates names. From the left, those that would get too little room take whole lines."""
    names = [at for at, column in enumerate(columns) if column.content == "name"]
    fitted = list(columns)
    while names:
        others = [
            min(one.width, LEAST_NAME_WIDTH)
            if one.content in ("prose", "paste")
            else one.least_width
            for at, one in enumerate(columns)
            if at not in names
        ]
        widths = [columns[at].width for at in names]
        most = widest_text(widths, width - _total([*others, 0]), least=0)
        if most >= min(LEAST_NAME_WIDTH, max(widths)):
            return [one.cut_to(most) if at in names else one for at, one in enumerate(fitted)]
        at = next((at for at in names if columns[at].width > LEAST_NAME_WIDTH), names[0])
        names.remove(at)
        fitted[at] = columns[at].cut_to(width - _INDENT)
    return fitted


def _widths(columns: Sequence[Column], width: int) -> list[int]:
    """Gives each column its width. The room goes first to those texts that need the least."""
    widths = [column.least_width for column in columns]
    for at in sorted(range(len(columns)), key=lambda at: columns[at].width - widths[at]):
        room = widths[at] + max(width - _total(widths), 0)
        texts = [*columns[at].title, *columns[at].cells]
        widths[at] = max([widths[at], *(size for size in map(cell_len, texts) if size <= room)])
    return widths


def _lines(columns: Sequence[Column], widths: Sequence[int], width: int) -> Part:
    height = max(len(column.title) for column in columns)
    titles = ([""] * (height - len(column.title)) + list(column.title) for column in columns)
    head, body = zip(*titles, strict=True), zip(*(one.cells for one in columns), strict=True)
    head_lines = [line for row in head for line in _row(row, columns, widths, width)]
    body_lines = [line for row in body for line in _row(row, columns, widths, width)]
    longest = max(map(cell_len, [*head_lines, *body_lines]), default=0)
    return Part(head_lines, min(max(_total(widths), longest), width), body_lines)


def _row(
    cells: Sequence[str], columns: Sequence[Column], widths: Sequence[int], width: int
) -> Iterator[str]:
    """Yields a row's lines. There is one, unless a text is wider than its column."""
    line, place = "", 0
    for cell, column, room in zip(cells, columns, widths, strict=True):
        size = cell_len(cell)
        start = place + max(room - size, 0) if column.content == "figure" else place
        place += room + GAP
        if not cell:
            continue
        if line and (cell_len(line) + GAP > start or start + size > width):
            yield line
            line = ""
        if start + size <= width:
            line += " " * (start - cell_len(line)) + cell
        else:
            yield from _own_lines(cell, column.content, min(start, _INDENT), width)
    if line:
        yield line


def _own_lines(cell: str, content: Content, indent: int, width: int) -> Iterator[str]:
    text = " " * indent + cell
    if content in ("figure", "paste"):
        yield text if cell_len(text) <= width else cell
        return
    for line in break_lines(text, width, indent + _INDENT, measure=cell_len):
        yield from chop_cells(" " * line.indent + text[line.start : line.end], width)
