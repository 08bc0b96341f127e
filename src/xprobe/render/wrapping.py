"""Finds where to break a line, so that nothing that a reader would paste or count is split.

It uses only the standard library, as errors must be printed even if no other can be loaded.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

Span = tuple[int, int]

_IN_QUOTES = r'"(?:[^"\\]|\\.)*"'
_BRACKETS = r"\((?:[^()]|\([^()]*\))*\)"
_XPROBE = r"\bxprobe (?:doctor|discover|list|validate|trace|measure|explain|top|dump|diff|export) "
_OTHER_PROGRAM = r"(?<=: )(?:sudo|kill|pip|apt|apt-get|dnf|sysctl|mount|setcap|ulimit|nsys) "
_WHOLE = re.compile(
    "|".join(
        [
            r"`[^`]+`",
            # A command with no backquotes runs to the end of its sentence.
            rf"(?:{_XPROBE}|{_OTHER_PROGRAM})(?:'[^']*'|{_IN_QUOTES}|(?![.;,] [A-Za-z]).)*",
            # These are a word in a shell's quotes, a field in a selector's, and a C++ signature.
            r"(?<![^\s(])(?:'[^']*'|\"'\")+(?!\w)",
            rf"(?<=:){_IN_QUOTES}",
            rf"(?<=:symbol=)(?:[^()]*{_BRACKETS}(?=::))*[^()]*{_BRACKETS}(?: const)?",
            # These are an option with its value, a shape, and a number with its unit or its noun.
            r"(?<!\S)(?:-[eo]|--(?:from|to|pid|by|match|key|format|duration)) (?=\S)",
            r"\[[\d, ]{1,30}\]",
            r"(?<=\d) (?=(?:[nµm]?s|[kMGT]i?B|B|Hz)\b)",
            r"\b(?:[Pp]rocess|[Rr]ank|[Tt]hread|pid|tid)(?:e?s)? (?=\d)",
        ]
    )
)
_SPACES = re.compile(" +")
# A label as short as "next: " is not left on a line by itself.
_LONGEST_LABEL = 10


class Line(NamedTuple):
    """Holds a slice of a text, and the spaces to put before it."""

    indent: int
    start: int
    end: int


def break_lines(
    text: str,
    width: int,
    hanging: int,
    whole: Iterable[Span] = (),
    measure: Callable[[str], int] = len,
) -> list[Line]:
    """Breaks a text at spaces into lines of `width`, with all but the first indented by `hanging`.

    It keeps the spans in `whole` on one line, as it does commands, selectors and amounts. One that
    is too long for any line is left for the terminal to wrap, and can thus still be copied.
    """
    if measure(text) <= width:
        return [Line(0, 0, len(text))]
    hanging = min(hanging, width // 2)
    first, *rest = _words(text, whole)
    lines = [Line(0, 0, first[1])]
    for start, end in rest:
        last, size = lines[-1], measure(text[start:end])
        is_label = len(lines) == 1 and last.end <= _LONGEST_LABEL and size > width
        if is_label or last.indent + measure(text[last.start : end]) <= width:
            lines[-1] = last._replace(end=end)
        else:
            # A word that only just fits gives up its indent.
            lines.append(Line(min(hanging, width - size) if size <= width else hanging, start, end))
    return lines


def wrapped(text: str, width: int, hanging: int) -> list[str]:
    """Returns the lines of `break_lines` as text."""
    lines = break_lines(text, width, hanging)
    return [" " * line.indent + text[line.start : line.end] for line in lines]


def _words(text: str, whole: Iterable[Span]) -> Iterator[Span]:
    """Yields the spans between the spaces at which a line may break. There is at least one."""
    # What must stay whole is blotted out, so that neither a space nor a command is found in it.
    for start, end in whole:
        text = text[:start] + "_" * (end - start) + text[end:]
    text = _WHOLE.sub(lambda found: "_" * len(found[0]), text)
    start = 0
    for gap in _SPACES.finditer(text):
        if gap.start() and gap.end() < len(text):
            yield start, gap.start()
            start = gap.end()
    yield start, max(len(text.rstrip(" ")), start)
