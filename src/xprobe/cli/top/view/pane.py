"""Defines the widget that shows a table."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size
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
        self._lines: list[list[Segment]] = []
        self._size_of_lines = Size()

    def redraw(self) -> None:
        """Repaints the pane if its text has changed. Painting is most of the view's cost."""
        before = self._lines
        self._make_lines()
        if self._lines != before:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        if self._size_of_lines != self.size:
            self._make_lines()
        segments = self._lines[y] if y < len(self._lines) else []
        return Strip(segments).adjust_cell_length(self.size.width, Style())

    def _make_lines(self) -> None:
        cursor, self._size_of_lines, self._lines = self._cursor, self.size, []
        if not (cursor.table and self.size):
            return
        room = max(self.size.height - 1, 1)
        sorted_by = cursor.table.column(cursor.sorted_by)
        columns = fitted(cursor.table, sorted_by, self.size.width - 2)
        first = cursor.scroll(room)
        last = min(first + room, len(cursor.rows)) - 1
        self._lines.append(self._heading(columns, sorted_by))
        for place in range(first, last + 1):
            has_more = 0 < place == first or last == place < len(cursor.rows) - 1
            self._lines.append([*Segment.simplify(self._line(columns, place, has_more))])
        self._lines += ([Segment(f" {printable(one)}", Style(dim=True))] for one in cursor.remarks)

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
        emphasis = "bold" if has_cursor else "not bold"
        segments = [Segment(mark, Style.parse(emphasis))]
        for column, width in columns:
            style = Style.parse(f"{emphasis} {column.style(item)}".rstrip())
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
