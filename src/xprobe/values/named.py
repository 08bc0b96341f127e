"""Gives an expression a name, and says which kinds of event it could have a meaning for."""

from dataclasses import dataclass
from typing import Self

from xprobe.errors import usage_error
from xprobe.kinds import kind_named
from xprobe.text import shorten
from xprobe.values.expressions import (
    Expression,
    Item,
    Length,
    Member,
    Name,
    nodes,
    parse_expression,
)


@dataclass(frozen=True)
class Value:
    """Describes something to read from events, which is kept in `attrs.values` under `name`."""

    name: str
    # This is the expression as the user wrote it.
    text: str
    expression: Expression

    @classmethod
    def unnamed(cls, text: str) -> Self:
        """Parses an expression that has no name, as that of `--key`. It goes by its own text."""
        return cls(text.strip(), text.strip(), parse_expression(text))

    @property
    def needs_return(self) -> bool:
        """Says whether it is read when a span ends. Any other value is read when it begins."""
        return Name("ret") in nodes(self.expression)

    @property
    def attrs_path(self) -> tuple[int | str, ...] | None:
        """Returns the keys and indexes that lead to it in an event's `attrs`, if it is there.

        No collector reads such a value. The analysis does, so it works in any file.
        """
        path: list[int | str] = []
        expression = self.expression
        while isinstance(expression, Member | Item):
            path.append(expression.name if isinstance(expression, Member) else expression.index)
            expression = expression.base
        return tuple(reversed(path)) if path and expression == Name("attrs") else None

    def suits(self, kind: str) -> bool:
        """Says whether the collector of a kind of event could read it, going by its form alone."""
        if self.attrs_path:
            return False
        language = kind_named(kind).value_language
        if language == "python":
            return all(map(_is_python, nodes(self.expression)))
        return language == "native" and all(map(_is_native, nodes(self.expression)))


def parse_value(text: str) -> Value:
    """Parses the `NAME=EXPR` of `--value`."""
    name, equals, expression = (part.strip() for part in text.partition("="))
    if not equals or not name.isidentifier():
        raise usage_error(
            f"{shorten(text)!r} is not NAME=EXPR.",
            "Give it a name of letters, digits and underscores, as in --value size=arg2.",
        )
    return Value(name, expression, parse_expression(expression))


def _is_python(node: Expression) -> bool:
    if isinstance(node, Member):
        return not node.has_arrow
    return isinstance(node, Name | Item | Length)


def _is_native(node: Expression) -> bool:
    if isinstance(node, Item):
        return isinstance(node.index, int)
    return not isinstance(node, Length)
