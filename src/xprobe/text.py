"""Makes text from a target, a file or the command line safe to show, and helps word messages."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

# C0 and C1 controls drive terminals; the bidirectional controls reorder what is shown.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def decode(raw: bytes) -> str:
    r"""Decodes UTF-8. Each byte that is not valid becomes the four characters `\xNN`."""
    return raw.decode("utf-8", "backslashreplace")


def valid_unicode(text: str) -> str:
    """Removes the surrogates from an argument or a path, spelling its bytes as `decode` would."""
    try:
        return decode(text.encode("utf-8", "surrogateescape"))
    except UnicodeEncodeError:  # A surrogate that stands for no byte, as JSON allows, is escaped.
        return decode(text.encode("utf-8", "backslashreplace"))


def valid_throughout(value: Any) -> Any:
    """Applies `valid_unicode` to every string in a JSON value."""
    if isinstance(value, dict):
        return {valid_throughout(key): valid_throughout(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [valid_throughout(item) for item in value]
    return valid_unicode(str(value)) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Escapes control characters, so that a terminal shows the text and does not obey it."""
    return _UNPRINTABLE.sub(
        lambda found: found[0].encode("unicode_escape").decode(), valid_unicode(text)
    )


def shorten(text: str, width: int = 120) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def listing(names: Sequence[str], most: int = 5) -> str:
    """Joins the first few names with commas, as in "a, b and 3 more"."""
    shown = ", ".join(shorten(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def number_ranges(numbers: Iterable[int], most: int = 6) -> str:
    """Lists numbers with their first few runs written short, as in "0-7, 9 and 12 more"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if not runs or number != runs[-1][-1] + 1:
            runs.append([])
        runs[-1].append(number)
    shown = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:most])
    return f"{shown} and {sum(map(len, runs[most:])):,} more" if runs[most:] else shown


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, as in "1 event" or "1,200 events"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def close_names(wanted: str, names: Iterable[str]) -> list[str]:
    """Returns the names that `wanted` may mean: near misses first, then names that contain it."""
    known = sorted(set(names))
    near = difflib.get_close_matches(wanted, known, n=5, cutoff=0.7)
    longer = sorted((name for name in known if wanted.lower() in name.lower()), key=len)
    return list(dict.fromkeys(near + longer))[:5]


def did_you_mean(suggestions: Sequence[str]) -> list[str]:
    """Returns the hint that offers some suggestions, or no hint if there are none."""
    return [f"Did you mean {listing(suggestions)}?"] if suggestions else []
