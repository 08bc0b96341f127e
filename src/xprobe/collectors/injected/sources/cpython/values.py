"""Turns values and their conditions into the steps that the agent takes. See protocol.h."""

import math
from typing import Any, NamedTuple

from xprobe.agent.layout import XP
from xprobe.selectors import Query, Selector
from xprobe.text import valid_unicode
from xprobe.values import Condition, Value
from xprobe.values.expressions import Item, Length, Member, Name, nodes

_ORDERINGS = {
    "==": XP.IS_EQUAL,
    "!=": XP.IS_LESS | XP.IS_GREATER,
    "<": XP.IS_LESS,
    "<=": XP.IS_LESS | XP.IS_EQUAL,
    ">": XP.IS_GREATER,
    ">=": XP.IS_GREATER | XP.IS_EQUAL,
}
# A float holds every integer up to this one exactly.
_LARGEST_EXACT = 2**53


class Step(NamedTuple):
    """Leads from one object to the next. `type` is an `xp_step`."""

    type: int
    operand: int | str | None = None

    def after(self, text: str) -> str:
        """Returns the expression that takes this step from the expression `text`."""
        if self.type == XP.STEP_LENGTH:
            return f"len({text})"
        if self.type == XP.STEP_ATTRIBUTE:
            return f"{text}.{self.operand}"
        quote = "" if isinstance(self.operand, int) else "'" if '"' in str(self.operand) else '"'
        return f"{text}[{quote}{self.operand}{quote}]"


def python_values(query: Query) -> list[Value]:
    """Returns the values that Python calls could have. The agent knows each by its index here."""
    return [value for value in query.values_and_keys if value.suits("python")]


def mask_of(query: Query, selector: Selector) -> int:
    """Returns a bit for each of `python_values` that is to be read from a selector's calls."""
    wanted = query.values_for(selector)
    return sum(1 << index for index, value in enumerate(python_values(query)) if value in wanted)


def is_key(query: Query, value: Value) -> bool:
    return query.key is not None and value in (query.key.start, query.key.end)


def root_of(value: Value) -> str:
    """Returns the parameter that a value starts from, or `ret`."""
    *_, root = nodes(value.expression)
    assert isinstance(root, Name)
    return root.name


def steps_of(value: Value) -> list[Step]:
    """Returns the steps that lead from a value's root to the value."""
    steps = []
    for node in nodes(value.expression):
        if isinstance(node, Member):
            steps.append(Step(XP.STEP_ATTRIBUTE, node.name))
        elif isinstance(node, Item):
            steps.append(Step(XP.STEP_ITEM, node.index))
        elif isinstance(node, Length):
            steps.append(Step(XP.STEP_LENGTH))
    return steps[::-1]


def conditions_in_agent(query: Query, value: Value) -> list[Condition]:
    """Returns the conditions on a value that the agent tests, which it does as a call starts."""
    if value.needs_return:
        return []
    simple = [
        condition
        for condition in query.where_at_source
        if condition.name == value.name and not condition.regex and condition.literal is not None
    ]
    return simple[: XP.MOST_CONDITIONS]


def encode_values(query: Query) -> tuple[Any, ...]:
    """Returns the part of the agent's configuration that describes the values."""
    return tuple(
        (
            None if value.needs_return else root_of(value),
            tuple(map(tuple, steps_of(value))),
            tuple(map(_encode_condition, conditions_in_agent(query, value))),
            is_key(query, value),
        )
        for value in python_values(query)
    )


def _encode_condition(condition: Condition) -> tuple[int, float, bytes | None]:
    literal, text = condition.literal, condition.literal_text
    is_exact = type(literal) is float or (type(literal) is int and abs(literal) <= _LARGEST_EXACT)
    # A backslash may stand for a byte that is not UTF-8, which only xprobe writes in that way.
    compares_text = condition.operator in ("==", "!=") and "\\" not in valid_unicode(text)
    return (
        _ORDERINGS[condition.operator],
        float(literal) if is_exact else math.nan,
        text.encode() if compares_text else None,
    )
