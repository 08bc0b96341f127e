"""Defines the widget that shows a table, with its cursor and its order."""

from collections.abc import Hashable, Sequence
from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from xprobe.cli.top.view.layout import Column, Row, Table, fitted, is_descending, padded
from xprobe.text import printable

_CURSOR = "❯"  # noqa: RUF001


class Pane(Widget):
    """Draws a heading and the rows that fit. Only those rows' cells are ever made."""

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.is_chosen = False
        self.sorted_by: str | None = None
        self._is_reversed = False
        self._table: Table | None = None
        self._rows: list[Row] = []
        self._remarks: Sequence[str] = ()
        # Until the user moves the cursor, it stays on the first row, whichever that is.
        self._key: Hashable | None = None
        self._cursor = self._top = 0

    @property
    def wanted_height(self) -> int:
        return 1 + len(self._rows) + len(self._remarks)

    @property
    def row(self) -> Row | None:
        """Returns the row that the cursor is on."""
        return self._rows[self._cursor] if self._rows else None

    @property
    def item(self) -> Any:
        return self.row.item if self.row else None

    def show(self, table: Table, words: Sequence[str]) -> None:
        self._table, self._remarks = table, table.remarks
        self._rows = table.arranged(table.column(self.sorted_by), self._is_reversed, words)
        if table.rows and not self._rows:
            self._remarks = ["None passes the filter."]
        places = (place for place, row in enumerate(self._rows) if row.key == self._key)
        self._cursor = next(places, min(self._cursor, max(len(self._rows) - 1, 0)))
        self.refresh()

    def move(self, rows: int) -> None:
        if self._rows:
            self._cursor = min(max(self._cursor + rows, 0), len(self._rows) - 1)
            self._key = self._rows[self._cursor].key

    def go_to_top(self) -> None:
        self._key, self._cursor = None, 0

    def sort_by_next(self) -> None:
        if self._table:
            titles = [column.title for column in self._table.columns if column.order]
            place = titles.index(self._table.column(self.sorted_by).title)
            self.sorted_by, self._is_reversed = titles[(place + 1) % len(titles)], False
            self.go_to_top()

    def reverse(self) -> None:
        self._is_reversed = not self._is_reversed
        self.go_to_top()

    def render_line(self, y: int) -> Strip:
        width, room = self.size.width, max(self.size.height - 1, 1)
        if not self._table:
            return Strip.blank(width)
        self._top = max(
            min(self._top, self._cursor, len(self._rows) - room), self._cursor - room + 1, 0
        )
        sorted_by = self._table.column(self.sorted_by)
        columns = fitted(self._table, sorted_by, width - 2)
        place = self._top + y - 1
        if y == 0:
            segments = self._heading(columns, sorted_by)
        elif place < len(self._rows):
            segments = self._line(columns, place, is_last=y == room)
        else:
            remark = "".join(self._remarks[place - len(self._rows) :][:1])
            segments = [Segment(f" {printable(remark)}", Style(dim=True))]
        return Strip(segments).adjust_cell_length(width, Style())

    def _heading(self, columns: Sequence[tuple[Column, int]], sorted_by: Column) -> list[Segment]:
        arrow = "↓" if is_descending(sorted_by, self._is_reversed) else "↑"
        titles = (
            padded(column, column.title + arrow * (column is sorted_by), width)
            for column, width in columns
        )
        style = "bold reverse cyan" if self.is_chosen else "bold underline"
        return [Segment(" " + "".join(titles), Style.parse(style))]

    def _line(
        self, columns: Sequence[tuple[Column, int]], place: int, is_last: bool
    ) -> list[Segment]:
        item, has_cursor = self._rows[place].item, self.is_chosen and place == self._cursor
        has_more = is_last and place < len(self._rows) - 1
        mark = _CURSOR if has_cursor else "⋮" if has_more else " "
        segments = [Segment(mark, Style(bold=has_cursor))]
        for column, width in columns:
            style = Style.parse(column.style(item) or "none") + Style(bold=has_cursor or None)
            segments.append(Segment(padded(column, column.cell(item, width), width), style))
        return segments


def share_lines(wanted: Sequence[int], lines: int, favoured: int) -> list[int]:
    """Shares lines among panes, a line at a time. The `favoured` one gets two in each round."""
    heights = [0] * len(wanted)
    turns = [*range(len(wanted)), favoured]
    while sum(heights) < lines and heights != list(wanted):
        for pane in turns:
            if heights[pane] < wanted[pane] and sum(heights) < lines:
                heights[pane] += 1
    return heights
