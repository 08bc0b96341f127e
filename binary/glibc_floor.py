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

NEWEST_FOR_WHEEL = (2, 34)
_MAGIC = b"\x7fELF"
# Features that a loader must have, by the release that brought them.
_FEATURES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}

Version = tuple[int, ...]


def needed_glibc(elf: ELFFile) -> Version:
    names = [
        _FEATURES.get(each.name, each.name)
        for section in elf.iter_sections("SHT_GNU_verneed")
        for _, versions in section.iter_versions()
        for each in versions
    ]
    numbers = (re.fullmatch(r"GLIBC_([\d.]+)", name) for name in names)
    return max((tuple(map(int, each[1].split("."))) for each in numbers if each), default=(2, 0))


def floor_of(files: Iterable[Path]) -> str:
    contents = (each.read_bytes() for each in files)
    elfs = (ELFFile(io.BytesIO(each)) for each in contents if each.startswith(_MAGIC))
    return _dotted(max(map(needed_glibc, elfs), default=(2, 0)))


def faults_of(name: str, data: bytes) -> Iterator[str]:
    elf = ELFFile(io.BytesIO(data))
    if (needed := needed_glibc(elf)) > NEWEST_FOR_WHEEL:
        yield f"{name} needs glibc {_dotted(needed)}, above {_dotted(NEWEST_FOR_WHEEL)}"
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
