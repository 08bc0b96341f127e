"""The headers of one ELF file, and its bytes by address."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from xprobe.errors import Code, XprobeError

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_GO_SECTIONS = {".gopclntab", ".go.buildinfo", ".note.go.buildid", ".data.rel.ro.gopclntab"}
_NOTE_BUILD_ID = 3
# Linux reads no more at once, and Python would allocate all that a sparse file claims.
_LONGEST_READ = 2**31


@dataclass(frozen=True)
class Section:
    name: str
    type: str
    address: int
    offset: int
    size: int
    link: int


@dataclass(frozen=True)
class Segment:
    address: int
    offset: int
    size: int
    executable: bool
    writable: bool
    memory_size: int


class Elf:
    """Owns `fd`. It reads, and never maps: a file cut short under a mapping would kill xprobe."""

    def __init__(self, fd: int, label: str) -> None:
        self.fd = fd
        self.label = label
        self.stream = os.fdopen(fd, "rb", closefd=False)
        with self.parsing():
            self.size = os.fstat(fd).st_size
            self.parser = parser = ELFFile(self.stream)
            machine = parser["e_machine"]
            if parser.elfclass != 64 or not parser.little_endian or machine not in _MACHINES:
                raise ELFError(f"it is {parser.elfclass}-bit {machine}")
            self.machine = _MACHINES[machine]
            headers = [segment.header for segment in parser.iter_segments()]
            self.sections = [
                Section(each.name, *(each[f"sh_{key}"] for key in _SECTION_KEYS))
                for each in parser.iter_sections()
            ]

        def segments(kind: str) -> Iterator[Segment]:
            return (_segment(each, self.size) for each in headers if each.p_type == kind)

        self.segments = list(segments("PT_LOAD"))
        self.frame_index = next(segments("PT_GNU_EH_FRAME"), None)
        self._interpreter = next(segments("PT_INTERP"), None)

    def __del__(self) -> None:
        os.close(self.fd)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Whatever a damaged file makes the parsers raise becomes one clear error."""
        try:
            yield
        except XprobeError:
            raise
        except Exception as error:
            raise self.unreadable(str(error)) from None

    def unreadable(self, reason: str) -> XprobeError:
        return XprobeError(
            Code.UNSUPPORTED_BINARY,
            f"Cannot read {self.label} as a 64-bit ELF file for x86-64 or arm64: {reason}.",
            ["Probe another binary, or use syscall: and tracepoint: selectors."],
        )

    @property
    def interpreter(self) -> str | None:
        return os.fsdecode(self.contents(self._interpreter).partition(b"\0")[0]) or None

    @property
    def run_paths(self) -> list[str]:
        paths = self._dynamic_texts.get("runpath") or self._dynamic_texts.get("rpath", [])
        return [folder for path in paths for folder in path.split(":") if folder]

    @property
    def needed(self) -> list[str]:
        """The names of the libraries that it is linked with."""
        return self._dynamic_texts.get("needed", [])

    @cached_property
    def _dynamic_texts(self) -> dict[str, list[str]]:
        texts: dict[str, list[str]] = {}
        with self.parsing():
            dynamic = self.parser.get_section_by_name(".dynamic")
            for tag in dynamic.iter_tags() if self.section(".dynamic") else ():
                for kind in ("needed", "runpath", "rpath"):
                    if hasattr(tag, kind):
                        texts.setdefault(kind, []).append(getattr(tag, kind))
        return texts

    @cached_property
    def is_go(self) -> bool:
        return any(section.name in _GO_SECTIONS for section in self.sections)

    @cached_property
    def build_id(self) -> str | None:
        notes = self.notes(".note.gnu.build-id")
        return next((body.hex() for _, kind, body in notes if kind == _NOTE_BUILD_ID), None)

    def section(self, name: str) -> Section | None:
        found = (each for each in self.sections if each.name == name and each.type != "SHT_NOBITS")
        return next(found, None)

    def contents(self, section: Section | Segment | None) -> bytes:
        return self.read(section.offset, section.size) if section else b""

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset, _LONGEST_READ)
        return os.pread(self.fd, size, offset) if size > 0 else b""

    def file_offset(self, address: int) -> int | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return address - segment.address + segment.offset
        return None

    def address_at(self, offset: int) -> int | None:
        for segment in self.segments:
            if 0 <= offset - segment.offset < segment.size:
                return offset - segment.offset + segment.address
        return None

    def is_code(self, address: int, size: int = 1) -> bool:
        return any(
            each.executable and 0 <= address - each.address <= each.size - size
            for each in self.segments
        )

    def is_plt(self, address: int) -> bool:
        return any(0 <= address - each.address < each.size for each in self._plt_sections)

    def bytes_at(self, address: int, size: int) -> bytes:
        offset = self.file_offset(address)
        return b"" if offset is None else self.read(offset, size)

    def notes(self, section_name: str) -> Iterator[tuple[bytes, int, bytes]]:
        """Owner, type and body."""
        data, at = self.contents(self.section(section_name)), 0
        while at + 12 <= len(data):
            owner_size, body_size, kind = struct.unpack_from("<III", data, at)
            body = at + 12 + (owner_size + 3) // 4 * 4
            yield data[at + 12 : body].rstrip(b"\0"), kind, data[body : body + body_size]
            at = body + (body_size + 3) // 4 * 4

    @cached_property
    def _plt_sections(self) -> list[Section]:
        return [each for each in self.sections if each.name.startswith((".plt", ".iplt"))]


_SECTION_KEYS = ("type", "addr", "offset", "size", "link")


def _segment(header: dict[str, int], file_size: int) -> Segment:
    """Its size is of what both the file and the address space have room for."""
    address, offset = header["p_vaddr"], header["p_offset"]
    size = max(min(header["p_filesz"], file_size - offset, 2**64 - address), 0)
    access = bool(header["p_flags"] & 1), bool(header["p_flags"] & 2)
    return Segment(address, offset, size, *access, header["p_memsz"])
