"""One image while its selectors are resolved. Its symbol tables are freed with this object."""

from functools import cached_property

from xprobe.target.binary.debug_files import find_debug_file
from xprobe.target.binary.symbols import Symbols
from xprobe.target.code.disassembly import Disassembly
from xprobe.target.process.images import Image


class Binary:
    def __init__(self, image: Image) -> None:
        self.image = image
        self.elf = image.elf

    @cached_property
    def symbols(self) -> Symbols:
        debug = None if self.elf.section(".symtab") else find_debug_file(self.image)
        return Symbols(self.elf, debug)

    @cached_property
    def code(self) -> Disassembly:
        return Disassembly(self.elf, self.symbols)

    def offset(self, address: int) -> int:
        """Uprobes take file offsets, which are not addresses in most executables."""
        offset = self.elf.file_offset(address)
        assert offset is not None
        return offset
