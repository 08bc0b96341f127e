"""Reads USDT probes from the notes that <sys/sdt.h> leaves in a binary."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xprobe.target.binary.elf import Elf
from xprobe.target.code.arch import architecture
from xprobe.target.code.arch.base import Operand
from xprobe.text import decode

_NOTE_TYPE = 3
_ADDRESSES = struct.Struct("<QQQ")
_ARGUMENT = re.compile(r"(?:(?P<signed>-?)(?P<size>[1248])(?P<float>f?)@)?(?P<operand>[^@]*)")


@dataclass(frozen=True)
class Argument:
    """Says how to read one argument of a probe. `operand` is None if it cannot be read."""

    size: int
    signed: bool
    operand: Operand | None


@dataclass(frozen=True)
class UsdtSite:
    """Describes one place in a binary where a USDT probe fires."""

    provider: str
    name: str
    address: int
    semaphore: int | None
    argument_text: str

    def arguments(self, elf: Elf, variable: Callable[[str], int | None]) -> list[Argument]:
        """Parses the arguments. `variable` returns the address of a symbol that one names."""

        def locate(symbol: str) -> int | None:
            address = variable(symbol)
            return None if address is None else address - self.address

        arguments = []
        # arm64 operands hold spaces, but only inside brackets.
        for text in re.findall(r"(?:\[[^\]]*\]|\S)+", self.argument_text):
            found = _ARGUMENT.fullmatch(text)
            if found and not found["float"]:
                operand = architecture(elf.machine).usdt_operand(found["operand"], locate)
                arguments.append(Argument(int(found["size"] or 8), bool(found["signed"]), operand))
            else:
                arguments.append(Argument(8, False, None))
        return arguments


def usdt_sites(elf: Elf) -> Iterator[UsdtSite]:
    """Yields the binary's USDT sites, except any that does not lie in its code."""
    base_section = elf.section(".stapsdt.base")
    for owner, kind, body in elf.notes(".note.stapsdt"):
        strings = body[_ADDRESSES.size :].split(b"\0")
        if owner != b"stapsdt" or kind != _NOTE_TYPE or len(strings) < 3:
            continue
        address, base, semaphore = _ADDRESSES.unpack_from(body)
        # Prelinking moves the image but not the addresses in its notes.
        shift = base_section.address - base if base_section and base else 0
        if elf.is_code(address + shift):
            provider, name, arguments = map(decode, strings[:3])
            moved = semaphore + shift if semaphore else None
            yield UsdtSite(provider, name, address + shift, moved, arguments)
