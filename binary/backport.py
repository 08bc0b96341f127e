"""Patches the bundle's libraries so that they load on glibc 2.34. Usage: backport.py FOLDER

A few calls to newer functions prevent that. Those calls lose their version, so that they bind to
the host's function if it has one, and otherwise to native/backports. A library that needs anything
more is left as it is, and raises the oldest glibc that the bundle runs on.
"""

import os
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

from glibc_floor import OLDEST_SUPPORTED, glibc_version, is_elf

_SOURCE = Path(__file__).parents[1] / "native/backports/backports.c"
# hypot is in every glibc. Its older version differs only in how it reports an overflow.
_SUPPLIED = {"arc4random", "_dl_find_object", "hypot"}
_UNVERSIONED = struct.pack("H", 1)


def _edits(elf: ELFFile) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and the new bytes of needed change that the file needs."""
    for needs in elf.iter_sections("SHT_GNU_verneed"):
        at = needs["sh_offset"]
        for library, needed_versions in needs.iter_versions():
            versions, version_at = list(needed_versions), at + library["vn_aux"]
            oldest = min(versions, key=lambda needed: glibc_version(needed.name) or (sys.maxsize,))
            for version in versions:
                is_new = (glibc_version(version.name) or ()) > OLDEST_SUPPORTED
                calls = _calls_of(elf, version["vna_other"]) if is_new else {}
                if calls and _SUPPLIED.issuperset(calls):
                    yield from ((offset, _UNVERSIONED) for offset in calls.values())
                    # The loader checks even an unused version, so the oldest takes its place.
                    yield version_at, struct.pack("I", oldest["vna_hash"])
                    yield version_at + 8, struct.pack("I", oldest["vna_name"])
                version_at += version["vna_next"]
            at += library["vn_next"]


def _calls_of(elf: ELFFile, version_index: int) -> dict[str, int]:
    """Maps each symbol of that version to the file offset of its entry in the version table."""
    (versions,) = elf.iter_sections("SHT_GNU_versym")
    symbols = elf.get_section(versions["sh_link"])
    return {
        symbols.get_symbol(number).name: versions["sh_offset"] + 2 * number
        for number, (index,) in enumerate(struct.iter_unpack("H", versions.data()))
        if index & 0x7FFF == version_index
    }


def backport(folder: Path) -> None:
    for file in folder.rglob("*"):
        if not file.is_file() or not is_elf(file):
            continue
        with file.open("r+b") as stream:
            for offset, data in list(_edits(ELFFile(stream))):
                os.pwrite(stream.fileno(), data, offset)
    flags = ["-shared", "-fPIC", "-s", "-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE"]
    output = folder / "libxprobe_backports.so"
    subprocess.run([os.environ.get("CC", "cc"), *flags, _SOURCE, "-o", output], check=True)


if __name__ == "__main__":
    backport(Path(sys.argv[1]))
