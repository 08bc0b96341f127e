"""Reads the environment of a process that has set its title.

/proc/PID/environ shows the memory in which the variables lay at the start. A program that sets its
title, as PostgreSQL, nginx, Redis and Python's setproctitle do, moves them away and writes over
that memory. What is left there is never read: the tail of LOCAL_RANK=1 would pass for RANK=1.
"""

import os
import struct
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.binary.symbols import Symbols
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import DELETED, Process

_MOST_VARIABLES = 1 << 14
# These are the kernel's limits for one variable and, with the usual stack size, for all of them.
_LONGEST_ENTRY, _MOST_BYTES = 128 << 10, 2 << 20
_PIECE_BYTES = 512
_LIBC_NAMES = ("libc.", "libc-", "ld-musl")


def moved_entries(process: Process, overwritten: range) -> list[bytes]:
    """Returns the `NAME=VALUE` entries that libc's `environ` lists, or none if in doubt."""
    with suppress(XprobeError, OSError, OverflowError, struct.error):
        if (address := _address_of_environ(process)) is not None:
            with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
                return _read_list(memory.fileno(), address, overwritten)
    return []


def _address_of_environ(process: Process) -> int | None:
    """Finds the variable `environ` in the process.

    The program is searched first: if it uses the variable it has its own copy, which libc uses too.
    """
    images, program = mapped_images(process), process.link("exe").removesuffix(DELETED)
    candidates = [image for image in images if image.path == program]
    candidates += [
        image for image in images if os.path.basename(image.path).startswith(_LIBC_NAMES)
    ]
    for image in candidates:
        if (address := _find_environ(image)) and (bias := image.load_bias()) is not None:
            return bias + address
    return None


def _find_environ(image: Image) -> int | None:
    symbols = Symbols(image.elf, exported_only=bool(image.elf.interpreter))
    return symbols.variable("__environ") or symbols.variable("environ")


def _read_list(memory: int, address: int, overwritten: range) -> list[bytes]:
    """Reads the strings that `environ` lists, or none if the list cannot be trusted.

    It cannot if it is too long, or points into the overwritten area.
    """
    (array,) = struct.unpack("Q", os.pread(memory, 8, address))
    entries: list[bytes] = []
    size = 0
    for (pointer,) in struct.iter_unpack("Q", os.pread(memory, 8 * _MOST_VARIABLES, array)):
        if not pointer:
            return entries
        if pointer in overwritten or size > _MOST_BYTES:
            break
        entries.append(_read_text(memory, pointer))
        size += len(entries[-1])
    return []


def _read_text(memory: int, address: int) -> bytes:
    text = os.pread(memory, _PIECE_BYTES, address)
    if b"\0" not in text:
        text = os.pread(memory, _LONGEST_ENTRY, address)
    return text.partition(b"\0")[0]
