"""Gives access to the symbols and the code of one mapped file."""

import os
from functools import cached_property

from xprobe.target.binary.debug_files import find_debug_file
from xprobe.target.binary.symbols import Symbols
from xprobe.target.code.disassembly import Disassembly
from xprobe.target.dwarf.debug_info import DebugInfo
from xprobe.target.process.images import Image


class Binary:
    """Reads an image's symbols, code and DWARF on first use, and frees them with this object."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.elf = image.elf

    @property
    def file_name(self) -> str:
        return os.path.basename(self.image.label)

    @cached_property
    def symbols(self) -> Symbols:
        """Returns the symbols, with those of a separate debug file if the image is stripped."""
        debug = None if self.elf.section(".symtab") else find_debug_file(self.image)
        return Symbols(self.elf, debug)

    @cached_property
    def code(self) -> Disassembly:
        return Disassembly(self.elf, self.symbols)

    @cached_property
    def debug_info(self) -> DebugInfo:
        return DebugInfo(self.image)

    def offset(self, address: int) -> int:
        """Returns the file offset of an address. The two differ in most executables."""
        offset = self.elf.file_offset(address)
        assert offset is not None
        return offset
