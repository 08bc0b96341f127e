"""Compiles users' regular expressions, and searches with them under a time limit.

The limit is needed because a pattern such as `(\\w+)*!` backtracks for years on one name.
"""

import re
import signal
import threading
import warnings
from typing import NoReturn

from xprobe.errors import usage_error
from xprobe.text import shorten

_MOST_CPU_S = 1.0


def compile_regex(text: str) -> re.Pattern[str]:
    """Compiles a pattern, and raises ValueError for any that Python refuses."""
    try:
        # Python warns of what a later release may read otherwise, such as `[[`.
        with warnings.catch_warnings(action="ignore"):
            return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None


def is_found(regex: re.Pattern[str], name: str) -> bool:
    """Says whether a pattern occurs in a name. Raises `XprobeError` if that takes too long.

    Only a signal can end a search, so there is no limit outside the main thread.
    """
    if threading.current_thread() is not threading.main_thread():
        return bool(regex.search(name))

    def give_up(*_: object) -> NoReturn:
        raise usage_error(
            f"The regular expression {shorten(regex.pattern)!r} was given up after "
            f"{_MOST_CPU_S:g} s on the name {shorten(name)!r}.",
            "Repeat no group that itself repeats, as (a+)* does. A leading .* is not needed.",
        )

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S)
    try:
        return bool(regex.search(name))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
