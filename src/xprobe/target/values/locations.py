"""Turns the location that DWARF gives a parameter into its place at the function's entry.

Only what can be true before the first instruction is accepted: a register in which arguments are
passed, a stack slot of the caller, or a constant.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.structs import DWARFStructs

from xprobe.target.dwarf.address_lists import location_at_entry
from xprobe.target.dwarf.units import Entry
from xprobe.target.values.conventions import Convention
from xprobe.target.values.places import (
    IN_VECTOR_REGISTER,
    OPTIMISED_OUT,
    Memory,
    Nowhere,
    Piece,
    Pieces,
    Place,
    in_word,
)
from xprobe.target.values.recipe import Constant, Register, Word

# The location describes the function's body, or is computed in a way that a recipe cannot follow.
NOT_AT_ENTRY = Nowhere("has no known place at the function's entry")

# These are the general registers, in the order of their DWARF numbers, and the vector registers.
_REGISTERS = {
    "x86_64": ("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11"),
    "aarch64": tuple(f"x{number}" for number in range(16)),
}
_VECTOR_REGISTERS = {"x86_64": range(17, 33), "aarch64": range(64, 96)}
# A call on x86-64 pushes its return address, below the canonical frame address.
_FRAME_ADDRESS = {"x86_64": 8, "aarch64": 0}
_CALL_FRAME_CFA = b"\x9c"

# This is an operation's name, without DW_OP_ or a trailing number, and its arguments.
_Operation = tuple[str, list[Any]]


class Locations:
    """Reads the locations of the parameters of the function that starts at `address`."""

    def __init__(self, function: Entry, address: int, machine: str, convention: Convention) -> None:
        self._address, self._machine, self._convention = address, machine, convention
        self._has_frame_address = function.block("frame_base") == _CALL_FRAME_CFA

    def place_of(self, parameter: Entry) -> Place:
        if (constant := parameter.number("const_value")) is not None:
            return in_word(_constant(constant))
        single = parameter.block("location")
        expression = location_at_entry(parameter, self._address) if single is None else single
        if not expression:
            return OPTIMISED_OUT
        try:
            parsed = _parser(parameter.unit.offset_size).parse_expr(expression)
        except KeyError:  # pyelftools does not know one of the operations.
            return NOT_AT_ENTRY
        pieces, offset = [], 0
        operations: list[_Operation] = []
        for name, arguments in map(_operation, parsed):
            if name == "piece":
                pieces.append(Piece(offset, arguments[0], self._source(operations, single is None)))
                offset, operations = offset + arguments[0], []
            else:
                operations.append((name, arguments))
        if pieces:
            is_bitwise = any(operation.op_name == "DW_OP_bit_piece" for operation in parsed)
            return NOT_AT_ENTRY if operations or is_bitwise else Pieces(tuple(pieces))
        source = self._source(operations, single is None)
        return in_word(source) if isinstance(source, Word) else source

    def _source(self, operations: Sequence[_Operation], is_listed: bool) -> Word | Memory | Nowhere:
        """Evaluates a location. One that `is_listed` is stated for the entry in particular."""
        match operations:
            case [] | [("implicit_pointer" | "parameter_ref", _), *_]:
                return OPTIMISED_OUT
            case [("reg", [number])]:
                return self._register(number)
            case [("entry_value", [inner]), ("stack_value", _)]:
                return self._source(list(map(_operation, inner)), is_listed=False)
            case [("lit" | "const" | "consts" | "constu", [number]), ("stack_value", _)]:
                return _constant(number)
            case [("breg", [number, 0])] if is_listed:
                register = self._register(number)
                return Memory(register) if isinstance(register, Word) else NOT_AT_ENTRY
            case [("call_frame_cfa", _)]:
                return self._caller_slot(0)
            case [("fbreg", [offset])] if self._has_frame_address and offset >= 0:
                return self._caller_slot(offset)
        return NOT_AT_ENTRY

    def _register(self, number: int) -> Word | Nowhere:
        if number in _VECTOR_REGISTERS[self._machine]:
            return IN_VECTOR_REGISTER
        names = _REGISTERS[self._machine]
        if number < len(names) and names[number] in self._convention.registers:
            return Word(Register(names[number]))
        return NOT_AT_ENTRY

    def _caller_slot(self, offset: int) -> Memory:
        stack_pointer = Register(self._convention.stack_pointer)
        return Memory(Word(stack_pointer, addend=_FRAME_ADDRESS[self._machine] + offset))


def _constant(number: int) -> Word:
    return Word(Constant(number % 2**64))


@cache
def _parser(offset_size: int) -> Any:
    return DWARFExprParser(DWARFStructs(True, 8 * offset_size, address_size=8, dwarf_version=5))


def _operation(parsed: Any) -> _Operation:
    """Gives each family of operations one name, so that reg5 and regx 5 both become reg 5."""
    name = parsed.op_name.removeprefix("DW_OP_").removeprefix("GNU_")
    family = name.rstrip("0123456789")
    if family in ("reg", "breg", "lit"):
        return family, [int(name.removeprefix(family)), *parsed.args]
    if name in ("regx", "bregx"):
        return name[:-1], parsed.args
    return "const" if name.startswith("const") and name[5].isdigit() else name, parsed.args
