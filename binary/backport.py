"""backport.py FOLDER: lets the bundle's libraries load on glibc 2.34, where a few calls prevent it.

Those calls lose their version, so they bind to the host's own if it has them, and else to
native/backports. A library that needs anything more is left as it is, and sets the glibc floor.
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
    for needs in elf.iter_sections("SHT_GNU_verneed"):
        at = needs["sh_offset"]
        for library, each_version in needs.iter_versions():
            versions, version_at = list(each_version), at + library["vn_aux"]
            oldest = min(versions, key=lambda each: glibc_version(each.name) or (sys.maxsize,))
            for version in versions:
                is_new = (glibc_version(version.name) or ()) > OLDEST_SUPPORTED
                calls = _calls_of(elf, version["vna_other"]) if is_new else {}
                if calls and _SUPPLIED.issuperset(calls):
                    yield from ((offset, _UNVERSIONED) for offset in calls.values())
                    # The loader checks a version that nothing uses too, so it becomes another.
                    yield version_at, struct.pack("I", oldest["vna_hash"])
                    yield version_at + 8, struct.pack("I", oldest["vna_name"])
                version_at += version["vna_next"]
            at += library["vn_next"]


def _calls_of(elf: ELFFile, version_index: int) -> dict[str, int]:
    """Where in the file each symbol of that version is given it."""
    (versions,) = elf.iter_sections("SHT_GNU_versym")
    symbols = elf.get_section(versions["sh_link"])
    return {
        symbols.get_symbol(number).name: versions["sh_offset"] + 2 * number
        for number, (index,) in enumerate(struct.iter_unpack("H", versions.data()))
        if index & 0x7FFF == version_index
    }


def backport(folder: Path) -> None:
    for file in (each for each in folder.rglob("*") if each.is_file() and is_elf(each)):
        with file.open("r+b") as stream:
            for offset, data in list(_edits(ELFFile(stream))):
                os.pwrite(stream.fileno(), data, offset)
    flags = ["-shared", "-fPIC", "-s", "-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE"]
    output = folder / "libxprobe_backports.so"
    subprocess.run([os.environ.get("CC", "cc"), *flags, _SOURCE, "-o", output], check=True)


if __name__ == "__main__":
    backport(Path(sys.argv[1]))
