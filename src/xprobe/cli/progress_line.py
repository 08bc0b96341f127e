"""Draws the steps that are under way on one line of the terminal.

It uses only the standard library, so that it can show a line while the heavy libraries load.
"""

import os
import select
from collections.abc import Sequence
from contextlib import suppress

from xprobe.text import printable

_STDERR = 2
_ERASE = "\r\x1b[2K"
_USUAL_WIDTH = 80


def can_redraw() -> bool:
    return os.isatty(_STDERR) and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


class ProgressLine:
    """Listens to `xprobe.progress`. A terminal that fails or takes nothing does not stop xprobe."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, steps: Sequence[str]) -> None:
        with suppress(OSError):
            text = _fitted(steps, os.get_terminal_size(_STDERR).columns or _USUAL_WIDTH)
            # After Ctrl-S a write would block, perhaps while a process waits for xprobe.
            if text != self._shown and (not text or select.select([], [_STDERR], [], 0)[1]):
                self._shown = text
                os.write(_STDERR, (_ERASE + text).encode())


def _fitted(steps: Sequence[str], columns: int) -> str:
    """Joins steps into a line that cannot wrap, leaving out the outer ones first."""
    # Only in ASCII is a character sure to take one column.
    texts = [printable(step).encode("ascii", "backslashreplace").decode() for step in steps if step]
    room = max(columns - len("... "), 1)
    while len(texts) > 1 and len(": ".join(texts)) > room:
        del texts[0]
    text = ": ".join(texts)[:room]
    return text and f"{text[0].upper()}{text[1:]}..."
