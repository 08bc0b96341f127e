"""Defines the widget that shows a table."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from xprobe.cli.top.view.cursor import Cursor
from xprobe.cli.top.view.layout import Column, fitted, is_descending, padded
from xprobe.text import printable

_CURSOR = "❯"  # noqa: RUF001


class Pane(Widget):
    """Draws a heading and the rows that fit. Only those rows' cells are ever made."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__()
        self._cursor = cursor
        self.is_chosen = False

    def render_line(self, y: int) -> Strip:
        cursor, (width, height) = self._cursor, self.size
        if not cursor.table:
            return Strip.blank(width)
        room = max(height - 1, 1)
        sorted_by = cursor.table.column(cursor.sorted_by)
        columns = fitted(cursor.table, sorted_by, width - 2)
        place = cursor.scroll(room) + y - 1
        if y == 0:
            segments = self._heading(columns, sorted_by)
        elif place < len(cursor.rows):
            has_more = (y == 1 and place > 0) or (y == room and place < len(cursor.rows) - 1)
            segments = self._line(columns, place, has_more)
        else:
            remark = "".join(cursor.remarks[place - len(cursor.rows) :][:1])
            segments = [Segment(f" {printable(remark)}", Style(dim=True))]
        return Strip(segments).adjust_cell_length(width, Style())

    def _heading(self, columns: Sequence[tuple[Column, int]], sorted_by: Column) -> list[Segment]:
        arrow = "↓" if is_descending(sorted_by, self._cursor.is_reversed) else "↑"
        titles = (
            padded(column, column.title + arrow * (column is sorted_by), width)
            for column, width in columns
        )
        style = "bold reverse cyan" if self.is_chosen else "bold underline"
        return [Segment(" " + "".join(titles), Style.parse(style))]

    def _line(
        self, columns: Sequence[tuple[Column, int]], place: int, has_more: bool
    ) -> list[Segment]:
        item, has_cursor = (
            self._cursor.rows[place].item,
            self.is_chosen and place == self._cursor.place,
        )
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
