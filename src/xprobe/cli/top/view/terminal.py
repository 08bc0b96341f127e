"""Gives the terminal back as it was, however the view ends or is suspended."""

import asyncio
import io
import os
import select
import signal
import sys
import termios
from contextlib import suppress
from typing import Any

from textual.app import App

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A view that is stuck, as on a terminal that takes no output, gets this long to end after a signal.
_LONGEST_EXIT_S = 10
# This turns off pasting, focus and the other screen, and turns on wrapping and the cursor.
_USUAL_MODES = b"\x1b[?2004l\x1b[?1004l\x1b[?1049l\x1b[?7h\x1b[?25h"


class _ForgivingFile(io.FileIO):
    """Ignores a terminal that has hung up. Textual would wait for ever for its failed writer."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or 0
        except OSError:
            return len(data)


class TerminalApp(App[None]):
    """Ends in good order at a signal, a hang-up or an error, and can be suspended."""

    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None

    def __init__(self) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self._failure: Exception | None = None
        self._settings = termios.tcgetattr(0)
        self.is_ending = False
        # Under nohup, SIGHUP stays ignored.
        self._signals = [one for one in _ENDING_SIGNALS if signal.getsignal(one) != signal.SIG_IGN]

    def run_to_end(self) -> None:
        """Runs the view. An error in it is raised once the terminal has been restored."""
        numbers = (*self._signals, signal.SIGTSTP, signal.SIGCONT, signal.SIGALRM)
        handlers = {number: signal.getsignal(number) for number in numbers}
        file = io.BufferedWriter(_ForgivingFile(2, "w", closefd=False))
        # Textual draws on this.
        stderr = sys.__stderr__
        sys.__stderr__ = io.TextIOWrapper(file, "utf-8", "backslashreplace")  # type: ignore[misc]
        try:
            asyncio.run(self._run_with_signals())
        finally:
            sys.__stderr__ = stderr  # type: ignore[misc]
            signal.alarm(0)
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._restore_settings()
        if self._failure:
            raise self._failure

    def end(self) -> None:
        """Ends the view. The keys that are still waiting are ignored."""
        self.is_ending = True
        self.exit()

    def _restore_settings(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, self._settings)

    def _give_up(self, *_: object) -> None:
        """Exits at once, and restores as much of the terminal as that takes without waiting."""
        self._restore_settings()
        with suppress(OSError):
            if select.select([], [2], [], 0)[1]:
                os.write(2, _USUAL_MODES)
        os._exit(1)

    async def _run_with_signals(self) -> None:
        self._catch_ending_signals()
        # Without the mouse, the terminal's own selection still copies text.
        await self.run_async(mouse=False)

    def on_mount(self) -> None:
        # Textual's own handlers would stop this process alone, and would take over the terminal a
        # second time if SIGCONT came without SIGTSTP.
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTSTP, self.call_later, self._suspend
        )
        signal.signal(signal.SIGCONT, signal.SIG_DFL)
        self.set_interval(1, self._end_if_hung_up)

    def suspend_job(self) -> None:
        """Suspends the whole job, as Ctrl-Z does where the terminal handles it."""
        if _is_in_foreground():
            os.killpg(0, signal.SIGTSTP)

    def _catch_ending_signals(self) -> None:
        loop = asyncio.get_running_loop()

        def end(*_: object) -> None:
            self.is_ending = True
            signal.signal(signal.SIGALRM, self._give_up)
            signal.alarm(_LONGEST_EXIT_S)
            loop.call_soon_threadsafe(self.end)

        for number in self._signals:
            signal.signal(number, end)

    def _suspend(self) -> None:
        with self.suspend():
            # The terminal is the shell's now, so there is nothing to restore before dying.
            for number in self._signals:
                signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGSTOP)
            # After `bg`, there is no terminal to draw on.
            while _is_in_foreground() is False:
                os.kill(os.getpid(), signal.SIGSTOP)
            self._catch_ending_signals()
        self.refresh(layout=True)

    def _end_if_hung_up(self) -> None:
        if not os.isatty(0):
            self.end()

    def panic(self, *_: object) -> None:
        """Ends the view if its keys cannot be read, without Textual's traceback."""
        self.end()

    def _handle_exception(self, error: Exception) -> None:
        """Keeps an error for `run_to_end`. Textual would print its variables, secrets and all."""
        self._failure = self._failure or error
        self._close_messages_no_wait()


def _is_in_foreground() -> bool | None:
    """Says whether this job has the terminal. That is None if there is no job control."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return None
