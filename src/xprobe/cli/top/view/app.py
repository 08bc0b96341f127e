"""Puts the view of `top` on the screen, and takes its keys."""

import asyncio
from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, VerticalScroll
from textual.widgets import Static

from xprobe.cli.top.messages import Ended, Note, Packed, Saved
from xprobe.cli.top.view import status
from xprobe.cli.top.view.pane import Pane, share_lines
from xprobe.cli.top.view.session import Session
from xprobe.cli.top.view.state import MOVES, State, rows_to_move
from xprobe.cli.top.view.terminal import TerminalApp
from xprobe.render.terminal import plain

# From this width on, the hot functions and the threads are side by side.
_WIDE = 150
_MOST_ALERT_LINES = 3
# Messages and keys come in bunches, and the screen is drawn once for each.
_DRAW_AFTER_S = 0.02


class TopApp(TerminalApp):
    """Draws a session, and draws it again after each key and each message."""

    CSS = """
    Screen { overflow: hidden; }
    #title, #keys { height: 1; }
    #alert { padding: 0 1; }
    #tables, #page, #lower { height: 1fr; }
    #page { padding: 0 1; scrollbar-size-vertical: 1; }
    #lower.wide { layout: horizontal; }
    #lower.wide Pane { width: 1fr; margin-right: 1; }
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._state = session, State(session)
        self._panes = {name: Pane(cursor) for name, cursor in self._state.cursors.items()}
        self._lines = {name: Static(id=name) for name in ("title", "alert", "keys", "text")}
        self._page = VerticalScroll(id="page", can_focus=False)
        self._tables, self._lower = Container(id="tables"), Container(id="lower")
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
        yield self._lines["keys"]

    def on_mount(self) -> None:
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
            self._tell(message.text)
        elif isinstance(message, Saved):
            self._save(message.capture, "the last")
        elif isinstance(message, Ended) and (message.reason == "duration" or message.failure):
            self.end()
        self._draw_soon()

    def _read_explainer(self) -> None:
        self._session.read_explainer()
        if not self._session.has_explainer:
            asyncio.get_running_loop().remove_reader(self._session.explainer)
        self._draw_soon()

    def _every_second(self) -> None:
        """Does what the ticks bring about, for when none come."""
        if self._session.quiet_s() > 1.5:
            self._draw()

    def _draw_soon(self) -> None:
        if not self._is_draw_due:
            self._is_draw_due = True
            self.set_timer(_DRAW_AFTER_S, self._draw)

    def _draw(self) -> None:
        self._is_draw_due = False
        session, state, (width, height) = self._session, self._state, self.size
        stretch = state.refresh()
        session.ask_explainer()
        alert = (
            plain(note, "bold") if (note := state.note()) else status.alert_line(session, stretch)
        )
        lines = min(len(alert.wrap(self.console, max(width - 2, 1))), _MOST_ALERT_LINES)
        self._lines["alert"].styles.height = lines
        texts = {
            "title": status.title_line(session, stretch, state.is_paused, width),
            "alert": alert,
            "keys": status.keys_line(state, width),
        }
        for name, text in texts.items():
            if self._lines[name].content != text:
                self._lines[name].update(text, layout=False)
        self._tables.display, self._page.display = not state.page, bool(state.page)
        if state.page:
            self._lines["text"].update(state.page())
        else:
            self._share_room(width, height - 2 - lines)

    def _share_room(self, width: int, lines: int) -> None:
        shown, is_wide = self._state.shown(), width >= _WIDE
        for name, pane in self._panes.items():
            pane.display, pane.is_chosen = name in shown, name == self._state.chosen
            pane.redraw()
        self._lower.set_class(is_wide, "wide")
        bands = [[name] for name in shown[:-2]]
        bands += [shown[-2:]] if is_wide else [[name] for name in shown[-2:]]
        # A tall terminal has a blank line between the tables.
        gap = 1 if self.size.height >= 9 * len(bands) else 0
        wanted = [max(self._state.cursors[name].wanted_height for name in band) for band in bands]
        favoured = next(place for place, band in enumerate(bands) if self._state.chosen in band)
        heights = share_lines(wanted, max(lines - gap * (len(bands) - 1), 0), favoured)
        for band, height in zip(bands, heights, strict=True):
            for name in band:
                above = gap if band is not bands[0] else 0
                styles = self._panes[name].styles
                styles.height = height + above
                if styles.padding.top != above:
                    styles.padding = (above, 0, 0, 0)

    def on_key(self, event: events.Key) -> None:
        """Takes every key here. With bindings, one typed in haste could overtake a filter's `/`."""
        event.prevent_default()
        if self.is_ending:
            return
        if event.key == "ctrl+c":
            self.end()
        elif event.key == "ctrl+z":
            self.suspend_job()
        elif self._state.is_typing:
            self._state.type(event.key, event.character if event.is_printable else None)
        elif event.key == "q":
            self.end()
        elif event.key == "w":
            self._save_chosen()
        elif self._state.page and event.key in MOVES:
            rows = rows_to_move(event.key, self._page.size.height)
            self._page.scroll_relative(y=rows, animate=False)
        else:
            self._page.scroll_home(animate=False, immediate=True)
            self._state.press(event.key)
        self._draw_soon()

    def on_paste(self, event: events.Paste) -> None:
        if self._state.is_typing:
            self._state.type("", " ".join(event.text.split()))
            self._draw_soon()

    def _save_chosen(self) -> None:
        if entry := self._state.opened:
            self._save(entry.capture, "its")
        else:
            self._state.say("Saving…")
            self._session.ask_for_capture()

    def _save(self, capture: Packed | None, whose: str) -> None:
        """Writes on another thread. That finishes even if the view ends first."""
        saving = asyncio.get_running_loop().run_in_executor(
            None, self._session.save, capture, whose
        )
        saving.add_done_callback(lambda _: self._guarded(lambda: self._tell(saving.result())))

    def _tell(self, note: str) -> None:
        if not self.is_ending:
            self._state.say(note)
            self._draw_soon()
