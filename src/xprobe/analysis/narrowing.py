"""Builds the selector that picks one row of a result out of its capture."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from xprobe.analysis.short_names import kernel_words
from xprobe.errors import XprobeError
from xprobe.kinds import DEVICE_KINDS, REQUEST_KINDS
from xprobe.selectors import parse_selector, quote
from xprobe.selectors.torch_roles import Role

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
_BY_ROLE: dict[Role | None, str] = {
    "step": "torch:step",
    "module": "torch:module",
    "op": "torch:op",
    "range": "torch:op",
}
_WHOLE_KIND = {"gc": "python:gc", "gil": "python:gil"}
_SHORT_ENOUGH = 64
_ROOM_FOR_ESCAPES = 4
_WORD = re.compile(r"[A-Za-z0-9]+")
# These start the selectors of names that a program makes up, which have no other fields.
_HEAD = re.compile(r"(nvtx|cuda):\w+:name~|(span|mark|torch:\w+|[\w-]+(\.[\w-]+)+):")
_MOST_TELLING_WORDS = 12
_MOST_WORDS_TRIED = 200
_MOST_WORDS_ADDED = 3

# This is where a word starts and ends in a name.
_Span = tuple[int, int]


def selector_for(
    kind: str, name: str, is_instant: bool = False, role: Role | None = None
) -> str | None:
    """Returns a selector for one name, or None for a kind that the grammar cannot name.

    A span of the kind `torch` is selected by its `role`, and has no selector without one.
    """
    if (kind, role) == ("torch", "step"):
        return _BY_ROLE["step"]
    if kind == "torch":
        return f"{_BY_ROLE[role]}:{_torch_field(name)}" if role in _BY_ROLE else None
    if kind in REQUEST_KINDS:
        return f"{kind}:request"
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


def selector_of_row(
    kind: str, row_name: str, name: str, is_instant: bool = False, role: Role | None = None
) -> str | None:
    """Returns a selector for a whole row, given one of the names in it.

    A `*` that `row_name` has and `name` lacks stands for a number.
    """
    # A program's own range called "step" has a row of another name, which no event has.
    is_renamed = (kind, role, name) == ("torch", "range", "step")
    selector = selector_for(kind, name if is_renamed else row_name, is_instant, role)
    if "*" in name or "*" not in row_name or not selector:
        return selector
    if kind in _BY_REGEX:
        return selector.replace("\\*", "\\d+")
    head = _BY_ROLE[role] if kind == "torch" else kind
    with suppress(XprobeError):
        if parse_selector(glob := f"{head}:{row_name}").matches_name(name):
            return glob
    return None


def _torch_field(name: str) -> str:
    """Quotes a name, also if it is a word that selects one end of a span."""
    return f'"{name}"' if name in ("entry", "exit", "return") else quote(name)


def short_selector(
    selector: str, kind: str, name: str, others: Collection[str], width: int = _SHORT_ENOUGH
) -> str:
    """Shortens the selector for a long name to one that fits a table, and takes no other name.

    `others` are all the names of that kind. A selector that cannot be shortened stays as it is.
    That of a kernel aims at `width`, if that is less than usual.
    """
    width = min(width, _SHORT_ENOUGH) if kind == "kernel" else _SHORT_ENOUGH
    head = _HEAD.match(selector)
    # In the selector of a row of numbered names, a pattern already stands for the number.
    is_numbered = "\\d+" in selector or ("*" in name and selector == f"{kind}:{name}")
    if len(selector) <= width or not head or is_numbered or not name.isprintable():
        return selector
    rivals = [other for other in others if other != name]
    # Other tools' spans may have the names of kernels too.
    is_of_kernel = kind == "kernel" or kernel_words(name)
    ways = (_by_words, _by_ends) if is_of_kernel else (_by_ends, _by_words)
    for way in ways:
        short = way(head[0], name, rivals, width)
        if short and len(short) < len(selector):
            return short
    return selector


def _by_words(head: str, name: str, others: list[str], width: int) -> str | None:
    """Selects a name by the words that say most, and any that tell it from the others.

    `head` is the start of the selector, which ends in `name~` if a regular expression follows.
    """
    # The name of an NVTX range may hold numbers that its row's lacks, which a word could match.
    if head.startswith("nvtx") and not kernel_words(name):
        return None
    is_regex = head.endswith("~")
    words = [word.span() for word in islice(_WORD.finditer(name), _MOST_WORDS_TRIED)]
    chosen = _telling_words(name, words)
    if not chosen:
        return None

    def pieces(spans: list[_Span]) -> list[str]:
        """Returns the words as text. Those with only an underscore between them are one piece."""
        joined: list[_Span] = []
        for start, end in sorted(spans):
            is_joined = joined and name[joined[-1][1] : start] == "_"
            joined.append((joined.pop()[0] if is_joined else start, end))
        return [name[start:end] for start, end in joined]

    def rivals(spans: list[_Span], among: list[str]) -> list[str]:
        """Lists the other names that these words would select too."""
        texts = pieces(spans)
        return [other for other in among if _holds_in_order(other, texts)]

    def selector(spans: list[_Span]) -> str:
        if not is_regex:
            return f"{head}*{'*'.join(pieces(spans))}*"
        return head + _ruling_out(name, rivals(spans, others)) + ".*".join(pieces(spans))

    more, left = chosen, rivals(chosen, others)
    for _ in range(_MOST_WORDS_ADDED):
        options = [[word, *more] for word in words if word not in more] if left else []
        more = min(options, key=lambda option: len(rivals(option, left)), default=more)
        left = rivals(more, left)
    if not left:
        chosen = more
    elif not is_regex:
        return None
    # The least telling words are last, and go first. None goes that keeps a rival out.
    rival_count = len(rivals(chosen, others))
    for word in reversed(chosen):
        fewer = [other for other in chosen if other != word]
        is_long = len(selector(chosen)) > width
        if is_long and fewer and len(rivals(fewer, others)) == rival_count:
            chosen = fewer
    return selector(chosen)


def _telling_words(name: str, words: list[_Span]) -> list[_Span]:
    """Returns the words that say what a kernel does, best first; or else a name's first words."""
    parts = [(0, len(name))]
    if signature := kernel_words(name):
        parts = [part.span(1) for part in (signature.purpose, signature.function) if part]
    telling = [word for start, end in parts for word in words if start <= word[0] < end]
    return telling[:_MOST_TELLING_WORDS]


def _by_ends(head: str, name: str, others: list[str], width: int) -> str | None:
    """Selects a name by its start and its end, if no other has both."""
    least = width - len(_between(head, "", "")) - _ROOM_FOR_ESCAPES
    for kept in range(max(least, 1), min(len(name), _SHORT_ENOUGH), 4):
        for of_start in sorted(range(kept + 1), key=lambda length: abs(length - kept // 3)):
            start, end = name[:of_start], name[len(name) - kept + of_start :]
            is_shared = any(other.startswith(start) and other.endswith(end) for other in others)
            if not is_shared and _takes_only(text := _between(head, start, end), name, others):
                return text
    return None


def _between(head: str, start: str, end: str) -> str:
    """Returns a selector for the names with this start and this end."""
    if head.endswith("~"):
        return f"{head}^{_escape(start)}.*{_escape(end)}$"
    # A field in quotes has no globs, so `?` stands for each character that would need them.
    return head + re.sub(r"""(?<!:):(?!:)|["']|^:|:$|^\s|\s$""", "?", f"{start}*{end}")


def _takes_only(text: str, name: str, others: list[str]) -> bool:
    try:
        selector = parse_selector(text)
    except XprobeError:
        return False
    return selector.matches_name(name) and not any(map(selector.matches_name, others))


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


def _holds_in_order(name: str, words: list[str]) -> bool:
    """Says whether a name would match the words with `.*` between them, without backtracking."""
    place = 0
    for word in words:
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
