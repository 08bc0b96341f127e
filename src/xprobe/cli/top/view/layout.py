"""Defines a table, and lays its columns out in a width. Every cell is made printable here."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size

from xprobe.text import printable

_GAP = 2
# A cell is made from at most so many characters of a name.
_LONGEST_TEXT = 1000


def without_middle(text: str, width: int) -> str:
    """Cuts a text to a width. Names differ at either end, so both ends stay."""
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], max(width - 1, 0) // 2)[::-1].lstrip()
    return set_cell_size(text, max(width - 1 - cell_len(tail), 0)).rstrip() + "…" + tail


@dataclass(frozen=True)
class Column:
    """Describes a column. Its functions take a row's item, and `cell` also takes the width."""

    title: str
    cell: Callable[[Any, int], str]
    # A column of text grows past this, and takes `share` of the room that is left.
    width: int
    share: int = 0
    is_left: bool = False
    # The larger come first, or in a column of text the smaller. None is last.
    order: Callable[[Any], Any] | None = None
    # A narrow table leaves out the columns with the highest of these first, and none with 0.
    dispensable: int = 0
    style: Callable[[Any], str] = lambda item: ""
    cut: Callable[[str, int], str] = without_middle


@dataclass(frozen=True)
class Row:
    # The cursor stays with this as the rows move.
    key: Hashable
    item: Any
    # The filter looks in this.
    text: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Row]
    # This is the title of the column that it is sorted by at first.
    sorted_by: str
    # This is shown in place of rows if there are none, and otherwise after them.
    remarks: Sequence[str] = ()

    def column(self, title: str | None) -> Column:
        """Returns the column with a title, or else the one that it is sorted by at first."""
        by_title = {column.title: column for column in self.columns}
        return by_title.get(title or "") or by_title[self.sorted_by]

    def arranged(self, by: Column, is_reversed: bool, words: Sequence[str]) -> list[Row]:
        """Returns the rows that have all the words, in order."""
        order = by.order
        assert order
        rows = [row for row in self.rows if all(word in row.text.lower() for word in words)]
        rows.sort(key=lambda row: row.text)
        valued = [(order(row.item), row) for row in rows]
        known = [(value, row) for value, row in valued if value is not None]
        known.sort(key=lambda pair: pair[0], reverse=is_descending(by, is_reversed))
        return [row for _, row in known] + [row for value, row in valued if value is None]


def is_descending(column: Column, is_reversed: bool) -> bool:
    return column.is_left == is_reversed


def fitted(table: Table, kept: Column, width: int) -> list[tuple[Column, int]]:
    """Returns the columns that fit a width, each with its own. `kept` is never left out."""
    columns = list(table.columns)

    def room() -> int:
        return width - sum(column.width for column in columns) - _GAP * (len(columns) - 1)

    spare = [column for column in columns if column.dispensable and column is not kept]
    for column in sorted(spare, key=lambda column: -column.dispensable):
        if room() < 0:
            columns.remove(column)
    left, shares = room(), sum(column.share for column in columns)
    widths = []
    for column in columns:
        more = left * column.share // shares if column.share else 0
        left, shares = left - more, shares - column.share
        widths.append(max(column.width + more, min(column.width, 8)))
    return list(zip(columns, widths, strict=True))


def padded(column: Column, text: str, width: int) -> str:
    """Returns a cell, with the gap after it. A figure is never cut, and so may be too wide."""
    text = printable(text[:_LONGEST_TEXT])
    if column.is_left:
        return set_cell_size(column.cut(text, width), width + _GAP)
    return text.rjust(width) + " " * _GAP
