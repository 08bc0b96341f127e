"""Turns a native expression into a recipe, for a function, a USDT probe or a syscall.

Each of the three functions raises `ValueRefused` if the expression has no meaning for its probe.
"""

import re
from collections.abc import Callable, Sequence

from xprobe.target.binary import usdt
from xprobe.target.binary.names import FunctionName
from xprobe.target.code.binary import Binary
from xprobe.target.code.function_lookup import Function
from xprobe.target.values import words
from xprobe.target.values.conventions import convention_of
from xprobe.target.values.recipe import Argument, Constant, Recipe, Returned, Word
from xprobe.target.values.refusal import ValueRefused
from xprobe.values.expressions import Cast, Dereference, Expression, Name, Number, Offset, String

_ARGUMENT = re.compile(r"arg(0|[1-9][0-9]?)")


def function_recipe(expression: Expression, binary: Binary, function: Function) -> Recipe:
    """Returns how to read a value from a function's calls."""
    if function.is_interior:
        raise ValueRefused("That offset is inside a function. Probe the function's start.")
    name = FunctionName(function.symbols[0].partition("@")[0]) if function.symbols else None
    convention = convention_of(binary, name)

    def named(name: str) -> Word:
        if name == "ret":
            return Word(Returned())
        if found := _ARGUMENT.fullmatch(name):
            return convention.argument(int(found[1]))
        raise ValueRefused(f"{function.name} has no parameter {name}. Use arg0, arg1 and so on.")

    return _recipe(expression, named)


def usdt_recipe(expression: Expression, arguments: Sequence[usdt.Argument]) -> Recipe:
    """Returns how to read a value from one site of a USDT probe."""

    def named(name: str) -> Word:
        found = _ARGUMENT.fullmatch(name)
        if not found or int(found[1]) >= len(arguments):
            raise ValueRefused(f"The probe has {len(arguments)} arguments, from arg0 on.")
        argument = arguments[int(found[1])]
        if argument.operand is None:
            raise ValueRefused(f"{name} is a float, or lies where a probe cannot read it.")
        return Word(Argument(int(found[1])), bits=8 * argument.size, is_signed=argument.signed)

    return _recipe(expression, named)


def syscall_recipe(expression: Expression, syscall: str, argument_count: int) -> Recipe:
    """Returns how to read a value from a syscall."""

    def named(name: str) -> Word:
        if name == "ret":
            return Word(Returned())
        found = _ARGUMENT.fullmatch(name)
        if not found or int(found[1]) >= argument_count:
            raise ValueRefused(f"{syscall} has {argument_count} arguments, from arg0 on, and ret.")
        return Word(Argument(int(found[1])))

    return _recipe(expression, named)


def _recipe(expression: Expression, named: Callable[[str], Word]) -> Recipe:
    if isinstance(expression, String):
        length = _word(expression.length, named) if expression.length else None
        return Recipe("string", words.as_address(_word(expression.base, named)), length)
    return Recipe("integer", _word(expression, named))


def _word(expression: Expression, named: Callable[[str], Word]) -> Word:
    match expression:
        case Name(name):
            return named(name)
        case Number(number):
            return Word(Constant(number), is_signed=number < 2**63)
        case Offset(base, offset):
            return words.plus(_word(base, named), offset)
        case Dereference(base):
            return words.loaded(_word(base, named))
        case Cast(base, size, is_signed):
            return words.cast(_word(base, named), size, is_signed)
    raise ValueRefused("That has no type. Read memory by its offset, as in *(arg0 + 8).")
