"""Shows the status of a recording on standard error while it runs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType
from rich.text import Text

from xprobe import progress
from xprobe.events import Header, Notice
from xprobe.merged_notices import likeness, merge_own_notices, name_processes
from xprobe.notices import NoticeCode
from xprobe.process_notices import joined, pids_of, wording
from xprobe.render.terminal import plain, print_line, print_warnings, unbroken, whole_in
from xprobe.text import listing, number_ranges, shorten

# These notices are of a risk to the target, so they are shown at once. Others can wait.
_RISKS = (NoticeCode.SECCOMP_UNCHECKED, NoticeCode.UNSAFE_URETPROBE)


def _processes(pids: list[int], children: bool) -> str:
    noun, whose = ("process", "its") if len(pids) == 1 else ("processes", "their")
    text = f"{noun} {number_ranges(pids)}"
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

    def __init__(
        self,
        console: Console,
        live: bool,
        show_warnings: bool,
        ranks_by_pid: Callable[[], Mapping[int, int | None]] = dict,
    ) -> None:
        self._ranks_by_pid = ranks_by_pid
        self._console = console
        self._live = live
        self._show_warnings = show_warnings
        self._line = StatusLine(console)
        self._has_warned_of_loss = False
        # For each warning that was shown, these have the processes that it named, and the rest.
        self._named: dict[Hashable, set[int]] = {}
        self._later: dict[Hashable, Notice] = {}
        # This is called a few times a second, and may raise to end the recording.
        self.on_progress: Callable[[], None] = lambda: None

    def injecting(self, pids: list[int], children: bool, warnings: list[Notice]) -> None:
        """Announces that the agent is about to be injected, with any notices of a risk."""
        self.say(
            f"Injecting the agent into {_processes(pids, children)} with ptrace. It stays loaded, "
            "and idle, afterwards; --no-inject forbids this."
        )
        self._warn_once([notice for notice in warnings if notice.code in _RISKS])

    def armed(self, header: Header) -> None:
        """Announces that the recording has begun."""
        where = _processes(header.pids or [header.pid or 0], bool(header.children))
        what = listing(header.selectors or header.context or [])
        parts = whole_in(what, header.selectors)
        self.say("Recording ", *parts, f" in {where}. ", unbroken("Ctrl-C stops."))
        self._warn_once(header.warnings)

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
        self._warn_once([notice])

    def finish(self) -> None:
        """Clears the status line, and names the processes that repeated a warning after it."""
        self.clear()
        while self._later:
            key = next(iter(self._later))
            notice = self._later.pop(key)
            pids = set(pids_of(notice)) - self._named[key]
            who = name_processes(pids, self._ranks_by_pid())
            about = f" about {shorten(notice.selector)}" if notice.selector else ""
            self.say(f"The warning {notice.code}{about} above also holds for {who}.")

    def _warn_once(self, notices: Sequence[Notice]) -> None:
        new: list[tuple[Hashable, Notice]] = []
        for notice in notices:
            if not (self._show_warnings or notice.code in _RISKS):
                continue
            key = likeness(notice) if pids_of(notice) else wording(notice)
            if key in self._named and not self._named[key].issuperset(pids_of(notice)):
                self._later[key] = joined(self._later.get(key, notice), notice)
            elif wording(notice) not in self._named:
                new.append((key, notice))
        for key, notice in new:
            self._named.setdefault(key, set()).update(pids_of(notice))
            self._named.setdefault(wording(notice), set())
        if new:
            self.clear()
            merged = merge_own_notices((notice for _, notice in new), self._ranks_by_pid())
            with suppress(OSError):
                print_warnings(self._console, merged)

    def say(self, *parts: Text | str) -> None:
        self.clear()
        with suppress(OSError):
            print_line(self._console, *parts)

    def clear(self) -> None:
        progress.clear()
        self._line.clear()
