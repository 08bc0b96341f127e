"""Compiles regular expressions for a matcher that takes linear time, and so may run in a target.

native/cupti_agent/python/regex.h describes the programs. Python's own parser reads each pattern,
and `re` says which characters a class has, so a pattern means what it does to `re.search`.
"""

import ctypes
import re
import sys
import warnings
from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from xprobe.native import load_drain, read_layout

XP, xp = read_layout("regex")
# Each character class takes some milliseconds to work out, and up to 6 KB of the program.
_MOST_CLASSES = 256
_ENCODINGS = re.ASCII | re.UNICODE
_SHORTEN = "Use shorter patterns and smaller counts, or select with globs: -e 'python:MODULE:NAME'."
_UNSUPPORTED = {
    "GROUPREF": ("a back-reference", "Write out what it stands for."),
    "GROUPREF_EXISTS": ("a conditional", "Write its two cases as alternatives, with |."),
    "ATOMIC_GROUP": ("an atomic group", "Use a plain group, (?:...). Nothing backtracks here."),
    "POSSESSIVE_REPEAT": ("a possessive repeat", "Leave out its +. Nothing backtracks here."),
}
# Each anchor and word boundary is rewritten as look-arounds, which are all that the matcher knows.
_ANCHORS = {
    "AT_BEGINNING": r"(?<!(?s:.))",
    "AT_BEGINNING_LINE": r"(?<![^\n])",
    "AT_BEGINNING_STRING": r"(?<!(?s:.))",
    "AT_END": r"(?![^\n]|\n(?s:.))",
    "AT_END_LINE": r"(?![^\n])",
    "AT_END_STRING": r"(?!(?s:.))",
    "AT_BOUNDARY": r"(?<=\w)(?!\w)|(?<!\w)(?=\w)",
    "AT_NON_BOUNDARY": r"(?<=\w)(?=\w)|(?<!\w)(?!\w)",
}
_bounds_by_class: dict[tuple[str, int], tuple[int, ...]] = {}
_library = cache(load_drain)


class Unsupported(ValueError):
    """Says that a pattern is valid, but that the matcher cannot run it."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


class LinearRegex:
    """Searches a name for any of some valid patterns. The constructor may raise `Unsupported`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        try:
            self.program = _Compiler().compile(patterns)
        except RecursionError:
            raise Unsupported("it is nested too deeply", "Use fewer groups.") from None

    def is_found(self, name: str) -> bool:
        text = name.encode("utf-8", "backslashreplace")
        return bool(_library().xp_regex_search(self.program, text, ctypes.byref(xp.regex_memory())))


class _Step(NamedTuple):
    """Holds one instruction of a program, as `struct xp_regex_step` does."""

    operation: int
    operand: int = 0
    # This is the struct's `count`, a name that a tuple already has.
    size: int = 0


class _Compiler:
    """Turns parsed patterns into a program: one pass for each look-around, and then the main one.

    A set of characters is kept as its bounds: the code points at which it alternately starts and
    stops. Jumps are relative, so a list of steps can be repeated and joined as it is.
    """

    def __init__(self) -> None:
        # These give the number of each pass, and the index of each set's first bound.
        self._passes: dict[tuple[_Step, ...], int] = {}
        self._sets: dict[tuple[int, ...], int] = {}
        self._classes: set[tuple[str, int]] = set()
        self._bounds = array("I")

    def compile(self, patterns: Sequence[str]) -> bytes:
        trees = map(_parse, patterns)
        whole = _either(self._sequence(tree, tree.state.flags, False) for tree in trees)
        steps = [step for look in self._passes for step in look] + _as_pass(whole, False)
        _check_size(len(steps))
        parts = [xp.regex(len(steps)), *(xp.regex_step(*step) for step in steps), self._bounds]
        return b"".join(map(bytes, parts))

    def _sequence(self, nodes: Iterable[Any], flags: int, is_backward: bool) -> list[_Step]:
        steps: list[_Step] = []
        for node in reversed(list(nodes)) if is_backward else nodes:
            steps += self._node(node, flags, is_backward)
            _check_size(len(steps))
        return steps

    def _node(self, node: Any, flags: int, is_backward: bool) -> list[_Step]:
        """Compiles one node of the tree that Python's parser made."""
        match node[0].name, node[1]:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN" | "CATEGORY", _:
                return [self._character(self._bounds_of(node, flags))]
            case "FAILURE", _:
                return [self._character(())]
            case "SUBPATTERN", (_, added, removed, body):
                kept = flags & ~_ENCODINGS if added & _ENCODINGS else flags
                return self._sequence(body, (kept | added) & ~removed, is_backward)
            case "BRANCH", (_, branches):
                return _either(self._sequence(body, flags, is_backward) for body in branches)
            # Being lazy changes which match is found, but not whether there is one.
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, body):
                limit = None if most == _parser.MAXREPEAT else most
                return _repeat(self._sequence(body, flags, is_backward), least, limit)
            case "ASSERT", (direction, body):
                return [_Step(XP.REGEX_IF_MATCHED, self._look(body, flags, direction > 0))]
            case "ASSERT_NOT", (direction, body):
                return [_Step(XP.REGEX_UNLESS_MATCHED, self._look(body, flags, direction > 0))]
            case "AT", anchor if anchor.name in _ANCHORS:
                name = anchor.name
                if flags & re.MULTILINE and name in ("AT_BEGINNING", "AT_END"):
                    name += "_LINE"
                return self._sequence(_parse(_ANCHORS[name]), flags & _ENCODINGS, is_backward)
        what, remedy = _UNSUPPORTED.get(node[0].name, (node[0].name, "Write it in another way."))
        raise Unsupported(f"it has {what}", remedy)

    def _look(self, body: Any, flags: int, is_ahead: bool) -> int:
        """Adds the pass of a look-around, and returns its number."""
        steps = _as_pass(self._sequence(body, flags, is_ahead), is_ahead)
        number = self._passes.setdefault(tuple(steps), len(self._passes))
        # One more pass is the pattern itself.
        if len(self._passes) >= XP.REGEX_MOST_PASSES:
            most = XP.REGEX_MOST_PASSES - 1
            raise Unsupported(f"it has over {most} different look-arounds and anchors", _SHORTEN)
        return number

    def _character(self, bounds: tuple[int, ...]) -> _Step:
        if bounds not in self._sets:
            self._sets[bounds] = len(self._bounds)
            self._bounds.extend(bounds)
        return _Step(XP.REGEX_CHARACTER, self._sets[bounds], len(bounds))

    def _bounds_of(self, node: Any, flags: int) -> tuple[int, ...]:
        """Returns the bounds of the characters that a node matches."""
        if node[0].name == "LITERAL" and not flags & re.IGNORECASE:
            return node[1], node[1] + 1
        key = repr(node), flags & (_ENCODINGS | re.IGNORECASE | re.DOTALL)
        self._classes.add(key)
        if len(self._classes) > _MOST_CLASSES:
            raise Unsupported(f"it has over {_MOST_CLASSES} different character classes", _SHORTEN)
        if key not in _bounds_by_class:
            _bounds_by_class[key] = _class_bounds(node, key[1])
        return _bounds_by_class[key]


def _parse(pattern: str) -> Any:
    # Python warns of what a later release may read otherwise, such as `[[`.
    with warnings.catch_warnings(action="ignore"):
        return _parser.parse(pattern)


def _class_bounds(node: Any, flags: int) -> tuple[int, ...]:
    """Returns a class's bounds, by having `re` search a text of every code point in order."""
    state = _parser.State()
    state.flags = flags
    repeated = _parser.MAX_REPEAT, (1, _parser.MAXREPEAT, _parser.SubPattern(state, [node]))
    regex = _compiler.compile(_parser.SubPattern(state, [repeated]))
    return tuple(bound for run in regex.finditer(_every_character()) for bound in run.span())


@cache
def _every_character() -> str:
    return array("I", range(sys.maxunicode + 1)).tobytes().decode("utf-32", "surrogatepass")


def _check_size(steps: int) -> None:
    if steps > XP.REGEX_MOST_STEPS:
        reason = f"it comes to over {XP.REGEX_MOST_STEPS:,} steps once its repeats are written out"
        raise Unsupported(reason, _SHORTEN)


def _as_pass(steps: list[_Step], is_backward: bool) -> list[_Step]:
    """Puts a pass's heading before some steps, and its match after them."""
    direction = XP.REGEX_BACKWARD if is_backward else XP.REGEX_FORWARD
    return [_Step(direction, size=len(steps) + 1), *steps, _Step(XP.REGEX_MATCH)]


def _either(branches: Iterable[list[_Step]]) -> list[_Step]:
    """Returns steps that match any one of the branches."""
    steps, *others = branches
    for other in others:
        to_other = _Step(XP.REGEX_SPLIT, len(steps) + 2)
        steps = [to_other, *steps, _Step(XP.REGEX_JUMP, len(other) + 1), *other]
        _check_size(len(steps))
    return steps


def _repeat(body: list[_Step], least: int, most: int | None) -> list[_Step]:
    """Returns steps that match `body` from `least` to `most` times. None means no limit."""
    if not body:
        return []
    _check_size(least * len(body))
    if most is None and least:
        return [*body * least, _Step(XP.REGEX_SPLIT, -len(body))]
    if most is None:
        return [_Step(XP.REGEX_SPLIT, len(body) + 2), *body, _Step(XP.REGEX_SPLIT, -len(body))]
    _check_size(most * len(body))
    return body * least + [_Step(XP.REGEX_SPLIT, len(body) + 1), *body] * (most - least)
