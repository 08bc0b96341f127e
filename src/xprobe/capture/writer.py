"""Writes a capture, so that whatever has been flushed can be read however xprobe ends."""

import errno
import os
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from xprobe.capture.page_cache import CacheTrimmer
from xprobe.errors import Code, XprobeError

SCRATCH_LABEL = "a temporary file (set TMPDIR to put it elsewhere)"
_HINTS = {
    errno.ENOSPC: "Free some space, write elsewhere with -o, or compress with -o FILE.zst.",
    errno.EPIPE: "The program that was reading the output has closed it.",
}


@contextmanager
def writing(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise XprobeError(
            Code.WRITE_FAILED,
            f"Cannot write {label}: {error.strerror or error}.",
            [_HINTS.get(error.errno or 0, "Give -o a writable file in a folder that exists.")],
        ) from None


def write_all(fd: int, data: bytes, label: str) -> None:
    rest = memoryview(data)
    with writing(label):
        while rest:
            rest = rest[os.write(fd, rest) :]


class CaptureWriter:
    """Owns `fd`. The suffix of `label` chooses the compression."""

    def __init__(self, fd: int, label: str) -> None:
        self._fd = fd
        self.label = label
        self._cache = CacheTrimmer(fd)
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._is_dirty = self._has_failed = False
        self._encode: Callable[[bytes], bytes] = bytes
        self._sync: Callable[[], bytes] = bytes
        self._finish: Callable[[], bytes] = bytes
        # The fastest levels: a slow writer means lost events.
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
    def create(cls, path: str) -> "CaptureWriter":
        """`-` is standard output. An existing regular file becomes FILE.old."""
        if path == "-":
            with writing("to standard output"):
                return cls(os.dup(1), "to standard output")
        with writing(path):
            if is_stream(path):
                return cls(os.open(path, os.O_WRONLY | os.O_APPEND), path)
            real = follow_link(path)
            if os.path.lexists(real):
                os.replace(real, real + ".old")
            return cls(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), path)

    def write(self, lines: bytes) -> None:
        self._waiting.append(lines)
        self._waiting_bytes += len(lines)
        self._is_dirty |= bool(lines)
        if self._waiting_bytes >= 1 << 16:
            self._send(self._encode(self._take()))

    def flush(self) -> None:
        if self._is_dirty:
            self._is_dirty = False
            self._send(self._encode(self._take()) + self._sync())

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
        self._has_failed = True
        write_all(self._fd, data, self.label)
        self._has_failed = False
        self._cache.wrote(len(data))


def follow_link(path: str) -> str:
    """Where a symlink leads. As root, one that a stranger has planted must not be followed."""
    trusted = {0, os.geteuid(), int(os.environ.get("SUDO_UID") or 0)}
    for _ in range(40):
        if not os.path.islink(path) or os.lstat(path).st_uid not in trusted:
            break
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def is_stdout(path: str) -> bool:
    with suppress(OSError):
        return path == "-" or (
            is_stream(path) and path != os.devnull and os.path.samefile(path, "/proc/self/fd/1")
        )
    return False


def is_stream(path: str) -> bool:
    """A device, a FIFO or an open descriptor's name: written to in place, and not read back."""
    if path == "-" or path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


@contextmanager
def scratch_file() -> Iterator[int]:
    """A file with no name, so that nothing is left behind even after SIGKILL."""
    with writing(SCRATCH_LABEL):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        yield file.fileno()
