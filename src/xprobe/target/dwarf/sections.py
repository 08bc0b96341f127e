"""Loads the DWARF sections of an ELF file, and defines the errors of reading them."""

import struct
import zlib

from xprobe.target.binary.elf import Elf

_COMPRESSION_HEADER = struct.Struct("<I4xQ8x")
_ZLIB, _ZSTD = 1, 2
# A .zdebug section starts with "ZLIB" and its size, which is big-endian.
_OLD_COMPRESSION_HEADER = struct.Struct(">4xQ")
# Linux reads no more at once.
_LARGEST_SECTION = 2**31 - 4096


class NoDebugInfo(Exception):
    """Says, in whole sentences, that the debug information is absent, and how to get it."""


class DamagedDebugInfo(Exception):
    """Says what is wrong with the debug information."""


def has_dwarf(elf: Elf) -> bool:
    return bool(elf.section(".debug_info") or elf.section(".zdebug_info"))


class Sections:
    """Gives each section by its name without `.debug_`. One that is absent is empty."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._loaded: dict[str, bytes] = {}

    def __getitem__(self, name: str) -> bytes:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def _load(self, name: str) -> bytes:
        if section := self._elf.section(f".zdebug_{name}"):
            data = memoryview(self._elf.contents(section))
            (size,) = _OLD_COMPRESSION_HEADER.unpack_from(data)
            return _decompressed(_ZLIB, data[_OLD_COMPRESSION_HEADER.size :], size)
        section = self._elf.section(f".debug_{name}")
        if section and _LARGEST_SECTION < section.size <= self._elf.size:
            raise NoDebugInfo(f"{self._elf.label} has more debug information than xprobe can read.")
        if not section or not section.is_compressed:
            return self._elf.contents(section)
        data = memoryview(self._elf.contents(section))
        method, size = _COMPRESSION_HEADER.unpack_from(data)
        return _decompressed(method, data[_COMPRESSION_HEADER.size :], size)


def _decompressed(method: int, data: memoryview, size: int) -> bytes:
    """Decompresses a section, and never yields more than the size that its header states."""
    if size > _LARGEST_SECTION:
        raise DamagedDebugInfo("a section claims to be larger than 2 GiB")
    if method == _ZLIB:
        try:
            return zlib.decompressobj().decompress(data, size or 1)
        except zlib.error as error:
            raise DamagedDebugInfo(f"a section cannot be decompressed ({error})") from None
    if method != _ZSTD:
        raise DamagedDebugInfo(f"a section is compressed by the unknown method {method}")
    import zstandard

    try:
        reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
        return reader.read(size)
    except zstandard.ZstdError as error:
        raise DamagedDebugInfo(f"a section cannot be decompressed ({error})") from None
