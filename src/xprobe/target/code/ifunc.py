"""Finds the code behind an IFUNC symbol, whose own address is only a load-time resolver."""

import struct

from xprobe.target.binary.symbols import Symbol
from xprobe.target.code.disassembly import Disassembly
from xprobe.target.process.images import Image

_RELOCATION = struct.Struct("<QQq")
# glibc resolves these to the vDSO, which has no file to put a probe in.
_IN_VDSO = {"time", "gettimeofday", "__gettimeofday"}


def implementations(image: Image, code: Disassembly, resolver: Symbol) -> list[int]:
    """Returns the addresses of the implementations that an IFUNC may run.

    That is the one in use if the target's memory shows it, and otherwise all that the resolver
    could choose. Running the resolver would mean running the target's code with xprobe's
    privileges.
    """
    if resolver.name.symbol in _IN_VDSO and resolver.name.version.lstrip("@").startswith("GLIBC"):
        return []
    chosen = _chosen(image, code, resolver.address)
    return _candidates(code, resolver) if chosen is None else [chosen]


def _chosen(image: Image, code: Disassembly, resolver: int) -> int | None:
    """Reads the slot in which the loader stored the resolver's answer for the image's own calls."""
    bias = image.load_bias()
    if bias is None:
        return None
    wanted = struct.pack("<Qq", code.arch.ifunc_relocation, resolver)
    for name in (".rela.plt", ".rela.iplt", ".rela.dyn"):
        table = code.elf.contents(code.elf.section(name))
        at = table.find(wanted) - 8
        if at >= 0 and at % _RELOCATION.size == 0:
            slot = _RELOCATION.unpack_from(table, at)[0]
            address = int.from_bytes(image.process.read_memory(bias + slot, 8) or b"", "little")
            # Until the image is relocated, the slot holds something else.
            if address - bias != resolver and _is_function(code, address - bias):
                return address - bias
    return None


def _candidates(code: Disassembly, resolver: Symbol) -> list[int]:
    """Returns the functions whose addresses the resolver's code takes."""
    part = code.part_at(resolver.address, resolver.size)
    taken = code.arch.addresses_taken(part.from_entry(resolver.address)) if part else ()
    return [address for address in dict.fromkeys(taken) if _is_function(code, address)]


def _is_function(code: Disassembly, address: int) -> bool:
    part = None if code.elf.is_plt(address) else code.part_at(address)
    return part is not None and (
        part.bounds.start == address or bool(code.symbols.starting_at(address))
    )
