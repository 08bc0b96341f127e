"""Opens a file as seekable UTF-8, whatever compression or encoding it came in."""

import codecs
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from xprobe.capture.writing.outputs import SCRATCH_LABEL, scratch_file, write_all
from xprobe.errors import Code, XprobeError
from xprobe.text import valid_unicode

CHUNK = 4 << 20
# Small, because each may expand a thousandfold.
_COMPRESSED_CHUNK = 8 << 10
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


@dataclass
class PlainFile:
    fd: int
    label: str
    # Its compressed stream stopped before its end.
    is_cut_short: bool = False

    @property
    def path(self) -> str:
        """A name with no glob character in it, whatever the file is called."""
        return f"/proc/self/fd/{self.fd}"

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    @property
    def has_open_line(self) -> bool:
        """Whether something follows its last newline."""
        return self.read(max(self.size - 1, 0), 1) not in (b"\n", b"")

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def chunks(self, stop: int | None = None) -> Iterator[bytes]:
        stop = self.size if stop is None else stop
        return (self.read(at, min(CHUNK, stop - at)) for at in range(0, stop, CHUNK))


@contextmanager
def spooled(chunks: Iterable[bytes], label: str) -> Iterator[PlainFile]:
    with scratch_file() as fd:
        for chunk in chunks:
            write_all(fd, chunk, SCRATCH_LABEL)
        yield PlainFile(fd, label)


@contextmanager
def open_plain(path: str) -> Iterator[PlainFile]:
    """`-` is standard input. A file that is plain already is read in place."""
    label = "standard input" if path == "-" else valid_unicode(path)
    with ExitStack() as stack:
        fd = _open(path, label)
        stack.callback(os.close, fd)
        file = PlainFile(fd, label)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            file = stack.enter_context(spooled(iter(partial(os.read, fd, CHUNK), b""), label))
        if decompressor := _decompressor(file.read(0, 4)):
            packed, file = file, stack.enter_context(spooled(_unpack(file, decompressor), label))
            file.is_cut_short = packed.is_cut_short
        if encoding := _encoding(file.read(0, 4)):
            encoded, file = file, stack.enter_context(spooled(_recode(file, encoding), label))
            file.is_cut_short = encoded.is_cut_short
        yield file


def _open(path: str, label: str) -> int:
    try:
        return os.dup(0) if path == "-" else os.open(path, os.O_RDONLY)
    except OSError as error:
        raise unreadable(label, error) from None


def unreadable(label: str, error: OSError) -> XprobeError:
    if isinstance(error, PermissionError):
        return XprobeError(
            Code.PERMISSION_DENIED,
            f"Cannot read {label}: permission denied.",
            ['A capture is private to whoever recorded it. Take it over: sudo chown "$USER" FILE'],
        )
    return XprobeError(
        Code.INVALID_CAPTURE,
        f"Cannot read {label}: {error.strerror}.",
        ["Check the path. To record a command, put `--` before it."],
    )


def _decompressor(magic: bytes) -> Callable[[], Any] | None:
    if magic.startswith(_GZIP):
        return partial(zlib.decompressobj, wbits=31)
    # pzstd starts with a skippable frame.
    if magic == _ZSTD or (magic[1:] == b"\x2a\x4d\x18" and magic[0] >> 4 == 5):
        import zstandard

        return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj
    return None


def _unpack(file: PlainFile, decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Reads joined streams too, and all that a stream holds before it is cut off."""
    stream = None
    for chunk in file.chunks():
        for at in range(0, len(chunk), _COMPRESSED_CHUNK):
            data = chunk[at : at + _COMPRESSED_CHUNK]
            while data:
                stream = stream or decompressor()
                try:
                    unpacked = stream.decompress(data)
                except Exception as error:
                    raise XprobeError(
                        Code.INVALID_CAPTURE,
                        f"{file.label} is compressed, and damaged: {error}.",
                        ["Copy it again, or unpack what you can with zcat or zstdcat."],
                    ) from None
                yield unpacked
                stream, data = (None, stream.unused_data) if stream.eof else (stream, b"")
    file.is_cut_short = stream is not None


def _encoding(start: bytes) -> str | None:
    if start.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = "".join("x" if byte else "0" for byte in start)
    return {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(zeros)


def _recode(file: PlainFile, encoding: str) -> Iterator[bytes]:
    chunks = file.chunks()
    if encoding == "utf-8-sig":
        return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(chunk).encode() for chunk in chunks)
