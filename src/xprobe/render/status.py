"""Shows the status of a recording on standard error while it runs."""

from collections.abc import Callable
from contextlib import suppress

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

from xprobe.events import Header, Notice
from xprobe.notices import NoticeCode
from xprobe.render.terminal import plain, print_line, print_warnings
from xprobe.text import listing

# These notices are of a risk to the target, so they are shown at once. Others can wait.
_RISKS = (NoticeCode.SECCOMP_UNCHECKED, NoticeCode.UNSAFE_URETPROBE)


def _processes(pids: list[int], children: bool) -> str:
    noun, whose = ("process", "its") if len(pids) == 1 else ("processes", "their")
    text = f"{noun} {listing(list(map(str, pids)))}"
    return f"{text} and {whose} children" if children else text


class StatusLine:
    """Draws one line of the terminal over and over."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._is_drawn = False

    def show(self, text: Text) -> None:
        self.clear()
        self._is_drawn = True
        with suppress(OSError):
            self._console.print(text, end="", no_wrap=True)

    def clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            with suppress(OSError):
                erase = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))
                self._console.control(erase)


class RecordingStatus:
    """Prints a recording's messages and progress.

    Failures to print are ignored, because a terminal that vanishes must not end the recording.
    """

    def __init__(self, console: Console, live: bool, show_warnings: bool) -> None:
        self._console = console
        self._live = live
        self._show_warnings = show_warnings
        self._line = StatusLine(console)
        self._has_warned_of_loss = False
        self._shown: list[Notice] = []
        # This is called a few times a second, and may raise to end the recording.
        self.on_progress: Callable[[], None] = lambda: None

    def injecting(self, pids: list[int], children: bool, warnings: list[Notice]) -> None:
        """Announces that the agent is about to be injected, with any notices of a risk."""
        self.say(
            f"Injecting the agent into {_processes(pids, children)} with ptrace. It stays loaded, "
            "and idle, afterwards; --no-inject forbids this."
        )
        for notice in warnings:
            if notice.code in _RISKS:
                self.warn(notice)

    def armed(self, header: Header) -> None:
        """Announces that the recording has begun."""
        where = _processes(header.pids or [header.pid or 0], bool(header.children))
        self.say(f"Recording {listing(header.selectors)} in {where}. Ctrl-C stops.")
        for notice in header.warnings:
            self.warn(notice)

    def progress(self, elapsed_s: float, events: int, dropped: int) -> None:
        self.on_progress()
        if dropped and not self._has_warned_of_loss and not self._live:
            self._has_warned_of_loss = True
            self.warn(Notice(code=NoticeCode.EVENTS_DROPPED, message="Events are being dropped."))
        if self._live:
            line = plain(f"{elapsed_s:.0f} s, {events:,} events, ", "dim")
            line.append(f"{dropped:,} dropped", "bold red" if dropped else "dim")
            self._line.show(line)

    def warn(self, notice: Notice) -> None:
        """Prints a notice once, unless it can wait for the result."""
        if (self._show_warnings or notice.code in _RISKS) and notice not in self._shown:
            self._shown.append(notice)
            self.clear()
            with suppress(OSError):
                print_warnings(self._console, [notice])

    def say(self, message: str) -> None:
        self.clear()
        with suppress(OSError):
            print_line(self._console, message)

    def clear(self) -> None:
        self._line.clear()
