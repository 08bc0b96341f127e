"""Parses the expression of a value into a tree. One grammar serves every kind of event.

    sum      = unary {("+" | "-") NUMBER}
    unary    = "*" unary | primary {"." NAME | "->" NAME | "[" (NUMBER | STRING) "]"}
    primary  = NAME | NUMBER | FUNCTION "(" sum ["," sum] ")" | "(" sum ")"

The tree says nothing of types. Whoever reads the value gives each node its meaning.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from xprobe.errors import XprobeError, usage_error
from xprobe.text import close_names, did_you_mean, shorten

CASTS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
_FUNCTIONS = ("str", "len", *CASTS)
_MOST_TOKENS = 100
_TOKEN = re.compile(r"""\w+|->|"[^"]*"|'[^']*'|\S""")
_EXAMPLES = "Write it as in arg0, str(arg1), *(arg0 + 8), job->id, x.shape or attrs.NAME."


@dataclass(frozen=True)
class Name:
    """Stands for `argN`, `ret`, `attrs` or a parameter."""

    name: str


@dataclass(frozen=True)
class Number:
    number: int


@dataclass(frozen=True)
class Member:
    """Stands for `base.name` or `base->name`."""

    base: "Expression"
    name: str
    has_arrow: bool = False


@dataclass(frozen=True)
class Item:
    """Stands for `base[0]` or `base["key"]`."""

    base: "Expression"
    index: int | str


@dataclass(frozen=True)
class Offset:
    """Stands for `base + bytes`. It counts in bytes, whatever `base` points to."""

    base: "Expression"
    bytes: int


@dataclass(frozen=True)
class Dereference:
    base: "Expression"


@dataclass(frozen=True)
class Cast:
    base: "Expression"
    bytes: int
    is_signed: bool


@dataclass(frozen=True)
class String:
    """Stands for `str(base)` or `str(base, length)`."""

    base: "Expression"
    length: "Expression | None" = None


@dataclass(frozen=True)
class Length:
    base: "Expression"


Expression = Name | Number | Member | Item | Offset | Dereference | Cast | String | Length


def parse_expression(text: str) -> Expression:
    """Returns the tree of an expression, or raises a usage error that says what is wrong."""
    return _Parser(text).whole()


def nodes(expression: Expression) -> Iterator[Expression]:
    """Yields every node of a tree, the outermost first."""
    yield expression
    if not isinstance(expression, Name | Number):
        yield from nodes(expression.base)
    if isinstance(expression, String) and expression.length:
        yield from nodes(expression.length)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        # The next token is the last in the list.
        self._tokens: list[str] = _TOKEN.findall(text)[::-1]

    def whole(self) -> Expression:
        if len(self._tokens) > _MOST_TOKENS:
            raise self._malformed(f"it has more than {_MOST_TOKENS} words and signs")
        expression = self._sum()
        if self._tokens:
            raise self._expected("its end")
        return expression

    def _sum(self) -> Expression:
        expression = self._unary()
        while self._next() in ("+", "-"):
            self._accept("+")
            expression = Offset(expression, self._number())
        return expression

    def _unary(self) -> Expression:
        if self._accept("*"):
            return Dereference(self._unary())
        expression = self._primary()
        while True:
            if self._accept("."):
                expression = Member(expression, self._name())
            elif self._accept("->"):
                expression = Member(expression, self._name(), has_arrow=True)
            elif self._accept("["):
                expression = Item(expression, self._index())
                self._require("]")
            else:
                return expression

    def _primary(self) -> Expression:
        if self._accept("("):
            expression = self._sum()
            self._require(")")
            return expression
        if self._next()[:1].isdigit():
            return Number(self._number())
        name = self._name()
        return self._call(name) if self._accept("(") else Name(name)

    def _call(self, function: str) -> Expression:
        if function not in _FUNCTIONS:
            raise self._malformed(
                f"there is no function {function}",
                *did_you_mean(close_names(function, _FUNCTIONS)),
                f"The functions are {', '.join(_FUNCTIONS)}.",
            )
        base = self._sum()
        length = self._sum() if function == "str" and self._accept(",") else None
        self._require(")")
        if function == "str":
            return String(base, length)
        if function == "len":
            return Length(base)
        return Cast(base, int(function[1:]) // 8, is_signed=function[0] == "i")

    def _index(self) -> int | str:
        token = self._next()
        if len(token) >= 2 and token[0] in "\"'":
            return self._tokens.pop()[1:-1]
        return self._number("a number or a quoted key")

    def _number(self, what: str = "a number") -> int:
        sign = -1 if self._accept("-") else 1
        try:
            number = sign * int(self._next(), 0)
        except ValueError:
            raise self._expected(what) from None
        if not -(2**63) <= number < 2**64:
            raise self._malformed(f"{shorten(self._next(), 30)} does not fit in 64 bits")
        self._tokens.pop()
        return number

    def _name(self) -> str:
        if not self._next().isidentifier():
            raise self._expected("a name")
        return self._tokens.pop()

    def _next(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _accept(self, token: str) -> bool:
        if self._next() != token:
            return False
        self._tokens.pop()
        return True

    def _require(self, token: str) -> None:
        if not self._accept(token):
            raise self._expected(repr(token))

    def _expected(self, what: str) -> XprobeError:
        if self._tokens:
            return self._malformed(f"{what} was expected, not {shorten(self._next(), 30)!r}")
        # An unquoted `job->id` reaches xprobe as `job-`, because the shell takes `>id` for itself.
        hints = ["Quote it, or the shell takes > for itself."] if self._text.endswith("-") else []
        return self._malformed(f"it ends where {what} was expected", *hints)

    def _malformed(self, reason: str, *hints: str) -> XprobeError:
        message = f"{shorten(self._text)!r} is not an expression: {reason}."
        return usage_error(message, *(hints or [_EXAMPLES]))
