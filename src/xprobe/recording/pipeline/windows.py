"""Works out when the windows of `--window` are open, and pauses collectors between them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.session import Session
from xprobe.errors import usage_error
from xprobe.events import Notice, Window
from xprobe.notices import NoticeCode
from xprobe.text import counted
from xprobe.units import parse_duration

# Collectors resume this early, so that the edge is set by timestamps and not by xprobe's loop.
_LEAD_NS = 150_000_000


@dataclass(frozen=True)
class Cycle:
    """Describes one `--window`: wait, then record, `repeat` times over. 0 means for ever."""

    delay_ns: int
    duration_ns: int
    repeat: int


def parse_windows(texts: Sequence[str]) -> tuple[Cycle, ...]:
    """Parses the values of `--window`, or raises a usage error."""
    cycles: list[Cycle] = []
    for text in texts:
        if not (found := re.fullmatch(r"([^:]+):([^:]+):([0-9]{1,9})", text)):
            raise usage_error(
                f"{text!r} is not a window.",
                "Write DELAY:DURATION:REPEAT: 10s:500ms:3 waits 10 s and records 0.5 s, 3 times.",
            )
        if cycles and not cycles[-1].repeat:
            raise usage_error(
                f"--window {text} would never open: the one before it is endless.",
                "Windows follow one another, so only the last can have a REPEAT of 0.",
            )
        cycles.append(Cycle(parse_duration(found[1]), parse_duration(found[2]), int(found[3])))
        if not cycles[-1].duration_ns:
            raise usage_error(f"--window {text} has no length.", "Give a DURATION of more than 0.")
    return tuple(cycles)


class Schedule:
    """Places the windows in time. Each cycle begins where the one before it ends."""

    def __init__(self, cycles: Sequence[Cycle], start_ns: int) -> None:
        self.windows: list[Window] = []
        self._is_paused = False
        self._awaited_ns: int | None = None
        self._late_openings = 0
        for cycle in cycles:
            period_ns = cycle.delay_ns + cycle.duration_ns
            window = Window(
                start_ns=min(start_ns + cycle.delay_ns, 2**63 - 1),
                duration_ns=cycle.duration_ns,
                period_ns=min(period_ns, 2**63 - 1),
                repeat=cycle.repeat,
            )
            self.windows.append(window)
            start_ns += period_ns * cycle.repeat

    def opening(self, ts_ns: int) -> int | None:
        """Returns when the window around a time opens, or else the next. None after the last."""
        for window in self.windows:
            ended = max((ts_ns - window.start_ns - window.duration_ns) // window.period_ns + 1, 0)
            if not window.repeat or ended < window.repeat:
                return window.start_ns + ended * window.period_ns
        return None

    def is_over(self) -> bool:
        return self.opening(host_monotonic_ns()) is None

    def pause_or_resume(
        self, for_each_session: Callable[[Callable[[Session], None]], None]
    ) -> None:
        """Pauses or resumes the sessions, if it is time to, and counts the windows opened late."""
        now_ns = host_monotonic_ns()
        opening_ns = self.opening(now_ns)
        if opening_ns is None or opening_ns - now_ns > _LEAD_NS:
            if not self._is_paused:
                for_each_session(lambda session: session.pause())
            self._is_paused = True
        elif self._is_paused:
            for_each_session(lambda session: session.resume(now_ns))
            self._is_paused = False
        if self._awaited_ns is not None and self._awaited_ns < now_ns:
            self._late_openings += 1
        self._awaited_ns = opening_ns if self._is_paused else None

    def warnings(self) -> list[Notice]:
        if not self._late_openings:
            return []
        message = (
            f"xprobe was kept from running when {counted(self._late_openings, 'window')} should "
            "have opened, so events are missing that nothing counted."
        )
        return [Notice(code=NoticeCode.WINDOW_OPENED_LATE, message=message)]
