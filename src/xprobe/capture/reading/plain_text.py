"""Opens a file so that it is seekable, not compressed and, if it is text, in UTF-8.

Text is UTF-8 unless a byte order mark says otherwise. No encoding is guessed.
"""

import codecs
import os
import re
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
# Compressed data is unpacked in small pieces, because each may expand a thousandfold.
_COMPRESSED_CHUNK = 8 << 10
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# This needs a second character, so that the zeros that a crash leaves do not match.
_WIDE_JSON_START = re.compile(rb"\0{0,3}[\s{\[]\0{1,3}[^\0]")


@dataclass
class PlainFile:
    """Holds an open, seekable file. `label` is what messages call it."""

    fd: int
    label: str
    # Its compressed stream stopped before its end.
    is_cut_short: bool = False

    @property
    def path(self) -> str:
        """Returns a path to the file that has no glob character, whatever the file is called."""
        return f"/proc/self/fd/{self.fd}"

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    @property
    def has_open_line(self) -> bool:
        """Says whether anything follows the last newline."""
        return self.read(max(self.size - 1, 0), 1) not in (b"\n", b"")

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, size, offset)

    def chunks(self, stop: int | None = None) -> Iterator[bytes]:
        stop = self.size if stop is None else stop
        return (self.read(at, min(CHUNK, stop - at)) for at in range(0, stop, CHUNK))


@contextmanager
def spooled(chunks: Iterable[bytes], label: str) -> Iterator[PlainFile]:
    """Writes chunks to a temporary file, which lasts as long as the `with` block."""
    with scratch_file() as fd:
        for chunk in chunks:
            write_all(fd, chunk, SCRATCH_LABEL)
        yield PlainFile(fd, label)


@contextmanager
def open_plain(path: str) -> Iterator[PlainFile]:
    """Opens a path, or standard input for `-`.

    A pipe, a compressed file and a file with a byte order mark are each copied to a temporary file.
    Any other file is read in place.
    """
    label = "standard input" if path == "-" else valid_unicode(path)
    with ExitStack() as stack:
        fd = _open(path, label)
        stack.callback(os.close, fd)
        file = PlainFile(fd, label)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            file = stack.enter_context(spooled(iter(partial(os.read, fd, CHUNK), b""), label))
        if decompressor := _decompressor(file.read(0, 4)):
            packed = file
            file = stack.enter_context(spooled(_unpack(packed, decompressor), label))
            file.is_cut_short = packed.is_cut_short
        if (text := _as_utf8(file)) is not None:
            marked = file
            file = stack.enter_context(spooled(text, label))
            file.is_cut_short = marked.is_cut_short
        yield file


def _open(path: str, label: str) -> int:
    try:
        return os.dup(0) if path == "-" else os.open(path, os.O_RDONLY)
    except OSError as error:
        raise unreadable(label, error) from None


def unreadable(label: str, error: OSError) -> XprobeError:
    """Returns the error for a file or folder that cannot be opened."""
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
    """Returns a factory of decompressors for a file's first bytes, or None if it is plain."""
    if magic.startswith(_GZIP):
        return partial(zlib.decompressobj, wbits=31)
    # pzstd starts with a skippable frame.
    if magic == _ZSTD or (magic[1:] == b"\x2a\x4d\x18" and magic[0] >> 4 == 5):
        import zstandard

        return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj
    return None


def _unpack(file: PlainFile, decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Yields the contents of a compressed file, which may be several streams joined.

    If the last stream is cut off, this yields all that it holds, and sets `file.is_cut_short`.
    """
    stream = None
    for chunk in file.chunks():
        for at in range(0, len(chunk), _COMPRESSED_CHUNK):
            data = chunk[at : at + _COMPRESSED_CHUNK]
            while data:
                stream = stream or decompressor()
                try:
                    unpacked = stream.decompress(data)
                except Exception as error:  # zlib and zstandard share no narrower class.
                    raise XprobeError(
                        Code.INVALID_CAPTURE,
                        f"{file.label} is compressed, and damaged: {error}.",
                        ["Copy it again, or unpack what you can with zcat or zstdcat."],
                    ) from None
                yield unpacked
                if not stream.eof:
                    break
                data, stream = stream.unused_data, None
    file.is_cut_short = stream is not None


def _as_utf8(file: PlainFile) -> Iterator[bytes] | None:
    """Returns the text of a file that has a byte order mark, as UTF-8 with none. Otherwise None."""
    start, chunks = file.read(0, 4), file.chunks()
    if start.startswith(codecs.BOM_UTF8):
        return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
    for mark, encoding in _MARKED_ENCODINGS.items():
        if start.startswith(mark):
            # The decoder is never flushed, so it drops a character that was cut in two, and the
            # file then reads as cut short.
            decoder = codecs.getincrementaldecoder(encoding)("replace")
            return (decoder.decode(chunk).encode() for chunk in chunks)
    return None


def refuse_unmarked_wide_text(file: PlainFile) -> None:
    """Raises if a file starts like JSON in UTF-16 or UTF-32 that has no byte order mark.

    This only names the cause of a failure, so call it after every format has declined the file.
    """
    if _WIDE_JSON_START.match(file.read(0, 8)):
        raise XprobeError(
            Code.INVALID_CAPTURE,
            f"{file.label} is not UTF-8: it has zero bytes between its characters, as UTF-16 and "
            "UTF-32 do, and no byte order mark to say which encoding it is in.",
            [
                "Convert it: `iconv -f UTF-16LE -t UTF-8 FILE > NEW`. If it was saved as UTF-16BE, "
                "UTF-32LE or UTF-32BE, give that to -f. Unpack a compressed file first."
            ],
            {"file": file.label},
        )
