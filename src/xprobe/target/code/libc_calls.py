"""Finds a binary's calls to functions of libc, and what can be known of their arguments."""

import struct
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from xprobe.target.binary.elf import Elf, Section, Segment
from xprobe.target.byte_search import find_all
from xprobe.target.code.arch.base import Assignment, Flow
from xprobe.target.code.disassembly import Disassembly, Part

# Symbols and relocations are both this long.
_ENTRY_BYTES = 24
_MEGABYTE = 1 << 20
_PIECE_BYTES = 1 << 16
# Pieces overlap by enough to hold a whole PLT stub.
_OVERLAP_BYTES = 16


class Pointer(Enum):
    """Marks an argument that is known to be a pointer, though its value is not known."""

    # The pointer is computed from an address in the binary's own code.
    OWN_CODE = auto()


# None stands for a value that is not known.
Value = int | Pointer | None


class Call(NamedTuple):
    """Describes one call to libc, with what is known of each argument."""

    name: str
    arguments: list[Value]

    def has_flags(self, index: int, flags: int) -> bool:
        """Says whether an argument is a constant that has all of these bits set."""
        value = self.arguments[index]
        return isinstance(value, int) and value & flags == flags


class LibcCalls:
    """Finds calls to the named functions, whether they are imported or linked statically."""

    def __init__(self, code: Disassembly, names: Iterable[str]) -> None:
        self._code = code
        self._names = {address: name for name in names for address in self._callees(name)}

    def by_caller(self, *names: str) -> Iterator[list[Call]]:
        """Yields a list of calls for each function that calls one of `names`.

        The list has the function's calls to any of the names that this object was made with.
        """
        callees = [address for address, name in self._names.items() if name in names]
        if not callees:
            return
        executable = [segment for segment in self._code.elf.segments if segment.executable]
        seen: set[range] = set()
        for address, piece in _pieces(self._code.elf, executable):
            for callee in callees:
                for site in self._code.arch.possible_calls(callee, piece, address):
                    part = None if self._code.elf.is_plt(site) else self._code.part_at(site)
                    if part and part.bounds not in seen:
                        seen.add(part.bounds)
                        yield self._calls_in(part)

    def _callees(self, name: str) -> Iterator[int]:
        """Yields the addresses that `Architecture.callee` gives for a call to this function."""
        elf = self._code.elf
        if not elf.section(".gnu.version_r") and not elf.interpreter:
            defined = self._code.symbols.functions([name.encode()])
            yield from (symbol.address for symbol in defined if symbol.name.symbol == name)
        # A slot of .rela.dyn is called directly or through a stub, and one of .rela.plt only
        # through a stub.
        direct = list(_got_slots(elf, name, ".rela.dyn"))
        yield from direct
        tables = [section for section in elf.sections if section.name.startswith(".plt")]
        for slot in [*direct, *_got_slots(elf, name, ".rela.plt")]:
            for address, piece in _pieces(elf, tables):
                if stub := self._code.arch.stub_at(slot, piece, address):
                    yield stub

    def _calls_in(self, part: Part) -> list[Call]:
        """Returns a part's calls, tracking values in address order and ignoring branches."""
        arch, calls = self._code.arch, []
        values: dict[str, Value] = {}
        body = self._code.elf.bytes_at(part.bounds.start, len(part.bounds))
        for instruction in arch.decode(body, part.bounds.start):
            if name := self._names.get(arch.callee(instruction) or -1):
                arguments = [values.get(register) for register in arch.argument_registers]
                calls.append(Call(name, arguments))
            if instruction.flow is Flow.NEXT:
                assigned = arch.assignments(instruction)
                values |= {write.place: self._value(write, values) for write in assigned}
            elif instruction.flow is Flow.CALL:
                values = {
                    place: value
                    for place, value in values.items()
                    if place in arch.saved_registers or place.startswith("[")
                }
        return calls

    def _value(self, assignment: Assignment, values: dict[str, Value]) -> Value:
        if assignment.address is not None:
            return Pointer.OWN_CODE if self._code.elf.is_code(assignment.address) else None
        sources = [values.get(source) for source in assignment.sources]
        if Pointer.OWN_CODE in sources or self._is_code_address(assignment.number):
            return Pointer.OWN_CODE
        if assignment.is_copy:
            return sources[0]
        return None if sources else assignment.number

    def _is_code_address(self, number: int | None) -> bool:
        """Says whether a constant is an address in the code of a binary that is not relocated.

        A round number is more likely a size or a mask, though code may lie there too.
        """
        if number is None or number % _MEGABYTE in (0, _MEGABYTE - 1):
            return False
        return self._code.elf.has_fixed_addresses and self._code.elf.is_code(number)


def _got_slots(elf: Elf, name: str, table: str) -> Iterator[int]:
    """Yields the GOT slots that the loader fills with the address of an imported function."""
    starts = list(find_all(elf.contents(elf.section(".dynstr")), name.encode() + b"\0"))
    symbols = elf.contents(elf.section(".dynsym")) if starts else b""
    for start in starts:
        for symbol in _entries_with(symbols, 0, start):
            (section,) = struct.unpack_from("<H", symbols, symbol + 6)
            relocations = b"" if section else elf.contents(elf.section(table))
            for at in _entries_with(relocations, 12, symbol // _ENTRY_BYTES):
                yield struct.unpack_from("<Q", relocations, at)[0]


def _entries_with(table: bytes, field: int, value: int) -> Iterator[int]:
    """Yields the offsets of the whole entries that have this 32-bit value at offset `field`."""
    for at in find_all(table, value.to_bytes(4, "little")):
        if at % _ENTRY_BYTES == field and at - field + _ENTRY_BYTES <= len(table):
            yield at - field


def _pieces(elf: Elf, extents: Iterable[Section | Segment]) -> Iterator[tuple[int, bytes]]:
    """Yields the address and bytes of each piece of the sections or segments."""
    for extent in extents:
        size = min(extent.size, elf.size - extent.offset)
        for at in range(0, size, _PIECE_BYTES - _OVERLAP_BYTES):
            yield extent.address + at, elf.read(extent.offset + at, min(_PIECE_BYTES, size - at))
