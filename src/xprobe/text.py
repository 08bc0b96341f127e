"""Text that comes from a target, a file or the command line."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

# C0 and C1 controls drive terminals; the bidirectional controls reorder what is shown.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def decode(raw: bytes) -> str:
    r"""Bytes as valid Unicode: what is not UTF-8 becomes the four characters `\xNN`."""
    return raw.decode("utf-8", "backslashreplace")


def valid_unicode(text: str) -> str:
    """An argument or path, spelled as `decode` spells the same bytes."""
    try:
        return decode(text.encode("utf-8", "surrogateescape"))
    except UnicodeEncodeError:
        return decode(text.encode("utf-8", "backslashreplace"))


def valid_throughout(value: Any) -> Any:
    """`valid_unicode` for every string in a JSON value."""
    if isinstance(value, dict):
        return {valid_throughout(key): valid_throughout(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [valid_throughout(item) for item in value]
    return valid_unicode(str(value)) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _UNPRINTABLE.sub(
        lambda found: found[0].encode("unicode_escape").decode(), valid_unicode(text)
    )


def shorten(text: str, width: int = 120) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def listing(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(shorten(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def close_names(wanted: str, names: Iterable[str]) -> list[str]:
    """Likely spellings of `wanted`: near misses first, then names that contain it."""
    known = sorted(set(names))
    near = difflib.get_close_matches(wanted, known, n=5, cutoff=0.7)
    longer = sorted((name for name in known if wanted.lower() in name.lower()), key=len)
    return list(dict.fromkeys(near + longer))[:5]


def did_you_mean(suggestions: Sequence[str]) -> list[str]:
    return [f"Did you mean {listing(suggestions)}?"] if suggestions else []
