"""glibc_floor.py WHEEL [BINARY]: fails unless the wheel's ELF files run on any supported host.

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
# Features that a loader must have, by the release that brought them.
_FEATURES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}

Version = tuple[int, ...]


def glibc_version(name: str) -> Version | None:
    found = re.fullmatch(r"GLIBC_([\d.]+)", _FEATURES.get(name, name))
    return tuple(map(int, found[1].split("."))) if found else None


def is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def needed_glibc(elf: ELFFile) -> Version:
    needed = (
        glibc_version(each.name)
        for section in elf.iter_sections("SHT_GNU_verneed")
        for _, versions in section.iter_versions()
        for each in versions
    )
    return max(filter(None, needed), default=(2, 0))


def floor_of(files: Iterable[Path]) -> str:
    elfs = (ELFFile(io.BytesIO(each.read_bytes())) for each in files if is_elf(each))
    return _dotted(max(map(needed_glibc, elfs), default=(2, 0)))


def faults_of(name: str, data: bytes) -> Iterator[str]:
    elf = ELFFile(io.BytesIO(data))
    if (needed := needed_glibc(elf)) > OLDEST_SUPPORTED:
        yield f"{name} needs glibc {_dotted(needed)}, above {_dotted(OLDEST_SUPPORTED)}"
    tags = {tag["d_tag"] for each in elf.iter_sections("SHT_DYNAMIC") for tag in each.iter_tags()}
    if tags & {"DT_RPATH", "DT_RUNPATH"}:
        yield f"{name} has a run path"


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def main(wheel: str, binary: str | None = None) -> int:
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    elfs = {name: data for name, data in contents.items() if data.startswith(_MAGIC)}
    faults = [each for name, data in elfs.items() for each in faults_of(name, data)]
    for name, data in elfs.items():
        print(f"{name}: glibc {_dotted(needed_glibc(ELFFile(io.BytesIO(data))))}")
    if binary:
        floor = subprocess.check_output([Path(binary).resolve(), "--glibc-floor"], text=True)
        print(f"{binary}: glibc {floor.strip()}")
    for fault in faults if elfs else [f"{wheel} has no ELF file"]:
        print(f"error: {fault}", file=sys.stderr)
    return bool(faults) or not elfs


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
