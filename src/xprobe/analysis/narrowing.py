"""The selector that picks one row of a result out of its capture."""

import re
from collections.abc import Collection
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.kinds import DEVICE_KINDS
from xprobe.selectors import parse_selector, quote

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


def selector_for(kind: str, name: str, is_instant: bool = False) -> str | None:
    """None for a kind that the grammar cannot name."""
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
    """For a row, given one of its names. A `*` that only `row_name` has stands for a number."""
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
    """For a long name that is matched by a regex: a few pieces that no other name has."""
    if kind not in _BY_REGEX or len(name) <= _SHORT_ENOUGH or "\\d+" in selector:
        return selector
    words = {found[0]: found.start() for found in reversed(list(re.finditer(r"\w+", name)))}
    # Its function's own name, as a C++ signature has it, says most to a reader.
    function = re.search(r"(\w+)[<(]", name.replace("(anonymous namespace)", " " * 21))
    chosen = {function[1]: function.start()} if function else {}

    def pattern(pieces: dict[str, int]) -> str:
        return ".*".join(sorted(pieces, key=pieces.__getitem__))

    def rivals(pieces: dict[str, int], among: Collection[str]) -> list[str]:
        return [each for each in among if each != name and _holds_in_order(each, pattern(pieces))]

    left = rivals(chosen, others)
    while left and len(chosen) < 3:
        options = [chosen | {word: at} for word, at in words.items() if word not in chosen]
        best = min(
            options, key=lambda each: (len(rivals(each, left)), len(pattern(each))), default=chosen
        )
        if len(rivals(best, left)) == len(left):
            break
        chosen, left = best, rivals(best, left)
    if not chosen or not name.isprintable() or not _holds_in_order(name, pattern(chosen)):
        return selector
    return f"{selector.partition(':name~')[0]}:name~{_ruling_out(name, left)}{pattern(chosen)}"


def _ruling_out(name: str, rivals: list[str]) -> str:
    """What words cannot tell apart, the length or single characters can."""
    twins = [each for each in rivals if len(each) == len(name)]
    places = {next(at for at, own in enumerate(name) if each[at] != own) for each in twins}
    characters = "".join(f"(?=.{{{at}}}{_escape(name[at])})" for at in sorted(places))
    return f"^(?=.{{{len(name)}}}$){characters}.*" if rivals else ""


def _holds_in_order(name: str, pattern: str) -> bool:
    at = 0
    for word in pattern.split(".*"):
        if (at := name.find(word, at)) < 0:
            return False
        at += len(word)
    return True


def _escape(text: str) -> str:
    """Unlike `re.escape`, it leaves spaces alone and keeps the result printable."""
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)
