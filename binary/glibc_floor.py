"""Checks that a wheel's ELF files run on every supported host.

Usage: glibc_floor.py WHEEL [BINARY]

It also prints the oldest glibc that the wheel and the single-file xprobe can run on.
"""

import io
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

OLDEST_SUPPORTED = (2, 34)
_MAGIC = b"\x7fELF"
# This maps each feature that a loader must have to the release that introduced it.
_FEATURES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}

Version = tuple[int, ...]


def glibc_version(name: str) -> Version | None:
    """Parses a symbol version such as GLIBC_2.34. Returns None if it is not glibc's."""
    found = re.fullmatch(r"GLIBC_([\d.]+)", _FEATURES.get(name, name))
    return tuple(map(int, found[1].split("."))) if found else None


def is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def needed_glibc(elf: ELFFile) -> Version:
    needed = (
        glibc_version(version.name)
        for section in elf.iter_sections("SHT_GNU_verneed")
        for _, versions in section.iter_versions()
        for version in versions
    )
    return max(filter(None, needed), default=(2, 0))


def floor_of(files: Iterable[Path]) -> str:
    """Returns the oldest glibc that all of the files can run on."""
    elfs = (ELFFile(io.BytesIO(file.read_bytes())) for file in files if is_elf(file))
    return _dotted(max(map(needed_glibc, elfs), default=(2, 0)))


def faults_of(name: str, data: bytes) -> Iterator[str]:
    """Yields each reason why an ELF file must not be released."""
    elf = ELFFile(io.BytesIO(data))
    if (needed := needed_glibc(elf)) > OLDEST_SUPPORTED:
        yield f"{name} needs glibc {_dotted(needed)}, above {_dotted(OLDEST_SUPPORTED)}"
    tags = {tag["d_tag"] for table in elf.iter_sections("SHT_DYNAMIC") for tag in table.iter_tags()}
    if tags & {"DT_RPATH", "DT_RUNPATH"}:
        yield f"{name} has a run path"


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def main(wheel: str, binary: str | None = None) -> int:
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    elfs = {name: data for name, data in contents.items() if data.startswith(_MAGIC)}
    faults = [fault for name, data in elfs.items() for fault in faults_of(name, data)]
    if not elfs:
        faults.append(f"{wheel} has no ELF file")
    for name, data in elfs.items():
        print(f"{name}: glibc {_dotted(needed_glibc(ELFFile(io.BytesIO(data))))}")
    if binary:
        floor = subprocess.check_output([Path(binary).resolve(), "--glibc-floor"], text=True)
        print(f"{binary}: glibc {floor.strip()}")
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
