"""Works out from a function's types where C and C++ pass its parameters and its result.

The rules are those of the System V ABI for x86-64, and of the AAPCS64 for arm64.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xprobe.target.dwarf.sections import NoDebugInfo
from xprobe.target.dwarf.types import Type
from xprobe.target.values import words
from xprobe.target.values.conventions import C_CONVENTIONS
from xprobe.target.values.places import (
    IN_VECTOR_REGISTER,
    Memory,
    Nowhere,
    Piece,
    Pieces,
    Place,
)
from xprobe.target.values.recipe import Register, Returned, Word

_VECTOR_REGISTERS = 8
# Nothing larger is passed in registers.
_MOST_REGISTER_BYTES = 64


class _Unclear(Exception):
    """Says that the debug information does not settle how something is passed."""


class _Scalar(NamedTuple):
    """Describes one number or pointer inside a type."""

    bit_offset: int
    bits: int
    is_real: bool
    is_aligned: bool = True
    # It is the `long double` of x86-64, which no register for arguments holds.
    is_x87: bool = False


@dataclass(frozen=True)
class _Passing:
    """Says how a type is passed. With no `parts`, it is copied to the stack."""

    # Each part takes a register, if all fit. It has an offset, and says whether it is for a float.
    parts: tuple[tuple[int, bool], ...] | None = None
    # The caller passes the address of a copy instead.
    is_indirect: bool = False


_INDIRECT = _Passing(((0, False),), is_indirect=True)


def parameter_places(machine: str, types: Sequence[Type], result: Type) -> list[Place]:
    """Returns where the parameters lie at the entry. It stops at the first that is unclear."""
    call, places = _Call(machine), []
    try:
        # On x86-64 the address for a large result is a hidden first argument. arm64 has x8 for it.
        if machine == "x86_64" and _is_returned_in_memory(machine, result):
            call.integers += 1
        for each in types:
            places.append(call.place_next(each))
    except (_Unclear, NoDebugInfo):
        pass
    return places


def result_place(machine: str, result: Type) -> Place:
    """Returns where a function's result lies when it returns."""
    try:
        if _is_returned_in_memory(machine, result):
            if machine == "x86_64":
                return Memory(Word(Returned()))
            return Nowhere("is returned in memory, whose address arm64 does not keep")
        parts = _passing(machine, result).parts
    except (_Unclear, NoDebugInfo):
        return Nowhere("is returned in a way that the debug information does not settle")
    if parts is None or all(is_real for _, is_real in parts):
        return IN_VECTOR_REGISTER
    second = Nowhere("is returned in a second register, which xprobe does not read")
    registers: list[Word | Nowhere] = [second, Word(Returned())]
    return Pieces(
        tuple(
            Piece(offset, 8, IN_VECTOR_REGISTER if is_real else registers.pop())
            for offset, is_real in parts
        )
    )


class _Call:
    """Hands out the registers and the stack of one call, from the first parameter to the last."""

    def __init__(self, machine: str) -> None:
        self._machine = machine
        self._convention = C_CONVENTIONS[machine]
        self.integers = self._reals = self._stack_bytes = 0

    def place_next(self, passed: Type) -> Place:
        passing, registers = _passing(self._machine, passed), self._convention.registers
        if passing.is_indirect:
            if self.integers >= len(registers):
                return Memory(words.loaded(self._take_stack(8, 8)))
            return Memory(self._take_register())
        if passing.parts is not None:
            reals = sum(is_real for _, is_real in passing.parts)
            integers = len(passing.parts) - reals
            is_arm = self._machine == "aarch64"
            if is_arm and integers == 2 and passed.alignment >= 16:
                self.integers += self.integers % 2
            if (
                self.integers + integers <= len(registers)
                and self._reals + reals <= _VECTOR_REGISTERS
            ):
                self._reals += reals
                return self._in_registers(passing.parts)
            # What does not fit goes to the stack whole. arm64 then uses no more of those registers.
            if is_arm and integers:
                self.integers = len(registers)
            elif is_arm:
                self._reals = _VECTOR_REGISTERS
            elif passed.kind == "integer" and passed.size > 8:
                # gcc and clang differ on where an __int128 then goes.
                raise _Unclear
        if passed.alignment > 16:
            raise _Unclear
        return Memory(self._take_stack(passed.size, max(passed.alignment, 8)))

    def _in_registers(self, parts: tuple[tuple[int, bool], ...]) -> Place:
        if parts and all(is_real for _, is_real in parts):
            return IN_VECTOR_REGISTER
        return Pieces(
            tuple(
                Piece(offset, 8, IN_VECTOR_REGISTER if is_real else self._take_register())
                for offset, is_real in parts
            )
        )

    def _take_register(self) -> Word:
        self.integers += 1
        return Word(Register(self._convention.registers[self.integers - 1]))

    def _take_stack(self, size: int, alignment: int) -> Word:
        start = -(-self._stack_bytes // alignment) * alignment
        self._stack_bytes = start + size
        return self._convention.stack_address(start)


def _is_returned_in_memory(machine: str, result: Type) -> bool:
    if result.kind != "record":
        return False
    passing = _passing(machine, result)
    if passing.parts is None and result.size == 16:
        # A lone long double is passed on the stack, but returned in a register.
        return not all(scalar.is_x87 for scalar in _scalars(result))
    return passing.parts is None or passing.is_indirect


def _passing(machine: str, passed: Type) -> _Passing:
    if passed.is_passed_by_reference:
        return _INDIRECT
    if passed.is_vector and passed.size in (8, 16):
        return _Passing(((0, True),))
    return _on_x86_64(passed) if machine == "x86_64" else _on_arm64(passed)


def _on_x86_64(passed: Type) -> _Passing:
    """Gives each eight bytes of a type an integer register, unless they hold only floats."""
    scalars = list(_scalars(passed)) if passed.size <= _MOST_REGISTER_BYTES else []
    if passed.size > 16 or any(scalar.is_x87 or not scalar.is_aligned for scalar in scalars):
        return _Passing()
    parts = []
    for offset in range(0, passed.size, 8):
        inside = [
            scalar
            for scalar in scalars
            if scalar.bit_offset < 8 * offset + 64 and scalar.bit_offset + scalar.bits > 8 * offset
        ]
        is_real = all(scalar.is_real for scalar in inside)
        # Padding takes no register, and the upper half of a _Float128 shares that of the lower.
        if inside and not (is_real and inside[0].bit_offset < 8 * offset):
            parts.append((offset, is_real))
    return _Passing(tuple(parts))


def _on_arm64(passed: Type) -> _Passing:
    """Gives up to four floats of one size a register each, and passes the rest as integers."""
    scalars = list(_scalars(passed)) if passed.size <= _MOST_REGISTER_BYTES else []
    if scalars and all(scalar.is_real and scalar.bits == scalars[0].bits for scalar in scalars):
        offsets = sorted({scalar.bit_offset // 8 for scalar in scalars})
        if len(offsets) <= 4 and len(offsets) * scalars[0].bits == 8 * passed.size:
            return _Passing(tuple((offset, True) for offset in offsets))
    if passed.size > 16:
        return _INDIRECT
    return _Passing(tuple((offset, False) for offset in range(0, passed.size, 8)))


def _scalars(outer: Type, bit_offset: int = 0) -> Iterator[_Scalar]:
    """Yields the numbers and pointers that a small type consists of."""
    if outer.kind in ("void", "other") or outer.is_vector or outer.size > _MOST_REGISTER_BYTES:
        raise _Unclear
    if outer.kind == "record" and outer.size > 1 and not outer.own_fields:
        # gcc leaves out the members of a transparent union, such as the address of `connect`.
        if not outer.is_union or outer.size != 8:
            raise _Unclear
        yield _Scalar(bit_offset, 64, is_real=False)
    elif outer.kind == "record":
        for field in outer.own_fields:
            if field.bit_offset is None:
                raise _Unclear
            if field.bits:
                yield _Scalar(bit_offset + field.bit_offset, field.bits, is_real=False)
            else:
                yield from _scalars(field.type, bit_offset + field.bit_offset)
    elif outer.kind == "array":
        for at in range(0, outer.size, outer.target.size or 1):
            yield from _scalars(outer.target, bit_offset + 8 * at)
    else:
        count = 2 if outer.kind == "complex" else 1
        bits, is_real = 8 * outer.size // count, outer.kind in ("real", "complex")
        if not bits:
            raise _Unclear
        is_x87 = is_real and bits == 128 and "128" not in (outer.name or "")
        for at in range(bit_offset, bit_offset + count * bits, bits):
            yield _Scalar(at, bits, is_real, at % bits == 0, is_x87)
