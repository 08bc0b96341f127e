"""Writes an export so that its path holds either the old file or the whole new one."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress

from xprobe.capture.outputs import follow_link, is_stream, writing
from xprobe.capture.writer import CaptureWriter


def write_atomically(path: str, chunks: Iterable[bytes]) -> None:
    if is_stream(path):
        _write(CaptureWriter.create(path), chunks)
        return
    final = os.path.abspath(follow_link(path))
    with writing(path):
        fd, partial = tempfile.mkstemp(prefix=".xprobe-", dir=os.path.dirname(final))
    try:
        _write(CaptureWriter(os.dup(fd), path), chunks)
        with writing(path):
            os.fsync(fd)
            os.replace(partial, final)
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _write(writer: CaptureWriter, chunks: Iterable[bytes]) -> None:
    with closing(writer):
        for chunk in chunks:
            writer.write(chunk)
