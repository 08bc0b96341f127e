"""Finds the separate file that holds a stripped binary's symbols."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from xprobe.errors import XprobeError
from xprobe.target.binary.elf import Elf
from xprobe.target.linux import open_regular
from xprobe.target.process.images import Image

_DEBUG_ROOT = "/usr/lib/debug"


def find_debug_file(image: Image) -> Elf | None:
    """Returns the image's debug file, from the target's file system or else from xprobe's.

    A file that belongs to another build is skipped.
    """
    link = image.elf.contents(image.elf.section(".gnu_debuglink"))
    for root in (image.process.root, None):
        for path in _candidates(image, os.fsdecode(link.partition(b"\0")[0])):
            with suppress(OSError, XprobeError):
                debug = Elf(open_regular(path, root), path)
                if debug.section(".symtab") and _is_same_build(image.elf, debug, link):
                    return debug
    return None


def _candidates(image: Image, linked_name: str) -> Iterator[str]:
    """Yields the conventional paths of a debug file: by build id, and then by .gnu_debuglink."""
    if build_id := image.elf.build_id:
        yield f"{_DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if name := os.path.basename(linked_name):
        folder = os.path.dirname(image.path)
        yield from (
            f"{place}/{name}" for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder)
        )


def _is_same_build(binary: Elf, debug: Elf, link: bytes) -> bool:
    """Compares the build ids, or without one, the CRC-32 at the end of .gnu_debuglink."""
    if binary.build_id:
        return binary.build_id == debug.build_id
    checksum, chunk = 0, 1 << 24
    for offset in range(0, debug.size, chunk):
        checksum = zlib.crc32(debug.read(offset, chunk), checksum)
    return link[-4:] == struct.pack("<I", checksum)
