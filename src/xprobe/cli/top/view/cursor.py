"""Keeps the user's place in one table: its order, its filter and the chosen row."""

from collections.abc import Hashable, Sequence
from typing import Any

from xprobe.cli.top.view.layout import Row, Table


class Cursor:
    def __init__(self) -> None:
        self.table: Table | None = None
        # These are the rows that pass the filter, in order.
        self.rows: list[Row] = []
        self.remarks: Sequence[str] = ()
        self.filter = ""
        self.sorted_by: str | None = None
        self.is_reversed = False
        self.place = 0
        # So many rows fit on the screen, from this one on.
        self.room, self._top = 1, 0
        # Until the user moves the cursor, it stays on the first row, whichever that is.
        self._key: Hashable | None = None

    @property
    def wanted_height(self) -> int:
        return 1 + len(self.rows) + len(self.remarks)

    @property
    def item(self) -> Any:
        """Returns the item of the chosen row, or None if there is no row."""
        return self.rows[self.place].item if self.rows else None

    def show(self, table: Table) -> None:
        self.table, self.remarks = table, table.remarks
        words = self.filter.lower().split()
        self.rows = table.arranged(table.column(self.sorted_by), self.is_reversed, words)
        if table.rows and not self.rows:
            self.remarks = ["None passes the filter."]
        places = (place for place, row in enumerate(self.rows) if row.key == self._key)
        self.place = next(places, min(self.place, max(len(self.rows) - 1, 0)))

    def scroll(self, room: int) -> int:
        """Returns the first row to draw, so that the chosen one is among `room` rows."""
        self.room = room
        top = min(self._top, self.place, len(self.rows) - room)
        self._top = max(top, self.place - room + 1, 0)
        return self._top

    def move(self, rows: int) -> None:
        """Moves the cursor, which then stays with its row as the order changes."""
        if self.rows:
            self.place = min(max(self.place + rows, 0), len(self.rows) - 1)
            self._key = self.rows[self.place].key

    def go_to_top(self) -> None:
        self._key, self.place = None, 0

    def sort_by_next(self) -> None:
        if self.table:
            titles = [column.title for column in self.table.columns if column.order]
            place = titles.index(self.table.column(self.sorted_by).title)
            self.sorted_by, self.is_reversed = titles[(place + 1) % len(titles)], False
            self.go_to_top()

    def reverse(self) -> None:
        self.is_reversed = not self.is_reversed
        self.go_to_top()

    def set_filter(self, text: str) -> None:
        self.filter = text
        self.go_to_top()
