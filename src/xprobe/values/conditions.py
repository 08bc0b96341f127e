"""Parses `--where`, and defines when a condition holds. Every filter must agree with `holds`."""

import json
import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xprobe.errors import usage_error
from xprobe.regexes import compile_regex, is_found
from xprobe.text import shorten, valid_unicode

# The name may be an expression such as attrs["a<b"] or job->id, whose signs are no operators.
_CONDITION = re.compile(
    r"""((?:"[^"]*"|'[^']*'|->|[^=!<>~"'])++)(==|!=|<=|>=|<|>|~)(.+)""", re.DOTALL
)
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_KEYWORDS = {"null": None, "true": True, "false": False}


@dataclass(frozen=True)
class Condition:
    """Compares the value `name` with a literal."""

    text: str
    name: str
    operator: str
    # The literal is a number, a string, a boolean, a list or None.
    literal: Any = field(hash=False)
    # This is the literal as it was written, without quotes. A string value is compared with it.
    literal_text: str
    regex: re.Pattern[str] | None = None

    def holds(self, value: Any) -> bool:
        """Tests a JSON value. One that is missing or null passes only `== null`."""
        if self.regex:
            return value is not None and is_found(self.regex, text_of(value))
        if value is None or self.literal is None:
            return self.literal is None and (value is None) == (self.operator == "==")
        if self.operator in ("==", "!="):
            return self._equals(value) == (self.operator == "==")
        is_text = isinstance(value, str) and isinstance(self.literal, str)
        if is_text or (_is_number(value) and _is_number(self.literal)):
            return _ORDERINGS[self.operator](value, self.literal)
        return False

    def _equals(self, value: Any) -> bool:
        if isinstance(value, str):
            return value == self.literal_text
        return bool(value == self.literal)


def text_of(value: Any) -> str:
    """Returns a value as tables show it and as `~` searches it: a string itself, or else JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parse_condition(text: str) -> Condition:
    """Parses `NAME OP LITERAL`. A string needs quotes only where it looks like something else."""
    text = valid_unicode(text).strip()
    if not (found := _CONDITION.fullmatch(text)) or found[3].startswith(("=", "<", ">")):
        raise usage_error(
            f"{shorten(text)!r} is not NAME OP LITERAL.",
            "OP is ==, !=, <, <=, >, >= or ~. Quote the whole, as in --where 'size > 100'.",
        )
    name, sign, written = (part.strip() for part in found.groups())
    is_quoted = len(written) >= 2 and written[0] == written[-1] and written[0] in "\"'"
    if is_quoted:
        written = written[1:-1]
    if sign == "~":
        try:
            return Condition(text, name, sign, written, written, compile_regex(written))
        except ValueError as error:
            raise usage_error(
                f"{shorten(written)!r} is not a regular expression: {error}.",
                "To compare with the text as it stands, use ==.",
            ) from None
    literal = written if is_quoted else _unquoted_literal(written)
    if sign in _ORDERINGS and not (isinstance(literal, str) or _is_number(literal)):
        raise usage_error(f"{sign} compares numbers or strings, not {written}.", "Use == or !=.")
    return Condition(text, name, sign, literal, written)


def _unquoted_literal(written: str) -> Any:
    if written in _KEYWORDS:
        return _KEYWORDS[written]
    with suppress(ValueError):
        return int(written, 0)
    with suppress(ValueError):
        if math.isfinite(number := float(written)):
            return number
    if written.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(written)
    return written


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
