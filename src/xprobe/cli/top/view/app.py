"""Puts the view of `top` on the screen, and takes its keys."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.widgets import Input, Static

from xprobe.cli.top.messages import Armed, Ended, Note, Packed, Saved, Tick
from xprobe.cli.top.view import pages, status, tables
from xprobe.cli.top.view.pane import Pane, share_lines
from xprobe.cli.top.view.session import Session
from xprobe.cli.top.view.slow_list import Entry
from xprobe.cli.top.view.stretch import Stretch
from xprobe.cli.top.view.terminal import TerminalApp
from xprobe.errors import XprobeError
from xprobe.render.terminal import plain

_STRETCHES_S = (10, 60, 1)
_NOTE_S = 10
# From this width on, the hot functions and the threads are side by side.
_WIDE = 150
_MOST_ALERT_LINES = 3
_FAR = 10**9
# Messages come in bunches, and the screen is drawn once for each.
_DRAW_AFTER_S = 0.05


class TopApp(TerminalApp):
    """Shows a session. While it is paused, it shows the ticks and instances of that moment."""

    CSS = """
    Screen { overflow: hidden; }
    #title, #keys, #filter { height: 1; }
    #alert { padding: 0 1; }
    #tables, #page, #lower { height: 1fr; }
    #page { padding: 0 1; scrollbar-size-vertical: 1; }
    #lower.wide { layout: horizontal; }
    #lower.wide Pane { width: 1fr; margin-right: 1; }
    """
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend", priority=True),
        Binding("tab", "choose(1)", priority=True),
        Binding("shift+tab", "choose(-1)", priority=True),
        Binding("q", "quit"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
        Binding("home", f"move(-{_FAR})"),
        Binding("end", f"move({_FAR})"),
        Binding("s", "sort"),
        Binding("r", "reverse"),
        Binding("slash", "filter"),
        Binding("space,p", "pause"),
        Binding("i", "stretch"),
        Binding("g", "group"),
        Binding("t", "time"),
        Binding("enter", "open"),
        Binding("w", "save"),
        Binding("exclamation_mark", "warnings"),
        Binding("question_mark,h,f1", "help"),
        Binding("escape", "go_back"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._panes = {name: Pane(name) for name in ("spans", "slow", "hot", "workers")}
        self._lines = {name: Static(id=name) for name in ("title", "alert", "keys", "text")}
        self._input = Input(id="filter", placeholder="Words to filter by", compact=True)
        self._page, self._lower = VerticalScroll(id="page"), Container(id="lower")
        self._tables = Container(id="tables")
        self._chosen = "spans" if self._session.has_spans() else "hot"
        self._filter_texts = dict.fromkeys(self._panes, "")
        self._seconds = _STRETCHES_S[0]
        self._grouping: str | None = None
        self._paused: tuple[list[Tick], list[Entry]] | None = None
        self._make_page: Callable[[], RenderableType] | None = None
        self._opened: Entry | None = None
        self._note, self._note_until = Text(), 0.0
        self._is_draw_due = False

    def compose(self) -> ComposeResult:
        yield self._lines["title"]
        yield self._lines["alert"]
        with self._tables:
            yield self._panes["spans"]
            yield self._panes["slow"]
            with self._lower:
                yield self._panes["hot"]
                yield self._panes["workers"]
        with self._page:
            yield self._lines["text"]
        yield self._input
        yield self._lines["keys"]

    def on_mount(self) -> None:
        self._input.display, self._input.cursor_blink, self._page.can_focus = False, False, False
        loop = asyncio.get_running_loop()
        loop.add_reader(self._session.recorder, self._guarded, self._read_recorder)
        loop.add_reader(self._session.explainer, self._guarded, self._read_explainer)
        self.set_interval(1, self._every_second)
        self._draw()

    def on_unmount(self) -> None:
        for connection in (self._session.recorder, self._session.explainer):
            asyncio.get_running_loop().remove_reader(connection)

    def on_resize(self) -> None:
        self._draw_soon()

    def _guarded(self, step: Callable[[], None]) -> None:
        """Runs a callback of the event loop, which would otherwise only log its error."""
        try:
            step()
        except Exception as error:
            self._handle_exception(error)

    def _read_recorder(self) -> None:
        message = self._session.read_recorder()
        if not self._session.has_recorder:
            asyncio.get_running_loop().remove_reader(self._session.recorder)
        if isinstance(message, Note):
            self._say(message.text)
        elif isinstance(message, Saved):
            self._save(message.capture, "the last")
        elif isinstance(message, Armed) and not self._session.has_spans():
            self._chosen = self._chosen if self._chosen == "workers" else "hot"
        elif isinstance(message, Ended) and (message.reason == "duration" or message.failure):
            self.exit()
        self._draw_soon()

    def _read_explainer(self) -> None:
        self._session.read_explainer()
        if not self._session.has_explainer:
            asyncio.get_running_loop().remove_reader(self._session.explainer)
        self._draw_soon()

    def _every_second(self) -> None:
        """Does what the ticks bring about, for when none come."""
        if self._session.ended or self._session.wanted != self._session.timed:
            self._draw()

    def _say(self, text: str) -> None:
        self._note, self._note_until = plain(text, "bold"), time.monotonic() + _NOTE_S
        self._draw_soon()

    def _shown(self) -> list[str]:
        return list(self._panes)[0 if self._session.has_spans() else 2 :]

    def _stretch(self) -> Stretch:
        return Stretch(self._paused[0] if self._paused else [*self._session.ticks], self._seconds)

    def _draw_soon(self) -> None:
        if not self._is_draw_due:
            self._is_draw_due = True
            self.set_timer(_DRAW_AFTER_S, self._draw)

    def _draw(self) -> None:
        self._is_draw_due = False
        session, stretch, (width, height) = self._session, self._stretch(), self.size
        session.slow.is_watched = self._chosen == "slow"
        session.ask_explainer()
        has_note = time.monotonic() < self._note_until
        alert = self._note if has_note else status.alert_line(session, stretch)
        lines = min(len(alert.wrap(self.console, max(width - 2, 1))), _MOST_ALERT_LINES)
        self._lines["alert"].styles.height = lines
        place = "instance" if self._opened else "page" if self._make_page else self._chosen
        texts = {
            "title": status.title_line(session, stretch, bool(self._paused), width),
            "alert": alert,
            "keys": status.keys_line(place, self._filter_texts.get(place, ""), width),
        }
        for name, text in texts.items():
            if self._lines[name].content != text:
                self._lines[name].update(text, layout=False)
        self._lines["keys"].display = not self._input.display
        self._tables.display, self._page.display = not self._make_page, bool(self._make_page)
        if self._make_page:
            self._lines["text"].update(self._make_page())
        else:
            self._fill_tables(stretch)
            self._share_room(width, height - 2 - lines)

    def _fill_tables(self, stretch: Stretch) -> None:
        session, spans = self._session, self._panes["spans"]
        words = {name: text.lower().split() for name, text in self._filter_texts.items()}
        entries = self._paused[1] if self._paused else session.slow.entries
        spans.show(tables.spans_table(stretch, spans.sorted_by), words["spans"])
        span = spans.item.key if spans.item else None
        grouping = self._grouping or tables.usual_grouping(stretch)
        others = {
            "slow": tables.slow_table(entries, session.job.slow_ns, session.slow.is_watched),
            "hot": tables.hot_table(stretch, session.timed),
            "workers": tables.workers_table(stretch, grouping, span),
        }
        for name, table in others.items():
            self._panes[name].show(table, words[name])

    def _share_room(self, width: int, lines: int) -> None:
        shown, is_wide = self._shown(), width >= _WIDE
        for name, pane in self._panes.items():
            pane.display, pane.is_chosen = name in shown, name == self._chosen
        self._lower.set_class(is_wide, "wide")
        bands = [[name] for name in shown[:-2]]
        bands += [shown[-2:]] if is_wide else [[name] for name in shown[-2:]]
        # A tall terminal has a blank line between the tables.
        gap = 1 if self.size.height >= 9 * len(bands) else 0
        wanted = [max(self._panes[name].wanted_height for name in band) for band in bands]
        favoured = next(place for place, band in enumerate(bands) if self._chosen in band)
        heights = share_lines(wanted, max(lines - gap * (len(bands) - 1), 0), favoured)
        for band, height in zip(bands, heights, strict=True):
            for name in band:
                above = gap if band is not bands[0] else 0
                styles = self._panes[name].styles
                styles.height = height + above
                if styles.padding.top != above:
                    styles.padding = (above, 0, 0, 0)

    def _on_table(self, step: Callable[[Pane], None]) -> None:
        """Applies a key to the chosen table, unless a page covers that."""
        if not self._make_page:
            step(self._panes[self._chosen])
            self._draw()

    def action_choose(self, step: int) -> None:
        if not self._make_page:
            self._close_filter()
            shown = self._shown()
            self._chosen = shown[(shown.index(self._chosen) + step) % len(shown)]
            self._draw()

    def action_move(self, rows: int) -> None:
        if self._make_page:
            self._page.scroll_relative(y=rows, animate=False)
        self._on_table(lambda pane: pane.go_to_top() if rows == -_FAR else pane.move(rows))

    def action_turn(self, pages: int) -> None:
        widget = self._page if self._make_page else self._panes[self._chosen]
        self.action_move(pages * max(widget.size.height - 1, 1))

    def action_sort(self) -> None:
        self._on_table(Pane.sort_by_next)

    def action_reverse(self) -> None:
        self._on_table(Pane.reverse)

    def action_filter(self) -> None:
        if not self._make_page:
            self._input.value, self._input.display = self._filter_texts[self._chosen], True
            self.screen.set_focus(self._input)
            self._draw()

    def on_input_changed(self) -> None:
        if self._input.display:
            self._filter_texts[self._chosen] = self._input.value
            self._on_table(Pane.go_to_top)

    def on_input_submitted(self) -> None:
        self._close_filter()
        self._draw()

    def _close_filter(self) -> None:
        if self._input.display:
            self._filter_texts[self._chosen] = self._input.value
        self._input.display = False
        self.screen.set_focus(None)

    def action_go_back(self) -> None:
        if self._make_page:
            self._make_page = self._opened = None
        else:
            self._close_filter()
            self._filter_texts[self._chosen], self._note_until = "", 0
        self._draw()

    def action_pause(self) -> None:
        session = self._session
        self._paused = None if self._paused else ([*session.ticks], [*session.slow.entries])
        self._draw()

    def action_stretch(self) -> None:
        self._seconds = _STRETCHES_S[(_STRETCHES_S.index(self._seconds) + 1) % len(_STRETCHES_S)]
        self._say(f"The figures are of the last {self._seconds} s, as far as that was recorded.")

    def action_group(self) -> None:
        stretch = self._stretch()
        groupings = tables.groupings_of(stretch)
        now = self._grouping if self._grouping in groupings else tables.usual_grouping(stretch)
        self._grouping = groupings[(groupings.index(now) + 1) % len(groupings)]
        self._panes["workers"].go_to_top()
        self._draw()

    def action_time(self) -> None:
        session, hot = self._session, self._panes["hot"].item
        if self._make_page or self._chosen != "hot" or not hot:
            self._say("Choose a hot function first, with Tab and the arrows.")
        elif session.ended:
            self._say("The recording has ended.")
        elif not hot.selector:
            self._say(f"No selector times {hot.function.name}. Choose one of its callers.")
        else:
            others = tuple(text for text in session.wanted if text != hot.selector)
            session.time(others if hot.selector in session.wanted else (*others, hot.selector))
            # The cursor stays with the function, so that the same key undoes this.
            self._panes["hot"].move(0)
            self._note_until = 0
            self._draw()

    def action_open(self) -> None:
        entry = self._panes["slow"].item
        if self._make_page:
            self.action_go_back()
        elif self._chosen == "slow" and entry:
            self._session.slow.want(entry)
            self._open_page(partial(pages.instance_page, entry), entry)
        else:
            self._say("Choose a slow instance first, with Tab and the arrows.")

    def action_warnings(self) -> None:
        session = self._session
        self._open_page(lambda: pages.warnings_page(session.warnings(), session.lasting_notes))

    def action_help(self) -> None:
        self._open_page(pages.help_page)

    def _open_page(self, make: Callable[[], RenderableType], entry: Entry | None = None) -> None:
        self._make_page, self._opened, self._note_until = make, entry, 0
        self._page.scroll_home(animate=False)
        self._draw()

    def action_save(self) -> None:
        if self._opened:
            self._save(self._opened.capture, "its")
        else:
            self._say("Saving…")
            self._session.ask_for_capture()

    def _save(self, capture: Packed | None, whose: str) -> None:
        if capture and capture.last_ns > capture.first_ns:
            self.run_worker(self._write(capture, whose))
        else:
            self._say("There are no events to save.")

    async def _write(self, capture: Packed, whose: str) -> None:
        try:
            text = await asyncio.to_thread(self._session.save, capture, whose)
        except XprobeError as error:
            text = " ".join([error.message, *error.hints[:1]])
        self._say(text)
