"""Turns a native expression into a recipe, for a function, a USDT probe or a syscall.

Each of the three functions raises `ValueRefused` if the expression has no meaning for its probe.
"""

import re
from collections.abc import Sequence
from functools import cached_property

from xprobe.target.binary import usdt
from xprobe.target.binary.elf import DAMAGE_ERRORS
from xprobe.target.binary.names import FunctionName
from xprobe.target.code.binary import Binary
from xprobe.target.code.function_lookup import Function
from xprobe.target.dwarf.sections import DamagedDebugInfo, NoDebugInfo
from xprobe.target.values.conventions import convention_of
from xprobe.target.values.evaluation import Evaluator, Term, Typed
from xprobe.target.values.recipe import Argument, Recipe, Returned, Word
from xprobe.target.values.refusal import ValueRefused
from xprobe.target.values.signatures import MAY_BE_DROPPED, Signature, is_clone, signature_at
from xprobe.text import close_names, counted, did_you_mean, listing
from xprobe.values.expressions import Cast, Expression, Name, nodes

_ARGUMENT = re.compile(r"arg(0|[1-9][0-9]?)")
_BY_OFFSET = "Read memory by its offset in bytes, as in *(arg0 + 8)."
_BY_POSITION = "Without it, use positions and offsets, as in arg1, *(arg0 + 8) and i32(ret)."


def argument_number(name: str) -> int | None:
    """Returns the N of `argN`, or None for any other name."""
    found = _ARGUMENT.fullmatch(name)
    return int(found[1]) if found else None


def function_recipe(expression: Expression, binary: Binary, function: Function) -> Recipe:
    """Returns how to read a value from a function's calls. Only a name opens the DWARF."""
    if function.is_interior:
        raise ValueRefused("That offset is inside a function. Probe the function's start.")
    is_cast = any(isinstance(node, Cast) and node.base == Name("ret") for node in nodes(expression))
    names = _FunctionNames(binary, function, is_result_cast=is_cast)
    try:
        with binary.debug_info.reading():
            return Evaluator(names.term, names.untyped_hint).recipe(expression)
    except (NoDebugInfo, DamagedDebugInfo) as error:
        raise ValueRefused(str(error), _BY_POSITION) from None


def usdt_recipe(expression: Expression, arguments: Sequence[usdt.Argument]) -> Recipe:
    """Returns how to read a value from one site of a USDT probe."""

    def term(name: str) -> Word:
        number = argument_number(name)
        if number is None or number >= len(arguments):
            raise ValueRefused(f"The probe has {_positions(len(arguments))}, and no {name}.")
        argument = arguments[number]
        if argument.operand is None:
            raise ValueRefused(f"{name} is a float, or lies where a probe cannot read it.")
        return Word(Argument(number), bits=8 * argument.size, is_signed=argument.signed)

    return Evaluator(term, lambda: _BY_OFFSET).recipe(expression)


def syscall_recipe(expression: Expression, syscall: str, argument_count: int) -> Recipe:
    """Returns how to read a value from a syscall."""

    def term(name: str) -> Word:
        if name == "ret":
            return Word(Returned())
        number = argument_number(name)
        if number is None or number >= argument_count:
            raise ValueRefused(
                f"{syscall} has {_positions(argument_count)} and ret, but no {name}."
            )
        return Word(Argument(number))

    return Evaluator(term, lambda: _BY_OFFSET).recipe(expression)


def _positions(count: int) -> str:
    """Words a probe's arguments, as in "3 arguments (arg0 to arg2)"."""
    names = {0: "", 1: " (arg0)"}.get(count, f" (arg0 to arg{count - 1})")
    return counted(count, "argument") + names


class _FunctionNames:
    """Gives the meaning of each name in an expression, for one function."""

    def __init__(self, binary: Binary, function: Function, is_result_cast: bool) -> None:
        self._binary, self._function, self._is_result_cast = binary, function, is_result_cast
        symbols = function.symbols
        self._name = FunctionName(symbols[0].partition("@")[0]) if symbols else None

    def term(self, name: str) -> Term:
        if (number := argument_number(name)) is not None:
            self._refuse_if_clone(name)
            return convention_of(self._binary, self._name).argument(number)
        return self._result() if name == "ret" else self._parameter(name)

    def untyped_hint(self) -> str:
        names = [each.name for each in self._signature.parameters if each.name]
        named = f" Or start from a parameter, which has a type: {listing(names, 20)}."
        return _BY_OFFSET + (named if names else "")

    @cached_property
    def _signature(self) -> Signature:
        return signature_at(self._binary, self._function.address, self._name)

    def _parameter(self, name: str) -> Typed:
        named = {each.name: each for each in reversed(self._signature.parameters) if each.name}
        if found := named.get(name):
            return Typed(name, found.type, found.place)
        hints = did_you_mean(close_names(name, named))
        if "this" in named and name in named["this"].type.target.fields:
            hints = did_you_mean([f"this->{name}"])
        known = (
            f"Its parameters are {listing([*reversed(named)], 20)}." if named else "It has none."
        )
        raise ValueRefused(f"{self._function.name} has no parameter {name}.", *hints, known)

    def _result(self) -> Term:
        """Returns `ret` with its type, or as a bare register if the function has no types."""
        # With a cast, the user states what the DWARF cannot.
        try:
            result = self._signature.result
            if result.place != MAY_BE_DROPPED or not self._is_result_cast:
                return Typed("ret", result.type, result.place)
        except NoDebugInfo:
            pass
        except (DamagedDebugInfo, *DAMAGE_ERRORS):
            if not self._is_result_cast:
                raise
        self._refuse_if_clone("ret")
        return Word(Returned())

    def _refuse_if_clone(self, name: str) -> None:
        """Refuses a position in a compiler's copy, unless the user has chosen that very copy."""
        is_chosen = all(
            selector.offset is not None or "." in selector.name.text
            for selector in self._function.selectors
        )
        if is_clone(self._name) and not is_chosen:
            raise ValueRefused(
                f"{self._function.name} is a copy in which the compiler may have dropped or moved "
                f"parameters and the result, so {name} could be anything.",
                "Name the parameter, which needs debug information, or select the copy by its full "
                "name to read its registers as they are.",
            )
