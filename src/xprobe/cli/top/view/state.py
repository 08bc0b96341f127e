"""Holds what the user has chosen on the screen, and changes it at each key."""

import time
from collections.abc import Callable
from functools import partial

from rich.console import RenderableType

from xprobe.cli.top.messages import Hot, Tick
from xprobe.cli.top.view import pages, tables, workers
from xprobe.cli.top.view.cursor import Cursor
from xprobe.cli.top.view.session import Session
from xprobe.cli.top.view.slow_list import Entry
from xprobe.cli.top.view.stretch import Stretch

_STRETCHES_S = (10, 60, 1)
_NOTE_S = 10
_LONGEST_FILTER = 200
_FAR = 10**9
# These keys move by so many rows, and so many pages.
MOVES = {
    "up": (-1, 0),
    "k": (-1, 0),
    "down": (1, 0),
    "j": (1, 0),
    "pageup": (0, -1),
    "pagedown": (0, 1),
    "home": (-_FAR, 0),
    "end": (_FAR, 0),
}


def rows_to_move(key: str, rows_in_page: int) -> int:
    rows, whole_pages = MOVES[key]
    return rows + whole_pages * max(rows_in_page, 1)


class State:
    """Says what to draw. While it is paused, that is the ticks and instances of that moment."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.cursors = {name: Cursor() for name in ("spans", "slow", "hot", "workers")}
        self.chosen = self.shown()[0]
        self.is_typing = self._is_stale = False
        # This makes the page that covers the tables, if one does.
        self.page: Callable[[], RenderableType] | None = None
        self.opened: Entry | None = None
        self._seconds = _STRETCHES_S[0]
        self._grouping: str | None = None
        self._paused: tuple[list[Tick], list[Entry]] | None = None
        self._added_up: tuple[object, Stretch] = None, Stretch([], self._seconds)
        self._note, self._note_until = "", 0.0
        # A timed function keeps its row when it has no samples, so that `t` can undo that.
        self._timed: dict[str, Hot] = {}

    @property
    def is_paused(self) -> bool:
        return self._paused is not None

    @property
    def cursor(self) -> Cursor:
        return self.cursors[self.chosen]

    def shown(self) -> list[str]:
        """Returns the names of the tables that are on the screen."""
        return list(self.cursors)[0 if self._session.has_spans() else 2 :]

    def say(self, text: str) -> None:
        self._note, self._note_until = text, time.monotonic() + _NOTE_S

    def note(self) -> str:
        return self._note if time.monotonic() < self._note_until else ""

    def refresh(self) -> Stretch:
        """Brings the tables up to date, and returns the stretch of time that they are of."""
        session, stretch, spans = self._session, self._stretch(), self.cursors["spans"]
        self._is_stale = False
        if self.chosen not in self.shown():
            self.chosen = "hot"
        session.slow.is_watched = self.chosen == "slow"
        entries = self._paused[1] if self._paused else session.slow.entries
        timed = [hot for selector, hot in self._timed.items() if selector in session.timed]
        spans.show(tables.spans_table(stretch, spans.sorted_by))
        slow = tables.slow_table(entries, session.job.slow_ns, session.slow.is_watched)
        self.cursors["slow"].show(slow)
        self.cursors["hot"].show(tables.hot_table(stretch, timed))
        grouping = self._grouping or workers.usual_grouping(stretch)
        span = spans.item.key if spans.item else None
        self.cursors["workers"].show(workers.workers_table(stretch, grouping, span))
        return stretch

    def type(self, key: str, text: str | None) -> None:
        """Takes a key while a filter is being typed. `text` is what the key adds, if anything."""
        cursor, self._is_stale = self.cursor, True
        if text:
            cursor.set_filter((cursor.filter + text)[:_LONGEST_FILTER])
        elif key == "backspace":
            cursor.set_filter(cursor.filter[:-1])
        elif key in ("escape", "ctrl+u"):
            cursor.set_filter("")
        if key in ("enter", "escape", "tab", "up", "down"):
            self.is_typing = False

    def press(self, key: str) -> None:
        anywhere: dict[str, Callable[[], None]] = {
            "space": self._pause,
            "p": self._pause,
            "exclamation_mark": self._show_warnings,
            **dict.fromkeys(("question_mark", "h", "f1"), partial(self._show, pages.help_page)),
        }
        on_pages = dict.fromkeys(("escape", "enter"), partial(self._show, None))
        on_tables: dict[str, Callable[[], None]] = {
            "tab": partial(self._choose, 1),
            "shift+tab": partial(self._choose, -1),
            **dict.fromkeys(MOVES, partial(self._move, key)),
            "s": self.cursor.sort_by_next,
            "r": self.cursor.reverse,
            "slash": self._begin_typing,
            "escape": self._clear,
            "i": self._next_stretch,
            "g": self._next_grouping,
            "t": self._time,
            "enter": self._open,
        }
        if step := anywhere.get(key) or (on_pages.get(key) if self.page else on_tables.get(key)):
            # A key acts on the row that the keys before it would have put the cursor on.
            if self._is_stale and key in (*MOVES, "t", "enter"):
                self.refresh()
            self._note_until, self._is_stale = 0, True
            step()

    def _stretch(self) -> Stretch:
        """Returns the stretch to show, which is added up anew only if it has changed."""
        ticks = self._paused[0] if self._paused else [*self._session.ticks]
        identity = self._seconds, [tick.end_ns for tick in ticks[-1:]]
        if self._added_up[0] != identity:
            self._added_up = identity, Stretch(ticks, self._seconds)
        return self._added_up[1]

    def _choose(self, step: int) -> None:
        shown = self.shown()
        self.chosen = shown[(shown.index(self.chosen) + step) % len(shown)]

    def _move(self, key: str) -> None:
        if key == "home":
            self.cursor.go_to_top()
        else:
            self.cursor.move(rows_to_move(key, self.cursor.room))

    def _begin_typing(self) -> None:
        self.is_typing = True

    def _clear(self) -> None:
        if self.cursor.filter:
            self.cursor.set_filter("")

    def _pause(self) -> None:
        session = self._session
        self._paused = None if self._paused else ([*session.ticks], [*session.slow.entries])

    def _next_stretch(self) -> None:
        self._seconds = _STRETCHES_S[(_STRETCHES_S.index(self._seconds) + 1) % len(_STRETCHES_S)]
        self.say(f"The figures are of the last {self._seconds} s, as far as that was recorded.")

    def _next_grouping(self) -> None:
        stretch = self._stretch()
        groupings = workers.groupings_of(stretch)
        now = self._grouping if self._grouping in groupings else workers.usual_grouping(stretch)
        self._grouping = groupings[(groupings.index(now) + 1) % len(groupings)]
        self.cursors["workers"].go_to_top()

    def _time(self) -> None:
        session, hot = self._session, self.cursor.item
        if self.chosen != "hot" or not hot:
            self.say("Choose a hot function first, with Tab and the arrows.")
        elif session.ended:
            self.say("The recording has ended.")
        elif not hot.selector:
            self.say(f"No selector times {hot.function.name}. Choose one of its callers.")
        elif any(hot.selector == named.text for named in session.job.question.query.spans):
            self.say(f"-e times {hot.function.name} already.")
        elif hot.selector in session.wanted:
            session.set_timed(tuple(text for text in session.wanted if text != hot.selector))
        else:
            session.set_timed((*session.wanted, hot.selector))
            self._timed[hot.selector] = hot
            self.cursor.move(0)

    def _open(self) -> None:
        if self.chosen == "slow" and (entry := self.cursor.item):
            self._session.slow.want(entry)
            self.cursor.move(0)
            self._show(partial(pages.instance_page, entry), entry)
        else:
            self.say("Choose a slow instance first, with Tab and the arrows.")

    def _show_warnings(self) -> None:
        session = self._session
        self._show(lambda: pages.warnings_page(session.warnings(), session.lasting_notes))

    def _show(self, page: Callable[[], RenderableType] | None, entry: Entry | None = None) -> None:
        self.page, self.opened = page, entry
