"""Builds the selector that picks one row of a result out of its capture."""

import re
from collections.abc import Collection
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.kinds import DEVICE_KINDS
from xprobe.selectors import parse_selector, quote

# These tables spell each kind as the grammar does. Some kinds are selected by a regular expression
# on the name, some by the name itself, and some only as a whole.
_BY_REGEX = {"nvtx": "nvtx:range", "gpu_sync": "cuda:sync"} | {
    kind: f"cuda:{kind}" for kind in DEVICE_KINDS
}
_BY_NAME = {
    "function": "uprobe:*",
    "usdt": "usdt:*:*",
    "tracepoint": "tracepoint:*",
    "python": "python:*",
    "gpu_api": "cuda:api",
}
_WHOLE_KIND = {"gc": "python:gc", "gil": "python:gil"}
_SHORT_ENOUGH = 48
_MOST_WORDS = 3
_ANONYMOUS = "(anonymous namespace)"


def selector_for(kind: str, name: str, is_instant: bool = False) -> str | None:
    """Returns a selector for one name, or None for a kind that the grammar cannot name."""
    if kind in _BY_REGEX:
        head = "nvtx:mark" if kind == "nvtx" and is_instant else _BY_REGEX[kind]
        return f"{head}:name~^{_escape(name)}$"
    module, colon, rest = name.partition(":")
    if kind == "python" and colon:
        return f"python:{quote(module)}:{quote(rest)}"
    text = _WHOLE_KIND.get(kind) or f"{_BY_NAME.get(kind, kind)}:{quote(name)}"
    try:
        return text if parse_selector(text).kind == kind else None
    except XprobeError:
        return None


def selector_of_row(kind: str, row_name: str, name: str, is_instant: bool = False) -> str | None:
    """Returns a selector for a whole row, given one of the names in it.

    A `*` that `row_name` has and `name` lacks stands for a number.
    """
    selector = selector_for(kind, row_name, is_instant)
    if "*" in name or "*" not in row_name or not selector:
        return selector
    if kind in _BY_REGEX:
        return selector.replace("\\*", "\\d+")
    with suppress(XprobeError):
        if parse_selector(glob := f"{kind}:{row_name}").matches_name(name):
            return glob
    return None


def short_selector(selector: str, kind: str, name: str, others: Collection[str]) -> str:
    """Shortens the regular expression for a long name to a few words that no other name has."""
    if kind not in _BY_REGEX or len(name) <= _SHORT_ENOUGH or "\\d+" in selector:
        return selector
    # Both `words` and `chosen` map a word to where it first is in the name.
    words = {found[0]: found.start() for found in reversed(list(re.finditer(r"\w+", name)))}
    # The function's own name in a C++ signature says most to a reader, so it is chosen first.
    function = re.search(r"(\w+)[<(]", name.replace(_ANONYMOUS, " " * len(_ANONYMOUS)))
    chosen = {function[1]: function.start()} if function else {}

    def pattern(pieces: dict[str, int]) -> str:
        return ".*".join(sorted(pieces, key=pieces.__getitem__))

    def rivals(pieces: dict[str, int], among: Collection[str]) -> list[str]:
        """Lists the other names that these words would select too."""
        text = pattern(pieces)
        return [other for other in among if other != name and _holds_in_order(other, text)]

    left = rivals(chosen, others)
    while left and len(chosen) < _MOST_WORDS:
        options = [chosen | {word: place} for word, place in words.items() if word not in chosen]
        best = min(
            options,
            key=lambda option: (len(rivals(option, left)), len(pattern(option))),
            default=chosen,
        )
        if len(rivals(best, left)) == len(left):
            break
        chosen, left = best, rivals(best, left)
    if not chosen or not name.isprintable() or not _holds_in_order(name, pattern(chosen)):
        return selector
    return f"{selector.partition(':name~')[0]}:name~{_ruling_out(name, left)}{pattern(chosen)}"


def _ruling_out(name: str, rivals: list[str]) -> str:
    """Returns a regex prefix that rules out rivals by their length, or by single characters."""
    if not rivals:
        return ""
    places = set()
    for rival in rivals:
        if len(rival) == len(name):
            places.add(next(place for place in range(len(name)) if rival[place] != name[place]))
    characters = "".join(f"(?=.{{{place}}}{_escape(name[place])})" for place in sorted(places))
    return f"^(?=.{{{len(name)}}}$){characters}.*"


def _holds_in_order(name: str, pattern: str) -> bool:
    """Says whether a name holds the words of a pattern such as `a.*b`, without backtracking."""
    place = 0
    for word in pattern.split(".*"):
        if (place := name.find(word, place)) < 0:
            return False
        place += len(word)
    return True


def _escape(text: str) -> str:
    """Escapes text for a regex. Unlike `re.escape`, it leaves spaces and stays printable."""
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
    return "".join(
        letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in escaped
    )
