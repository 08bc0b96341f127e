"""Writes a capture, so that whatever has been flushed can be read however xprobe ends."""

import os
import zlib
from collections.abc import Callable
from functools import partial

from xprobe.capture.writing.outputs import STDOUT_LABEL, require_reader, write_all, writing
from xprobe.capture.writing.page_cache import CacheTrimmer


class CaptureWriter:
    """Buffers lines, compresses them if `label` ends in .gz or .zst, and writes them to `fd`.

    The writer owns `fd`, and closes it.
    """

    def __init__(self, fd: int, label: str) -> None:
        self._fd = fd
        self.label = label
        self._cache = CacheTrimmer(fd)
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._is_dirty = self._has_failed = False
        # Without compression, `bytes` passes data through, and has nothing to flush.
        self._encode: Callable[[bytes], bytes] = bytes
        self._sync: Callable[[], bytes] = bytes
        self._finish: Callable[[], bytes] = bytes
        # The fastest levels are used, since a slow writer means lost events.
        if label.endswith(".gz"):
            gzip = zlib.compressobj(1, wbits=31)
            self._encode, self._finish = gzip.compress, gzip.flush
            self._sync = partial(gzip.flush, zlib.Z_SYNC_FLUSH)
        elif label.endswith(".zst"):
            import zstandard

            zstd = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
            self._encode, self._finish = zstd.compress, zstd.flush
            self._sync = partial(zstd.flush, zstandard.COMPRESSOBJ_FLUSH_BLOCK)

    @classmethod
    def to_stream(cls, path: str) -> "CaptureWriter":
        """Returns a writer for a path for which `is_stream` is true. `-` is standard output."""
        if path == "-":
            with writing(STDOUT_LABEL):
                return cls(os.dup(1), STDOUT_LABEL)
        with writing(path):
            return cls(os.open(path, os.O_WRONLY | os.O_APPEND), path)

    def write(self, lines: bytes) -> None:
        self._waiting.append(lines)
        self._waiting_bytes += len(lines)
        if lines:
            self._is_dirty = True
        if self._waiting_bytes >= 1 << 16:
            self._send(self._encode(self._take()))

    def flush(self) -> None:
        """Writes out every line so far, in a form that can be read even if no more follows."""
        if self._is_dirty:
            self._is_dirty = False
            self._send(self._encode(self._take()) + self._sync())
        else:
            # An idle target must not keep its probes for a reader that has gone.
            require_reader(self._fd, self.label)

    def close(self) -> None:
        try:
            if not self._has_failed:
                self._send(self._encode(self._take()) + self._finish())
        finally:
            with writing(self.label):
                os.close(self._fd)

    def _take(self) -> bytes:
        data, self._waiting, self._waiting_bytes = b"".join(self._waiting), [], 0
        return data

    def _send(self, data: bytes) -> None:
        # The flag stays set if the write raises, so that `close` adds nothing after a gap.
        self._has_failed = True
        write_all(self._fd, data, self.label)
        self._has_failed = False
        self._cache.wrote(len(data))
