"""Programs that ptrace their own children or threads, which fails if xprobe is tracing those."""

import re
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.elf import Elf
from xprobe.target.process import Process

# Debuggers import ptrace. LeakSanitizer, part of AddressSanitizer, uses it at exit.
_SIGNS = re.compile(rb"\0(?:ptrace\0|lib[al]san\.so|__[al]san_init\0)")


def needs_ptrace(process: Process) -> bool:
    with suppress(OSError, XprobeError):
        elf = Elf(process.open_program(), "the program")
        if names := elf.section(".dynstr"):
            return bool(_SIGNS.search(elf.contents(names)))
    return False
